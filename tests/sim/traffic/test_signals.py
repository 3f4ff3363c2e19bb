"""Lights on logged maps, for traffic that outlasts the log."""

import numpy as np
import pytest

import hairpin
from hairpin.maps.scene import Light, Signal
from hairpin.sim.traffic.signals import add_timed_lights

ENDLESS = {"at_goal": "new_goal", "on_collision": "respawn", "on_offroad": "respawn"}


@pytest.fixture(scope="module")
def crossroads(street):
    """Four straight ways across a junction, of whose lights the log saw one, always red."""
    lanes = []
    for arm in range(4):
        for part, ends in enumerate([(-110, -10), (-10, 10), (10, 110)]):
            points = (np.array(ends) - 2j) * 1j**arm
            onward = (3 * arm + part + 1,) if part < 2 else ()
            lanes.append(street.lane(*np.c_[points.real, points.imag], successors=onward))
    road = street.road(
        lanes=tuple(lanes), edges=(), signals=(Signal(1, 0, np.full(91, Light.RED)),)
    )
    return street.logged(street.agent(-100, -2, speed=5), on=road)


def test_every_approach_gets_a_light_and_a_phase_of_its_own(crossroads):
    signals = add_timed_lights(crossroads).signals
    assert [(x.lane, x.station, x.phase) for x in signals] == [(3 * i + 1, 0, i) for i in range(4)]
    assert len({each.junction for each in signals}) == 1


def test_a_junction_that_its_log_never_shows_lit_gets_no_lights(crossroads):
    dark = crossroads.replace(signals=(Signal(1, 0, np.full(91, Light.UNKNOWN)),))
    assert add_timed_lights(dark).signals == ()


def test_spawned_traffic_keeps_moving_long_after_the_log(street, rig, crossroads):
    spawn = {"vehicles": 12, "goal_distance": 30}
    sim = street.sim(crossroads, start="spawn", ticks=1000, spawn=spawn, **ENDLESS)
    assert np.abs(sim.poses()[:, :2]).max(axis=1).min() >= 10, "spawned in the junction"
    pilot, greens, driven = rig.pilot(sim, "idm"), [], []
    for _ in range(880):
        step = sim.step(pilot())
        greens.append(sim.task.signal_states(slice(None))[0] == Light.GREEN)
        driven.append(step.totals["distance"].copy())
        assert not step.events["red_light"].any()
    assert np.sum(greens, axis=0).tolist() == [140] * 4
    assert np.sum(greens, axis=1).max() == 1
    assert (driven[-1] - driven[400]).min() > 10


def test_an_episode_that_starts_from_the_log_has_its_lights(street, crossroads):
    assert street.sim(crossroads).task.signal_states(slice(None)).tolist() == [[Light.RED]]


def test_idm_squeezes_past_oncoming_traffic_on_a_narrow_street(street, rig):
    oncoming = street.agent(50, 2.2, heading=np.pi)
    scene = street.logged(street.agent(0, speed=10), oncoming, steps=200)
    sim = street.sim(scene, control="recorder")
    drive = rig.drive(sim, rig.pilot(sim, "idm"))
    assert drive["pose"][-2, 0] > 80
    assert not drive["collision"].any()


def test_idm_is_not_held_by_the_last_state_of_real_lights(data):
    maps = data / "waymo" / "tfrecord"
    figures = hairpin.evaluate("builtin:idm", suite="safe", maps=maps, episodes=2).metrics
    assert figures["speed"].mean > 3.5
    assert figures["red_light"].mean == 0
