"""All the Jacobi sweeps of a smoother in one pass over memory."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, prefetch, read, store

NARROWEST = 2 * LANES


@kernel
def _fetch(array: np.ndarray, index: int) -> None:
    prefetch(array, index)
    prefetch(array, index + LANES)


@kernel
def sweep_rows(
    start: int,
    stop: int,
    offsets: np.ndarray,
    row_starts: np.ndarray,
    coefficients: np.ndarray,
    reach_y: int,
    jacobi: np.ndarray,
    weights: np.ndarray,
    weight_rows: np.ndarray,
    rhs: np.ndarray,
    from_zero: bool,
    guess: np.ndarray,
    out: np.ndarray,
    residual: np.ndarray,
) -> None:
    """Smooth a range of rows, at least `NARROWEST` wide: from zero, leaving the `residual` too, or from `guess`.

    Stage s trails stage s - 1 by `reach_y` rows and reads that stage's last few rows from a ring, so the data stay in
    cache from the first sweep to the last. Rows just outside the range are computed again rather than waited for.
    """
    planes, ny, nx = coefficients.shape
    # Stage 0 fills its ring without a product. From zero that is a sweep already, and the last stage is the residual.
    stages = len(weights)
    solution_stage = stages - 1 if from_zero else stages
    depth, width = 2 * reach_y + 1, (nx // LANES + 3) * LANES
    spare = np.empty((stages + 1) * depth * width + LANES, rhs.dtype)
    rings = spare[-np.intp(spare.ctypes.data) % 64 // 8 :]
    neighbours = np.empty(planes, np.intp)
    for field in range(len(rhs)):
        for front in range(start - stages * reach_y, stop + stages * reach_y):
            coming = (front + 1) % ny
            for stage in range(stages + 1):
                row = front - stage * reach_y
                if row < start - (stages - stage) * reach_y:
                    break
                y = row % ny
                here, in_field = y * nx, (field * ny + y) * nx
                target = (stage * depth + row % depth) * width + LANES
                weight = ((stage if from_zero else stage - 1) * weights.shape[1] + weight_rows[y]) * nx
                is_result = stage == solution_stage and start <= row < stop
                for plane in range(planes):
                    ring_row = (stage - 1) * depth + (row + offsets[plane, 0]) % depth
                    neighbours[plane] = ring_row * width + LANES + offsets[plane, 1]
                # Only the first stages meet new data, so each of the others fetches a share of the coming row.
                next_plane = row_starts[coming, (planes // 2 + 1 - stage) % planes]
                next_field, next_row = rhs if stage & 1 else guess, (field * ny + coming) * nx
                for column in range(0, nx, 2 * LANES):
                    # The last packs step back to end with the row.
                    x = min(column, nx - 2 * LANES)
                    z = x + LANES
                    if stage == 0 and not from_zero:
                        left, right = load(guess, in_field + x, LANES), load(guess, in_field + z, LANES)
                    else:
                        left, right = load(rhs, in_field + x, LANES), load(rhs, in_field + z, LANES)
                        if stage:
                            _fetch(coefficients, next_plane + x)
                            if stage == stages:
                                _fetch(jacobi, coming * nx + x)
                            elif stage <= 2:
                                _fetch(next_field, next_row + x)
                            for plane in range(planes):
                                at, source = read(row_starts, y * planes + plane), read(neighbours, plane)
                                left -= load(rings, source + x, LANES) * load(coefficients, at + x, LANES)
                                right -= load(rings, source + z, LANES) * load(coefficients, at + z, LANES)
                        if stage > solution_stage:
                            store(residual, in_field + x, LANES, left)
                            store(residual, in_field + z, LANES, right)
                            continue
                        left *= load(weights, weight + x, LANES) * load(jacobi, here + x, LANES)
                        right *= load(weights, weight + z, LANES) * load(jacobi, here + z, LANES)
                        if stage:
                            left += load(rings, target - depth * width + x, LANES)
                            right += load(rings, target - depth * width + z, LANES)
                    if stage < stages:
                        store(rings, target + x, LANES, left)
                        store(rings, target + z, LANES, right)
                    if is_result:
                        store(out, in_field + x, LANES, left)
                        store(out, in_field + z, LANES, right)
                for ghost in range(LANES // 2):
                    rings[target - 1 - ghost] = rings[target + nx - 1 - ghost]
                    rings[target + nx + ghost] = rings[target + ghost]
