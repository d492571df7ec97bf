"""Users' matrices on 3-D grids, and on grids in any numbering, against SciPy's direct solver."""

import itertools
import pickle
import re

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from samples import distance, helmholtz, noise, residual
from scipy.sparse.linalg import bicgstab, gmres, splu
from user_volumes import CONVENTIONS, assemble

from neuralhelm import NeuralHelmholtzPreconditioner, SingularMatrixError, born_series, shifted_laplacian
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.grid_finding import read_stencil
from neuralhelm.support.memory import CPU


def volume(convention, shape, points_per_wavelength=8):
    return assemble(convention, 1500 + 500 * np.random.default_rng(1).random(shape), points_per_wavelength)


def places(shape, rng):
    """On a graded grid, with noise at the level of rounding."""
    lines = np.meshgrid(*(np.cumsum(rng.uniform(0.5, 2, n)) for n in shape), indexing="ij")
    return np.stack(lines, -1).reshape(-1, len(shape)) * rng.normal(1, 1e-14, (np.prod(shape), len(shape)))


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("shape", [*itertools.permutations((4, 20, 30)), (12, 12, 12), (24, 18, 3)], ids=str)
def test_finds_the_grid_and_every_entry(convention, shape):
    A = volume(convention, shape).astype(complex)
    stencil = read_stencil(A)
    assert stencil.grid_shape == shape
    assert abs(stencil.to_csr() - A).max() == 0


@pytest.mark.parametrize("convention", ["sponge", "twenty_seven_point"])
@pytest.mark.parametrize("shape", [(20, 30, 2), (2, 20, 30), (20, 2, 30)], ids=str)
def test_two_nodes_make_an_axis(convention, shape):
    assert read_stencil(volume(convention, shape)).grid_shape == shape


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("worth_sharing", [0, np.inf], ids=["by rows", "by any tree"])
def test_any_row_scaling_is_undone_and_solved(rng, convention, worth_sharing, monkeypatch):
    monkeypatch.setattr("neuralhelm.linalg.balancing._WORTH_SHARING", worth_sharing)
    A = volume(convention, (9, 11, 10))
    A = sp.diags_array(noise(rng, 990) * 10 ** rng.uniform(-1, 1, 990)) @ A
    assert balance(read_stencil(A), torch.complex128, CPU).symmetric
    precond, b, factors = NeuralHelmholtzPreconditioner().fit(A), noise(rng, 990, 2), splu(A.tocsc())
    assert "exact on 9 x 11 x 10 unknowns, by nested dissection" in repr(precond)
    for trans in "NH":
        assert distance(precond.solve(b, trans=trans), factors.solve(b, trans)) < 1e-9
    assert distance(precond.solve(b[:, 0].reshape(9, 11, 10)), factors.solve(b[:, 0]).reshape(9, 11, 10)) < 1e-9
    assert distance(precond.as_linear_operator() @ b, factors.solve(b)) < 1e-9


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("shape", [(6, 7, 8), (23, 31), (23, 1, 31)], ids=str)
def test_coordinates_find_the_grid_under_any_numbering(rng, shape, single):
    grid_shape = tuple(n for n in shape if n > 1)
    A = volume("pml", shape) if len(grid_shape) == 3 else helmholtz("sponge", grid_shape)
    order, points = rng.permutation(A.shape[0]), places(shape, rng).astype("f4" if single else "f8")
    mixed, b = A[order][:, order], noise(rng, A.shape[0], 3)
    assert "coordinates" in NeuralHelmholtzPreconditioner().fit(mixed).reason_
    precond, factors = NeuralHelmholtzPreconditioner().fit(mixed, coordinates=points[order]), splu(mixed.tocsc())
    assert (precond.grid_shape_, "dissection" in precond.reason_) == (grid_shape, True)
    x = pickle.loads(pickle.dumps(precond)).solve(b, x0=b)
    assert distance(x, factors.solve(b)) < 1e-9
    assert distance(precond.as_linear_operator().H @ b, factors.solve(b, "H")) < 1e-9
    np.testing.assert_array_equal(precond.to_grid(x).reshape(3, -1)[:, order], x.T)
    assert distance(precond.solve(precond.to_grid(b[:, 0])), precond.to_grid(x[:, 0])) < 1e-9
    given = torch.from_numpy(b).requires_grad_()
    gradient = torch.autograd.grad(precond.solve(given), given, torch.from_numpy(x))[0]
    assert distance(gradient, factors.solve(x, "H")) < 1e-9


