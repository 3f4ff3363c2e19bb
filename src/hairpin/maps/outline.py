"""The outline of a paved area that is given as overlapping strips, on any number of levels.

Each strip is cut into convex tiles, grown a little so that neighbours overlap. Whatever part of
a tile's border no other tile of the same level covers belongs to the outline. Polygon libraries
cannot do this, since in the plane a bridge would fuse with the road below it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.geometry import cross, simplify, stations
from hairpin.maps.scene import Edge

SIDE_MARGIN = 0.05  # m that a strip grows on each side, which seals cracks between roads
END_MARGIN = 0.25  # m that it grows at each end, where maps are less exact
HEADROOM = 2.5  # m of height from which one tile passes over another
TOLERANCE = 0.015  # m that thinning may move a border
SMALLEST_ISLAND = 120.0  # m^2; smaller holes are gaps between the lanes of a junction
NARROWEST_ISLAND = 0.3  # m of mean width

_OVERLAP = 0.003  # m that a tile reaches into the next one of its strip
_STEPS_PER_TILE = 6  # at most, so that a tile has one height and few neighbours
_BATCH = 512  # tiles clipped at once
# Pairs of tiles in a batch that are near, and that touch. Busy junctions stay far below both.
_MOST_NEAR, _MOST_TOUCHING = 2_000_000, 200_000
_PILED_UP = "too many roads lie on top of each other"


class Strip(NamedTuple):
    """A strip is a ribbon of pavement, given by cross-sections about a metre apart."""

    left: Floats  # [n, 2]
    right: Floats  # [n, 2]
    elevation: Floats  # [n]


def outline(strips: Sequence[Strip], islands: Sequence[Floats] = ()) -> tuple[Edge, ...]:
    """Return the edges of the union of `strips`, with the pavement on their left.

    Small holes are paved over, unless they hold one of the points [2] in `islands`.
    """
    tiles = np.concatenate([np.empty((0, 4, 3)), *map(_cut_tiles, strips)])
    if not len(tiles):
        return ()
    origin = tiles[0, 0].copy()  # far from zero, as in UTM, crossings would lose their precision
    tiles = _make_convex(_perturb(tiles - origin))
    pieces = np.concatenate([_exposed_pieces(tiles, *batch) for batch in _overlaps(tiles)])
    lines = [line + origin for line in _chain_pieces(pieces)]
    marks = np.reshape(islands, (-1, 2))
    thinned = [
        line[simplify(line, TOLERANCE)] for line in lines if _is_road_edge(line[:, :2], marks)
    ]
    return tuple(Edge(line[:, :2].copy(), line[:, 2].copy()) for line in thinned)


def _cut_tiles(strip: Strip) -> Floats:
    """Return [tiles, 4, 3] grown quadrilaterals, counter-clockwise from the rear right corner."""
    kept = simplify(np.column_stack(strip), TOLERANCE)
    kept = np.union1d(kept, np.arange(0, len(strip.left), _STEPS_PER_TILE))
    left = np.column_stack([strip.left, strip.elevation])[kept]
    right = np.column_stack([strip.right, strip.elevation])[kept]
    widths = np.linalg.norm(left - right, axis=1)
    across = (left - right) / np.maximum(widths, 1e-6)[:, None]
    left, right = left + SIDE_MARGIN * across, right - SIDE_MARGIN * across
    tiles = np.stack([right[:-1], right[1:], left[1:], left[:-1]], axis=1)

    along = across[:, [1, 0, 2]] * [1, -1, 0]
    growth = np.full((len(tiles), 2, 1), _OVERLAP)
    growth[0, 0] = growth[-1, 1] = END_MARGIN
    tiles[:, [0, 3]] -= (growth[:, 0] * along[:-1])[:, None]
    tiles[:, [1, 2]] += (growth[:, 1] * along[1:])[:, None]
    has_width: Bools = widths[:-1] + widths[1:] > SIDE_MARGIN
    return tiles[has_width]


def _perturb(tiles: Floats) -> Floats:
    """Shift tiles by under a millimetre, so that no two borders coincide and tie."""
    shifts = np.random.default_rng(0).uniform(-5e-4, 5e-4, (len(tiles), 1, 3))
    shifts[..., 2] = 0.0
    return tiles + shifts


def _make_convex(tiles: Floats) -> Floats:
    """Replace tiles by their hulls: on the inside of a very tight bend they fold over."""
    spokes = tiles - tiles.mean(axis=1, keepdims=True)
    order = np.argsort(np.arctan2(spokes[..., 1], spokes[..., 0]), axis=1)
    tiles = np.take_along_axis(tiles, order[..., None], axis=1)
    before, after = np.roll(tiles, 1, axis=1), np.roll(tiles, -1, axis=1)
    dented = cross(tiles - before, after - tiles) < 0
    return np.where(dented[..., None], (before + after) / 2, tiles)


def _overlaps(tiles: Floats) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield batches of tile indices, with pairs of (place in the batch, tile that may cover it)."""
    low, high = tiles.min(axis=1), tiles.max(axis=1)
    centres, extents = (low + high) / 2, (high - low)[:, :2] / 2
    tree, reach = KDTree(centres[:, :2]), 2 * extents.max()
    for start in range(0, len(tiles), _BATCH):
        batch = np.arange(start, min(start + _BATCH, len(tiles)))
        batch_tree = KDTree(centres[batch, :2])
        if batch_tree.count_neighbors(tree, reach, p=np.inf) > _MOST_NEAR:
            raise InputError(_PILED_UP)
        pairs = batch_tree.sparse_distance_matrix(tree, reach, p=np.inf, output_type="ndarray")
        own, other = batch[pairs["i"]], pairs["j"]
        apart = np.abs(centres[own] - centres[other])
        touch = (apart[:, :2] <= extents[own] + extents[other]).all(axis=1)
        touch &= (apart[:, 2] < HEADROOM) & (own != other)
        if touch.sum() > _MOST_TOUCHING:
            raise InputError(_PILED_UP)
        yield batch, pairs["i"][touch], other[touch]


