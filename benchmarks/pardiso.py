"""MKL's PARDISO for complex symmetric matrices, through ctypes, and a geometric dissection order to give it."""

import ctypes
import functools
import math
import sys
import weakref
from pathlib import Path

import numpy as np
import scipy.sparse as sp

COMPLEX_SYMMETRIC = 6
FACTOR, SOLVE, RELEASE = 12, 33, -1
LEAF_NODES = 16


@functools.cache
def geometric_order(*shape: int) -> np.ndarray:
    """The nodes of a grid as (axis, node): each half of the longest axis in this order, then the cut between them."""
    if math.prod(shape) <= LEAF_NODES:
        return np.indices(shape, np.int32).reshape(len(shape), -1)
    axis = shape.index(max(shape))
    half, step = shape[axis] // 2, np.eye(len(shape), dtype=np.int32)[:, [axis]]
    low, high, cut = ((*shape[:axis], size, *shape[axis + 1 :]) for size in (half, shape[axis] - half - 1, 1))
    between = np.indices(cut, np.int32).reshape(len(shape), -1) + half * step
    return np.hstack([geometric_order(*low), geometric_order(*high) + (half + 1) * step, between])


def grid_permutation(*shape: int) -> np.ndarray:
    nodes = geometric_order(*shape)
    geometric_order.cache_clear()
    return np.ravel_multi_index(nodes, shape).astype(np.int32)


class Pardiso:
    """The factors of a matrix that is given by its upper triangle. Without a `permutation` it orders by METIS."""

    def __init__(self, upper: sp.csr_array, permutation: np.ndarray | None = None) -> None:
        library = ctypes.CDLL(str(max(Path(sys.prefix, "lib").glob("libmkl_rt.*"))))
        handle, options, empty = np.zeros(64, np.int64), np.zeros(64, np.int32), np.zeros(1, complex)
        # Own options; parallel METIS; no refinement; pivots raised to 1e-13; Bunch-Kaufman; indices from zero.
        options[[0, 1, 7, 9, 20, 34]] = 1, 3, 0, 13, 1, 1
        options[4] = permutation is not None
        order = np.zeros(1, np.int32) if permutation is None else permutation
        matrix = upper.data, upper.indptr.astype(np.int32, copy=False), upper.indices.astype(np.int32, copy=False)

        def call(phase: int, b: np.ndarray = empty, x: np.ndarray = empty) -> None:
            one, kind, step, size, count, quiet, error = (
                np.array(value, np.int32)
                for value in (1, COMPLEX_SYMMETRIC, phase, upper.shape[0], max(1, b.size // upper.shape[0]), 0, 0)
            )
            arguments = handle, one, one, kind, step, size, *matrix, order, count, options, quiet, b, x, error
            library.pardiso(*(ctypes.c_void_p(argument.ctypes.data) for argument in arguments))
            if error:
                raise RuntimeError(f"PARDISO failed with error {error}.")

        self._call = call
        weakref.finalize(self, call, RELEASE)
        call(FACTOR)

    def solve(self, b: np.ndarray) -> np.ndarray:
        x = np.empty(b.shape, complex, order="F")
        self._call(SOLVE, np.asfortranarray(b), x)
        return x
