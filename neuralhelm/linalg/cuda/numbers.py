"""Complex numbers in Triton, as pairs of a real and an imaginary block."""

import torch
import triton
import triton.language as tl

BLOCK = 512


def parts(tensor: torch.Tensor) -> torch.Tensor:
    """What a kernel takes for a complex tensor. It shares the memory of a plain contiguous one."""
    return torch.view_as_real(tensor.resolve_conj().contiguous())


@triton.jit
def load(pointer: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.split(tl.load(pointer + 2 * index[:, None] + tl.arange(0, 2)[None, :], mask[:, None], 0.0))


@triton.jit
def store(pointer: tl.tensor, index: tl.tensor, mask: tl.tensor, real: tl.tensor, imaginary: tl.tensor) -> None:
    pairs = tl.join(real, imaginary).to(pointer.dtype.element_ty)
    tl.store(pointer + 2 * index[:, None] + tl.arange(0, 2)[None, :], pairs, mask[:, None])


@triton.jit
def times(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    """(a + i b) (c + i d)."""
    return a * c - b * d, a * d + b * c


@triton.jit
def places(size: tl.tensor, block: tl.constexpr) -> tl.tensor:
    """This program's indices within a field of `size`, which of them exist, and where its field starts."""
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    return index, index < size, tl.program_id(1).to(tl.int64) * size


@triton.jit
def _fill(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def try_out(device: torch.device) -> None:
    """Compile and launch a kernel."""
    with torch.cuda.device(device):
        _fill[(1,)](torch.empty(1, dtype=torch.float32, device=device))
