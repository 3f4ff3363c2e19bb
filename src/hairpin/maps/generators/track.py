"""Seeded race tracks: a polygon through random points, with features added and corners rounded."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.maps.generators.donkey import UNITS_PER_METRE
from hairpin.maps.geometry import curvatures, interpolate, left_normals, stations
from hairpin.maps.scene import Cone, Lane, Scene
from hairpin.maps.track import build_track, resize_track

_SPACING = 2.0


class _Style(NamedTuple):
    """A style holds the ranges and limits of a kind of track, in metres at full size."""

    widths: tuple[float, float]
    widening: tuple[float, float]  # of the widest part
    verges: tuple[float, float]
    extents: tuple[float, float]
    corners: tuple[int, int]
    radii: tuple[float, float]
    features: tuple[int, int]  # that are tried
    feature_size: float
    tightest_radius: float
    shortest_lap: float


_CIRCUIT = _Style(
    widths=(7.5, 17),
    widening=(1.1, 1.4),
    verges=(1, 7),
    extents=(250, 750),
    corners=(6, 13),
    radii=(10, 180),
    features=(3, 10),
    feature_size=1.0,
    tightest_radius=8.0,
    shortest_lap=500,
)
# The car turns no tighter than 5.6 of these metres.
_DONKEY = _Style(
    widths=(5.5, 12),
    widening=(1.0, 1.1),
    verges=(0.8, 10),
    extents=(60, 220),
    corners=(5, 12),
    radii=(6.5, 40),
    features=(10, 40),
    feature_size=0.45,
    tightest_radius=6.5,
    shortest_lap=120,
)


def generate_track(seed: int, *, cones: int = 0) -> Scene:
    """Generate a closed track that never meets itself, with `cones` on the road as obstacles."""
    return _generate(f"track-{seed}", np.random.default_rng(seed), _CIRCUIT, cones)


def generate_donkey_track(seed: int, *, cones: int = 0) -> Scene:
    """Generate a track for a model car, which is about a metre wide and mostly bends."""
    full_size = _generate(f"donkey-{seed}", np.random.default_rng(seed), _DONKEY, cones)
    return resize_track(full_size, 1 / UNITS_PER_METRE)


def _generate(name: str, rng: np.random.Generator, style: _Style, cones: int) -> Scene:
    width, verge = rng.uniform(*style.widths), rng.uniform(*style.verges)
    widest = width * rng.uniform(*style.widening)
    corners = _draw_layout(rng, style, widest)
    if rng.random() < 0.5:
        corners = corners[::-1]
    # Starting at the longest edge puts the start line on the main straight.
    edge_lengths = np.linalg.norm(corners[:, :2] - np.roll(corners[:, :2], 1, axis=0), axis=1)
    centre = _round_corners(np.roll(corners, -int(edge_lengths.argmax()), axis=0))
    turn = np.linspace(0, 2 * np.pi, len(centre), endpoint=False)
    swell = np.sin(rng.integers(1, 9, (3, 1)) * turn + rng.uniform(0, 2 * np.pi, (3, 1))).sum(0)
    half = np.interp(swell, [swell.min(), swell.max()], [width, widest]) / 2
    lane = Lane(centre, half, half, np.zeros(len(centre)), closed=True)
    props = _apex_cones(rng, lane, verge) + _obstacles(rng, lane, cones)
    return build_track(name, "generated", lane, verge=verge, cones=props)


def _draw_layout(rng: np.random.Generator, style: _Style, width: float) -> Floats:
    """Draw [n, 3] x, y and turning radius of the corners of a drivable loop."""
    while True:
        extent = rng.uniform(*style.extents) * np.array([1.0, rng.uniform(0.5, 1.0)])
        points = _untangle(rng.random((rng.integers(*style.corners), 2)) * extent)
        radii = np.exp(rng.uniform(np.log(style.radii[0]), np.log(style.radii[1]), len(points)))
        corners = np.column_stack([points, radii])
        if _is_drivable(corners, style, width):
            break
    for _ in range(rng.integers(*style.features)):
        edge = int(rng.integers(len(corners)))
        start, end = corners[edge - 1, :2], corners[edge, :2]
        length = float(np.linalg.norm(end - start))
        feature = (_hairpin, _chicane, _esses)[rng.integers(3)](rng) * style.feature_size
        feature[:, 2] = np.maximum(feature[:, 2], style.tightest_radius)
        room, margin = length - feature[-1, 0], 20 * style.feature_size**2
        if room > 2 * margin:
            ahead = (end - start) / length
            aside = np.array([-ahead[1], ahead[0]]) * rng.choice([-1, 1])
            entry = start + ahead * rng.uniform(margin, room - margin)
            feature[:, :2] = entry + feature[:, :2] @ np.array([ahead, aside])
            changed = np.insert(corners, edge, feature, axis=0)
            corners = changed if _is_drivable(changed, style, width) else corners
    return corners


# Each feature is rows of (metres along an edge, metres to its side, turning radius).
def _hairpin(rng: np.random.Generator) -> Floats:
    gap, depth, lean = rng.uniform(22, 50), rng.uniform(50, 180), rng.uniform(-40, 40)
    mouth = gap + rng.uniform(0, 50)
    tip = (mouth - gap) / 2 + lean
    entry, exit_ = rng.uniform(10, 40, 2)
    return np.array([[0, 0, entry], [tip, depth, gap], [tip + gap, depth, gap], [mouth, 0, exit_]])


def _chicane(rng: np.random.Generator) -> Floats:
    aside, (into, through, out) = rng.uniform(10, 28), rng.uniform([8, 20, 15], [35, 60, 70])
    along = np.cumsum([0, into, through, out])
    return np.column_stack([along, [0, aside, aside, 0], rng.uniform(9, 30, 4)])


def _esses(rng: np.random.Generator) -> Floats:
    along = np.cumsum([0, *rng.uniform(35, 80, 3)])
    aside = rng.uniform(8, 35) * np.array([0, 1, -1, 0])
    return np.column_stack([along, aside, rng.uniform(25, 120, 4)])


def _untangle(points: Floats) -> Floats:
    """Reorder by 2-opt, which leaves a loop that does not cross itself."""
    tour = [complex(x, y) for x, y in points]
    improved = True
    while improved:
        improved = False
        for i, j in itertools.combinations(range(len(tour)), 2):
            a, b, c, d = tour[i - 1], tour[i], tour[j - 1], tour[j]
            if abs(a - c) + abs(b - d) < abs(a - b) + abs(c - d) - 1e-9:
                tour[i:j] = tour[i:j][::-1]
                improved = True
    return np.array([[point.real, point.imag] for point in tour])


def _fillets(corners: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each corner's incoming heading, its turn, and its radius, reduced to fit."""
    incoming = corners[:, :2] - np.roll(corners[:, :2], 1, axis=0)
    headings = np.arctan2(incoming[:, 1], incoming[:, 0])
    turns = (np.roll(headings, -1) - headings + np.pi) % (2 * np.pi) - np.pi
    reach = corners[:, 2] * np.tan(np.abs(turns) / 2)
    fit = np.linalg.norm(incoming, axis=1) / np.maximum(reach + np.roll(reach, 1), 1e-9)
    return headings, turns, corners[:, 2] * np.minimum(np.minimum(fit, np.roll(fit, -1)), 1)


