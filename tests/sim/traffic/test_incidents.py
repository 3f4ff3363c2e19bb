"""What an episode can measure, who is to blame, and what counts as having driven."""

import gymnasium
import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.evaluation.metrics import summarise
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.maps.scene import AgentKind, Light, Signal, StopSign
from hairpin.policy.scripted import builtin_policy

RULES = {"offroad", "overspeed", "red_light", "stop_sign"}


def shown(light):
    return np.full(91, light)


def as_logged(sim):
    plan = assign(len(sim.scenes), len(sim.scenes), 0, "test")
    return run_episodes(sim, builtin_policy("log"), plan)


def test_each_episode_has_only_the_metrics_that_its_scene_can_give(street):
    def bare(**parts):
        return street.road(**{"speed_limit": None, "edges": (), **parts})

    roads = [
        (bare(), set()),
        (bare(speed_limit=5), {"overspeed"}),
        (bare(edges=street.road().edges), {"offroad"}),
        (bare(signals=(Signal(0, 30, shown(Light.RED)),)), {"red_light"}),
        (bare(signals=(Signal(0, 30, shown(Light.UNKNOWN)),)), set()),
        (bare(stop_signs=(StopSign(0, 30),)), {"stop_sign"}),
    ]
    scenes = [street.logged(street.agent(0, speed=10), on=road) for road, _ in roads]
    records = as_logged(street.sim(scenes, options={"worlds": 4}))
    for record, (_, measured) in zip(records, roads, strict=True):
        assert RULES & set(record.watched) == measured
        assert ("overspeed_seconds" in record.totals) == ("overspeed" in measured)
    figures = {name: each.mean for name, each in summarise(records).items()}
    assert [figures[x] for x in ("red_light", "stop_sign", "overspeed", "overspeed_time")] == [
        1
    ] * 4
    assert figures["infractions_per_km"] == pytest.approx(2 / (6 * 0.088), rel=0.02)


def test_a_limit_in_the_settings_stands_in_for_the_maps(street):
    scene = street.logged(street.agent(0, speed=10), on=street.road(speed_limit=None))
    assert summarise(as_logged(street.sim(scene, speed_limit=20)))["overspeed"].mean == 0


def test_rules_that_do_not_apply_to_an_agent_are_not_measured_for_it(street):
    road = street.road(signals=(Signal(0, 300, shown(Light.RED)),), stop_signs=(StopSign(0, 400),))
    walker = street.agent(200, speed=1, kind=AgentKind.PEDESTRIAN)
    scene = street.logged(street.agent(0, speed=10), walker, on=road)
    car, pedestrian = as_logged(street.sim(scene, control="agents"))
    assert RULES & set(car.watched) == RULES
    assert not RULES & set(pedestrian.watched)


@pytest.mark.parametrize(
    ("seen", "at_fault"),
    [
        (slice(None), True),
        (slice(15, None), True),  # over a second before it is reached
        (np.r_[0:24, 25:91], True),  # it only flickers
        (slice(25, None), False),  # right in front
        (slice(29, None), False),  # on top
        (np.r_[0:10, 29:91], False),
    ],
)
def test_hitting_one_that_has_just_appeared_is_no_fault(street, rig, seen, at_fault):
    scene = street.logged(street.agent(0, speed=10), street.agent(30.5, seen=seen))
    drive = rig.drive(street.sim(scene), street.AS_LOGGED)
    assert (drive["collision"][-1], drive["at_fault"][-1]) == (True, at_fault)


def test_those_that_their_log_starts_on_top_of_each_other_are_not_at_fault(street):
    sim = street.sim(street.logged(street.agent(0, speed=5), street.agent(3, speed=5)))
    events = sim.step(np.zeros((2, 2))).events
    assert (events["collision"].all(), events["at_fault"].any()) == (True, False)


@pytest.mark.parametrize(
    ("other", "event"),
    [(Light.GREEN, None), (Light.RED, "red_light"), (Light.UNKNOWN, "red_light")],
)
def test_a_line_that_lanes_share_is_red_only_if_none_of_them_may_go(street, rig, other, event):
    lanes = street.lane((30, 0), (35, 0), (45, 20)), street.lane((30, 0), (99, 0))
    for lights in (Light.RED, other), (other, Light.RED):
        signals = tuple(Signal(lane, 0, shown(light)) for lane, light in enumerate(lights))
        road = street.road(lanes=lanes, signals=signals)
        scene = street.logged(street.agent(0.5, speed=10), on=road)
        assert rig.drive(street.sim(scene), street.AS_LOGGED)["red_light"].sum() == bool(event)


def test_a_dark_light_does_not_hide_the_stop_sign_on_its_line(street, rig):
    parts = {"signals": (Signal(0, 30, shown(Light.UNKNOWN)),), "stop_signs": (StopSign(0, 30),)}
    scene = street.logged(street.agent(0.5, speed=10), on=street.road(**parts))
    assert rig.drive(street.sim(scene), street.AS_LOGGED)["stop_sign"].sum() == 1


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ({}, {"control": "everyone"}),
        ({"speed": 10, "goal": (2.5, 0)}, {}),
        ({"speed": 1, "goal": (5, 0)}, {"rewards": {"goal_radius": 6}}),
    ],
)
def test_one_that_is_at_its_goal_at_once_neither_succeeds_nor_fails(street, agent, options):
    scene = street.logged(street.agent(0, **agent), street.agent(100, speed=10))
    there, driven = as_logged(street.sim(scene, **options))
    assert (there.success, there.count("success"), driven.success) == (None, 0, True)
    assert not {"success", "progress", "goals"} & set(summarise([there]))


@pytest.mark.parametrize(("speed", "goal"), [(0, 0), (1, 2.2), (20, 4)])
def test_a_recording_car_with_no_driving_to_do_is_not_controlled(street, speed, goal):
    scene = street.logged(street.agent(0, speed=speed, goal=(goal, 0)))
    with pytest.raises(InputError, match="agent to control"):
        street.sim(scene, control="recorder")


def test_no_real_scene_gives_gymnasium_a_success_at_the_first_step(data):
    envs = gymnasium.make_vec("hairpin/Traffic-v0", 512, maps=data / "waymo" / "train")
    envs.reset(seed=0)
    info = envs.step(np.zeros((512, 2), np.float32))[-1]
    assert not info.get("final_info", info)["goal"].any()
    envs.close()


def test_worlds_that_an_older_version_saved_begin_anew_only_if_they_no_longer_fit(street):
    sim = street.sim(street.logged(street.agent(0, speed=10)))
    sim.step([[0, 0]])
    state = sim.save_state()
    narrow = state["worlds"][:, 8:]
    assert not sim.load_state({"worlds": state["worlds"]}).first.any()
    assert sim.load_state({"worlds": narrow}).first.all()
    with pytest.raises(InputError, match="not a snapshot"):
        sim.load_state(state | {"worlds": narrow})
