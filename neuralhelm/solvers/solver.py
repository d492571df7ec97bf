"""The core: solving for fields with the quickest method that works, and moving on to the next when it does not."""

import contextlib
import numbers
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from neuralhelm.linalg.equilibration import solve_in_both_scalings
from neuralhelm.linalg.errors import ConvergenceError
from neuralhelm.linalg.krylov import ENDLESS, RESTART, Ending, Outcome, Patience, solve_iteratively
from neuralhelm.linalg.operator import InverseOperator, apply_inverse
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import SparseMatrix, System
from neuralhelm.linalg.vectors import normalised, norms, rescaled
from neuralhelm.solvers.choice import Request, choose_device, choose_group_size, choose_method
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID, VOLUME_KINDS, Choice, Kind, Workload
from neuralhelm.solvers.methods import Method, Repeated, UnsuitableError, build_exact, build_for_volume, build_learned
from neuralhelm.solvers.result import SolveResult
from neuralhelm.solvers.volume_choice import next_for_volume, patience_for_volume, restart_for_volume
from neuralhelm.solvers.volumes import Volume
from neuralhelm.support.devices import OUT_OF_MEMORY, Result, moved, resolve_device, where_it_fits
from neuralhelm.support.inputs import require_count
from neuralhelm.support.memory import empty, recycling, require_memory

SINGULAR = "The matrix is singular to working precision."

