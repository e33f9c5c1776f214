"""Eight float64 numbers as one numba value, so that a kernel works on eight components at once.

The loops over components are too short for the compiler to vectorise them well by itself.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# numba supplies an intrinsic's first argument, which type checkers cannot know.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic

LANES = 8
ROUNDER = 1.5 * 2.0**52
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    """A number in every lane; lanes are left as they are."""
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset : offset + LANES]` of a contiguous array, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=8, typ=_VECTOR)

    return _lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:2])
        builder.store(_spread(builder, args[2]), address, align=8)

    return types.void(array, types.intp, value), emit


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset]`, without numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.load(builder.gep(data, [args[1]]))

    return array.dtype(array, types.intp), emit


@intrinsic
def either(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no` for integers, without a branch that would be mispredicted."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.intp(types.boolean, types.intp, types.intp), emit


@intrinsic
def scaled(typing: Any, value: Any, shifted: Any) -> Any:
    """`value * 2**n`, where `shifted` is `n + ROUNDER`, which leaves `n` in its low bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = ir.VectorType(ir.IntType(64), LANES)
        bits, power = (builder.bitcast(arg, whole) for arg in args)
        return builder.bitcast(builder.add(bits, builder.shl(power, whole([52] * LANES))), _VECTOR)

    return _lanes(_lanes, _lanes), emit


@intrinsic
def largest(typing: Any, value: Any) -> Any:
    """The largest lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_element(args[0], ir.IntType(32)(i)) for i in range(LANES)]
        while len(parts) > 1:
            parts = [*parts[2:], _larger(builder, *parts[:2])]
        return parts[0]

    return types.float64(_lanes), emit


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        return builder.call(root, args)

    return _lanes(_lanes), emit


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lanewise(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return combine(builder, *(_spread(builder, arg) for arg in args))

        return _lanes(*(kind if kind == _lanes else types.float64 for kind in (a, b))), emit

    return apply


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def implement(a, b):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        return (lambda a, b: apply(a, b)) if _lanes in (a, b) else None


maximum = _lanewise(_larger)
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
