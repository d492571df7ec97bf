"""The Triton kernels against SciPy: on a GPU if there is one, and otherwise in Triton's interpreter."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner
from neuralhelm.linalg import vectors
from neuralhelm.linalg.banded import Banded, mix_both
from neuralhelm.linalg.dispatch import plain_forms
from neuralhelm.linalg.smoothing import Smoother
from neuralhelm.linalg.stencil import NINE_POINTS, Stencil, compact_offsets, cross_offsets

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Switch the kernels on, and insist that some ran."""
    monkeypatch.setenv("NEURALHELM_TRITON", "1")
    triton, calls = pytest.importorskip("triton"), []
    blocks = triton.cdiv
    monkeypatch.setattr(triton, "cdiv", lambda *sizes: calls.append(sizes) or blocks(*sizes))
    with plain_forms():
        yield
    assert calls


def noise(rng, *shape, dtype=torch.complex64):
    return torch.from_numpy(rng.standard_normal((*shape, 2)) @ [1, 1j]).to(DEVICE, dtype)


def flat(fields):
    return fields.numpy(force=True).reshape(len(fields), -1).astype(complex)


@pytest.mark.parametrize(
    ("shape", "offsets"),
    [*itertools.product([(1, 2), (23, 31)], [NINE_POINTS, ((0, 0), (-4, 3))]), ((5, 9, 13), compact_offsets(3))],
)
def test_stencil_products_are_in_the_matrixs_precision(rng, shape, offsets):
    stencil = Stencil(offsets, noise(rng, len(offsets), *shape, dtype=torch.complex128))
    fields, base = noise(rng, 2, *shape), noise(rng, 2, *shape)
    product = flat(fields) @ stencil.to_csr().T
    found = stencil.apply(fields, base=base, sign=-1, dtype=torch.complex128)
    np.testing.assert_allclose(flat(found), flat(base) - product, atol=1e-13)
    np.testing.assert_allclose(flat(stencil.apply(fields)), product, atol=1e-5)


def test_sweeps(rng):
    stencil, rows = Stencil(cross_offsets(2), noise(rng, 5, 20, 33) / 4), torch.arange(20, device=DEVICE) // 3
    jacobi, weights, rhs, guess = (
        noise(rng, 20, 33) / 2,
        noise(rng, 3, 7, 33),
        noise(rng, 2, 20, 33),
        noise(rng, 2, 20, 33),
    )

    def swept(x):
        for step in flat(weights[:, rows] * jacobi):
            x = x + step * (flat(rhs) - x @ stencil.to_csr().T)
        return x

    smoother = Smoother(stencil, jacobi, weights, rows)
    np.testing.assert_allclose(flat(smoother.start(rhs)[0]), swept(0 * flat(rhs)), atol=1e-4)
    np.testing.assert_allclose(flat(smoother.improve(rhs, guess)), swept(flat(guess)), atol=1e-4)


def test_banded_products(rng):
    left, right = (sp.random_array(shape, density=0.15, rng=rng).toarray() for shape in ((17, 9), (40, 13)))
    along_y, along_x, fields, base = Banded(left), Banded(right), noise(rng, 2, 9, 13), noise(rng, 2, 17, 13)
    product = left @ fields.numpy(force=True)
    np.testing.assert_allclose((along_y.along_y(fields, base=base) - base).cpu(), product, atol=1e-5)
    np.testing.assert_allclose(mix_both(along_y, along_x, fields).cpu(), product @ right.T, atol=1e-5)


def test_krylov_steps_are_in_double_precision(rng):
    basis, base = [noise(rng, 2, 30, 35) for _ in range(3)], noise(rng, 2, 30, 35)
    members, factors = np.stack([flat(member) for member in basis], 1), rng.standard_normal((2, 3, 2)) @ [1, 1j]
    np.testing.assert_allclose(vectors.inner_products(basis, base), np.einsum("kjn,kn->kj", members.conj(), flat(base)))
    result, sizes = vectors.combine(basis, factors, base=base, dtype=torch.complex128)
    np.testing.assert_allclose(flat(result), flat(base) + np.einsum("kjn,kj->kn", members, factors))
    np.testing.assert_allclose(sizes, np.linalg.norm(flat(result), axis=1))


@pytest.mark.parametrize("trans", ["N", "T"] if DEVICE == "cuda" else ["T"])
def test_a_whole_solve(rng, trans):
    problem = HelmholtzProblem(np.ones((30, 34)), frequency=0.1, spacing=1, boundary="sommerfeld", scheme="five-point")
    A, b = problem.matrix(), rng.standard_normal(30 * 34)
    result = (
        NeuralHelmholtzPreconditioner(architecture="two-grid", device=DEVICE).fit(A).solve_with_info(b, trans=trans)
    )
    assert result.iterations <= 7
    assert np.linalg.norm((A.T if trans == "T" else A) @ result.x - b) <= 1e-7 * np.linalg.norm(b)
