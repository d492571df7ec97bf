"""Whether an image explains the data that it was made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neuralhelm.imaging.imager import Imager
from neuralhelm.scattering.simulation import LOWEST_CONTRAST, highest_contrast, simulate_scattering


@dataclass(frozen=True, eq=False)
class DataCheck:
    """The outcome of `WideBandInverter.check`. A misfit well above the usual range marks an image not to be trusted.

    Attributes
    ----------
    misfit : float or ndarray of shape (sample,)
        ``|data - simulated| / |data|`` for the data simulated from the prediction, with the bands weighted alike.
    usual, usual_without_noise : (float, float) or None
        Its least and greatest on validation samples, with the noise of training and with none. Compare with the one
        that is nearer to your data's noise. They are None if no sample was held out, or `fit` was interrupted.
    """

    misfit: Any
    usual: tuple[float, float] | None
    usual_without_noise: tuple[float, float] | None


def data_misfits(imager: Imager, data: np.ndarray, device: Any) -> np.ndarray:
    """For each of the checked samples. `device` is the simulator's."""
    acquisition, units = imager.design.acquisition, imager.units
    assert acquisition
    images = imager.predict(data).clip(LOWEST_CONTRAST, highest_contrast(acquisition))
    simulated = simulate_scattering(images, acquisition, device=device)
    errors, sizes = (
        np.sqrt(np.square(abs(each) / units.band_sizes[:, None, None]).sum((1, 2, 3), where=units.measured))
        for each in (data - simulated, data)
    )
    return np.divide(errors, sizes, out=np.full(len(data), np.inf), where=sizes > 0)
