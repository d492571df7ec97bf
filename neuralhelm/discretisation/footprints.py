"""A right-hand side for each point source, computed only on the few nodes around it: its *footprint*."""

import math

import numpy as np
import torch

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.pieces import Piece
from neuralhelm.discretisation.weighting import Patch
from neuralhelm.discretisation.windows import Window, footprint_window, product_of
from neuralhelm.linalg.stencil import Stencil

# The weights are copied for about this many nodes of footprints at a time.
_NODES_AT_ONCE = 2**16


def footprint_pieces(grid: Discretisation, patch: Patch, coordinates: np.ndarray, points: np.ndarray) -> list[Piece]:
    """Pieces that read the sources' strengths and the model, and add the patch's share to rows (source, node)."""
    windows = [footprint_window(axis, each) for axis, each in zip(grid.axes, coordinates[points].T, strict=True)]
    step = max(1, _NODES_AT_ONCE // math.prod(window.nodes.shape[1] for window in windows))
    return [
        _piece(grid, patch, [window.of(slice(first, first + step)) for window in windows], points[first : first + step])
        for first in range(0, len(points), step)
    ]


def _piece(grid: Discretisation, patch: Patch, windows: list[Window], points: np.ndarray) -> Piece:
    in_frame, in_box = [], []
    for (nodes, weights), frame, box, size in zip(windows, patch.frame, patch.box, grid.grid_shape, strict=True):
        in_frame.append(Window(np.minimum((nodes - frame.start) % size, len(frame) - 1), weights))
        in_box.append(Window(nodes, (box.start <= nodes) & (nodes < box.stop)))
    grid_nodes, is_own = product_of(in_box, grid.grid_shape)

    def compute(
        strengths: torch.Tensor, speed: torch.Tensor, density: torch.Tensor | None, quality: torch.Tensor | None
    ) -> torch.Tensor:
        model, (places, sources) = Model(speed, density, quality), product_of(in_frame, tuple(map(len, patch.frame)))
        if (at_nodes := patch.block.density(model)) is not None:
            sources = sources * at_nodes.flatten()[places]
        # Laid end to end, the footprints make one small grid. Their rims are zero, so they do not reach each other.
        shape = (-1, *(window.nodes.shape[1] for window in windows[1:]))
        planes = patch.block.planes(grid.scheme.weights, model).flatten(1)
        planes = planes.gather(1, places.view(1, -1).expand(len(planes), -1)).view(len(planes), *shape)
        weighted = Stencil(grid.scheme.offsets, planes).apply((strengths[:, None] * sources).view(1, *shape))
        return weighted.view_as(sources) * is_own

    chosen = torch.from_numpy(points)
    return Piece(compute, ((chosen,), *patch.model_reads), (chosen[:, None], grid_nodes))
