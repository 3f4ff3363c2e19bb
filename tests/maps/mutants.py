"""A valid file of every format, and seeded ways of damaging each."""

import copy
import gzip
import json
import math
import random
import re
import struct
from collections import defaultdict
from xml.etree import ElementTree

import numpy as np
import yaml

from hairpin.maps.readers.waymo.scenario import MESSAGE_TYPES

from . import opendrive_writers as xodr
from .track_writers import HEADER, cone_rows, ellipse, gpx, kml, lines_of, npy, table
from .waymo_writers import pufferdrive, scenario, scene_json, tfrecord

INTEGERS = [0, 1, -1, 2, 3, 7, 11, 100, 10_000, 2**31 - 1, -(2**31)]
FLOATS = [0.0, 1e-300, 1e-9, 2e-3, 0.5, -0.5, 40.0, 3e3, -9e4, 5e7, 1e30, 1e58, -1e308]
NOT_FINITE = [math.nan, math.inf, -math.inf]
NOT_NUMBERS = [None, True, "", "x", "1,5", "nan", "1e999", [], {}, [[]], [1, 2], {"x": 1}, 2**64]


def damage_bytes(content, rng):
    start = rng.randrange(len(content))
    end = start + rng.choice([1, 2, 8, 50])
    flipped = bytes([content[start] ^ 1 << rng.randrange(8)])
    head, middle, tail = content[:start], content[start:end], content[end:]
    options = [flipped + middle[1:], b"", middle * 2, rng.randbytes(len(middle))]
    return head + rng.choice([b"", *(option + tail for option in options)]) or b"\0"


def damage_table(content, rng):
    rows = [line.split(",") for line in content.decode().splitlines()]
    row, value = rng.choice(rows), str(rng.choice(FLOATS + NOT_FINITE + NOT_NUMBERS))
    column = rng.randrange(len(row))
    match rng.randrange(5):
        case 0:
            rows = rng.choices(rows, k=rng.randrange(1, 12))
        case 1:
            for row in rows[1:]:
                row[column : column + 1] = [value]
        case 2:
            factor = f"e{rng.choice([-320, -9, -3, -1, 1, 3, 6])}"
            for row in rows[1:]:
                row[column:] = [cell + factor for cell in row[column:]]
        case _:
            row[column] = value
    return "\n".join(map(",".join, rows)).encode() or b"0"


def damage_json(content, rng):
    document, places = json.loads(content), defaultdict(list)

    def visit(node, route):
        for key in range(len(node)) if isinstance(node, list) else node:
            onward = route if isinstance(node, list) else f"{route}.{key}"
            places[onward, type(node)].append((node, key))
            if isinstance(node[key], list | dict):
                visit(node[key], onward)

    visit(document, "")
    alike = rng.choice(list(places.values()))  # so that a rare key is hit as often as a common one
    if rng.random() < 0.15:
        node, key = rng.choice(alike)
        del node[key]
    else:
        sibling, its_key = rng.choice(alike)
        value = rng.choice([*INTEGERS, *FLOATS, *NOT_NUMBERS, *[sibling[its_key]] * 8])
        for node, key in rng.choices(alike, k=rng.choice([1, 1, 3 * len(alike)])):
            node[key] = copy.deepcopy(value)
    return json.dumps(document).encode()


def damage_xml(content, rng):
    root, places = ElementTree.fromstring(content), defaultdict(list)
    for parent in root.iter():
        for element in parent:
            for name in (None, *element.attrib):
                places[element.tag, name].append((parent, element, name))
    alike = rng.choice(list(places.values()) or [[]])
    for parent, element, name in rng.sample(alike, rng.choice([min(len(alike), 1), len(alike)])):
        if name is None and rng.random() < 0.5:
            parent.remove(element)
        elif name is None:
            parent.append(copy.deepcopy(element))
        elif rng.random() < 0.1:
            del element.attrib[name]
        else:
            # Another's value makes links lead back to where they began.
            borrowed = [other.get(name, "") for _, other, _ in rng.choices(alike, k=8)]
            element.set(name, str(rng.choice([*INTEGERS, *FLOATS, "nan", "", "x", *borrowed])))
    return ElementTree.tostring(root)


