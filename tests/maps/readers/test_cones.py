"""Formula Student cone maps give the road between the cones."""

import json

import numpy as np
import pytest
import yaml

from hairpin.errors import InputError
from hairpin.maps.geometry import left_normals, stations

from ..track_writers import cone_rows, ellipse, lines_of

RING = cone_rows(ellipse(30, 30, 16))
SIDES = {"blue": "left", "yellow": "right"}


def places(colour):
    return [[x, y] for tag, x, y in RING if tag == colour]


def widths(scene):
    return scene.lanes[0].left_width + scene.lanes[0].right_width


WRITTEN_AS = {
    "EUFS": lines_of([(*row, 0, 0.01) for row in RING], "tag,x,y,direction,x_variance"),
    "FSDS without a header": lines_of([(*row, 0.0, 0.0, 0.0, 0.0) for row in RING]),
    "colours and flags": lines_of(
        [(*row, 0.0, int(row[0] == "yellow"), int(row[0] == "blue")) for row in RING],
        "cone_type,X,Y,Z,right,left",
    ),
    "flags alone": lines_of(
        [(x, y, float(tag == "yellow"), float(tag == "blue")) for tag, x, y in RING],
        "x,y,right,left",
    ),
    "sides": lines_of([(x, y, SIDES[tag]) for tag, x, y in RING], "x,y,side"),
    "other names": lines_of(
        [("a", "b", x, y, f"{tag.upper()}_CONE") for tag, x, y in RING], "id,by,cone_x,cone_y,Farbe"
    ),
    "side by side": lines_of(
        np.hstack([places("blue"), places("yellow")]), "blue_x,blue_y,yellow_x,yellow_y"
    ),
    "shuffled": lines_of([RING[i] for i in np.random.default_rng(0).permutation(32)], "tag,x,y"),
    "twice": lines_of(RING, "tag,x,y") * 2,
    "FSSIM": yaml.safe_dump({"cones_left": places("blue"), "cones_right": places("yellow")}),
    "PacSim": yaml.safe_dump(
        {"track": {s: [{"position": [*x, 0]} for x in places(c)] for c, s in SIDES.items()}}
    ),
    "JSON": json.dumps(dict(zip(("color", "x", "y"), zip(*RING, strict=True), strict=True))),
}


@pytest.mark.parametrize("content", WRITTEN_AS.values(), ids=WRITTEN_AS)
def test_the_road_lies_between_blue_on_the_left_and_yellow(read, content):
    scene = read(content)
    [lane] = scene.lanes
    assert lane.closed
    assert scene.length == pytest.approx(2 * np.pi * 30, abs=0.3)
    np.testing.assert_allclose(widths(scene), 4, atol=0.05)
    assert (left_normals(lane.centre, closed=True) * lane.centre).sum(axis=1).max() < 0
    assert scene.fingerprint == read(WRITTEN_AS["EUFS"]).fingerprint


def test_a_winding_track_is_followed_where_its_parts_are_close(read):
    angles = np.linspace(0, 2 * np.pi, 110, endpoint=False)
    centre = ellipse(1, 1, 110) * (32 + 14 * np.cos(3 * angles))[:, None]
    rows = [row for index, row in enumerate(cone_rows(centre, 3)) if index % 7]
    scene = read(lines_of([*rows, ("blue", 200, 0), ("midpoint", 1, 1)], "tag,x,y"))
    assert scene.length == pytest.approx(stations(np.vstack([centre, centre[:1]]))[-1], rel=0.01)
    assert np.median(widths(scene)) == pytest.approx(3, abs=0.05)
    assert scene.notices == ("1 cone(s) away from the road's borders were left out.",)


def test_a_cone_of_unknown_colour_is_left_out_with_a_notice(read):
    scene = read(lines_of([*RING, ("unknown", 30, 0)], "tag,x,y"))
    assert scene.fingerprint == read(WRITTEN_AS["EUFS"]).fingerprint
    assert scene.notices == ("1 row(s) that name no cone's colour or side were left out.",)


def test_the_lap_starts_at_the_big_orange_cones(read):
    rows = [("big_orange" if x == 0 and y > 0 else tag, x, y) for tag, x, y in RING]
    scene = read(lines_of(rows, "tag,x,y"))
    np.testing.assert_allclose(scene.lanes[0].centre[0], (0, 30), atol=0.7)
    assert scene.length == pytest.approx(2 * np.pi * 30, abs=0.3)


def test_an_acceleration_strip_runs_on_through_its_orange_cones(read):
    rows = [
        (tag if x <= 75 else "small_orange", x, y)
        for x in range(0, 101, 5)
        for tag, y in (("blue", 1.5), ("yellow", -1.5))
    ]
    [lane] = read(lines_of(rows, "tag,x,y")).lanes
    assert not lane.closed
    np.testing.assert_allclose(lane.centre[[0, -1]], [(0, 0), (100, 0)], atol=0.1)


def test_a_skidpad_is_a_figure_of_eight_that_begins_to_the_right(read):
    ring = ellipse(9.125, 9.125, 16)
    rows = cone_rows(ring - (9.125, 0), 3) + cone_rows(ring[::-1] + np.array([9.125, 0]), 3)
    rows = [row for row in rows if abs(row[1]) > 1.4 and (abs(row[1]) > 2 or abs(row[2]) < 4)]
    rows = [(tag, x, y) for tag, x, y in rows if y or abs(x) > 2 or (tag == "blue") == (x < 0)]
    [lane] = read(lines_of(rows, "tag,x,y")).lanes
    assert lane.closed
    assert lane.length == pytest.approx(4 * np.pi * 9.125, rel=0.002)
    np.testing.assert_allclose(lane.centre[[0, 12]], [(0, 0), (9.125, 9.125)], atol=0.01)


def test_bends_named_left_and_right_are_no_cones(read):
    rows = [(x, y, "left" if x > 0 else "right") for x, y in ellipse()]
    np.testing.assert_array_equal(read(lines_of(rows, "x,y,bend")).lanes[0].centre, ellipse())


REFUSALS = {
    "needs both borders": lines_of(RING[:16], "tag,x,y"),
    "write blue for left": lines_of([(x, y, len(tag)) for tag, x, y in RING], "x,y,color"),
    "do not line one road": lines_of(RING + [(t, x + 99, y) for t, x, y in RING], "tag,x,y"),
    "stand in one line": lines_of([(tag, x, 0) for tag, x, _ in RING], "tag,x,y"),
    "add a column tag": lines_of(np.random.default_rng(0).permutation(ellipse(30, 30, 60)), "x,y"),
    "round twice, side by side": lines_of([row[1:] for row in RING], "x,y"),
    "without their places": "left:\n- 4\n- 7\nright:\n- 5\n",
    "which cones are on which side": "5:\n- 2.3\n- 1.8\n7:\n- 4.3\n- 1.9\n",
    "YAML is malformed": "cones_left: [[1, 2]\n",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_cones_that_give_no_road_are_refused_with_the_cause(read, cause):
    with pytest.raises(InputError, match=cause):
        read(REFUSALS[cause])
