"""Each boundary does what its name says."""

import numpy as np
import pytest
from discretisation.exact_waves import (
    K,
    distance,
    green,
    nodes,
    point_source_error,
    reflection,
    relative_error,
    solve,
    uniform,
)

from neuralhelm import HelmholtzProblem


@pytest.mark.parametrize("scheme", ["accurate", "five-point"])
@pytest.mark.parametrize("points_per_wavelength", [6, 10, 20, 40, 200])
def test_reflection_of_each_absorbing_boundary(points_per_wavelength, scheme):
    for degrees in (0, 30, 60, 75):
        assert reflection("pml", points_per_wavelength, degrees, scheme=scheme) < 1e-3
    assert reflection("sponge", points_per_wavelength, scheme=scheme) < 1e-2
    assert reflection("sommerfeld", points_per_wavelength, scheme=scheme) < 1e-6


def test_sommerfeld_side_reflects_oblique_waves_as_the_first_order_condition_does():
    cosine = np.cos(np.radians(45))
    assert reflection("sommerfeld", 10, 45) == pytest.approx((1 - cosine) / (1 + cosine), abs=0.005)


@pytest.mark.parametrize("points_per_wavelength", [6, 10, 20, 40])
def test_source_three_cells_from_an_edge(points_per_wavelength):
    problem = uniform((30, 20 * points_per_wavelength + 4), points_per_wavelength)
    assert point_source_error(problem, (3 / points_per_wavelength,) * 2) < 1e-2


def test_layer_serves_the_slow_and_the_fast_part_of_an_edge():
    speed = np.repeat(np.linspace(1, 4, 50)[:, None], 60, axis=1)
    fields = []
    for margin in (0, 40):
        problem = HelmholtzProblem(np.pad(speed, margin, "edge"), frequency=1, spacing=0.1, layer_width=24 + margin)
        u = solve(problem, problem.point_source(np.array([[0.3, 0.3], [4.6, 5.6]]) + margin / 10))
        fields.append(problem.field(u)[:, margin : margin + 50, margin : margin + 60])
    assert abs(fields[0] / fields[1] - 1).max() < 5e-3


@pytest.mark.parametrize(("top", "left"), [("free", "rigid"), ("rigid", "free"), ("free", "free"), ("rigid", "rigid")])
def test_walls_give_image_sources(top, left):
    problem = uniform((50, 50), boundary={"top": top, "left": left})
    sources = np.array([[0.2, 2.0], [0.03, 0.14]])
    between_nodes = np.array([[0.04, 3.55], [3.21, 0.07], [0.16, 4.83], [4.0, 0.0]])
    u = solve(problem, problem.point_source(sources))
    signs = {"free": -1, "rigid": 1}

    def exact(positions, source):
        images = {(1, 1): 1, (-1, 1): signs[top], (1, -1): signs[left], (-1, -1): signs[top] * signs[left]}
        return sum(sign * green(positions, source * flip) for flip, sign in images.items())

    for source, field, samples in zip(sources, problem.field(u), problem.sample(u, between_nodes), strict=True):
        far = distance(nodes(problem), source) > 1
        assert relative_error(field[far], exact(nodes(problem)[far], source)) < 2e-3
        assert relative_error(samples, exact(between_nodes, source)) < 2e-3


@pytest.mark.parametrize("kind", ["free", "rigid", "sommerfeld", "sponge", "pml"])
def test_opposite_sides_are_mirror_images(kind):
    speed, density = np.random.default_rng(0).uniform(1, 2, (2, 9, 12))
    fields = []
    for sides, turn, source in ((("top", "left"), 1, (0.13, 0.26)), (("bottom", "right"), -1, (0.67, 0.84))):
        options = {"density": density[::turn, ::turn], "boundary": dict.fromkeys(sides, kind)}
        problem = HelmholtzProblem(speed[::turn, ::turn], frequency=1, spacing=0.1, **options)
        fields.append(problem.field(solve(problem, problem.point_source(source)))[::turn, ::turn])
    assert relative_error(*fields) < 1e-9


