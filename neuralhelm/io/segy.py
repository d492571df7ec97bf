"""Models in SEG-Y, with a trace for each place on the surface. segyio reads and writes the bytes."""

import contextlib
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neuralhelm.io.contents import Entry, step_of
from neuralhelm.io.files import ContentError, File, import_extra, option

# Fields of a trace's header, by their first byte.
_SEQUENCE, _RECORD, _ENSEMBLE, _OFFSET, _SCALAR, _UNITS = 5, 9, 21, 37, 71, 89
_DELAY, _SAMPLES, _INTERVAL, _WEIGHT, _INLINE, _CROSSLINE = 109, 115, 117, 169, 189, 193
_MIDPOINT, _SOURCE, _GROUP = (181, 185), (73, 77), (81, 85)
# Fields of the file's header.
_FILE_INTERVAL, _FORMAT, _HEADER_BYTES = 3217, 3225, 3600
_IEEE, _KNOWN_FORMATS = 5, (1, 2, 3, 5, 6, 8, 9, 10, 11, 12, 16)
# An interval is in thousandths of the unit of depth. Smaller ones are likely to be in whole units.
_LEAST_INTERVAL, _LARGEST_INTERVAL = 100, 2**16 - 1
# These are also the usual steps in time, and what programs write by default.
_TIME_INTERVALS = (250, 500, 1000, 2000, 4000, 8000)
_AS_STORED = f"To take the traces in the order in which they are stored, give {option('shape')}."


def open_segy(file: File, resources: contextlib.ExitStack) -> Any:
    """The code of the samples' format, a small number, shows the byte order."""
    with file.unpacked.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise ContentError(f"{file} is damaged, or is not SEG-Y: it is shorter than the header alone.")
    code = header[_FORMAT - 1 : _FORMAT + 1]
    big, little = int.from_bytes(code, "big"), int.from_bytes(code, "little")
    if min(big, little) not in _KNOWN_FORMATS:
        raise ContentError(
            f"{file} is not SEG-Y, or its samples are in the unknown format {min(big, little)}. Bytes 3225 and 3226 "
            "must hold the format's code, such as 1 for IBM's floats or 5 for IEEE's."
        )
    segyio, order = import_extra("segyio", "segy"), "big" if big < little else "little"
    return resources.enter_context(segyio.open(str(file.unpacked), ignore_geometry=True, endian=order))


def read_segy(file: File, resources: contextlib.ExitStack, shape: tuple[int, ...] | None, *, is_model: bool) -> Entry:
    """A line as (z, x), or a volume as (z, inline, crossline), with NaN for the traces that it lacks."""
    segy = open_segy(file, resources)
    depths, count = len(segy.samples), segy.tracecount
    if shape is not None:
        if shape[0] != depths or math.prod(shape[1:]) != count:
            raise ContentError(f"{file} has {count} traces of {depths} samples, which do not make shape {shape}.")
        return Entry(shape, lambda: _traces(segy).T.reshape(shape))
    if is_model and np.ptp(_field(segy, _DELAY)):
        raise ContentError(f"The traces of {file} start at different depths. {_AS_STORED}")
    if is_model and np.ptp(_field(segy, _OFFSET)) and 1 < len(np.unique(_field(segy, _RECORD))) <= count / 2:
        raise ContentError(f"{file} seems to hold shot gathers, and not a model. {_AS_STORED}")
    places, unit = _places(segy)
    if (lines := _lines(segy)) is None:
        if is_model and _doubles_back(places, unit):
            raise ContentError(f"The traces of {file} lie along no single line, and have no line numbers. {_AS_STORED}")
        return Entry((depths, count), lambda: _traces(segy).T, steps=partial(_line_steps, segy, places, unit))
    (inlines, rows), (crosslines, columns) = (np.unique(numbers, return_inverse=True) for numbers in lines)
    if len(np.unique(rows * len(crosslines) + columns)) < count:
        raise ContentError(f"{file} has several traces with the same inline and crossline. {_AS_STORED}")

    def read() -> np.ndarray:
        traces = _traces(segy)
        volume = np.full((depths, len(inlines), len(crosslines)), np.nan, np.result_type(traces, np.float32))
        volume[:, rows, columns] = traces.T
        return volume

    def steps() -> tuple[float | None, ...]:
        # A fit, since the grid may be turned, and its coordinates are rounded.
        indices = np.column_stack([rows, columns, np.ones(count)])
        strides = np.linalg.lstsq(indices, places - places[0])[0]
        lengths = np.linalg.norm(strides[:2], axis=1)
        is_even = abs(indices @ strides + places[0] - places).max() <= 0.25 * lengths.min() + unit
        if not is_even or any(math.isnan(step_of(numbers) or 0) for numbers in (inlines, crosslines)):
            return None, math.nan, math.nan
        dy, dx = (_rounded(length) for length in lengths)
        return _depth_step(segy, dx), dy, dx

    return Entry((depths, len(inlines), len(crosslines)), read, steps=steps)


def _field(segy: Any, byte: int) -> np.ndarray:
    return segy.attributes(byte)[:].astype(np.int64)


def _traces(segy: Any) -> np.ndarray:
    traces = segy.trace.raw[:]
    if traces.dtype.kind in "iu" and (weights := _field(segy, _WEIGHT)).any():
        return traces * 0.5 ** weights[:, None]
    return traces


