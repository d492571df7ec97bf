"""Numbers with no header, whose shape, type and order the user states."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from neuralhelm.io.contents import Entry, entry_of
from neuralhelm.io.files import File, option
from neuralhelm.linalg.stencil import shape_in_words

_SAMPLED = 10_000


def read_raw(file: File, shape: tuple[int, ...] | None, dtype: DTypeLike | None, order: str | None) -> Entry:
    size = file.unpacked.stat().st_size
    if shape is None or dtype is None or order is None:
        raise ValueError(
            f"{file} is raw binary, of {size} bytes, which says nothing of itself. Give {option('shape')}, such as nz "
            f"and nx; {option('dtype')}, such as 'float32'; and {option('order')}, which is 'xz' if it holds a whole "
            "trace for each x in turn, and 'zx' if it holds a row for each depth."
        )
    kind, axes = read_dtype(dtype), stored_axes(order, len(shape))
    needed = math.prod(shape) * kind.itemsize
    # Fortran writes a record's length before it and after it.
    is_record = size == needed + 8 and np.fromfile(file.unpacked, f"{kind.str[0].replace('|', '<')}u4", 1)[0] == needed
    if size != needed and not is_record:
        raise ValueError(
            f"{file} has {size} bytes, but {shape_in_words(shape)} values of {kind.name} take {needed}. Check "
            f"{option('shape')} and {option('dtype')}."
        )
    stored = np.memmap(file.unpacked, kind, "r", 4 * is_record, tuple(shape[axis] for axis in axes))
    sample = np.array(stored.ravel()[:: 1 + stored.size // _SAMPLED])
    if kind.kind == "f" and kind.itemsize > 2 and _is_wild(sample) and not _is_wild(sample.byteswap()):
        raise ValueError(
            f"{file} makes sense only with its bytes the other way round. Give {kind.newbyteorder().str!r} as "
            f"{option('dtype')}."
        )
    return entry_of(stored.transpose(np.argsort(axes)))


def read_dtype(dtype: DTypeLike) -> np.dtype:
    try:
        kind = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        kind = np.dtype(object)
    if kind.kind not in "iufc":
        raise ValueError(f"dtype must be a type of number, such as 'float32' or big-endian '>f4'; got {dtype!r}.")
    return kind


def stored_axes(order: str, count: int) -> Sequence[int]:
    """The array's axes, from the one that changes slowest in the file to the one that changes fastest."""
    letters = {2: "zx", 3: "zyx"}.get(count, "")
    if order in ("C", "F"):
        return range(count)[:: 1 if order == "C" else -1]
    if not letters or not isinstance(order, str) or sorted(order) != sorted(letters):
        named = f", or the letters of {letters!r} from the slowest axis to the fastest" if letters else ""
        raise ValueError(f"order must be 'C' or 'F'{named}; got {order!r}.")
    return [letters.index(letter) for letter in order]


def _is_wild(values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        sizes = abs(values[values != 0])
        return not ((sizes > 1e-30) & (sizes < 1e30)).all()
