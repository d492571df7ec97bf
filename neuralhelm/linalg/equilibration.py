"""Seeing a system with rows of equal size.

Where a few rows are far larger than the rest, as when boundary values are imposed by a penalty, they make up all of the
residual's norm. A small residual then says nothing about the other nodes.
"""

import functools
from dataclasses import dataclass

import torch

from neuralhelm.linalg.krylov import Inverse, Matrix
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import SparseMatrix, row_sizes

_UNEVEN = 1e3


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


def _size(values: torch.Tensor) -> torch.Tensor:
    return values.real.abs().add_(values.imag.abs())


def _is_uneven(sizes: torch.Tensor) -> bool:
    least, most = sizes.aminmax()
    return not most < _UNEVEN * least
