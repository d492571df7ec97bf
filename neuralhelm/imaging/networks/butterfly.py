"""WideBNet (Li, Demanet and Zepeda-Nunez), and its narrow-band and switchless variants.

The data are cut into 4^L cells of s x s entries, in Morton order. Each band enters at the level whose cells match its
wavelength. Real and imaginary parts are mixed freely, so a layer of c complex channels has 2 c real ones.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import nn

from neuralhelm.imaging.networks.layers import Blocks, SameSizeStack, as_square_parts, centre_of

_RESIDUAL_UNITS = 3
# Layers that start this small have little to unlearn.
_SMALL = 0.2
_CNN_CHANNELS, _CNN_KERNEL = [1, 6, 6, 1], 2


def merging_levels(levels: int) -> int:
    """How many times cells merge in fours on each side of the switch."""
    return math.ceil(levels / 2)


def morton_order(levels: int, leaf_size: int) -> torch.Tensor:
    """The row-major index of each entry, with quadrants listed recursively and each leaf row by row."""
    axis = [2] * levels + [leaf_size]
    pairs = [dim for digit in range(levels + 1) for dim in (digit, digit + levels + 1)]
    return torch.arange((2**levels * leaf_size) ** 2).view(*axis, *axis).permute(pairs).flatten()


class Butterfly(nn.Module):
    """`bands[k]` lists the bands that enter after k merges; level 0 needs at least one."""

    morton: torch.Tensor
    raster: torch.Tensor

    def __init__(
        self,
        bands: Sequence[Sequence[int]],
        image_shape: tuple[int, int],
        generator: torch.Generator | None,
        *,
        levels: int,
        leaf_size: int,
        rank: int,
        switch: bool = True,
    ) -> None:
        super().__init__()
        self._bands, self._image_shape, self._switch = [list(level) for level in bands], image_shape, switch
        self._levels, self._side, self._cells = levels, 2**levels * leaf_size, 4**levels
        self.register_buffer("morton", morton_order(levels, leaf_size), persistent=False)
        self.register_buffer("raster", self.morton.argsort(), persistent=False)

        cells, leaf, merges = self._cells, 2 * leaf_size**2, range(1, merging_levels(levels) + 1)
        widths = [2 * rank * (k + 1) for k in range(len(merges) + 1)]
        self.leaves = nn.ModuleDict(
            {
                str(k): Blocks(cells // 4**k, len(level) * 4**k * leaf, 2 * rank, generator, gain=_SMALL)
                for k, level in enumerate(bands)
                if level
            }
        )
        self.merges = nn.ModuleList(
            Blocks(cells // 4, 4 * widths[k if bands[k] else k - 1], 4 * widths[k], generator) for k in merges
        )
        self.residual = nn.ModuleList(
            Blocks(cells, widths[-1], widths[-1], generator, gain=_SMALL if index % 2 else 1)
            for index in range(2 * _RESIDUAL_UNITS)
        )
        # On the way out, the width falls one step later if the network is wide-band.
        narrow = not any(bands[1:])
        outward = [widths[-1], *(widths[k - narrow] for k in reversed(merges))]
        self.splits = nn.ModuleList(
            Blocks(cells // 4, 4 * before, 4 * after, generator) for before, after in itertools.pairwise(outward)
        )
        self.pixels = Blocks(cells, outward[-1], leaf, generator, gain=_SMALL)
        self.cnn = SameSizeStack(_CNN_CHANNELS, _CNN_KERNEL, generator)

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        count = len(data)
        parts = as_square_parts(data, self._side).flatten(2, 3).index_select(2, self.morton)
        values = self._enter(parts, 0)
        for k, merge in enumerate(self.merges, 1):
            if self._bands[k]:
                values = torch.cat([values.view(count, self._cells, -1), self._enter(parts, k)], 2)
            values = merge(self._shuffle(values, 4, 4 ** (k - 1)))
        if self._switch:
            values = self._shuffle(values, 2**self._levels, 2**self._levels)
        for unit in range(_RESIDUAL_UNITS):
            values = values.relu() if unit else values
            values = 2 * values + self.residual[2 * unit + 1](self.residual[2 * unit](values).relu())
        for k, split in zip(range(len(self.splits), 0, -1), self.splits, strict=True):
            values = self._shuffle(split(values), 4 ** (k - 1), 4)
        image = self.pixels(values)[:, ::2].index_select(1, self.raster).view(count, 1, self._side, self._side)
        return centre_of(self.cnn(image)[:, 0], self._image_shape)

    def _enter(self, parts: torch.Tensor, k: int) -> torch.Tensor:
        """The channels of level k's bands, repeated for every cell that each covers: (sample, cell, channel)."""
        compressed = self.leaves[str(k)](parts[:, self._bands[k]].transpose(1, 2))
        return compressed.view(len(parts), self._cells // 4**k, -1).repeat_interleave(4**k, 1)

    def _shuffle(self, values: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
        """Take each run of ``rows * columns`` cells as a table, and transpose it."""
        runs = self._cells // (rows * columns)
        return values.reshape(len(values), runs, rows, columns, -1).transpose(2, 3).flatten(1)
