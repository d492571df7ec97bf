"""The steps of a dissection on CPU kernels. The lowest step takes its boxes together with everything inside them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.cpu.dissection_factor import eliminate_boxes
from neuralhelm.linalg.cpu.dissection_solve import backward_boxes, forward_boxes, turn_fields
from neuralhelm.linalg.cpu.dissection_tables import BOX
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dispatch import as_array
from neuralhelm.linalg.dissection.cost import FactorCost
from neuralhelm.linalg.dissection.outline import Outline
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.plan import Plan, plan_bytes
from neuralhelm.linalg.dissection.schedule import Schedule, Stage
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


class FusedForm:
    """The steps for a plan, from the whole grid down."""

    fields_per_pass = LANES

    def __init__(self, outline: Outline, dtype: torch.dtype, symmetric: bool) -> None:
        self.outline, self.dtype, self.sides = outline, dtype, 1 if symmetric else 2
        self.schedule = Schedule(outline, torch.get_num_threads())

    def cost(self) -> FactorCost:
        outline, schedule = self.outline, self.schedule
        tables = plan_bytes(outline) + schedule.box_count * BOX.itemsize + outline.size * np.int32().itemsize
        stored = self.sides * schedule.entries * self.dtype.itemsize + tables
        working = self.sides * schedule.fronts.length * torch.complex128.itemsize
        cubes = outline.front_sizes.astype(float) ** 3 - outline.ring_sizes.astype(float) ** 3
        return FactorCost(stored + working, stored, self.sides * float((outline.counts * cubes).sum()) / 6)

    def steps(self, plan: Plan) -> list["FusedStep"]:
        kinds, boxes, stages = self.schedule.tables(plan)
        tables = _Tables(kinds, boxes, plan.nodes, plan.lifts, np.empty(self.outline.size, np.int32))
        # Solves read whole packs, and so a little past either end.
        factors = empty((self.sides, self.schedule.entries + 2 * LANES), self.dtype).numpy()
        factors[:, :LANES] = factors[:, -LANES:] = 0
        boxes["first_entry"] += LANES
        return [FusedStep(self, plan, stage, tables, factors) for stage in stages]

    def interleave(self, b: torch.Tensor) -> torch.Tensor:
        fields = empty((self.outline.size, 1 if len(b) == 1 else LANES), self.dtype)
        _copy(as_array(b).reshape(len(b), -1), fields.numpy(), to_rows=False)
        return fields

    def separate(self, fields: torch.Tensor, out: torch.Tensor) -> None:
        _copy(out.numpy().reshape(len(out), -1), fields.numpy(), to_rows=True)


def _copy(rows: np.ndarray, columns: np.ndarray, *, to_rows: bool) -> None:
    """Not in torch, whose threads would spin on afterwards and compete with the kernels."""
    if len(rows) > 1:
        in_parallel(turn_fields, len(columns), rows, columns, to_rows, work=columns.size // 2)
    elif to_rows:
        rows[:] = columns.T
    else:
        columns[:] = rows.T


class FusedStep:
    """One stage. Updates and rings stay in one workspace, which the first step makes and the others hand on."""

    def __init__(self, form: FusedForm, plan: Plan, stage: Stage, tables: _Tables, factors: np.ndarray) -> None:
        self._form, self._plan, self._stage, self._tables, self._factors = form, plan, stage, tables, factors

    def eliminate(self, coefficients: torch.Tensor, updates: np.ndarray | None, limits: PivotLimits) -> np.ndarray:
        form = self._form
        if updates is None:
            updates = empty((form.sides, form.schedule.fronts.length), torch.complex128).numpy()
        # The kernel takes both precisions, with one empty, and so is compiled only once.
        factors = (
            self._factors if self._factors.dtype == dtype else np.empty((0, 0), dtype)
            for dtype in (np.complex64, np.complex128)
        )
        planes = as_array(coefficients).reshape(len(coefficients), -1)
        inputs = self._plan.neighbours, planes, (*limits,), int(form.outline.front_sizes.max())
        self._run(eliminate_boxes, *inputs, updates, *factors, work_per_entry=_WORK_PER_ENTRY)
        return updates

    def forward(self, x: torch.Tensor, rings: np.ndarray | None, transposed: bool) -> np.ndarray:
        if rings is None:
            rings = empty((self._form.schedule.vectors.length * x.shape[1],), x.dtype).numpy()
        self._run(forward_boxes, self._factors[0 if transposed else -1], x.numpy(), rings, work_per_entry=x.shape[1])
        return rings

    def backward(self, x: torch.Tensor, rings: np.ndarray, transposed: bool) -> np.ndarray:
        self._run(backward_boxes, self._factors[-1 if transposed else 0], x.numpy(), rings, work_per_entry=x.shape[1])
        return rings

    def _run(self, kernel: Callable[..., None], *arguments: Any, work_per_entry: int) -> None:
        roots, length, entries = self._stage
        in_parallel(kernel, len(roots), roots, length, *self._tables, *arguments, work=entries * work_per_entry)
