"""The matrix as a dissection reads it."""

from typing import NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.dispatch import as_array


class Entries(NamedTuple):
    """A stencil's planes, (plane, node), and a factor for each row, (node,), which is applied as the row is read."""

    planes: torch.Tensor
    row_factors: torch.Tensor | None

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """For kernels, with an empty array for no factors."""
        return as_array(self.planes), np.empty(0, complex) if self.row_factors is None else as_array(self.row_factors)

    def take(self, indices: torch.Tensor) -> torch.Tensor:
        """The entries at flat indices into the planes."""
        values = self.planes.take(indices)
        return values if self.row_factors is None else values * self.row_factors.take(indices % self.planes.shape[1])
