"""The steps of a dissection in plain torch: a level at a time, with every box padded to the largest.

A front [[P, U], [L, S]] is factored with X P Y^T = I, where X and Y are the inverse triangular factors of P, so that a
solve is all products. P^-1 would do the same in less room, but near a resonance it loses twice the digits to rounding.
"""

import sys
from typing import NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.dissection.cost import FactorCost
from neuralhelm.linalg.dissection.entries import Entries
from neuralhelm.linalg.dissection.outline import Level, Outline
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.plan import Plan, plan_bytes
from neuralhelm.support.precision import single_precision

# A level that would take more than this for its fronts is factored in several batches.
_BATCH_BYTES = 2**31
_INDEX, _DOUBLE = torch.int64.itemsize, torch.complex128.itemsize


class _Side(NamedTuple):
    """X and X U, or for the transposed front Y and Y L^T."""

    inverse: torch.Tensor
    coupling: torch.Tensor


class BatchedForm:
    """The steps for a plan, from the whole grid down. They store both sides of a front even if it is symmetric."""

    fields_per_pass = sys.maxsize

    def __init__(self, outline: Outline, dtype: torch.dtype, device: torch.device) -> None:
        self.outline, self.dtype, self.device = outline, dtype, device

    def cost(self) -> FactorCost:
        stored = peak = plan_bytes(self.outline)
        entering, products = 0, 0.0
        for level in reversed(self.outline.levels):
            cut, ring = _padded_sizes(self.outline, level)
            lifts = level.children * int(self.outline.lift_sizes[level.kinds].max())
            stored += level.boxes * (2 * cut * (cut + ring) * self.dtype.itemsize + (2 * cut + lifts + 2) * _INDEX)
            leaving, (boxes, working) = level.boxes * ring**2 * _DOUBLE, _batch(self.outline, level)
            peak = max(peak, stored + entering + working + (leaving if boxes < level.boxes else 0))
            entering, products = leaving, products + level.boxes * cut * (4 / 3 * cut**2 + cut * ring + ring**2)
        return FactorCost(peak, stored, products)

    def steps(self, plan: Plan) -> list["BatchedStep"]:
        levels = zip(self.outline.levels, self.outline.boxes(), strict=True)
        return [BatchedStep(self, plan, level, *boxes) for level, boxes in levels]

    def interleave(self, b: torch.Tensor) -> torch.Tensor:
        return b.flatten(1).T.to(self.dtype, copy=True, memory_format=torch.contiguous_format)

    def separate(self, fields: torch.Tensor, out: torch.Tensor) -> None:
        out.flatten(1).copy_(fields.T)


