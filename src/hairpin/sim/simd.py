"""SIMD operations for the loops that LLVM does not vectorise by itself.

A `Simd` is sixteen float32 values, which take + - * / with each other or with numbers. All of it
is written as portable LLVM vectors, so every processor gets its own instructions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from hairpin.arrays import Array
from hairpin.sim.jit import inlined

SIMD_WIDTH, PIXEL_BLOCK = 16, 8
ALIGNMENT = 4 * SIMD_WIDTH  # bytes, which is also a line of the cache
Simd: TypeAlias = Any
_I8, _I32, _F32 = ir.IntType(8), ir.IntType(32), ir.FloatType()
_VECTOR = ir.VectorType(_F32, SIMD_WIDTH)
_WORDS, _FLOATS = ir.VectorType(_I32, PIXEL_BLOCK), ir.VectorType(_F32, PIXEL_BLOCK)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike, alignment: int = ALIGNMENT) -> Array:
    """Allocate an array that begins at a multiple of `alignment` bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    return room[start : start + size].view(dtype).reshape(shape)


class _SimdType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("vector")


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_SIMD_TYPE = _SimdType()


def _splat(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, count)([0] * count))


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _SIMD_TYPE:
        return value
    return _splat(builder, context.cast(builder, value, kind, types.float32), SIMD_WIDTH)


def _pointer(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: Any, spare: int = 0
) -> Any:
    """Point to a `vector` of elements of a contiguous array, from a flat `index`.

    Under NUMBA_BOUNDSCHECK they must lie within it, or within the `spare` ones that follow it.
    """
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        size = builder.add(fields.nitems, index.type(spare))
        for each in index, builder.add(index, index.type(vector.count - 1)):
            cgutils.do_boundscheck(context, builder, each, size)
    return builder.bitcast(builder.gep(fields.data, [index]), vector.as_pointer())


