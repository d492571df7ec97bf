"""The parts of the 3-D cycle: a plain layered solve smooths, and the materials' solves iterate on the coarse grid."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Self

import torch

from neuralhelm.linalg.banded import Banded, mix_both
from neuralhelm.linalg.krylov import solve_iteratively
from neuralhelm.multigrid.volume.solves import SolvesInTurn

# The coarse solve ends at this relative residual, or after so many steps. The cycle itself gains no more.
_COARSE_RTOL, _MOST_INNER_STEPS = 0.06, 40

_tally: ContextVar[list[int] | None] = ContextVar("tally", default=None)


@contextlib.contextmanager
def counting_inner_steps() -> Iterator[list[int]]:
    """Gives a list, to which every coarse solve within the block adds its number of steps."""
    tally: list[int] = []
    token = _tally.set(tally)
    try:
        yield tally
    finally:
        _tally.reset(token)


@dataclass(frozen=True, eq=False)
class LayeredSmoothing:
    """The solves in turn before the coarse solve, and in reverse after it."""

    solves: SolvesInTurn

    def before(self, rhs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        guess = self.solves.apply(rhs)
        return guess, self.solves.stencil.apply(guess, base=rhs, sign=-1)

    def after(self, rhs: torch.Tensor, guess: torch.Tensor) -> torch.Tensor:
        return _reversed(self.solves).improve(rhs, guess)

    def transposed(self) -> "LayeredSmoothing":
        return LayeredSmoothing(_reversed(self.solves.transposed))


def _reversed(solves: SolvesInTurn) -> SolvesInTurn:
    return replace(solves, solves=solves.solves[::-1])


@dataclass(frozen=True, eq=False)
class AxisTransfer:
    """Interpolation along each axis, and its transpose."""

    matrices: Sequence[Banded]

    def restrict(self, residual: torch.Tensor) -> torch.Tensor:
        z, y, x = (matrix.transposed for matrix in self.matrices)
        planes = z.along_y(residual.flatten(2)).reshape(-1, *residual.shape[2:])
        return mix_both(y, x, planes).unflatten(0, (len(residual), -1))

    def prolong(self, coarse: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
        z, y, x = self.matrices
        planes = mix_both(y, x, coarse.flatten(0, 1)).reshape(*coarse.shape[:2], -1)
        return z.along_y(planes, base=base.flatten(2)).reshape(base.shape)

    def transposed(self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class InnerIteration:
    """A rough solve on the coarse grid. It is not linear, so the outer iteration must be flexible, as ours is."""

    solves: SolvesInTurn

    def __call__(self, b: torch.Tensor, /, *, transposed: bool) -> torch.Tensor:
        matrix = (self.solves.transposed if transposed else self.solves).stencil
        outcome = solve_iteratively(
            matrix, self.solves, b, transposed=transposed, rtol=_COARSE_RTOL, max_iter=_MOST_INNER_STEPS, is_rough=True
        )
        if (tally := _tally.get()) is not None:
            tally.append(outcome.iterations)
        return outcome.x
