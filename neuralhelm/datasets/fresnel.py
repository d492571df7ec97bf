"""The Institut Fresnel's microwave measurements of cylinders, in TM polarisation.

They are supplements to Belkebir and Saillard (Inverse Problems 17, 2001, 1565) and to Geffrin, Sabouroux and Eyraud
(Inverse Problems 21, 2005, S117). No file comes with this package.
"""

import math
import re
import warnings
from typing import NamedTuple

import numpy as np
import scipy.constants
from scipy.special import hankel1

from neuralhelm.io.files import opened, option
from neuralhelm.io.tables import read_text, split_table
from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.support.files import PathLike
from neuralhelm.support.inputs import read_finite

# Every target lies within a centred square of 150 mm.
_EXTENT = 0.16
# This many pixels in a wavelength in air leave four in a permittivity of six.
_PIXELS_PER_WAVELENGTH, _FEWEST_PIXELS = 10, 48
_HIGHEST_GIGAHERTZ = 100
# As a word, or joined to a target's name as in FoamDielExtTE and rectTE_8f.
_TE = re.compile(r"(?<![A-Z])TE(?![A-Za-z])|(?i:((?<![a-z])|diel(ext|int)?|metext|rect)te(?![a-z]))")
_TE_IN_A_HEADER = re.compile(r"(?<![A-Z])TE(?![A-Za-z])|\bH ?//|(?i:polari[sz]ation\W+te\b|transverse.electric)")


class _Ring(NamedTuple):
    """Radii in metres, the receivers' places in a full turn, and how many of them record each source."""

    source_radius: float
    receiver_radius: float
    places: int
    recorded: int


_RING_OF_2001, _RING_OF_2005 = _Ring(0.72, 0.76, 72, 49), _Ring(1.67, 1.67, 360, 241)


