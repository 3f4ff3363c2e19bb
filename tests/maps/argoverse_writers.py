"""A small Argoverse 2 scenario: a street along x, in two tiles that meet at x = 30."""

import json

import pytest


def line(*points):
    return [{"x": x, "y": y, "z": 21.5} for x, y in points]


def lane(id, start, end, y, **keys):
    side = 1.6 if end > start else -1.6
    return {
        "id": id,
        "centerline": line((start, y), ((start + end) / 2, y), (end, y)),
        "left_lane_boundary": line((start, y + side), (end, y + side)),
        "right_lane_boundary": line((start, y - side), (end, y - side)),
        "left_lane_mark_type": "DOUBLE_SOLID_YELLOW",
        "right_lane_mark_type": "NONE",
        "lane_type": "VEHICLE",
        "is_intersection": False,
        "left_neighbor_id": None,
        "right_neighbor_id": None,
        "successors": [],
    } | keys


def archive():
    lanes = [
        lane(11, 0, 30, 10, successors=[12, 999], left_neighbor_id=13),
        lane(12, 30, 60, 10, is_intersection=True),
        lane(13, 30, 0, 13.2, lane_type="BIKE"),
    ]
    clockwise = [line((x, 7), (x, 16), (x + 30, 16), (x + 30, 7)) for x in (0, 30)]
    return {
        "drivable_areas": {str(i): {"area_boundary": x, "id": i} for i, x in enumerate(clockwise)},
        "lane_segments": {str(x["id"]): x for x in lanes},
        "pedestrian_crossings": {
            "5": {"edge1": line((40, 7), (40, 16)), "edge2": line((43, 7), (43, 16)), "id": 5}
        },
    }


def rows(steps=110):
    """The recording car drives off the map's end, and a bus behind it appears late."""
    tracks = [("AV", "vehicle", 1, 20, 10, 5, 0), ("7", "bus", 3, 2, 10, 3, 3)]
    tracks += [("8", "pedestrian", 0, 5, 18, 1, 0), ("9", "background", 0, 40, 10, 0, 0)]
    return [
        {"track_id": name, "object_type": kind, "object_category": category, "timestep": step}
        | {"position_x": x + speed * step / 10, "position_y": float(y), "heading": 0.0}
        | {"velocity_x": float(speed), "velocity_y": 0.0, "scenario_id": "abc"}
        for name, kind, category, x, y, speed, first in tracks
        for step in range(first, steps)
    ]


def write_scenario(folder, table=None, document=None):
    arrow = pytest.importorskip("pyarrow", reason="the argoverse extra is not installed")
    folder.mkdir(exist_ok=True)
    (folder / "log_map_archive_abc.json").write_text(json.dumps(document or archive()))
    path = folder / "scenario_abc.parquet"
    pytest.importorskip("pyarrow.parquet").write_table(
        arrow.Table.from_pylist(table or rows()), path
    )
    return path
