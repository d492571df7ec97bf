"""Which network to build, and at what size."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from neuralhelm.imaging.networks.butterfly import Butterfly, merging_levels
from neuralhelm.imaging.networks.projection import Projection
from neuralhelm.imaging.networks.switchnet import SwitchNet
from neuralhelm.imaging.networks.unet import UNet
from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.support.memory import require_memory

BUTTERFLIES = ("widebnet", "narrowbnet", "switchless")
INVERTER_ARCHITECTURES = ("projection", *BUTTERFLIES, "switchnet", "unet")

_LARGEST_LEAF = 8
_MOST_LEVELS = 12
# The paper's four channels, taken as complex ones, which comes near its number of weights.
_UNET_WIDTH = 8
_PROJECTION_WIDTH, _PROJECTION_WIDTH_ON_GPU = 32, 64
# A weight, its gradient, two moments, their factors, the running mean and the best so far.
_BYTES_PER_WEIGHT = 48


@dataclass(frozen=True)
class Design:
    """All that is needed to build a network again. Sizes that are None are chosen by `completed`."""

    architecture: str
    acquisition: Acquisition | None
    data_shape: tuple[int, int, int]
    image_shape: tuple[int, int]
    levels: int | None
    leaf_size: int | None
    rank: int
    width: int | None

    @property
    def _side(self) -> int:
        return max(*self.data_shape[1:], *self.image_shape)

    def completed(self, device: torch.device) -> "Design":
        if self.architecture in ("projection", "unet"):
            projection = _PROJECTION_WIDTH if device.type == "cpu" else _PROJECTION_WIDTH_ON_GPU
            default = _UNET_WIDTH if self.architecture == "unet" else projection
            return dataclasses.replace(self, width=self.width or default)
        if self.architecture not in BUTTERFLIES:
            return self
        levels = self.levels or max(1, math.ceil(math.log2(self._side / (self.leaf_size or _LARGEST_LEAF))))
        if levels > _MOST_LEVELS:
            raise ValueError(f"levels must be at most {_MOST_LEVELS}; got {levels}.")
        leaf_size = self.leaf_size or math.ceil(self._side / 2**levels)
        if 2**levels * leaf_size < self._side:
            raise ValueError(
                f"2**levels * leaf_size is {2**levels * leaf_size}, but it must cover the longest axis of the data and "
                f"the image, {self._side}. Raise one, or leave one out."
            )
        return dataclasses.replace(self, levels=levels, leaf_size=leaf_size)

    def require_room(self, device: torch.device) -> None:
        with torch.device("meta"):
            weights = sum(parameter.numel() for parameter in self.build(None).parameters())
        require_memory(_BYTES_PER_WEIGHT * weights, f"Training {self.architecture} with {weights:,} weights", device)

    def build_on_cpu(self, seed: int) -> nn.Module:
        """In single precision, whatever torch's defaults are."""
        with torch.device("cpu"):
            return self.build(torch.Generator().manual_seed(seed)).float()

    def build(self, generator: torch.Generator | None) -> nn.Module:
        """A new network of a completed design."""
        if self.architecture == "switchnet":
            return SwitchNet(self._side, self.image_shape, generator, rank=self.rank)
        if self.architecture in BUTTERFLIES:
            assert self.levels
            assert self.leaf_size
            return Butterfly(
                self._bands_by_level(merging_levels(self.levels)),
                self.image_shape,
                generator,
                levels=self.levels,
                leaf_size=self.leaf_size,
                rank=self.rank,
                switch=self.architecture != "switchless",
            )
        assert self.width
        if self.architecture == "unet":
            return UNet(self.data_shape[0], self._side, self.image_shape, generator, width=self.width)
        assert self.acquisition
        return Projection(self.acquisition, generator, width=self.width)

    def _bands_by_level(self, merges: int) -> list[list[int]]:
        """A band enters one level later for each octave below the highest. Unknown bands are spread evenly."""
        count = self.data_shape[0]
        if self.architecture == "narrowbnet":
            return [[count - 1], *([] for _ in range(merges))]
        if self.acquisition:
            octaves = np.log2(self.acquisition.frequencies[-1] / self.acquisition.frequencies).round()
        else:
            octaves = np.arange(count)[::-1] * min(count, merges + 1) // count
        return [np.flatnonzero(octaves.clip(max=merges) == k).tolist() for k in range(merges + 1)]
