"""Text as a table: which lines are rows, and where their cells end. NumPy then parses the numbers."""

import csv
import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neuralhelm.io.files import File, require_text
from neuralhelm.io.names import is_unit
from neuralhelm.io.numerals import decimal_mark, grouped, without_groups
from neuralhelm.support.inputs import require_choice
from neuralhelm.support.memory import require_memory

COMMENT_MARKS = "#%!"
# What a spreadsheet shows for a number that it lacks or has no room for, in any language.
_ERROR = r"#(##+|NV|\w/\w|\W?[^\W\d][\w/]*[!?])"
MISSING = re.compile(rf"{_ERROR}|N/?A|NULL|None|[+-]?(nan|inf)", re.IGNORECASE)
_ERROR_CELL = rf'({_ERROR}|#[A-Z]{{2,}}(?=[;,|\t]))"?( *[;,|\t]| +[\d#+-]|\s*$)'
_COMMENT = re.compile(rf'^\s*#+\s*$|(^\s*"?|(?<=[\d.,;"])\s+)(?!{_ERROR_CELL})[{COMMENT_MARKS}].*')
NOT_DATA = "If that line is not data, start it with # and a space."
_NOT_A_NUMBER = re.compile(r"\b(\d{4}-\d\d-\d\d\S*|\d\d?([./-])\d\d?\2\d{4}|\d\d?:\d\d(:\d\d)?|[123]-?[dD]\b(?![+-]))")
# With a sign, a unit or a slip of the finger.
_NEARLY_A_NUMBER = re.compile(r"\W{0,2}\d[\d.,' ]*([ed][+-]?\d+)?\s*\S{0,5}", re.IGNORECASE)
_RULE = re.compile(r"[\s|+:]*([-=_]{3,}[\s|+:]*)+")
_NUMBER_IN_TEXT = re.compile(r"(?<![\w.])\d")
_SPACES_IN_NUMBERS = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
# Stands between cells once their quotes are gone.
_UNQUOTED = "\x01"
# A line of these alone is an empty row, or the fence of a table that was copied from Markdown.
_BLANK = ';,|"`\t '
_LINES_SAMPLED = 9
_BYTES_PER_CHARACTER, _BYTES_PER_LINE = 6, 250


@dataclass(frozen=True)
class Table:
    """Rows of text, the line of the file that each is on, and the titles and comments above them.

    `separator` is the file's, with None for any white space. `between` is what stands between the cells of `rows`.
    `marked` has, by number, the lines that start with a comment mark and no space.
    """

    name: str
    headings: list[str]
    rows: list[str]
    lines: list[int]
    separator: str | None
    between: str | None
    decimal: str | None
    margin: int = 0
    marked: dict[int, str] = dataclasses.field(default_factory=dict)

    @property
    def width(self) -> int:
        return len(self.cells(-1))

    def cells(self, index: int) -> list[str]:
        return [cell.strip() for cell in self.rows[index].split(self.between)]

    def names_in(self, heading: str) -> list[str]:
        """The cells of a heading, lined up with the columns if it is their header."""
        names = split(heading.lstrip(f"{COMMENT_MARKS} "), self.separator)
        while names and not names[-1]:
            names.pop()
        return names if any(names[: self.margin]) else names[self.margin :]

    def without_first_row(self) -> "Table":
        if len(self.rows) == 1:
            raise ValueError(f"{self.name} holds no table of numbers below line {self.lines[0]}.")
        return dataclasses.replace(self, rows=self.rows[1:], lines=self.lines[1:])

    def split_first_column(self) -> tuple["Table", "Table"]:
        self.require_equal_rows()
        self._refuse_marked_names()
        if self.width == 1:
            raise ValueError(f"{self.name} holds no numbers beside its first column.")
        first, rest = zip(*(row.split(self.between, 1) for row in self.rows), strict=True)
        return dataclasses.replace(self, rows=list(first)), dataclasses.replace(self, rows=list(rest))

    def take(self, columns: Sequence[int]) -> "Table":
        self.require_equal_rows()
        if 0 not in columns:
            self._refuse_marked_names()
        if list(columns) == list(range(self.width)):
            return self
        cells, between = (row.split(self.between) for row in self.rows), self.between or " "
        return dataclasses.replace(self, rows=[between.join([row[column] for column in columns]) for row in cells])

    def require_equal_rows(self) -> None:
        widths = [row.count(self.between) + 1 if self.between else len(row.split()) for row in self.rows]
        if len(set(widths)) > 1:
            usual = Counter(widths).most_common(1)[0][0]
            odd = next(index for index, width in enumerate(widths) if width != usual)
            raise ValueError(
                f"Line {self.lines[odd]} of {self.name} has {widths[odd]} columns, but line "
                f"{self.lines[widths.index(usual)]} has {usual}.{self._advice(odd)}"
            )

    def numbers(self, advice_on_names: str = "") -> np.ndarray:
        """Every cell, as (row, column). The advice is for a column that holds names."""
        rows = self._in_plain_notation()
        try:
            return self._parse(rows)
        except ValueError:
            self.require_equal_rows()
        # Halving finds the first bad row for the price of one more reading.
        low, high = 0, len(rows)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._parses(rows[low:middle]) else (low, middle)
        column = next(index for index, cell in enumerate(rows[low].split(self.between)) if not self._parses([cell]))
        cell, advice = self.cells(low)[column], self._advice(low)
        if cell and not any(is_numeric(self.cells(row)[column]) for row in range(len(rows))):
            advice = f" {advice_on_names}".rstrip()
        raise ValueError(
            f"Line {self.lines[low]} of {self.name} holds {repr(cell[:40]) if cell else 'an empty cell'}, which is no "
            f"number.{advice}"
        )

    def _advice(self, index: int) -> str:
        return f" {NOT_DATA}" if index in (0, len(self.rows) - 1) else ""

    def _refuse_marked_names(self) -> None:
        """In a column of names, #2 may be a name."""
        for number, line in self.marked.items():
            cells = split(line, self.separator)[self.margin :]
            if len(cells) >= self.width and sum(map(is_numeric, cells[1:])) >= sum(map(is_numeric, self.cells(-1)[1:])):
                raise ValueError(
                    f"Line {number} of {self.name} starts with {cells[0][:40]!r}, so it may be a comment or a row. To "
                    "keep it, delete the mark. To leave it out, put a space after the mark."
                )

    def _parse(self, rows: list[str]) -> np.ndarray:
        # NumPy would pass over an empty row.
        if not all(row and not row.isspace() for row in rows):
            raise ValueError("A cell is empty.")
        return np.loadtxt(rows, delimiter=self.between, comments=None, ndmin=2)

    def _parses(self, rows: list[str]) -> bool:
        try:
            self._parse(rows)
        except ValueError:
            return False
        return True

    def _in_plain_notation(self) -> list[str]:
        rows, has_commas = self.rows, self.between != "," and any("," in row for row in self.rows)
        mark = self.decimal or decimal_mark(
            rows, count=len(rows) * self.width, separator=self.separator, has_commas=has_commas, name=self.name
        )
        if mark == ",":
            # A point that marks no thousands is spoilt, so that its cell is reported.
            rows = [without_groups(row, ".").replace(".", "?") if "." in row else row for row in rows]
            rows = [row.replace(",", ".") for row in rows] if has_commas else rows
        elif has_commas:
            rows = [without_groups(row, ",") for row in rows]
        # Fortran writes D for the exponent in double precision.
        return [row.replace("D", "e").replace("d", "e") for row in rows]


