"""One matrix's current method, and replacing it: after a stall, for many right-hand sides, or when a GPU runs short."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from neuralhelm.linalg.krylov import ENDLESS, RESTART, Patience
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import SparseMatrix, System
from neuralhelm.solvers.choice import Request, choose_device, choose_method
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID, VOLUME_KINDS, Choice, Kind, Workload
from neuralhelm.solvers.methods import Method, UnsuitableError, build_exact, build_for_volume, build_learned
from neuralhelm.solvers.trial import try_factors
from neuralhelm.solvers.volume_choice import HOPELESS_RATE, next_for_volume, patience_for_volume, restart_for_volume
from neuralhelm.solvers.volumes import Volume
from neuralhelm.support.devices import OUT_OF_MEMORY, Result, where_it_fits

# At this factor an iteration, 1e-7 is some thirty iterations away, which is about the price of factoring in 2-D.
_PLANE_PATIENCE = Patience(0.6)


class Attempt(NamedTuple):
    """A method, and how to iterate with it."""

    method: Method
    kind: Kind
    patience: Patience
    restart: int


class Succession:
    """It may be shared by threads. A pickle holds only what rebuilds the method."""

    def __init__(self, system: System, request: Request, workload: Workload) -> None:
        self.weights, self.kind, self.reason = request.weights, Kind.LEARNED, ""
        self.has_network = self.is_singular = False
        self.is_forced = request.architecture not in ("auto", "exact")
        self.departures: list[str] = []
        # The residual that one application of the factors leaves, if refinement can lower it.
        self._error_of_factors = 0.0
        self._system, self._requested, self._workload = system, request.architecture, workload
        self._device = choose_device(request.device, system.matrix)
        self._may_factor = not self.is_forced
        # For each method that was left, the factor by which it was lowering the residual; 1 once it has no hope.
        self._tried: dict[Kind, float] = {}
        self._lock = threading.RLock()
        self._method: Method | None = None
        # What is read off a 3-D matrix, for as long as an iterative method may need it.
        self._volume = _as_volume(system)
        self._set_up(request)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_method": None, "_volume": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())
        self._volume = None if self.kind.is_exact else _as_volume(self._system)

    @property
    def architecture(self) -> str:
        if self.kind is Kind.LEARNED:
            return self._requested if self.is_forced else TWO_GRID
        return VOLUME_KINDS.get(self.kind, "exact")

    @property
    def is_fixed_map(self) -> bool:
        """Whether a linear method was asked for by name. The 3-D cycle is not linear."""
        return self.is_forced and (self.kind is Kind.LEARNED or self.architecture == LAYERED)

    @property
    def current(self) -> Method:
        with self._lock:
            if self._method is None:
                reason = self.reason
                self._use(Choice(self.kind, reason))
                self.reason = reason
            assert self._method is not None
            return self._method

    def factors_reach(self, rtol: float) -> bool:
        """Whether there are factors, and one application of them reaches `rtol` or the rounding level."""
        with self._lock:
            return self.kind.is_exact and self._error_of_factors <= rtol

    def prepare_for(self, workload: Workload) -> None:
        """Change to a method with a longer set-up, if that is now the choice for so many right-hand sides."""
        with self._lock:
            self._workload = workload._replace(sources=max(1, workload.sources))
            if not self.kind.is_exact and (self._may_factor or self._volume) and workload.sources > 1:
                choice = self._choose(self.current.device)
                if choice.kind.has_factors and choice.kind not in {self.kind, *self._tried}:
                    with contextlib.suppress(*OUT_OF_MEMORY):
                        self._use(choice)

    def where_it_fits(self, job: Callable[[torch.device], Result]) -> Result:
        """``job(device)`` for the method's device. Under "auto", the method moves to the CPU if a GPU runs short."""
        first = self.current.device

        def follow(device: torch.device) -> Result:
            if device != first:
                with self._lock:
                    self._device, self._method = "cpu", None
            return job(device)

        return where_it_fits(self._device, follow, first=first)

    def attempt(self, unknowns: int, iterations_left: int) -> Attempt:
        """For right-hand sides with so many `unknowns` in all."""
        with self._lock:
            method, kind, volume = self.current, self.kind, self._volume
            if not volume:
                return Attempt(method, kind, _PLANE_PATIENCE if self._may_factor or kind.is_exact else ENDLESS, RESTART)
            patience = patience_for_volume(volume, kind, self._after(kind), self._workload, iterations_left)
            return Attempt(method, kind, patience, restart_for_volume(volume, kind, unknowns, method.device))

    def move_on(self, failed: Attempt, rate: float) -> None:
        """Replace a method that stalled at this `rate`, if another fits in memory and no other thread has done so.

        Methods that were left for another iterative one, only for being slow, get their turn again before factors do.
        """
        with self._lock:
            if self._method is failed.method:
                following = self._after(self.kind)
                self._tried[self.kind] = rate if following and not following.is_exact else 1
            while self._method is failed.method and (following := self._replacement()):
                try:
                    self._use(Choice(following, f"{failed.kind.value} stalled"))
                    return
                except OUT_OF_MEMORY:
                    self._tried[following] = 1
                    if following.is_exact:
                        self._may_factor = False
                        self.reason += "; a more exact method does not fit in memory"

    def _replacement(self) -> Kind | None:
        following = self._after(self.kind)
        if following and not following.is_exact:
            return following
        rates = {kind: rate for kind, rate in self._tried.items() if kind is not self.kind and rate < HOPELESS_RATE}
        return min(rates, key=rates.__getitem__, default=following)

    def _after(self, kind: Kind) -> Kind | None:
        if self._volume:
            return next_for_volume(self._volume, self._requested, self._workload, {kind, *self._tried}, self._device)
        return kind.fallback if self._may_factor else None

    def _choose(self, device: Any) -> Choice:
        return choose_method(self._system.matrix, self._volume, self._requested, self._workload, device)

    def _set_up(self, request: Request) -> None:
        choice = self._choose(self._device)
        use = partial(self._use, fine_tune_steps=request.fine_tune_steps, verbose=request.verbose)
        try:
            use(choice, insist=self.is_forced)
            return
        except OUT_OF_MEMORY:
            # Only the dissection itself knows exactly what its factors need.
            if not (self._volume and choice.kind.has_factors and (kind := self._after(choice.kind))):
                raise
            self._tried[choice.kind] = 1
            instead = Choice(kind)
        except UnsuitableError as objection:
            instead = Choice(Kind.DISSECTION, str(objection))
        try:
            use(instead)
        except OUT_OF_MEMORY:
            if choice.kind is not Kind.LEARNED:
                raise
            use(choice)

    def _use(self, choice: Choice, *, insist: bool = True, **tuning: Any) -> None:
        if choice.kind.is_exact:
            self._use_exact(*choice)
            return
        if self._volume:
            build = partial(build_for_volume, self._volume, choice.kind, self.weights, **tuning)
        else:
            matrix = self._system.matrix
            assert isinstance(matrix, Stencil)
            build = partial(build_learned, matrix, self.architecture, self.weights, insist=insist, **tuning)
        learned = where_it_fits(self._device, build)
        self._method, self.kind, self.departures = learned.method, choice.kind, learned.departures
        self.reason = "; ".join(filter(None, (learned.summary, choice.reason)))
        if learned.weights:
            self.weights, self.has_network = learned.weights, True

    def _use_exact(self, kind: Kind, reason: str) -> None:
        """Take the first exact method from `kind` on that solves a trial source."""

        def tried(device: torch.device) -> tuple[Method, float, float]:
            method = build_exact(kind, self._system, device)
            return method, *try_factors(method)

        while True:
            method, residual, error = where_it_fits(self._device if kind is Kind.DISSECTION else "cpu", tried)
            if residual <= 1e-6 or kind.fallback is None:
                break
            del method
            kind, reason = kind.fallback, f"{kind.value} was not accurate enough"
        self._method, self.kind, self.reason, self.is_singular = method, kind, reason, not residual < 1e-4
        self._error_of_factors, self._volume = 0.0 if self.is_singular else error, None


def _as_volume(system: System) -> Volume | None:
    matrix = system.matrix
    return None if isinstance(matrix, SparseMatrix) or matrix.ndim != 3 else Volume(matrix)
