"""One small scene, written in each of Waymo's formats without the readers' help."""

import struct

import google_crc32c
import numpy as np

VALID = [True, True, False]
HEADING = np.pi / 2
POSITIONS = [(-10000.0, 5.0, 3.0), (-10000.0, 6.0, 3.0), (0.0, 0.0, 0.0)]
# id, type, Waymo's subtype, points. Traffic runs north through lane 10 into lane 11.
ROADS = [
    (9, "lane", 2, [(50, 50, 2)]),
    (10, "lane", 2, [(0, 0, 2), (0, 10, 2), (0, 10, 2), (0, 20, 2)]),
    (11, "lane", 2, [(0, 20, 2), (0, 40, 4)]),
    (12, "lane", 3, [(-4, 40, 4), (-4, 0, 2)]),
    (13, "road_line", 4, [(-2, 0, 2), (-2, 40, 4)]),
    (14, "road_edge", 1, [(2, 0, 2), (2, 40, 4)]),
    (15, "stop_sign", 0, [(3, 20, 2)]),
    (16, "crosswalk", 0, [(-5, 21, 2), (2, 21, 2), (2, 24, 2), (-5, 24, 2)]),
    (17, "speed_bump", 0, [(-5, 1, 2), (2, 1, 2), (2, 2, 2)]),
]


def scene_json(marker=-10000.0, heading=HEADING, axes="xyz", with_ids=True, metadata=True):
    def point(values):
        return dict(zip(axes, values, strict=False))

    car = {
        "type": "vehicle",
        "length": 4.5,
        "width": 2.0,
        "position": [point(POSITIONS[0]), point(POSITIONS[1]), point([marker] * 3)],
        "heading": [heading, heading, marker],
        "velocity": [point((0, 10)), point((0, 10)), point((marker, marker))],
        "valid": VALID,
        "goalPosition": point(POSITIONS[1]),
    }
    roads = [
        {"type": kind, "geometry": [point(values) for values in points]}
        | ({"id": id, "map_element_id": subtype + 5 * (kind == "road_line")} if with_ids else {})
        for id, kind, subtype, points in ROADS
    ]
    light = {"state": ["arrow_stop", "go"], "time_index": [0, 2], "x": [0, 0], "y": [25, 25]}
    document = {"objects": [car], "roads": roads, "tl_states": {"11": light}}
    if metadata:
        car |= {"id": 77, "height": 1.5, "mark_as_expert": True}
        document["metadata"] = {"sdc_track_index": 0, "tracks_to_predict": [{"track_index": 0}]}
    return document


def words(code, *values):
    return struct.pack(f"<{len(values)}{code}", *values)


def pufferdrive(layout, scenario_id=b"", actions=0, roads=ROADS):
    """Layout "0" is the first one, with a single count and no expert flag."""
    flag = words("i", 1) * (layout != "0")

    def start(kind, id, points):
        prefix = {"0": (kind, id), "A": (kind,), "B": (kind, id), "C": (0, kind, id)}[layout]
        return words("i", *prefix, len(points)) + words("f", *np.transpose(points).ravel())

    content = scenario_id + words("i", 0, 1, 0) * (layout == "C")
    content += words("i", 1 + len(roads)) if layout == "0" else words("i", 1, len(roads))
    content += start(1, 77, POSITIONS) + words("f", *np.repeat([0, 10, 0, HEADING], 3))
    content += words("i", *VALID) + words("f", *[0.25] * 3 * actions)
    content += words("f", 2.0, 4.5, 1.5, *POSITIONS[1]) + flag
    kinds = ["lane", "road_line", "road_edge", "stop_sign", "crosswalk", "speed_bump"]
    for id, kind, _, points in roads:
        content += start(4 + kinds.index(kind), id, points) + bytes(24) + flag
    return content


