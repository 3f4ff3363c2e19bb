import gc
import json
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin import Controls, Trajectory
from hairpin.cli import main
from hairpin.maps.lane_graph import LaneGraph
from hairpin.maps.scene import AgentKind, Light, Log, Signal, StopSign
from hairpin.runs.folder import RunFolder
from hairpin.sim.task import Task

ROOT = Path(__file__).parents[2]
EXAMPLE = f"{ROOT / 'examples' / 'plain_planner.py'}:Planner"
IDM = f"{ROOT / 'examples' / 'idm_planner.py'}:Idm"
COAST = Controls(acceleration=0, steering_angle=0)


def pilot(sim, plan):
    """A function that gives the actions of a planner whose method is `plan`."""
    policy = hairpin.load_policy(type("Planner", (), {"plan": staticmethod(plan)}))
    policy.bind(sim)
    return lambda: policy.act({"agents": np.zeros(sim.num_agents)})


def views_of(sim, steps=1, plan=COAST):
    views = []
    act = pilot(sim, lambda view: views.append(view) or plan)
    for _ in range(steps):
        sim.step(act())
    return views


def contents(value):
    if is_dataclass(value):
        return {each.name: contents(getattr(value, each.name)) for each in fields(value)}
    return [contents(each) for each in value] if isinstance(value, tuple) else value


def test_a_view_has_the_world_in_metres_with_its_recent_past(street):
    lights = Signal(0, 60.0, np.repeat([Light.GREEN, Light.RED], [5, 86]))
    road = street.road(signals=(lights,), stop_signs=(StopSign(0, 80.0),))
    walker = street.agent(28, 4, kind=AgentKind.PEDESTRIAN, size=(1, 1, 2), seen=slice(8, None))
    agents = street.agent(20, speed=5, goal=(120, 0)), street.agent(50, 3, speed=2), walker
    views = views_of(street.sim(street.logged(*agents, on=road), control="recorder"), 11)
    view, others = views[-1], views[-1].others
    assert (view.time, view.seconds_left, view.step_seconds) == pytest.approx((1, 8, 0.1))
    assert (*view.ego.position, view.ego.speed) == pytest.approx((25, 0, 5), abs=0.01)
    assert (views[0].others.ids.tolist(), others.ids.tolist()) == ([1], [2, 1])
    assert others.kinds.tolist() == ["pedestrian", "vehicle"]
    np.testing.assert_allclose(view.ego.to_local(others.positions), [(3, 4), (27, 3)], atol=0.01)
    assert others.past_valid.sum(axis=1).tolist() == [2, 10]
    past = others.past_positions[1, others.past_valid[1], 0]
    np.testing.assert_allclose(past, 52 + 2 * others.past_times[-10:], atol=1e-3)

    assert [x.state for x in views[0].route.signals] == ["green", "stop_sign"]
    assert view.signals.states.tolist() == ["red", "stop_sign"]
    assert [x.distance for x in view.route.signals] == pytest.approx([35, 55], abs=0.05)
    assert (view.goal.distance, view.route.speed_limits[0]) == pytest.approx((95, 10), abs=0.05)
    np.testing.assert_allclose(view.route.at([0, 200]), [(25, 0), (225, 0)], atol=0.05)
    np.testing.assert_allclose(view.route.project(others.positions), [(3, 27), (4, 3)], atol=0.05)


def test_a_view_is_the_same_whatever_the_future_of_the_log(street):
    def first_views(late):
        states = np.repeat([Light.GREEN, Light.RED if late else Light.GREEN], [3, 88])
        road = street.road(signals=(Signal(0, 60.0, states),))
        agents = street.agent(20, speed=5, goal=(70, 0)), street.agent(50, 3, speed=2)
        scene = street.logged(*agents, street.agent(9, 4, seen=slice(5 + late, None)), on=road)
        positions = scene.log.positions.copy()
        positions[:, 3:, 1] += late * np.sin(np.arange(88) / 9)
        log = Log(**vars(scene.log) | {"positions": positions})
        return views_of(street.sim(scene.replace(log=log), control="recorder"), 3)

    views = first_views(0)
    np.testing.assert_equal(contents(tuple(views)), contents(tuple(first_views(1))))
    reached, seen = list(views), set()
    while reached:  # nor is there a way from a view to the simulator
        each = reached.pop()
        assert not isinstance(each, Task | Log | Signal)
        if id(each) not in seen and not isinstance(each, type):
            seen.add(id(each))
            reached += gc.get_referents(each)


