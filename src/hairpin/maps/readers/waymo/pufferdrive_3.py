"""The map binaries of PufferDrive 3, which have a section for each kind of thing.

The sections are agents, roads, traffic controls, static objects, distances between lanes, and
metadata. Unlike the earlier layouts, they have links between lanes, speed limits and lights.
"""

import dataclasses
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.maps.readers.limits import Limit, check_magnitude, look_up
from hairpin.maps.readers.waymo.agents import Track, make_log
from hairpin.maps.readers.waymo.controls import LoggedLight, SignalState
from hairpin.maps.readers.waymo.roads import Feature, FeatureKind, waymo_scene
from hairpin.maps.readers.waymo.words import MismatchError, WordParser
from hairpin.maps.scene import Scene

# A road's type is Waymo's, plus 10 for a line and 20 for an edge.
_LANES, _LINES, _EDGES, _CROSSWALK = range(5), range(10, 19), range(20, 23), 31
# PufferDrive itself uses none of these: unknown lanes, bus lanes, unknown features, speed bumps.
_UNUSED_ROADS = (0, 4, 30, 32)
_ROAD_TYPES = {*_LANES, *_LINES, *_EDGES, _CROSSWALK, *_UNUSED_ROADS}
_LIGHT, _STOP_SIGN = 1, 2
_CONTROL_TYPES = (0, _LIGHT, _STOP_SIGN, 3)  # 0 is none, and 3 a yield sign
_STATES = {0: SignalState.UNKNOWN, 1: SignalState.STOP, 2: SignalState.CAUTION, 3: SignalState.GO}
_STATES[4] = SignalState.UNKNOWN  # the light is off
_PHASES = b"TLPHASE1"
_APPENDICES = b"LANEWID1", b"SPDZONE1"
_SAME_JUNCTION = 50.0  # m between stop lines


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
        type, count = self._type(index, _ROAD_TYPES), self._count()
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
