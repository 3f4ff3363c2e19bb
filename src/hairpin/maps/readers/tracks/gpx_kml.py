"""Tracks as GPX, from receivers and route planners, and as KML or KMZ, from Google Earth."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.errors import InputError
from hairpin.maps.readers.elements import parse, text
from hairpin.maps.readers.source import check_size
from hairpin.maps.readers.tracks.geographic import Line, has_fix, read_lines
from hairpin.maps.readers.tracks.points import TrackPoints
from hairpin.maps.readers.validation import Limit

ZIP_MAGIC = b"PK\x03\x04"
_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<![^>]*>)*+<(?:\w+:)?(gpx|kml)[\s>]", re.DOTALL)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


def gpx_or_kml(xml: str) -> str | None:
    """The name of the root element, if it is one of these two."""
    root = _ROOT.match(xml)
    return root[1] if root else None


def read_gpx(content: bytes) -> TrackPoints:
    root = parse(content, "gpx")
    # Where a file has both, a route is only the few turning points from which its track was made.
    lines = list(_gpx_tracks(root)) or [
        _line([_gpx_point(point) for point in route.iter("rtept")], route)
        for route in root.findall("rte")
    ]
    return _read("gpx", lines, "the GPX has no track or route; waypoints alone have no order")


def read_kml(content: bytes) -> TrackPoints:
    placemarks = list(parse(content, "kml").iter("Placemark"))
    if any(placemark.find(".//Placemark") is not None for placemark in placemarks):
        raise InputError("the KML has a <Placemark> inside another")
    lines = [_line(points, mark) for mark in placemarks for points in _kml_lines(mark)]
    return _read("kml", lines, "the KML has no path, polygon or track to drive along")


def unpack_kmz(content: bytes, max_megabytes: int) -> bytes:
    """The first KML file in a zip archive."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.infolist():
                if member.filename.lower().endswith(".kml"):
                    check_size(member.file_size, max_megabytes, "the decompressed file")
                    with archive.open(member) as file:
                        return file.read(member.file_size)
    except InputError:
        raise
    except _ZIP_ERRORS as error:
        raise InputError(f"not a map but a zip archive that cannot be read ({error})") from error
    raise InputError("not a map but a zip archive or a spreadsheet; unpack it, or save it as CSV")


def _read(format: str, lines: list[Line], if_none: str) -> TrackPoints:
    if not (lines := [line for line in lines if len(line.positions)]):
        raise InputError(if_none)
    return read_lines(format, lines)


def _gpx_tracks(root: Element) -> Iterator[Line]:
    for track in root.findall("trk"):
        # A recording's segments follow each other in time. Drawn ones may come in any order.
        is_recorded = track.find("trkseg/trkpt/time") is not None
        for part in [track] if is_recorded else track.findall("trkseg"):
            if points := [_gpx_point(point) for point in part.iter("trkpt")]:
                yield _line(points, track)


def _gpx_point(point: Element) -> list[str]:
    return [text(point, "lon"), text(point, "lat"), *(point.findtext("ele") or "").split()]


def _kml_lines(element: Element) -> Iterator[list[list[str]]]:
    for shape in element.iter():
        if shape.tag in ("LineString", "LinearRing"):
            written = re.sub(r", +", ",", shape.findtext("coordinates") or "")
            Limit.VALUES.check(written.count(","))
            yield [point.rstrip(",").split(",") for point in written.split()]
        elif shape.tag == "Track":
            coordinates = (point.text or "" for point in shape.findall("coord"))
            yield [point.split() for point in coordinates if point.strip()]


def _line(points: Sequence[list[str]], owner: Element) -> Line:
    """A line from each point's longitude, latitude and perhaps elevation, as they are written."""
    Limit.POINTS.check(len(points))
    size = min(map(len, points), default=2)
    values = np.array([_numbers(point)[:size] for point in points]).reshape(-1, size)
    return Line(values[has_fix(values)], owner.findtext("name") or "")


def _numbers(point: list[str]) -> list[float]:
    malformed = InputError(
        f"the point {','.join(point)[:60]!r} is not a longitude, a latitude and perhaps an "
        "elevation, with decimal points"
    )
    if len(point) not in (2, 3):
        raise malformed
    try:
        return [float(value) for value in point]
    except ValueError as error:
        raise malformed from error
