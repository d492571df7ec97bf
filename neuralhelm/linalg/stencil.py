"""A sparse matrix on a grid, stored as one plane of coefficients for each neighbour."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch

from neuralhelm.linalg.cpu import stencil as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import (
    as_array,
    is_tracked,
    refuse_second_derivatives,
    use_cpu_kernel,
    use_triton,
    with_adjoint,
)
from neuralhelm.support.devices import moved
from neuralhelm.support.memory import empty, require_memory

Offset = tuple[int, int]

NINE_POINTS: tuple[Offset, ...] = tuple((dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1))
FIVE_POINTS: tuple[Offset, ...] = tuple(offset for offset in NINE_POINTS if 0 in offset)


@dataclass(frozen=True, eq=False)
class Stencil:
    """``coefficients[k, y, x]`` couples node (y, x) to the node ``offsets[k]`` away.

    Neighbours wrap around both axes. On an axis that is not periodic, the coefficients that would reach past the edge
    are zero. Offsets are distinct and include (0, 0); coefficients are complex, and do not change once in use.
    """

    offsets: tuple[Offset, ...]
    coefficients: torch.Tensor

    @classmethod
    def from_diagonal(cls, diagonal: torch.Tensor) -> "Stencil":
        return cls(((0, 0),), diagonal[None])

    @property
    def grid_shape(self) -> tuple[int, int]:
        return self.coefficients.shape[1], self.coefficients.shape[2]

    @property
    def diagonal(self) -> torch.Tensor:
        return self.coefficients[self.offsets.index((0, 0))]

    def inverse_diagonal(self) -> torch.Tensor:
        """The reciprocal of each entry of the diagonal, with zero for zero."""
        if not use_cpu_kernel(self.coefficients):
            return self.diagonal.reciprocal().nan_to_num_(0, 0, 0)
        out = empty(self.grid_shape, self.coefficients.dtype)
        in_parallel(kernels.invert_entries, out.numel(), as_array(self.diagonal), out.numpy(), work=out.numel())
        return out

    @cached_property
    def offset_array(self) -> np.ndarray:
        return np.array(self.offsets, np.intp)

    @cached_property
    def offset_tensor(self) -> torch.Tensor:
        """For Triton kernels: each offset as steps forward around the grid, so that one comparison wraps it."""
        return torch.from_numpy(self.offset_array % self.grid_shape).to(self.coefficients.device, torch.int32)

    @cached_property
    def opposite(self) -> np.ndarray:
        """The plane of each offset's negative, or -1."""
        return np.array([self.offsets.index((-y, -x)) if (-y, -x) in self.offsets else -1 for y, x in self.offsets])

    @cached_property
    def row_starts(self) -> np.ndarray:
        """Where CPU kernels read each row of each plane, as flat indices of shape (ny, plane).

        Most couplings repeat, from row to row or by symmetry. Reading each once saves much of the memory traffic.
        """
        planes = as_array(self.coefficients)
        starts = np.empty((planes.shape[1], len(planes)), np.intp)
        in_parallel(
            kernels.find_row_starts, len(starts), self.offset_array, self.opposite, planes, starts, work=planes.size
        )
        return starts

    @property
    def reach(self) -> tuple[int, int]:
        """The farthest neighbour along y and along x."""
        return max(abs(dy) for dy, _ in self.offsets), max(abs(dx) for _, dx in self.offsets)

    @cached_property
    def periodic(self) -> tuple[bool, bool]:
        """Whether any coefficient reaches around the edge, along y and along x."""

        def wraps(plane: torch.Tensor, step: int) -> bool:
            return step != 0 and bool((plane[-step:] if step > 0 else plane[:-step]).any())

        planes = list(zip(self.offsets, self.coefficients, strict=True))
        return any(wraps(plane, dy) for (dy, _), plane in planes), any(wraps(plane.T, dx) for (_, dx), plane in planes)

    def transposed(self) -> "Stencil":
        """The stencil of the transposed matrix."""
        require_memory(2 * self.coefficients.nbytes, "Transposing this matrix", self.coefficients.device)
        planes = [plane.roll(offset, (0, 1)) for offset, plane in zip(self.offsets, self.coefficients, strict=True)]
        return Stencil(tuple((-dy, -dx) for dy, dx in self.offsets), torch.stack(planes))

    @cached_property
    def _detached(self) -> "Stencil":
        return Stencil(self.offsets, self.coefficients.detach())

    @cached_property
    def _adjoint(self) -> "Stencil":
        transposed = self.transposed()
        return Stencil(transposed.offsets, transposed.coefficients.conj_physical())

    def to(self, device: torch.device) -> "Stencil":
        if device.type != self.coefficients.device.type:
            require_memory(self.coefficients.nbytes, "This matrix", device)
        return Stencil(self.offsets, moved(self.coefficients, device))

    def apply(
        self,
        fields: torch.Tensor,
        *,
        base: torch.Tensor | None = None,
        sign: int = 1,
        dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """``base + sign * A @ fields`` for fields of shape (k, ny, nx), rounded to `dtype` (the fields') at the end."""
        dtype = dtype or fields.dtype
        if use_cpu_kernel(fields, self.coefficients, base):
            out = empty(fields.shape, dtype)
            arrays = (
                self.row_starts,
                as_array(self.coefficients),
                as_array(fields),
                sign,
                None if base is None else as_array(base),
            )
            work = len(self.offsets) * fields.numel()
            in_parallel(kernels.apply_rows, fields.shape[1], self.offset_array, *arrays, out.numpy(), work=work)
            return out
        if use_triton(fields, self.coefficients, base):
            from neuralhelm.linalg.cuda.stencil import apply

            return apply(self.offset_tensor, self.coefficients, fields, sign, base, dtype)
        if is_tracked(fields) and use_cpu_kernel(self.coefficients):
            product = with_adjoint(self.apply, self._adjoint.apply, fields)
        elif is_tracked(self.coefficients) and use_cpu_kernel(fields.detach()):
            product = _Product.apply(self._detached, self.coefficients, fields)
        else:
            product = self.diagonal * fields
            for (dy, dx), plane in zip(self.offsets, self.coefficients, strict=True):
                if dy or dx:
                    product = torch.addcmul(product, plane, fields.roll((-dy, -dx), (1, 2)))
        if base is not None:
            return base.add(product, alpha=sign).to(dtype)
        return (product if sign == 1 else -product).to(dtype)

    def to_csr(self) -> scipy.sparse.csr_array:
        """The matrix, with nodes numbered row by row."""
        coefficients = as_array(self.coefficients)
        size, count = coefficients[0].size, np.count_nonzero(coefficients)
        index = np.int32 if max(size, count) < 2**31 else np.int64
        pointers, columns, values = (
            np.empty(size + 1, index),
            np.empty(count, index),
            np.empty(count, coefficients.dtype),
        )
        kernels.fill_csr(self.offset_array, coefficients, pointers, columns, values)
        matrix = scipy.sparse.csr_array((values, columns, pointers), shape=(size, size))
        matrix.sum_duplicates()
        return matrix


def correlate(offsets: tuple[Offset, ...], left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The entries of ``sum(outer(left[k], right[k]))`` that lie on a stencil, as its planes."""
    if not use_cpu_kernel(left, right):
        return torch.stack([(left * right.roll((-dy, -dx), (1, 2))).sum(0) for dy, dx in offsets])
    out = empty((len(offsets), *left.shape[1:]), left.dtype)
    arrays = np.array(offsets, np.intp), as_array(left), as_array(right.to(left.dtype)), out.numpy()
    in_parallel(kernels.correlate_rows, left.shape[1], *arrays, work=len(offsets) * left.numel())
    return out


class _Product(torch.autograd.Function):
    """A stencil times fields, with both passes on tuned kernels."""

    @staticmethod
    def forward(context: Any, stencil: Stencil, coefficients: torch.Tensor, fields: torch.Tensor) -> torch.Tensor:
        context.stencil = stencil
        context.save_for_backward(fields)
        return stencil.apply(fields, dtype=torch.promote_types(coefficients.dtype, fields.dtype))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor, torch.Tensor]:
        refuse_second_derivatives()
        (fields,), stencil = context.saved_tensors, context.stencil
        planes = correlate(stencil.offsets, gradient, fields.conj_physical())
        return None, planes.to(stencil.coefficients.dtype), stencil._adjoint.apply(gradient, dtype=fields.dtype)
