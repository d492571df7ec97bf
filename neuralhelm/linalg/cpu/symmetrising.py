"""From compressed rows to the upper planes of a symmetric stencil, one row of the grid at a time."""

import numpy as np

from neuralhelm.linalg.cpu.balancing import is_in_range, mark_free, propagate_along_rows
from neuralhelm.linalg.cpu.compressed_rows import Triple, fill_planes
from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, magnitudes, prefetch, read, split, store, widened
from neuralhelm.linalg.cpu.stencil import invert_entries

# The most by which mirroring may change a row, over the row's size. The factors gather a few roundings at each step.
_ROUNDING = 2e-14
# The sizes of rows that single precision can hold, with their remainders.
_SMALLEST, _LARGEST = 1e-28, 1e36

# The rounded values and the remainder.
Parts = tuple[np.ndarray, np.ndarray]


@kernel
def mirror_rows(
    start: int,
    stop: int,
    shape: Triple,
    pointers: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    factor: float,
    offsets: np.ndarray,
    spine: np.ndarray,
    decoupled_below: float,
    plane_starts: np.ndarray,
    parts: Parts,
    scale: np.ndarray,
) -> tuple[bool, bool]:
    """Write a range of grid rows to `parts` and `scale`. Return whether they fit, and whether their scale is constant.

    `spine` has the factor of the middle node of each row. Offsets are in ascending order, with both signs of each.
    Rows are checked against earlier ones, so those just before the range are written again rather than waited for.
    """
    (_, ny, nx), planes = shape, len(offsets)
    centre, right, earliest = planes // 2, planes // 2 + 1, start
    for plane in range(centre):
        earliest = min(earliest, start + offsets[plane, 0] * ny + offsets[plane, 1] - 1)
    row, factors, free = (
        np.empty((planes, 1, nx), np.complex128),
        np.empty((1, nx), np.complex128),
        np.empty((1, nx), np.bool_),
    )
    is_constant, zero = True, np.intp(0)
    for y in range(max(earliest, 0), stop):
        if not fill_planes(y, y + 1, shape, pointers, columns, entries, factor, offsets, row, y):
            return False, False
        mark_free(zero, zero + 1, row, centre, decoupled_below, free)
        if not propagate_along_rows(zero, zero + 1, row[centre - 1], row[right], free, spine[y:], factors):
            return False, False
        for x in range(nx):
            if not (free[0, x] and is_in_range(factors[0, x])):
                return False, False
            is_constant &= factors[0, x] == spine[0]
        if _wraps(row, y, shape, offsets) or (not _mirror(row, factors, y * nx, plane_starts, parts) and y >= start):
            return False, False
        invert_entries(zero, nx, factors, scale[y * nx :])
    return True, is_constant


@kernel
def _wraps(row: np.ndarray, index: int, shape: Triple, offsets: np.ndarray) -> bool:
    """Whether a row of the grid couples to anything around an edge."""
    nz, ny, nx = shape
    z, y = divmod(index, ny)
    for plane in range(len(offsets)):
        step, first, last = offsets[plane, 2], 0, nx
        if 0 <= z + offsets[plane, 0] < nz and 0 <= y + offsets[plane, 1] < ny:
            first, last = (max(nx - step, 0), nx) if step > 0 else (0, min(-step, nx))
        for x in range(first, last):
            if row[plane, 0, x] != 0:
                return True
    return False


@kernel
def _mirror(row: np.ndarray, factors: np.ndarray, node: int, plane_starts: np.ndarray, parts: Parts) -> bool:
    """Store a row's scaled upper planes from `node` on. Return whether the lower ones then hold the rest of it."""
    (planes, _, nx), (rounded, remainder) = row.shape, parts
    # Two rows, padded to whole packs: the sizes of the entries, and of what mirroring changes.
    sizes, gaps = np.zeros(nx + LANES, np.complex128), np.zeros(nx + LANES, np.complex128)
    # The upper planes come first, since the couplings back along the row are among them.
    for plane in range(planes - 1, -1, -1):
        for x in range(0, nx, LANES):
            scaled = load(factors, x, nx - x) * load(row, plane * nx + x, nx - x)
            at = read(plane_starts, plane) + node + x
            prefetch(rounded, at + nx)
            prefetch(remainder, at + nx)
            store(sizes, x, LANES, load(sizes, x, LANES) + magnitudes(scaled))
            if plane >= planes // 2:
                high, low = split(scaled)
                store(rounded, at, nx - x, high)
                store(remainder, at, nx - x, low)
            else:
                stored = widened(load(rounded, at, nx - x)) + load(remainder, at, nx - x)
                store(gaps, x, LANES, load(gaps, x, LANES) + magnitudes(scaled - stored))
    fits = True
    for x in range(nx):
        gap, size = gaps[x].real + gaps[x].imag, sizes[x].real + sizes[x].imag
        fits &= (gap <= _ROUNDING * size) & (size > _SMALLEST) & (size < _LARGEST)
    return fits
