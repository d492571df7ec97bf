"""A complex symmetric stencil that stores each coupling once."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from neuralhelm.linalg.dispatch import use_cpu_kernel
from neuralhelm.linalg.stencil import Offset, Shape, Stencil, StoredPlanes, flat_step, negated, shape_in_words
from neuralhelm.support.memory import empty, require_memory

# In elements. Each plane starts this much later in its page than the last, so that they fall in different cache sets.
_STAGGER, _PAGE = 20, 256


def is_upper(offset: Offset) -> bool:
    """Whether an offset leads to the diagonal or the upper triangle of the matrix."""
    return offset >= negated(offset)


@dataclass(frozen=True, eq=False)
class MirroredStencil(StoredPlanes):
    """A complex symmetric stencil on the CPU, with no periodic axis.

    Only the planes of upper offsets are stored, each after some zeros. The plane of the opposite offset is the same
    memory, read from one flat step earlier. That holds at the edges too, where both have zeros.
    """

    offsets: tuple[Offset, ...]
    _shape: Shape
    _values: torch.Tensor
    _starts: np.ndarray

    @classmethod
    def empty(cls, offsets: tuple[Offset, ...], grid_shape: Shape, dtype: torch.dtype) -> "MirroredStencil":
        """For offsets of both signs. Fill the upper `planes` before use, with zeros where they reach past an edge."""
        gaps: list[slice] = []
        starts, end, size = {}, 0, math.prod(grid_shape)
        for offset in filter(is_upper, offsets):
            # The step is negative only if the offset leaves the grid from every node.
            step = max(0, flat_step(offset, grid_shape))
            start = end + step + (_STAGGER * len(gaps) - end - step) % _PAGE
            starts[offset], starts[negated(offset)] = start, start - step
            gaps.append(slice(end, start))
            end = start + size
        require_memory(end * dtype.itemsize, f"A matrix on a {shape_in_words(grid_shape)} grid")
        values = empty((end,), dtype)
        for gap in gaps:
            values.numpy()[gap] = 0
        return cls(offsets, tuple(grid_shape), values, np.array([starts[offset] for offset in offsets], np.intp))

    @property
    def grid_shape(self) -> Shape:
        return self._shape

    @property
    def values(self) -> torch.Tensor:
        return self._values

    @property
    def plane_starts(self) -> np.ndarray:
        return self._starts

    @property
    def planes(self) -> tuple[torch.Tensor, ...]:
        size = math.prod(self._shape)
        return tuple(self._values[start : start + size].view(self._shape) for start in self._starts.tolist())

    @property
    def diagonal(self) -> torch.Tensor:
        return self.planes[self.centre]

    @property
    def periodic(self) -> tuple[bool, ...]:
        return (False,) * self.ndim

    def transposed(self) -> "MirroredStencil":
        return self

    def plus(self, other: "MirroredStencil") -> "MirroredStencil":
        """The complex128 sum with a stencil that has the same offsets and grid."""
        require_memory(16 * len(self._values), "This matrix in double precision")
        values = empty(self._values.shape, torch.complex128)
        np.add(self._values.numpy(), other._values.numpy(), out=values.numpy(), dtype=complex)
        return dataclasses.replace(self, _values=values)

    def expanded(self, dtype: torch.dtype | None = None) -> Stencil:
        """A copy with every plane stored."""
        shape, dtype = (len(self.offsets), *self._shape), dtype or self._values.dtype
        require_memory(math.prod(shape) * dtype.itemsize, "Expanding this matrix")
        coefficients = empty(shape, dtype)
        for target, plane in zip(coefficients, self.planes, strict=True):
            target.copy_(plane)
        return Stencil(self.offsets, coefficients)

    @cached_property
    def _expansion(self) -> Stencil:
        return self.expanded()

    def to(self, device: torch.device) -> "MirroredStencil | Stencil":
        return self if device.type == "cpu" else self.expanded().to(device)

    def apply(
        self,
        fields: torch.Tensor,
        *,
        base: torch.Tensor | None = None,
        sign: int = 1,
        dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """As `Stencil.apply`."""
        if use_cpu_kernel(fields, base):
            return self.apply_in_kernel(fields, base, sign, dtype or fields.dtype)
        return self._expansion.apply(fields, base=base, sign=sign, dtype=dtype)
