"""What a solve reports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class SolveResult:
    """The outcome of `NeuralHelmholtzPreconditioner.solve_with_info`.

    Residuals are ``|b - A x| / |b|`` in the matrix's own row scaling or, where rounding bars the tolerance in that,
    with rows of equal size; `message` then says so. With several right-hand sides, all but `x` and the two
    ``column_`` attributes describe the worst of them.

    Attributes
    ----------
    x : ndarray or Tensor, complex128, shaped like `b`
        The solution, or the last one found.
    converged : bool
        Whether `residual` meets the tolerance. Where rows differ in size by over 1000, the residual with rows of equal
        size must meet it too, since the large rows would hide the others.
    iterations : int
        How often the preconditioner was applied.
    residual : float
        The true residual of `x`, computed in double precision.
    history : ndarray of shape (iterations + 1,)
        The residual at the start and after each iteration. Those before the last are the Krylov loop's estimates.
    message : str
        How the solve ended and, after a miss, what to try.
    column_iterations, column_residuals : ndarray of shape (k,)
        `iterations` and `residual` for each right-hand side.
    inner_iterations : int
        The steps that the 3-D cycle took on its coarse grid, in all. Other methods take none.
    """

    x: Any = field(repr=False)
    converged: bool
    iterations: int
    residual: float
    history: np.ndarray = field(repr=False)
    message: str
    column_iterations: np.ndarray = field(repr=False)
    column_residuals: np.ndarray = field(repr=False)
    inner_iterations: int = field(default=0, repr=False)

    @classmethod
    def of(
        cls, x: Any, histories: list[list[float]], rtol: float, advice: str | None, with_even_rows: bool
    ) -> "SolveResult":
        """Sum up the history of each right-hand side. `advice` explains a miss, and is None after none."""
        counts = np.array([len(history) - 1 for history in histories], int)
        iterations = int(counts.max(initial=0))
        table = np.array([history + history[-1:] * (iterations + 1 - len(history)) for history in histories])
        table = table.reshape(len(histories), iterations + 1)
        worst = table.max(0, initial=0)
        residual = float(worst[-1])
        state = f"a relative residual of {residual:.2g} after {iterations} iteration{'s' * (iterations != 1)}"
        if with_even_rows:
            state += ", with rows of equal size, since rounding in the largest rows exceeds the tolerance"
        if advice is not None and residual <= rtol:
            state += ", which hides that of the matrix's smaller rows"
        message = f"Converged: {state}." if advice is None else f"Not converged: {state}, for rtol={rtol:g}. {advice}"
        return cls(x, advice is None, iterations, residual, worst, message, counts, table[:, -1])
