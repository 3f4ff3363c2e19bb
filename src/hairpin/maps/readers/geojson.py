"""Tracks as GeoJSON: one line or polygon of longitudes and latitudes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.geometry import stations
from hairpin.maps.readers.limits import Limit
from hairpin.maps.readers.survey import Survey

# The WGS 84 ellipsoid
_EQUATOR_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def is_geojson(document: dict[str, Any]) -> bool:
    contents = {"features", "geometry", "geometries", "coordinates"}
    return "type" in document and not contents.isdisjoint(document)


def read_geojson(document: dict[str, Any]) -> Survey:
    try:
        lines = [_positions(line) for line in _lines(document) if len(line)]
    except RecursionError as error:
        raise InputError("the GeoJSON is nested too deeply") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the GeoJSON has a malformed geometry ({error})") from error
    if not lines:
        raise InputError("the GeoJSON has no LineString or Polygon to drive along")
    Limit.POINTS.check(sum(map(len, lines)))
    line = max(lines, key=lambda line: stations(project(line[:, :2]))[-1])
    notices = [f"The longest of {len(lines)} lines was taken as the track."] * (len(lines) > 1)
    elevation = line[:, 2] if line.shape[1] > 2 else None
    return Survey("geojson", project(line[:, :2]), elevation=elevation, notices=tuple(notices))


def project(degrees: Floats) -> Floats:
    """[n, 2] longitudes and latitudes as metres east and north of the first point."""
    if not (np.abs(degrees) <= (180, 90)).all():
        raise InputError("the coordinates are not longitudes and latitudes in degrees")
    latitude = np.radians(degrees[:, 1].min() + degrees[:, 1].max()) / 2
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    east_radius = _EQUATOR_RADIUS * np.cos(latitude) / flattening**0.5
    north_radius = _EQUATOR_RADIUS * (1 - _ECCENTRICITY_SQUARED) / flattening**1.5
    offsets = (degrees - degrees[0] + 180) % 360 - 180  # a track may cross the 180th meridian
    metres: Floats = np.radians(offsets) * (east_radius, north_radius)
    return metres


def _lines(node: Any) -> Iterator[list[Any]]:
    match node:
        case {"features": children} | {"geometries": children}:
            for child in children:
                yield from _lines(child)
        case {"geometry": geometry}:
            yield from _lines(geometry)
        case {"type": "LineString", "coordinates": line}:
            yield line
        case {"type": "MultiLineString" | "Polygon", "coordinates": lines}:
            yield from lines
        case {"type": "MultiPolygon", "coordinates": polygons}:
            for rings in polygons:
                yield from rings


def _positions(line: list[Any]) -> Floats:
    """[n, 2], or [n, 3] if every position has an elevation."""
    size = min(3, *map(len, line))
    if size < 2:
        raise ValueError("a position has fewer than two numbers")
    return np.array([position[:size] for position in line], dtype=np.float64).reshape(-1, size)
