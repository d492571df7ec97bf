"""A table of text as a grid of values, with the labels along its edges set apart."""

import dataclasses
import re
import string

import numpy as np

from neuralhelm.io.contents import Entry, entry_of, step_of
from neuralhelm.io.esri import is_esri_grid, read_esri_grid
from neuralhelm.io.files import File, option
from neuralhelm.io.names import axis_named, is_unit, unit_named, without_brackets, words_in
from neuralhelm.io.tables import (
    MISSING,
    Table,
    are_numbered,
    is_comment,
    is_numeric,
    may_count_the_rest,
    read_text,
    split_table,
)
from neuralhelm.support.inputs import require_choice

LABELS = ("none", "row", "column", "both")
_DIGIT = re.compile(r"\d")
_ADVICE = (
    f"Say which numbers are labels with {option('labels')}: the first 'row', the first 'column', 'both' or 'none'."
)


def read_grid(file: File, *, decimal: str | None, labels: str | None, is_model: bool) -> Entry:
    if labels is not None:
        require_choice(labels, "labels", LABELS)
    if is_esri_grid(text := read_text(file)):
        return read_esri_grid(text, str(file), decimal)
    table = split_table(text, str(file), decimal=decimal)
    del text
    has_row, has_column = _marked_labels(table) if labels is None else (labels in ("row", "both"), labels in LABELS[2:])
    body = table.without_first_row() if has_row else table
    down, body = body.split_first_column() if has_column else (None, body)
    values = body.numbers(_ADVICE)
    x = _row_labels(table, values.shape[1], has_column) if has_row else None
    z = _as_numbers(down) if down else None
    if labels is None:
        if is_model:
            _refuse_list_of_points(table, values)
            _refuse_stack(body)
        _refuse_doubtful_edges(table, values, x)
    if has_row and len({unit_named(word) for word in words_in(_corner(table))} - {None}) > 1:
        return entry_of(values)
    is_index = not has_row or not has_column or not _corner(table)
    return entry_of(values, steps=lambda: (_step(z, is_index), _step(x, is_index)))


def _corner(table: Table) -> str:
    first = table.cells(0)
    return "" if len(first) < table.width else first[0]


def _marked_labels(table: Table) -> tuple[bool, bool]:
    """Whether the file itself shows that its first row and its first column are labels."""
    first, corner = table.cells(0), _corner(table)
    if len(table.rows) > 1 and table.width > 1 and table.width - len(first) in (0, 1) and _DIGIT.search(table.rows[0]):
        is_short = len(first) < table.width
        if not (_DIGIT.search(corner) or MISSING.fullmatch(corner)) and (not is_short or table.separator is None):
            if [axis_named(word) for word in words_in(corner) if axis_named(word)][:2] == ["x", "z"]:
                raise ValueError(
                    f"The corner of {table.name}, {corner!r}, suggests a row for each x. If so, give labels='both' and "
                    "transpose=True (--labels both --transpose)."
                )
            return True, True
        # This is how pandas names columns.
        if len(first) > 2 and first == [str(count) for count in range(len(first))]:
            return not is_short and table.cells(1)[:2] != ["1", "2"], False
    headings = [heading for heading in table.headings if not is_comment(heading)] or table.headings
    names = table.names_in(headings[-1]) if headings else []
    if 1 < table.width == len(names) and not any(axis_named(name) and not _DIGIT.search(name) for name in names[1:]):
        return False, names[0].lower() in ("", "index") or axis_named(names[0]) == "z"
    return False, False


def _row_labels(table: Table, count: int, has_corner: bool) -> np.ndarray | None:
    cells = table.cells(0)
    if len(cells) not in (count, count + has_corner):
        table.require_equal_rows()
    return _as_numbers(dataclasses.replace(table, rows=cells[-count:], lines=table.lines[:1] * count))


def _as_numbers(column: Table) -> np.ndarray | None:
    """None for labels that are words, or that carry their unit."""
    if not any(re.fullmatch(r"\s*[+-]?[.,]?\d[\d\s.,eEdD+-]*", row) for row in column.rows):
        return None
    return column.numbers()[:, 0]


def _step(labels: np.ndarray | None, may_be_index: bool) -> float | None:
    step = None if labels is None else step_of(labels)
    return None if may_be_index and labels is not None and step == 1 and labels[0] in (0, 1) else step


