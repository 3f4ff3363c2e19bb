import base64
import contextlib
import json
import logging
import re
import socket
import threading
import time

import numpy as np
import pytest

import hairpin
from hairpin.cli import main
from hairpin.config.env import Address
from hairpin.config.loading import load_config
from hairpin.config.maps import ReaderSettings
from hairpin.config.suites import load_suite
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.request import Request
from hairpin.integrations.donkey.connection import STALE_FRAMES, Connection
from hairpin.integrations.donkey.handler import MessageHandler
from hairpin.integrations.donkey.server import make_server
from hairpin.loading.environments import make_environment, make_training_environment
from hairpin.maps.generators.donkey import donkey_scene
from hairpin.maps.loading import load_scenes

SHORT = {"sim.sensor": "vector", "sim.race.ticks": 30}


@pytest.fixture(scope="module")
def port():
    with make_server(lockstep=True).in_thread() as port:
        yield port


def address(port, scene="generated_track"):
    return f"donkey://127.0.0.1:{port}/{scene}"


def opened(env, settings=SHORT, **options):
    config = load_config("donkey", {"env.id": env, **settings})
    return contextlib.closing(make_environment(config, (), 1, **options))


def drive(env=None, settings=SHORT, scene="generated_track", episodes=2):
    place = {"env": env} if env else {"maps": f"donkey:{scene}"}
    options = {"setup": "donkey", "overrides": settings, "episodes": episodes}
    return hairpin.evaluate("builtin:pure-pursuit", **place, **options)


def assert_alike(there, here):
    assert len(there.records) == len(here.records)
    for theirs, ours in zip(there.records, here.records, strict=True):
        assert (theirs.outcome, theirs.fingerprint) == (ours.outcome, ours.fingerprint)
        assert [event[:2] for event in theirs.events] == [event[:2] for event in ours.events]
        assert theirs.actions[0] == pytest.approx(ours.actions[0], abs=0.01)
        assert theirs.totals == pytest.approx(ours.totals, abs=0.01)
        assert theirs.episode_return == pytest.approx(ours.episode_return, abs=0.05)


class Meddler:
    """Stands between the client and a sound simulator, and makes that one misbehave.

    `up` and `down` change a message to and from it into any number of others, or into bytes.
    """

    def __init__(self, port, up=lambda message: [message], down=lambda message: [message]):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.connections, self.sent = self.listener.getsockname()[1], 0, []
        self.target, self.up, self.down = port, up, down
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self.target))
                self.connections += 1
                for ends in (client, server, self.note), (server, client, self.down):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def note(self, message):
        self.sent.append(message)
        return self.up(message)

    def relay(self, source, sink, change):
        pending = b""
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                *whole, pending = (pending + data).split(b"}")
                for new in (x for text in whole for x in change(json.loads(text + b"}"))):
                    sink.sendall(new if isinstance(new, bytes) else encoded(new))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def close(self):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def encoded(message):
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


@pytest.fixture
def meddle(port):
    with contextlib.ExitStack() as stack:
        yield lambda to=port, **how: stack.enter_context(contextlib.closing(Meddler(to, **how)))


def on(kind, change):
    return lambda message: change(message) if message["msg_type"] == kind else [message]


@pytest.mark.parametrize(
    "settings",
    [
        {"sim.race.ticks": 330, "sim.race.start": "line"},
        {"sim.frame_skip": 3, "sim.race.rewards.gym_donkeycar": True, "sim.race.throttle_max": 0.5},
        {"sim.race.max_cte": 0.05, "sim.race.throttle_min": -1},
    ],
)
def test_episodes_are_those_of_the_simulator_in_process(port, settings):
    settings, count = SHORT | settings, 1 if "sim.race.start" in settings else 2
    there, here = (
        drive(address(port), settings, episodes=count),
        drive(None, settings, episodes=count),
    )
    assert_alike(there, here)
    assert there.metrics.keys() == here.metrics.keys()
    record = there.records[0]
    assert record.count("lap_time") == ("sim.race.start" in settings)
    assert record.outcome == ("offroad" if "sim.race.max_cte" in settings else "success")


