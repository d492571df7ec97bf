"""Fast learned solvers for time-harmonic waves in two and three dimensions."""

from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.imaging.checking import DataCheck
from neuralhelm.imaging.estimator import WideBandInverter
from neuralhelm.imaging.linear import filtered_back_projection
from neuralhelm.inversion.scattering import full_waveform_inversion
from neuralhelm.inversion.surveys import invert_survey
from neuralhelm.learning.loop import TrainingError
from neuralhelm.linalg.errors import ConvergenceError, SingularMatrixError
from neuralhelm.mgcfnn.configuration import NetworkConfiguration
from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.scattering.simulation import simulate_scattering
from neuralhelm.solvers.baselines import born_series, shifted_laplacian
from neuralhelm.solvers.estimator import NeuralHelmholtzPreconditioner, OutsideTrainingWarning
from neuralhelm.solvers.result import SolveResult
from neuralhelm.surveys.survey import simulate_survey
from neuralhelm.training.train import train_solver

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
