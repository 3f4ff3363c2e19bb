"""Sixteen float32 values as one value in a kernel, for loops that LLVM will not vectorise itself.

Packs take + - * /, with each other or with numbers. They are portable LLVM vectors, so
every processor gets its own instructions.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from hairpin.sim.jit import address_of

PACK = 16
Pack: TypeAlias = Any
_I32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), PACK)
_FAST = ("fast",)


class _PackType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("pack")


@register_model(_PackType)
class _PackModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_PACK_TYPE = _PackType()


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _PACK_TYPE:
        return value
    first = builder.insert_element(
        _VECTOR(None), context.cast(builder, value, kind, types.float32), _I32(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, PACK)([0] * PACK))


def _operation(build: Callable[..., Any], result: Any = _PACK_TYPE) -> Any:
    """A function of two packs or numbers, from `build(builder, a, b)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(signature.args, arguments, strict=True)
        return build(builder, *(_as_vector(context, builder, *each) for each in given))

    return intrinsic(lambda _, a, b: (result(a, b), generate))


def _pick(comparison: str) -> Any:
    return _operation(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    )


def _bits(builder: Any, a: Any, b: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(PACK))
    return builder.zext(mask, ir.IntType(64))


def _zero_where_positive(builder: Any, values: Any, test: Any) -> Any:
    zeros = _VECTOR([0.0] * PACK)
    return builder.select(builder.fcmp_ordered("<=", test, zeros), values, zeros)


larger, smaller = _pick(">"), _pick("<")
bits_at_most = _operation(_bits, types.int64)
"""An integer whose bit k says whether a[k] <= b[k]."""
zero_where_positive = _operation(_zero_where_positive)
"""The first pack, with zeros where the second is above zero."""


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = address_of(context, builder, kind, array, index, PACK)
    return builder.bitcast(first, _VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index : index + PACK]` of a contiguous float32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature.args[0], *arguments), align=4)

    return _PACK_TYPE(array, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, pack: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], _address(context, builder, signature.args[0], *arguments[:2]), 4
        )

    return types.void(array, types.int64, pack), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. One has to be."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _operation(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FAST))

    def for_packs(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if _PACK_TYPE in (a, b) else None

    overload(symbol, inline="always")(for_packs)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
