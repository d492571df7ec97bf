"""A direct solver for stencils, by nested dissection."""

from neuralhelm.linalg.dissection.cost import FactorCost
from neuralhelm.linalg.dissection.solver import Dissection, bytes_to_factor, factor_cost

__all__ = ["Dissection", "FactorCost", "bytes_to_factor", "factor_cost"]
