"""Scenarios in the simulator, against motion that is worked out by hand."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin import Scenario
from hairpin.errors import InputError

PLAIN = {"sim.traffic.conditioning": "safe", "sim.car.pedal_lag": 0}
STORED = Path(__file__).parents[1] / "formats/format-1"


def simulate(*scenarios, worlds=1, **overrides):
    return hairpin.make_simulator("town", scenarios, worlds, threads=1, overrides=PLAIN | overrides)


def play(policy="constant-velocity", **keys):
    """Return everyone's x, y, heading and speed [ticks + 1, actors, 4], and the last step."""
    sim, driver = simulate(Scenario(**keys)), hairpin.load_policy(f"builtin:{policy}")
    driver.bind(sim)
    step, history = sim.reset(0), []

    def note(_=None):
        users = sim.view(0).road_users()
        rows = np.column_stack([users.positions, users.headings, users.speeds])
        history.append(np.where(users.present[:, None], rows, np.nan))

    note()
    sim.before_restart = note
    while not (step := sim.step(driver.act(step.obs))).ended[0]:
        pass
    return np.array(history), step


def test_actors_are_placed_by_lane_and_distance_and_relative_to_each_other():
    actors = {
        "beside": {"lane": 1, "ahead": -20, "speed": 5},
        "oncoming": {"of": "beside", "lane": 1, "ahead": 100, "offset": 0.5, "speed": 10},
        "verge": {"lane": -1, "ahead": 30, "heading": 0.3},
        "timed": {"route": ["west", "east"], "at": 90, "speed": 15, "arrives": 2},
    }
    seen, _ = play(road={"lanes": 2, "oncoming": 1}, ego={"at": 10}, actors=actors, seconds=2)
    start = [[10, 0, 0, 0], [-10, 3.5, 0, 5], [90, 7.5, math.pi, 10], [40, -3.5, 0.3, 0]]
    np.testing.assert_allclose(np.abs(seen[0, :4]), np.abs(start), atol=1e-3)
    np.testing.assert_allclose(seen[20, 1:, 0], [0, 70, 40, 90], atol=1e-3)


def test_a_braking_car_is_hit_when_the_gap_is_used_up():
    lead = {"ahead": 24.45, "speed": 10, "events": [{"when": {"time": 1}, "brake": 5}]}
    seen, step = play(ego={"speed": 10}, actors={"lead": lead})
    assert seen[20, 1, [0, 3]] == pytest.approx([24.45 + 20 - 2.5, 5], abs=1e-3)
    # The gap of 20 m shrinks by 10 m while it brakes for 2 s, and by 10 m in the next second.
    assert step.totals["seconds"][0] == pytest.approx(4.0, abs=0.11)
    assert step.events["collision"][0]
    assert step.terminated[0]
    assert not step.events["success"][0]


@pytest.mark.parametrize(
    ("when", "seconds"),
    [
        ({"distance": 20.2, "along": "road"}, 6.0),  # the gap of 50 m closes at 5 m/s
        ({"distance": 20.2, "between": "centres"}, 7.0),  # √(19.5² + 3.5²) = 19.8
        ({"headway": 3.02}, 4.0),
        ({"ttc": 3.02}, 7.0),
        ({"travelled": 24.9, "delay": 1.5}, 4.0),
        ({"distance": 1, "to": [35, 0], "between": "centres"}, 3.4),
        ([{"time": 5}, {"travelled": 20}], 5.0),
        ([[{"time": 5}], [{"travelled": 19.9}]], 2.0),
        ({"time": 3, "rule": "<", "edge": "falling"}, 3.0),
    ],
)
def test_triggers_fire_when_they_should(when, seconds):
    car = {"lane": 1, "ahead": 54.45, "speed": 5, "events": [{"when": when, "speed": 20}]}
    seen, _ = play(road={"lanes": 2}, ego={"speed": 10}, actors={"car": car}, seconds=8)
    assert np.flatnonzero(seen[:, 1, 3] > 6)[0] / 10 == pytest.approx(seconds, abs=0.101)


