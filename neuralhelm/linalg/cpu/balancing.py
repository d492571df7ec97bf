"""Row scalings of a stencil. These run once on the host, wherever the solver runs afterwards.

Arrays are (row, nx), as for a stencil's kernels.
"""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, differ, load, store


@kernel
def _size(value: complex) -> float:
    return abs(value.real) + abs(value.imag)


@kernel
def is_in_range(factor: complex) -> bool:
    """Whether a row's factor leaves room to work in single precision."""
    return 1e-15 < _size(factor) < 1e15


@kernel
def mark_free(start: int, stop: int, coefficients: np.ndarray, centre: int, tolerance: float, free: np.ndarray) -> None:
    """Mark the nodes whose rows couple to a neighbour by more than `tolerance` times the diagonal."""
    planes, _, nx = coefficients.shape
    for y in range(start, stop):
        for x in range(nx):
            limit, coupled = tolerance * _size(coefficients[centre, y, x]), False
            for plane in range(planes):
                if plane != centre and _size(coefficients[plane, y, x]) > limit:
                    coupled = True
                    break
            free[y, x] = coupled


@kernel
def _across(factor: complex, there: complex, back: complex) -> complex:
    """The neighbour's factor that makes the two couplings equal, or zero if either is missing."""
    if there == 0 or back == 0:
        return 0j
    return factor if there == back else factor * (there / back)


@kernel
def propagate_factors(
    left: np.ndarray,
    right: np.ndarray,
    across: tuple[np.ndarray, ...],
    beside: np.ndarray,
    middle_row: int,
    free: np.ndarray,
    factors: np.ndarray,
) -> None:
    """Row factors under which each link of a spanning tree is the same both ways. `factors` starts as zeros.

    The tree grows from the centre, a run of nodes along x at a time, so it finds its way around obstacles.
    `across` are the links between rows, in opposite pairs, and `beside` is the row that each leads to, or -1.
    """
    ny, nx = free.shape
    runs = np.empty((ny * nx, 4), np.int32)
    for seed in range(-1, ny * nx):
        y, x = (middle_row, nx // 2) if seed < 0 else divmod(seed, nx) if factors.flat[seed] == 0 else (-1, -1)
        if y < 0 or not free[y, x]:
            continue
        coupling, links = right[y, x] + left[y, x], int(right[y, x] != 0) + int(left[y, x] != 0)
        for link in across:
            coupling, links = coupling + link[y, x], links + int(link[y, x] != 0)
        factors[y, x] = -links / coupling if coupling != 0 else 1
        runs[0, 0], runs[0, 1], count = y, x, 1
        _extend_run(runs[0], left, right, free, factors)
        while count:
            count -= 1
            y, origin, first, last = runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3]
            for way in range(len(across)):
                row, there, back = beside[y, way], across[way], across[way ^ 1]
                if row < 0:
                    continue
                for step in range(first - 1, last + 1):
                    x = origin if step < first else step
                    if factors[row, x] == 0 and free[row, x]:
                        factors[row, x] = _across(factors[y, x], there[y, x], back[row, x])
                        if factors[row, x] != 0:
                            runs[count, 0], runs[count, 1] = row, x
                            _extend_run(runs[count], left, right, free, factors)
                            count += 1


@kernel
def propagate_along_rows(
    start: int,
    stop: int,
    left: np.ndarray,
    right: np.ndarray,
    free: np.ndarray,
    middle: np.ndarray,
    factors: np.ndarray,
) -> bool:
    """Write some rows of factors from those of the `middle` column. Return whether that reached every node."""
    run, nx = np.empty(4, np.int32), free.shape[1]
    for y in range(start, stop):
        factors[y] = 0
        factors[y, nx // 2], run[0], run[1] = middle[y], y, nx // 2
        _extend_run(run, left, right, free, factors)
        if run[3] - run[2] < nx - 1:
            return False
    return True


@kernel
def _extend_run(run: np.ndarray, left: np.ndarray, right: np.ndarray, free: np.ndarray, factors: np.ndarray) -> None:
    """Scale outwards along x from node ``run[:2]``, and write the first and last column reached to ``run[2:]``."""
    y = run[0]
    for end, step in ((2, -1), (3, 1)):
        there, back = (left, right) if step < 0 else (right, left)
        x = np.intp(run[1])
        while 0 <= x + step < free.shape[1] and free[y, x + step] and factors[y, x + step] == 0:
            factors[y, x + step] = _across(factors[y, x], there[y, x], back[y, x + step])
            if factors[y, x + step] == 0:
                break
            x += step
        run[end] = x


@kernel
def scale_rows(
    start: int,
    stop: int,
    neighbour_rows: np.ndarray,
    steps: np.ndarray,
    opposite: np.ndarray,
    coefficients: np.ndarray,
    factors: np.ndarray,
    any_held: bool,
    out: np.ndarray,
) -> float:
    """Scale rows by `factors`, dropping the columns whose factor is zero, and return the largest relative asymmetry.

    `opposite` is the plane of each offset's negative, or -1. The asymmetry is infinite if a factor is out of range.
    """
    planes, ny, nx = coefficients.shape
    worst = 0.0
    for y in range(start, stop):
        for x in range(nx):
            if factors[y, x] != 0 and not is_in_range(factors[y, x]):
                worst = np.inf
        for plane in range(planes):
            row, step, other = neighbour_rows[y, plane], steps[plane], opposite[plane]
            for first in range(0, nx, LANES):
                # Whole packs, where nothing is held, nothing wraps, and nothing is asymmetric at all.
                if not any_held and other >= 0 and first + step >= 0 and first + max(step, 0) + LANES <= nx:
                    here, there = y * nx + first, row * nx + first + step
                    pack = load(factors, here, LANES) * load(coefficients, plane * ny * nx + here, LANES)
                    if other >= plane or not differ(
                        pack, load(factors, there, LANES) * load(coefficients, other * ny * nx + there, LANES)
                    ):
                        store(out, plane * ny * nx + here, LANES, pack)
                        continue
                column = (first + step) % nx
                for x in range(first, min(first + LANES, nx)):
                    value = factors[y, x] * coefficients[plane, y, x] if factors[row, column] != 0 else 0j
                    out[plane, y, x] = value
                    if other < plane:
                        mirrored = factors[row, column] * coefficients[other, row, column] if other >= 0 else 0j
                        gap, size = _size(value - mirrored), _size(value) + _size(mirrored)
                        if gap > worst * size and factors[y, x] != 0:
                            worst = gap / size
                    column = column + 1 if column + 1 < nx else 0
    return worst
