"""The core: solving for fields with the quickest method that works, and moving on to the next when it does not."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from neuralhelm.linalg.equilibration import solve_in_both_scalings
from neuralhelm.linalg.errors import ConvergenceError
from neuralhelm.linalg.krylov import Ending, Outcome, solve_iteratively
from neuralhelm.linalg.operator import InverseOperator, apply_inverse
from neuralhelm.linalg.system import System
from neuralhelm.linalg.vectors import normalised, rescaled
from neuralhelm.solvers.choice import Request, choose_group_size
from neuralhelm.solvers.kinds import TWO_GRID, VOLUME_KINDS, Kind, Workload
from neuralhelm.solvers.methods import Repeated
from neuralhelm.solvers.result import SolveResult
from neuralhelm.solvers.succession import Attempt, Succession
from neuralhelm.solvers.trial import rounding_level
from neuralhelm.support.devices import moved
from neuralhelm.support.inputs import require_count
from neuralhelm.support.memory import recycling, require_memory

SINGULAR = "The matrix is singular to working precision."

# No method can be blamed for meeting the matrix's rounding level below this.
_ACCURATE_ENOUGH = 1e-7
_ONE_SOURCE = Workload()


@dataclass(frozen=True)
class Stopping:
    """When a solve ends. With `stationary`, its steps are ``x += M (b - A x)`` and not a Krylov method's."""

    rtol: float = 1e-7
    max_iter: int = 500
    stationary: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.rtol, numbers.Real) or not 0 < self.rtol < 1:
            raise ValueError(f"rtol must be a number between 0 and 1; got {self.rtol!r}.")
        require_count(self.max_iter, "max_iter")


