"""A solver as a SciPy operator: the inverse itself, solved so accurately that it is linear for SciPy's purposes."""

from typing import Any, NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.operator import OPERAND, SystemOperator
from neuralhelm.linalg.vectors import inner_products, normalised, norms, rescaled
from neuralhelm.solvers.kinds import Workload
from neuralhelm.solvers.solver import Solver, Stopping
from neuralhelm.support.columns import Columns

# Well below the tolerances that people give to SciPy, so that its solvers end after one step.
_RTOL = 1e-10
# The cosine between two inputs from which one's solution is worth starting from.
_NEARLY_PARALLEL = 0.999
_DITHER = 1 + 8 * np.finfo(float).eps


class _Solved(NamedTuple):
    """A solution, which is never written to. Its input is not kept: it is A x, and `mark` tells if it comes again."""

    x: torch.Tensor
    mark: complex
    transposed: bool


class AccurateInverse(SystemOperator):
    """Each application is a solve. With `may_factor`, the solver chooses again as the right-hand sides add up.

    SciPy's ``gmres`` applies M to b twice, and then to a multiple of A M b, so the last solution is remembered. It is
    only ever a first guess, whose true residual the solver checks. Threads that replace each other's lose only time.
    """

    def __init__(self, solver: Solver, stopping: Stopping, *, may_factor: bool) -> None:
        super().__init__(solver.system)
        self._solver, self._may_factor = solver, may_factor
        self._stopping = Stopping(min(stopping.rtol, _RTOL), stopping.max_iter)
        self._sources = 0
        self._last: _Solved | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": None}

    def _map(self, columns: Columns, transposed: bool) -> np.ndarray:
        def invert(group: slice) -> torch.Tensor:
            return self._solver.invert(columns.read(group), self._stopping, transposed=transposed)

        if columns.count == 1 and not self._solver.methods.factors_reach(self._stopping.rtol):
            return columns.map(lambda group: self._invert_with_memory(columns.read(group), transposed), 1)
        self._last = None
        self._expect(columns.count)
        return columns.map(invert, self._solver.group_size(Workload(columns.count, columns.count)))

    def _expect(self, count: int) -> None:
        """How many more will come is unknown. Factoring once they would have paid for it at most doubles the time."""
        self._sources += count
        if self._may_factor:
            self._solver.methods.prepare_for(Workload(self._sources, results_held=count))

    def _invert_with_memory(self, field: torch.Tensor, transposed: bool) -> torch.Tensor:
        b, size = normalised(field, OPERAND)
        guess = self._take_guess(b, transposed)
        if guess is None:
            self._expect(1)
        x = self._solver.invert(b, self._stopping, transposed=transposed, x0=guess)
        self._last = _Solved(x, _dot(x, b), transposed)
        return rescaled(x, size)

    def _take_guess(self, b: torch.Tensor, transposed: bool) -> torch.Tensor | None:
        """The multiple of the last solution that nearly solves for `b`, if one does."""
        # Forgotten first, so that it does not add to the peak memory of a solve.
        last, self._last = self._last, None
        if last is None or last.transposed != transposed:
            return None
        if _dot(last.x, b) == last.mark:
            return last.x
        image, size = normalised(self._solver.product(last.x, transposed=transposed), OPERAND)
        overlap, length = _dot(image, b), norms(image)
        if not abs(overlap) > _NEARLY_PARALLEL * length * norms(b):
            return None
        guess = rescaled(last.x, overlap / length**2 / size)
        # gmres takes an exact multiple for a breakdown, and gives up if its own tolerance is tighter than ours.
        guess.numpy().reshape(-1)[::2] *= _DITHER
        return guess


def _dot(first: torch.Tensor, second: torch.Tensor) -> complex:
    return inner_products([first], second).item()
