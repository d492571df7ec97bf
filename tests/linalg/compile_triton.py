"""Compile each Triton kernel for an H100, which needs no GPU. The interpreter accepts more than the compiler does."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from neuralhelm.linalg.cuda import banded, stencil, vectors

SINGLE, DOUBLE, INTS, LONGS, INT = "*fp32", "*fp64", "*i32", "*i64", "i32"


def build(kernel, *types, **constants):
    constants["block"] = 512
    signature = dict(zip((name for name in kernel.arg_names if name not in constants), types, strict=True))
    source = ASTSource(kernel, {name: signature.get(name, "constexpr") for name in kernel.arg_names}, constants)
    print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))


if __name__ == "__main__":
    # Triton makes a constant of an argument that is None.
    build(stencil._apply, INTS, INTS, DOUBLE, SINGLE, "fp32", DOUBLE, SINGLE, INT, INT, planes=9)
    build(stencil._apply, INTS, INTS, SINGLE, SINGLE, "fp32", SINGLE, INT, INT, planes=1, base=None)
    build(stencil._sweep, INTS, INTS, *[SINGLE] * 3, LONGS, *[SINGLE] * 3, INT, INT, planes=5)
    build(stencil._sweep, INTS, INTS, *[SINGLE] * 3, LONGS, *[SINGLE] * 2, INT, INT, planes=5, guess=None)
    build(banded._mix, LONGS, *[SINGLE] * 4, *[INT] * 4, taps=8)
    build(banded._mix, LONGS, *[SINGLE] * 3, *[INT] * 4, taps=8, base=None)
    build(vectors._inner_products, (SINGLE, SINGLE), SINGLE, DOUBLE, INT, INT)
    build(vectors._combine, (SINGLE, SINGLE), *[DOUBLE] * 4, INT, INT)
