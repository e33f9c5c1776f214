"""SIMD operations for numba, as LLVM vectors that compile for any processor.

A vector has `&`, `|`, `^`, and `+`, `<<` and `>>` on lanes of 16 bits. Memory is addressed by
an array and a number of bytes, without bounds checks.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext as Context
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from probshap.common import kernels

# numba's type stubs lack some options, and do not know that callers of an intrinsic omit `typing`.
njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic

type Builder = ir.IRBuilder
type Value = ir.Value
type Values = Sequence[Value]

_BYTE, _LANE, _INDEX, _WORD = map(ir.IntType, (8, 16, 32, 64))

# With reference counts, the kernels take three times as long. No public option turns them off.
_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "_nrt": False}

kernel = kernels.kernel(**_OPTIONS)  # For functions that allocate nothing.


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return njit(function, no_cpython_wrapper=True, error_model="numpy", **_OPTIONS)


def aligned_zeros(count: int) -> np.ndarray:
    """`count` zero bytes that start on a cache line."""
    memory = np.zeros(count + 64, dtype=np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + count]


class Vector(types.Type):
    def __init__(self, size: int) -> None:
        self.size, self.llvm = size, ir.VectorType(_LANE, size // 2)
        super().__init__(f"Vector({size})")

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Vector, (self.size,)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _shuffle(builder: Builder, first: Value, second: Value, picks: Iterable[int]) -> Value:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(picks))(picks))


def _spread(builder: Builder, value: Value, count: int) -> Value:
    single = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INDEX(0))
    return _shuffle(builder, single, single, [0] * count)


def _define(operation: Callable[..., object], instruction: str) -> None:
    """Give vectors an operator; a whole number on its right stands for itself in each lane."""

    @type_callable(operation)
    def result_type(context: TypingContext) -> Any:
        return lambda first, second: first if isinstance(first, Vector) else None

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Integer)
    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        first, second = arguments
        if second.type != first.type:
            second = _spread(builder, builder.trunc(second, _LANE), first.type.count)
        return getattr(builder, instruction)(first, second)


_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.add, "add")
_define(operator.lshift, "shl")
_define(operator.rshift, "lshr")


def _address(
    context: Context, builder: Builder, signature: Signature, arguments: Values, pointee: ir.Type
) -> Value:
    """Where the first two arguments, an array and a number of bytes, point."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    start = builder.gep(builder.bitcast(data, _BYTE.as_pointer()), [offset])
    return builder.bitcast(start, pointee.as_pointer())


def _loader(kind: Any) -> Any:
    def load(typing: TypingContext, array: types.Type, offset: types.Type) -> Any:
        def emit(
            context: Context, builder: Builder, signature: Signature, arguments: Values
        ) -> Value:
            address = _address(context, builder, signature, arguments, context.get_value_type(kind))
            return builder.load(address, align=1)

        return kind(array, offset), emit

    return intrinsic(load)


load2, load4, load32, load64 = map(_loader, (types.uint16, types.uint32, Vector(32), Vector(64)))


@intrinsic
def store(typing: TypingContext, array: types.Type, offset: types.Type, value: types.Type) -> Any:
    """Write a vector or a number."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        address = _address(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=1)

    return types.void(array, offset, value), emit


@intrinsic
def look_up(typing: TypingContext, array: types.Type, offset: types.Type, indices: Vector) -> Any:
    """For each of 32 bytes below 16, that entry of the 16-byte table at `offset`."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        half, whole = ir.VectorType(_BYTE, 16), ir.VectorType(_BYTE, 32)
        table = builder.load(_address(context, builder, signature, arguments, half), align=1)
        picks = builder.bitcast(arguments[2], whole)
        features = context.codegen().magic_tuple()[2]  # type: ignore[attr-defined]
        if "+avx2" in features.split(","):
            shuffle = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(whole, [whole, whole]), "llvm.x86.avx2.pshuf.b"
            )
            found = builder.call(
                shuffle, [_shuffle(builder, table, table, [*range(16)] * 2), picks]
            )
        else:
            halves = (_shuffle(builder, picks, picks, range(at, at + 16)) for at in (0, 16))
            low, high = (_permute(builder, table, part) for part in halves)
            found = _shuffle(builder, low, high, range(32))
        return builder.bitcast(found, indices.llvm)

    return indices(array, offset, indices), emit


