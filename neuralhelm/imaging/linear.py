"""The linear baseline: regularised least squares in the Born approximation."""

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg

from neuralhelm.scattering.acquisition import Acquisition, read_acquisition
from neuralhelm.scattering.born import born_waves, ramp
from neuralhelm.scattering.samples import measured_entries, read_data
from neuralhelm.support.inputs import Numbers, read_positive_number

_TOLERANCE, _MOST_ITERATIONS = 1e-4, 300
_POWER_STEPS = 6


def filtered_back_projection(data: Numbers, acquisition: Acquisition, *, regularisation: float = 0.03) -> np.ndarray:
    """The contrast that best explains the data if every wave scatters only once.

    It solves ``(F* F + eps) contrast = F* data``, with F the Born operator of all bands. That is right for weak
    scatterers, whose contrast delays a wave by much less than a period.

    Parameters
    ----------
    data : array_like of shape (frequency, source, receiver) or (sample, frequency, source, receiver)
        The scattered field. Entries that are NaN, or outside the acquisition's mask, are left out.
    acquisition : Acquisition
    regularisation : float, default=0.03
        eps, as a share of the largest eigenvalue of ``F* F``. Lower it for clean data.

    Returns
    -------
    ndarray of shape (ny, nx) or (sample, ny, nx)
    """
    acquisition = read_acquisition(acquisition)
    samples, single = read_data(data, "data", acquisition.data_shape, "the acquisition's")
    share = read_positive_number(regularisation, "regularisation")
    bands = [_BornBand(acquisition, band) for band in range(len(acquisition.frequencies))]
    images = np.empty((len(samples), *acquisition.image_shape))
    for image, sample in zip(images, samples, strict=True):
        if not (measured := measured_entries(sample, acquisition.mask)).any():
            raise ValueError("data holds a sample with no measurement: it is all NaN.")
        weights = torch.from_numpy(measured * ramp(acquisition)).float()
        image.flat[:] = _least_squares(bands, np.where(measured, sample, 0), weights, share)
    return images[0] if single else images


class _BornBand:
    """The Born operator without its `factor`, between a real (pixel,) and a complex (source, receiver)."""

    def __init__(self, acquisition: Acquisition, band: int) -> None:
        sources, receivers, self.factor = born_waves(acquisition, band, acquisition.axes)
        self._sources, self._receivers = sources.to(torch.complex64), receivers.to(torch.complex64)
        self.size = sources.shape[1]
        # A band's pairs spread over a disc of wavenumbers, so this weight gives every band the same density in it.
        self.weight = float(acquisition.frequencies[band] / acquisition.frequencies[-1]) ** 2

    def apply(self, contrast: torch.Tensor) -> torch.Tensor:
        return (self._sources * contrast) @ self._receivers.T

    def adjoint(self, data: torch.Tensor) -> torch.Tensor:
        return (data.conj_physical() @ self._receivers).mul_(self._sources).sum(0).real


def _least_squares(
    bands: list[_BornBand], data: np.ndarray, weights: torch.Tensor, regularisation: float
) -> np.ndarray:
    def back_project(values: list[torch.Tensor]) -> np.ndarray:
        parts = zip(bands, weights, values, strict=True)
        return sum(band.adjoint(band.weight * weight * each).double().numpy() for band, weight, each in parts) + zeros

    def normal(contrast: np.ndarray) -> np.ndarray:
        return back_project([band.apply(torch.from_numpy(contrast).float()) for band in bands])

    zeros = np.zeros(bands[0].size)
    probe, largest = np.random.default_rng(0).random(len(zeros)), 1.0
    for _ in range(_POWER_STEPS):
        probe = normal(probe / np.linalg.norm(probe))
        largest = float(np.linalg.norm(probe))
    scaled = data / np.array([band.factor for band in bands])[:, None, None]
    size = abs(scaled).max() or 1
    operator = LinearOperator((len(zeros),) * 2, lambda x: normal(x) + regularisation * largest * x, dtype=float)
    b = back_project(list(torch.from_numpy(scaled / size).to(torch.complex64)))
    # Stopping early only regularises more, so the limit on iterations is no failure.
    return size * cg(operator, b, rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS)[0]
