"""The numba types behind `simd`: their data model, conversions and operator overloads."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from edgegmm.jit.numba_internals import Signature, TargetContext, cgutils

intrinsic: Any = extending.intrinsic  # its stub keeps the typing context among the arguments

type Lowering = tuple[Signature, Callable[..., ir.Value]]  # what an intrinsic returns

LANES = 16
_FAST_MATH_FLAGS = ("nnan", "ninf", "nsz", "contract")


def make_vector_type(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, LANES)


class _VectorType(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        self.vector = make_vector_type(element)
        super().__init__(name)


f32x16 = _VectorType("f32x16", ir.FloatType())
mask16 = _VectorType("mask16", ir.IntType(1))
i16x16 = _VectorType("i16x16", ir.IntType(16))
I32_VECTOR = make_vector_type(ir.IntType(32))


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, value_type: _VectorType) -> None:
        super().__init__(manager, value_type, value_type.vector)


def _promote_types(*argument_types: Any) -> _VectorType:
    """Return the vector type to which operands of `argument_types` are promoted."""
    all_integers = i16x16 in argument_types and all(
        value_type in (i16x16, mask16) or isinstance(value_type, types.Integer) for value_type in argument_types
    )
    return i16x16 if all_integers else f32x16


def emit_widening(builder: ir.IRBuilder, stored: ir.Value, dtype: Any) -> ir.Value:
    if dtype == types.float32:
        return stored
    return builder.sitofp((builder.sext if dtype.signed else builder.zext)(stored, I32_VECTOR), f32x16.vector)


def emit_narrowing(builder: ir.IRBuilder, value: ir.Value, bits: int) -> ir.Value:
    """Convert floats to unsigned integers of `bits` bits. The clamp is free, since CPUs narrow with saturation."""
    integers = builder.fptosi(value, I32_VECTOR)
    for symbol, limit in ((">", I32_VECTOR(None)), ("<", I32_VECTOR([2**bits - 1] * LANES))):
        integers = builder.select(builder.icmp_signed(symbol, integers, limit), integers, limit)
    return builder.trunc(integers, make_vector_type(ir.IntType(bits)))


def emit_conversion(
    context: TargetContext, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type, target_type: _VectorType
) -> ir.Value:
    if value_type in (target_type, mask16):
        return value
    if value_type == i16x16:
        return emit_widening(builder, value, types.int16)
    if value_type == f32x16:
        return emit_narrowing(builder, value, 16)
    scalar = context.cast(builder, value, value_type, types.int64 if target_type == i16x16 else types.float32)
    scalar = builder.trunc(scalar, i16x16.vector.element) if target_type == i16x16 else scalar
    first = builder.insert_element(target_type.vector(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, I32_VECTOR(None))


def make_lowering(
    result: Any, argument_types: tuple[Any, ...], emit: Callable[..., Any], operand_type: Any = None
) -> Lowering:
    """Return an intrinsic's signature and code generator.

    `emit` receives each numeric argument as `operand_type`. That and `result` default to the promoted type.
    """
    operand_type = operand_type or _promote_types(*argument_types)

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, _signature: object, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        return emit(
            builder,
            *(
                emit_conversion(context, builder, *pair, operand_type)
                for pair in zip(values, argument_types, strict=True)
            ),
        )

    return (result or operand_type)(*argument_types), codegen


def emit_llvm_call(builder: ir.IRBuilder, name: str, *values: Any) -> ir.Value:
    vector = values[0].type
    signature = ir.FunctionType(vector, [value.type for value in values])
    name = f"llvm.{name}.v{LANES}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _register_operator(
    function: Callable[..., object],
    typer: Callable[..., Signature | None],
    lower: Callable[..., Lowering],
    *patterns: tuple[object, ...],
) -> None:
    """Emit `function` inline for arguments that match a pattern. `overload` would compile a function for each use."""
    type_callable(function)(lambda _context: typer)

    def codegen(
        context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: tuple[ir.Value, ...]
    ) -> ir.Value:
        return lower(*signature.args)[1](context, builder, signature, values)

    for pattern in patterns:
        lower_builtin(function, *pattern)(codegen)


def _overload_binary(
    function: Callable[..., object], emit: Callable[..., Any], result: Any = None, operand_type: Any = None
) -> None:
    def lower(first: types.Type, second: types.Type) -> Lowering:
        return make_lowering(result, (first, second), emit, operand_type)

    def infer_signature(first: types.Type, second: types.Type) -> Signature | None:
        return lower(first, second)[0] if isinstance(first, _VectorType) or isinstance(second, _VectorType) else None

    patterns = (_VectorType, _VectorType), (_VectorType, types.Any), (types.Any, _VectorType)
    _register_operator(function, infer_signature, lower, *patterns)


def _overload_unary(function: Callable[..., object], operand: _VectorType, emit: Callable[..., Any]) -> None:
    _register_operator(
        function,
        lambda value: operand(operand) if value == operand else None,
        lambda value: make_lowering(operand, (value,), emit),
        (operand,),
    )


def _make_arithmetic_emitter(opcode: str) -> Callable[..., Any]:
    return lambda b, x, y: (
        getattr(b, opcode)(x, y) if x.type == i16x16.vector else getattr(b, "f" + opcode)(x, y, flags=_FAST_MATH_FLAGS)
    )


def _make_comparison_emitter(symbol: str) -> Callable[..., Any]:
    return lambda b, x, y: (b.icmp_signed if x.type == i16x16.vector else b.fcmp_ordered)(symbol, x, y)


def make_select_emitter(symbol: str) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
        if x.type == i16x16.vector:
            return builder.select(builder.icmp_signed(symbol, x, y), x, y)
        return builder.select(builder.fcmp_ordered(symbol, x, y, flags=_FAST_MATH_FLAGS), x, y, flags=_FAST_MATH_FLAGS)

    return emit


for _name in ("add", "sub", "mul"):
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _overload_binary(_function, _make_arithmetic_emitter(_name))
for _function in (operator.truediv, operator.itruediv):
    _overload_binary(_function, _make_arithmetic_emitter("div"), operand_type=f32x16)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _overload_binary(getattr(operator, _name), _make_comparison_emitter(_symbol), mask16)
for _function in (operator.and_, operator.iand):
    _overload_binary(_function, lambda b, x, y: b.and_(x, y), mask16)
for _function in (operator.or_, operator.ior):
    _overload_binary(_function, lambda b, x, y: b.or_(x, y), mask16)
_overload_binary(operator.rshift, lambda b, x, y: b.lshr(x, y), operand_type=i16x16)
_overload_unary(operator.invert, mask16, lambda b, x: b.xor(x, mask16.vector([1] * LANES)))
_overload_unary(operator.neg, f32x16, lambda b, x: b.fneg(x))
_overload_unary(abs, f32x16, lambda b, x: emit_llvm_call(b, "fabs", x))
_overload_unary(abs, i16x16, lambda b, x: emit_llvm_call(b, "abs", x, ir.IntType(1)(0)))
