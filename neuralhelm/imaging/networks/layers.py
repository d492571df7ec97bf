"""Layers whose first weights come from a generator of our own, and leave torch's global one alone."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


def convolution(
    inputs: int, outputs: int, size: int, generator: torch.Generator | None, *, gain: float = 1.0, **options: Any
) -> nn.Conv2d:
    """With a `gain` of one it keeps the variance of its input."""
    layer = nn.utils.skip_init(nn.Conv2d, inputs, outputs, size, device=torch.get_default_device(), **options)
    nn.init.normal_(layer.weight, std=gain / (size * inputs**0.5), generator=generator)
    nn.init.zeros_(layer.bias)
    return layer


class Blocks(nn.Module):
    """`count` separate real matrices, on consecutive runs of each sample's numbers. It returns (sample, numbers)."""

    def __init__(
        self,
        count: int,
        inputs: int,
        outputs: int,
        generator: torch.Generator | None,
        *,
        bias: bool = False,
        gain: float = 1,
    ) -> None:
        super().__init__()
        deviation = gain / (inputs + outputs) ** 0.5
        self.weight = nn.Parameter(deviation * torch.randn(count, inputs, outputs, generator=generator))
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs)) if bias else None

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        product = values.reshape(len(values), *self.weight.shape[:2]).transpose(0, 1) @ self.weight
        return (product if self.bias is None else product + self.bias).transpose(0, 1).flatten(1)


class SameSizeStack(nn.ModuleList):
    """Convolutions through `channels` with a ReLU between. An even kernel has its extra zeros after the last pixel.

    At first it passes its input on, as ``relu(x) - relu(-x)``. From random weights WideBNet stalls for thousands of
    steps on a flat image.
    """

    def __init__(self, channels: list[int], size: int, generator: torch.Generator | None) -> None:
        layers = [convolution(*pair, size, generator, gain=0.1) for pair in itertools.pairwise(channels)]
        super().__init__(layers)
        self._padding = ((size - 1) // 2, size // 2) * 2
        both_signs = torch.cat([torch.eye(channels[0]), -torch.eye(channels[0])])
        passes = [both_signs, *[torch.eye(len(both_signs))] * (len(layers) - 2), both_signs.T]
        for layer, matrix in zip(layers, passes, strict=True):
            layer.weight.detach()[: len(matrix), : matrix.shape[1], self._padding[0], self._padding[0]] += matrix

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        for index, layer in enumerate(self):
            padded = F.pad(images.relu() if index else images, self._padding)
            images = layer(padded.contiguous(memory_format=torch.channels_last))
        return images


def as_square_parts(data: torch.Tensor, side: int) -> torch.Tensor:
    """Complex (sample, band, source, receiver) as real (sample, band, side, side, 2), interpolated if need be."""
    parts = torch.view_as_real(data)
    if data.shape[2:] == (side, side):
        return parts
    stretched = F.interpolate(parts.flatten(0, 1).permute(0, 3, 1, 2), (side, side), mode="bilinear")
    return stretched.permute(0, 2, 3, 1).unflatten(0, data.shape[:2])


def centre_of(images: torch.Tensor, shape: tuple[int, int]) -> torch.Tensor:
    top, left = (images.shape[-2] - shape[0]) // 2, (images.shape[-1] - shape[1]) // 2
    return images[..., top : top + shape[0], left : left + shape[1]]
