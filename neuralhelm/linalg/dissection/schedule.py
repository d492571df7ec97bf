"""The order in which CPU threads visit the boxes, and where in a shared workspace each box keeps its front.

Each thread takes whole subtrees and finishes one child before it starts the other, so small fronts never leave its
cache. The few boxes above the subtrees go level by level, unless they are large: those are left to `large`.
"""

from typing import NamedTuple

import numpy as np

from neuralhelm.linalg.cpu.dissection_tables import BOX, KIND, front_length, padded, panel_length
from neuralhelm.linalg.dissection.outline import Outline
from neuralhelm.linalg.dissection.plan import Plan, starts


class Stage(NamedTuple):
    """Independent runs of boxes, each `length` long and ending at one of `roots`."""

    roots: np.ndarray
    length: int
    entries: int


class _Slots:
    """Room for the fronts, of `sizes` for each kind, when the subtrees start at level `split`.

    A front is dead once its parent has read it, so odd and even levels take turns in two parts of the workspace. Each
    subtree has its own stretch of both, with room for two siblings at any level. If it is `alone`, it has
    a whole workspace to itself, in which the levels above have no room.
    """

    def __init__(self, outline: Outline, split: int, sizes: np.ndarray, alone: bool) -> None:
        self._outline, self._split, self._alone = outline, split, alone
        self._sizes = np.maximum.reduceat(sizes, [level.kinds.start for level in outline.levels]).tolist()
        self._firsts = [0] * len(outline.levels)
        self._strides, lengths = [0, 0], [0, 0]
        for depth, (level, size) in enumerate(zip(outline.levels, self._sizes, strict=True)):
            # At each higher level in the same part, an elder sibling may be waiting for its parent.
            self._firsts[depth] = sum(self._sizes[above] for above in range(depth - 2, split, -2))
            if depth >= split:
                end = self._firsts[depth] + (size if depth == split else 2 * size)
                self._strides[depth % 2] = max(self._strides[depth % 2], end)
            subtrees = 1 if alone else outline.levels[split].boxes
            length = (0 if alone else level.boxes * size) if depth < split else subtrees * self._strides[depth % 2]
            lengths[depth % 2] = max(lengths[depth % 2], length)
        self._odd_start, self.length = lengths[0], sum(lengths)

    def addresses(self, depth: int) -> np.ndarray:
        levels, size = self._outline.levels, self._sizes[depth]
        first, boxes, subtrees = depth % 2 * self._odd_start, levels[depth].boxes, levels[self._split].boxes
        if depth < self._split:
            return first + np.arange(boxes) * size
        within = self._firsts[depth] + (np.arange(boxes // subtrees) & (levels[depth - 1].children == 2)) * size
        stride = 0 if self._alone else self._strides[depth % 2]
        return (first + np.arange(subtrees)[:, None] * stride + within).ravel()


class Schedule:
    """`entries` counts one side of the factors; `fronts` and `vectors` are the workspaces for factoring and solving."""

    def __init__(self, outline: Outline, threads: int, large_levels: int) -> None:
        self.outline = outline
        self._split = large_levels or next(
            depth for depth, level in enumerate(outline.levels) if level.boxes >= threads or not level.children
        )
        self.fronts = _Slots(outline, self._split, front_length(outline.front_sizes), alone=large_levels > 0)
        self.vectors = _Slots(outline, self._split, padded(outline.front_sizes), alone=large_levels > 0)
        self._entries = panel_length(outline.cut_sizes, outline.front_sizes)
        first_small = outline.levels[large_levels].kinds.start
        self._entries[:first_small], self.largest_front = 0, int(outline.front_sizes[first_small:].max())
        self._subtree_entries, self._subtree_boxes = self._entries.copy(), [1]
        for level in reversed(outline.levels[:-1]):
            children = outline.children[level.kinds, : level.children]
            self._subtree_entries[level.kinds] += self._subtree_entries[children].sum(1)
            self._subtree_boxes.insert(0, 1 + level.children * self._subtree_boxes[0])
        self.entries, self.box_count = int(self._subtree_entries[0]), self._subtree_boxes[0]

    def tables(self, plan: Plan) -> tuple[np.ndarray, np.ndarray, list[Stage]]:
        """A `KIND` for each kind, a `BOX` for each box with children first, and the stages from the top down."""
        outline = self.outline
        kinds, boxes, stages = np.empty(len(self._entries), KIND), np.empty(self.box_count, BOX), []
        kinds["cut"], kinds["size"], kinds["first_node"] = outline.cut_sizes, outline.front_sizes, plan.first_node
        kinds["first_cut"], kinds["first_lift"] = plan.first_cut, plan.first_lift[:, 0]
        order = np.array([self.box_count - 1])
        for depth, (level, (kind, origin)) in enumerate(zip(outline.levels, outline.boxes(), strict=True)):
            boxes["kind"][order], boxes["origin"][order] = kind, origin
            boxes["front"][order], boxes["vector"][order] = self.fronts.addresses(depth), self.vectors.addresses(depth)
            if depth < self._split:
                stages.append(Stage(order, 1, int(self._entries[kind].sum())))
            elif depth == self._split:
                stages.append(Stage(order, self._subtree_boxes[depth], int(self._subtree_entries[kind].sum())))
            between = self._subtree_boxes[depth + 1] if level.children else 0
            kinds["children"][level.kinds], kinds["between_children"][level.kinds] = level.children, between
            order = (order[:, None] - 1 - between * np.arange(level.children)[::-1]).ravel()
        boxes["first_entry"] = starts(self._entries[boxes["kind"]])
        boxes["first_swap"] = starts(outline.cut_sizes[boxes["kind"]])
        return kinds, boxes, stages
