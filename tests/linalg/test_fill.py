import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay

from neuralhelm import NeuralHelmholtzPreconditioner
from neuralhelm.linalg.cpu.elimination import entries_under_diagonal
from neuralhelm.linalg.direct import TUNED_SPLU
from neuralhelm.linalg.fill import estimate_entries
from neuralhelm.support import memory


def with_diagonal(matrix):
    return sp.csc_array(matrix.tocsr() + (5 + 1j) * sp.eye_array(matrix.shape[0]))


def mesh(rng, nodes, dimensions):
    cells, corners = Delaunay(rng.random((nodes, dimensions))).simplices, dimensions + 1
    edges = cells.repeat(corners, 1).ravel(), np.tile(cells, corners).ravel()
    return with_diagonal(sp.coo_array((np.full(len(edges[0]), 0.05), edges)))


def grid(side):
    line = sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return with_diagonal(sp.kronsum(line, line))


def shuffled(rng, matrix):
    order = rng.permutation(matrix.shape[0])
    return matrix[order][:, order]


SYMMETRIC = {
    "2-D mesh": lambda rng: mesh(rng, 4000, 2),
    "3-D mesh": lambda rng: mesh(rng, 1000, 3),
    "shuffled grid": lambda rng: shuffled(rng, grid(70)),
    "band": lambda rng: with_diagonal(sp.diags_array([0.1] * 31, offsets=range(-15, 16), shape=(1000, 1000))),
}
UNSYMMETRIC = {
    "random": lambda rng: with_diagonal(sp.random_array((800, 800), density=0.005, rng=rng)),
    "triangular": lambda rng: with_diagonal(sp.tril(sp.random_array((1000, 1000), density=0.01, rng=rng))),
    "upwind": lambda rng: sp.tril(grid(70), format="csc"),
    "shuffled rows": lambda rng: grid(70)[rng.permutation(4900)],
    "a dense row": lambda rng: sp.vstack([grid(70)[rng.permutation(4899)], np.full((1, 4900), 1e-6)], "csc"),
}


@pytest.mark.parametrize("density", [0, 0.01, 0.03, 0.2])
def test_the_count_is_that_of_a_dense_cholesky_factor(rng, density):
    half = sp.random_array((80, 80), density=density, rng=rng)
    matrix = sp.csr_array(half + half.T + 40 * sp.eye_array(80))
    count = entries_under_diagonal(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64))
    assert count == np.count_nonzero(np.linalg.cholesky(matrix.toarray())) - 80


@pytest.mark.parametrize("name", SYMMETRIC | UNSYMMETRIC)
def test_the_estimate_is_near_the_fill_and_not_above_it(rng, name):
    matrix = (SYMMETRIC | UNSYMMETRIC)[name](rng)
    least = 0.25 if name == "a dense row" else 0.4
    assert least < estimate_entries(matrix, {}) / splu(matrix).nnz <= 1.02
    if name in SYMMETRIC:
        assert 0.9 < estimate_entries(matrix, TUNED_SPLU) / splu(matrix, **TUNED_SPLU).nnz <= 1.02


def test_a_dense_row_that_becomes_a_pivot_leaves_the_estimate_low():
    bordered = sp.block_array([[grid(30), np.ones((900, 1))], [np.full((1, 900), 9.0), None]], format="csc")
    assert 0.05 < estimate_entries(bordered, {}) / splu(bordered).nnz < 0.5


def test_a_matrix_with_no_grid_is_refused_only_if_its_factors_do_not_fit(rng, monkeypatch):
    matrix, b = mesh(rng, 1000, 3), np.ones(1000)
    needed = 16 * splu(matrix, **TUNED_SPLU).nnz
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "available_bytes", lambda device: needed)
    with pytest.raises(MemoryError, match="with splu"):
        NeuralHelmholtzPreconditioner().fit(matrix)
    monkeypatch.setattr(memory, "available_bytes", lambda device: 1.5 * needed)
    np.testing.assert_allclose(matrix @ NeuralHelmholtzPreconditioner().fit(matrix).solve(b), b)
