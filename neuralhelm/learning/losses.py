"""What training lowers. Each loss is a logarithm, and starts from a white-noise source."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from neuralhelm.learning.loop import TrainingError
from neuralhelm.linalg.direct import GridInverse
from neuralhelm.linalg.krylov import Inverse
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.support.memory import CPU

LOSSES = ("residual", "solution")

# Runs the set-up network on a matrix that has been analysed already, with the weights as they are at the time.
Builder = Callable[[], Inverse]


@dataclass(frozen=True)
class Example:
    """A complex128 matrix on the network's device, and how to set the network up for it."""

    matrix: Stencil
    build: Builder

    def white_noise(self, rng: np.random.Generator) -> torch.Tensor:
        parts = rng.standard_normal((1, *self.matrix.grid_shape, 2), np.float32)
        return torch.view_as_complex(torch.from_numpy(parts)).to(self.matrix.coefficients.device)


@dataclass(frozen=True)
class Loss:
    """`kind` is one of `LOSSES`. With `accelerated`, steps are a Krylov method's, and otherwise of length one."""

    kind: str
    applications: int
    accelerated: bool

    def __call__(self, example: Example, rng: np.random.Generator) -> torch.Tensor:
        """The log of the factor by which each application shrinks the residual, or the error."""
        inverse, source = example.build(), example.white_noise(rng)
        residual, corrections = source, []
        images: list[torch.Tensor] = []
        for _ in range(self.applications):
            corrections.append(inverse.apply(residual))
            image = example.matrix.apply(corrections[-1])
            if self.accelerated:
                for earlier in images:
                    image = image - _along(earlier, image)
                images.append(image * (1 / _length(image)))
                # Along all the images: what rounding left along the early ones would soon be all that remains.
                image = sum((_along(each, residual) for each in images[:-1]), _along(images[-1], residual))
            residual = residual - image
        if self.kind == "residual":
            return (_length(residual) / _length(source)).log() / self.applications
        exact = GridInverse(example.matrix.to(CPU), source.device).apply(source.to(torch.complex128)).to(source.dtype)
        return (_length(sum(corrections, -exact)) / _length(exact)).log() / self.applications


def require_no_worse(history: list[float]) -> None:
    """Single losses are noisy, so only a clear rise in their median counts, or a far larger one from the first step."""
    window = min(max(10, len(history) // 10), len(history) // 2)
    if window >= 5:
        first, last = (np.median(np.nan_to_num(part, nan=np.inf)) for part in (history[:window], history[-window:]))
        if last > np.nan_to_num(history[0], nan=np.inf) + 3:
            first = min(first, history[0])
        if last > first + 0.7:
            raise TrainingError(
                f"Training did harm: the loss rose from {first:.2f} to {last:.2f}. Lower the learning rate."
            )


def _length(vector: torch.Tensor) -> torch.Tensor:
    # Tensor.norm of a long complex64 vector is accurate to only about 1e-3 on a CPU.
    return torch.view_as_real(vector).square().sum().sqrt()


def _along(unit: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return torch.vdot(unit.flatten(), vector.flatten()) * unit