# At this factor an iteration, 1e-7 is some thirty iterations away, which is about the price of factoring in 2-D.
_PLANE_PATIENCE = Patience(0.6)
# No method can be blamed for meeting the matrix's rounding level below this.
_ACCURATE_ENOUGH = 1e-7
# Rounding alone leaves a residual of up to this times |A| |x|.
_ROUNDING = 1e-14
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
    """One matrix and its current method. It may be shared by threads; a pickle holds only what rebuilds the method."""

    has_network = False

    def __init__(self, system: System, request: Request, workload: Workload = _ONE_SOURCE) -> None:
        self.system, self.weights, self.kind, self.reason = system, request.weights, Kind.LEARNED, ""
        self.is_singular = False
        # The residual that one application of the factors leaves, if refinement can lower it.
        self._error_of_factors = 0.0
        self.departures: list[str] = []
        self._is_forced = request.architecture not in ("auto", "exact")
        self._may_move_on = not self._is_forced
        self._requested, self._workload = request.architecture, workload
        self._tried: set[Kind] = set()
        self._device = choose_device(request.device, system.matrix)
        self._lock = threading.RLock()
        self._method: Method | None = None
        self._volume = _as_volume(system)
        self._set_up(request, workload)

    @property
    def architecture(self) -> str:
        if self.kind is Kind.LEARNED:
            return self._requested if self._is_forced else TWO_GRID
        return VOLUME_KINDS.get(self.kind, "exact")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_method": None, "_volume": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())
        self._volume = _as_volume(self.system)

    @property
    def method(self) -> Method:
        with self._lock:
            if self._method is None:
                self._use(Choice(self.kind, self.reason))
            assert self._method is not None
            return self._method

    def prepare_for(self, workload: Workload) -> None:
        """Change to a method with a longer set-up, if that is now the choice for so many right-hand sides."""
        with self._lock:
            self._workload = workload._replace(sources=max(1, workload.sources))
            if not self.kind.is_exact and (self._may_move_on or self._volume) and workload.sources > 1:
                choice = self._choose(workload, self.method.device)
                if choice.kind.has_factors and choice.kind not in {self.kind, *self._tried}:
                    with contextlib.suppress(*OUT_OF_MEMORY):
                        self._use(choice)

    def group_size(self, workload: Workload) -> int:
        """How many right-hand sides to give `solve` at once."""
        return choose_group_size(self.kind, self.system.matrix.grid_shape, workload)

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

        return self._where_it_fits(solve_on)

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
        if not self._is_forced or (self._volume and self.architecture != LAYERED):
            return None
        method = self.method
        inverse = Repeated(method) if self.architecture == TWO_GRID else method.inverse
        return InverseOperator(inverse, self.system, method.device, self.group_size(_ONE_SOURCE))

    def invert(
        self, b: torch.Tensor, stopping: Stopping, *, transposed: bool, x0: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Like `solutions`, for one group on the CPU, but content with the rounding level.

        Factors are simply applied where that is enough. So a nearly singular matrix gives the huge solutions that an
        eigensolver is after, although their residual is large.
        """
        if not self.factors_reach(stopping.rtol):
            outcome = self.solve(b, stopping, transposed=transposed, x0=x0)
            has_missed = _has_failed(outcome) or Ending.OUT_OF_ITERATIONS in outcome.endings
            residuals = [history[-1] for history in outcome.histories]
            if not has_missed or all(residuals <= _rounding_level(outcome.x, b, self.system.unit).clip(stopping.rtol)):
                return outcome.x
            # The solve may have moved on to factors.
            if not self.factors_reach(stopping.rtol):
                raise ConvergenceError(self.summary(None, outcome.endings, outcome.histories, stopping).message)
        return self._where_it_fits(
            lambda device: apply_inverse(self.method.inverse, self.system.unit, device, b, transposed)
        )

    def factors_reach(self, rtol: float) -> bool:
        """Whether there are factors, and one application of them reaches `rtol` or the rounding level."""
        with self._lock:
            return self.kind.is_exact and self._error_of_factors <= rtol

    def product(self, x: torch.Tensor, *, transposed: bool) -> torch.Tensor:
        """The user's matrix times fields, on their device."""

        def multiply_on(device: torch.device) -> torch.Tensor:
            image = self.method.matrix_for(transposed).apply(moved(x, device))
            return moved(rescaled(image, np.full(len(x), self.system.unit)), x.device)

        return self._where_it_fits(multiply_on)

    def _where_it_fits(self, job: Callable[[torch.device], Result]) -> Result:
        """``job(device)`` for the method's device. Under "auto", the method moves to the CPU if a GPU runs short."""
        first = self.method.device

        def follow(device: torch.device) -> Result:
            if device != first:
                with self._lock:
                    self._device, self._method = "cpu", None
            return job(device)

        return where_it_fits(self._device, follow, first=first)

    def _solve_until_done(
        self,
        b: torch.Tensor,
        x0: torch.Tensor | None,
        stopping: Stopping,
        transposed: bool,
        report: Callable[[float], None] | None,
    ) -> Outcome:
        """With `system.matrix`, for fields with entries near one."""
        outcome = None
        while True:
            done = outcome.iterations if outcome else 0
            # A low max_iter is no stall.
            left = max(stopping.max_iter, Stopping.max_iter) - done
            with self._lock:
                method, kind, volume, patience = self.method, self.kind, self._volume, self._patience(left)
            # The solution, the residual, and a few directions with their images.
            require_memory(7 * b.nbytes, "Solving", method.device)
            rhs = b.to(method.device)
            iterate = partial(
                solve_iteratively,
                transposed=transposed,
                rtol=float(stopping.rtol),
                max_iter=stopping.max_iter - done,
                patience=patience,
                restart=restart_for_volume(volume, kind, rhs) if volume else RESTART,
                stationary=stopping.stationary,
                is_exact=kind.is_exact,
                report=report,
            )
            guess = None if x0 is None else x0.to(method.device)
            matrix = method.matrix_for(transposed)
            even = method.transposed_with_even_rows if transposed else method.with_even_rows
            later = solve_in_both_scalings(iterate, (matrix, method.inverse), even, rhs, guess)
            outcome = outcome.continued_by(later) if outcome else later
            if not (_has_failed(outcome) and outcome.iterations < stopping.max_iter):
                return outcome
            # With nothing to move on to after all, the method may deserve more patience than it got.
            if not self._move_on(method, f"{kind.value} stalled") and self._patience(left) == patience:
                return outcome
            x0 = outcome.x

    def _patience(self, iterations_left: int) -> Patience:
        if self._volume and not self.kind.is_exact:
            return patience_for_volume(self._volume, self.kind, self._following(), self._workload, iterations_left)
        return _PLANE_PATIENCE if self._may_move_on or self.kind.is_exact else ENDLESS

    def _following(self) -> Kind | None:
        """The method that would replace this one."""
        if self._volume and not self.kind.is_exact:
            return self._instead_of(self.kind)
        return self.kind.fallback if self._may_move_on else None

    def _instead_of(self, kind: Kind) -> Kind | None:
        assert self._volume
        return next_for_volume(
            self._volume, self._requested, self._workload, {kind, *self._tried}, resolve_device(self._device)
        )

    def _advice(self, endings: set[Ending]) -> str | None:
        if endings <= {Ending.CONVERGED, Ending.CONVERGED_WITH_EVEN_ROWS}:
            return None
        if self.is_singular:
            return f"{SINGULAR} Add absorption or a boundary that fixes the field."
        if Ending.OUT_OF_ITERATIONS in endings:
            return "Raise max_iter" + (', or use architecture="exact".' if self.kind is Kind.LEARNED else ".")
        if Ending.STALLED in endings and self.kind in VOLUME_KINDS and not self._is_forced:
            return "Every method that fits in memory has stalled. More absorption or a smaller grid would help."
        if Ending.STALLED in endings and not self.kind.is_exact:
            return 'The iteration broke down on this matrix; use architecture="auto" or "exact".'
        return "Rounding errors in this matrix allow no less. Raise rtol; if it is large already, A is nearly singular."

    def _choose(self, workload: Workload, device: torch.device) -> Choice:
        return choose_method(self.system.matrix, self._volume, self._requested, workload, device)

    def _set_up(self, request: Request, workload: Workload) -> None:
        choice = self._choose(workload, resolve_device(self._device))
        use = partial(self._use, choice, fine_tune_steps=request.fine_tune_steps, verbose=request.verbose)
        try:
            use(insist=self._is_forced)
            return
        except OUT_OF_MEMORY:
            # Only the dissection itself knows exactly what its factors need.
            if not (self._volume and choice.kind.has_factors and (kind := self._instead_of(choice.kind))):
                raise
            self._use(Choice(kind))
            return
        except UnsuitableError as objection:
            reason = str(objection)
        try:
            self._use_exact(Kind.DISSECTION, reason)
        except OUT_OF_MEMORY:
            use()

    def _use(self, choice: Choice, *, insist: bool = True, **tuning: Any) -> None:
        if choice.kind.is_exact:
            self._use_exact(*choice)
            return
        if self._volume:
            build = partial(build_for_volume, self._volume, choice.kind, self.weights, **tuning)
        else:
            assert isinstance(self.system.matrix, Stencil)
            build = partial(build_learned, self.system.matrix, self.architecture, self.weights, insist=insist, **tuning)
        learned = where_it_fits(self._device, build)
        self._method, self.kind, self.departures = learned.method, choice.kind, learned.departures
        self.reason = choice.reason or learned.summary
        if learned.weights:
            self.weights, self.has_network = learned.weights, True

    def _use_exact(self, kind: Kind, reason: str) -> None:
        """Take the first exact method from `kind` on that solves a trial source."""

        def tried(device: torch.device) -> tuple[Method, float, float]:
            method = build_exact(kind, self.system, device)
            return method, *self._probe(method)

        while True:
            method, residual, error = where_it_fits(self._device if kind is Kind.DISSECTION else "cpu", tried)
            if residual <= 1e-6 or kind.fallback is None:
                break
            del method
            kind, reason = kind.fallback, f"{kind.value} was not accurate enough"
        self._method, self.kind, self.reason, self.is_singular = method, kind, reason, not residual < 1e-4
        self._error_of_factors = 0.0 if self.is_singular else error
        # What was read off a volume is of no more use.
        self._volume = None

    def _move_on(self, failed: Method, reason: str) -> bool:
        """Replace a method that failed, memory permitting. Return whether there is now another to try."""
        with self._lock:
            while self._method is failed and (following := self._following()):
                self._tried.add(self.kind)
                try:
                    self._use(Choice(following, reason))
                except OUT_OF_MEMORY:
                    self._tried.add(following)
                    if following.is_exact:
                        self._may_move_on = False
                        self.reason += "; a more exact method does not fit in memory"
            return self._method is not failed

    @recycling()
    def _probe(self, method: Method) -> tuple[float, float]:
        """The residuals that factors leave on a fixed noise, with every row counting alike.

        The first is after refinement. The second is before it, and is zero if rounding explains it.
        """
        rng, noise = np.random.default_rng(0), empty((1, *method.matrix.grid_shape), torch.complex128)
        # Drawing every number would take as long as an iteration; a period that is prime does as well.
        period, values = np.exp(2j * np.pi * rng.random(min(self.system.size, 65521))), noise.numpy().reshape(-1)
        for first in range(0, len(values), len(period)):
            values[first : first + len(period)] = period[: len(values) - first]
        matrix, inverse = method.with_even_rows or (method.matrix, method.inverse)
        outcome = solve_iteratively(matrix, inverse, moved(noise, method.device), rtol=1e-6, max_iter=3, is_exact=True)
        history = outcome.histories[0]
        return history[-1], 0.0 if history[1] <= _rounding_level(outcome.x, noise)[0] else history[1]


def _as_volume(system: System) -> Volume | None:
    matrix = system.matrix
    return None if isinstance(matrix, SparseMatrix) or matrix.ndim != 3 else Volume(matrix)


def _rounding_level(x: torch.Tensor, b: torch.Tensor, unit: float = 1.0) -> np.ndarray:
    """The relative residuals that rounding explains, for a matrix with entries near `unit`."""
    (x, x_sizes), (b, b_sizes) = normalised(x, "x"), normalised(b, "b")
    return _ROUNDING * (unit * x_sizes / b_sizes) * norms(x) / norms(b).clip(np.finfo(float).tiny)


def _has_failed(outcome: Outcome) -> bool:
    return any(
        ending is Ending.STALLED or (ending is Ending.AT_ROUNDING_LEVEL and history[-1] > _ACCURATE_ENOUGH)
        for ending, history in zip(outcome.endings, outcome.histories, strict=True)
    )
