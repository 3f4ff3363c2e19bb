"""Route files of CARLA's leaderboards 1 and 2, and of Roach."""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.opendrive.elements import number, parse
from hairpin.maps.readers.source import MEGABYTE, check_size, open_content


class Itinerary(NamedTuple):
    """Places to pass in turn, in the town's right-handed frame."""

    name: str
    town: str
    places: Floats  # [n, 3], n >= 2
    headings: Floats  # [n], NaN where the file gives none


def read_itineraries(path: Path, max_megabytes: int) -> list[Itinerary]:
    try:
        with open_content(path) as stream:
            content = stream.read(max_megabytes * MEGABYTE + 1)
        check_size(len(content), max_megabytes, "the file")
        routes = parse(content, "routes").findall("route")
        if not routes:
            raise InputError("there is no <route> in it")
        # Roach's files name no town, and lie in a folder that does.
        folder = path.absolute().parent.name
        return [_itinerary(route, str(index), folder) for index, route in enumerate(routes)]
    except OSError as error:
        raise InputError(f"Cannot read routes from {path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"Cannot read routes from {path}: {error}.") from error


def _itinerary(route: Element, position: str, folder: str) -> Itinerary:
    name, layouts = (
        route.get("id", position),
        ("waypoint", "waypoints/*", "ego_vehicle[1]/waypoint"),
    )
    waypoints = [waypoint for layout in layouts for waypoint in route.iterfind(layout)]
    if len(waypoints) < 2:
        raise InputError(f"route {name} has fewer than two waypoints")
    try:
        places = [(number(w, "x"), -number(w, "y"), number(w, "z", 0.0)) for w in waypoints]
        headings = -np.radians([number(waypoint, "yaw", np.nan) for waypoint in waypoints])
    except InputError as error:
        raise InputError(f"in route {name}, {error}") from error
    return Itinerary(name, route.get("town", folder), np.array(places), headings)
