"""Decimal marks and marks between thousands, which differ from country to country."""

import re

from neuralhelm.io.files import option

_BOTH_MARKS = re.compile(r"\d(?:,\d{3}(\.)|\.\d{3}(,))\d")
_HUNDREDS_WITHOUT_POINT = r"(?<![\d.])\d{3}(?![\d.])"


def grouped(marks: str) -> re.Pattern[str]:
    """Matches the whole part of a number in which one of `marks` could set thousands apart."""
    return re.compile(rf"(?<![\d.,])[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+(?![\d{marks}])")


def without_groups(text: str, marks: str) -> str:
    return grouped(marks).sub(lambda number: re.sub(r"\D", "", number[0]), text)


def decimal_mark(rows: list[str], *, count: int, separator: str | None, has_commas: bool, name: str) -> str:
    """The decimal mark of `count` numbers, unless they have two readings.

    `separator` is the one between the columns, and `has_commas` says whether any number holds a comma.
    """
    if not has_commas:
        if example := _doubtful_point(rows, count, separator):
            raise _ambiguous(name, example, "point")
        return "."
    if both := next(filter(None, map(_BOTH_MARKS.search, rows)), None):
        return both[1] or both[2]
    thousands = grouped(",")
    if any("." in row for row in rows) or not any("," in thousands.sub("", row) for row in rows):
        raise _ambiguous(name, _first(r"[\d.]*,[\d,]*", rows), "comma")
    return ","


def _doubtful_point(rows: list[str], count: int, separator: str | None) -> str | None:
    """A number such as 2.100, if every point could mark thousands and something suggests that it does.

    Semicolons do, as spreadsheets write them where the decimal mark is a comma. So do numbers with no point, as a
    program that writes three decimals writes them throughout. Between commas, small whole numbers are no such sign.
    """
    points = sum(row.count(".") for row in rows)
    if not points or (separator != ";" and points == count):
        return None
    thousands = grouped(".")
    if any(re.search(r"\.|\d{4}|[eEdD]", thousands.sub("", row)) for row in rows):
        return None
    if separator == "," and not _first(_HUNDREDS_WITHOUT_POINT, rows):
        return None
    return _first(thousands.pattern, rows)


def _first(pattern: str, rows: list[str]) -> str:
    return next((match[0] for row in rows if (match := re.search(pattern, row))), "")


def _ambiguous(name: str, example: str, mark: str) -> ValueError:
    return ValueError(
        f"{name} has numbers such as {example}, whose {mark} may mark thousands or decimals. Give its decimal mark, "
        f"'.' or ',', with {option('decimal')}."
    )
