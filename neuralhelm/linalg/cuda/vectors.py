"""Inner products with a Krylov basis, and combinations of it, each in one pass and in double precision.

Each program leaves a partial sum, so the totals do not depend on the order in which programs run.
"""

import torch
import triton
import triton.language as tl

from neuralhelm.linalg.cuda.numbers import BLOCK, load, parts, places, store, times


@triton.jit(do_not_specialize=["size", "members"])
def _inner_products(
    basis: tl.tensor, vectors: tl.tensor, sums: tl.tensor, size: tl.tensor, members: tl.tensor, block: tl.constexpr
) -> None:
    index, inside, first = places(size, block)
    c, d = load(vectors, first + index, inside)
    own = sums + 2 * members * (tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0))
    for member in tl.static_range(len(basis)):
        if member < members:
            a, b = load(basis[member], first + index, inside)
            real, imaginary = times(a.to(tl.float64), -b.to(tl.float64), c, d)
            tl.store(own + 2 * member, tl.sum(real))
            tl.store(own + 2 * member + 1, tl.sum(imaginary))


@triton.jit(do_not_specialize=["size", "members"])
def _combine(
    basis: tl.tensor,
    factors: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    squares: tl.tensor,
    size: tl.tensor,
    members: tl.tensor,
    block: tl.constexpr,
) -> None:
    index, inside, first = places(size, block)
    real, imaginary = tl.zeros((block,), tl.float64), tl.zeros((block,), tl.float64)
    if base is not None:
        a, b = load(base, first + index, inside)
        real, imaginary = real + a, imaginary + b
    for member in tl.static_range(len(basis)):
        if member < members:
            factor = factors + 2 * (tl.program_id(1) * members + member)
            c, d = load(basis[member], first + index, inside)
            e, f = times(c, d, tl.load(factor), tl.load(factor + 1))
            real, imaginary = real + e, imaginary + f
    store(out, first + index, inside, real, imaginary)
    square = tl.sum(tl.where(inside, real * real + imaginary * imaginary, 0.0))
    tl.store(squares + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), square)


def inner_products(basis: tuple[torch.Tensor, ...], count: int, vectors: torch.Tensor) -> torch.Tensor:
    """With the first `count` members of `basis`, which are given as `parts`."""
    size = vectors[0].numel()
    sums = vectors.new_empty((len(vectors), triton.cdiv(size, BLOCK), count), dtype=torch.complex128)
    with torch.cuda.device_of(sums):
        _inner_products[sums.shape[1], len(sums)](basis, parts(vectors), parts(sums), size, count, BLOCK)
    return sums.sum(1)


def combine(
    basis: tuple[torch.Tensor, ...], factors: torch.Tensor, base: torch.Tensor | None, out: torch.Tensor
) -> torch.Tensor:
    """Write the combinations of `basis`, whose members are given as `parts`, and return their norms."""
    size = out[0].numel()
    squares = out.new_empty((len(out), triton.cdiv(size, BLOCK)), dtype=torch.float64)
    arrays = basis, parts(factors), None if base is None else parts(base), parts(out), squares
    with torch.cuda.device_of(out):
        _combine[squares.shape[1], len(out)](*arrays, size, factors.shape[1], BLOCK)
    return squares.sum(1).sqrt()
