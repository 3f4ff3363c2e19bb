import json
import math
import signal
import socket
from contextlib import closing

import carla
import numpy as np
import pytest

import hairpin
from hairpin.cli import main
from hairpin.config.loading import load_config
from hairpin.errors import HairpinError, InputError
from hairpin.integrations.carla.actors import Pose, pose_of, transform_of
from hairpin.integrations.carla.server import Town
from hairpin.loading.environments import make_environment
from hairpin.maps.scene import AgentKind
from hairpin.sim.simulator import Simulator

ADDRESS = "carla://127.0.0.1:2000/Ring"
FEW = {"sim.traffic.spawn.vehicles": 3, "sim.traffic.ticks": 40}
SINGLE_PROCESS = {"sim.traffic.spawn.vehicles": 1, "sim.traffic.conditioning": "safe"}
TINY = {**FEW, "training.sim.traffic.spawn": {"vehicles": 3, "pedestrians": 1}, "threads": 1}
TINY |= {"ppo.rollout_steps": 24, "checkpoint.count": 2, "validation.episodes": 1}


def opened(settings=None):
    return closing(make_environment(load_config("town", {"env.id": ADDRESS, **settings}), (), 1))


def test_poses_agree_with_the_wheels_own_reading_of_the_map(double):
    place = double.world.get_map().get_waypoint_xodr(1, -1, 30.0).transform
    expected = Pose(62 * math.cos(0.5), 62 * math.sin(0.5), 0, 0.5 + math.pi / 2)
    assert pose_of(place) == pytest.approx(expected, abs=1e-3)
    back = transform_of(expected, 0.0)
    assert back.location.distance(place.location) < 1e-3
    assert back.get_forward_vector().dot(place.get_forward_vector()) == pytest.approx(1)


@pytest.mark.parametrize("sensor", ["vector", "birdview"])
def test_it_observes_what_hairpins_own_simulator_does_in_the_same_state(double, sensor):
    settings = {**FEW, "sim.sensor": sensor, "sim.traffic.control": "recorder"}
    with opened(settings) as env:
        there = env.reset(5).obs
        with Simulator(env.scenes, env.settings, worlds=1) as own:
            own.reset(5)
            own.task.bodies[:] = env.task.bodies[:, :3]
            own.task.state.drivers[:] = env.task.state.drivers[:, :3]
            own.task.map.lights.rows[:] = env.task.map.lights.rows
            here = own.restore(own.snapshot()).obs
        assert own.observation_space == env.observation_space
        assert all(np.array_equal(here[key], there[key]) for key in here)


def test_everyone_is_read_into_the_state_whoever_spawned_them(double, street):
    crowd = {"vehicles": 3, "cyclists": 1, "pedestrians": 2}
    with opened({"sim.traffic.spawn": crowd}) as env:
        env.reset(0)
        stranger = double.add_car(10, 20, yaw=90)
        env.step([[0, 0]])
        bodies = env.task.bodies[0][env.task.bodies[0]["present"]]
        counts = [(bodies["kind"] == kind).sum() for kind in AgentKind]
        assert counts == [4, 2, 1]
        # Its box is 0.2 m ahead of its origin, and CARLA's y and yaw are the other way round.
        expected = [10, -20.2, -math.pi / 2, 4.2, 2, 0]
        assert street.everyone(env)[-1] == pytest.approx(expected, abs=1e-4)
        assert sorted(bodies["speed"]) == pytest.approx([0, 0, 1, 1, 5, 5, 5])
        del double.world._actors[stranger.id]
        env.step([[0, 0]])
        assert len(street.everyone(env)) == 6


def test_left_is_left_and_negative_throttle_brakes_and_then_reverses(double):
    with opened({**SINGLE_PROCESS, "sim.traffic.on_offroad": "ignore"}) as env:
        env.reset(0)
        heading = env.poses()[0, 2]
        for _ in range(10):
            env.step([[0.5, 1]])
        assert double.hero._wheel_angle == pytest.approx(-0.5 * 0.55, rel=0.01)
        assert math.sin(env.poses()[0, 2] - heading) > 0.05
        for _ in range(15):
            env.step([[0, -0.8]])
        assert (double.hero._speed, double.hero._control.reverse) == (0, False)
        for _ in range(20):
            env.step([[0, -1]])
        assert -2 < double.hero._speed < -1.4


@pytest.mark.parametrize(
    ("speed", "share"), [(0, 1), (20 / 3.6, 0.9), (25, 0.75), (-10 / 3.6, 0.95)]
)
def test_the_wheels_turn_as_far_as_asked_at_any_speed(double, speed, share):
    with opened(SINGLE_PROCESS) as env:
        env.reset(0)
        double.hero._speed = speed
        env.step([[0, 0]])
        env.step([[0.2, 0]])
        asked = -env.task.bodies[0, 0]["steering"] * env.task.car["max_steering"]
        assert double.hero._wheel_angle == pytest.approx(asked, rel=1e-4)
        assert double.hero._control.steer == pytest.approx(
            asked / math.radians(70) / share, rel=1e-4
        )
        assert asked < -0.01


