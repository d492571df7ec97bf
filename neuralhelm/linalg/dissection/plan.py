"""The index tables of a dissection, which depend on the shape of a stencil but not on its coefficients."""

import functools

import numpy as np

from neuralhelm.linalg.cpu.dissection_tables import fill_tables
from neuralhelm.linalg.dissection.outline import Outline
from neuralhelm.linalg.stencil import Offset

# A larger grid's plan takes megabytes, and little time beside its factors.
_LARGEST_CACHED = 2**19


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

    def __init__(self, outline: Outline, offsets: tuple[Offset, ...]) -> None:
        sizes = outline.front_sizes, outline.cut_sizes, outline.lift_sizes
        self.first_node, self.first_cut, self.first_lift = map(starts, sizes)
        self.nodes = np.empty(outline.front_sizes.sum(), np.intp)
        self.neighbours = np.empty((outline.cut_sizes.sum(), 2, len(offsets)), np.int32)
        self.lifts = np.empty(outline.lift_sizes.sum(), np.int32)
        grid = np.array(outline.shape, np.intp), np.array(offsets, np.intp)
        kinds = outline.corners, outline.periods, outline.blocks, outline.cut_sizes, outline.children, outline.shifts
        fill_tables(*grid, *kinds, self.nodes, self.neighbours, self.lifts)


def plan_bytes(outline: Outline) -> int:
    """The most that a plan takes, whichever offsets the stencil has within its reach."""
    narrow = 2 * outline.most_offsets() * int(outline.cut_sizes.sum()) + int(outline.lift_sizes.sum())
    return int(outline.front_sizes.sum()) * np.intp().itemsize + narrow * np.int32().itemsize


def starts(sizes: np.ndarray) -> np.ndarray:
    """Where each piece starts when pieces of these sizes are laid end to end."""
    return sizes.cumsum().reshape(sizes.shape) - sizes


def plan_for(outline: Outline, offsets: tuple[Offset, ...]) -> Plan:
    return (_cached_plan if outline.size <= _LARGEST_CACHED else Plan)(outline, offsets)


_cached_plan = functools.lru_cache(maxsize=8)(Plan)
