"""Where the waves come from, where they are measured, and which pixels are imaged."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from neuralhelm.linalg.inputs import (
    Numbers,
    as_pair,
    read_finite,
    read_positive,
    read_positive_number,
    require_choice,
    require_count,
)
from neuralhelm.linalg.memory import require_memory

_RING = 80


class Acquisition:
    """The sources, receivers, frequencies and pixels of a scattering experiment. The default is WideBNet's ring.

    Positions are ``(y, x)`` from the centre of the image, in any unit that `background_speed` shares. Angles are in
    radians, from +x (the last axis) towards +y. An acquisition cannot be changed.

    Parameters
    ----------
    frequencies : array_like, default=(2.5, 5, 10)
        Cycles per unit time, in ascending order.
    n_sources, n_receivers : int, default=80
        Number j is at angle ``2 pi j / n``, unless angles or positions are given.
    radius : float, default=0.5
        That of the receivers' ring.
    grid_size : int or (ny, nx), default=80
    extent : float or (float, float), default=1
        The distance from the first pixel's centre to the last's.
    background_speed : float, default=1
    source_type : {"plane", "point"}, optional
        A unit plane wave, which travels towards its angle and has phase zero at the centre; or a unit point source,
        ``(i / 4) H0(k r)``, which sits at its angle. It is "point" if `source_radius` or `source_positions` is given.
    source_radius : float, optional
        That of the point sources' ring, if it is not `radius`.
    source_angles, receiver_angles : array_like, optional
        For an uneven or limited aperture.
    source_positions, receiver_positions : array_like of shape (n, 2), optional
        Anywhere, inside the image or far from it.
    mask : array_like of bool, of shape (source, receiver) or (frequency, source, receiver), optional
        True for the pairs that are measured. Data are NaN elsewhere.

    Examples
    --------
    >>> Acquisition().data_shape
    (3, 80, 80)
    >>> Acquisition(frequencies=[2e9, 4e9], background_speed=3e8, extent=0.15, radius=1.67, source_type="point")
    <Acquisition: 80 point sources, 80 receivers, frequencies 2e+09, 4e+09; 80 x 80 pixels, 39.5 per wavelength>
    """

    def __init__(
        self,
        *,
        frequencies: Numbers = (2.5, 5, 10),
        n_sources: int | None = None,
        n_receivers: int | None = None,
        radius: float = 0.5,
        grid_size: int | tuple[int, int] = 80,
        extent: float | tuple[float, float] = 1.0,
        background_speed: float = 1.0,
        source_type: str | None = None,
        source_radius: float | None = None,
        source_angles: Numbers | None = None,
        receiver_angles: Numbers | None = None,
        source_positions: Numbers | None = None,
        receiver_positions: Numbers | None = None,
        mask: Numbers | None = None,
    ) -> None:
        bands = np.atleast_1d(read_positive(frequencies, "frequencies"))
        if bands.ndim != 1 or not bands.size or (np.diff(bands) <= 0).any():
            raise ValueError(f"frequencies must be one or more numbers in ascending order; got {bands.tolist()}.")
        is_placed = source_radius is not None or source_positions is not None
        if source_type is None:
            source_type = "point" if is_placed else "plane"
        require_choice(source_type, "source_type", ("plane", "point"))
        if source_type == "plane" and is_placed:
            raise ValueError("A plane wave has no position or radius. Give source_angles, or source_type='point'.")
        if np.shape(grid_size) not in ((), (2,)):
            raise ValueError(f"grid_size must be an integer or (ny, nx); got {grid_size!r}.")
        ny, nx = (require_count(side, "grid_size", least=2) for side in np.broadcast_to(grid_size, 2).tolist())
        radius = read_positive_number(radius, "radius")
        distance = radius if source_radius is None else read_positive_number(source_radius, "source_radius")

        self._frequencies, self._source_type, self._image_shape = bands, source_type, (ny, nx)
        self._extent = as_pair(read_positive(extent, "extent"), "extent")
        self._background_speed = read_positive_number(background_speed, "background_speed")
        self._sources = _place(
            "source", n_sources, source_angles, source_positions, 1 if source_type == "plane" else distance
        )
        self._receivers = _place("receiver", n_receivers, receiver_angles, receiver_positions, radius)
        if receiver_positions is None and radius < min(self.spacing):
            raise ValueError(
                f"radius is {radius:g}, under one pixel of {min(self.spacing):g}. Give it in the unit of extent."
            )
        self._mask = _read_mask(mask, self.data_shape)

    @property
    def frequencies(self) -> np.ndarray:
        return self._frequencies.copy()

    @property
    def background_speed(self) -> float:
        return self._background_speed

    @property
    def wavenumbers(self) -> np.ndarray:
        """Those of the background, one for each frequency."""
        return 2 * np.pi * self._frequencies / self._background_speed

    @property
    def source_type(self) -> str:
        return self._source_type

    @property
    def sources(self) -> np.ndarray:
        """As (y, x), each point source's position, or the unit vector along which each plane wave travels."""
        return self._sources.copy()

    @property
    def receivers(self) -> np.ndarray:
        """(y, x) for each receiver."""
        return self._receivers.copy()

    @property
    def n_sources(self) -> int:
        return len(self._sources)

    @property
    def n_receivers(self) -> int:
        return len(self._receivers)

    @property
    def mask(self) -> np.ndarray:
        """Which entries are measured; read-only, of shape `data_shape`."""
        return np.broadcast_to(True if self._mask is None else self._mask, self.data_shape)

    @property
    def data_shape(self) -> tuple[int, int, int]:
        """(frequency, source, receiver)."""
        return len(self._frequencies), self.n_sources, self.n_receivers

    @property
    def image_shape(self) -> tuple[int, int]:
        """(ny, nx)."""
        return self._image_shape

    @property
    def extent(self) -> tuple[float, float]:
        return self._extent

    @property
    def spacing(self) -> tuple[float, float]:
        """(dy, dx)."""
        return self._extent[0] / (self._image_shape[0] - 1), self._extent[1] / (self._image_shape[1] - 1)

    @property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The pixels' y and x."""
        y, x = (np.linspace(-side / 2, side / 2, n) for side, n in zip(self._extent, self._image_shape, strict=True))
        return y, x

    @property
    def points_per_wavelength(self) -> float:
        """Pixels in the background's shortest wavelength."""
        return float(self._background_speed / self._frequencies[-1] / max(self.spacing))

    def to_json(self) -> str:
        """Text from which `from_json` makes an equal acquisition."""
        return self._json

    @classmethod
    def from_json(cls, text: str | bytes) -> "Acquisition":
        """From what `to_json` gave, or from any JSON object of this class's options."""
        if not isinstance(settings := json.loads(text), dict):
            raise TypeError(f"The JSON must be an object; got {type(settings).__name__}.")
        directions = settings.pop("source_directions", None)
        acquisition = cls(**settings)
        if directions is not None:
            # Angles would not give these vectors back to the last bit.
            acquisition._sources = np.array(directions, float).reshape(acquisition.n_sources, 2)
        return acquisition

    @cached_property
    def _json(self) -> str:
        settings: dict[str, Any] = {
            "frequencies": self._frequencies.tolist(),
            "grid_size": self._image_shape,
            "extent": self._extent,
            "background_speed": self._background_speed,
            "n_sources": self.n_sources,
            "source_directions" if self._source_type == "plane" else "source_positions": self._sources.tolist(),
            "receiver_positions": self._receivers.tolist(),
            "mask": None if self._mask is None else self._mask.astype(int).tolist(),
        }
        return json.dumps(settings, separators=(",", ":"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Acquisition) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def __repr__(self) -> str:
        kind = "plane waves" if self._source_type == "plane" else "point sources"
        measured = "" if self._mask is None else f", {self._mask.mean():.0%} of pairs measured"
        return (
            f"<Acquisition: {self.n_sources} {kind}, {self.n_receivers} receivers{measured}, "
            f"frequencies {', '.join(f'{frequency:g}' for frequency in self._frequencies)}; "
            f"{self._image_shape[0]} x {self._image_shape[1]} pixels, {self.points_per_wavelength:.1f} per wavelength>"
        )


def read_acquisition(acquisition: object) -> Acquisition:
    if not isinstance(acquisition, Acquisition):
        raise TypeError(f"acquisition must be an Acquisition; got {type(acquisition).__name__}.")
    return acquisition


def _place(
    role: str, count: int | None, angles: Numbers | None, positions: Numbers | None, radius: float
) -> np.ndarray:
    """(y, x) for each source or receiver."""
    if count is not None:
        require_memory(64 * require_count(count, f"n_{role}s"), f"Placing {count} {role}s")
    if positions is not None and angles is not None:
        raise ValueError(f"Give {role}_angles or {role}_positions, not both.")
    if positions is not None:
        places = np.atleast_2d(read_finite(positions, f"{role}_positions"))
        if places.shape[1:] != (2,) or not places.size:
            raise ValueError(f"{role}_positions must be (y, x) pairs, of shape (n, 2); got shape {places.shape}.")
    else:
        ring = count or _RING
        turns = 2 * np.pi * np.arange(ring) / ring if angles is None else read_finite(angles, f"{role}_angles")
        if turns.ndim > 1 or not turns.size:
            raise ValueError(f"{role}_angles must be one or more numbers; got shape {turns.shape}.")
        if abs(turns).max() > 4 * np.pi:
            raise ValueError(f"{role}_angles must be in radians, from -4 pi to 4 pi; got {abs(turns).max():g}.")
        places = radius * np.column_stack([np.sin(turns), np.cos(turns)])
    if count not in (None, len(places)):
        raise ValueError(f"n_{role}s is {count}, but {len(places)} {role}s are given. Leave it out.")
    return places


def _read_mask(mask: Numbers | None, shape: tuple[int, int, int]) -> np.ndarray | None:
    if mask is None:
        return None
    values = np.asarray(mask)
    if values.shape not in (shape, shape[1:]):
        raise ValueError(f"mask must have shape {shape[1:]} or {shape}; got {values.shape}.")
    if not np.isin(values, (0, 1)).all() or not values.any():
        raise ValueError("mask must hold True for the pairs that are measured, at least one, and False elsewhere.")
    return None if values.all() else np.broadcast_to(values, shape).astype(bool)
