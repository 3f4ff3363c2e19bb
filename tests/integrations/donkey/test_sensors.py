import math

import numpy as np
import pytest


@pytest.fixture
def wire(serve, rig):
    """A car at the start of a straight along +x, with walls 8 world units to each side."""
    return serve(maps=[rig.straight(40, width=1.5, verge=0.25)])().load("test")


def ranges(wire, **config):
    wire.send("lidar_config", **config)
    return {(point["rx"], point["ry"]): point["d"] for point in wire.step()["lidar"]}


def yellow_columns(pixels, row):
    red, green, blue = pixels[row].T
    return np.flatnonzero((red - blue > 70) & (green - blue > 50))


def test_frames_are_jpeg_until_another_format_is_asked_for(wire):
    picture = wire.picture()
    assert (picture.format, picture.size, picture.mode) == ("JPEG", (160, 120), "RGB")
    wire.send("cam_config", img_enc="PNG")
    exact = wire.pixels()
    assert 0 < np.abs(exact - np.asarray(picture)).mean() < 6
    zeros = dict.fromkeys(["fov", "img_w", "img_d", "img_enc", "offset_x", "rot_x"], 0)
    wire.send("cam_config", img_h=50, **zeros)
    assert wire.picture().format == "PNG"
    assert np.array_equal(wire.pixels(), exact)
    wire.send("cam_config", img_enc="TGA", img_d=1)
    assert wire.picture().format == "TGA"
    assert np.abs(wire.pixels() - (exact @ [0.2126, 0.7152, 0.0722])[..., None]).max() <= 1


def test_the_second_camera_has_its_own_settings_and_both_names(wire):
    assert "imageb" not in wire.step()
    wire.send("cam_config_b", img_w=64, img_h=48)
    sizes = [wire.picture(key).size for key in ("image", "imageb", "image_b")]
    assert sizes == [(160, 120), (64, 48), (64, 48)]


def test_mounting_and_field_of_view_follow_the_pinhole_model(serve):
    """Looking straight down from 8 units, at the yellow line 2 units left of the path."""
    wire = serve()().load("generated_track")
    wire.teleport(49.69, 58)

    def line(**config):
        wire.send("cam_config", img_enc="PNG", img_w=200, img_h=100, offset_y=7.44, **config)
        return wire.pixels()

    assert yellow_columns(line(rot_x=90, fov=90), 50).mean() == pytest.approx(99.5 - 12.5, abs=1)
    focal = 50 / math.tan(math.radians(30))
    moved = yellow_columns(line(fov=60, offset_x=1), 50).mean()
    assert moved == pytest.approx(99.5 - focal * 3 / 8, abs=1)
    for turn, side in ({"rot_y": 90}, -1), ({"rot_z": 90}, 1):  # the line lies across the frame
        rows = yellow_columns(line(rot_x=90, **turn).transpose(1, 0, 2), 100)
        assert rows.mean() == pytest.approx(49.5 - side * focal * 2 / 8, abs=1)
    bulging = yellow_columns(line(rot_x=90, fish_eye_x=1), 50).mean()
    assert bulging < 99.5 - focal * 2 / 8 - 5


def test_lidar_gives_world_units_clockwise_and_only_hits(wire):
    wire.teleport(40, -2, yaw=90)
    seen = ranges(wire, degPerSweepInc=30, maxRange=15)
    assert seen == pytest.approx(
        {(30, 0): 12, (60, 0): 6.93, (90, 0): 6, (120, 0): 6.93, (150, 0): 12}
        | {(240, 0): 11.55, (270, 0): 10, (300, 0): 11.55},
        abs=0.02,
    )
    assert ranges(wire, offset_x=1)[90, 0] == pytest.approx(5, abs=0.02)
    assert max(ranges(wire, degPerSweepInc=7, maxRange=100))[0] == 350


def test_tilted_sweeps_meet_the_road_or_pass_over_walls(wire):
    wire.teleport(40, 0, yaw=90)
    sweeps = {"degAngDown": 30, "degAngDelta": -35, "numSweepsLevels": 3}
    seen = ranges(wire, degPerSweepInc=90, offset_y=0.44, **sweeps)
    road = {(bearing, 0): 2 for bearing in (0, 90, 180, 270)}
    assert seen == pytest.approx(road | {(90, -35): 8.03, (270, -35): 8.03}, abs=0.02)


@pytest.mark.parametrize(
    "fields",
    [{"img_w": 10**6, "img_h": 20}, {"fov": "nan"}, {"offset_y": -3}, {"rot_x": -80}, {"fov": -5}],
)
def test_a_bad_camera_config_changes_nothing(wire, fields, caplog):
    before = wire.step()["image"]
    wire.send("cam_config", img_enc="PNG", **fields)
    assert wire.step()["image"] == before
    assert next(iter(fields)) in caplog.text


@pytest.mark.parametrize("fields", [{"degPerSweepInc": 0}, {"numSweepsLevels": 1000}])
def test_a_lidar_beyond_the_limits_stays_off(wire, fields):
    wire.send("lidar_config", **fields)
    assert "lidar" not in wire.step()
