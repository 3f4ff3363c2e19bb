"""PufferDrive's map binaries, which consist of little-endian int32 and float32 words.

They carry no magic number or version, and their layout has changed often. But a file parses to its
exact length under only one layout. Up to PufferDrive 2, objects and roads are one kind of entity.
PufferDrive 3 has sections: agents, roads, traffic controls, static objects, distances between
lanes, and metadata. Only it has links between lanes, speed limits and lights.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.readers.validation import Limit, check_magnitude, look_up
from hairpin.maps.readers.waymo.scene import (
    AGENT_KINDS,
    Feature,
    FeatureKind,
    LoggedLight,
    SignalState,
    Track,
    make_log,
    waymo_scene,
)
from hairpin.maps.scene import Scene

_WORD = 4  # bytes
_MAX_COUNT = 1_000_000  # a file that counts more of anything is taken for another kind

# A road's type is Waymo's, plus 10 for a line and 20 for an edge.
_LANES, _LINES, _EDGES, _CROSSWALK = range(5), range(10, 19), range(20, 23), 31
# PufferDrive itself uses none of these: unknown lanes, bus lanes, unknown features, speed bumps.
_UNUSED_ROADS = (0, 4, 30, 32)
_SECTION_ROAD_TYPES = {*_LANES, *_LINES, *_EDGES, _CROSSWALK, *_UNUSED_ROADS}
_LIGHT, _STOP_SIGN = 1, 2
_CONTROL_TYPES = (0, _LIGHT, _STOP_SIGN, 3)  # 0 is none, and 3 a yield sign
_STATES = {0: SignalState.UNKNOWN, 1: SignalState.STOP, 2: SignalState.CAUTION, 3: SignalState.GO}
_STATES[4] = SignalState.UNKNOWN  # the light is off
_PHASES = b"TLPHASE1"
_APPENDICES = b"LANEWID1", b"SPDZONE1"
_SAME_JUNCTION = 50.0  # m between stop lines

_ROAD_TYPES = {
    4: FeatureKind.LANE,
    5: FeatureKind.ROAD_LINE,
    6: FeatureKind.ROAD_EDGE,
    7: FeatureKind.STOP_SIGN,
    8: FeatureKind.CROSSWALK,
    9: None,  # speed bump
    10: None,  # driveway
    -1: None,  # the converter passes on these two numbers for an unknown feature
    21: None,
}
_ID_BYTES = 16
_TRAILERS = b"RLRT"  # begins a fork's appendix on articulated vehicles


class MismatchError(Exception):
    """The bytes do not follow the layout being tried."""


class WordParser(ABC):
    """An attempt to read a file under one layout."""

    def __init__(self, content: bytes) -> None:
        self.entities = 0  # read so far, which tells how well the layout fits a damaged file
        self._content, self._offset, self._values = content, 0, 0

    @abstractmethod
    def parse(self) -> None:
        """Read to the end of the file, or raise MismatchError."""

    @abstractmethod
    def scene(self, name: str) -> Scene:
        """Build the scene of a file that was parsed."""

    def _skip(self, words: int) -> None:
        if words < 0 or self._offset + _WORD * words > len(self._content):
            raise MismatchError("is truncated or corrupt")
        self._offset += _WORD * words

    def _ints(self, count: int) -> Ints:
        start = self._offset
        self._skip(count)
        self._values += count
        return np.frombuffer(self._content, "<i4", count, start)

    def _floats(self, count: int) -> Floats:
        words = self._ints(count)
        if self.entities:  # before that, a large count may only mean that the layout is wrong
            Limit.VALUES.check(self._values)
        return words.view("<f4").astype(np.float64)

    def _count(self) -> int:
        if not 0 <= (count := int(self._ints(1)[0])) < _MAX_COUNT:
            raise MismatchError("is corrupt, or of an unknown layout")
        return count

    def _list(self) -> list[int]:
        """Read a count, and then that many integers."""
        values: list[int] = self._ints(self._count()).tolist()
        return values

    def _text(self, size: int) -> str:
        """Read a name that is padded with zeros to `size` bytes."""
        return self._ints(size // _WORD).tobytes().partition(b"\0")[0].decode(errors="replace")

    def _check_type(self, type: int, known: Container[object]) -> None:
        if type not in known:
            raise MismatchError(
                f"has the unknown type {type} at entity {self.entities}, "
                "or is corrupt or of an unknown layout"
            )

    def _next_is(self, tag: bytes) -> bool:
        return self._content.startswith(tag, self._offset)

    def _entity_read(self, objects: int, features: int) -> None:
        """Check the limits, given how many objects and map features there are by now."""
        self.entities += 1
        Limit.OBJECTS.check(objects)
        Limit.FEATURES.check(features)
        Limit.VALUES.check(self._values)

    def _end(self, *appendices: bytes) -> None:
        """Require the end of the file, or the tag of an appendix that is not needed."""
        if self._offset != len(self._content) and not any(map(self._next_is, appendices)):
            raise MismatchError("has extra bytes at its end, or is of an unknown layout")


class SectionedLayout(NamedTuple):
    has_stations: bool  # each lane ends with its length, and the distance to each of its points
    lists_lengths: bool  # the section of distances repeats the lanes' lengths


SECTIONED_LAYOUTS = tuple(SectionedLayout(a, b) for a in (True, False) for b in (False, True))


class _Control(NamedTuple):
    type: int
    middle: Floats  # [3] of its stop line
    heading: float
    states: Ints  # [steps], or none in a map without a log
    lanes: list[int]


class SectionedParser(WordParser):
    def __init__(self, content: bytes, layout: SectionedLayout) -> None:
        super().__init__(content)
        self._layout = layout
        self._tracks: list[Track] = []
        self._features: list[Feature] = []
        self._controls: list[_Control] = []
        self._phases: list[tuple[int, int]] = []  # the junction and phase of each control, or -1

    def parse(self) -> None:
        agents, roads, controls, objects = (self._count() for _ in range(4))
        for index in range(agents):
            self._agent(index)
            self._entity_read(index + 1, 0)
        for index in range(roads + controls):
            if index < roads:
                self._road(index)
            else:
                self._control(index - roads)
            self._entity_read(agents, index + 1)
        for _ in range(objects):
            self._skip(2)
            self._skip(10 * self._count())
        lanes = self._count()
        self._skip(lanes * (1 + self._layout.lists_lengths + lanes))
        self._scenario_id, _ = self._text(128), self._text(32)
        self._skip(1)  # the number of steps
        self._interval = round(float(self._floats(1)[0]), 6)
        _, self._to_predict = self._list(), self._list()
        if self._next_is(_PHASES):
            self._skip(2)
            self._phases = [(a, b) for a, b in self._ints(2 * controls).reshape(-1, 2).tolist()]
        self._end(*_APPENDICES)

    def scene(self, name: str) -> Scene:
        log, notices = make_log(self._tracks, 0, self._to_predict, self._scenario_id)
        if log and self._interval > 0:
            log = dataclasses.replace(log, interval=self._interval)
        signs = [
            Feature(FeatureKind.STOP_SIGN, each.middle[None], controls=tuple(each.lanes))
            for each in self._controls
            if each.type == _STOP_SIGN
        ]
        lights = self._lights(log.valid.shape[1] if log else 0)
        return waymo_scene(name, "pufferdrive", self._features + signs, log, lights, notices)

    def _type(self, index: int, known: Container[int]) -> int:
        number, type = self._ints(2).tolist()
        if number != index:
            raise MismatchError(f"is corrupt, or of an unknown layout, at entity {self.entities}")
        self._check_type(type, known)
        return int(type)

    def _agent(self, index: int) -> None:
        type, steps = self._type(index, range(5)), self._count()
        # x, y, z, heading, vx, vy, length, width, height
        states, valid = self._floats(9 * steps).reshape(9, steps).T, self._ints(steps) != 0
        self._skip(self._count() + 1)  # its route
        goal_x, goal_y, _ = self._floats(3).tolist()
        length, width, height = states[valid][0, 6:].tolist() if valid.any() else (0.0, 0.0, 0.0)
        self._tracks.append(
            Track(
                id=index,
                type=type,
                size=(length, width, height),
                positions=states[:, :3],
                headings=states[:, 3],
                velocities=states[:, 4:6],
                valid=valid,
                expert=bool(self._ints(1)[0]),
                goal=(goal_x, goal_y),
            )
        )

    def _road(self, index: int) -> None:
        type, count = self._type(index, _SECTION_ROAD_TYPES), self._count()
        points = self._floats(3 * count).reshape(3, count).T
        self._skip(count)  # headings
        if type in _LANES:
            _, exits, limit = self._list(), tuple(self._list()), float(self._floats(1)[0])
            self._skip((1 + count) * self._layout.has_stations)
            if type not in _UNUSED_ROADS:
                known = limit if limit > 0 else None
                self._features.append(Feature(FeatureKind.LANE, points, index, type, known, exits))
        elif type in _LINES:
            self._features.append(Feature(FeatureKind.ROAD_LINE, points, subtype=type % 10))
        elif type in _EDGES:
            self._features.append(Feature(FeatureKind.ROAD_EDGE, points))
        elif type == _CROSSWALK:
            self._features.append(Feature(FeatureKind.CROSSWALK, points))

    def _control(self, index: int) -> None:
        type, line = self._type(index, _CONTROL_TYPES), self._floats(7)
        states, lanes = self._ints(self._count()), self._list()
        self._controls.append(_Control(type, (line[:3] + line[3:6]) / 2, line[6], states, lanes))

    def _lights(self, steps: int) -> list[LoggedLight]:
        """One for each lane that a light governs. Without a log, lights take turns."""
        phases = self._phases or [(-1, -1)] * len(self._controls)
        pairs = [x for x in zip(self._controls, phases, strict=True) if x[0].type == _LIGHT]
        Limit.LIGHTS.check(count := sum(max(len(control.lanes), 1) for control, _ in pairs))
        Limit.VALUES.check(3 * count * steps)
        controls, turns = [control for control, _ in pairs], [phase for _, phase in pairs]
        if not all(junction >= 0 and 0 <= phase < len(phases) for junction, phase in turns):
            turns = _turns_by_place(controls)
        lights = []
        for control, turn in zip(controls, turns, strict=True):
            logged = [
                look_up(_STATES, x, "the signal state") for x in control.states[:steps].tolist()
            ]
            states = np.pad(np.array(logged, int), (0, steps - len(logged)))
            places = np.tile(control.middle[:2], (max(steps, 1), 1))
            timed = None if steps else turn
            lights += [LoggedLight(lane, places, states, timed) for lane in control.lanes]
        return lights


def _turns_by_place(lights: list[_Control]) -> list[tuple[int, int]]:
    """A junction and a phase for each light: those near each other take turns by approach."""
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


@dataclass(frozen=True)
class _Layout:
    header: tuple[str, ...]  # what the file starts with
    prefix: tuple[str, ...]  # the words that each entity starts with
    actions: int = 0  # arrays of inferred actions after each object's states
    has_expert_flag: bool = True


_PREFIXES = ("type", "points"), ("type", "id", "points"), ("map", "type", "id", "points")
_LAYOUTS = (
    *(_Layout(("objects", "roads"), prefix) for prefix in _PREFIXES),
    *(
        _Layout((*start, "recorder", "to_predict", "objects", "roads"), _PREFIXES[2], actions)
        for actions in (0, 2, 5)
        for start in ((), ("scenario_id",))
    ),
    *(
        _Layout(header, prefix, has_expert_flag=False)
        for header in (("objects", "roads"), ("entities",))
        for prefix in _PREFIXES[:2]
    ),
)


def read_pufferdrive(name: str, content: bytes) -> Scene | None:
    """The scene, or None if `content` does not even begin like one of these files."""
    if content.startswith(b"123DRIVE"):
        raise InputError(
            "a 123Drive binary of version 2, which PufferDrive does not read either; "
            "name the file that it was converted from"
        )
    parsers: list[WordParser] = [_EntityParser(content, layout) for layout in _LAYOUTS]
    parsers += [SectionedParser(content, layout) for layout in SECTIONED_LAYOUTS]
    failures = []
    while parsers:
        parser = parsers.pop(0)
        try:
            parser.parse()
        except MismatchError as error:
            failures.append((parser.entities, str(error)))
            continue
        return parser.scene(name)
    entities, cause = max(failures, key=lambda failure: failure[0])
    if entities:
        raise InputError(f"the PufferDrive map {cause}")
    return None


class _EntityParser(WordParser):
    def __init__(self, content: bytes, layout: _Layout) -> None:
        super().__init__(content)
        self._layout = layout
        self._tracks: list[Track] = []
        self._features: list[Feature] = []
        self._recorder: int | None = None
        self._to_predict: list[int] = []
        self._scenario_id = ""

    def parse(self) -> None:
        header, names = self._layout.header, self._layout.prefix
        if "scenario_id" in header:
            self._scenario_id = self._text(_ID_BYTES)
        if "recorder" in header:
            self._recorder, self._to_predict = int(self._ints(1)[0]), self._list()
        objects = self._count() if "objects" in header else None
        for index in range((objects or 0) + self._count()):
            prefix = dict(zip(names, self._ints(len(names)).tolist(), strict=True))
            is_object = prefix["type"] in AGENT_KINDS if objects is None else index < objects
            self._check_type(prefix["type"], AGENT_KINDS if is_object else _ROAD_TYPES)
            if is_object:
                self._object(prefix.get("id", index), prefix["type"], prefix["points"])
            else:
                self._road(prefix["type"], prefix["points"])
            self._entity_read(len(self._tracks), index + 1 - len(self._tracks))
        self._end(_TRAILERS)

    def scene(self, name: str) -> Scene:
        log, notices = make_log(self._tracks, self._recorder, self._to_predict, self._scenario_id)
        return waymo_scene(name, "pufferdrive", self._features, log, notices=notices)

    def _object(self, id: int, type: int, steps: int) -> None:
        motion = self._floats(7 * steps).reshape(7, steps).T  # x, y, z, vx, vy, vz, heading
        valid = self._ints(steps) != 0
        self._skip(self._layout.actions * steps)
        width, length, height, goal_x, goal_y, _ = self._floats(6).tolist()
        self._tracks.append(
            Track(
                id=id,
                type=type,
                size=(length, width, height),
                positions=motion[:, :3],
                headings=motion[:, 6],
                velocities=motion[:, 3:5],
                valid=valid,
                expert=self._layout.has_expert_flag and bool(self._ints(1)[0]),
                goal=(goal_x, goal_y),
            )
        )

    def _road(self, type: int, count: int) -> None:
        points = self._floats(3 * count).reshape(3, count).T
        self._skip(6 + self._layout.has_expert_flag)  # a size and goal, which a road has no use for
        if kind := _ROAD_TYPES[type]:
            self._features.append(Feature(kind, points))
