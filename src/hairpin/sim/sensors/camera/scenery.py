"""A scene as the flat-coloured quadrilaterals that the camera draws."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.maps.geometry import left_normals, tangents
from hairpin.maps.scene import Edge, EdgeKind, Lane, LaneKind, Marking, MarkingKind, Scene
from hairpin.maps.track import resize_track
from hairpin.sim.jit import Records, record_type
from hairpin.sim.map_tables import origin_of
from hairpin.sim.sensors import surfaces
from hairpin.sim.sensors.camera.randomisation import Material

_CLUSTER_SIZE, _CLUSTER_CELL = 8, 24.0
# Neighbouring panels, which are culled together and lie together in memory.
CLUSTER = record_type(
    x="f4",  # a sphere, centred on the ground, that holds them all
    y="f4",
    radius="f4",
    elevation="f4",  # only hides other levels: the world is drawn flat
    sight="f4",  # not drawn from further away
    count="i4",
    coats=("u1", (_CLUSTER_SIZE,)),  # UPRIGHT, or flat on the ground where higher covers lower
    materials=("u1", (_CLUSTER_SIZE,)),
    colours=("u1", (_CLUSTER_SIZE, 3)),
    corners=("f4", (_CLUSTER_SIZE, 4, 3)),  # convex, in order around the edge
)
_PANEL = record_type(
    elevation="f8",
    sight="f8",
    z_order="u1",
    material="u1",
    colour=("f8", (3,)),
    corners=("f8", (4, 3)),
)
UPRIGHT, PAVEMENT, ROAD, PAINT, TOP_PAINT, SHADOW = range(6)
SIGHT, _DETAIL_SIGHT = 140.0, 60.0

_Colour = tuple[int, int, int]
_WHITE, _YELLOW, _RED, _BLACK = (236, 236, 232), (238, 200, 64), (208, 48, 44), (32, 32, 36)
_ASPHALT, _CONCRETE, _ORANGE = (82, 84, 90), (168, 166, 160), (250, 112, 16)
_BLUE, _BARK, _LEAVES = (40, 84, 176), (92, 66, 44), (36, 96, 52)
_KERBSTONE, _WORN_WHITE = (196, 194, 188), (200, 200, 200)
# Colour of the stripes, of the gaps between them if painted, and the length of each in widths.
_PATTERNS: dict[MarkingKind, tuple[_Colour, _Colour | None, float | None]] = {
    MarkingKind.SOLID_WHITE: (_WHITE, None, None),
    MarkingKind.BROKEN_WHITE: (_WHITE, None, 20),
    MarkingKind.SOLID_YELLOW: (_YELLOW, None, None),
    MarkingKind.BROKEN_YELLOW: (_YELLOW, None, 20),
    MarkingKind.KERB: (_RED, _WHITE, 2.5),
}
_MATERIALS = {
    MarkingKind.SOLID_WHITE: Material.WHITE_LINE,
    MarkingKind.BROKEN_WHITE: Material.WHITE_LINE,
    MarkingKind.SOLID_YELLOW: Material.YELLOW_LINE,
    MarkingKind.BROKEN_YELLOW: Material.YELLOW_LINE,
    MarkingKind.KERB: Material.KERB,
}
_KERB_WIDTH = 0.3
_BARRIER_HEIGHT, _BARRIER_PANEL = 1.0, 5.0
_TREE_GAP = 30.0


def build_scenery(scene: Scene, scale: float = 1.0, extras: bool = False) -> Records:
    """Return a scene's clusters. On a track, props and sight are `scale` times full size.

    The `extras` are the paint and the props that only random styles show.
    """
    origin = origin_of(scene)
    scene = scene if scale == 1 else resize_track(scene, 1 / scale)
    roads = (_flat(patch, _ASPHALT, ROAD) for patch in surfaces.road_surfaces(scene))
    parts = [_set_material(Material.ASPHALT, np.empty(0, _PANEL), *roads)]
    for marking in scene.markings:
        parts += _chequers(marking) if marking.kind == MarkingKind.START_LINE else _paint(marking)
    parts += [_barrier(edge) for edge in scene.edges if edge.kind == EdgeKind.BARRIER]
    parts += _cones(np.array([(x.x, x.y, x.radius) for x in scene.cones]).reshape(-1, 3))
    if scene.is_track:
        # A map looks the same alone as beside one with other widths.
        rng = np.random.default_rng(zlib.crc32(scene.replace(variant="").fingerprint.encode()))
        road = surfaces.lanes_of(scene)[0]
        parts.append(_set_material(Material.TREE, *_trees(road, rng)))
        if extras:
            parts += [*_extra_paint(scene, road), *_extra_props(scene, road, rng)]
    else:
        parts += _street_furniture(scene)
    clusters = _build_clusters(np.concatenate(parts), origin / scale)
    for length in ("x", "y", "radius", "sight", "corners"):
        clusters[length] *= scale
    return clusters


def _panels(
    corners: Floats, colour: _Colour | Floats, z_order: int, sight: float, elevation: Floats | float
) -> Records:
    rows = np.zeros(len(corners), _PANEL)
    rows["corners"][:, :, : corners.shape[2]] = corners
    rows["colour"] = colour
    rows["z_order"] = z_order
    rows["sight"] = sight
    rows["elevation"] = elevation
    return rows


def _set_material(material: Material, *parts: Records) -> Records:
    rows = np.concatenate(parts)
    rows["material"] = material
    return rows


def _build_clusters(panels: Records, origin: Floats) -> Records:
    panels["corners"][:, :, :2] -= origin
    cells = panels["corners"].mean(axis=1)[:, :2] // _CLUSTER_CELL
    keys = np.column_stack([panels["sight"], panels["elevation"] // 2, cells])
    order = np.lexsort(keys.T)
    group_starts = np.flatnonzero(np.diff(keys[order], axis=0, prepend=np.inf).any(axis=1))
    indices = np.arange(len(panels))
    within_group = indices - group_starts[np.searchsorted(group_starts, indices, "right") - 1]
    starts = np.flatnonzero(within_group % _CLUSTER_SIZE == 0)
    clusters = np.zeros(len(starts), CLUSTER)
    clusters["count"] = counts = np.diff(starts, append=len(panels))
    members = panels[order[starts[:, None] + np.arange(_CLUSTER_SIZE) % counts[:, None]]]
    corners = members["corners"].reshape(len(starts), 4 * _CLUSTER_SIZE, 3)
    centres = (corners.min(axis=1) + corners.max(axis=1)) * (0.5, 0.5, 0)
    clusters["x"], clusters["y"] = centres[:, :2].T
    clusters["radius"] = np.linalg.norm(corners - centres[:, None], axis=2).max(axis=1)
    clusters["elevation"], clusters["sight"] = members["elevation"][:, 0], members["sight"][:, 0]
    clusters["coats"], clusters["colours"] = members["z_order"], members["colour"]
    clusters["corners"], clusters["materials"] = members["corners"], members["material"]
    return clusters


def _flat(patch: surfaces.Patch, colour: _Colour, z_order: int, sight: float = SIGHT) -> Records:
    return _panels(patch.corners, colour, z_order, sight, patch.elevation)


def _street_furniture(scene: Scene) -> Iterator[Records]:
    for lane in scene.lanes:
        if lane.kind == LaneKind.SIDEWALK:
            yield _flat(surfaces.lane_surface(lane), _CONCRETE, PAVEMENT)
    for edge in scene.edges:
        kerb = surfaces.long_line(edge.points, edge.elevation, _KERB_WIDTH, -_KERB_WIDTH / 2)
        yield _flat(kerb, _KERBSTONE, PAINT, _DETAIL_SIGHT)
    if scene.crosswalks and scene.lanes:
        centres = KDTree(np.vstack([lane.centre for lane in scene.lanes]))
        heights = np.concatenate([lane.elevation for lane in scene.lanes])
        for crossing in scene.crosswalks:
            height = heights[centres.query(crossing.outline.mean(axis=0))[1]]
            yield _panels(surfaces.zebra(crossing), _WORN_WHITE, PAINT, _DETAIL_SIGHT, height)


def _paint(marking: Marking, stripe: float | None = None) -> Iterator[Records]:
    colour, gap_colour, usual_stripe = _PATTERNS[marking.kind]
    stripe = stripe or usual_stripe
    if stripe is None:
        kept = surfaces.simplify_bounded(marking.points)
        points = np.column_stack([marking.points, marking.elevation])[kept]
    else:
        points = surfaces.resample(marking.points, marking.elevation, stripe * marking.width)
    aside = left_normals(points[:, :2]) * marking.width / 2
    quads = surfaces.strip(points[:, :2] + aside, points[:, :2] - aside)
    rows = _panels(quads, colour, PAINT, _DETAIL_SIGHT, points[1:, 2])
    rows["material"] = _MATERIALS[marking.kind]
    if gap_colour is not None:
        rows["colour"][1::2] = gap_colour
    yield rows[::2] if stripe and gap_colour is None else rows


def _chequers(marking: Marking) -> Iterator[Records]:
    points = surfaces.resample(marking.points, marking.elevation, marking.width / 2)[:, :2]
    for row, side in enumerate((1, -1)):
        quads = surfaces.strip(points, points + side * left_normals(points) * marking.width / 2)
        rows = _panels(quads, _WHITE, TOP_PAINT, _DETAIL_SIGHT, marking.elevation[0])
        rows["colour"][row::2] = _BLACK
        yield rows


def _barrier(edge: Edge) -> Records:
    points = surfaces.resample(edge.points, edge.elevation, _BARRIER_PANEL)
    foot = points * (1, 1, 0)
    top = foot + np.array([0, 0, _BARRIER_HEIGHT])
    rows = _panels(surfaces.strip(foot, top), _WHITE, UPRIGHT, SIGHT, points[1:, 2])
    rows["colour"][::2] = _BLUE
    rows["colour"] *= 0.88 + 0.12 * tangents(points[:, :2])[1:, :1]  # lit from one side
    return _set_material(Material.BARRIER, rows)


def _billboards(
    places: Floats, sizes: Floats, outline: tuple[float, float, float, float]
) -> Floats:
    """Return two trapezia at right angles for each place, which look solid from any side.

    `outline` is the half-width and height of the foot, then of the top, as multiples of `sizes`.
    """
    foot_width, foot, top_width, top = outline
    across = np.array([-foot_width, foot_width, top_width, -top_width])
    up, none = np.array([foot, foot, top, top]), np.zeros(4)
    shapes = np.array([[across, none, up], [none, across, up]]).transpose(0, 2, 1)
    bases = np.column_stack([places, np.zeros(len(places))])
    corners: Floats = bases[:, None, None] + sizes[:, None, None, None] * shapes
    return corners.reshape(-1, 4, 3)


def _cones(cones: Floats) -> Iterator[Records]:
    """Yield the panels of `cones` [n, 3], which are x, y and radius."""
    bands = {(1, 0, 0.6, 1.2): _ORANGE, (0.6, 1.2, 0.4, 1.8): _WHITE, (0.4, 1.8, 0.1, 2.7): _ORANGE}
    for outline, colour in bands.items():
        band = _billboards(cones[:, :2], cones[:, 2], outline)
        yield _panels(band, colour, UPRIGHT, _DETAIL_SIGHT, 0)


def _trees(road: Lane, rng: np.random.Generator) -> Iterator[Records]:
    places = _beside(road, rng, _TREE_GAP, reach=70, clearance=14)
    heights = rng.uniform(5, 10, len(places))
    shades = np.repeat(rng.uniform(0.8, 1.2, len(places)), 2) * np.tile([1, 0.8], len(places))
    crowns = _billboards(places, heights, (0.27, 0.16, 0.01, 1))
    yield _panels(crowns, shades[:, None] * _LEAVES, UPRIGHT, SIGHT, 0)
    trunks = _billboards(places, heights, (0.04, 0, 0.03, 0.16))
    yield _panels(trunks, _BARK, UPRIGHT, _DETAIL_SIGHT, 0)


def _extra_paint(scene: Scene, road: Lane) -> Iterator[Records]:
    """Yield other ways of marking the same road."""
    for marking in scene.markings:
        wide = replace(marking, width=2 * marking.width)
        if marking.kind == MarkingKind.SOLID_WHITE:
            yield _set_material(Material.WIDE_EDGE, *_paint(wide))
            yield _set_material(Material.BOLD_EDGE, *_paint(replace(wide, width=1.8 * wide.width)))
        elif _MATERIALS.get(marking.kind) == Material.YELLOW_LINE:
            solid = replace(marking, kind=MarkingKind.SOLID_YELLOW, width=1.3 * marking.width)
            yield _set_material(Material.SOLID_CENTRE, *_paint(solid))
            yield _set_material(Material.DOTTED_CENTRE, *_paint(wide, stripe=2.5))
    wider = replace(road, left_width=road.left_width + 2, right_width=road.right_width + 2)
    yield _set_material(Material.SHOULDER, _flat(surfaces.lane_surface(wider), _CONCRETE, PAVEMENT))


def _extra_props(scene: Scene, road: Lane, rng: np.random.Generator) -> Iterator[Records]:
    for edge in scene.edges:
        if edge.kind == EdgeKind.BARRIER:
            feet = surfaces.resample(edge.points, edge.elevation, _BARRIER_PANEL) * (1, 1, 0)
            posts = _billboards(feet[:, :2], np.ones(len(feet)), (0.12, 0, 0.12, 4))
            rail = surfaces.strip(feet + np.array([0, 0, 1.9]), feet + np.array([0, 0, 2.1]))
            fence = _panels(np.vstack([posts, rail]), _BLACK, UPRIGHT, _DETAIL_SIGHT, 0)
            yield _set_material(Material.FENCE, fence)
    places = _beside(road, rng, gap=4, reach=10, clearance=0.7)
    cones = np.column_stack([places, np.full(len(places), 0.5)])
    yield _set_material(Material.MARKER_CONE, *_cones(cones))
    places = _beside(road, rng, gap=5, reach=35, clearance=7)
    boxes = _billboards(places, rng.uniform(1, 4, len(places)), (0.8, 0, 0.8, 2))
    colours = rng.uniform(20, 190, (len(boxes), 1)) + rng.uniform(0, 55, (len(boxes), 3))
    yield _set_material(Material.CLUTTER, _panels(boxes, colours, UPRIGHT, _DETAIL_SIGHT, 0))
    yield from _indoor_props(scene, road, rng)


def _indoor_props(scene: Scene, road: Lane, rng: np.random.Generator) -> Iterator[Records]:
    """Yield what stands around a model car's track, to which a person is 14 m tall."""

    def shades(count: int, low: float, high: float, tint: float) -> Floats:
        return rng.uniform(low, high, (count, 1)) + rng.uniform(0, tint, (count, 3))

    for edge in scene.edges:
        feet = surfaces.resample(edge.points, edge.elevation, _BARRIER_PANEL * 0.7) * (1, 1, 0)
        if edge.kind == EdgeKind.BOUNDARY:
            cones = _billboards(feet[:, :2], np.full(len(feet), 0.35), (1, 0, 0.4, 2.5))
            yield _set_material(
                Material.EDGE_CONE, _panels(cones, _ORANGE, UPRIGHT, _DETAIL_SIGHT, 0)
            )
        else:
            walls = surfaces.strip(feet, feet + np.array([0, 0, 6]))
            walls = walls[np.repeat(rng.random(len(walls) // 6 + 1) < 0.5, 6)[: len(walls)]]
            colours = shades(len(walls), 30, 190, 55)
            yield _set_material(Material.WALL, _panels(walls, colours, UPRIGHT, _DETAIL_SIGHT, 0))
    places = _beside(road, rng, gap=8, reach=25, clearance=2.5)
    legs = np.concatenate([places, places + rng.uniform(-1.6, 1.6, places.shape)])
    legs = _billboards(legs, np.ones(len(legs)), (0.4, 0, 0.7, 14))
    colours = np.tile(np.repeat(shades(len(places), 10, 120, 50), 2, axis=0), (2, 1))
    yield _set_material(Material.PERSON, _panels(legs, colours, UPRIGHT, _DETAIL_SIGHT, 0))
    places = _beside(road, rng, gap=2, reach=16, clearance=2.5) @ [1, 1j]
    sizes = rng.uniform(0.3, 2, (len(places), 2))
    corners = sizes[:, :1] * [1, 1, -1, -1] + 1j * sizes[:, 1:] * [1, -1, -1, 1]
    corners = places[:, None] + corners * np.exp(1j * rng.uniform(0, np.pi, (len(places), 1)))
    decals = np.stack([corners.real, corners.imag], axis=2)
    colours = shades(len(places), 20, 200, 45)
    yield _set_material(Material.DECAL, _panels(decals, colours, PAINT, _DETAIL_SIGHT, 0))


def _beside(
    road: Lane, rng: np.random.Generator, gap: float, reach: float, clearance: float
) -> Floats:
    """Sample places [n, 2] off the road within `reach` of its centre, trying one every `gap`."""
    beside = rng.integers(len(road.centre), size=int(road.length / gap))
    places = road.centre[beside] + rng.uniform(-reach, reach, (len(beside), 2))
    distance, nearest = KDTree(road.centre).query(places)
    half_width = np.maximum(road.left_width, road.right_width)[nearest]
    return np.asarray(places[distance > half_width + clearance])