def _permute(builder: Builder, table: Value, picks: Value) -> Value:
    """`table[picks]`, in the form that LLVM turns into a processor's byte shuffle."""
    found = table.type(None)
    for lane in map(_INDEX, range(16)):
        pick = builder.zext(builder.extract_element(picks, lane), _WORD)
        found = builder.insert_element(found, builder.extract_element(table, pick), lane)
    return found


@intrinsic
def all_same(typing: TypingContext, array: types.Type, offset: types.Type) -> Any:
    """Whether the 16 float64 numbers at `offset` have the same bits."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        words = ir.VectorType(_WORD, 16)
        cells = builder.load(_address(context, builder, signature, arguments, words), align=1)
        differs = builder.icmp_unsigned("!=", cells, _shuffle(builder, cells, cells, [0] * 16))
        return builder.icmp_unsigned("==", builder.bitcast(differs, _LANE), _LANE(0))

    return types.boolean(array, offset), emit


@intrinsic
def missing_bits(typing: TypingContext, array: types.Type, offset: types.Type) -> Any:
    """A bit for each of the 16 float64 numbers at `offset`, set if it is NaN."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        numbers = ir.VectorType(ir.DoubleType(), 16)
        cells = builder.load(_address(context, builder, signature, arguments, numbers), align=1)
        return builder.bitcast(builder.fcmp_unordered("uno", cells, cells), _LANE)

    return types.uint16(array, offset), emit


@intrinsic
def grid_cells(
    typing: TypingContext,
    array: types.Type,
    offset: types.Type,
    origin: types.Type,
    scale: types.Type,
    top: types.Type,
) -> Any:
    """`(x - origin) * scale` within 0 and `top`, for 16 float64 numbers; 0 for NaN."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        numbers = ir.VectorType(ir.DoubleType(), 16)
        cells = builder.load(_address(context, builder, signature, arguments, numbers), align=1)
        origin, scale, top = (_spread(builder, number, 16) for number in arguments[2:])
        cells, zero = builder.fmul(builder.fsub(cells, origin), scale), numbers(None)
        cells = builder.select(builder.fcmp_ordered(">", cells, zero), cells, zero)
        cells = builder.select(builder.fcmp_ordered("<", cells, top), cells, top)
        return builder.trunc(builder.fptosi(cells, ir.VectorType(_INDEX, 16)), Vector(32).llvm)

    return Vector(32)(array, offset, *[types.float64] * 3), emit


@intrinsic
def count_below(
    typing: TypingContext, array: types.Type, offset: types.Type, number: types.Type
) -> Any:
    """How many of the 4 float64 numbers at `offset` are less than `number`."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        numbers = ir.VectorType(ir.DoubleType(), 4)
        cells = builder.load(_address(context, builder, signature, arguments, numbers), align=1)
        below = builder.fcmp_ordered("<", cells, _spread(builder, arguments[2], 4))
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(4)), _WORD))

    return types.int64(array, offset, types.float64), emit


@intrinsic
def bit_of_each(typing: TypingContext, vector: Vector, bit: types.Type) -> Any:
    """That bit of each of a vector's 32 lanes."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        shift = builder.sub(_LANE(15), builder.trunc(arguments[1], _LANE))
        moved = builder.shl(arguments[0], _spread(builder, shift, 32))
        return builder.bitcast(builder.icmp_signed("<", moved, vector.llvm(None)), _INDEX)

    return types.uint32(vector, types.int64), emit


@intrinsic
def count_bits(typing: TypingContext, vector: Vector) -> Any:
    """How many bits of a vector are set."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        bits = builder.bitcast(arguments[0], ir.IntType(8 * vector.size))
        return builder.trunc(builder.ctpop(bits), _WORD)

    return types.int64(vector), emit


@intrinsic
def count_word_bits(typing: TypingContext, word: types.Type) -> Any:
    """How many bits of an integer are set."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), emit


@intrinsic
def any_bit(typing: TypingContext, vector: Vector) -> Any:
    """Whether any bit of a vector is set."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        bits = builder.bitcast(arguments[0], ir.IntType(8 * vector.size))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector), emit


@intrinsic
def lowest_bit(typing: TypingContext, word: types.Type) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.uint64(types.uint64), emit
