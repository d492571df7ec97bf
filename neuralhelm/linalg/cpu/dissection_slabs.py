"""What the large fronts of a nested dissection need beside matrix products. `dissection.slabs` has their layout.

A *panel* is all the slabs of a front, flat. Its *layout* has a `ROW` for each side and each row of the cut.
"""

from typing import Any

import numpy as np

from neuralhelm.linalg.cpu.dissection_factor import choose_pivot, is_suspect, safe_pivot
from neuralhelm.linalg.cpu.dissection_tables import column_at, entry_of, padded, row_at
from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, prefetch, read, store, subtract_product, total, write, zeros_for

# How many entries ahead a solve fetches the factors.
_AHEAD = 256
# Column j of a row is at ``triangle + j`` up to the column `end`, and from there on at ``rectangle + j``.
ROW = np.dtype([(name, np.intp) for name in ("triangle", "end", "rectangle")])


@kernel
def add_stencil(
    panel: np.ndarray,
    layout: np.ndarray,
    nodes: np.ndarray,
    places: np.ndarray,
    neighbours: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray],
) -> None:
    """Add the entries of the matrix in the rows and columns of a cut. `places` turns the plan's into the front's."""
    for side in range(len(layout)):
        for i in range(len(neighbours)):
            for plane in range(neighbours.shape[2]):
                if neighbours[i, side, plane] >= i:
                    j = places[neighbours[i, side, plane]]
                    row = layout[side, i]
                    at = j + (row.triangle if j < row.end else row.rectangle)
                    panel[at] += entry_of(entries, plane, nodes[j if side else i])


@kernel
def unpack_update(fronts: np.ndarray, box: Any, kind: Any, places: np.ndarray, update: np.ndarray) -> None:
    """Add the Schur complement in a small box's front to the upper triangles of `update`, (side, ring, ring)."""
    sides, cut, size = len(fronts), kind.cut, kind.size
    for side in range(sides):
        own, other = side * fronts.shape[1] + box.front, (sides - 1 - side) * fronts.shape[1] + box.front
        for i in range(cut, size):
            to_i = read(places, i - cut)
            row, column = own + row_at(i, size), other + column_at(i, LANES)
            target = (side * update.shape[1] + to_i) * update.shape[2]
            for j in range(cut, size):
                to_j = read(places, j - cut)
                if to_j >= to_i:
                    value = read(fronts, row + column_at(j, LANES) if j >= i else column + row_at(j, size))
                    write(update, target + to_j, read(update, target + to_j) + value)


@kernel
def add_tile(panel: np.ndarray, layout: np.ndarray, rows: np.ndarray, columns: np.ndarray, tile: np.ndarray) -> None:
    """Add what lies on and above the diagonal of a tile to one side of a panel.

    `rows` and `columns` both rise, and belong to the tile's first rows and its last columns.
    """
    first = beyond = 0
    for i in range(len(rows)):
        row, source = layout[rows[i]], (i + 1) * tile.shape[1] - len(columns)
        while first < len(columns) and columns[first] < rows[i]:
            first += 1
        while beyond < len(columns) and columns[beyond] < row.end:
            beyond += 1
        for start, stop, base in ((first, beyond, row.triangle), (beyond, len(columns), row.rectangle)):
            for j in range(start, stop):
                at = base + read(columns, j)
                write(panel, at, read(panel, at) + read(tile, source + j))


@kernel
def _swap_places(square: np.ndarray, k: int, p: int) -> None:
    for side in range(len(square)):
        for j in range(square.shape[1]):
            square[side, k, j], square[side, p, j] = square[side, p, j], square[side, k, j]
        for i in range(k, square.shape[1]):
            square[side, i, k], square[side, i, p] = square[side, i, p], square[side, i, k]


@kernel
def _reduced_row(rectangle: np.ndarray, square: np.ndarray, order: np.ndarray, k: int) -> np.ndarray:
    """Row k of one side across the whole slab, as it is when its turn comes."""
    depth, width = rectangle.shape
    row = np.empty(depth + width, np.complex128)
    for j in range(depth + width):
        row[j] = square[k, j] if j < depth else rectangle[order[k], j - depth]
    for i in range(k):
        for j in range(width):
            row[depth + j] += square[k, i] * rectangle[order[i], j]
    return row


