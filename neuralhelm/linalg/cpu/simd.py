"""A numba type for `LANES` complex numbers in vector registers.

LLVM does not vectorise loops over interleaved complex numbers well, nor loops that read many rows of one array. Kernels
therefore work on packs, which LLVM lowers to whatever vector width the processor has::

    for i in range(0, n, LANES):
        store(out, i, n - i, load(a, i, n - i) * load(b, i, n - i))

Indices count elements of a C-contiguous array as if it were flat, and are not checked. Packs add, subtract and multiply
with each other and multiply with numbers; the result is in double precision if either side is.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
# Whether the processor holds sixteen packs in double precision, as with AVX-512. Others hold four.
WIDE_REGISTERS = "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)

_INT = ir.IntType(32)
_WIDTH = 2 * LANES
_FAST = ("contract", "reassoc", "nsz")
_REAL_PARTS = [i & ~1 for i in range(_WIDTH)]
_IMAGINARY_PARTS = [i | 1 for i in range(_WIDTH)]
_SWAPPED = [i ^ 1 for i in range(_WIDTH)]
_ALTERNATING = [i + _WIDTH * (i & 1) for i in range(_WIDTH)]


class Pack(types.Type):
    """`LANES` complex numbers whose parts have `bits` bits each."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(name=f"Pack{bits}")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, _vector(pack.bits))


def _vector(bits: int) -> Any:
    return ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), _WIDTH)


def _bits(kind: Any) -> int:
    if isinstance(kind, Pack):
        return kind.bits
    return kind.bitwidth // 2 if isinstance(kind, types.Complex) else kind.bitwidth


def _is_complex_array(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.layout == "C" and isinstance(kind.dtype, types.Complex)


def _shuffle(builder: Any, order: list[int], first: Any, second: Any = None) -> Any:
    indices = ir.Constant(ir.VectorType(_INT, len(order)), order)
    return builder.shuffle_vector(first, first if second is None else second, indices)


def _repeat(builder: Any, *values: Any) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, _WIDTH), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT(lane))
    return _shuffle(builder, [i % len(values) for i in range(_WIDTH)], vector)


def _as_vector(builder: Any, value: Any, kind: Any, bits: int) -> Any:
    """A pack or a number in the given precision. A real number fills the imaginary lanes too."""
    if isinstance(kind, types.Complex):
        value = _repeat(builder, builder.extract_value(value, 0), builder.extract_value(value, 1))
    elif isinstance(kind, types.Float):
        value = _repeat(builder, value)
    if _bits(kind) == bits:
        return value
    return (builder.fpext if bits == 64 else builder.fptrunc)(value, _vector(bits))


