"""The steps of a dissection in plain torch: one batch for each level, with every box padded to the largest.

A front [[P, U], [L, S]] is factored with X P Y^T = I, where X and Y are the inverse triangular factors of P, so that a
solve is all products. P^-1 would do the same in less room, but near a resonance it loses twice the digits to rounding.
"""

import sys
from typing import NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.dissection.cost import FactorCost
from neuralhelm.linalg.dissection.outline import Level, Outline
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.plan import Plan, plan_bytes
from neuralhelm.support.precision import single_precision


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
        sizes = [(level.boxes, *_padded_sizes(self.outline, level)) for level in self.outline.levels]
        stored = sum(2 * boxes * cut * (cut + ring) for boxes, cut, ring in sizes)
        # The updates that enter a level, their indices, its fronts and the updates that leave.
        working = 4 * max(boxes * (cut + ring) ** 2 for boxes, cut, ring in sizes)
        stored = stored * self.dtype.itemsize + plan_bytes(self.outline)
        products = sum(float(boxes) * cut * (4 / 3 * cut**2 + cut * ring + ring**2) for boxes, cut, ring in sizes)
        return FactorCost(stored + working * torch.complex128.itemsize, stored, products)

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

    def eliminate(self, coefficients: torch.Tensor, updates: torch.Tensor | None, limits: PivotLimits) -> torch.Tensor:
        front, cut = self._assemble(coefficients, updates, limits.scale), self._cut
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
        self._sides = [
            _Side(*(part.to(self._dtype).contiguous() for part in side.tensor_split([cut], 2)))
            for side in (rows, columns)
        ]
        return torch.baddbmm(front[:, cut:, cut:], columns[:, :, cut:].mT, rows[:, :, cut:], alpha=-1)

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

    def _put(self, x: torch.Tensor, values: torch.Tensor) -> None:
        # Padding repeats a box's first node, so it must write that node's value.
        x[self._nodes] = torch.where(self._real[:, :, None], values, values[:, :1])

    def _assemble(self, coefficients: torch.Tensor, updates: torch.Tensor | None, scale: float) -> torch.Tensor:
        outline, plan, kinds, size = self._outline, self._plan, self._level.kinds, self._cut + self._ring
        neighbours, real = _rows(plan.neighbours, plan.first_cut[kinds], outline.cut_sizes[kinds])
        own, behind = np.arange(self._cut)[:, None, None], np.array([[False], [True]])
        # An entry belongs to the earlier of its two nodes: to its row if the other is ahead, else to its column.
        wanted = real[:, :, None, None] & (neighbours >= own + behind)
        rows = np.where(wanted, np.where(behind, neighbours, own), 0)
        columns = np.where(wanted, np.where(behind, own, neighbours), 0)
        planes = np.arange(len(coefficients)) * outline.size
        sources = plan.nodes[plan.first_node[kinds, None, None, None] + rows] + planes
        values = coefficients.take(self._origins + self._per_box(sources)) * self._per_box(wanted)
        front = coefficients.new_zeros(len(values), size * size)
        front.scatter_add_(1, self._per_box(self._padded_places(rows) * size + self._padded_places(columns)), values)
        if updates is not None:
            lifts = self._lifts.view(len(front), self._level.children, -1)
            front.scatter_add_(
                1, (lifts[..., None] * size + lifts[:, :, None]).flatten(1), updates.reshape(len(front), -1)
            )
        front[:, :: size + 1][:, : self._cut].masked_fill_(~self._real, scale)
        return front.view(-1, size, size)

    def _padded_places(self, places: np.ndarray) -> np.ndarray:
        cut = self._outline.cut_sizes[self._level.kinds].reshape(-1, *[1] * (places.ndim - 1))
        return np.where(places < cut, places, places - cut + self._cut)

    def _lift_index(self, x: torch.Tensor) -> torch.Tensor:
        return self._lifts[:, :, None].expand(-1, -1, x.shape[1])

    def _per_box(self, table: np.ndarray) -> torch.Tensor:
        return self._upload(table).flatten(1)[self._kinds]

    def _upload(self, table: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(table).to(self._device, non_blocking=True)


def _padded_sizes(outline: Outline, level: Level) -> tuple[int, int]:
    return int(outline.cut_sizes[level.kinds].max()), int(outline.ring_sizes[level.kinds].max())


def _rows(table: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pieces of `table`, each padded with its first item, and which items are not padding."""
    steps = np.arange(sizes.max(initial=0))
    real = steps < sizes[..., None]
    return table[starts[..., None] + steps * real], real
