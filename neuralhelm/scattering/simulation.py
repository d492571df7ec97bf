"""Scattering data from media."""

import math

import numpy as np
import torch

from neuralhelm.discretisation.schemes import Accurate, FourthOrder, Scheme, SecondOrder
from neuralhelm.scattering.acquisition import Acquisition, read_acquisition
from neuralhelm.scattering.background import Background
from neuralhelm.scattering.scatterers import Scatterers, bytes_for_a_medium
from neuralhelm.support.caching import cached_for_owner
from neuralhelm.support.devices import moved, require_device, where_it_fits
from neuralhelm.support.inputs import Numbers, read_array, read_finite, require_choice
from neuralhelm.support.memory import CPU, available_bytes, require_memory
from neuralhelm.support.progress import progress_bar
from neuralhelm.support.threads import side_by_side

SIMULATOR_SCHEMES: dict[str, type[Scheme]] = {
    "accurate": Accurate,
    "fourth-order": FourthOrder,
    "second-order": SecondOrder,
}

# Estimates are kept above this, short of the -1 at which the speed is infinite.
LOWEST_CONTRAST = -0.9
_FEWEST_POINTS_PER_WAVELENGTH = 4
# Beyond this the absorbing layers' stretch, and the difference of two matrices, run out of digits.
_MOST_POINTS_PER_WAVELENGTH = 1e4
# This keeps a GPU busy, and leaves room on it for other work.
_MOST_BYTES_IN_A_BATCH = 2**33


