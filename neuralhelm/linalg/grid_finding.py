"""Finding the grid behind a sparse matrix."""

import math

import numpy as np
import scipy.sparse
import torch

from neuralhelm.linalg.cpu import compressed_rows as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.stencil import Offset, Stencil
from neuralhelm.support.memory import empty, require_memory

_SAMPLED_NODES = 5000


def read_stencil(
    matrix: scipy.sparse.csr_array, grid_shape: tuple[int, int] | None = None, factor: float = 1.0
) -> Stencil | None:
    """`factor` times a complex128 matrix as a stencil, or None if it couples nodes too far apart on any grid.

    Without `grid_shape`, the grid is the one on which the stencil is most compact.
    """
    size, step = matrix.shape[0], _sampling_step(matrix.shape[0])
    arrays = tuple(map(np.ascontiguousarray, (matrix.indptr, matrix.indices, matrix.data)))
    for shape in [grid_shape] if grid_shape else _likely_shapes(size, arrays):
        # A sample of the rows nearly always shows every offset, and saves a pass over the matrix.
        for used in (kernels.find_slots(0, size, each, *shape, *arrays) for each in (step, 1)):
            if used[kernels.TOO_FAR]:
                break
            offsets = _offsets(used)
            require_memory(16 * len(offsets) * size, f"Reading a matrix on a {shape[0]} x {shape[1]} grid")
            stencil = Stencil(offsets, empty((len(offsets), *shape), torch.complex128))
            targets = stencil.offset_array, stencil.coefficients.numpy()
            if all(in_parallel(kernels.fill_planes, shape[0], *arrays, factor, *targets, work=matrix.nnz)):
                return stencil
    return None


def _sampling_step(size: int) -> int:
    """One that shares no factor with the size visits all columns of the grid alike, its edges too."""
    step = max(1, size // _SAMPLED_NODES)
    while math.gcd(step, size) > 1:
        step += 1
    return step


def _offsets(used: np.ndarray) -> tuple[Offset, ...]:
    places = np.argwhere(used[: kernels.TOO_FAR].reshape(kernels.SPAN, kernels.SPAN)) - kernels.MAX_REACH
    return tuple(sorted({(0, 0), *((dy, dx) for dy, dx in places.tolist())}))


def _likely_shapes(size: int, arrays: tuple[np.ndarray, ...]) -> list[tuple[int, int]]:
    """The best few grids for a sample of the rows."""
    trials = np.arange(1, math.isqrt(size) + 1)
    divisors = trials[size % trials == 0].tolist()
    step, ranked = _sampling_step(size), []
    for ny in {*divisors, *(size // divisor for divisor in divisors)}:
        used = kernels.find_slots(0, size, step, ny, size // ny, *arrays)
        if not used[kernels.TOO_FAR]:
            offsets = _offsets(used)
            ranked.append((sum(dy * dy + dx * dx for dy, dx in offsets), len(offsets), ny))
    return [(ny, size // ny) for *_, ny in sorted(ranked)[:3]]
