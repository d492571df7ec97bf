"""The structure of the matrix."""

import dataclasses
import itertools

import numpy as np
import pytest
import scipy.sparse
import torch
from discretisation.exact_waves import K, relative_error, uniform
from scipy.sparse.csgraph import breadth_first_order

from neuralhelm import HelmholtzProblem
from neuralhelm.discretisation import assembly
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.points import Points
from neuralhelm.linalg.stencil import NINE_POINTS

BOUNDARIES = [
    *("pml", "sponge", "sommerfeld", "rigid", "periodic"),
    {"top": "rigid", "bottom": "sommerfeld", "left": "sponge"},
]


def rough_problem(shape, **options):
    speed, density, quality = np.random.default_rng(0).uniform(1, 3, (3, *shape))
    return HelmholtzProblem(
        speed, frequency=1, spacing=(0.07, 0.1), density=density**6, quality=20 * quality, **options
    )


def asymmetry_after_row_scaling(matrix):
    """Scale rows so that the couplings along a spanning tree are symmetric; the rest must then be too."""
    dense, scale = matrix.toarray(), np.ones(matrix.shape[0], complex)
    order, parents = breadth_first_order(abs(matrix), 0)
    for node in order[1:]:
        scale[node] = scale[parents[node]] * dense[parents[node], node] / dense[node, parents[node]]
    scaled = scale[:, None] * dense
    return (abs(scaled - scaled.T) / abs(scaled).max(1, keepdims=True)).max()


@pytest.mark.parametrize("scheme", ["accurate", "five-point"])
@pytest.mark.parametrize(
    ("shape", "boundary"),
    [*itertools.product([(1, 1), (1, 5), (2, 2), (6, 2), (5, 7)], BOUNDARIES), ((3, 3), "free"), ((5, 7), "free")],
    ids=str,
)
def test_matrix_is_symmetric_after_row_scaling(shape, boundary, scheme):
    problem = rough_problem(shape, boundary=boundary, scheme=scheme, layer_width=4)
    matrix, stencil = problem.matrix(), problem.stencil()
    assert (matrix.format, matrix.dtype, stencil.grid_shape) == ("csr", np.complex128, problem.grid_shape)
    assert stencil.periodic == (boundary == "periodic",) * 2
    assert stencil.offsets == NINE_POINTS if scheme == "accurate" else len(stencil.offsets) == 5
    assert asymmetry_after_row_scaling(matrix) < 1e-10
    b = problem.point_source(np.subtract(shape, 1) / 2 * problem.spacing)
    assert np.isfinite(problem.field(np.linalg.solve(matrix.toarray(), b))).all()


def test_five_point_scheme_is_the_textbook_one():
    second = [scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in (4, 5)]
    exact = scipy.sparse.kronsum(second[1] / 0.1**2, second[0] / 0.05**2) - K**2 * scipy.sparse.eye_array(20)
    problem = uniform((6, 7), spacing=(0.05, 0.1), boundary="free", scheme="five-point")
    assert relative_error(problem.matrix().toarray(), exact.toarray()) < 1e-14


def test_rows_are_of_one_size_across_a_density_jump():
    density = np.where(np.arange(10)[:, None] < 5, 1.2, 1000) + np.zeros(10)
    sizes = abs(uniform((10, 10), density=density, boundary={"top": "free"}).matrix()).sum(1)
    assert sizes.max() < 20 * sizes.min()


@pytest.mark.parametrize("boundary", BOUNDARIES, ids=str)
def test_blocks_of_rows_join_seamlessly(boundary, monkeypatch):
    problem = rough_problem((7, 5), boundary=boundary, layer_width=3)
    whole = problem.stencil().coefficients
    monkeypatch.setattr(assembly, "_BLOCK_NODES", 12)
    torch.testing.assert_close(problem.stencil().coefficients, whole, rtol=1e-13, atol=0)


def test_stencil_sources_and_samples_are_differentiable():
    grid = rough_problem((4, 3), boundary=BOUNDARIES[-1], layer_width=2)._grid
    points = Points.read([(0.1, 0.05), (0.2, 0.13)], grid.axes)

    def response(speed, density):
        tracked = dataclasses.replace(grid, model=Model(speed, density, grid.model.quality))
        return points.sample(tracked, tracked.matrix().apply(points.inject(tracked))) / 1e4

    inputs = [values.clone().requires_grad_() for values in (grid.model.speed, grid.model.density)]
    assert torch.autograd.gradcheck(response, inputs, atol=1e-7, rtol=1e-5)
