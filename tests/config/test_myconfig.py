import math

import pytest

from hairpin.config.loading import load_config
from hairpin.errors import InputError

OWNERS = """\
# IMAGE_W = 640
import math, os
open("sprung", "w")
DATA_PATH = os.path.expanduser("C:\\data")  # für später
SIDE = 112
IMAGE_W, IMAGE_H = 2 * SIDE, SIDE
DRIVE_LOOP_HZ = 60
DRIVE_LOOP_HZ /= 2
JOYSTICK_MAX_THROTTLE = 0.6
JOYSTICK_STEERING_SCALE = -0.9
MAX_STEERING_ANGLE: float = math.pi / 8
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_cars_settings_are_read_and_nothing_is_run(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "myconfig.py").write_text(OWNERS, encoding, newline=newline)
    (tmp_path / "mine.toml").write_text('extends = "myconfig.py"\nsim.camera.height = 96')
    sim, race = (config := load_config("myconfig.py")).sim, config.sim.race
    assert (sim.camera.width, sim.camera.height, sim.car.max_steering) == (224, 112, math.pi / 8)
    assert (race.tick_rate, race.throttle_max, race.steer_limit) == (30, 0.6, 0.9)
    assert sim.car.length == load_config("donkey").sim.car.length
    assert load_config("mine.toml").sim.camera.view.frame_height == 96
    assert not (tmp_path / "sprung").exists()


def test_the_file_as_donkeycar_writes_it_is_the_preset(tmp_path):
    (tmp_path / "myconfig.py").write_text("# IMAGE_W = 160\n")
    assert load_config(tmp_path / "myconfig.py") == load_config("donkey")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nIMAGE_W = int(os.getenv('W'))", "line 2: only running the file would tell IMAGE_W"),
        ("IMAGE_H = 120\nif FAST:\n    IMAGE_H = 60", "would tell IMAGE_H"),
        ("from other import DRIVE_LOOP_HZ", "would tell DRIVE_LOOP_HZ"),
        ("IMAGE_W = 9 ** 9 ** 9", "would tell IMAGE_W"),
        ("IMAGE_DEPTH = 1", "in colour"),
        (" IMAGE_W = 160", "not valid Python: unexpected indent"),
        ("DRIVE_LOOP_HZ = 0", "tick_rate"),
    ],
)
def test_what_parsing_cannot_tell_is_refused(tmp_path, text, message):
    (tmp_path / "myconfig.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "myconfig.py")
