"""From compressed rows to the planes of a stencil."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import read, write

MAX_REACH = 4
SPAN = 2 * MAX_REACH + 1
TOO_FAR = SPAN * SPAN


@kernel
def _slot(y: int, x: int, column: int, ny: int, nx: int, per_row: float) -> int:
    """The place of node (y, x)'s neighbour `column` in the SPAN x SPAN window, the short way round."""
    row = int((column + 0.5) * per_row)
    dy, dx = row - y, column - row * nx - x
    if 2 * abs(dy) > ny:
        dy += -ny if dy > 0 else ny
    if 2 * abs(dx) > nx:
        dx += -nx if dx > 0 else nx
    return TOO_FAR if max(abs(dy), abs(dx)) > MAX_REACH else (dy + MAX_REACH) * SPAN + dx + MAX_REACH


@kernel
def find_slots(
    start: int, stop: int, step: int, ny: int, nx: int, pointers: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Which places of the window, or `TOO_FAR`, hold a non-zero in every `step`-th node of a range."""
    used, per_row = np.zeros(TOO_FAR + 1, np.bool_), 1 / nx
    for node in range(start, stop, step):
        y = int((node + 0.5) * per_row)
        for entry in range(pointers[node], pointers[node + 1]):
            slot = _slot(y, node - y * nx, columns[entry], ny, nx, per_row)
            if not used[slot] and values[entry] != 0:
                used[slot] = True
                if slot == TOO_FAR:
                    return used
    return used


@kernel
def fill_planes(
    start: int,
    stop: int,
    pointers: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    factor: float,
    offsets: np.ndarray,
    coefficients: np.ndarray,
) -> bool:
    """Write `factor` times a range of grid rows to their planes. Return whether every non-zero had one."""
    planes, ny, nx = coefficients.shape
    plane_of_slot, steps = np.full(TOO_FAR + 1, -1), np.empty(planes, np.intp)
    for plane in range(planes):
        plane_of_slot[(offsets[plane, 0] + MAX_REACH) * SPAN + offsets[plane, 1] + MAX_REACH] = plane
        steps[plane] = offsets[plane, 0] * nx + offsets[plane, 1]
    for y in range(start, stop):
        for x in range(nx):
            node = y * nx + x
            first, last = np.intp(read(pointers, node)), np.intp(read(pointers, node + 1))
            # Nearly every row has each neighbour once, in order, and none around an edge.
            is_plain = last - first == planes and MAX_REACH <= x < nx - MAX_REACH
            if is_plain:
                for plane in range(planes):
                    is_plain &= read(columns, first + plane) - node == read(steps, plane)
                    write(coefficients, plane * ny * nx + node, _times(factor, read(values, first + plane)))
            if not is_plain:
                coefficients[:, y, x] = 0
                for entry in range(first, last):
                    if values[entry] != 0:
                        plane = plane_of_slot[_slot(y, x, columns[entry], ny, nx, 1 / nx)]
                        if plane < 0:
                            return False
                        coefficients[plane, y, x] += _times(factor, values[entry])
    return True


@kernel
def _times(factor: float, value: complex) -> complex:
    return complex(factor * value.real, factor * value.imag)
