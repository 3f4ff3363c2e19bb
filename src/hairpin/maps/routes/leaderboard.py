"""Route files of CARLA's leaderboards 1 and 2, and of Roach."""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.elements import number, parse
from hairpin.maps.readers.limits import Limit, check_magnitude
from hairpin.maps.readers.source import read_content

_LAYOUTS = ("waypoint", "waypoints/*", "ego_vehicle[1]/waypoint")


class Itinerary(NamedTuple):
    """Places to pass in turn, in the town's right-handed frame."""

    name: str
    town: str
    places: Floats  # [n, 3], n >= 2
    headings: Floats  # [n], NaN where the file gives none


def read_itineraries(path: Path, max_megabytes: int) -> list[Itinerary]:
    try:
        routes = parse(read_content(path, max_megabytes), "routes").findall("route")
        Limit.ROUTES.check(len(routes))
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
    name = route.get("id", position)
    waypoints = [waypoint for layout in _LAYOUTS for waypoint in route.iterfind(layout)]
    Limit.WAYPOINTS.check(len(waypoints))
    if len(waypoints) < 2:
        raise InputError(f"route {name} has fewer than two waypoints")
    try:
        places = [(number(w, "x"), -number(w, "y"), number(w, "z", 0.0)) for w in waypoints]
        check_magnitude(np.array(places), "a waypoint")
        headings = -np.radians([number(waypoint, "yaw", np.nan) for waypoint in waypoints])
    except InputError as error:
        raise InputError(f"in route {name}, {error}") from error
    return Itinerary(name, route.get("town", folder), np.array(places), headings)
