import gzip
import json

import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.maps.loading import load_scenes

from ..track_writers import HEADER, ellipse, npy, table


def each_line(text, change):
    return "\n".join(change(line) for line in text.splitlines())


CLEAN = table(ellipse(), 5.25, 6.5, header=HEADER)
LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "comment header": "# " + CLEAN.replace(",", ", "),
    "no header": "\n".join(LINES[1:]),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1500,", "1.500,"),
    "quoted decimal commas": each_line(EUROPEAN, lambda line: '"' + line.replace(";", '","') + '"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows title": ("Nürburgring;;;\nLength (km);7,4\n;;;\n" + EUROPEAN).encode("cp1252"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "other case": CLEAN.replace(HEADER, "X (m),Y (m),Width Right,Width Left"),
    "other order": each_line(CLEAN, lambda line: ",".join(line.split(",")[::-1])),
    "text column": each_line(CLEAN, lambda line: "note," + line),
    "repeated first point": CLEAN + LINES[1],
    "zero-length segments": "\n".join([*LINES[:6], *LINES[5:], LINES[-1]]),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    scene = read(content)
    [lane] = scene.lanes
    np.testing.assert_array_equal(lane.centre, ellipse())
    assert (set(lane.right_width), set(lane.left_width)) == ({5.25}, {6.5})
    assert lane.closed
    assert scene.is_track


REFUSALS = [
    ("", "empty"),
    (CLEAN.encode("utf-16-be"), "if it is text, save it as UTF-8"),
    ("Shopping list\nmilk\n", "no rows of coordinates"),
    (CLEAN.replace("1500.0000", "nan", 1), "line 2: 'nan' is not a finite number"),
    (CLEAN.replace("1500.0000", "#DIV/0!", 1), "line 2: '#DIV/0!'"),
    (CLEAN.replace("1500.0000", "1e999", 1), "point 1 has a NaN, infinite or absurdly large"),
    (CLEAN[:-10], "line 25 has no value in column 4"),
    (CLEAN.replace(".", ","), "line 2 has 8 values for 4 columns"),
    (EUROPEAN.replace("6,5000", "6.5000"), "another decimal mark"),
    ("x\ty\n" + "1,000\t2,000\n" * 5, "decimals or thousands"),
    (table(ellipse()).replace("1500.0000", "", 1), "lacks a number for x or y"),
    (table(ellipse(), header="x,y").replace("1500.0000", "?", 1), "lacks a number for x or y"),
    (table(ellipse() / 1e5, header="lon,lat").replace("0.0150", "?", 1), "lacks a number"),
    (table(ellipse(), header="time,volts"), "no x and y columns"),
    (table(ellipse(), 5, header="x,y,x"), "more than one column for x"),
    (table(ellipse(), 5, header="x,y,w_tr_left_m"), "only one side"),
    (table(ellipse(), 1, 2, 3), "cannot tell what its 5 columns are"),
    ("".join(f"{i},{x},{y}\n" for i, (x, y) in enumerate(ellipse())), "x or a row number"),
    (table(ellipse()[[0, 0, 1, 1, 2]]), "at least 4 distinct points"),
    (table(ellipse(), -1, 6, header=HEADER), "negative or zero width"),
    (table(ellipse() * 1000), "not plausible"),
    (table(ellipse(), 500, 500), "not plausible"),
    (table(ellipse() / 1e5 + (7, 43)), "must be in metres"),
    (npy(np.array([{}], dtype=object), allow_pickle=True), "pickled"),
    (npy(np.zeros((30, 5))), r"shape \(30, 5\)"),
    (npy(np.ones((30, 6)))[:-8], "truncated"),
    (npy(np.ones((30, 6)))[:40], "header is truncated"),
    (npy(np.ones((30, 6))).replace(b"'shape'", b"[1,2,3]"), "header is truncated or corrupt"),
    (npy(np.full((30, 6), np.nan)), "NaN"),
    ('{"type": "Point", "coordinates": [7, 43]}', "no LineString"),
    ('{"type": "LineString", "coordinates": [[7, 43], [7]]}', "malformed"),
    ('{"type": "LineString", "coordinates": [[500000, 4800000]]}', "not longitudes"),
    ('{"type": "LineString", "coordinates": [[7, 43], [7', "truncated"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_bad_track_is_refused_with_its_name_and_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"track\.dat: .*{cause}"):
        read(content)


def test_missing_widths_come_from_the_setting(read):
    scene = read(table(ellipse()), width=9)
    assert set(scene.lanes[0].left_width) == {4.5}
    [notice] = scene.notices
    assert "maps.width" in notice


def test_a_line_whose_ends_are_apart_is_open(read):
    assert not read(table(ellipse()[:18])).lanes[0].closed
    assert read("0,0\n300,0\n300,200\n0,200").length == 1000


def test_points_past_the_start_are_dropped(read):
    lap = ellipse(count=400)
    np.testing.assert_array_equal(read(table([*lap, *lap[:3]])).lanes[0].centre, lap)


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]], ids=["z up", "y up"])
def test_the_flat_axis_of_three_is_the_height(read, order):
    points = np.column_stack([ellipse(), np.arange(24) / 2])
    [lane] = read(table(points[:, order], header="x,y,z")).lanes
    np.testing.assert_array_equal(np.column_stack([lane.centre, lane.elevation]), points)


