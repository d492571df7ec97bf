"""Seeing a system with rows of equal size.

Where a few rows are far larger than the rest, as when boundary values are imposed by a penalty, they make up all of the
residual's norm. A small residual then says nothing about the other nodes. And where the large rows have a small
right-hand side, as beside rows of the identity, their rounding alone can exceed any tolerance.
"""

import functools
from dataclasses import dataclass

import numpy as np
import torch

from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.stencil import find_row_sizes
from neuralhelm.linalg.dispatch import as_array, use_cpu_kernel
from neuralhelm.linalg.krylov import Ending, Inverse, Matrix, Outcome
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import Stencil, StoredPlanes
from neuralhelm.linalg.system import SparseMatrix, SystemMatrix, row_sizes
from neuralhelm.linalg.vectors import normalised, norms, rescaled
from neuralhelm.support.memory import empty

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


def evened(matrix: SystemMatrix, inverse: Inverse) -> tuple[EvenMatrix, EvenInverse] | None:
    """The system with even rows, or None if its rows are even enough as they are."""
    if isinstance(matrix, SparseMatrix):
        sizes = torch.from_numpy(row_sizes(matrix.entries)).view(matrix.grid_shape)
    # The diagonal alone settles most cases, at a small part of the cost.
    elif _is_uneven(_largest_entries(matrix, [matrix.offsets.index((0,) * matrix.ndim)])):
        sizes = _largest_entries(matrix, list(range(len(matrix.offsets))))
    else:
        return None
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
    """Meet the tolerance with even rows, if there are such, and in the user's scaling too unless rounding bars that.

    All iterations are with even rows, to ever tighter tolerances: in the user's scaling they can stagnate.
    """
    if even is None:
        return iterate(*given, b, x0)
    rtol, max_iter = iterate.keywords["rtol"], iterate.keywords["max_iter"]
    even_b, sizes = normalised(even[0].weights.apply(b), "b")
    outcome = iterate(*even, even_b, None if x0 is None else rescaled(x0, 1 / sizes))
    size_of_b = norms(b)
    while True:
        x, even_residuals = rescaled(outcome.x, sizes), np.array([history[-1] for history in outcome.histories])
        residuals = norms(given[0].apply(x, base=b, sign=-1)) / np.where(size_of_b > 0, size_of_b, 1)
        can_gain = (residuals > rtol) & np.array([ending is Ending.CONVERGED for ending in outcome.endings])
        if not (tighter := even_residuals[can_gain] * rtol / (2 * residuals[can_gain])).any():
            break
        limits = {"rtol": tighter[tighter > 0].min(), "max_iter": max_iter - outcome.iterations}
        outcome = outcome.continued_by(iterate(*even, even_b, outcome.x, **limits))

    for system, (with_even_rows, as_given) in enumerate(zip(even_residuals, residuals.tolist(), strict=True)):
        is_barred = outcome.endings[system] in (Ending.CONVERGED, Ending.AT_ROUNDING_LEVEL) and not as_given <= rtol
        if with_even_rows <= rtol and is_barred:
            outcome.endings[system] = Ending.CONVERGED_WITH_EVEN_ROWS
            continue
        outcome.histories[system][-1] = as_given
        if with_even_rows <= rtol and as_given <= rtol:
            outcome.endings[system] = Ending.CONVERGED
    return Outcome(x, outcome.endings, outcome.histories)


def _largest_entries(matrix: Stencil | ScaledSymmetric, planes: list[int]) -> torch.Tensor:
    """The largest ``|real| + |imag|`` in each row, among the entries on some of the planes."""
    stencil: StoredPlanes
    if isinstance(matrix, ScaledSymmetric):
        stencil, scale, steps = matrix.rounded, matrix.scale.numpy().ravel(), matrix.scale_steps
    elif use_cpu_kernel(matrix.coefficients):
        stencil, scale, steps = matrix, np.ones(1, complex), np.zeros_like(matrix.plane_starts)
    else:
        values = (matrix.coefficients[plane] for plane in planes)
        return functools.reduce(torch.maximum, (each.real.abs().add_(each.imag.abs()) for each in values))
    sizes = empty(matrix.grid_shape, torch.float64)
    arguments = as_array(stencil.values), stencil.plane_starts[planes], scale, steps[planes], sizes.numpy().ravel()
    in_parallel(find_row_sizes, sizes.numel(), *arguments, work=len(planes) * sizes.numel())
    return sizes


def _is_uneven(sizes: torch.Tensor) -> bool:
    least, most = sizes.aminmax()
    return not most < _UNEVEN * least
