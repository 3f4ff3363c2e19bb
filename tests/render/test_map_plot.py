import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from hairpin.errors import InputError
from hairpin.maps.scene import Cone, Crosswalk, Lane, Light, Log, Scene, Signal, StopSign
from hairpin.maps.track import build_track
from hairpin.render import map_plot
from hairpin.render.map_plot import draw_scenes, plot_scenes


def lane(centre, closed=False):
    half = np.full(len(centre), 6.0)
    return Lane(np.array(centre, dtype=float), half, half, 0 * half, closed)


def ring(name="ring"):
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    centre = 50 * np.column_stack([np.cos(angles), np.sin(angles)])
    return build_track(name, "test", lane(centre, closed=True), verge=3, cones=(Cone(0, -47),))


def street(valid=True):
    """A car that faces north at (80, 0), beside a red light, a stop sign and a crosswalk."""
    log = Log(
        ids=np.array([1]),
        kinds=np.array([0]),
        sizes=np.array([[6.0, 2.0, 1.5]]),
        positions=np.array([[[80.0, 0, 0]]]),
        headings=np.array([[np.pi / 2]]),
        velocities=np.zeros((1, 1, 2)),
        valid=np.array([[valid]]),
        goals=np.zeros((1, 2)),
        expert=np.array([False]),
    )
    return Scene(
        "street",
        "test",
        (lane([(0, 0), (100, 0)]),),
        signals=(Signal(0, 20.0, np.array([Light.RED])), Signal(0, 10.0)),
        stop_signs=(StopSign(0, 40.0),),
        crosswalks=(Crosswalk(np.array([(58.0, -6), (62, -6), (62, 6), (58, 6)])),),
        log=log,
    )


def colours_at(scene, *points):
    figure = draw_scenes([scene])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    places = figure.axes[0].transData.transform(points).astype(int)
    return ["#" + bytes(pixels[y, x, :3]).hex() for x, y in places]


def test_a_lap_is_a_ring_of_road_with_its_start_and_direction():
    infield, road, cone, ahead, behind = colours_at(
        ring(), (0, 0), (-47, 0), (0, -47), (50, 4), (48, -4)
    )
    assert (infield, road, cone) == ("#eef2e8", "#80868f", "#ff7a00")
    assert (ahead, behind) == ("#1465d8", road)


def test_controls_and_agents_are_drawn_where_they_are():
    light, sign, bonnet, beside, crosswalk = colours_at(
        street(), (20, 0), (40, 0), (80, 1.8), (81.8, 0), (60, 3)
    )
    assert (light, sign, bonnet, beside) == ("#ef4444", "#c81e1e", "#1465d8", "#80868f")
    assert crosswalk > beside  # paler


def test_an_agent_that_is_never_seen_is_not_drawn():
    assert colours_at(street(valid=False), (80, 0)) == ["#80868f"]


def test_a_name_is_never_read_as_a_formula(tmp_path):
    plot_scenes([ring(r"$\cost$"), street()], tmp_path / "maps.PNG")
    with Image.open(tmp_path / "maps.PNG") as image:
        assert image.format == "PNG"
        assert image.width > image.height


def test_a_large_set_is_capped_with_a_note(monkeypatch):
    monkeypatch.setattr(map_plot, "MAX_PANELS", 2)
    figure = draw_scenes([street()] * 1500)
    assert len(figure.axes) == 2
    assert figure.get_suptitle() == "The first 2 of 1,500 scenes"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.docx", "must end in"), ("a", "must end in"), ("b/a.png", "cannot write")],
)
def test_an_unusable_path_is_refused_and_nothing_is_left(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        plot_scenes([street()], tmp_path / name)
    assert not list(tmp_path.iterdir())
