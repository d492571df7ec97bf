"""The Krylov loop: right-preconditioned GCR, which takes the same steps as GMRES, in mixed precision.

Directions and their images are kept in the preconditioner's precision. The solution is kept in double precision, and so
is the true residual, which alone decides convergence. Each direction comes from a residual that is orthogonal to the
earlier images, so the images are nearly orthogonal already: their small Gram matrix stands in for Gram-Schmidt, and
saves half the passes over memory.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch

from neuralhelm.linalg.vectors import MAX_BASIS, combine, inner_products, norms

RESTART = MAX_BASIS - 1
_DIVERGED, _NEAR_ROUNDING = 1e6, 1e-12


class Matrix(Protocol):
    def apply(
        self, fields: torch.Tensor, *, base: torch.Tensor | None = None, sign: int = 1, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """``base + sign * A @ fields``, computed in double precision and rounded to `dtype`."""


class Inverse(Protocol):
    """A map close to the inverse of a matrix, on fields (k, *grid_shape) of type `dtype`. It need not be linear."""

    @property
    def dtype(self) -> torch.dtype: ...

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor: ...


class Patience(NamedTuple):
    """A system counts as stalled once its residual falls by no more than `rate` an iteration, over a `window`.

    It does so at any rate after `most` iterations.
    """

    rate: float
    window: int = 4
    most: float = math.inf


ENDLESS = Patience(math.inf)


class Ending(enum.Enum):
    CONVERGED = enum.auto()
    # Never the loop's own verdict: see `equilibration.solve_in_both_scalings`.
    CONVERGED_WITH_EVEN_ROWS = enum.auto()
    OUT_OF_ITERATIONS = enum.auto()
    STALLED = enum.auto()
    AT_ROUNDING_LEVEL = enum.auto()


@dataclass(frozen=True)
class Outcome:
    """For each of k systems: the solution, how the loop ended, and the relative residual before and after each step.

    The last entry of each history is a true residual, unless the solve was rough.
    """

    x: torch.Tensor
    endings: list[Ending]
    histories: list[list[float]]

    @property
    def iterations(self) -> int:
        return max(map(len, self.histories)) - 1

    def continued_by(self, later: "Outcome") -> "Outcome":
        histories = [first[:-1] + second for first, second in zip(self.histories, later.histories, strict=True)]
        return Outcome(later.x, later.endings, histories)


@np.errstate(over="ignore", invalid="ignore")
def solve_iteratively(
    matrix: Matrix,
    inverse: Inverse,
    b: torch.Tensor,
    x0: torch.Tensor | None = None,
    *,
    transposed: bool = False,
    rtol: float,
    max_iter: int,
    patience: Patience = ENDLESS,
    restart: int = RESTART,
    stationary: bool = False,
    is_exact: bool = False,
    is_rough: bool = False,
    report: Callable[[float], None] | None = None,
) -> Outcome:
    """Solve ``matrix x = b`` for fields (k, *grid_shape) with entries near one, or all zero. x is as precise as b.

    `transposed` is passed on to `inverse`. With `stationary`, each step is ``x += inverse(residual)`` as it stands.
    An inverse that `is_exact` is first simply applied, which mostly ends the matter. A solve that `is_rough` ends on
    its estimate of the residual.
    """
    size_of_b, dtype, x = norms(b), inverse.dtype, x0
    is_zero = size_of_b == 0
    size_of_b[is_zero] = 1

    def true_residual(x: torch.Tensor | None) -> tuple[torch.Tensor, np.ndarray]:
        residual = b if x is None else matrix.apply(x, base=b, sign=-1)
        if dtype == residual.dtype:
            return residual, norms(residual) / size_of_b
        residual, size = combine([residual], np.ones((len(b), 1)), dtype=dtype)
        return residual, size / size_of_b

    if is_exact and x is None and max_iter and not is_zero.any():
        x = inverse.apply(b, transposed)
        if np.all((checked := true_residual(x)[1]) <= rtol):
            return Outcome(x, [Ending.CONVERGED] * len(b), [[1.0, value] for value in checked.tolist()])
        x = None

    residual, checked = true_residual(x)
    if x is not None and (is_useless := is_zero | ~(checked <= 1)).any():
        x = _without(x, is_useless)
        residual, checked = true_residual(x)
    histories = [[value] for value in checked.tolist()]
    endings = [_verdict(history, rtol, max_iter, patience) for history in histories]
    basis = _Basis(len(b), stationary)

    while None in endings:
        active = np.array([ending is None for ending in endings])
        direction = inverse.apply(residual, transposed)
        residual, size = basis.extend(direction, matrix.apply(direction), residual, active)
        estimate = size / size_of_b
        for system in np.flatnonzero(active):
            histories[system].append(float(estimate[system]))
        if report:
            report(estimate[active].max())

        verdicts = [_verdict(history, rtol, max_iter, patience) for history in histories]
        # Below this, rounding in the working precision hides what the true residual does.
        unreliable = estimate < torch.finfo(dtype).eps * checked
        due = active & (unreliable | np.array([verdict is not None for verdict in verdicts]))
        if is_rough and all(verdict is Ending.CONVERGED for verdict in verdicts):
            return Outcome(basis.add_progress(x, b.dtype), [Ending.CONVERGED] * len(b), histories)
        if not (due.any() or len(basis.directions) == restart):
            continue

        # The true residual is not orthogonal to the images, so the basis starts afresh.
        before, x, basis = checked, basis.add_progress(x, b.dtype), _Basis(len(b), stationary)
        residual, checked = true_residual(x)
        if (is_broken := ~np.isfinite(checked)).any():
            x = _without(x, is_broken)
            residual, checked = true_residual(x)
        for system in np.flatnonzero(active | is_broken):
            histories[system][-1] = float(checked[system])
            if checked[system] > rtol and is_broken[system]:
                endings[system] = Ending.STALLED
            elif checked[system] > max(rtol, before[system] / 2, 2 * estimate[system]):
                endings[system] = Ending.AT_ROUNDING_LEVEL
            else:
                # Progress that rounding has just taken back is not the preconditioner's fault.
                is_taken_back = checked[system] > 2 * estimate[system]
                endings[system] = _verdict(
                    histories[system], rtol, max_iter, patience._replace(rate=math.inf) if is_taken_back else patience
                )

    return Outcome(torch.zeros_like(b) if x is None else x, [ending for ending in endings if ending], histories)


def _without(x: torch.Tensor, systems: np.ndarray) -> torch.Tensor:
    return x.masked_fill(torch.from_numpy(systems).to(x.device).view(-1, *[1] * (x.ndim - 1)), 0)


def _verdict(history: list[float], rtol: float, max_iter: int, patience: Patience) -> Ending | None:
    if history[-1] <= rtol:
        return Ending.CONVERGED
    if not history[-1] < _DIVERGED:
        return Ending.STALLED
    rate, window, most = patience
    if len(history) > most or (len(history) > window and history[-1] > rate**window * history[-1 - window]):
        return Ending.STALLED if history[-1] > _NEAR_ROUNDING else Ending.AT_ROUNDING_LEVEL
    return Ending.OUT_OF_ITERATIONS if len(history) > max_iter else None


class _Basis:
    """Search directions, their images under A, and how much of each the solution is still owed."""

    def __init__(self, systems: int, stationary: bool) -> None:
        self.stationary = stationary
        self.directions: list[torch.Tensor] = []
        self.images: list[torch.Tensor] = []
        self.gram = np.zeros((systems, RESTART, RESTART), complex)
        self.owed = np.zeros((systems, RESTART), complex)

    def extend(
        self, direction: torch.Tensor, image: torch.Tensor, residual: torch.Tensor, active: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray]:
        """Add a direction, and return the least residual that the basis now allows, with its norms."""
        self.directions.append(direction)
        if self.stationary:
            self.owed[:, len(self.directions) - 1] = active
            return combine([image], -1.0 * active[:, None], base=residual, dtype=residual.dtype)
        self.images.append(image)
        count = len(self.images)
        products = inner_products([*self.images, residual], image)
        # A system that overflowed gets no step; its residual turns NaN, and it ends as stalled.
        usable = active & np.isfinite(products).all(1)
        products[~usable] = 0
        self.gram[:, :count, count - 1] = products[:, :count]
        self.gram[:, count - 1, :count] = products[:, :count].conj()
        gram = self.gram[:, :count, :count]
        lengths = np.sqrt(np.einsum("kii->ki", gram).real)
        lengths[lengths == 0] = 1
        cosines = gram / lengths[:, :, None] / lengths[:, None, :]
        inverse = np.linalg.pinv(cosines, rcond=1e-10, hermitian=True)
        steps = inverse[:, :, -1] / lengths * (products[:, count].conj() / lengths[:, -1])[:, None]
        self.owed[:, :count] += steps
        return combine(self.images, -steps, base=residual, dtype=residual.dtype)

    def add_progress(self, x: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
        """Return `x` with what it is owed."""
        return combine(self.directions, self.owed[:, : len(self.directions)], base=x, dtype=dtype)[0]
