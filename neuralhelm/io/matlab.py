"""MATLAB's files, with what is inside structs and cells under the names that MATLAB gives it."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from neuralhelm.io.contents import Entries, Entry, entry_of
from neuralhelm.io.files import File
from neuralhelm.io.hdf5 import entry_for_object, list_hdf5
from neuralhelm.support.memory import require_memory

_VERSION_4, _VERSION_7_3 = 0, 2


def list_mat(file: File, resources: contextlib.ExitStack) -> Entries:
    stream = resources.enter_context(file.unpacked.open("rb"))
    if (version := scipy.io.matlab.matfile_version(stream)[0]) == _VERSION_7_3:
        return list_hdf5(file, resources)
    if version == _VERSION_4:
        return dict(_listed(stream))
    # SciPy cannot list a file that holds a string or another object, so each variable is looked at alone.
    require_memory(2 * file.unpacked.stat().st_size, f"Reading {file}")
    return {name: entry for _, part in scipy.io.matlab.varmats_from_mat(stream) for name, entry in _listed(part)}


def _listed(stream: IO[bytes]) -> Iterator[tuple[str, Entry]]:
    try:
        variables = scipy.io.whosmat(stream)
    except TypeError:
        # An object has no shape in its header.
        for name, value in scipy.io.loadmat(stream).items():
            if isinstance(value, scipy.io.matlab.MatlabOpaque):
                yield from _inside(_words_of(value)[0] if name == "None" else name, value)
        return
    for name, shape, kind in variables:
        if kind in ("struct", "cell", "object"):
            yield from _inside(name, _load(stream, name))
        elif kind not in ("char", "function") and not name.startswith("__"):
            yield name, Entry(shape, partial(_load, stream, name), is_sparse=kind == "sparse")


def _load(stream: IO[bytes], name: str) -> Any:
    return scipy.io.loadmat(stream, variable_names=[name], spmatrix=False)[name]


def _inside(name: str, value: Any) -> Iterator[tuple[str, Entry]]:
    if sp.issparse(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
        yield name, entry_of(value)
    elif isinstance(value, scipy.io.matlab.MatlabOpaque):
        if entry := entry_for_object(_words_of(value)[-1]):
            yield name, entry
    elif isinstance(value, np.ndarray) and not isinstance(value, scipy.io.matlab.MatlabFunction):
        for number, item in enumerate(value.ravel(order="F") if value.dtype.hasobject else (), 1):
            for field in value.dtype.names or ():
                yield from _inside(f"{name}{f'({number})' * (value.size > 1)}.{field}", item[field])
            if not value.dtype.names:
                yield from _inside(f"{name}{{{number}}}", item)


def _words_of(opaque: np.ndarray) -> list[str]:
    """The object's name comes first, and its class last."""
    words = [each for each in opaque.ravel()[0].item() if isinstance(each, bytes | str)]
    return [each.decode("latin-1") if isinstance(each, bytes) else each for each in words]
