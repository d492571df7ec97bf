"""From compressed rows to the planes of a stencil."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel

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
    plane_of_slot: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Add `factor` times each entry of a range of grid rows to its plane."""
    planes, ny, nx = coefficients.shape
    per_row = 1 / nx
    for y in range(start, stop):
        for x in range(nx):
            for plane in range(planes):
                coefficients[plane, y, x] = 0
            for entry in range(pointers[y * nx + x], pointers[y * nx + x + 1]):
                value = values[entry]
                plane = plane_of_slot[_slot(y, x, columns[entry], ny, nx, per_row)]
                coefficients[plane, y, x] += complex(factor * value.real, factor * value.imag)
