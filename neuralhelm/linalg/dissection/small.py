"""The boxes of a dissection that CPU kernels take whole, each on one thread."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.cpu.dissection_factor import eliminate_boxes
from neuralhelm.linalg.cpu.dissection_slabs import collect, unpack_update
from neuralhelm.linalg.cpu.dissection_solve import backward_boxes, forward_boxes
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dissection.entries import Entries
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.plan import Plan
from neuralhelm.linalg.dissection.schedule import Schedule, Stage
from neuralhelm.linalg.dissection.tree import Branch
from neuralhelm.support.memory import empty

# Each stored entry takes at least this many multiplications to compute.
_WORK_PER_ENTRY = 10


class _Tables(NamedTuple):
    """The arguments that all three kernels share."""

    kinds: np.ndarray
    boxes: np.ndarray
    nodes: np.ndarray
    lifts: np.ndarray
    swaps: np.ndarray


class SmallBoxes:
    """The tables and the factors of a schedule's boxes. Fields come in groups, as (group, node, 1 or `LANES`).

    Without large boxes this is the one step of a dissection, and has one group. Its stages share a workspace. Below
    large boxes, they call for one subtree at a time, and each call has a workspace of its own.
    """

    def __init__(self, schedule: Schedule, plan: Plan, sides: int, dtype: torch.dtype) -> None:
        self._schedule, self._neighbours, self.sides, self.dtype = schedule, plan.neighbours, sides, dtype
        kinds, boxes, self._stages = schedule.tables(plan)
        self._tables = _Tables(kinds, boxes, plan.nodes, plan.lifts, np.empty(schedule.outline.size, np.int32))
        # Solves read whole packs, and so a little past either end.
        self._factors = empty((sides, schedule.entries + 2 * LANES), dtype).numpy()
        self._factors[:, :LANES] = self._factors[:, -LANES:] = 0
        boxes["first_entry"] += LANES

    def eliminate(self, entries: Entries, updates: None, limits: PivotLimits) -> None:
        arguments = self._to_eliminate(entries, limits, self._fronts())
        for stage in reversed(self._stages):
            self._run(stage, eliminate_boxes, *arguments, work_per_entry=_WORK_PER_ENTRY)

    def forward(self, x: torch.Tensor, rings: None, transposed: bool) -> np.ndarray:
        fields, factors = x.numpy()[0], self._factors[0 if transposed else -1]
        vectors = empty((self._schedule.vectors.length * fields.shape[1],), x.dtype).numpy()
        for stage in reversed(self._stages):
            self._run(stage, forward_boxes, factors, fields, vectors, work_per_entry=fields.shape[1])
        return vectors

    def backward(self, x: torch.Tensor, rings: np.ndarray, transposed: bool) -> None:
        fields, factors = x.numpy()[0], self._factors[-1 if transposed else 0]
        for stage in self._stages:
            self._run(stage, backward_boxes, factors, fields, rings, work_per_entry=fields.shape[1])

    def update(self, box: Branch, entries: Entries, limits: PivotLimits) -> np.ndarray:
        """Factor one subtree, and return the upper triangles of its Schur complement, as (side, ring, ring)."""
        fronts, root = self._fronts(), self._root(box)
        self._run_one(box, eliminate_boxes, *self._to_eliminate(entries, limits, fronts))
        update = np.zeros((self.sides, len(box.in_parent), len(box.in_parent)), np.complex128)
        unpack_update(fronts, root, self._tables.kinds[box.kind], box.ring_places, update)
        return update

    def forward_one(self, box: Branch, fields: np.ndarray, transposed: bool) -> np.ndarray:
        """Reduce the fields in one subtree, and return what that adds to its ring, as (field, place)."""
        vectors, ring = self._vectors(box, fields)
        for group, workspace in zip(fields, vectors, strict=True):
            self._run_one(box, forward_boxes, self._factors[0 if transposed else -1], group, workspace.ravel())
        added = np.zeros((fields[:, 0].size, len(box.in_parent)), fields.dtype)
        collect(vectors, ring, added, box.ring_places)
        return added

    def backward_one(self, box: Branch, fields: np.ndarray, transposed: bool) -> None:
        """Solve for the fields in one subtree, from those on its ring."""
        vectors, ring = self._vectors(box, fields)
        vectors[:, ring] = fields[:, box.nodes[box.cut + box.ring_places]]
        for group, workspace in zip(fields, vectors, strict=True):
            self._run_one(box, backward_boxes, self._factors[-1 if transposed else 0], group, workspace.ravel())

    def _fronts(self) -> np.ndarray:
        return empty((self.sides, self._schedule.fronts.length), torch.complex128).numpy()

    def _vectors(self, box: Branch, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A workspace for each group, and where in it the ring of a subtree is."""
        first = self._root(box)["vector"] + box.cut
        vectors = np.empty((len(fields), self._schedule.vectors.length, fields.shape[2]), fields.dtype)
        return vectors, np.arange(first, first + len(box.ring_places))

    def _root(self, box: Branch) -> Any:
        return self._tables.boxes[self._stages[-1].roots[box.number]]

    def _to_eliminate(self, entries: Entries, limits: PivotLimits, fronts: np.ndarray) -> tuple[Any, ...]:
        # The kernel takes both precisions, with one empty, and so is compiled only once.
        factors = (
            self._factors if self._factors.dtype == dtype else np.empty((0, 0), dtype)
            for dtype in (np.complex64, np.complex128)
        )
        return self._neighbours, entries.arrays(), (*limits,), self._schedule.largest_front, fronts, *factors

    def _run(self, stage: Stage, kernel: Callable[..., None], *arguments: Any, work_per_entry: int) -> None:
        roots, length, entries = stage
        in_parallel(kernel, len(roots), roots, length, *self._tables, *arguments, work=entries * work_per_entry)

    def _run_one(self, box: Branch, kernel: Callable[..., None], *arguments: Any) -> None:
        roots, length, _ = self._stages[-1]
        kernel(box.number, box.number + 1, roots, length, *self._tables, *arguments)