def _exposed_pieces(tiles: Floats, batch: Ints, own: Ints, other: Ints) -> Floats:
    """Return the [pieces, 2, 3] starts and ends of the uncovered parts of the tiles' sides."""
    starts = tiles[batch]
    sides = np.roll(starts, -1, axis=1) - starts
    enter, leave = _clip(starts[own], tiles[other])

    # Side k occupies [2k, 2k + 1] of one axis, so that one sweep finds the gaps in all of them.
    covered = enter < leave
    offsets = 2 * (4 * own[:, None] + np.arange(4))[covered]
    spacers = 2 * np.arange(4 * len(batch) + 1)
    opens = np.concatenate([offsets + enter[covered], spacers - 1])
    closes = np.concatenate([offsets + leave[covered], spacers])
    order = np.argsort(opens)
    gaps = np.column_stack([np.maximum.accumulate(closes[order])[:-1], opens[order][1:]])
    gaps = gaps[gaps[:, 0] < gaps[:, 1]]

    side = (gaps[:, :1] // 2).astype(int)
    shares = (gaps - 2 * side)[..., None]
    pieces: Floats = starts.reshape(-1, 3)[side] + shares * sides.reshape(-1, 3)[side]
    return pieces


def _clip(tiles: Floats, covers: Floats) -> tuple[Floats, Floats]:
    """Return the [n, 4] shares of each side where it enters and leaves a cover (Cyrus-Beck)."""
    enter, leave = np.zeros((len(tiles), 4)), np.ones((len(tiles), 4))
    for corner in range(4):
        base = covers[:, corner, None]
        depth = cross(covers[:, (corner + 1) % 4, None] - base, tiles - base)
        rise = np.roll(depth, -1, axis=1) - depth
        crossing = -depth / np.where(rise == 0, 1e-100, rise)
        enter = np.where(rise >= 0, np.maximum(enter, crossing), enter)
        leave = np.where(rise < 0, np.minimum(leave, crossing), leave)
    return enter, leave


def _chain_pieces(pieces: Floats) -> Iterator[Floats]:
    """Join pieces end to start into [n, 3] lines. A loop repeats its first point."""
    count = len(pieces)
    _, following = KDTree(pieces[:, 0, :2]).query(pieces[:, 1, :2], distance_upper_bound=1e-5)
    heads = np.setdiff1d(np.arange(count), following)
    used = [False] * count + [True]  # the query answers `count` where nothing follows
    for piece in [*heads, *range(count)]:
        chain = []
        while not used[piece]:
            used[piece] = True
            chain.append(piece)
            piece = following[piece]
        if chain:
            end = pieces[piece, 0] if piece < count else pieces[chain[-1], 1]
            yield np.vstack([pieces[chain, 0], end])


def _is_road_edge(points: Floats, islands: Floats) -> bool:
    """Tell whether a line is a road's edge, rather than the rim of a gap between strips."""
    length = stations(points)[-1]
    if not np.array_equal(points[0], points[-1]):
        return bool(length > 1.0)
    spokes = points - points[0]
    area = cross(spokes[:-1], spokes[1:]).sum() / 2  # negative for a hole
    if abs(area) <= NARROWEST_ISLAND * length / 2:
        return False
    return bool(area > 0 or -area > SMALLEST_ISLAND or _surrounds(points, islands).any())


def _surrounds(loop: Floats, points: Floats) -> Bools:
    """Tell for each of n points whether the loop winds round it."""
    spokes = (loop - points[:, None]) @ [1, 1j]
    turned: Floats = np.angle(spokes[:, 1:] * spokes[:, :-1].conj()).sum(axis=1)
    return np.abs(turned) > np.pi
