"""Finding the grid behind a sparse matrix."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch

from neuralhelm.linalg.cpu import compressed_rows as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.stencil import Offset, Shape, Stencil, as_rows, shape_in_words
from neuralhelm.support.memory import empty, require_memory

_SAMPLED_NODES, _FEWEST_SAMPLED = 5000, 1000
# The offset of each of the kernels' slots, in ascending order.
_WINDOW = list(itertools.product(range(-kernels.MAX_REACH, kernels.MAX_REACH + 1), repeat=3))


class _Reading(NamedTuple):
    """A matrix on one grid. `has_carry` says that some offset is used only around an edge."""

    shape: Shape
    offsets: tuple[Offset, ...]
    has_carry: bool


def read_stencil(
    matrix: scipy.sparse.csr_array, grid_shape: Shape | None = None, factor: float = 1.0
) -> Stencil | None:
    """`factor` times a complex128 matrix as a stencil, or None if it couples nodes too far apart on any grid.

    Without `grid_shape`, the grid is the one, in two or three dimensions, on which the stencil is most compact.
    """
    return next(filter(None, (guess.stencil(factor) for guess in guesses(matrix, grid_shape))), None)


class Guess(NamedTuple):
    """A grid and offsets that fit at least a sample of the rows of `matrix`."""

    matrix: scipy.sparse.csr_array
    shape: Shape
    offsets: tuple[Offset, ...]

    def for_kernels(self, factor: float) -> tuple[Any, ...]:
        """The arguments of `fill_planes` that describe the matrix."""
        offsets = np.array([(0, *offset)[-3:] for offset in self.offsets], np.intp)
        return _as_volume(self.shape), *_arrays_of(self.matrix), factor, offsets

    def stencil(self, factor: float) -> Stencil | None:
        """`factor` times the matrix, or None if the guess is wrong."""
        shape, job = (len(self.offsets), *self.shape), f"Reading a matrix on a {shape_in_words(self.shape)} grid"
        require_memory(16 * math.prod(shape), job)
        stencil = Stencil(self.offsets, empty(shape, torch.complex128))
        arguments, rows = (*self.for_kernels(factor), as_rows(stencil.coefficients), 0), math.prod(self.shape[:-1])
        return stencil if all(in_parallel(kernels.fill_planes, rows, *arguments, work=self.matrix.nnz)) else None


def guesses(matrix: scipy.sparse.csr_array, grid_shape: Shape | None) -> Iterator[Guess]:
    """The ways to read a matrix as a stencil, best first."""
    size, step, arrays = matrix.shape[0], _sampling_step(matrix.shape[0]), _arrays_of(matrix)
    for shape in [grid_shape] if grid_shape else _likely_shapes(size, arrays):
        # A sample of the rows nearly always shows every offset, and saves a pass over the matrix.
        for used in (kernels.find_slots(each, _as_volume(shape), *arrays) for each in (step, 1)):
            if used[kernels.TOO_FAR]:
                break
            yield Guess(matrix, shape, _offsets(used, len(shape)))


def _arrays_of(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, ...]:
    return tuple(map(np.ascontiguousarray, (matrix.indptr, matrix.indices, matrix.data)))


def _sampling_step(size: int) -> int:
    """One that shares no factor with the size visits all columns of the grid alike, its edges too."""
    step = max(1, size // _SAMPLED_NODES, min(size // _FEWEST_SAMPLED, 4))
    while math.gcd(step, size) > 1:
        step += 1
    return step


def _as_volume(shape: Shape) -> Shape:
    return (1, *shape)[-3:]


def _offsets(used: np.ndarray, dimensions: int) -> tuple[Offset, ...]:
    found = (_WINDOW[slot][-dimensions:] for slot in np.flatnonzero(used).tolist())
    return tuple(sorted({(0,) * dimensions, *found}))


def _likely_shapes(size: int, arrays: tuple[np.ndarray, ...]) -> list[Shape]:
    """The best few grids for a sample of the rows."""
    trials, step = np.arange(1, math.isqrt(size) + 1), _sampling_step(size)
    low = trials[size % trials == 0].tolist()
    divisors = sorted({*low, *(size // each for each in low)})

    def ranked(shapes: Iterable[Shape]) -> list[_Reading]:
        samples = ((shape, kernels.find_slots(step, _as_volume(shape), *arrays)) for shape in shapes)
        fitting = [
            _Reading(shape, _offsets(used, len(shape)), kernels.WRAPPED in used.tobytes())
            for shape, used in samples
            if not used[kernels.TOO_FAR]
        ]
        return sorted(fitting, key=lambda each: (_spread(each.offsets), len(each.offsets), min(each.shape), each.shape))

    flat = ranked((ny, size // ny) for ny in divisors)[:3]
    if flat and np.abs(flat[0].offsets).max() <= 1:
        return [each.shape for each in flat]
    proper = np.array(divisors[1:-1], int)
    pairs = proper[np.argwhere((size // proper[:, None] % proper == 0) & (proper[:, None] < size // proper))]
    volumes = np.column_stack([pairs[:, 0], size // pairs.prod(1), pairs[:, 1]])
    # There may be thousands, and a few nodes rule out nearly all.
    volumes = volumes[kernels.are_near(step * _SAMPLED_NODES // 100, volumes, *arrays)]
    # Any small matrix fits a small enough volume, with planes that are nearly empty.
    most_offsets = 3 * np.diff(arrays[0]).max()
    solid = [
        each
        for each in ranked(map(tuple, volumes.tolist()))
        if len(each.offsets) <= most_offsets and (not flat or _is_better(each, flat[0]))
    ]
    return [each.shape for each in (*solid[:3], *flat)]


def _spread(offsets: tuple[Offset, ...]) -> int:
    return sum(step * step for offset in offsets for step in offset)


def _is_better(solid: _Reading, flat: _Reading) -> bool:
    """A thin volume also fits a plane grid, and a wide plane stencil folds into a volume.

    A fold shows where a step carries over from one axis into the next: as an offset that only reaches around an edge,
    or as a lopsided stencil.
    """
    offsets = np.array(solid.offsets)
    is_even = all({*map(tuple, offsets * flip)} == {*solid.offsets} for flip in 1 - 2 * np.eye(3))
    is_whole = offsets.any(0).all() and not solid.has_carry and (is_even or len(offsets) <= len(flat.offsets))
    return bool(is_whole) and _spread(solid.offsets) < _spread(flat.offsets)
