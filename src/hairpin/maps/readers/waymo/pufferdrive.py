"""PufferDrive's map binaries, which consist of little-endian int32 and float32 words.

They carry no magic number or version, and their layout has changed often. But a file parses to its
exact length under only one layout. Up to PufferDrive 2, objects and roads are one kind of entity.
PufferDrive 3 has sections: agents, roads, traffic controls, static objects, distances between
lanes, and metadata. Only it has links between lanes, speed limits and lights.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.validation import Limit, check_magnitude, look_up
from hairpin.maps.readers.waymo.scene import (
    AGENT_KINDS,
    Feature,
    FeatureKind,
    LoggedLight,
    SignalState,
    Track,
    build_log,
    build_scene,
    check_light_count,
)
from hairpin.maps.scene import Scene

_WORD = 4  # bytes
_MAX_COUNT = 1_000_000  # a file that counts more of anything is taken for another kind

_ENTITY_ROADS = {
    4: FeatureKind.LANE,
    5: FeatureKind.ROAD_LINE,
    6: FeatureKind.ROAD_EDGE,
    7: FeatureKind.STOP_SIGN,
    8: FeatureKind.CROSSWALK,
    # These are speed bumps, driveways, and the converter's two numbers for an unknown feature.
    **dict.fromkeys((9, 10, -1, 21)),
}
# In a section, a road's type is Waymo's, plus 10 for a line and 20 for an edge.
_SECTION_ROADS = {
    **dict.fromkeys((1, 2, 3), FeatureKind.LANE),
    **dict.fromkeys(range(10, 19), FeatureKind.ROAD_LINE),
    **dict.fromkeys(range(20, 23), FeatureKind.ROAD_EDGE),
    31: FeatureKind.CROSSWALK,
    # PufferDrive itself has no use for unknown lanes, bus lanes, unknown features or speed bumps.
    **dict.fromkeys((0, 4, 30, 32)),
}
_LIGHT, _STOP_SIGN = 1, 2
_CONTROL_TYPES = (0, _LIGHT, _STOP_SIGN, 3)  # 0 is none, and 3 a yield sign
_STATES = {0: SignalState.UNKNOWN, 1: SignalState.STOP, 2: SignalState.CAUTION, 3: SignalState.GO}
_STATES[4] = SignalState.UNKNOWN  # the light is off
_SAME_JUNCTION = 50.0  # m between stop lines


class _MismatchError(Exception):
    """The bytes do not follow the layout being tried."""


class _Words:
    """This is a cursor over a file, for one attempt to read it under one layout."""

    def __init__(self, content: bytes) -> None:
        self.entities = 0  # read so far, which tells how well the layout fits a damaged file
        self._content, self._offset, self._values = content, 0, 0

    def skip(self, words: int) -> None:
        if words < 0 or self._offset + _WORD * words > len(self._content):
            raise _MismatchError("is truncated or corrupt")
        self._offset += _WORD * words

    def ints(self, count: int) -> Ints:
        start = self._offset
        self.skip(count)
        self._values += count
        return np.frombuffer(self._content, "<i4", count, start)

    def floats(self, count: int) -> Floats:
        words = self.ints(count)
        if self.entities:  # before that, a large count may only mean that the layout is wrong
            Limit.VALUES.check(self._values)
        return words.view("<f4").astype(np.float64)

    def columns(self, count: int, rows: int) -> Floats:
        """Read [rows, count] floats that are stored column by column."""
        return self.floats(count * rows).reshape(count, rows).T

    def count(self) -> int:
        if not 0 <= (count := int(self.ints(1)[0])) < _MAX_COUNT:
            raise _MismatchError("is corrupt, or of an unknown layout")
        return count

    def indices(self) -> tuple[int, ...]:
        """Read a count, and then that many integers."""
        return tuple(self.ints(self.count()).tolist())

    def text(self, size: int) -> str:
        """Read a name that is padded with zeros to `size` bytes."""
        return self.ints(size // _WORD).tobytes().partition(b"\0")[0].decode(errors="replace")

    def type_of(self, index: int, known: Container[object]) -> int:
        """Read the number and the type that entity `index` of a section begins with."""
        number, type = self.ints(2).tolist()
        if number != index:
            raise _MismatchError(f"is corrupt, or of an unknown layout, at entity {self.entities}")
        return self.check_type(type, known)

    def check_type(self, type: int, known: Container[object]) -> int:
        if type not in known:
            raise _MismatchError(
                f"has the unknown type {type} at entity {self.entities}, "
                "or is corrupt or of an unknown layout"
            )
        return type

    def end_entity(self, objects: int) -> None:
        """Check the limits, given how many of the entities so far are objects."""
        self.entities += 1
        Limit.OBJECTS.check(objects)
        Limit.FEATURES.check(self.entities - objects)
        Limit.VALUES.check(self._values)

    def next_is(self, *tags: bytes) -> bool:
        return self._content.startswith(tags, self._offset)

    def end(self, *appendices: bytes) -> None:
        """Require the end of the file, or the tag of an appendix that is not needed."""
        if self._offset != len(self._content) and not self.next_is(*appendices):
            raise _MismatchError("has extra bytes at its end, or is of an unknown layout")


class _Control(NamedTuple):
    type: int
    middle: Floats  # [3] of its stop line
    heading: float
    states: Ints  # [steps], or none in a map without a log
    lanes: tuple[int, ...]


def recognises(file: MapFile) -> bool:
    return "\0" in file.text


def read(file: MapFile) -> Iterator[Scene]:
    if file.head.startswith(b"123DRIVE"):
        raise InputError(
            "a 123Drive binary of version 2, which PufferDrive does not read either; "
            "name the file that it was converted from"
        )
    failures = []
    for read_layout in _layouts():
        words = _Words(file.content)
        try:
            yield read_layout(words)
            return
        except _MismatchError as error:
            failures.append((words.entities, str(error)))
    entities, cause = max(failures, key=lambda failure: failure[0])
    if entities:
        raise InputError(f"the PufferDrive map {cause}")
    raise InputError("not a map: binary data in no known format; if it is text, save it as UTF-8")


def _layouts() -> Iterator[Callable[[_Words], Scene]]:
    prefixes = [("type", "points"), ("type", "id", "points"), ("map", "type", "id", "points")]
    for prefix in prefixes:
        yield partial(_read_entities, ("objects",), prefix)
    for actions, start in product((0, 2, 5), ((), ("scenario_id",))):
        yield partial(_read_entities, (*start, "recorder", "objects"), prefixes[2], actions=actions)
    for header, prefix in product((("objects",), ()), prefixes[:2]):
        yield partial(_read_entities, header, prefix, has_expert_flag=False)
    for has_stations, lists_lengths in product((True, False), (False, True)):
        yield partial(_read_sections, has_stations, lists_lengths)


def _read_entities(
    header: tuple[str, ...],
    prefix: tuple[str, ...],
    words: _Words,
    actions: int = 0,
    has_expert_flag: bool = True,
) -> Scene:
    """Read a map of PufferDrive 1 or 2.

    `header` names what precedes the count of the remaining entities, and `prefix` the words that
    each entity starts with. An object's states are followed by `actions` arrays of its actions.
    """
    scenario_id = words.text(16) if "scenario_id" in header else ""
    recorder = int(words.ints(1)[0]) if "recorder" in header else None
    to_predict = words.indices() if "recorder" in header else ()
    objects = words.count() if "objects" in header else None
    tracks, features = [], []
    for index in range((objects or 0) + words.count()):
        start = dict(zip(prefix, words.ints(len(prefix)).tolist(), strict=True))
        type, count = start["type"], start["points"]
        if type in AGENT_KINDS if objects is None else index < objects:
            words.check_type(type, AGENT_KINDS)
            motion = words.columns(7, count)  # x, y, z, vx, vy, vz, heading
            states = motion[:, :3], motion[:, 6], motion[:, 3:5], words.ints(count) != 0
            words.skip(actions * count)
            width, length, height, goal_x, goal_y, _ = words.floats(6).tolist()
            size, goal = (length, width, height), (goal_x, goal_y)
            expert = has_expert_flag and bool(words.ints(1)[0])
            tracks.append(Track(start.get("id", index), type, size, *states, expert, goal))
        else:
            kind = _ENTITY_ROADS[words.check_type(type, _ENTITY_ROADS)]
            features.append(Feature(kind, words.columns(3, count)))
            words.skip(6 + has_expert_flag)  # a size and goal, which a road has no use for
        words.end_entity(len(tracks))
    words.end(b"RLRT")  # which begins a fork's appendix on articulated vehicles
    log, notices = build_log(tracks, recorder, to_predict, scenario_id)
    return build_scene("pufferdrive", features, log, (), notices)


def _read_sections(has_stations: bool, lists_lengths: bool, words: _Words) -> Scene:
    """Read a map of PufferDrive 3.

    If `has_stations`, each lane ends with its length and the distance to each of its points. If
    `lists_lengths`, the section of distances repeats the lanes' lengths.
    """
    agent_count, road_count, control_count, object_count = (words.count() for _ in range(4))
    tracks, features, controls = [], [], []
    for index in range(agent_count):
        tracks.append(_read_agent(words, index))
        words.end_entity(len(tracks))
    for index in range(road_count):
        features.append(_read_road(words, index, has_stations))
        words.end_entity(len(tracks))
    for index in range(control_count):
        type, line = words.type_of(index, _CONTROL_TYPES), words.floats(7)
        middle = (line[:3] + line[3:6]) / 2
        states, lanes = words.ints(words.count()), words.indices()
        controls.append(_Control(type, middle, line[6], states, lanes))
        if type == _STOP_SIGN:
            features.append(Feature(FeatureKind.STOP_SIGN, middle[None], controls=lanes))
        words.end_entity(len(tracks))
    for _ in range(object_count):
        words.skip(2)
        words.skip(10 * words.count())
    lane_count = words.count()
    words.skip(lane_count * (1 + lists_lengths + lane_count))
    scenario_id, _ = words.text(128), words.text(32)
    words.skip(1)  # the number of steps
    interval = round(float(words.floats(1)[0]), 6)
    _, to_predict = words.indices(), words.indices()
    phases = [(-1, -1)] * control_count
    if words.next_is(b"TLPHASE1"):
        words.skip(2)
        phases = [(a, b) for a, b in words.ints(2 * control_count).reshape(-1, 2).tolist()]
    words.end(b"LANEWID1", b"SPDZONE1")
    log, notices = build_log(tracks, 0, to_predict, scenario_id)
    if log and interval > 0:
        log = replace(log, interval=interval)
    lights = _build_lights(controls, phases, log.valid.shape[1] if log else 0)
    return build_scene("pufferdrive", features, log, lights, notices)


def _read_agent(words: _Words, index: int) -> Track:
    type, steps = words.type_of(index, range(5)), words.count()
    # The columns are x, y, z, heading, vx, vy, length, width and height.
    states, valid = words.columns(9, steps), words.ints(steps) != 0
    words.skip(words.count() + 1)  # its route
    goal_x, goal_y, _ = words.floats(3).tolist()
    size = tuple(states[valid][0, 6:].tolist()) if valid.any() else (0.0, 0.0, 0.0)
    motion = states[:, :3], states[:, 3], states[:, 4:6]
    return Track(index, type, size, *motion, valid, bool(words.ints(1)[0]), (goal_x, goal_y))


def _read_road(words: _Words, index: int, has_stations: bool) -> Feature:
    type, count = words.type_of(index, _SECTION_ROADS), words.count()
    kind, points = _SECTION_ROADS[type], words.columns(3, count)
    words.skip(count)  # headings
    if type >= 10:
        return Feature(kind, points, subtype=type % 10)
    _, exits, limit = words.indices(), words.indices(), float(words.floats(1)[0])
    words.skip((1 + count) * has_stations)
    return Feature(kind, points, index, type, limit if limit > 0 else None, exits)


def _build_lights(
    controls: list[_Control], phases: list[tuple[int, int]], steps: int
) -> Iterator[LoggedLight]:
    """Yield a light for each lane that one governs. Without a log, lights take turns."""
    lights = [control for control in controls if control.type == _LIGHT]
    turns = [turn for x, turn in zip(controls, phases, strict=True) if x.type == _LIGHT]
    check_light_count(sum(max(len(light.lanes), 1) for light in lights), steps)
    if not all(junction >= 0 and 0 <= phase < len(phases) for junction, phase in turns):
        turns = _assign_phases(lights)
    for light, turn in zip(lights, turns, strict=True):
        logged = [look_up(_STATES, x, "the signal state") for x in light.states[:steps].tolist()]
        states = np.pad(np.array(logged, int), (0, steps - len(logged)))
        places = np.tile(light.middle[:2], (max(steps, 1), 1))
        for lane in light.lanes:
            yield LoggedLight(lane, places, states, None if steps else turn)


def _assign_phases(lights: list[_Control]) -> list[tuple[int, int]]:
    """Give each light a junction and a phase: those near each other take turns by approach."""
    junctions: list[list[_Control]] = []  # each with the first light of each of its phases
    turns = []
    for light in lights:
        check_magnitude(np.append(light.middle, light.heading), "a stop line")
        near = [np.linalg.norm(x[0].middle - light.middle) < _SAME_JUNCTION for x in junctions]
        if not any(near):
            junctions.append([light])
        junction = [*near, True].index(True)
        alike = [np.cos(x.heading - light.heading) > np.cos(0.5) for x in junctions[junction]]
        if not any(alike):
            junctions[junction].append(light)
        turns.append((junction, [*alike, True].index(True)))
    return turns
