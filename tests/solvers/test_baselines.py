import numpy as np
import pytest
import scipy.sparse as sp
from samples import distance, helmholtz, noise, residual
from scipy.sparse.linalg import bicgstab, spsolve

from neuralhelm import born_series, shifted_laplacian


@pytest.mark.parametrize(
    "convention", ["sponge", "opposite_signs", "speed_squared", "density", "nine_point", "sommerfeld"]
)
def test_shifted_laplacian_converges_in_any_convention(rng, convention):
    A, steps = helmholtz(convention), []
    b = noise(rng, A.shape[0])
    x, _ = bicgstab(A, b, M=shifted_laplacian(A), rtol=1e-7, maxiter=50, callback=steps.append)
    assert residual(A, x, b) < 2e-7
    assert len(steps) < 25


def test_one_level_inverts_the_shifted_operator(rng):
    A = helmholtz("sponge", (30, 35))
    b, squares = noise(rng, A.shape[0]), (4 / 10**2 - A.diagonal()).real
    shifted = sp.csc_array(A + sp.diags_array(0.3j * squares))
    assert distance(shifted_laplacian(A, shift=0.3, levels=1) @ b, spsolve(shifted, b)) < 1e-10


@pytest.mark.parametrize("convention", ["sponge", "opposite_signs", "speed_squared"])
def test_born_series_is_a_stationary_iteration_that_sums_to_the_solution(rng, convention):
    A = helmholtz(convention, (31, 40), 8)
    b, M, x = noise(rng, A.shape[0]), born_series(A), 0
    for _ in range(3):
        x = x + M @ (b - A @ (x + 0 * b))
    assert distance(born_series(A, terms=3) @ b, x) < 1e-12
    assert distance(born_series(A, terms=600) @ b, spsolve(sp.csc_array(A), b)) < 1e-6


@pytest.mark.parametrize(
    ("build", "convention"),
    [
        (shifted_laplacian, "density"),
        (shifted_laplacian, "nine_point"),
        (lambda A: born_series(A, terms=3), "speed_squared"),
    ],
)
def test_adjoints(rng, build, convention):
    M = build(helmholtz(convention, (30, 35)))
    u, v = noise(rng, 2, 30 * 35)
    assert np.vdot(v, M @ u) == pytest.approx(np.vdot(M.rmatvec(v), u), rel=1e-9)


def test_born_series_refuses_a_pml():
    with pytest.raises(ValueError, match="no PML"):
        born_series(helmholtz("pml"))


@pytest.mark.parametrize("A", [helmholtz("pml"), helmholtz("sponge", points_per_wavelength=6.4)])
def test_default_levels_suit_a_pml_and_a_coarse_grid(rng, A):
    assert bicgstab(A, noise(rng, A.shape[0]), M=shifted_laplacian(A), rtol=1e-7, maxiter=60)[1] == 0
