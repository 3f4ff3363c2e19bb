"""A matrix product that finds its operands by offsets, and so is also a convolution."""

import numpy as np

from hairpin.arrays import Array, Floats, Ints
from hairpin.sim.jit import inlined, kernel
from hairpin.sim.simd import SIMD_WIDTH, Simd, larger, load, store

NO_FLOOR: np.float32 = np.finfo(np.float32).min
_ROWS = 6  # whose sums, with a row of the other operand, fill the registers of AVX2
_DEPTH = 256  # rows of the other operand that stay in the cache together


@kernel
def multiply(
    a: Floats,
    a_rows: Ints,
    a_columns: Ints,
    b: Floats,
    out: Floats,
    out_rows: Ints,
    out_columns: Ints,
    bias: Floats,
    floor: np.float32,
) -> None:
    """Compute max(A @ b + bias, floor). With an empty `bias`, add the product to what is there.

    A[i, k] is `a[a_rows[i] + a_columns[k]]`. `b` is [k, SIMD_WIDTH * len(out_columns)], and each
    SIMD_WIDTH of the result's columns start at `out[out_rows[i] + out_columns[j]]`.
    """
    width, depth, last = b.shape[1], len(a_columns), len(a_rows) - 1
    for start in range(0, depth, _DEPTH):
        stop = min(start + _DEPTH, depth)
        least = floor if stop == depth else NO_FLOOR
        is_first = start == 0 and len(bias) > 0
        for i in range(0, last + 1, _ROWS):
            r0, r1, r2 = a_rows[i], a_rows[min(i + 1, last)], a_rows[min(i + 2, last)]
            r3, r4 = a_rows[min(i + 3, last)], a_rows[min(i + 4, last)]
            r5 = a_rows[min(i + 5, last)]
            for j in range(len(out_columns)):
                column = j * SIMD_WIDTH
                s0 = s1 = s2 = s3 = s4 = s5 = larger(0.0, 0.0)
                for k in range(start, stop):
                    at, row = a_columns[np.uintp(k)], load(b, k * width + column)
                    s0, s1 = s0 + row * _at(a, r0 + at), s1 + row * _at(a, r1 + at)
                    s2, s3 = s2 + row * _at(a, r2 + at), s3 + row * _at(a, r3 + at)
                    s4, s5 = s4 + row * _at(a, r4 + at), s5 + row * _at(a, r5 + at)
                sums: tuple[Simd, ...] = s0, s1, s2, s3, s4, s5
                for r in range(min(_ROWS, last + 1 - i)):
                    place = out_rows[i + r] + out_columns[j]
                    before = load(bias, column) if is_first else load(out, place)
                    store(out, place, larger(least, before + sums[r]))


@inlined
def _at(values: Floats, index: int) -> float:
    """An unsigned index spares the test for a negative one."""
    return values[np.uintp(index)]  # type: ignore[no-any-return]


@kernel
def mask_and_sum(gradient: Floats, outputs: Floats, floor: np.float32, sums: Floats) -> None:
    """Zero `gradient` [n, width] where `outputs` are at their floor, and add its rows to `sums`."""
    for i in range(len(gradient)):
        for j in range(gradient.shape[1]):
            gradient[i, j] = gradient[i, j] if outputs[i, j] > floor else 0
            sums[j] += gradient[i, j]


@kernel
def standardise(
    values: Array, rows: Ints, mean: Floats, scale: Floats, limit: np.float32, out: Floats
) -> None:
    """Fill `out` [len(rows), size] with those rows of `values`, standardised and clipped."""
    for i in range(len(rows)):
        row = rows[i]
        for j in range(out.shape[1]):
            value = (np.float32(values[row, j]) - mean[j]) * scale[j]
            out[i, j] = min(max(value, -limit), limit)
