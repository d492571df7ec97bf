"""All the Jacobi sweeps of a smoother in one pass over memory."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, read, store


@kernel
def sweep_rows(
    start: int,
    stop: int,
    offsets: np.ndarray,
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
    """Smooth a range of grid rows, either from zero, leaving the `residual` too, or from `guess`.

    Stage s trails stage s - 1 by `reach_y` rows and reads that stage's last few rows from a ring, so the data stay in
    cache from the first sweep to the last. Rows just outside the range are computed again rather than waited for.
    """
    planes, ny, nx = coefficients.shape
    # Stage 0 fills its ring without a product. From zero that is a sweep already, and the last stage is the residual.
    stages = len(weights)
    solution_stage = stages - 1 if from_zero else stages
    depth, width = 2 * reach_y + 1, (nx // LANES + 3) * LANES
    rings = np.empty((stages + 1) * depth * width, rhs.dtype)
    neighbours = np.empty(planes, np.intp)
    for field in range(len(rhs)):
        for front in range(start - stages * reach_y, stop + stages * reach_y):
            for stage in range(stages + 1):
                row = front - stage * reach_y
                if row < start - (stages - stage) * reach_y:
                    break
                y = row % ny
                here, in_field = y * nx, (field * ny + y) * nx
                target = (stage * depth + row % depth) * width + LANES
                weight = ((stage if from_zero else stage - 1) * weights.shape[1] + weight_rows[y]) * nx
                if stage == 0:
                    for x in range(0, nx, LANES):
                        count = nx - x
                        if from_zero:
                            step = load(weights, weight + x, count) * load(jacobi, here + x, count)
                            store(rings, target + x, LANES, step * load(rhs, in_field + x, count))
                        else:
                            store(rings, target + x, LANES, load(guess, in_field + x, count))
                else:
                    for plane in range(planes):
                        ring_row = (stage - 1) * depth + (row + offsets[plane, 0]) % depth
                        neighbours[plane] = ring_row * width + LANES + offsets[plane, 1]
                    for column in range(0, nx, LANES):
                        # The last pack steps back to end with the row, so only narrow grids need partial packs.
                        x, count = max(0, min(column, nx - LANES)), nx
                        value = load(rhs, in_field + x, count)
                        for plane in range(planes):
                            coefficient = load(coefficients, plane * ny * nx + here + x, count)
                            value -= load(rings, read(neighbours, plane) + x, LANES) * coefficient
                        if stage > solution_stage:
                            store(residual, in_field + x, count, value)
                        else:
                            step = load(weights, weight + x, count) * load(jacobi, here + x, count)
                            previous = load(rings, target - depth * width + x, LANES)
                            store(rings, target + x, LANES, previous + step * value)
                if stage == solution_stage and start <= row < stop:
                    for x in range(0, nx, LANES):
                        store(out, in_field + x, nx - x, load(rings, target + x, LANES))
                for ghost in range(LANES // 2):
                    rings[target - 1 - ghost] = rings[target + (-1 - ghost) % nx]
                    rings[target + nx + ghost] = rings[target + ghost % nx]
