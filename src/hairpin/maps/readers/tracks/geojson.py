"""Tracks as GeoJSON: lines or polygons of longitudes and latitudes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hairpin.arrays import Floats
from hairpin.errors import InputError
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.tracks.geographic import Line, build_geographic_scene
from hairpin.maps.scene import Scene

_CONTENTS = {"features", "geometry", "geometries", "coordinates"}
_LABELS = ("name", "Name", "name:en", "role", "type", "kind", "raceway", "service", "highway")


def recognises(file: MapFile) -> bool:
    keys = file.json.keys() if isinstance(file.json, dict) else ()
    return "type" in keys and not _CONTENTS.isdisjoint(keys)


def read(file: MapFile) -> Iterator[Scene]:
    try:
        found = [(_positions(line), tags) for line, tags in _lines(file.json, {}) if len(line)]
    except RecursionError as error:
        raise InputError("the GeoJSON is nested too deeply") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the GeoJSON has a malformed geometry ({error})") from error
    if not found:
        raise InputError("the GeoJSON has no LineString or Polygon to drive along")
    # An extract of OpenStreetMap also holds the site's outline, its buildings and its car parks.
    raceways = [
        (positions, tags)
        for positions, tags in found
        if tags.get("highway") == "raceway" and tags.get("area") != "yes"
    ]
    lines = [
        Line(positions, _label(tags), is_one_way=tags.get("oneway") == "yes")
        for positions, tags in raceways or found
    ]
    yield build_geographic_scene("geojson", lines, file.settings)


def _lines(node: Any, tags: dict[str, Any]) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Yield each line's coordinates, with the properties of its feature."""
    match node:
        case {"features": children} | {"geometries": children}:
            for child in children:
                yield from _lines(child, tags)
        case {"geometry": geometry, "properties": {"tags": dict(own)} | dict(own)}:
            yield from _lines(geometry, own)
        case {"geometry": geometry}:
            yield from _lines(geometry, tags)
        case {"type": "LineString", "coordinates": line}:
            yield line, tags
        case {"type": "MultiLineString" | "Polygon", "coordinates": lines}:
            yield from ((line, tags) for line in lines)
        case {"type": "MultiPolygon", "coordinates": polygons}:
            yield from ((ring, tags) for rings in polygons for ring in rings)


def _label(tags: dict[str, Any]) -> str:
    return " ".join(tags[key][:100] for key in _LABELS if isinstance(tags.get(key), str))


def _positions(line: list[Any]) -> Floats:
    """Return [n, 2] positions, or [n, 3] if every one has an elevation."""
    size = min(3, *map(len, line))
    if size < 2:
        raise ValueError("a position has fewer than two numbers")
    return np.array([position[:size] for position in line], dtype=np.float64).reshape(-1, size)
