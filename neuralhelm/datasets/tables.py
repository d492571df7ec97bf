"""Tables of numbers in text files, as programs and spreadsheets write them."""

import csv
import gzip
import os
import re
import zlib
from pathlib import Path

import numpy as np

from neuralhelm.jobs.files import PathLike
from neuralhelm.linalg.memory import require_memory

MOST_BYTES = 2**31
# A spreadsheet's marks for a missing value also start with #.
_MISSING = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?)|N/?A|NULL|None", re.IGNORECASE)
_COMMENT = re.compile(rf'(^"?|\s)(?!{_MISSING.pattern})[#%!].*')
_NUMBER = re.compile(r"[+-]?([.,]?\d[\d.,]*(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_table(path: PathLike) -> np.ndarray:
    return read_headed_table(path)[1]


def read_headed_table(path: PathLike) -> tuple[list[str], np.ndarray]:
    """The words on the line above the numbers, and the numbers as (row, column), from UTF-8 text that may be gzipped.

    Columns are set apart by semicolons, tabs, commas or spaces. Lines of words above the numbers, comments, and empty
    rows are passed over. Commas that do not set columns apart are decimal commas.
    """
    name = repr(os.fspath(path))
    text = _read_text(path, name).splitlines()
    lines = [(number, _COMMENT.sub("", line).rstrip()) for number, line in enumerate(text, 1)]
    lines = [(number, line) for number, line in lines if line.strip(';,"\t ')]
    separator = _separator(lines[-1][1].strip()) if lines else None
    rows = [(number, _cells(line, separator)) for number, line in lines]
    while rows and not _is_data(rows[0][1], len(rows[-1][1])):
        del rows[0]
    if not rows:
        raise ValueError(f"{name} holds no table of numbers.")
    while all(cells[:1] == [""] for _, cells in rows):
        rows = [(number, cells[1:]) for number, cells in rows]
    first_line, first_row = rows[0]
    if len(first_row) > 1 and first_row == list(map(str, range(len(first_row)))):
        raise ValueError(
            f"Line {first_line} of {name} counts 0, 1, ..., so it may be a header. Delete it if so; if it is data, "
            "write 0.0 for its 0."
        )
    header = next((line for line in reversed(text[: first_line - 1]) if line.strip(';,"\t ')), "")
    has_decimal_commas = _has_decimal_commas([cell for _, cells in rows for cell in cells], name)
    table = np.empty((len(rows), len(rows[0][1])))
    for values, (number, cells) in zip(table, rows, strict=True):
        if len(cells) != len(values):
            raise ValueError(
                f"Line {number} of {name} has {len(cells)} columns, but line {rows[0][0]} has {len(values)}."
            )
        try:
            values[:] = [cell.replace(",", ".") for cell in cells] if has_decimal_commas else cells
        except ValueError as error:
            raise ValueError(f"Line {number} of {name} holds something that is no number: {error}") from error
    return re.findall(r"[^\W\d_]+", header), table


def _has_decimal_commas(cells: list[str], name: str) -> bool:
    with_commas = [cell for cell in cells if "," in cell]
    if with_commas and (all(map(_MAYBE_THOUSANDS.fullmatch, with_commas)) or any("." in cell for cell in cells)):
        raise ValueError(
            f"{name} has numbers such as {with_commas[0]}, whose comma may mark thousands or decimals. Save it with "
            "decimal points and no thousands separators."
        )
    return bool(with_commas)


def _read_text(path: PathLike, name: str) -> str:
    require_memory(12 * Path(path).stat().st_size, f"Reading {name} as text")
    try:
        with (gzip.open if Path(path).suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = bytearray()
            while (piece := file.read(2**24)) and len(content) <= MOST_BYTES:
                content += piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is damaged, or is not gzipped: {error}") from error
    if len(content) > MOST_BYTES:
        raise ValueError(
            f"{name} holds over {MOST_BYTES / 2**30:g} GiB of text, which is the limit. Use a binary format."
        )
    require_memory(12 * len(content), f"Reading {name} as text")
    if b"\0" in content:
        raise ValueError(
            f"{name} is not UTF-8 text. If it is a table, save it as UTF-8; if gzipped, end its name in .gz."
        )
    # Only headers hold anything but ASCII, so their encoding does not matter.
    return content.decode("utf-8-sig", errors="replace").replace("\N{MINUS SIGN}", "-")


def _separator(line: str) -> str | None:
    """From a line of numbers. None stands for any white space."""
    bare = re.sub(r'"[^"]*"', "0", line)
    for mark in ";|\t":
        if mark in bare:
            return mark
    words = bare.split()
    has_decimal_commas = len(words) > 1 and not any(word.startswith(",") or word.endswith(",") for word in words)
    return "," if "," in bare and not has_decimal_commas else None


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in line.split()]
    return [
        cell.strip() for cell in next(csv.reader([line.rstrip(separator)], delimiter=separator, skipinitialspace=True))
    ]


def _is_data(cells: list[str], width: int) -> bool:
    """Generous, so that a slip in the first row is reported rather than taken for a title."""
    numbers = [bool(_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell)) for cell in cells]
    return 2 * sum(numbers) > sum(map(bool, cells)) or (len(cells) == width and any(numbers))
