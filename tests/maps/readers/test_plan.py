import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw

from hairpin import load_scenes
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError

OVAL = "width: 0.6\npieces:\n" + "  - straight: 2\n  - {left: 180, radius: 1}\n" * 2
# An L, in metres from the picture's top left corner, which no mirror image resembles.
CORNERS = [(1.4, -1.4), (4.6, -1.4), (4.6, -1.8), (2.0, -1.8), (2.0, -3.2), (1.4, -3.2)]
MIDDLE = shapely.Polygon(CORNERS).buffer(1.4).buffer(-0.7)


def load(tmp_path, text):
    (tmp_path / "plan.yaml").write_text(text, newline="")
    return load_scenes(tmp_path / "plan.yaml", ReaderSettings(scale=1, verge=0.25))[0]


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
def test_straights_and_arcs_lie_where_geometry_puts_them(tmp_path, ending):
    scene = load(tmp_path, OVAL.replace("\n", ending, 3))
    lane = scene.lanes[0]
    distances = shapely.distance(shapely.points(lane.centre), shapely.LineString([(0, 1), (2, 1)]))
    np.testing.assert_allclose(distances, 1, atol=1e-6)
    assert (lane.closed, scene.notices, lane.left_width[0]) == (True, (), pytest.approx(0.3))
    assert lane.length == pytest.approx(4 + 2 * np.pi, rel=1e-3)


def test_a_lap_that_nearly_closes_is_closed_and_a_short_road_stays_open(tmp_path):
    scene = load(tmp_path, OVAL.replace("straight: 2", "straight: 2.1", 1))
    assert (scene.lanes[0].closed, "0.1 m from" in scene.notices[0]) == (True, True)
    road = load(tmp_path, "width: 0.6\npieces: [{straight: 9}, {right: 90, radius: 2}]").lanes[0]
    assert not road.closed
    np.testing.assert_allclose(road.centre[-1], (11, -2), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OVAL.replace("straight: 2", "straight: 3", 1), r"do not close.* 1\.00 m past the start"),
        (OVAL.replace(", radius: 1", "", 1), "piece 2 is wrong: .*with a radius"),
        (OVAL.replace("radius: 1", "radius: 0.2"), "less than half the road's width"),
        (OVAL.replace("width", "widht"), "widht is wrong"),
        ("picture: a.png", "across: 6"),
        ("picture: a.png\nacross: 6", r"a\.png"),
    ],
)
def test_a_plan_that_cannot_be_built_says_why(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def draw(path, kind):
    """Draw a room of 6 by 4.6 m, at 80 pixels to the metre."""
    image = Image.new("RGB", (480, 368), (190, 160, 120) if kind == "tape" else "white")
    pen = ImageDraw.Draw(image)
    outer, middle, inner = (
        [(80 * x, -80 * y) for x, y in MIDDLE.buffer(offset).exterior.coords]
        for offset in (0.3, 0, -0.3)
    )
    if kind == "band":
        pen.polygon(outer, "grey")
        pen.polygon(inner, "white")
    for line in {"tape": [outer, inner], "line": [middle]}.get(kind, []):
        pen.line(line, (20, 40, 160), 2)
    light = np.linspace(0.45, 1.2, 480)[:, None] if kind == "tape" else 1
    noise = np.random.default_rng(0).normal(0, 4, (368, 480, 3))
    Image.fromarray((np.array(image) * light + noise).clip(0, 255).astype("u1")).save(path)


@pytest.mark.parametrize(
    ("kind", "more"),
    [("band", ""), ("tape", "direction: anticlockwise\nstart: [250, 56]"), ("line", "width: 0.6")],
)
def test_the_road_is_found_in_a_picture(tmp_path, kind, more):
    draw(tmp_path / "room.jpg", kind)
    lane = load(tmp_path, f"picture: room.jpg\nacross: 6\n{more}").lanes[0]
    assert shapely.distance(shapely.points(lane.centre), MIDDLE.exterior).max() < 0.04
    assert lane.length == pytest.approx(MIDDLE.length, rel=0.02)
    assert np.median(lane.left_width + lane.right_width) == pytest.approx(0.6, abs=0.05)
    assert shapely.LinearRing(lane.centre).is_ccw == (kind == "tape")
    if kind == "tape":
        np.testing.assert_allclose(lane.centre[0], (250 / 80, -0.7), atol=0.05)


def test_a_picture_without_a_road_or_its_width_says_so(tmp_path):
    draw(tmp_path / "line.png", "line")
    with pytest.raises(InputError, match="give the road's width"):
        load(tmp_path, "picture: line.png\nacross: 6")
    draw(tmp_path / "blank.png", "nothing")
    with pytest.raises(InputError, match=r"blank\.png: no closed road"):
        load(tmp_path, "picture: blank.png\nacross: 6")