@pytest.mark.parametrize("small", [False, True])
def test_observations_are_the_same_but_for_jpeg(port, small):
    settings = {"sim.race.throttle_min": 0.2, "sim.camera": {"pitch": 0.35, "mount_y": 0.1}}
    config = load_config("donkey", settings)
    own = make_environment(config, [donkey_scene("mini_monaco")], 1, learning=small)
    with opened(address(port, "mini_monaco"), settings, learning=small) as env:
        assert (env.observation_space, env.action_space) == (
            own.observation_space,
            own.action_space,
        )
        env.reset(3), own.reset(3)
        for action in [[0.3, 5.0]], [[-0.2, -1.0]], [[0.1, 0.6]]:
            there, here = env.step(action).obs, own.step(action).obs
        assert np.array_equal(there["history"], here["history"])
        assert there["history"][0, :4] == pytest.approx([0.1, 0.6, -0.2, 0.2])
        assert np.abs(there["camera"].astype(int) - here["camera"]).mean() < 4


def test_a_crash_is_reported_by_name(port):
    with opened(address(port, "mini_monaco"), {"sim.race.end_off_road": False}) as env:
        env.reset(0)
        step = next(step for step in (env.step([[1, 0.5]]) for _ in range(99)) if step.ended[0])
        assert (step.events["hit"][0], step.first[0]) == ("barrier", True)
        assert not np.array_equal(step.final_obs["camera"], step.obs["camera"])


def with_commas(message):
    return [re.sub(rb"(?<=\d)\.(?=\d)", b",", encoded(message))]


def undivided(message):
    return [message | {key: 8 * message[key] for key in ("pos_x", "pos_y", "pos_z", "speed")}]


def among_rubbish(message):
    return [b"not JSON\n", {"msg_type": "ping"}, encoded(message)[:99], encoded(message)[99:]]


@pytest.mark.parametrize(
    ("down", "scene"),
    [
        (with_commas, "waveshare"),
        (among_rubbish, "waveshare"),
        (on("telemetry", undivided), "waveshare"),
        (on("telemetry", undivided), "generated_road"),  # which starts at the origin
    ],
)
def test_other_builds_and_locales_drive_alike(meddle, down, scene):
    assert_alike(drive(address(meddle(down=down).port, scene)), drive(scene=scene))


def test_a_reset_waits_until_the_car_is_back(meddle):
    waiting = []

    def late(message):
        if message["msg_type"] == "reset_car":
            waiting.append(message)
            return []
        if waiting and message["msg_type"] == "control":
            waiting.append(message)
            if len(waiting) > 12:
                waiting.clear()
                return [{"msg_type": "reset_car"}, message]
        return [message]

    assert_alike(drive(address(meddle(up=late).port)), drive())


def test_a_car_that_stands_askew_at_the_start_is_put_back(meddle):
    turned = {"msg_type": "set_position", "pos_x": 49.69, "pos_z": 49.95}
    turned |= {"Qx": 0, "Qy": 1, "Qz": 0, "Qw": 0}
    turner = meddle(up=on("control", lambda x: [turned, x] if x["steering"] == "-1.0" else [x]))
    with opened(address(turner.port), SHORT | {"sim.race.start": "line"}) as env:
        env.reset(0)
        start = env.poses()
        assert env.step([[1, 0]]).events["turned_back"][0]
        assert env.poses() == pytest.approx(start, abs=0.02)


def test_an_evaluation_gives_up_on_a_simulator_that_fails_at_each_reset(meddle):
    def hang_up(message):
        raise OSError

    with pytest.raises(HairpinError, match=r"was lost.*again: 1"):
        drive(
            address(meddle(up=on("reset_car", hang_up)).port), SHORT | {"remote.reconnections": 1}
        )


