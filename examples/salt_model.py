"""Solve a 3-D earth with a salt body, of about five million unknowns, and draw three slices of the wave."""

import argparse
import time

import numpy as np

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner, SolveResult, plot

SPACING, FREQUENCY = 20.0, 12.0


def salt_speed(nz: int, ny: int, nx: int) -> np.ndarray:
    """Water over folded and faulted sediments, around a lobed body of salt, in m/s."""
    z, y, x = np.meshgrid(*(np.linspace(0, 1, n) for n in (nz, ny, nx)), indexing="ij", sparse=True)
    depth = z + z * (0.06 * np.sin(5 * x + 2 * y) + 0.05 * np.cos(6 * y) + 0.06 * (x + 0.3 * z > 0.9))
    layer = np.floor(14 * depth)
    speed = np.where(layer < 2, 1500, 1500 + 140 * layer + 150 * np.sin(2.4 * layer))
    lobes = 1 + 0.2 * np.sin(3 * np.arctan2(y - 0.5, x - 0.55)) + 0.8 * (0.55 - z)
    is_salt = ((z - 0.55) / 0.25) ** 2 + ((y - 0.5) ** 2 + (x - 0.55) ** 2) / (0.24 * lobes) ** 2 < 1
    return np.where(is_salt, 4480, speed)


def solve(speed: np.ndarray) -> tuple[np.ndarray, SolveResult, str]:
    start = time.perf_counter()
    problem = HelmholtzProblem(speed, frequency=FREQUENCY, spacing=SPACING)
    precond = NeuralHelmholtzPreconditioner().fit(problem)
    result = precond.solve_with_info(problem.point_source(SPACING * np.multiply(speed.shape, (0.03, 0.5, 0.3))))
    if not result.converged:
        raise SystemExit(result.message)
    field, seconds = problem.field(result.x), time.perf_counter() - start
    report = f"{result.x.size:,} unknowns, {precond.architecture_}: true residual {result.residual:.1e}"
    return field, result, f"{report}, {result.iterations} iterations, {seconds:.1f} s with assembly and set-up"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(100, 170, 170), metavar=("NZ", "NY", "NX"))
    parser.add_argument("--output", default="salt.png")
    options = parser.parse_args(arguments)

    print("Warming up on a small model. The first run after installing compiles the kernels.", flush=True)
    solve(salt_speed(*(side // 3 for side in options.shape)))
    speed = salt_speed(*options.shape)
    field, result, report = solve(speed)
    print(report)
    through = SPACING * np.multiply(speed.shape, (0.45, 0.5, 0.55))
    plot.wave(speed, field, history=result.history, spacing=SPACING, through=through).savefig(options.output, dpi=110)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
