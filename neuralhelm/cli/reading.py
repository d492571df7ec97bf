"""Arrays and matrices from users' files, each kind read by its own ecosystem's library."""

import contextlib
import importlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp

from neuralhelm.datasets.tables import read_headed_table, read_table
from neuralhelm.linalg.memory import require_memory

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".asc", ".exp")
_ANTENNA = "(s|r|g|src|rec|rcv|source|receiver|shot|group|pos)?"
_ACROSS = re.compile(f"{_ANTENNA}x{_ANTENNA}|offset|distance", re.IGNORECASE)
_DOWN = re.compile(f"{_ANTENNA}([yz]|depth){_ANTENNA}", re.IGNORECASE)
_INLINE, _CROSSLINE = 189, 193
_MATLAB_WORDS = ("char", "cell", "struct", "object", "function")


class Input(NamedTuple):
    """A file and, from ``FILE:NAME``, one of the arrays in it."""

    path: Path
    name: str | None

    @classmethod
    def parse(cls, text: str) -> "Input":
        file, _, name = text.rpartition(":")
        return cls(Path(file), name) if not Path(text).exists() and Path(file).is_file() else cls(Path(text), None)

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def __str__(self) -> str:
        return repr(str(self.path))


class _UnsuitableError(ValueError):
    """A file that is whole, but of no use here."""


class _Entry(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], Any]
    is_sparse: bool = False


Entries = Mapping[str, _Entry]


def read_array(source: Input, *, axes: tuple[int, ...] | None = None) -> np.ndarray:
    """Of several arrays in a file, the only one with that many `axes` longer than one is taken."""
    values = _read(source, lambda entry: not entry.is_sparse and (axes is None or _long_axes(entry) in axes))
    if sp.issparse(values):
        require_memory(16 * math.prod(values.shape), f"Making {source} dense")
        return values.toarray()
    return values


def read_matrix(source: Input) -> sp.csr_array:
    values = _read(source, lambda entry: len(entry.shape) == 2 and entry.shape[0] == entry.shape[1] > 1)
    with _naming_damage(source):
        if sp.issparse(values) and values.format in ("csr", "csc", "bsr"):
            values.check_format(full_check=True)
        require_memory(8 * max(values.shape, default=0), f"The matrix in {source}")
        return sp.csr_array(values)


def read_model(source: Input) -> np.ndarray:
    """A grid of values, (z, x)."""
    values = read_array(source, axes=(2,))
    values = values.squeeze() if values.ndim > 2 else values
    if source.suffix in TEXT_SUFFIXES and values.shape[1] == 3 and len(values) > 3:
        counts = [len(np.unique(column)) for column in values.T[:2]]
        if min(counts) > 1 and math.prod(counts) == len(values):
            raise ValueError(
                f"{source} seems to list two coordinates and a value on each line. Save the values alone, with a line "
                "for each depth."
            )
    return values


def read_positions(source: Input) -> np.ndarray:
    """(z, x) pairs. A table whose header names x first is turned round."""
    if source.suffix not in TEXT_SUFFIXES or source.name:
        return read_array(source)
    words, table = read_headed_table(source.path)
    named = [(bool(_ACROSS.fullmatch(word)), bool(_DOWN.fullmatch(word))) for word in words]
    first_is_across = next((across for across, down in named if across or down), False)
    if first_is_across and not any(down for _, down in named):
        raise ValueError(f"The header of {source} names x but no depth. Head the columns z, x or x, z.")
    return table[:, ::-1] if first_is_across else table


def _long_axes(entry: _Entry) -> int:
    return sum(length > 1 for length in entry.shape)


def _read(source: Input, suits: Callable[[_Entry], bool]) -> Any:
    if not source.path.is_file():
        raise FileNotFoundError(f"There is no file {source}.")
    if source.suffix in TEXT_SUFFIXES:
        return _choose(source, {"": _Entry((), partial(read_table, source.path))}, suits).read()
    if source.suffix not in _LISTERS:
        raise ValueError(f"{source} must end in one of {', '.join([*_LISTERS, *TEXT_SUFFIXES])}, to show its format.")
    with contextlib.ExitStack() as files:
        with _naming_damage(source):
            entries = _LISTERS[source.suffix](source.path, files)
        entry = _choose(source, entries, suits)
        if not entry.is_sparse and source.suffix != ".npy":
            require_memory(16 * math.prod(entry.shape), f"Reading an array of shape {entry.shape} from {source}")
        with _naming_damage(source):
            return entry.read()


def _choose(source: Input, entries: Entries, suits: Callable[[_Entry], bool]) -> _Entry:
    if source.name is None:
        names = list(entries) if len(entries) == 1 else [name for name, entry in entries.items() if suits(entry)]
    else:
        names = [name for name in entries if name == source.name.strip("/")]
    if len(names) == 1:
        return entries[names[0]]
    if not entries:
        raise ValueError(f"{source} holds no array of numbers.")
    listing = ", ".join(f"{name} {entry.shape}" for name, entry in entries.items() if name)
    if not listing:
        raise ValueError(f"{source} holds one array with no name; leave out :{source.name}.")
    problem = "is ambiguous" if names else "has no such array" if source.name else "has no array of the right shape"
    raise ValueError(f"{source} {problem}. It holds {listing}. Choose one as {source.path}:NAME.")