@pytest.mark.parametrize("task", ["race", "town", "log"])
def test_scribbling_on_a_view_changes_nothing(street, rig, town, task):
    def drive(scribbles):
        if task == "race":
            sim = rig.sim(rig.circle(), race={"cars": 2})
        else:
            log = street.logged(street.agent(20, speed=5), street.agent(40, speed=5))
            sim = street.sim(town if task == "town" else log, spawn={"vehicles": 2})

        def plan(view):
            trajectory = Trajectory(view.route.at(np.arange(1, 9)), 0.2)
            seen.append(np.concatenate([view.others.past_speeds[0], view.route.speed_limits]))
            for part in view.ego, view.others, view.route, view.signals, *view.scene.lanes[:1]:
                for x in vars(part).values() if scribbles else ():
                    if isinstance(x, np.ndarray) and x.flags.writeable:
                        x.fill(7)
            return trajectory

        seen = []
        rig.drive(sim, pilot(sim, plan), 4)
        return sim.snapshot(), seen

    np.testing.assert_equal(drive(True), drive(False))


def test_the_route_is_the_centre_line_of_a_race_and_goes_round(rig):
    (view,) = views_of(rig.sim(rig.circle(radius=25)))
    np.testing.assert_allclose(np.hypot(*view.route.points.T), 25, atol=0.1)
    np.testing.assert_allclose(view.route.curvatures[3:], 1 / 25, rtol=0.1)
    assert view.route.project(view.ego.position)[0] == pytest.approx(0, abs=0.1)
    assert (view.goal, len(view.others), view.route.half_widths[0]) == (None, 0, 6)


def test_the_route_in_a_town_is_the_simulators_own(street, rig, town):
    sim = street.sim(town, ticks=900, spawn={"vehicles": 1}, at_goal="new_goal")
    views, by_idm = [], rig.pilot(sim, "idm")
    act = pilot(sim, lambda view: views.append(view) or COAST)
    for tick in range(850):
        if tick % 25 == 0:
            act()
            expected = sim.view(0).route(0, 200, 21)
            np.testing.assert_allclose(views[-1].route.points[::10], expected, atol=0.15)
        driven = sim.step(by_idm()).totals["distance"][0]
    assert driven > 250


def test_the_way_to_a_goal_turns_where_the_lanes_do_and_eases_over(street):
    turn = [(50 + 20 * np.sin(x), 20 - 20 * np.cos(x)) for x in np.linspace(0, np.pi / 2, 30)]
    lanes = (
        street.lane((0, 0), (50, 0)),
        street.lane((50, 0), (150, 0)),
        street.lane(*turn, (70, 99)),
    )
    graph, start = LaneGraph(lanes), np.array([5, 1, 0])
    way = graph.find_way(start, 0, np.array([73, 80]), 30)
    np.testing.assert_allclose(way.points[[0, -1]], [(5, 1), (73, 80)])
    assert set(way.lanes) == {0, 2}
    assert np.hypot(*(way.points - turn[15]).T).min() < 0.6
    assert np.abs(np.diff(np.angle(np.diff(way.points @ (1, 1j))))).max() < 0.1
    for heading, goal in (np.pi, (0, 9)), (0, (9, -40)):  # against the lane, and away from all
        assert len(graph.find_way(start, heading, np.array(goal), 30).points) == 2


def slalom(times):
    """It gains and loses 2 m/s² and corners at up to 3, which is brisk for a road."""
    x = 10 * times + 2 / 0.8**2 * (1 - np.cos(0.8 * times))
    return np.stack([x, 2.5 * (1 - np.cos(x / 12))], axis=-1) - (0, 2.5)


