"""The ways in which a solve can fail."""

import numpy as np


class SingularMatrixError(np.linalg.LinAlgError):
    """The matrix has no inverse."""

    @classmethod
    def of_zero_row(cls, row: int) -> "SingularMatrixError":
        return cls(f"The matrix is singular: row {row} is all zeros.")


class ConvergenceError(RuntimeError):
    """A solve did not reach its tolerance. `solve_with_info` returns the best answer instead of raising this."""
