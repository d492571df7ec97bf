"""Gradients of a solve by the adjoint method: one more solve, with the set-up that is already there."""

from typing import Any, Protocol

import torch

from neuralhelm.linalg.dispatch import is_tracked, refuse_second_derivatives
from neuralhelm.linalg.stencil import Stencil, correlate


class Solve(Protocol):
    def __call__(self, b: torch.Tensor, /, *, transposed: bool) -> torch.Tensor: ...


def solve_differentiably(solve: Solve, matrix: Stencil | None, b: torch.Tensor, *, transposed: bool) -> torch.Tensor:
    """``solve(b)`` for fields (k, *grid_shape). Autograd can follow it to `b` and to the `matrix`, if there is one."""
    coefficients = matrix.coefficients if matrix else None
    if not is_tracked(b, coefficients):
        return solve(b, transposed=transposed)
    return _Solve.apply(solve, matrix.offsets if matrix else (), transposed, coefficients, b)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, solve: Solve, offsets: Any, transposed: bool, coefficients: torch.Tensor | None, b: torch.Tensor
    ) -> torch.Tensor:
        x = solve(b.detach(), transposed=transposed)
        context.solve, context.offsets, context.transposed = solve, offsets, transposed
        if context.needs_input_grad[3]:
            assert coefficients is not None
            context.place = coefficients.device, coefficients.dtype
            context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if context.needs_input_grad[3]:
            refuse_second_derivatives()
        turned = gradient.conj_physical().contiguous()
        adjoint = solve_differentiably(context.solve, None, turned, transposed=not context.transposed)
        planes = None
        if context.needs_input_grad[3]:
            (x,) = context.saved_tensors
            rows, columns = (x, adjoint) if context.transposed else (adjoint, x)
            planes = correlate(context.offsets, rows, columns).neg_().conj_physical_().to(*context.place)
        return None, None, None, planes, adjoint.conj_physical()
