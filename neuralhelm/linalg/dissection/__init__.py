"""A direct solver for stencils, by nested dissection."""

from neuralhelm.linalg.dissection.solver import Dissection, factor_bytes

__all__ = ["Dissection", "factor_bytes"]
