"""From a model, its axes and a scheme to stencils."""

import math
from dataclasses import dataclass
from functools import partial

import torch

from neuralhelm.discretisation.blocks import Block, TermsAt
from neuralhelm.discretisation.boxes import Box, around, as_slices, tiles
from neuralhelm.discretisation.equation import Equation
from neuralhelm.discretisation.fused import can_compact, can_fuse, fused_stencil, fused_symmetric
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.pieces import Piece, from_pieces, stand_in_for_pieces
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import Stencil, shape_in_words
from neuralhelm.support.memory import empty, require_memory

# Rows are assembled in blocks of about this many nodes, so that the temporaries stay in the cache.
_BLOCK_NODES = 2**15


@dataclass(frozen=True, eq=False)
class Discretisation(Equation):
    """The stencils of an equation, in torch and differentiable in the model."""

    def require_planes(self, count: float, job: str) -> None:
        """Raise `MemoryError` unless `count` complex arrays of the grid's shape fit."""
        require_memory(
            16.0 * count * math.prod(map(float, self.grid_shape)),
            f"{job} on a grid of {shape_in_words(self.grid_shape)} nodes, absorbing layers included,",
        )

    def matrix(self) -> Stencil:
        """The scheme's A."""
        return self._assemble(self.scheme.matrix)

    def compact_matrix(self) -> Stencil | ScaledSymmetric:
        """A in about half the memory, if the grid is a large volume with no periodic side and no gradient to track."""
        if not can_compact(self):
            return self.matrix()
        self.require_planes(self.fewest_planes, "Assembling a stencil")
        return fused_symmetric(self)

    @property
    def fewest_planes(self) -> int:
        """How many complex arrays of the grid's shape `compact_matrix` takes."""
        return len(self.scheme.offsets) // 2 + 2 if can_compact(self) else len(self.scheme.offsets)

    def matrix_for_gradients(self) -> Stencil:
        """A stand-in for A that holds no values and takes no memory, but leads a gradient in A back to the model."""
        pieces, shape = self._pieces(self.scheme.matrix), (len(self.scheme.offsets), *self.grid_shape)
        return Stencil(self.scheme.offsets, stand_in_for_pieces(pieces, self.model.properties, shape))

    def weights(self) -> Stencil:
        """The whole of the scheme's W, which is as large as A. The module `weighting` applies it without holding it."""
        return self._assemble(self.scheme.weights)

    def to_grid(self, values: torch.Tensor) -> torch.Tensor:
        """From a stack of fields on the model to the grid, with zeros in the layers."""
        return torch.nn.functional.pad(values, [end.margin for axis in self.axes[::-1] for end in axis.ends])

    def to_model(self, values: torch.Tensor) -> torch.Tensor:
        """From a stack of fields on the grid to the model, with zeros on free surfaces."""
        return torch.nn.functional.pad(values, [-end.margin for axis in self.axes[::-1] for end in axis.ends])

    def _regions(self) -> list[Box]:
        """Boxes that fill the grid. A large model without loss is one of them, since there all arithmetic is real."""
        whole, model = tuple(map(range, self.grid_shape)), tuple(axis.model_and(-1) for axis in self.axes)
        if self.model.quality is not None or math.prod(map(len, model)) < 2 * _BLOCK_NODES:
            return [whole]
        return [model, *around(model, whole)]

    def _pieces(self, terms_at: TermsAt) -> list[Piece]:
        blocks = {box: self.block(box) for region in self._regions() for box in tiles(region, _BLOCK_NODES)}
        return [
            Piece(partial(_planes, block, terms_at), (block.model_region,) * 3, (..., *as_slices(box)))
            for box, block in blocks.items()
        ]

    def _assemble(self, terms_at: TermsAt) -> Stencil:
        offsets = self.scheme.offsets
        self.require_planes(len(offsets), "Assembling a stencil")
        if can_fuse(self):
            return fused_stencil(self, terms_at)
        pieces, shape = self._pieces(terms_at), (len(offsets), *self.grid_shape)
        if self.model.requires_grad:
            return Stencil(offsets, from_pieces(pieces, self.model.properties, shape))
        coefficients = empty(shape, torch.complex128)
        for piece in pieces:
            piece.compute(*piece.parts(self.model.properties), out=coefficients[piece.writes])
        return Stencil(offsets, coefficients)


def _planes(
    block: Block,
    terms_at: TermsAt,
    speed: torch.Tensor,
    density: torch.Tensor | None,
    quality: torch.Tensor | None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    return block.planes(terms_at, Model(speed, density, quality), out)


def unweighted(fields: torch.Tensor, weights: Stencil) -> torch.Tensor:
    """Undo the weights. On waves they are near the identity, so each step gains about a digit or more."""
    solution = fields
    for _ in range(4):
        solution = solution + weights.apply(solution, base=fields, sign=-1)
    return solution