class BatchedStep:
    """One level. Updates are (box, ring, ring), and rings are (box, ring, field)."""

    def __init__(self, form: BatchedForm, plan: Plan, level: Level, kinds: np.ndarray, origins: np.ndarray) -> None:
        self._outline = outline = form.outline
        self._plan, self._level, self._dtype, self._device = plan, level, form.dtype, form.device
        self._cut, self._ring = _padded_sizes(outline, level)
        self._kinds, self._origins = self._upload(kinds - level.kinds.start), self._upload(origins)[:, None]
        nodes, real = _rows(plan.nodes, plan.first_node[level.kinds], outline.cut_sizes[level.kinds])
        self._nodes, self._real = self._origins + self._per_box(nodes), self._per_box(real)
        children = outline.children[level.kinds, : level.children]
        lifts, _ = _rows(plan.lifts, plan.first_lift[level.kinds, : level.children], outline.ring_sizes[children])
        self._lifts = self._per_box(self._padded_places(lifts)).long()

    def eliminate(self, entries: Entries, updates: torch.Tensor | None, limits: PivotLimits) -> torch.Tensor:
        count, (batch, _) = self._level.boxes, _batch(self._outline, self._level)
        whole: list[torch.Tensor] = []
        for first in range(0, count, batch):
            boxes = slice(first, first + batch)
            parts = self._factor(self._assemble(entries, updates, limits.scale, boxes), limits)
            if batch >= count:
                whole = parts
                break
            whole = whole or [part.new_empty(count, *part.shape[1:]) for part in parts]
            for target in whole:
                target[boxes] = parts.pop(0)
        self._sides = _Side(*whole[:2]), _Side(*whole[2:4])
        return whole[4]

    def forward(self, x: torch.Tensor, rings: torch.Tensor | None, transposed: bool) -> torch.Tensor:
        front = torch.nn.functional.pad(x[self._nodes], (0, 0, 0, self._ring))
        if rings is not None:
            index = self._lift_index(x)
            front.scatter_add_(1, index, rings.reshape(index.shape))
        with single_precision(self._device):
            reduced = self._sides[transposed].inverse @ front[:, : self._cut]
            self._put(x, reduced)
            return torch.baddbmm(front[:, self._cut :], self._sides[not transposed].coupling.mT, reduced, alpha=-1)

    def backward(self, x: torch.Tensor, rings: torch.Tensor, transposed: bool) -> torch.Tensor:
        rings = rings.reshape(len(self._nodes), self._ring, x.shape[1])
        with single_precision(self._device):
            reduced = torch.baddbmm(x[self._nodes], self._sides[transposed].coupling, rings, alpha=-1)
            solved = self._sides[not transposed].inverse.mT @ reduced
        self._put(x, solved)
        return torch.cat([solved, rings], 1).gather(1, self._lift_index(x))

    def _factor(self, front: torch.Tensor, limits: PivotLimits) -> list[torch.Tensor]:
        """The parts of both sides, and the update."""
        cut = self._cut
        packed, swaps, _ = torch.linalg.lu_factor_ex(front[:, :cut, :cut])
        order, lower, upper = torch.lu_unpack(packed, swaps)
        identity = torch.eye(cut, dtype=front.dtype, device=self._device).expand_as(lower)
        rows, columns = (torch.cat([identity, side[:, :cut, cut:]], 2) for side in (front, front.mT))
        rows = torch.linalg.solve_triangular(lower, order.mT @ rows, upper=False, unitriangular=True)
        pivots = upper.diagonal(dim1=1, dim2=2)
        coupling = rows[:, :, cut:].abs().amax(2) if self._ring else torch.zeros_like(pivots.real)
        least = limits.relative * coupling.clamp(max=limits.scale) + limits.absolute
        pivots.copy_(torch.where(pivots.abs() < least, least, pivots))
        columns = torch.linalg.solve_triangular(upper.mT, columns, upper=False)
        parts = [part.to(self._dtype).contiguous() for side in (rows, columns) for part in side.tensor_split([cut], 2)]
        return [*parts, torch.baddbmm(front[:, cut:, cut:], columns[:, :, cut:].mT, rows[:, :, cut:], alpha=-1)]

    def _put(self, x: torch.Tensor, values: torch.Tensor) -> None:
        # Padding repeats a box's first node, so it must write that node's value.
        x[self._nodes] = torch.where(self._real[:, :, None], values, values[:, :1])

    def _assemble(self, entries: Entries, updates: torch.Tensor | None, scale: float, boxes: slice) -> torch.Tensor:
        outline, plan, kinds, size = self._outline, self._plan, self._level.kinds, self._cut + self._ring
        neighbours, real = _rows(plan.neighbours, plan.first_cut[kinds], outline.cut_sizes[kinds])
        own, behind = np.arange(self._cut)[:, None, None], np.array([[False], [True]])
        # An entry belongs to the earlier of its two nodes: to its row if the other is ahead, else to its column.
        wanted = real[:, :, None, None] & (neighbours >= own + behind)
        rows = np.where(wanted, np.where(behind, neighbours, own), 0)
        columns = np.where(wanted, np.where(behind, own, neighbours), 0)
        planes = np.arange(len(entries.planes)) * outline.size
        sources = plan.nodes[plan.first_node[kinds, None, None, None] + rows] + planes
        values = entries.take(self._origins[boxes] + self._per_box(sources, boxes))
        values *= self._per_box(wanted, boxes)
        front = values.new_zeros(len(values), size * size)
        places = self._padded_places(rows) * size + self._padded_places(columns)
        front.scatter_add_(1, self._per_box(places, boxes), values)
        if updates is not None:
            lifts = self._lifts[boxes].view(len(front), self._level.children, -1)
            entering = updates.reshape(self._level.boxes, -1)[boxes]
            front.scatter_add_(1, (lifts[..., None] * size + lifts[:, :, None]).flatten(1), entering)
        front[:, :: size + 1][:, : self._cut].masked_fill_(~self._real[boxes], scale)
        return front.view(-1, size, size)

    def _padded_places(self, places: np.ndarray) -> np.ndarray:
        cut = self._outline.cut_sizes[self._level.kinds].reshape(-1, *[1] * (places.ndim - 1))
        return np.where(places < cut, places, places - cut + self._cut)

    def _lift_index(self, x: torch.Tensor) -> torch.Tensor:
        return self._lifts[:, :, None].expand(-1, -1, x.shape[1])

    def _per_box(self, table: np.ndarray, boxes: slice = slice(None)) -> torch.Tensor:
        return self._upload(table).flatten(1)[self._kinds[boxes]]

    def _upload(self, table: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(table).to(self._device, non_blocking=True)


def _padded_sizes(outline: Outline, level: Level) -> tuple[int, int]:
    return int(outline.cut_sizes[level.kinds].max()), int(outline.ring_sizes[level.kinds].max())


def _batch(outline: Outline, level: Level) -> tuple[int, int]:
    """How many boxes of a level are factored at once, and the most bytes that this takes for the time."""
    (cut, ring), child_ring = _padded_sizes(outline, level), int(outline.lift_sizes[level.kinds].max())
    # Each entry of the matrix has a value, its row's factor, their product, and two indices.
    gathering = 2 * cut * outline.most_offsets() * (3 * _DOUBLE + 2 * _INDEX)
    assembling = gathering + level.children * child_ring**2 * _INDEX
    # The four results of the LU, the two sides with a copy each, and the update.
    factoring = (4 * cut**2 + 4 * cut * (cut + ring) + ring**2) * _DOUBLE
    each = (cut + ring) ** 2 * _DOUBLE + max(assembling, factoring)
    boxes = min(max(_BATCH_BYTES // each, 1), level.boxes)
    return boxes, boxes * each + (level.kinds.stop - level.kinds.start) * gathering


def _rows(table: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pieces of `table`, each padded with its first item, and which items are not padding."""
    steps = np.arange(sizes.max(initial=0))
    real = steps < sizes[..., None]
    return table[starts[..., None] + steps * real], real