@kernel
def invert_square(
    triangles: np.ndarray,
    rectangles: np.ndarray,
    limits: tuple[float, float, float],
    order: np.ndarray,
    inverse_pivots: np.ndarray,
) -> None:
    """Replace the triangles of a slab, (side, entry), by its transposed inverse factors, and fill the last two.

    Each row of the working copy holds the inverse factor left of the pivot, and what remains of the square right of it.
    """
    sides, depth, stride, at = len(triangles), len(order), padded(len(order)), 0
    square, diagonal = np.zeros((sides, depth, stride), np.complex128), np.empty(depth, np.complex128)
    for i in range(depth):
        order[i] = i
        for j in range(i, depth):
            for side in range(sides):
                square[side, i, j] = square[sides - 1 - side, j, i] = triangles[side, at]
            at += 1
    for k in range(depth):
        for i in range(k, depth):
            diagonal[i] = square[0, i, i]
        swap = choose_pivot(diagonal, k, depth)
        if swap != k:
            _swap_places(square, k, swap)
            order[k], order[swap] = order[swap], order[k]
        pivot = square[0, k, k]
        if is_suspect(pivot, limits):
            whole_row = _reduced_row(rectangles[0], square[0], order, k)
            pivot = safe_pivot(whole_row, k, len(whole_row), limits)
        inverse_pivots[k] = inverse = 1 / pivot
        for side in range(sides):
            pivot_row = (side * depth + k) * stride
            for i in range(k + 1, depth):
                row, weight = (side * depth + i) * stride, square[sides - 1 - side, k, i] * inverse
                for j in range(0, depth, LANES):
                    pack = subtract_product(load(square, row + j, LANES), weight, load(square, pivot_row + j, LANES))
                    store(square, row + j, LANES, pack)
                write(square, row + k, -weight)
    at = 0
    for i in range(depth):
        for j in range(i, depth):
            for side in range(sides):
                triangles[side, at] = square[side, j, i] if j > i else 1.0
            at += 1


@kernel
def unpack_inverse(triangle: np.ndarray, order: np.ndarray) -> np.ndarray:
    """One side's inverse factor as a dense matrix, transposed."""
    depth, at = len(order), 0
    inverse = np.zeros((depth, depth), triangle.dtype)
    for i in range(depth):
        for j in range(i, depth, LANES):
            store(inverse, order[i] * depth + j, depth - j, load(triangle, at + j - i, depth - j))
        at += depth - i
    return inverse


@kernel
def _dot(panel: np.ndarray, row: int, vector: np.ndarray, start: int, stop: int) -> complex:
    known = zeros_for(vector)
    for j in range(start, stop, LANES):
        prefetch(panel, row + j + _AHEAD)
        known += load(panel, row + j, stop - j) * load(vector, j, stop - j)
    return total(known)


@kernel
def _subtract_row(panel: np.ndarray, row: int, weight: complex, vector: np.ndarray, start: int, stop: int) -> None:
    for j in range(start, stop, LANES):
        prefetch(panel, row + j + _AHEAD)
        store(vector, j, stop - j, subtract_product(load(vector, j, stop - j), weight, load(panel, row + j, stop - j)))


@kernel
def forward_slabs(
    panel: np.ndarray, layout: np.ndarray, order: np.ndarray, inverse_pivots: np.ndarray, side: int, vector: np.ndarray
) -> None:
    """`Slabs.forward` for one field, which is bound by memory and not by arithmetic."""
    own, other, first = layout[side], layout[len(layout) - 1 - side], 0
    reduced = np.zeros(len(order), vector.dtype)
    while first < len(order):
        last = own[first].end
        for k in range(first, last):
            _subtract_row(panel, own[k].triangle, -vector[first + order[k]], reduced, k, last)
        for k in range(first, last):
            vector[k] = inverse_pivots[k] * reduced[k]
            _subtract_row(panel, other[k].rectangle, vector[k], vector, last, len(vector))
        first = last


@kernel
def backward_slabs(
    panel: np.ndarray, layout: np.ndarray, order: np.ndarray, inverse_pivots: np.ndarray, side: int, vector: np.ndarray
) -> None:
    """`Slabs.backward` for one field."""
    own, other, last = layout[side], layout[len(layout) - 1 - side], len(order)
    reduced = np.empty(len(order), vector.dtype)
    while last:
        first = last - 1
        while first and own[first - 1].end == last:
            first -= 1
        for k in range(first, last):
            reduced[k] = vector[k] - inverse_pivots[k] * _dot(panel, own[k].rectangle, vector, last, len(vector))
        for k in range(first, last):
            vector[first + order[k]] = _dot(panel, other[k].triangle, reduced, k, last)
        last = first


@kernel
def collect(groups: np.ndarray, nodes: np.ndarray, vectors: np.ndarray, places: np.ndarray) -> None:
    """Add `nodes` of fields in groups, (group, node, field), to `places` of the same fields as (field, place)."""
    count, size, width = groups.shape
    for group in range(count):
        for i in range(len(nodes)):
            source, at = (group * size + read(nodes, i)) * width, group * width * vectors.shape[1] + read(places, i)
            for field in range(width):
                write(vectors, at, read(vectors, at) + read(groups, source + field))
                at += vectors.shape[1]


@kernel
def distribute(groups: np.ndarray, nodes: np.ndarray, vectors: np.ndarray, places: np.ndarray) -> None:
    """Copy the other way from `collect`."""
    count, size, width = groups.shape
    for group in range(count):
        for i in range(len(nodes)):
            target, at = (group * size + read(nodes, i)) * width, group * width * vectors.shape[1] + read(places, i)
            for field in range(width):
                write(groups, target + field, read(vectors, at + field * vectors.shape[1]))
