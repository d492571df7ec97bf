"""A product with a stencil, and a whole Jacobi sweep, each in one pass."""

import torch
import triton
import triton.language as tl

from neuralhelm.linalg.cuda.numbers import BLOCK, load, parts, places, store, times


@triton.jit
def _row_and_column(index: tl.tensor, nx: tl.tensor) -> tl.tensor:
    """Divided in 32 bits, which is several times quicker. No card holds a grid of 2^31 nodes with its matrix."""
    return index.to(tl.int32) // nx, index.to(tl.int32) % nx


@triton.jit
def _product(
    neighbour_rows: tl.tensor,
    steps: tl.tensor,
    coefficients: tl.tensor,
    field: tl.tensor,
    index: tl.tensor,
    inside: tl.tensor,
    ny: tl.tensor,
    nx: tl.tensor,
    planes: tl.constexpr,
) -> tl.tensor:
    y, x = _row_and_column(index, nx)
    for plane in tl.static_range(planes):
        row, column = tl.load(neighbour_rows + y.to(tl.int64) * planes + plane, inside, 0), x + tl.load(steps + plane)
        column = tl.where(column < nx, column, column - nx)
        a, b = load(coefficients + 2 * plane * ny.to(tl.int64) * nx, index, inside)
        c, d = load(field, row.to(tl.int64) * nx + column, inside)
        if plane == 0:
            real, imaginary = times(a, b, c, d)
        else:
            a, b = times(a, b, c, d)
            real, imaginary = real + a, imaginary + b
    return real, imaginary


@triton.jit(do_not_specialize=["ny", "nx"])
def _apply(
    neighbour_rows: tl.tensor,
    steps: tl.tensor,
    coefficients: tl.tensor,
    fields: tl.tensor,
    sign: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    ny: tl.tensor,
    nx: tl.tensor,
    planes: tl.constexpr,
    block: tl.constexpr,
) -> None:
    index, inside, first = places(ny * nx, block)
    real, imaginary = _product(neighbour_rows, steps, coefficients, fields + 2 * first, index, inside, ny, nx, planes)
    real, imaginary = sign * real, sign * imaginary
    if base is not None:
        a, b = load(base, first + index, inside)
        real, imaginary = real + a, imaginary + b
    store(out, first + index, inside, real, imaginary)


@triton.jit(do_not_specialize=["ny", "nx"])
def _sweep(
    neighbour_rows: tl.tensor,
    steps: tl.tensor,
    coefficients: tl.tensor,
    jacobi: tl.tensor,
    weights: tl.tensor,
    weight_rows: tl.tensor,
    rhs: tl.tensor,
    guess: tl.tensor,
    out: tl.tensor,
    ny: tl.tensor,
    nx: tl.tensor,
    planes: tl.constexpr,
    block: tl.constexpr,
) -> None:
    index, inside, first = places(ny * nx, block)
    real, imaginary = load(rhs, first + index, inside)
    if guess is not None:
        a, b = _product(neighbour_rows, steps, coefficients, guess + 2 * first, index, inside, ny, nx, planes)
        real, imaginary = real - a, imaginary - b
    a, b = load(jacobi, index, inside)
    real, imaginary = times(real, imaginary, a, b)
    y, x = _row_and_column(index, nx)
    a, b = load(weights, tl.load(weight_rows + y, inside, 0) * nx + x, inside)
    real, imaginary = times(real, imaginary, a, b)
    if guess is not None:
        a, b = load(guess, first + index, inside)
        real, imaginary = real + a, imaginary + b
    store(out, first + index, inside, real, imaginary)


def apply(
    neighbours: tuple[torch.Tensor, ...],
    coefficients: torch.Tensor,
    fields: torch.Tensor,
    sign: int,
    base: torch.Tensor | None,
    dtype: torch.dtype,
) -> torch.Tensor:
    """``base + sign * A @ fields``."""
    count, ny, nx = len(fields), len(neighbours[0]), fields.shape[-1]
    out = fields.new_empty(fields.shape, dtype=dtype)
    arrays = parts(coefficients), parts(fields), float(sign), None if base is None else parts(base), parts(out)
    with torch.cuda.device_of(out):
        _apply[triton.cdiv(ny * nx, BLOCK), count](*neighbours, *arrays, ny, nx, len(coefficients), BLOCK)
    return out


def sweep(
    neighbours: tuple[torch.Tensor, ...],
    coefficients: torch.Tensor,
    factors: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    rhs: torch.Tensor,
    guess: torch.Tensor | None,
) -> torch.Tensor:
    """One sweep from `guess`, or from zero. `factors` are a smoother's jacobi, these weights, and weight_rows."""
    (count, ny, nx), out, (jacobi, weights, rows) = rhs.shape, rhs.new_empty(rhs.shape), factors
    fields = parts(rhs), None if guess is None else parts(guess), parts(out)
    with torch.cuda.device_of(out):
        _sweep[triton.cdiv(ny * nx, BLOCK), count](
            *neighbours,
            parts(coefficients),
            parts(jacobi),
            parts(weights),
            rows,
            *fields,
            ny,
            nx,
            len(coefficients),
            BLOCK,
        )
    return out
