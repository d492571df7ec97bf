"""Fields in three dimensions against exact ones."""

import numpy as np
import pytest
from discretisation import spheres
from discretisation.exact_waves import K, nodes, relative_error, solve, uniform
from discretisation.volumes import green, point_source_error, solve_uniform

from neuralhelm import HelmholtzProblem
from neuralhelm.discretisation.boundaries import sides

SIDES = [(dim, edge, side) for dim, pair in enumerate(sides(3)) for edge, side in enumerate(pair)]


@pytest.mark.parametrize("shape", [(8, 8, 95), (68, 8, 68), (57, 57, 57)], ids=["axis", "face diagonal", "diagonal"])
def test_a_source_near_a_corner_is_right_for_15_wavelengths(shape):
    problem, source = uniform(shape, 6), np.full(3, 0.5)
    assert np.linalg.norm(nodes(problem)[-1, -1, -1] - source) > 15
    assert point_source_error(problem, source) < 0.003


@pytest.mark.parametrize("points_per_wavelength", [4, 6, 7, 10, 50])
def test_the_default_layer_of_a_large_cube_is_thin(points_per_wavelength):
    assert max(uniform((100, 100, 100), points_per_wavelength).grid_shape) <= 100 + 2 * 14


def test_loss_unequal_cells_and_points_between_nodes(rng):
    problem, k = uniform((30, 22, 18), spacing=(0.06, 0.08, 0.1), quality=15), K * (1 + 0.5j / 15)
    source, receivers = (0.13, 0.21, 0.17), rng.uniform(0.9, 1.65, (50, 3))
    values = problem.sample(solve_uniform(problem, problem.point_source(source), k), receivers)
    np.testing.assert_allclose(values, green(receivers, source, k), rtol=1e-3)


def test_a_layer_is_accurate_on_the_finest_grid_that_it_accepts():
    assert point_source_error(uniform((12, 12, 12), 300), np.zeros(3), nearest=0.02) < 0.01
    with pytest.raises(ValueError, match=r"too fine.*accurate up to 300.*layer_width of at least 19"):
        uniform((12, 12, 12), 1000)
    assert point_source_error(uniform((12, 12, 12), 1000, layer_width=19), np.zeros(3), nearest=0.006) < 0.01


@pytest.mark.parametrize(("kind", "sign"), [("free", -1), ("rigid", 1)])
@pytest.mark.parametrize(("dim", "edge", "side"), SIDES)
def test_a_wall_on_any_side_makes_an_image(kind, sign, dim, edge, side):
    problem, source = uniform((13, 13, 13), 8, boundary={side: kind}), np.array([0.2, 0.27, 0.31])
    image, receivers = source.copy(), [(1.4, 1.3, 1.1), (1.45, 0.1, 1.2), (0.05, 1.2, 1.43)]
    image[dim] = 3.0 * edge - source[dim]
    values = problem.sample(solve_uniform(problem, problem.point_source(source)), receivers)
    assert relative_error(values, green(receivers, source) + sign * green(receivers, image)) < 2e-3


@pytest.mark.parametrize(("kind", "tolerance"), [("pml", 1e-3), ("sponge", 0.015), ("sommerfeld", 1e-3)])
@pytest.mark.parametrize("dim", range(3))
def test_a_sheet_of_sources_sends_a_plane_wave_out_through_any_side(kind, tolerance, dim):
    """Only the PML meets it at an angle, which Bloch phases set."""
    shape, across = np.roll([41, 1, 1], dim), np.roll([0, 0.3, -0.4], dim) * K * (kind == "pml")
    boundary = {side: kind if axis == dim else "periodic" for axis, _, side in SIDES}
    problem, f = uniform(shape, boundary=boundary, bloch_phase=0.1 * across), np.zeros(shape)
    f.flat[20] = 10
    distances, k = abs(np.arange(41) - 20) / 10, np.sqrt(K**2 - across @ across)
    wave, far = problem.field(solve(problem, problem.source(f))).ravel(), (distances > 0.3) & (distances < 1.95)
    np.testing.assert_allclose(wave[far], 0.5j / k * np.exp(1j * k * distances[far]), rtol=tolerance)