class Solver:
    """One matrix and its `methods`. It may be shared by threads."""

    def __init__(self, system: System, request: Request, workload: Workload = _ONE_SOURCE) -> None:
        self.system, self.methods = system, Succession(system, request, workload)

    def group_size(self, workload: Workload) -> int:
        """How many right-hand sides to give `solve` at once."""
        return choose_group_size(self.methods.kind, self.system.matrix.grid_shape, workload)

    def solve(
        self,
        b: torch.Tensor,
        stopping: Stopping,
        *,
        transposed: bool,
        x0: torch.Tensor | None = None,
        report: Callable[[float], None] | None = None,
    ) -> Outcome:
        """Solve for complex128 fields (k, *grid_shape), of any scale. The solutions come back on their device."""

        def solve_on(device: torch.device) -> Outcome:
            rhs, sizes = normalised(moved(b, device), "b")
            to_user, guess = self.system.scale_of_solutions(sizes), None
            if x0 is not None:
                guess, guess_sizes = normalised(moved(x0, device), "x0")
                guess = rescaled(guess, guess_sizes / to_user)
            outcome = self._solve_until_done(rhs, guess, stopping, transposed, report)
            return Outcome(moved(rescaled(outcome.x, to_user), b.device), outcome.endings, outcome.histories)

        return self.methods.where_it_fits(solve_on)

    @torch.no_grad()
    @recycling()
    def solutions(
        self, b: torch.Tensor, *, stopping: Stopping, transposed: bool, x0: torch.Tensor | None = None
    ) -> torch.Tensor:
        """The solutions for any number of fields, or else `ConvergenceError`."""
        step, parts = self.group_size(Workload(len(b), len(b))), []
        for group in (slice(first, first + step) for first in range(0, max(1, len(b)), step)):
            guess = None if x0 is None else x0[group]
            outcome = self.solve(b[group].resolve_conj().contiguous(), stopping, transposed=transposed, x0=guess)
            if not (result := self.summary(None, outcome.endings, outcome.histories, stopping)).converged:
                raise ConvergenceError(result.message)
            parts.append(outcome.x)
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def summary(
        self, x: Any, endings: Sequence[Ending], histories: list[list[float]], stopping: Stopping
    ) -> SolveResult:
        with_even_rows = Ending.CONVERGED_WITH_EVEN_ROWS in endings
        return SolveResult.of(x, histories, float(stopping.rtol), self._advice(set(endings)), with_even_rows)

    def fixed_map(self) -> InverseOperator | None:
        """The cheap map that SciPy gets from a linear method asked for by name. With None, it gets `invert`."""
        if not self.methods.is_fixed_map:
            return None
        method = self.methods.current
        inverse = Repeated(method) if self.methods.architecture == TWO_GRID else method.inverse
        return InverseOperator(inverse, self.system, method.device, self.group_size(_ONE_SOURCE))

    def invert(
        self, b: torch.Tensor, stopping: Stopping, *, transposed: bool, x0: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Like `solutions`, for one group on the CPU, but content with the rounding level.

        Factors are simply applied where that is enough. So a nearly singular matrix gives the huge solutions that an
        eigensolver is after, although their residual is large.
        """
        if not self.methods.factors_reach(stopping.rtol):
            outcome = self.solve(b, stopping, transposed=transposed, x0=x0)
            has_missed = _has_failed(outcome) or Ending.OUT_OF_ITERATIONS in outcome.endings
            residuals = [history[-1] for history in outcome.histories]
            if not has_missed or all(residuals <= rounding_level(outcome.x, b, self.system.unit).clip(stopping.rtol)):
                return outcome.x
            # The solve may have moved on to factors.
            if not self.methods.factors_reach(stopping.rtol):
                raise ConvergenceError(self.summary(None, outcome.endings, outcome.histories, stopping).message)
        return self.methods.where_it_fits(
            lambda device: apply_inverse(self.methods.current.inverse, self.system.unit, device, b, transposed)
        )

    def product(self, x: torch.Tensor, *, transposed: bool) -> torch.Tensor:
        """The user's matrix times fields, on their device."""

        def multiply_on(device: torch.device) -> torch.Tensor:
            image = self.methods.current.matrix_for(transposed).apply(moved(x, device))
            return moved(rescaled(image, np.full(len(x), self.system.unit)), x.device)

        return self.methods.where_it_fits(multiply_on)

    def _solve_until_done(
        self,
        b: torch.Tensor,
        x0: torch.Tensor | None,
        stopping: Stopping,
        transposed: bool,
        report: Callable[[float], None] | None,
    ) -> Outcome:
        """With `system.matrix`, for fields with entries near one."""
        outcome, attempt = None, self._attempt(b, stopping, 0)
        while True:
            method, done = attempt.method, outcome.iterations if outcome else 0
            # The solution, the residual, and a few directions with their images.
            require_memory(7 * b.nbytes, "Solving", method.device)
            iterate = partial(
                solve_iteratively,
                transposed=transposed,
                rtol=float(stopping.rtol),
                max_iter=stopping.max_iter - done,
                patience=attempt.patience,
                restart=attempt.restart,
                stationary=stopping.stationary,
                is_exact=attempt.kind.is_exact,
                report=report,
            )
            guess = None if x0 is None else x0.to(method.device)
            matrix = method.matrix_for(transposed)
            even = method.transposed_with_even_rows if transposed else method.with_even_rows
            later = solve_in_both_scalings(iterate, (matrix, method.inverse), even, b.to(method.device), guess)
            outcome = outcome.continued_by(later) if outcome else later
            if not (_has_failed(outcome) and outcome.iterations < stopping.max_iter):
                return outcome
            self.methods.move_on(attempt, _last_rate(later))
            # With nothing to move on to after all, the method may deserve more patience than it got.
            again = self._attempt(b, stopping, done)
            if again.method is method and again.patience == attempt.patience:
                return outcome
            x0, attempt = outcome.x, self._attempt(b, stopping, outcome.iterations)

    def _attempt(self, b: torch.Tensor, stopping: Stopping, done: int) -> Attempt:
        # A low max_iter is no stall.
        return self.methods.attempt(b.numel(), max(stopping.max_iter, Stopping.max_iter) - done)

    def _advice(self, endings: set[Ending]) -> str | None:
        if endings <= {Ending.CONVERGED, Ending.CONVERGED_WITH_EVEN_ROWS}:
            return None
        if self.methods.is_singular:
            return f"{SINGULAR} Add absorption or a boundary that fixes the field."
        if Ending.OUT_OF_ITERATIONS in endings:
            return "Raise max_iter" + (', or use architecture="exact".' if self.methods.kind is Kind.LEARNED else ".")
        if Ending.STALLED in endings and self.methods.kind in VOLUME_KINDS and not self.methods.is_forced:
            return "Every method that fits in memory has stalled. More absorption or a smaller grid would help."
        if Ending.STALLED in endings and not self.methods.kind.is_exact:
            return 'The iteration broke down on this matrix; use architecture="auto" or "exact".'
        return "Rounding errors in this matrix allow no less. Raise rtol; if it is large already, A is nearly singular."


def _last_rate(outcome: Outcome) -> float:
    """Of the slowest system, over its last few estimates. A history's very last entry may be in another scaling."""
    recent = max(outcome.histories, key=len)[-6:-1]
    return (recent[-1] / recent[0]) ** (1 / (len(recent) - 1)) if len(recent) > 1 and recent[0] > 0 else 1.0


def _has_failed(outcome: Outcome) -> bool:
    return any(
        ending is Ending.STALLED or (ending is Ending.AT_ROUNDING_LEVEL and history[-1] > _ACCURATE_ENOUGH)
        for ending, history in zip(outcome.endings, outcome.histories, strict=True)
    )
