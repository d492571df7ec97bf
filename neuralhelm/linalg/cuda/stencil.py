"""A product with a stencil, and a whole Jacobi sweep, each in one pass."""

import torch
import triton
import triton.language as tl

from neuralhelm.linalg.cuda.numbers import BLOCK, load, parts, places, store, times


@triton.jit
def _product(
    offsets: tl.tensor,
    coefficients: tl.tensor,
    field: tl.tensor,
    index: tl.tensor,
    inside: tl.tensor,
    ny: tl.tensor,
    nx: tl.tensor,
    planes: tl.constexpr,
) -> tl.tensor:
    y, x = index // nx, index % nx
    for plane in tl.static_range(planes):
        # Adding a few periods keeps the remainder positive on the narrowest grid.
        row, column = (
            (y + tl.load(offsets + 2 * plane) + 4 * ny) % ny,
            (x + tl.load(offsets + 2 * plane + 1) + 4 * nx) % nx,
        )
        a, b = load(coefficients, (y + plane * ny) * nx + x, inside)
        c, d = load(field, row * nx + column, inside)
        if plane == 0:
            real, imaginary = times(a, b, c, d)
        else:
            a, b = times(a, b, c, d)
            real, imaginary = real + a, imaginary + b
    return real, imaginary


@triton.jit
def _apply(
    offsets: tl.tensor,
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
    real, imaginary = _product(offsets, coefficients, fields + 2 * first, index, inside, ny, nx, planes)
    real, imaginary = sign * real, sign * imaginary
    if base is not None:
        a, b = load(base, first + index, inside)
        real, imaginary = real + a, imaginary + b
    store(out, first + index, inside, real, imaginary)


@triton.jit
def _sweep(
    offsets: tl.tensor,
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
        a, b = _product(offsets, coefficients, guess + 2 * first, index, inside, ny, nx, planes)
        real, imaginary = real - a, imaginary - b
    a, b = load(jacobi, index, inside)
    real, imaginary = times(real, imaginary, a, b)
    a, b = load(weights, tl.load(weight_rows + index // nx, inside, 0) * nx + index % nx, inside)
    real, imaginary = times(real, imaginary, a, b)
    if guess is not None:
        a, b = load(guess, first + index, inside)
        real, imaginary = real + a, imaginary + b
    store(out, first + index, inside, real, imaginary)


def apply(
    offsets: torch.Tensor,
    coefficients: torch.Tensor,
    fields: torch.Tensor,
    sign: int,
    base: torch.Tensor | None,
    dtype: torch.dtype,
) -> torch.Tensor:
    """``base + sign * A @ fields``."""
    (count, ny, nx), out = fields.shape, fields.new_empty(fields.shape, dtype=dtype)
    arrays = parts(coefficients), parts(fields), float(sign), None if base is None else parts(base), parts(out)
    with torch.cuda.device_of(out):
        _apply[triton.cdiv(ny * nx, BLOCK), count](offsets, *arrays, ny, nx, len(offsets), BLOCK)
    return out


def sweep(
    offsets: torch.Tensor,
    coefficients: torch.Tensor,
    steps: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    rhs: torch.Tensor,
    guess: torch.Tensor | None,
) -> torch.Tensor:
    """One sweep from `guess`, or from zero. `steps` are a smoother's jacobi, this sweep's weights, and weight_rows."""
    (count, ny, nx), out, (jacobi, weights, rows) = rhs.shape, rhs.new_empty(rhs.shape), steps
    fields = parts(rhs), None if guess is None else parts(guess), parts(out)
    with torch.cuda.device_of(out):
        _sweep[triton.cdiv(ny * nx, BLOCK), count](
            offsets, parts(coefficients), parts(jacobi), parts(weights), rows, *fields, ny, nx, len(offsets), BLOCK
        )
    return out