def test_without_set_position_episodes_start_at_the_line(meddle, caplog):
    with opened(address(meddle(up=on("set_position", lambda message: [])).port)) as env:
        env.reset(0)
        assert env.poses()[0, :2] == pytest.approx(env.scenes[0].lanes[0].centre[0], abs=0.02)
        assert ["--sim.race.start line" in gap for gap in env.gaps] == [True]
    assert "all episodes start alike" in caplog.text


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_scene_that_is_in_use_is_left_when_asked(port, meddle, hangs_up):
    def leave(message):
        yield message
        if hangs_up:
            raise OSError

    with socket.create_connection(("127.0.0.1", port), 30) as other, other.makefile("rb") as lines:
        lines.readline()
        other.sendall(b'{"msg_type":"load_scene","scene_name":"waveshare"}')
        assert b"car_loaded" in lines.readline()
        env = address(meddle(up=on("exit_scene", leave)).port, "mini_monaco")
        result = drive(env, SHORT | {"remote.take_over": True}, episodes=1)
    assert result.summary()["per_map"][0]["fingerprint"] == donkey_scene("mini_monaco").fingerprint


def as_unity(message):
    """Unity tells neither how many cars there are nor how wide the road is."""
    return [{k: x for k, x in message.items() if k not in ("cars", "width_left", "width_right")}]


@pytest.mark.parametrize("scene", ["generated_track", "waveshare"])
@pytest.mark.parametrize("command", ["eval", "compare", "train", "maps"])
def test_no_command_ends_another_clients_drive(serve, command, scene, tmp_path, capsys):
    other = serve()().load("generated_track")
    env, driver = address(other.socket.getpeername()[1], scene), "builtin:pure-pursuit"
    words = {
        "eval": [driver, "--env", env],
        "compare": [driver, "builtin:random", "--env", env],
        "train": ["donkey", "--env", env, "--out", str(tmp_path / "run")],
        "maps": [env],
    }
    before = other.step(throttle=1, times=9)
    assert main([command, *words[command]]) == 2
    assert re.search(r"(?s)another\s+client.*--remote.take_over", capsys.readouterr().err)
    after = other.step(throttle=1)
    assert (after["hit"], after["time"]) == ("none", pytest.approx(0.5))
    assert after["pos_z"] > before["pos_z"]


@pytest.mark.parametrize("places", [[0], [1], [0, 1], []])
def test_unitys_grid_shows_whether_its_open_scene_is_in_use(meddle, monkeypatch, places):
    def remove(self, client):  # Unity keeps its scene open when the last car leaves
        if telemetry := self._telemetry.pop(client, None):
            self._world.remove_car(telemetry.car)

    monkeypatch.setattr(MessageHandler, "remove", remove)
    with make_server(lockstep=True).in_thread() as port, contextlib.ExitStack() as stack:
        others = []
        for _ in range(2):
            others.append(stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)))
            others[-1].sendall(b'{"msg_type":"load_scene","scene_name":"generated_track"}')
            with others[-1].makefile("rb") as lines:
                assert any(b"car_loaded" in line for line in lines)
        for place in {0, 1} - set(places):
            others[place].close()
        unity = meddle(port, down=as_unity)
        status = main(["maps", address(unity.port, "waveshare")])
    was_left = {"msg_type": "exit_scene"} in unity.sent
    assert (status, was_left) == ((2, False) if places else (0, True))


@pytest.mark.parametrize("down", [as_unity, lambda message: [message]])
def test_a_fresh_layout_is_not_laid_under_a_client_who_came_later(serve, meddle, down):
    connect = serve()
    with contextlib.closing(connect()) as first:
        watched = meddle(first.socket.getpeername()[1], down=down)
    fresh = {"checkpoint": {"every_steps": 1, "fresh_layout": True}, "remote.reconnections": 0}
    config = load_config("donkey", {"env.id": address(watched.port, "generated_road"), **fresh})
    with contextlib.closing(make_training_environment(config, (), 1)) as env:
        env.reset()
        env.step([[0, 1]]), env.step([[0, 1]])
        other = connect().join()
        node = other.node(500)
        with pytest.raises(HairpinError, match="in use by another client"):
            env.step([[0, 1]])
    assert other.node(500) == node
    assert [x["msg_type"] for x in watched.sent].count("regen_road") == 2


