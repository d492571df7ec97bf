"""Weighted Jacobi sweeps."""

from dataclasses import dataclass
from functools import cached_property

import torch

from neuralhelm.linalg.cpu import smoothing as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array, is_tracked, use_cpu_kernel
from neuralhelm.linalg.memory import empty
from neuralhelm.linalg.stencil import Stencil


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
        if use_cpu_kernel(rhs, self.weights):
            out, residual = empty(rhs.shape, rhs.dtype), empty(rhs.shape, rhs.dtype)
            self._run_kernel(rhs, True, rhs, out, residual)
            return out, residual
        out = self._sweep(rhs, self._step(0) * rhs, first=1)
        return out, self.stencil.apply(out, base=rhs, sign=-1)

    def improve(self, rhs: torch.Tensor, guess: torch.Tensor) -> torch.Tensor:
        """Smooth from `guess`."""
        if use_cpu_kernel(rhs, self.weights, guess):
            out = empty(rhs.shape, rhs.dtype)
            self._run_kernel(rhs, False, guess, out, out)
            return out
        return self._sweep(rhs, guess, first=0)

    def _sweep(self, rhs: torch.Tensor, guess: torch.Tensor, first: int) -> torch.Tensor:
        for sweep in range(first, len(self.weights)):
            guess = torch.addcmul(guess, self._step(sweep), self.stencil.apply(guess, base=rhs, sign=-1))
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
        stencil = self.stencil.offset_array, as_array(self.stencil.coefficients), self.stencil.reach[0]
        steps = map(as_array, (self.jacobi, self.weights, self.weight_rows))
        fields = as_array(rhs), from_zero, as_array(guess), out.numpy(), residual.numpy()
        in_parallel(kernels.sweep_rows, rhs.shape[1], *stencil, *steps, *fields, work=rhs.numel() * len(self.weights))
