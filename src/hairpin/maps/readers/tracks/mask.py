"""Finding a closed road, and its width, in a picture that tells free cells from walls.

The points that are equally far from a wall and from all other walls form closed lines, whose
corners are the circumcentres of a Delaunay triangulation. Walls have gaps, so their pieces are
joined from the narrowest gap up, and the lines around them are traced before each joining. The
track is the line that looks like a road: long, of an even width, and nowhere pinched.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from scipy.interpolate import CubicHermiteSpline
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, depth_first_order
from scipy.spatial import Delaunay, KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.geometry import cross, interpolate, stations, tangents

_MOST_WALL_CELLS = 300_000  # on the surfaces of walls
_MOST_JOININGS = 48
_NARROWEST = 3.0  # cells across a road
_STEPS_PER_WIDTH = 12
_SHORTEST_LAP = 6  # road widths; a line round a box that stands on the road is shorter
_SHORTEST_RIVAL = 1 / 3  # of the longest loop; a line round furniture is shorter
# These are shares of a loop's median width.
_PINCHED, _GAP, _OPEN_SPACE = 0.25, 0.6, 2.2
_OPENING_BEGINS, _OPENING = 1.03, 1.12
_SAME_LOOP = 0.8  # the share of their length that two versions of one loop have in common
_NO_LOOP = "no closed loop of free space runs between two walls"


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop is a closed road, measured in cells. Its last point joins its first."""

    centre: Floats  # [n, 2] of column and row, evenly spaced
    half_widths: Floats  # [n]

    @cached_property
    def length(self) -> float:
        return float(stations(self.centre)[-1])

    @cached_property
    def half_width(self) -> float:
        return float(np.median(self.half_widths))

    def covers(self, points: Floats) -> Bools:
        """Tell which of [n, 2] points lie on the road."""
        distances, nearest = KDTree(self.centre).query(points)
        return np.asarray(distances <= self.half_widths[nearest])


def find_loop(
    free: Bools,
    point: Floats | None = None,
    *,
    speck: float = 4.0,
    ask: Callable[[Floats], str] = lambda examples: "give a point on the one to drive",
) -> Loop:
    """Find the road in `free` [rows, columns], whatever its specks, gaps and side rooms.

    Walls under `speck` cells across are noise. With a `point` [2] of column and row, the result is
    the longest loop through it. Without one, several loops are refused, and `ask` words the
    request for a point, given one [loops, 2] on each.
    """
    # Some walls are all specks, such as rows of cones.
    for smallest in (speck, 0.0):
        walls = _Walls(free, smallest)
        if loops := [loop for loop in walls.trace_loops() if _is_road(loop)]:
            return _straighten_openings(_choose_loop(loops, point, ask), walls)
    raise InputError(_NO_LOOP)


