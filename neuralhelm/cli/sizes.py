"""A job's size in wavelengths. It is printed before the work, since a slip in the units shows in it at once."""

from collections.abc import Sequence

import numpy as np

from neuralhelm.linalg.stencil import shape_in_words
from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.support.inputs import read_positive


def print_model_size(speed: np.ndarray, spacing: float | Sequence[float], frequencies: Sequence[float]) -> None:
    slowest, highest = read_positive(speed, "speed").min(), read_positive(frequencies, "frequency").max()
    wavelength = slowest / highest
    size = _size(speed.shape, np.broadcast_to(read_positive(spacing, "spacing"), speed.ndim).tolist(), wavelength)
    print(f"The model is {size}, at its lowest speed of {slowest:g} and a frequency of {highest:g}.", flush=True)


def print_image_size(acquisition: Acquisition) -> None:
    highest = acquisition.frequencies[-1]
    size = _size(acquisition.image_shape, acquisition.spacing, acquisition.background_speed / highest)
    print(f"The image is {size}, in the background at a frequency of {highest:g}.", flush=True)


def _size(shape: tuple[int, ...], spacing: Sequence[float], wavelength: float) -> str:
    sides = [(count - 1) * step / wavelength for count, step in zip(shape, spacing, strict=True)]
    return (
        f"{' x '.join(f'{side:.4g}' for side in sides)} wavelengths ({shape_in_words(shape)} nodes, spaced "
        f"{' x '.join(f'{step:g}' for step in spacing)}; {wavelength / max(spacing):.3g} points per wavelength)"
    )
