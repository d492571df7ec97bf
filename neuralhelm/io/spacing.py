"""The spacing that a file gives for a model, and what its coordinates say about the order of the axes."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from neuralhelm.io.arrays import Chosen
from neuralhelm.io.contents import STEP_NAMES, Entry, step_of
from neuralhelm.io.files import naming_damage, option
from neuralhelm.io.names import axis_named, unit_named

_COORDINATES = {"z": "z", "depth": "z", "y": "y", "x": "x"}
_ON_A_MAP = {"lon": "x", "longitude": "x", "lat": "y", "latitude": "y"}
_OVERRULE = f"To take the values as they stand, give {option('ignore_file_spacing')}."


def notes_beside(chosen: Chosen) -> dict[str, np.ndarray]:
    """Steps and coordinates by name, from the array's attributes and from the arrays in its own group or struct."""
    with naming_damage(chosen.file):
        notes = {**chosen.entry.attributes, **{key: entry.read() for key, entry in _entries_beside(chosen).items()}}
    return {key: np.ravel(note).astype(float) for key, note in notes.items() if np.asarray(note).dtype.kind in "iuf"}


def _entries_beside(chosen: Chosen) -> dict[str, Entry]:
    group, found = re.sub(r"[^./]*$", "", chosen.name) if chosen.file.format != "npz" else "", {}
    for name, entry in chosen.entries.items():
        key = name[len(group) :].lower()
        is_note = name.startswith(group) and (key in STEP_NAMES or key in _COORDINATES) and name != chosen.name
        if is_note and entry.shape is not None and entry.long_axes <= 1 and not entry.is_sparse:
            found[_COORDINATES.get(key, key)] = entry
    return found


def spacing_of(chosen: Chosen, notes: dict[str, np.ndarray], axes: Sequence[int]) -> tuple[float, ...] | None:
    """`axes` are those of the stored array that become (z, x) or (z, y, x)."""
    stored, letters = chosen.entry.shape or (), "zx" if len(axes) == 2 else "zyx"
    shape = [stored[axis] for axis in axes]
    _require_axis_order(chosen, notes, axes, letters)
    with naming_damage(chosen.file):
        steps = chosen.entry.steps()
    listed = notes.get("spacing", np.empty(0))
    spacing = []
    for axis, letter, length in zip(axes, letters, shape, strict=True):
        claims = [steps[axis]] if steps else []
        if len(listed) in (1, len(stored)):
            claims.append(listed[axis % len(listed)])
        elif len(listed) == len(axes):
            claims.append(listed[sorted(axes).index(axis)])
        if len(step := notes.get(f"d{letter}", np.empty(0))) == 1:
            claims.append(step[0])
        if len(coordinates := notes.get(letter, np.empty(0))) == length:
            # Files often number their nodes under these names.
            claims.append(None if np.array_equal(coordinates, np.arange(length)) else step_of(coordinates))
        spacing.append(_agreed(chosen, letter, [float(claim) for claim in claims if claim is not None]))
    if None in spacing:
        return None
    stated = [entry.unit for key, entry in _entries_beside(chosen).items() if entry.unit and key[-1] in letters]
    if len(units := {unit_named(unit) or unit for unit in stated}) > 1:
        raise ValueError(
            f"{chosen.file} has coordinates in {' and '.join(sorted(units))}, but a spacing has one unit. {_OVERRULE}"
        )
    return tuple(step for step in spacing if step)


def _agreed(chosen: Chosen, letter: str, claims: list[float]) -> float | None:
    if not all(0 < claim < np.inf for claim in claims):
        raise ValueError(f"The nodes of {chosen.file} do not advance in even steps along {letter}. {_OVERRULE}")
    if claims and not np.allclose(claims, claims[0], rtol=1e-3, atol=0):
        found = " and ".join(f"{claim:g}" for claim in claims)
        raise ValueError(f"{chosen.file} gives the spacing along {letter} as {found}. {_OVERRULE}")
    return claims[0] if claims else None


def _require_axis_order(chosen: Chosen, notes: dict[str, np.ndarray], axes: Sequence[int], letters: str) -> None:
    stored, names = chosen.entry.shape or (), chosen.entry.axis_names
    found = "".join(axis_named(names[axis]) or _ON_A_MAP.get(names[axis].lower(), "?") for axis in axes if names)
    if not found.strip("?"):
        shape = [stored[axis] for axis in axes]
        orders = map("".join, itertools.permutations("zyx", len(axes)))
        fitting = [order for order in orders if [len(notes.get(letter, ())) for letter in order] == shape]
        found = max(fitting, key=lambda order: (_is_in_order(order), _is_in_order(order[::-1])), default="")
    if not _is_in_order(found):
        is_transposed = axes[0] > axes[-1]
        cure = f"{'Leave out' if is_transposed else 'Give'} {option('transpose')}. " * _is_in_order(found[::-1])
        raise ValueError(
            f"By its coordinates, {chosen.file} would be read as ({', '.join(found)}), but a model is "
            f"({', '.join(letters)}). {cure}{_OVERRULE}"
        )


def _is_in_order(letters: str) -> bool:
    """z can only come first, and x only last. So in a plane, y stands for whichever of them is absent."""
    return "z" not in letters[1:] and "x" not in letters[:-1]
