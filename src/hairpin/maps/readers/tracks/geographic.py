"""Tracks in longitudes and latitudes: projecting them, and joining the pieces of a circuit."""

import cmath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps.geometry import interpolate, stations
from hairpin.maps.readers.tracks.points import TrackPoints, build_track_scene
from hairpin.maps.readers.validation import Limit
from hairpin.maps.scene import Scene

# The WGS 84 ellipsoid
_EQUATOR_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3

_SIDE_ROAD = re.compile(
    r"\bpit(s|lane|road)?\b|boxen|\bbox(es)?\b|\bstands\b|paddock|penalty|long lap|escape"
    r"|run ?off|\bservice\b|\baccess\b"
)
_STRAIGHT = re.compile(r"straight|gerade|\brec?ta\b|retti|droite")  # the pit straight is the track
_MOST_PIECES = 1000
_TOUCHING = 12.0  # metres between the ends of pieces that were drawn to meet
_SHARPEST_FORK = np.radians(100)


@dataclass(frozen=True, eq=False)
class Line:
    positions: Floats  # [n, 2] longitude and latitude, or [n, 3] with the elevation
    label: str = ""  # its name, and whatever else says what it is
    is_one_way: bool = False


@dataclass(frozen=True, eq=False)
class _Piece:
    """A piece is a stretch of one line between two junctions, in one of its two directions."""

    line: int  # or -1, for a link across a gap
    sense: int  # 1 as it was drawn, or -1
    positions: Floats
    start: tuple[float, ...]
    end: tuple[float, ...]
    length: float
    entry: complex  # the directions in which it begins and ends
    exit: complex


def project(degrees: Floats) -> Floats:
    """Convert [n, 2] longitudes and latitudes to metres east and north of the first point."""
    if not (np.abs(degrees) <= (180, 90)).all():
        raise InputError("the coordinates are not longitudes and latitudes in degrees")
    latitude = np.radians(degrees[:, 1].min() + degrees[:, 1].max()) / 2
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    east_radius = _EQUATOR_RADIUS * np.cos(latitude) / flattening**0.5
    north_radius = _EQUATOR_RADIUS * (1 - _ECCENTRICITY_SQUARED) / flattening**1.5
    offsets = (degrees - degrees[0] + 180) % 360 - 180  # a track may cross the 180th meridian
    metres: Floats = np.radians(offsets) * (east_radius, north_radius)
    return metres


def has_fix(degrees: Floats) -> Bools:
    """Mark the positions other than the 0, 0 that a receiver writes for want of one."""
    is_zero = ~degrees[:, :2].any(axis=1)
    is_drawn_there = not is_zero.all() and np.abs(degrees[:, :2]).max() < 0.5
    return np.asarray(~is_zero | is_drawn_there)


def build_geographic_scene(format: str, lines: Sequence[Line], settings: ReaderSettings) -> Scene:
    """Build a track on the longest lap that `lines` join into, or else on the longest road."""
    Limit.POINTS.check(sum(len(line.positions) for line in lines))
    _check_count(len(lines))
    project(np.vstack([line.positions[:, :2] for line in lines]))
    roads = [line for line in lines if not _is_side_road(line)]
    # A circuit may have such a word in its own name, but is longer than its side roads.
    if sum(map(_length, roads)) < sum(map(_length, lines)) / 3:
        roads = list(lines)
    positions, used = _join_lines(roads) if len(roads) > 1 else (roads[0].positions, 1)
    notices = []
    if used > 1:
        notices.append(
            f"{used} of the file's {len(lines)} lines were joined into the longest track."
        )
    elif len(lines) > 1:
        notices.append(f"The longest of {len(lines)} lines was taken as the track.")
    elevation = positions[:, 2] if positions.shape[1] > 2 else None
    points = TrackPoints(format, project(positions[:, :2]), None, elevation, notices=tuple(notices))
    return build_track_scene("", points, settings)


def _is_side_road(line: Line) -> bool:
    words = re.sub(r"[\W_]+", " ", line.label.lower())
    return bool(_SIDE_ROAD.search(words)) and not _STRAIGHT.search(words)


def _length(line: Line) -> float:
    return float(stations(project(line.positions[:, :2]))[-1])


def _join_lines(lines: Sequence[Line]) -> tuple[Floats, int]:
    """Return the track's positions, and the number of lines that it follows."""
    pieces = _cut_into_pieces(lines)
    routes = _find_routes(pieces) + _find_routes(_drop_dead_ends(pieces))
    if not routes:
        return lines[0].positions, 1
    _, route = max(routes, key=lambda found: found[0] * sum(piece.length for piece in found[1]))
    used = {piece.line for piece in route} - {-1}
    if len(used) == 1:
        return lines[used.pop()].positions, 1
    if sum(piece.sense * piece.length for piece in route if piece.line >= 0) < 0:
        route = [_make_piece(piece.line, -1, piece.positions) for piece in reversed(route)]
    if route[0].start == route[-1].end:
        first = min(range(len(route)), key=lambda i: (route[i].line < 0, route[i].line))
        route = route[first:] + route[:first]
    size = min(piece.positions.shape[1] for piece in route)
    return np.vstack([piece.positions[:, :size] for piece in route]), len(used)