def simulate_scattering(
    contrast: Numbers,
    acquisition: Acquisition,
    *,
    scheme: str = "accurate",
    device: str | torch.device = "auto",
    verbose: bool = False,
) -> np.ndarray:
    """The scattered field at the receivers, for media of squared slowness ``(1 + contrast) / background_speed^2``.

    Parameters
    ----------
    contrast : array_like of shape (ny, nx) or (sample, ny, nx)
        Real and above -1, on the acquisition's pixels. It is zero beyond them. Three axes are a stack of 2-D media,
        never a volume: for that, use `simulate_survey`.
    acquisition : Acquisition
        It needs four pixels per wavelength in the slowest medium.
    scheme : {"accurate", "fourth-order", "second-order"}, default="accurate"
        The last two are those of the WideBNet paper.
    device : str or torch.device, default="auto"
    verbose : bool, default=False
        Whether to show a progress bar once a second has passed.

    Returns
    -------
    ndarray of shape (frequency, source, receiver) or (sample, frequency, source, receiver), complex64
        With ``exp(-i omega t)``, and NaN where the acquisition measures nothing.

    Raises
    ------
    ConvergenceError
        If a medium cannot be solved even in double precision, which is tried wherever single precision falls short.

    Examples
    --------
    >>> acquisition = Acquisition(frequencies=[2, 4], n_sources=8, n_receivers=12, grid_size=32)
    >>> y, x = acquisition.axes
    >>> simulate_scattering(0.2 * (np.hypot(y[:, None], x) < 0.2), acquisition).shape
    (2, 8, 12)
    """
    acquisition = read_acquisition(acquisition)
    require_device(device)
    require_choice(scheme, "scheme", SIMULATOR_SCHEMES)
    given = read_array(contrast, "contrast")
    if given.ndim > 3 or given.shape[-2:] != acquisition.image_shape:
        raise ValueError(
            f"contrast must have the acquisition's image shape, {acquisition.image_shape}, or be a stack of such; "
            f"got {given.shape}.{' Scattering is 2-D; for a volume, use simulate_survey.' * (given.ndim > 2)}"
        )
    media = read_finite(given, "contrast").reshape(-1, *acquisition.image_shape)
    require_resolved(media.min(initial=0), media.max(initial=0), acquisition)
    require_memory(8 * len(media) * math.prod(acquisition.data_shape), f"Holding the data of {len(media)} media")
    data = np.empty((len(media), *acquisition.data_shape), np.complex64)
    is_done = np.zeros(len(media), bool)

    def simulate_rest(chosen: torch.device) -> None:
        bands, rest = backgrounds(acquisition, scheme, torch.complex64, chosen), np.flatnonzero(~is_done)

        def simulate(batch: np.ndarray) -> None:
            scatterers = Scatterers(torch.from_numpy(media[batch]).to(chosen))
            data[batch] = moved(torch.stack([scatterers.data(band) for band in bands], 1), CPU).numpy()
            is_done[batch] = True
            bar.update(len(batch))

        if chosen == CPU:
            side_by_side(simulate, rest[:, None])
            return
        room = min(_MOST_BYTES_IN_A_BATCH, available_bytes(chosen) // 2)
        for batch in batches_of_like_size(media[rest], room // max(map(bytes_for_a_medium, bands))):
            simulate(rest[batch])

    with progress_bar(total=len(media), desc="Simulating", unit="sample", verbose=verbose) as bar:
        where_it_fits(device, simulate_rest)
    data[:, ~acquisition.mask] = complex(np.nan, np.nan)
    return data if given.ndim == 3 else data[0]


def batches_of_like_size(media: np.ndarray, most: int) -> list[np.ndarray]:
    """Indices in groups of a power of two, which a dissection halves evenly, with scatterers of similar area."""
    order, batches = np.argsort(np.count_nonzero(media, axis=(1, 2))), []
    while len(order):
        size = 2 ** int(math.log2(max(1, min(most, len(order)))))
        batches.append(order[:size])
        order = order[size:]
    return batches


@cached_for_owner
def backgrounds(acquisition: Acquisition, scheme: str, dtype: torch.dtype, device: torch.device) -> list[Background]:
    bands = range(len(acquisition.frequencies))
    return side_by_side(lambda band: Background(acquisition, band, SIMULATOR_SCHEMES[scheme], dtype, device), bands)


def highest_contrast(acquisition: Acquisition) -> float:
    """The most that leaves enough pixels in a wavelength."""
    return (acquisition.points_per_wavelength / _FEWEST_POINTS_PER_WAVELENGTH) ** 2 - 1 - 1e-9


def can_simulate(acquisition: Acquisition) -> bool:
    return highest_contrast(acquisition) > 0 and _longest_wave(acquisition) <= _MOST_POINTS_PER_WAVELENGTH


def _longest_wave(acquisition: Acquisition) -> float:
    return 2 * math.pi / (acquisition.wavenumbers[0] * min(acquisition.spacing))


def require_resolved(lowest: float, highest: float, acquisition: Acquisition) -> None:
    """Refuse contrasts that are no medium, and pixels that do not suit the wavelengths."""
    if lowest <= -1:
        raise ValueError(f"contrast must be above -1, as 1 + contrast is a squared slowness; got {lowest:g}.")
    points = acquisition.points_per_wavelength / math.sqrt(1 + highest)
    if points < _FEWEST_POINTS_PER_WAVELENGTH:
        needed = math.ceil(_FEWEST_POINTS_PER_WAVELENGTH / points * (max(acquisition.image_shape) - 1)) + 1
        raise ValueError(
            f"The pixels are too coarse: a contrast of {highest:.3g} at frequency {acquisition.frequencies[-1]:g} "
            f"leaves {points:.3g} per wavelength, and {_FEWEST_POINTS_PER_WAVELENGTH} are needed. Use a grid_size of "
            f"at least {needed} or lower frequencies, and check that extent and background_speed share their unit."
        )
    if (points := _longest_wave(acquisition)) > _MOST_POINTS_PER_WAVELENGTH:
        raise ValueError(
            f"The longest wave spans {points:.3g} pixels, and the limit is {_MOST_POINTS_PER_WAVELENGTH:g}. Check that "
            "frequencies, extent and background_speed share their units."
        )
