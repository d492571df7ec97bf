"""The top of a dissection on a CPU, where fronts are large enough for BLAS and for all threads to share one.

A large front's Schur complement is never stored. Each tile of it is added straight to the slabs of the boxes above, so
that factoring takes little more memory than the factors do.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from neuralhelm.linalg.cpu.dissection_slabs import add_stencil, add_tile, collect, distribute
from neuralhelm.linalg.cpu.dissection_tables import panel_length
from neuralhelm.linalg.dissection.entries import Entries
from neuralhelm.linalg.dissection.outline import Outline
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.plan import Plan, starts
from neuralhelm.linalg.dissection.products import serial_products, share
from neuralhelm.linalg.dissection.slabs import Slabs, column_ranges
from neuralhelm.linalg.dissection.small import SmallBoxes
from neuralhelm.linalg.dissection.tree import Branch, grow_tree
from neuralhelm.support.memory import empty

# The multiplications in an average box from which a level is large. On a plane, BLAS is quicker from there on. In a
# volume it starts sooner, since the kernels would hold whole fronts, which there are nearly as large as the factors.
_LARGE_IN_A_PLANE, _LARGE_IN_A_VOLUME = 1e9, 3e7
# Tall tiles reuse more of what they read, but compute more below the diagonal.
_SHORTEST_TILE, _TALLEST_TILE, _TILES_DOWN_A_RING = 96, 256, 12
# The multiplications in one front's solve that make up for BLAS's threads spinning on afterwards.
_WORK_FOR_THREADS = 3e7
_SMALL_BOXES_PER_THREAD = 2
# Tiles, and BLAS's own copies of its operands.
_BYTES_PER_THREAD = 16 * 2**20
_DOUBLE = torch.complex128


def count_large_levels(outline: Outline) -> int:
    """All down to the last whose boxes are large. The leaves never count."""
    work = outline.counts * outline.multiplications()
    least = _LARGE_IN_A_VOLUME if sum(size > 1 for size in outline.shape) > 2 else _LARGE_IN_A_PLANE
    large = [work[level.kinds].sum() >= least * level.boxes for level in outline.levels[:-1]]
    return max((depth + 1 for depth, is_large in enumerate(large) if is_large), default=0)


def large_bytes(outline: Outline, depth: int, sides: int, dtype: torch.dtype, workspace: int) -> tuple[int, int]:
    """What `LargeBoxes` stores, and what more it takes for a time if a small box's `workspace` has that many bytes."""
    small, threads = outline.levels[depth].kinds, torch.get_num_threads()
    lengths = sides * panel_length(outline.cut_sizes[: small.start], outline.front_sizes[: small.start])
    indices = (outline.counts * outline.front_sizes)[: small.stop].sum() * 5 * np.intp().itemsize
    stored = int(outline.counts[: small.start] @ lengths * dtype.itemsize + indices)
    updates = _SMALL_BOXES_PER_THREAD * sides * int(outline.ring_sizes[small].max()) ** 2 * _DOUBLE.itemsize
    working = min(threads, outline.levels[depth].boxes) * (workspace + updates) + threads * _BYTES_PER_THREAD
    if dtype != _DOUBLE:
        working += sum(int(lengths[level.kinds].max()) for level in outline.levels[:depth]) * _DOUBLE.itemsize
    return stored, working