def test_unread_messages_are_bounded_by_their_bytes(monkeypatch):
    bulk, count = "x" * 2**16, 36
    monkeypatch.setattr("hairpin.integrations.donkey.connection._MOST_BYTES_KEPT", 32 * len(bulk))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = Address("donkey", *listener.getsockname(), "any")
        with contextlib.closing(Connection(place, 60)) as connection, listener.accept()[0] as peer:
            for index in range(count):
                peer.sendall(encoded({"msg_type": "news", "index": index, "nested": [bulk]}))
                peer.sendall(encoded({"msg_type": "telemetry", "speed": index, "odd": bulk}))
            peer.sendall(encoded({"msg_type": "telemetry", "speed": count}))
            with connection._changed:
                assert connection._changed.wait_for(lambda: len(connection._frames) > count, 60)
            frames = [frame for frame, _ in connection.frames()]
            news = list(iter(lambda: connection.reply("news", seconds=0), None))
    assert [message["index"] for message in news] == list(range(count - 31, count))
    assert frames[:-1] == [{"speed": index} for index in range(count)]


def test_a_simulator_that_loads_another_scene_is_found_out(meddle):
    wrong = meddle(up=on("load_scene", lambda message: [message | {"scene_name": "waveshare"}]))
    with pytest.raises(InputError, match="asked for mini_monaco, but has waveshare open"):
        drive(address(wrong.port, "mini_monaco"))


def dropping_at(*frames):
    count = iter(range(10**6))

    def down(message):
        if next(count) in frames:
            raise OSError
        return [message]

    return on("telemetry", down)


def test_an_evaluation_starts_a_dropped_episode_again(meddle):
    flaky = meddle(down=dropping_at(20, 75))
    assert_alike(drive(address(flaky.port), SHORT | {"remote.reconnections": 1}), drive())
    assert flaky.connections == 3


def test_training_takes_a_dropped_episode_for_one_cut_short(meddle):
    with opened(address(meddle(down=dropping_at(15)).port)) as env:
        before = env.reset().obs["vector"].copy()
        while not (step := env.step([[0, 0.5]])).ended[0]:
            before = step.obs["vector"].copy()
        assert (step.truncated[0], step.first[0], step.events["success"][0]) == (True, True, False)
        assert np.array_equal(step.final_obs["vector"], before)
        assert not env.step([[0, 0.5]]).ended[0]


def test_it_gives_up_on_a_simulator_that_keeps_dropping(meddle):
    flaky = meddle(down=dropping_at(*range(20, 2000, 20)))
    with pytest.raises(HairpinError, match=f"127.0.0.1:{flaky.port} was lost.*again: 1") as caught:
        drive(address(flaky.port), SHORT | {"remote.reconnections": 1})
    assert not isinstance(caught.value, InputError)


@pytest.mark.parametrize(("listens", "problem"), [(False, "be reached"), (True, "no greeting")])
def test_a_refusal_or_silence_names_the_host_the_port_and_a_remedy(listens, problem, capsys):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        if listens:
            nobody.listen()
        port = nobody.getsockname()[1]
        assert main(["maps", address(port), "--remote.timeout_seconds", "0.2"]) == 2
    assert re.search(f"127.0.0.1:{port} .*{problem}.* Check ", capsys.readouterr().err)


def without(key):
    return on("telemetry", lambda message: [{k: v for k, v in message.items() if k != key}])


@pytest.mark.parametrize(
    ("down", "problem"),
    [
        (on("telemetry", lambda message: [message | {"pos_x": 1e300}]), "pos_x should be from"),
        (on("node_position", lambda message: [message | {"pos_y": -1e39}]), "pos_y should be from"),
        (on("telemetry", lambda message: [message | {"hit": [[]]}]), "hit is not text"),
        (without("pos_x"), "pos_x is missing. Check .* extended telemetry"),
        (on("telemetry", lambda message: [message | {"yaw": float("nan")}]), "not a finite"),
        (on("telemetry", lambda message: [message | {"totalNodes": 10**9}]), "totalNodes should"),
        (on("telemetry", lambda message: [message | {"image": "AAAA"}]), "image is missing or dam"),
        (on("telemetry", lambda message: [b'{"image":"' + b"A" * 9_000_000]), "longer than the"),
    ],
)
def test_a_simulator_that_makes_no_sense_is_named(meddle, down, problem):
    broken = meddle(down=down)
    with pytest.raises(HairpinError, match=f"127.0.0.1:{broken.port} .*{problem}"):
        drive(address(broken.port), {"remote.reconnections": 0})


