"""A direct solver for stencils, by nested dissection."""

from neuralhelm.linalg.dissection.solver import Dissection

__all__ = ["Dissection"]
