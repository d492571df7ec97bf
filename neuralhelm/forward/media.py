"""Random media to train on. They owe nothing to any data set."""

import numpy as np
import scipy.fft
import scipy.ndimage


def to_unit_range(field: np.ndarray) -> np.ndarray:
    return (field - field.min()) / (np.ptp(field) or 1)


def random_field(rng: np.random.Generator, shape: tuple[int, int], slope: float) -> np.ndarray:
    """Values from 0 to 1 whose spectrum falls as frequency to the power `slope`."""
    fy, fx = scipy.fft.fftfreq(shape[0])[:, None], scipy.fft.rfftfreq(shape[1])
    amplitude = (fy**2 + fx**2 + (1.5 / max(shape)) ** 2) ** (-slope / 2)
    return to_unit_range(scipy.fft.irfft2(scipy.fft.rfft2(rng.standard_normal(shape)) * amplitude, shape))


def resample(field: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Bilinear interpolation that keeps the corners."""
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
