"""Fast learned solvers for time-harmonic waves in two dimensions."""

from neuralhelm.forward.baselines import born_series, shifted_laplacian
from neuralhelm.forward.estimator import NeuralHelmholtzPreconditioner, OutsideTrainingWarning
from neuralhelm.forward.paper.configuration import NetworkConfiguration
from neuralhelm.forward.problem import HelmholtzProblem
from neuralhelm.forward.result import SolveResult
from neuralhelm.forward.survey import simulate_survey
from neuralhelm.forward.training import train_solver
from neuralhelm.inverse.acquisition import Acquisition
from neuralhelm.inverse.checking import DataCheck
from neuralhelm.inverse.estimator import WideBandInverter
from neuralhelm.inverse.inversion import full_waveform_inversion, invert_survey
from neuralhelm.inverse.linear import filtered_back_projection
from neuralhelm.inverse.simulation import simulate_scattering
from neuralhelm.learning.loop import TrainingError
from neuralhelm.linalg.errors import ConvergenceError, SingularMatrixError

__all__ = [
    "Acquisition",
    "ConvergenceError",
    "DataCheck",
    "HelmholtzProblem",
    "NetworkConfiguration",
    "NeuralHelmholtzPreconditioner",
    "OutsideTrainingWarning",
    "SingularMatrixError",
    "SolveResult",
    "TrainingError",
    "WideBandInverter",
    "born_series",
    "filtered_back_projection",
    "full_waveform_inversion",
    "invert_survey",
    "shifted_laplacian",
    "simulate_scattering",
    "simulate_survey",
    "train_solver",
]

__version__ = "0.3.0"