def load_fresnel(
    path: PathLike,
    *,
    grid_size: int | None = None,
    axis_offset: float | None = None,
    keep_spikes: bool = False,
    decimal: str | None = None,
) -> tuple[np.ndarray, Acquisition]:
    """Read and calibrate a file of either year, plain or gzipped, with or without its header.

    Each horn is taken as a line source. Its data are scaled so that the incident field at the opposite receiver is that
    source's, and conjugated to ``exp(-i omega t)``.

    Parameters
    ----------
    path : file
    grid_size : int, optional
        Pixels a side over the central 160 mm. By default there are ten in the shortest wavelength, and at least 48.
    axis_offset : float, optional
        Metres by which the turntable's axis lay off the receivers' centre, away from the source. By default it is
        zero. The file twodielTM_4f needs 0.034.
    keep_spikes : bool, default=False
        Whether to keep isolated readings that are far above their neighbours. By default they are left out.
    decimal : {".", ","}, optional
        As for `neuralhelm.io.read_model`.

    Returns
    -------
    data : complex ndarray of shape (frequency, source, receiver)
        The scattered field, with NaN for the third of the receivers that are too near to each source, and for
        the spikes that are left out.
    acquisition : Acquisition
        In hertz, and in metres from the centre of rotation. The contrast is the relative permittivity less one.

    Raises
    ------
    ValueError
        If the file is damaged, or if its name or its header says that it is in TE polarisation.

    Warns
    -----
    UserWarning
        With the number of spikes that were left out.
    """
    with opened(path, "text") as file:
        table = split_table(read_text(file), name := str(file), decimal=decimal)
    if (is_named := _TE.search(file.path.name)) or any(map(_TE_IN_A_HEADER.search, table.headings)):
        raise ValueError(
            f"The {'name' if is_named else 'header'} of {name} says that it is in TE polarisation, which obeys another "
            "equation. Only TM can be read: use the target's TM file."
        )
    rows = table.numbers()
    if not (is_finite := np.isfinite(rows).all(1)).all():
        raise ValueError(f"Line {table.lines[is_finite.argmin()]} of {name} holds a number that is not finite.")
    is_shaped = rows.shape[1] == 7 and (rows[:, :3] > 0).all()
    if not is_shaped or (rows[:, :2] % 1).any() or rows[:, 1].max() > 360 or rows[:, 2].max() > _HIGHEST_GIGAHERTZ:
        raise ValueError(
            f"{name} is not an Institut Fresnel file, whose seven columns are the source's number, the receiver's, the "
            "frequency in GHz, and the two parts of the total and of the incident field."
        )
    ring = _RING_OF_2001 if rows[:, 1].max() <= _RING_OF_2001.places else _RING_OF_2005
    (numbers, sources), (gigahertz, bands) = (np.unique(rows[:, column], return_inverse=True) for column in (0, 2))
    if len(rows) != len(gigahertz) * len(numbers) * ring.recorded:
        raise _incomplete(
            name, ring, f"it has {len(rows)} rows for {len(numbers)} sources and {len(gigahertz)} frequencies"
        )
    total, incident = np.full((2, len(gigahertz), len(numbers), ring.places), complex(np.nan, np.nan))
    places = bands, sources, rows[:, 1].astype(int) - 1
    total[places], incident[places] = rows[:, 3] - 1j * rows[:, 4], rows[:, 5] - 1j * rows[:, 6]

    # The recorded arc is centred on the far side, which places each source however many there are.
    mask, turns = ~np.isnan(total), 2 * np.pi * np.arange(ring.places) / ring.places
    opposite = np.round(np.angle(mask[0] @ np.exp(1j * turns)) / turns[1]).astype(int) % ring.places
    arcs = (np.arange(ring.places) - opposite[:, None] + ring.recorded // 2) % ring.places < ring.recorded
    if (mask != arcs).any():
        band, source, _ = np.argwhere(mask != arcs)[0]
        raise _incomplete(name, ring, f"source {numbers[source]:g} at {gigahertz[band]:g} GHz does not")

    spikes = np.zeros_like(mask) if keep_spikes else _spikes(abs(total - incident))
    usable = arcs & ~spikes
    # A source is calibrated at one receiver, so a spike there spoils all of its data.
    usable &= usable[:, np.arange(len(numbers)), opposite, None]
    wavelength = scipy.constants.c / (1e9 * gigahertz[-1])
    acquisition = Acquisition(
        frequencies=1e9 * gigahertz,
        background_speed=scipy.constants.c,
        source_angles=turns[opposite - ring.places // 2],
        source_radius=ring.source_radius,
        n_receivers=ring.places,
        radius=ring.receiver_radius,
        extent=_EXTENT,
        grid_size=grid_size or max(_FEWEST_PIXELS, 8 * math.ceil(_PIXELS_PER_WAVELENGTH * _EXTENT / wavelength / 8)),
        mask=usable,
    )
    if not (measured := incident[:, np.arange(len(numbers)), opposite]).all():
        raise ValueError(f"{name} cannot be calibrated: an incident field opposite its source is zero.")
    expected = 0.25j * hankel1(0, acquisition.wavenumbers * (ring.source_radius + ring.receiver_radius))
    offset = 0 if axis_offset is None else read_finite(axis_offset, "axis_offset")
    detours = offset * (1 - np.cos(turns - turns[opposite, None]))
    factors = (expected[:, None] / measured)[:, :, None] * np.exp(
        -1j * acquisition.wavenumbers[:, None, None] * detours
    )
    if spikes.any():
        warnings.warn(
            f"Left out {spikes.sum()} spike(s) in {name}, and so {(mask & ~usable).sum()} of its {len(rows)} readings. "
            f"To keep them, give {option('keep_spikes')}.",
            stacklevel=2,
        )
    return np.where(usable, (total - incident) * factors, np.nan), acquisition


def _spikes(sizes: np.ndarray) -> np.ndarray:
    """Readings far above both their neighbours and their band, which no wave from so small a target can give."""
    beside = np.fmax(np.roll(sizes, 1, 2), np.roll(sizes, -1, 2))
    return (sizes > 2 * beside) & (sizes > np.nanquantile(sizes, 0.9, (1, 2), keepdims=True))


def _incomplete(name: str, ring: _Ring, finding: str) -> ValueError:
    return ValueError(
        f"{name} is cut short or damaged. Each source must have an arc of {ring.recorded} receivers at each frequency, "
        f"but {finding}."
    )