def read_text(file: File) -> str:
    require_memory(_BYTES_PER_CHARACTER * file.unpacked.stat().st_size, f"Reading {file} as text")
    with file.open_text() as stream:
        text = stream.read()
    require_text(text, file)
    require_memory(_BYTES_PER_LINE * text.count("\n"), f"Reading {file} as text")
    return text.replace("\N{MINUS SIGN}", "-")


def split_table(text: str, name: str, *, decimal: str | None = None, least_columns: int = 1) -> Table:
    """Only comments, empty rows, and lines above the table that cannot be taken for its rows are left out."""
    if decimal is not None:
        require_choice(decimal, "decimal", (".", ","))
    written = text.split("\n")
    has_comments = any(mark in text for mark in COMMENT_MARKS)
    bare = [_without_comment(line) for line in written] if has_comments else written
    lines = [number for number, line in enumerate(bare, 1) if line.strip(_BLANK).strip()]
    rows = [bare[number - 1] for number in lines]
    sample = _sample(rows)
    if not sample:
        raise ValueError(f"{name} holds no table of numbers{', outside its comments' * has_comments}.")
    separator = next((mark for mark, _ in Counter(map(_separator, sample)).most_common() if mark), None)
    if separator == decimal and least_columns == 1 and all(row.count(",") <= 1 for row in sample):
        separator = None
    start = _first_row(rows, separator, next(row for row in sample if _separator(row) == separator or not separator))
    headings = [line for line in written[: lines[start] - 1] if line.strip(_BLANK) and not _RULE.fullmatch(line)]
    rows, between = rows[start:], separator
    if not text.isascii():
        if separator is None and (found := next(filter(None, map(grouped(_SPACES_IN_NUMBERS).search, rows)), None)):
            raise ValueError(f"{name} holds {found[0]!r}, which may be one number or several. Use ; between columns.")
        rows = [without_groups(row, _SPACES_IN_NUMBERS) for row in rows]
    if any('"' in row for row in rows):
        rows, between = [_UNQUOTED.join(split(row, separator)) for row in rows], _UNQUOTED
    marked = {number: line for number, line in enumerate(written, 1) if re.match(rf'\s*"?[{COMMENT_MARKS}]\S', line)}
    table = Table(name, headings, rows, lines[start:], separator, between, decimal, marked=marked)
    return _without_count(_without_margins(table, between) if between else table)


