"""The arrays that a file holds, and the choice of one."""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neuralhelm.io.files import File
from neuralhelm.io.names import property_named

STEP_NAMES = ("spacing", "dz", "dy", "dx")
_MOST_LISTED = 20
# Coordinates are often written with few digits.
_ROUNDING_IN_STEPS = 0.1


@dataclass(frozen=True)
class Entry:
    """An array that has not yet been read. Something that may hold an array, but cannot be read, has no `shape`.

    `steps` gives the spacing along each axis as stored: None if unknown, and NaN if uneven. `attributes` holds small
    values that describe the array. Two names for one array have the same `identity`.
    """

    shape: tuple[int, ...] | None
    read: Callable[[], Any]
    is_sparse: bool = False
    steps: Callable[[], tuple[float | None, ...]] = tuple
    axis_names: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    unit: str = ""
    identity: Hashable = field(default_factory=object)

    @property
    def long_axes(self) -> int:
        return sum(length > 1 for length in self.shape or ())


Entries = Mapping[str, Entry]


def entry_of(values: Any, **facts: Any) -> Entry:
    """For an array that is already at hand."""
    return Entry(values.shape, lambda: values, not isinstance(values, np.ndarray), **facts)


def unreadable(cause: str) -> Entry:
    return Entry(None, lambda: cause)


def choose(file: File, entries: Entries, name: str | None, suits: Callable[[Entry], bool], *, is_model: bool) -> str:
    """What cannot be read counts as suitable, so that another array is never taken in its place."""
    if name is not None:
        names = [name] if name in entries else [each for each in entries if _as_path(each) == _as_path(name)]
    else:
        distinct = {entry.identity: each for each, entry in reversed(list(entries.items()))}.values()
        names = [each for each in distinct if len(distinct) == 1 or entries[each].shape is None or suits(entries[each])]
        if is_model and len(names) == 1:
            names += [each for each in distinct if each != names[0] and _is_rival(each, names[0], entries)]
    if len(names) == 1:
        if entries[names[0]].shape is None:
            raise ValueError(f"{names[0]} in {file} {entries[names[0]].read()}.")
        return names[0]
    if not entries:
        raise ValueError(f"{file} holds no array of numbers.")
    if "" in entries:
        raise ValueError(f"{file} holds one array with no name; leave out {name!r}.")
    listing = ", ".join(
        f"{each} {'(unreadable)' if entry.shape is None else entry.shape}"
        for each, entry in itertools.islice(entries.items(), _MOST_LISTED)
    )
    more = f" and {len(entries) - _MOST_LISTED} more" if len(entries) > _MOST_LISTED else ""
    problem = "is ambiguous" if names else "has no such array" if name else "has no array of the right shape"
    raise ValueError(
        f"{file} {problem}. It holds {listing}{more}. Choose one as {file.path}:NAME, or in Python with name=."
    )


def _is_rival(name: str, grid: str, entries: Entries) -> bool:
    """Whether it may be the model although it is no grid: as a grid that was flattened, or as a uniform speed."""
    size, grid_size = (math.prod(entries[each].shape or ()) for each in (name, grid))
    return property_named(grid) != "speed" and (size == grid_size or property_named(name) == "speed")


def _as_path(name: str) -> str:
    """MATLAB's model.vp and HDF5's /model/vp are the same."""
    return name.replace(".", "/").strip("/")


def step_of(coordinates: np.ndarray) -> float | None:
    """NaN unless they are evenly spaced."""
    if len(coordinates) < 2:
        return None
    even, step = np.linspace(float(coordinates[0]), float(coordinates[-1]), len(coordinates), retstep=True)
    is_even = step and (abs(coordinates - even) <= _ROUNDING_IN_STEPS * abs(step)).all()
    return float(f"{step:.12g}") if is_even else math.nan
