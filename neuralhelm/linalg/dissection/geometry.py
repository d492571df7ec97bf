"""How a grid is cut into boxes, and those into smaller ones.

A box is eliminated through its *front*: its *cut*, the separator between its children (in a leaf, all of it), followed
by its *ring*, the nodes around it, which belong to the cuts of larger boxes. All boxes of a level are cut along one
axis. They differ only by a node in size and in the edges of the grid they touch, so a level has at most 16 *kinds*.
"""

from typing import NamedTuple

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


class BoxKind(NamedTuple):
    """A shape of box. All pairs are (y, x), and count from the box's first node."""

    corner: tuple[int, int]  # where in the grid such a box could be
    period: tuple[int, int]
    rectangles: tuple[int, ...]  # (y, x, height, width) of the cut, then of the four sides of the ring
    children: tuple[int, ...]  # two kinds, with -1 for none
    shifts: tuple[int, ...]  # (y, x) of each child


def dissect(axes: tuple[CutAxis, CutAxis]) -> list[list[BoxKind]]:
    """The kinds of each level, from the whole grid down. They are numbered in this order."""
    levels: list[list[BoxKind]] = []
    boxes, count = [(axes[0].whole(), axes[1].whole())], 0
    while boxes:
        count += len(boxes)
        along = _axis_to_cut(axes, boxes)
        cuts = {} if along is None else {span: axes[along].cut(span) for span in {box[along] for box in boxes}}
        numbers: dict[tuple[Span, Span], int] = {}
        levels.append([])
        for y, x in boxes:
            separator, children, shifts = (0, 0, y.size, x.size), [-1, -1], [0, 0, 0, 0]
            if along is not None:
                start, size, parts = cuts[x if along else y]
                separator = (0, start, y.size, size) if along else (start, 0, size, x.size)
                for which, (shift, part) in enumerate(parts):
                    children[which] = numbers.setdefault((y, part) if along else (part, x), count + len(numbers))
                    shifts[2 * which + along] = shift
            rectangles = separator + _ring(y, x)
            levels[-1].append(BoxKind((y.start, x.start), (y.period, x.period), rectangles, (*children,), (*shifts,)))
        boxes = list(numbers)
    return levels


def _axis_to_cut(axes: tuple[CutAxis, CutAxis], boxes: list[tuple[Span, Span]]) -> int | None:
    """The longer axis, or None for leaves."""
    if max(y.size * x.size for y, x in boxes) <= _LEAF_NODES:
        return None
    shortest = [min(spans, key=lambda span: span.size) for spans in zip(*boxes, strict=True)]
    possible = [along for along in (0, 1) if axes[along].can_cut(shortest[along])]
    return max(possible, key=lambda along: axes[along].length(shortest[along]), default=None)


def _ring(y: Span, x: Span) -> tuple[int, ...]:
    width = x.before + x.size + x.after
    top, bottom = (-y.before, -x.before, y.before, width), (y.size, -x.before, y.after, width)
    left, right = (0, -x.before, y.size, x.before), (0, x.size, y.size, x.after)
    return top + left + right + bottom
