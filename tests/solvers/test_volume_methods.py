"""Each iterative method for a volume against a direct solve, and through every way of using it."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hard_volumes import sediments
from samples import distance, noise, residual
from scipy.sparse.linalg import gmres, splu
from surveys.differences import assert_gradient
from user_matrices import diag, grid_sum, second, wavenumbers
from user_volumes import assemble
from volume_methods import KINDS, only

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner, simulate_survey
from neuralhelm.linalg.dispatch import plain_forms
from neuralhelm.solvers.kinds import VOLUME_KINDS, Kind

SPEED = sediments(20)[:16, :18]


@cache
def system():
    """Rows of many sizes and phases tell the matrix from its transposes."""
    rng = np.random.default_rng(1)
    rows = rng.uniform(0.5, 2, SPEED.size) * np.exp(2j * np.pi * rng.random(SPEED.size))
    A = sp.csc_array(diag(rows) @ assemble("pml", SPEED))
    return A, splu(A, "MMD_AT_PLUS_A", diag_pivot_thresh=0.1, options={"SymmetricMode": True})


@pytest.fixture(params=KINDS, ids=lambda kind: kind.name.lower())
def kind(request):
    with only(request.param):
        yield request.param


@pytest.fixture
def precond(kind):
    return NeuralHelmholtzPreconditioner().fit(system()[0])


@pytest.mark.parametrize("trans", "NTH")
def test_it_matches_a_direct_solve(rng, kind, precond, trans):
    (A, factors), b = system(), noise(rng, SPEED.size)
    result = precond.solve_with_info(b, trans=trans)
    assert (precond.architecture_, precond.reason_.split(":")[0]) == (VOLUME_KINDS[kind], kind.value)
    assert distance(result.x, factors.solve(b, trans)) < 2e-6
    assert result.residual == pytest.approx(residual({"N": A, "T": A.T, "H": A.conj().T}[trans], result.x, b), rel=1e-3)
    assert result.residual <= 1e-7
    assert result.iterations <= (25 if kind is Kind.PLAIN else 12)
    assert (result.inner_iterations >= result.iterations) == (kind is Kind.CYCLE)


def test_many_right_hand_sides_of_any_size_and_zero(rng, precond, monkeypatch):
    monkeypatch.setattr("neuralhelm.solvers.choice._NUMBERS_AT_ONCE", 3 * SPEED.size)
    b, sizes = noise(rng, SPEED.size, 5), np.array([1, 0, 1e-150, 1e150, 1j])
    result = precond.solve_with_info(b * sizes)
    assert (result.converged, result.column_iterations[1], result.x[:, 1].any()) == (True, 0, False)
    for column in np.flatnonzero(sizes):
        assert distance(result.x[:, column] / sizes[column], system()[1].solve(b[:, column])) < 2e-6
    assert not precond.solve(np.zeros(SPEED.shape)).any()


def test_a_first_guess_saves_iterations(rng, precond):
    x = noise(rng, SPEED.size)
    b = system()[0] @ x
    cold, warm, exact = (precond.solve_with_info(b, x0=x0) for x0 in (None, x + 1e-5 * noise(rng, x.size), x))
    assert 0 == exact.iterations < warm.iterations < cold.iterations
    assert distance(warm.x, x) < 1e-5


def test_a_pickle_and_threads_give_the_same_solutions(rng, precond):
    jobs = [(noise(rng, SPEED.size), trans) for trans in "NHTN"]
    copy = pickle.loads(pickle.dumps(precond))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: copy.solve_with_info(job[0], trans=job[1]), jobs))
    assert copy.reason_ == precond.reason_
    for (b, trans), result in zip(jobs, together, strict=True):
        alone = precond.solve_with_info(b, trans=trans)
        assert (result.iterations, result.inner_iterations) == (alone.iterations, alone.inner_iterations)
        assert distance(result.x, alone.x) < 1e-12


@pytest.mark.parametrize("trans", "NH")
def test_the_plain_forms_take_the_same_steps(rng, precond, trans):
    (A, factors), b = system(), noise(rng, SPEED.size)
    with plain_forms():
        plain = NeuralHelmholtzPreconditioner().fit(A).solve_with_info(b, trans=trans)
    assert distance(plain.x, factors.solve(b, trans)) < 2e-6
    np.testing.assert_allclose(plain.history[:3], precond.solve_with_info(b, trans=trans).history[:3], rtol=0.02)


def test_the_gradient_of_a_right_hand_side_is_the_adjoint_solve(rng, precond):
    b, weights = torch.from_numpy(noise(rng, SPEED.size)).requires_grad_(), noise(rng, SPEED.size)
    gradient = torch.autograd.grad(precond.solve(b), b, torch.from_numpy(weights))[0]
    assert distance(gradient, system()[1].solve(weights, "H")) < 2e-6


MODEL = {"spacing": 10, "layer_width": 4}


@pytest.mark.usefixtures("kind")
def test_the_gradient_of_a_speed_matches_differences(rng):
    def field(speed):
        problem = HelmholtzProblem(speed, frequency=20, scheme="seven-point", **MODEL)
        return 100 * NeuralHelmholtzPreconditioner(rtol=1e-12).fit(problem).solve(problem.point_source((20, 35, 41)))

    assert_gradient(field, sediments(12), rng)


@pytest.mark.parametrize("architecture", ["layered", "two-grid"])
def test_a_survey_and_its_gradients_match_those_from_factors(architecture):
    places, outcomes = [(13, 40, 10), (80, 5, 95)], []
    for each in (architecture, "exact"):
        speed, density = (torch.from_numpy(sediments(12) ** power).requires_grad_() for power in (1, 0.4))
        data = simulate_survey(
            speed, density=density, sources=places, receivers=places, frequencies=20, architecture=each, **MODEL
        )
        outcomes.append((data, *torch.autograd.grad(data.abs().sum(), (speed, density))))
    for found, expected in zip(*outcomes, strict=True):
        assert distance(found, expected) < 1e-5


@pytest.mark.parametrize("kind", [Kind.PLAIN, Kind.MATERIALS], indirect=True)
def test_the_layered_operator_is_linear_and_has_its_adjoint(rng, kind):
    A = system()[0]
    M, (u, v) = (
        NeuralHelmholtzPreconditioner(architecture="layered").fit(A).as_linear_operator(),
        noise(rng, 2, SPEED.size),
    )
    assert distance(M @ (u + 2j * v), M @ u + 2j * (M @ v)) < 1e-4
    assert distance(M @ np.column_stack([u, v]), np.column_stack([M @ u, M @ v])) < 1e-5
    assert np.vdot(v, M @ u) == pytest.approx(np.vdot(M.rmatvec(v), u), rel=1e-3)
    assert 1e-4 < residual(A, M @ u, u) < 0.5
    x, info = gmres(A, u, M=M, rtol=1e-7, maxiter=3)
    assert (info, residual(A, x, u) <= 1e-7) == (0, True)


@pytest.mark.parametrize("architecture", ["layered", "two-grid"])
def test_the_operator_of_a_real_matrix_is_real(rng, architecture):
    A = sp.csr_array(grid_sum(*map(second, SPEED.shape)) - diag(wavenumbers(SPEED, 25) ** 2))
    M, (u, v) = (
        NeuralHelmholtzPreconditioner(architecture=architecture).fit(A).as_linear_operator(),
        rng.random((2, SPEED.size)),
    )
    assert M.dtype == (M @ u).dtype == M.rmatvec(u).dtype == np.float64
    assert distance(M @ (u + 1j * v), M @ u + 1j * (M @ v)) < 1e-4
    assert v @ (M @ u) == pytest.approx(M.rmatvec(v) @ u, rel=1e-4)
    assert residual(A, gmres(A, u, M=M, rtol=1e-7, maxiter=3)[0], u) <= 1e-7


@pytest.mark.parametrize("architecture", ["two-grid", "auto"])
def test_the_accurate_inverse_ends_gmres_in_a_step(rng, architecture):
    A, b, steps = assemble("pml", sediments(24)), noise(rng, 24**3), []
    precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(A)
    M = precond.as_linear_operator()
    x, info = gmres(A, b, M=M, rtol=1e-7, callback=steps.append, callback_type="pr_norm")
    assert (info, len(steps), precond.architecture_ != "exact") == (0, 1, True)
    assert residual(A, x, b) < 1e-9
    assert residual(A.conj().T, M.rmatvec(b), b) < 1e-9
