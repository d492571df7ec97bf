"""Products with a stencil, and its sparse matrix.

A plane couples node x of row y to node ``x + steps[plane]`` of row ``neighbour_rows[y, plane]``.
"""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, differ, load, read, store, write, zeros_for


@kernel
def _same(values: np.ndarray, first: int, second: int, length: int) -> bool:
    if first == second:
        return True
    if min(first, second) < 0 or max(first, second) + length > len(values):
        return False
    for x in range(0, length, LANES):
        if differ(load(values, first + x, length - x), load(values, second + x, length - x)):
            return False
    return True


@kernel
def find_row_starts(
    start: int,
    stop: int,
    neighbour_rows: np.ndarray,
    steps: np.ndarray,
    opposite: np.ndarray,
    coefficients: np.ndarray,
    starts: np.ndarray,
) -> None:
    """For each grid row and plane, a flat index from which the same numbers can be read.

    It is that of the row before, or of the opposite plane's couplings back, if either holds them.
    """
    planes, ny, nx = coefficients.shape
    values = coefficients.reshape(-1)
    for y in range(start, stop):
        for plane in range(planes):
            own = chosen = (plane * ny + y) * nx
            if y > start and _same(values, own, starts[y - 1, plane], nx):
                chosen = starts[y - 1, plane]
            elif 0 <= opposite[plane] < plane:
                mirrored = (opposite[plane] * ny + neighbour_rows[y, plane]) * nx + steps[plane]
                if _same(values, own, mirrored, nx):
                    chosen = mirrored
            starts[y, plane] = chosen


@kernel
def apply_rows(
    start: int,
    stop: int,
    neighbour_rows: np.ndarray,
    steps: np.ndarray,
    row_starts: np.ndarray,
    coefficients: np.ndarray,
    fields: np.ndarray,
    sign: float,
    base: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """``out = base + sign * stencil(fields)`` on a range of grid rows."""
    planes, ny, nx = coefficients.shape
    reach = 0
    for plane in range(planes):
        reach = max(reach, abs(steps[plane]))
    left = min(reach, nx)
    right = max(left, nx - reach)
    rows, scale = np.empty(planes, np.intp), np.float32(sign)
    for y in range(start, stop):
        for field in range(len(fields)):
            for plane in range(planes):
                rows[plane] = (field * ny + neighbour_rows[y, plane]) * nx + steps[plane]
            x, here = 0, (field * ny + y) * nx
            while x < nx:
                first = second = zeros_for(coefficients) * load(fields, 0, 0)
                if left <= x <= right - 2 * LANES:
                    count = 2 * LANES
                    for plane in range(planes):
                        weight, source = read(row_starts, y * planes + plane) + x, read(rows, plane) + x
                        first += load(coefficients, weight, LANES) * load(fields, source, LANES)
                        second += load(coefficients, weight + LANES, LANES) * load(fields, source + LANES, LANES)
                else:
                    # Columns whose neighbours wrap around go one at a time.
                    count = min(LANES, right - x) if left <= x < right else 1
                    for plane in range(planes):
                        source = rows[plane] - steps[plane] + (x + steps[plane]) % nx
                        first += load(coefficients, row_starts[y, plane] + x, count) * load(fields, source, count)
                first, second, at = scale * first, scale * second, here + x
                if base is not None:
                    first += load(base, at, count)
                    if count > LANES:
                        second += load(base, at + LANES, LANES)
                store(out, at, count, first)
                if count > LANES:
                    store(out, at + LANES, LANES, second)
                x += count


@kernel
def correlate_rows(
    start: int,
    stop: int,
    neighbour_rows: np.ndarray,
    steps: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each plane, the sum over fields of `left` at a node times `right` at its neighbour."""
    count, ny, nx = left.shape
    for y in range(start, stop):
        for plane in range(len(steps)):
            row, x = neighbour_rows[y, plane], 0
            while x < nx:
                column = (x + steps[plane]) % nx
                length, value = min(LANES, nx - x, nx - column), zeros_for(left)
                for field in range(count):
                    own = load(left, (field * ny + y) * nx + x, length)
                    value += own * load(right, (field * ny + row) * nx + column, length)
                store(out, (plane * ny + y) * nx + x, length, value)
                x += length


@kernel
def invert_entries(start: int, stop: int, values: np.ndarray, out: np.ndarray) -> None:
    """Reciprocals, with zero for zero."""
    for index in range(start, stop):
        value = np.complex128(read(values, index))
        square = value.real * value.real + value.imag * value.imag
        scale = 1 / square if square else 0.0
        write(out, index, complex(value.real * scale, -value.imag * scale))


@kernel
def fill_csr(
    neighbour_rows: np.ndarray,
    steps: np.ndarray,
    coefficients: np.ndarray,
    pointers: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write the non-zero coefficients as compressed rows."""
    planes, ny, nx = coefficients.shape
    count = pointers[0] = 0
    for y in range(ny):
        for x in range(nx):
            for plane in range(planes):
                if coefficients[plane, y, x] != 0:
                    row, column = neighbour_rows[y, plane], x + steps[plane]
                    if not 0 <= column < nx:
                        column %= nx
                    columns[count], values[count] = row * nx + column, coefficients[plane, y, x]
                    count += 1
            pointers[y * nx + x + 1] = count
