"""Full-waveform inversion of scattering data, which is 2-D."""

import numpy as np
import torch

from neuralhelm.inversion.waveform import (
    Bounds,
    Misfit,
    Search,
    fit_waveforms,
    read_bounds,
    read_sample,
    steps_by_distance,
    warn_of_cap,
)
from neuralhelm.scattering.acquisition import Acquisition, read_acquisition, refuse_volume
from neuralhelm.scattering.scatterers import Scatterers
from neuralhelm.scattering.simulation import (
    LOWEST_CONTRAST,
    SIMULATOR_SCHEMES,
    backgrounds,
    highest_contrast,
    require_resolved,
)
from neuralhelm.support.devices import require_device, where_it_fits
from neuralhelm.support.inputs import Numbers, read_finite, require_choice
from neuralhelm.support.precision import single_precision


def full_waveform_inversion(
    data: Numbers,
    acquisition: Acquisition,
    *,
    initial: Numbers | None = None,
    bounds: Bounds | None = None,
    regularisation: float = 0.05,
    max_iter: int = 20,
    frequencies_at_once: int | None = None,
    scheme: str = "accurate",
    device: str | torch.device = "auto",
    verbose: bool = True,
) -> np.ndarray:
    """The contrast whose simulated data fit one sample best, found from the lowest frequency up.

    It is 2-D. For a volume, use `invert_survey`.

    Parameters
    ----------
    data : complex array of shape (frequency, source, receiver)
        The scattered field. Entries that are NaN, or outside the acquisition's mask, are left out.
    acquisition : Acquisition
    initial : array of shape (ny, nx), optional
        Where to start, such as a network's image. It is clipped to the bounds. The default is no contrast.
    bounds : (lowest, highest), optional
        Numbers or images. The default lowest is -0.9. The highest always leaves four pixels in a wavelength.
    regularisation : float, default=0.05
        The weight of the contrast's total variation, beside the logarithm of the misfit.
    max_iter : int, default=20
        Iterations of L-BFGS after each frequency is added.
    frequencies_at_once : int, optional
        How many of the latest frequencies are fitted together. By default none is dropped.
    scheme, device
        As for `simulate_scattering`.
    verbose : bool, default=True

    Returns
    -------
    ndarray of shape (ny, nx)

    Examples
    --------
    >>> from neuralhelm import simulate_scattering
    >>> acquisition = Acquisition(frequencies=[1.5, 3], n_sources=16, n_receivers=16, grid_size=24)
    >>> y, x = acquisition.axes
    >>> truth = 0.5 * np.exp(-(y[:, None] ** 2 + x**2) / 0.03)
    >>> image = full_waveform_inversion(simulate_scattering(truth, acquisition), acquisition, verbose=False)
    >>> bool(abs(image - truth).max() < 0.02)
    True
    """
    acquisition = read_acquisition(acquisition)
    require_device(device)
    require_choice(scheme, "scheme", SIMULATOR_SCHEMES)
    values, shape = (
        read_sample(data, acquisition.data_shape, "the acquisition's", acquisition.mask),
        acquisition.image_shape,
    )
    require_resolved(0, 0, acquisition)
    lower, upper = read_bounds(bounds, (LOWEST_CONTRAST, highest_contrast(acquisition)), shape)
    lower, upper = np.where(lower == -np.inf, LOWEST_CONTRAST, lower), np.minimum(upper, highest_contrast(acquisition))
    require_resolved(lower.min(), lower.max(), acquisition)
    start = np.zeros(shape) if initial is None else read_finite(initial, "initial")
    refuse_volume(start.ndim == 3, "full_waveform_inversion", f"initial has shape {start.shape}")
    if start.shape != shape:
        raise ValueError(f"initial must have the acquisition's image shape, {shape}; got {start.shape}.")
    nodes = np.stack(np.meshgrid(*acquisition.axes, indexing="ij"), 2)
    antennas = np.vstack([acquisition.receivers, *[acquisition.sources] * (acquisition.source_type == "point")])
    steps = steps_by_distance(nodes, antennas, 2 * np.pi / acquisition.wavenumbers[-1])

    def invert(chosen: torch.device) -> np.ndarray:
        bands = backgrounds(acquisition, scheme, torch.complex64, chosen)

        def simulate(contrast: torch.Tensor, band: int) -> torch.Tensor:
            return Scatterers(contrast[None].to(chosen), everywhere=True).data(bands[band])[0]

        # For the backward passes, which run outside the simulator's own guard.
        with single_precision(chosen):
            return fit_waveforms(
                Misfit(simulate, values, acquisition.frequencies),
                Search(start.clip(lower, upper), lower, upper, lower < upper, steps),
                max_iter=max_iter,
                frequencies_at_once=len(bands) if frequencies_at_once is None else frequencies_at_once,
                regularisation=regularisation,
                verbose=verbose,
            )

    image = where_it_fits(device, invert)
    if image.max() > 0.999 * highest_contrast(acquisition):
        warn_of_cap(f"a contrast of {highest_contrast(acquisition):.3g}", "Raise grid_size")
    return image
