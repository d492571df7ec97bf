"""One of the paper's networks, set up for a matrix."""

import numpy as np
import scipy.sparse as sp
import torch

from neuralhelm.linalg.balancing import Scaling
from neuralhelm.linalg.banded import Banded
from neuralhelm.mgcfnn.network import PaperNetwork
from neuralhelm.mgcfnn.problem import PaperMedium
from neuralhelm.support.precision import single_precision


class _Extension:
    """An axis, extended if need be to a length that the network's levels divide evenly.

    The medium is mirrored in the wall and the source is mirrored with a change of sign, so the field still vanishes at
    the wall although the network's own wall has moved.
    """

    def __init__(self, size: int, period: int) -> None:
        # Too few mirrored nodes do not hold the wall in place. Networks of few levels are for coarse grids, whose
        # sponges are so thin that many would look unlike any in training.
        least = 14 if period >= 8 else 3
        fits = (size + 1) % period == 0 and size + 1 >= 2 * period
        length = size if fits else max(2, -(-(size + 1 + least) // period)) * period - 1
        phase = np.arange(1, length + 1) % (2 * size + 2)
        self.nodes = (np.minimum(phase, 2 * size + 2 - phase) - 1).clip(0, size - 1)
        signs = np.sign(size + 1 - phase) * (phase > 0)
        self.of_source = Banded(sp.coo_array((signs, (np.arange(length), self.nodes)), shape=(length, size)))


class NetworkInverse:
    """A fixed complex-linear approximation to the inverse of a matrix."""

    dtype = torch.complex64

    def __init__(self, network: PaperNetwork, medium: PaperMedium, scaling: Scaling) -> None:
        self._scaling, self._is_conjugated = scaling, medium.is_conjugated
        ny, nx = medium.squares.shape
        y, x = (_Extension(size, network.period) for size in (ny, nx))
        with single_precision(medium.squares.device):
            solve = network(medium.squares[y.nodes][:, x.nodes])

        def solve_extended(fields: torch.Tensor) -> torch.Tensor:
            return solve(x.of_source.along_x(y.of_source.along_y(fields)))[:, :ny, :nx]

        self._solve = solve if (len(y.nodes), len(x.nodes)) == (ny, nx) else solve_extended

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        with single_precision(fields.device):
            return self._scaling.invert(self._apply_balanced, fields, transposed)

    def _apply_balanced(self, fields: torch.Tensor, transposed: bool) -> torch.Tensor:
        solve = self._adjoint if transposed else self._solve
        if transposed == self._is_conjugated:
            return solve(fields)
        return solve(fields.conj_physical()).conj_physical()

    def _adjoint(self, fields: torch.Tensor) -> torch.Tensor:
        """The network is linear, so its backward pass at any point is its conjugate transpose."""
        with torch.inference_mode(False), torch.enable_grad():
            origin = torch.zeros_like(fields, requires_grad=True)
            return torch.autograd.grad(self._solve(origin), origin, fields.clone())[0]
