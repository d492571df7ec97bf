"""Assembling and factoring the fronts of a nested dissection.

A front has one *side* if it is symmetric: its upper triangle. Otherwise a second side holds the upper triangle of its
transpose. Pivots come from the diagonal, so the same code factors both, as L D U with L^T the other side's U. A side
is stored in square tiles one pack wide; what lies under the diagonal or left of the pivot is computed but never used.

Row k of a cut goes into the factors as 1 / D[k] followed by U[k, k + 1:], with the columns in the order they had at
that step. A solve therefore makes each swap when it reaches that row.

Rows are eliminated a few at a time, and the rest of the front is updated once for all of them. Meanwhile each side
keeps them in two *panels*, as they are (number ``2 * side``) and divided by their pivots (``2 * side + 1``).
"""

from typing import Any

import numpy as np

from neuralhelm.linalg.cpu.dissection_tables import child_of, column_at, entry_of, front_length, padded, row_at
from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, WIDE_REGISTERS, load, read, store, subtract_product, write, zeros_for

# Deep panels make fewer passes over a large front, but more of their work is row by row.
_SHALLOWEST_PANEL, _DEEPEST_PANEL = 16, 64
# The columns of a panel that stay in the second-level cache.
_COLUMNS_IN_CACHE = 256
# A pivot stays in place if its square is at least this much of the largest on offer.
_GOOD_ENOUGH = 0.1


@kernel
def _squared(number: complex) -> float:
    return number.real * number.real + number.imag * number.imag


@kernel
def _exchange(array: np.ndarray, first: int, second: int) -> None:
    kept = read(array, first)
    write(array, first, read(array, second))
    write(array, second, kept)


@kernel
def _add_stencil(
    fronts: np.ndarray,
    box: Any,
    kind: Any,
    nodes: np.ndarray,
    neighbours: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray],
) -> None:
    """Start a front from the entries of the matrix in the rows and columns of its cut."""
    planes = len(entries[0])
    for side in range(len(fronts)):
        front = side * fronts.shape[1] + box.front
        for at in range(front, front + front_length(kind.size), LANES):
            store(fronts, at, LANES, zeros_for(fronts))
        for i in range(kind.cut):
            row = front + row_at(i, kind.size)
            for plane in range(planes):
                j = read(neighbours, (2 * (kind.first_cut + i) + side) * planes + plane)
                if j >= i:
                    node = box.origin + read(nodes, kind.first_node + (j if side else i))
                    at = row + column_at(j, LANES)
                    write(fronts, at, read(fronts, at) + entry_of(entries, plane, node))


@kernel
def _add_update(
    fronts: np.ndarray, front: int, size: int, child: int, child_kind: Any, lifts: np.ndarray, lift: int
) -> None:
    """Add the Schur complement on a child's ring to a front."""
    cut, child_size, sides, stride = child_kind.cut, child_kind.size, len(fronts), fronts.shape[1]
    for side in range(sides):
        for i in range(cut, child_size):
            to_i = read(lifts, lift + i - cut)
            source = side * stride + child + row_at(i, child_size)
            row = side * stride + front + row_at(to_i, size)
            column = (sides - 1 - side) * stride + front + column_at(to_i, LANES)
            for j in range(i, child_size):
                to_j, value = read(lifts, lift + j - cut), read(fronts, source + column_at(j, LANES))
                if to_j >= to_i:
                    at = row + column_at(to_j, LANES)
                    write(fronts, at, read(fronts, at) + value)
                # Both hold where the two ends of a periodic axis meet.
                if to_j <= to_i and j > i:
                    at = column + row_at(to_j, size)
                    write(fronts, at, read(fronts, at) + value)


@kernel
def choose_pivot(diagonal: np.ndarray, k: int, cut: int) -> int:
    """The place from `k` on whose entry of the diagonal is to be the next pivot."""
    best, largest = k, _squared(read(diagonal, k)) / _GOOD_ENOUGH
    for j in range(k + 1, cut):
        if _squared(read(diagonal, j)) > largest:
            best, largest = j, _squared(read(diagonal, j))
    return best


