"""Applying the scheme's weights a patch at a time, and only where they are needed.

Their whole stencil would take 432 bytes for each unknown of a volume.
"""

import itertools

import torch

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.discretisation.boundaries import Axis
from neuralhelm.discretisation.boxes import Box, Selection, as_slices, tiles
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.pieces import Piece, sum_of_pieces
from neuralhelm.linalg.stencil import Stencil

PATCH_NODES = 2**15


class Patch:
    """A box of the grid within its *frame*, which adds the neighbours that the weights reach."""

    def __init__(self, grid: Discretisation, box: Box) -> None:
        self.box, self.frame = box, tuple(itertools.starmap(_with_neighbours, zip(box, grid.axes, strict=True)))
        self.block, self._scheme = grid.block(self.frame), grid.scheme
        self.of_grid = Selection(self.block.nodes)
        self.model_reads = (self.block.model_region,) * 3
        self._inner = tuple(
            slice(own.start - outer.start, own.stop - outer.start) for own, outer in zip(box, self.frame, strict=True)
        )

    def weigh(self, model: Model, fields: torch.Tensor) -> torch.Tensor:
        """From fields on the frame to weighted fields on the box. `model` is its part in `model_reads`."""
        weights = Stencil(self._scheme.offsets, self.block.planes(self._scheme.weights, model))
        return weights.apply(fields.contiguous())[(..., *self._inner)]


def _with_neighbours(nodes: range, axis: Axis) -> range:
    if axis.periodic and len(nodes) + 2 <= axis.size:
        return range(nodes.start - 1, nodes.stop + 1)
    return range(axis.size) if axis.periodic else range(max(nodes.start - 1, 0), min(nodes.stop + 1, axis.size))


def weigh(grid: Discretisation, fields: torch.Tensor, *, beyond_model: int = 0) -> torch.Tensor:
    """W times fields (k, *grid_shape), on the model and so many nodes into its layers. The rest is zero."""

    def piece(box: Box) -> Piece:
        patch = Patch(grid, box)
        return Piece(
            lambda values, *model: patch.weigh(Model(*model), patch.of_grid.pick(values)),
            ((..., *patch.of_grid.region), *patch.model_reads),
            (..., *as_slices(box)),
        )

    needed = tuple(
        range(max(axis.ends[0].margin - beyond_model, 0), axis.size - max(axis.ends[1].margin - beyond_model, 0))
        for axis in grid.axes
    )
    pieces = [piece(box) for box in tiles(needed, PATCH_NODES)]
    return sum_of_pieces(pieces, (fields, *grid.model.properties), tuple(fields.shape))
