"""Traffic lights and stop signs, as stop lines on the lanes that they govern."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.maps.geometry import tangents
from hairpin.maps.readers.elements import integer, number
from hairpin.maps.readers.opendrive.network import LaneKey, Network
from hairpin.maps.readers.opendrive.roads import Road, RoadLane, Section, in_road
from hairpin.maps.scene import LaneKind, Signal, StopSign

_PLAIN_LIGHT, _PEDESTRIAN_LIGHT = "1000001", "1000002"
_LIGHT_TYPES = frozenset({_PLAIN_LIGHT, "1000008", "1000009", "1000010", "1000011", "1000012"})
# The rest of the standard's lights are for pedestrians, cycles and trams, or add to a main one.
_OTHER_LIGHT_TYPES = frozenset(map(str, range(1000001, 1000024))) - _LIGHT_TYPES
_ON_FOOT = re.compile("walk|pedestrian", re.IGNORECASE)
_STOP_TYPES = frozenset({"206", "R1-1"})  # German and United States catalogues
_SAME_LINE = 15.0  # m within which signals on one lane mean one stop line
_APPROACH = 50.0  # m before a junction within which a light belongs to it
_PARALLEL = np.cos(np.radians(30))


class _StopLine(NamedTuple):
    lane: int
    station: float
    signal: str  # its id in the file


def read_signals(
    root: Element, network: Network
) -> tuple[tuple[Signal, ...], tuple[StopSign, ...], int]:
    """Return lights, stop signs, and the number of changing signals that became neither."""
    types = {signal.get("id"): _type(signal) for signal in root.iter("signal")}
    lights: list[_StopLine] = []
    stops: list[_StopLine] = []
    for road in network.roads.values():
        with in_road(road.element):
            for element in road.element.iterfind("signals/*"):
                # A <signalReference> has no type: it applies a signal to one more road.
                kind = _type(element) or types.get(element.get("id"))
                if kind in _LIGHT_TYPES:
                    lights.extend(_stop_lines(element, road, network))
                elif kind in _STOP_TYPES:
                    stops.extend(_stop_lines(element, road, network))
            for element in road.element.iterfind("objects/object[@name='Stencil_STOP']"):
                stops.extend(_stop_lines(element, road, network))  # CARLA obeys the painted word
    changing = {
        signal.get("id", "")
        for signal in root.iter("signal")
        if _is_dynamic(signal) and _type(signal) not in _OTHER_LIGHT_TYPES
    }
    unplaced = len(changing - {line.signal for line in (*lights, *stops)})
    lights = _merge_close_lines(lights)
    signs = tuple(
        StopSign(line.lane, line.station) for line in _merge_close_lines(stops, taken=lights)
    )
    return tuple(_assign_phases(lights, _controllers(root), network)), signs, unplaced


def _type(signal: Element) -> str:
    """Return the signal's number in its catalogue, in one spelling."""
    written = signal.get("type", "").strip().upper()
    if re.fullmatch(r"\d([., ]\d{3}){2}", written):  # the standard prints 1000001 as 1.000.001
        return re.sub(r"\D", "", written)
    # RoadRunner leaves the type of a light empty unless it is told one, and others spell it out.
    if _is_dynamic(signal) and re.fullmatch(r"|-1|NONE|TRAFFIC.?LIGHT", written):
        return _PEDESTRIAN_LIGHT if _ON_FOOT.search(signal.get("name", "")) else _PLAIN_LIGHT
    return written


def _is_dynamic(signal: Element) -> bool:
    return signal.get("dynamic") in ("yes", "true")


def _stop_lines(element: Element, road: Road, network: Network) -> Iterator[_StopLine]:
    s, signal = number(element, "s"), element.get("id", "")
    section = road.section_at(s)
    for governed in _governed_lanes(element, road.sections[section]):
        index = network.indices.get(LaneKey(road.id, section, governed.id))
        if index is None or network.lanes[index].kind != LaneKind.DRIVING:
            continue
        if road.junction is None:
            yield _StopLine(index, network.station(index, s), signal)
        else:
            for approach in _approaches(index, network):
                yield _StopLine(approach, network.lanes[approach].length, signal)


