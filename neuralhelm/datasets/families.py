"""Random media: those of the WideBNet paper and of the work that followed it, and cylinders.

Positions are in shares of the image's side, from its centre. Squares, triangles and Gaussians are sized in pixels.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.signal
from numpy.random import Generator

Shape = tuple[int, int]

HEIGHT = 0.2
_SIZES = (3, 5, 10)
# Toft's ellipses: value, half-axes along x and y, centre (x, y), and tilt in degrees.
_PHANTOM = np.array(
    [
        (1.0, 0.69, 0.92, 0, 0, 0),
        (0.2, 0.6624, 0.874, 0, -0.0184, 0),
        (0.0, 0.11, 0.31, 0.22, 0, -18),
        (0.0, 0.16, 0.41, -0.22, 0, 18),
        (0.1, 0.21, 0.25, 0, 0.35, 0),
        (0.1, 0.046, 0.046, 0, 0.1, 0),
        (0.1, 0.046, 0.046, 0, -0.1, 0),
        (0.1, 0.046, 0.023, -0.08, -0.605, 0),
        (0.1, 0.023, 0.023, 0, -0.606, 0),
        (0.1, 0.023, 0.046, 0.06, -0.605, 0),
    ]
)
_LARGE_ELLIPSES = 4


def _coordinates(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    return np.linspace(-0.5, 0.5, shape[0])[:, None], np.linspace(-0.5, 0.5, shape[1])


def _in_disc(rng: Generator, radius: float) -> tuple[float, float]:
    distance, angle = radius * np.sqrt(rng.random()), 2 * np.pi * rng.random()
    return distance * np.sin(angle), distance * np.cos(angle)


def _scattered(
    draw: Callable[[Generator, np.ndarray, np.ndarray], np.ndarray],
    fewest: int,
    most: int,
    rng: Generator,
    shape: Shape,
) -> np.ndarray:
    """A sum of shapes, each drawn from the pixels' offsets from a random position."""
    medium, (y, x) = np.zeros(shape), _coordinates(shape)
    for _ in range(rng.integers(fewest, most, endpoint=True)):
        at_y, at_x = _in_disc(rng, 0.35)
        medium += HEIGHT * draw(rng, (y - at_y) * (shape[0] - 1), (x - at_x) * (shape[1] - 1))
    return medium


def _square(rng: Generator, dy: np.ndarray, dx: np.ndarray, sizes: tuple[int, ...] = _SIZES) -> np.ndarray:
    size = rng.choice(sizes)
    return (abs(dy) <= size / 2) & (abs(dx) <= size / 2)


def _triangle(rng: Generator, dy: np.ndarray, dx: np.ndarray) -> np.ndarray:
    size, (upwards, flip_y, flip_x) = rng.choice(_SIZES), rng.integers(2, size=3)
    rows, columns = np.floor(dy + 0.5) * (1 - 2 * upwards), np.floor(dx + 0.5)
    rows, columns = size - 1 - rows if flip_y else rows, size - 1 - columns if flip_x else columns
    return (rows >= 0) & (columns >= 0) & (rows + columns < size)


def _gaussian(rng: Generator, dy: np.ndarray, dx: np.ndarray) -> np.ndarray:
    bump = np.exp(-(dy**2 + dx**2) / 8)
    # Without its tails a bump touches few nodes, and is quicker to simulate.
    return bump * (bump > 1e-3)


def _blob(rng: Generator, shape: Shape) -> np.ndarray:
    y, x = _coordinates(shape)
    angle = np.arctan2(y, x) - 2 * np.pi * rng.random()
    return HEIGHT * (np.hypot(y, x) <= 0.2 * (1 + 0.3 * np.cos(3 * angle) + 0.15 * np.sin(5 * angle)))


def _smoothed(values: np.ndarray, squared_length: float, edge: float, softness: float) -> np.ndarray:
    """Convolved with a Gaussian, scaled to a peak of one, and tapered to zero at radius `edge`."""
    ny, nx = values.shape
    dy, dx = np.linspace(-1, 1, 2 * ny - 1)[:, None], np.linspace(-1, 1, 2 * nx - 1)
    smooth = scipy.signal.fftconvolve(values, np.exp(-(dy**2 + dx**2) / squared_length), "same")
    room = edge**2 - np.hypot(*_coordinates((ny, nx))) ** 2
    tapered = smooth / (abs(smooth).max() or 1) * np.exp(-softness / room.clip(1e-9))
    return tapered * (abs(tapered) > 1e-6)


def _shepp_logan(rng: Generator, shape: Shape) -> np.ndarray:
    y, x = (axis * 2 * 79 / 69 for axis in _coordinates(shape))
    scale, turn, (shift_y, shift_x) = rng.uniform(7 / 9, 1), rng.uniform(-45, 45), rng.uniform(0, 0.2, 2)
    small = np.arange(_LARGE_ELLIPSES, len(_PHANTOM))
    dropped, medium = rng.choice(small, rng.integers(len(small)), replace=False), np.zeros(shape)
    for index, (value, half_x, half_y, at_x, at_y, tilt) in enumerate(_PHANTOM):
        offsets = (x - scale * at_x - shift_x + 1j * (y - scale * at_y - shift_y)) * np.exp(
            -1j * np.radians(tilt + turn)
        )
        inside = np.hypot(offsets.real / half_x, offsets.imag / half_y) <= scale
        if index not in dropped:
            medium[inside] = min(value * rng.uniform(0.9, 1.1), 1) + medium[inside] * (index >= _LARGE_ELLIPSES)
    return _smoothed(medium * (np.maximum(abs(y), abs(x)) <= 1 + 1e-9), 0.00025, 0.48, 0.005)


def _random_field(squared_length: float, rng: Generator, shape: Shape) -> np.ndarray:
    return _smoothed(rng.standard_normal(shape) * (np.hypot(*_coordinates(shape)) <= 0.4), squared_length, 0.45, 0.1)


def _cylinders(rng: Generator, shape: Shape) -> np.ndarray:
    medium, (y, x) = np.zeros(shape), _coordinates(shape)
    for radius in np.sort(0.04 * 7.5 ** rng.random(rng.integers(1, 4)))[::-1]:
        at_y, at_x = _in_disc(rng, 0.49 - radius)
        covered = (0.5 + (radius - np.hypot(y - at_y, x - at_x)) * (max(shape) - 1)).clip(0, 1)
        medium += covered * (rng.uniform(0.1, 2.5) - medium)
    return medium


FAMILIES: dict[str, Callable[[Generator, Shape], np.ndarray]] = {
    "squares": partial(_scattered, _square, 2, 4),
    "triangles": partial(_scattered, _triangle, 2, 4),
    "many-triangles": partial(_scattered, _triangle, 1, 10),
    "gaussians": partial(_scattered, _gaussian, 2, 4),
    "ten-squares": partial(_scattered, partial(_square, sizes=(10,)), 10, 10),
    "twenty-squares": partial(_scattered, partial(_square, sizes=(10,)), 20, 20),
    "blob": _blob,
    "shepp-logan": _shepp_logan,
    "grf-0.04": partial(_random_field, 0.04),
    "grf-0.01": partial(_random_field, 0.01),
    "cylinders": _cylinders,
}

# No medium of a family has a contrast above this.
PEAKS = dict.fromkeys(FAMILIES, 1.0) | {
    "many-triangles": 2.0,
    "ten-squares": 2.0,
    "twenty-squares": 4.0,
    "cylinders": 2.5,
}
