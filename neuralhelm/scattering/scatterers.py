"""What a batch of media add to the background's matrix, and the data that follow.

The medium's matrix is A0 - V, where V is real, symmetric, and zero away from the scatterers. An incident wave x induces
the sources ``q = V (x + u)``, whose wave is ``u = A0^-1 q``. Few nodes make that a small dense system; otherwise the
grid is factored.
"""

import numpy as np
import torch
import torch.nn.functional as F

from neuralhelm.discretisation.fluxes import flux_planes, row_and_column_factors, scaled
from neuralhelm.linalg.direct import DifferentiableFactors
from neuralhelm.linalg.dissection import bytes_to_factor
from neuralhelm.linalg.errors import ConvergenceError
from neuralhelm.linalg.stencil import NINE_POINTS, Stencil
from neuralhelm.scattering.background import Background
from neuralhelm.support.precision import single_precision

# A dense system of n nodes costs about as much as a grid of n^3 / this.
_DENSE_WORK_PER_GRID_NODE = 30_000
# A solve in single precision that leaves more than this is done again in double. The data's error is of that order.
_LARGEST_RESIDUAL = 5e-4
_COPIES_OF_MATRIX, _COPIES_OF_WAVES = 5, 8

# The induced sources, (medium, node, k), and each medium's residual.
_Solution = tuple[torch.Tensor, np.ndarray]


