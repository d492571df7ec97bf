"""Seeing a system with rows of equal size.

Where a few rows are far larger than the rest, as when boundary values are imposed by a penalty, they make up all of the
residual's norm. A small residual then says nothing about the other nodes. And where the large rows have a small
right-hand side, as beside rows of the identity, their rounding alone can exceed any tolerance.
"""

import functools
from dataclasses import dataclass

import numpy as np
import torch

from neuralhelm.linalg.krylov import Ending, Inverse, Matrix, Outcome
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import SparseMatrix, row_sizes
from neuralhelm.linalg.vectors import normalised, norms, rescaled

_UNEVEN = 1e3
# The least residual that a solver can reach is within this factor of the estimate of rounding, either way.
_ROUNDING_MARGIN = 30


@dataclass(frozen=True)
class EvenMatrix:
    """`matrix` with its rows multiplied by the diagonal `weights`."""

    matrix: Matrix
    weights: Stencil

    def apply(
        self, fields: torch.Tensor, *, base: torch.Tensor | None = None, sign: int = 1, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        product = self.matrix.apply(fields, dtype=torch.complex128)
        return self.weights.apply(product, base=base, sign=sign, dtype=dtype or fields.dtype)


@dataclass(frozen=True)
class EvenInverse:
    """The inverse of an `EvenMatrix`, from that of its `matrix` and the diagonal `sizes` of its rows."""

    inverse: Inverse
    sizes: Stencil

    @property
    def dtype(self) -> torch.dtype:
        return self.inverse.dtype

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        return self.inverse.apply(self.sizes.apply(fields), transposed)


def evened(matrix: Stencil | SparseMatrix, inverse: Inverse) -> tuple[EvenMatrix, EvenInverse] | None:
    """The system with even rows, or None if its rows are even enough as they are."""
    if isinstance(matrix, Stencil):
        # The diagonal alone settles most cases, at a small part of the cost.
        if not _is_uneven(_size(matrix.diagonal)):
            return None
        sizes = functools.reduce(torch.maximum, map(_size, matrix.coefficients))
    else:
        sizes = torch.from_numpy(row_sizes(matrix.entries)).view(matrix.grid_shape)
    if not _is_uneven(sizes):
        return None
    sizes = torch.where(sizes > 0, sizes, 1)
    down, up = (Stencil.from_diagonal(values.to(torch.complex128)) for values in (1 / sizes, sizes))
    return EvenMatrix(matrix, down), EvenInverse(inverse, up)


def solve_in_both_scalings(
    iterate: functools.partial[Outcome],
    given: tuple[Matrix, Inverse],
    even: tuple[EvenMatrix, EvenInverse] | None,
    b: torch.Tensor,
    x0: torch.Tensor | None,
) -> Outcome:
    """Meet the tolerance with even rows, if there are such, then in the user's scaling unless rounding bars that."""
    if even is None:
        return iterate(*given, b, x0)
    even_b, sizes = normalised(even[0].weights.apply(b), "b")
    first = iterate(*even, even_b, None if x0 is None else rescaled(x0, 1 / sizes))
    x, rtol = rescaled(first.x, sizes), iterate.keywords["rtol"]
    rounding = _rounding_of_residual(given[0], x) / np.maximum(norms(b), np.finfo(float).tiny)
    is_done = [ending in (Ending.CONVERGED, Ending.AT_ROUNDING_LEVEL) for ending in first.endings]
    has_hope = all(is_done) and (rounding < _ROUNDING_MARGIN * rtol).any()
    both = first.continued_by(
        iterate(*given, b, x, max_iter=(iterate.keywords["max_iter"] - first.iterations) * has_hope)
    )
    for system, early in enumerate(first.endings):
        if not is_done[system]:
            both.endings[system] = early
        if both.endings[system] is not Ending.CONVERGED and _ROUNDING_MARGIN * rounding[system] > rtol:
            both.x[system], both.histories[system] = x[system], first.histories[system]
            both.endings[system] = Ending.CONVERGED_WITH_EVEN_ROWS if early is Ending.CONVERGED else early
    return both


def _rounding_of_residual(matrix: Matrix, x: torch.Tensor) -> np.ndarray:
    """How much ``A x`` changes when each entry of x moves by its last bit."""
    signs = torch.from_numpy(2 * np.random.default_rng(0).integers(2, size=x.shape[1:], dtype=np.int8) - 1)
    return np.finfo(float).eps * norms(matrix.apply(x * signs.to(x.device)))


def _size(values: torch.Tensor) -> torch.Tensor:
    return values.real.abs().add_(values.imag.abs())


def _is_uneven(sizes: torch.Tensor) -> bool:
    least, most = sizes.aminmax()
    return not most < _UNEVEN * least
