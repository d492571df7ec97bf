"""Everything about one frequency that does not depend on the scatterer, worked out once.

Lengths are in units of the larger pixel side. The *frame* is the image with a ring of one node, which is as far as a
scatterer changes the matrix.
"""

import math
from functools import cached_property

import numpy as np
import torch

from neuralhelm.discretisation.assembly import Discretisation, unweighted
from neuralhelm.discretisation.boundaries import Axes, Axis, End, build_axes
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.points import Points
from neuralhelm.discretisation.schemes import Scheme
from neuralhelm.linalg.direct import GridInverse
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.scattering.waves import antenna_waves
from neuralhelm.support.memory import CPU

# Antennas within this many nodes of the image are put on the grid. Others send exact waves to it.
_NEAR = 6
# Combinations of sources that are this much weaker in the image than the strongest are left out.
_NEGLIGIBLE = 1e-6
_THIN_LAYER_NODES, _THIN_LAYER_DECAY = 8, 11.0


class Background:
    """One band of an acquisition under a scheme, on a device.

    Attributes
    ----------
    receivers : Tensor of shape (frame node, receiver)
        What each receiver records of a unit right-hand side at each node.
    sources, mixing : Tensors of shape (frame node, rank) and (source, rank)
        The incident waves are ``sources @ mixing.T``. A long wave needs far fewer columns than there are sources.
    """

    def __init__(
        self, acquisition: Acquisition, band: int, scheme: type[Scheme], dtype: torch.dtype, device: torch.device
    ) -> None:
        unit = max(acquisition.spacing)
        self.scheme = scheme((acquisition.spacing[0] / unit, acquisition.spacing[1] / unit))
        self.wavenumber = float(acquisition.wavenumbers[band] * unit)
        self.frame_shape = acquisition.image_shape[0] + 2, acquisition.image_shape[1] + 2
        self._device = device

        sources, receivers = self._antenna_fields(acquisition, band)
        # Each source counts alike, however far away it is.
        sizes = torch.linalg.vector_norm(sources, dim=0)
        energies, vectors = torch.linalg.eigh((sources / sizes).mH @ (sources / sizes))
        vectors = vectors[:, energies > _NEGLIGIBLE**2 * energies[-1]]
        self.sources, self.mixing, self.receivers = (
            values.to(device, dtype).contiguous()
            for values in (
                (sources / sizes) @ vectors,
                sizes[:, None] * vectors.conj(),
                receivers * math.prod(self.scheme.spacing),
            )
        )

    @cached_property
    def green(self) -> torch.Tensor:
        """The solution for a unit right-hand side, at every offset between two nodes: (2 ny - 1, 2 nx - 1)."""
        grid = self._open_grid((2 * self.frame_shape[0] - 1, 2 * self.frame_shape[1] - 1))
        unit = torch.zeros(1, *grid.grid_shape, dtype=torch.complex128, device=CPU)
        unit[0, grid.grid_shape[0] // 2, grid.grid_shape[1] // 2] = 1
        return grid.to_model(GridInverse(grid.matrix(), CPU).apply(unit))[0].to(self._device)

    @cached_property
    def matrix(self) -> Stencil:
        """The symmetric matrix of the frame within a layer that is as thin as a scatterer's waves allow."""
        first, second = (self._thin_axis(*each) for each in zip(self.frame_shape, self.scheme.spacing, strict=True))
        matrix = self._grid(self.frame_shape, (first, second)).matrix()
        areas = torch.from_numpy(first.cell_lengths[:, None] * second.cell_lengths)
        return Stencil(matrix.offsets, matrix.coefficients * areas).to(self._device)

    def _antenna_fields(self, acquisition: Acquisition, band: int) -> list[torch.Tensor]:
        """The solutions, before the scheme's weights, that stand for the sources and the receivers: (node, antenna)."""
        spacing, (ny, nx) = np.array(acquisition.spacing), acquisition.image_shape
        grid = self._open_grid((ny + 2 * _NEAR, nx + 2 * _NEAR))
        y, x = ((np.arange(n) - (n - 1) / 2) * h for n, h in zip(grid.model.speed.shape, spacing, strict=True))
        weights = grid.weights()
        weights = Stencil(weights.offsets, grid.to_model(weights.coefficients))
        inverse, results = None, []
        antennas = acquisition.sources if acquisition.source_type == "point" else None, acquisition.receivers
        for positions, waves in zip(antennas, antenna_waves(acquisition, band, (y, x)), strict=True):
            fields = unweighted(torch.from_numpy(waves), weights)
            if positions is not None and (near := (abs(positions) < (y[-1], x[-1])).all(1)).any():
                inverse = inverse or GridInverse(grid.matrix(), CPU)
                points = Points((positions[near] - (y[0], x[0])) / spacing, single=False)
                fields[torch.from_numpy(near)] = grid.to_model(inverse.apply(points.inject(grid)))
            results.append(fields[:, _NEAR - 1 : 1 - _NEAR, _NEAR - 1 : 1 - _NEAR].flatten(1).T)
        return results

    def _open_grid(self, shape: tuple[int, int]) -> Discretisation:
        axes = build_axes(
            _unit_speed(shape),
            frequency=self.wavenumber / (2 * math.pi),
            spacing=self.scheme.spacing,
            boundary="pml",
            layer_width=None,
            bloch_phase=0,
        )
        return self._grid(shape, axes)

    def _grid(self, shape: tuple[int, int], axes: Axes) -> Discretisation:
        uniform = Model(_unit_speed(shape), None, None)
        return Discretisation(uniform, self.wavenumber / (2 * math.pi), axes, self.scheme)

    def _thin_axis(self, size: int, spacing: float) -> Axis:
        phase_step = self.wavenumber * spacing
        # A long wave needs a strong stretch, and more nodes to reach it smoothly. A long edge needs both.
        growth = math.sqrt(max(1, max(self.frame_shape) * self.wavenumber / 70))
        width = math.ceil(growth * (_THIN_LAYER_NODES + 2 * max(0, math.log2(0.4 / phase_step))))
        stretch = 3j * growth * _THIN_LAYER_DECAY / (2 * phase_step * (width + 1))
        return Axis(size, spacing, (End("first", "pml", width, stretch), End("last", "pml", width, stretch)), 0)


def _unit_speed(shape: tuple[int, int]) -> torch.Tensor:
    return torch.ones((), dtype=torch.float64, device=CPU).expand(shape)
