"""Hairpin's camera and lidar, set up by the Donkey simulator's messages and read in its formats."""

import base64
import io
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from hairpin.arrays import Ints
from hairpin.config.sim.sensors import CameraSettings, LidarSettings
from hairpin.integrations.donkey.protocol import (
    NO_HIT,
    Message,
    ProtocolError,
    cte_of,
    mirror,
    number,
    number_within,
    reply,
    text,
    yaw_of,
)
from hairpin.integrations.donkey.world import Car, World
from hairpin.maps.generators.donkey import UNITS_PER_METRE
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.sensors.lidar import Lidar

ORIGIN_HEIGHT = 0.07  # metres from the road up to the point from which mountings are measured
MOST_RAYS = 8192

_FORMATS = {"PNG": "PNG", "TGA": "TGA"}  # anything else of three letters means JPEG
_OPTIONS = {"JPEG": {"quality": 75}, "PNG": {"compress_level": 1}, "TGA": {}}
_GREY = (0.2126, 0.7152, 0.0722, 0.0)
_FISH_EYE = 0.16  # share of the frame by which full strength moves the middle of its edge
_LONGEST_RANGE = 500.0  # world units
_OBSTACLE_HEIGHT = 0.5  # metres; the scene does not say
_WHEEL_CIRCUMFERENCE = 2 * math.pi * 0.04
_WHEELS = ("front_left", "front_right", "rear_left", "rear_right")


def _read_mounting(message: Message) -> tuple[float, float, float]:
    """Read the metres ahead of the car's origin, to its left and above it."""
    right, up, ahead = (
        number_within(message, f"offset_{axis}", -500, 500, 0) / UNITS_PER_METRE for axis in "xyz"
    )
    if up <= -ORIGIN_HEIGHT:
        raise ProtocolError("offset_y puts the sensor under the road")
    return ahead, -right, up


def _read_angle(message: Message, key: str) -> float:
    return math.radians(math.remainder(number(message, key, 0), 360))


@dataclass(frozen=True)
class CameraSetup:
    lens: CameraSettings
    encoding: str = "JPEG"
    grey: bool = False
    roll: float = 0.0  # radians, anticlockwise for someone behind the camera
    fish_eye: tuple[float, float] = (0.0, 0.0)

    def apply(self, message: Message) -> Self:
        """In `cam_config`, zero means no change."""
        setup = replace(self, lens=self.lens.model_copy(update=_read_optics(self.lens, message)))
        ahead, left, up = _read_mounting(message)
        if ahead or left or up:
            mount = {"mount_x": ahead, "mount_y": left, "mount_z": ORIGIN_HEIGHT + up}
            setup = replace(setup, lens=setup.lens.model_copy(update=mount))
        down, right, roll = (_read_angle(message, f"rot_{axis}") for axis in "xyz")
        if not -1 <= down <= math.pi / 2:
            raise ProtocolError("rot_x should be from -57 to 90")
        if down or right or roll:
            lens = setup.lens.model_copy(update={"pitch": down, "yaw": -right})
            setup = replace(setup, lens=lens, roll=roll)
        if len(encoding := text(message, "img_enc")) == 3:
            setup = replace(setup, encoding=_FORMATS.get(encoding, "JPEG"))
        if depth := number(message, "img_d", 0):
            setup = replace(setup, grey=depth == 1)
        across, upwards = (number_within(message, f"fish_eye_{axis}", 0, 1, 0) for axis in "xy")
        return replace(setup, fish_eye=(across, upwards)) if across or upwards else setup


def _read_optics(lens: CameraSettings, message: Message) -> dict[str, float]:
    """Unity's field of view is the vertical one, and stays when the frame changes shape."""
    width, height = (int(number_within(message, key, 16, 512, 0)) for key in ("img_w", "img_h"))
    if not (width and height):
        width, height = lens.width, lens.height
    degrees = number_within(message, "fov", 1, 179, 0)
    reach = math.tan(math.radians(degrees) / 2)
    reach = reach or math.tan(lens.field_of_view / 2) * lens.height / lens.width
    sideways = min(max(2 * math.atan(reach * width / height), 0.1), 3.0)
    return {"width": width, "height": height, "field_of_view": sideways}


class WireCamera:
    def __init__(self, world: World, setup: CameraSetup) -> None:
        self.world, self.setup = world, setup
        self._camera = Camera(world.task, setup.lens)
        self._sources = _warp(setup) if setup.roll or any(setup.fish_eye) else None

    def read(self, car: Car) -> str:
        """Return an image file, in Base64."""
        self.world.look_from(car)
        (frame,) = self._camera.render()
        if self._sources is not None:
            frame = frame.reshape(-1, 3).take(self._sources, axis=0)
        image, file = Image.fromarray(frame), io.BytesIO()
        if self.setup.grey:
            image = image.convert("L", _GREY).convert("RGB")
        image.save(file, self.setup.encoding, **_OPTIONS[self.setup.encoding])
        return base64.b64encode(file.getbuffer()).decode()


def _warp(setup: CameraSetup) -> Ints:
    """Say [height, width] which pixel of the plain frame each shows. Edges smear outwards."""
    height, width = setup.lens.height, setup.lens.width
    down, right = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    across, upwards = (2 * _FISH_EYE * strength for strength in setup.fish_eye)
    columns = right * (1 - across * (1 - down**2)) * (width - 1) / 2
    rows = down * (1 - upwards * (1 - right**2)) * (height - 1) / 2
    turned = (columns + 1j * rows) * np.exp(-1j * setup.roll)
    columns = np.rint(turned.real + (width - 1) / 2).clip(0, width - 1)
    rows = np.rint(turned.imag + (height - 1) / 2).clip(0, height - 1)
    return np.asarray(rows * width + columns, np.intp)