class _Walls:
    """These are the wall cells that touch free space, and the piece of wall that each is in."""

    def __init__(self, free: Bools, speck: float) -> None:
        solid = np.pad(~ndimage.binary_opening(free, np.ones((2, 2))), 1, constant_values=True)
        rows, columns = np.nonzero(solid & ndimage.binary_dilation(~solid))
        labels, count = ndimage.label(solid, np.ones((3, 3)))
        cells, pieces = np.column_stack([columns, rows]) - 1.0, labels[rows, columns]
        self._low, self._high = np.full((count + 1, 2), np.inf), np.full((count + 1, 2), -np.inf)
        np.minimum.at(self._low, pieces, cells)
        np.maximum.at(self._high, pieces, cells)
        kept = (self._high - self._low).max(axis=1)[pieces] + 1 > speck
        if kept.sum() > _MOST_WALL_CELLS:
            raise InputError(_NO_LOOP if speck == 0 else "the image is too noisy to find a road in")
        cells, self._pieces = cells[kept], pieces[kept]
        self._on_frame = ((cells < 0) | (cells >= free.shape[::-1])).any(axis=1)
        # Cells of a grid lie on common circles, which would leave the triangles undecided.
        self._cells = cells + np.random.default_rng(0).uniform(-0.01, 0.01, cells.shape)
        self._tree = KDTree(self._cells)

    def clearance(self, points: Floats) -> Floats:
        """Return the distance from each of [n, 2] points to the surface of the nearest wall."""
        return np.asarray(self._tree.query(points)[0] - 0.5)

    def trace_loops(self) -> Iterator[Loop]:
        if len(np.unique(self._pieces)) < 2 or len(self._cells) < 4:
            return
        mesh = Delaunay(self._cells)
        corners = self._pieces[mesh.simplices]
        mixed = np.flatnonzero((corners != corners[:, :1]).any(axis=1))
        for group in self._join_pieces(mesh.simplices[mixed]):
            for chain in _chain_triangles(mesh, mixed, np.isin(corners[mixed], group)):
                line = _resample(_circumcentres(self._cells[mesh.simplices[chain]]), 2.0)
                distances = self.clearance(line)
                # The space between a track's outer wall and the picture's frame is no road.
                if self._on_frame[mesh.simplices[chain]].any(axis=1).mean() < 0.5:
                    yield Loop(line, distances)

    def _join_pieces(self, triangles: Ints) -> list[list[int]]:
        """Join pieces as Kruskal's algorithm does, and return the large groups that this joins."""
        sides = np.vstack([triangles[:, :2], triangles[:, 1:], triangles[:, ::2]])
        gaps = np.linalg.norm(self._cells[sides[:, 0]] - self._cells[sides[:, 1]], axis=1)
        pairs = np.sort(self._pieces[sides[gaps.argsort()]], axis=1)
        pairs = pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])].tolist()
        low, high = self._low.copy(), self._high.copy()
        groups, joinings = DisjointSet(range(len(low))), []
        for pair in pairs:
            roots = [groups[piece] for piece in pair]
            if groups.merge(*pair):
                joinings.append((pair, (high[roots] - low[roots]).max(axis=1).min()))
                root = groups[pair[0]]
                low[root], high[root] = low[roots].min(axis=0), high[roots].max(axis=0)
        largest = max(size for _, size in joinings)
        wanted = [pair for pair, size in joinings if size >= largest / 10][-_MOST_JOININGS:]
        groups, found = DisjointSet(range(len(low))), []
        for pair, _ in joinings:
            if pair in wanted:
                found += [list(groups.subset(piece)) for piece in pair]
            groups.merge(*pair)
        return found


def _chain_triangles(mesh: Delaunay, triangles: Ints, inside: Bools) -> Iterator[Ints]:
    """Yield the rings of `triangles` [n] that have some, but not all, corners `inside` [n, 3]."""
    # Side k of a triangle is opposite its corner k.
    rows, sides = np.nonzero(inside[:, [1, 2, 0]] != inside[:, [2, 0, 1]])
    members = np.unique(triangles[rows])
    beyond = mesh.neighbors[triangles[rows], sides]
    links = np.searchsorted(members, [triangles[rows], beyond])[:, beyond >= 0]
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(len(members),) * 2).tocsr()
    rings = connected_components(graph, directed=False)[1]
    _, firsts, sizes = np.unique(rings, return_index=True, return_counts=True)
    for first in firsts[sizes >= max(sizes.max() / 20, 8)]:
        yield members[depth_first_order(graph, first, return_predecessors=False)]


def _circumcentres(triangles: Floats) -> Floats:
    a, b = triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
    spoke = (a * a).sum(axis=1)[:, None] * b - (b * b).sum(axis=1)[:, None] * a
    return np.asarray(triangles[:, 0] + spoke[:, ::-1] * (1, -1) / (2 * cross(a, b)[:, None]))


def _resample(ring: Floats, spacing: float) -> Floats:
    ring = np.vstack([ring, ring[:1]])
    along = stations(ring)
    count = int(np.clip(along[-1] / spacing, 8, 50_000))
    return interpolate(np.linspace(0, along[-1], count, endpoint=False), along, ring)


def _is_road(loop: Loop) -> bool:
    half = loop.half_width
    return bool(
        2 * half >= _NARROWEST
        and loop.length >= _SHORTEST_LAP * 2 * half
        and loop.half_widths.min() >= _PINCHED * half
        and np.quantile(loop.half_widths, 0.85) <= _OPEN_SPACE * half
    )


