"""The rows of one large front's cut, factored and applied by matrix products.

The rows are kept in *slabs* of about a hundred. A slab is the upper *triangle* of its own square P on the diagonal, and
the dense *rectangle* U to the right of that. Its sides are those of `dissection_factor`: the matrix and, unless that is
symmetric, its transpose. Factoring finds X P Y^T = D, with X and Y triangular but for the order of the pivots. It
leaves X^T in the triangle and X U in the rectangle, and the same with Y on the other side.
"""

import itertools
from typing import NamedTuple

import numpy as np

from neuralhelm.linalg.cpu.dissection_slabs import (
    ROW,
    add_tile,
    backward_slabs,
    forward_slabs,
    invert_square,
    unpack_inverse,
)
from neuralhelm.linalg.cpu.dissection_tables import panel_length
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.products import multiply, share

# Products reach their full speed at this depth. Deeper slabs only add to the work that one thread does on the square.
_DEEPEST = 128
# Two tasks' worth. Their operands then stay in the cache.
_COLUMNS_IN_A_PAIR = 1536


def column_ranges(start: int, stop: int) -> list[slice]:
    """Even parts, for tasks."""
    parts = 2 * -((start - stop) // _COLUMNS_IN_A_PAIR)
    edges = [start + (stop - start) * part // parts for part in range(parts)]
    return [slice(first, last) for first, last in itertools.pairwise([*edges, stop]) if first < last]


class _Slab(NamedTuple):
    rows: slice
    triangles: np.ndarray  # (side, entry)
    rectangles: np.ndarray  # (side, row, column)

    def part(self, side: int, columns: slice) -> np.ndarray:
        """Some columns of the front in one rectangle."""
        return self.rectangles[side, :, columns.start - self.rows.stop : columns.stop - self.rows.stop]


class Slabs:
    """For a front of `size` places, the first `cut` of them its cut. `panel` holds the slabs end to end."""

    def __init__(self, cut: int, size: int, sides: int, panel: np.ndarray) -> None:
        self.cut, self.size, self.sides, self.layout = cut, size, sides, np.empty((sides, cut), ROW)
        self._order, self._inverse_pivots = np.empty(cut, np.intp), np.empty(cut, np.complex128)
        self._lay_out(panel)

    def factor(self, limits: PivotLimits) -> None:
        """Once the panel holds the front's rows in complex128."""
        for slab in self._slabs:
            self._factor_slab(slab, limits)

    def update(self, side: int, rows: slice, columns: slice, onto: np.ndarray | None = None) -> np.ndarray:
        """What eliminating the slabs above it adds to a tile of the front: as a new array, or added `onto` one."""
        tile = np.empty((rows.stop - rows.start, columns.stop - columns.start), complex) if onto is None else onto
        for number, slab in enumerate(self._slabs):
            if slab.rows.stop <= rows.start:
                left = slab.part(self._other(side), rows) * self._inverse_pivots[slab.rows, None]
                multiply(left.T, slab.part(side, columns), tile, sign=-1, add=number > 0 or onto is not None)
        return tile

    def move_to(self, panel: np.ndarray) -> None:
        """Keep the finished factors in another array, in its precision."""
        panel[:] = self.panel
        self._inverse_pivots = self._inverse_pivots.astype(panel.dtype)
        self._lay_out(panel)

    def forward(self, vectors: np.ndarray, transposed: bool) -> None:
        """Apply (L D)^-1 to `vectors`, of shape (field, place)."""
        side = self._other(0) if transposed else 0
        if len(vectors) == 1:
            forward_slabs(self.panel, self.layout, self._order, self._inverse_pivots, side, vectors[0])
            return
        for rows, triangles, rectangles in self._slabs:
            reduced = np.empty_like(vectors[:, rows])
            multiply(vectors[:, rows], unpack_inverse(triangles[side], self._order[rows]), reduced)
            np.multiply(reduced, self._inverse_pivots[rows], out=vectors[:, rows])
            multiply(vectors[:, rows], rectangles[self._other(side)], vectors[:, rows.stop :], sign=-1, add=True)

    def backward(self, vectors: np.ndarray, transposed: bool) -> None:
        """Apply U^-1, with the ring already solved."""
        side = self._other(0) if transposed else 0
        if len(vectors) == 1:
            backward_slabs(self.panel, self.layout, self._order, self._inverse_pivots, side, vectors[0])
            return
        for rows, triangles, rectangles in reversed(self._slabs):
            known = np.empty_like(vectors[:, rows])
            multiply(vectors[:, rows.stop :], rectangles[side].T, known)
            reduced = vectors[:, rows] - known * self._inverse_pivots[rows]
            multiply(reduced, unpack_inverse(triangles[self._other(side)], self._order[rows]).T, vectors[:, rows])

    def _lay_out(self, panel: np.ndarray) -> None:
        self.panel, self._slabs = panel, list[_Slab]()
        count, start, sides = -(-self.cut // _DEEPEST), 0, np.arange(self.sides)[:, None]
        for first, last in itertools.pairwise(self.cut * number // count for number in range(count + 1)):
            depth, width, down = last - first, self.size - last, np.arange(last - first)
            middle = start + self.sides * panel_length(depth, depth)
            stop = middle + self.sides * depth * width
            rows = self.layout[:, first:last]
            rows["triangle"] = start + sides * panel_length(depth, depth) + panel_length(down, depth) - down - first
            rows["end"], rows["rectangle"] = last, middle + (sides * depth + down) * width - last
            parts = panel[start:middle].reshape(self.sides, -1), panel[middle:stop].reshape(self.sides, depth, width)
            self._slabs.append(_Slab(slice(first, last), *parts))
            start = stop

    def _factor_slab(self, slab: _Slab, limits: PivotLimits) -> None:
        rows, order, sides = slab.rows, self._order[slab.rows], range(self.sides)
        beside = list(itertools.product(sides, column_ranges(rows.stop, self.size)))

        def bring_up_to_date(task: tuple[int, slice]) -> None:
            side, columns = task
            if columns == rows:
                places = np.arange(rows.start, rows.stop)
                add_tile(self.panel, self.layout[side], places, places, self.update(side, rows, rows))
            else:
                self.update(side, rows, columns, slab.part(side, columns))

        def reduce(task: tuple[int, slice]) -> None:
            part = slab.part(*task)
            multiply(inverses[task[0]].T, part.copy(), part)

        if rows.start:
            share(bring_up_to_date, [*beside, *((side, rows) for side in sides)])
        invert_square(slab.triangles, slab.rectangles, (*limits,), order, self._inverse_pivots[rows])
        inverses = [unpack_inverse(triangle, order) for triangle in slab.triangles]
        share(reduce, beside)

    def _other(self, side: int) -> int:
        return self.sides - 1 - side
