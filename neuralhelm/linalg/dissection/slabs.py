"""The rows of one large front's cut, factored and applied by matrix products.

The rows are kept in *slabs* of about a hundred. A slab is a dense array (side, row, column) that starts at its own
square P on the diagonal. The sides are those of `dissection_factor`: the matrix and, unless that is symmetric, its
transpose. Factoring finds X P Y^T = D, with X and Y triangular but for the pivots' order, and turns a slab [P, U] into
[X, X U], and its other side into the same with Y. The rest of the front is never stored: see `large`.
"""

import itertools
from typing import Any

import numpy as np

from neuralhelm.linalg.cpu.dissection_slabs import backward_slabs, forward_slabs, invert_square
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.products import multiply, share

# Products reach their full speed at this depth. Deeper slabs waste more room and work under their diagonals.
_DEEPEST = 128
# Two tasks' worth. Their operands then stay in the cache.
_COLUMNS_IN_A_PAIR = 1536


def panel_length(cut: Any, size: Any) -> Any:
    """The most entries that one side of the slabs of a front holds."""
    depth = -(-cut // -(-cut // _DEEPEST))
    return cut * size - cut * (cut - depth) // 2


def column_ranges(start: int, stop: int) -> list[slice]:
    """Even parts, for tasks."""
    parts = 2 * -((start - stop) // _COLUMNS_IN_A_PAIR)
    edges = [start + (stop - start) * part // parts for part in range(parts)]
    return [slice(first, last) for first, last in itertools.pairwise([*edges, stop]) if first < last]


class Slabs:
    """For a front of `size` places, the first `cut` of them its cut. `panel` holds the slabs end to end."""

    panel: np.ndarray
    inverse_pivots: np.ndarray

    def __init__(self, cut: int, size: int, sides: int) -> None:
        self.cut, self.size, self.sides = cut, size, sides
        count = -(-cut // _DEEPEST)
        self._edges = np.arange(count + 1) * cut // count
        self._rows = [slice(first, last) for first, last in itertools.pairwise(self._edges.tolist())]
        self.row_starts, self.length = np.empty((sides, cut), np.intp), 0
        for rows in self._rows:
            depth, width = rows.stop - rows.start, size - rows.start
            self.row_starts[:, rows] = self.length + np.arange(sides * depth).reshape(sides, -1) * width - rows.start
            self.length += sides * depth * width

    def factor(self, limits: PivotLimits) -> None:
        """Once the panel holds the front's rows in complex128."""
        self.inverse_pivots = np.empty(self.cut, np.complex128)
        for rows in self._rows:
            self._factor_slab(rows, limits)

    def subtract_eliminated(self, side: int, rows: slice, columns: slice, out: np.ndarray, *, add: bool) -> None:
        """Set or add to `out` what the slabs above a tile of the front take from it."""
        for above in self._rows:
            if above.stop <= rows.start:
                left = self._part(self._other(side), above, rows) * self.inverse_pivots[above, None]
                multiply(left.T, self._part(side, above, columns), out, sign=-1, add=add or above.start > 0)

    def move_to(self, panel: np.ndarray) -> None:
        """Keep the finished factors in another array, in its precision."""
        panel[:] = self.panel
        self.panel, self.inverse_pivots = panel, self.inverse_pivots.astype(panel.dtype)

    def forward(self, vectors: np.ndarray, transposed: bool) -> None:
        """Apply (L D)^-1 to `vectors`, of shape (field, place)."""
        side = self._other(0) if transposed else 0
        if len(vectors) == 1:
            forward_slabs(self.panel, self.row_starts, self._edges, self.inverse_pivots, side, vectors[0])
            return
        for rows in self._rows:
            rest, reduced = slice(rows.stop, self.size), np.empty_like(vectors[:, rows])
            multiply(vectors[:, rows], self._part(side, rows, rows).T, reduced)
            np.multiply(reduced, self.inverse_pivots[rows], out=vectors[:, rows])
            multiply(vectors[:, rows], self._part(self._other(side), rows, rest), vectors[:, rest], sign=-1, add=True)

    def backward(self, vectors: np.ndarray, transposed: bool) -> None:
        """Apply U^-1, with the ring already solved."""
        side = self._other(0) if transposed else 0
        if len(vectors) == 1:
            backward_slabs(self.panel, self.row_starts, self._edges, self.inverse_pivots, side, vectors[0])
            return
        for rows in reversed(self._rows):
            rest, known = slice(rows.stop, self.size), np.empty_like(vectors[:, rows])
            multiply(vectors[:, rest], self._part(side, rows, rest).T, known)
            reduced = vectors[:, rows] - known * self.inverse_pivots[rows]
            multiply(reduced, self._part(self._other(side), rows, rows), vectors[:, rows])

    def _factor_slab(self, rows: slice, limits: PivotLimits) -> None:
        def update(task: tuple[int, slice]) -> None:
            side, columns = task
            self.subtract_eliminated(side, rows, columns, self._part(side, rows, columns), add=True)

        def reduce(task: tuple[int, slice]) -> None:
            side, columns = task
            part = self._part(side, rows, columns)
            multiply(self._part(side, rows, rows), part.copy(), part)

        if rows.start:
            share(update, list(itertools.product(range(self.sides), column_ranges(rows.start, self.size))))
        invert_square(self._slab(rows), (*limits,), self.inverse_pivots[rows])
        share(reduce, list(itertools.product(range(self.sides), column_ranges(rows.stop, self.size))))

    def _other(self, side: int) -> int:
        return self.sides - 1 - side

    def _slab(self, rows: slice) -> np.ndarray:
        first, depth, width = (
            self.row_starts[0, rows.start] + rows.start,
            rows.stop - rows.start,
            self.size - rows.start,
        )
        return self.panel[first : first + self.sides * depth * width].reshape(self.sides, depth, width)

    def _part(self, side: int, rows: slice, columns: slice) -> np.ndarray:
        """Some columns of the front in one whole slab."""
        return self._slab(rows)[side, :, columns.start - rows.start : columns.stop - rows.start]
