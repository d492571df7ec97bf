"""Applying the scheme's weights a patch at a time, and only where they are needed.

Their whole stencil would take 432 bytes for each unknown of a volume.
"""

import itertools

import torch

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.discretisation.boundaries import Axis
from neuralhelm.discretisation.boxes import Box, Selection, as_slices, tiles
from neuralhelm.discretisation.fused import can_fuse, fused_weighting
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.pieces import Index, Piece, from_pieces
from neuralhelm.linalg.stencil import Shape, Stencil

PATCH_NODES = 2**15


class Patch:
    """A box of the grid within its *frame*, which adds the neighbours that the weights reach."""

    def __init__(self, grid: Discretisation, box: Box) -> None:
        self.box, self.frame = box, tuple(itertools.starmap(_with_neighbours, zip(box, grid.axes, strict=True)))
        self.block, self._scheme = grid.block(self.frame), grid.scheme
        self.of_grid = Selection(self.block.nodes)
        self.model_reads = (self.block.model_region,) * 3
        self._inner: Index = as_slices(box, [nodes.start for nodes in self.frame])

    def weigh(self, model: Model, fields: torch.Tensor) -> torch.Tensor:
        """From fields on the frame to weighted fields on the box. `model` is its part in `model_reads`."""
        weights = Stencil(self._scheme.offsets, self.block.planes(self._scheme.weights, model))
        return weights.apply(fields.contiguous())[(..., *self._inner)]


def _with_neighbours(nodes: range, axis: Axis) -> range:
    if axis.periodic and len(nodes) + 2 <= axis.size:
        return range(nodes.start - 1, nodes.stop + 1)
    return range(axis.size) if axis.periodic else range(max(nodes.start - 1, 0), min(nodes.stop + 1, axis.size))


def weighted_sources(grid: Discretisation, sources: torch.Tensor) -> torch.Tensor:
    """W times fields (k, *grid_shape) that are zero in the layers. It spreads them by one node."""
    return _weighted(grid, sources, [axis.model_and(1) for axis in grid.axes], [0] * len(grid.axes), grid.grid_shape)


def waves_on_model(grid: Discretisation, solutions: torch.Tensor) -> torch.Tensor:
    """W times solutions (k, *grid_shape), at the model's nodes, with zeros on free surfaces."""
    needed, origin = [axis.model_and(0) for axis in grid.axes], [axis.ends[0].margin for axis in grid.axes]
    return _weighted(grid, solutions, needed, origin, tuple(grid.model.speed.shape))


def _weighted(
    grid: Discretisation, fields: torch.Tensor, needed: list[range], origin: list[int], shape: Shape
) -> torch.Tensor:
    """W times fields at the `needed` nodes, in an array of `shape` that starts at the grid's node `origin`."""
    if can_fuse(grid, fields):
        return fused_weighting(grid, fields, tuple(needed), origin, shape)

    def piece(box: Box) -> Piece:
        patch = Patch(grid, box)
        return Piece(
            lambda values, *model: patch.weigh(Model(*model), patch.of_grid.pick(values)),
            ((..., *patch.of_grid.region), *patch.model_reads),
            (..., *as_slices(box, origin)),
        )

    pieces = [piece(box) for box in tiles(tuple(needed), PATCH_NODES)]
    return from_pieces(pieces, (fields, *grid.model.properties), (len(fields), *shape))
