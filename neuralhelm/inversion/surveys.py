"""Full-waveform inversion of surveys, in two dimensions or three."""

from typing import Any, Unpack

import numpy as np
import torch

from neuralhelm.discretisation.medium import Medium, MediumOptions, PerAxis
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
from neuralhelm.support.inputs import Numbers, read_array, read_positive, require_all
from neuralhelm.surveys.survey import Band, Survey

_GAIN_AXES = {False: (), True: (0, 1), "per-source": (1,)}


def invert_survey(
    data: Numbers,
    initial_speed: Numbers,
    *,
    sources: Numbers,
    receivers: Numbers,
    frequencies: Numbers,
    spacing: PerAxis,
    amplitudes: Numbers = 1,
    estimate_source: bool | str = False,
    return_amplitudes: bool = False,
    bounds: Bounds | None = None,
    fixed: Numbers | None = None,
    regularisation: float = 0.05,
    max_iter: int = 20,
    frequencies_at_once: int = 1,
    architecture: str = "auto",
    rtol: float = 1e-7,
    device: str | torch.device = "auto",
    verbose: bool = True,
    **options: Unpack[MediumOptions],
) -> Any:
    """The speed whose simulated survey fits the data best, found from the lowest frequency up.

    Parameters
    ----------
    data : complex array of shape (frequency, source, receiver)
        NaN where nothing was measured.
    initial_speed : array of shape (nz, nx) or (nz, ny, nx)
        Its arrivals must be right to within half a period of the lowest frequency.
    sources, receivers, frequencies, spacing, amplitudes
        As for `simulate_survey`.
    estimate_source : bool or "per-source", default=False
        Whether to fit a complex factor on `amplitudes` for each frequency, or for each frequency and source.
    return_amplitudes : bool, default=False
    bounds : (lowest, highest), optional
        Numbers or arrays; by default half the lowest initial speed and twice the highest. The lowest is never less
        than the grid resolves.
    fixed : array of bool, of the speed's shape, optional
        True where the speed is known, as in water.
    regularisation : float, default=0.05
        The weight of the total variation of the speed over its mean, beside the logarithm of the misfit.
    max_iter : int, default=20
        Iterations of L-BFGS after each frequency is added.
    frequencies_at_once : int, default=1
        How many of the latest frequencies are fitted together. More cost more, and withstand more noise.
    architecture, rtol, device, verbose, **options
        As for `simulate_survey`.

    Returns
    -------
    speed : ndarray of the shape of `initial_speed`
    amplitudes : ndarray of shape (frequency, source)
        Only with `return_amplitudes`.
    """
    start = read_positive(initial_speed, "initial_speed")
    medium = Medium.of("invert_survey", start, spacing, options)
    survey = Survey.read(medium, sources, receivers, frequencies, architecture, rtol, device).without_history()
    survey.refuse_deaf_receivers()
    survey.require_room()
    values, factors = (
        read_sample(data, survey.shape, "the survey's", True),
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
    nodes = np.moveaxis(np.indices(start.shape), 0, -1) * finest.spacing
    antennas = np.unique(np.vstack([survey.sources, survey.all_receivers]), axis=0)
    steps = steps_by_distance(nodes, antennas, start.min() / finest.frequency)

    def simulate(model: torch.Tensor, band: int) -> torch.Tensor:
        return Band(survey.with_speed(model * unit), band).record() * factors[band, :, None]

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
        warn_of_cap(f"a speed of {slowest:.4g}", "Refine the grid")
    if not return_amplitudes:
        return speed
    found = factors.numpy().copy()
    for band in misfit.bands if estimate_source else ():
        found[band] *= misfit.of(torch.from_numpy(model), band)[1].numpy().ravel()
    return speed, found