def test_the_cycle_works_under_any_numbering(rng):
    A, order = helmholtz("sponge", (205, 210)), rng.permutation(205 * 210)
    A, b = A[order][:, order], noise(rng, 205 * 210)
    precond = NeuralHelmholtzPreconditioner().fit(A, coordinates=places((205, 210), rng)[order])
    assert (precond.architecture_, gmres(A, b, M=precond.as_linear_operator(), rtol=1e-7, maxiter=2)[1]) == (
        "two-grid",
        0,
    )


@pytest.mark.parametrize("flaw", ["scattered", "twice one node"])
def test_coordinates_on_no_grid_leave_the_matrix_to_splu(rng, flaw):
    A, order, b = helmholtz("sponge", (12, 13)), rng.permutation(156), noise(rng, 156)
    points = rng.random((156, 2)) if flaw == "scattered" else places((12, 13), rng)[np.r_[1, 1:156]]
    precond = NeuralHelmholtzPreconditioner().fit(A[order][:, order], coordinates=points[order])
    assert "full tensor grid" in precond.reason_
    assert residual(A[order][:, order], precond.solve(b), b) < 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinates": np.zeros((2, 60))}, "Pass its transpose"),
        ({"coordinates": np.full((60, 3), np.nan)}, "coordinates must be finite"),
        ({"coordinates": np.zeros((60, 3)), "grid_shape": (3, 4, 5)}, "Leave them out"),
        ({"grid_shape": (3, 4, 6)}, "has 72 nodes"),
    ],
)
def test_bad_grids(options, message):
    with pytest.raises(ValueError, match=message):
        NeuralHelmholtzPreconditioner().fit(volume("sponge", (3, 4, 5)), **options)


def test_what_is_for_planes_says_so():
    with pytest.raises(ValueError, match="is for 2-D grids, but this one is 6 x 7 x 8"):
        NeuralHelmholtzPreconditioner(architecture="mgcfnn").fit(volume("sponge", (6, 7, 8)))


@pytest.mark.parametrize("noise_level", [0, 1e-3], ids=["symmetric", "unsymmetric"])
def test_a_volume_that_is_too_large_names_one_that_fits(monkeypatch, rng, noise_level):
    def fit(shape):
        A = volume("sponge", shape)
        A.data *= 1 + noise_level * rng.random(A.nnz)
        return NeuralHelmholtzPreconditioner(architecture="exact", device="cpu").fit(A)

    for module in ("solvers.volume_choice", "support.memory"):
        monkeypatch.setattr(f"neuralhelm.{module}.available_bytes", lambda device=CPU: 15 * 10**7)
    with pytest.raises(MemoryError, match="grid of 30 x 40 x 50 unknowns") as refusal:
        fit((30, 40, 50))
    smaller = tuple(map(int, re.search(r"About (\d+) x (\d+) x (\d+) would fit", str(refusal.value)).groups()))
    assert fit(smaller).grid_shape_ == smaller
    with pytest.raises(MemoryError, match="would fit"):
        fit(tuple(n + n // 4 for n in smaller))


@pytest.mark.parametrize(
    ("build", "convention", "most"),
    [
        *((shifted_laplacian, name, 20) for name in ("sponge", "opposite_signs", "density", "twenty_seven_point")),
        (shifted_laplacian, "pml", 50),
        (born_series, "sponge", 40),
    ],
)
def test_baselines(rng, build, convention, most):
    A, b = volume(convention, (15, 17, 19), 10), noise(rng, 15 * 17 * 19)
    assert residual(A, bicgstab(A, b, M=build(A), rtol=1e-7, maxiter=most)[0], b) < 2e-7


def test_a_column_keeps_its_order_on_a_grid_of_one_line(rng):
    order, b = rng.permutation(50), noise(rng, 50, 1)
    A = sp.diags_array([-1, 1.5 + 0.1j, -1], offsets=[-1, 0, 1], shape=(50, 50), format="csr")[order][:, order]
    precond = NeuralHelmholtzPreconditioner().fit(A, coordinates=np.column_stack([order, 0 * order]))
    assert residual(A, precond.solve(b), b) < 1e-12
    assert residual(A, precond.as_linear_operator() @ b, b) < 1e-12
    np.testing.assert_array_equal(precond.to_grid(b)[0, order], b)


def test_a_zero_row_is_named_in_the_users_numbering(rng):
    order = rng.permutation(156)
    A = sp.diags_array(1.0 * (np.arange(156) != 5)) @ helmholtz("sponge", (12, 13))[order][:, order]
    with pytest.raises(SingularMatrixError, match="row 5 is all zeros"):
        NeuralHelmholtzPreconditioner().fit(A, coordinates=places((12, 13), rng)[order])
