"""How a grid is cut into boxes, and those into smaller ones.

A box is eliminated through its *front*: its *cut*, the separator between its children (in a leaf, all of it), followed
by its *ring*, the nodes around it, which belong to the cuts of larger boxes. All boxes of a level are cut along one
axis. They differ only by a node in size and in the edges of the grid they touch, so a level has few *kinds*: at most
16 in two dimensions, and 64 in three.
"""

import math
from typing import NamedTuple

import numpy as np

# Smaller leaves save a little storage, but cost more in overhead than they save in arithmetic.
_LEAF_NODES = 12


class Span(NamedTuple):
    """What a kind of box covers of one axis, and the thickness of its ring at either end."""

    start: int
    size: int
    before: int
    after: int
    period: int  # not zero while the span is a whole periodic axis, whose ends meet


class Cut(NamedTuple):
    """A separator within a span, and the spans it leaves with where they start."""

    start: int
    size: int
    children: tuple[tuple[int, Span], ...]


class CutAxis(NamedTuple):
    size: int
    reach: int
    periodic: bool

    def whole(self) -> Span:
        return Span(0, self.size, 0, 0, self.size * self.periodic)

    def can_cut(self, span: Span) -> bool:
        return span.size >= self.reach + 2

    def length(self, span: Span) -> float:
        """In separators. A loop counts half, since it takes two cuts to halve it."""
        return span.size / self.reach / (2 if span.period else 1)

    def cut(self, span: Span) -> Cut:
        reach = self.reach
        rest = span.size - reach
        if span.period:
            # The opened loop has the separator at both ends, as two parts of its ring that the parent adds up.
            return Cut(rest, reach, ((0, Span(0, rest, reach, reach, 0)),))
        low, high = rest // 2, rest - rest // 2
        # Spans that touch neither edge all claim the same start, which makes them one kind.
        first = Span(min(span.start, reach), low, span.before, reach, 0)
        second = Span(reach if span.after else self.size - high, high, reach, span.after, 0)
        return Cut(low, reach, ((0, first), (low + reach, second)))


Box = tuple[Span, ...]


class BoxKind(NamedTuple):
    """A shape of box, and how it is cut. A leaf's cut is the whole of its first axis."""

    spans: Box
    along: int
    cut: Cut
    children: tuple[int, ...]  # two kinds, with -1 for none


def dissect(axes: tuple[CutAxis, ...]) -> list[list[BoxKind]]:
    """The kinds of each level, from the whole grid down. They are numbered in this order."""
    levels: list[list[BoxKind]] = []
    boxes, count = [tuple(axis.whole() for axis in axes)], 0
    while True:
        count += len(boxes)
        along = _axis_to_cut(axes, boxes)
        if along is None:
            return [*levels, [BoxKind(box, 0, Cut(0, box[0].size, ()), (-1, -1)) for box in boxes]]
        cuts = {span: axes[along].cut(span) for span in {box[along] for box in boxes}}
        numbers: dict[Box, int] = {}
        levels.append([])
        for box in boxes:
            cut, children = cuts[box[along]], [-1, -1]
            for which, (_, part) in enumerate(cut.children):
                children[which] = numbers.setdefault((*box[:along], part, *box[along + 1 :]), count + len(numbers))
            levels[-1].append(BoxKind(box, along, cut, (*children,)))
        boxes = list(numbers)


def _axis_to_cut(axes: tuple[CutAxis, ...], boxes: list[Box]) -> int | None:
    """The longest axis, or None for leaves."""
    spans = [sorted(set(each), key=lambda span: span.size) for each in zip(*boxes, strict=True)]
    if math.prod(each[-1].size for each in spans) <= _LEAF_NODES:
        return None
    possible = [along for along, axis in enumerate(axes) if axis.can_cut(spans[along][0])]
    return max(possible, key=lambda along: axes[along].length(spans[along][0]), default=None)


def blocks_of(kinds: list[BoxKind]) -> np.ndarray:
    """The blocks of nodes that make up each front, as (kind, block, first node or size, axis).

    The cut comes first, then the ring's side before each axis, then those after in reverse. A side is as wide as the
    ring along the later axes. Nodes count from the box's first.
    """
    spans = np.array([number for kind in kinds for span in kind.spans for number in span], np.intp)
    _, size, before, after, _ = np.moveaxis(spans.reshape(len(kinds), -1, len(Span._fields)), 2, 0)
    dimensions = size.shape[1]
    blocks = np.zeros((len(kinds), 1 + 2 * dimensions, 2, dimensions), np.intp)
    blocks[:, :, 1] = size[:, None]
    blocks[np.arange(len(kinds)), 0, :, [kind.along for kind in kinds]] = [kind.cut[:2] for kind in kinds]
    for axis in range(dimensions):
        later = slice(axis + 1, None)
        for side, first, thickness in ((1 + axis, -before, before), (-1 - axis, size, after)):
            blocks[:, side, 0, axis], blocks[:, side, 1, axis] = first[:, axis], thickness[:, axis]
            blocks[:, side, 0, later], blocks[:, side, 1, later] = -before[:, later], (before + size + after)[:, later]
    return blocks
