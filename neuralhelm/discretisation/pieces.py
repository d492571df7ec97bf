"""Computing a large result a piece at a time, in the backward pass as well."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.dispatch import is_tracked
from neuralhelm.linalg.stencil import Shape

Index = tuple[Any, ...]


class Piece(NamedTuple):
    """``result[writes] = compute(*parts)``, where each part is an input at its index in `reads`.

    An index in `reads` must name no entry twice.
    """

    compute: Callable[..., torch.Tensor]
    reads: tuple[Index, ...]
    writes: Index

    def parts(self, inputs: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        return [None if each is None else each[index] for each, index in zip(inputs, self.reads, strict=True)]


def from_pieces(
    pieces: Sequence[Piece], inputs: Sequence[torch.Tensor | None], shape: Shape, *, overlapping: bool = False
) -> torch.Tensor:
    """A complex result, zero where no piece writes, which autograd can follow to the `inputs`.

    Left to itself, autograd would keep the temporaries of every piece, and make a whole gradient for each. Here the
    backward pass computes each piece again instead. Pieces that are `overlapping` are added, and write to an index
    that is all tensors.
    """

    def compute() -> torch.Tensor:
        # NumPy's zeros cost nothing until they are written to.
        result = torch.from_numpy(np.zeros(shape, complex))
        for piece in pieces:
            value = piece.compute(*piece.parts(inputs))
            if overlapping:
                result.index_put_(piece.writes, value, accumulate=True)
            else:
                result[piece.writes] = value
        return result

    return _Recomputed.apply(pieces, compute, *inputs) if is_tracked(*inputs) else compute()


def stand_in_for_pieces(pieces: Sequence[Piece], inputs: Sequence[torch.Tensor | None], shape: Shape) -> torch.Tensor:
    """NaN throughout, in no memory, with the backward pass of `from_pieces`."""
    return _Recomputed.apply(pieces, lambda: torch.from_numpy(np.full((), np.nan, complex)).expand(shape), *inputs)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, pieces: Sequence[Piece], compute: Callable[[], torch.Tensor], *inputs: torch.Tensor | None
    ) -> torch.Tensor:
        context.pieces = pieces
        # Autograd refuses a model that was made in inference mode, even as a constant.
        context.save_for_backward(
            *(each.clone() if each is not None and each.is_inference() else each for each in inputs)
        )
        return compute()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, is_followed = context.saved_tensors, torch.is_grad_enabled()
        totals = {
            place: each.new_zeros(each.shape)
            for place, each in enumerate(inputs)
            if context.needs_input_grad[2 + place]
        }
        for piece in context.pieces:
            with torch.enable_grad():
                parts = piece.parts(inputs)
                value, wanted = piece.compute(*parts), [parts[place] for place in totals]
            if value.requires_grad:
                shares = torch.autograd.grad(
                    value, wanted, gradient[piece.writes], create_graph=is_followed, materialize_grads=True
                )
                for (place, total), share in zip(totals.items(), shares, strict=True):
                    total[piece.reads[place]] += share
        return None, None, *(totals.get(place) for place in range(len(inputs)))
