"""The 2-D cycle's parts, as the set-up network tunes them: Jacobi sweeps, filtered transfers and coarse factors."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch

from neuralhelm.linalg.banded import Banded, mix_both
from neuralhelm.linalg.direct import DifferentiableFactors
from neuralhelm.linalg.smoothing import Smoother
from neuralhelm.linalg.stencil import NINE_POINTS, Stencil
from neuralhelm.multigrid.coarsening import Coarsening
from neuralhelm.multigrid.cycle import TwoGridCycle
from neuralhelm.multigrid.network import Features, SetupNetwork
from neuralhelm.support.precision import single_precision


@dataclass(frozen=True, eq=False)
class Sweeps:
    first: Smoother
    second: Smoother

    def before(self, rhs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.first.start(rhs)

    def after(self, rhs: torch.Tensor, guess: torch.Tensor) -> torch.Tensor:
        return self.second.improve(rhs, guess)

    def transposed(self) -> "Sweeps":
        stencil, halves = self.first.stencil.transposed(), (self.second, self.first)
        return Sweeps(*(Smoother(stencil, half.jacobi, half.weights.flip(0), half.weight_rows) for half in halves))


@dataclass(frozen=True, eq=False)
class FilteredTransfer:
    """Interpolation along each axis, with a filter on the coarse grid on the way `down` and another on the way `up`."""

    along_y: Banded
    along_x: Banded
    down: Stencil
    up: Stencil

    def restrict(self, residual: torch.Tensor) -> torch.Tensor:
        return self.down.apply(mix_both(self.along_y.transposed, self.along_x.transposed, residual))

    def prolong(self, coarse: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
        return self.along_y.along_y(self.along_x.along_x(self.up.apply(coarse)), base=base)

    def transposed(self) -> "FilteredTransfer":
        return FilteredTransfer(self.along_y, self.along_x, self.up.transposed(), self.down.transposed())


def learned_cycle(coarsening: Coarsening, network: SetupNetwork, features: Features) -> TwoGridCycle:
    """A fixed complex-linear map. Autograd can follow it back to the network's weights."""
    balanced, (axis_y, axis_x) = coarsening.balanced, coarsening.layout.axes
    with single_precision(features.levels.device):
        tuning = network(features)
    sweep_factors, filters = tuning.sweep_factors, tuning.filters
    if coarsening.is_conjugated:
        sweep_factors, filters = sweep_factors.conj(), filters.conj()

    elements = coarsening.dispersion + tuning.elements * features.stiffness
    coarse = Stencil(NINE_POINTS, (coarsening.galerkin + coarsening.assemble_elements(elements)).to(torch.complex128))
    factors = DifferentiableFactors(coarse, symmetric=balanced.symmetric, dtype=torch.complex64)

    spread = Banded(sp.csr_array((np.ones(axis_x.size), (np.arange(axis_x.size), axis_x.site_of_node))))
    weights = spread.along_x(coarsening.sweep_weights * sweep_factors)
    rows = torch.from_numpy(axis_y.site_of_node).to(weights.device)
    sweeps = Sweeps(*(Smoother(balanced.stencil, coarsening.jacobi, half, rows) for half in weights.chunk(2)))

    identity = torch.tensor([offset == (0, 0) for offset in NINE_POINTS], device=weights.device)[:, None, None]
    down, up = (Stencil(NINE_POINTS, coarsening.assemble_filter(taps) + identity) for taps in filters)
    return TwoGridCycle(sweeps, FilteredTransfer(*coarsening.interpolation, down, up), factors.solve, balanced.scaling)
