import numpy as np
import pytest

import hairpin
from hairpin.maps.scene import Light, Signal, StopSign
from hairpin.sim.sensors.vector.traffic import STOP_AT


def by_idm(street, rig, *others, steps=300, road=None, **options):
    scene = street.logged(street.agent(0, speed=10), *others, on=road, steps=steps)
    sim = street.sim(scene, control="recorder", **options)
    return rig.drive(sim, rig.pilot(sim, "idm"))


@pytest.mark.parametrize("options", [{}, {"dynamics": "jerk"}, {"discrete": (9, 9)}])
def test_it_waits_at_a_red_light_until_green(street, rig, options):
    states = np.repeat([Light.RED, Light.GREEN], 150)
    drive = by_idm(street, rig, road=street.road(signals=(Signal(0, 60, states),)), **options)
    x = drive["pose"][:-1, 0]
    assert 55 < x[148] < 58
    assert x[-1] > 100
    assert not drive["red_light"].any()


@pytest.mark.parametrize(("line", "stops"), [(8, False), (40, True)])
def test_it_stops_for_yellow_only_if_it_can(street, rig, line, stops):
    road = street.road(signals=(Signal(0, line, np.full(100, Light.YELLOW)),))
    assert (by_idm(street, rig, road=road, steps=100)["pose"][-2, 0] < line) == stops


@pytest.mark.parametrize(("gap", "share"), [(60, 0.5), (20, 0.5 / 1.75), (10, 0)])
def test_driving_on_at_yellow_costs_as_much_as_the_chance_to_stop_was(street, rig, gap, share):
    # At 10 m/s, these gaps take 0.83, 2.5 and 5 m/s². The chance fades from 1.75 to 3.5.
    road = street.road(2000, signals=(Signal(0, 1900, junction=0, phase=0),))
    spawn, signals = {"vehicles": 1, "length": 4}, {"green": 1e-3, "yellow": 1000, "all_red": 0}
    rules = {"start": "spawn", "at_goal": "new_goal", "rewards": {"red_light": -1}}
    sim = street.sim(road, spawn=spawn, signals=signals, **rules)
    rig.put(sim, 1898 - gap, 0, speed=10)
    drive = rig.drive(sim, (0, 0), limit=70)
    assert drive["pose"][-1, 0] > 1900
    assert drive["reward/red_light"].sum() == pytest.approx(-share, abs=0.01)


@pytest.mark.parametrize("stations", [[60], [60, 60], [60, 60.7], [60, 63]])
def test_it_halts_at_stop_signs_and_goes_on(street, rig, stations):
    road = street.road(stop_signs=tuple(StopSign(0, station) for station in stations))
    drive = by_idm(street, rig, road=road)
    x = drive["pose"][:-1, 0]
    assert 52 < x[np.diff(x).argmin()] < 58
    assert np.diff(x).min() < 0.012
    assert x[-1] > 100
    assert not drive["stop_sign"].any()


@pytest.mark.parametrize("speed", [0, 5])
def test_it_keeps_the_models_gap_to_a_leader(street, rig, speed):
    drive = by_idm(street, rig, street.agent(40, speed=speed))
    gap = 40 + speed * 29.8 - drive["pose"][297, 0] - 4
    assert gap == pytest.approx((2 + 1.2 * speed) / np.sqrt(1 - (speed / 10) ** 4), abs=1)
    assert not drive["collision"].any()


@pytest.mark.parametrize(("others", "struck"), [("log", True), ("idm", False)])
def test_others_brake_for_the_policy_only_under_idm(street, rig, others, struck):
    scene = street.logged(street.agent(50, goal=(500, 0)), street.agent(0, speed=10))
    drive = rig.drive(street.sim(scene, control="recorder", others=others), (0, 0))
    assert drive["collision"].any() == struck


def test_the_controller_gives_phases_their_turns(street):
    lanes = street.lane((0, 0), (99, 0)), street.lane((0, 20), (99, 20))
    road = street.road(lanes=lanes, edges=(), signals=(Signal(0, 20), Signal(1, 20, phase=1)))
    waiting = [street.agent(10, y, goal=(90, y)) for y in (0, 20)]
    timing = {"green": 2, "yellow": 1, "all_red": 0.5}
    sim = street.sim(street.logged(*waiting, on=road), options={"worlds": 4}, signals=timing)
    seen = np.array(
        [sim.step(np.zeros((8, 2))).obs["vector"][:, STOP_AT:].copy() for _ in range(70)]
    )
    red, yellow = seen[..., 1] > 0, seen[..., 2] > 0
    assert (red.sum(axis=0).tolist(), yellow.sum(axis=0).tolist()) == ([40] * 8, [10] * 8)
    assert (red[:, 0] | red[:, 1]).all()
    assert (red[:, 0] & red[:, 1]).sum() == 10
    assert red[np.roll(yellow, 1, axis=0) & ~yellow].all()
    assert len({column.tobytes() for column in red.T[::2]}) > 1


def test_it_drives_a_town_lawfully(street, rig, town):
    rules = {"at_goal": "new_goal", "on_collision": "respawn", "on_offroad": "respawn"}
    sim = street.sim(town, ticks=1000, spawn={"vehicles": 16, "length": 4.4, "width": 1.8}, **rules)
    pilot, counts = (
        rig.pilot(sim, "idm"),
        dict.fromkeys(["red_light", "stop_sign", "offroad", "collision", "goal"], 0),
    )
    for _ in range(1000):
        step = sim.step(pilot())
        counts = {name: count + step.events[name].sum() for name, count in counts.items()}
    assert step.totals["distance"].min() > 100
    assert counts.pop("goal") > 32
    assert counts.pop("collision") <= 2
    assert counts == {"red_light": 0, "stop_sign": 0, "offroad": 0}


def test_it_is_not_held_for_ever_by_real_stop_signs(street, rig, data):
    scenes = hairpin.load_scenes(sorted((data / "waymo" / "val").iterdir())[:3])
    assert all(scene.stop_signs for scene in scenes)
    rules = {"at_goal": "new_goal", "on_collision": "respawn", "on_offroad": "respawn"}
    spawn = {"vehicles": 1, "goal_distance": 20}
    sim = street.sim(scenes, None, {"worlds": 24}, start="spawn", ticks=500, spawn=spawn, **rules)
    pilot, driven = rig.pilot(sim, "idm"), []
    for _ in range(499):
        driven.append(sim.step(pilot()).totals["distance"].copy())
    assert (driven[-1] - driven[-150]).min() > 5