def _choose_loop(loops: list[Loop], point: Floats | None, ask: Callable[[Floats], str]) -> Loop:
    def share(loop: Loop, other: Loop) -> float:
        return float(other.covers(loop.centre[:: len(loop.centre) // 200 + 1]).mean())

    def slips_through_gap(loop: Loop) -> bool:
        narrowest = loop.half_widths.min()
        return any(
            narrowest < min(_GAP * other.half_width, 0.9 * other.half_widths.min())
            and share(loop, other) > 0.2
            for other in loops
        )

    if point is not None:
        loops = [loop for loop in loops if loop.covers(point[None])[0]]
        if not loops:
            raise InputError("the given point lies on no closed loop of free space")
    kept: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: np.log(loop.half_widths).std()):
        is_new = all(min(share(loop, x), share(x, loop)) < _SAME_LOOP for x in kept)
        if is_new and not slips_through_gap(loop):
            kept.append(loop)
    kept.sort(key=lambda loop: -loop.length)
    rivals = [loop for loop in kept if loop.length >= _SHORTEST_RIVAL * kept[0].length]
    if point is None and len(rivals) > 1:
        examples = [_example_on(loop, rivals[:index]) for index, loop in enumerate(rivals[:4])]
        raise InputError(f"the loop is ambiguous, as {len(rivals)} fit; {ask(np.array(examples))}")
    return kept[0]


def _example_on(loop: Loop, longer: list[Loop]) -> Floats:
    """Return the point of a loop that is farthest from the longer ones, and so would choose it."""
    others = np.vstack([x.centre for x in longer] or [loop.centre[:1]])
    return np.asarray(loop.centre[KDTree(others).query(loop.centre)[0].argmax()])


def _straighten_openings(loop: Loop, walls: _Walls) -> Loop:
    """Carry the road on past doors and gaps, into which the line between the walls swerves."""
    spacing = 2 * loop.half_width / _STEPS_PER_WIDTH
    line = _resample(_smooth(_resample(loop.centre, spacing)), spacing)
    clearance = walls.clearance(line)
    usual = ndimage.median_filter(clearance, 12 * _STEPS_PER_WIDTH + 1, mode="wrap")
    # Half a cell is the roughness of any wall. The line is turned to begin at no opening.
    widening = (clearance - 0.5) / usual
    line, usual, widening = (np.roll(x, -widening.argmin(), 0) for x in (line, usual, widening))
    reach = _STEPS_PER_WIDTH // 3
    wide = ndimage.binary_dilation(widening > _OPENING_BEGINS, iterations=reach)
    bounds = np.flatnonzero(np.diff(wide, prepend=False, append=False)).reshape(-1, 2)
    directions = tangents(line, closed=True)
    for first, last in bounds.tolist():
        if widening[first:last].max() < _OPENING:
            continue
        ends, span = np.array([first - 1, last]), np.arange(first, last)
        around = ends % len(line)
        step = np.linalg.norm(np.diff(line[around], axis=0)) / (last - first + 1)
        # A bend needs longer tangents than a straight does. The curve that fits best is taken.
        curves = [
            CubicHermiteSpline(ends, line[around], directions[around] * step * stretch)(span)
            for stretch in (1.0, 1.2, 1.5)
        ]
        rooms = [walls.clearance(curve) / usual[span] for curve in curves]
        best = int(np.argmin([np.abs(room - 1).max() for room in rooms]))
        if rooms[best].min() > 0.8:
            line[span] = curves[best]
    line = _resample(_smooth(line), 2 * spacing)
    half_widths = walls.clearance(line)
    usual = ndimage.median_filter(half_widths, 6 * _STEPS_PER_WIDTH + 1, mode="wrap")
    return Loop(line, np.clip(half_widths, 0.5, _OPEN_SPACE * usual))


def _smooth(ring: Floats) -> Floats:
    """Blur a closed line, and add back the blurred difference, so that its bends do not shrink."""
    blurred = ndimage.gaussian_filter1d(ring, 2.5, axis=0, mode="wrap")
    return np.asarray(blurred + ndimage.gaussian_filter1d(ring - blurred, 2.5, axis=0, mode="wrap"))
