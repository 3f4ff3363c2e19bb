"""Reads ASAM OpenDRIVE road networks, such as CARLA's towns."""

from collections.abc import Iterator

from hairpin.errors import InputError
from hairpin.maps.readers.elements import parse
from hairpin.maps.readers.opendrive.links import read_links
from hairpin.maps.readers.opendrive.network import WIDEST_JOINT, Network
from hairpin.maps.readers.opendrive.paint import read_crosswalks, read_markings
from hairpin.maps.readers.opendrive.pavement import read_edges
from hairpin.maps.readers.opendrive.roads import blaming, read_roads
from hairpin.maps.readers.opendrive.sidewalks import join_sidewalks
from hairpin.maps.readers.opendrive.signals import read_signals
from hairpin.maps.readers.soundness import sound
from hairpin.maps.scene import Crosswalk, LaneKind, Marking, Scene

__all__ = ["read_opendrive"]


def read_opendrive(name: str, content: bytes) -> Scene:
    """The scene that the XML in `content` describes, in the file's own frame."""
    root = parse(content)
    roads = read_roads(root)
    network = Network(roads, read_links(root, roads))
    if not any(lane.kind == LaneKind.DRIVING for lane in network.lanes):
        raise InputError("it has no driving lanes")
    signals, stop_signs = read_signals(root, network)
    markings: list[Marking] = []
    crosswalks: list[Crosswalk] = []
    for road in roads.values():
        with blaming(road.element):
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
        notices=tuple(_notices(network)),
    )
    return sound(scene)


def _notices(network: Network) -> Iterator[str]:
    if network.broken_links:
        yield (
            f"Links left out because their lanes end over {WIDEST_JOINT} m apart: "
            f"{network.broken_links}."
        )
