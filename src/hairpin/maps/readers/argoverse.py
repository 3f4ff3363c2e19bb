"""Argoverse 2 motion-forecasting scenarios: a Parquet table of tracks, and a JSON map beside it.

The tracks have no heights, so the whole scene is laid flat.
"""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from hairpin.arrays import Array, Bools, Floats
from hairpin.errors import InputError
from hairpin.extras import require_extra
from hairpin.maps.geometry import cross, interpolate, stations
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.validation import Limit, check_magnitude, look_up, validate_scene
from hairpin.maps.readers.waymo.scene import Track, build_log
from hairpin.maps.scene import Crosswalk, Edge, Lane, LaneKind, Log, Marking, MarkingKind, Scene

_MAP_PREFIX = "log_map_archive_"
_TEXTS = ("track_id", "object_type", "scenario_id")
_NUMBERS: tuple[str, ...] = ("object_category", "timestep", "heading")
_NUMBERS += ("position_x", "position_y", "velocity_x", "velocity_y")
_RECORDER = "AV"
_SCORED = 2  # the object_category of scored tracks; that of the focal track is higher

# The kind of each type, and its length, width and height in metres. docs/maps.md states them.
OBJECT_TYPES: dict[str, tuple[str, tuple[float, float, float]] | None] = {
    "vehicle": ("vehicle", (4.5, 1.9, 1.6)),
    "bus": ("vehicle", (12.0, 2.6, 3.2)),
    "motorcyclist": ("vehicle", (2.2, 0.8, 1.6)),
    "cyclist": ("cyclist", (1.8, 0.7, 1.7)),
    "pedestrian": ("pedestrian", (0.7, 0.7, 1.7)),
    # These are no road users, and could have any size.
    **dict.fromkeys(("static", "background", "construction", "riderless_bicycle", "unknown")),
}
_LANE_KINDS = {"vehicle": LaneKind.DRIVING, "bus": LaneKind.DRIVING, "bike": LaneKind.BIKE}
_SINGLE, _DOUBLE = 0.15, 0.4  # metres across the paint
_TILE = 30.0  # metres; drivable areas are cut out of the city's along a grid of this size
_SAME_POINT = 1e-3  # metres
_JUNCTION_GAP = 4.0  # metres between the lanes of one junction
_FARTHEST = 100.0  # metres from the lanes to the nearest track


def recognises(file: MapFile) -> bool:
    return file.head.startswith(b"PAR1")


def companions(file: MapFile) -> list[Path]:
    """Find the map that has the scenario's id in its name, or else the only one in the folder."""
    folder, scenario = file.path.parent, file.path.name.partition(".")[0].removeprefix("scenario_")
    named = folder / f"{_MAP_PREFIX}{scenario}.json"
    if named.exists():
        return [named]
    for pattern in (f"{glob.escape(named.name)}*", f"{_MAP_PREFIX}*"):
        if len(found := list(folder.glob(pattern))) == 1:
            return found
    return [named]


def read(file: MapFile) -> Iterator[Scene]:
    log = _build_log(_read_columns(file))
    archive = MapFile(companions(file)[0], file.settings)
    try:
        scene = _build_map(archive.json)
    except InputError as error:
        raise InputError(f"its map {archive.path.name}: {error}") from error
    except KeyError as error:
        raise InputError(f"its map {archive.path.name} lacks the key {error}") from error
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        cause = f"its map {archive.path.name} has a value of the wrong kind ({error})"
        raise InputError(cause) from error
    scene = validate_scene(scene.replace(log=log))
    lanes = KDTree(np.vstack([lane.centre for lane in scene.lanes]))
    if lanes.query(log.positions[log.valid][:, :2])[0].min() > _FARTHEST:
        raise InputError(f"its tracks lie far from every lane of {archive.path.name}")
    yield scene


