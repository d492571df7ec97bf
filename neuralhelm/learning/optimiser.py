"""SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024). It needs far fewer steps than Adam here."""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _MEMORY = 0.95, 0.99
# Steps that only gather statistics, and steps between updates of the eigenbasis.
_SILENT_STEPS, _REFRESH_EVERY = 10, 20
_LARGEST_FACTOR = 640


class Soap(torch.optim.Optimizer):
    """Each parameter is treated as a matrix of its first axis by all the others."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    direction = _advance(self.state[parameter], parameter.grad.reshape(len(parameter), -1))
                    parameter.sub_(direction.view(parameter.shape), alpha=group["lr"])


def _advance(state: dict[str, Any], gradient: torch.Tensor) -> torch.Tensor:
    """Take in a gradient, and return the direction to move against."""
    sides = {name: axis for axis, name in enumerate(("rows", "columns")) if 1 < gradient.shape[axis] <= _LARGEST_FACTOR}
    if not state:
        state.update(count=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for name, axis in sides.items():
            state[f"{name}_basis"] = torch.eye(gradient.shape[axis], device=gradient.device)
            state[f"{name}_covariance"] = torch.zeros_like(state[f"{name}_basis"])
    state["count"] = count = state["count"] + 1

    def rotate(values: torch.Tensor, back: bool = False) -> torch.Tensor:
        for name, axis in sides.items():
            basis = state[f"{name}_basis"].T if back else state[f"{name}_basis"]
            values = values @ basis if axis else basis.T @ values
        return values

    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    state["square"].lerp_(rotate(gradient).square(), 1 - _MEMORY)
    direction = rotate(rotate(state["mean"]) / (state["square"].sqrt() + 1e-12), back=True)

    for name, axis in sides.items():
        covariance, vectors = state[f"{name}_covariance"], gradient.T if axis else gradient
        covariance.addmm_(vectors, vectors.T, beta=_MEMORY, alpha=1 - _MEMORY)
        if count % _REFRESH_EVERY == _SILENT_STEPS:
            scaled = covariance / (covariance.diagonal().mean() + 1e-30)
            scaled.diagonal().add_(1e-6)
            if count == _SILENT_STEPS:
                state[f"{name}_basis"] = torch.linalg.eigh(scaled.double())[1].flip(1).to(scaled)
            else:
                # One step of power iteration keeps the order of the basis, which the second moments follow.
                state[f"{name}_basis"] = torch.linalg.qr(scaled @ state[f"{name}_basis"])[0]
    if count == _SILENT_STEPS:
        state["square"].fill_(state["square"].mean())
    return direction * ((count > _SILENT_STEPS) * (1 - _MEMORY**count) ** 0.5 / (1 - _MOMENTUM**count))
