"""Models of a medium, in two or three dimensions."""

import gzip
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import DTypeLike

from neuralhelm.io.arrays import ReadingOptions, choosing
from neuralhelm.io.files import MOST_MAT_BYTES, ending_of, format_of, import_extra, is_gzipped, option
from neuralhelm.io.raw import read_dtype, stored_axes
from neuralhelm.io.segy import write_segy
from neuralhelm.io.spacing import notes_beside, spacing_of
from neuralhelm.support import inputs
from neuralhelm.support.files import PathLike, replacing, require_writable
from neuralhelm.support.memory import require_memory

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model as a file gives it.

    Attributes
    ----------
    values : ndarray of shape (nz, nx) or (nz, ny, nx)
        In floating point, and in the file's own unit.
    spacing : tuple of float, or None
        (dz, dx) or (dz, dy, dx), in the file's own unit. It is None unless the file gives it for every axis.
    name : str or None
        The array's name, in a format that has names.
    """

    values: np.ndarray
    spacing: tuple[float, ...] | None
    name: str | None = None


def read_model(
    path: PathLike,
    *,
    name: str | None = None,
    format: str | None = None,
    transpose: bool = False,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    decimal: str | None = None,
    labels: str | None = None,
    fill: float | None = None,
    ignore_file_spacing: bool = False,
) -> StoredModel:
    """Read the speed, or another property, at each node of a grid.

    Most files need no option. A file that has two readings is refused, with the option that settles it.

    Parameters
    ----------
    path : file
        It may be gzipped, if its name ends in ``.gz``.
    name : str, optional
        One of several arrays in the file, such as ``"vp"`` or ``"model.vp"``. By default the only grid is taken,
        unless another array may be the speed.
    format : {"npy", "npz", "mat", "hdf5", "segy", "mtx", "raw", "text"}, optional
        By default the ending of the file's name gives it.
    transpose : bool, default=False
        Whether the file holds (x, z) or (x, y, z).
    shape : (nz, nx) or (nz, ny, nx), optional
        Needed for raw binary. For SEG-Y, it takes the traces in their stored order, whatever their headers say.
    dtype : dtype, optional
        Needed for raw binary: such as ``"float32"``, or ``">f4"`` if it is big-endian.
    order : str, optional
        Needed for raw binary: the axes from the slowest to the fastest, such as ``"xz"`` or ``"yxz"`` for one trace
        after another. NumPy's ``"C"`` and ``"F"`` will also do.
    decimal : {".", ","}, optional
        The decimal mark of a text table. The other mark may then set thousands apart.
    labels : {"none", "row", "column", "both"}, optional
        Whether the first row of numbers in a text table, or its first column, holds labels rather than values.
    fill : float, optional
        The value for nodes that are NaN, are marked as missing, or lack a trace. By default they are refused.
    ignore_file_spacing : bool, default=False
        Take the values as they stand, whatever the file's coordinates say. `spacing` is then None.

    Returns
    -------
    StoredModel

    Raises
    ------
    ValueError
        If the file is damaged or ambiguous.
    MemoryError
        If the model would not fit.
    """
    layout = ReadingOptions(shape, dtype, order, decimal, labels)
    with choosing(path, name, format, layout, lambda entry: entry.long_axes in (2, 3), is_model=True) as chosen:
        stored, notes = chosen.entry.shape or (), notes_beside(chosen)
        axes = _model_axes(stored, is_volume=len(notes.get("spacing", ())) == 3 or len(np.ravel(shape or ())) == 3)
        if len(axes) not in (2, 3) or 0 in stored:
            raise ValueError(f"{chosen.file} must hold a grid of two or three dimensions; got shape {stored}.")
        grid = chosen.read_dense().reshape([stored[axis] for axis in axes])
        grid, axes = (grid.T, axes[::-1]) if transpose else (grid, axes)
        kind = np.result_type(grid.dtype.newbyteorder("="), np.float32)
        require_memory(grid.size * (kind.itemsize + 1), f"A model of shape {grid.shape} from {chosen.file}")
        values = np.array(grid, kind, order="C", copy=None if grid.flags.writeable else True)
        if (missing := np.isnan(values)).any():
            if fill is None:
                first = tuple(map(int, np.unravel_index(missing.argmax(), missing.shape)))
                cause = "lacks traces" if chosen.file.format == "segy" else "marks values as missing"
                raise ValueError(
                    f"{chosen.file} {cause}, or holds NaN, at {missing.sum()} nodes of its grid of shape "
                    f"{values.shape}, from index {first}. Give the value to put there with {option('fill')}."
                )
            values[missing] = fill
        return StoredModel(
            values, None if ignore_file_spacing else spacing_of(chosen, notes, axes), chosen.name or None
        )


def _model_axes(shape: tuple[int, ...], *, is_volume: bool) -> list[int]:
    """Axes of length one are dropped, from the first, while there are too many."""
    spare = [axis for axis, length in enumerate(shape) if length == 1][: max(0, len(shape) - 2 - is_volume)]
    return [axis for axis in range(len(shape)) if axis not in spare]


def write_model(
    path: PathLike,
    values: inputs.Numbers,
    *,
    spacing: inputs.Numbers | None = None,
    name: str = "values",
    format: str | None = None,
    dtype: DTypeLike | None = None,
    order: str | None = None,
) -> None:
    """Write a model so that `read_model` gives it back. A file that is already there is replaced atomically.

    Parameters
    ----------
    path : file
        It is gzipped if its name ends in ``.gz``.
    values : array_like of shape (nz, nx) or (nz, ny, nx)
        SEG-Y holds them in single precision. Text holds only real numbers in two dimensions.
    spacing : float, (dz, dx) or (dz, dy, dx), optional
        The formats npz, mat, hdf5 and segy keep it. The others have no place for it.
    name : str, default="values"
        The array's name, in the formats npz, mat and hdf5.
    format : {"npy", "npz", "mat", "hdf5", "segy", "raw", "text"}, optional
        By default the ending of the file's name gives it.
    dtype, order
        Needed for raw binary, as for `read_model`.
    """
    format = format_of(path, ReadingOptions(dtype=dtype).format_for(path, format))
    require_writable(path, "path")
    grid = inputs.read_array(values, "values", allow_complex=True)
    if grid.ndim not in (2, 3) or not grid.size:
        raise ValueError(f"values must have shape (nz, nx) or (nz, ny, nx); got {grid.shape}.")
    named = {name: grid}
    if spacing is not None:
        if (steps := inputs.read_positive(spacing, "spacing")).shape not in ((), (grid.ndim,)):
            raise ValueError(f"spacing must be a number, or one for each of {grid.ndim} axes; got shape {steps.shape}.")
        named["spacing"] = np.broadcast_to(steps, grid.ndim)
    if not (name.isascii() and name.isidentifier()) or name.startswith("_") or name in ("spacing", "file"):
        raise ValueError(f"name must be a plain name such as 'vp', other than 'spacing' and 'file'; got {name!r}.")
    if (format == "raw") != (dtype is not None) or (format == "raw") != (order is not None):
        raise ValueError(f"Raw binary needs both dtype and order, and other formats take neither; got {format}.")
    if dtype is not None and order is not None:
        named[name] = _as_stored(grid, read_dtype(dtype), order)
    with replacing(path) as file:
        if not is_gzipped(path):
            return _write(Path(file.name), format, named, ending_of(path))
        with tempfile.TemporaryDirectory() as folder:
            _write(unpacked := Path(folder, "unpacked"), format, named, ending_of(path))
            with unpacked.open("rb") as source, gzip.GzipFile("", "wb", 6, file) as packed:
                shutil.copyfileobj(source, packed)


def _as_stored(grid: np.ndarray, kind: np.dtype, order: str) -> np.ndarray:
    if grid.dtype.kind == "c" and kind.kind != "c":
        raise ValueError(f"dtype {kind.name} cannot hold complex values.")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = grid.astype(kind)
    if not (np.isfinite(converted) == np.isfinite(grid) if kind.kind in "fc" else converted == grid).all():
        raise ValueError(f"dtype {kind.name} cannot hold these values. Round them, or give a wider type.")
    return converted.transpose(stored_axes(order, grid.ndim))


def _write(path: Path, format: str, named: dict[str, Any], ending: str) -> None:
    grid, spacing = next(iter(named.values())), named.get("spacing")
    if format == "segy":
        return write_segy(path, grid, None if spacing is None else tuple(spacing.tolist()))
    if format == "hdf5":
        with import_extra("h5py", "hdf5").File(path, "w") as container:
            return container.update(named)
    with path.open("wb") as file:
        if format == "npy":
            np.save(file, grid)
        elif format == "npz":
            np.savez(file, **named)
        elif format == "raw":
            file.write(np.ascontiguousarray(grid).data)
        elif format == "mat" and grid.nbytes < MOST_MAT_BYTES:
            scipy.io.savemat(file, named)
        elif format == "text" and grid.ndim == 2 and grid.dtype.kind != "c":
            # Each number then has a decimal point, and no more digits than it needs.
            np.savetxt(file, grid.astype(float), "%s", _DELIMITERS.get(ending, " "))
        else:
            raise ValueError(f"A {grid.dtype} model of shape {grid.shape} cannot be written as {format}. Use .npz.")
