"""Factoring from the smallest boxes up, and solving up and down again."""

import torch

from neuralhelm.linalg.dissection.batched import BatchedStep, batched_bytes
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.plan import plan_for
from neuralhelm.linalg.memory import require_memory
from neuralhelm.linalg.stencil import Stencil


def factor_bytes(stencil: Stencil, *, symmetric: bool, dtype: torch.dtype = torch.complex128) -> int:
    """About the most memory that `Dissection` takes at once."""
    return batched_bytes(plan_for(stencil), dtype)


class Dissection:
    """The factors of a stencil's matrix."""

    @torch.no_grad()
    def __init__(self, stencil: Stencil, *, symmetric: bool, dtype: torch.dtype = torch.complex128) -> None:
        device = stencil.coefficients.device
        require_memory(factor_bytes(stencil, symmetric=symmetric, dtype=dtype), "Factoring this matrix", device)
        plan, limits, self.dtype = plan_for(stencil), PivotLimits.of(stencil, dtype), dtype
        self._steps = [
            BatchedStep(plan, level, *boxes, device) for level, boxes in zip(plan.levels, plan.boxes(), strict=True)
        ]
        updates = None
        for step in reversed(self._steps):
            updates = step.eliminate(stencil.coefficients, updates, limits, dtype)

    @torch.no_grad()
    def solve(self, b: torch.Tensor, *, transposed: bool = False) -> torch.Tensor:
        """Solve for each field of `b`, of shape (k, ny, nx)."""
        x = torch.nn.functional.pad(b.flatten(1).T.to(self.dtype), (0, 0, 0, 1)).contiguous()
        rings = None
        for step in reversed(self._steps):
            rings = step.forward(x, rings, transposed)
        assert rings is not None
        for step in self._steps:
            rings = step.backward(x, rings, transposed)
        return x[:-1].T.to(b.dtype).contiguous().view(b.shape)
