"""Explicit SIMD for kernels: vectors of LANES (16) float32, int16 or boolean values, one for each pixel of a tile.

LLVM's auto-vectorizer cannot handle a loop that branches once per tile, which is how the cost follows the component
count. These values are LLVM vectors, so they compile to AVX, SSE or NEON.
- F32x16 supports + - * / abs and comparisons, with a scalar on either side.
- I16x16 supports the same at half the cost or less. It is signed and wraps on overflow. Division, or a float operand,
  promotes it to F32x16. `>>`, `saturating_add` and `unsigned_to_f32` treat it as unsigned.
- Mask16 supports & | ~.

Loads and stores address an array of any shape by its flat element offset, with no bounds check.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types

from edgegmm.jit.numba_internals import Signature, TargetContext, cgutils
from edgegmm.jit.simd_types import (
    I32_VECTOR,
    Lowering,
    emit_conversion,
    emit_llvm_call,
    emit_narrowing,
    emit_widening,
    f32x16,
    i16x16,
    intrinsic,
    make_lowering,
    make_select_emitter,
    make_vector_type,
    mask16,
)
from edgegmm.jit.simd_types import LANES as LANES

# Vectors exist only in compiled code, where numba infers their types. These aliases document them.
type F32x16 = Any
type I16x16 = Any
type Mask16 = Any
type Vector = F32x16 | I16x16
type Colour16 = tuple[Vector, Vector, Vector]  # three channels of one tile

_FLOAT_PAIR = types.UniTuple(types.float32, 2)


@intrinsic
def to_f32(_: object, value: types.Type) -> Lowering:
    """Broadcast a scalar, or convert signed I16x16, to F32x16."""
    return make_lowering(f32x16, (value,), lambda b, x: x, f32x16)


@intrinsic
def to_i16(_: object, value: types.Type) -> Lowering:
    """Broadcast a scalar to I16x16, or truncate F32x16 and saturate it to 0..65535."""
    return make_lowering(i16x16, (value,), lambda b, x: x, i16x16)


@intrinsic
def unsigned_to_f32(_: object, value: types.Type) -> Lowering:
    """Convert I16x16, read as unsigned, to F32x16."""
    return make_lowering(f32x16, (value,), lambda b, x: emit_widening(b, x, types.uint16), i16x16)


@intrinsic
def saturating_add(_: object, first: types.Type, second: types.Type) -> Lowering:
    """Add two I16x16 as unsigned, saturating at 65535."""
    return make_lowering(i16x16, (first, second), lambda b, x, y: emit_llvm_call(b, "uadd.sat", x, y), i16x16)


@intrinsic
def false_mask(_: object) -> Lowering:
    """Return a Mask16 that is false in every lane."""
    return make_lowering(mask16, (), lambda b: mask16.vector(None))


@intrinsic
def where(_: object, condition: types.Type, if_true: types.Type, if_false: types.Type) -> Lowering:
    return make_lowering(None, (condition, if_true, if_false), lambda b, c, x, y: b.select(c, x, y))


@intrinsic
def minimum(_: object, first: types.Type, second: types.Type) -> Lowering:
    return make_lowering(None, (first, second), make_select_emitter("<"))


@intrinsic
def maximum(_: object, first: types.Type, second: types.Type) -> Lowering:
    return make_lowering(None, (first, second), make_select_emitter(">"))


@intrinsic
def sqrt(_: object, value: types.Type) -> Lowering:
    return make_lowering(f32x16, (value,), lambda b, x: emit_llvm_call(b, "sqrt", x), f32x16)


@intrinsic
def any_lane(_: object, condition: types.Type) -> Lowering:
    bits = ir.IntType(LANES)
    return make_lowering(types.boolean, (condition,), lambda b, c: b.icmp_unsigned("!=", b.bitcast(c, bits), bits(0)))


@intrinsic
def to_bitmask(_: object, condition: types.Type) -> Lowering:
    """Pack a Mask16 into an integer, with lane 0 in bit 0."""
    bits = ir.IntType(LANES)
    return make_lowering(types.int64, (condition,), lambda b, c: b.zext(b.bitcast(c, bits), ir.IntType(64)))


@intrinsic
def count_trailing_zeros(_: object, bits: Any) -> Lowering:
    """Return the index of the lowest set bit."""
    return bits(bits), lambda _context, builder, _signature, values: builder.cttz(values[0], ir.IntType(1)(1))


@intrinsic
def iota(_: object) -> Lowering:
    """Return the lane indices 0..15 as F32x16."""
    return make_lowering(f32x16, (), lambda b: f32x16.vector([float(lane) for lane in range(LANES)]))


def make_shuffle(indices: Iterable[int]) -> Any:
    """Return an intrinsic that selects the 16 `indices` from the concatenation of two vectors."""
    lanes = list(indices)
    return intrinsic(
        lambda _, a, b: make_lowering(None, (a, b), lambda b, x, y: b.shuffle_vector(x, y, I32_VECTOR(lanes)))
    )


def _emit_address(
    context: TargetContext,
    builder: ir.IRBuilder,
    signature: Signature,
    values: tuple[ir.Value, ...],
    length: int = LANES,
) -> ir.Value:
    array_type = signature.args[0]
    data = context.make_array(array_type)(context, builder, values[0]).data
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    vector = ir.VectorType(context.get_data_type(array_type.dtype), length)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def load(_: object, array: types.Array, offset: types.Type) -> Lowering:
    """Load 16 float32, or 8- or 16-bit integers, as F32x16."""

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        return emit_widening(
            builder, builder.load(_emit_address(context, builder, signature, values), align=1), array.dtype
        )

    return f32x16(array, offset), codegen


@intrinsic
def load_i16(_: object, array: types.Array, offset: types.Type) -> Lowering:
    """Load 16 uint8 or uint16 as I16x16."""

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        return builder.zext(builder.load(_emit_address(context, builder, signature, values), align=1), i16x16.vector)

    return i16x16(array, offset), codegen


@intrinsic
def load_scalar(_: object, array: types.Array, offset: types.Type) -> Lowering:
    """Load one unsigned element as int64."""

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        stored = builder.load(_emit_address(context, builder, signature, values, 1), align=1)
        return builder.zext(builder.extract_element(stored, ir.IntType(32)(0)), ir.IntType(64))

    return types.int64(array, offset), codegen


@intrinsic
def prefetch(_: object, array: types.Array, offset: types.Type) -> Lowering:
    """Prefetch the element at `offset`, which may be out of bounds."""

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        address = builder.bitcast(_emit_address(context, builder, signature, values), cgutils.voidptr_t)
        i32 = ir.IntType(32)
        function = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, i32, i32, i32])
        read_prefetch_arguments = [address, i32(0), i32(3), i32(1)]
        builder.call(
            cgutils.get_or_insert_function(builder.module, function, "llvm.prefetch.p0"), read_prefetch_arguments
        )
        return context.get_dummy_value()

    return types.none(array, offset), codegen


def _make_channel_loader(pixel_count: int, emit_lanes: Callable[[ir.IRBuilder, ir.Value], ir.Value]) -> Any:
    """Return an intrinsic that deinterleaves `pixel_count` three-byte pixels. `emit_lanes` widens each channel."""
    result = types.UniTuple(i16x16, 3)

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        packed = builder.load(_emit_address(context, builder, signature, values, 3 * pixel_count), align=1)
        index_type = ir.VectorType(ir.IntType(32), pixel_count)
        indices = (index_type(list(range(channel, 3 * pixel_count, 3))) for channel in range(3))
        channels = [emit_lanes(builder, builder.shuffle_vector(packed, packed, lanes)) for lanes in indices]
        return context.make_tuple(builder, result, channels)

    return intrinsic(lambda _, array, offset: (result(array, offset), codegen))


def _emit_pair_sums(builder: ir.IRBuilder, channel: ir.Value) -> ir.Value:
    pairs = builder.bitcast(channel, i16x16.vector)
    low_bytes = builder.and_(pairs, i16x16.vector([255] * LANES))
    return builder.add(low_bytes, builder.lshr(pairs, i16x16.vector([8] * LANES)))


# Each takes (array, offset), and returns three I16x16: 16 pixels, or the sums of 16 pairs of adjacent pixels.
load_channels = _make_channel_loader(LANES, lambda builder, channel: builder.zext(channel, i16x16.vector))
load_channel_pair_sums = _make_channel_loader(2 * LANES, _emit_pair_sums)


@intrinsic
def store(_: object, array: Any, offset: types.Type, value: types.Type) -> Lowering:
    """Store 16 elements. F32x16 is truncated and saturated to an unsigned dtype; other values must be in range."""

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        if array.dtype == types.float32:
            stored = emit_conversion(context, builder, values[2], value, f32x16)
        elif value == f32x16:
            stored = emit_narrowing(builder, values[2], array.dtype.bitwidth)
        else:
            stored = emit_conversion(context, builder, values[2], value, i16x16)
            stored = builder.trunc(stored, make_vector_type(ir.IntType(array.dtype.bitwidth)))
        builder.store(stored, _emit_address(context, builder, signature, values), align=1)
        return context.get_dummy_value()

    return types.none(array, offset, value), codegen


def _emit_lanes(builder: ir.IRBuilder, vector: ir.Value, indices: Iterable[int]) -> ir.Value:
    lanes = list(indices)
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _emit_half_sums(context: TargetContext, builder: ir.IRBuilder, total: ir.Value) -> ir.Value:
    """Sum each half of `total`, a vector of floats or signed integers, and return a tuple of two float32."""
    is_integer = isinstance(total.type.element, ir.IntType)
    half_length = total.type.count // 2
    distance = half_length // 2
    while distance:
        partners = _emit_lanes(builder, total, (lane ^ distance for lane in range(2 * half_length)))
        total = (builder.add if is_integer else builder.fadd)(total, partners)
        distance //= 2
    sums = [builder.extract_element(total, ir.IntType(32)(lane)) for lane in (0, half_length)]
    sums = [builder.sitofp(value, ir.FloatType()) for value in sums] if is_integer else sums
    return context.make_tuple(builder, _FLOAT_PAIR, sums)


@intrinsic
def sum_halves(_: object, value: types.Type) -> Lowering:
    """Return the sums of lanes 0..7 and of lanes 8..15, as float32. The sums of an I16x16 must fit in int16."""
    return _FLOAT_PAIR(value), lambda context, builder, _signature, values: _emit_half_sums(context, builder, values[0])


@intrinsic
def dot_halves(_: object, first: types.BaseTuple, second: types.BaseTuple) -> Lowering:
    """Multiply two tuples of I16x16 elementwise in int32, and return `sum_halves` of the sum of the products."""

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, _signature: object, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        total = ir.VectorType(ir.IntType(32), LANES // 2)(None)
        for factors in zip(*(cgutils.unpack_tuple(builder, value) for value in values), strict=True):
            products = builder.mul(*(builder.sext(factor, I32_VECTOR) for factor in factors))
            # Adding adjacent products first lets x86 use one multiply-add instruction.
            pair_sums = builder.add(*(_emit_lanes(builder, products, range(start, LANES, 2)) for start in (0, 1)))
            total = builder.add(total, pair_sums)
        return _emit_half_sums(context, builder, total)

    return _FLOAT_PAIR(first, second), codegen