@kernel
def _swap_places(fronts: np.ndarray, front: int, size: int, k: int, p: int) -> None:
    """Exchange rows k < p, and columns, in what is left of a front."""
    sides, stride = len(fronts), fronts.shape[1]
    for side in range(sides):
        own, other = side * stride + front, (sides - 1 - side) * stride + front
        row_k, row_p = own + row_at(k, size), own + row_at(p, size)
        _exchange(fronts, row_k + column_at(k, LANES), row_p + column_at(p, LANES))
        for j in range(k + 1, p):
            _exchange(fronts, row_k + column_at(j, LANES), other + row_at(j, size) + column_at(p, LANES))
        for j in range(p + 1, size):
            _exchange(fronts, row_k + column_at(j, LANES), row_p + column_at(j, LANES))
    at = front + row_at(k, size) + column_at(p, LANES)
    _exchange(fronts, at, (sides - 1) * stride + at)


@kernel
def is_suspect(pivot: complex, limits: tuple[float, float, float]) -> bool:
    """Whether a pivot is so small that the rest of its row must decide if it is raised."""
    scale, relative, _ = limits
    return _squared(pivot) < (relative * scale) ** 2


@kernel
def safe_pivot(row: np.ndarray, k: int, size: int, limits: tuple[float, float, float]) -> complex:
    """``row[k]``, raised as `PivotLimits` describes."""
    scale, relative, absolute = limits
    pivot, coupling = read(row, k), 0.0
    if is_suspect(pivot, limits):
        for j in range(k + 1, size):
            coupling = max(coupling, _squared(read(row, j)))
        least = relative * min(np.sqrt(coupling), scale) + absolute
        if _squared(pivot) < least * least:
            return complex(least)
    return pivot


@kernel
def _reduced(pack: Any, panels: np.ndarray, weights: int, strip: int, depth: int) -> Any:
    """A pack less the first `depth` packs of a strip, each times its weight."""
    real = imaginary = zeros_for(panels)
    for step in range(0, depth * LANES, LANES):
        weight, factor = read(panels, weights + step), load(panels, strip + step, LANES)
        real += weight.real * factor
        imaginary += weight.imag * factor
    return subtract_product(pack - real, 1j, imaginary)


@kernel
def _update_four_packs(fronts: np.ndarray, at: int, panels: np.ndarray, weights: int, strip: int, depth: int) -> None:
    """`_reduced` for four rows at once. That reads less, but is far slower if the packs do not fit in the registers."""
    a, b = load(fronts, at, LANES), load(fronts, at + LANES, LANES)
    c, d = load(fronts, at + 2 * LANES, LANES), load(fronts, at + 3 * LANES, LANES)
    for step in range(0, depth * LANES, LANES):
        pack = load(panels, strip + step, LANES)
        a = subtract_product(a, read(panels, weights + step), pack)
        b = subtract_product(b, read(panels, weights + step + 1), pack)
        c = subtract_product(c, read(panels, weights + step + 2), pack)
        d = subtract_product(d, read(panels, weights + step + 3), pack)
    store(fronts, at, LANES, a)
    store(fronts, at + LANES, LANES, b)
    store(fronts, at + 2 * LANES, LANES, c)
    store(fronts, at + 3 * LANES, LANES, d)


@kernel
def _update_rest(
    fronts: np.ndarray, front: int, size: int, first: int, panels: np.ndarray, left: int, right: int, depth: int
) -> None:
    """Subtract the product of two panels from one side of a front, from row `first` on, in blocks of four packs."""
    for block in range(first & -LANES, size, _COLUMNS_IN_CACHE):
        end = min(block + _COLUMNS_IN_CACHE, size)
        for i in range(first & -4, end, 4):
            row, weights = front + row_at(i, size), left + column_at(i, depth)
            for j in range(max(block, i & -LANES), end, LANES):
                at, strip = row + j * LANES, right + j * depth
                if WIDE_REGISTERS:
                    _update_four_packs(fronts, at, panels, weights, strip, depth)
                else:
                    for down in range(4):
                        pack = load(fronts, at + down * LANES, LANES)
                        store(fronts, at + down * LANES, LANES, _reduced(pack, panels, weights + down, strip, depth))


@kernel
def _current_row(
    fronts: np.ndarray, front: int, size: int, k: int, panels: np.ndarray, depth: int, done: int, rows: np.ndarray
) -> None:
    """Row k of each side less the `done` rows of the panel so far, into `rows` and as the panel's next."""
    sides, panel = len(fronts), depth * padded(size)
    for side in range(sides):
        row = side * fronts.shape[1] + front + row_at(k, size)
        weights = (2 * (sides - side) - 1) * panel + column_at(k, depth)
        for j in range(k & -LANES, size, LANES):
            strip = 2 * side * panel + j * depth
            pack = _reduced(load(fronts, row + j * LANES, LANES), panels, weights, strip, done)
            store(panels, strip + done * LANES, LANES, pack)
            store(rows, side * rows.shape[1] + j, LANES, pack)


