"""The default network: a U-Net on the back-projections, so that it need not learn how waves travel."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from neuralhelm.imaging.networks.back_projection import CHANNELS, COARSEST, band_levels, band_projections
from neuralhelm.imaging.networks.layers import centre_of, convolution
from neuralhelm.scattering.acquisition import Acquisition

# Levels are added until the coarsest is this small, so that every pixel can see the whole image.
_COARSEST_SIDE = 8
_PLACE_CHANNELS = 3


class _Residual(nn.Module):
    def __init__(self, channels: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.first = convolution(channels, channels, 3, generator, padding=1)
        self.second = convolution(channels, channels, 3, generator, gain=0.3, padding=1)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values + self.second(F.silu(self.first(values)))


class Projection(nn.Module):
    """It works on cells of 2 x 2 pixels with `width` channels, and on coarser ones with twice as many."""

    sizes: torch.Tensor

    def __init__(self, acquisition: Acquisition, generator: torch.Generator | None, *, width: int) -> None:
        super().__init__()
        depth = max(3, math.ceil(math.log2(max(acquisition.image_shape) / _COARSEST_SIDE)))
        self._acquisition, self._levels = acquisition, band_levels(acquisition)
        self._padded_shape = tuple(math.ceil(n / 2**depth) * 2**depth for n in acquisition.image_shape)
        self.register_buffer("sizes", torch.ones(len(self._levels), CHANNELS))

        def residuals(channels: int, count: int) -> nn.Module:
            return nn.Sequential(*(_Residual(channels, generator) for _ in range(count)))

        widths = [width] + [2 * width] * (depth - 1)
        bands = 4 * self._levels.count(0) + self._levels.count(1), self._levels.count(2)
        self.entries = nn.ModuleList(
            convolution(CHANNELS * count + _PLACE_CHANNELS, channels, 3, generator, gain=0.5, padding=1)
            for count, channels in zip(bands, widths[:COARSEST], strict=True)
        )
        self.descent = nn.ModuleList(residuals(channels, 1 if k else 2) for k, channels in enumerate(widths))
        self.ascent = nn.ModuleList(residuals(channels, max(2 - k, 0)) for k, channels in enumerate(widths[:-1]))
        self.down = nn.ModuleList(convolution(*pair, 2, generator, stride=2) for pair in pairwise(widths))
        self.up = nn.ModuleList(convolution(low, 4 * high, 1, generator, gain=0.3) for high, low in pairwise(widths))
        self.last = convolution(width, 4, 3, generator, gain=0.1, padding=1)

    def calibrate(self, data: torch.Tensor) -> None:
        """Give the back-projections of data like these a size of one."""
        sizes = torch.stack([image.square().mean((0, 1, 2)).sqrt() for image in self._project(data)])
        self.sizes = sizes.where(sizes > 0, 1)

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        first, second = (entry(images) for entry, images in zip(self.entries, self._inputs(data), strict=True))
        kept = [self.descent[0](first)]
        for k, down in enumerate(self.down, 1):
            kept.append(self.descent[k](down(kept[-1]) + second if k == 1 else down(kept[-1])))
        values = kept.pop()
        for k in reversed(range(len(kept))):
            values = self.ascent[k](kept[k] + F.pixel_shuffle(self.up[k](values), 2))
        return centre_of(F.pixel_shuffle(self.last(values), 2)[:, 0], self._acquisition.image_shape)

    def _project(self, data: torch.Tensor) -> list[torch.Tensor]:
        projections = band_projections(self._acquisition, self._padded_shape, data.device)
        return [project(band) for project, band in zip(projections, data.unbind(1), strict=True)]

    def _inputs(self, data: torch.Tensor) -> list[torch.Tensor]:
        """For each of the two finest levels, its cells' places and the bands that belong to it."""
        inputs = []
        for level in range(1, COARSEST + 1):
            axes = (
                torch.linspace(-1, 1, n >> level, dtype=torch.float32, device=data.device) for n in self._padded_shape
            )
            y, x = torch.meshgrid(*axes, indexing="ij")
            inputs.append([torch.stack([y, x, y * y + x * x], 2).expand(len(data), -1, -1, -1)])
        for image, size, level in zip(self._project(data), self.sizes, self._levels, strict=True):
            if level:
                inputs[level - 1].append(image / size)
            else:
                inputs[0].extend(image[:, dy::2, dx::2] / size for dy in (0, 1) for dx in (0, 1))
        return [torch.cat(images, 3).contiguous().permute(0, 3, 1, 2) for images in inputs]
