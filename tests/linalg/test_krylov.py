from dataclasses import dataclass

import numpy as np
import pytest
import torch
from samples import dense, fields, random_stencil

from neuralhelm.linalg.krylov import RESTART, Ending, Patience, solve_iteratively

pytestmark = pytest.mark.usefixtures("either_form")
SHAPE = (9, 11)


@dataclass
class Scalar:
    factor: complex
    dtype: torch.dtype = torch.complex64

    def apply(self, fields, transposed=False):
        return self.factor * fields


@pytest.fixture
def system(rng):
    stencil = random_stencil(rng, SHAPE)
    stencil.diagonal.add_(8)
    return stencil, fields(rng, 2, *SHAPE, dtype=torch.complex128)


def true_residuals(stencil, x, b):
    b, x = b.flatten(1).numpy(), x.flatten(1).numpy()
    return np.linalg.norm(b - x @ dense(stencil).T, axis=1) / np.linalg.norm(b, axis=1)


def test_each_step_is_the_least_residual_over_the_krylov_space(system):
    stencil, b = system
    history = solve_iteratively(stencil, Scalar(1), b, rtol=1e-12, max_iter=8).histories[1]
    matrix, vector = dense(stencil) / 8, b[1].numpy().ravel()
    for steps in range(1, 9):
        images = np.array([np.linalg.matrix_power(matrix, power + 1) @ vector for power in range(steps)]).T
        least = vector - images @ np.linalg.lstsq(images, vector)[0]
        assert history[steps] == pytest.approx(np.linalg.norm(least) / np.linalg.norm(vector), rel=1e-3)


def test_single_precision_steps_reach_double_precision_across_restarts(system):
    stencil, b = system
    outcome = solve_iteratively(stencil, Scalar(1), b, rtol=1e-13, max_iter=200)
    assert outcome.endings == [Ending.CONVERGED] * 2
    assert outcome.iterations > 2 * RESTART
    residuals = true_residuals(stencil, outcome.x, b)
    assert residuals.max() <= 1e-13
    assert [history[-1] for history in outcome.histories] == pytest.approx(residuals, rel=0.02)


def test_stops_at_the_rounding_level(system):
    outcome = solve_iteratively(system[0], Scalar(1), system[1], rtol=1e-30, max_iter=500)
    assert outcome.endings == [Ending.AT_ROUNDING_LEVEL] * 2
    assert outcome.iterations < 120
    assert true_residuals(system[0], outcome.x, system[1]).max() < 1e-15


@pytest.mark.parametrize("factor", [0, np.nan, np.inf])
def test_a_broken_preconditioner_is_a_stall_with_a_true_residual(system, factor):
    outcome = solve_iteratively(system[0], Scalar(factor), system[1], rtol=1e-7, max_iter=50, patience=Patience(0.9))
    assert outcome.endings == [Ending.STALLED] * 2
    assert outcome.iterations <= 4
    assert not outcome.x.any()
    assert [history[-1] for history in outcome.histories] == pytest.approx([1, 1])
