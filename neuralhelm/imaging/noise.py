"""What makes simulated data more like measured ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

NOISE_MODELS = ("multiplicative", "additive")

_GAIN_PER_RADIAN = 0.1


@dataclass(frozen=True)
class Noise:
    """Noise on each entry of normalised data, (sample, band, source, receiver), and model error on each band."""

    level: float
    model: str
    model_error: float

    def add(self, data: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """The paper's ``data (1 + level e)`` with e real and standard normal, or ``data + level e`` with e complex."""
        if not self.level:
            return data
        dtype = data.dtype if self.model == "additive" else data.real.dtype
        draws = torch.randn(data.shape, dtype=dtype, device=data.device, generator=generator).mul_(self.level)
        return data + draws if self.model == "additive" else data * draws.add_(1)

    def miscalibrate(self, data: torch.Tensor, frequencies: np.ndarray, generator: torch.Generator) -> torch.Tensor:
        """Give each band of each sample a wrong phase and gain.

        Errors of timing grow with the frequency and a grid's dispersion with its cube, so these go with its square.
        Their size varies from sample to sample down to zero, so that exact data stay among those that are learned.
        """
        if not self.model_error:
            return data
        like: dict[str, Any] = {"dtype": data.real.dtype, "device": data.device, "generator": generator}
        sizes = torch.rand(len(data), 1, **like) * (3**0.5 * self.model_error)
        sizes = sizes * torch.from_numpy((frequencies / frequencies[-1]) ** 2).to(sizes)
        gain, phase = torch.randn(2, *sizes.shape, **like) * sizes
        return data * torch.polar((_GAIN_PER_RADIAN * gain).exp(), phase)[:, :, None, None]
