"""Where users' arrays become fields, and fields become arrays again."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch

from neuralhelm.support.memory import CPU, empty, require_memory


@dataclass(frozen=True)
class Columns:
    """A user's vector, grid of values or matrix of columns, as (n, k) `values` that are only ever read.

    `order` lists the row of `values` that belongs at each node of the grid, unless they are in the grid's order.
    """

    values: np.ndarray | torch.Tensor
    shape: tuple[int, ...]
    grid_shape: tuple[int, ...]
    order: np.ndarray | None = None

    @classmethod
    def of(cls, data: Any, name: str, grid_shape: tuple[int, ...], order: np.ndarray | None = None) -> "Columns":
        if scipy.sparse.issparse(data):
            require_memory(math.prod(data.shape) * data.dtype.itemsize, f"Making {name} dense")
            data = data.toarray()
        if np.ma.is_masked(data):
            raise ValueError(f"{name} must hold numbers throughout; it has masked entries.")
        values = data.detach().to_dense() if isinstance(data, torch.Tensor) else np.asarray(data)
        if isinstance(values, np.ndarray) and values.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers; its type is {values.dtype}.")
        size, shape = math.prod(grid_shape), tuple(values.shape)
        if shape in ((size,), grid_shape) and shape != (size, 1):
            return cls(values.reshape(size, 1), shape, grid_shape, order if len(shape) == 1 else None)
        if len(shape) == 2 and shape[0] == size:
            return cls(values, shape, grid_shape, order)
        raise ValueError(
            f"{name} must have shape ({size},), ({size}, k) or that of the whole grid with its layers, {grid_shape}; "
            f"its shape is {shape}."
        )

    @property
    def count(self) -> int:
        return self.values.shape[1]

    def read(self, group: slice) -> torch.Tensor:
        """Some columns as complex128 fields (k, *grid_shape) on their own device. They may share the user's memory."""
        part = self.values[:, group].T
        if isinstance(part, torch.Tensor):
            fields = empty(part.shape, torch.complex128, part.device).copy_(part)
        elif part.dtype == complex and part.flags.carray and min(part.strides) > 0:
            fields = torch.from_numpy(part)
        else:
            fields = empty(part.shape, torch.complex128)
            fields.numpy()[:] = part
        return self._on_grid(fields)

    def map(self, fields_for: Callable[[slice], torch.Tensor], at_once: int) -> Any:
        """The fields for each group of `at_once` columns, put together in the kind and shape that the user gave."""
        if 0 < self.count <= at_once:
            fields = fields_for(slice(None))
        else:
            device = self.values.device if isinstance(self.values, torch.Tensor) else CPU
            require_memory(16 * self.count * len(self.values), f"The result for {self.count} right-hand sides", device)
            fields = empty((self.count, *self.grid_shape), torch.complex128, device)
            for first in range(0, self.count, at_once):
                fields[first : first + at_once] = fields_for(slice(first, first + at_once))
        return self.as_given(fields) if isinstance(self.values, torch.Tensor) else self.as_given(fields).numpy()

    def as_fields(self, given: torch.Tensor) -> torch.Tensor:
        """All of the user's own tensor as fields, in steps that autograd can follow."""
        return self._on_grid(given.to(torch.complex128).reshape(len(self.values), self.count).T)

    def as_given(self, fields: torch.Tensor) -> torch.Tensor:
        rows = fields.flatten(1)
        if self.order is not None:
            rows = torch.empty_like(rows).index_copy_(1, torch.from_numpy(self.order).to(rows.device), rows)
        return rows.T.reshape(self.shape)

    def _on_grid(self, rows: torch.Tensor) -> torch.Tensor:
        if self.order is not None:
            rows = rows.index_select(1, torch.from_numpy(self.order).to(rows.device))
        return rows.unflatten(1, self.grid_shape)
