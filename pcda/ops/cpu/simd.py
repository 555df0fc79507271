"""A 16-lane SIMD vector type and its intrinsics, for Numba kernels.

LLVM's auto-vectorizer performs poorly on rows of 32 to 256 channels, and cannot keep a running
maximum and its index in registers. These are generic LLVM vectors, so they compile for any
processor. Numba passes each intrinsic a typing context as `_`, which callers omit.

Numba's cache does not track this file: delete `__pycache__` in this directory after editing it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
# The registers hold 32 of these vectors with AVX-512, and 8 with AVX2 or NEON.
HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
_INT32 = ir.IntType(32)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
# For each byte value, the indices of its set bits, followed by those of its cleared bits.
_SET_BIT_INDICES = np.argsort(1 - _BITS, kind="stable").astype(np.int32)


class Vector(types.Type):
    """The Numba type of a vector with `LANES` elements.

    Args:
        dtype: The Numba type of each element.
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, LANES))


def _get_vector_type(array: Any) -> Vector:
    """Map integer arrays to int32 vectors, except uint16, which represents bfloat16 in NumPy."""
    if array.dtype == types.uint16:
        return Vector(types.float32)
    return Vector(types.int32 if isinstance(array.dtype, types.Integer) else array.dtype)


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: Vector
) -> Any:
    """Cast a scalar `value` and broadcast it to every lane. A vector is returned unchanged."""
    if isinstance(value_type, Vector):
        return value
    zeros = ir.Constant(context.get_value_type(vector_type), None)
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    vector = builder.insert_element(zeros, scalar, _INT32(0))
    return builder.shuffle_vector(vector, zeros, ir.Constant(ir.VectorType(_INT32, LANES), None))


def _emit_address(context: Any, builder: Any, arg_types: Any, args: Any) -> tuple[Any, Any]:
    """Return the address of `array[row, column]`, and the element count to the end of the row."""
    array = context.make_array(arg_types[0])(context, builder, args[0])
    row, column = (context.cast(builder, args[i], arg_types[i], types.intp) for i in (1, 2))
    width = builder.extract_value(array.shape, 1)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    return address, builder.sub(width, column)


def _emit_access(context: Any, builder: Any, arg_types: Any, args: Any, value: Any = None) -> Any:
    """Load from `array[row, column:column + LANES]`, or store `value`, masked at the row's end."""
    address, remaining_count = _emit_address(context, builder, arg_types, args)
    memory_type = ir.VectorType(context.get_data_type(arg_types[0].dtype), LANES)
    pointer = builder.bitcast(address, memory_type.as_pointer())
    result = cgutils.alloca_once(builder, memory_type)
    is_full = builder.icmp_signed(">=", remaining_count, remaining_count.type(LANES))
    with builder.if_else(is_full, likely=True) as (unmasked_branch, masked_branch):
        with unmasked_branch:
            if value is None:
                builder.store(builder.load(pointer, align=1), result)
            else:
                builder.store(value, pointer, align=1)
        with masked_branch:
            limit = _emit_broadcast(
                context, builder, remaining_count, types.intp, Vector(types.int32)
            )
            mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(LANES))), limit)
            suffix = f"v{LANES}{memory_type.element.intrinsic_name}.p0"
            if value is None:
                operands = [pointer, _INT32(1), mask, ir.Constant(memory_type, None)]
                loaded = _emit_call(builder, f"llvm.masked.load.{suffix}", memory_type, operands)
                builder.store(loaded, result)
            else:
                operands = [value, pointer, _INT32(1), mask]
                _emit_call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), operands)
    return builder.load(result)


def _emit_call(builder: Any, name: str, return_type: Any, operands: list[Any], *flags: str) -> Any:
    signature = ir.FunctionType(return_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, operands, fastmath=flags)


@intrinsic
def load_vector(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Load `array[row, column:column + LANES]` from a C-contiguous matrix, padded with zeros."""
    assert array.ndim == 2 and array.layout == "C"
    vector_type = _get_vector_type(array)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = _emit_access(context, builder, signature.args, args)
        if array.dtype == types.uint16:
            words = builder.zext(value, ir.VectorType(_INT32, LANES))
            shifted = builder.shl(words, ir.Constant(words.type, [16] * LANES))
            return builder.bitcast(shifted, context.get_value_type(vector_type))
        if array.dtype != vector_type.dtype:
            return builder.sext(value, context.get_value_type(vector_type))
        return value

    return vector_type(array, row, column), generate_code


@intrinsic
def load_unmasked(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Load a float vector as `load_vector` does, without a bounds check. Rows must be padded."""
    assert array.ndim == 2 and array.layout == "C" and isinstance(array.dtype, types.Float)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, _ = _emit_address(context, builder, signature.args, args)
        pointer_type = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(address, pointer_type), align=1)

    return Vector(array.dtype)(array, row, column), generate_code


