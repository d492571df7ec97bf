"""A sequence of approximate solves, each of which corrects the residual that the earlier ones leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch

from neuralhelm.linalg.mirrored import MirroredStencil
from neuralhelm.linalg.stencil import Stencil

_JACOBI_WEIGHT = 0.7


class Correction(Protocol):
    def __call__(self, fields: torch.Tensor, *, base: torch.Tensor | None = None) -> torch.Tensor:
        """The result is added to `base`, which this may overwrite."""

    def transposed(self) -> "Correction": ...


@dataclass(frozen=True, eq=False)
class Jacobi:
    """A sweep, which mends what layered solves leave at a jump in density or at the edge of an obstacle."""

    weights: Stencil

    @classmethod
    def of(cls, stencil: Stencil | MirroredStencil) -> "Jacobi":
        scaled = stencil.diagonal.to(torch.complex64) * (1 / _JACOBI_WEIGHT)
        return cls(Stencil.from_diagonal(Stencil.from_diagonal(scaled).inverse_diagonal()))

    def __call__(self, fields: torch.Tensor, *, base: torch.Tensor | None = None) -> torch.Tensor:
        return self.weights.apply(fields, base=base)

    def transposed(self) -> "Jacobi":
        return self


@dataclass(frozen=True, eq=False)
class SolvesInTurn:
    """One fixed linear map."""

    stencil: Stencil | MirroredStencil
    solves: Sequence[Correction]
    dtype: torch.dtype = torch.complex64

    @cached_property
    def transposed(self) -> "SolvesInTurn":
        return SolvesInTurn(self.stencil.transposed(), [solve.transposed() for solve in reversed(self.solves)])

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        solves = self.transposed if transposed else self
        return solves.improve(fields, solves.solves[0](fields), first=1)

    def improve(self, rhs: torch.Tensor, guess: torch.Tensor, first: int = 0) -> torch.Tensor:
        """By the solves from the `first` on. It may overwrite the guess."""
        for solve in self.solves[first:]:
            guess = solve(self.stencil.apply(guess, base=rhs, sign=-1), base=guess)
        return guess