def _operation(build: Callable[..., Any], result: Any = _SIMD_TYPE) -> Any:
    """Make a function of two vectors or numbers from `build(builder, a, b)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(signature.args, arguments, strict=True)
        return build(builder, *(_as_vector(context, builder, *each) for each in given))

    return intrinsic(lambda _, a, b: (result(a, b), generate))


def _pick(comparison: str) -> Any:
    return _operation(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    )


def _bits(builder: Any, a: Any, b: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(SIMD_WIDTH))
    return builder.zext(mask, ir.IntType(64))


def _zero_where_positive(builder: Any, values: Any, test: Any) -> Any:
    zeros = _VECTOR([0.0] * SIMD_WIDTH)
    return builder.select(builder.fcmp_ordered("<=", test, zeros), values, zeros)


larger, smaller = _pick(">"), _pick("<")
bits_at_most = _operation(_bits, types.int64)  # bit k says whether a[k] <= b[k]
zero_where_positive = _operation(_zero_where_positive)  # a, with zeros where b > 0


@inlined
def magnitude(values: Simd) -> Simd:
    return larger(values, 0 - values)


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any) -> Any:
    """Load `array.flat[index : index + SIMD_WIDTH]` of a contiguous float32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _pointer(context, builder, signature.args[0], arguments[0], arguments[1], _VECTOR)
        return builder.load(address, align=4)

    return _SIMD_TYPE(array, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _pointer(context, builder, signature.args[0], arguments[0], arguments[1], _VECTOR)
        builder.store(arguments[2], address, 4)

    return types.void(array, types.int64, vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, of vectors or numbers. Unlike the operators, it is never rearranged."""
    is_vector = _SIMD_TYPE in (a, b, c)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if is_vector:
            given = zip(signature.args, arguments, strict=True)
            arguments = [_as_vector(context, builder, *each) for each in given]
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type] * 3)
        name = f"llvm.fmuladd.v{SIMD_WIDTH}f32" if is_vector else "llvm.fmuladd.f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _SIMD_TYPE(a, b, c) if is_vector else types.float64(*[types.float64] * 3), generate


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def stream(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store around the cache, to an address that is a multiple of ALIGNMENT."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _pointer(context, builder, signature.args[0], arguments[0], arguments[1], _VECTOR)
        stored = builder.store(arguments[2], address, ALIGNMENT)
        stored.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return types.void(array, types.int64, vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_in_frame(_: Any, rows: Any, index: Any, out: Any, at: Any, frame: Any) -> Any:
    """Copy eight float32 values from `rows.flat[index:]` to `out.flat[at:]`, as a body sees them.

    They are x, y, cos, sin, three that stay as they are, and z. The `frame` is the body's x, y, z,
    cos and sin, a factor on x and y, and a height. Return whether the point comes out within 1 of
    the body, and within that height of it.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def vector(*values: Any) -> Any:
            result = _FLOATS(None)
            for lane, value in enumerate(values):
                value = value if isinstance(value, ir.Value) else _F32(value)
                result = builder.insert_element(result, value, _I32(lane))
            return result

        def shuffle(values: Any, *lanes: int) -> Any:
            return builder.shuffle_vector(values, _FLOATS([0.0] * 8), _WORDS(list(lanes)))

        source, target = (
            _pointer(context, builder, signature.args[k], arguments[k], arguments[k + 1], _FLOATS)
            for k in (0, 2)
        )
        x, y, z, cos, sin, scale, height = cgutils.unpack_tuple(builder, arguments[4])
        moved = builder.fsub(builder.load(source, align=4), vector(x, y, 0, 0, 0, 0, 0, z))
        moved = builder.fmul(moved, vector(scale, scale, *[1] * 6))
        sines = vector(*[sin, builder.fneg(sin)] * 2, *[0] * 4)
        across = builder.fmul(shuffle(moved, 1, 0, 3, 2, 5, 4, 7, 6), sines, flags=["contract"])
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)  # by hand, so alike wherever it is used
        fused = cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.v8f32")
        builder.store(builder.call(fused, [moved, vector(*[cos] * 4, *[1] * 4), across]), target, 4)
        squares = builder.fmul(moved, moved)
        squares = builder.fadd(squares, shuffle(squares, 1, *[8] * 7))
        limits = vector(1, *[1e30] * 6, builder.fmul(height, height))
        beyond = builder.bitcast(builder.fcmp_ordered(">", squares, limits), _I8)
        return builder.icmp_unsigned("==", beyond, _I8(0))

    pose = types.UniTuple(types.float32, 7)
    return types.boolean(rows, types.int64, out, types.int64, pose), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """Define an operator. Numba's `overload` would compile a function for each use."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(signature.args, arguments, strict=True)
        vectors = (_as_vector(context, builder, *each) for each in given)
        return getattr(builder, instruction)(*vectors, flags=["fast"])

    type_callable(symbol)(lambda _: lambda a, b: _SIMD_TYPE if _SIMD_TYPE in (a, b) else None)
    for kinds in (_SimdType, _SimdType), (_SimdType, types.Any), (types.Any, _SimdType):
        lower_builtin(symbol, *kinds)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic  # type: ignore[untyped-decorator]
def raise_pixels(
    _: Any, canvas: Any, index: Any, count: Any, rank: Any, slope: Any, colour: Any
) -> Any:
    """Draw up to PIXEL_BLOCK pixels without a branch. The canvas must have room for them all.

    For each k below `count`: canvas.flat[index + k] = max(itself, int(rank + slope * k) << 16 |
    colour), with ranks capped at 65535.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        canvas, index, count = arguments[:3]
        rank, slope, colour = (_splat(builder, each, PIXEL_BLOCK) for each in arguments[3:])
        steps = builder.fmul(slope, _FLOATS([float(k) for k in range(PIXEL_BLOCK)]))
        ranks, cap = builder.fadd(rank, steps), _FLOATS([65535.0] * PIXEL_BLOCK)
        ranks = builder.select(builder.fcmp_ordered("<", ranks, cap), ranks, cap)
        new = builder.shl(builder.fptosi(ranks, _WORDS), _WORDS([16] * PIXEL_BLOCK))
        new = builder.and_(builder.or_(new, colour), _first_lanes(builder, count))
        address = _pointer(context, builder, signature.args[0], canvas, index, _WORDS, PIXEL_BLOCK)
        old = builder.load(address, align=4)
        builder.store(builder.select(builder.icmp_unsigned(">", new, old), new, old), address, 4)

    scalars = types.int64, types.int32, types.float32, types.float32, types.int32
    return types.void(canvas, *scalars), generate


@intrinsic  # type: ignore[untyped-decorator]
def pack_pixels(_: Any, pixels: Any, out: Any, index: Any) -> Any:
    """Copy the lower three bytes of a block of uint32 `pixels` to `out[3 * index:]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pixels, out, index = arguments
        source = _pointer(context, builder, signature.args[0], pixels, index, _WORDS)
        words = builder.load(source, align=4)
        channels = builder.bitcast(words, ir.VectorType(_I8, 4 * PIXEL_BLOCK))
        kept = [k for k in range(4 * PIXEL_BLOCK) if k % 4 != 3]
        rgb = builder.shuffle_vector(channels, channels, ir.VectorType(_I32, len(kept))(kept))
        offset = builder.mul(index, index.type(3))
        builder.store(rgb, _pointer(context, builder, signature.args[1], out, offset, rgb.type), 1)

    return types.void(pixels, out, types.int64), generate


def _first_lanes(builder: Any, count: Any) -> Any:
    """Load a mask from a table. A comparison would become a masked store, which is slow on AMD."""
    masks = ir.ArrayType(_I32, 2 * PIXEL_BLOCK)([-1] * PIXEL_BLOCK + [0] * PIXEL_BLOCK)
    table = cgutils.global_constant(builder, builder.module.get_unique_name("masks"), masks)
    unused = builder.sub(_I32(PIXEL_BLOCK), count)
    unused = builder.select(builder.icmp_signed("<", unused, _I32(0)), _I32(0), unused)
    address = builder.gep(table, [_I32(0), unused])
    return builder.load(builder.bitcast(address, _WORDS.as_pointer()), align=4)
