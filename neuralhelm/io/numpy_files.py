"""NumPy's .npy and .npz, and SciPy's sparse matrices in the latter. No pickle is ever loaded."""

import contextlib
from functools import partial
from typing import IO

import numpy as np
import scipy.sparse as sp

from neuralhelm.io.contents import Entries, Entry, entry_of, unreadable
from neuralhelm.io.files import ContentError, File

_PICKLED = "holds Python objects, which are never loaded, as a pickle can run any code. Save an array of numbers"


def list_npy(file: File, resources: contextlib.ExitStack) -> Entries:
    with file.unpacked.open("rb") as stream:
        dtype = _read_header(stream)[1]
    if dtype.hasobject:
        raise ContentError(f"{file} {_PICKLED}.")
    return {"": entry_of(np.lib.format.open_memmap(file.unpacked, "r"))} if dtype.kind in "biufc" else {}


def list_npz(file: File, resources: contextlib.ExitStack) -> Entries:
    stream = resources.enter_context(file.unpacked.open("rb"))
    archive = resources.enter_context(np.lib.npyio.NpzFile(stream, allow_pickle=False))
    if {"format", "shape", "data"} <= set(archive) and {"indptr", "row", "coords", "offsets"} & set(archive):
        return {"": Entry(tuple(archive["shape"].tolist()), partial(sp.load_npz, file.unpacked), is_sparse=True)}
    entries = {}
    assert archive.zip
    for member in archive.zip.namelist():
        if (name := member.removesuffix(".npy")) == member:
            continue
        with archive.zip.open(member) as header:
            shape, dtype = _read_header(header)
        if dtype.kind in "biufc":
            entries[name] = Entry(shape, partial(archive.__getitem__, name))
        elif dtype.hasobject:
            entries[name] = unreadable(_PICKLED)
    return entries


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape, dtype
