"""Full-waveform inversion of scattering data and of surveys."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from neuralhelm.inversion.waveform import Misfit, Search, fit_waveforms, read_bounds, steps_by_distance
from neuralhelm.scattering.acquisition import Acquisition, read_acquisition
from neuralhelm.scattering.samples import AXES, measured_entries, read_data
from neuralhelm.scattering.scatterers import Scatterers
from neuralhelm.scattering.simulation import (
    LOWEST_CONTRAST,
    SIMULATOR_SCHEMES,
    backgrounds,
    highest_contrast,
    require_resolved,
)
from neuralhelm.support.devices import require_device, where_it_fits
from neuralhelm.support.inputs import Numbers, read_array, read_finite, read_positive, require_all, require_choice
from neuralhelm.support.precision import single_precision
from neuralhelm.surveys.survey import Band, Survey

Bounds = tuple[Numbers | None, Numbers | None]

_GAIN_AXES = {False: (), True: (0, 1), "per-source": (1,)}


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
        _read_sample(data, acquisition.data_shape, "the acquisition's", acquisition.mask),
        acquisition.image_shape,
    )
    require_resolved(0, 0, acquisition)
    lower, upper = read_bounds(bounds, (LOWEST_CONTRAST, highest_contrast(acquisition)), shape)
    lower, upper = np.where(lower == -np.inf, LOWEST_CONTRAST, lower), np.minimum(upper, highest_contrast(acquisition))
    require_resolved(lower.min(), lower.max(), acquisition)
    start = np.zeros(shape) if initial is None else read_finite(initial, "initial")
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
        _warn_of_cap(f"a contrast of {highest_contrast(acquisition):.3g}", "Raise grid_size")
    return image


def invert_survey(
    data: Numbers,
    initial_speed: Numbers,
    *,
    sources: Numbers,
    receivers: Numbers,
    frequencies: Numbers,
    spacing: float | tuple[float, float],
    amplitudes: Numbers = 1,
    estimate_source: bool | str = False,
    return_amplitudes: bool = False,
    bounds: Bounds | None = None,
    fixed: Numbers | None = None,
    regularisation: float = 0.05,
    max_iter: int = 20,
    frequencies_at_once: int = 1,
    density: Numbers | None = None,
    quality: Numbers | None = None,
    boundary: str | Mapping[str, str] = "pml",
    scheme: str = "accurate",
    layer_width: int | None = None,
    bloch_phase: float | tuple[float, float] = 0.0,
    architecture: str = "auto",
    rtol: float = 1e-7,
    device: str | torch.device = "auto",
    verbose: bool = True,
) -> Any:
    """The speed whose simulated survey fits the data best, found from the lowest frequency up.

    Parameters
    ----------
    data : complex array of shape (frequency, source, receiver)
        NaN where nothing was measured.
    initial_speed : array of shape (nz, nx)
        Its arrivals must be right to within half a period of the lowest frequency.
    sources, receivers, frequencies, spacing, amplitudes
        As for `simulate_survey`, and so are the options from `density` on.
    estimate_source : bool or "per-source", default=False
        Whether to fit a complex factor on `amplitudes` for each frequency, or for each frequency and source.
    return_amplitudes : bool, default=False
    bounds : (lowest, highest), optional
        Numbers or arrays; by default half the lowest initial speed and twice the highest. The lowest is never less
        than the grid resolves.
    fixed : array of bool, of shape (nz, nx), optional
        True where the speed is known, as in water.
    regularisation : float, default=0.05
        The weight of the total variation of the speed over its mean, beside the logarithm of the misfit.
    max_iter : int, default=20
        Iterations of L-BFGS after each frequency is added.
    frequencies_at_once : int, default=1
        How many of the latest frequencies are fitted together. More cost more, and withstand more noise.

    Returns
    -------
    speed : ndarray of shape (nz, nx)
    amplitudes : ndarray of shape (frequency, source)
        Only with `return_amplitudes`.
    """
    options = {"spacing": spacing, "density": density, "quality": quality, "boundary": boundary, "scheme": scheme}
    options |= {"layer_width": layer_width, "bloch_phase": bloch_phase}
    start = read_positive(initial_speed, "initial_speed")
    survey = Survey.read(start, sources, receivers, frequencies, options, architecture, rtol, device).without_history()
    survey.refuse_deaf_receivers()
    values, factors = (
        _read_sample(data, survey.shape, "the survey's", True),
        survey.read_amplitudes(amplitudes).detach(),
    )
    if not isinstance(estimate_source, bool | np.bool_ | str) or estimate_source not in _GAIN_AXES:
        raise ValueError(f'estimate_source must be True, False or "per-source"; got {estimate_source!r}.')
    held = np.zeros(start.shape, bool) if fixed is None else read_array(fixed, "fixed", allow_bool=True)
    if held.shape != start.shape or not np.isin(held, (0, 1)).all():
        raise ValueError(
            f"fixed must hold True or False at each node, {start.shape}; got {held.dtype} of shape {held.shape}."
        )

    finest, unit = survey.problem(int(survey.frequencies.argmax())), start.mean()
    slowest = start.min() * finest.discretisation.scheme.min_points_per_wavelength / finest.points_per_wavelength
    lower, upper = read_bounds(bounds, (start.min() / 2, 2 * start.max()), start.shape)
    require_all((lower <= start) & (start <= upper) | (held == 1), start, "initial_speed", "within bounds")
    lower = np.maximum(lower, min(slowest, start.min()))
    nodes = np.moveaxis(np.indices(start.shape), 0, 2) * finest.spacing
    antennas = np.unique(np.vstack([survey.sources, survey.receivers.reshape(-1, 2)]), axis=0)
    steps = steps_by_distance(nodes, antennas, start.min() / finest.frequency)

    def simulate(model: torch.Tensor, band: int) -> torch.Tensor:
        return Band(dataclasses.replace(survey, speed=model * unit), band).record() * factors[band, :, None]

    misfit, free = (
        Misfit(simulate, values, survey.frequencies, _GAIN_AXES[estimate_source]),
        (held == 0) & (lower < upper),
    )
    model = fit_waveforms(
        misfit,
        Search(start / unit, lower / unit, upper / unit, free, steps),
        max_iter=max_iter,
        frequencies_at_once=frequencies_at_once,
        regularisation=regularisation,
        verbose=verbose,
    )
    speed = np.where(free, (model * unit).clip(lower, upper), start)
    if free.any() and speed[free].min() < 1.001 * slowest:
        _warn_of_cap(f"a speed of {slowest:.4g}", "Refine the grid")
    if not return_amplitudes:
        return speed
    found = factors.numpy().copy()
    for band in misfit.bands if estimate_source else ():
        found[band] *= misfit.of(torch.from_numpy(model), band)[1].numpy().ravel()
    return speed, found


def _warn_of_cap(value: str, cure: str) -> None:
    warnings.warn(
        f"The result is held at {value} in places, as the grid resolves no slower wave. {cure}, drop the highest "
        "frequency, or give tighter bounds.",
        stacklevel=3,
    )


def _read_sample(data: Numbers, shape: tuple[int, int, int], whose: str, mask: np.ndarray | bool) -> np.ndarray:
    """A copy with NaN wherever there is no measurement."""
    samples, _ = read_data(data, "data", shape, whose)
    if len(samples) != 1:
        raise ValueError(f"data must be one sample, ({AXES}); got {len(samples)} of them.")
    return np.where(measured_entries(samples[0], mask), samples[0], np.nan)
