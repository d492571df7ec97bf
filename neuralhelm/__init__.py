"""Fast learned solvers for time-harmonic waves in two dimensions."""

from neuralhelm.forward.problem import HelmholtzProblem

__all__ = ["HelmholtzProblem"]

__version__ = "0.1.0"
