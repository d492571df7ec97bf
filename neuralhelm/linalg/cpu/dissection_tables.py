"""The index tables of a nested dissection. `neuralhelm.linalg.dissection.plan` says what they hold."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, read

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


def panel_length(cut: Any, size: Any) -> Any:
    """The entries on one side of the rows of a cut, each from its diagonal on."""
    return cut * size - cut * (cut - 1) // 2


@kernel
def row_at(i: int, size: int) -> int:
    """Entry (i, j) of a front is at ``row_at(i, size) + column_at(j, LANES)``."""
    tile = i & -LANES
    return tile * padded(size) - (tile * (tile + LANES) >> 1) + (i - tile) * LANES


@kernel
def column_at(j: int, depth: int) -> int:
    """In strips one pack wide and `depth` rows deep."""
    return (j & -LANES) * depth + (j & (LANES - 1))


@kernel
def entry_of(entries: tuple[np.ndarray, np.ndarray], plane: int, node: int) -> complex:
    """From `Entries.arrays`."""
    planes, row_factors = entries
    value = read(planes, plane * planes.shape[1] + node)
    return value * read(row_factors, node) if len(row_factors) else value


@kernel
def _locate(blocks: np.ndarray, kind: int, periods: np.ndarray, node: np.ndarray) -> int:
    """The place of a node in the front of a kind of box, or -1. `node` is wrapped around the box's periods."""
    for axis in range(len(node)):
        node[axis] = _wrap(node[axis], periods[kind, axis])
    before = 0
    for block in range(blocks.shape[1]):
        place, count, inside = 0, 1, True
        for axis in range(len(node)):
            step, size = node[axis] - blocks[kind, block, 0, axis], blocks[kind, block, 1, axis]
            place, count, inside = place * size + step, count * size, inside & (step >= 0) & (step < size)
        if inside:
            return before + place
        before += count
    return -1


@kernel
def _wrap(coordinate: int, period: int) -> int:
    return coordinate % period if period and not 0 <= coordinate < period else coordinate


@kernel
def _nodes_of(blocks: np.ndarray) -> np.ndarray:
    """The coordinates of the nodes of some blocks, in C order within each, as (place, axis)."""
    dimensions, counts = blocks.shape[2], np.ones(len(blocks), np.intp)
    for block in range(len(blocks)):
        for axis in range(dimensions):
            counts[block] *= blocks[block, 1, axis]
    nodes, place = np.empty((counts.sum(), dimensions), np.intp), 0
    for block in range(len(blocks)):
        for index in range(counts[block]):
            rest = index
            for axis in range(dimensions - 1, -1, -1):
                rest, step = divmod(rest, blocks[block, 1, axis])
                nodes[place, axis] = blocks[block, 0, axis] + step
            place += 1
    return nodes


@kernel
def fill_tables(
    shape: np.ndarray,
    offsets: np.ndarray,
    corners: np.ndarray,
    periods: np.ndarray,
    blocks: np.ndarray,
    cut_sizes: np.ndarray,
    children: np.ndarray,
    shifts: np.ndarray,
    nodes: np.ndarray,
    neighbours: np.ndarray,
    lifts: np.ndarray,
) -> None:
    """Fill the last three, one kind of box after another. Coordinates count from a box's first node."""
    node = cut_node = lift = 0
    target = np.empty(len(shape), np.intp)
    for kind in range(len(blocks)):
        front = _nodes_of(blocks[kind])
        for place in range(len(front)):
            index = 0
            for axis in range(len(shape)):
                corner = corners[kind, axis]
                index = index * shape[axis] + _wrap(corner + front[place, axis], shape[axis]) - corner
            nodes[node] = index
            node += 1
        for place in range(cut_sizes[kind]):
            for side in range(2):
                for plane in range(len(offsets)):
                    for axis in range(len(shape)):
                        target[axis] = front[place, axis] + (1 - 2 * side) * offsets[plane, axis]
                    neighbours[cut_node, side, plane] = _locate(blocks, kind, periods, target)
            cut_node += 1
        for which in range(2):
            if children[kind, which] >= 0:
                ring = _nodes_of(blocks[children[kind, which], 1:])
                for place in range(len(ring)):
                    for axis in range(len(shape)):
                        target[axis] = ring[place, axis] + shifts[kind, which, axis]
                    lifts[lift] = _locate(blocks, kind, periods, target)
                    lift += 1
