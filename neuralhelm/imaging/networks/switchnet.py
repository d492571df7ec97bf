"""SwitchNet (Khoo and Ying), at the sizes with which the WideBNet paper compares. It reads the highest band alone."""

import math

import torch
from torch import nn

from neuralhelm.imaging.networks.layers import Blocks, SameSizeStack, as_square_parts, centre_of

_DATA_PATCHES, _IMAGE_PATCHES = 4, 8
_CNN_CHANNELS, _CNN_KERNEL = [2, 18, 18, 18, 2], 10


class SwitchNet(nn.Module):
    """Each patch of the data sends `rank` numbers to each patch of the image. `side` is rounded up to whole patches."""

    def __init__(
        self, side: int, image_shape: tuple[int, int], generator: torch.Generator | None, *, rank: int
    ) -> None:
        super().__init__()
        self._side, self._image_shape = math.ceil(side / _IMAGE_PATCHES) * _IMAGE_PATCHES, image_shape
        senders, takers, numbers = _DATA_PATCHES**2, _IMAGE_PATCHES**2, 2 * self._side**2
        self.sending = Blocks(senders, numbers // senders, takers * rank, generator, bias=True, gain=0.2)
        self.passing = Blocks(senders * takers, rank, rank, generator, bias=True, gain=2)
        self.taking = Blocks(takers, senders * rank, numbers // takers, generator, bias=True, gain=0.5)
        self.cnn = SameSizeStack(_CNN_CHANNELS, _CNN_KERNEL, generator)
        self.pixels = Blocks(self._side**2, 2, 1, generator, bias=True)

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        count, side = len(data), self._side
        parts = as_square_parts(data[:, -1:], side).reshape(count, *(_DATA_PATCHES, side // _DATA_PATCHES) * 2, 2)
        sent = self.sending(parts.transpose(2, 3)).view(count, _DATA_PATCHES**2, _IMAGE_PATCHES**2, -1)
        patches = self.taking(self.passing(sent.transpose(1, 2)))
        patches = patches.view(count, _IMAGE_PATCHES, _IMAGE_PATCHES, side // _IMAGE_PATCHES, -1)
        image = self.cnn(patches.transpose(2, 3).reshape(count, side, side, 2).permute(0, 3, 1, 2))
        return centre_of(self.pixels(image.permute(0, 2, 3, 1)).view(count, side, side), self._image_shape)
