import numpy as np
import pytest
import shapely

from hairpin import train
from hairpin.config.base import validate
from hairpin.config.sim.sensors import BirdviewSettings
from hairpin.errors import InputError
from hairpin.maps.scene import AgentKind, Cone, Light, Marking, MarkingKind, Signal, StopSign

ROAD, ROUTE, MARKINGS, VEHICLES, PEDESTRIANS, STOPS = 0, 1, 2, 3, 7, 11
ROACH = {"sensor": "birdview", "birdview": {"size": 192}}


def centres(sim):
    """x and y [size, size] of agent 0's pixels on the map."""
    view, (x, y, heading) = sim.settings.birdview, sim.poses()[0]
    metres = (np.arange(view.size) + 0.5) * view.span / view.size
    local = (view.span - view.behind - metres)[:, None] + 1j * (view.span / 2 - metres)
    places = x + 1j * y + local * np.exp(1j * heading)
    return places.real, places.imag


def assert_shows(sim, mask, shape, slack=0.02):
    inner, outer = (shapely.contains_xy(shape.buffer(by), *centres(sim)) for by in (-slack, slack))
    assert inner.any()
    assert mask[inner].all()
    assert not mask[~outer].any()


def after(sim, steps, action):
    for _ in range(steps):
        step = sim.step(np.tile(action, (sim.num_agents, 1)))
    return step.obs["birdview"][0]


@pytest.mark.parametrize("view", [{"size": 192}, {"size": 37, "span": 60, "behind": 30}])
def test_road_users_and_the_road_are_where_shapely_puts_them(street, rig, shapes, view):
    walker = street.agent(28, -4, kind=AgentKind.PEDESTRIAN, size=(1, 1.2, 2))
    others = street.agent(35, 2, heading=0.7), street.agent(25, 8, z=7), walker
    scene = street.logged(street.agent(20, 1, 5, heading=0.3), *others)
    sim = street.sim(scene, options={"sensor": "birdview", "birdview": view})
    image = rig.look(sim).obs["birdview"][0]
    assert image.shape == (15, view["size"], view["size"])
    road = shapely.box(-50, -5, 600, 5)
    assert_shows(sim, image[ROAD] == 255, road)
    for age in range(4):
        assert_shows(sim, image[VEHICLES + age], shapes.box(35, 2, 0.7, 4, 2))
        assert_shows(sim, image[PEDESTRIANS + age], shapes.box(28, -4, 0, 2, 2.4))


