"""Media to train on: the user's, or generated ones that owe nothing to any data set."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.ndimage

from neuralhelm.learning.weights import checksum
from neuralhelm.support.inputs import Numbers, read_positive

# Gives a random slowness of at most 1 on a grid of the given shape.
Sampler = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def to_unit_range(field: np.ndarray) -> np.ndarray:
    return (field - field.min()) / (np.ptp(field) or 1)


def random_field(rng: np.random.Generator, shape: tuple[int, ...], slope: float) -> np.ndarray:
    """Values from 0 to 1 whose spectrum falls as frequency to the power `slope`."""
    frequencies = np.ix_(*map(scipy.fft.fftfreq, shape[:-1]), scipy.fft.rfftfreq(shape[-1]))
    amplitude = (sum(each**2 for each in frequencies) + (1.5 / max(shape)) ** 2) ** (-slope / 2)
    return to_unit_range(scipy.fft.irfftn(scipy.fft.rfftn(rng.standard_normal(shape)) * amplitude, shape))


def resample(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Linear interpolation that keeps the corners."""
    return scipy.ndimage.zoom(field, np.divide(shape, field.shape), order=1, mode="nearest")


def random_medium(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Values from 0 to 1: an uneven blend of a blurry picture, a fractal, sharp bodies and folded layers."""

    def terraces(field: np.ndarray, count: float) -> np.ndarray:
        return rng.random(int(count) + 1)[(field * count).astype(int)]

    pixel = 2 ** rng.uniform(2.5, 6)
    picture = resample(
        random_field(rng, (3 + int(shape[0] / pixel), 3 + int(shape[1] / pixel)), rng.uniform(0.8, 1.8)), shape
    )
    fractal = random_field(rng, shape, rng.uniform(1, 2.2))
    bodies = terraces(random_field(rng, shape, rng.uniform(2, 3.5)), rng.uniform(2, 8))
    y, x = np.indices(shape) / max(shape)
    dip = rng.choice([rng.uniform(0, 2 * np.pi), rng.normal(0, 0.2)])
    depth = to_unit_range(
        y * np.cos(dip) + x * np.sin(dip) + rng.uniform(0, 0.4) * random_field(rng, shape, rng.uniform(3, 4))
    )
    layers = (terraces(depth, rng.uniform(4, 50)) + depth) / 2
    shares = np.exp(4 * rng.standard_normal(4) + [1, -1, 0, 1])
    return to_unit_range(np.tensordot(shares, [picture, fractal, bodies, layers], 1))


def random_slowness(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """A random medium at the paper's contrast of four to one, or at less, sometimes enlarged from a smaller grid."""
    zoom = rng.choice([1, 1, 1, 2, 4])
    medium = resample(random_medium(rng, (max(2, shape[0] // zoom), max(2, shape[1] // zoom))), shape)
    return 1 - medium * rng.choice([0.75, rng.uniform(0, 0.8), rng.uniform(0, 0.1)], p=[3 / 7, 3 / 7, 1 / 7])


class Models:
    """Draws from a user's speed models: enlarged where they are too small, and cut at random where too large."""

    def __init__(self, speeds: Sequence[Numbers] | np.ndarray) -> None:
        shape: Sequence[int] = getattr(speeds, "shape", ())
        if len(shape) == 3 and shape[2] <= 4:
            raise ValueError(f"A stack of media must be (count, ny, nx); {shape} looks like one picture with channels.")
        if len(shape) == 1 or not hasattr(speeds, "__len__") or len(speeds) == 0:
            raise ValueError(
                f"media must be a 2-D speed model, or a list or stack of them; got {reprlib.repr(speeds)}."
            )
        self._speeds: Any = [speeds] if len(shape) == 2 else speeds
        # This checks them all, one at a time, so that a stack mapped from disk stays there.
        self.checksum = checksum(map(self._read, range(len(self._speeds))))

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        speed = self._read(int(rng.integers(len(self._speeds))))
        slowness = resample(speed.min() / speed, (max(speed.shape[0], shape[0]), max(speed.shape[1], shape[1])))
        y, x = (rng.integers(have - want + 1) for have, want in zip(slowness.shape, shape, strict=True))
        return slowness[y : y + shape[0], x : x + shape[1]]

    def _read(self, index: int) -> np.ndarray:
        speed = read_positive(self._speeds[index], f"media[{index}]")
        if speed.ndim != 2 or speed.size == 0:
            raise ValueError(f"Each of media must be a 2-D speed model; media[{index}] has shape {speed.shape}.")
        return speed
