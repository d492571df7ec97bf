"""Cutting a grid into boxes of nodes that are small enough for the cache, and reading arrays on them."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from neuralhelm.linalg.stencil import Shape

Box = tuple[range, ...]


def as_slices(box: Box, origin: Sequence[int] | None = None) -> tuple[slice, ...]:
    """The box within an array that starts at the node `origin`, or else at the grid's first."""
    firsts = origin or [0] * len(box)
    return tuple(slice(nodes.start - first, nodes.stop - first) for nodes, first in zip(box, firsts, strict=True))


def around(inner: Box, outer: Box) -> list[Box]:
    """Boxes that fill the rest of `outer`."""
    return [
        (*inner[:dim], rest, *outer[dim + 1 :])
        for dim, (own, whole) in enumerate(zip(inner, outer, strict=True))
        for rest in (range(whole.start, own.start), range(own.stop, whole.stop))
        if rest
    ]


def tiles(box: Box, most_nodes: int) -> Iterator[Box]:
    """Boxes of about `most_nodes` that fill `box`. They keep its last axis whole, since long rows are quickest."""
    cuts, room = {len(box) - 1: [box[-1]]}, most_nodes / len(box[-1])
    for done, dim in enumerate(sorted(range(len(box) - 1), key=lambda dim: len(box[dim]))):
        nodes, side = box[dim], math.ceil(room ** (1 / (len(box) - 1 - done)))
        side = math.ceil(len(nodes) / math.ceil(len(nodes) / side))
        cuts[dim], room = [nodes[first : first + side] for first in range(0, len(nodes), side)], room / side
    return itertools.product(*(cuts[dim] for dim in range(len(box))))


def cover(starts: np.ndarray, stops: np.ndarray, shape: Shape, most_nodes: int) -> list[tuple[Box, np.ndarray]]:
    """Disjoint boxes of at most `most_nodes` that cover some spans, each with the indices of the spans that it meets.

    `starts` and `stops` have shape (span, axis).
    """
    found, waiting = [], [(np.zeros(len(shape), int), np.array(shape), np.arange(len(starts)))]
    while waiting:
        low, high, spans = waiting.pop()
        first, last = np.maximum(starts[spans], low), np.minimum(stops[spans], high)
        if not (meets := (first < last).all(1)).any():
            continue
        low, high, spans = first[meets].min(0), last[meets].max(0), spans[meets]
        if math.prod((high - low).tolist()) <= most_nodes:
            found.append((tuple(map(range, low, high)), spans))
        else:
            is_cut, middle = np.arange(len(shape)) == (high - low).argmax(), (low + high) // 2
            waiting += [(np.where(is_cut, middle, low), high, spans), (low, np.where(is_cut, middle, high), spans)]
    return found


class Selection:
    """Some nodes along each of an array's last axes, which may repeat or wrap around. They all lie in `region`."""

    def __init__(self, nodes: Sequence[np.ndarray]) -> None:
        self.region = tuple(slice(int(each.min()), int(each.max()) + 1) for each in nodes)
        self._scattered = {
            dim - len(nodes): each - each.min() for dim, each in enumerate(nodes) if (np.diff(each) != 1).any()
        }

    def pick(self, values: torch.Tensor) -> torch.Tensor:
        """The nodes' values, given those of `region`."""
        for dim, nodes in self._scattered.items():
            places = torch.from_numpy(nodes)
            # Along the last axis, gather is several times quicker.
            values = (
                values.gather(dim, places.expand(*values.shape[:-1], -1))
                if dim == -1
                else values.index_select(dim, places)
            )
        return values
