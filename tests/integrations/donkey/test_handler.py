"""The menu, the scenes and the cars, through real sockets."""

import itertools
import math

import numpy as np
import pytest

import hairpin
from hairpin.errors import InputError
from hairpin.integrations.donkey.server import make_server
from hairpin.maps.generators.donkey import SCENE_NAMES, random_road

START = 49.69, 49.95  # of generated_track, facing +z


def place(frame):
    """In world units."""
    return 8 * frame["pos_x"], 8 * frame["pos_z"]


def test_the_menu_lists_scenes_and_ignores_others(serve, caplog):
    wire = serve()()
    assert wire.read("scene_selection_ready")["loaded"] == "1"
    wire.send("load_scene", scene_name="minimonaco")
    wire.send("get_scene_names")
    assert wire.read("scene_names")["scene_names"] == list(SCENE_NAMES)
    assert "Did you mean 'mini_monaco'?" in caplog.text


def test_a_scene_stays_open_until_its_last_car_leaves(serve):
    connect = serve()
    first = connect().load("waveshare")
    second = connect().join()
    second.send("load_scene", scene_name="mini_monaco")
    first.close()
    assert second.step()["totalNodes"] == 24
    second.close()
    assert connect().load("mini_monaco").step()["totalNodes"] == 248


def test_a_client_overtaken_in_the_menu_gets_a_car_in_the_open_scene(serve):
    connect = serve()
    slow = connect()
    slow.read("scene_selection_ready")
    connect().load("waveshare")
    slow.send("get_scene_names")
    assert slow.join().step()["totalNodes"] == 24


def test_exit_scene_sends_everybody_to_the_menu(serve):
    connect = serve()
    first, second = connect().load("waveshare"), connect().join()
    first.send("exit_scene")
    first.sync()
    second.send("get_scene_names")
    second.read("scene_names")
    first.send("load_scene", scene_name="generated_track")
    assert first.join().step()["totalNodes"] == 108