def _round_corners(corners: Floats) -> Floats:
    """Return an evenly spaced centre line, from the middle of the straight before corner 0."""
    headings, turns, radii = _fillets(corners)
    directions = np.exp(1j * headings)
    entries = corners[:, 0] + 1j * corners[:, 1] - directions * radii * np.tan(np.abs(turns) / 2)
    spokes = -1j * directions * np.sign(turns) * radii
    swept = np.exp(1j * np.outer(turns, np.linspace(0, 1, 48))) - 1
    arcs = (entries[:, None] + spokes[:, None] * swept).ravel()
    start = (arcs[0] + arcs[-1]) / 2
    loop = np.concatenate([[start], arcs, [start]])
    points = np.column_stack([loop.real, loop.imag])
    along = stations(points)
    even = np.linspace(0, along[-1], round(along[-1] / _SPACING), endpoint=False)
    return interpolate(even, along, points)


def _is_drivable(corners: Floats, style: _Style, width: float) -> bool:
    """Tell whether no bend is too tight for the road's width, and no two parts come close."""
    if _fillets(corners)[2].min() < max(style.tightest_radius, width / 2 + 1):
        return False
    centre, clearance = _round_corners(corners), width + 4
    pairs = KDTree(centre).query_pairs(clearance, output_type="ndarray")
    apart = pairs[:, 1] - pairs[:, 0]
    along = np.minimum(apart, len(centre) - apart) * _SPACING
    return bool(len(centre) * _SPACING > style.shortest_lap and (along < 2 * clearance).all())


def _apex_cones(rng: np.random.Generator, lane: Lane, verge: float) -> tuple[Cone, ...]:
    """On some tracks, cones mark the inside of tight bends from the verge."""
    if verge < 2 or rng.random() < 0.5:
        return ()
    curvature = curvatures(lane.centre, closed=True)
    inside = np.sign(curvature) * (lane.left_width + 1.4)
    places = lane.centre + inside[:, None] * left_normals(lane.centre, closed=True)
    marked = (np.abs(curvature) > 1 / 40) & (curvature * inside < 0.8)
    return tuple(Cone(x, y) for x, y in places[marked][::5])


def _obstacles(rng: np.random.Generator, lane: Lane, count: int) -> tuple[Cone, ...]:
    at = rng.integers(len(lane.centre), size=count)
    aside = rng.uniform(-0.8, 0.8, count) * lane.left_width[at]
    places = lane.centre[at] + aside[:, None] * left_normals(lane.centre, closed=True)[at]
    return tuple(Cone(x, y) for x, y in places)
