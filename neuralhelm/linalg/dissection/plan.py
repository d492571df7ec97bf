"""The index tables of a dissection, which depend on the shape of a stencil but not on its coefficients."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from neuralhelm.linalg.cpu.dissection_tables import fill_tables
from neuralhelm.linalg.dissection.geometry import CutAxis, dissect
from neuralhelm.linalg.stencil import Offset, Stencil

# A larger grid's plan takes megabytes, and little time beside its factors.
_LARGEST_CACHED = 2**19


class Level(NamedTuple):
    kinds: slice
    boxes: int
    children: int  # of each box; those of box i are at ``children * i`` and after in the next level


class Plan:
    """Tables for each kind of box, laid end to end; `first_node`, `first_cut` and `first_lift` say where each starts.

    Attributes
    ----------
    nodes : (place,)
        The flat grid index of each place in a front, counted from the box's origin.
    neighbours : (cut place, 2, plane)
        The place of the node one offset ahead of a cut node, then one offset behind; -1 if it is not in the front.
    lifts : (ring place,)
        The place in a box's front of each node in the rings of its children.
    """

    def __init__(self, axes: tuple[CutAxis, CutAxis], offsets: tuple[Offset, ...]) -> None:
        levels = dissect(axes)
        columns = zip(*itertools.chain(*levels), strict=True)
        corners, periods, rectangles, self.children, shifts = (np.array(column, np.intp) for column in columns)
        rectangles, shifts = rectangles.reshape(-1, 5, 4), shifts.reshape(-1, 2, 2)
        self.levels: list[Level] = []
        first, boxes = 0, 1
        for kinds in levels:
            children = sum(child >= 0 for child in kinds[0].children)
            self.levels.append(Level(slice(first, first + len(kinds)), boxes, children))
            first, boxes = first + len(kinds), boxes * children

        ny, nx = axes[0].size, axes[1].size
        self.size = ny * nx
        self.child_origins = shifts @ (nx, 1)
        areas = rectangles[..., 2] * rectangles[..., 3]
        self.cut_sizes, self.front_sizes = areas[:, 0], areas.sum(1)
        self.ring_sizes = self.front_sizes - self.cut_sizes
        lift_sizes = np.where(self.children >= 0, self.ring_sizes[self.children], 0)
        self.first_node, self.first_cut, self.first_lift = map(starts, (self.front_sizes, self.cut_sizes, lift_sizes))

        self.nodes = np.empty(self.front_sizes.sum(), np.intp)
        self.neighbours = np.empty((self.cut_sizes.sum(), 2, len(offsets)), np.int32)
        self.lifts = np.empty(lift_sizes.sum(), np.int32)
        shapes = corners, periods, rectangles, self.children, shifts
        fill_tables(ny, nx, np.array(offsets, np.intp), *shapes, self.nodes, self.neighbours, self.lifts)

    def boxes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each level, the kind of every box and the flat grid index of its origin."""
        boxes = [(np.zeros(1, np.intp), np.zeros(1, np.intp))]
        for level in self.levels[:-1]:
            kinds, origins = boxes[-1]
            children, shifts = (
                table[:, : level.children].take(kinds, 0) for table in (self.children, self.child_origins)
            )
            boxes.append((children.ravel(), (origins[:, None] + shifts).ravel()))
        return boxes


def starts(sizes: np.ndarray) -> np.ndarray:
    """Where each piece starts when pieces of these sizes are laid end to end."""
    return sizes.cumsum().reshape(sizes.shape) - sizes


def plan_for(stencil: Stencil) -> Plan:
    y, x = (CutAxis(stencil.grid_shape[axis], max(stencil.reach[axis], 1), stencil.periodic[axis]) for axis in (0, 1))
    return (_cached_plan if y.size * x.size <= _LARGEST_CACHED else Plan)((y, x), stencil.offsets)


_cached_plan = functools.lru_cache(maxsize=8)(Plan)
