"""Reading and checking users' arguments. Every array that is not solved with as a tensor comes in here."""

import numbers
import reprlib
from collections.abc import Collection

import numpy as np
import torch
from numpy.typing import ArrayLike

from neuralhelm.support.memory import CPU, require_memory

Numbers = ArrayLike | torch.Tensor


def read_array(values: Numbers, name: str, *, allow_complex: bool = False, allow_bool: bool = False) -> np.ndarray:
    """The argument `name` as a numeric array, which may share the caller's memory."""
    expected = f"{name} must hold {'' if allow_complex else 'real '}numbers"
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).to_dense().numpy(force=True)
    if np.ma.is_masked(values):
        raise ValueError(f"{expected} throughout; got an array with masked entries.")
    try:
        array = np.asarray(values)
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"{expected} in rows of equal length, or be one tensor; got {reprlib.repr(values)}."
        ) from error
    if array.dtype.kind not in "iuf" + "c" * allow_complex + "b" * allow_bool:
        raise TypeError(f"{expected}; got {f'dtype {array.dtype}' if array.ndim else reprlib.repr(values)}.")
    return array


def require_all(valid: np.ndarray, array: np.ndarray, name: str, expected: str) -> None:
    """Raise `ValueError` with the first entry of `array` that is not `valid`."""
    if not valid.all():
        index = tuple(int(i) for i in np.unravel_index(valid.argmin(), valid.shape))
        raise ValueError(f"{name} must be {expected}; got {array[index]}{f' at index {index}' if index else ''}.")


def _copy(array: np.ndarray, name: str, dtype: type) -> np.ndarray:
    require_memory(array.size * (np.dtype(dtype).itemsize + 2), f"Copying {name}, of shape {array.shape},")
    return np.array(array, dtype=dtype, order="C")


def read_finite(values: Numbers, name: str, *, allow_complex: bool = False, copy: bool = True) -> np.ndarray:
    """A float64 copy, or a complex128 one, without NaN or infinity. Without `copy`, it may be the caller's memory."""
    array, dtype = read_array(values, name, allow_complex=allow_complex), complex if allow_complex else float
    if copy or array.dtype != dtype or not array.flags.carray:
        array = _copy(array, name, dtype)
    require_all(np.isfinite(array), array, name, "finite")
    return array


def read_positive(values: Numbers, name: str, *, allow_infinite: bool = False) -> np.ndarray:
    """A float64 copy of numbers above zero."""
    array = _copy(read_array(values, name), name, float) if allow_infinite else read_finite(values, name)
    require_all(array > 0, array, name, "above zero")
    return array


def read_positive_number(value: Numbers, name: str) -> float:
    if (array := read_positive(value, name)).ndim:
        raise ValueError(f"{name} must be one number; got shape {array.shape}.")
    return float(array)


def with_history(values: Numbers, checked: np.ndarray) -> torch.Tensor:
    """`checked`, a copy of `values`, as a tensor. Autograd can follow it back if `values` requires a gradient."""
    copy = torch.from_numpy(checked)
    if isinstance(values, torch.Tensor) and values.requires_grad:
        return values.to_dense().to(copy, copy=True, memory_format=torch.contiguous_format)
    return copy


def device_of_tracked(*arguments: object, otherwise: torch.device = CPU) -> torch.device:
    """Where the first argument that requires a gradient is, and so where a result that follows from it belongs."""
    return next((each.device for each in arguments if isinstance(each, torch.Tensor) and each.requires_grad), otherwise)


def refuse_gradient(values: object, name: str) -> None:
    """For an argument that autograd cannot follow, whose gradient would otherwise be left out without a word."""
    if isinstance(values, torch.Tensor) and values.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, but there is none with respect to it. Pass {name}.detach(), and use finite "
            "differences if you need one."
        )


def axes_in_words(ndim: int) -> str:
    """What one value for each axis is called."""
    return "(z, x) pair" if ndim == 2 else "(z, y, x) triple"


def per_axis(array: np.ndarray, name: str, ndim: int) -> tuple[float, ...]:
    """One value for each axis, from a number or from one for each."""
    if array.shape not in ((), (ndim,)):
        raise ValueError(f"{name} must be a number or a {axes_in_words(ndim)}; got shape {array.shape}.")
    return tuple(np.broadcast_to(array, ndim).tolist())


def require_count(value: object, name: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer, at least {least}; got {reprlib.repr(value)}.")
    return int(value)


def require_level(value: object, name: str) -> float:
    """A finite number, zero or more."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number, zero or more; got {reprlib.repr(value)}.")
    return float(value)


def require_choice(value: object, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {reprlib.repr(value)}.")
