"""The index tables of a nested dissection. `neuralhelm.linalg.dissection.plan` says what they hold."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES

# `size` counts the places of a front and `cut` those of its cut. The `first_` fields are starts in the plan's tables.
KIND = np.dtype(
    [
        (name, np.intp)
        for name in ("cut", "size", "first_node", "first_cut", "first_lift", "children", "between_children")
    ]
)
# `front` and `vector` are addresses in the workspaces for factoring and for solving.
BOX = np.dtype([(name, np.intp) for name in ("kind", "origin", "front", "vector", "first_entry", "first_swap")])


@register_jitable
def child_of(index: int, kind: Any, which: int) -> int:
    """Where a child of box `index` is in the table of boxes."""
    return index - 1 - (kind.children - 1 - which) * kind.between_children


@register_jitable
def padded(size: Any) -> Any:
    """Rounded up to whole packs."""
    return (size + LANES - 1) & -LANES


@register_jitable
def front_length(size: Any) -> Any:
    """The room for the upper triangle of a front, in square tiles one pack wide."""
    return padded(size) * (padded(size) + LANES) // 2


@kernel
def _locate(rectangles: np.ndarray, kind: int, y: int, x: int) -> int:
    """The place of a node in the front of a kind of box, or -1."""
    before = 0
    for part in range(rectangles.shape[1]):
        down, across = y - rectangles[kind, part, 0], x - rectangles[kind, part, 1]
        height, width = rectangles[kind, part, 2], rectangles[kind, part, 3]
        if 0 <= down < height and 0 <= across < width:
            return before + down * width + across
        before += height * width
    return -1


@kernel
def _wrap(coordinate: int, period: int) -> int:
    return coordinate % period if period and not 0 <= coordinate < period else coordinate


@kernel
def fill_tables(
    ny: int,
    nx: int,
    offsets: np.ndarray,
    corners: np.ndarray,
    periods: np.ndarray,
    rectangles: np.ndarray,
    children: np.ndarray,
    shifts: np.ndarray,
    nodes: np.ndarray,
    neighbours: np.ndarray,
    lifts: np.ndarray,
) -> None:
    """Fill the last three, one kind of box after another. Coordinates count from a box's first node."""
    node = cut_node = lift = 0
    for kind in range(len(rectangles)):
        top, left, period_y, period_x = corners[kind, 0], corners[kind, 1], periods[kind, 0], periods[kind, 1]
        for part in range(rectangles.shape[1]):
            first_y, first_x = rectangles[kind, part, 0], rectangles[kind, part, 1]
            for y in range(first_y, first_y + rectangles[kind, part, 2]):
                for x in range(first_x, first_x + rectangles[kind, part, 3]):
                    nodes[node] = (_wrap(top + y, ny) - top) * nx + _wrap(left + x, nx) - left
                    node += 1
                    if part == 0:
                        for side in range(2):
                            for plane in range(len(offsets)):
                                to_y = _wrap(y + (1 - 2 * side) * offsets[plane, 0], period_y)
                                to_x = _wrap(x + (1 - 2 * side) * offsets[plane, 1], period_x)
                                neighbours[cut_node, side, plane] = _locate(rectangles, kind, to_y, to_x)
                        cut_node += 1
        for which in range(2):
            child = children[kind, which]
            for part in range(1, rectangles.shape[1] if child >= 0 else 0):
                first_y = rectangles[child, part, 0] + shifts[kind, which, 0]
                first_x = rectangles[child, part, 1] + shifts[kind, which, 1]
                for y in range(first_y, first_y + rectangles[child, part, 2]):
                    for x in range(first_x, first_x + rectangles[child, part, 3]):
                        lifts[lift] = _locate(rectangles, kind, _wrap(y, period_y), _wrap(x, period_x))
                        lift += 1
