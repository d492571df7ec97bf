"""The sizes of a dissection's fronts. They follow from the grid's shape in milliseconds, however large it is."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuralhelm.linalg.dissection.geometry import CutAxis, blocks_of, dissect


class Level(NamedTuple):
    kinds: slice
    boxes: int
    children: int  # of each box; those of box i are at ``children * i`` and after in the next level


class Outline:
    """The levels, from the whole grid down, and arrays with a row for each kind of box.

    Attributes
    ----------
    corners, periods : (kind, axis)
        Where in the grid such a box could be, and its length along the axes on which its ends meet.
    children, shifts : (kind, 2) and (kind, 2, axis)
        The kind of each child or -1, and where it starts in the box.
    counts : (kind,)
        How many boxes are of each kind.
    """

    def __init__(self, axes: tuple[CutAxis, ...]) -> None:
        self.axes, self.shape = axes, tuple(axis.size for axis in axes)
        self.size = math.prod(self.shape)
        levels = dissect(axes)
        kinds = list(itertools.chain(*levels))
        self.blocks = blocks_of(kinds)
        self.corners = np.array([[span.start for span in kind.spans] for kind in kinds], np.intp)
        self.periods = np.array([[span.period for span in kind.spans] for kind in kinds], np.intp)
        self.children = np.array([kind.children for kind in kinds], np.intp)
        self.shifts = np.zeros((len(kinds), 2, len(axes)), np.intp)
        counts = [1] + [0] * (len(kinds) - 1)
        for number, kind in enumerate(kinds):
            for which, (shift, _) in enumerate(kind.cut.children):
                self.shifts[number, which, kind.along] = shift
                counts[kind.children[which]] += counts[number]
        self.counts = np.array(counts, float)

        self.levels: list[Level] = []
        first, boxes = 0, 1
        for level in levels:
            children = len(level[0].cut.children)
            self.levels.append(Level(slice(first, first + len(level)), boxes, children))
            first, boxes = first + len(level), boxes * children

        volumes = self.blocks[:, :, 1].prod(2)
        self.cut_sizes, self.front_sizes = volumes[:, 0].copy(), volumes.sum(1)
        self.ring_sizes = self.front_sizes - self.cut_sizes
        self.lift_sizes = np.where(self.children >= 0, self.ring_sizes[self.children], 0)

    def boxes(self, levels: int | None = None) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each level, or the first `levels`, the kind of every box and the flat grid index of its origin."""
        child_origins = self.shifts @ [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        boxes: list[tuple[np.ndarray, np.ndarray]] = [(np.zeros(1, np.intp), np.zeros(1, np.intp))]
        for level in self.levels[:levels][:-1]:
            kinds, origins = boxes[-1]
            children, shifts = (table[:, : level.children].take(kinds, 0) for table in (self.children, child_origins))
            boxes.append((children.ravel(), (origins[:, None] + shifts).ravel()))
        return boxes

    def multiplications(self) -> np.ndarray:
        """What eliminating the cut of each kind of box takes, for a symmetric matrix."""
        return (self.front_sizes.astype(float) ** 3 - self.ring_sizes.astype(float) ** 3) / 6

    def most_offsets(self) -> int:
        """How many offsets a stencil of this reach can have."""
        return math.prod(2 * axis.reach + 1 for axis in self.axes)


def outline_for(grid_shape: Sequence[int], reach: Sequence[int], periodic: Sequence[bool]) -> Outline:
    axes = zip(grid_shape, reach, periodic, strict=True)
    return _cached_outline(tuple(CutAxis(int(size), max(int(steps), 1), bool(wraps)) for size, steps, wraps in axes))


_cached_outline = functools.lru_cache(maxsize=32)(Outline)