@pytest.mark.parametrize(
    ("shape", "share"), [("linear", 0.25), ("cubic", 5 / 32), ("sinusoidal", (2 - 2**0.5) / 4)]
)
def test_changes_have_their_shapes(shape, share):
    change = {"seconds": 4, "shape": shape}
    actors = {
        "a": {"ahead": 20, "speed": 10, "events": [{"change_lane": 1, **change}]},
        "b": {"ahead": 80, "speed": 10, "events": [{"speed": 18, **change}]},
    }
    seen, _ = play(road={"lanes": 2}, ego={}, actors=actors, seconds=5)
    assert seen[[10, 20, 40, 50], 1, 1] == pytest.approx([3.5 * share, 1.75, 3.5, 3.5], abs=1e-3)
    assert seen[[10, 20, 40], 2, 3] == pytest.approx([10 + 8 * share, 14, 18], abs=1e-3)
    steps = np.linalg.norm(np.diff(seen[:, 1, :2], axis=0), axis=1)
    np.testing.assert_allclose(steps, 1, atol=1e-3)


def test_a_pedestrian_crosses_and_events_wait_for_each_other():
    events = [
        {"name": "over", "when": {"time": 1}, "cross": 6, "rate": 2},
        {"when": {"event": "over", "delay": 1}, "remove": True},
    ]
    walker = {"kind": "pedestrian", "ahead": 30, "offset": -3, "events": events}
    seen, _ = play(ego={}, actors={"walker": walker}, seconds=6)
    assert seen[25, 1] == pytest.approx([30, 0, math.pi / 2, 2], abs=1e-3)
    assert seen[45, 1] == pytest.approx([30, 3, math.pi / 2, 0], abs=1e-3)
    assert np.flatnonzero(np.isnan(seen[:, 1, 0]))[0] == 50


def test_paths_gaps_and_idm():
    timed = {"path": [[0, 20], [10, 20], [10, 20], [10, 50]], "times": [0, 1, 2, 5]}
    follow = {"keep_headway": 2, "of": "lead", "continuous": True, "limits": [3, 6, 30]}
    actors = {
        "timed": timed,
        "lead": {"lane": 1, "ahead": 50, "speed": 10},
        "follower": {"lane": 1, "speed": 10, "events": [follow]},
        "queueing": {"ahead": -60, "speed": 10, "driver": "idm"},
    }
    seen, _ = play(road={"lanes": 2}, ego={}, actors=actors, seconds=20)
    expected = [[5, 20], [10, 20], [10, 35], [10, 60]]
    np.testing.assert_allclose(seen[[5, 15, 35, 60], 1, :2], expected, atol=1e-2)
    assert seen[-1, 2, 0] - seen[-1, 3, 0] - 4.5 == pytest.approx(20, abs=0.05)
    assert seen[-1, 4, 3] < 0.1
    assert 1 < -seen[-1, 4, 0] - 4.45 < 4


def test_success_needs_progress_and_nothing_forbidden():
    def outcome(policy="constant-velocity", **keys):
        events = play(policy, **{"ego": {"speed": 10}, "seconds": 8} | keys)[1].events
        return [name for name in ("success", "stalled", "violation", "offroad") if events[name][0]]

    assert outcome() == ["success"]
    assert outcome("stationary") == outcome(success={"progress": 81}) == ["stalled"]
    assert outcome("stationary", success={"progress": 0}) == ["success"]
    assert outcome(road={"curvature": 0.005}) == ["offroad"]
    at_red = {"road": {"shape": "crossroads", "lights": True}}
    at_red["ego"] = {"route": ["south", "north"], "at": -30, "speed": 10}
    assert outcome(**at_red) == ["success"]
    assert outcome(**at_red, success={"forbid": ["red_light"]}) == ["violation"]