@pytest.mark.parametrize(
    ("interval", "settings", "most"),
    [
        (0.1, {}, 0.1),
        (0.5, {}, 0.1),
        (0.1, {"action_repeat": 2}, 0.2),
        (0.1, {"traffic": {"dynamics": "jerk"}}, 0.3),
        (0.1, {"traffic": {"discrete": (21, 21)}}, 0.5),
    ],
)
def test_the_car_keeps_to_a_trajectory_in_place_and_time(street, rig, interval, settings, most):
    scene = street.logged(street.agent(0, -2.5, speed=10, goal=(500, 0)), steps=200)
    sim = rig.sim(scene, **{"task": "traffic"} | settings)
    times = interval * np.arange(1, 9)
    drive = rig.drive(sim, pilot(sim, lambda view: Trajectory(slalom(view.time + times), interval)))
    errors = np.hypot(*(drive["pose"][:-1, :2] - slalom(drive["seconds"][:-1])).T)
    assert drive["seconds"][-1] > 19
    assert errors[len(errors) // 6 :].max() < most


def test_the_car_rejoins_a_trajectory_and_stops_where_it_ends(street, rig):
    def plan(view):
        times = np.minimum(view.time + 0.1 * np.arange(1, 31), 6)
        return Trajectory(np.column_stack([12 * times - times**2, 0 * times]))

    scene = street.logged(street.agent(0, 3, speed=12, goal=(500, 0)))
    sim = rig.sim(scene, task="traffic", car={"reverse_speed": 3})
    x, y, _ = rig.drive(sim, pilot(sim, plan))["pose"][:-1].T
    assert (x[-1], y[-1], np.ptp(x[-20:])) == pytest.approx((36, 0, 0), abs=0.1)
    assert y.min() > -0.4
    assert np.diff(x).min() >= 0


@pytest.mark.parametrize("acceleration", [1.5, -4, -8.5])
def test_controls_are_those_of_a_kinematic_bicycle(street, rig, acceleration):
    scene = street.logged(street.agent(0, speed=15, goal=(500, 0)), on=street.road(edges=()))
    plan = Controls(acceleration=acceleration, steering_angle=0.02)
    ego = views_of(rig.sim(scene, task="traffic", traffic={"conditioning": "safe"}), 8, plan)[
        -1
    ].ego
    assert (ego.acceleration, ego.steering_angle) == pytest.approx((acceleration, 0.02), rel=0.08)


def test_each_agent_has_its_own_planner_for_each_episode_and_none_works_in_vain():
    class Counter:
        def __init__(self):
            self.times = []
            made.append(self)

        def plan(self, view):
            self.times.append(view.time)
            return Controls(acceleration=4, steering_angle=0.3)

    made, overrides = [], {"sim.traffic.spawn.vehicles": 3, "evaluation.worlds": 2}
    overrides |= {"maps.generator": "towns", "maps.generated_test": 1}
    result = hairpin.evaluate(Counter, setup="traffic", episodes=3, overrides=overrides)
    assert (result.policy, len(made)) == ("Counter", 9)
    assert sorted(len(x.times) for x in made) == sorted(len(x.actions) for x in result.records)
    assert all(np.allclose(x.times, 0.1 * np.arange(len(x.times))) for x in made)

    made.clear()
    overrides |= {"sim.traffic.spawn.vehicles": 1, "sim.traffic.on_offroad": "respawn"}
    (record,) = hairpin.evaluate(Counter, setup="traffic", episodes=1, overrides=overrides).records
    assert len(made) == 1 + record.count("offroad") > 1


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (None, "returned None. It should return hairpin.Trajectory"),
        (np.zeros((8, 2)), r"an array of shape \(8, 2\). It should"),
        (Trajectory(np.zeros((8, 3))), r"shape \(8, 3\), where \[n, 2\]"),
        (Trajectory(np.zeros((0, 2))), r"shape \(0, 2\)"),
        (Trajectory([1.0, 2.0]), r"shape \(2,\)"),
        (Trajectory([(1, 2), (3,)]), "not an .* array of numbers"),
        (Trajectory([("1", "2")]), "not an .* array of numbers"),
        (Trajectory([(1, 2), (np.nan, 0)]), r"NaN or infinity: position 1 is \[nan, 0.0\]"),
        (Trajectory([(1, 2)], interval=0), "interval is 0"),
        (Controls(acceleration=np.nan, steering_angle=0), "acceleration is nan"),
        (Controls(acceleration=0, steering_angle=np.zeros(2)), "steering_angle is array"),
    ],
)
def test_a_bad_plan_is_named_with_its_place_and_time(street, plan, message):
    sim = street.sim(street.logged(street.agent(0, speed=5)))
    with pytest.raises(hairpin.InputError, match=f"{message}.*agent 0 on road at 0.0 s"):
        pilot(sim, lambda view: plan)()


