"""The exact fields of an acquisition's antennas in the uniform background."""

import numpy as np
import scipy.special

from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.support.memory import require_memory

PixelCentres = tuple[np.ndarray, np.ndarray]

# The mean of log r over a square pixel about r = 0 is the log of this many of its sides.
_OWN_PIXEL = 0.346


def point_waves(positions: np.ndarray, wavenumber: float, axes: PixelCentres, spacing: float) -> np.ndarray:
    """``(i / 4) H0(k r)`` around each position, as (position, y, x). `spacing` sets its value at r = 0."""
    _require_room(positions, axes)
    dy, dx = (axis - coordinates[:, None] for axis, coordinates in zip(axes, positions.T, strict=True))
    phases = wavenumber * np.hypot(dy[:, :, None], dx[:, None]).clip(_OWN_PIXEL * spacing)
    return 0.25j * scipy.special.j0(phases) - 0.25 * scipy.special.y0(phases)


def plane_waves(directions: np.ndarray, wavenumber: float, axes: PixelCentres) -> np.ndarray:
    """A unit wave along each direction, as (direction, y, x)."""
    _require_room(directions, axes)
    y, x = (np.exp(1j * wavenumber * part[:, None] * axis) for axis, part in zip(axes, directions.T, strict=True))
    return y[:, :, None] * x[:, None]


def antenna_waves(acquisition: Acquisition, band: int, axes: PixelCentres) -> tuple[np.ndarray, np.ndarray]:
    """The wave that each source sends out, and the one that each receiver would if it were a source."""
    wavenumber, spacing = acquisition.wavenumbers[band], min(acquisition.spacing)
    receivers = point_waves(acquisition.receivers, wavenumber, axes, spacing)
    if acquisition.source_type == "plane":
        return plane_waves(acquisition.sources, wavenumber, axes), receivers
    return point_waves(acquisition.sources, wavenumber, axes, spacing), receivers


def _require_room(antennas: np.ndarray, axes: PixelCentres) -> None:
    ny, nx = map(len, axes)
    require_memory(64 * len(antennas) * ny * nx, f"Holding the waves of {len(antennas)} antennas on {ny} x {nx} pixels")
