"""Matrix Market files. SciPy's parser takes what it can from a bad line, so every line is checked first."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import scipy.io
import scipy.sparse as sp

from neuralhelm.io.contents import Entries, Entry
from neuralhelm.io.files import ContentError, File, require_text
from neuralhelm.support.memory import require_memory

# With every digit as 0, the millions of lines in a file have only a few hundred forms, and each is checked once.
_TO_FORM = bytes.maketrans(b"123456789", b"0" * 9)
_INDEX, _INTEGER = r"\+?0+", r"[+-]?0+"
_REAL = r"[+-]?((0+(\.0*)?|\.0+)([ed][+-]?0+)?|inf(inity)?|nan)"
_VALUES = {
    "real": [_REAL],
    "double": [_REAL],
    "complex": [_REAL, _REAL],
    "integer": [_INTEGER],
    "unsigned-integer": [_INDEX],
}
_SYMMETRIES = ("general", "symmetric", "hermitian", "skew-symmetric")
_NEEDS_MENDING = re.compile(r"(?<![eE])\+|[dD%]")
_CHARACTERS_AT_ONCE = 2**18
_LONGEST_LINE = 2**16
_BYTES_PER_ENTRY = 64


class _Header(NamedTuple):
    layout: str
    field: str
    symmetry: str
    sizes: list[int]
    lines: int

    @property
    def banner(self) -> str:
        return f"%%MatrixMarket matrix {self.layout} {self.field} {self.symmetry}"

    @property
    def entries(self) -> int:
        rows, columns, *count = self.sizes
        if count or self.symmetry == "general":
            return count[0] if count else rows * columns
        return rows * (rows - 1) // 2 + rows * (self.symmetry != "skew-symmetric")


def list_matrix_market(file: File, resources: contextlib.ExitStack) -> Entries:
    stream = resources.enter_context(file.open_text())
    header = _read_header(stream, file)
    rows, columns, *count = header.sizes
    require_memory(_BYTES_PER_ENTRY * (count[0] if count else rows * columns), f"Reading {file}")
    return {"": Entry((rows, columns), partial(_read, file, stream, header), is_sparse=bool(count))}


def _read_header(stream: TextIO, file: File) -> _Header:
    numbered = enumerate(iter(partial(stream.readline, _LONGEST_LINE), ""), 1)
    lines = ((number, line.strip()) for number, line in numbered if line.strip())
    require_text(banner := next(lines, (0, ""))[1], file)
    words = re.fullmatch(r"%%?MatrixMarket\s+matrix\s+(coordinate|array)\s+(\S+)\s+(\S+)", banner, re.IGNORECASE)
    if not words:
        raise ContentError(
            f"{file} must start with a banner such as '%%MatrixMarket matrix coordinate real general'; got "
            f"{banner[:60]!r}."
        )
    layout, field, symmetry = map(str.lower, words.groups())
    if field == "pattern":
        raise ContentError(f"{file} holds only the pattern of a matrix, with no values.")
    if field not in _VALUES:
        raise ContentError(f"The banner of {file} must say real, complex or integer; got {field!r}.")
    if symmetry not in _SYMMETRIES:
        raise ContentError(f"The banner of {file} must end in one of {', '.join(_SYMMETRIES)}; got {symmetry!r}.")
    number, line = next(((number, line) for number, line in lines if not line.startswith("%")), (0, ""))
    sizes = line.partition("%")[0].split()
    if len(sizes) != 2 + (layout == "coordinate") or not all(re.fullmatch(r"\+?[0-9]+", size) for size in sizes):
        expected = "rows, columns and entries" if layout == "coordinate" else "rows and columns"
        raise ContentError(f"{file} must give its numbers of {expected} under the banner; got {line[:60]!r}.")
    return _Header(layout, field, symmetry, list(map(int, sizes)), number)


def _read(file: File, stream: TextIO, header: _Header) -> Any:
    start = stream.tell()
    forms = _checked_forms(file, stream, header)
    with file.unpacked.open("rb") as written:
        opening = [written.readline(_LONGEST_LINE) for _ in range(header.lines)]
    is_plain = (
        opening[0].split() == header.banner.encode().split()
        and opening[0].startswith(b"%")
        and all(line.startswith(b"%") for line in opening[:-1])
        and re.fullmatch(rb"[\d\s]+", opening[-1])
        and stream.newlines in ("\n", "\r\n")
        and not any(map(_NEEDS_MENDING.search, forms))
    )
    if is_plain:
        matrix = scipy.io.mmread(file.unpacked, spmatrix=False)
    else:
        stream.seek(start)
        matrix = _read_mended(stream, header)
    if sp.issparse(matrix) and header.symmetry != "general":
        # SciPy puts the mirror images after the file's own entries.
        rows, columns = (indices[: header.sizes[2]] for indices in matrix.coords)
        if (rows > columns).any() and (rows < columns).any() and matrix.tocsr().nnz < matrix.nnz:
            raise ContentError(
                f"The banner of {file} says {header.symmetry}, but it lists both triangles, so entries would count "
                "twice. If it lists the whole matrix, write 'general' in the banner."
            )
    return matrix


def _pieces(stream: TextIO) -> Iterator[str]:
    """Whole lines, many at a time."""
    while piece := stream.read(_CHARACTERS_AT_ONCE):
        yield piece + stream.readline(_LONGEST_LINE)


def _checked_forms(file: File, stream: TextIO, header: _Header) -> set[str]:
    numbers = [_INDEX, _INDEX] * (header.layout == "coordinate") + _VALUES[header.field]
    gap = r"[ \t]+"
    valid = re.compile(rf"[ \t]*({gap.join(numbers)}[ \t]*)?(%.*)?", re.IGNORECASE)
    seen: set[bytes] = set()
    empty: set[bytes] = set()
    line, count, last = header.lines, 0, b""
    for piece in _pieces(stream):
        forms = piece.encode().translate(_TO_FORM).split(b"\n")
        if not (last := forms[-1]):
            forms.pop()
        distinct = set(forms)
        if bad := {form for form in distinct - seen if not valid.fullmatch(form.decode())}:
            index = next(index for index, form in enumerate(forms) if form in bad)
            raise _bad_line(file, line + index + 1, piece.split("\n")[index].strip(), header, len(numbers))
        empty |= {form for form in distinct - seen if not form.partition(b"%")[0].strip()}
        seen |= distinct
        line += len(forms)
        count += len(forms) - (sum(map(empty.__contains__, forms)) if distinct & empty else 0)
    if count != header.entries:
        raise ContentError(f"{file} is damaged: it has {count} entries, but its header calls for {header.entries}.")
    texts = {form.decode() for form in seen}
    if re.fullmatch(rb"[^%]*[^%\s]", last) and not (count > 1 and _has_fixed_width(texts)):
        raise ContentError(
            f"{file} ends with no line break, so its last number may be cut short. If it is whole, add the line break."
        )
    return texts


def _has_fixed_width(forms: set[str]) -> bool:
    """Whether every line ends in a program's fixed format, in which a cut would show."""
    ends = {words[-1].lstrip("+-0").replace("-", "+") for form in forms if (words := form.partition("%")[0].split())}
    return len(ends) == 1 and bool(re.fullmatch(r"\.(0{4,}|0+[eEdD]\+00)", ends.pop()))


