"""One car in one Donkey simulator, in Hairpin's units and frame."""

import base64
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image

from hairpin.arrays import Pixels
from hairpin.config.env import Address, RemoteSettings
from hairpin.config.sim.sensors import CameraSettings
from hairpin.integrations.donkey import protocol
from hairpin.integrations.donkey.connection import (
    BRAKE,
    LinkError,
    OccupiedError,
    enter_scene,
    is_alone,
)
from hairpin.integrations.donkey.protocol import (
    NO_HIT,
    Message,
    ProtocolError,
    decode_image,
    measure,
    number,
    number_within,
    request,
    text,
)
from hairpin.integrations.donkey.sensors import ORIGIN_HEIGHT
from hairpin.integrations.donkey.tracks import MOST_NODES, fetch_nodes, scene_from
from hairpin.integrations.donkey.world import Pose
from hairpin.maps.generators.donkey import UNITS_PER_METRE
from hairpin.sim.state import HIT_BARRIER, HIT_NAMES, HIT_NOTHING

logger = logging.getLogger("hairpin")

_THERE, _ALIGNED, _AT_REST = 0.1, 0.1, 0.05  # metres, radians, and metres a second
_FRAMES_TO_ARRIVE, _FRAMES_TO_REBUILD = 20, 3
_NEAR_ORIGIN, _HIGHEST_DIVIDED = 0.5, 0.2  # metres from it, and the car's pos_y
_CONFIG_SECONDS = 0.1  # old builds lose a message that follows another too closely


class Tick(NamedTuple):
    x: float
    y: float
    heading: float
    speed: float
    hit: int
    was_braked: bool