def test_the_seed_decides_where_in_their_cycle_the_lights_start(double):
    with opened(SINGLE_PROCESS) as env:

        def phase(seed):
            env.reset(seed)
            return double.world._light._seconds % 30

        phases = [phase(seed) for seed in range(24)]
        assert {int(each // 7.5) for each in phases} == {0, 1, 2, 3}
        assert phase(3) == phases[3]


@pytest.mark.parametrize("town", ["Ring", "Other"])
@pytest.mark.parametrize("sign", ["vehicle.tesla.model3", "sensor.camera.rgb", "synchronous mode"])
def test_a_server_that_another_client_uses_is_left_alone(double, capsys, town, sign):
    world, address = double.world, ADDRESS.replace("Ring", town)
    if sign == "synchronous mode":
        world._settings.synchronous_mode = True
    else:
        double.add(sign)
    settings, actors = world._settings, dict(world._actors)
    assert main(["eval", "builtin:idm", "--env", address]) == 2
    message = " ".join(capsys.readouterr().err.split())
    assert sign in message
    assert "--remote.take_over true" in message
    assert (double.world, world._actors, world._ticks) == (world, actors, 0)
    assert world._settings is settings
    with opened({**SINGLE_PROCESS, "env.id": address, "remote.take_over": True}) as env:
        assert env.reset(0).active[0]


def test_idm_drives_there_and_obeys_carlas_light(double):
    settings = {**SINGLE_PROCESS, "sim.traffic.ticks": 450}
    double.world = type(double.world)("Ring", double.towns["Ring"])
    double.world._light._held = carla.TrafficLightState.Red
    with opened(settings) as env:
        policy = hairpin.load_policy("builtin:idm")
        policy.bind(env)
        step = next(s for s in map(env.reset, range(50)) if math.hypot(*env.poses()[0, :2]) > 60)
        for _ in range(440):
            step = env.step(policy.act(step.obs))
            assert not any(step.events[name][0] for name in ("offroad", "red_light"))
        x, y, _ = env.poses()[0]
        assert double.hero._speed == 0
        assert 90 < 60 * math.atan2(y, x) < 100
    with opened(settings) as env:
        env.reset(0)
        double.hero.set_transform(double.world.get_map().get_waypoint_xodr(1, -1, 95.0).transform)
        assert any(env.step([[0, 1]]).events["red_light"][0] for _ in range(20))


def test_what_carla_alone_feels_is_one_collision(double):
    with opened({**SINGLE_PROCESS, "sim.traffic.on_collision": "ignore"}) as env:
        env.reset(0)
        hits = []
        for _ in range(3):
            double.collide("static.pole")
            step = env.step([[0, 1]])
            hits.append((bool(step.events["collision"][0]), step.events["hit"][0]))
        assert hits == [(True, "barrier"), (False, ""), (False, "")]


def test_a_car_that_respawns_is_moved_in_carla_too(double):
    with opened(SINGLE_PROCESS) as env:
        env.reset(0)
        before, ahead = env.poses()[0], double.hero.get_transform().transform(carla.Location(3))
        double.add_car(ahead.x, ahead.y)
        step = env.step([[0, 0]])
        assert (step.events["hit"][0], step.reward_terms["collision"][0] < 0) == ("car", True)
        assert math.dist(env.poses()[0, :2], before[:2]) > 5
        assert math.dist(env.poses()[0, :2], (double.hero._x, -double.hero._y)) < 0.21
        assert not env.step([[0, 0]]).events["collision"][0]


def test_another_place_is_tried_when_one_is_blocked(double):
    with opened(SINGLE_PROCESS) as env:
        double.world._blocked = 2
        assert env.reset(0).active[0]
        double.world._blocked = 100
        with pytest.raises(HairpinError, match="blocked"):
            env.reset(0)


def test_training_and_validation_share_a_connection_and_leave_a_report(double, tmp_path, capsys):
    run = tmp_path / "run"
    result = hairpin.train("town", env=ADDRESS, out=run, steps=48, overrides=TINY)
    assert (result.steps, result.validation["episodes"], double.connections) == (48, 1, 1)
    double.assert_as_found()
    assert "does not repeat an episode" in (run / "report.html").read_text(encoding="utf-8")

    assert main(["eval", str(run), "--env", ADDRESS, "--episodes", "2", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["episodes"], summary["seen_maps"]) == (2, 1)
    assert summary["per_map"][0]["name"] == "Ring"
    assert {"speed", "collision", "red_light"} <= summary["metrics"].keys()
    video = ["eval", str(run), "--env", ADDRESS, "--video", str(tmp_path / "v.mp4")]
    for command in video, ["replay", str(run), "--episode", "0"]:
        assert main(command) == 2
        assert "does not repeat an episode" in capsys.readouterr().err
    assert main(["report", str(run)]) == 0

    connections = double.connections
    assert hairpin.evaluate(run, episodes=1).records[0].scene != "Ring"
    assert double.connections == connections, "a checkpoint chose a host to contact"


def test_a_planner_cloned_here_gets_its_residual_there(double, tmp_path):
    small = {"maps": {"generated": 1, "generated_validation": 1, "generated_test": 1}}
    small |= {"algorithm": "imitate", "network.waypoints.count": 4, "background.mode": "off"}
    small |= {"imitate": {"teacher": "builtin:idm", "samples": 300, "rounds": 0}}
    small |= {"trackers.report": False}
    base = hairpin.train("town", out=tmp_path / "base", steps=256, overrides=TINY | small).run
    options = {"env": ADDRESS, "steps": 48, "warm_start": base, "overrides": TINY}
    result = hairpin.train("residual", out=tmp_path / "residual", **options)
    assert (result.steps, result.conclusion["episodes"], double.connections) == (48, 1, 1)
    double.assert_as_found()

    before, after = hairpin.load_policy(base), hairpin.load_policy(result.run)
    with opened(FEW) as env:
        obs = env.reset(0).obs
        plans = after.waypoints(obs)
        assert np.array_equal(plans["base"], before.waypoints(obs)["final"])
        assert not np.array_equal(plans["final"], plans["base"])


def fail(error):
    def raise_it():
        raise error

    return raise_it


@pytest.mark.parametrize(
    ("trouble", "raised", "message"),
    [
        (
            fail(RuntimeError("time-out of 15000ms")),
            HairpinError,
            "127.0.0.1:2000 failed: time-out",
        ),
        (fail(KeyboardInterrupt()), KeyboardInterrupt, None),
        (lambda: signal.raise_signal(signal.SIGTERM), SystemExit, "143"),
    ],
)
def test_the_server_is_left_as_found_on_any_exit(double, trouble, raised, message):
    def on_progress(done, total):
        double.world._before_tick = trouble

    overrides = {**FEW, "sim.traffic.spawn.pedestrians": 2}
    with pytest.raises(raised, match=message):
        hairpin.evaluate("builtin:idm", env=ADDRESS, overrides=overrides, on_progress=on_progress)
    double.assert_as_found()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": ADDRESS + "g"}, "has no Ringg. Did you mean 'Ring'"),
        ({"overrides": {"remote.vehicle": "vehicle.audi.t"}}, "Did you mean 'vehicle.audi.tt'"),
        ({"overrides": {"sim.traffic.dynamics": "jerk"}}, "takes steering and pedals"),
        ({"suite": "routes"}, "Routes are driven in Hairpin's simulator"),
        ({"suite": "human-replay"}, "needs logs"),
        ({"env": "carla://127.0.0.1:2000"}, "should name a host and a scene"),
        ({"env": f"{ADDRESS},carla://127.0.0.1:2002/Ring"}, "Only Donkey simulators"),
    ],
)
def test_bad_input(double, options, message):
    with pytest.raises(InputError, match=message):
        hairpin.evaluate("builtin:idm", **{"env": ADDRESS, **options})
    double.assert_as_found()


def test_the_real_client_gives_up_on_a_port_where_nobody_listens():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        overrides = {"remote.timeout_seconds": 0.2}
        with pytest.raises(InputError, match=f"CARLA at {place} failed.*Check that the server"):
            hairpin.evaluate("builtin:idm", env=f"carla://{place}/Ring", overrides=overrides)


def test_each_signal_of_a_real_town_finds_the_light_that_stops_its_lane(data):
    opendrive = (data / "opendrive/carla/Town02.xodr").read_text(encoding="utf-8")
    town = carla.Map("Town02", opendrive)

    class Light:
        """As CARLA places them: on the governed lanes, back out of the junction."""

        def __init__(self, name):
            self.stops = []
            for mark in town.get_all_landmarks_from_id(name):
                for low, high in mark.get_lane_validities():
                    for lane in {*range(low, high + 1)} - {0}:
                        stop = town.get_waypoint_xodr(mark.road_id, lane, mark.s)
                        while stop is not None and stop.is_junction:
                            stop = stop.previous(1.0)[0]
                        self.stops += stop.previous(3.0) if stop else []

        def get_stop_waypoints(self):
            return self.stops

        def get_group_traffic_lights(self):
            return []

    lights = [Light(x) for x in sorted({m.id for m in town.get_all_landmarks_of_type("1000001")})]
    found = Town("Town02", opendrive, lights)
    assert len(set(found._light_indices)) == len(lights) > 20
    assert found.unlit == 0