@kernel
def _store_row(rows: np.ndarray, k: int, size: int, inverse: complex, factors: np.ndarray, row: int) -> None:
    for side in range(len(factors)):
        at = side * factors.shape[1] + row
        for j in range(k + 1, size, LANES):
            store(factors, at + j, size - j, inverse * load(rows, side * rows.shape[1] + j, LANES))
        write(factors, at + k, inverse)


@kernel
def _aligned(rows: int, length: int) -> np.ndarray:
    """Scratch space that starts on a cache line."""
    spare = np.empty(rows * length + LANES, np.complex128)
    first = -np.intp(spare.ctypes.data) % 64 // 16
    return spare[first : first + rows * length].reshape(rows, length)


@kernel
def eliminate_boxes(
    start: int,
    stop: int,
    roots: np.ndarray,
    length: int,
    kinds: np.ndarray,
    boxes: np.ndarray,
    nodes: np.ndarray,
    lifts: np.ndarray,
    swaps: np.ndarray,
    neighbours: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray],
    limits: tuple[float, float, float],
    largest: int,
    fronts: np.ndarray,
    single: np.ndarray,
    double: np.ndarray,
) -> None:
    """Factor the `length` boxes up to each of ``roots[start:stop]``, into whichever of the last two is not empty."""
    sides, width = len(fronts), padded(largest) + LANES
    panels, rows, diagonal = _aligned(2 * sides * _DEEPEST_PANEL, width), _aligned(sides, width), _aligned(1, width)
    for run in range(start, stop):
        for index in range(roots[run] - length + 1, roots[run] + 1):
            box = boxes[index]
            kind = kinds[box.kind]
            front, cut, size, lift, row = box.front, kind.cut, kind.size, kind.first_lift, box.first_entry
            _add_stencil(fronts, box, kind, nodes, neighbours, entries)
            for which in range(kind.children):
                child = boxes[child_of(index, kind, which)]
                child_kind = kinds[child.kind]
                _add_update(fronts, front, size, child.front, child_kind, lifts, lift)
                lift += child_kind.size - child_kind.cut
            # The front's own diagonal lags by up to a panel, so pivots are chosen from a copy that is kept current.
            for k in range(cut):
                write(diagonal, k, read(fronts, front + row_at(k, size) + column_at(k, LANES)))
            deepest = min(max(size // 8, _SHALLOWEST_PANEL), _DEEPEST_PANEL)
            for first in range(0, cut, deepest):
                depth = min(deepest, cut - first)
                panel = depth * padded(size)
                for k in range(first, first + depth):
                    done, swap = k - first, choose_pivot(diagonal, k, cut)
                    write(swaps, box.first_swap + k, swap)
                    if swap != k:
                        _swap_places(fronts, front, size, k, swap)
                        _exchange(diagonal, k, swap)
                        for each in range(2 * sides):
                            for at in range(each * panel, each * panel + done * LANES, LANES):
                                _exchange(panels, at + column_at(k, depth), at + column_at(swap, depth))
                    _current_row(fronts, front, size, k, panels, depth, done, rows)
                    pivot = safe_pivot(rows, k, size, limits)
                    inverse = pivot.conjugate() * (1 / _squared(pivot))
                    for side in range(sides):
                        for j in range(k & -LANES, size, LANES):
                            pack = inverse * load(rows, side * width + j, LANES)
                            store(panels, (2 * side + 1) * panel + j * depth + done * LANES, LANES, pack)
                            if side == sides - 1 and j < cut:
                                store(diagonal, j, LANES, load(diagonal, j, LANES) - pack * load(rows, j, LANES))
                    if len(single):
                        _store_row(rows, k, size, inverse, single, row)
                    else:
                        _store_row(rows, k, size, inverse, double, row)
                    row += size - k - 1
                for side in range(sides):
                    left, right = (2 * (sides - side) - 1) * panel, 2 * side * panel
                    _update_rest(
                        fronts, side * fronts.shape[1] + front, size, first + depth, panels, left, right, depth
                    )