@pytest.mark.parametrize("width", [1, 2, 3, 17])
@pytest.mark.parametrize("sides", ["periodic", "rigid"])
@pytest.mark.parametrize("ends", ["pml", "sommerfeld"])
def test_full_width_line_source_gives_a_plane_wave(ends, sides, width):
    problem = uniform((60, width), boundary={"top": ends, "bottom": ends, "left": sides, "right": sides})
    f = np.zeros((60, width))
    f[20] = 1 / 0.1
    field = problem.field(solve(problem, problem.source(f)))
    assert relative_error(field, field[:, :1]) < 1e-10
    offset = abs(np.arange(60) - 20) / 10
    assert relative_error(field[offset > 0.25, 0], 0.5j / K * np.exp(1j * K * offset[offset > 0.25])) < 1e-3


@pytest.mark.parametrize("width", [1, 2, 14])
@pytest.mark.parametrize("transposed", [False, True])
def test_bloch_phase_gives_the_sum_of_grating_orders(width, transposed):
    period, phase, order = width / 10, 0.04 * width, slice(None, None, -1 if transposed else 1)
    boundary = dict.fromkeys(("top", "bottom") if transposed else ("left", "right"), "periodic")
    problem = uniform((40, width)[order], boundary=boundary, bloch_phase=phase)
    source, receivers = np.array([0.52, period - 0.03]), np.array([[2.0, 0.0], [2.57, 0.04], [3.3, period]])
    kx = (phase + 2 * np.pi * np.arange(-20, 21)[:, None]) / period
    kz, (dz, dx) = np.sqrt(K**2 - kx**2 + 0j), (receivers - source).T
    exact = (0.5j / (period * kz) * np.exp(1j * (kx * dx + kz * dz))).sum(0)
    u = solve(problem, problem.point_source(source[order]))
    assert relative_error(problem.sample(u, receivers[:, order]), exact) < 1e-3


def test_grid_shape_counts_layers_and_leaves_out_free_surfaces():
    boundary = {"top": "free", "bottom": "sponge", "left": "rigid"}
    assert uniform((10, 20), boundary=boundary).grid_shape == (10 - 1 + 25, 20 + 24)
    assert uniform((10, 20), boundary=boundary, layer_width=7).grid_shape == (10 - 1 + 7, 20 + 7)


@pytest.mark.parametrize("boundary", ["pml", "sponge"])
def test_layers_ignore_the_inside_of_the_model(boundary):
    speed = np.ones((9, 9))
    speed[3, 3], speed[5, 5] = 5, 0.7
    plain = uniform((9, 9), boundary=boundary).stencil()
    changed = HelmholtzProblem(speed, frequency=1, spacing=0.1, boundary=boundary).stencil()
    assert (plain.coefficients != changed.coefficients).any(0).sum() <= 2 * 9


@pytest.mark.parametrize(("points_per_wavelength", "wavelengths"), [(6, 100), (10, 50), (20, 30)])
@pytest.mark.parametrize("along_z", [False, True])
def test_layer_serves_the_whole_length_of_its_edge(points_per_wavelength, wavelengths, along_z):
    order = slice(None, None, -1 if along_z else 1)
    problem = uniform((10, points_per_wavelength * wavelengths + 1)[order], points_per_wavelength)
    source, receiver = (3 / points_per_wavelength,) * 2, (0.0, wavelengths)[order]
    field = problem.sample(solve(problem, problem.point_source(source)), receiver)
    assert abs(field / green(receiver, source) - 1) < 1e-2


@pytest.mark.parametrize(("points", "width"), [(1e4, None), (1e5, 53), (1e6, 116)])
def test_the_finest_grid_that_a_pml_takes_is_accurate(points, width):
    problem = uniform((21, 21), points, layer_width=width)
    source, far = (2 / points, 2 / points), nodes(problem)[10:]
    field = problem.field(solve(problem, problem.point_source(source)))[10:]
    assert abs(field / green(far, source) - 1).max() < 1e-2
    if width:
        with pytest.raises(ValueError, match=f"too fine.*share their units.*at least {width}\\."):
            uniform((21, 21), points)
