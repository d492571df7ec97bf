"""Fast learned solvers for time-harmonic waves in two dimensions."""

from neuralhelm.forward.baselines import born_series, shifted_laplacian
from neuralhelm.forward.estimator import NeuralHelmholtzPreconditioner, OutsideTrainingWarning
from neuralhelm.forward.paper.configuration import NetworkConfiguration
from neuralhelm.forward.problem import HelmholtzProblem
from neuralhelm.forward.result import SolveResult
from neuralhelm.forward.training import train_solver
from neuralhelm.learning.loop import TrainingError
from neuralhelm.linalg.errors import ConvergenceError, SingularMatrixError

__all__ = [
    "ConvergenceError",
    "HelmholtzProblem",
    "NetworkConfiguration",
    "NeuralHelmholtzPreconditioner",
    "OutsideTrainingWarning",
    "SingularMatrixError",
    "SolveResult",
    "TrainingError",
    "born_series",
    "shifted_laplacian",
    "train_solver",
]

__version__ = "0.1.0"
