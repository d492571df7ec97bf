"""A direct solver for stencils, by nested dissection."""

from neuralhelm.linalg.dissection.solver import Dissection, bytes_to_factor

__all__ = ["Dissection", "bytes_to_factor"]
