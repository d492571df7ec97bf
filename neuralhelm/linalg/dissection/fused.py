"""A dissection on a CPU: kernels for small boxes, each with everything inside it, and BLAS for large ones."""

import numpy as np
import torch

from neuralhelm.linalg.cpu.dissection_solve import turn_fields
from neuralhelm.linalg.cpu.dissection_tables import BOX
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dispatch import as_array
from neuralhelm.linalg.dissection.cost import FactorCost
from neuralhelm.linalg.dissection.large import LargeBoxes, count_large_levels, large_bytes
from neuralhelm.linalg.dissection.outline import Outline
from neuralhelm.linalg.dissection.plan import Plan, plan_bytes
from neuralhelm.linalg.dissection.schedule import Schedule
from neuralhelm.linalg.dissection.small import SmallBoxes
from neuralhelm.support.memory import empty

# With this many groups of fields, the products in large fronts run at nearly their full speed.
_GROUPS_PER_PASS = 4


class FusedForm:
    """Fields are interleaved in groups, as (group, node, `LANES`), and a single field as (1, node, 1)."""

    def __init__(self, outline: Outline, dtype: torch.dtype, symmetric: bool) -> None:
        self.outline, self._dtype, self._sides = outline, dtype, 1 if symmetric else 2
        self._large_levels = count_large_levels(outline)
        self._schedule = Schedule(outline, torch.get_num_threads(), self._large_levels)
        self.fields_per_pass = LANES * (_GROUPS_PER_PASS if self._large_levels else 1)

    def cost(self) -> FactorCost:
        outline, schedule, sides = self.outline, self._schedule, self._sides
        tables = plan_bytes(outline) + schedule.box_count * BOX.itemsize + outline.size * np.int32().itemsize
        stored = sides * schedule.entries * self._dtype.itemsize + tables
        working = sides * schedule.fronts.length * torch.complex128.itemsize
        if self._large_levels:
            panels, working = large_bytes(outline, self._large_levels, sides, self._dtype, working)
            stored += panels
        return FactorCost(stored + working, stored, sides * float((outline.counts * outline.multiplications()).sum()))

    def steps(self, plan: Plan) -> list[SmallBoxes | LargeBoxes]:
        small = SmallBoxes(self._schedule, plan, self._sides, self._dtype)
        return [LargeBoxes(self.outline, plan, self._large_levels, small) if self._large_levels else small]

    def interleave(self, b: torch.Tensor) -> torch.Tensor:
        fields = empty((-(-len(b) // LANES), self.outline.size, 1 if len(b) == 1 else LANES), self._dtype)
        _copy(as_array(b).reshape(len(b), -1), fields.numpy(), to_rows=False)
        return fields

    def separate(self, fields: torch.Tensor, out: torch.Tensor) -> None:
        _copy(out.numpy().reshape(len(out), -1), fields.numpy(), to_rows=True)


def _copy(rows: np.ndarray, groups: np.ndarray, *, to_rows: bool) -> None:
    """Not in torch, whose threads would spin on afterwards and compete with the kernels."""
    if len(rows) > 1:
        for first, columns in zip(range(0, len(rows), LANES), groups, strict=True):
            in_parallel(
                turn_fields, len(columns), rows[first : first + LANES], columns, to_rows, work=columns.size // 2
            )
    elif to_rows:
        rows[:] = groups[0].T
    else:
        groups[0] = rows.T