def _element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(_element(context, builder, kind, array, index), _vector(_bits(kind.dtype)).as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(_INT, _WIDTH), [i // 2 for i in range(_WIDTH)])
    return builder.icmp_signed("<", lanes, _repeat(builder, builder.trunc(count, _INT)))


def _call_masked(builder: Any, action: str, bits: int, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{action}.v{_WIDTH}f{bits}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def load(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    """The next ``min(count, LANES)`` elements from `index`, padded with zeros."""
    if not _is_complex_array(array):
        return None
    bits = _bits(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, count = _address(context, builder, array, *arguments[:2]), arguments[2]
        result = cgutils.alloca_once(builder, _vector(bits))
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=4), result)
            with part:
                mask, zeros = _first_lanes(builder, count), ir.Constant(_vector(bits), None)
                builder.store(_call_masked(builder, "load", bits, zeros.type, address, _INT(4), mask, zeros), result)
        return builder.load(result)

    return Pack(bits)(array, types.intp, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, count: Any, pack: Any) -> Any:
    """Write the first ``min(count, LANES)`` numbers of `pack` from `index`, in the array's precision."""
    if not _is_complex_array(array):
        return None
    bits = _bits(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, count = _address(context, builder, array, *arguments[:2]), arguments[2]
        value = _as_vector(builder, arguments[3], pack, bits)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(value, address, align=4)
            with part:
                _call_masked(
                    builder, "store", bits, ir.VoidType(), value, address, _INT(4), _first_lanes(builder, count)
                )

    return types.void(array, types.intp, types.intp, pack), generate


@intrinsic
def zeros_for(typing_context: Any, array: Any) -> Any:
    """A pack of zeros in the precision of `array`, which may be real."""
    bits = _bits(array.dtype)
    return Pack(bits)(array), lambda context, builder, signature, arguments: ir.Constant(_vector(bits), None)


@intrinsic
def widened(typing_context: Any, pack: Any) -> Any:
    """The same numbers in double precision."""
    return Pack(64)(pack), lambda context, builder, signature, arguments: _as_vector(builder, arguments[0], pack, 64)


@intrinsic
def split(typing_context: Any, pack: Any) -> Any:
    """A pack in double precision as two in single: the rounded numbers, and what they leave out."""
    result = types.UniTuple(Pack(32), 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rounded = builder.fptrunc(arguments[0], _vector(32))
        remainder = builder.fsub(arguments[0], builder.fpext(rounded, _vector(64)))
        return context.make_tuple(builder, result, [rounded, builder.fptrunc(remainder, _vector(32))])

    return result(pack), generate


@intrinsic
def conjugate(typing_context: Any, pack: Any) -> Any:
    """The complex conjugate of each number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffle(builder, _ALTERNATING, arguments[0], builder.fneg(arguments[0]))

    return pack(pack), generate


@intrinsic
def magnitudes(typing_context: Any, pack: Any) -> Any:
    """Each number with its real and its imaginary part made positive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{_WIDTH}f{pack.bits}")
        return builder.call(function, arguments)

    return pack(pack), generate


@intrinsic
def repeated(typing_context: Any, number: Any) -> Any:
    """A complex number in every lane."""
    bits = _bits(number)
    return Pack(bits)(number), lambda context, builder, signature, values: _as_vector(builder, values[0], number, bits)


@intrinsic
def backwards(typing_context: Any, pack: Any) -> Any:
    """The numbers in the opposite order."""
    order = [(_WIDTH - 1 - i) ^ 1 for i in range(_WIDTH)]
    return pack(pack), lambda context, builder, signature, arguments: _shuffle(builder, order, arguments[0])


@intrinsic
def reciprocal(typing_context: Any, pack: Any) -> Any:
    """One over each number, whose square must be in range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        squares = _scale(builder, arguments[0], arguments[0])
        parts = builder.fdiv(arguments[0], _add(builder, squares, _shuffle(builder, _SWAPPED, squares)))
        return _shuffle(builder, _ALTERNATING, parts, builder.fneg(parts))

    return pack(pack), generate


@intrinsic
def flushed(typing_context: Any, pack: Any) -> Any:
    """With zero for parts below 1e-25, which would soon turn subnormal. Many processors crawl on those."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        below, above = (ir.Constant(vector.type, [limit] * _WIDTH) for limit in (1e-25, -1e-25))
        is_tiny = builder.and_(builder.fcmp_ordered("<", vector, below), builder.fcmp_ordered(">", vector, above))
        return builder.select(is_tiny, ir.Constant(vector.type, None), vector)

    return pack(pack), generate


@intrinsic
def total(typing_context: Any, pack: Any) -> Any:
    """The sum over the lanes, in double precision."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, width = _as_vector(builder, arguments[0], pack, 64), _WIDTH
        while width > 2:
            width //= 2
            halves = (_shuffle(builder, list(range(start, start + width)), vector) for start in (0, width))
            vector = builder.fadd(*halves)
        result = context.make_complex(builder, types.complex128)
        result.real, result.imag = (builder.extract_element(vector, _INT(part)) for part in (0, 1))
        return result._getvalue()

    return types.complex128(pack), generate


@intrinsic
def differ(typing_context: Any, first: Any, second: Any) -> Any:
    """Whether two packs are unequal in any lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.bitcast(builder.fcmp_unordered("!=", *arguments), ir.IntType(_WIDTH))
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(first, second), generate


@intrinsic
def transpose(typing_context: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Copy a square of `LANES` rows, which are `stride` apart, with its rows made into columns."""
    vector = _vector(_bits(source.dtype))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(kind: Any, place: Any, index: int) -> Any:
            array, first, step = place
            return _address(context, builder, kind, array, builder.add(first, builder.mul(step, step.type(index))))

        rows = [builder.load(row(source, arguments[:3], index), align=4) for index in range(LANES)]
        # Interleaving the upper half of the rows with the lower, log2(LANES) times, transposes them.
        halves = [
            [2 * (start + lane // 2) + _WIDTH * (lane & 1) + part for lane in range(LANES) for part in (0, 1)]
            for start in (0, LANES // 2)
        ]
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(rows[: LANES // 2], rows[LANES // 2 :], strict=True)
            rows = [_shuffle(builder, order, *pair) for pair in pairs for order in halves]
        for index, values in enumerate(rows):
            builder.store(values, builder.bitcast(row(target, arguments[3:], index), vector.as_pointer()), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@intrinsic
def read(typing_context: Any, array: Any, index: Any) -> Any:
    """One element of an array of any type, without the test for a negative index that ``array[index]`` makes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_element(context, builder, array, *arguments))

    return array.dtype(array, types.intp), generate


@intrinsic
def write(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Set one element, as `read` gets it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _element(context, builder, array, *arguments[:2]))

    return types.void(array, types.intp, array.dtype), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start fetching the pack at `index` into the cache. The index may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_element(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, LANES * array.dtype.bitwidth // 8, 64):
            # The constants say: for reading, into every level, as data.
            builder.call(function, [builder.gep(address, [_INT(line)]), _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), generate


@intrinsic
def subtract_product(typing_context: Any, pack: Any, number: Any, factor: Any) -> Any:
    """``pack - number * factor`` in two fused operations, where the operators take three."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, vector = arguments[0], _as_vector(builder, arguments[2], factor, pack.bits)
        swapped = _shuffle(builder, _SWAPPED, vector)
        times_i = _scale(builder, swapped, ir.Constant(vector.type, [-1.0, 1.0] * LANES))
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector.type, [vector.type] * 3), f"llvm.fmuladd.v{_WIDTH}f{pack.bits}"
        )
        for part, term in enumerate((vector, times_i)):
            weight = _as_vector(builder, builder.extract_value(arguments[1], part), number.underlying_float, pack.bits)
            result = builder.call(fused, [builder.fneg(weight), term, result])
        return result

    return pack(pack, number, factor), generate


@intrinsic
def add_by_parts(typing_context: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add ``left * right`` to a pair of packs that `join_parts` turns into the sum.

    A long sum then takes one shuffle a term, where the operators take three.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (_as_vector(builder, arguments[at], signature.args[at], sums.dtype.bits) for at in (1, 2))
        terms = (_scale(builder, first, each) for each in (second, _shuffle(builder, _SWAPPED, second)))
        parts = cgutils.unpack_tuple(builder, arguments[0])
        return context.make_tuple(builder, sums, [_add(builder, *pair) for pair in zip(parts, terms, strict=True)])

    return sums(sums, left, right), generate


@intrinsic
def join_parts(typing_context: Any, sums: Any) -> Any:
    """The sum that `add_by_parts` has gathered."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        straight, crossed = cgutils.unpack_tuple(builder, arguments[0])
        real = _subtract(builder, straight, _shuffle(builder, _SWAPPED, straight))
        return _shuffle(builder, _ALTERNATING, real, _add(builder, crossed, _shuffle(builder, _SWAPPED, crossed)))

    return sums.dtype(sums), generate


def _add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right, flags=_FAST)


def _subtract(builder: Any, left: Any, right: Any) -> Any:
    return builder.fsub(left, right, flags=_FAST)


def _scale(builder: Any, left: Any, right: Any) -> Any:
    return builder.fmul(left, right, flags=_FAST)


def _multiply(builder: Any, left: Any, right: Any) -> Any:
    straight = _scale(builder, _shuffle(builder, _REAL_PARTS, left), right)
    crossed = _scale(builder, _shuffle(builder, _IMAGINARY_PARTS, left), _shuffle(builder, _SWAPPED, right))
    return _shuffle(builder, _ALTERNATING, _subtract(builder, straight, crossed), _add(builder, straight, crossed))


def _define(operators: list[Callable[..., Any]], left_kind: type, operation: Callable[..., Any]) -> None:
    """Give ``left_kind <operator> Pack`` its meaning."""

    @intrinsic
    def compute(typing_context: Any, left: Any, right: Any) -> Any:
        bits = max(_bits(left), _bits(right))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = (_as_vector(builder, *pair, bits) for pair in zip(arguments, signature.args, strict=True))
            return operation(builder, *vectors)

        return Pack(bits)(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba wants the same signature as the lambda's
        if isinstance(left, left_kind) and isinstance(right, Pack):
            return lambda left, right: compute(left, right)
        return None

    for each in operators:
        overload(each)(choose)


_define([operator.add, operator.iadd], Pack, _add)
_define([operator.sub, operator.isub], Pack, _subtract)
_define([operator.mul, operator.imul], Pack, _multiply)
_define([operator.mul], types.Complex, _multiply)
_define([operator.mul], types.Float, _scale)
