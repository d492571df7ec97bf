"""Sources and receivers between nodes."""

import itertools

import numpy as np
import pytest
from discretisation.exact_waves import PERIODIC_SIDES, K, green, relative_error, solve, uniform

from neuralhelm import HelmholtzProblem

KINDS = ["pml", "sponge", "sommerfeld", "free", "rigid"]


def test_receivers_between_nodes_in_all_directions():
    problem, source, rng = uniform((81, 81)), np.array([4.04, 3.97]), np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 300)
    receivers = source + rng.uniform(1, 3.95, (300, 1)) * np.c_[np.cos(angle), np.sin(angle)]
    samples = problem.sample(solve(problem, problem.point_source(source)), receivers)
    assert abs(samples / green(receivers, source) - 1).max() < 3e-4


@pytest.mark.parametrize("source_depth", [0, 0.05, 0.13, 0.31])
def test_sources_and_receivers_beside_a_sommerfeld_side(source_depth):
    problem = uniform((41, 1), boundary=PERIODIC_SIDES | {"top": "sommerfeld", "bottom": "sommerfeld"})
    depths = np.linspace(3.3, 4, 29)
    samples = problem.sample(solve(problem, problem.point_source((source_depth, 0))), np.c_[depths, 0 * depths])
    assert relative_error(samples, 0.5j / (K * 0.1) * np.exp(1j * K * (depths - source_depth))) < 3e-3


@pytest.mark.parametrize("ends", [*itertools.product(KINDS, repeat=2), ("periodic", "periodic")], ids="-".join)
@pytest.mark.parametrize("depth", [3, 14])
def test_reciprocity(ends, depth):
    rng = np.random.default_rng(depth)
    speed, quality = rng.uniform(1, 2, (depth, 8)), rng.uniform(10, 100, (depth, 8))
    density = 1 + np.arange(depth)[:, None] + np.zeros(8)
    boundary = {"top": ends[0], "bottom": ends[1], "left": "sommerfeld"}
    problem = HelmholtzProblem(
        speed, frequency=1, spacing=(0.08, 0.1), density=density, quality=quality, boundary=boundary, layer_width=3
    )
    positions = rng.uniform(size=(6, 2)) * ((depth - 1) * 0.08, 0.7)
    data = problem.sample(solve(problem, problem.point_source(positions)), positions)
    data *= 1 + positions[:, :1] / 0.08
    assert relative_error(data, data.T) < 1e-9


@pytest.mark.parametrize("scheme", ["accurate", "five-point"])
def test_points_on_nodes_agree_with_source_and_field(scheme):
    speed, density = np.random.default_rng(0).uniform(1, 2, (2, 7, 9))
    boundary = PERIODIC_SIDES | {"top": "free"}
    problem = HelmholtzProblem(
        speed, frequency=1, spacing=(0.1, 0.05), density=density, boundary=boundary, bloch_phase=1, scheme=scheme
    )
    f = np.zeros((7, 9))
    f[3, 8] = 1 / (0.1 * 0.05)
    b = problem.point_source((0.3, 0.4))
    assert relative_error(b, problem.source(f)) < 1e-12
    u = solve(problem, b)
    samples = problem.sample(u, np.indices((7, 9)).reshape(2, -1).T * problem.spacing)
    assert relative_error(samples, problem.field(u).ravel()) < 1e-12
    assert not samples[:9].any()


def test_source_on_a_free_surface_is_refused():
    problem = uniform((8, 8), boundary={"top": "free", "right": "free"})
    for position, side in (((0, 0.3), "top"), ((0.3, np.float32(0.7)), "right")):
        with pytest.raises(ValueError, match=f"pressure is zero by definition.*{side} side"):
            problem.point_source([(0.2, 0.2), position])
    f = np.zeros((8, 8))
    assert not problem.source(f).any()
    f[0] = 1
    with pytest.raises(ValueError, match="pressure is zero by definition"):
        problem.source(f)
    assert problem.source(np.ones((8, 8))).any()


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ((0.71, 0.2), r"z from 0 to 0.7 and x from 0 to 1.1 .* got \(0.71, 0.2\)"),
        ([(0.1, 0.1), (0.1, -0.01)], r"got \(0.1, -0.01\), which is outside"),
        ((1e308, 0), "outside"),
        ((0.1, np.nan), "positions must be finite"),
        ((0.1, 0.2, 0.3), r"positions must be one \(z, x\) pair .* got shape \(3,\)"),
        (0.1, r"got shape \(\)"),
    ],
)
def test_bad_positions(positions, message):
    problem = uniform((8, 12))
    with pytest.raises(ValueError, match=message):
        problem.point_source(positions)
    with pytest.raises(ValueError, match=message):
        problem.sample(np.zeros(problem.grid_shape), positions)


@pytest.mark.parametrize("size", [2, 3, 8])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_free_surface_opposite_an_open_side_records_zero(size, flipped, rng):
    kinds = ["free", "sommerfeld"][:: -1 if flipped else 1]
    problem = uniform((size, 4), boundary=dict(zip(("top", "bottom"), kinds, strict=True)))
    assert abs(problem.sample(rng.random(problem.grid_shape), (flipped * (size - 1) / 10, 0.15))) < 1e-14
