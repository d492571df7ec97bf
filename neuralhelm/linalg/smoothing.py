"""Weighted Jacobi sweeps."""

from dataclasses import dataclass
from functools import cached_property

import torch

from neuralhelm.linalg.cpu import smoothing as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array, is_tracked, use_cpu_kernel, use_triton
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.support.memory import empty


@dataclass(frozen=True, eq=False)
class Smoother:
    """Sweep s adds ``weights[s, weight_rows[y], x] * jacobi[y, x]`` times the residual at each node.

    Neighbouring grid rows share a row of weights, which saves memory traffic. Everything is complex64.
    """

    stencil: Stencil
    jacobi: torch.Tensor
    weights: torch.Tensor
    weight_rows: torch.Tensor

    def start(self, rhs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Smooth from zero; return the result and its residual. Fields are (k, ny, nx)."""
        if self._suits_kernel(rhs):
            out, residual = empty(rhs.shape, rhs.dtype), empty(rhs.shape, rhs.dtype)
            self._run_kernel(rhs, True, rhs, out, residual)
            return out, residual
        out = self._sweep(rhs, None)
        return out, self.stencil.apply(out, base=rhs, sign=-1)

    def improve(self, rhs: torch.Tensor, guess: torch.Tensor) -> torch.Tensor:
        """Smooth from `guess`."""
        if self._suits_kernel(rhs, guess):
            out = empty(rhs.shape, rhs.dtype)
            self._run_kernel(rhs, False, guess, out, out)
            return out
        return self._sweep(rhs, guess)

    def _suits_kernel(self, rhs: torch.Tensor, guess: torch.Tensor | None = None) -> bool:
        return use_cpu_kernel(rhs, self.weights, guess) and rhs.shape[2] >= kernels.NARROWEST

    def _sweep(self, rhs: torch.Tensor, guess: torch.Tensor | None) -> torch.Tensor:
        for index, weights in enumerate(self.weights):
            if use_triton(rhs, weights, guess):
                from neuralhelm.linalg.cuda.stencil import sweep

                steps = self.jacobi, weights, self.weight_rows
                guess = sweep(self.stencil.neighbour_tensors, self.stencil.coefficients, steps, rhs, guess)
            elif guess is None:
                guess = self._step(index) * rhs
            else:
                guess = torch.addcmul(guess, self._step(index), self.stencil.apply(guess, base=rhs, sign=-1))
        assert guess is not None
        return guess

    def _step(self, sweep: int) -> torch.Tensor:
        return self._tracked_steps[sweep] if is_tracked(self.weights) else self._expand(self.weights[sweep])

    @cached_property
    def _tracked_steps(self) -> tuple[torch.Tensor, ...]:
        """Autograd keeps every sweep's full plane anyway, so one copy serves all applications."""
        return self._expand(self.weights).unbind()

    def _expand(self, weights: torch.Tensor) -> torch.Tensor:
        return weights.index_select(-2, self.weight_rows) * self.jacobi

    def _run_kernel(
        self, rhs: torch.Tensor, from_zero: bool, guess: torch.Tensor, out: torch.Tensor, residual: torch.Tensor
    ) -> None:
        stencil = (
            self.stencil.offset_array,
            self.stencil.row_starts,
            as_array(self.stencil.coefficients),
            self.stencil.reach[0],
        )
        steps = map(as_array, (self.jacobi, self.weights, self.weight_rows))
        fields = as_array(rhs), from_zero, as_array(guess), out.numpy(), residual.numpy()
        in_parallel(kernels.sweep_rows, rhs.shape[1], *stencil, *steps, *fields, work=rhs.numel() * len(self.weights))
