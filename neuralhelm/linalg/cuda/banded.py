"""A real matrix with few entries a row, along either axis of complex fields."""

import torch
import triton
import triton.language as tl

from neuralhelm.linalg.cuda.numbers import BLOCK, load, parts, places, store


@triton.jit(do_not_specialize=["size", "rows", "length", "step"])
def _mix(
    columns: tl.tensor,
    weights: tl.tensor,
    fields: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    step: tl.tensor,
    taps: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fields are (outer, `length`, `step`) and the result is (outer, `rows`, `step`)."""
    index, inside, _ = places(size, block)
    row, first = index // step % rows, index // step // rows * length * step + index % step
    if base is None:
        real, imaginary = tl.zeros((block,), tl.float32), tl.zeros((block,), tl.float32)
    else:
        real, imaginary = load(base, index, inside)
    for tap in range(taps):
        weight = tl.load(weights + tap * rows + row, inside, 0.0)
        a, b = load(fields, first + tl.load(columns + tap * rows + row, inside, 0) * step, inside & (weight != 0))
        real, imaginary = real + weight * a, imaginary + weight * b
    store(out, index, inside, real, imaginary)


def mix(
    columns: torch.Tensor, weights: torch.Tensor, fields: torch.Tensor, axis: int, base: torch.Tensor | None
) -> torch.Tensor:
    """The matrix is given as (tap, row) tables, padded with weights of zero. Fields are complex64."""
    (taps, rows), shape = weights.shape, list(fields.shape)
    shape[axis] = rows
    out = fields.new_empty(shape)
    arrays = columns, weights, parts(fields), None if base is None else parts(base), parts(out)
    sizes = out.numel(), rows, fields.shape[axis], fields.shape[2] if axis == 1 else 1
    with torch.cuda.device_of(out):
        _mix[(triton.cdiv(out.numel(), BLOCK),)](*arrays, *sizes, taps, BLOCK)
    return out
