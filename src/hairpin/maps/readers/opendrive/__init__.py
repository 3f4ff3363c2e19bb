"""ASAM OpenDRIVE road networks, such as CARLA's towns."""

from collections.abc import Iterator

from hairpin.errors import InputError
from hairpin.maps.readers.elements import parse_xml
from hairpin.maps.readers.opendrive.network import Network, join_sidewalks
from hairpin.maps.readers.opendrive.roads import in_road
from hairpin.maps.readers.opendrive.signals import read_signals
from hairpin.maps.readers.opendrive.surface import read_crosswalks, read_edges, read_markings
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.validation import validate_scene
from hairpin.maps.scene import Crosswalk, LaneKind, Marking, Scene


def recognises(file: MapFile) -> bool:
    return file.text.lstrip().startswith("<")


def read(file: MapFile) -> Iterator[Scene]:
    yield read_opendrive("", file.content)


def read_opendrive(name: str, content: bytes) -> Scene:
    """Build the scene that the XML in `content` describes, in the file's own frame."""
    root = parse_xml(content, "OpenDRIVE")
    network = Network(root)
    if not any(lane.kind == LaneKind.DRIVING for lane in network.lanes):
        raise InputError("it has no driving lanes")
    signals, stop_signs, unplaced = read_signals(root, network)
    markings: list[Marking] = []
    crosswalks: list[Crosswalk] = []
    for road in network.roads.values():
        with in_road(road.element):
            markings.extend(read_markings(road))
            crosswalks.extend(read_crosswalks(road))
    scene = Scene(
        name=name,
        format="opendrive",
        lanes=join_sidewalks(network.lanes),
        edges=read_edges(network),
        markings=tuple(markings),
        signals=signals,
        stop_signs=stop_signs,
        crosswalks=tuple(crosswalks),
        notices=tuple(_notices(network, unplaced)),
    )
    return validate_scene(scene)


def _notices(network: Network, unplaced_lights: int) -> Iterator[str]:
    if network.broken_links:
        yield f"Links left out because their lanes do not meet: {network.broken_links}."
    if network.added_links:
        yield f"Links added where lanes meet and the file has none: {network.added_links}."
    if gaps := sum(road.line.has_gap for road in network.roads.values()):
        yield f"Roads whose geometries do not join up, and were joined by straight lines: {gaps}."
    if unplaced_lights:
        yield (
            "Changing signals left out, as they are of no known type of traffic light or govern no "
            f"driving lane: {unplaced_lights}."
        )
