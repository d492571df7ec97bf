"""Trying factors on a fixed source, and telling their errors from those of rounding."""

import numpy as np
import torch

from neuralhelm.linalg.krylov import solve_iteratively
from neuralhelm.linalg.vectors import normalised, norms
from neuralhelm.solvers.methods import Method
from neuralhelm.support.devices import moved
from neuralhelm.support.memory import empty, recycling

# Rounding alone leaves a residual of up to this times |A| |x|.
_ROUNDING = 1e-14


@recycling()
def try_factors(method: Method) -> tuple[float, float]:
    """The residuals that factors leave on a fixed noise, with every row counting alike.

    The first is after refinement. The second is before it, and is zero if rounding explains it.
    """
    rng, noise = np.random.default_rng(0), empty((1, *method.matrix.grid_shape), torch.complex128)
    # Drawing every number would take as long as an iteration; a period that is prime does as well.
    period, values = np.exp(2j * np.pi * rng.random(min(noise.numel(), 65521))), noise.numpy().reshape(-1)
    for first in range(0, len(values), len(period)):
        values[first : first + len(period)] = period[: len(values) - first]
    matrix, inverse = method.with_even_rows or (method.matrix, method.inverse)
    outcome = solve_iteratively(matrix, inverse, moved(noise, method.device), rtol=1e-6, max_iter=3, is_exact=True)
    history = outcome.histories[0]
    return history[-1], 0.0 if history[1] <= rounding_level(outcome.x, noise)[0] else history[1]


def rounding_level(x: torch.Tensor, b: torch.Tensor, unit: float = 1.0) -> np.ndarray:
    """The relative residuals that rounding explains, for a matrix with entries near `unit`."""
    (x, x_sizes), (b, b_sizes) = normalised(x, "x"), normalised(b, "b")
    return _ROUNDING * (unit * x_sizes / b_sizes) * norms(x) / norms(b).clip(np.finfo(float).tiny)
