"""The vector operations of a Krylov method, on k systems at once. Vectors are (k, ...); small results are NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch

from neuralhelm.linalg.cpu import vectors as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array, use_cpu_kernel, use_triton
from neuralhelm.support.memory import empty

Member = TypeVar("Member")

MAX_BASIS = 11
_NEAR_ONE = 1e4


def inner_products(basis: Sequence[torch.Tensor], vectors: torch.Tensor) -> np.ndarray:
    """``conj(basis[j]) . vectors``, of shape (k, len(basis)), summed in double precision."""
    if use_cpu_kernel(vectors):
        size, work = vectors[0].numel(), len(basis) * vectors.numel()
        parts = in_parallel(kernels.inner_products, size, _padded(basis, _rows), len(basis), _rows(vectors), work=work)
        return np.sum(parts, axis=0)
    if use_triton(vectors):
        from neuralhelm.linalg.cuda import vectors as fused

        return fused.inner_products(_padded(basis, fused.parts), len(basis), vectors).numpy(force=True)
    wide = vectors.flatten(1).to(torch.complex128)
    return torch.stack([(member.flatten(1).conj() * wide).sum(1) for member in basis], 1).numpy(force=True)


def norms(vectors: torch.Tensor) -> np.ndarray:
    return np.sqrt(inner_products([vectors], vectors)[:, 0].real)


def combine(
    basis: Sequence[torch.Tensor], factors: np.ndarray, *, base: torch.Tensor | None = None, dtype: torch.dtype
) -> tuple[torch.Tensor, np.ndarray]:
    """``base + sum(factors[:, j] * basis[j])`` in double precision, rounded to `dtype`; and its norms."""
    factors = np.array(factors, complex, order="C")
    if use_cpu_kernel(basis[0]):
        out = empty(basis[0].shape, dtype)
        arrays = _padded(basis, _rows), factors, None if base is None else _rows(base), _rows(out)
        squares = in_parallel(kernels.combine, out[0].numel(), *arrays, work=len(basis) * out.numel())
        return out, np.sqrt(np.sum(squares, axis=0))
    if use_triton(basis[0]):
        from neuralhelm.linalg.cuda import vectors as fused

        out = empty(basis[0].shape, dtype, basis[0].device)
        sizes = fused.combine(_padded(basis, fused.parts), torch.from_numpy(factors).to(out.device), base, out)
        return out, sizes.numpy(force=True)
    result = torch.zeros_like(basis[0], dtype=torch.complex128) if base is None else base.to(torch.complex128)
    for member, factor in zip(basis, torch.from_numpy(factors).to(result.device).T, strict=True):
        result = result + factor.view(-1, *[1] * (member.ndim - 1)) * member
    return result.to(dtype), norms(result)


def rescaled(vectors: torch.Tensor, factors: np.ndarray, dtype: torch.dtype = torch.complex128) -> torch.Tensor:
    """Each vector times its factor."""
    return combine([vectors], factors[:, None], dtype=dtype)[0]


def power_of_two_near(sizes: np.ndarray) -> np.ndarray:
    """Kept well inside double precision's range, so that the reciprocal exists too."""
    return np.ldexp(1.0, np.frexp(sizes)[1].clip(-1000, 1000))


def normalised(
    vectors: torch.Tensor, name: str, dtype: torch.dtype = torch.complex128
) -> tuple[torch.Tensor, np.ndarray]:
    """The vectors divided by powers of two that bring their entries near one, and those powers. It may not copy."""
    sizes = norms(vectors) / math.sqrt(vectors[0].numel())
    if not np.all((sizes > 1e-140) & (sizes < 1e140)):
        # The squares may have left the range although the entries have not.
        sizes = torch.view_as_real(vectors).flatten(1).abs().amax(1).numpy(force=True)
        if not np.isfinite(sizes).all():
            raise ValueError(f"{name} holds NaN or infinity.")
    if dtype == vectors.dtype and np.all((sizes > 1 / _NEAR_ONE) & (sizes < _NEAR_ONE)):
        return vectors, np.ones_like(sizes)
    sizes = power_of_two_near(sizes)
    return rescaled(vectors, 1 / sizes, dtype), sizes


def _rows(vectors: torch.Tensor) -> np.ndarray:
    return as_array(vectors).reshape(len(vectors), -1)


def _padded(basis: Sequence[torch.Tensor], convert: Callable[[torch.Tensor], Member]) -> tuple[Member, ...]:
    """numba and Triton compile once for each length of a tuple, so all are given one length."""
    members = [convert(member) for member in basis]
    return (*members, *[members[0]] * (MAX_BASIS - len(members)))
