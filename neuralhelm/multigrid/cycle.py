"""The cycle: smooth, solve exactly on the coarse grid, smooth again."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch

from neuralhelm.linalg.balancing import Scaling
from neuralhelm.linalg.banded import Banded, mix_both
from neuralhelm.linalg.direct import DifferentiableFactors
from neuralhelm.linalg.smoothing import Smoother
from neuralhelm.linalg.stencil import NINE_POINTS, Stencil
from neuralhelm.multigrid.coarsening import Coarsening
from neuralhelm.multigrid.network import Features, SetupNetwork
from neuralhelm.support.precision import single_precision


@dataclass(frozen=True, eq=False)
class _Half:
    """What is done on one side of the coarse solve."""

    smoother: Smoother
    filter: Stencil

    def transposed(self, stencil: Stencil) -> "_Half":
        smoother = self.smoother
        return _Half(
            Smoother(stencil, smoother.jacobi, smoother.weights.flip(0), smoother.weight_rows), self.filter.transposed()
        )


class TwoGridCycle:
    """A fixed complex-linear approximation to the inverse of a matrix."""

    dtype = torch.complex64

    def __init__(self, coarsening: Coarsening, network: SetupNetwork, features: Features) -> None:
        balanced, (axis_y, axis_x) = coarsening.balanced, coarsening.layout.axes
        with single_precision(features.levels.device):
            tuning = network(features)
        sweep_factors, filters = tuning.sweep_factors, tuning.filters
        if coarsening.is_conjugated:
            sweep_factors, filters = sweep_factors.conj(), filters.conj()

        elements = coarsening.dispersion + tuning.elements * features.stiffness
        coarse = Stencil(
            NINE_POINTS, (coarsening.galerkin + coarsening.assemble_elements(elements)).to(torch.complex128)
        )
        self._coarse = DifferentiableFactors(coarse, symmetric=balanced.symmetric, dtype=self.dtype)
        self._interpolation = coarsening.interpolation
        self._scaling: Scaling = balanced.scaling

        spread = Banded(sp.csr_array((np.ones(axis_x.size), (np.arange(axis_x.size), axis_x.site_of_node))))
        weights = spread.along_x(coarsening.sweep_weights * sweep_factors)
        rows = torch.from_numpy(axis_y.site_of_node).to(weights.device)
        identity = torch.tensor([offset == (0, 0) for offset in NINE_POINTS], device=weights.device)[:, None, None]
        self._halves = [
            _Half(
                Smoother(balanced.stencil, coarsening.jacobi, half, rows),
                Stencil(NINE_POINTS, coarsening.assemble_filter(taps) + identity),
            )
            for half, taps in zip(weights.chunk(2), filters, strict=True)
        ]

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        """The cycle, or its transpose, on complex64 fields (k, ny, nx)."""
        return self._scaling.invert(self._cycle, fields, transposed)

    @cached_property
    def _transposed_halves(self) -> list[_Half]:
        stencil = self._halves[0].smoother.stencil.transposed()
        return [half.transposed(stencil) for half in reversed(self._halves)]

    def _cycle(self, rhs: torch.Tensor, transposed: bool) -> torch.Tensor:
        before, after = self._transposed_halves if transposed else self._halves
        along_y, along_x = self._interpolation
        guess, residual = before.smoother.start(rhs)
        coarse = mix_both(along_y.transposed, along_x.transposed, residual)
        coarse = after.filter.apply(self._coarse.solve(before.filter.apply(coarse), transposed=transposed))
        return after.smoother.improve(rhs, along_y.along_y(along_x.along_x(coarse), base=guess))
