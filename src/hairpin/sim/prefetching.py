"""Asking for memory before it is needed, which changes no result.

Each world is on another map, so a look-up by place misses the processor's cache three times in a
row: for the cell, its members, and their rows. Kernels ask for these a few worlds ahead.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hairpin.arrays import Bools, Ints
from hairpin.sim.jit import Records, inlined
from hairpin.sim.map_tables import Layer, cell_at

_LINE = 64  # bytes


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Ask for `count` elements of a contiguous array. Going past its end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        first = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        # Unlike `array.itemsize` this is a constant, so asking for one element takes no loop.
        size = builder.mul(arguments[2], cgutils.intp_t(context.get_abi_sizeof(data.type.pointee)))
        read, keep, not_code = (cgutils.int32_t(each) for each in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0i8")
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(_LINE)) as (offset, _):
            builder.call(function, [builder.gep(first, [offset]), read, keep, not_code])

    return types.void(array, types.int64, types.int64), generate


@inlined
def prefetch_around(
    layer: Layer,
    worlds: Records,
    bodies: Records,
    counts: Ints,
    wanted: Bools,
    w: int,
    reach: float,
) -> None:
    """In world `w`, ask for the rows within `reach` of the next worlds' `wanted` bodies.

    Those are among the first `counts` of each world.
    """
    for lead in range(1, min(4, len(worlds) - w)):
        grid = layer.grids[worlds[w + lead].scene]
        for slot in range(min(counts[w + lead], wanted.shape[1])):
            if not wanted[w + lead, slot]:
                continue
            body = bodies[w + lead, slot]
            left, bottom = cell_at(grid, body.x - reach, body.y - reach)
            right, top = cell_at(grid, body.x + reach, body.y + reach)
            for row in range(bottom, top + 1):
                first = grid.first_cell + row * grid.columns
                if lead == 3:
                    prefetch(layer.cell_starts, first + left, 1)
                    continue
                start, stop = layer.cell_starts[first + left], layer.cell_starts[first + right + 1]
                if lead == 2:
                    prefetch(layer.members, start, stop - start)
                    continue
                for member in range(np.uint64(start), np.uint64(stop)):
                    prefetch(layer.rows, layer.members[member], 1)