def _cut_into_pieces(lines: Sequence[Line]) -> list[_Piece]:
    """Cut the lines wherever another one ends, and link the loose ends that face each other."""
    ends = {_node(line.positions[index]) for line in lines for index in (0, -1)}
    pieces, seen = [], set()
    # A stretch that two lines share is the longer one's.
    for number, line in sorted(enumerate(lines), key=lambda each: -_length(each[1])):
        cuts = [index for index, place in enumerate(line.positions) if _node(place) in ends]
        for first, last in pairwise(cuts):
            part = line.positions[first : last + 1]
            if np.ptp(part[:, :2], axis=0).any() and part[:, :2].tobytes() not in seen:
                seen |= {part[:, :2].tobytes(), part[::-1, :2].tobytes()}
                pieces += [_make_piece(number, sense, part) for sense in (1, -1)]
                _check_count(len(pieces) // 2)
    links = _link_loose_ends(pieces)
    return [x for x in pieces if x.sense > 0 or not lines[x.line].is_one_way] + links


def _check_count(count: int) -> None:
    if count > _MOST_PIECES:
        raise InputError(f"it has over {_MOST_PIECES:,} pieces of line; keep only the circuit's")


def _node(position: Floats) -> tuple[float, ...]:
    return tuple(position[:2].tolist())


def _make_piece(line: int, sense: int, positions: Floats) -> _Piece:
    positions = positions[::sense]
    points = project(positions[:, :2])
    along = stations(points)
    near = interpolate(np.array([0, _TOUCHING, along[-1] - _TOUCHING, along[-1]]), along, points)
    entry, _, exit = np.diff(near @ (1, 1j))
    nodes = _node(positions[0]), _node(positions[-1])
    return _Piece(line, sense, positions, *nodes, along[-1], entry, exit)


def _link_loose_ends(pieces: Sequence[_Piece]) -> list[_Piece]:
    arriving = defaultdict(list)
    for piece in pieces:
        arriving[piece.end].append(piece)
    loose = [piece for piece, *others in arriving.values() if not others]
    if len(loose) < 2:
        return []
    places = project(np.array([piece.end for piece in loose]))
    # A file that is split between two points leaves out one step.
    reach = [1.5 * np.diff(stations(project(x.positions[:, :2]))).max() for x in loose]
    distances, nearest = KDTree(places).query(places, k=min(len(loose), 6))
    pairs = {
        (gap, i, j)
        for i in range(len(loose))
        for gap, j in zip(distances[i], nearest[i], strict=True)
    }
    links, taken = [], set[int]()
    for gap, i, j in sorted(pairs):
        if i == j or taken & {i, j} or gap > max(_TOUCHING, reach[i], reach[j]):
            continue
        across = complex(*places[j] - places[i])
        faces = max(_turn(loose[i].exit, across), _turn(across, -loose[j].exit)) < np.pi / 3
        if faces or (gap < _TOUCHING and _turn(loose[i].exit, -loose[j].exit) < _SHARPEST_FORK):
            taken |= {i, j}
            size = min(loose[i].positions.shape[1], loose[j].positions.shape[1])
            ends = np.array([loose[i].positions[-1, :size], loose[j].positions[-1, :size]])
            links += [_make_piece(-1, sense, ends) for sense in (1, -1)]
    return links


def _turn(before: complex, after: complex) -> float:
    return abs(cmath.phase(after * before.conjugate()))


def _successors(pieces: Sequence[_Piece]) -> dict[_Piece, list[_Piece]]:
    """Return the pieces that a car can go on to from each, with its first choice first."""
    leaving, neighbours = defaultdict(list), defaultdict(set)
    for piece in pieces:
        leaving[piece.start].append(piece)
        neighbours[piece.start].add(piece.end)
        neighbours[piece.end].add(piece.start)
    successors = {}
    for piece in pieces:
        options = [x for x in leaving[piece.end] if not _is_reverse(x, piece)]
        ranked = sorted(
            (x.line != piece.line, _turn(piece.exit, x.entry), i) for i, x in enumerate(options)
        )
        is_fork = len(neighbours[piece.end]) > 2 or len(options) > 1
        successors[piece] = [
            options[i]
            for leaves, turn, i in ranked
            if turn < _SHARPEST_FORK or not (is_fork and leaves)
        ]
    return successors


def _is_reverse(one: _Piece, other: _Piece) -> bool:
    same_stretch = one.line == other.line and (one.start, one.end) == (other.end, other.start)
    return same_stretch and one.sense != other.sense


def _drop_dead_ends(pieces: list[_Piece]) -> list[_Piece]:
    """Leave out the pieces that only lead to dead ends."""
    successors, alive = _successors(pieces), set(pieces)
    while dead := [piece for piece in alive if alive.isdisjoint(successors[piece])]:
        alive.difference_update(dead)
    return [piece for piece in pieces if piece in alive]


def _find_routes(pieces: list[_Piece]) -> list[tuple[float, list[_Piece]]]:
    """Go straight on from each piece to its end or round a lap, and weight each way's length.

    A lap outweighs an open road. One that must turn off to be driven again, as through a pit lane
    without a name, counts for less than one that leads straight into itself.
    """
    successors, routes = _successors(pieces), []
    for piece in pieces:
        route, visited = [piece], {piece.start: 0}
        while route[-1].end not in visited and successors[route[-1]]:
            visited[route[-1].end] = len(route)
            route.append(successors[route[-1]][0])
        route = route[visited.get(route[-1].end, 0) :]
        is_lap, onward = route[0].start == route[-1].end, successors[route[-1]]
        routes.append((1 if not is_lap else 3.5 if onward[:1] == route[:1] else 3, route))
    return routes
