"""SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024). It needs fewer steps than Adam here."""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _MEMORY = 0.95, 0.99
# Steps of plain Adam before there is an eigenbasis, and steps between its updates.
_FIRST_BASIS, _REFRESH_EVERY = 10, 20
_LARGEST_FACTOR = 640


class Soap(torch.optim.Optimizer):
    """A parameter is treated as a matrix of its first axis by the rest or, if that is too wide, axis by axis."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    if gradient[0].numel() <= _LARGEST_FACTOR:
                        gradient = gradient.reshape(len(gradient), -1)
                    direction = _advance(self.state[parameter], gradient)
                    parameter.sub_(direction.reshape(parameter.shape), alpha=group["lr"])


def _advance(state: dict[str, Any], gradient: torch.Tensor) -> torch.Tensor:
    """Take in a gradient, and return the direction to move against."""
    axes = [axis for axis, size in enumerate(gradient.shape) if 2 < size <= _LARGEST_FACTOR]
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for axis in axes:
            state[f"basis{axis}"] = torch.eye(gradient.shape[axis]).to(gradient)
            state[f"covariance{axis}"] = torch.zeros_like(state[f"basis{axis}"])
    state["step"] = count = int(state["step"]) + 1

    def rotate(values: torch.Tensor, back: bool = False) -> torch.Tensor:
        for axis in axes:
            basis = state[f"basis{axis}"]
            values = (values.movedim(axis, -1) @ (basis.T if back else basis)).movedim(-1, axis)
        return values

    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    state["square"].lerp_(rotate(gradient).square(), 1 - _MEMORY)
    direction = rotate(rotate(state["mean"]) / (state["square"].sqrt() + 1e-12), back=True)

    for axis in axes:
        covariance, vectors = state[f"covariance{axis}"], gradient.movedim(axis, 0).reshape(gradient.shape[axis], -1)
        covariance.addmm_(vectors, vectors.T, beta=_MEMORY, alpha=1 - _MEMORY)
        if count % _REFRESH_EVERY == _FIRST_BASIS:
            scaled = covariance / (covariance.diagonal().mean() + 1e-30)
            scaled.diagonal().add_(1e-6)
            if count == _FIRST_BASIS:
                state[f"basis{axis}"] = torch.linalg.eigh(scaled.double())[1].flip(1).to(scaled)
            else:
                # One step of power iteration keeps the order of the basis, which the second moments follow.
                state[f"basis{axis}"] = torch.linalg.qr(scaled @ state[f"basis{axis}"])[0]
    if count == _FIRST_BASIS:
        state["square"].fill_(state["square"].mean())
    return direction * ((1 - _MEMORY**count) ** 0.5 / (1 - _MOMENTUM**count))
