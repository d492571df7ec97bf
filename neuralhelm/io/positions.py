"""The positions of sources and receivers."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from neuralhelm.io.arrays import ReadingOptions, choosing
from neuralhelm.io.contents import Entry
from neuralhelm.io.files import format_by_ending, opened, option
from neuralhelm.io.names import axis_named, is_qualifier, is_unit, unit_named, without_brackets, words_in
from neuralhelm.io.tables import NOT_DATA, Table, is_comment, may_count_the_rest, read_text, split_table
from neuralhelm.support.files import PathLike
from neuralhelm.support.inputs import read_finite

_ADVICE = f"Say what each column holds with {option('columns')}, such as 'x,z' or 'id,x,z'."
_LONGEST_HEADER = 10_000
_OTHER_AXES = re.compile(r"\b(lon|lat|longitude|latitude|elev\w*|height|altitude)\b", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|min|max|count):?", re.IGNORECASE)


def read_positions(
    path: PathLike,
    *,
    columns: str | Sequence[str] | None = None,
    ndim: int | None = None,
    name: str | None = None,
    format: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
) -> np.ndarray:
    """Read positions, one on each row, as (z, x) or (z, y, x).

    A header that names the columns gives their order, and other columns are passed over. With no header, the columns
    are z, x or z, y, x.

    Parameters
    ----------
    path : file
    columns : str or sequence of str, optional
        What each column holds, such as ``"x,z"`` or ``"id,x,y,z"``. A column with any other name than x, y or z is
        passed over.
    ndim : {2, 3}, optional
        The number of coordinates that the model needs. A file that gives another number is refused.
    name, format, decimal
        As for `read_model`.
    header : bool, optional
        Whether a first line that could be either, such as ``0,1`` or the size of the table, is a header or a position.

    Returns
    -------
    float64 ndarray of shape (n, 2) or (n, 3)
        An array in a binary file keeps its leading axes, such as (source, receiver).
    """
    if ndim not in (None, 2, 3):
        raise ValueError(f"ndim must be 2 or 3; got {ndim!r}.")
    if (format or format_by_ending(path)) != "text" or name is not None:
        with choosing(path, name, format, ReadingOptions(), _may_be_positions) as chosen:
            array, label = np.atleast_2d(chosen.read_dense()), str(chosen.file)
            order = _stated(columns, array.shape[-1], label) if columns else _unnamed(array.shape[-1], label)
            _require_count(order, ndim, label)
            return read_finite(array[..., order], f"The positions in {label}")
    with opened(path, "text") as file:
        table = split_table(read_text(file), str(file), decimal=decimal, least_columns=2)
    table, is_indexed = _without_numbered_header(table, header)
    table.require_equal_rows()
    _refuse_total(table)
    _refuse_words_under_header(table)
    if columns:
        order = _stated(columns, table.width, table.name)
        _refuse_swap(table, order)
    else:
        order = _named(table) or [is_indexed + each for each in _unnamed(table.width - is_indexed, table.name)]
    _require_count(order, ndim, table.name)
    _require_one_unit(table, order)
    positions = table.take(order).numbers(_ADVICE)
    if not (is_finite := np.isfinite(positions).all(1)).all():
        raise ValueError(f"Line {table.lines[is_finite.argmin()]} of {table.name} holds a position that is not finite.")
    is_count = len(positions) > 1 and positions[0, 0].is_integer() and (np.diff(positions[:, 0]) == 1).all()
    if is_count and order == [0, 1, 2] and not columns and not _named(table):
        raise ValueError(f"The first column of {table.name} may be depths, or may number the rows. {_ADVICE}")
    return positions


def _may_be_positions(entry: Entry) -> bool:
    return not entry.is_sparse and entry.long_axes > 0


def _without_numbered_header(table: Table, header: bool | None) -> tuple[Table, bool]:
    """And whether the first column is the index that pandas writes."""
    first, counting = table.cells(0), [str(count) for count in range(table.width)]
    if first == ["", *counting[:-1]] and table.width > 2:
        return table.without_first_row(), True
    if len(table.rows) == 1 or any(_order_in(table, heading) for heading in table.headings):
        return table, False
    if first != counting and not may_count_the_rest(table):
        return table, False
    if header is None:
        raise ValueError(
            f"Line {table.lines[0]} of {table.name}, {', '.join(first)}, may be a header or a count, or may be a "
            "position. Say which with header=True or False (--header or --no-header)."
        )
    return table.without_first_row() if header else table, False


def _stated(columns: str | Sequence[str], width: int, label: str) -> list[int]:
    names = re.split(r"\s*[,;]\s*|\s+", columns.strip()) if isinstance(columns, str) else list(columns)
    axes = [str(name).lower() for name in names]
    if axes.count("z") != 1 or axes.count("x") != 1 or axes.count("y") > 1:
        raise ValueError(f"columns must name z and x once each, and y at most once; got {columns!r}.")
    if len(axes) != width:
        raise ValueError(f"{label} has {width} columns, but {option('columns')} names {len(axes)}.")
    return [axes.index(axis) for axis in "zyx" if axis in axes]


def _unnamed(width: int, label: str) -> list[int]:
    if width not in (2, 3):
        raise ValueError(f"{label} has {width} column(s), but a position is z, x or z, y, x. {_ADVICE * (width > 3)}")
    return list(range(width))


def _require_count(order: list[int], ndim: int | None, label: str) -> None:
    if ndim not in (None, len(order)):
        raise ValueError(f"{label} gives {len(order)} coordinates on each row, but the model has {ndim}. {_ADVICE}")


def _headers_in(table: Table, heading: str) -> list[list[str]]:
    """The ways to cut a heading into one name for each column, as its separator need not be that of the rows."""
    if len(heading) > _LONGEST_HEADER:
        return []
    text = re.split(r"\s[#%!]\s", heading.lstrip("#%! "))[0]
    after_title = without_brackets(text).rpartition(":")[2]
    ways = [
        table.names_in(re.sub(r"\s+(?=[(\[])", "", text.rpartition(":")[2] if text.count(":") == 1 else text)),
        re.split(r"\s*[,;|\t]\s*|\s{2,}", after_title.strip()),
        [word for word in re.findall(r'[^\s,;|"]+', after_title) if not is_qualifier(word)],
    ]
    # In a table with a separator, the words of a title are names only if they all name an axis.
    return [
        names
        for index, names in enumerate(ways)
        if len(names) == table.width and (not index or not table.separator or all(map(axis_named, names)))
    ]


def _order_in(table: Table, heading: str) -> list[int] | None:
    if re.search(r"[(\[][^)\]]*\bup(wards?)?\b", heading[:_LONGEST_HEADER], re.IGNORECASE):
        return None
    for names in _headers_in(table, heading):
        axes = [axis_named(name) for name in names]
        named = sorted(filter(None, axes))
        if named in (["x", "z"], ["x", "y", "z"]):
            return [axes.index(axis) for axis in "zyx" if axis in axes]
        # In a plane, y often points down. Before another column it may not, and a northing never does.
        if named == ["x", "y"] and all(axes[-2:]) and not re.search("north|elev|height|alt", heading, re.I):
            return [axes.index("y"), axes.index("x")]
    return None


def _named(table: Table) -> list[int] | None:
    """The columns of z, y and x, or None if nothing above the table names its columns."""
    orders = {tuple(order): heading for heading in table.headings if (order := _order_in(table, heading))}
    if len(orders) > 1:
        raise ValueError(
            f"The headings of {table.name} disagree: {' and '.join(map(repr, orders.values()))}. {_ADVICE}"
        )
    if orders:
        return list(next(iter(orders)))
    for heading in table.headings if table.width > 1 else ():
        words = [word for word in words_in(heading[:_LONGEST_HEADER]) if word not in ("north", "east")]
        mentioned = "".join(dict.fromkeys(filter(None, map(axis_named, words))))
        if is_comment(heading) and not mentioned and not _OTHER_AXES.search(heading):
            continue
        is_usual = mentioned in ("", "z", "zx" if table.width == 2 else "zyx")
        if not is_usual or any(_are_names(names, table.separator) for names in _headers_in(table, heading)):
            raise ValueError(
                f"The heading {heading.strip()[:80]!r} of {table.name} does not show which of its {table.width} "
                f"columns is the depth, which grows downwards, and which is x. {_ADVICE}"
            )
    return None


def _are_names(cells: list[str], separator: str | None) -> bool:
    """Rather than a row of units or, between spaces, the words of a title such as "Source positions"."""
    return not all(map(is_unit if separator else is_qualifier, cells))


def _refuse_words_under_header(table: Table) -> None:
    """Only a row of units, or of other names for the axes, may stand between a header and its positions."""
    for heading in itertools.dropwhile(lambda heading: not _order_in(table, heading), table.headings):
        has_units = sum(map(is_unit, table.names_in(heading))) > 1
        if not (is_comment(heading) or has_units or _order_in(table, heading)):
            raise ValueError(
                f"{table.name} has {heading.strip()[:80]!r} under its header, which is no position. {NOT_DATA}"
            )


def _refuse_total(table: Table) -> None:
    if label := next(filter(_SUMMARY.fullmatch, table.cells(-1)), None):
        raise ValueError(
            f"Line {table.lines[-1]} of {table.name}, {label!r}, seems to sum up the rows above it. If so, start it "
            "with # and a space. If it is a position, give it another name."
        )


def _refuse_swap(table: Table, order: list[int]) -> None:
    for heading in table.headings:
        for names in _headers_in(table, heading):
            if (axis_named(names[order[0]]), axis_named(names[order[-1]])) == ("x", "z"):
                raise ValueError(
                    f"{option('columns')} has z and x the other way round from the header of {table.name}, "
                    f"{heading.strip()!r}. On the command line, --source-columns and --receiver-columns each describe "
                    "one file."
                )


def _require_one_unit(table: Table, order: list[int]) -> None:
    for heading in table.headings:
        for names in _headers_in(table, heading)[:1]:
            if len(units := {unit for column in order if (unit := unit_named(names[column]))}) > 1:
                raise ValueError(
                    f"{table.name} has coordinates in {' and '.join(sorted(units))}. Give all in the spacing's unit."
                )
