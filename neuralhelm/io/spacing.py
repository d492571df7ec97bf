"""The spacing that a file gives for a model, and what its coordinates say about the order of the axes."""

import re
from collections.abc import Sequence

import numpy as np

from neuralhelm.io.arrays import Chosen
from neuralhelm.io.contents import step_of
from neuralhelm.io.files import naming_damage, option

_COORDINATES = {"z": "z", "depth": "z", "y": "y", "x": "x"}
_STEPS = ("spacing", "dz", "dy", "dx")
_OVERRULE = f"To take the values as they stand, give {option('ignore_file_spacing')}."


def notes_beside(chosen: Chosen) -> dict[str, np.ndarray]:
    """Steps and coordinates by name, from the array's attributes and from the arrays in its own group or struct."""
    group = re.sub(r"[^./]*$", "", chosen.name) if chosen.file.format != "npz" else ""
    notes = dict(chosen.entry.attributes)
    for name, entry in chosen.entries.items():
        key = name[len(group) :].lower()
        is_note = name.startswith(group) and (key in _STEPS or key in _COORDINATES) and name != chosen.name
        if is_note and entry.shape is not None and entry.long_axes <= 1 and not entry.is_sparse:
            with naming_damage(chosen.file):
                notes[_COORDINATES.get(key, key)] = entry.read()
    return {key: np.ravel(note).astype(float) for key, note in notes.items() if np.asarray(note).dtype.kind in "iuf"}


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
    return None if None in spacing else tuple(step for step in spacing if step)


def _agreed(chosen: Chosen, letter: str, claims: list[float]) -> float | None:
    if not all(0 < claim < np.inf for claim in claims):
        raise ValueError(f"The nodes of {chosen.file} do not advance in even steps along {letter}. {_OVERRULE}")
    if claims and not np.allclose(claims, claims[0], rtol=1e-3, atol=0):
        found = " and ".join(f"{claim:g}" for claim in claims)
        raise ValueError(f"{chosen.file} gives the spacing along {letter} as {found}. {_OVERRULE}")
    return claims[0] if claims else None


def _require_axis_order(chosen: Chosen, notes: dict[str, np.ndarray], axes: Sequence[int], letters: str) -> None:
    stored, names = chosen.entry.shape or (), chosen.entry.axis_names
    found = "".join(_COORDINATES.get(names[axis].lower(), "?") for axis in axes) if names else "?"
    lengths, shape = [len(notes.get(letter, ())) for letter in letters], [stored[axis] for axis in axes]
    if sorted(found) != sorted(letters) and lengths != shape and sorted(lengths) == sorted(shape):
        found = "".join(letters[lengths.index(length)] for length in shape) if lengths != shape[::-1] else letters[::-1]
    if found != letters and "?" not in found and set(found) <= set(letters):
        is_transposed = axes[0] > axes[-1]
        cure = f"{'Leave out' if is_transposed else 'Give'} {option('transpose')}. " * (found == letters[::-1])
        raise ValueError(
            f"By its coordinates, {chosen.file} would be read as ({', '.join(found)}), but a model is "
            f"({', '.join(letters)}). {cure}{_OVERRULE}"
        )
