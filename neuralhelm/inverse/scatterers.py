"""What a batch of media add to the background's matrix, and the data that follow.

The medium's matrix is A0 - V, where V is real, symmetric, and zero away from the scatterers. An incident wave x induces
the sources ``q = V (x + u)``, whose wave is ``u = A0^-1 q``. Few nodes make that a small dense system; otherwise the
grid is factored.
"""

import torch
import torch.nn.functional as F

from neuralhelm.forward.assembly import flux_planes
from neuralhelm.inverse.background import Background
from neuralhelm.linalg.direct import DifferentiableFactors
from neuralhelm.linalg.stencil import NINE_POINTS, Stencil

# A dense system of n nodes costs about as much as a grid of n^3 / this.
_DENSE_WORK_PER_GRID_NODE = 30_000


class Scatterers:
    """Float64 contrasts of shape (medium, ny, nx), on the nodes around those that are not zero or, if asked, on all."""

    def __init__(self, contrasts: torch.Tensor, *, everywhere: bool = False) -> None:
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
        potential = self._potential(background)
        incident = F.embedding(self._nodes, background.sources)
        frame_nodes = len(background.sources)
        solve = self._dense if self._nodes.shape[1] ** 3 <= _DENSE_WORK_PER_GRID_NODE * frame_nodes else self._on_grid
        induced = solve(background, potential, incident)
        return background.mixing @ (induced.mT @ F.embedding(self._nodes, background.receivers))

    def _potential(self, background: Background) -> torch.Tensor:
        """The rows of V: (medium * node, neighbour)."""
        terms = background.scheme.matrix(background.wavenumber**2 * self._patches)
        planes = flux_planes(terms, None, (self._patches.new_ones(2), self._patches.new_ones(2)))
        absent = torch.zeros_like(planes[0, 0])
        rows = torch.stack([planes.get(offset, absent).real[0, 0] for offset in NINE_POINTS], 1)
        return rows[-1] - rows[:-1]

    def _times(self, potential: torch.Tensor, fields: torch.Tensor) -> torch.Tensor:
        """V times fields of shape (medium, node, k)."""
        table = torch.view_as_real(fields.contiguous()).view(len(potential), -1)
        product = F.embedding_bag(self._neighbours, table, mode="sum", per_sample_weights=potential.to(table.dtype))
        return torch.view_as_complex(product.view(*fields.shape, 2))

    def _dense(self, background: Background, potential: torch.Tensor, incident: torch.Tensor) -> torch.Tensor:
        green = background.green
        places = (self._y * green.shape[1] + self._x).int()
        offsets = (places + green.numel() // 2)[:, :, None] - places[:, None]
        system = self._times(-potential, green.flatten().index_select(0, offsets.flatten()).view(offsets.shape))
        system.diagonal(dim1=1, dim2=2).add_(1)
        return torch.linalg.solve(system, self._times(potential, incident))

    def _on_grid(self, background: Background, potential: torch.Tensor, incident: torch.Tensor) -> torch.Tensor:
        matrix, (count, _, rank) = background.matrix, incident.shape
        (ny, nx), (frame_y, frame_x) = matrix.grid_shape, background.frame_shape
        # The media lie one above another with an idle row between, which is where a dissection cuts first.
        rows = self._y + (ny - frame_y) // 2 + (ny + 1) * torch.arange(count, device=incident.device)[:, None]
        nodes = (rows * nx + self._x + (nx - frame_x) // 2).flatten()
        planes = F.pad(matrix.coefficients, (0, 0, 0, 1))
        planes[matrix.offsets.index((0, 0)), -1] = 1
        planes = planes.repeat(1, count, 1)[:, :-1].flatten(1)
        used = [NINE_POINTS.index(offset) for offset in matrix.offsets]
        planes = planes.index_add(1, nodes, -potential.T[used].to(planes.dtype)).unflatten(1, (-1, nx))
        factors = DifferentiableFactors(Stencil(matrix.offsets, planes), symmetric=True, dtype=incident.dtype)

        first = self._times(potential, incident)
        b = first.new_zeros(planes[0].numel(), rank).index_copy_(0, nodes, first.flatten(0, 1))
        scattered = factors.solve(b.T.unflatten(1, (-1, nx))).flatten(1).T
        return first + self._times(potential, scattered.index_select(0, nodes).view_as(incident))
