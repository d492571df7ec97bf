"""Real sparse matrices on both sides of complex fields, in one pass over memory."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, read, store, transpose, zeros_for

# Rows are transposed this many at a time, so that a product along x fills the lanes.
_BLOCK = 2 * LANES

CompressedRows = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def _padded(length: int) -> int:
    """Room for whole packs, and an odd number of them, so that rows do not all meet in one set of the cache."""
    return (length // LANES + 1 | 1) * LANES


@kernel
def _mix_row(
    matrix: CompressedRows,
    row: int,
    source: np.ndarray,
    first: int,
    length: int,
    base: np.ndarray,
    target: np.ndarray,
    to: int,
) -> None:
    """One row of ``base + matrix @ source``, where the matrix's columns are offsets into `source` from `first`.

    An empty `base` is zero.
    """
    pointers, offsets, weights = matrix
    begin, end, has_base = pointers[row], pointers[row + 1], base.size > 0
    whole = length - length % (4 * LANES)
    # Four independent sums keep the multiplier busy.
    for x in range(0, whole, 4 * LANES):
        a = b = c = d = zeros_for(source)
        if has_base:
            a, b = load(base, to + x, LANES), load(base, to + x + LANES, LANES)
            c, d = load(base, to + x + 2 * LANES, LANES), load(base, to + x + 3 * LANES, LANES)
        for entry in range(begin, end):
            at, weight = first + read(offsets, entry) + x, read(weights, entry)
            a += weight * load(source, at, LANES)
            b += weight * load(source, at + LANES, LANES)
            c += weight * load(source, at + 2 * LANES, LANES)
            d += weight * load(source, at + 3 * LANES, LANES)
        store(target, to + x, LANES, a)
        store(target, to + x + LANES, LANES, b)
        store(target, to + x + 2 * LANES, LANES, c)
        store(target, to + x + 3 * LANES, LANES, d)
    for x in range(whole, length, LANES):
        a = load(base, to + x, length - x) if has_base else zeros_for(source)
        for entry in range(begin, end):
            a += read(weights, entry) * load(source, first + read(offsets, entry) + x, length - x)
        store(target, to + x, length - x, a)


@kernel
def mix_rows(
    start: int, stop: int, matrix: CompressedRows, fields: np.ndarray, base: np.ndarray, out: np.ndarray
) -> None:
    """``out = base + matrix @ fields`` for a range of the matrix's rows."""
    count, ny, nx = out.shape
    for field in range(count):
        for row in range(start, stop):
            _mix_row(matrix, row, fields, field * fields[0].size, nx, base, out, (field * ny + row) * nx)


@kernel
def mix_both(
    start: int,
    stop: int,
    along_y: CompressedRows,
    parts: int,
    along_x: CompressedRows,
    fields: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out = (along_y @ fields) @ along_x.T`` for some rows, with `parts` rows of the first product end to end."""
    (count, rows, columns), nx = out.shape, fields.shape[2]
    pointers, indices, weights = along_x
    wide, narrow = _padded(parts * nx), _padded(columns)
    mixed, result = np.zeros((1, _BLOCK, wide), out.dtype), np.empty(_BLOCK * narrow, out.dtype)
    turned, square = np.empty(wide * _BLOCK, out.dtype), np.zeros(LANES * _BLOCK, out.dtype)
    for field in range(count):
        for top in range(start, stop, _BLOCK):
            height = min(_BLOCK, stop - top)
            for row in range(height):
                for part in range(parts):
                    index, to = (top + row) * parts + part, row * wide + part * nx
                    _mix_row(along_y, index, fields, field * fields[0].size, nx, mixed[:0], mixed, to)
            for x in range(0, parts * nx, LANES):
                for half in (0, LANES):
                    transpose(mixed, half * wide + x, wide, turned, x * _BLOCK + half, _BLOCK)
            for x in range(0, columns, LANES):
                for column in range(x, min(x + LANES, columns)):
                    first = second = zeros_for(out)
                    for entry in range(read(pointers, column), read(pointers, column + 1)):
                        at, weight = read(indices, entry) * _BLOCK, read(weights, entry)
                        first += weight * load(turned, at, LANES)
                        second += weight * load(turned, at + LANES, LANES)
                    store(square, (column - x) * _BLOCK, LANES, first)
                    store(square, (column - x) * _BLOCK + LANES, LANES, second)
                for half in (0, LANES):
                    transpose(square, half, _BLOCK, result, half * narrow + x, narrow)
            for row in range(height):
                for x in range(0, columns, LANES):
                    store(
                        out,
                        (field * rows + top + row) * columns + x,
                        columns - x,
                        load(result, row * narrow + x, LANES),
                    )


@kernel
def contract(
    start: int,
    stop: int,
    along_z: CompressedRows,
    along_y: CompressedRows,
    parts: int,
    along_x: CompressedRows,
    values: np.ndarray,
    mixed_shape: tuple[int, int, int],
    targets: np.ndarray,
    out_shape: tuple[int, int],
    adds: bool,
    out: np.ndarray,
) -> None:
    """For some planes of the result: sums of planes of `values` by `along_z`, and `mix_both` on those.

    The sums for one channel of z are `mixed_shape`, (group, ny, nx). `targets` is where each channel (z, y, x) of
    the result starts in `out`, or -1.
    """
    (groups, ny, nx), (rows, columns), (channels_z, channels_y, channels_x) = mixed_shape, out_shape, targets.shape
    mixed, is_used = np.empty((channels_z, groups * ny, nx), np.complex64), np.zeros(ny, np.bool_)
    for offset in along_y[1]:
        is_used[offset // nx % ny] = True
    result = np.empty((1, channels_y * rows, channels_x * columns), np.complex64)
    for z in range(start, stop):
        for y in range(ny):
            for row in range(channels_z * groups if is_used[y] else 0):
                _mix_row(
                    along_z, z * channels_z * groups + row, values, y * nx, nx, values[:0], mixed, (row * ny + y) * nx
                )
        for cz in range(channels_z):
            for cy in range(channels_y):
                if targets[cz, cy].max() >= 0:
                    mix_both(cy * rows, (cy + 1) * rows, along_y, parts, along_x, mixed[cz : cz + 1], result)
                for cx in range(channels_x):
                    for y in range(rows if targets[cz, cy, cx] >= 0 else 0):
                        at = ((cy * rows + y) * channels_x + cx) * columns
                        to = targets[cz, cy, cx] + (z * rows + y) * columns
                        for x in range(0, columns, LANES):
                            value = load(result, at + x, columns - x)
                            store(out, to + x, columns - x, value + load(out, to + x, columns - x) if adds else value)