@intrinsic
def store_vector(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Store `vector` at `array[row, column:column + LANES]`, truncated at the end of the row."""
    assert array.ndim == 2 and array.layout == "C" and vector == _get_vector_type(array)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = args[3]
        if array.dtype != vector.dtype:
            value = builder.trunc(value, ir.VectorType(context.get_data_type(array.dtype), LANES))
        _emit_access(context, builder, signature.args, args, value)

    return types.void(array, row, column, vector), generate_code


@intrinsic
def fill_vector(_: Any, like: Any, value: Any) -> Any:
    """Broadcast `value` to a vector of the type that `load_vector` returns for the array `like`."""
    vector_type = _get_vector_type(like)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_broadcast(context, builder, args[1], signature.args[1], vector_type)

    return vector_type(like, value), generate_code


@intrinsic
def select_lanes(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Compute `if_true if mask else if_false` in each lane. `if_true` may be a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = _emit_broadcast(context, builder, args[1], signature.args[1], if_false)
        return builder.select(args[0], value, args[2])

    return if_false(mask, if_true, if_false), generate_code


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """Return the maximum over the lanes of `vector`, which must not contain NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane_type = args[0].type.element
        is_integer = isinstance(vector.dtype, types.Integer)
        reduction, *flags = ["smax"] if is_integer else ["fmax", "nnan"]
        name = f"llvm.vector.reduce.{reduction}.v{LANES}{lane_type.intrinsic_name}"
        return _emit_call(builder, name, lane_type, list(args), *flags)

    return vector.dtype(vector), generate_code


@intrinsic
def store_indices(_: Any, array: Any, row: Any, column: Any, mask: Any, base: Any) -> Any:
    """Store `base + lane` for each true lane of `mask` contiguously, and return their count.

    The output starts at `array[row, column]`, and needs space for `LANES` values. A lookup table
    compresses eight lanes at a time, because LLVM's compress intrinsic is slow without AVX-512.
    """
    assert array.ndim == 2 and array.layout == "C" and array.dtype == types.int32

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, _ = _emit_address(context, builder, signature.args, args)
        int32x8, table_type = ir.VectorType(_INT32, 8), types.int32[:, ::1]
        table = context.make_constant_array(builder, table_type, _SET_BIT_INDICES)
        table_address = context.make_array(table_type)(context, builder, table).data
        bases = _emit_broadcast(context, builder, args[4], signature.args[4], Vector(types.int32))
        bases = builder.shuffle_vector(bases, bases, ir.Constant(int32x8, None))
        count = ir.IntType(64)(0)
        for lane in range(0, LANES, 8):
            submask = builder.shuffle_vector(args[3], args[3], int32x8(list(range(lane, lane + 8))))
            bits = builder.zext(builder.bitcast(submask, ir.IntType(8)), count.type)
            entry = builder.gep(builder.bitcast(table_address, int32x8.as_pointer()), [bits])
            indices = builder.add(
                builder.load(entry, align=4), builder.add(bases, int32x8([lane] * 8))
            )
            destination = builder.bitcast(builder.gep(address, [count]), int32x8.as_pointer())
            builder.store(indices, destination, align=1)
            count = builder.add(count, builder.ctpop(bits))
        return count

    return types.int64(array, row, column, mask, base), generate_code


def _overload_operators(operators: list[Callable[..., Any]], instruction: str) -> None:
    """Overload `vector <operator> vector_or_scalar` with an LLVM instruction or comparison."""
    is_comparison = not instruction.isalpha()

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = args[0], _emit_broadcast(context, builder, args[1], signature.args[1], left)
            if isinstance(left.dtype, types.Integer):
                if is_comparison:
                    return builder.icmp_signed(instruction, *operands)
                return getattr(builder, instruction)(*operands)
            if is_comparison:
                return builder.fcmp_ordered(instruction, *operands)
            return getattr(builder, f"f{instruction}")(*operands, flags=["contract"])

        return (Vector(types.boolean) if is_comparison else left)(left, right), generate_code

    def select_implementation(left: Any, right: Any) -> Any:
        def apply_operator(left: Any, right: Any) -> Any:
            return apply_instruction(left, right)

        return apply_operator if isinstance(left, Vector) else None

    for python_operator in operators:
        overload(python_operator)(select_implementation)


_overload_operators([operator.add, operator.iadd], "add")
_overload_operators([operator.sub], "sub")
_overload_operators([operator.mul], "mul")
_overload_operators([operator.gt], ">")
_overload_operators([operator.ge], ">=")
_overload_operators([operator.eq], "==")
