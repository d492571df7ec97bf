"""ESRI's ASCII grids: a header of keywords, and then the values from the top row down."""

import dataclasses
import re

import numpy as np

from neuralhelm.io.contents import Entry, entry_of
from neuralhelm.io.tables import Table

_KEYWORD = re.compile(r"\s*(ncols|nrows|[xy]ll(?:corner|center)|cellsize|d[xy]|nodata(?:_value)?)[ \t]+(\S+)", re.I)


def is_esri_grid(text: str) -> bool:
    return bool(re.search(r"^\s*ncols[ \t]+\d", text[:1000], re.IGNORECASE | re.MULTILINE))


def read_esri_grid(text: str, name: str, decimal: str | None) -> Entry:
    """Cells with the no-data value are NaN."""
    header, end = {}, 0
    while match := _KEYWORD.match(text, end):
        header[match[1].lower().removesuffix("_value")], end = match[2], match.end()
    try:
        settings = {keyword: float(value.replace(",", ".")) for keyword, value in header.items()}
        shape = int(settings["nrows"]), int(settings["ncols"])
    except (KeyError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must start with ESRI's header, with a number after each keyword: {error}") from error
    numbered = [pair for pair in enumerate(text[end:].split("\n"), text.count("\n", 0, end) + 1) if pair[1].strip()]
    rows = [row for _, row in numbered]
    if (count := sum(len(row.split()) for row in rows)) != shape[0] * shape[1] or min(shape) < 1:
        raise ValueError(f"{name} has {count} values, but its header says {shape[0]} rows of {shape[1]}.")
    # The format marks no thousands, and lets lines end anywhere.
    decimal = decimal or ("," if any("," in row for row in rows) else ".")
    table = Table(name, [], rows, [line for line, _ in numbered], None, None, decimal)
    if len(rows) != shape[0] or table.width != shape[1]:
        cells = [(line, cell) for line, row in numbered for cell in row.split()]
        table = dataclasses.replace(table, rows=[cell for _, cell in cells], lines=[line for line, _ in cells])
    values = table.numbers().reshape(shape)
    # Writers in single precision give the mark more digits in the header than in the cells.
    values[np.isclose(values, settings.get("nodata", np.nan), rtol=1e-6, atol=0)] = np.nan
    steps = tuple(settings.get(keyword, settings.get("cellsize")) for keyword in ("dy", "dx"))
    return entry_of(values, steps=lambda: steps)
