"""Solving with the quickest method that works, and moving on to the next when it does not."""

import contextlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.equilibration import solve_in_both_scalings
from neuralhelm.linalg.krylov import Ending, Outcome, solve_iteratively
from neuralhelm.linalg.operator import InverseOperator
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import System
from neuralhelm.solvers.methods import Kind, Method, Repeated, UnsuitableError, build_exact, build_learned
from neuralhelm.solvers.networks import TWO_GRID
from neuralhelm.support.devices import OUT_OF_MEMORY, moved, where_it_fits
from neuralhelm.support.memory import CPU, available_bytes, empty, recycling, require_memory

Result = TypeVar("Result")

# Up to this many unknowns, or this narrow, factoring costs no more than setting up the cycle.
_SMALL, _NARROW = 200 * 200, 128
# Up to this many unknowns, a GPU spends longer on launching its kernels than a CPU does on the work.
_QUICKER_ON_CPU = 300 * 300
# At this factor an iteration, 1e-7 is some thirty iterations away, which is about the price of factoring.
_STALLED_RATE = 0.6
# No method can be blamed for meeting the matrix's rounding level below this.
_ACCURATE_ENOUGH = 1e-7
# For each unknown: about what factors take, and what a solve with eight right-hand sides does.
_FACTOR_BYTES, _BLOCK_BYTES = 1400, 1100


def device_for(device: Any, size: int) -> Any:
    """The user's `device`, unless that is "auto" and a CPU is quicker for this many unknowns."""
    return "cpu" if device == "auto" and size <= _QUICKER_ON_CPU else device


def is_worth_factoring(size: int, count: int, *, results_held: int) -> bool:
    """Whether factors solve `count` right-hand sides sooner than the cycle, as measured on a CPU, and leave room."""
    needed = size * (_FACTOR_BYTES + _BLOCK_BYTES + 16 * results_held)
    return count >= 10 * (size / 1e6) ** 0.25 and needed < available_bytes()


def has_room_for_blocks(size: int, count: int) -> bool:
    """Whether factors can take several right-hand sides at once, which is quicker."""
    return size <= _SMALL or size * (_BLOCK_BYTES + 16 * count) < available_bytes()


@dataclass(frozen=True)
class Request:
    """What the user asked for. Without `weights`, the shipped ones are used."""

    architecture: str
    weights: WeightFile | None
    device: Any
    fine_tune_steps: int = 0
    verbose: bool = False


