"""The fields are the true ones."""

import numpy as np
import pytest
from discretisation.exact_waves import (
    PERIODIC_SIDES,
    K,
    distance,
    green,
    nodes,
    point_source_error,
    relative_error,
    solve,
    uniform,
)

from neuralhelm import HelmholtzProblem


@pytest.mark.parametrize(
    ("shape", "source", "options", "bound"),
    [
        ((215, 215), (1, 1), {}, 1e-3),
        ((215, 215), (1.05, 1.03), {"quality": 20, "density": 1000}, 1e-3),
        ((325, 215), (1.03, 1.05), {"spacing": (1 / 15, 1 / 10)}, 3e-3),
        ((130, 130), (1.08, 1.08), {"spacing": 1 / 6}, 2e-3),
        ((90, 90), (1.125, 1.125), {"spacing": 1 / 4}, 1e-2),
    ],
    ids=["on a node", "lossy", "unequal spacing", "six points", "four points"],
)
def test_point_source_gives_the_hankel_function(shape, source, options, bound):
    k = K * (1 + 0.5j / options.get("quality", np.inf))
    assert point_source_error(uniform(shape, **options), source, k) < bound


@pytest.mark.parametrize("spacing", [0.1, (0.1, 0.05)])
def test_distributed_source_is_as_accurate_as_a_point(spacing):
    problem = uniform(np.rint(6 / np.broadcast_to(spacing, 2)).astype(int), spacing=spacing)
    centre, width = (2.03, 2.5), 0.2
    radius = distance(nodes(problem), centre)
    f = np.exp(-0.5 * (radius / width) ** 2) / (2 * np.pi * width**2)
    far = radius > 1.2
    exact = np.exp(-0.5 * (K * width) ** 2) * green(nodes(problem)[far], centre)
    assert abs(problem.field(solve(problem, problem.source(f)))[far] / exact - 1).max() < 1e-3


def manufactured_error(points_per_wavelength, scheme, density_slope):
    """A wave packet in a smooth medium whose density is exp(density_slope z)."""
    spacing = np.array([0.75, 1]) / points_per_wavelength
    z, x = np.meshgrid(*(np.arange(-1.5, 1.5, h) for h in spacing), indexing="ij")
    speed = 1.3 + 0.3 * np.sin(3 * z) * np.cos(4 * x)
    u = np.exp(-8 * (z**2 + x**2) + 3j * x)
    f = (32 - (16 * z) ** 2 - (3j - 16 * x) ** 2 - 16 * z * density_slope - (K / speed) ** 2) * u
    problem = HelmholtzProblem(speed, frequency=1, spacing=spacing, density=np.exp(density_slope * z), scheme=scheme)
    return relative_error(problem.field(solve(problem, problem.source(f))), u)


@pytest.mark.parametrize(
    ("scheme", "density_slope", "order"), [("accurate", 0, 4), ("accurate", 1, 2), ("five-point", 1, 2)]
)
def test_order_of_accuracy(scheme, density_slope, order):
    coarse, fine = (manufactured_error(points, scheme, density_slope) for points in (12, 24))
    assert np.log2(coarse / fine) > order - 0.2
    assert fine < (1e-2 if scheme == "five-point" else 1e-3)


@pytest.mark.parametrize(
    ("speed", "density", "degrees", "bound"),
    [(1, 2.5, 0, 1e-3), (1, 1e-3, 0, 1e-3), (1, 2.5, 30, 1e-2), (1.5, 2, 0, 1e-2), (1.5, 2, 25, 1e-2)],
)
def test_reflection_and_transmission_at_a_step(speed, density, degrees, bound):
    z, interface = np.arange(80)[:, None] / 10, 3.95
    below, kx = z > interface, K * np.sin(np.radians(degrees))
    problem = HelmholtzProblem(
        np.where(below, speed, 1),
        density=np.where(below, density, 1),
        frequency=1,
        spacing=0.1,
        boundary=PERIODIC_SIDES,
        bloch_phase=kx * 0.1,
    )
    kz_above, kz_below = np.sqrt(K**2 - kx**2), np.sqrt((K / speed) ** 2 - kx**2)
    reflected = (kz_above - kz_below / density) / (kz_above + kz_below / density)
    down, transmitted = np.exp(1j * kz_above * (z - interface)), np.exp(1j * kz_below * (z - interface))
    exact = np.where(below, (1 + reflected) * transmitted, down + reflected / down)
    amplitude = 0.5j / (kz_above * 0.1) * np.exp(1j * kz_above * interface)
    field = problem.field(solve(problem, problem.point_source((0, 0))))
    assert relative_error(field[10:] / amplitude, exact[10:]) < bound


def test_phase_error_predicts_the_five_point_field():
    problem = uniform((101, 1), scheme="five-point", boundary=PERIODIC_SIDES)
    field = problem.field(solve(problem, problem.point_source((0, 0))))[:, 0]
    assert np.angle(field[100] / field[0], deg=True) / 10 == pytest.approx(problem.phase_error, rel=1e-3)
    assert "10.0 points per wavelength, phase error 6.2 degrees" in repr(problem)


def test_very_fine_grid_gives_the_compact_fourth_order_scheme():
    stencil = uniform((3, 3), 1e12, boundary="periodic").stencil()
    assert stencil.coefficients[:, 1, 1].numpy() * 6e-24 == pytest.approx([-1, -4, -1, -4, 20, -4, -1, -4, -1])


def test_weights_stay_bounded_in_flat_cells():
    problem = uniform((3, 3), spacing=(1e-12, 0.1), boundary="periodic")
    assert abs(problem.source(np.eye(3))).max() < 1


@pytest.mark.parametrize(("points", "options"), [(4, {}), (6, {}), (4, {"quality": 30})])
def test_a_source_built_by_hand_and_a_solution_sliced_by_hand_are_right(points, options):
    side = 16 * points + 1
    problem = uniform((side, side), points, **options)
    b = np.zeros(problem.grid_shape)
    b[len(b) // 2, len(b) // 2] = points**2
    layer = (len(b) - side) // 2
    u = solve(problem, b.ravel()).reshape(b.shape)[layer:-layer, layer:-layer]
    far, k = distance(nodes(problem), (8, 8)) >= 1, K * (1 + 0.5j / options.get("quality", np.inf))
    assert abs(u[far] / green(nodes(problem)[far], (8, 8), k) - 1).max() < 0.02