def _bad_line(file: File, line: int, text: str, header: _Header, count: int) -> ContentError:
    if "," in text:
        advice = "The format has decimal points and spaces, and no commas."
    elif header.field != "complex" and len(text.split()) == count + 1:
        advice = "If the values are complex, write 'complex' in the banner."
    elif "integer" in header.field and len(text.split()) == count:
        advice = "If the values are not whole numbers, write 'real' in the banner."
    else:
        advice = "The file may be damaged."
    wanted = f"{'a row, a column and ' * (header.layout == 'coordinate')}one {header.field} value"
    return ContentError(f"Line {line} of {file} must hold {wanted}; got {text[:80]!r}. {advice}")


def _read_mended(stream: TextIO, header: _Header) -> Any:
    """Through a copy without what SciPy refuses or misreads: plus signs, Fortran's exponents and late comments."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with (copy := Path(folder, "mended")).open("wb") as mended:
            mended.write(f"{header.banner}\n{' '.join(map(str, header.sizes))}\n".encode())
            for piece in itertools.chain(_pieces(stream), "\n"):
                bare = re.sub("%.*", "", piece) if "%" in piece else piece
                mended.write(bare.encode().translate(bytes.maketrans(b"dD", b"ee"), b"+"))
        return scipy.io.mmread(copy, spmatrix=False)
