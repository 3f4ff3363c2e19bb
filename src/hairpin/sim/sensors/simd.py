"""The two operations of the camera for which LLVM does not find the vector code by itself.

They are written as portable LLVM vectors, so every processor gets its own instructions.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hairpin.sim.jit import address_of

LANES = 8
_I8, _I32, _F32 = ir.IntType(8), ir.IntType(32), ir.FloatType()
_WORDS, _FLOATS = ir.VectorType(_I32, LANES), ir.VectorType(_F32, LANES)


@intrinsic  # type: ignore[untyped-decorator]
def raise_pixels(
    _: Any, canvas: Any, index: Any, count: Any, rank: Any, slope: Any, colour: Any
) -> Any:
    """Draw up to LANES pixels without a branch. The canvas must have LANES more from `index`.

    For each k below `count`: canvas.flat[index + k] = max(itself, int(rank + slope * k) << 16 |
    colour), with ranks capped at 65535.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        canvas, index, count, rank, slope, colour = arguments
        steps = builder.fmul(_splat(builder, slope), _FLOATS([float(k) for k in range(LANES)]))
        ranks, cap = builder.fadd(_splat(builder, rank), steps), _FLOATS([65535.0] * LANES)
        ranks = builder.select(builder.fcmp_ordered("<", ranks, cap), ranks, cap)
        new = builder.shl(builder.fptosi(ranks, _WORDS), _WORDS([16] * LANES))
        new = builder.or_(new, _splat(builder, colour))
        new = builder.and_(new, _first_lanes(builder, count))
        first = address_of(context, builder, signature.args[0], canvas, index, LANES, spare=LANES)
        address = builder.bitcast(first, _WORDS.as_pointer())
        old = builder.load(address, align=4)
        builder.store(builder.select(builder.icmp_unsigned(">", new, old), new, old), address, 4)

    scalars = types.int64, types.int32, types.float32, types.float32, types.int32
    return types.void(canvas, *scalars), generate


@intrinsic  # type: ignore[untyped-decorator]
def pack_pixels(_: Any, pixels: Any, out: Any, index: Any) -> Any:
    """Copy the lower three bytes of LANES uint32 `pixels` from `index` to `out[3 * index:]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pixels, out, index = arguments
        wide, narrow = ir.VectorType(_I8, 4 * LANES), ir.VectorType(_I8, 3 * LANES)
        source = address_of(context, builder, signature.args[0], pixels, index, LANES)
        loaded = builder.load(builder.bitcast(source, wide.as_pointer()), align=4)
        kept = ir.VectorType(_I32, 3 * LANES)([k for k in range(4 * LANES) if k % 4 != 3])
        offset = builder.mul(index, index.type(3))
        target = address_of(context, builder, signature.args[1], out, offset, 3 * LANES)
        target = builder.bitcast(target, narrow.as_pointer())
        builder.store(builder.shuffle_vector(loaded, loaded, kept), target, 1)

    return types.void(pixels, out, types.int64), generate


def _first_lanes(builder: Any, count: Any) -> Any:
    """A mask, from a table: a comparison would turn into a masked store, which is slow on AMD."""
    masks = ir.ArrayType(_I32, 2 * LANES)([-1] * LANES + [0] * LANES)
    table = cgutils.global_constant(builder, builder.module.get_unique_name("masks"), masks)
    unused = builder.sub(_I32(LANES), count)
    unused = builder.select(builder.icmp_signed("<", unused, _I32(0)), _I32(0), unused)
    address = builder.gep(table, [_I32(0), unused])
    return builder.load(builder.bitcast(address, _WORDS.as_pointer()), align=4)


def _splat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _I32(0))
    return builder.shuffle_vector(vector, vector, _WORDS([0] * LANES))