def _lines(segy: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Each trace's inline and crossline, if they cover an area: from the standard's fields, or from the older ones."""
    for fields in ((_INLINE, _CROSSLINE), (_RECORD, _ENSEMBLE), (_SEQUENCE, _ENSEMBLE)):
        inlines, crosslines = (_field(segy, byte) for byte in fields)
        counts = len(np.unique(inlines)), len(np.unique(crosslines))
        # A line across a survey changes both numbers too, but by one step at a time.
        if min(counts) > 1 and (segy.tracecount >= sum(counts) or segy.tracecount == 3 > max(counts)):
            return inlines, crosslines
        if max(counts) == segy.tracecount and fields[0] == _INLINE:
            break
    return None


def _places(segy: Any) -> tuple[np.ndarray, float]:
    """Each trace's two coordinates, or zeros if they are not lengths; and the unit that they are rounded to."""
    scalars = _field(segy, _SCALAR)
    scales = np.maximum(abs(scalars), 1.0) ** np.sign(scalars)
    if np.isin(_field(segy, _UNITS), (0, 1)).all():
        for fields in (_MIDPOINT, _SOURCE, _GROUP):
            places = np.column_stack([_field(segy, byte) for byte in fields]) * scales[:, None]
            if np.ptp(places, axis=0).any():
                return places, float(scales.max())
    return np.zeros((segy.tracecount, 2)), 0.0


def _doubles_back(places: np.ndarray, unit: float) -> bool:
    """Whether the way from trace to trace is far longer than the region that they cover is wide."""
    way = np.linalg.norm(np.diff(places, axis=0), axis=1).sum()
    return bool(way > 1.8 * np.linalg.norm(np.ptp(places, axis=0)) + unit)


def _line_steps(segy: Any, places: np.ndarray, unit: float) -> tuple[float | None, ...]:
    if not unit:
        numbers = [_field(segy, byte) for byte in (_INLINE, _CROSSLINE, _ENSEMBLE)]
        steps = [step_of(each) or 0 for each in numbers if len(np.unique(each)) == len(each)]
        return None, math.nan if steps and np.isnan(steps).all() else None
    gaps = np.linalg.norm(np.diff(places, axis=0), axis=1)
    usual = np.median(gaps)
    if (abs(gaps - usual) > 0.25 * usual + unit).any():
        return None, math.nan
    # Rounded coordinates make a straight line zigzag, and so seem longer.
    straight = np.linalg.norm(places[-1] - places[0]) / len(gaps)
    dx = _rounded(straight if gaps.mean() - straight < 0.01 * straight + 0.3 * unit else gaps.mean())
    return _depth_step(segy, dx), dx


def _rounded(length: float) -> float | None:
    return float(f"{length:.5g}") or None


def _depth_step(segy: Any, dx: float | None) -> float | None:
    """SEG-Y does not say whether its samples are in time or in depth."""
    intervals = {each & _LARGEST_INTERVAL for each in (segy.bin[_FILE_INTERVAL], segy.header[0][_INTERVAL])} - {0}
    if len(intervals) != 1 or (interval := intervals.pop()) < _LEAST_INTERVAL:
        return None
    words = set(re.findall(rb"[a-z]+", bytes(segy.text[0]).lower()))
    is_depth = interval not in _TIME_INTERVALS or interval / 1000 == dx or (b"depth" in words and b"time" not in words)
    return interval / 1000 if is_depth else None


def write_segy(path: Path, values: np.ndarray, spacing: tuple[float, ...] | None) -> None:
    """In single precision, with an inline for each y and a crossline for each x."""
    segyio, depths = import_extra("segyio", "segy"), len(values)
    dz, *across = spacing or (0.0, 0.0)
    interval = round(1000 * dz)
    if spacing and not (_LEAST_INTERVAL <= interval <= _LARGEST_INTERVAL and math.isclose(interval, 1000 * dz)):
        raise ValueError(
            f"SEG-Y holds a step in depth from 0.1 to 65.535, in whole thousandths; got {dz:g}. Use another unit of "
            "length, or a format such as .npz."
        )
    if np.iscomplexobj(values) or depths > _LARGEST_INTERVAL:
        raise ValueError(f"SEG-Y holds real numbers, at up to {_LARGEST_INTERVAL} depths. Use a format such as .npz.")
    rows, columns = np.indices((math.prod(values.shape[1:-1]), values.shape[-1])).reshape(2, -1)
    places = np.column_stack([columns * across[-1], rows * across[0]])
    scale = next((scale for scale in (10_000, 1000, 100, 10) if scale * places.max() < 2**31 - 1), 1)
    spec = segyio.spec()
    spec.format, spec.samples, spec.tracecount = _IEEE, range(depths), len(rows)
    with segyio.create(str(path), spec) as segy:
        segy.text[0] = segyio.tools.create_text_header(
            {1: "A MODEL IN DEPTH, FROM NEURALHELM", 2: "THE SAMPLE INTERVAL IS IN THOUSANDTHS OF THE UNIT OF LENGTH"}
        )
        segy.bin.update(hdt=interval, dto=interval, ntrpr=1, nart=0)
        common = {_SCALAR: -scale, _UNITS: 1, _SAMPLES: depths, _INTERVAL: interval}
        for index, (row, column, place) in enumerate(zip(rows, columns, np.rint(scale * places), strict=True)):
            numbers = {_INLINE: row + 1, _CROSSLINE: column + 1, _ENSEMBLE: index + 1}
            segy.header[index] = common | numbers | dict(zip(_MIDPOINT, map(int, place), strict=True))
        segy.trace = np.ascontiguousarray(values.reshape(depths, -1).T, np.float32)