def test_maps_are_served_by_name(serve, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    for name in ("ring", "waveshare"):
        np.savetxt(tmp_path / f"{name}.csv", 30 * np.c_[np.cos(angles), np.sin(angles)], "%f", ",")
    wire = serve(maps=[tmp_path])()
    wire.read("scene_selection_ready")
    wire.send("get_scene_names")
    assert wire.read("scene_names")["scene_names"] == [*SCENE_NAMES, "ring"]
    wire.send("load_scene", scene_name="waveshare")
    frame = wire.join().step()
    assert (frame["pos_x"], frame["pos_z"]) == pytest.approx((30, 0), abs=0.01)


def test_what_cannot_be_served_is_refused(town, tracks):
    with pytest.raises(InputError, match="road network"):
        make_server(maps=[town])
    with pytest.raises(InputError, match="Two maps are called same"):
        make_server(maps=[track.replace(name="same") for track in tracks])
    with pytest.raises(InputError, match="racing setup"):
        make_server("traffic")


def test_units_signs_and_frames(serve):
    wire = serve()().load("generated_track")
    rest = wire.step()
    assert place(rest) == pytest.approx(START, abs=0.25)
    assert (rest["speed"], rest["hit"], rest["activeNode"], rest["time"]) == (0, "none", 0, 0.05)
    assert math.remainder(rest["yaw"], 360) == pytest.approx(0, abs=3)

    wire.teleport(START[0] + 1.6, START[1] + 5)
    aside = wire.step()
    assert (aside["pos_x"] - START[0] / 8, aside["cte"]) == pytest.approx((0.2, 1.6), abs=0.01)
    assert aside["activeNode"] == 2

    wire.teleport(*START, yaw=90)
    before, after = wire.step(0.5, 0.4, times=12), wire.step(0.5, 0.4)
    assert (after["steering_angle"], after["throttle"]) == (0.5, 0.4)
    assert after["pos_x"] > before["pos_x"]
    assert after["pos_z"] < before["pos_z"]  # facing +x, that is to the right
    assert after["gyro_y"] == pytest.approx(math.radians(after["yaw"] - before["yaw"]) / 0.05)
    assert after["vel_z"] > 10 * after["vel_x"] > 0
    assert after["speed"] == pytest.approx(math.hypot(after["vel_x"], after["vel_z"]))
    assert after["accel_z"] == pytest.approx((after["vel_z"] - before["vel_z"]) / 0.05)
    moved = math.dist(place(before), place(after))
    assert moved / 8 / 0.05 == pytest.approx((before["speed"] + after["speed"]) / 2, rel=0.01)
    turns = after["rear_left_odom"] - before["rear_left_odom"]
    assert turns == pytest.approx(moved / (2 * math.pi * 0.32), rel=0.01)


def test_controls_are_clamped_and_the_car_brakes_and_reverses(serve):
    wire = serve()().load("generated_track")
    frame = wire.step(-7, 1e30, -1, times=5)
    assert (frame["steering_angle"], frame["throttle"]) == (-1, 1)
    assert wire.step(times=5)["speed"] > 0.4
    assert wire.step(brake=1, times=10)["speed"] == 0
    assert 0 < wire.step(throttle=0.5, brake=0.4, times=5)["speed"] < 0.1
    frame = wire.step(throttle=-0.2, times=15)
    assert frame["vel_z"] == pytest.approx(-frame["speed"])
    assert frame["speed"] > 0.2
    assert wire.step(brake=1, times=10)["speed"] == 0


def test_the_car_drives_and_sees_as_it_does_in_process(serve):
    wire = serve()().load("mini_monaco")
    wire.send("cam_config", img_enc="PNG")
    on_line = {"sim.race.start": "line"}
    with hairpin.make_simulator("donkey", "donkey:mini_monaco", 1, overrides=on_line) as sim:
        sim.reset()
        for tick in range(40):
            action = 0.2 * math.sin(tick / 3), 0.5
            sim.step([action])
            frame = wire.step(-action[0], action[1])
            assert (frame["pos_x"], frame["pos_z"]) == pytest.approx(sim.poses()[0, :2], abs=1e-4)
        seen = sim.step([(0, 0)]).obs["camera"][0]
        assert np.abs(wire.pixels() - seen).mean() < 0.1


@pytest.mark.parametrize("scene", ["generated_track", "mini_monaco", "waveshare"])
def test_a_lap_is_timed_from_line_to_line(serve, scene):
    wire = serve()().load(scene)
    frames = [wire.step()]
    while len(wire.crossings) < 2 and len(frames) < 2000:
        change = frames[-1]["cte"] - frames[-2:][0]["cte"]
        throttle = 1.2 - frames[-1]["speed"]
        frames.append(wire.step(-0.9 * frames[-1]["cte"] - 5 * change, throttle))
    start, finish = (crossing["timeStamp"] for crossing in wire.crossings)
    assert 0 < start < 1
    assert frames[-2]["time"] < finish <= frames[-1]["time"]
    assert {frame["hit"] for frame in frames} == {"none"}
    assert {frame["activeNode"] for frame in frames} == set(range(frames[0]["totalNodes"]))
    driven = sum(math.dist(place(a), place(b)) for a, b in itertools.pairwise(frames))
    assert driven / 8 == pytest.approx(hairpin.load_scenes(f"donkey:{scene}")[0].length, rel=0.1)


def test_a_crash_is_reported_once_and_a_reset_undoes_it(serve):
    wire = serve()().load("mini_monaco")
    start = wire.step()
    frames = [wire.step(0.6, 0.5) for _ in range(80)]
    assert [frame["hit"] for frame in frames if frame["hit"] != "none"] == ["barrier"]
    assert 4 < frames[-1]["cte"] < 6
    wire.send("reset_car")
    again = wire.step(brake=1)
    assert again["time"] == pytest.approx(82 * 0.05)
    for key in ("pos_x", "pos_z", "yaw", "speed", "accel_z", "cte", "hit", "image"):
        assert again[key] == start[key]


def test_cars_share_a_grid_and_see_and_hit_each_other(serve):
    connect = serve()
    first = connect().load("generated_track")
    second, third = connect().join(), connect().join()
    assert place(second.step()) == pytest.approx((START[0] - 4.5, START[1]), abs=0.25)
    assert math.dist(place(third.step()), START) == pytest.approx(5, abs=0.25)
    assert "car" in [third.step(throttle=0.3)["hit"] for _ in range(25)]
    assert place(first.step()) == pytest.approx(START, abs=0.25)
    third.send("reset_car")
    with_first = third.pixels()
    first.teleport(0, 0)
    first.sync()
    assert np.abs(third.pixels() - with_first).max() > 50
    second.close()
    assert place(connect().join().step()) == pytest.approx((START[0] - 4.5, START[1]), abs=0.25)


def test_a_car_that_is_reset_onto_another_can_drive_clear(serve):
    connect = serve()
    first, second = connect().load("generated_track"), connect().join()
    first.step(throttle=1, times=12)
    second.teleport(*START)
    second.sync()
    first.send("reset_car")
    frames = [first.step(throttle=1) for _ in range(15)]
    assert {frame["hit"] for frame in frames} == {"none"}
    assert "car" in [first.step(throttle=-1)["hit"] for _ in range(45)]


def test_nodes_can_be_downloaded(serve):
    wire = serve()().load("generated_track")
    wire.send("node_position", index=108)
    node = wire.node(5)
    assert [node[key] for key in ("index", "pos_x", "pos_z", "Qy", "Qw")] == pytest.approx(
        [5, START[0], START[1] + 10, 0, 1]
    )


def test_regen_road_follows_its_seed_and_keeps_the_sensors(serve):
    wire = serve()().load("generated_road")
    wire.send("cam_config", img_w=64, img_h=32)

    def end_after(seed, increment=0, style=0):
        wire.send("regen_road", road_style=style, rand_seed=seed, turn_increment=increment)
        return wire.node(999)["pos_x"] / 8

    wire.step(throttle=1, times=10)
    assert end_after(7) == pytest.approx(random_road(7).lanes[0].centre[-1, 0])
    assert wire.step()["speed"] == 0
    narrow = wire.pixels()
    assert end_after(7, style=1) != end_after(8) != end_after(8, 0.5) == end_after(8)
    end_after(7, 1, style=1)
    assert narrow.shape == (32, 64, 3)
    assert np.abs(wire.pixels() - narrow).mean() > 1


def test_regen_road_leaves_a_fixed_loop_alone(serve):
    wire = serve()().load("generated_track")
    before = wire.node(50)
    wire.send("regen_road", road_style=0, rand_seed=1, turn_increment=1)
    assert wire.node(50) == before