def damage_words(content, rng):
    with np.errstate(over="ignore"):
        word = rng.choice([*map(np.int32, INTEGERS), *map(np.float32, FLOATS + NOT_FINITE)])
    start = 4 * rng.randrange(len(content) // 4)
    return content[:start] + word.tobytes() + content[start + 4 :]


def damage_npy(content, rng):
    if rng.random() < 0.5:
        start = 128 + 8 * rng.randrange((len(content) - 128) // 8)
        value = struct.pack("<d", rng.choice(FLOATS + NOT_FINITE))
        return content[:start] + value + content[start + 8 :]
    field = rng.choice([rb"'<f8'", rb"False", rb"(?<=\()\d+", rb"\d+(?=\))", rb"'shape'"])
    value = rng.choice([*INTEGERS, *NOT_NUMBERS, "<f4", ">f8", "<f16", "i1", "O", "U9", ("f8",)])
    header = re.sub(field, repr(value).encode(), content[10:128], count=1)
    return content[:10] + header.ljust(117)[:117] + b"\n" + content[128:]


def damage_scenario(content, rng):
    """With sound checksums, or it would get no further than them."""
    payload = content[12:-4]
    if rng.random() < 0.2:
        return tfrecord(damage_bytes(payload, rng))
    root, places = MESSAGE_TYPES["Scenario"].FromString(payload), defaultdict(list)

    def visit(node):
        for field, value in node.ListFields():
            places[field.full_name].append((node, field))
            if field.message_type:
                for child in value if hasattr(value, "append") else [value]:
                    visit(child)

    visit(root)
    alike = rng.choice(list(places.values()))
    for node, field in rng.sample(alike, rng.choice([1, len(alike)])):
        value = getattr(node, field.name)
        if hasattr(value, "append") and rng.random() < 0.7:
            value.append(rng.choice(value) if field.message_type else rng.choice(INTEGERS))
        elif isinstance(value, int | float) and not isinstance(value, bool):
            choices = INTEGERS if isinstance(value, int) else FLOATS + NOT_FINITE
            setattr(node, field.name, rng.choice(choices))
        else:
            node.ClearField(field.name)
    return tfrecord(root.SerializeToString())


def _town():
    marks = '<roadMark sOffset="0" type="solid broken" width="0.1"/><speed sOffset="0" max="9"/>'
    beside = [
        xodr.lane(-1, xodr.WIDTH + marks, after=-1),
        xodr.lane(-2, '<border sOffset="0" a="7" b="0"/>', after=-2),
        xodr.lane(1, '<width sOffset="0" a="2" c="0"/>', "sidewalk"),
    ]
    extra = (
        xodr.link("successor", "ring", "start")
        + '<elevationProfile><elevation s="0" a="1" b="0"/></elevationProfile>'
        '<signals><signal id="s" type="206" s="5"><validity fromLane="-2" toLane="-1"/></signal>'
        '</signals><objects><object type="crosswalk" s="9" t="0" hdg="1" length="8" width="2"/>'
        '<object name="Stencil_STOP" s="40" t="-2"/></objects>'
    )
    lanes = '<laneOffset s="0" a="0" b="0"/>' + xodr.section(*beside) + xodr.section(*beside, s=30)
    shapes = [
        '<spiral curvStart="0" curvEnd="0.05"/>',
        '<poly3 a="0" b="0" c="0.01" d="0"/>',
        '<paramPoly3 aU="0" bU="10" cU="0" dU="0" aV="0" bV="0" cV="1" dV="0"/>',
    ]
    return xodr.document(
        xodr.crossroads(on_approach=xodr.LIGHT, controllers=xodr.controller("a", 0, 2)),
        xodr.road("ring", '<arc curvature="0.1"/>', 20 * np.pi, (90, 0, 0), lanes, extra),
        *(xodr.road(i, shape, 10, (0, 30 + 20 * i, 0)) for i, shape in enumerate(shapes)),
    )


def _waymo_json():
    """With a second car, which is on the road and may be driven."""
    document = scene_json()
    places = [{"x": 0, "y": y, "z": 2.7} for y in (2, 4, 6)]
    changes = {"position": places, "valid": [True] * 3, "heading": [1.57] * 3}
    changes |= {"velocity": [{"x": 0, "y": 20}] * 3, "goalPosition": {"x": 0, "y": 30}}
    document["objects"].append(document["objects"][0] | changes | {"mark_as_expert": False})
    return json.dumps(document)


def _geojson():
    ring = np.column_stack([ellipse(0.004, 0.002, 8) + np.array([7, 45]), np.ones(8)]).tolist()
    lines = {"LineString": ring[:2], "MultiPolygon": [[ring]]}
    features = [{"geometry": {"type": kind, "coordinates": x}} for kind, x in lines.items()]
    return json.dumps({"type": "FeatureCollection", "features": features})


LAP = ellipse(120, 60, 10)
TABLE = table(LAP, 5, 6, header=HEADER).encode()
CONES = {"cones_left": ellipse(9, 9, 8).tolist(), "cones_right": ellipse(13, 13, 8).tolist()}
TOWN = _town().encode()
ROUTES = (
    b'<routes><route id="1" town="town"><waypoint x="-55" y="2" z="0" yaw="0"/>'
    b'<waypoint x="-30" y="2" z="0" yaw="0"/><waypoint x="5" y="2" z="0"/></route></routes>'
)
MAPS = {
    "centre line": (TABLE, damage_table),
    "plain list": (table(LAP / 10, 1).encode(), damage_table),
    "GPS table": (table(LAP / 4e4 + (7, 45), header="lon,lat").encode(), damage_table),
    "gzip": (gzip.compress(TABLE, mtime=0), damage_bytes),
    "GeoJSON": (_geojson().encode(), damage_json),
    "cones": (lines_of(cone_rows(ellipse(20, 12, 16)), "tag,x,y").encode(), damage_table),
    "cones by side": (json.dumps(CONES).encode(), damage_json),
    "cones as YAML": (yaml.safe_dump(CONES).encode(), damage_bytes),
    "GPX": (gpx(LAP[:5], LAP[4:8], LAP[7:]).encode(), damage_xml),
    "KML": (kml(one=LAP[:6], two=LAP[5:]).encode(), damage_bytes),
    "DeepRacer": (npy(np.hstack([LAP, 0.95 * LAP, 1.05 * LAP]) / 20), damage_npy),
    "Waymo JSON": (_waymo_json().encode(), damage_json),
    "Nocturne": (json.dumps(scene_json(0, 90, "xy", False, False)).encode(), damage_json),
    "TFRecord": (tfrecord(scenario()), damage_scenario),
    **{f"PufferDrive {layout}": (pufferdrive(layout), damage_words) for layout in "ABC"},
    "OpenDRIVE": (TOWN, damage_xml),
}


def mutant(content, damage, seed):
    """Most have the structure of a valid file, and the rest have damaged bytes."""
    rng = random.Random(seed)
    if rng.random() < 0.2:
        return damage_bytes(content, rng)
    if damage is not damage_scenario and rng.random() < 0.3:
        content = damage(content, rng)
    return damage(content, rng)