def split(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    line = line if separator else line.replace("\t", " ").strip()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))]
    except csv.Error:
        return [line]


def may_count_the_rest(table: Table) -> bool:
    """Whether the first row could be the size of the table under it, although it is as wide as the others."""
    first, below = table.cells(0), len(table.rows) - 1
    if not below or len(first) != table.width or not all(map(str.isdigit, first)):
        return False
    # Positions along a line or down a well share a coordinate with the next.
    is_count = below > 1 and first[0] == str(below) and not any(map(str.__eq__, first, table.cells(1)))
    return is_count or sorted(first) == sorted([str(below), str(table.width)])


def is_numeric(cell: str) -> bool:
    """Generous, so that a slip in the first row is reported rather than taken for a title."""
    return bool(MISSING.fullmatch(cell) or _NEARLY_A_NUMBER.fullmatch(_NOT_A_NUMBER.sub("_", cell[:60])))


def is_comment(line: str) -> bool:
    return not _without_comment(line).strip()


def _without_comment(line: str) -> str:
    return _COMMENT.sub("", line) if "#" in line or "%" in line or "!" in line else line


def _sample(rows: list[str]) -> list[str]:
    """The last few rows with digits, and if possible only those without words."""
    with_digits = [row for row in reversed(rows[-_LINES_SAMPLED:]) if re.search(r"\d", row)]
    return [row for row in with_digits if not re.search(r"[^\W\d_]{3}", row)] or with_digits


def _separator(row: str) -> str | None:
    bare = re.sub(r",\s+", ", ", re.sub(r'"[^"]*"', "0", row)).strip()
    if mark := next((mark for mark in ";|\t" if mark in bare), None):
        return mark
    words = bare.split()
    has_decimal_commas = len(words) > 1 and all(
        re.fullmatch(r"[+-]?\d[\d.]*,\d[\d.]*([eEdD][+-]?\d+)?", word) for word in words if "," in word
    )
    return "," if "," in bare and not has_decimal_commas else None


def _first_row(rows: list[str], separator: str | None, typical: str) -> int:
    """The first line that is plainly data or, right above that, the first of those that resemble a `typical` row."""

    def filled(row: str) -> list[str]:
        return [cell for cell in split(row, separator) if cell]

    usual = filled(typical)
    width, count = len(usual), sum(map(is_numeric, usual))

    def is_data(row: str) -> bool:
        numeric = list(map(is_numeric, filled(row)))
        return 2 * sum(numeric) > len(numeric) or sum(numeric[:width]) >= max(2, count)

    def resembles_data(row: str) -> bool:
        cells = filled(row)
        is_as_wide = len(cells) == width or len(split(row, separator)) == len(split(typical, separator))
        if is_as_wide and any(map(is_numeric, cells)):
            return True
        in_place_of_numbers = [cell for cell, other in zip(cells, usual, strict=False) if is_numeric(other)]
        if len(cells) == width and _are_placeholders(in_place_of_numbers) and not _RULE.fullmatch(row):
            return True
        numbers = len(_NUMBER_IN_TEXT.findall(_NOT_A_NUMBER.sub("", row)))
        return numbers >= max(2, count) and not (len(cells) == width and are_numbered(cells))

    start = next((index for index, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    while start and filled(rows[start - 1]) and resembles_data(rows[start - 1]):
        start -= 1
    return start


def are_numbered(names: list[str]) -> bool:
    """Whether they differ only in their numbers, as V1 and V2 do."""
    return names[0][:1].isalpha() and len({re.sub(r"-?\d[\d.]*", "0", name) for name in names}) == 1


def _are_placeholders(cells: list[str]) -> bool:
    """Signs alone, such as - or ****, or one word throughout, such as TBD. Names would differ from each other."""
    return not re.search(r"\w", "".join(cells)) or (len(cells) > 1 == len(set(cells)) and not is_unit(cells[0]))


def _without_margins(table: Table, between: str) -> Table:
    """Empty columns on either side go, unless a header names them."""
    rows = [row.strip(" ") for row in table.rows]
    header = split(table.headings[-1], table.separator) if table.headings else []
    is_headed = len(header) == rows[-1].count(between) + 1
    margin = 0
    while all(row.startswith(between) for row in rows) and not (is_headed and header[margin]):
        rows, margin = [row[1:] for row in rows], margin + 1
    if any(row.endswith(between) for row in rows) and not (is_headed and header[-1]):
        rows = [row.rstrip(f"{between} ") for row in rows]
    return dataclasses.replace(table, rows=rows, margin=margin)


def _without_count(table: Table) -> Table:
    """A first line that cannot be a row, and gives the size of the table, is no data."""
    first, below = table.cells(0), len(table.rows) - 1
    while first and not first[-1]:
        first.pop()
    is_size = sorted(first) in ([str(below)], sorted([str(below), str(table.width)]))
    return table.without_first_row() if below and is_size and len(first) != table.width else table
