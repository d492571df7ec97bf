"""Tags in autograd's graph, which tell how a tensor depends on a model.

Sources and receivers depend a little on the model. Without the matrix's part, that looks like a gradient and is wrong.
"""

import dataclasses
import enum
from typing import Any

import torch

from neuralhelm.discretisation.model import Model


class Route(enum.Enum):
    """How a gradient reaches a model. Sources are tagged with their problem's `Discretisation` instead."""

    MATRIX = enum.auto()
    REFUSED = enum.auto()


def tagged(model: Model, tag: object) -> Model:
    """The same model, whose gradients pass through `tag`."""
    tensors = {name: each for name, each in vars(model).items() if isinstance(each, torch.Tensor)}
    changes = {name: _Tag.apply(each, tag) for name, each in tensors.items() if each.requires_grad}
    return dataclasses.replace(model, **changes)


def tags_behind(values: torch.Tensor) -> list[Any]:
    """The nearest tag on each way back from `values`."""
    tags, seen, waiting = [], set(), [values.grad_fn]
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "neuralhelm_tag"):
            tags.append(node.neuralhelm_tag)
        else:
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return tags


class _Tag(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, tag: object) -> torch.Tensor:
        context.neuralhelm_tag = tag
        return values.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        if context.neuralhelm_tag is Route.REFUSED:
            raise ValueError(
                "This gradient reaches the model through field or sample, but not through the matrix, so it would be "
                "wrong. Fit the problem itself, not problem.matrix() or another problem; or, if you need no gradient "
                "in this model, build the problem from detached tensors."
            )
        return gradient, None
