"""Computing a large result a piece at a time, in the backward pass as well."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.dispatch import is_tracked, refuse_second_derivatives

Index = tuple[Any, ...]


class Piece(NamedTuple):
    """``result[writes] += compute(*parts)``, where each part is an input at its index in `reads`.

    An index must name no entry twice.
    """

    compute: Callable[..., torch.Tensor]
    reads: tuple[Index, ...]
    writes: Index

    def parts(self, inputs: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        return [None if each is None else each[index] for each, index in zip(inputs, self.reads, strict=True)]


def sum_of_pieces(
    pieces: Sequence[Piece], inputs: Sequence[torch.Tensor | None], shape: tuple[int, ...]
) -> torch.Tensor:
    """A complex result of `shape`, which autograd can follow to the `inputs`.

    Left to itself, autograd would keep the temporaries of every piece, and make a whole gradient for each. Here the
    backward pass computes each piece again instead.
    """
    if len(pieces) > 1 and is_tracked(*inputs):
        return _Recomputed.apply(pieces, shape, *inputs)
    # NumPy's zeros cost nothing until they are written to.
    result = torch.from_numpy(np.zeros(shape, complex))
    for piece in pieces:
        result[piece.writes] += piece.compute(*piece.parts(inputs))
    return result


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, pieces: Sequence[Piece], shape: tuple[int, ...], *inputs: torch.Tensor | None
    ) -> torch.Tensor:
        context.pieces = pieces
        context.save_for_backward(*inputs)
        return sum_of_pieces(pieces, inputs, shape)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        refuse_second_derivatives()
        inputs = [None if each is None else each.detach() for each in context.saved_tensors]
        totals = {
            place: each.new_zeros(each.shape)
            for place, each in enumerate(inputs)
            if each is not None and context.needs_input_grad[2 + place]
        }
        for piece in context.pieces:
            parts: list[Any] = piece.parts(inputs)
            with torch.enable_grad():
                followed = [parts[place].requires_grad_() for place in totals]
                value = piece.compute(*parts)
            if value.requires_grad:
                shares = torch.autograd.grad(value, followed, gradient[piece.writes], materialize_grads=True)
                for (place, total), share in zip(totals.items(), shares, strict=True):
                    total[piece.reads[place]] += share
        return None, None, *(totals.get(place) for place in range(len(inputs)))
