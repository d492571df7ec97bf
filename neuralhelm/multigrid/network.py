"""The set-up network: it reads the medium once, site by site, and tunes a cycle that stays linear."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from neuralhelm.linalg.convolution import complex_channels
from neuralhelm.multigrid.coarsening import Coarsening, bands
from neuralhelm.multigrid.layout import SWEEPS

_SMOOTH_CHANNELS = 12
_LEVEL_CHANNELS = _SMOOTH_CHANNELS + 12
_DETAIL_CHANNELS = 15


@dataclass(frozen=True)
class Features:
    """What the network sees of each site. None of it changes with the matrix's scale, sign or time convention.

    `levels` (1, channels, *sites) describe the site's symbol and shape; `variations` are the continuous ones among
    them and the detail within the site, with a border of one site. `stiffness` is the size of a coarse element.
    """

    levels: torch.Tensor
    variations: torch.Tensor
    stiffness: torch.Tensor
    sweeps: int


@dataclass(frozen=True)
class Tuning:
    """For each site: factors on the sweep weights, two 3 x 3 filters, and a 3 x 3 change to the coarse element."""

    sweep_factors: torch.Tensor
    filters: torch.Tensor
    elements: torch.Tensor


def _saturate(values: torch.Tensor, limit: float) -> torch.Tensor:
    return values * torch.rsqrt(1 + (values.real.square() + values.imag.square()) / limit**2)


def read_features(coarsening: Coarsening) -> Features:
    symbols, axes = coarsening.symbols, coarsening.layout.axes
    terms, (wy, wx) = symbols.terms, symbols.widths
    per_ay, per_ax, per_sum = 1 / terms[1, 0], 1 / terms[0, 1], 1 / (terms[1, 0] + terms[0, 1])
    turn_y, turn_x = (_saturate(terms[0, 0] * per_a * -w.square(), 6) / 2 for per_a, w in ((per_ay, wy), (per_ax, wx)))
    contrast = terms[0, 1] * per_ay
    size = contrast.abs()
    phase, nothing = contrast * (1 / size), torch.zeros_like(per_sum)
    sign = -1 if coarsening.is_conjugated else 1
    smooth = [
        *(part for value in (turn_y, turn_x, phase - 1) for part in (value.real, sign * value.imag)),
        2 * (size - 1) / (size + 1),
        size.log() / 4,
        12 * (terms.get((1, 1), nothing) * per_sum).real,
        2 * (symbols.presence.real - 1),
        wy - 3,
        wx - 3,
    ]
    shape = [
        12 * ((terms.get((2, 0), nothing) + terms.get((0, 2), nothing)) * per_sum).real,
        size.new_tensor(coarsening.layout.sweeps - 4),
        *(width == each for width in (wy, wx) for each in (1, 2, 3, 4)),
        *(size.new_tensor(axis.ratio - 3) for axis in axes),
    ]

    stiff_y, stiff_x = terms[1, 0] * (wx / wy), terms[0, 1] * (wy / wx)
    units = 2 * wy * wx / (stiff_y + stiff_x), 2 * per_ay, 2 * per_ax
    details = [(detail * unit).real for detail, unit in zip(symbols.details, units, strict=True)]
    levels = torch.stack([level.to(size).expand_as(size) for level in smooth + shape])
    variations = F.pad(torch.cat([levels[:_SMOOTH_CHANNELS], *details])[None], (1, 1, 1, 1), mode="replicate")

    # The harmonic mean, but no larger than the weaker direction, which an error could swamp.
    stiffness = 2 * stiff_y * stiff_x / (stiff_y + stiff_x)
    stiffness = stiffness * (torch.minimum(stiff_y.abs(), stiff_x.abs()) / stiffness.abs()).clamp(max=1)
    levels, variations = (
        values.nan_to_num_(0).clamp_(-3, 3).contiguous(memory_format=torch.channels_last)
        for values in (levels[None], variations)
    )
    return Features(levels, variations, (stiffness * (wy * wx > 1)).nan_to_num(0, 0, 0), coarsening.layout.sweeps)


class SetupNetwork(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.local = nn.Sequential(
            nn.Conv2d(_LEVEL_CHANNELS, width, 1), nn.SiLU(), nn.Conv2d(width, width, 1), nn.SiLU()
        )
        # This branch has no biases and sees only differences, so it is zero in a uniform medium. It alone changes the
        # coarse operator: training on small grids then cannot spoil the phase speed of large ones.
        self.around = nn.Conv2d(_SMOOTH_CHANNELS + _DETAIL_CHANNELS, width, 3, bias=False)
        self.gates = nn.Conv2d(width, 2 * width, 1)
        self.mix = nn.Conv2d(width, width, 1, bias=False)
        self.unmix = nn.Conv2d(width, width, 1, bias=False)
        self.element_head = nn.Conv2d(width, 9, 1, bias=False)
        self.filter_head = nn.Conv2d(2 * width, 2 * 2 * 9, 1)
        self.sweep_heads = nn.ModuleDict({str(count): nn.Conv2d(2 * width, 2 * 2 * count, 1) for count in SWEEPS})

    def initialise(self, generator: torch.Generator) -> None:
        """Random hidden layers and silent heads, so that the cycle starts as the classical one."""
        for name, parameter in self.named_parameters():
            if "head" in name or parameter.ndim == 1:
                nn.init.zeros_(parameter)
            else:
                slope = 5**0.5 if name.startswith(("around", "gates")) else 0
                nn.init.kaiming_uniform_(parameter, a=slope, generator=generator)

    def forward(self, features: Features) -> Tuning:
        smooth, details = self.around.weight.split([_SMOOTH_CHANNELS, _DETAIL_CHANNELS], 1)
        kernel = 2 * torch.cat([smooth - smooth.mean((2, 3), keepdim=True), details], 1)
        parts = [self._tune_band(features, rows, kernel) for rows in bands(features.levels)]
        sweep_factors, filters, elements = (torch.cat(part, 1) for part in zip(*parts, strict=True))
        return Tuning(sweep_factors, filters.unflatten(0, (2, 3, 3)), elements.unflatten(0, (3, 3)))

    def _tune_band(self, features: Features, rows: slice, kernel: torch.Tensor) -> tuple[torch.Tensor, ...]:
        local = self.local(features.levels[:, :, rows])
        first_gate, second_gate = (1 + self.gates(local)).chunk(2, 1)
        varying = first_gate * F.conv2d(features.variations[:, :, rows.start : rows.stop + 2], kernel)
        varying = varying + self.unmix(F.silu(self.mix(varying)) * second_gate)
        both = torch.cat([local, 0.3 * varying], 1)
        # Bounded, so that a matrix unlike any in training gets a poorer cycle and not a divergent one.
        sweep_factors = 1 + complex_channels(F.hardtanh(self.sweep_heads[str(features.sweeps)](both), -1.2, 1.2))[0]
        return sweep_factors, complex_channels(0.2 * self.filter_head(both))[0], 0.05 * self.element_head(varying)[0]
