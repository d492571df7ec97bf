"""HDF5, and the two formats that are written in it: netCDF-4, and MATLAB's version 7.3."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from neuralhelm.io.contents import STEP_NAMES, Entries, Entry, unreadable
from neuralhelm.io.files import ContentError, File, import_extra
from neuralhelm.io.netcdf import is_classic_netcdf, list_classic_netcdf, text_of, unpacked

MOST_NAMES = 100_000
_COMPLEX_PARTS = (("real", "imag"), ("re", "im"))
_MATLAB_WORDS = ("char", "string", "datetime", "duration", "categorical", "function_handle")


def list_hdf5(file: File, resources: contextlib.ExitStack) -> Entries:
    if is_classic_netcdf(file):
        return list_classic_netcdf(file, resources)
    h5py, entries = import_extra("h5py", "hdf5"), {}
    root = resources.enter_context(h5py.File(file.unpacked, "r"))
    for count, (name, entry) in enumerate(_inside("", root, (), h5py)):
        if count > MOST_NAMES:
            raise ContentError(f"{file} holds over {MOST_NAMES} names, which is the limit. Save the array alone.")
        if entry:
            entries[name] = entry
    return entries


def entry_for_object(matlab_class: str) -> Entry | None:
    """An object such as a table may hold the array that is wanted. A string cannot."""
    if matlab_class in _MATLAB_WORDS:
        return None
    return unreadable(f"is a MATLAB {matlab_class}, which only MATLAB can read. Save it as a plain array")


def _inside(name: str, item: Any, ancestors: tuple[Any, ...], h5py: Any) -> Iterator[tuple[str, Entry | None]]:
    """h5py's own walk passes over links."""
    if item is None:
        yield name, unreadable("is a link to something that is not there")
        return
    matlab_class = text_of(item.attrs.get("MATLAB_class", ""))
    if matlab_class in _MATLAB_WORDS or "MATLAB_object_decode" in item.attrs:
        yield name, entry_for_object(matlab_class)
    elif "MATLAB_sparse" in item.attrs:
        shape = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
        yield name, Entry(shape, partial(_sparse, item, shape), is_sparse=True)
    elif item in ancestors or "MATLAB_empty" in item.attrs:
        yield name, None
    elif isinstance(item, h5py.Group):
        yield name, None
        for key in item:
            if key not in ("#refs#", "#subsystem#"):
                yield from _inside(f"{name}/{key}".lstrip("/"), item.get(key), (*ancestors, item), h5py)
    elif not isinstance(item, h5py.Dataset) or item.shape is None:
        yield name, None
    elif h5py.check_ref_dtype(item.dtype) is h5py.Reference:
        for number, reference in enumerate(np.ravel(item[()]), 1):
            if reference:
                yield from _inside(f"{name}{{{number}}}", item.file[reference], (*ancestors, item), h5py)
    else:
        yield name, _entry(item, ancestors, is_reversed=bool(matlab_class))


def _entry(dataset: Any, ancestors: tuple[Any, ...], *, is_reversed: bool) -> Entry | None:
    """MATLAB stores its axes in reverse."""
    if dataset.dtype.kind not in "biufc" and dataset.dtype.names not in _COMPLEX_PARTS:
        return None
    if is_reversed:
        return Entry(dataset.shape[::-1], lambda: _values(dataset).T, identity=dataset.id)
    attributes = {key: item.attrs[key] for item in (*ancestors, dataset) for key in STEP_NAMES if key in item.attrs}
    names = tuple(axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in dataset.dims)
    read, unit = partial(_values, dataset), text_of(dataset.attrs.get("units", ""))
    return Entry(dataset.shape, read, axis_names=names, attributes=attributes, unit=unit, identity=dataset.id)


def _values(dataset: Any) -> np.ndarray:
    stored = np.asarray(dataset[()])
    if parts := stored.dtype.names:
        return stored[parts[0]] + 1j * stored[parts[1]]
    # netCDF-4 sets HDF5's own fill, which is otherwise zero.
    return unpacked(stored, dataset.attrs, is_netcdf=bool(dataset.fillvalue))


def _sparse(group: Any, shape: tuple[int, int]) -> sp.csc_array:
    if "data" not in group:
        return sp.csc_array(shape)
    return sp.csc_array((_values(group["data"]), group["ir"][()], group["jc"][()]), shape)
