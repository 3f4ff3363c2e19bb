"""PufferDrive's map binaries.

They carry no magic number or version, and their layout has changed often. But a file parses to its
exact length under only one layout. Up to PufferDrive 2, objects and roads are one kind of entity.
"""

from dataclasses import dataclass

from hairpin.errors import InputError
from hairpin.maps.readers.waymo.agents import AGENT_KINDS, Track, make_log
from hairpin.maps.readers.waymo.pufferdrive_3 import SECTIONED_LAYOUTS, SectionedParser
from hairpin.maps.readers.waymo.roads import Feature, FeatureKind, waymo_scene
from hairpin.maps.readers.waymo.words import MismatchError, WordParser
from hairpin.maps.scene import Scene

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
