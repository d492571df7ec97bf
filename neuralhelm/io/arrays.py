"""Arrays and matrices from a file of any format."""

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from neuralhelm.io.contents import Entries, Entry, choose
from neuralhelm.io.files import File, ending_of, format_by_ending, naming_damage, opened, option
from neuralhelm.io.grids import read_grid
from neuralhelm.io.hdf5 import list_hdf5
from neuralhelm.io.matlab import list_mat
from neuralhelm.io.matrix_market import list_matrix_market
from neuralhelm.io.numpy_files import list_npy, list_npz
from neuralhelm.io.raw import read_raw
from neuralhelm.io.segy import read_segy
from neuralhelm.support.files import PathLike
from neuralhelm.support.inputs import require_count
from neuralhelm.support.memory import require_memory

_LOG = logging.getLogger(__name__)
_LISTERS: dict[str, Callable[[File, contextlib.ExitStack], Entries]] = {
    "npy": list_npy,
    "npz": list_npz,
    "mat": list_mat,
    "hdf5": list_hdf5,
    "mtx": list_matrix_market,
}


@dataclass(frozen=True)
class ReadingOptions:
    """What the user says about a file that does not say it itself."""

    shape: Sequence[int] | None = None
    dtype: DTypeLike | None = None
    order: str | None = None
    decimal: str | None = None
    labels: str | None = None

    def format_for(self, path: PathLike, format: str | None) -> str | None:
        """Raw binary goes by many endings. One is .dat, which is text unless a type is stated."""
        by_ending, has_type = format_by_ending(path), self.dtype is not None
        is_raw = (has_type or self.shape is not None) if by_ending is None else has_type and ending_of(path) == ".dat"
        return format or ("raw" if is_raw else by_ending)


@dataclass(frozen=True)
class Chosen:
    """One of the arrays in an open file."""

    file: File
    entries: Entries
    name: str

    @property
    def entry(self) -> Entry:
        return self.entries[self.name]

    def read(self) -> Any:
        """Sparse if it is stored so, and mapped from the disk if it can be."""
        shape = self.entry.shape or ()
        if not self.entry.is_sparse and self.file.format not in ("npy", "raw", "text"):
            require_memory(16 * math.prod(shape), f"Reading an array of shape {shape} from {self.file}")
        with naming_damage(self.file):
            values = self.entry.read()
            if sp.issparse(values) and values.format in ("csr", "csc", "bsr"):
                values.check_format(full_check=True)
        return values

    def read_dense(self) -> np.ndarray:
        if sp.issparse(values := self.read()):
            require_memory(16 * math.prod(values.shape), f"Making {self.file} dense")
            return values.toarray()
        # An unpacked copy is about to be deleted.
        return np.array(values) if isinstance(values, np.memmap) and self.file.unpacked != self.file.path else values


@contextlib.contextmanager
def choosing(
    path: PathLike,
    name: str | None,
    format: str | None,
    layout: ReadingOptions,
    suits: Callable[[Entry], bool],
    *,
    is_model: bool = False,
) -> Iterator[Chosen]:
    shape = None if layout.shape is None else tuple(require_count(side, "shape") for side in np.ravel(layout.shape))
    with opened(path, layout.format_for(path, format)) as file, contextlib.ExitStack() as resources:
        if file.format != "raw" and (layout.dtype is not None or layout.order is not None):
            raise ValueError(
                f"{option('dtype')} and {option('order')} are for raw binary, but {file} is {file.format}."
            )
        entries: Entries
        if file.format == "text":
            entries = {"": read_grid(file, decimal=layout.decimal, labels=layout.labels, is_model=is_model)}
        elif file.format == "raw":
            entries = {"": read_raw(file, shape, layout.dtype, layout.order)}
        else:
            with naming_damage(file):
                if file.format == "segy":
                    entries = {"": read_segy(file, resources, shape, is_model=is_model)}
                else:
                    entries = _LISTERS[file.format](file, resources)
        chosen = Chosen(file, entries, choose(file, entries, name, suits, is_model=is_model))
        if name is None and chosen.name:
            _LOG.info("Took %s, of shape %s, from %s.", chosen.name, chosen.entry.shape, file)
        if shape not in (None, chosen.entry.shape):
            raise ValueError(f"{file} holds an array of shape {chosen.entry.shape}, but {option('shape')} is {shape}.")
        yield chosen


def read_array(
    path: PathLike,
    *,
    name: str | None = None,
    ndim: int | Collection[int] | None = None,
    format: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    decimal: str | None = None,
    labels: str | None = None,
) -> np.ndarray:
    """Read an array, such as data or right-hand sides, in the shape in which it was saved.

    Parameters
    ----------
    path : file
    ndim : int or collection of int, optional
        In a file of several arrays, take the only one that has this many axes longer than one.
    name, format, shape, dtype, order, decimal, labels
        As for `read_model`.

    Returns
    -------
    ndarray
        With NaN where the file marks a value as missing. A .npy or raw file gives a read-only memory map.
    """
    counts = [ndim] if isinstance(ndim, int) else ndim

    def suits(entry: Entry) -> bool:
        # A sparse vector may be a right-hand side, but a sparse square is the matrix.
        is_matrix = entry.is_sparse and _is_square(entry)
        return not is_matrix and (counts is None or entry.long_axes in counts)

    with choosing(path, name, format, ReadingOptions(shape, dtype, order, decimal, labels), suits) as chosen:
        return chosen.read_dense()


def read_matrix(
    path: PathLike,
    *,
    name: str | None = None,
    format: str | None = None,
    decimal: str | None = None,
    labels: str | None = None,
) -> sp.csr_array:
    """Read a matrix, which may be stored as sparse or as dense.

    Parameters
    ----------
    path : file
    name : str, optional
        In a file of several arrays, the only square one is taken by default.
    format, decimal, labels
        As for `read_model`.

    Returns
    -------
    csr_array
        An entry that is listed more than once is summed.
    """
    with choosing(path, name, format, ReadingOptions(decimal=decimal, labels=labels), _is_square) as chosen:
        if len(shape := chosen.entry.shape or ()) != 2:
            raise ValueError(f"{chosen.file} must hold a matrix; got an array of shape {shape}.")
        require_memory(8 * max(shape), f"The matrix in {chosen.file}")
        values = chosen.read()
        if not sp.issparse(values):
            # SciPy has no half precision, and no foreign byte order.
            values = np.asarray(values, np.result_type(values.dtype.newbyteorder("="), np.float32))
        return sp.csr_array(values)


def _is_square(entry: Entry) -> bool:
    return entry.long_axes == 2 and entry.shape is not None and entry.shape == (entry.shape[0],) * 2