class Scatterers:
    """Float64 contrasts of shape (medium, ny, nx), on the nodes around those that are not zero or, if asked, on all."""

    def __init__(self, contrasts: torch.Tensor, *, everywhere: bool = False) -> None:
        self._contrasts, self._everywhere = contrasts, everywhere
        count, ny, nx = contrasts.shape
        padded, arange = F.pad(contrasts, (2, 2, 2, 2)), torch.arange(count, device=contrasts.device)[:, None]
        scatters = (padded != 0) | everywhere
        scatters = scatters[:, :-2] | scatters[:, 1:-1] | scatters[:, 2:]
        touched = (scatters[..., :-2] | scatters[..., 1:-1] | scatters[..., 2:]).flatten(1)
        # A medium with fewer nodes than another of its batch is filled up with nodes where V is zero.
        order = touched.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
        self._nodes = order[:, : max(1, int(touched.sum(1).max()))]
        self._y, self._x = self._nodes // (nx + 2), self._nodes % (nx + 2)

        places = torch.zeros(count, (ny + 4) * (nx + 4), dtype=torch.long, device=contrasts.device)
        own = (self._y + 1) * (nx + 4) + self._x + 1
        places[arange, own] = torch.arange(own.numel(), device=own.device).view_as(own)
        steps = own.new_tensor([dy * (nx + 4) + dx for dy, dx in NINE_POINTS])
        around = (own[:, :, None] + steps).flatten(1)
        self._neighbours = places.gather(1, around).view(-1, len(steps))
        patches = padded.flatten(1).gather(1, around).view(-1, 3, 3).permute(1, 2, 0)
        # The last patch is the background's.
        self._patches = 1 + F.pad(patches, (0, 1)).contiguous()

    def data(self, background: Background) -> torch.Tensor:
        """The scattered field, (medium, source, receiver). Autograd can follow it to the contrasts."""
        data, residuals = self._solve(background, background.sources.dtype)
        if (residuals <= _LARGEST_RESIDUAL).all():
            return data
        rows = list(data)
        for medium in np.flatnonzero(~(residuals <= _LARGEST_RESIDUAL)).tolist():
            alone = Scatterers(self._contrasts[medium, None], everywhere=self._everywhere)
            redone, (residual,) = alone._solve(background, torch.complex128)
            if not residual <= _LARGEST_RESIDUAL:
                raise ConvergenceError(
                    f"A medium resonates so sharply that even double precision leaves a residual of {residual:.1g}. "
                    "Change the frequency or the contrast slightly."
                )
            rows[medium] = redone[0].to(data.dtype)
        return torch.stack(rows)

    def _solve(self, background: Background, dtype: torch.dtype) -> tuple[torch.Tensor, np.ndarray]:
        """The data, and each medium's relative residual for one mixture of the sources."""
        potential = self._potential(background)
        incident, receivers = (
            F.embedding(self._nodes, waves).to(dtype) for waves in (background.sources, background.receivers)
        )
        frame_nodes = len(background.sources)
        solve = self._dense if self._nodes.shape[1] ** 3 <= _DENSE_WORK_PER_GRID_NODE * frame_nodes else self._on_grid
        with single_precision(incident.device):
            induced, residuals = solve(background, potential, self._times(potential, incident))
            return background.mixing.to(dtype) @ (induced.mT @ receivers), residuals

    def _potential(self, background: Background) -> torch.Tensor:
        """The rows of V: (medium * node, neighbour)."""
        terms = background.scheme.matrix(background.wavenumber**2 * self._patches)
        planes = flux_planes(terms, None, (self._patches.new_ones(2), self._patches.new_ones(2)))
        absent, factors = torch.zeros_like(planes[0, 0]), row_and_column_factors(terms, None, 2)
        entries = (scaled(planes.get(offset, absent), offset, *factors).expand_as(absent) for offset in NINE_POINTS)
        rows = torch.stack([each[0, 0] for each in entries], 1)
        return rows[-1] - rows[:-1]

    def _times(self, potential: torch.Tensor, fields: torch.Tensor) -> torch.Tensor:
        """V times fields of shape (medium, node, k)."""
        table = torch.view_as_real(fields.contiguous()).view(len(potential), -1)
        product = F.embedding_bag(self._neighbours, table, mode="sum", per_sample_weights=potential.to(table.dtype))
        return torch.view_as_complex(product.view(*fields.shape, 2))

    def _dense(self, background: Background, potential: torch.Tensor, first: torch.Tensor) -> _Solution:
        green = background.green.to(first.dtype)
        places = (self._y * green.shape[1] + self._x).int()
        offsets = (places + green.numel() // 2)[:, :, None] - places[:, None]
        system = self._times(-potential, green.flatten().index_select(0, offsets.flatten()).view(offsets.shape))
        system.diagonal(dim1=1, dim2=2).add_(1)
        induced = torch.linalg.solve_ex(system, first)[0]
        return induced, _residuals(system.detach() @ _mixed(induced), _mixed(first))

    def _on_grid(self, background: Background, potential: torch.Tensor, first: torch.Tensor) -> _Solution:
        matrix, (count, _, rank) = background.matrix, first.shape
        (ny, nx), (frame_y, frame_x) = matrix.grid_shape, background.frame_shape
        # The media lie one above another with an idle row between, which is where a dissection cuts first.
        rows = self._y + (ny - frame_y) // 2 + (ny + 1) * torch.arange(count, device=first.device)[:, None]
        nodes = (rows * nx + self._x + (nx - frame_x) // 2).flatten()
        planes = F.pad(matrix.coefficients, (0, 0, 0, 1))
        planes[matrix.offsets.index((0, 0)), -1] = 1
        planes = planes.repeat(1, count, 1)[:, :-1].flatten(1)
        used = [NINE_POINTS.index(offset) for offset in matrix.offsets]
        planes = planes.index_add(1, nodes, -potential.T[used].to(planes.dtype)).unflatten(1, (-1, nx))
        factors = DifferentiableFactors(Stencil(matrix.offsets, planes), symmetric=True, dtype=first.dtype)

        b = first.new_zeros(planes[0].numel(), rank).index_copy_(0, nodes, first.flatten(0, 1))
        scattered = factors.solve(b.T.unflatten(1, (-1, nx))).flatten(1).T
        induced = first + self._times(potential, scattered.index_select(0, nodes).view_as(first))
        wave, given = (_mixed(each).view(1, -1, nx).to(planes.dtype) for each in (scattered, b))
        made = Stencil(matrix.offsets, planes.detach()).apply(wave)
        return induced, _residuals(*(F.pad(each, (0, 0, 0, 1)).view(count, -1) for each in (made, given)))


def bytes_for_a_medium(background: Background) -> int:
    """The most that one medium of a batch takes: its factors, its matrix, and copies of its waves."""
    matrix, waves = background.matrix, background.sources
    factors = bytes_to_factor(matrix, symmetric=True, dtype=waves.dtype)
    columns = _COPIES_OF_WAVES * waves.shape[1] + background.receivers.shape[1]
    return factors + _COPIES_OF_MATRIX * matrix.coefficients.nbytes + columns * matrix.diagonal.numel() * waves.itemsize


def _mixed(columns: torch.Tensor) -> torch.Tensor:
    """One column in which all count, at phases that follow no pattern."""
    return columns.detach() @ torch.from_numpy(np.exp(1j * np.arange(columns.shape[-1])[:, None] ** 2)).to(columns)


def _residuals(made: torch.Tensor, given: torch.Tensor) -> np.ndarray:
    errors, sizes = (torch.view_as_real(each).flatten(1).double().norm(dim=1) for each in (made - given, given))
    return (errors / sizes.clamp(min=1e-300)).numpy(force=True)
