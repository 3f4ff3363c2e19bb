"""Each limit is documented, and a file past it is refused with little memory."""

import gzip
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from hairpin.maps.readers.validation import Limit

from ..opendrive_writers import document, road
from ..track_writers import npy
from ..waymo_writers import message, scenario, scene_json, tfrecord

READ_UNDER_A_CAP = """
import json, sys
from pathlib import Path
from hairpin.config.maps import MapSettings
from hairpin.errors import InputError
from hairpin.maps.loading import load_scenes
from hairpin.maps.routes import read_itineraries

if sys.platform == "linux":  # macOS ignores this limit, and Windows has none
    import resource
    taken = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + 400_000_000,) * 2)
refusals = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        routes = MapSettings(routes=str(path))
        read_itineraries(routes) if "route" in path.name else load_scenes(path)
    except InputError as error:
        refusals[path.name] = str(error)
print(json.dumps(refusals))
"""


def waymo(car=(), **changes):
    scene = scene_json()
    scene["objects"][0] |= dict(car)
    return json.dumps(scene | changes)


def lanes(count, *points):
    return [{"type": "lane", "geometry": [{"x": x, "y": y} for x, y in points]}] * count


def record(field, content, count=1):
    return tfrecord(scenario() + message((field, content)) * count)


def binary(objects, roads, points=1):
    """A PufferDrive map, whose numbers are all 0."""
    each_object = struct.pack("<2i", 1, points) + bytes(4 * (8 * points + 7))
    each_road = struct.pack("<2i", 4, points) + bytes(4 * (3 * points + 7))
    return struct.pack("<2i", objects, roads) + each_object * objects + each_road * roads


def too_large():
    """For each limit, a file of every format that it applies to."""
    return {
        Limit.VALUES: {
            "json": "[" + "[]," * 6_000_000,
            "xml": "<a " + 'b="" ' * 10_000_000,
            "table": ("1," * 99 + "1\n") * 100_001,
            "record": record(2, message((3, b"")) * 1001, 1000),
            "dense record": record(2, message((3, b"")) * 10_000, 5000),
            "dense links": record(8, message((3, message((10, bytes(100_000_000)))))),
            "binary": binary(1, 0, 1_300_000),
        },
        Limit.XML_TAGS: {"town": "<a>" * 2_000_001, "routes": "<a>" * 2_000_001},
        Limit.LINES: {"table": "1,2\n" * 200_001},
        Limit.LINE_LENGTH: {"table": "1," * 5_000_000},
        Limit.TITLE_LINES: {"table": "Title\n" * 100_000},
        Limit.POINTS: {
            "numpy": npy(np.zeros((200_001, 2), np.int8)),
            "geojson": json.dumps({"type": "LineString", "coordinates": [[7, 45]] * 200_001}),
        },
        Limit.CELLS: {"grid": "image: ../huge.pgm\nresolution: 1\norigin: [0, 0, 0]"},
        Limit.OBJECTS: {
            "json": waymo(objects=[{}] * 10_001),
            "record": record(2, b"", 10_000),
            "binary": binary(10_001, 0),
        },
        Limit.STEPS: {
            "json": waymo({"valid": [0] * 10_001}),
            "record": record(1, 0.0, 10_000),
            "binary": binary(1, 0, 10_001),
        },
        Limit.FEATURES: {
            "json": waymo(roads=[{}] * 10_001),
            "record": record(8, b"", 10_000),
            "binary": binary(0, 10_001),
        },
        Limit.LIGHTS: {
            "json": waymo(tl_states=dict.fromkeys(range(501))),
            "record": tfrecord(
                message(
                    (1, 0.0),
                    (5, b"id"),
                    (7, b"".join(message((1, message((1, i)))) for i in range(501))),
                )
            ),
        },
        Limit.STOP_SIGNS: {"record": record(8, message((7, b"")), 500)},
        Limit.ROADS: {"town": document("<road/>" * 20_001)},
        Limit.SECTIONS: {"town": document("<laneSection/>" * 50_001)},
        Limit.LANES: {"town": document("<lane/>" * 200_001)},
        Limit.GEOMETRIES: {"town": document("<geometry/>" * 200_001)},
        Limit.SIGNALS: {"town": document("<signal/><signalReference/>" * 10_001)},
        Limit.LANE_KM: {"town": document(road(length=1e12))},
        Limit.ROUTES: {"routes": f"<routes>{'<route/>' * 10_001}</routes>"},
        Limit.WAYPOINTS: {"routes": f"<routes><route>{'<waypoint/>' * 2001}</route></routes>"},
        Limit.JOINTS: {"json": waymo(roads=lanes(1001, (0, 0), (0.01, 0)))},
        Limit.EXTENT_KM: {
            "goal": waymo({"goalPosition": {"x": 0, "y": 1e6}}),
            "town": document(road(1), road(2, at=(1e6, 0, 0))),
        },
        Limit.LINE_KM: {"json": waymo(roads=lanes(41, (0, 0), (100_000, 0)))},
        Limit.OBJECT_SIZE: {"json": waymo({"length": 201})},
        Limit.SPEED: {
            "json": waymo({"velocity": [{"x": 0, "y": 1e5}] * 3}),
            "town": document(road(extra='<type s="0"><speed max="1e50"/></type>')),
        },
    }


def test_a_file_past_any_limit_is_refused_under_a_memory_cap(tmp_path, monkeypatch):
    files = {
        "bomb": (gzip.compress(bytes(10_000_000)) * 1000, "over the limit of 128 MB"),
        "nested JSON": (b"[" * 100_000 + b"]" * 100_000, "the JSON is"),
        "nested XML": (document("<a>" * 100_000, "</a>" * 100_000).encode(), "no driving lanes"),
    }
    oversized = too_large()
    in_test_openscenario = {
        "SCENARIO_MB",
        "SCENARIO_ELEMENTS",
        "CATALOGS",
        "ALTERNATIVES",
        "VARIATIONS",
    }
    assert {limit.name for limit in set(Limit) - set(oversized)} == in_test_openscenario
    for limit, contents in oversized.items():
        for format, content in contents.items():
            packed = gzip.compress(content.encode() if isinstance(content, str) else content, 1)
            files[f"{limit.name}-{format}"] = (
                packed,
                "over the limit of {:,} {}".format(*limit.value),
            )
    folder = tmp_path / "maps"
    folder.mkdir()
    (tmp_path / "huge.pgm").write_bytes(b"P5 9000 9000 255 ")
    for name, (content, _) in files.items():
        (folder / name).write_bytes(content)
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))
    command = [sys.executable, "-c", READ_UNDER_A_CAP, folder]
    refusals = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for name, (_, cause) in files.items():
        assert cause in refusals.get(name, f"{name} was accepted")


def test_the_manual_lists_every_limit():
    manual = (Path(__file__).parents[3] / "docs" / "maps.md").read_text(encoding="utf-8")
    rows = ["{:,} {}".format(*limit.value) for limit in Limit]
    assert [row for row in rows if row not in manual.replace("`", "")] == []