@pytest.mark.parametrize("repeat", [1, 2, 4])
def test_history_is_drawn_in_the_present_frame_and_begins_at_the_start(street, shapes, repeat):
    scene = street.logged(street.agent(20, speed=3), street.agent(25, 3, speed=8, expert=True))
    sim = street.sim(scene, options=ROACH | {"action_repeat": repeat})
    for ticks, seconds in (12, (0, 0.2, 0.7, 1.2)), (12, (0.9, 1.4, 1.9, 2.4)):
        image = after(sim, ticks // repeat, street.AS_LOGGED)
        for age, time in enumerate(seconds):
            assert_shows(sim, image[VEHICLES + age], shapes.box(25 + 8 * time, 3, 0, 4, 2))


def test_history_travels_with_a_snapshot_and_costs_other_sensors_nothing(street):
    scene = street.logged(street.agent(20, speed=3), street.agent(25, 3, speed=8, expert=True))
    sim, other = (street.sim(scene, options=ROACH) for _ in range(2))
    start = sim.snapshot()
    now = after(sim, 12, street.AS_LOGGED).copy()
    np.testing.assert_array_equal(other.restore(sim.snapshot()).obs["birdview"][0], now)
    np.testing.assert_array_equal(after(other, 3, (0, 0)), after(sim, 3, (0, 0)))
    sim.reset(seed=0)
    np.testing.assert_array_equal(sim.snapshot(), start)
    assert street.sim(scene).snapshot().size == start.size - sim.sensors[0].past.nbytes


def test_paint_and_lights_have_roachs_values(street):
    def line(y, kind):
        return Marking(np.array([(0.0, y), (99, y)]), np.zeros(2), kind)

    lights = np.repeat([Light.GREEN, Light.YELLOW, Light.RED], [8, 5, 78])
    paint = line(2.05, MarkingKind.BROKEN_WHITE), line(-2.05, MarkingKind.BROKEN_YELLOW)
    road = street.road(markings=paint, signals=(Signal(0, 40, lights),))
    sim = street.sim(street.logged(street.agent(20, speed=1), on=road), options=ROACH)
    image = after(sim, 15, street.AS_LOGGED)
    assert image[MARKINGS, :, :96].sum(axis=1).tolist() == [120] * 192
    assert image[MARKINGS, :, 96:].sum(axis=1).tolist() == [255] * 192
    assert image[STOPS:].max(axis=(1, 2)).tolist() == [80, 80, 170, 255]
    assert_shows(sim, image[-1], shapely.box(39.4, -1.75, 40.6, 1.75))


def test_a_stop_sign_shows_until_the_car_has_stopped_for_it(street, rig):
    road = street.road(stop_signs=(StopSign(0, 26),))
    sim = street.sim(street.logged(street.agent(20, speed=2), on=road), options=ROACH)
    assert_shows(sim, rig.look(sim).obs["birdview"][0, -1], shapely.box(24.25, -1.75, 27.75, 1.75))
    assert not after(sim, 10, (0, -0.85))[STOPS:].any()


def test_the_route_follows_the_lane_to_the_goal(street, rig):
    spawn = {"vehicles": 1, "goal_distance": 21}
    sim = street.sim(street.road(), options=ROACH, start="spawn", spawn=spawn)
    x = sim.poses()[0, 0]
    route = rig.look(sim).obs["birdview"][0, ROUTE]
    assert_shows(sim, route, shapely.box(x, -1.6, x + 21, 1.6), slack=0.1)


def test_a_track_shows_its_road_centre_line_cones_and_cars(rig, shapes):
    sim = rig.sim(rig.circle(cones=[Cone(47, 20, 0.5)]), race={"cars": 2}, **ROACH)
    image = rig.look(sim).obs["birdview"][0]
    radii = np.hypot(*centres(sim))
    assert ((image[ROAD] > 0) == (np.abs(radii - 50) < 6))[
        np.abs(np.abs(radii - 50) - 6) > 0.2
    ].all()
    assert np.abs(radii[image[ROUTE] > 0] - 50).max() == pytest.approx(1.6, abs=0.2)
    rig.put(sim, 52, 10, 1.5, agent=1)
    image = rig.put(sim, 50, 0, np.pi / 2).obs["birdview"][0]
    assert_shows(sim, image[VEHICLES + 3], shapes.box(52, 10, 1.5, 4.4, 1.9))
    assert image[MARKINGS][
        shapely.contains_xy(shapes.box(47, 20, 0, 0.9, 0.9), *centres(sim))
    ].all()


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"behind": 50}, "outside the view"), ({"size": 16, "history": [0] * 5}, "18 channels")],
)
def test_views_that_make_no_sense_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        validate(BirdviewSettings, values)


def test_roachs_recipe_trains(tmp_path):
    changes = {"sim.sensor": "birdview", "network.distribution": "beta", "threads": 1}
    changes |= {"ppo.exploration.weight": 0.05, "ppo.worlds": 4, "checkpoint.count": 1}
    changes |= {"maps.generated": 1, "maps.generated_validation": 1, "sim.race.ticks": 10}
    changes |= {"validation.screen": 1, "validation.episodes": 1, "background.mode": "off"}
    changes |= {"maps.generated_test": 1, "trackers.report": False}
    assert train("race", out=tmp_path / "run", steps=128, overrides=changes).steps >= 128
    assert "train/exploration_loss" in (tmp_path / "run" / "metrics.jsonl").read_text()
