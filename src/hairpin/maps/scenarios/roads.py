"""The generated roads of scenarios. Traffic keeps right, and points are complex numbers, x + iy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.config.scenario.places import Road
from hairpin.maps.generators.town import Pose, curve
from hairpin.maps.outline import Strip, outline
from hairpin.maps.scene import Lane, Light, Marking, MarkingKind, Scene, Signal

APPROACH = 150.0  # metres of lane before a junction or merge, or behind the start
_RUN_OUT = 12.0  # metres between the end of a route and that of the road
_KERB_RADIUS, _RING_RADIUS, _RING_WIDTH, _RING_GAP, _TAPER = 7.0, 15.0, 5.0, 12.0, 40.0  # metres
_RING_JOINT = 0.6  # rad between an arm and where its lanes meet the ring
_ARMS = {"east": 1 + 0j, "north": 1j, "west": -1 + 0j, "south": -1j}
_SOLID, _BROKEN = MarkingKind.SOLID_WHITE, MarkingKind.BROKEN_WHITE


class _Strip(NamedTuple):
    """A lane before it is linked to the others."""

    centre: Array  # [n]
    width: float
    paint: tuple[MarkingKind | None, MarkingKind | None] = (None, None)  # on its left and right
    in_junction: bool = False
    light: Light | None = None
    entry: str = ""  # the name of the end at which routes begin on it
    exit: str = ""


class GeneratedRoad(NamedTuple):
    scene: Scene
    entries: dict[str, Floats]  # where routes begin and end, by name
    exits: dict[str, Floats]


def generate_road(road: Road) -> GeneratedRoad:
    lay_out = {"straight": _straight, "merge": _merge}.get(road.shape)
    junction = _crossroads if road.shape == "crossroads" else _roundabout
    strips = list((lay_out or junction)(road))
    lanes = tuple(_link(strip, strips, road) for strip in strips)
    scene = Scene(
        name=road.shape,
        format="generated",
        lanes=lanes,
        edges=outline([_pavement(strip, road.shoulder) for strip in strips]),
        markings=tuple(marking for strip in strips for marking in _paint(strip)),
        signals=tuple(
            Signal(index, lanes[index].length - 1, np.array([strip.light], np.uint8))
            for index, strip in enumerate(strips)
            if strip.light
        ),
    )
    entries = {x.entry: _xy(x.centre)[0] for x in strips if x.entry}
    exits = {x.exit: _xy(x.centre)[-1 - int(_RUN_OUT)] for x in strips if x.exit}
    return GeneratedRoad(scene, entries, exits)


def _line(start: complex, end: complex) -> Array:
    return np.linspace(start, end, int(abs(end - start)) + 1)


def _side_by_side(
    road: Road, count: int, middle: Array, is_two_way: bool, entry: str = "", exit: str = ""
) -> Iterator[_Strip]:
    """Yield `count` lanes to the right of a line. Routes begin and end on the outermost."""
    for index in range(count):
        left = _BROKEN if index else MarkingKind.BROKEN_YELLOW if is_two_way else _SOLID
        centre = _beside(middle, -(index + 0.5) * road.lane_width)
        if index < count - 1:
            yield _Strip(centre, road.lane_width, (left, None))
        else:
            yield _Strip(centre, road.lane_width, (left, _SOLID), entry=entry, exit=exit)


def _straight(road: Road) -> Iterator[_Strip]:
    """The outermost eastbound lane passes through the origin."""
    metres = _line(-APPROACH, road.length + _RUN_OUT).real
    turned = road.curvature * metres
    outermost = metres * np.sinc(turned / (2 * np.pi)) * np.exp(0.5j * turned)
    middle = outermost + 1j * np.exp(1j * turned) * (road.lanes - 0.5) * road.lane_width
    yield from _side_by_side(road, road.lanes, middle, road.oncoming > 0, "west", "east")
    for strip in _side_by_side(road, road.oncoming, middle[::-1], True, "east", "west"):
        is_innermost = strip.paint[0] == MarkingKind.BROKEN_YELLOW  # that line is painted already
        yield strip._replace(paint=(None, strip.paint[1])) if is_innermost else strip


def _merge(road: Road) -> Iterator[_Strip]:
    """A ramp runs beside the road, and from the origin on tapers into its outermost lane."""
    width, left = road.lane_width, 1j * (road.lanes - 0.5) * road.lane_width
    for strip in _side_by_side(road, road.lanes, _line(-APPROACH, _TAPER) + left, False, "west"):
        yield strip._replace(paint=(strip.paint[0], None if strip.paint[1] is None else _BROKEN))
    onward = _line(_TAPER, _TAPER + road.length) + left
    yield from _side_by_side(road, road.lanes, onward, False, exit="east")
    taper = curve(Pose(-1j * width, 1), Pose(_TAPER, 1))
    ramp = np.concatenate([_line(-APPROACH, -1) - 1j * width, taper])
    yield _Strip(ramp, width, (None, _SOLID), entry="ramp")


def _arms(road: Road, reach: float) -> Iterator[tuple[list[_Strip], list[_Strip]]]:
    """Yield the lanes that lead in and out of each arm, which ends `reach` from the middle."""
    for name, direction in _ARMS.items():
        outwards = _line(reach, reach + APPROACH) * direction
        light = (Light.GREEN if direction.real else Light.RED) if road.lights else None
        inward = _side_by_side(road, road.lanes, outwards[::-1], True, entry=name)
        outward = list(_side_by_side(road, road.lanes, outwards, True, exit=name))
        outward[0] = outward[0]._replace(paint=(None, outward[0].paint[1]))
        yield [strip._replace(light=light) for strip in inward], outward


def _crossroads(road: Road) -> Iterator[_Strip]:
    arms = list(_arms(road, road.lanes * road.lane_width + _KERB_RADIUS))
    for index, (inward, outward) in enumerate(arms):
        yield from (*inward, *outward)
        right, ahead, left = (arms[(index + turn) % 4][1] for turn in (1, 2, 3))
        pairs = [(inward[-1], right[-1]), *zip(inward, ahead, strict=True), (inward[0], left[0])]
        for source, target in pairs:
            centre = curve(_pose(source.centre, -1), _pose(target.centre, 0))
            yield _Strip(centre, road.lane_width, in_junction=True)


def _roundabout(road: Road) -> Iterator[_Strip]:
    def on_ring(angle: float) -> Pose:
        return Pose(_RING_RADIUS * np.exp(1j * angle), 1j * np.exp(1j * angle))

    def arc(start: float, end: float) -> _Strip:
        angles = np.linspace(start, end, int((end - start) * _RING_RADIUS) + 2)
        return _Strip(_RING_RADIUS * np.exp(1j * angles), _RING_WIDTH, (_SOLID, None), True)

    for index, ((inward,), (outward,)) in enumerate(_arms(road, _RING_RADIUS + _RING_GAP)):
        leave, join = index * np.pi / 2 - _RING_JOINT, index * np.pi / 2 + _RING_JOINT
        yield from (inward, outward, arc(leave, join), arc(join, leave + np.pi / 2))
        width = (road.lane_width + _RING_WIDTH) / 2
        yield _Strip(curve(_pose(inward.centre, -1), on_ring(join)), width, in_junction=True)
        yield _Strip(curve(on_ring(leave), _pose(outward.centre, 0)), width, in_junction=True)


def _link(strip: _Strip, strips: list[_Strip], road: Road) -> Lane:
    """Lanes follow those whose ends they touch, and neighbour those that they start beside."""
    start = _pose(strip.centre, 0)

    def is_beside(other: _Strip) -> bool:
        place = (other.centre[0] - start.point) / start.direction
        is_alike = (_pose(other.centre, 0).direction / start.direction).real > 0.9
        is_next = abs(place.real) < 0.5 and abs(abs(place.imag) - strip.width) < 0.1
        is_street = not (strip.in_junction or other.in_junction)
        return is_alike and is_next and is_street and "ramp" not in (strip.entry, other.entry)

    half_width = np.full(len(strip.centre), strip.width / 2)
    gaps = [abs(other.centre[0] - strip.centre[-1]) for other in strips]
    return Lane(
        *(_xy(strip.centre), half_width, half_width, np.zeros(len(half_width))),
        speed_limit=road.speed_limit,
        successors=tuple(index for index, gap in enumerate(gaps) if gap < 0.05),
        neighbours=tuple(index for index, other in enumerate(strips) if is_beside(other)),
        junction=0 if strip.in_junction else None,
    )


def _pose(line: Array, end: int) -> Pose:
    step = line[1] - line[0] if end == 0 else line[-1] - line[-2]
    return Pose(line[end], step / abs(step))


def _beside(line: Array, left: float) -> Array:
    steps = np.gradient(line)
    return np.asarray(line + 1j * left * steps / np.abs(steps))


def _pavement(strip: _Strip, shoulder: float) -> Strip:
    left, right = (_xy(_beside(strip.centre, x * (strip.width / 2 + shoulder))) for x in (1, -1))
    return Strip(left, right, np.zeros(len(left)))


def _paint(strip: _Strip) -> Iterator[Marking]:
    for side, kind in zip((1, -1), strip.paint, strict=True):
        if kind is not None:
            points = _xy(_beside(strip.centre, side * strip.width / 2))
            yield Marking(points, np.zeros(len(points)), kind, width=0.12)


def _xy(points: Array) -> Floats:
    return np.column_stack([points.real, points.imag])
