"""From compressed rows to the planes of a stencil. Grids are (nz, ny, nx) here, with nz = 1 in two dimensions."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import read, write

MAX_REACH = 4
SPAN = 2 * MAX_REACH + 1
TOO_FAR = SPAN**3
# How a slot is used: only by couplings that reach around an edge, or by others too.
WRAPPED, DIRECT = 1, 2

Triple = tuple[int, int, int]


@kernel
def _place(node: int, shape: Triple) -> Triple:
    """By multiplying, which is quicker than dividing integers."""
    _, ny, nx = shape
    row = int((node + 0.5) * (1 / nx))
    z = int((row + 0.5) * (1 / ny))
    return z, row - z * ny, node - row * nx


@kernel
def _short_way(step: int, size: int) -> int:
    return step if 2 * abs(step) <= size else step - size if step > 0 else step + size


@kernel
def _slot_of(dz: int, dy: int, dx: int) -> int:
    """The place of an offset in the window of `SPAN` nodes a side."""
    if max(abs(dz), abs(dy), abs(dx)) > MAX_REACH:
        return TOO_FAR
    return ((dz + MAX_REACH) * SPAN + dy + MAX_REACH) * SPAN + dx + MAX_REACH


@kernel
def _slot(here: Triple, column: int, shape: Triple) -> int:
    """That of the neighbour `column` of a node, the short way round."""
    z, y, x = _place(column, shape)
    return _slot_of(
        _short_way(z - here[0], shape[0]), _short_way(y - here[1], shape[1]), _short_way(x - here[2], shape[2])
    )


@kernel
def find_slots(step: int, shape: Triple, pointers: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How each place of the window, and `TOO_FAR`, is used by the non-zeros of every `step`-th node, if at all."""
    used = np.zeros(TOO_FAR + 1, np.uint8)
    for node in range(0, len(pointers) - 1, step):
        here = _place(node, shape)
        for entry in range(pointers[node], pointers[node + 1]):
            slot = _slot(here, np.intp(columns[entry]), shape)
            if used[slot] != DIRECT and values[entry] != 0:
                z, y, x = _place(np.intp(columns[entry]), shape)
                used[slot] = DIRECT if slot == _slot_of(z - here[0], y - here[1], x - here[2]) else WRAPPED
                if slot == TOO_FAR:
                    return used
    return used


@kernel
def are_near(
    step: int, shapes: np.ndarray, pointers: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """For each row of `shapes`, whether every `step`-th node has all its neighbours within the window."""
    result = np.empty(len(shapes), np.bool_)
    for each in range(len(shapes)):
        shape = shapes[each, 0], shapes[each, 1], shapes[each, 2]
        result[each] = not find_slots(step, shape, pointers, columns, values)[TOO_FAR]
    return result


@kernel
def fill_planes(
    start: int,
    stop: int,
    shape: Triple,
    pointers: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    factor: float,
    offsets: np.ndarray,
    coefficients: np.ndarray,
    first_row: int,
) -> bool:
    """Write `factor` times a range of grid rows to planes that begin with `first_row`.

    Return whether every non-zero had a plane.
    """
    (planes, rows, nx), ny = coefficients.shape, shape[1]
    plane_of_slot, steps, reach_y, reach_x = np.full(TOO_FAR + 1, -1), np.empty(planes, np.intp), 0, 0
    for plane in range(planes):
        dz, dy, dx = offsets[plane, 0], offsets[plane, 1], offsets[plane, 2]
        plane_of_slot[_slot_of(dz, dy, dx)], steps[plane] = plane, (dz * ny + dy) * nx + dx
        reach_y, reach_x = max(reach_y, abs(dy)), max(reach_x, abs(dx))
    for row in range(start, stop):
        (z, y), target = divmod(row, ny), row - first_row
        for x in range(nx):
            node = row * nx + x
            first, last = np.intp(read(pointers, node)), np.intp(read(pointers, node + 1))
            # Nearly every row has each neighbour once, in order, and none around an edge.
            is_plain = last - first == planes and reach_x <= x < nx - reach_x and reach_y <= y < ny - reach_y
            if is_plain:
                for plane in range(planes):
                    is_plain &= read(columns, first + plane) - node == read(steps, plane)
                    write(coefficients, (plane * rows + target) * nx + x, _times(factor, read(values, first + plane)))
            if not is_plain:
                # Nearly all others only lack some neighbours.
                entry = first
                for plane in range(planes):
                    value, dy, dx = 0j, read(offsets, 3 * plane + 1), read(offsets, 3 * plane + 2)
                    is_next = entry < last and read(columns, entry) - node == read(steps, plane)
                    if is_next and 0 <= y + dy < ny and 0 <= x + dx < nx:
                        value, entry = _times(factor, read(values, entry)), entry + 1
                    write(coefficients, (plane * rows + target) * nx + x, value)
                for other in range(entry, last):
                    if values[other] != 0:
                        plane = plane_of_slot[_slot((z, y, x), np.intp(columns[other]), shape)]
                        if plane < 0:
                            return False
                        coefficients[plane, target, x] += _times(factor, values[other])
    return True


@kernel
def _times(factor: float, value: complex) -> complex:
    return complex(factor * value.real, factor * value.imag)
