"""A U-Net that treats the data as a picture, as in the WideBNet paper's comparison."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from neuralhelm.imaging.networks.layers import as_square_parts, centre_of, convolution

_LEVELS = 5


class UNet(nn.Module):
    """`width` channels at the finest level double at each of the five. Padding is periodic, as the angles are."""

    def __init__(
        self, bands: int, side: int, image_shape: tuple[int, int], generator: torch.Generator | None, *, width: int
    ) -> None:
        super().__init__()
        step = 2 ** (_LEVELS - 1)
        self._side, self._image_shape = math.ceil(side / step) * step, image_shape

        def pair(inputs: int, outputs: int) -> nn.Module:
            first, second = (
                convolution(channels, outputs, 3, generator, gain=2**0.5, padding=1, padding_mode="circular")
                for channels in (inputs, outputs)
            )
            return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

        widths = [width * 2**level for level in range(_LEVELS)]
        self.down = nn.ModuleList(pair(*each) for each in zip([2 * bands, *widths], widths, strict=False))
        self.up = nn.ModuleList(pair(3 * channels, channels) for channels in reversed(widths[:-1]))
        self.last = convolution(width, 1, 1, generator, gain=0.1)

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        values, kept = as_square_parts(data, self._side).permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2), []
        for level, pair in enumerate(self.down):
            kept.append(values := pair(F.max_pool2d(values, 2) if level else values))
        for pair, skipped in zip(self.up, reversed(kept[:-1]), strict=True):
            values = pair(torch.cat([F.interpolate(values, scale_factor=2), skipped], 1))
        return centre_of(self.last(values)[:, 0], self._image_shape)
