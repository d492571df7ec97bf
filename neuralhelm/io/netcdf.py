"""netCDF's conventions for packed and missing values, and its classic format. netCDF-4 is HDF5."""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.io

from neuralhelm.io.contents import STEP_NAMES, Entries, Entry
from neuralhelm.io.files import ContentError, File
from neuralhelm.support.memory import require_memory

# What netCDF leaves where nothing was written. Single bytes have no such mark.
_DEFAULT_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_DEFAULT_FLOAT_FILL = 9.969209968386869e36


def is_classic_netcdf(file: File) -> bool:
    with file.unpacked.open("rb") as stream:
        signature = stream.read(4)
    if signature == b"CDF\x05":
        raise ContentError(f"{file} is in netCDF's format CDF-5, which cannot be read. Save it as netCDF-4.")
    return signature.startswith(b"CDF")


def list_classic_netcdf(file: File, resources: contextlib.ExitStack) -> Entries:
    require_memory(2 * file.unpacked.stat().st_size, f"Reading {file}")
    root = resources.enter_context(scipy.io.netcdf_file(file.unpacked, mmap=False))
    return {
        name: Entry(
            variable.shape,
            partial(unpacked, variable.data, vars(variable), is_netcdf=True),
            axis_names=variable.dimensions,
            attributes={
                key: getattr(each, key) for each in (root, variable) for key in STEP_NAMES if key in vars(each)
            },
            unit=text_of(getattr(variable, "units", "")),
        )
        for name, variable in root.variables.items()
        if variable.data.dtype.kind in "iuf"
    }


def unpacked(stored: np.ndarray, attributes: Mapping[str, Any], *, is_netcdf: bool) -> np.ndarray:
    """As the CF conventions say, with NaN for what is marked as missing."""
    marks = [np.ravel(attributes[key]) for key in ("_FillValue", "missing_value") if key in attributes]
    if (kind := stored.dtype.str[1:]) in ("f4", "f8"):
        marks.append(np.ravel(_DEFAULT_FLOAT_FILL))
    elif is_netcdf and kind in _DEFAULT_FILLS and "_FillValue" not in attributes:
        marks.append(np.ravel(_DEFAULT_FILLS[kind]))
    missing = np.isin(stored, np.concatenate(marks).astype(stored.dtype)) if marks else np.False_
    values = stored
    if stored.dtype.kind == "i" and text_of(attributes.get("_Unsigned", "")).lower() == "true":
        values = stored.view(stored.dtype.str.replace("i", "u"))
    if "scale_factor" in attributes or "add_offset" in attributes:
        scale, offset = (
            np.asarray(attributes.get(*each), float).item() for each in (("scale_factor", 1), ("add_offset", 0))
        )
        values = values.astype(np.result_type(values, float)) * scale + offset
    return np.where(missing, np.nan, values) if missing.any() else values


def text_of(attribute: Any) -> str:
    return attribute.decode("latin-1") if isinstance(attribute, bytes) else str(attribute)