def test_a_simulator_that_falls_silent_is_named(meddle):
    quiet = meddle(up=on("control", lambda x: [] if x["throttle"] == "0.5" else [x]))
    with opened(address(quiet.port), SHORT | {"remote.reconnections": 0}) as env:
        env.reset(0)
        # Only now, so that a slow machine cannot fail any wait but the one that is meant to.
        env.link.cars[0]._connection.timeout = 0.1
        with pytest.raises(HairpinError, match=f"{quiet.port} sent no telemetry for 0.1 s"):
            env.step([[0, 0.5]])


def test_nodes_that_are_lost_are_asked_for_again(meddle):
    losses = ["3", "7"]

    def lose(message):
        if message["index"] not in losses:
            return [message]
        losses.remove(message["index"])
        return []

    with opened(address(meddle(up=on("node_position", lose)).port, "waveshare")) as env:
        assert (env.scenes[0].fingerprint, losses) == (donkey_scene("waveshare").fingerprint, [])


@pytest.mark.parametrize("sensor", ["camera", "vector", "lidar"])
def test_mutated_telemetry_is_driven_by_or_ends_the_episode(meddle, mutator, sensor):
    extremes = [{"pos_x": 1e5, "pos_z": 1e5, "speed": 1e5}, {"pos_z": -1e5, "yaw": 1e308}]

    def damage(frame):
        if frame["throttle"] != 0.5:
            return [frame]
        if extremes:
            return [frame | extremes.pop()]
        used = {key: frame[key] for key in ("pos_x", "pos_z", "speed", "yaw", "hit", "image")}
        image = base64.b64encode(mutator.bytes(base64.b64decode(frame["image"]))).decode()
        odd = mutator.json(used) if mutator.rng.random() < 0.8 else used | {"image": image}
        if not isinstance(odd, dict):
            return [mutator.bytes(encoded(frame)) + encoded(frame)]
        return [encoded({key: x for key, x in frame.items() if key not in used} | odd)]

    settings = {"sim.sensor": sensor, "sim.race.end_off_road": False, "remote.reconnections": 999}
    with opened(address(meddle(down=on("telemetry", damage)).port, "waveshare"), settings) as env:
        env.reset(0)
        for _ in range(12):
            env.link._losses = 0  # or it would pause before connecting again
            step = env.step([[0, 0.5]])
            arrays = step.reward, *step.obs.values(), *step.final_obs.values()
            assert all(np.isfinite(each).all() for each in arrays)


def test_mutated_nodes_give_a_track_or_an_input_error(meddle, mutator):
    def damage(node):
        key = mutator.pick(["pos_x", "pos_y", "pos_z"])
        return [node | {key: mutator.pick(mutator.ODD)} if node["index"] == 5 else node]

    odd, refused = meddle(down=on("node_position", damage)), 0
    for _ in range(8):
        try:
            with opened(address(odd.port, "waveshare")) as env:
                assert np.isfinite(env.task.courses.rows["time"]).all()
        except InputError:
            refused += 1
    assert 0 < refused < 8


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("{0}x", {}, "has no generated_trackx. Did you mean 'generated_track'"),
        ("{0},{0}", {}, "named twice"),
        ("{0},{0}x", {}, "the same scene"),
        ("donkey://127.0.0.1:99999/waveshare", {}, "is not an address"),
        ("donky://127.0.0.1/waveshare", {}, "should name a host and a scene"),
        ("{0}", {"sim.race.cars": 2}, "races one car"),
        ("{0}", {"sim.camera.width": 1000}, "16 to 512 pixels"),
    ],
)
def test_bad_input(port, env, settings, message):
    with pytest.raises(InputError, match=message):
        drive(env.format(address(port)), settings)