class RemoteCar:
    """Each method raises LinkError when the simulator fails it."""

    def __init__(self, address: Address, settings: RemoteSettings) -> None:
        self.address, self._settings = address, settings
        self._connection, self.scene_names = enter_scene(address, settings)
        self._scale, self.can_teleport = 1.0, True
        self._camera: CameraSettings | None = None
        self._frame: Message = {}
        self.now = Tick(0.0, 0.0, 0.0, 0.0, HIT_NOTHING, False)
        try:
            self._fetch_track()
            with self._blaming_simulator():
                self._scale = self._metres_a_unit()
                self._height = measure(self._frame, "pos_y") * self._scale
            self._idle()
            self._spawn, self._at_start = self.now[:3], self._frame
        except BaseException:
            self.close()
            raise

    def control(self, steering: float, throttle: float, brake: float) -> None:
        self._connection.control(protocol.control(steering, throttle, brake))

    def ticks(self) -> list[Tick]:
        """Take those since the last call, of which at least one came after the last control."""
        ticks = []
        with self._blaming_simulator():
            for frame, was_braked in self._connection.frames():
                self._frame, self.now = frame, self._tick(frame, was_braked)
                ticks.append(self.now)
        return ticks

    def picture(self) -> Pixels:
        """Return [height, width, 3] the frame of the last tick."""
        with self._blaming_simulator():
            if (image := self._image()) is None:
                raise ProtocolError("an image has another size than sim.camera asks for")
            return np.asarray(image)

    def reset(self, pose: Pose | None) -> None:
        """Stand the car at `pose`, or else at its start. The simulator acknowledges neither."""
        deadline = time.monotonic() + self._settings.timeout_seconds
        self._idle()
        self._confirm_track()
        while not self._stands_at(self._spawn):
            if time.monotonic() > deadline:
                raise LinkError(self.address, "does not put the car back", "that the start is free")
            self._connection.send(request("reset_car"))
            self._await_arrival(self._spawn)
        if pose is not None and self.can_teleport:
            self._teleport(pose)

    def lay_out(self, seed: int) -> None:
        message = request("regen_road", road_style=0, rand_seed=seed, turn_increment=0.0)
        is_just_loaded = self._frame is self._at_start
        self._idle()
        if not (is_just_loaded or self._settings.take_over):
            self._require_alone()
        self._connection.send(message)
        for _ in range(_FRAMES_TO_REBUILD):
            self._idle()
        self._fetch_track()

    def fit_camera(self, camera: CameraSettings) -> None:
        if camera == self._camera:
            return
        self._camera, deadline = camera, time.monotonic() + self._settings.timeout_seconds
        self._connection.send(_camera_config(camera))
        time.sleep(_CONFIG_SECONDS)
        self._idle()
        with self._blaming_simulator():
            while self._image() is None and time.monotonic() < deadline:
                self._idle()

    def close(self) -> None:
        self._connection.close()

    def _idle(self) -> None:
        self._connection.control(BRAKE)
        self.ticks()

    def _require_alone(self) -> None:
        """A new road would put every client's car back on the grid."""
        if not is_alone(self._connection, self._at_start, self._frame):
            raise OccupiedError(self.address)

    def _stands_at(self, pose: Pose) -> bool:
        askew = abs(math.remainder(self.now.heading - pose[2], math.tau))
        is_there = math.dist(self.now[:2], pose[:2]) < _THERE and askew < _ALIGNED
        return is_there and abs(self.now.speed) < _AT_REST

    def _await_arrival(self, pose: Pose) -> bool:
        for _ in range(_FRAMES_TO_ARRIVE):
            self._idle()
            if self._stands_at(pose):
                return True
        return False

    def _teleport(self, pose: Pose) -> None:
        nearest = np.linalg.norm(self._nodes[:, :2] - pose[:2], axis=1).argmin()
        height = self._height + float(self._nodes[nearest, 2] - self._nodes[0, 2])
        fields = protocol.pose_fields(*pose) | {"pos_y": height * UNITS_PER_METRE}
        self._connection.send(request("set_position", **fields))
        self._confirm_track()  # whose answer also says that the message has been read
        if not self._await_arrival(pose) and self._stands_at(self._spawn):
            self.can_teleport = False
            logger.warning("%s ignores set_position, so all episodes start alike.", self.address)

    def _fetch_track(self) -> None:
        self._idle()
        with self._blaming_simulator():
            count = int(number_within(self._frame, "totalNodes", 2, MOST_NODES))
            self._nodes = fetch_nodes(self._connection, range(count))
        self.scene = scene_from(self.address, self._nodes, self._settings.road_width)

    def _confirm_track(self) -> None:
        """Any client can change the road for all."""
        middle = len(self._nodes) // 2
        with self._blaming_simulator():
            if number(self._frame, "totalNodes") == len(self._nodes):
                (node,) = fetch_nodes(self._connection, range(middle, middle + 1))
                if np.array_equal(node, self._nodes[middle]):
                    return
        raise LinkError(self.address, "has changed its track", "that no other client is using it")

    def _metres_a_unit(self) -> float:
        """Find the unit of positions and speeds: metres in recent builds, or world units."""
        start, scales = self._nodes[0, :2], (1.0, 1 / UNITS_PER_METRE)
        if np.linalg.norm(start) < _NEAR_ORIGIN:
            return scales[number(self._frame, "pos_y") > _HIGHEST_DIVIDED]
        return min(scales, key=lambda scale: math.dist(np.multiply(self.now[:2], scale), start))

    def _tick(self, frame: Message, was_braked: bool) -> Tick:
        x, y, speed = (measure(frame, key) * self._scale for key in ("pos_x", "pos_z", "speed"))
        heading = protocol.heading_of(number(frame, "yaw"))
        # The speed has no sign, and builds differ on the frame of the velocity.
        ahead = (x - self.now.x) * math.cos(heading) + (y - self.now.y) * math.sin(heading)
        name = text(frame, "hit", NO_HIT)
        hit = HIT_NAMES.index(name) if name in HIT_NAMES else HIT_BARRIER
        hit = HIT_NOTHING if name == NO_HIT else hit
        return Tick(x, y, heading, -speed if ahead < 0 else speed, hit, was_braked)

    def _image(self) -> Image.Image | None:
        """Return None if it has another size, as the first after a change may."""
        assert self._camera is not None
        try:
            image = decode_image(base64.b64decode(self._frame["image"]))
        except (KeyError, TypeError, ValueError):
            image = None
        if image is None:
            raise ProtocolError("an image is missing or damaged")
        return image if image.size == (self._camera.width, self._camera.height) else None

    @contextmanager
    def _blaming_simulator(self) -> Iterator[None]:
        try:
            yield
        except ProtocolError as error:
            check = "that it is a recent build, with extended telemetry on"
            raise LinkError(self.address, f"makes no sense: {error}", check) from error


def _camera_config(camera: CameraSettings) -> bytes:
    """Unity needs every field, and takes rotations that are all zero for no change."""
    upwards = 2 * math.atan(math.tan(camera.field_of_view / 2) * camera.height / camera.width)
    right, up = protocol.mirror(camera.mount_y), camera.mount_z - ORIGIN_HEIGHT
    mount = zip("xyz", (right, up, camera.mount_x), strict=True)
    return request(
        "cam_config",
        **{"img_w": camera.width, "img_h": camera.height, "img_d": 3, "img_enc": "JPG"},
        **{"fov": math.degrees(upwards), "fish_eye_x": 0.0, "fish_eye_y": 0.0},
        **{f"offset_{axis}": metres * UNITS_PER_METRE for axis, metres in mount},
        rot_x=math.degrees(camera.pitch) or 1e-6,
        rot_y=protocol.mirror(math.degrees(camera.yaw)),
        rot_z=0.0,
    )
