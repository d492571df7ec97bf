"""The cycle: smooth, solve on the coarse grid, smooth again. It knows nothing of how its parts were made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import torch

from neuralhelm.linalg.adjoint import Solve
from neuralhelm.linalg.balancing import Scaling


class Smoothing(Protocol):
    """What is done on the fine grid, before and after the coarse solve."""

    def before(self, rhs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A guess, from zero, and its residual."""

    def after(self, rhs: torch.Tensor, guess: torch.Tensor) -> torch.Tensor: ...

    def transposed(self) -> Self: ...


class GridTransfer(Protocol):
    def restrict(self, residual: torch.Tensor) -> torch.Tensor: ...

    def prolong(self, coarse: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
        """`base` plus the coarse fields on the fine grid."""

    def transposed(self) -> Self: ...


@dataclass(frozen=True, eq=False)
class TwoGridCycle:
    """An approximation to the inverse of a matrix, from parts for its balanced form. It is linear if they are."""

    smoothing: Smoothing
    transfer: GridTransfer
    solve_coarse: Solve
    scaling: Scaling
    dtype: torch.dtype = torch.complex64

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        """The cycle, or its transpose, on fields (k, *grid_shape)."""
        return self.scaling.invert(self._cycle, fields, transposed)

    @cached_property
    def _transposed_parts(self) -> tuple[Smoothing, GridTransfer]:
        return self.smoothing.transposed(), self.transfer.transposed()

    def _cycle(self, rhs: torch.Tensor, transposed: bool) -> torch.Tensor:
        smoothing, transfer = self._transposed_parts if transposed else (self.smoothing, self.transfer)
        guess, residual = smoothing.before(rhs)
        coarse = self.solve_coarse(transfer.restrict(residual), transposed=transposed)
        return smoothing.after(rhs, transfer.prolong(coarse, guess))