def test_in_real_time_the_car_is_braked_while_nobody_drives_it(meddle):
    settings = SHORT | {"sim.race": {"ticks": 10**6, "stall_seconds": 1.5}}
    with make_server(time_scale=4).in_thread() as port:
        frames = []
        watcher = meddle(port, down=on("telemetry", lambda x: frames.append(x) or [x]))
        with opened(address(watcher.port, "generated_road"), settings) as env:
            env.reset(0)
            time.sleep(0.1)
            assert env.step([[0, 0.5]]).totals["seconds"][0] == pytest.approx(0.05)
            deadline, enough = time.monotonic() + 60, len(frames) + STALE_FRAMES + 40
            while (len(frames) < enough or frames[-1]["speed"]) and time.monotonic() < deadline:
                time.sleep(0.02)
            assert (watcher.sent[-1]["brake"], frames[-1]["speed"]) == ("1.0", 0)
            step = env.step([[0, 0.5]])
            assert not step.ended[0], "the pause counted as a stall"
            assert step.totals["distance"][0] > 0


@pytest.mark.parametrize("scenes", [None, [0]])
def test_a_crash_during_a_pause_counts_only_in_an_evaluation(meddle, scenes):
    def pause(frame):
        if frame["throttle"] != 0.75:
            return [frame]
        del frame["image"]  # so that the frames arrive together
        return [encoded(frame) * STALE_FRAMES + encoded(frame | {"hit": "wall"})]

    with opened(address(meddle(down=on("telemetry", pause)).port)) as env:
        env.reset(0, scenes)
        env.step([[0, 0.5]])
        step = env.step([[0, 0.75]])
        assert (step.terminated[0], step.truncated[0]) == (bool(scenes), not scenes)
        assert (step.reward[0] < 0) == bool(scenes)


def test_no_reset_holds_up_a_car_whose_episode_counts(meddle):
    with make_server(lockstep=True).in_thread() as second:
        first = meddle()
        with opened(f"{address(first.port)},{address(second)}", {"sim.sensor": "vector"}) as env:
            env.reset([0, 1], [0, 0])
            first.sent.clear()
            while not (step := env.step([[1, 1], [0, 0]])).ended.any():
                pass
            assert step.ended.tolist() == [True, False]
            env.step([[1, 1], [0, 0]])
            assert {message["msg_type"] for message in first.sent} == {"control"}
            assert first.sent[-1]["brake"] == "1.0"
            env.reset([0, 1], [0, 0])
            assert not env.step([[0, 1], [0, 1]]).ended.any()
            assert first.sent[-1]["throttle"] == "1.0"


