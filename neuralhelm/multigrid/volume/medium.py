"""What fills the grid: the wavenumber and the stiffness at some places, with the geometry of the axes divided out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.ndimage

from neuralhelm.linalg.balancing import Balanced
from neuralhelm.linalg.contraction import Stack, Weights, contract
from neuralhelm.multigrid.symbol import power_weight
from neuralhelm.multigrid.volume.profiles import Profile, read_profile

_LARGEST = np.float32(1e12)


@dataclass(frozen=True, eq=False)
class Medium:
    """At each place, `mass` is (k h)^2 times `stiffness`, for a cell of length one along the last axis.

    Places beside held nodes show a wall and not the medium, so they are not `sound`.
    """

    mass: np.ndarray
    stiffness: np.ndarray
    sound: np.ndarray | None

    def arranged(self, change: Callable[[np.ndarray], np.ndarray]) -> "Medium":
        """With every array indexed or reordered alike."""
        return Medium(change(self.mass), change(self.stiffness), None if self.sound is None else change(self.sound))

    def contrasts(self) -> tuple[np.ndarray, np.ndarray]:
        """The real (k h)^2 and the logarithm of the stiffness. Where places are not sound, their plane's means."""
        stiffness = np.fmin(np.fmax(abs(self.stiffness.real), 1 / _LARGEST), _LARGEST)
        squares, logs = np.fmin(np.fmax(self.mass.real / stiffness, -_LARGEST), _LARGEST), np.log(stiffness)
        return (squares, logs) if self.sound is None else (_filled(squares, self.sound), _filled(logs, self.sound))


def _filled(values: np.ndarray, sound: np.ndarray) -> np.ndarray:
    """A plane with no sound place takes the mean of all."""
    within = tuple(range(1, values.ndim))
    sums, counts = values.sum(within, where=sound, keepdims=True), sound.sum(within, keepdims=True)
    means = np.where(counts > 0, sums / counts.clip(1), sums.sum() / counts.sum().clip(1))
    return np.where(sound, values, means.astype(values.dtype))


@dataclass(frozen=True, eq=False)
class Reading:
    """A balanced 3-D matrix on the host, and what is read off it."""

    balanced: Balanced

    @property
    def shape(self) -> tuple[int, ...]:
        return self.balanced.stencil.grid_shape

    @cached_property
    def planes(self) -> Stack:
        stencil = self.balanced.stencil
        return Stack(
            stencil.values.numpy(), dict(zip(stencil.offsets, stencil.plane_starts.tolist(), strict=True)), self.shape
        )

    @cached_property
    def profiles(self) -> tuple[Profile, ...]:
        return tuple(read_profile(self.balanced, axis) for axis in range(3))

    @cached_property
    def sound(self) -> np.ndarray | None:
        """The nodes whose rows are whole, if any node is held."""
        if self.balanced.free is None:
            return None
        return scipy.ndimage.minimum_filter(
            self.balanced.free.numpy(), [1 + 2 * each for each in self.balanced.stencil.reach]
        )

    def medium(self, places: Sequence[np.ndarray], widths: Sequence[np.ndarray | int]) -> Medium:
        """Around some nodes of each axis, as means under hats that reach so many nodes to either side."""
        places = [self._off_the_walls(axis, each) for axis, each in enumerate(places)]
        z, y, x = (self._hats(axis, *each) for axis, each in enumerate(zip(places, widths, strict=True)))
        terms, profiles = Stack.empty([(0, 0, 0), (0, 0, 1)], tuple(map(len, places))), self.profiles
        along = [lambda step: z, lambda step: y, lambda step: x.stacked([-1, power_weight(1, step)])]
        contract(self.planes, along, terms)
        area = np.outer(z.times(profiles[0].masses), y.times(profiles[1].masses))[..., None]
        for values, length in zip(terms.arrays, (profiles[2].masses, profiles[2].node_stiffness), strict=True):
            values *= (1 / area).astype(np.complex64)
            values *= (1 / x.times(length)).astype(np.complex64)
        mass, stiffness = terms.arrays
        return Medium(mass, stiffness, None if self.sound is None else self.sound[np.ix_(*places)])

    def _off_the_walls(self, axis: int, nodes: np.ndarray) -> np.ndarray:
        solved = self.profiles[axis].solved
        margin = min(self.balanced.stencil.reach[axis], (len(solved) - 1) // 2)
        return nodes.clip(solved[margin], solved[-1 - margin])

    def _hats(self, axis: int, places: np.ndarray, widths: np.ndarray | int) -> Weights:
        """Over the size of each cell, so that the nodes of a PML count alike."""
        steps = np.arange(1 - np.max(widths), np.max(widths))
        weights = (1 - abs(steps) / np.broadcast_to(widths, places.shape)[:, None]).clip(0)
        nodes = self._off_the_walls(axis, places[:, None] + steps)
        weights /= abs(self.profiles[axis].masses[nodes])
        return Weights(np.arange(len(places)).repeat(len(steps)), nodes.ravel(), weights.ravel())


def spread_over(nodes: range, most: int) -> np.ndarray:
    """So many of the nodes, evenly spaced, or all of them."""
    count = min(most, len(nodes))
    return nodes.start + ((np.arange(count) + 0.5) * len(nodes) / count).astype(int)
