"""Inner products with a Krylov basis, and combinations of it, each in one pass. Sums are in double precision."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, conjugate, load, store, total, zeros_for

# A piece of each vector that stays in the first-level cache while the others pass by.
_PIECE = 1024


@kernel
def inner_products(start: int, stop: int, basis: tuple[np.ndarray, ...], used: int, vectors: np.ndarray) -> np.ndarray:
    """``conj(basis[j]) . vectors`` over a range of columns, for each row and the first `used` members."""
    count, size = vectors.shape
    products = np.zeros((count, used), np.complex128)
    for row in range(count):
        for first in range(row * size + start, row * size + stop, _PIECE):
            last = min(first + _PIECE, row * size + stop)
            for j in range(used):
                member, value = basis[j], zeros_for(products)
                for i in range(first, last, LANES):
                    value += conjugate(load(member, i, last - i)) * (np.float64(1) * load(vectors, i, last - i))
                products[row, j] += total(value)
    return products


@kernel
def combine(
    start: int, stop: int, basis: tuple[np.ndarray, ...], factors: np.ndarray, base: np.ndarray | None, out: np.ndarray
) -> np.ndarray:
    """``out = base + sum(factors[:, j] * basis[j])`` over a range of columns; returns each row's sum of squares."""
    count, size = out.shape
    squares, piece = np.zeros(count), np.empty(_PIECE, np.complex128)
    for row in range(count):
        for first in range(row * size + start, row * size + stop, _PIECE):
            length = min(_PIECE, row * size + stop - first)
            for i in range(0, length, LANES):
                if base is None:
                    store(piece, i, LANES, zeros_for(piece))
                else:
                    store(piece, i, LANES, load(base, first + i, length - i))
            for j in range(factors.shape[1]):
                member, factor = basis[j], factors[row, j]
                for i in range(0, length, LANES):
                    store(piece, i, LANES, load(piece, i, LANES) + factor * load(member, first + i, length - i))
            square = zeros_for(piece)
            for i in range(0, length, LANES):
                value = load(piece, i, LANES)
                store(out, first + i, length - i, value)
                square += conjugate(value) * value
            squares[row] += total(square).real
    return squares