def test_a_model_track_is_enlarged_to_the_road_width(read):
    model = table(ellipse(60, 30), 1.0, 1.0, header=HEADER)
    scene = read(model)
    np.testing.assert_allclose(scene.lanes[0].centre, 6 * ellipse(60, 30))
    assert set(scene.lanes[0].left_width) == {6.0}
    assert "maps.scale" in scene.notices[0]
    as_given = read(model, scale=1)
    assert set(as_given.lanes[0].left_width) == {1.0}
    assert not as_given.notices


def test_a_race_line_is_enlarged_like_its_centre_line(read):
    centre = read(table(ellipse(60, 30), 1.1, 1.1, header=HEADER))
    header = "# 7c82\n# s_m; x_m; y_m; psi_rad; kappa_radpm; vx_mps; ax_mps2\n"
    race = read(header + "".join(f"0.0;{x};{y};0.0;0.0;8.0;0.0\n" for x, y in ellipse(60, 30)))
    assert race.length == pytest.approx(centre.length)


def test_a_short_track_is_enlarged_only_if_the_car_cannot_take_its_bends(read):
    np.testing.assert_array_equal(read(table(ellipse(50, 50))).lanes[0].centre, ellipse(50, 50))
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    flower = ellipse(1, 1, 300) * (25 + 8 * np.cos(5 * angles))[:, None]
    assert "maps.scale" in read(table(flower)).notices[0]


@pytest.mark.parametrize(("turn", "left", "right"), [(1, 4, 8), (-1, 8, 4)])
def test_deepracers_inner_border_is_on_the_side_that_the_lap_turns_to(read, turn, left, right):
    circle = ellipse(1, 1, 60)[::turn]
    rows = np.hstack([3 * circle, 2.8 * circle, 3.4 * circle])
    [lane] = read(npy(np.vstack([rows, rows[:1]]))).lanes
    np.testing.assert_allclose(lane.centre, 60 * circle, rtol=1e-3)
    np.testing.assert_allclose([lane.left_width[0], lane.right_width[0]], [left, right], rtol=1e-3)


@pytest.mark.parametrize(("dtype", "order"), [(">f8", "C"), ("<f4", "F"), ("<i2", "C")])
def test_a_numpy_file_may_have_any_type_and_order(read, dtype, order):
    points = ellipse().round()
    [lane] = read(npy(points.astype(dtype, order))).lanes
    np.testing.assert_array_equal(lane.centre, points)


def test_degrees_become_metres_east_and_north(read):
    ring = [[7, 45], [7.01, 45], [7.01, 45.01], [7, 45.01], [7, 45]]
    pit_lane = {"type": "LineString", "coordinates": ring[:2]}
    geometries = [None, pit_lane, {"type": "Polygon", "coordinates": [ring]}]
    features = [{"type": "Feature", "geometry": geometry} for geometry in geometries]
    scene = read(json.dumps({"type": "FeatureCollection", "features": features}))
    # At 45 degrees north, a degree is 78,847 m of longitude and 111,132 m of latitude.
    corners = [[0, 0], [788.47, 0], [788.47, 1111.32], [0, 1111.32]]
    np.testing.assert_allclose(scene.lanes[0].centre, corners, atol=0.1)
    assert "longest of 2 lines" in scene.notices[0]
    assert read(table(np.flip(ring, axis=1), header="lat,lon")).fingerprint == scene.fingerprint


def test_real_circuits_have_their_published_lengths(data):
    names = ["circuits/Spa.csv", "circuits/Suzuka.csv", "geojson/mc-1929.geojson"]
    scenes = load_scenes(data / "tracks" / name for name in names)
    assert [scene.length for scene in scenes] == pytest.approx([7004, 5807, 3337], rel=0.005)


def test_f1tenths_spa_has_one_size_from_both_of_its_files(data):
    centre, race = load_scenes(sorted((data / "tracks/f1tenth").glob("Spa_*")))
    assert race.length == pytest.approx(centre.length, rel=0.03)


@pytest.mark.parametrize(
    ("name", "scale", "length", "width"),
    [
        ("cones_tagged.csv", None, 188, 4),
        ("lap_runs_past_start.csv", None, 1257, 12),
        ("xy_row_number.csv", 10, 290.6, 12),
        ("xy_speed.csv", 10, 510, 12),
        ("xy_yaw_speed.csv", 10, 628, 12),
        ("gps_and_accelerometer.csv", None, 1021, 12),
        ("gps_prefixed_names.csv", None, 1021, 12),
        ("long_width_names.csv", None, 1021, 9),
        ("lap_in_pieces.geojson", None, 1021, 12),
        ("loop.gpx", None, 1380, 12),
    ],
)
def test_the_reported_files_are_flat_laps_of_their_true_size(
    data, read, name, scale, length, width
):
    [lane] = read((data / "cases" / name).read_bytes(), scale=scale).lanes
    assert (lane.closed, lane.length) == (True, pytest.approx(length, rel=0.003))
    np.testing.assert_allclose(lane.left_width + lane.right_width, width, rtol=0.02)
    assert not lane.elevation.any()
