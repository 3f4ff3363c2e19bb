"""Tracks as GPX, from receivers and route planners, and as KML or KMZ, from Google Earth."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from xml.etree.ElementTree import Element

import numpy as np

from hairpin.errors import InputError
from hairpin.maps.readers.elements import parse_xml, text
from hairpin.maps.readers.source import MapFile
from hairpin.maps.readers.tracks.geographic import Line, build_geographic_scene, has_fix
from hairpin.maps.readers.validation import Limit
from hairpin.maps.scene import Scene

_ZIP_MAGIC = b"PK\x03\x04"
_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<![^>]*>)*+<(?:\w+:)?(gpx|kml)[\s>]", re.DOTALL)
_NO_LINES = {
    "gpx": "the GPX has no track or route; waypoints alone have no order",
    "kml": "the KML has no path, polygon or track to drive along",
}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


def recognises(file: MapFile) -> bool:
    return file.head.startswith(_ZIP_MAGIC) or bool(_ROOT.match(file.text))


def read(file: MapFile) -> Iterator[Scene]:
    root = _ROOT.match(file.text)
    if root and root[1] == "gpx":
        format, lines = "gpx", _read_gpx(file.content)
    else:
        format, lines = "kml", _read_kml(file.content if root else _unpack_kmz(file))
    if not (lines := [line for line in lines if len(line.positions)]):
        raise InputError(_NO_LINES[format])
    yield build_geographic_scene(format, lines, file.settings)


def _read_gpx(content: bytes) -> list[Line]:
    root = parse_xml(content, "gpx")
    # Where a file has both, a route is only the few turning points from which its track was made.
    return list(_gpx_tracks(root)) or [
        _line([_gpx_point(point) for point in route.iter("rtept")], route)
        for route in root.findall("rte")
    ]


def _read_kml(content: bytes) -> list[Line]:
    placemarks = list(parse_xml(content, "kml").iter("Placemark"))
    if any(placemark.find(".//Placemark") is not None for placemark in placemarks):
        raise InputError("the KML has a <Placemark> inside another")
    return [_line(points, mark) for mark in placemarks for points in _kml_lines(mark)]


def _unpack_kmz(file: MapFile) -> bytes:
    """Return the first KML file in a zip archive."""
    try:
        with zipfile.ZipFile(io.BytesIO(file.content)) as archive:
            for member in archive.infolist():
                if member.filename.lower().endswith(".kml"):
                    file.check_size(member.file_size, "the decompressed file")
                    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                        # Python unpacks the others without a bound.
                        raise zipfile.BadZipFile("it is compressed by another method than deflate")
                    with archive.open(member) as stream:
                        return stream.read(member.file_size)
    except InputError:
        raise
    except _ZIP_ERRORS as error:
        raise InputError(f"not a map but a zip archive that cannot be read ({error})") from error
    raise InputError("not a map but a zip archive or a spreadsheet; unpack it, or save it as CSV")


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
    """Make a line from each point's longitude, latitude and perhaps elevation, as written."""
    Limit.POINTS.check(len(points))
    size = min(map(len, points), default=2)
    values = np.array([_numbers(point)[:size] for point in points]).reshape(-1, size)
    return Line(values[has_fix(values)], owner.findtext("name") or "")


def _numbers(point: list[str]) -> list[float]:
    with suppress(ValueError):
        if len(point) in (2, 3):
            return [float(value) for value in point]
    raise InputError(
        f"the point {','.join(point)[:60]!r} is not a longitude, a latitude and perhaps an "
        "elevation, with decimal points"
    )
