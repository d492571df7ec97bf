"""What every reader needs: a file's format, its unpacked bytes, and words for what is wrong with it."""

import contextlib
import gzip
import importlib
import os
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from neuralhelm.support.files import PathLike
from neuralhelm.support.inputs import require_choice
from neuralhelm.support.memory import require_memory

ENDINGS = {
    "npy": (".npy",),
    "npz": (".npz",),
    "mat": (".mat",),
    "hdf5": (".h5", ".hdf5", ".nc"),
    "segy": (".sgy", ".segy"),
    "mtx": (".mtx",),
    "raw": (".bin", ".raw"),
    "text": (".txt", ".csv", ".tsv", ".dat", ".asc", ".exp"),
}
MOST_TEXT_BYTES = 2**31
# For one array, in the version that SciPy writes.
MOST_MAT_BYTES = 2**31
_BYTES_AT_ONCE = 2**24


class ContentError(ValueError):
    """A refusal that already names its cause."""


@dataclass(frozen=True)
class File:
    """`path` is the user's name for it. `unpacked` is where to read it, which differs if it is gzipped."""

    path: Path
    format: str
    unpacked: Path

    def __str__(self) -> str:
        return repr(str(self.path))

    def open_text(self) -> TextIO:
        # Numbers are ASCII, so a title in another encoding does no harm.
        return self.unpacked.open(encoding="utf-8-sig", errors="replace")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def option(name: str) -> str:
    """An option as Python and the command line spell it."""
    return f"{name}= ({flag(name)})"


def is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def ending_of(path: PathLike) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def format_by_ending(path: PathLike) -> str | None:
    return next((format for format, endings in ENDINGS.items() if ending_of(path) in endings), None)


def format_of(path: PathLike, format: str | None) -> str:
    if format is not None:
        require_choice(format, "format", ENDINGS)
    elif (format := format_by_ending(path)) is None:
        raise ValueError(
            f"{os.fspath(path)!r} has no ending to show its format. Name one of {', '.join(ENDINGS)} with format=, or "
            f"on the command line as FORMAT:{os.fspath(path)}."
        )
    return format


@contextlib.contextmanager
def opened(path: PathLike, format: str | None) -> Iterator[File]:
    """A gzipped file is unpacked into a temporary folder, as several of the libraries can only open a path."""
    if not (path := Path(path)).is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    file = File(path, format_of(path, format), path)
    if not is_gzipped(path):
        _require_room(file, path.stat().st_size)
        yield file
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = File(path, file.format, Path(folder, "unpacked"))
        try:
            with gzip.open(path) as packed, file.unpacked.open("wb") as unpacked:
                while piece := packed.read(_BYTES_AT_ONCE):
                    unpacked.write(piece)
                    _require_room(file, unpacked.tell())
                    require_memory(unpacked.tell(), f"Unpacking {file}")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{file} is damaged, or is not gzipped: {error}") from error
        yield file


def _require_room(file: File, size: int) -> None:
    if file.format == "text" and size > MOST_TEXT_BYTES:
        raise ValueError(
            f"{file} holds over {MOST_TEXT_BYTES / 2**30:g} GiB of text, which is the limit. Use a binary format."
        )


def require_text(text: str, file: File) -> None:
    if "\0" in text:
        raise ContentError(
            f"{file} is not UTF-8 text. If it is text, save it as UTF-8. If it is gzipped, end its name in .gz. If it "
            "is binary, name its format with format=, or on the command line as FORMAT:FILE."
        )


@contextlib.contextmanager
def naming_damage(file: File) -> Iterator[None]:
    """The libraries raise many kinds of error on a damaged file."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError, ContentError):
        raise
    except Exception as error:
        raise ValueError(f"{file} is damaged, or is not in the {file.format} format: {error}") from error


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This file needs {module}. Install it, or neuralhelm with the extra [{extra}].") from error
