"""The bodies that are present, as columns of numbers, so that each agent scans many at a time."""

import math

import numpy as np

from hairpin.arrays import Floats
from hairpin.sim.jit import Record, Records, inlined
from hairpin.sim.simd import SIMD_WIDTH, Simd, load

INDEX, X, Y, Z, REACH, VX, VY = range(7)
_COLUMNS = 7
_FAR_AWAY = 1e9


def allocate_columns(bodies: int) -> Floats:
    return np.zeros((_COLUMNS, bodies + SIMD_WIDTH), np.float32)


@inlined
def fill_columns(bodies: Records, columns: Floats) -> int:
    """List the bodies, and count them. REACH bounds all that one covered during the last tick."""
    count = np.uint64(0)
    for index in range(len(bodies)):
        body = bodies[index]
        columns[INDEX, count], columns[X, count], columns[Y, count] = index, body.x, body.y
        columns[Z, count], columns[REACH, count] = body.z, reach_of(body)
        columns[VX, count], columns[VY, count] = body.speed * body.cos, body.speed * body.sin
        count += np.uint64(body.present)  # rather than a branch, which would be hard to predict
    for spare in range(SIMD_WIDTH):
        columns[X, count + np.uint64(spare)] = _FAR_AWAY
    return int(np.int64(count))


@inlined
def reach_of(body: Record) -> float:
    diagonal = math.sqrt(body.length * body.length + body.width * body.width)
    moved = abs(body.x - body.last_x) + abs(body.y - body.last_y)
    return diagonal * np.float32(0.501) + moved  # type: ignore[no-any-return]


@inlined
def column(columns: Floats, name: int, first: int) -> Simd:
    return load(columns, name * columns.shape[1] + first)
