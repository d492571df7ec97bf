"""Products with a stencil, and its sparse matrix."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, store, zeros_for


@kernel
def apply_rows(
    start: int,
    stop: int,
    offsets: np.ndarray,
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
        reach = max(reach, abs(offsets[plane, 1]))
    left = min(reach, nx)
    right = max(left, nx - reach)
    rows = np.empty(planes, np.intp)
    for y in range(start, stop):
        for field in range(len(fields)):
            for plane in range(planes):
                rows[plane] = (field * ny + (y + offsets[plane, 0]) % ny) * nx
            x = 0
            while x < nx:
                # Columns whose neighbours wrap around go one at a time.
                inside = left <= x < right
                count = min(LANES, right - x) if inside else 1
                value = zeros_for(coefficients) * load(fields, 0, 0)
                for plane in range(planes):
                    column = x + offsets[plane, 1] if inside else (x + offsets[plane, 1]) % nx
                    weight = load(coefficients, (plane * ny + y) * nx + x, count)
                    value += weight * load(fields, rows[plane] + column, count)
                at = (field * ny + y) * nx + x
                if base is None:
                    store(out, at, count, np.float32(sign) * value)
                else:
                    store(out, at, count, load(base, at, count) + np.float32(sign) * value)
                x += count


@kernel
def fill_csr(
    offsets: np.ndarray, coefficients: np.ndarray, pointers: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    """Write the non-zero coefficients as compressed rows."""
    planes, ny, nx = coefficients.shape
    count = pointers[0] = 0
    for y in range(ny):
        for x in range(nx):
            for plane in range(planes):
                if coefficients[plane, y, x] != 0:
                    row, column = y + offsets[plane, 0], x + offsets[plane, 1]
                    if not (0 <= row < ny and 0 <= column < nx):
                        row, column = row % ny, column % nx
                    columns[count], values[count] = row * nx + column, coefficients[plane, y, x]
                    count += 1
            pointers[y * nx + x + 1] = count
