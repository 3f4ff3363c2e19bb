"""Pace, limits and unruly clients."""

import contextlib
import json
import socket
import struct
import time

import pytest

CONTROL = b'{"msg_type": "control", "steering": "0", "throttle": "0.5", "brake": "0.0"}'


def test_lockstep_gives_one_tick_for_each_control_however_they_arrive(serve):
    wire = serve()().load("waveshare")
    wire.socket.sendall(CONTROL * 3 + b"\n" + CONTROL[:20])
    assert [wire.read("telemetry")["time"] for _ in range(3)] == pytest.approx([0.05, 0.1, 0.15])
    for byte in CONTROL[20:]:
        wire.socket.sendall(bytes([byte]))
    assert wire.read("telemetry")["time"] == pytest.approx(0.2)
    time.sleep(0.12)
    wire.sync()


def test_real_time_needs_no_controls_and_keeps_below_its_scale(serve):
    connect = serve(lockstep=False, time_scale=5)
    began = time.monotonic()
    wire = connect().load("generated_track")
    assert wire.read("telemetry")["speed"] == 0
    wire.socket.sendall(CONTROL)
    frames = [wire.read("telemetry")]
    while frames[-1]["speed"] < 1.5:
        frames.append(wire.read("telemetry"))
    assert frames[-1]["time"] == pytest.approx(0.05 * (len(frames) + 1))
    assert frames[-1]["time"] <= 5 * (time.monotonic() - began + 0.25)


def test_step_mode_gives_one_client_lockstep(serve):
    connect = serve(lockstep=False, time_scale=5)
    stepped = connect()
    stepped.send("step_mode", step_mode="synchronous", time_step=0.05)
    stepped.load("generated_track")
    free = connect().join()
    while free.read("telemetry")["time"] < 0.3:
        pass
    assert stepped.step()["time"] == pytest.approx(0.05)


def test_bad_messages_are_skipped_and_a_bad_control_is_still_answered(serve, caplog):
    wire = serve()().load("waveshare")
    wire.step(0.25, 0.5)
    wire.socket.sendall(b'{"msg_type":"control","steering":NaN,"throttle":1,"brake":0}')
    for frame in wire.read("telemetry"), wire.step(1, "inf"), wire.step(1, 1, "x"):
        assert (frame["steering_angle"], frame["throttle"]) == (0.25, 0.5)
    wire.send("set_position", pos_x=1e30, pos_y=0, pos_z=0)
    wire.socket.sendall(b'\xff\x00 [1] {"a": 1} {"msg_type": "fly"}{"msg_type": "contr')
    frame = wire.step("0,5")
    assert (frame["steering_angle"], abs(frame["pos_x"]) < 1) == (0.5, True)
    assert "steering is not a finite number" in caplog.text
    assert caplog.text.count("Ignored from") == 5


def test_an_oversized_message_or_a_broken_socket_costs_only_that_car(serve, caplog):
    connect = serve()
    good, large, broken = connect().load("waveshare"), connect().join(), connect().join()
    with contextlib.suppress(ConnectionError):
        large.socket.sendall(b'{"msg_type": "car_config", "car_name": "' + b"x" * 100_000)
    large.wait_until_closed()
    assert "longer than the limit of 16384 bytes" in caplog.text
    broken.socket.sendall(CONTROL * 50 + CONTROL[:30])
    broken.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    broken.close()
    assert good.step(throttle=1, times=5)["speed"] > 0
    good.close()
    connect().read("scene_selection_ready")


@pytest.mark.parametrize("lockstep", [True, False])
def test_a_client_that_never_reads_holds_up_nobody_and_is_dropped(serve, lockstep, caplog):
    connect = serve(lockstep=lockstep, time_scale=5, patience=0.3)
    good = connect()
    good.send("step_mode", step_mode="synchronous")
    good.load("waveshare")
    deaf = connect()
    deaf.send("cam_config", img_w=512, img_h=512, img_enc="TGA")
    deaf.socket.sendall(CONTROL * 100)
    deadline, steps = time.monotonic() + 60, 0
    while "has not read for 0.3 s" not in caplog.text:
        steps += 1
        assert good.step()["time"] == pytest.approx(0.05 * steps)
        assert time.monotonic() < deadline
        time.sleep(0.02)
    deaf.wait_until_closed()


def test_clients_beyond_the_limit_are_turned_away(serve):
    connect = serve(max_clients=2)
    first, second = connect().load("waveshare"), connect().join()
    assert connect().lines.readline() == b""
    second.close()
    first.step(times=10)
    connect().join()


def test_quit_app_ends_the_server(serve):
    connect = serve()
    first, second = connect().load("waveshare"), connect().join()
    first.send("quit_app")
    assert second.lines.readline() == b""


MOUNTING = {"offset_x": 0.1, "offset_y": 1, "offset_z": 0.5, "rot_x": 20}
CAMERA = {"img_w": 32, "img_h": 24, "img_d": 3, "img_enc": "JPG", "fov": 60, **MOUNTING}
CAMERA |= {"rot_y": 1, "rot_z": 1, "fish_eye_x": 0.5, "fish_eye_y": 0.5}
LIDAR = {"degPerSweepInc": 45, "degAngDown": 1, "degAngDelta": -1, "numSweepsLevels": 2}
REQUESTS = [
    {"msg_type": "control", "steering": 0.1, "throttle": 1, "brake": 0},
    {"msg_type": "set_position", "pos_x": 1, "pos_z": 9, "Qx": 0, "Qy": 0.6, "Qz": 0, "Qw": 0.8},
    {"msg_type": "node_position", "index": 3},
    {"msg_type": "cam_config", **CAMERA},
    {"msg_type": "cam_config_b", **CAMERA},
    {"msg_type": "lidar_config", "maxRange": 50, **LIDAR, **MOUNTING},
    {"msg_type": "load_scene", "scene_name": "generated_road"},
    {"msg_type": "reset_car"},
]
NEW_ROAD = {"msg_type": "regen_road", "rand_seed": 1, "road_style": 0, "turn_increment": 1}


@pytest.mark.parametrize(("requests", "count"), [(REQUESTS, 120), ([NEW_ROAD], 5)])
def test_mutated_messages_are_obeyed_or_ignored(serve, mutator, caplog, requests, count):
    connect = serve()
    bystander, wire = connect().load("generated_road"), connect().join()
    bystander.send("cam_config", img_w=16, img_h=16)
    for turn in range(count):
        message = mutator.pick(requests)
        damaged = mutator.bytes(json.dumps(message).encode())
        wire.socket.sendall(json.dumps(mutator.json(message)).encode() if turn % 4 else damaged)
        wire.socket.sendall(CONTROL)
        wire.send("get_protocol_version")
        while b"protocol_version" not in (line := wire.lines.readline()):
            assert None not in json.loads(line).values(), "NaN and infinity are sent as null"
        assert bystander.step()["time"] == pytest.approx(0.05 * (turn + 1))
    assert all(each.message.startswith("Ignored") for each in caplog.records if each.levelno > 20)


def test_a_deeply_nested_value_is_only_ignored(serve, caplog):
    wire = serve()()
    wire.read("scene_selection_ready")
    wire.socket.sendall(b'{"msg_type":"load_scene","scene_name":%b%b}' % (b"[" * 999, b"]" * 999))
    wire.sync()
    assert "scene_name is not text" in caplog.text
