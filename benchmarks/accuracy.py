"""The accuracy of three-dimensional fields against exact ones, for the tables of docs/conventions.md.

The exact waves and the solvers are the tests' own, so run this with PYTHONPATH=tests.
"""

import argparse

import numpy as np
from discretisation.exact_waves import K, distance, uniform
from discretisation.spheres import graded_sphere_error, sphere_error
from discretisation.volumes import green, point_source_error, solve_uniform
from imaging_runs import print_header, print_row


def percent(error: float) -> str:
    return f"{100 * error:.2g} %"


def point_source(points: int, cell: tuple[float, float, float], quality: float) -> list[str]:
    """From the middle of the fourth cell at a corner, out to 15 wavelengths along the diagonal of a cube."""
    spacing, k = np.array(cell) / points, K * (1 + 0.5j / quality)
    source = 3.5 * spacing
    problem = uniform(np.ceil(15 / 3**0.5 / spacing).astype(int) + 5, spacing=spacing, quality=quality)
    receivers = source + np.random.default_rng(0).uniform(0, 15 / 3**0.5, (2000, 3))
    receivers = receivers[distance(receivers, source) >= 1]
    between = problem.sample(solve_uniform(problem, problem.point_source(source), k), receivers)
    return [
        percent(point_source_error(problem, source, k)),
        percent(abs(between / green(receivers, source, k) - 1).max()),
    ]


def along_layers(points: int, length: int) -> str:
    """In a bar ten nodes square, from three cells off a corner."""
    problem = uniform((10, 10, points * length + 4), points)
    error = point_source_error(problem, np.full(3, 3 / points), farthest=length)
    return f"{percent(error)} ({(problem.grid_shape[0] - 10) // 2})"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cube, flat = (1, 1, 1), (0.5, 1, 1)
    print_header("Points per wavelength", "dz / dx", "Q", "At nodes", "Between nodes")
    for points, cell, quality in [
        *((n, cube, np.inf) for n in (10, 6, 5, 4)),
        (6, cube, 20),
        (6, flat, np.inf),
        (4, flat, np.inf),
    ]:
        print_row(points, f"{cell[0]:g}", f"{quality:g}", *point_source(points, cell, quality))

    print()
    print_header("Wavelengths along the layers", "15", "30", "60")
    for points in (4, 6, 10):
        print_row(f"{points} points per wavelength", *(along_layers(points, length) for length in (15, 30, 60)))

    print()
    print_header("Points per wavelength outside the sphere", "6", "12", "24")
    for name, error in (("Sharp", sphere_error), ("Graded", graded_sphere_error)):
        for density in (1, 2):
            errors = (error(points, 1.3, density, layer_width=24) for points in (6, 12, 24))
            print_row(f"{name}, density {density}", *map(percent, errors))


if __name__ == "__main__":
    main()