def test_parallel_simulators_share_out_the_episodes(port, capsys):
    with make_server(lockstep=True).in_thread() as second:
        assert_alike(drive(f"{address(port)},{address(second)}", episodes=3), drive(episodes=3))
        flags = ["--env", address(port), "--env", address(second), "--sim.race.ticks", "5"]
        assert main(["eval", "builtin:pure-pursuit", *flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 10


@pytest.mark.parametrize(("scene", "layouts"), [("generated_road", 2), ("generated_track", 1)])
def test_a_fresh_layout_is_drawn_or_said_not_to_be(port, scene, layouts, caplog):
    caplog.set_level(logging.INFO, "hairpin")
    fresh = {"checkpoint": {"every_steps": 3, "fresh_layout": True}}
    config = load_config("donkey", {"env.id": address(port, scene), **SHORT, **fresh})
    with contextlib.closing(make_training_environment(config, (), 1)) as env:
        env.reset()
        steps = [(env.step([[0, 1]]).truncated[0], env.scenes[0].fingerprint) for _ in range(6)]
        state = env.save_state()
    with contextlib.closing(make_training_environment(config, (), 1)) as resumed:
        assert resumed.load_state(state | {"steps": state["steps"] - 1}).first[0]
        assert resumed.scenes[0].fingerprint == steps[-1][1]
    cuts, fingerprints = zip(*steps, strict=True)
    assert (cuts, len(set(fingerprints))) == ((False,) * 3 + (True, False, False), layouts)
    assert ("is one fixed track" in caplog.text) == (layouts == 1)
    assert fingerprints[-1] in caplog.text


def test_a_saved_track_is_the_simulators_own(rig, tmp_path, capsys):
    served = rig.circle(4.0, width=1.0, verge=0.2).replace(name="my track")
    file = tmp_path / "track.csv"
    with make_server(maps=[served], lockstep=True).in_thread() as port:
        flags = ["--save", str(file), "--json"]
        assert main(["maps", address(port, "my%20track"), *flags]) == 0
    (described,) = json.loads(capsys.readouterr().out)["scenes"]
    (saved,) = load_scenes(file, ReaderSettings(scale=1))
    assert described["fingerprint"] == saved.fingerprint == served.fingerprint
    assert np.array_equal(saved.lanes[0].left_width, served.lanes[0].left_width)
    assert main(["maps", str(file), "--save", str(file)]) == 2


@pytest.fixture
def narrow(rig):
    """The port of a simulator whose `waveshare` and `lane` are a road of 0.5 m."""
    road = rig.circle(4.0, width=0.5, verge=1.0)
    maps = [road.replace(name=name) for name in ("waveshare", "lane")]
    with make_server(maps=maps, lockstep=True).in_thread() as port:
        yield port


@pytest.mark.parametrize(
    ("is_unity", "scene", "given", "sides"),
    [
        (False, "lane", None, (0.25, 0.25)),
        (False, "waveshare", None, (0.25, 0.25)),
        (False, "lane", 0.8, (0.4, 0.4)),
        (True, "lane", [0.3, 0.2], (0.3, 0.2)),
        (True, "generated_track", None, (0.875, 0.375)),
        (True, "generated_road", None, (0.875, 0.375)),
        (True, "lane", None, None),
        (True, "waveshare", None, None),  # which is not the track that is known by that name
    ],
)
def test_the_road_has_its_true_width_or_is_said_to_be_a_guess(
    narrow, meddle, is_unity, scene, given, sides
):
    port = meddle(narrow, down=as_unity).port if is_unity else narrow
    with opened(address(port, scene), SHORT | {"remote.road_width": given}) as env:
        lane = env.scenes[0].lanes[0]
        assert ["--remote.road_width" in gap for gap in env.gaps] == [True] * (not sides)
    if sides:
        assert {*zip(lane.left_width, lane.right_width, strict=True)} == {sides}


def test_a_guessed_width_is_not_saved(narrow, meddle, tmp_path, capsys):
    file, env = tmp_path / "lane.csv", address(meddle(narrow, down=as_unity).port, "lane")
    assert main(["maps", env, "--save", str(file)]) == 2
    assert ("--remote.road_width" in capsys.readouterr().err, file.exists()) == (True, False)
    assert main(["maps", env, "--save", str(file), "--remote.road_width", "[0.3, 0.2]"]) == 0
    assert set(load_scenes(file, ReaderSettings(scale=1))[0].lanes[0].right_width) == {0.2}


@pytest.mark.parametrize(("width", "outcome"), [(None, "inconclusive"), (0.5, "pass")])
def test_no_pass_rests_on_a_guessed_width(narrow, meddle, width, outcome):
    options = {"env": address(meddle(narrow, down=as_unity).port, "lane"), "episodes": 2}
    options |= {"overrides": SHORT | {"remote.road_width": width}, "require": "success>=0.1"}
    verdict = hairpin.evaluate("builtin:pure-pursuit", **options).summary()["verdict"]
    assert (verdict["outcome"], verdict["requirements"][0]["outcome"]) == (outcome, "pass")
    assert any("--remote.road_width" in gap for gap in verdict["gaps"]) == (width is None)


def test_a_checkpoint_brings_no_width_to_another_track_and_ends_no_drive(port):
    remote = {"env.id": address(port), "remote": {"road_width": 3.0, "take_over": True}}
    policy = hairpin.load_policy("builtin:random")
    policy.setup = load_config("donkey", remote).model_dump(mode="json")
    for scene, width in ("generated_track", 3.0), ("waveshare", None):
        config = Request.of(load_suite("unseen"), env=address(port, scene)).config_for(policy)
        assert (config.remote.road_width, config.remote.take_over) == (width, False)
