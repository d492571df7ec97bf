"""The set-up network, which reads the medium, and the solve network, which is linear in the residual.

The paper's channels are real. Here they are complex, because SciPy's ``gmres`` needs M(i r) = i M(r). Complex
parameters are stored with a last axis of two, so that they can be saved in half precision.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from neuralhelm.linalg.convolution import Convolution, complex_channels
from neuralhelm.linalg.dispatch import Map
from neuralhelm.mgcfnn.configuration import NetworkConfiguration
from neuralhelm.mgcfnn.layers import ConvolutionLayer, FourierLayer, Transfer, as_complex, complex_parameter

_INPUT_OFFSET = 0.8


@dataclass(frozen=True)
class _Stage:
    """One level's maps for one medium. The coarsest has no transfers."""

    down: list[Map]
    up: list[Map]
    transfers: tuple[Map, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] | None


class _Level(nn.Module):
    def __init__(self, configuration: NetworkConfiguration, depth: int) -> None:
        super().__init__()
        channels, width, levels = configuration.channels, configuration.setup_channels, len(configuration.sweeps)
        is_fourier = depth >= levels - configuration.fourier_levels
        self.refine = nn.ModuleList(nn.Conv2d(width, width, 5, padding=2) for _ in range(2))
        self.gate = nn.Conv2d(width, 2 * channels, 1, bias=False)
        self.layers = nn.ModuleList(
            FourierLayer(channels, configuration.modes) if is_fourier else ConvolutionLayer(channels)
            for _ in range(2 * configuration.sweeps[depth])
        )
        self.coarsen = nn.Conv2d(width, width, 3, stride=2, bias=False) if depth + 1 < levels else None
        self.transfer = Transfer(channels) if depth + 1 < levels else None

    def forward(self, features: torch.Tensor) -> tuple[_Stage, torch.Tensor]:
        """This level's maps, and the features of the next."""
        for refine in self.refine:
            features = features + torch.tanh(refine(features))
        gate = complex_channels(self.gate(features))[0].contiguous()
        maps = [layer(gate) for layer in self.layers]
        stage = _Stage(maps[: len(maps) // 2], maps[len(maps) // 2 :], self.transfer() if self.transfer else None)
        return stage, self.coarsen(features) if self.coarsen else features


class PaperNetwork(nn.Module):
    def __init__(self, configuration: NetworkConfiguration) -> None:
        super().__init__()
        self.configuration = configuration
        self.read = nn.Conv2d(2, configuration.setup_channels, 1)
        self.levels = nn.ModuleList(_Level(configuration, depth) for depth in range(len(configuration.sweeps)))
        self.lift = complex_parameter(configuration.channels, 1, 1)
        self.project = complex_parameter(1, configuration.channels, 1)

    @property
    def period(self) -> int:
        return 2 ** (len(self.levels) - 1)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Small random weights around a cycle that only passes the residual down and up."""
        gains = {"refine": 0.5, "skip": 0.03, "kernel": 0.1, "restrict": 0.1, "prolong": 0.1, "project": 0.05}
        hat = torch.tensor([0.5, 1, 0.5], device="cpu")
        for name, parameter in self.named_parameters():
            gain = next((gain for part, gain in gains.items() if part in name), 0.7) / math.sqrt(
                math.prod(parameter.shape[1:4])
            )
            parameter.normal_(0, 0.02 if "spectrum" in name else gain * ("bias" not in name), generator=generator)
            if name.endswith(("skip", "restrict", "prolong")):
                parameter[..., 0].diagonal().add_(1 if name.endswith("skip") else hat.outer(hat)[..., None] / 2)

    @torch.no_grad()
    def retarget(self, points_per_wavelength: float) -> None:
        """Change the resolution that the network is meant for, but not what it computes."""
        before = self.read.weight[:, 0].flatten().clone()
        self.read.weight *= (self.configuration.points_per_wavelength / points_per_wavelength) ** 2
        assert self.read.bias is not None
        self.read.bias += _INPUT_OFFSET * (self.read.weight[:, 0].flatten() - before)
        self.configuration = dataclasses.replace(self.configuration, points_per_wavelength=points_per_wavelength)

    def forward(self, squares: torch.Tensor) -> Map:
        """Do all that depends on the medium, (k h)^2 (1 - i gamma), and return the solve network for (k, ny, nx).

        Each side plus one must be a multiple of `period`, and at least twice that.
        """
        # At the resolution that the network is for, this spreads the real part over -0.8 to 1.1.
        scaled = squares * (8 * (self.configuration.points_per_wavelength / 12.8) ** 2)
        features = torch.stack([scaled.real - _INPUT_OFFSET, scaled.imag])[None].contiguous(
            memory_format=torch.channels_last
        )
        features, stages = self.read(features), []
        for level in self.levels:
            stage, features = level(features)
            stages.append(stage)
        lift, project = Convolution(as_complex(self.lift)), Convolution(as_complex(self.project))
        return lambda fields: project(_v_cycle(stages, lift(fields[:, None])))[:, 0]

    def kernels(self, index: int) -> list[torch.Tensor]:
        """For each level, the kernel in space of its layer `index`, or of its last one."""
        layers = (ConvolutionLayer, FourierLayer)
        each = [[layer for layer in level.modules() if isinstance(layer, layers)] for level in self.levels]
        return [level[min(index, len(level) - 1)].in_space() for level in each]

    def bytes_for(self, nodes: int) -> float:
        """About the most memory that setting up and applying take at once."""
        configuration, total = self.configuration, 0.0
        for depth, level in enumerate(self.levels):
            spectra = sum(isinstance(layer, FourierLayer) for layer in level.modules())
            total += 8 * nodes / 4**depth * configuration.channels * (6 + 1.15 * spectra * configuration.channels)
        return max(total, 16 * nodes * configuration.setup_channels)


def _v_cycle(stages: list[_Stage], state: torch.Tensor) -> torch.Tensor:
    stage = stages[0]
    for layer in stage.down:
        state = layer(state)
    if stage.transfers:
        restrict, add_prolonged = stage.transfers
        state = add_prolonged(_v_cycle(stages[1:], restrict(state)), state)
    for layer in stage.up:
        state = layer(state)
    return state
