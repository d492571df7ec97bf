"""Setting up the iterative methods for a 3-D matrix. They share what is read off it, so a second one comes cheaply."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import torch

from neuralhelm.learning.losses import Example
from neuralhelm.linalg.adjoint import Solve
from neuralhelm.linalg.balancing import Balanced, Scaling, balance
from neuralhelm.linalg.banded import Banded
from neuralhelm.linalg.dissection import Dissection
from neuralhelm.linalg.krylov import Inverse
from neuralhelm.linalg.mirrored import MirroredStencil
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import Stencil, shape_in_words
from neuralhelm.multigrid.cycle import TwoGridCycle
from neuralhelm.multigrid.layout import waves_in_words
from neuralhelm.multigrid.volume.coarse import coarse_stencil
from neuralhelm.multigrid.volume.cycle import AxisTransfer, InnerIteration, LayeredSmoothing
from neuralhelm.multigrid.volume.layered import LEAST_DAMPING, Layering
from neuralhelm.multigrid.volume.levels import Level
from neuralhelm.multigrid.volume.medium import Reading
from neuralhelm.multigrid.volume.network import LayerNetwork, PlaneFeatures
from neuralhelm.multigrid.volume.overview import Overview
from neuralhelm.multigrid.volume.plain import PlainSolve
from neuralhelm.multigrid.volume.solves import Correction, Jacobi, SolvesInTurn
from neuralhelm.solvers.kinds import TWO_GRID, VOLUME_KINDS, Kind
from neuralhelm.support.memory import CPU
from neuralhelm.support.precision import single_precision
from neuralhelm.support.threads import on_one_thread

# Fewer nodes along an axis leave nothing between its walls to read a medium from.
SHORTEST_SIDE = 5


@dataclass(frozen=True, eq=False)
class Rescaled:
    """An inverse of the balanced matrix, as one of the matrix itself."""

    inverse: SolvesInTurn
    scaling: Scaling
    dtype: torch.dtype = torch.complex64

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        return self.scaling.invert(self.inverse.apply, fields, transposed)


@dataclass(frozen=True, eq=False)
class MaterialsLevel:
    """All that the network needs to make a level's solves, again and again if it is being trained."""

    stencil: Stencil | MirroredStencil
    layering: Layering
    features: PlaneFeatures
    sweeps: list[Jacobi]

    def solves(self, network: LayerNetwork) -> SolvesInTurn:
        # This is little work, after which torch's other threads would spin on the cores that the solve needs.
        with single_precision(self.layering.level.device), on_one_thread():
            return SolvesInTurn(self.stencil, [*self.layering.solves(network(self.features)), *self.sweeps])

    def example(self, network: LayerNetwork) -> Example:
        stencil = self.stencil.expanded()
        return Example(stencil, partial(replace(self, stencil=stencil).solves, network))


@dataclass(frozen=True, eq=False)
class Volume:
    """A complex128 matrix on the host. It is read there, wherever its methods run."""

    matrix: Stencil | ScaledSymmetric
    _placed: dict[torch.device, "Placed"] = field(default_factory=dict)

    @cached_property
    def overview(self) -> Overview:
        return Overview(Reading(balance(self.matrix, torch.complex64, CPU, approximately=True)))

    def on(self, device: torch.device) -> "Placed":
        if device not in self._placed:
            on_host = self.overview.reading.balanced
            balanced = on_host if device == CPU else balance(self.matrix, torch.complex64, device, approximately=True)
            self._placed.clear()
            self._placed[device] = Placed(self.overview, balanced, device)
        return self._placed[device]

    def summary(self, kind: Kind) -> str:
        parts = [waves_in_words(self.overview.points_per_wavelength), f"layers across {'zyx'[self.overview.axis]}"]
        if VOLUME_KINDS[kind] == TWO_GRID:
            parts.append(f"a coarse grid of {shape_in_words(self.overview.coarse_shape)}")
        return ", ".join(parts)


@dataclass(frozen=True, eq=False)
class Placed:
    """A volume's two levels on one device."""

    overview: Overview
    balanced: Balanced
    device: torch.device

    @cached_property
    def fine(self) -> Level:
        return Level(self.overview.fine_axes, self.overview.axis, self.device)

    @cached_property
    def coarse_stencil(self) -> Stencil | MirroredStencil:
        return coarse_stencil(self.overview.reading, self.overview.coarse_axes).to(self.device)

    def materials(self, kind: Kind) -> MaterialsLevel | None:
        """The level on which the method has a solve for each material, if it has those."""
        if kind is Kind.MATERIALS:
            level, stencil = self.fine, self.balanced.stencil
        elif kind is Kind.CYCLE:
            level, stencil = Level(self.overview.coarse_axes, self.overview.axis, self.device), self.coarse_stencil
        else:
            return None
        layering = Layering.of(self.overview, level)
        sweeps = [Jacobi.of(stencil)] if self.overview.has_obstacles else []
        return MaterialsLevel(stencil, layering, PlaneFeatures.of(self.overview, layering), sweeps)

    def inverse(self, kind: Kind, solves: SolvesInTurn | None) -> Inverse:
        """With the `solves` for its `materials`."""
        stencil, scaling, plain = self.balanced.stencil, self.balanced.scaling, PlainSolve(self.overview, self.fine)
        if kind in (Kind.PLAIN, Kind.MATERIALS):
            return Rescaled(solves or SolvesInTurn(stencil, [plain.inverse()]), scaling)
        smoothers: list[Correction] = [plain.inverse(LEAST_DAMPING)]
        if plain.is_uneven or self.overview.has_obstacles:
            smoothers.append(Jacobi.of(stencil))
        transfer = AxisTransfer([Banded(axis.interpolation) for axis in self.overview.coarse_axes])
        solve_coarse = InnerIteration(solves) if solves else self._coarse_factors()
        return TwoGridCycle(LayeredSmoothing(SolvesInTurn(stencil, smoothers)), transfer, solve_coarse, scaling)

    def _coarse_factors(self) -> Solve:
        stencil = self.coarse_stencil.expanded()
        double = Stencil(stencil.offsets, stencil.coefficients.to(torch.complex128))
        return Dissection(double, symmetric=self.balanced.symmetric, dtype=torch.complex64).solve
