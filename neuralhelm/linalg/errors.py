"""The ways in which a solve can fail."""

import numpy as np


class SingularMatrixError(np.linalg.LinAlgError):
    """The matrix has no inverse."""


class ConvergenceError(RuntimeError):
    """A solve did not reach its tolerance. `solve_with_info` returns the best answer instead of raising this."""
