import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hard_matrices import noise as smooth_noise
from iterations import count, scipy_steps
from samples import distance, helmholtz, noise, residual

from neuralhelm import (
    ConvergenceError,
    HelmholtzProblem,
    NeuralHelmholtzPreconditioner,
    OutsideTrainingWarning,
    datasets,
)
from neuralhelm.linalg.dispatch import plain_forms
from neuralhelm.mgcfnn.configuration import SHIPPED
from neuralhelm.solvers.networks import shipped_weights

PICTURE = smooth_noise((16, 16), 1.5)


def matrix(size=63, points_per_wavelength=12.8, **options):
    return datasets.make_paper_problem(PICTURE, size, points_per_wavelength=points_per_wavelength, **options).matrix


def fitted(A, architecture="mgcfnn", **options):
    return NeuralHelmholtzPreconditioner(architecture=architecture, **options).fit(A)


@pytest.fixture(scope="module", params=SHIPPED)
def shipped(request):
    configuration = SHIPPED[request.param]
    A = matrix((63, 70), configuration.points_per_wavelength)
    precond = fitted(A, configuration.architecture)
    assert precond.network_.configuration == configuration
    assert precond.architecture_ == configuration.architecture
    assert {tensor.dtype for tensor in shipped_weights(request.param).tensors.values()} == {torch.float16}
    return A, precond


def test_is_complex_linear_with_an_adjoint(rng, shipped):
    M = shipped[1].as_linear_operator()
    u, v = noise(rng, 2, M.shape[0])
    assert distance(M @ (u + 2j * v), M @ u + 2j * (M @ v)) < 1e-4
    assert distance(M @ np.stack([u, v], 1), np.stack([M @ u, M @ v], 1)) < 1e-4
    assert abs(np.vdot(v, M @ u) - np.vdot(M.rmatvec(v), u)) < 1e-5 * np.linalg.norm(v) * np.linalg.norm(M @ u)


def test_solves_through_every_interface(rng, shipped):
    A, precond = shipped
    assert count(precond, A) <= 12
    assert scipy_steps(precond, A) <= 16
    b = noise(rng, A.shape[0])
    assert residual(A.conj().T, precond.solve(b, trans="H"), b) <= 1e-7
    alone = pickle.loads(pickle.dumps(precond)).set_params(iteration="stationary")
    assert count(alone, A) <= 22


def test_plain_forms_give_the_same_map(rng, shipped):
    A, precond = shipped
    b = noise(rng, A.shape[0])
    with plain_forms():
        plain = precond.as_linear_operator() @ b
    assert distance(precond.as_linear_operator() @ b, plain) < 1e-4


def test_stationary_iteration_is_just_that(rng):
    A = matrix()
    precond, b = fitted(A, iteration="stationary", max_iter=3), noise(rng, A.shape[0])
    M, x = precond.as_linear_operator(), 0 * b
    for _ in range(3):
        x = x + M @ (b - A @ x)
    assert distance(precond.solve_with_info(b).x, x) < 1e-5


@pytest.mark.parametrize(("architecture", "krylov", "stationary"), [("mgcfnn", 9, 14), ("mgcnn", 14, 35)])
def test_counts_at_511(architecture, krylov, stationary):
    A = matrix(511)
    precond = fitted(A, architecture)
    assert count(precond, A) <= krylov
    assert count(precond.set_params(iteration="stationary"), A) <= stationary


def test_scaling_sign_and_time_convention_change_nothing(rng):
    A, b = matrix(), noise(rng, 63 * 63)
    expected, rows = fitted(A).as_linear_operator() @ b, -1e20 * noise(rng, 63 * 63)
    assert distance(fitted(sp.diags_array(rows) @ A).as_linear_operator() @ (rows * b), expected) < 1e-4
    M = fitted(-A.conj().astype(np.complex64)).as_linear_operator()
    assert distance(M @ b.conj(), -expected.conj()) < 1e-4
    assert np.vdot(expected, M @ b) == pytest.approx(np.vdot(M.rmatvec(expected), b), rel=1e-3)


@pytest.mark.filterwarnings("ignore::neuralhelm.OutsideTrainingWarning")
@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (1, 40), (13, 17), (64, 66), (101, 71)])
def test_any_shape(shape):
    A = matrix(shape)
    assert count(NeuralHelmholtzPreconditioner(architecture="mgcnn").fit(A, grid_shape=shape), A) <= 15


@pytest.mark.parametrize("side", range(120, 128))
def test_every_remainder_of_the_side_converges_alike(side):
    A = matrix(side)
    assert count(fitted(A, iteration="stationary"), A) <= 12


def test_takes_our_own_five_point_problem_without_a_warning():
    problem = HelmholtzProblem(
        1 + PICTURE.repeat(3, 0).repeat(3, 1) / 5, frequency=1 / 13, spacing=1, scheme="five-point", boundary="sponge"
    )
    assert count(fitted(problem), problem.matrix()) <= 15


def test_adjoint_under_inference_mode(rng):
    A, b = matrix(), noise(rng, 63 * 63)
    with torch.inference_mode():
        assert residual(A.T, fitted(A).solve(b, trans="T"), b) <= 1e-7


@pytest.mark.parametrize(
    ("A", "architecture", "words"),
    [
        (helmholtz("pml"), "mgcfnn", "five-point"),
        (helmholtz("nine_point"), "mgcfnn", "five-point"),
        (helmholtz("density"), "mgcfnn", "constant density"),
        (helmholtz("closed_cavity"), "mgcfnn", "sponge on every side"),
        (matrix(min_slowness=0.05), "mgcfnn", "speeds differ"),
        (matrix(sponge=0.3), "mgcfnn", "a wavelength wide"),
        (matrix(damping=0.5), "mgcfnn", "absorbs"),
        (matrix(63, 6.4), "mgcnn", "points per wavelength"),
        (matrix(63, 5), "mgcfnn", "points per wavelength"),
    ],
)
def test_says_when_a_matrix_is_outside_its_training(A, architecture, words):
    with pytest.warns(OutsideTrainingWarning, match=f'{words}.*"auto".*fine_tune_steps'):
        fitted(A, architecture)


def test_divergence_ends_promptly_with_the_true_residual(rng):
    A, b = matrix(63, 5), noise(rng, 63 * 63)
    with pytest.warns(OutsideTrainingWarning):
        precond = fitted(A, "mgcnn", iteration="stationary")
    result = precond.solve_with_info(b)
    assert result.iterations < 30
    assert result.residual == pytest.approx(residual(A, result.x, b))
    with pytest.raises(ConvergenceError, match="auto"):
        precond.solve(b)
