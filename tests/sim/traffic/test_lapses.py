import numpy as np
import pytest

from hairpin.config.sim.traffic import DriverSettings
from hairpin.maps.scene import Light, Signal
from hairpin.sim.traffic.network import CROSSING

WORLDS = 64


def watch(street, *others, road=None, steps=200, **drivers):
    """[steps, worlds, 4] x, y, speed and acceleration of an IDM driver, far from the policy's."""
    own = street.agent(-40, 3, goal=(500, 0))
    scene = street.logged(own, street.agent(0, speed=10), *others, on=road, steps=steps + 2)
    options = {"control": "recorder", "others": "idm", "drivers": drivers}
    sim, rows = street.sim(scene, None, {"worlds": WORLDS}, **options), []
    for _ in range(steps):
        sim.step(np.zeros((WORLDS, 2)))
        body, start = sim.task.bodies[:, 1], sim.task.map_tables.origins[0]
        place = body["x"] + start[0], body["y"] + start[1]
        rows.append(np.column_stack([*place, body["speed"], body["acceleration"]]))
    return np.array(rows)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_erratic_drivers_brake_for_nothing_swerve_and_speed(street, share):
    _, y, speed, acceleration = watch(street, steps=400, erratic_share=share).T
    lapses = np.array([acceleration < -5, abs(y) > 0.7, speed > 12]).any(axis=2)  # [3, worlds]
    assert lapses.any(axis=0).mean() == pytest.approx(share, abs=0.15 * (0 < share < 1))
    assert lapses.mean(axis=1).min() >= 0.6 * share
    assert abs(y).max() < 1.3


@pytest.mark.parametrize("share", [0, 1])
def test_inattentive_drivers_run_red_lights(street, share):
    road = street.road(signals=(Signal(0, 60, np.full(210, Light.RED)),))
    ran = watch(street, road=road, inattentive_share=share)[-1, :, 0] > 60
    assert 0.3 < ran.mean() < 0.9 if share else not ran.any()


@pytest.mark.parametrize(("heading", "is_missed"), [(np.pi / 2, True), (0, False)])
def test_inattentive_drivers_miss_crossing_traffic_but_not_their_leader(street, heading, is_missed):
    x = watch(street, street.agent(60, heading=heading), inattentive_share=1)[-1, :, 0]
    assert (x > 58).any() == is_missed


def test_idm_takes_a_share_of_the_policys_vehicles_that_each_episode_draws(street, town):
    def count_controlled(share):
        options = {"spawn": {"vehicles": 20}, "drivers": {"idm_share": share}}
        sim = street.sim(town, None, {"worlds": 32}, **options)
        assert (sim.task.bodies["present"].sum(axis=1) == 20).all()
        return set(sim.task.bodies["active"].sum(axis=1).tolist())

    assert (count_controlled(0.25), count_controlled(1)) == ({15}, {1})
    assert count_controlled([0.5, 0.7]) == {6, 7, 8, 9, 10}


def test_lapses_follow_from_a_snapshot_and_spare_the_builtin_idm(street, rig, town):
    drivers = {"idm_share": 0.9, "erratic_share": 0.5, "inattentive_share": 0.5}
    options = {"spawn": {"vehicles": 20}, "ticks": 400, "at_goal": "new_goal"}
    sim = street.sim(town, drivers=drivers, on_collision="ignore", **options)
    pilot = rig.pilot(sim, "idm")
    rig.drive(sim, pilot, 100)
    saved, drive = sim.snapshot(), rig.drive(sim, pilot, 200)
    after = sim.snapshot()
    sim.restore(saved)
    rig.drive(sim, pilot, 200)
    assert (sim.snapshot() == after).all()
    assert not (drive["overspeed"] | drive["red_light"] | drive["stop_sign"]).any()


def test_the_builtin_erratic_driver_has_the_same_lapses(street, rig):
    sim = street.sim(street.logged(street.agent(0, speed=10), steps=500))
    x, y, _ = rig.drive(sim, rig.pilot(sim, "erratic"))["pose"][:-1].T
    assert np.diff(x).max() > 1.2 or abs(y).max() > 0.7 or np.diff(x).min() < 0.4


def test_shares_cannot_add_up_to_more_than_everybody():
    with pytest.raises(ValueError, match="more than 1"):
        DriverSettings(inattentive_share=0.6, erratic_share=0.6)


def test_pedestrians_who_step_out_set_off_just_as_a_vehicle_comes(street, town):
    spawn = {"vehicles": 48, "pedestrians": 96, "speed": 1}
    options = {"spawn": spawn, "drivers": {"stepping_out_share": 1}, "ticks": 999}
    sim, seconds = street.sim(town, control="recorder", **options), []
    bodies, drivers = sim.task.bodies[0], sim.task.state.drivers[0]
    for _ in range(900):
        waited = drivers["idle_ticks"].copy()
        sim.step([[0, 0]])
        places, cars = bodies["x"] + 1j * bodies["y"], bodies[:48]
        sets_off = (waited > 5) & (waited < 100) & (drivers["idle_ticks"] == 0)
        for place in places[48:][sets_off[48:]]:
            seen = (place - places[:48]) * np.exp(-1j * cars["heading"])
            comes = (cars["speed"] > 0.5) & (seen.real > 0)
            seconds.append(((abs(seen[comes]) - 3) / cars["speed"][comes]).min(initial=9))
    # The others had waited for a vehicle that stood in their way.
    assert sum(1.5 < each < 3 for each in seconds) > max(20, len(seconds) / 3)


def test_other_pedestrians_wait_at_the_kerb_for_a_vehicle_that_is_coming(street, town):
    spawn = {"vehicles": 48, "pedestrians": 96, "speed": 1}
    sim, seconds = street.sim(town, control="recorder", spawn=spawn, ticks=999), []
    bodies, drivers = sim.task.bodies[0], sim.task.state.drivers[0]
    is_crossing = sim.task.map.nodes.rows["kind"] == CROSSING
    for _ in range(900):
        was_crossing = is_crossing[drivers["node"]]
        sim.step([[0, 0]])
        places, cars = bodies["x"] + 1j * bodies["y"], bodies[:48]
        for place in places[is_crossing[drivers["node"]] & ~was_crossing]:
            seen = (place - places[:48]) * np.exp(-1j * cars["heading"])
            comes = (cars["speed"] > 2) & (seen.real > 0) & (abs(seen.imag) < 5)
            seconds.append((seen.real[comes] / cars["speed"][comes]).min(initial=9))
    assert len(seconds) > 50
    assert np.mean(np.array(seconds) < 2) < 0.02
