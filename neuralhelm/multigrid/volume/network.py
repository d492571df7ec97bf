"""The set-up network of the layered solves: it reads each plane's materials, and sets the backgrounds and the gates.

It works on a table of planes and classes, and not on nodes, so it costs nothing beside one solve.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from neuralhelm.multigrid.volume.layered import LEAST_DAMPING, Layering, Tuning
from neuralhelm.multigrid.volume.materials import CLASSES, FAST, SHADES, SLOW, SURROUNDINGS, WHOLE
from neuralhelm.multigrid.volume.overview import Overview

_PLANE_CHANNELS, _CLASS_CHANNELS = 21, 3 + len(SURROUNDINGS)
# A shift moves k^2 by at most this many times the damping, which it may multiply or divide by at most so much.
_FARTHEST_SHIFT, _LOG_DAMPING_RANGE = 2.0, 2.0
# Training sees no background that misses less phase, and no larger ratio of stiffnesses within a plane.
_LEAST_PHASE, _LARGEST_TRAINED_JUMP = 0.6, 3.0


@dataclass(frozen=True)
class PlaneFeatures:
    """`planes` are (channel, plane), and do not change with the matrix's scale, sign or time convention.

    `familiarity` multiplies the network's outputs. It is 1 for what training covers, and falls to 0 beyond.
    """

    planes: torch.Tensor
    familiarity: float

    @classmethod
    def of(cls, overview: Overview, layering: Layering) -> "PlaneFeatures":
        materials, axes = layering.materials, layering.level.ordered_axes
        squares = materials.squares.real
        sizes = abs(squares) + 1e-3
        spreads = materials.spreads / sizes
        phase, stiffness = overview.mismatch(overview.axis)
        is_inside = np.isin(np.arange(squares.shape[1]), axes[0].core)
        channels = [
            *np.log(spreads + LEAST_DAMPING) + 2,
            *2 * (squares[1:] - squares[WHOLE]) / sizes.max(0),
            *10 * overview.sign * materials.squares.imag[1:] / sizes[1:] * is_inside,
            4 * materials.shares[FAST] - 2,
            2 * (materials.stiffness[SLOW] - materials.stiffness[FAST]),
            np.log(materials.gap + 0.01) + 2,
            np.log(sizes[WHOLE] / sizes[WHOLE].max()),
            np.log(sizes[WHOLE] * axes[0].reaches.max() ** 2 + 0.1),
            is_inside,
            np.log(sizes[WHOLE] * len(axes[1].profile.core) * len(axes[2].profile.core)) / 2 - 4,
            np.log(1 + phase) - 2,
            4 * stiffness,
            axes[0].reaches.max() > 1,
            axes[0].reaches.max() > 2,
            any(axis.profile.loss.any() for axis in axes[1:]),
            np.mean([axis.profile.is_stretched.any() for axis in axes[1:]]),
            abs(np.gradient(np.log(sizes[WHOLE]))) * 5,
        ]
        planes = np.nan_to_num(np.array(np.broadcast_arrays(*channels), np.float32)).clip(-3, 3)
        is_familiar = not overview.has_obstacles and overview.jump < _LARGEST_TRAINED_JUMP
        return cls(torch.from_numpy(planes).to(layering.level.device), is_familiar * min(1.0, phase / _LEAST_PHASE))


def _class_features() -> np.ndarray:
    shade, around, is_absorbing = np.indices(CLASSES).reshape(3, -1)
    return np.column_stack([SHADES[shade], np.tanh(2 * SHADES[shade]), is_absorbing, np.eye(len(SURROUNDINGS))[around]])


class LayerNetwork(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.read = nn.Linear(_PLANE_CHANNELS, width)
        self.nearby = nn.Conv1d(width, width, 5, padding=2, padding_mode="replicate")
        self.overall = nn.Linear(width, width)
        self.shift_head = nn.Linear(width, 3 * 2)
        self.planes = nn.Linear(width, 2 * width)
        self.classes = nn.Linear(_CLASS_CHANNELS, width)
        self.mix = nn.Linear(width, width)
        self.gate_head = nn.Linear(width, 3 * 2 * 2)

    def initialise(self, generator: torch.Generator) -> None:
        """Random hidden layers and silent heads, so that the solves start as the classical ones."""
        for name, parameter in self.named_parameters():
            if "head" in name or parameter.ndim == 1:
                nn.init.zeros_(parameter)
            else:
                nn.init.kaiming_uniform_(parameter, a=1, generator=generator)

    def forward(self, features: PlaneFeatures) -> Tuning:
        """Every output is bounded, so that a matrix unlike any in training gets poorer solves and not wild ones."""
        silu = nn.functional.silu
        planes = silu(self.read(features.planes.T))
        planes = planes + silu(self.nearby(planes.T).T + self.overall(planes.mean(0)))
        along, damping = self.shift_head(planes).tanh().T.unflatten(0, (2, 3))
        shifts = torch.complex(_FARTHEST_SHIFT * along, (_LOG_DAMPING_RANGE * damping).expm1())

        offsets, slopes = self.planes(planes)[:, None].chunk(2, -1)
        classes = self.classes(torch.from_numpy(_class_features()).to(planes))
        parts = self.gate_head(silu(self.mix(silu(offsets + (1 + slopes) * classes)))).tanh()
        gates = torch.complex(*parts.permute(2, 0, 1).unflatten(0, (2, 3, 2)))
        return Tuning(features.familiarity * shifts, features.familiarity * gates)