def _refuse_doubtful_edges(table: Table, values: np.ndarray, x: np.ndarray | None) -> None:
    line = f"Line {table.lines[0]} of {table.name}"
    if x is not None:
        # Labels under an empty corner look much like a first row that has lost its first value.
        is_count = np.array_equal(x, np.arange(len(x)))
        is_named = any(map(axis_named, words_in(_corner(table))))
        if not (is_count or is_named or _looks_like_labels(np.vstack([x, values[:2]]))):
            raise ValueError(f"{line} starts with no number, so it may hold labels, or lack a value. {_ADVICE}")
    elif any(map(is_numeric, table.cells(0))) and len(values) == len(table.rows):
        if table.width == 2 and (table.cells(0) == ["0", "1"] or may_count_the_rest(table)):
            raise ValueError(f"{line} may be a header, or may be data. {_ADVICE}")
        if _looks_like_labels(values):
            raise ValueError(f"{line} looks like coordinates, and not like the values under it. {_ADVICE}")
    if _looks_like_labels(values.T):
        raise ValueError(
            f"The first column of values in {table.name} looks like coordinates, and not like the others. {_ADVICE}"
        )


def _looks_like_labels(values: np.ndarray) -> bool:
    """Whether the first row runs one way and, unlike that of a medium with a gradient, stands apart from the next."""
    # The corner may belong to the labels of the other axis.
    rows = values[:3, 1:] if values.shape[1] > 3 else values[:3]
    if len(rows) < 2 or rows.shape[1] < 2 or not np.isfinite(rows).all() or not _is_monotonic(rows[0]):
        return False
    is_even = np.isfinite(step_of(rows[0]) or 0)
    if is_even and rows.shape[1] > 3 and not _is_monotonic(rows[1]):
        return True
    size, jump = abs(rows[1]).mean(), abs(rows[0] - rows[1]).mean()
    usual = abs(rows[1] - rows[2]).mean() if len(rows) > 2 else 0.05 * size
    # A few values often run one way by chance.
    is_no_chance = values[0, 0] == 0 or rows.shape[1] > (2 if is_even or jump > 0.8 * size else 5)
    return bool(jump > 3 * usual + 0.01 * size and is_no_chance)


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _refuse_stack(table: Table) -> None:
    heights = np.diff([0, *np.flatnonzero(np.diff(table.lines) > 1) + 1, len(table.lines)])
    if len(heights) > 1 and heights.min() == heights.max() > 2:
        raise ValueError(
            f"{table.name} seems to hold {len(heights)} grids of {heights[0]} rows. Save one grid alone, or a volume "
            f"in a format such as .npy. If it is one grid, say so with {option('labels')}, such as 'none'."
        )


def _refuse_list_of_points(table: Table, values: np.ndarray) -> None:
    is_named = any(_names_quantities(table, heading) for heading in table.headings)
    if is_named or any(_fills_a_grid(values[:, :count]) for count in (2, 3) if count < values.shape[1]):
        raise ValueError(
            f"{table.name} seems to list coordinates and a value, or several quantities, on each line. Save one "
            "quantity alone, with a line for each depth and a column for each x. If the file is such a grid, say "
            f"whether its first column holds labels with {option('labels')}: 'column' or 'none'."
        )


def _names_quantities(table: Table, heading: str) -> bool:
    """The columns of a grid are places, so their names are letters, or differ only in their numbers."""
    names = table.names_in(without_brackets(heading))
    if is_comment(heading):
        names = names if len(names) == table.width else re.findall(r"\w+", without_brackets(heading))
        if not any(map(axis_named, names)):
            return False
    if len(names) != table.width or table.width < 2 or all(map(is_unit, names)):
        return False
    has_two_axes = len(set(map(axis_named, names)) - {None}) > 1 and not _DIGIT.search(names[-1])
    are_places = are_numbered(names[1:]) and _DIGIT.search(names[-1])
    return has_two_axes or not (are_places or ",".join(names[1:]).lower() in ",".join(string.ascii_lowercase))


def _fills_a_grid(points: np.ndarray) -> bool:
    counts = sorted(len(np.unique(column)) for column in points.T)
    is_full = len(points) > 3 and counts[-2] > 1 and np.prod(counts, dtype=float) <= 1.25 * len(points)
    return bool(is_full and len(np.unique(points, axis=0)) == len(points))
