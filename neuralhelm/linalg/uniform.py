"""A diagonal matrix that holds one number."""

from dataclasses import dataclass

import torch

from neuralhelm.linalg.dispatch import use_cpu_kernel
from neuralhelm.linalg.stencil import Shape
from neuralhelm.support.memory import empty


@dataclass(frozen=True, eq=False)
class UniformDiagonal:
    """`value`, a tensor with no axes, times the identity. It stands in for a diagonal `Stencil`."""

    value: torch.Tensor
    grid_shape: Shape

    @property
    def diagonal(self) -> torch.Tensor:
        return self.value.expand(self.grid_shape)

    def transposed(self) -> "UniformDiagonal":
        return self

    def to(self, device: torch.device) -> "UniformDiagonal":
        return UniformDiagonal(self.value.to(device), self.grid_shape)

    def apply(self, fields: torch.Tensor) -> torch.Tensor:
        return torch.mul(fields, self.value, out=empty(fields.shape, fields.dtype) if use_cpu_kernel(fields) else None)