def _read_columns(file: MapFile) -> dict[str, Array]:
    require_extra("argoverse", "reading Argoverse 2")
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = [*_TEXTS, *_NUMBERS]
    try:
        parquet = pq.ParquetFile(pa.BufferReader(file.content))
        if missing := [name for name in names if name not in parquet.schema_arrow.names]:
            raise InputError(f"the table is no Argoverse 2 scenario, as it has no {missing[0]}")
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        Limit.VALUES.check(len(names) * sum(abs(group.num_rows) for group in groups))
        file.check_size(sum(group.total_byte_size for group in groups), "the decompressed table")
        # As dictionaries, long texts that are repeated in every row take no room.
        parquet = pq.ParquetFile(pa.BufferReader(file.content), read_dictionary=_TEXTS)
        table, columns = parquet.read(names, use_threads=False), {}
        table.validate(full=True)
        for name in names:
            if table[name].null_count:
                raise InputError(f"the column {name} has empty cells")
            if name in _TEXTS:
                coded = table[name].combine_chunks().dictionary_encode()
                texts = np.array([str(x) for x in coded.dictionary.to_pylist()], object)
                columns[name] = texts[coded.indices.to_numpy()]
            else:
                columns[name] = table[name].cast(pa.float64()).to_numpy()
                check_magnitude(columns[name], f"a value of {name}")
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"the Parquet file is truncated or corrupt ({error})") from error
    return columns


def _build_log(columns: dict[str, Array]) -> Log:
    steps = columns["timestep"].astype(np.int64)
    if not len(steps) or steps.min() < 0 or (steps != columns["timestep"]).any():
        raise InputError("the scenario has no rows, or a timestep that is no count from 0")
    if len(scenarios := set(columns["scenario_id"])) > 1:
        raise InputError(f"the table holds {len(scenarios)} scenarios; give each its own file")
    names, owners = np.unique(columns["track_id"], return_inverse=True)
    Limit.OBJECTS.check(len(names))
    Limit.STEPS.check(count := int(steps.max()) + 1)
    Limit.VALUES.check(len(names) * count * 6)
    if len(np.unique(owners * count + steps)) < len(steps):
        raise InputError("a track has two rows for one timestep")
    motion = np.zeros((len(names), count, 5))
    motion[owners, steps] = np.column_stack([columns[name] for name in _NUMBERS[2:]])
    valid = np.zeros((len(names), count), bool)
    valid[owners, steps] = True

    tracks: list[Track] = []
    recorder, scored = None, []
    firsts = np.unique(owners, return_index=True)[1]
    for index, (name, row) in enumerate(zip(names, firsts, strict=True)):
        if not (known := look_up(OBJECT_TYPES, columns["object_type"][row], "the object type")):
            continue
        (kind, size), category = known, columns["object_category"][row]
        recorder = len(tracks) if name == _RECORDER else recorder
        scored += [len(tracks)] * bool(category >= _SCORED)
        headings, places, velocities = (
            motion[index, :, 0],
            motion[index, :, 1:3],
            motion[index, :, 3:],
        )
        positions = np.column_stack([places, np.full(count, size[2] / 2)])
        number = int(name) if name.isdecimal() and len(name) < 10 else -1 - index
        tracks.append(Track(number, kind, size, positions, headings, velocities, valid[index]))
    log, _ = build_log(tracks, recorder, scored, scenarios.pop()[:100])
    if log is None:
        raise InputError("the scenario has no road users")
    return log


def _build_map(document: Any) -> Scene:
    if not isinstance(document, dict):
        raise InputError("it is no JSON object")
    segments, areas = (list(document[key].values()) for key in ("lane_segments", "drivable_areas"))
    crossings = list((document.get("pedestrian_crossings") or {}).values())
    Limit.FEATURES.check(len(segments) + len(areas) + len(crossings))
    if not segments:
        raise InputError("it has no lanes")
    segments.sort(key=lambda x: str(x["id"]))  # so that the order of keys changes no fingerprint
    outlines = [np.vstack([_line(x["edge1"]), _line(x["edge2"])[::-1]]) for x in crossings]
    return Scene(
        "",
        "argoverse",
        tuple(_build_lanes(segments)),
        edges=tuple(_trace_edges([_line(area["area_boundary"]) for area in areas])),
        markings=tuple(_build_markings(segments)),
        crosswalks=tuple(map(Crosswalk, outlines)),
    )


def _line(points: list[dict[str, float]]) -> Floats:
    """Return [n, 2] points, of which no two in a row are the same."""
    line = np.array([(point["x"], point["y"]) for point in points], np.float64).reshape(-1, 2)
    check_magnitude(line, "a road point")
    line = line[np.diff(stations(line), prepend=-1) > _SAME_POINT] if len(line) else line
    if len(line) < 2:
        raise InputError("a line has fewer than two points")
    return line


def _resample(line: Floats, shares: Floats) -> Floats:
    along = stations(line)
    return interpolate(shares * along[-1], along, line)


