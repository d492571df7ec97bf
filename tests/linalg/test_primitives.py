"""Both forms of each primitive, against dense algebra."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from samples import dense, distance, fields, noise, random_stencil

from neuralhelm.linalg.banded import Banded
from neuralhelm.linalg.smoothing import Smoother
from neuralhelm.linalg.stencil import correlate
from neuralhelm.linalg.vectors import MAX_BASIS, combine, inner_products, normalised

pytestmark = pytest.mark.usefixtures("either_form", "several_threads")

GRIDS = [
    ((1, 1), (1, 1)),
    ((2, 3), (1, 2)),
    ((13, 21), (1, 1)),
    ((9, 16), (4, 4)),
    ((30, 7), (2, 0)),
    ((5, 41), (0, 3)),
]


VOLUMES = [((1, 1, 1), (1, 1, 1)), ((3, 2, 19), (1, 1, 1)), ((6, 5, 4), (2, 0, 1))]


@pytest.mark.parametrize(("shape", "reach"), GRIDS + VOLUMES)
def test_stencil_product_and_transpose(rng, shape, reach):
    stencil = random_stencil(rng, shape, reach)
    x, base = (fields(rng, 2, *shape, dtype=torch.complex128) for _ in range(2))
    matrix, rows = dense(stencil), x.flatten(1).numpy()
    assert distance(stencil.apply(x, base=base, sign=-1).flatten(1), base.flatten(1).numpy() - rows @ matrix.T) < 1e-14
    assert distance(stencil.transposed().apply(x).flatten(1), rows @ matrix) < 1e-14
    assert distance(stencil.to_csr().toarray(), matrix) < 1e-15
    pairing = (correlate(stencil.offsets, base, x) * stencil.coefficients).sum()
    assert pairing == pytest.approx(np.sum(base.flatten(1).numpy() * (rows @ matrix.T)))


@pytest.mark.parametrize(("shape", "reach"), GRIDS)
def test_sweeps(rng, shape, reach):
    stencil = random_stencil(rng, shape, reach, torch.complex64)
    jacobi, weights = 0.1 * fields(rng, *shape), fields(rng, 3, 2, shape[1])
    rows = torch.from_numpy(rng.integers(2, size=shape[0]))
    rhs, guess = fields(rng, 2, *shape), fields(rng, 2, *shape)
    matrix, b = dense(stencil), rhs.flatten(1).numpy()

    def sweep(x):
        for weight in (weights[:, rows] * jacobi).flatten(1).numpy():
            x = x + weight * (b - x @ matrix.T)
        return x

    smoother = Smoother(stencil, jacobi, weights, rows)
    x, residual = smoother.start(rhs)
    assert distance(x.flatten(1), sweep(0 * b)) < 1e-5
    assert distance(residual.flatten(1), b - sweep(0 * b) @ matrix.T) < 1e-5
    assert distance(smoother.improve(rhs, guess).flatten(1), sweep(guess.flatten(1).numpy())) < 1e-5


@pytest.mark.parametrize(("rows", "columns", "other"), [(1, 1, 1), (7, 30, 17), (40, 9, 35)])
def test_banded_products_and_their_gradients(rng, rows, columns, other):
    matrix = rng.standard_normal((rows, columns)) * (rng.random((rows, columns)) < 0.7)
    matrix[0, 0] = 1
    banded, x, base = Banded(sp.csr_array(matrix)), fields(rng, 2, columns, other), fields(rng, 2, rows, other)
    assert distance(banded.along_y(x, base=base), base.numpy() + matrix @ x.numpy()) < 1e-6
    assert distance(banded.along_x(x.mT), x.mT.numpy() @ matrix.T) < 1e-6
    x.requires_grad_()
    for product in (banded.along_y(x), banded.along_x(x.mT).mT):
        assert distance(torch.autograd.grad(product, x, base)[0], matrix.T @ base.numpy()) < 1e-6


@pytest.mark.parametrize("count", [1, MAX_BASIS])
@pytest.mark.parametrize("size", [1, 3001])
def test_basis_operations_are_double_precision(rng, count, size):
    basis, vector = [fields(rng, 2, size) for _ in range(count)], fields(rng, 2, size)
    wide, factors = np.array([member.numpy() for member in basis], complex), noise(rng, 2, count)
    assert distance(inner_products(basis, vector), np.einsum("jkn,kn->kj", wide.conj(), vector.numpy())) < 1e-13
    expected = vector.numpy() + np.einsum("kj,jkn->kn", factors, wide)
    result, sizes = combine(basis, factors, base=vector, dtype=torch.complex128)
    assert distance(result, expected) < 1e-14
    assert distance(sizes, np.linalg.norm(expected, axis=1)) < 1e-14


def test_normalising_is_exact_at_any_scale(rng):
    vectors = torch.from_numpy(noise(rng, 4, 50) * np.array([1e-250, 1, 0, 1e250])[:, None])
    scaled, sizes = normalised(vectors, "b")
    assert np.array_equal(scaled.numpy() * sizes[:, None], vectors.numpy())
    assert all(0.1 < largest < 10 for largest in scaled.abs().amax(1)[[0, 1, 3]])