def _governed_lanes(element: Element, section: Section) -> list[RoadLane]:
    lanes = list(section.lanes.values())
    if element.tag == "object":
        s, t = number(element, "s"), number(element, "t")
        row = np.abs(section.s - s).argmin()
        return [lane for lane in lanes if (t - lane.inner[row]) * (t - lane.outer[row]) < 0]
    if validity := element.findall("validity"):
        spans = [sorted([integer(v, "fromLane"), integer(v, "toLane")]) for v in validity]
        lanes = [lane for lane in lanes if any(low <= lane.id <= high for low, high in spans)]
        if len({lane.forward for lane in lanes}) == 1:
            return lanes  # CARLA's orientations contradict its lanes, and the lanes are right
    facing_away = {True: "-", False: "+"}
    return [lane for lane in lanes if element.get("orientation") != facing_away[lane.forward]]


def _approaches(index: int, network: Network) -> list[int]:
    """Return the last lanes before the junction that lead to the connecting lane `index`."""
    reached, frontier = {index}, [index]
    while frontier:
        new = set(network.predecessors[frontier.pop()]) - reached
        reached |= new
        frontier += [i for i in new if network.lanes[i].junction == network.lanes[index].junction]
    return [i for i in reached if network.lanes[i].junction != network.lanes[index].junction]


def _merge_close_lines(
    lines: Iterable[_StopLine], taken: Iterable[_StopLine] = ()
) -> list[_StopLine]:
    """Keep the last of lines that are close together on a lane, unless a `taken` one is there."""
    occupied = defaultdict(list)
    for line in taken:
        occupied[line.lane].append(line.station)
    kept = []
    for line in sorted(lines, reverse=True):
        if all(abs(line.station - station) > _SAME_LINE for station in occupied[line.lane]):
            occupied[line.lane].append(line.station)
            kept.append(line)
    return kept[::-1]


def _controllers(root: Element) -> dict[str, str]:
    """Return each signal's controller: of several, the one that switches the fewest signals."""
    groups = {
        controller.get("id", ""): {c.get("signalId", "") for c in controller.iterfind("control")}
        for controller in root.iterfind("controller")
    }
    largest_first = sorted(groups, key=lambda name: -len(groups[name]))
    return {signal: name for name in largest_first for signal in groups[name]}


def _assign_phases(
    lights: list[_StopLine], controllers: dict[str, str], network: Network
) -> Iterator[Signal]:
    """Lights share a phase if they share a controller, or else a road, and lie on one axis."""
    unused = 1 + max((lane.junction or 0 for lane in network.lanes), default=0)
    lone: dict[str, int] = {}  # roads with lights far from any junction
    phases = defaultdict[int, list[tuple[str, complex]]](list)
    for light in lights:
        road = network.keys[light.lane].road
        junction = _junction_ahead(light, network)
        if junction is None:
            junction = lone.setdefault(road, unused + len(lone))
        group = controllers.get(light.signal, f"road {road}")
        direction = complex(*tangents(network.lanes[light.lane].centre)[-1])
        matches = [
            group == other and abs((direction / axis).real) > _PARALLEL
            for other, axis in phases[junction]
        ]
        if not any(matches):
            phases[junction].append((group, direction))
        phase = [*matches, True].index(True)
        yield Signal(light.lane, light.station, junction=junction, phase=phase)


def _junction_ahead(light: _StopLine, network: Network) -> int | None:
    lane = network.lanes[light.lane]
    distance = lane.length - light.station
    while lane.successors and distance < _APPROACH:
        lane = network.lanes[lane.successors[0]]
        if lane.junction is not None:
            return lane.junction
        distance += max(lane.length, 0.1)
    return None
