"""A volume's matrix in about half the memory, as a scale for each row times a symmetric stencil."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
import torch

from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.stencil import invert_entries
from neuralhelm.linalg.dispatch import use_cpu_kernel
from neuralhelm.linalg.mirrored import MirroredStencil
from neuralhelm.linalg.stencil import Offset, Shape, Stencil, flat_step, neighbour_values
from neuralhelm.linalg.uniform import UniformDiagonal
from neuralhelm.support.caching import PicklesWithoutCaches
from neuralhelm.support.memory import empty

# Up to this many unknowns a volume may well be factored, which takes a plain stencil.
_SMALL = 30_000


def is_worth_compacting(grid_shape: Shape) -> bool:
    return len(grid_shape) == 3 and math.prod(grid_shape) > _SMALL


@dataclass(frozen=True, eq=False)
class ScaledSymmetric(PicklesWithoutCaches):
    """``diag(scale) @ (rounded + remainder)``, or its transpose with `scales_columns`, on the CPU.

    `scale` is complex128. The stencil is in two complex64 parts, which hold 48 bits together, so that work in single
    precision can read `rounded` alone and needs no copy.

    The stencil is balanced: its couplings are near -1 at the centre of the grid, and no node is held. `scale` has the
    grid's shape or, if it is the same at every node, that of one row of the grid.
    """

    rounded: MirroredStencil
    remainder: MirroredStencil
    scale: torch.Tensor
    scales_columns: bool = False

    @classmethod
    def empty(cls, offsets: tuple[Offset, ...], grid_shape: Shape, scale: torch.Tensor) -> "ScaledSymmetric":
        """Fill both parts before use, as for `MirroredStencil.empty`. Their planes start at the same indices."""
        rounded, remainder = (MirroredStencil.empty(offsets, grid_shape, torch.complex64) for _ in range(2))
        return cls(rounded, remainder, scale)

    def add_to_diagonal(self, nodes: tuple[slice, ...], values: torch.Tensor) -> None:
        """Add to entries of the whole matrix, before it is in use."""
        rounded, remainder = self.rounded.diagonal[nodes], self.remainder.diagonal[nodes]
        total = values / self.scale.expand(self.grid_shape)[nodes] + remainder + rounded
        remainder.copy_(total - rounded.copy_(total))

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return self.rounded.offsets

    @property
    def grid_shape(self) -> Shape:
        return self.rounded.grid_shape

    @property
    def ndim(self) -> int:
        return self.rounded.ndim

    @property
    def reach(self) -> tuple[int, ...]:
        return self.rounded.reach

    @property
    def periodic(self) -> tuple[bool, ...]:
        return self.rounded.periodic

    @property
    def scale_steps(self) -> np.ndarray:
        """For each plane, the flat step from a node to the node whose scale multiplies its coefficient."""
        return np.array([self.scales_columns * flat_step(offset, self.grid_shape) for offset in self.offsets], np.intp)

    def inverse_scale(self, dtype: torch.dtype) -> Stencil | UniformDiagonal:
        if self._is_symmetric:
            return UniformDiagonal((1 / self.scale[0]).to(dtype), self.grid_shape)
        inverse = empty(self.scale.shape, dtype)
        in_parallel(invert_entries, inverse.numel(), self.scale.numpy(), inverse.numpy(), work=inverse.numel())
        return Stencil.from_diagonal(inverse)

    @property
    def _is_symmetric(self) -> bool:
        return self.scale.ndim == 1

    def transposed(self) -> "ScaledSymmetric":
        return self if self._is_symmetric else dataclasses.replace(self, scales_columns=not self.scales_columns)

    def expanded(self) -> Stencil:
        """A copy with every plane stored."""
        result = self.rounded.expanded(torch.complex128)
        for offset, plane, rest in zip(self.offsets, result.planes, self.remainder.planes, strict=True):
            np.add(plane.numpy(), rest.numpy(), out=plane.numpy())
            plane.mul_(neighbour_values(self.scale, offset) if self.scales_columns else self.scale)
        return result

    @cached_property
    def _expansion(self) -> Stencil:
        return self.expanded()

    @cached_property
    def _remainder_rows(self) -> tuple[np.ndarray, np.ndarray]:
        # The layouts are the same, so one table of neighbours serves both parts.
        values = self.remainder.values.numpy()
        return self.rounded.row_starts_in(values), values

    def to(self, device: torch.device) -> "ScaledSymmetric | Stencil":
        return self if device.type == "cpu" else self.expanded().to(device)

    def to_csr(self) -> scipy.sparse.csr_array:
        return self.expanded().to_csr()

    def apply(
        self,
        fields: torch.Tensor,
        *,
        base: torch.Tensor | None = None,
        sign: int = 1,
        dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """As `Stencil.apply`, in double precision for any fields."""
        dtype = dtype or fields.dtype
        if not use_cpu_kernel(fields, base):
            return self._expansion.apply(fields, base=base, sign=sign, dtype=dtype)
        if self.scales_columns:
            scaled = torch.mul(fields, self.scale, out=empty(fields.shape, torch.complex128))
            return self.rounded.apply_in_kernel(scaled, base, sign, dtype, None, self._remainder_rows)
        return self.rounded.apply_in_kernel(fields, base, sign, dtype, self.scale, self._remainder_rows)
