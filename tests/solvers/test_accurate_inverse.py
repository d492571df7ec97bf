"""The operator that "auto" hands to SciPy, on grids that are made to take the cycle although they are small."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from samples import distance, helmholtz, noise, residual

from neuralhelm import ConvergenceError, NeuralHelmholtzPreconditioner
from neuralhelm.solvers.solver import Solver

SIDE = 60
SIZE = SIDE**2


@pytest.fixture(autouse=True)
def as_on_a_large_grid(monkeypatch):
    monkeypatch.setattr("neuralhelm.solvers.choice._SMALL", 0)
    monkeypatch.setattr("neuralhelm.solvers.choice._NARROW", 0)
    monkeypatch.setattr("neuralhelm.solvers.choice._sources_that_pay_for_factors", lambda size: 10)


@pytest.fixture
def iterations(monkeypatch):
    """The count of each solve."""
    counts, solve = [], Solver.solve

    def counted(*arguments, **options):
        outcome = solve(*arguments, **options)
        counts.append(outcome.iterations)
        return outcome

    monkeypatch.setattr(Solver, "solve", counted)
    return counts


@pytest.fixture(scope="module")
def A():
    return helmholtz("density", (SIDE, SIDE))


def on_the_cycle(A, **options):
    precond = NeuralHelmholtzPreconditioner(**options).fit(A)
    assert precond.architecture_ == "two-grid"
    return precond, precond.as_linear_operator()


def laplacian(shift=0.0):
    second = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    return sp.csr_array(sp.kronsum(second, second) - shift * sp.eye_array(SIZE))


def eigenvalue(mode):
    return 4 - 4 * np.cos(np.pi * mode / (SIDE + 1))


@pytest.mark.parametrize(("rtol", "reached"), [(1e-3, 1e-10), (1e-12, 1e-12), (1e-20, 1e-13)])
def test_it_is_the_inverse_and_its_adjoint(A, rng, rtol, reached):
    (precond, M), b = on_the_cycle(A, rtol=rtol), noise(rng, SIZE, 2)
    assert residual(A, M @ b, b) <= reached
    assert residual(A, M @ b[:, 0], b[:, 0]) <= reached
    assert residual(A.conj().T, M.H @ b[:, 0].conj(), b[:, 0].conj()) <= reached
    assert precond.architecture_ == "two-grid"


@pytest.mark.parametrize("is_real", [False, True])
def test_gmres_pays_for_one_solve(A, rng, iterations, is_real):
    A, b = laplacian() if is_real else A, rng.standard_normal(SIZE)
    _, M = on_the_cycle(A)
    assert not iterations
    x, info = spla.gmres(A, b, M=M, rtol=1e-7)
    assert (info, x.dtype, np.count_nonzero(iterations)) == (0, A.dtype, 1)


@pytest.mark.parametrize("solver", [spla.gmres, spla.bicgstab, spla.lgmres, spla.gcrotmk, spla.bicg, spla.qmr])
def test_scipy_can_go_beyond_its_accuracy(A, rng, solver):
    (_, M), b = on_the_cycle(A), noise(rng, SIZE)
    options = {"M1": M, "M2": spla.aslinearoperator(sp.eye_array(SIZE))} if solver is spla.qmr else {"M": M}
    x, info = solver(A, b, rtol=1e-13, maxiter=4, **options)
    assert info == 0
    assert residual(A, x, b) < 2e-13


def test_a_remembered_answer_is_no_breakdown_for_gmres(A, rng):
    """Whether gmres would see one is a matter of rounding, so it takes several sources to tell."""
    _, M = on_the_cycle(A, iteration="stationary")
    assert not any(spla.gmres(A, b, M=M, rtol=1e-13, maxiter=3)[1] for b in noise(rng, 16, SIZE))


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_the_memory_does_no_harm(A, rng, scale):
    (_, M), (b, other) = on_the_cycle(scale * A), noise(rng, 2, SIZE)
    x = M @ b
    expected, x[:] = x.copy(), 0
    assert np.array_equal(M @ b, expected)
    for change in (1e-9 * other, 1e-3 * other, 2j * b, other):
        b += change
        assert residual(A, scale * (M @ b), b) <= 1e-10
    assert not (M @ (0 * b)).any()
    assert residual(A, scale * (M @ b), b) <= 1e-10
    with pytest.raises(ValueError, match="NaN"):
        M @ (np.nan * b)


def test_threads_share_it(A, rng):
    (_, M), sources = on_the_cycle(A), np.repeat(noise(rng, 6, SIZE), 3, axis=0)
    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(lambda b: residual(A, M @ b, b), sources)) <= 1e-10


def test_it_pickles_without_its_memory(A, rng):
    M, b = on_the_cycle(A)[1], noise(rng, SIZE)
    before, x = len(pickle.dumps(M)), M @ b
    assert len(pickle.dumps(M)) < before + b.nbytes / 2
    assert distance(pickle.loads(pickle.dumps(M)) @ b, x) < 1e-9


def test_many_vectors_pay_for_factors_which_are_then_simply_applied(A, rng, iterations):
    (precond, M), b = on_the_cycle(A), noise(rng, SIZE, 12)
    assert residual(A, M @ b, b) <= 1e-10
    assert (precond.architecture_, iterations) == ("exact", [])
    for options, architecture in (({}, "exact"), ({"iteration": "stationary"}, "two-grid")):
        precond, M = on_the_cycle(A, **options)
        assert max(residual(A, M @ column, column) for column in b.T) <= 1e-10
        assert precond.architecture_ == architecture


def test_a_miss_is_an_error(A, rng):
    with pytest.raises(ConvergenceError, match="Raise max_iter"):
        on_the_cycle(A, max_iter=2)[1] @ noise(rng, SIZE)


def test_eigs_finds_the_eigenvalues_of_a_lossy_matrix(A):
    exact = spla.eigs(sp.csc_array(A), 3, sigma=0, return_eigenvectors=False)
    found = spla.eigs(A, 3, sigma=0, OPinv=on_the_cycle(A)[1], return_eigenvectors=False)
    assert distance(np.sort(found), np.sort(exact)) < 1e-9


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("gap", [1e-5, 1e-11, 0])
def test_eigs_works_beside_an_eigenvalue(gap):
    shift = eigenvalue(1) + gap
    found = spla.eigs(laplacian(), 1, sigma=shift, OPinv=on_the_cycle(laplacian(shift))[1])[0]
    assert found == pytest.approx([eigenvalue(1)], rel=1e-10)


def test_factors_with_poor_pivots_are_refined(rng):
    """Some boxes of the dissection resonate at this shift."""
    A, b = laplacian(3 + 1e-9), noise(rng, SIZE)
    assert residual(A, NeuralHelmholtzPreconditioner(architecture="exact").fit(A).as_linear_operator() @ b, b) <= 1e-10
