"""Fast learned solvers for time-harmonic waves in two dimensions."""

from neuralhelm.forward.estimator import NeuralHelmholtzPreconditioner
from neuralhelm.forward.problem import HelmholtzProblem
from neuralhelm.forward.result import SolveResult
from neuralhelm.forward.training import train_solver
from neuralhelm.linalg.errors import ConvergenceError, SingularMatrixError

__all__ = [
    "ConvergenceError",
    "HelmholtzProblem",
    "NeuralHelmholtzPreconditioner",
    "SingularMatrixError",
    "SolveResult",
    "train_solver",
]

__version__ = "0.1.0"