FEW = ["--episodes", "1", "--maps.generator", "tracks", "--sim.sensor", "vector"]
FEW += ["--sim.race.ticks", "5"]


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        ("class P:\n def plan(self, v):\n  open('gone')", 1, r'mine.py", line 3, in plan.*gone'),
        ("class P:\n def plan(self, v):\n  import beside", 1, r'beside.py", line 1.*ZeroDivision'),
        ("class P:\n def __init__(self, x): ...\n plan = id", 1, "missing 1 required"),
        ("import not_there", 1, r'mine.py", line 1.*ModuleNotFound'),
        ("class P(", 1, r'mine.py", line 1.*SyntaxError'),
        ("class P: ...", 2, "needs a method `plan"),
        ("P = 3", 2, "should be a planner's class"),
        ("class Q: ...", 2, "defines nothing called 'P'"),
        ("class P:\n preset, plan = 'twon', id", 2, "Did you mean 'town'"),
    ],
)
def test_a_planners_own_faults_show_its_own_code(
    tmp_path, capsys, monkeypatch, code, status, message
):
    monkeypatch.syspath_prepend(tmp_path / "nowhere")  # so that the path is put back afterwards
    (tmp_path / "mine.py").write_text(code, encoding="utf-8")
    (tmp_path / "beside.py").write_text("1 / 0", encoding="utf-8")
    assert main(["eval", f"{tmp_path / 'mine.py'}:P", "--trust-code", *FEW]) == status
    printed = capsys.readouterr().err
    assert re.search(message, printed, re.DOTALL)
    assert "policy.py" not in printed


def test_a_planner_is_imported_only_with_trust(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("raise SystemExit('imported')", encoding="utf-8")
    reference = f"{tmp_path / 'mine.py'}:P"
    (tmp_path / "suite.toml").write_text('baselines = ["mine.py:P"]', encoding="utf-8")
    for command in (
        ["eval", reference],
        ["compare", "builtin:idm", reference],
        ["eval", "builtin:random", "--suite", str(tmp_path / "suite.toml"), *FEW],
        ["train", "imitate", "--imitate.teacher", reference, "--out", str(tmp_path / "run")],
    ):
        assert main(command) == 2
        assert "--trust-code" in capsys.readouterr().err


def test_the_example_is_short_and_is_the_one_in_the_manual():
    code = Path(EXAMPLE.rpartition(":")[0]).read_text(encoding="utf-8")
    assert len(code.splitlines()) < 40
    assert code.partition("\n\n")[2] in (ROOT / "docs/guides/planners.md").read_text("utf-8")


def test_the_example_races_and_its_records_replay(tmp_path, capsys):
    records, flags = str(tmp_path / "records.jsonl"), [*FEW, "--sim.race.ticks", "300"]
    assert main(["eval", EXAMPLE, "--trust-code", *flags, "--records", records, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outcomes"] == {"success": 1}
    assert hairpin.replay(records, 0, overrides={"video.seconds": 0.1}).difference is None


def test_idm_as_a_plain_planner_drives_routes_as_the_builtin_one_does():
    overrides = {"maps.route_length": 200, "maps.generated_test": 1}
    overrides["sim.traffic.route"] = {"vehicles": 24, "pedestrians": 16}
    options = {"suite": "routes", "episodes": 2, "overrides": overrides, "trust_code": True}
    found = hairpin.compare("builtin:idm", IDM, **options).metrics
    assert (found["driving_score"].a, found["driving_score"].b) == (100, 100)
    assert found["speed"].b == pytest.approx(found["speed"].a, rel=0.15)


def test_a_planner_teaches_waypoints_without_remembering_the_futures_that_it_tried(tmp_path):
    code = """import hairpin
class P:
    preset, time = "race", -1
    def plan(self, view):
        assert view.time > self.time
        self.time = view.time
        return hairpin.Trajectory(view.route.at([2, 4, 6]), 0.5)
"""
    (tmp_path / "mine.py").write_text(code, encoding="utf-8")
    overrides = {
        "imitate": {"teacher": f"{tmp_path / 'mine.py'}:P", "samples": 16, "rounds": 0},
        "network.waypoints.count": 2,
        "sim": {"sensor": "vector", "race": {"ticks": 30}},
        "maps": {"generated": 1, "generated_validation": 1},
        "validation": {"screen": 1, "episodes": 1},
        "evaluation": {"episodes": 1, "training_episodes": 0},
        "video": {"tiles": 1, "tile_width": 320, "seconds": 0.1},
        "trackers.report": False,
        "background.mode": "off",
    }
    options = {"steps": 32, "overrides": overrides, "trust_code": True}
    run = hairpin.train("imitate", out=tmp_path / "run", **options).run
    assert hairpin.load_policy(run).setup["sim"]["task"] == "race"  # which needs no trust
    with pytest.raises(hairpin.InputError, match=r"mine\.py:P.*trust"):
        RunFolder(run).check_trust()
