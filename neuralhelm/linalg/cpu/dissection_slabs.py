"""What the large fronts of a nested dissection need beside matrix products. `dissection.slabs` has their layout.

A *panel* is all the slabs of a front, flat; entry (i, j) of a side is at ``row_starts[side, i] + j``.
"""

from typing import Any

import numpy as np

from neuralhelm.linalg.cpu.dissection_factor import choose_pivot, is_suspect, safe_pivot
from neuralhelm.linalg.cpu.dissection_tables import column_at, entry_of, padded, row_at
from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, prefetch, read, store, subtract_product, total, write, zeros_for

# How many entries ahead a solve fetches the factors.
_AHEAD = 256


@kernel
def add_stencil(
    panel: np.ndarray,
    row_starts: np.ndarray,
    nodes: np.ndarray,
    places: np.ndarray,
    neighbours: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray],
) -> None:
    """Add the entries of the matrix in the rows and columns of a cut. `places` turns the plan's into the front's."""
    for side in range(len(row_starts)):
        for i in range(len(neighbours)):
            for plane in range(neighbours.shape[2]):
                if neighbours[i, side, plane] >= i:
                    j = places[neighbours[i, side, plane]]
                    panel[row_starts[side, i] + j] += entry_of(entries, plane, nodes[j if side else i])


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
def add_tile(
    panel: np.ndarray, row_starts: np.ndarray, rows: np.ndarray, columns: np.ndarray, tile: np.ndarray
) -> None:
    """Add what lies on and above the diagonal of a tile to one side of a panel. `rows` and `columns` both rise."""
    first = 0
    for i in range(len(rows)):
        while first < len(columns) and columns[first] < rows[i]:
            first += 1
        row, source = row_starts[rows[i]], i * tile.shape[1] + tile.shape[1] - len(columns)
        for j in range(first, len(columns)):
            at = row + read(columns, j)
            write(panel, at, read(panel, at) + read(tile, source + j))


@kernel
def _swap_places(square: np.ndarray, k: int, p: int) -> None:
    for side in range(len(square)):
        for j in range(square.shape[1]):
            square[side, k, j], square[side, p, j] = square[side, p, j], square[side, k, j]
        for i in range(k, square.shape[1]):
            square[side, i, k], square[side, i, p] = square[side, i, p], square[side, i, k]


@kernel
def _reduced_row(slab: np.ndarray, square: np.ndarray, order: np.ndarray, k: int) -> np.ndarray:
    """Row k of the first side across the whole slab, as it is when its turn comes."""
    depth, width = slab.shape[1:]
    row = np.empty(width, np.complex128)
    for j in range(width):
        row[j] = square[0, k, j] if j < depth else slab[0, order[k], j]
    for i in range(k):
        for j in range(depth, width):
            row[j] += square[0, k, i] * slab[0, order[i], j]
    return row


@kernel
def invert_square(slab: np.ndarray, limits: tuple[float, float, float], inverse_pivots: np.ndarray) -> None:
    """Replace the square at the start of a slab, (side, depth, width), by its inverse triangular factors.

    Each row of the working copy holds the inverse factor left of the pivot, and what remains of the square right of it.
    """
    sides, depth, width = slab.shape
    stride = padded(depth)
    square, order = np.zeros((sides, depth, stride), np.complex128), np.arange(depth)
    diagonal = np.empty(depth, np.complex128)
    for side in range(sides):
        for i in range(depth):
            for j in range(i, depth):
                square[side, i, j] = square[sides - 1 - side, j, i] = slab[side, i, j]
    for k in range(depth):
        for i in range(k, depth):
            diagonal[i] = square[0, i, i]
        swap = choose_pivot(diagonal, k, depth)
        if swap != k:
            _swap_places(square, k, swap)
            order[k], order[swap] = order[swap], order[k]
        pivot = square[0, k, k]
        if is_suspect(pivot, limits):
            pivot = safe_pivot(_reduced_row(slab, square, order, k), k, width, limits)
        inverse_pivots[k] = inverse = 1 / pivot
        for side in range(sides):
            pivot_row = (side * depth + k) * stride
            for i in range(k + 1, depth):
                row, weight = (side * depth + i) * stride, square[sides - 1 - side, k, i] * inverse
                for j in range(0, depth, LANES):
                    pack = subtract_product(load(square, row + j, LANES), weight, load(square, pivot_row + j, LANES))
                    store(square, row + j, LANES, pack)
                write(square, row + k, -weight)
    for side in range(sides):
        for i in range(depth):
            for j in range(depth):
                slab[side, i, order[j]] = square[side, i, j] if j < i else 1.0 if j == i else 0.0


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
    panel: np.ndarray,
    row_starts: np.ndarray,
    edges: np.ndarray,
    inverse_pivots: np.ndarray,
    side: int,
    vector: np.ndarray,
) -> None:
    """`Slabs.forward` for one field, which is bound by memory and not by arithmetic."""
    other, reduced = len(row_starts) - 1 - side, np.empty(len(inverse_pivots), vector.dtype)
    for slab in range(len(edges) - 1):
        first, last = edges[slab], edges[slab + 1]
        for k in range(first, last):
            reduced[k] = inverse_pivots[k] * _dot(panel, row_starts[side, k], vector, first, last)
        for k in range(first, last):
            vector[k] = reduced[k]
            _subtract_row(panel, row_starts[other, k], reduced[k], vector, last, len(vector))


@kernel
def backward_slabs(
    panel: np.ndarray,
    row_starts: np.ndarray,
    edges: np.ndarray,
    inverse_pivots: np.ndarray,
    side: int,
    vector: np.ndarray,
) -> None:
    """`Slabs.backward` for one field."""
    other, negated = len(row_starts) - 1 - side, np.empty(len(inverse_pivots), vector.dtype)
    for slab in range(len(edges) - 2, -1, -1):
        first, last = edges[slab], edges[slab + 1]
        for k in range(first, last):
            negated[k] = inverse_pivots[k] * _dot(panel, row_starts[side, k], vector, last, len(vector)) - vector[k]
            vector[k] = 0
        for k in range(first, last):
            _subtract_row(panel, row_starts[other, k], negated[k], vector, first, last)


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
