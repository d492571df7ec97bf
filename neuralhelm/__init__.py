"""Fast learned solvers for time-harmonic waves in two dimensions."""

__version__ = "0.1.0"
