"""SIMD vectors of float64, bit masks and unchecked loads for numba kernels.

Tree leaves are too short for LLVM's loop vectorizer, so kernels process `LANES` rows explicitly.
LLVM maps the vectors to the registers of the target CPU. Each lane performs the IEEE operations
of scalar code in the same order: nothing is fused or reordered.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic, models, register_model

type Lanes = Any  # In a kernel, a vector or a float64, as determined at compile time.
type Arguments = tuple[ir.Value, ...]
type CodeGenerator = Callable[[BaseContext, ir.IRBuilder, object, Arguments], ir.Value]
type Intrinsic = tuple[object, CodeGenerator]  # numba's signature and its implementation

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("dask_dbscan.Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()


def emit_call(builder: ir.IRBuilder, name: str, *values: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic whose operands and result are all float64, or all vectors."""
    value_type = values[0].type
    full_name = f"llvm.{name}.{f'v{LANES}f64' if value_type == _VECTOR else 'f64'}"
    signature = ir.FunctionType(value_type, [value_type] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, values)


def emit_broadcast(builder: ir.IRBuilder, value: ir.Value, target_type: ir.Type) -> ir.Value:
    """Convert `value` to `target_type`, a float64 or a vector."""
    if value.type == target_type:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
    return builder.shuffle_vector(first, first, zeros)


def emit_select(builder: ir.IRBuilder, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def emit_address(
    context: BaseContext, builder: ir.IRBuilder, array: types.Array, args: Arguments
) -> ir.Value:
    """The address of flat offset `args[1]` in the C-ordered array `args[0]`."""
    return builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])


@intrinsic
def load_unchecked(_: object, array: types.Array, offset: types.Integer) -> Intrinsic | None:
    """Load from a flat offset in a C-ordered array, without numba's test for a negative index."""
    if array.layout != "C":
        return None
    return array.dtype(array, types.intp), lambda context, builder, _, args: context.unpack_value(
        builder, array.dtype, emit_address(context, builder, array, args)
    )


def emit_load(builder: ir.IRBuilder, address: ir.Value, target_type: ir.Type) -> ir.Value:
    return builder.load(
        builder.bitcast(address, target_type.as_pointer()), align=8, typ=target_type
    )


@intrinsic
def load_vector(_: object, array: types.Array, offset: types.Integer) -> Intrinsic:
    """Load `LANES` values from a flat offset in a C-ordered array, which must extend that far."""
    return _vector(array, types.intp), lambda context, builder, _, args: emit_load(
        builder, emit_address(context, builder, array, args), _VECTOR
    )


@intrinsic
def store_vector(_: object, array: types.Array, offset: types.Integer, values: object) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, args: Arguments) -> object:
        address = builder.bitcast(emit_address(context, builder, array, args), _VECTOR.as_pointer())
        builder.store(args[2], address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _vector), generate


@intrinsic
def splat(_: object, value: types.Float) -> Intrinsic:
    return _vector(types.float64), lambda _, builder, __, args: emit_broadcast(
        builder, args[0], _VECTOR
    )


def define_lanewise(operation: Callable[..., ir.Value]) -> Callable[[Lanes, Lanes], Lanes]:
    """Define a binary operation on floats or vectors. A float beside a vector is broadcast."""

    def resolve(_: object, a: types.Type, b: types.Type) -> Intrinsic:
        result = _vector if _vector in (a, b) else types.float64
        target_type = _VECTOR if result is _vector else ir.DoubleType()
        return result(a, b), lambda _, builder, __, args: operation(
            builder, *(emit_broadcast(builder, value, target_type) for value in args)
        )

    return intrinsic(resolve)


add = define_lanewise(lambda builder, a, b: builder.fadd(a, b))
multiply = define_lanewise(lambda builder, a, b: builder.fmul(a, b))
copysign = define_lanewise(lambda builder, a, b: emit_call(builder, "copysign", a, b))
subtract = define_lanewise(lambda builder, a, b: builder.fsub(a, b))
maximum = define_lanewise(lambda builder, a, b: emit_select(builder, ">", a, b))
minimum = define_lanewise(lambda builder, a, b: emit_select(builder, "<", a, b))


@intrinsic
def get_lane(_: object, values: _VectorType, index: types.Integer) -> Intrinsic:
    signature = types.float64(_vector, types.intp)
    return signature, lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def mask_less_equal(_: object, values: _VectorType, bound: types.Type) -> Intrinsic:
    """A mask with bit i set if lane i is at most `bound`, or at most lane i of `bound`."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, args: Arguments) -> object:
        flags = builder.fcmp_ordered("<=", args[0], emit_broadcast(builder, args[1], _VECTOR))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_vector, bound), generate


@intrinsic
def count_trailing_zeros(_: object, mask: types.Integer) -> Intrinsic:
    signature = types.int64(types.int64)
    return signature, lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def count_bits(_: object, mask: types.Integer) -> Intrinsic:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])