def _build_lanes(segments: list[dict[str, Any]]) -> Iterator[Lane]:
    index = {segment["id"]: number for number, segment in enumerate(segments)}
    centres = [_line(segment["centerline"]) for segment in segments]
    junctions = _group_junctions(centres, [bool(x["is_intersection"]) for x in segments])
    for segment, centre, junction in zip(segments, centres, junctions, strict=True):
        # A centre line joins the midpoints of the two borders, each cut into equal shares.
        along = stations(centre)
        shares = along / along[-1]
        borders = [
            _resample(_line(segment[f"{x}_lane_boundary"]), shares) for x in ("left", "right")
        ]
        half = np.linalg.norm(borders[0] - borders[1], axis=1) / 2
        beside = [index.get(segment.get(f"{side}_neighbor_id")) for side in ("left", "right")]
        chord = centre[-1] - centre[0]
        yield Lane(
            centre,
            half,
            half,
            np.zeros(len(centre)),
            kind=look_up(_LANE_KINDS, segment["lane_type"], "the lane type"),
            # The map is cut out of the city's, so some lanes that it refers to are missing.
            successors=tuple(sorted({index[x] for x in segment["successors"] if x in index})),
            neighbours=tuple(
                x for x in beside if x is not None and (centres[x][-1] - centres[x][0]) @ chord > 0
            ),
            junction=junction,
        )


def _group_junctions(centres: list[Floats], in_junction: list[bool]) -> list[int | None]:
    """Number the junctions, since the file only says whether a lane is in one."""
    members = np.flatnonzero(in_junction)
    if not len(members):
        return [None] * len(centres)
    shares = np.linspace(0, 1, 5)
    tree = KDTree(np.vstack([_resample(centres[lane], shares) for lane in members]))
    Limit.JOINTS.check(tree.count_neighbors(tree, _JUNCTION_GAP))
    pairs = members[tree.query_pairs(_JUNCTION_GAP, output_type="ndarray") // len(shares)]
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(centres),) * 2)
    groups = connected_components(graph, directed=False)[1].tolist()
    return [group if inside else None for group, inside in zip(groups, in_junction, strict=True)]


def _build_markings(segments: list[dict[str, Any]]) -> Iterator[Marking]:
    painted = set()
    for segment in segments:
        for side in ("left", "right"):
            words = segment[f"{side}_lane_mark_type"].upper().split("_")
            line = _line(segment[f"{side}_lane_boundary"])
            ends = frozenset(map(tuple, line[[0, -1]].tolist()))
            if len(words) > 1 and ends not in painted:  # neighbours share a border
                painted.add(ends)
                style = "SOLID" if "SOLID" in words else "BROKEN"
                kind = MarkingKind[f"{style}_{'YELLOW' if 'YELLOW' in words else 'WHITE'}"]
                width = _DOUBLE if len(words) > 2 else _SINGLE
                yield Marking(line, np.zeros(len(line)), kind, width)


def _trace_edges(areas: list[Floats]) -> Iterator[Edge]:
    """Yield the areas' borders, but for the cuts across the road that the city's tiles made."""
    rings = []
    for area in areas:
        ring = area if np.array_equal(area[0], area[-1]) else np.vstack([area, area[:1]])
        spokes = ring - ring[0]
        rings.append(ring if cross(spokes[:-1], spokes[1:]).sum() > 0 else ring[::-1])
    sides = {tuple(side) for ring in rings for side in np.hstack([ring[:-1], ring[1:]]).tolist()}
    for ring in rings:
        on_grid = np.abs(ring - _TILE * np.round(ring / _TILE)) < _SAME_POINT
        is_cut = (on_grid[:-1] & (np.abs(np.diff(ring, axis=0)) < _SAME_POINT)).any(axis=1)
        is_shared = [tuple(side) in sides for side in np.hstack([ring[1:], ring[:-1]]).tolist()]
        for line in _split_ring(ring, is_cut | np.array(is_shared)):
            yield Edge(line, np.zeros(len(line)))


def _split_ring(ring: Floats, dropped: Bools) -> list[Floats]:
    """Return the lines that are left of `ring` [n + 1, 2] without its `dropped` sides [n]."""
    if not dropped.any():
        return [ring]
    first = int(dropped.argmax()) + 1
    points, cuts = np.roll(ring[:-1], -first, axis=0), np.flatnonzero(np.roll(dropped, -first))
    return [line for line in np.split(points, cuts + 1) if len(line) > 1]
