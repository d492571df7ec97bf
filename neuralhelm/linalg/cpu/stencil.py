"""Products with a stencil, and its sparse matrix.

A plane couples node x of row y to node ``x + steps[plane]`` of row ``neighbour_rows[y, plane]``.
"""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import (
    LANES,
    add_by_parts,
    differ,
    join_parts,
    load,
    prefetch,
    read,
    store,
    widened,
    write,
    zeros_for,
)

_NODES_IN_CACHE = 1024
# The cache and its prefetcher do not follow as many streams as a volume has planes.
_PLANES_AT_ONCE = 9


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
    plane_starts: np.ndarray,
    values: np.ndarray,
    ny: int,
    nx: int,
    starts: np.ndarray,
) -> None:
    """For each grid row and plane, a flat index from which the same numbers can be read.

    It is that of the row `ny` before or of the last, or of the opposite plane's couplings back, if any holds them.
    """
    for y in range(start, stop):
        for plane in range(len(steps)):
            own = chosen = plane_starts[plane] + y * nx
            if y - ny >= start and _same(values, own, starts[y - ny, plane], nx):
                chosen = starts[y - ny, plane]
            elif y > start and _same(values, own, starts[y - 1, plane], nx):
                chosen = starts[y - 1, plane]
            elif 0 <= opposite[plane] < plane:
                mirrored = plane_starts[opposite[plane]] + neighbour_rows[y, plane] * nx + steps[plane]
                if _same(values, own, mirrored, nx):
                    chosen = mirrored
            starts[y, plane] = chosen


@kernel
def _widest(values: np.ndarray, remainder: tuple[np.ndarray, np.ndarray] | None) -> complex:
    """Zero in the precision of a stencil's coefficients."""
    if remainder is None:
        return values.dtype.type(0)
    return 0j


@kernel
def apply_rows(
    start: int,
    stop: int,
    neighbour_rows: np.ndarray,
    steps: np.ndarray,
    row_starts: np.ndarray,
    values: np.ndarray,
    remainder: tuple[np.ndarray, np.ndarray] | None,
    row_scale: np.ndarray | None,
    fields: np.ndarray,
    sign: float,
    base: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """``out = base + sign * row_scale * stencil(fields)`` on a range of grid rows. The scale may be one row for all.

    `remainder` has the row starts and the values of a second stencil, which is added to the first in double precision.
    """
    (_, ny, nx), planes = fields.shape, len(steps)
    sources, scale = np.empty(planes, np.intp), np.float32(sign)
    partial = np.empty(2 * nx, type(_widest(values, remainder) * fields.dtype.type(0)))
    nothing = zeros_for(partial)
    for y in range(start, stop):
        # Packs may run over the ends of a row where they meet zero coefficients there, and stay within the field.
        left, right = 0, nx
        for plane in range(planes):
            step, own = read(steps, plane), read(row_starts, y * planes + plane)
            source = read(neighbour_rows, y * planes + plane) * nx + step
            write(sources, plane, source)
            for x in range(left, min(-step, nx)):
                if source + x < 0 or read(values, own + x) != 0:
                    left = x + 1
            for x in range(max(nx - step, 0), right):
                if source + x >= ny * nx or read(values, own + x) != 0:
                    right = min(right, x)
        for field in range(len(fields)):
            for first in range(0, planes, _PLANES_AT_ONCE):
                x, origin, last = 0, field * ny * nx, min(first + _PLANES_AT_ONCE, planes)
                # Partial sums go to and fro between two rows, since packs may overlap.
                earlier = first // _PLANES_AT_ONCE % 2 * nx
                while x < nx:
                    sums = nothing, nothing
                    if left <= x < right and right - left >= LANES:
                        # The last pack steps back to end with the others.
                        x, count = min(x, right - LANES), LANES
                        for plane in range(first, last):
                            at, source = read(row_starts, y * planes + plane) + x, read(sources, plane) + origin + x
                            prefetch(values, at + 6 * LANES)
                            own_pack = load(values, at, LANES)
                            if remainder is None:
                                sums = add_by_parts(sums, own_pack, load(fields, source, LANES))
                            else:
                                at = read(remainder[0], y * planes + plane) + x
                                prefetch(remainder[1], at + 6 * LANES)
                                whole = widened(own_pack) + load(remainder[1], at, LANES)
                                sums = add_by_parts(sums, whole, load(fields, source, LANES))
                    else:
                        # Columns whose neighbours wrap around go one at a time.
                        count = right - x if left <= x < right else 1
                        for plane in range(first, last):
                            at, source = row_starts[y, plane] + x, sources[plane] + origin + x
                            if not left <= x < right:
                                source = origin + neighbour_rows[y, plane] * nx + (x + steps[plane]) % nx
                            neighbours = load(fields, source, count)
                            sums = add_by_parts(sums, load(values, at, count), neighbours)
                            if remainder is not None:
                                at = read(remainder[0], y * planes + plane) + x
                                sums = add_by_parts(sums, load(remainder[1], at, count), neighbours)
                    result, node = scale * join_parts(sums), origin + y * nx + x
                    if first:
                        result += load(partial, earlier + x, count)
                    if last < planes:
                        store(partial, nx - earlier + x, count, result)
                    else:
                        if row_scale is not None:
                            result *= load(row_scale, (y * nx if len(row_scale) > nx else 0) + x, count)
                        if base is not None:
                            result += load(base, node, count)
                        store(out, node, count, result)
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
def find_row_sizes(
    start: int,
    stop: int,
    values: np.ndarray,
    plane_starts: np.ndarray,
    scale: np.ndarray,
    scale_steps: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """The largest ``|real| + |imag|`` at each of a range of nodes, among the given planes.

    Each is first multiplied by `scale` at its step from the node. A shorter `scale` continues with its last value.
    """
    for first in range(start, stop, _NODES_IN_CACHE):
        last = min(first + _NODES_IN_CACHE, stop)
        sizes[first:last] = 0
        for plane in range(len(plane_starts)):
            at, step = plane_starts[plane], scale_steps[plane]
            for node in range(first, last):
                value = read(values, at + node) * read(scale, min(max(node + step, 0), len(scale) - 1))
                write(sizes, node, max(read(sizes, node), abs(value.real) + abs(value.imag)))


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
