"""Noticing data whose axes or time convention are not the acquisition's. A network learns from those too, but badly."""

import math

import numpy as np
import torch

from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.scattering.born import born_waves, ramp

SAMPLES = 8
_PIXELS_A_SIDE, _FEWEST_VALUES = 28, 500
_CLEARLY_ALIKE, _TIMES_BETTER = 0.4, 1.3


def likely_mix_up(data: np.ndarray, images: np.ndarray, acquisition: Acquisition) -> str | None:
    """The change after which back-projected data look far more like their images, if there is one.

    `data` are a few normalised samples. Strong scatterers match under no change, and then nothing is said.
    """
    step = math.ceil(max(acquisition.image_shape) / _PIXELS_A_SIDE)
    if images[:, ::step, ::step].size < _FEWEST_VALUES:
        return None
    if len(acquisition.frequencies) > 1:
        # A middle band is the same in either order, and would hide a reversal.
        data = data * (2 * np.arange(data.shape[1]) != data.shape[1] - 1)[:, None, None]
    y, x = (axis[::step] for axis in acquisition.axes)
    bands = [born_waves(acquisition, band, (y, x))[:2] for band in range(data.shape[1])]

    def likeness(data: np.ndarray, images: np.ndarray) -> float:
        parts = zip(bands, torch.from_numpy((data * ramp(acquisition)).conj()).unbind(1), strict=True)
        projected = np.sum(
            [((each @ receivers) * sources).sum(1).real.numpy() for (sources, receivers), each in parts], 0
        )
        first, second = (values.ravel() - values.mean() for values in (projected, images[:, ::step, ::step]))
        return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))

    changes = {
        "X is conjugated; the convention here is exp(-i omega t)": (data.conj(), images),
        "X changes sign": (-data, images),
        "the frequencies are reversed; they must ascend": (data[:, ::-1], images),
        "the source and receiver axes of X are swapped": (data.swapaxes(2, 3), images),
        "the images are transposed; their axes are (y, x)": (data, images.swapaxes(1, 2)),
        "the images are turned upside down; y rises with the row": (data, images[:, ::-1]),
    }
    scores = {
        change: likeness(*pair)
        for change, pair in changes.items()
        if (pair[0].shape, pair[1].shape) == (data.shape, images.shape)
    }
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > max(_CLEARLY_ALIKE, _TIMES_BETTER * likeness(data, images)) else None
