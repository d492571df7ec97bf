"""The memory that SuperLU will need, from the pattern of a matrix and the ordering that it will choose."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spilu

from neuralhelm.linalg.cpu.elimination import entries_under_diagonal
from neuralhelm.support.memory import has_memory, require_memory

# The least that it was seen to take in double precision, so that nothing is refused which would fit.
_BYTES_PER_ENTRY, _BYTES_PER_ROW = 18, 550
# Of the Cholesky factor of A^T A. Triangular patterns store the least, at two thirds of it.
_LEAST_SHARE_STORED = 0.6
_JOB = "Factoring this matrix with splu"


def require_room_to_factor(matrix: scipy.sparse.csc_array, options: Mapping[str, Any]) -> None:
    """Raise `MemoryError` if ``splu(matrix, **options)`` would not fit."""
    size, (rows, columns) = matrix.shape[0], matrix.tocoo().coords
    # Reordering leaves no more fill than a band a few times as wide as the matrix's own.
    if not has_memory(_bytes(size, size * min(size, 6 * int(abs(rows - columns).max(initial=0)) + 1))):
        require_memory(_bytes(size, matrix.nnz), _JOB)
        require_memory(_bytes(size, estimate_entries(matrix, options)), _JOB)


def estimate_entries(matrix: scipy.sparse.csc_array, options: Mapping[str, Any]) -> int:
    """The entries that SuperLU will store for L and U, as its ``nnz`` counts them. The estimate errs on the low side.

    It is within a tenth for a symmetric pattern whose pivots stay on the diagonal. Other patterns give about half.
    A dense row that becomes a pivot adds fill which no pattern shows, and the estimate may then be many times too low.

    SuperLU also stores zeros, to make dense blocks: for a random triangular matrix, twenty times as many as there are
    entries in ``L`` and ``U``. They take memory, so they count.
    """
    size, pattern = matrix.shape[0], scipy.sparse.csr_array(matrix != 0)
    if is_nearly_symmetric(pattern):
        order = _places(pattern, options).argsort()
        return size + 2 * _cholesky_entries(pattern[order][:, order])
    # Whatever the pivots, L and U each lie within the Cholesky factor of A^T A.
    # The ordering leaves out dense rows, which seldom become pivots.
    lengths = np.diff(pattern.indptr)
    pattern = pattern[(lengths > 0) & (lengths <= 10 * size**0.5)]
    # Below the rows come empty ones, to give each column a diagonal entry that joins it to no other.
    height, (rows, columns) = pattern.shape[0], pattern.tocoo().coords
    padded = scipy.sparse.coo_array((pattern.data, (rows, height + columns)), shape=(height + size,) * 2)
    places = _places(padded, options)[height:].argsort().argsort()[columns]
    # A row joins all its columns in A^T A. Joining each to the first gives the same factor.
    firsts = np.minimum.reduceat(places, pattern.indptr[:-1])[rows]
    joined = scipy.sparse.coo_array((pattern.data, (firsts, places)), shape=matrix.shape)
    return size + int(_LEAST_SHARE_STORED * _cholesky_entries(joined))


def is_nearly_symmetric(pattern: scipy.sparse.sparray) -> bool:
    return pattern.multiply(pattern.T).nnz > 0.9 * pattern.nnz


def _places(pattern: scipy.sparse.sparray, options: Mapping[str, Any]) -> np.ndarray:
    """Where SuperLU puts each column. SciPy tells only after factoring, so this one drops all but its diagonal."""
    dominant = pattern.astype(np.float32) + 1e6 * scipy.sparse.eye_array(pattern.shape[0], dtype=np.float32)
    return spilu(
        dominant.tocsc(), drop_tol=1, fill_factor=1, drop_rule="basic", panel_size=1, relax=1, **options
    ).perm_c


def _cholesky_entries(pattern: scipy.sparse.sparray) -> int:
    graph = scipy.sparse.csr_array(pattern + pattern.T)
    return entries_under_diagonal(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))


def _bytes(size: int, entries: int) -> int:
    return _BYTES_PER_ROW * size + _BYTES_PER_ENTRY * entries
