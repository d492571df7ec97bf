"""What a dissection costs."""

from typing import NamedTuple


class FactorCost(NamedTuple):
    """The cost of factoring, apart from the matrix itself."""

    peak_bytes: int  # the most memory in use while the factors are made
    stored_bytes: int  # what they keep afterwards
    multiplications: float  # complex ones, each with its addition: eight real operations