@pytest.mark.parametrize("scheme", ["accurate", "seven-point"])
def test_the_phase_error_is_that_of_the_matrix(scheme):
    """On one periodic node the matrix is its symbol, which vanishes for the wave that the grid really carries."""

    def error(direction):
        symbols = [
            uniform((1, 1, 1), 6, scheme=scheme, boundary="periodic", bloch_phase=ratio * K / 6 * direction).matrix()
            for ratio in ratios
        ]
        fit = np.polynomial.Polynomial.fit([each.sum().real for each in symbols], ratios, 4)
        return 360 * abs(fit(0) - 1)

    ratios, directions = np.linspace(0.99, 1.06, 7), np.array([[1, 0, 0], [1, 0.41, 0], [1, 0.4, 0.4], [1, 1, 0.5]])
    worst = max(error(each / np.linalg.norm(each)) for each in directions)
    assert uniform((2, 2, 2), 6, scheme=scheme).phase_error == pytest.approx(worst, rel=0.15)


def test_the_gain_is_in_the_matrix():
    problem = uniform((16, 16, 16), 4)
    b, inner = np.zeros(problem.grid_shape, complex), (slice(12, -12),) * 3
    b[inner][0, 0, 0] = 4**3
    by_hand, positions = solve_uniform(problem, b.ravel()).reshape(b.shape)[inner], nodes(problem)
    far = np.linalg.norm(positions, axis=-1) > 1.5
    np.testing.assert_allclose(by_hand[far], green(positions[far], (0, 0, 0)), rtol=0.03)


def test_a_sphere_agrees_with_the_mie_series_at_second_order():
    coarse, fine = (spheres.sphere_error(points, speed=1.3) for points in (8, 16))
    assert fine < 0.006
    assert coarse / fine > 3.3


def test_a_dense_sphere_agrees_with_the_mie_series_at_first_order():
    coarse, fine = (spheres.sphere_error(points, speed=1.3, density=2) for points in (8, 16))
    assert fine < 0.045
    assert coarse / fine > 1.7


@pytest.mark.parametrize(("density", "order"), [(1, 4), (2, 2)])
def test_the_order_in_a_smooth_medium(density, order):
    coarse, fine = (spheres.graded_sphere_error(points, 1.3, density, layer_width=20) for points in (6, 12))
    assert np.log2(coarse / fine) > order - 0.2


def test_a_medium_that_is_uniform_along_y_gives_the_field_of_its_section():
    z, x = np.indices((20, 24)) / 10
    speed, density, f = 1.2 + 0.2 * np.sin(2 * z + x), 1 + z * x, np.exp(-20 * ((z - 1) ** 2 + (x - 0.8) ** 2))
    options = {"frequency": 1, "spacing": 0.1, "layer_width": 12}
    plane = HelmholtzProblem(speed, density=density, boundary={"top": "free"}, **options)
    boundary = {"top": "free", "front": "rigid", "back": "rigid"}
    speeds, densities, sources = (np.repeat(each[:, None], 2, 1) for each in (speed, density, f))
    volume = HelmholtzProblem(speeds, density=densities, boundary=boundary, **options)
    expected = plane.field(solve(plane, plane.source(f)))
    assert relative_error(volume.field(solve(volume, volume.source(sources))), expected[:, None]) < 2e-3


def test_cells_like_needles_lose_no_digits():
    boundary = {side: "periodic" for dim, _, side in SIDES if dim}
    problem, f = uniform((30, 3, 3), spacing=(0.1, 1e-5, 1e-5), boundary=boundary), np.zeros((30, 3, 3))
    f[0] = 10
    wave = problem.field(np.linalg.solve(problem.matrix().toarray(), problem.source(f)))[5:25, 0, 0]
    np.testing.assert_allclose(wave, 0.5j / K * np.exp(0.1j * K * np.arange(5, 25)), rtol=1e-3)