class WireLidar:
    """Tilted sweeps are worked out from the level one, the road and one height for all things."""

    def __init__(self, world: World, config: Message) -> None:
        self.world, self.config = world, config
        step = number_within(config, "degPerSweepInc", 0.1, 360, 2)
        sweeps = int(number_within(config, "numSweepsLevels", 1, MOST_RAYS, 1))
        rays = int(360 / step)
        if rays * sweeps > MOST_RAYS:
            raise ProtocolError(f"{rays * sweeps} rays are more than the limit of {MOST_RAYS}")
        self._range = number_within(config, "maxRange", 0, _LONGEST_RANGE, 50)
        self._ahead, self._left, up = _read_mounting(config)
        self._height = ORIGIN_HEIGHT + up
        self._bearings = np.arange(rays) * step
        self._levels = np.arange(sweeps) * number_within(config, "degAngDelta", -180, 180, -1)
        clockwise = np.radians(self._bearings)
        self._tilts = np.radians(self._levels)[:, None] + _read_angle(config, "degAngDown")
        self._tilts = self._tilts + _read_angle(config, "rot_x") * np.cos(clockwise)
        longest = LidarSettings(rays=rays, range=_LONGEST_RANGE / UNITS_PER_METRE)
        self._lidar = Lidar(world.task, longest)
        self._lidar.directions = np.array([np.cos(clockwise), -np.sin(clockwise)], np.float32)

    def read(self, car: Car) -> list[dict[str, float]]:
        """List the rays that hit something."""
        self.world.look_from(car, self._ahead, self._left)
        shares = np.empty((1, 1, len(self._bearings)), np.float32)
        self._lidar.observe(slice(None), np.ones((1, 1), bool), {"lidar": shares})
        level = np.where(shares[0] < 0.999, shares[0] * self._lidar.range, 1e9)
        fall, run = np.sin(self._tilts), np.abs(np.cos(self._tilts)) + 1e-9
        to_road, to_thing = self._height / np.maximum(fall, 1e-9), level / run
        to_thing[self._height - to_thing * fall > _OBSTACLE_HEIGHT] = np.inf
        ranges = np.minimum(to_road, to_thing) * UNITS_PER_METRE
        sweeps, rays = np.nonzero(ranges <= self._range)
        found = ranges[sweeps, rays].round(2), self._bearings[rays], self._levels[sweeps]
        return [{"d": d, "rx": rx, "ry": ry} for d, rx, ry in np.transpose(found).tolist()]


class Telemetry:
    """Adds a car to a world, and says what its client is told after each tick."""

    def __init__(self, world: World) -> None:
        self.world, self.car = world, world.add_car()
        self._cameras = {"cam_config": WireCamera(world, CameraSetup(world.settings.camera))}
        self._lidar: WireLidar | None = None

    def configure(self, message: Message) -> None:
        """Obey `cam_config`, `cam_config_b` or `lidar_config`, wholly or not at all."""
        if (kind := message["msg_type"]) == "lidar_config":
            self._lidar = WireLidar(self.world, message)
            return
        camera = self._cameras.get(kind)
        setup = camera.setup if camera else CameraSetup(self.world.settings.camera)
        self._cameras[kind] = WireCamera(self.world, setup.apply(message))

    def move_to(self, world: World) -> None:
        ticks, self.world, self.car = self.car.ticks, world, world.add_car()
        self.car.ticks = ticks
        self._cameras = {kind: WireCamera(world, x.setup) for kind, x in self._cameras.items()}
        self._lidar = self._lidar and WireLidar(world, self._lidar.config)

    def report(self) -> bytes:
        """Encode any crossings of the start line, and then a frame. Each event is sent once."""
        car = self.car
        fields = _describe_motion(car) | {
            "hit": car.hit or NO_HIT,
            "time": car.ticks * self.world.dt,
            "activeNode": self.world.node_of(car),
            "totalNodes": len(self.world.nodes),
            "cars": self.world.car_count,
            "image": self._cameras["cam_config"].read(car),
        }
        if second := self._cameras.get("cam_config_b"):
            # Unity sends the first of these names, and gym-donkeycar looks for the second.
            fields["imageb"] = fields["image_b"] = second.read(car)
        if self._lidar:
            fields["lidar"] = self._lidar.read(car)
        events = [
            reply("collision_with_starting_line", starting_line_index=0, timeStamp=seconds)
            for seconds in car.crossings
        ]
        car.hit, car.crossings = "", []
        return b"".join([*events, reply("telemetry", **fields)])


def _describe_motion(car: Car) -> Message:
    x, y, heading = car.pose
    return {
        "steering_angle": mirror(car.steering),
        "throttle": car.throttle,
        "speed": abs(car.velocity),
        "cte": cte_of(car.offset),
        **{"pos_x": x, "pos_y": ORIGIN_HEIGHT, "pos_z": y},
        **{"pitch": 0.0, "yaw": yaw_of(heading), "roll": 0.0},
        **{"gyro_x": 0.0, "gyro_y": mirror(car.yaw_rate), "gyro_z": 0.0},
        **_right_up_forward("vel", car.velocity),
        **_right_up_forward("accel", car.acceleration),
        **{f"{wheel}_odom": car.rolled / _WHEEL_CIRCUMFERENCE for wheel in _WHEELS},
    }


def _right_up_forward(name: str, vector: complex) -> Message:
    return {f"{name}_x": mirror(vector.imag), f"{name}_y": 0.0, f"{name}_z": vector.real}
