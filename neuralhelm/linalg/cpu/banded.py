"""A real sparse matrix times the rows, or the columns, of complex fields."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, store, zeros_for


@kernel
def mix_rows(
    start: int,
    stop: int,
    pointers: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    fields: np.ndarray,
    base: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """``out = base + matrix @ fields`` for a range of the matrix's rows."""
    count, ny, nx = fields.shape
    for field in range(count):
        for row in range(start, stop):
            # Two independent sums keep the multiplier busy.
            for x in range(0, nx, 2 * LANES):
                at, left, right = (field * out.shape[1] + row) * nx + x, nx - x, nx - x - LANES
                first = second = zeros_for(fields)
                if base is not None:
                    first, second = load(base, at, left), load(base, at + LANES, right)
                for entry in range(pointers[row], pointers[row + 1]):
                    source = (field * ny + indices[entry]) * nx + x
                    first += weights[entry] * load(fields, source, left)
                    second += weights[entry] * load(fields, source + LANES, right)
                store(out, at, left, first)
                store(out, at + LANES, right, second)


@kernel
def mix_columns(
    start: int,
    stop: int,
    pointers: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out = rows @ matrix.T`` for a range of rows, which are transposed a few at a time to fill the lanes."""
    block = 2 * LANES
    gathered, mixed = np.zeros((rows.shape[1], block), rows.dtype), np.empty(block, rows.dtype)
    for top in range(start, stop, block):
        count = min(block, stop - top)
        for x in range(rows.shape[1]):
            for lane in range(count):
                gathered[x, lane] = rows[np.uintp(top + lane), x]
        for column in range(out.shape[1]):
            first = second = zeros_for(rows)
            for entry in range(pointers[column], pointers[column + 1]):
                first += weights[entry] * load(gathered, indices[entry] * block, LANES)
                second += weights[entry] * load(gathered, indices[entry] * block + LANES, LANES)
            store(mixed, 0, LANES, first)
            store(mixed, LANES, LANES, second)
            for lane in range(count):
                out[np.uintp(top + lane), column] = mixed[lane]
