"""Checking users' data and images, a chunk at a time, so that a memory map never has to fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neuralhelm.support.inputs import Numbers, read_array

_CHUNK_VALUES = 2**21

AXES = "frequency, source, receiver"


def read_data(data: Numbers, name: str, shape: tuple[int, ...] | None, whose: str) -> tuple[np.ndarray, bool]:
    """Complex data as (sample, frequency, source, receiver), copied only if masked, and whether it was one sample.

    `whose` says where `shape` is from, such as "the acquisition's".
    """
    array = read_array(data.filled(np.nan) if isinstance(data, np.ma.MaskedArray) else data, name, allow_complex=True)
    if array.dtype.kind != "c":
        raise ValueError(
            f"{name} must be complex: the scattered field, with its phase. Its type is {array.dtype}. If the two parts "
            "are stored apart, pass real + 1j * imaginary."
        )
    if array.ndim not in (3, 4) or 0 in array.shape[-3:]:
        raise ValueError(f"{name} must have the axes (sample, {AXES}), or be one sample; got shape {array.shape}.")
    if shape is not None and array.shape[-3:] != shape:
        hint = " Its axes seem to be in another order." if sorted(array.shape[-3:]) == sorted(shape) else ""
        raise ValueError(f"{name} must have {whose} ({AXES}), {shape}; got shape {array.shape}.{hint}")
    return (array[None], True) if array.ndim == 3 else (array, False)


def read_images(images: Numbers, name: str, count: int, shape: tuple[int, ...] | None, whose: str) -> np.ndarray:
    """Real, finite images as (sample, ny, nx), not copied."""
    array = read_array(images, name, allow_bool=True)
    array = array.view(np.uint8) if array.dtype == bool else array
    if array.ndim != 3 or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have the axes (sample, ny, nx); got shape {array.shape}.")
    if len(array) != count:
        raise ValueError(f"X and {name} must have the same length; got {count} samples and {len(array)} images.")
    if shape is not None and array.shape[1:] != shape:
        raise ValueError(f"{name} must have {whose} (ny, nx), {shape}; got shape {array.shape}.")
    for first, chunk in chunks(array):
        _refuse(~np.isfinite(chunk), first, f"{name} must be finite, but has NaN or infinity")
    return array


def chunks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Runs of samples, each with the index of its first."""
    step = max(1, _CHUNK_VALUES // int(np.prod(array.shape[1:])))
    return ((first, array[first : first + step]) for first in range(0, len(array), step))


def require_measured(data: np.ndarray, name: str, measured: np.ndarray, reason: str) -> None:
    """Refuse NaN or infinity in the entries that are `measured`. `reason` completes "NaN ..., where"."""
    for first, chunk in chunks(data):
        _require_values(chunk, first, name, measured, reason)


def measured_entries(sample: np.ndarray, mask: np.ndarray | bool) -> np.ndarray:
    """Those of one sample that are within `mask` and not NaN. Infinity among them is refused."""
    measured = ~np.isnan(sample) & mask
    require_measured(sample[None], "data", measured, "")
    return measured


def _require_values(chunk: np.ndarray, first: int, name: str, measured: np.ndarray, reason: str) -> None:
    if (bad := ~np.isfinite(chunk) & measured).any():
        _refuse(bad & np.isinf(chunk), first, f"{name} has infinity")
        _refuse(bad, first, f"{name} has NaN", f", where {reason}")


def _survey(data: np.ndarray, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """In one pass: the entries among those `allowed` that are not NaN, and each band's sum of squares over them."""
    missing = np.isnan(data[0]) & (True if allowed is None else allowed)
    measured, energies = ~missing & (True if allowed is None else allowed), np.zeros(data.shape[1])
    if not measured.any():
        raise ValueError("X holds no measurement: its first sample is all NaN.")
    rule = "Missing measurements must be at the same places in all samples"
    for first, chunk in chunks(data):
        energies += np.square(abs(chunk), dtype=float).sum((0, 2, 3), where=measured)
        if not np.isfinite(energies).all():
            _require_values(chunk, first, "X", measured, f"the first sample has a value. {rule}")
            raise ValueError("X is too large to square in double precision. Rescale it.")
        if missing.any():
            _refuse(~np.isnan(chunk) & missing, first, "X has a value", f", where the first sample has NaN. {rule}")
    return measured, energies


def _refuse(bad: np.ndarray, first: int, problem: str, explanation: str = "") -> None:
    if bad.any():
        sample, *place = map(int, np.unravel_index(bad.argmax(), bad.shape))
        raise ValueError(f"{problem} at index {(first + sample, *place)}{explanation}.")


@dataclass(frozen=True, eq=False)
class Units:
    """What brings each band's data and the images to a size of one. Entries that are not `measured` become zero."""

    measured: np.ndarray
    band_sizes: np.ndarray
    image_mean: float
    image_deviation: float

    @classmethod
    def of(cls, data: np.ndarray, images: np.ndarray, allowed: np.ndarray | None) -> "Units":
        measured, energies = _survey(data, allowed)
        sizes = np.sqrt(energies / (len(data) * measured.sum((1, 2)).clip(1)))
        mean = sum(chunk.sum(dtype=float) for _, chunk in chunks(images)) / images.size
        variance = sum(np.square(chunk.astype(float) - mean).sum() for _, chunk in chunks(images)) / images.size
        return cls(measured, np.where(sizes > 0, sizes, 1), float(mean), float(np.sqrt(variance)) or 1.0)

    def data(self, data: np.ndarray) -> np.ndarray:
        scaled = np.zeros(data.shape, np.complex64)
        return np.multiply(
            data, 1 / self.band_sizes[:, None, None], out=scaled, where=self.measured, casting="same_kind"
        )

    def images(self, images: np.ndarray) -> np.ndarray:
        return ((images.astype(float) - self.image_mean) / self.image_deviation).astype(np.float32)

    def contrast(self, images: np.ndarray) -> np.ndarray:
        return images.astype(float) * self.image_deviation + self.image_mean
