"""Where users' arrays become fields on a device, and fields become arrays again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch

from neuralhelm.support.devices import moved
from neuralhelm.support.memory import CPU, empty, require_memory

# Right-hand sides are worked on in groups of about this many numbers, so memory does not grow with their count.
_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Columns:
    """A user's vector, grid of values or matrix of columns, as (n, k) `values` that are only ever read."""

    values: np.ndarray | torch.Tensor
    shape: tuple[int, ...]
    grid_shape: tuple[int, ...]
    fewest_at_once: int = 1

    @classmethod
    def of(cls, data: Any, name: str, grid_shape: tuple[int, ...]) -> "Columns":
        if scipy.sparse.issparse(data):
            require_memory(math.prod(data.shape) * data.dtype.itemsize, f"Making {name} dense")
            data = data.toarray()
        if np.ma.is_masked(data):
            raise ValueError(f"{name} must hold numbers throughout; it has masked entries.")
        values = data.detach().to_dense() if isinstance(data, torch.Tensor) else np.asarray(data)
        if isinstance(values, np.ndarray) and values.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers; its type is {values.dtype}.")
        size, shape = math.prod(grid_shape), tuple(values.shape)
        if shape in ((size,), grid_shape):
            return cls(values.reshape(size, 1), shape, grid_shape)
        if len(shape) == 2 and shape[0] == size:
            return cls(values, shape, grid_shape)
        raise ValueError(
            f"{name} must have shape ({size},), ({size}, k) or that of the whole grid with its layers, {grid_shape}; "
            f"its shape is {shape}."
        )

    @property
    def count(self) -> int:
        return self.values.shape[1]

    def groups(self) -> Iterator[slice]:
        step = max(self.fewest_at_once, _NUMBERS_AT_ONCE // len(self.values))
        return (slice(first, first + step) for first in range(0, self.count, step))

    def read(self, group: slice, device: torch.device) -> torch.Tensor:
        """Some columns as complex128 fields (k, ny, nx), which may share the user's memory."""
        part = self.values[:, group].T
        if isinstance(part, torch.Tensor):
            fields = empty(part.shape, torch.complex128, part.device).copy_(part)
        elif part.dtype == complex and part.flags.carray and min(part.strides) > 0:
            fields = torch.from_numpy(part)
        else:
            fields = empty(part.shape, torch.complex128)
            fields.numpy()[:] = part
        return moved(fields, device).view(-1, *self.grid_shape)

    def gather(self, parts: Iterator[torch.Tensor]) -> Any:
        """Fields for each of `groups` in turn, put together in the kind and shape that the user gave."""
        device = self.values.device if isinstance(self.values, torch.Tensor) else CPU
        if self.count == 1:
            rows = moved(next(parts), device).view(1, -1)
        else:
            require_memory(16 * self.count * len(self.values), f"The result for {self.count} right-hand sides", device)
            rows = empty((self.count, len(self.values)), torch.complex128, device)
            for group, part in zip(self.groups(), parts, strict=True):
                rows[group] = moved(part, device).flatten(1)
        result = rows.T.reshape(self.shape)
        return result if isinstance(self.values, torch.Tensor) else result.numpy()
