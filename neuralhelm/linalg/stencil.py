"""A sparse matrix on a grid, stored as one plane of coefficients for each neighbour."""

import itertools
import math
from abc import ABC, abstractmethod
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
from neuralhelm.support.caching import PicklesWithoutCaches
from neuralhelm.support.devices import moved
from neuralhelm.support.memory import empty, require_memory

Offset = tuple[int, ...]
Shape = tuple[int, ...]


def compact_offsets(dimensions: int) -> tuple[Offset, ...]:
    """A node and all that touch it: 9 points in 2-D, and 27 in 3-D."""
    return tuple(itertools.product((-1, 0, 1), repeat=dimensions))


def cross_offsets(dimensions: int) -> tuple[Offset, ...]:
    """A node and its neighbours along the axes: 5 points in 2-D, and 7 in 3-D."""
    return tuple(offset for offset in compact_offsets(dimensions) if sum(map(abs, offset)) <= 1)


def axis_offsets(dimensions: int) -> tuple[Offset, ...]:
    """A step back and a step forth, along each axis in turn."""
    axes = range(dimensions)
    return tuple(tuple(sign * (each == axis) for each in axes) for axis in axes for sign in (-1, 1))


def flat_step(offset: Offset, shape: Shape) -> int:
    """How much an offset adds to the number of a node, in C order."""
    return sum(step * math.prod(shape[axis + 1 :]) for axis, step in enumerate(offset))


def negated(offset: Offset) -> Offset:
    return tuple(-step for step in offset)


def shape_in_words(shape: Shape) -> str:
    return " x ".join(map(str, shape))


NINE_POINTS = compact_offsets(2)


