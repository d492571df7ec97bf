"""A first look at a volume, from a lattice of its nodes: how short its waves are, and how it is layered."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.ndimage

from neuralhelm.multigrid.layout import turn_of
from neuralhelm.multigrid.volume.background import mean_planes, symmetrised
from neuralhelm.multigrid.volume.levels import FineAxis, ScaledAxis
from neuralhelm.multigrid.volume.medium import Reading, spread_over

_LATTICE = 32
# In log(stiffness).
_DENSITY_JUMP = 0.3
# In nanoseconds an unknown: what a layered solve takes anyway, and what its products take for each node of a side.
_SOLVE_BASE, _SOLVE_PER_NODE = 3.5, 0.09
# In nanoseconds: for the cube of the nodes along an axis, to find its modes.
_MODES_PER_CUBE = 7
# The background has no coupling around the layered axis, which costs about so many steps if that is periodic.
_STEPS_FOR_A_SEAM = 100
# Smooth transfers follow the edge of an obstacle only over short cells.
_WIDEST, _WIDEST_WITH_OBSTACLES = 4, 2


@dataclass(frozen=True, eq=False)
class Overview:
    reading: Reading

    @cached_property
    def _lattice(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(k h)^2, the logarithm of the stiffness, and which places are sound."""
        places = [spread_over(profile.core, _LATTICE) for profile in self.reading.profiles]
        medium = self.reading.medium(places, [1, 1, 1])
        return *medium.contrasts(), np.ones(medium.mass.shape, bool) if medium.sound is None else medium.sound

    @cached_property
    def turns(self) -> list[float]:
        """The most that a wave turns from node to node, along each axis."""
        squares, logs, sound = self._lattice
        if np.ptp(logs) > _DENSITY_JUMP:
            # Beside a jump, k^2 is misread.
            squares = scipy.ndimage.minimum_filter(squares, 3)
        largest = float(squares.max(where=sound, initial=0))
        stiffness = [profile.unit * abs(profile.metric[profile.core]).min() for profile in self.reading.profiles]
        ratios = [largest * self.reading.profiles[2].unit / each for each in stiffness]
        return [turn_of(ratio) for ratio in ratios]

    @property
    def points_per_wavelength(self) -> float:
        return 2 * math.pi / max(self.turns)

    @cached_property
    def has_obstacles(self) -> bool:
        """Whether nodes are held anywhere but in the grid's outermost planes."""
        free, solved = self.reading.balanced.free, (profile.solved for profile in self.reading.profiles)
        return free is not None and not free[tuple(slice(each.start, each.stop) for each in solved)].all()

    @cached_property
    def jump(self) -> float:
        """The largest ratio of stiffnesses within a plane."""
        _, logs, _ = self._lattice
        return math.exp(np.ptp(np.moveaxis(logs, self.axis, 0), axis=(1, 2)).max())

    @cached_property
    def sign(self) -> int:
        """That of the imaginary part of a k^2 which absorbs."""
        middle = self.reading.medium([spread_over(profile.core, 4) for profile in self.reading.profiles], [1, 1, 1])
        loss = np.angle(abs(middle.mass.real).sum() + 1e-3 + 1j * middle.mass.imag.sum())
        return -1 if loss + sum(profile.absorption for profile in self.reading.profiles) < 0 else 1

    def mismatch(self, axis: int) -> tuple[float, float]:
        """How the medium differs from its means over the planes across `axis`.

        The first figure is the phase that this adds up to across the grid, and the second the spread of log(stiffness).
        """
        return self._mismatches[axis]

    @cached_property
    def _mismatches(self) -> list[tuple[float, float]]:
        return [self._measure_mismatch(axis) for axis in range(3)]

    def _measure_mismatch(self, axis: int) -> tuple[float, float]:
        squares, logs, sound = (np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in self._lattice)
        counts = sound.sum(1, keepdims=True).clip(1)

        def spread(values: np.ndarray) -> float:
            values = np.where(sound, values, 0)
            return math.sqrt((sound * (values - values.sum(1, keepdims=True) / counts) ** 2).sum() / counts.sum())

        lengths = [
            len(profile.core) * math.sqrt(self.reading.profiles[2].unit / profile.unit)
            for profile in self.reading.profiles
        ]
        obstacles = float(1 - sound.mean()) * max(self.turns)
        return (spread(np.sqrt(squares.clip(0, 4))) + obstacles) * float(np.mean(lengths)), spread(logs)

    @cached_property
    def contrast(self) -> float:
        """The spread of the wavenumber within planes, over the largest."""
        wavenumbers = np.sqrt(abs(np.moveaxis(self._lattice[0], self.axis, 0)))
        return float(np.sqrt(wavenumbers.var((1, 2)).mean()) / max(wavenumbers.max(), 1e-3))

    @cached_property
    def sponge_mismatch(self) -> float:
        """From 0 to 1. A sponge on the sides follows each plane's k^2, but the background's is the same in all."""
        if not any(profile.loss.any() for dim, profile in enumerate(self.reading.profiles) if dim != self.axis):
            return 0.0
        squares = abs(np.moveaxis(self._lattice[0], self.axis, 0)).mean((1, 2))
        return float(np.ptp(squares) / (squares.max() or 1))

    def solve_nanoseconds(self, axis: int, shape: tuple[int, ...]) -> float:
        """For each unknown of a level of this shape, on two cores."""
        sides = (size / (1 + profile.is_mirrored) for size, profile in zip(shape, self.reading.profiles, strict=True))
        return _SOLVE_BASE + _SOLVE_PER_NODE * sum(side for each, side in enumerate(sides) if each != axis)

    def modes_nanoseconds(self, axis: int, shape: tuple[int, ...]) -> float:
        """To find the modes of the other two axes, side by side."""
        cubes = (
            size**3 / (1 + 3 * profile.is_mirrored) for size, profile in zip(shape, self.reading.profiles, strict=True)
        )
        return _MODES_PER_CUBE * max(cube for each, cube in enumerate(cubes) if each != axis)

    @cached_property
    def axis(self) -> int:
        """The one whose planes are most uniform, for the work that they take."""

        def nanoseconds(axis: int) -> float:
            (phase, stiffness), shape = self.mismatch(axis), self.reading.shape
            steps = 8 + 4 * phase + 40 * stiffness + _STEPS_FOR_A_SEAM * self.reading.balanced.stencil.periodic[axis]
            return steps * math.prod(shape) * self.solve_nanoseconds(axis, shape) + self.modes_nanoseconds(axis, shape)

        return min(range(3), key=nanoseconds)

    @cached_property
    def background(self) -> np.ndarray:
        return symmetrised(mean_planes(self.reading, self.axis))

    @cached_property
    def fine_axes(self) -> tuple[FineAxis, ...]:
        return tuple(FineAxis(profile) for profile in self.reading.profiles)

    @cached_property
    def coarse_axes(self) -> tuple[ScaledAxis, ...]:
        widest = _WIDEST_WITH_OBSTACLES if self.has_obstacles else _WIDEST
        along = zip(self.reading.profiles, self.turns, self.reading.balanced.stencil.reach, strict=True)
        return tuple(ScaledAxis.for_waves(profile, turn, reach, widest) for profile, turn, reach in along)

    @property
    def coarse_shape(self) -> tuple[int, ...]:
        return tuple(len(axis.lines) for axis in self.coarse_axes)
