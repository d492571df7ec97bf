"""The Born approximation, in which ``data[s, r]`` is the sum over pixels of ``source[s] receiver[r] contrast``."""

import numpy as np
import torch

from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.scattering.waves import PixelCentres, antenna_waves

_STRAIGHT_AHEAD = 0.15


def born_waves(acquisition: Acquisition, band: int, axes: PixelCentres) -> tuple[torch.Tensor, torch.Tensor, float]:
    """The sources' and receivers' waves, (antenna, pixel) with a mean square of one, and the factor of their sum."""
    sources, receivers = (each.reshape(len(each), -1) for each in antenna_waves(acquisition, band, axes))
    sizes = [np.sqrt(np.mean(abs(each) ** 2)) for each in (sources, receivers)]
    factor = float(np.prod(acquisition.wavenumbers[band] * np.array(acquisition.spacing) * sizes))
    return torch.from_numpy(sources / sizes[0]), torch.from_numpy(receivers / sizes[1]), factor


def source_headings(acquisition: Acquisition) -> np.ndarray:
    """The angle towards which each source's wave travels as it passes the centre."""
    return np.arctan2(*(acquisition.sources * (1 if acquisition.source_type == "plane" else -1)).T)


def ramp(acquisition: Acquisition) -> np.ndarray:
    """Weights, (source, receiver), that rise with the scattering angle, as pairs that look straight ahead repeat."""
    turns = np.arctan2(*acquisition.receivers.T) - source_headings(acquisition)[:, None]
    return _STRAIGHT_AHEAD + abs(np.angle(np.exp(1j * turns))) / np.pi
