"""GPX, KML and GeoJSON, whole or in pieces."""

import io
import json
import zipfile

import numpy as np
import pytest

from hairpin.errors import InputError

from ..track_writers import degrees, ellipse, gpx, kml

LAP = ellipse(200, 120, 120)
RING = np.vstack([LAP, LAP[:1]])
A, B, C = RING[:31], RING[30:81], RING[80:]
BYPASS = np.vstack([RING[20], RING[24:37] * 1.15, RING[40]])  # longer than what it passes
SHORT_CUT = np.array([RING[15], (0, 60), RING[45]])


def geojson(*lines):
    """Each is its points, or those and its properties."""
    pairs = [line if isinstance(line, tuple) else (line, None) for line in lines]
    features = [
        {"properties": tags, "geometry": {"type": "LineString", "coordinates": degrees(x).tolist()}}
        for x, tags in pairs
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def zipped(name, text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return buffer.getvalue()


RACEWAY = {"highway": "raceway", "oneway": "yes"}
BOUNDARY = "<LinearRing><coordinates>{}</coordinates></LinearRing>"
POLYGON = f"<Polygon><outerBoundaryIs>{BOUNDARY}</outerBoundaryIs></Polygon>"
FILES = {
    "GPX track": gpx(LAP),
    "GPX route": gpx(RING, point="rtept"),
    "GPX with pauses": gpx(A, B, C, inside="<time>2024-05-01T10:00:00Z</time>"),
    "GPX in pieces": gpx(A, C, B[::-1]),
    "GPX below a comment": gpx(LAP).replace("?>", "?>\n<!-- <kml> -->\n"),
    "KML path": kml(lap=RING),
    "KML with spaces": kml(each=" {}, {} ", lap=LAP),
    "KML polygon": kml(POLYGON, lap=RING),
    "KML track": kml("<gx:Track>{}</gx:Track>", "<when/><gx:coord>{} {} 0</gx:coord>", lap=LAP),
    "KML in pieces": kml(one=A, pit_lane=BYPASS, three=C, two=B),
    "KMZ": zipped("doc.kml", kml(lap=RING)),
    "pieces in any order and direction": geojson(A, C[::-1], B),
    "pieces that share no point": geojson(A[:-1], B[:-1], C[:-1]),
    "a piece twice": geojson(A, B, B, C),
    "pit lane": geojson(A, (BYPASS, {"name": "Pit Lane"}), (B, {"name": "Pit Straight"}), C),
    "pit lane without a name": geojson(A, BYPASS, B, C),
    "short cut": geojson(A, B, C, SHORT_CUT),
    "dead end": geojson(A, B, C, np.array([RING[30], (-900, 125)])),
    "site outline": geojson(*((x, RACEWAY) for x in (A, B, C)), (2 * RING, {"leisure": "park"})),
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_the_lap_is_found_whole_from_its_first_point(read, content):
    [lane] = read(content).lanes
    assert lane.closed
    np.testing.assert_allclose(lane.centre, LAP - LAP[0], atol=0.01)


def test_the_pieces_of_an_open_road_are_joined(read):
    scene = read(geojson(B, A))
    np.testing.assert_allclose(scene.lanes[0].centre, RING[:81] - RING[0], atol=0.01)
    assert not scene.lanes[0].closed
    assert "2 of the file's 2 lines were joined" in scene.notices[0]


REFUSALS = {
    "waypoints alone have no order": gpx(LAP, point="wpt"),
    "lacks its attribute 'lat'": gpx(LAP).replace(" lat=", " lad=", 1),
    "with decimal points": gpx(LAP).replace('lat="45.', 'lat="45,'),
    "XML is malformed": gpx(LAP)[:-30],
    "no path, polygon or track": kml("<Point><coordinates>{}</coordinates></Point>", pin=LAP[:1]),
    "a zip archive or a spreadsheet": zipped("sheet.xml", "<a/>"),
    "cannot be read": zipped("doc.kml", kml(lap=RING))[:-30],
    "over the limit of 1 MB": zipped("doc.kml", " " * 2_000_000),
    "keep only the circuit's": geojson(*(A[:2] + step for step in range(1001))),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_file_without_a_track_is_refused_with_the_cause(read, cause):
    with pytest.raises(InputError, match=cause):
        read(REFUSALS[cause], max_megabytes=1)
