"""The two steps of a separable solve: dense products on both sides of each plane, and tridiagonal solves across them.

A plane is gathered, folded, multiplied and scattered while it is in the cache. BLAS would need a pass over memory for
each of those, and its threads would spin on the cores that the other kernels need.
"""

from typing import Any

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import (
    LANES,
    backwards,
    flushed,
    load,
    prefetch,
    read,
    reciprocal,
    repeated,
    store,
    write,
    zeros_for,
)

# The rows of a product that are summed at once. Their six sums fill the registers of AVX2.
ROWS = 3

# A matrix in blocks, and for each block the range of the inner index outside which it is zero.
Blocks = tuple[np.ndarray, np.ndarray]
# Factors as (plane, class), and the class of each node.
Lookup = tuple[np.ndarray, np.ndarray]
# Flat fields, and the steps to the next field, plane, row and column.
Strided = tuple[np.ndarray, tuple[int, int, int, int]]


@kernel
def _tile(rows: np.ndarray, at: int, stride: int, panel: np.ndarray, top: int, first: int, last: int) -> Any:
    """`ROWS` rows, `stride` apart, times a panel of `LANES` columns."""
    real_0 = real_1 = real_2 = imag_0 = imag_1 = imag_2 = zeros_for(panel)
    for k in range(first, last):
        pack = load(panel, top + k * LANES, LANES)
        a, b, c = read(rows, at + k), read(rows, at + stride + k), read(rows, at + 2 * stride + k)
        real_0 += a.real * pack
        imag_0 += a.imag * pack
        real_1 += b.real * pack
        imag_1 += b.imag * pack
        real_2 += c.real * pack
        imag_2 += c.imag * pack
    i = np.complex64(1j)
    return real_0 + i * imag_0, real_1 + i * imag_1, real_2 + i * imag_2


@kernel
def _multiply(left: Blocks, plane: np.ndarray, right: Blocks, panel: np.ndarray, out: np.ndarray) -> None:
    """``out = left @ plane @ right``, a panel of columns at a time."""
    (rows, row_spans), (columns, column_spans), (height, width) = left, right, plane.shape
    for block in range(len(columns)):
        first, last = column_spans[block, 0], column_spans[block, 1]
        for y in range(0, height, ROWS):
            a, b, c = _tile(plane, y * width, width, columns, block * columns[0].size, first, last)
            store(panel, y * LANES, LANES, a)
            store(panel, (y + 1) * LANES, LANES, b)
            store(panel, (y + 2) * LANES, LANES, c)
        for group in range(len(rows)):
            size, to = rows.shape[2], group * ROWS * width + block * LANES
            a, b, c = _tile(rows, group * ROWS * size, size, panel, 0, row_spans[group, 0], row_spans[group, 1])
            store(out, to, LANES, a)
            store(out, to + width, LANES, b)
            store(out, to + 2 * width, LANES, c)