class StoredPlanes(PicklesWithoutCaches, ABC):
    """What follows from a stencil's offsets and planes, however those are laid out in memory.

    Kernels see any grid as *rows* along its last axis, and find a row's neighbours in a table.
    """

    offsets: tuple[Offset, ...]

    @property
    @abstractmethod
    def planes(self) -> tuple[torch.Tensor, ...]:
        """The coefficients of each offset."""

    @property
    @abstractmethod
    def values(self) -> torch.Tensor:
        """A flat array that holds each plane whole, from its place in `plane_starts`."""

    @property
    @abstractmethod
    def plane_starts(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def grid_shape(self) -> Shape: ...

    @property
    def ndim(self) -> int:
        return len(self.grid_shape)

    @property
    def reach(self) -> tuple[int, ...]:
        """The farthest neighbour along each axis."""
        return tuple(max(map(abs, steps)) for steps in zip(*self.offsets, strict=True))

    @property
    def centre(self) -> int:
        """The plane of the diagonal."""
        return self.offsets.index((0,) * self.ndim)

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        return neighbour_tables(self.offsets, self.grid_shape)

    @cached_property
    def opposite(self) -> np.ndarray:
        """The plane of each offset's negative, or -1."""
        return np.array(
            [self.offsets.index(back) if back in self.offsets else -1 for back in map(negated, self.offsets)]
        )

    @cached_property
    def row_starts(self) -> np.ndarray:
        """Where CPU kernels read each row of each plane, as flat indices of shape (row, plane).

        Most couplings repeat, from row to row or by symmetry. Reading each once saves much of the memory traffic.
        """
        return self.row_starts_in(as_array(self.values))

    def row_starts_in(self, values: np.ndarray) -> np.ndarray:
        """The `row_starts` of any values that are laid out as this stencil's are."""
        starts, (ny, nx) = np.empty_like(self.neighbours[0]), (1, *self.grid_shape)[-2:]
        arguments = *self.neighbours, self.opposite, self.plane_starts, values, ny, nx, starts
        in_parallel(kernels.find_row_starts, len(starts), *arguments, work=starts.size * nx)
        return starts

    def apply_in_kernel(
        self,
        fields: torch.Tensor,
        base: torch.Tensor | None,
        sign: int,
        dtype: torch.dtype,
        row_scale: torch.Tensor | None = None,
        remainder: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> torch.Tensor:
        """``base + sign * row_scale * (A @ fields)`` in one pass, for tensors that a CPU kernel may take.

        A `remainder` adds to A. It has the row starts and the values of a stencil that is zero where this one is.
        """
        out = empty(fields.shape, dtype)
        scale = None if row_scale is None else as_array(row_scale).ravel()
        matrix = self.row_starts, as_array(self.values), remainder, scale
        vectors = as_rows(fields), sign, None if base is None else as_rows(base), as_rows(out)
        work = len(self.offsets) * fields.numel()
        in_parallel(kernels.apply_rows, len(self.row_starts), *self.neighbours, *matrix, *vectors, work=work)
        return out


@dataclass(frozen=True, eq=False)
class Stencil(StoredPlanes):
    """``coefficients[k, *node]`` couples a node of a grid, of any dimension, to the node ``offsets[k]`` away.

    Neighbours wrap around every axis. On an axis that is not periodic, the coefficients that would reach past the edge
    are zero. Offsets are distinct and include zero; coefficients are complex, and do not change once in use.
    """

    offsets: tuple[Offset, ...]
    coefficients: torch.Tensor

    @classmethod
    def from_diagonal(cls, diagonal: torch.Tensor) -> "Stencil":
        return cls(((0,) * diagonal.ndim,), diagonal[None])

    @property
    def grid_shape(self) -> Shape:
        return tuple(self.coefficients.shape[1:])

    @property
    def planes(self) -> tuple[torch.Tensor, ...]:
        return self.coefficients.unbind()

    @property
    def values(self) -> torch.Tensor:
        return self.coefficients.reshape(-1)

    @property
    def plane_starts(self) -> np.ndarray:
        return np.arange(len(self.offsets)) * math.prod(self.grid_shape)

    @property
    def diagonal(self) -> torch.Tensor:
        return self.coefficients[self.centre]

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
    def neighbour_tensors(self) -> tuple[torch.Tensor, ...]:
        """For Triton kernels, with the steps taken forward around a row, so that one comparison wraps them."""
        rows, steps = self.neighbours
        tables = rows, steps % self.grid_shape[-1]
        return tuple(torch.from_numpy(table).to(self.coefficients.device, torch.int32) for table in tables)

    @cached_property
    def periodic(self) -> tuple[bool, ...]:
        """For each axis, whether any coefficient reaches around its edge."""

        def wraps(plane: torch.Tensor, step: int) -> bool:
            return step != 0 and bool((plane[-step:] if step > 0 else plane[:-step]).any())

        planes = list(zip(self.offsets, self.coefficients, strict=True))
        return tuple(
            any(wraps(plane.movedim(axis, 0), offset[axis]) for offset, plane in planes) for axis in range(self.ndim)
        )

    def expanded(self) -> "Stencil":
        """Itself, where a matrix that stores less gives the stencil that it stands for."""
        return self

    def transposed(self) -> "Stencil":
        """The stencil of the transposed matrix."""
        require_memory(2 * self.coefficients.nbytes, "Transposing this matrix", self.coefficients.device)
        offsets = tuple(map(negated, self.offsets))
        return Stencil(offsets, torch.stack(list(map(neighbour_values, self.coefficients, offsets))))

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
        """``base + sign * A @ fields`` for fields (k, *grid_shape), rounded to `dtype` (the fields') at the end."""
        dtype = dtype or fields.dtype
        if use_cpu_kernel(fields, self.coefficients, base):
            return self.apply_in_kernel(fields, base, sign, dtype)
        if use_triton(fields, self.coefficients, base):
            from neuralhelm.linalg.cuda.stencil import apply

            return apply(self.neighbour_tensors, self.coefficients, fields, sign, base, dtype)
        if is_tracked(fields) and use_cpu_kernel(self.coefficients):
            product = with_adjoint(self.apply, self._adjoint.apply, fields)
        elif is_tracked(self.coefficients) and use_cpu_kernel(fields.detach()):
            product = _Product.apply(self._detached, self.coefficients, fields)
        else:
            product = self.diagonal * fields
            for offset, plane in zip(self.offsets, self.coefficients, strict=True):
                if any(offset):
                    product = torch.addcmul(product, plane, neighbour_values(fields, offset))
        if base is not None:
            return base.add(product, alpha=sign).to(dtype)
        return (product if sign == 1 else -product).to(dtype)

    def to_csr(self) -> scipy.sparse.csr_array:
        """The matrix, with nodes numbered in C order."""
        coefficients = as_rows(self.coefficients)
        size, count = coefficients[0].size, np.count_nonzero(coefficients)
        index = np.int32 if max(size, count) < 2**31 else np.int64
        pointers, columns, values = (
            np.empty(size + 1, index),
            np.empty(count, index),
            np.empty(count, coefficients.dtype),
        )
        kernels.fill_csr(*self.neighbours, coefficients, pointers, columns, values)
        matrix = scipy.sparse.csr_array((values, columns, pointers), shape=(size, size))
        matrix.sum_duplicates()
        return matrix


def as_rows(stack: torch.Tensor) -> np.ndarray:
    """Fields or planes, (k, *grid_shape), as a kernel sees them: (k, row, nx)."""
    return as_array(stack).reshape(len(stack), math.prod(stack.shape[1:-1]), stack.shape[-1])


def neighbour_tables(offsets: tuple[Offset, ...], shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The row that each offset leads to from each row, (row, plane), and its step along the row, (plane,)."""
    steps, rows = np.array(offsets, np.intp).T, np.zeros((1, len(offsets)), np.intp)
    for size, along_axis in zip(shape[:-1], steps, strict=False):
        rows = (size * rows[:, None] + (np.arange(size)[:, None] + along_axis) % size).reshape(-1, len(offsets))
    return rows, steps[-1].copy()


def neighbour_values(fields: torch.Tensor, offset: Offset) -> torch.Tensor:
    return fields.roll(negated(offset), tuple(range(-len(offset), 0)))


def correlate(offsets: tuple[Offset, ...], left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The entries of ``sum(outer(left[k], right[k]))`` that lie on a stencil, as its planes."""
    if not use_cpu_kernel(left, right):
        return torch.stack([(left * neighbour_values(right, offset)).sum(0) for offset in offsets])
    out = empty((len(offsets), *left.shape[1:]), left.dtype)
    rows, steps = neighbour_tables(offsets, left.shape[1:])
    arrays = rows, steps, as_rows(left), as_rows(right.to(left.dtype)), as_rows(out)
    in_parallel(kernels.correlate_rows, len(rows), *arrays, work=len(offsets) * left.numel())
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