@contextlib.contextmanager
def _naming_damage(source: Input) -> Iterator[None]:
    """These libraries raise many kinds of error on a damaged file."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError, _UnsuitableError):
        raise
    except Exception as error:
        raise ValueError(f"{source} is damaged, or is not a {source.suffix} file: {error}") from error


def _optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This file needs {module}. Install it, or neuralhelm with the extra [{extra}].") from error


def _list_npy(path: Path, files: contextlib.ExitStack) -> Entries:
    array = np.lib.format.open_memmap(path, "r")
    return {"": _Entry(array.shape, lambda: array)}


def _list_npz(path: Path, files: contextlib.ExitStack) -> Entries:
    archive = files.enter_context(np.lib.npyio.NpzFile(files.enter_context(path.open("rb"))))
    if {"format", "shape", "data"} <= set(archive):
        return {"": _Entry(tuple(archive["shape"].tolist()), partial(sp.load_npz, path), is_sparse=True)}
    entries = {}
    assert archive.zip
    for name in archive:
        with archive.zip.open(f"{name}.npy") as member:
            is_first_version = np.lib.format.read_magic(member) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read_header(member)
        if dtype.kind in "biufc":
            entries[name] = _Entry(shape, partial(archive.__getitem__, name))
    return entries


def _list_mat(path: Path, files: contextlib.ExitStack) -> Entries:
    file = files.enter_context(path.open("rb"))
    if scipy.io.matlab.matfile_version(file)[0] == 2:
        return _list_hdf5(path, files)

    def read(name: str) -> Any:
        return scipy.io.loadmat(path, variable_names=[name], spmatrix=False)[name]

    return {
        name: _Entry(shape, partial(read, name), kind == "sparse")
        for name, shape, kind in scipy.io.whosmat(file)
        if kind not in _MATLAB_WORDS
    }


def _list_hdf5(path: Path, files: contextlib.ExitStack) -> Entries:
    """MATLAB's version 7.3 is HDF5 with the axes reversed, and with a sparse matrix as a group of its columns."""
    h5py, entries = _optional("h5py", "hdf5"), {}

    def values(dataset: Any) -> np.ndarray:
        array = np.asarray(dataset[()])
        return array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array

    def add(name: str, item: Any) -> None:
        if "MATLAB_sparse" in item.attrs:
            shape: tuple[int, ...] = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
            entries[name] = _Entry(
                shape, lambda: sp.csc_array((values(item["data"]), item["ir"][()], item["jc"][()]), shape), True
            )
        elif isinstance(item, h5py.Dataset) and "MATLAB_sparse" not in item.parent.attrs and not name.startswith("#"):
            kind = item.attrs.get("MATLAB_class")
            if (item.dtype.kind in "biufc" or item.dtype.names == ("real", "imag")) and kind != b"char":
                shape = item.shape or ()
                entries[name] = (
                    _Entry(shape[::-1], lambda: values(item).T) if kind else _Entry(shape, lambda: values(item))
                )

    files.enter_context(h5py.File(path, "r")).visititems(add)
    return entries


def _list_segy(path: Path, files: contextlib.ExitStack) -> Entries:
    """Each trace is a column. The sample format, a small number, shows the byte order."""
    with path.open("rb") as header:
        order = "little" if header.read(3226)[3224] else "big"
    file = files.enter_context(_optional("segyio", "segy").open(str(path), ignore_geometry=True, endian=order))
    lines = (np.unique(file.attributes(field)[:]) for field in (_INLINE, _CROSSLINE))
    if min(counts := [len(numbers) for numbers in lines]) > 1 and math.prod(counts) == file.tracecount:
        raise _UnsuitableError(f"{str(path)!r} is a volume of {counts[0]} x {counts[1]} traces. Save one line of it.")
    return {"": _Entry((len(file.samples), file.tracecount), lambda: file.trace.raw[:].T)}


def _list_matrix_market(path: Path, files: contextlib.ExitStack) -> Entries:
    rows, columns, count, layout, field, _ = scipy.io.mminfo(path)
    if field == "pattern":
        raise _UnsuitableError(f"{str(path)!r} holds only the pattern of a matrix, with no values.")
    require_memory(64 * count, f"Reading {count} entries")
    return {"": _Entry((rows, columns), partial(scipy.io.mmread, path, spmatrix=False), layout == "coordinate")}


_LISTERS: dict[str, Callable[[Path, contextlib.ExitStack], Entries]] = {
    ".npy": _list_npy,
    ".npz": _list_npz,
    ".mat": _list_mat,
    ".h5": _list_hdf5,
    ".hdf5": _list_hdf5,
    ".sgy": _list_segy,
    ".segy": _list_segy,
    ".mtx": _list_matrix_market,
}