def pufferdrive_3(stations=True, logged=True, appendix=b"", lights=((2, 25, HEADING),)):
    """Each of `lights` is a road's index, the y of its stop line, and its heading."""

    def listed(*values):
        return words("i", len(values), *values)

    def control(index, kind, road, y, heading, states):
        line = words("f", -2, y, 2, 2, y, 2, heading)
        return words("i", index, kind) + line + listed(*states) + listed(road)

    roads = [road for road in ROADS if road[1] != "stop_sign"]
    content = words("i", logged, len(roads), 1 + len(lights), 1)
    if logged:
        content += words("i", 0, 1, 3) + words("f", *np.transpose(POSITIONS).ravel())
        content += words("f", *np.repeat([HEADING, 0, 10, 4.5, 2.0, 1.5], 3)) + words("i", *VALID)
        content += listed(1, 2) + words("i", 2) + words("f", *POSITIONS[1]) + words("i", 1)
    first = {"lane": 0, "road_line": 10, "road_edge": 20, "crosswalk": 31, "speed_bump": 32}
    for index, (id, kind, subtype, points) in enumerate(roads):
        content += words("i", index, first[kind] + subtype, len(points))
        content += words("f", *np.transpose(points).ravel()) + bytes(4 * len(points))
        if kind == "lane":
            content += listed() + listed(*[2] * (id == 10)) + words("f", 11)
            content += bytes(4 + 4 * len(points)) * stations
    content += control(0, 2, 2, 20, HEADING, [])
    for index, light in enumerate(lights, start=1):
        content += control(index, 1, *light, [1, 0, 3] * logged)
    content += words("i", 0, 1, 1) + bytes(40)  # a static object
    content += listed(1, 2) + bytes(16 if stations else 24)  # the distances between two lanes
    content += b"abc123".ljust(160, b"\0") + words("i", 3 * logged) + words("f", 0.1)
    return content + listed() + listed(*[0] * logged) + appendix


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(*fields):
    """Protobuf wire format for (number, value) pairs. A value's Python type picks its encoding."""
    content = bytearray()
    for number, value in fields:
        if isinstance(value, bytes):
            content += varint(number << 3 | 2) + varint(len(value)) + value
        elif isinstance(value, np.float32):
            content += varint(number << 3 | 5) + struct.pack("<f", value)
        elif isinstance(value, float):
            content += varint(number << 3 | 1) + struct.pack("<d", value)
        else:
            content += varint(number << 3) + varint(value)
    return bytes(content)


def scenario(name=b"abc123", roads=ROADS, object_type=1, lights=(1, 0, 6)):
    def point(values):
        return message(*enumerate(map(float, values), start=1))

    def state(position, valid):
        singles = np.float32([4.5, 2.0, 1.5, HEADING + 2 * np.pi, 0, 10])
        return message(*enumerate([*position, *singles, valid], start=2))

    def feature(id, kind, subtype, points):
        links = [(10, varint(11) + varint(999)), (11, message((1, 11)))] * (id == 10)
        number, fields, points_field = {
            "lane": (3, [(1, 25.0), (2, subtype), *links], 8),
            "road_line": (4, [(1, subtype)], 2),
            "road_edge": (5, [(1, subtype)], 2),
            "stop_sign": (7, [(1, 11)], 2),
            "crosswalk": (8, [], 1),
            "speed_bump": (9, [], 1),
        }[kind]
        body = message(*fields, *((points_field, point(values)) for values in points))
        return message((1, id), (number, body))

    states = [(3, state(*step)) for step in zip(POSITIONS, VALID, strict=True)]
    signals = [message((1, 11), (2, light), (3, point((0, 25, 2)))) for light in lights]
    return message(
        *((1, step / 10) for step in range(3)),
        (2, message((1, 77), (2, object_type), *states)),
        (5, name),
        (6, 0),
        *((7, message((1, signal))) for signal in signals),
        *((8, feature(*road)) for road in roads),
        (11, message((1, 0))),
        (12, b"lidar"),
    )


def tfrecord(*payloads):
    def with_checksum(content):
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(with_checksum(struct.pack("<Q", len(p))) + with_checksum(p) for p in payloads)