class Solver:
    """One matrix and its current method. It may be shared by threads; a pickle holds only what rebuilds the method.

    `followed` is the matrix's equation, if autograd can follow that back to a model. A copy has `lost_history`.
    """

    followed: Discretisation | None = None
    lost_history = has_network = False

    def __init__(self, system: System, request: Request, followed: Discretisation | None = None) -> None:
        self.followed = followed
        self.system, self.weights, self.kind, self.reason = system, request.weights, Kind.LEARNED, ""
        self.is_singular, self._is_trusted = False, False
        self.departures: list[str] = []
        self._learned = TWO_GRID if request.architecture in ("auto", "exact") else request.architecture
        self._device = device_for(request.device, system.size)
        self._may_move_on = request.architecture in ("auto", "exact")
        self._lock = threading.RLock()
        self._method: Method | None = None
        self._choose(request)

    @property
    def architecture(self) -> str:
        return self._learned if self.kind is Kind.LEARNED else "exact"

    def __getstate__(self) -> dict[str, Any]:
        lost = self.lost_history or self.followed is not None
        return {**vars(self), "_lock": None, "_method": None, "followed": None, "lost_history": lost}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    def method(self) -> Method:
        with self._lock:
            if self._method is None and self.kind is Kind.LEARNED:
                self._use_learned(insist=True)
            elif self._method is None:
                self._use_exact(self.kind, self.reason)
            assert self._method is not None
            return self._method

    def where_it_fits(self, job: Callable[[torch.device], Result]) -> Result:
        """``job(device)`` for the method's device. Under "auto", the method moves to the CPU if a GPU runs short."""
        device = self.method.device
        try:
            return job(device)
        except OUT_OF_MEMORY:
            if device == CPU or self._device != "auto":
                raise
        with self._lock:
            self._device, self._method = "cpu", None
        torch.cuda.empty_cache()
        return job(CPU)

    def solve(
        self,
        b: torch.Tensor,
        x0: torch.Tensor | None,
        *,
        transposed: bool,
        rtol: float,
        max_iter: int,
        stationary: bool,
        report: Callable[[float], None] | None = None,
    ) -> Outcome:
        """Solve with `system.matrix` for complex128 fields."""
        outcome = None
        while True:
            method, is_watched = self.method, self._may_move_on or self.kind is not Kind.LEARNED
            # The solution, the residual, and a few directions with their images.
            require_memory(8 * b.nbytes, "Solving", method.device)
            iterate = partial(
                solve_iteratively,
                transposed=transposed,
                rtol=rtol,
                max_iter=max_iter - (outcome.iterations if outcome else 0),
                slowest_rate=_STALLED_RATE if is_watched else math.inf,
                stationary=stationary,
                is_exact=self.kind is not Kind.LEARNED,
                report=report,
            )
            guess = None if x0 is None else x0.to(method.device)
            matrix = method.transposed_matrix if transposed else method.matrix
            even = method.transposed_with_even_rows if transposed else method.with_even_rows
            later = solve_in_both_scalings(iterate, (matrix, method.inverse), even, b.to(method.device), guess)
            outcome = outcome.continued_by(later) if outcome else later
            if not (is_watched and _has_failed(outcome) and outcome.iterations < max_iter):
                return outcome
            if not self._move_on(method, f"{self.kind.value} stalled") and self.kind is not Kind.LEARNED:
                return outcome
            x0 = outcome.x

    def prepare_for(self, count: int) -> None:
        """Factor the matrix if that solves `count` right-hand sides sooner, and fits in memory."""
        with self._lock:
            is_cycle = self.kind is Kind.LEARNED and self._may_move_on and self.method.device.type == "cpu"
            if is_cycle and is_worth_factoring(self.system.size, count, results_held=count):
                with contextlib.suppress(MemoryError):
                    self._use_exact(Kind.DISSECTION, f"that is quicker for {count} right-hand sides")

    def operator(self) -> InverseOperator:
        """An operator never changes once it is handed out, so the cycle has to prove itself first."""
        with self._lock:
            return self.where_it_fits(self._proven_operator)

    def _proven_operator(self, device: torch.device) -> InverseOperator:
        method = self.method
        if self.architecture != TWO_GRID:
            return InverseOperator(method.inverse, self.system, device)
        twice = Method(Repeated(method), method.matrix, device)
        if self._may_move_on and not self._is_trusted:
            # A healthy cycle passes the short test. A slower one gets the chance to show that it stays on course.
            self._is_trusted = self._probe(twice, 1e-4, 2) <= 1e-4 or self._probe(twice, 1e-7, 10) <= 1e-7
            if not self._is_trusted and self._move_on(method, f"{self.kind.value} was too slow on a trial source"):
                return self.operator()
        return InverseOperator(twice.inverse, self.system, device)

    def _choose(self, request: Request) -> None:
        matrix, architecture = self.system.matrix, request.architecture
        use_learned = partial(self._use_learned, fine_tune_steps=request.fine_tune_steps, verbose=request.verbose)
        if not isinstance(matrix, Stencil):
            if not self._may_move_on:
                raise ValueError(
                    f"architecture={architecture!r} needs a matrix whose rows couple only nodes up to four apart on a "
                    "grid numbered row by row. Check grid_shape if you gave one, or use architecture='auto'."
                )
            self._use_exact(Kind.QUICK_LU, "the matrix is not a stencil on a grid")
        elif architecture == "exact":
            self._use_exact(Kind.DISSECTION, "it was asked for")
        elif architecture != "auto":
            use_learned(insist=True)
        elif self.system.size <= _SMALL or min(matrix.grid_shape) <= _NARROW:
            self._use_exact(Kind.DISSECTION, f"the grid is {'small' if self.system.size <= _SMALL else 'narrow'}")
        else:
            try:
                use_learned(insist=False)
                return
            except UnsuitableError as objection:
                reason = str(objection)
            try:
                self._use_exact(Kind.DISSECTION, reason)
            except OUT_OF_MEMORY:
                use_learned(insist=True)

    def _use_learned(self, **options: Any) -> None:
        assert isinstance(self.system.matrix, Stencil)
        build = partial(build_learned, self.system.matrix, self._learned, self.weights, **options)
        learned = where_it_fits(self._device, build)
        self._method, self.weights, self.departures = learned.method, learned.weights, learned.departures
        self.reason, self.has_network = self.reason or learned.summary, True

    def _use_exact(self, kind: Kind, reason: str) -> None:
        """Take the first exact method from `kind` on that solves a trial source."""

        def tried(device: torch.device) -> tuple[Method, float]:
            method = build_exact(kind, self.system, device)
            return method, self._probe(method, 1e-6, 3, is_exact=True)

        while True:
            method, residual = where_it_fits(self._device if kind is Kind.DISSECTION else "cpu", tried)
            if residual <= 1e-6 or kind.fallback is None:
                break
            del method
            kind, reason = kind.fallback, f"{kind.value} was not accurate enough"
        self._method, self.kind, self.reason, self.is_singular = method, kind, reason, not residual < 1e-4

    def _move_on(self, failed: Method, reason: str) -> bool:
        """Replace a method that failed, memory permitting. Return whether there is now another to try."""
        with self._lock:
            if self._method is failed and self._may_move_on and self.kind.fallback:
                try:
                    self._use_exact(self.kind.fallback, reason)
                except OUT_OF_MEMORY:
                    self._may_move_on = False
                    self.reason += "; a more exact method does not fit in memory"
            return self._method is not failed

    @recycling()
    def _probe(self, method: Method, rtol: float, max_iter: int, *, is_exact: bool = False) -> float:
        """The residual left on a fixed noise, with every row counting alike."""
        rng, noise = np.random.default_rng(0), empty((1, *method.matrix.grid_shape), torch.complex128)
        # Drawing every number would take as long as an iteration; a period that is prime does as well.
        period, values = np.exp(2j * np.pi * rng.random(min(self.system.size, 65521))), noise.numpy().reshape(-1)
        for first in range(0, len(values), len(period)):
            values[first : first + len(period)] = period[: len(values) - first]
        matrix, inverse = method.with_even_rows or (method.matrix, method.inverse)
        outcome = solve_iteratively(
            matrix, inverse, moved(noise, method.device), rtol=rtol, max_iter=max_iter, is_exact=is_exact
        )
        return outcome.histories[0][-1]


def _has_failed(outcome: Outcome) -> bool:
    return any(
        ending is Ending.STALLED or (ending is Ending.AT_ROUNDING_LEVEL and history[-1] > _ACCURATE_ENOUGH)
        for ending, history in zip(outcome.endings, outcome.histories, strict=True)
    )
