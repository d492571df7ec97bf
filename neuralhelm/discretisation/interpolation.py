"""Interpolation from a box of nodes to points, and its transpose. Memory does not grow with the points' taps."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from neuralhelm.discretisation.windows import Window, product_of
from neuralhelm.linalg.dispatch import is_tracked, with_adjoint
from neuralhelm.linalg.stencil import Shape

# Windows are made for so many points at a time, and multiplied out to about so many taps: a point has up to 1,728.
_POINTS_AT_ONCE, _TAPS_AT_ONCE = 2**12, 2**16


@dataclass(frozen=True, eq=False)
class Interpolation:
    """``windows(coordinates)`` gives, for some of the points, one window for each axis of `shape`.

    With `owners`, the first axis of `shape` counts fields instead, and each point belongs to the one that is named.
    """

    windows: Callable[[np.ndarray], list[Window]]
    coordinates: np.ndarray
    shape: Shape
    owners: np.ndarray | None = None
    is_conjugated: bool = False

    def gather(self, fields: torch.Tensor) -> torch.Tensor:
        """From fields (k, *shape) to their values at the points, (k, point)."""
        if is_tracked(fields):
            return with_adjoint(self.gather, self._conjugate.spread, fields)
        rows, values = fields.flatten(1), fields.new_empty((len(fields), len(self.coordinates)))
        for points, nodes, weights in self._groups(len(fields)):
            near = rows.gather(1, nodes.view(1, -1).expand(len(rows), -1)).view(len(rows), *nodes.shape)
            values[:, points] = near.mul_(weights).sum(2)
        return values

    def spread(self, strengths: torch.Tensor) -> torch.Tensor:
        """The transpose of `gather`."""
        if is_tracked(strengths):
            return with_adjoint(self.spread, self._conjugate.gather, strengths)
        rows = strengths.new_zeros((len(strengths), math.prod(self.shape)))
        for points, nodes, weights in self._groups(len(rows)):
            shares = (strengths[:, points, None] * weights).flatten(1)
            rows.scatter_add_(1, nodes.view(1, -1).expand(len(rows), -1), shares)
        return rows.view(len(rows), *self.shape)

    @property
    def _conjugate(self) -> "Interpolation":
        return dataclasses.replace(self, is_conjugated=not self.is_conjugated)

    def _groups(self, count: int) -> Iterator[tuple[slice, torch.Tensor, torch.Tensor]]:
        """For `count` fields: some of the points, with their flat nodes and their weights, each (point, tap)."""
        for start in range(0, len(self.coordinates), _POINTS_AT_ONCE):
            batch = slice(start, start + _POINTS_AT_ONCE)
            windows = self.windows(self.coordinates[batch])
            size, taps = len(windows[0].nodes), math.prod(window.nodes.shape[1] for window in windows)
            if self.owners is not None:
                windows.insert(0, Window(self.owners[batch, None], np.ones((size, 1))))
            step = max(1, _TAPS_AT_ONCE // (taps * max(1, count)))
            for first in range(0, size, step):
                stop = min(first + step, size)
                nodes, weights = product_of([window.of(slice(first, stop)) for window in windows], self.shape)
                yield slice(start + first, start + stop), nodes, weights.conj() if self.is_conjugated else weights