@kernel
def _fold(plane: np.ndarray, ny: int, nx: int, along_y: bool, along_x: bool) -> None:
    """Replace each two entries that mirror each other by their sum and their difference."""
    width, half = plane.shape[1], nx // 2
    for y in range(ny // 2 if along_y else 0):
        for x in range(0, nx, LANES):
            near, far = y * width + x, (ny - 1 - y) * width + x
            a, b = load(plane, near, LANES), load(plane, far, LANES)
            store(plane, near, LANES, a + b)
            store(plane, far, LANES, a - b)
    for y in range(ny if along_x else 0):
        for x in range(0, half - LANES + 1, LANES):
            near, far = y * width + x, y * width + nx - LANES - x
            a, b = load(plane, near, LANES), backwards(load(plane, far, LANES))
            store(plane, near, LANES, a + b)
            store(plane, far, LANES, backwards(a - b))
        for x in range(half - half % LANES, half):
            near, far = y * width + x, y * width + nx - 1 - x
            one, other = read(plane, near), read(plane, far)
            write(plane, near, one + other)
            write(plane, far, one - other)


@kernel
def _gather(source: Strided, field: int, z: int, ny: int, nx: int, plane: np.ndarray) -> None:
    values, steps = source
    for y in range(ny):
        at, to = field * steps[0] + z * steps[1] + y * steps[2], y * plane.shape[1]
        if steps[3] == 1:
            for x in range(0, nx, LANES):
                store(plane, to + x, LANES, load(values, at + x, nx - x))
        else:
            for x in range(nx):
                write(plane, to + x, read(values, at + x * steps[3]))


@kernel
def _scatter(plane: np.ndarray, field: int, z: int, ny: int, nx: int, adds: bool, target: Strided) -> None:
    values, steps = target
    for y in range(ny):
        at, to = y * plane.shape[1], field * steps[0] + z * steps[1] + y * steps[2]
        if steps[3] == 1:
            for x in range(0, nx, LANES):
                pack = load(plane, at + x, LANES)
                store(values, to + x, nx - x, pack + load(values, to + x, nx - x) if adds else pack)
        else:
            for x in range(nx):
                value, place = read(plane, at + x), to + x * steps[3]
                write(values, place, value + read(values, place) if adds else value)


@kernel
def _gate(plane: np.ndarray, gate: Lookup, z: int, factors: np.ndarray) -> None:
    """An empty gate lets everything through. `factors` is room for a row."""
    table, classes = gate
    count, ny, nx = classes.shape
    for y in range(ny if count else 0):
        for x in range(nx):
            write(factors, x, read(table, z * table.shape[1] + read(classes, (z * ny + y) * nx + x)))
        for x in range(0, nx, LANES):
            at = y * plane.shape[1] + x
            store(plane, at, LANES, load(plane, at, LANES) * load(factors, x, LANES))


@kernel
def transform_planes(
    start: int,
    stop: int,
    left: Blocks,
    right: Blocks,
    folds: tuple[bool, bool],
    gate: Lookup,
    planes: int,
    to_modes: bool,
    adds: bool,
    source: Strided,
    target: Strided,
) -> None:
    """``left @ plane @ right`` for a range of the `planes` of all fields. The gate and folds are on the nodes' side."""
    ny, nx = left[0].shape[2], right[0].shape[1]
    # An odd number of packs keeps rows from meeting in one set of the cache.
    shape = len(left[0]) * ROWS, (len(right[0]) | 1) * LANES
    plane, product = np.zeros(shape, np.complex64), np.zeros(shape, np.complex64)
    panel, factors = np.empty(shape[0] * LANES, np.complex64), np.zeros(shape[1], np.complex64)
    for index in range(start, stop):
        field, z = divmod(index, planes)
        _gather(source, field, z, ny, nx, plane)
        if to_modes:
            _gate(plane, gate, z, factors)
            _fold(plane, ny, nx, *folds)
        _multiply(left, plane, right, panel, product)
        if not to_modes:
            _fold(product, ny, nx, *folds)
            _gate(product, gate, z, factors)
        _scatter(product, field, z, ny, nx, adds, target)


@kernel
def solve_tridiagonals(
    start: int, stop: int, terms: np.ndarray, values_y: np.ndarray, values_x: np.ndarray, first: int, modes: np.ndarray
) -> None:
    """Solve in place, for a range of the rows of all fields. `modes` holds the planes from `first`; the rest are zero.

    Eliminating anew is as quick as reading stored factors would be.
    """
    (_, count, ny, nx), nz = modes.shape, terms.shape[-1]
    width = -(-nx // LANES) * LANES
    ratios, partial = np.zeros((nz + 2, width), np.complex64), np.zeros((nz + 2, width), np.complex64)
    for index in range(start, stop):
        field, y = divmod(index, ny)
        origin, above, above_slope = ((field * count - first) * ny + y) * nx, np.complex64(0), np.complex64(0)
        for z in range(nz):
            main, main_slope = (
                terms[0, 0, 0, z] + values_y[y] * terms[0, 1, 0, z],
                terms[0, 0, 1, z] + values_y[y] * terms[0, 1, 1, z],
            )
            below, below_slope = (
                terms[1, 0, 0, z] + values_y[y] * terms[1, 1, 0, z],
                terms[1, 0, 1, z] + values_y[y] * terms[1, 1, 1, z],
            )
            is_held = first <= z < first + count
            for x in range(0, nx, LANES):
                value, at, here = load(values_x, x, nx - x), z * width + x, origin + z * ny * nx + x
                prefetch(modes, here + ny * nx)
                coupling = repeated(above) + above_slope * value
                inverse = reciprocal(repeated(main) + main_slope * value - coupling * load(ratios, at, LANES))
                rhs = load(modes, here, nx - x) if is_held else zeros_for(modes)
                store(partial, at + width, LANES, flushed((rhs - coupling * load(partial, at, LANES)) * inverse))
                store(ratios, at + width, LANES, (repeated(below) + below_slope * value) * inverse)
            above, above_slope = below, below_slope
        for z in range(nz - 1, first - 1, -1):
            for x in range(0, nx, LANES):
                at = (z + 1) * width + x
                solution = flushed(
                    load(partial, at, LANES) - load(ratios, at, LANES) * load(partial, at + width, LANES)
                )
                store(partial, at, LANES, solution)
                if z < first + count:
                    store(modes, origin + z * ny * nx + x, nx - x, solution)
