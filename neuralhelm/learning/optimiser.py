"""SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024). It needs fewer steps than Adam here."""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _MEMORY = 0.95, 0.99
# Steps of plain Adam before there is an eigenbasis, and steps between its updates.
_FIRST_BASIS, _REFRESH_EVERY = 10, 20
_LARGEST_FACTOR, _LARGEST_STACKED_FACTOR = 640, 256


class Soap(torch.optim.Optimizer):
    """A parameter is treated as a matrix of its first axis by the rest or, if that is too wide, axis by axis.

    A group may have these options:

    - ``"stacked": True`` if the first axis counts independent matrices.
    - ``"kernels": True`` for convolutions that go as (output, input, tap), which is cheaper.
    - ``"precision"``, a dtype in which to change basis.
    - ``"decay"``, the share of each weight that is taken off at a rate of one.
    """

    def __init__(self, parameters: Iterable[torch.Tensor] | Iterable[dict[str, Any]], lr: float) -> None:
        super().__init__(parameters, {"lr": lr, "stacked": False, "kernels": False, "precision": None, "decay": 0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    if group["kernels"] and gradient.ndim > 2:
                        gradient = gradient.flatten(2)
                    elif not group["stacked"] and gradient[0].numel() <= _LARGEST_FACTOR:
                        gradient = gradient.reshape(len(gradient), -1)
                    direction = _advance(self.state[parameter], gradient, group["stacked"], group["precision"])
                    parameter.mul_(1 - group["lr"] * group["decay"])
                    parameter.sub_(direction.reshape(parameter.shape), alpha=group["lr"])


def _advance(
    state: dict[str, Any], gradient: torch.Tensor, stacked: bool, precision: torch.dtype | None
) -> torch.Tensor:
    """Take in a gradient, and return the direction to move against."""
    stack, largest = gradient.shape[:stacked], _LARGEST_STACKED_FACTOR if stacked else _LARGEST_FACTOR
    axes = [axis for axis, size in enumerate(gradient.shape) if axis >= stacked and 2 < size <= largest]
    if not state:
        state.update(step=0, mean=gradient.new_zeros(gradient.shape), square=gradient.new_zeros(gradient.shape))
        for axis in axes:
            state[f"basis{axis}"] = torch.diag(gradient.new_ones(gradient.shape[axis])).repeat(*stack, 1, 1)
            state[f"covariance{axis}"] = torch.zeros_like(state[f"basis{axis}"])
    state["step"] = count = int(state["step"]) + 1

    bases = {axis: state[f"basis{axis}"].to(precision) for axis in axes}

    def rotate(values: torch.Tensor, back: bool = False) -> torch.Tensor:
        # Each product moves the first axis to the end without a copy, so after all of them the order is restored.
        values = values.to(precision)
        for axis in range(len(stack), gradient.ndim):
            values = values.reshape(*stack, gradient.shape[axis], -1).mT
            if axis in bases:
                values = values @ (bases[axis].mT if back else bases[axis])
        return values.reshape(gradient.shape).to(gradient.dtype)

    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    state["square"].lerp_(rotate(gradient).square(), 1 - _MEMORY)
    direction = rotate(rotate(state["mean"]) / state["square"].sqrt().add_(1e-12), back=True)

    for axis in axes:
        covariance = state[f"covariance{axis}"]
        vectors = gradient.to(precision).movedim(axis, len(stack)).reshape(*stack, gradient.shape[axis], -1)
        covariance.lerp_((vectors @ vectors.mT).to(covariance.dtype), 1 - _MEMORY)
        if count % _REFRESH_EVERY == _FIRST_BASIS:
            scaled = covariance / (covariance.diagonal(0, -2, -1).mean(-1)[..., None, None] + 1e-30)
            scaled.diagonal(0, -2, -1).add_(1e-6)
            if count == _FIRST_BASIS:
                state[f"basis{axis}"] = torch.linalg.eigh(scaled.double())[1].flip(-1).to(scaled)
            else:
                # One step of power iteration keeps the order of the basis, which the second moments follow.
                state[f"basis{axis}"] = torch.linalg.qr(scaled @ state[f"basis{axis}"])[0]
    if count == _FIRST_BASIS:
        state["square"].fill_(state["square"].mean())
    return direction * ((1 - _MEMORY**count) ** 0.5 / (1 - _MOMENTUM**count))
