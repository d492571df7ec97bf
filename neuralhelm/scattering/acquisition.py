"""Where the waves come from, where they are measured, and which pixels are imaged."""

import inspect
import json
from functools import cached_property
from typing import Any

import numpy as np

from neuralhelm.support.inputs import (
    Numbers,
    per_axis,
    read_array,
    read_finite,
    read_positive,
    read_positive_number,
    require_choice,
    require_count,
)
from neuralhelm.support.memory import require_memory

_RING, _RADIUS = 80, 0.5
# How nearly two ways to give one place must agree, which leaves room for numbers typed with six digits.
_SAME_PLACE = 1e-5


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
        That of the receivers' ring. Beside positions that leave no ring to size, it must agree with them.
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
        radius: float | None = None,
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
        refuse_volume(np.shape(grid_size) == (3,), "An Acquisition", f"grid_size is {grid_size!r}")
        if np.shape(grid_size) not in ((), (2,)):
            raise ValueError(f"grid_size must be an integer or (ny, nx); got {grid_size!r}.")
        ny, nx = (require_count(side, "grid_size", least=2) for side in np.broadcast_to(grid_size, 2).tolist())
        is_sized, radius = radius is not None, read_positive_number(_RADIUS if radius is None else radius, "radius")
        distance = radius if source_radius is None else read_positive_number(source_radius, "source_radius")

        self._frequencies, self._source_type, self._image_shape = bands, source_type, (ny, nx)
        sides = read_positive(extent, "extent")
        refuse_volume(sides.shape == (3,), "An Acquisition", "extent has three lengths")
        height, width = per_axis(sides, "extent", 2)
        self._extent = height, width
        self._background_speed = read_positive_number(background_speed, "background_speed")
        self._sources = _place(
            "source", n_sources, source_angles, source_positions, 1 if source_type == "plane" else distance
        )
        self._receivers = _place("receiver", n_receivers, receiver_angles, receiver_positions, radius)
        if source_positions is not None and source_radius is not None:
            _require_on_ring(self._sources, distance, "source_radius", "source")
        if receiver_positions is not None and is_sized and (source_type == "plane" or is_placed):
            _require_on_ring(self._receivers, radius, "radius", "receiver")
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
        """From what `to_json` gave, or from any JSON object of this class's options.

        `to_json` lists each source and receiver. To place them by a radius or by angles instead, delete their list.
        An option that contradicts a list raises `ValueError`.
        """
        if not isinstance(settings := json.loads(text, object_pairs_hook=_without_repeats, parse_float=_number), dict):
            raise TypeError(f"The JSON must be an object; got {type(settings).__name__}.")
        listed, options = settings.pop("source_directions", None), inspect.signature(cls).parameters
        if unknown := [name for name in settings if name not in options]:
            raise TypeError(f"{unknown[0]!r} is not an option of Acquisition, which has {', '.join(options)}.")
        if listed is None:
            return cls(**settings)
        directions = _read_directions(listed, settings)
        acquisition = cls(**settings | {"source_angles": np.arctan2(*directions.T)})
        # Angles would not give these vectors back to the last bit.
        acquisition._sources = directions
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


def refuse_volume(is_volume: bool, who: str, evidence: str) -> None:
    if is_volume:
        raise ValueError(f"{who} is 2-D, but {evidence}. For a volume, use simulate_survey and invert_survey.")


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
        refuse_volume(places.shape[1:] == (3,), "An Acquisition", f"{role}_positions are not (y, x) pairs")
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


def _require_on_ring(places: np.ndarray, radius: float, name: str, role: str) -> None:
    distances = np.linalg.norm(places, axis=1)
    if not np.allclose(distances, radius, rtol=_SAME_PLACE, atol=0):
        raise ValueError(
            f"{name} is {radius:g}, but {role}_positions has a {role} {distances[abs(distances - radius).argmax()]:g} "
            f"from the centre. Leave out {name}; or, for a ring, give n_{role}s or {role}_angles in place of the "
            "positions."
        )


def _number(text: str) -> float:
    """JSON has one kind of number, so 48.0 will do for a count. Zero stays a float, to keep its sign."""
    number = float(text)
    return int(number) if number.is_integer() and 0 < number < 2**53 else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would take the last of two values for a key."""
    settings: dict[str, Any] = {}
    for name, value in pairs:
        if settings.setdefault(name, value) != value:
            raise ValueError(f"{name} is given twice, with different values. Delete one.")
    return settings


def _read_directions(listed: Numbers, settings: dict[str, Any]) -> np.ndarray:
    """The unit vectors of saved plane waves, with which the other `settings` must agree."""
    directions = read_finite(listed, "source_directions")
    if directions.shape[1:] != (2,) or not np.allclose(np.linalg.norm(directions, axis=1), 1, rtol=_SAME_PLACE):
        raise ValueError("source_directions must be (y, x) pairs of length 1. It is easier to give source_angles.")
    angles = settings.get("source_angles")
    turned = directions if angles is None else _place("source", None, angles, None, 1)
    agreements = {
        "source_angles": turned.shape == directions.shape and np.allclose(turned, directions, 0, _SAME_PLACE),
        "n_sources": settings.get("n_sources") in (None, len(directions)),
        "source_type": settings.get("source_type") in (None, "plane"),
        "source_radius": settings.get("source_radius") is None,
        "source_positions": settings.get("source_positions") is None,
    }
    if name := next((name for name, agrees in agreements.items() if not agrees), None):
        raise ValueError(
            f"{name} contradicts source_directions, which lists {len(directions)} plane waves. To use {name}, delete "
            "source_directions."
        )
    return directions


def _read_mask(mask: Numbers | None, shape: tuple[int, int, int]) -> np.ndarray | None:
    if mask is None:
        return None
    values = read_array(mask, "mask", allow_bool=True)
    if values.shape not in (shape, shape[1:]):
        raise ValueError(f"mask must have shape {shape[1:]} or {shape}; got {values.shape}.")
    if not np.isin(values, (0, 1)).all() or not values.any():
        raise ValueError("mask must hold True for the pairs that are measured, at least one, and False elsewhere.")
    return None if values.all() else np.broadcast_to(values, shape).astype(bool)
