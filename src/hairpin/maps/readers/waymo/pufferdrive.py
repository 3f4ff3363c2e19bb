"""PufferDrive's map binaries: little-endian int32 and float32 words, objects first, then roads.

They carry no magic number or version, but a file parses to its exact length under only one of
the three layouts.
"""

from dataclasses import dataclass

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.errors import InputError
from hairpin.maps.readers.limits import Limit
from hairpin.maps.readers.waymo.agents import OBJECT_TYPES, Track, make_log
from hairpin.maps.readers.waymo.roads import Feature, FeatureKind, waymo_scene
from hairpin.maps.scene import Scene

_WORD = 4  # bytes
_MAX_COUNT = 1_000_000  # a header that counts more is taken for another kind of file
_ROAD_TYPES = {
    4: FeatureKind.LANE,
    5: FeatureKind.ROAD_LINE,
    6: FeatureKind.ROAD_EDGE,
    7: FeatureKind.STOP_SIGN,
    8: FeatureKind.CROSSWALK,
    9: None,  # speed bump
    10: None,  # driveway
}


@dataclass(frozen=True)
class _Layout:
    has_metadata: bool  # the file starts with the recorder and the tracks to predict
    prefix: tuple[str, ...]  # the words that each entity starts with


_LAYOUTS = (
    _Layout(False, ("type", "points")),
    _Layout(False, ("type", "id", "points")),
    _Layout(True, ("map", "type", "id", "points")),
)


class _MismatchError(Exception):
    """The bytes do not follow the layout being tried."""


def read_pufferdrive(name: str, content: bytes) -> Scene | None:
    """The scene, or None if `content` does not even begin like one of these files."""
    failures = []
    for layout in _LAYOUTS:
        parser = _Parser(content, layout)
        try:
            parser.parse()
        except _MismatchError as error:
            failures.append((parser.entities, str(error)))
            continue
        log, notices = make_log(parser.tracks, parser.recorder, parser.to_predict)
        return waymo_scene(name, "pufferdrive", parser.features, log, notices=notices)
    entities, cause = max(failures)
    if entities:
        raise InputError(f"the PufferDrive map {cause}")
    return None


class _Parser:
    def __init__(self, content: bytes, layout: _Layout) -> None:
        self.tracks: list[Track] = []
        self.features: list[Feature] = []
        self.recorder: int | None = None
        self.to_predict: list[int] = []
        self.entities = 0  # read so far
        self._content, self._layout, self._offset = content, layout, 0

    def parse(self) -> None:
        if self._layout.has_metadata:
            self.recorder, count = self._ints(2).tolist()
            self.to_predict = self._ints(count)[:_MAX_COUNT].tolist()
        objects, roads = self._ints(2).tolist()
        if not (0 <= objects < _MAX_COUNT and 0 <= roads < _MAX_COUNT):
            raise _MismatchError("has no valid header")
        for index in range(objects + roads):
            names = self._layout.prefix
            prefix = dict(zip(names, self._ints(len(names)).tolist(), strict=True))
            if prefix["type"] not in (OBJECT_TYPES if index < objects else _ROAD_TYPES):
                raise _MismatchError(f"is corrupt, or of an unknown layout, at entity {index}")
            if index < objects:
                self._object(prefix.get("id", index), prefix["type"], prefix["points"])
            else:
                self._road(prefix["type"], prefix["points"])
            self.entities += 1
            Limit.OBJECTS.check(len(self.tracks))
            Limit.FEATURES.check(self.entities - len(self.tracks))
            Limit.VALUES.check(self._offset // _WORD)
        if self._offset != len(self._content):
            raise _MismatchError("has extra bytes at its end, or is of an unknown layout")

    def _object(self, id: int, type: int, steps: int) -> None:
        motion = self._floats(7 * steps).reshape(7, steps).T  # x, y, z, vx, vy, vz, heading
        valid = self._ints(steps) != 0
        width, length, height, goal_x, goal_y, _ = self._floats(6).tolist()
        self.tracks.append(
            Track(
                id=id,
                kind=OBJECT_TYPES[type],
                size=(length, width, height),
                positions=motion[:, :3],
                headings=motion[:, 6],
                velocities=motion[:, 3:5],
                valid=valid,
                expert=bool(self._ints(1)[0]),
                goal=(goal_x, goal_y),
            )
        )

    def _road(self, type: int, count: int) -> None:
        points = self._floats(3 * count).reshape(3, count).T
        self._ints(7)  # size, goal and expert flag, which mean nothing for a road
        if kind := _ROAD_TYPES[type]:
            self.features.append(Feature(kind, points))

    def _ints(self, count: int) -> Ints:
        if count < 0 or self._offset + _WORD * count > len(self._content):
            raise _MismatchError("is truncated or corrupt")
        words = np.frombuffer(self._content, "<i4", count, self._offset)
        self._offset += words.nbytes
        return words

    def _floats(self, count: int) -> Floats:
        return self._ints(count).view("<f4").astype(np.float64)
