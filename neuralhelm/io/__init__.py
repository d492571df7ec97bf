"""Models, positions, matrices and arrays in people's files.

Each reader gives what a person would read in the file. Where there are two readings it raises `ValueError`, and names
the option that settles it.
"""

from neuralhelm.io.arrays import read_array, read_matrix
from neuralhelm.io.models import StoredModel, read_model, write_model
from neuralhelm.io.positions import read_positions

__all__ = ["StoredModel", "read_array", "read_matrix", "read_model", "read_positions", "write_model"]