class LargeBoxes:
    """One step for the whole dissection: the first `depth` levels, which call on `small` for what lies below them."""

    def __init__(self, outline: Outline, plan: Plan, depth: int, small: SmallBoxes) -> None:
        self._plan, self._small, self._levels = plan, small, grow_tree(outline, plan, depth)
        boxes = [box for level in self._levels[:-1] for box in level]
        lengths = np.array([small.sides * panel_length(box.cut, len(box.nodes)) for box in boxes])
        panels = np.split(empty((lengths.sum(),), small.dtype).numpy(), starts(lengths)[1:])
        self._panels, self._slabs = dict(zip(boxes, panels, strict=True)), dict[Branch, Slabs]()

    def eliminate(self, entries: Entries, updates: None, limits: PivotLimits) -> None:
        self._eliminate(self._levels[0][0], [], entries, self._small_updates(entries, limits), limits)

    def forward(self, x: torch.Tensor, rings: None, transposed: bool) -> None:
        fields, (top, shared) = x.numpy(), self._split()
        done = dict(zip(shared, share(lambda box: self._forward_all(box, fields, transposed), shared), strict=True))
        for box in reversed(top):
            with self._threads_for(box, fields):
                done[box] = self._forward(box, fields, [done.pop(child) for child in box.children], transposed)

    def backward(self, x: torch.Tensor, rings: None, transposed: bool) -> None:
        fields, (top, shared) = x.numpy(), self._split()
        for box in top:
            with self._threads_for(box, fields):
                self._backward(box, fields, transposed)
        share(lambda box: self._backward_all(box, fields, transposed), shared)

    def _small_updates(self, entries: Entries, limits: PivotLimits) -> Iterator[np.ndarray]:
        """The Schur complement of each small box in turn, made a few at a time."""
        boxes, batch = self._levels[-1], _SMALL_BOXES_PER_THREAD * torch.get_num_threads()
        for first in range(0, len(boxes), batch):
            yield from share(lambda box: self._small.update(box, entries, limits), boxes[first : first + batch])

    def _eliminate(
        self, box: Branch, above: list[Branch], entries: Entries, updates: Iterator[np.ndarray], limits: PivotLimits
    ) -> None:
        owners = list(box.owners(above))
        if not box.children:
            ring = slice(0, len(box.in_parent))
            for side, update in enumerate(next(updates)):
                self._pass_up(owners, side, ring, ring, update)
            return
        panel = self._panels[box]
        working = panel if panel.dtype == np.complex128 else np.empty(len(panel), np.complex128)
        slabs = self._slabs[box] = Slabs(box.cut, len(box.nodes), self._small.sides, working)
        share(lambda part: part.fill(0), np.array_split(slabs.panel, torch.get_num_threads()))
        neighbours = self._plan.neighbours[self._plan.first_cut[box.kind] :][: box.cut]
        add_stencil(slabs.panel, slabs.layout, box.nodes, box.places(), neighbours, entries.arrays())
        for child in box.children:
            self._eliminate(child, [*above, box], entries, updates, limits)
        slabs.factor(limits)

        def pass_up(task: tuple[int, slice, slice]) -> None:
            side, *ranges = task
            rows, columns = (slice(box.cut + each.start, box.cut + each.stop) for each in ranges)
            self._pass_up(owners, side, ranges[0], ranges[1], slabs.update(side, rows, columns))

        share(pass_up, [(side, *tile) for tile in _tiles(len(box.in_parent)) for side in range(slabs.sides)])
        if working is not panel:
            slabs.move_to(panel)

    def _pass_up(
        self, owners: list[tuple[Branch, slice, np.ndarray]], side: int, rows: slice, columns: slice, tile: np.ndarray
    ) -> None:
        """Add a tile of a Schur complement to the boxes that own its rows. No two tiles meet there."""
        for owner, run, places in owners:
            first, last = max(rows.start, run.start), min(rows.stop, run.stop, columns.stop)
            if first < last:
                slabs, down = self._slabs[owner], places[first - run.start : last - run.start]
                across = places[max(columns.start, first) - run.start : columns.stop - run.start]
                add_tile(slabs.panel, slabs.layout[side], down, across, tile[first - rows.start :])

    def _split(self) -> tuple[list[Branch], list[Branch]]:
        """The boxes that a solve takes one by one, from the root down, and below them enough for every thread."""
        threads = torch.get_num_threads()
        top = [level for level in self._levels[:-1] if len(level) < threads]
        return [box for level in top for box in level], self._levels[len(top)]

    def _threads_for(self, box: Branch, fields: np.ndarray) -> contextlib.AbstractContextManager[None]:
        work = len(self._panels[box]) * fields[:, 0].size
        return contextlib.nullcontext() if work >= _WORK_FOR_THREADS else serial_products()

    def _forward_all(self, box: Branch, fields: np.ndarray, transposed: bool) -> np.ndarray:
        rings = [self._forward_all(child, fields, transposed) for child in box.children]
        return self._forward(box, fields, rings, transposed)

    def _backward_all(self, box: Branch, fields: np.ndarray, transposed: bool) -> None:
        self._backward(box, fields, transposed)
        for child in box.children:
            self._backward_all(child, fields, transposed)

    def _forward(self, box: Branch, fields: np.ndarray, rings: list[np.ndarray], transposed: bool) -> np.ndarray:
        """Reduce the fields on a box's cut, and return what that adds to its ring, as (field, place)."""
        if not box.children:
            return self._small.forward_one(box, fields, transposed)
        vectors, cut = np.zeros((fields[:, 0].size, len(box.nodes)), fields.dtype), np.arange(box.cut)
        collect(fields, box.nodes[: box.cut], vectors, cut)
        for child, ring in zip(box.children, rings, strict=True):
            collect(ring[:, :, None], np.arange(ring.shape[1]), vectors, child.in_parent)
        self._slabs[box].forward(vectors, transposed)
        distribute(fields, box.nodes[: box.cut], vectors, cut)
        return np.ascontiguousarray(vectors[:, box.cut :])

    def _backward(self, box: Branch, fields: np.ndarray, transposed: bool) -> None:
        if not box.children:
            self._small.backward_one(box, fields, transposed)
            return
        vectors, places = np.zeros((fields[:, 0].size, len(box.nodes)), fields.dtype), np.arange(len(box.nodes))
        collect(fields, box.nodes, vectors, places)
        self._slabs[box].backward(vectors, transposed)
        distribute(fields, box.nodes[: box.cut], vectors, places)


def _tiles(ring: int) -> list[tuple[slice, slice]]:
    """Rows and columns that cover the upper triangle of a ring."""
    height = min(max(ring // _TILES_DOWN_A_RING & -32, _SHORTEST_TILE), _TALLEST_TILE)
    return [
        (slice(first, min(first + height, ring)), columns)
        for first in range(0, ring, height)
        for columns in column_ranges(first, ring)
    ]