def test_the_seed_draws_every_range_and_choice_whatever_the_world():
    car = {"lane": {"choice": [0, 1]}, "ahead": [20, 60]}
    scenario = Scenario(road={"lanes": 2}, ego={"speed": [5, 15]}, actors={"car": car})
    sim = simulate(scenario, worlds=400)
    sim.reset(list(range(400)))
    users = [sim.view(world).road_users() for world in range(400)]
    drawn = np.array([[x.speeds[0], *x.positions[1]] for x in users])
    assert np.quantile(drawn[:, 0], [0, 0.5, 1]) == pytest.approx([5, 10, 15], abs=0.8)
    assert np.quantile(drawn[:, 1], [0, 0.5, 1]) == pytest.approx([20, 40, 60], abs=3)
    assert set(drawn[:, 2].round(3)) == {0, 3.5}
    assert np.abs(np.corrcoef(drawn.T) - np.eye(3)).max() < 0.15
    alone = simulate(scenario)
    alone.reset([7])
    assert alone.view(0).road_users().positions[1] == pytest.approx(drawn[7, 1:])


def test_snapshots_and_copies_go_on_exactly():
    sim = hairpin.make_simulator("town", "scenario:all", 30, overrides={"sim.action_repeat": 2})
    actions = np.tile([0, 0.1], (30, 1))

    def run(sim):
        return np.array([sim.step(actions).obs["vector"].copy() for _ in range(40)])

    sim.reset(0)
    run(sim)
    snapshot, twin = sim.snapshot(), copy.deepcopy(sim)
    first = run(sim)
    sim.restore(snapshot)
    assert np.array_equal(first, run(sim))
    assert np.array_equal(first, run(twin))


def test_a_checkpoint_drives_an_actor_as_it_would_drive_the_ego():
    run = STORED / "traffic"
    car = {"route": ["west", "east"], "speed": 8, "offset": 0.4, "length": 4.4, "width": 1.8}
    keys = {"seconds": 6, "success": {"forbid": []}}
    alone = Scenario(ego=car, **keys)
    staged = Scenario(ego={"at": -140}, actors={"car": car | {"checkpoint": str(run)}}, **keys)
    policy = hairpin.load_policy(run)
    own = hairpin.make_simulator(run / "config.toml", alone, 1)
    other = simulate(Scenario(), staged, worlds=2)
    step = own.reset(0)
    other.reset(0, [0, 1])
    for tick in range(40):
        if tick == 20:  # A snapshot holds all that the actor knows.
            snapshot = other.snapshot()
            other.step(np.zeros((2, 2)))
            other.restore(snapshot)
        step = own.step(policy.act(step.obs))
        other.step(np.zeros((2, 2)))
    ego, actors = own.view(0).road_users(), other.view(1).road_users()
    assert abs(ego.speeds[0] - 8) > 0.01
    assert actors.speeds[1] == pytest.approx(ego.speeds[0], abs=1e-3)
    np.testing.assert_allclose(actors.positions[1], ego.positions[0], atol=2e-3)


def test_a_checkpoint_that_cannot_drive_an_actor_is_named():
    with pytest.raises(InputError, match="cannot drive an actor, as it was not trained in traffic"):
        simulate(Scenario(actors={"car": {"ahead": 20, "checkpoint": str(STORED / "camera")}}))


def test_a_simulator_takes_only_scenarios_or_none():
    with pytest.raises(InputError, match="town-0 is no scenario"):
        simulate(Scenario(), hairpin.generate_town(0))


@pytest.mark.parametrize(
    ("policy", "style", "speed"),
    [("idm", "bold", 10), ("conditioned-idm", "safe", 10), ("conditioned-idm", "bold", 11)],
)
def test_only_the_conditioned_idm_drives_in_the_style_that_it_is_asked_for(policy, style, speed):
    # The stronger engine of `bold` would carry any driver 1 % past the speed that it wants.
    settings = {"sim.traffic.conditioning": style, "sim.traffic.rewards.acceleration_gain": 1}
    sim = simulate(Scenario(road={"speed_limit": 10}, seconds=30), **settings)
    driver, step = hairpin.load_policy(f"builtin:{policy}"), sim.reset(0)
    driver.bind(sim)
    for _ in range(200):
        step = sim.step(driver.act(step.obs))
    assert sim.view(0).road_users().speeds[0] == pytest.approx(speed, abs=0.02)
