"""Each plane's medium as two materials: the nodes where waves are faster, and those where they are slower.

Planes lie across the first axis of every array here.
"""

from dataclasses import dataclass

import numpy as np

from neuralhelm.multigrid.volume.medium import Medium

# Statistics come as (part, plane), for the whole plane and then for each material.
WHOLE, FAST, SLOW = range(3)

# A node's class tells its shade, how much of the fast material is around it, and whether it lies in an absorbing layer
# at the side. Shades are -1 in the middle of the fast material and 1 in that of the slow one.
SHADES = np.linspace(-2.2, 2.2, 12, dtype=np.float32)
# The least number of fast nodes, among a node and its 26 neighbours, for each kind of surroundings.
SURROUNDINGS = 0, 1, 10, 18, 27
CLASSES = len(SHADES), len(SURROUNDINGS), 2
HELD = int(np.prod(CLASSES))

# A plane whose contrasts spread by less than this is of one material.
_UNIFORM = 0.02
# Differences in (k h)^2 are taken relative to at least this, since long waves do not feel them.
_LONG_WAVES = 1e-3
_CLUSTERING_STEPS = 5


@dataclass(frozen=True, eq=False)
class Materials:
    """For each part of each plane: its `share` of the nodes, its complex (k h)^2, and the `spread` of that.

    `stiffness` is a logarithm, and `unit` is the plane's mean stiffness. A node's contrast is
    ``slope * (k h)^2 + sign * log(stiffness)``, and the two materials' lie `gap` to either side of the `cut`.
    """

    shares: np.ndarray
    squares: np.ndarray
    spreads: np.ndarray
    stiffness: np.ndarray
    unit: np.ndarray
    slope: np.ndarray
    sign: int
    cut: np.ndarray
    gap: np.ndarray

    @classmethod
    def of(cls, samples: Medium) -> "Materials":
        """From some places between the absorbing layers, by two-means clustering."""
        samples = samples.arranged(lambda values: values.reshape(len(values), -1))
        squares, logs = samples.contrasts()
        counted = np.ones(squares.shape, np.float32)
        if samples.sound is not None:
            counted = samples.sound + np.float32(1e-6)
        mean_square, mean_log = _mean(squares, counted)[:, None], _mean(logs, counted)[:, None]
        slope = 1 / np.maximum(abs(mean_square), _LONG_WAVES)
        sign = -1 if (slope * (squares - mean_square) * (logs - mean_log)).sum() < 0 else 1
        contrasts = slope * squares + sign * logs

        cut = _mean(contrasts, counted)
        is_split = _mean((contrasts - cut[:, None]) ** 2, counted) > _UNIFORM**2
        for _ in range(_CLUSTERING_STEPS):
            is_fast = (contrasts < cut[:, None]) & is_split[:, None]
            weights = counted * (np.stack([np.ones_like(is_fast), is_fast, ~is_fast]) + np.float32(1e-6))
            fast, slow = _mean(contrasts, weights[1:])
            cut = (fast + slow) / 2
        # Beyond a uniform plane's samples, only what differs much is of another material.
        gap = np.where(is_split, (slow - fast) / 2, 10 * _UNIFORM)
        means = _mean(squares, weights)
        loss = _mean(np.nan_to_num(samples.mass.imag * np.exp(-logs)), weights)
        spreads = np.sqrt(_mean((squares - means[..., None]) ** 2, weights))
        shares, unit = weights.sum(2) / counted.sum(1), _mean(np.exp(logs), counted)
        return cls(shares, means + 1j * loss, spreads, _mean(logs, weights), unit, slope[:, 0], sign, slow - gap, gap)

    def classify(self, medium: Medium, is_absorbing: np.ndarray) -> np.ndarray:
        """The class of each node, in uint8. `is_absorbing` is (y, x)."""
        squares, logs = medium.contrasts()
        step = self.gap * (SHADES[1] - SHADES[0])
        shades = squares * (self.slope / step)[:, None, None]
        shades += logs * (self.sign / step)[:, None, None]
        shades += (len(SHADES) / 2 - self.cut / step)[:, None, None]
        classes = shades.clip(0, len(SHADES) - 1).astype(np.uint8, order="C")
        if medium.sound is not None:
            classes[~medium.sound] = np.searchsorted(SHADES, 1)
        around = (classes < len(SHADES) // 2).view(np.uint8)
        for axis in range(3):
            ends = np.moveaxis(np.pad(around, [(int(each == axis),) * 2 for each in range(3)], "edge"), axis, 0)
            around = np.moveaxis(ends[:-2] + ends[1:-1] + ends[2:], 0, axis)
        classes *= np.uint8(len(SURROUNDINGS))
        for least in SURROUNDINGS[1:]:
            classes += around >= least
        classes *= np.uint8(2)
        classes += is_absorbing
        return classes


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return (values * weights).sum(-1) / np.maximum(weights.sum(-1), np.float32(1e-30))
