"""What a client is told of its car after each tick."""

import math

from hairpin.integrations.donkey.protocol import NO_HIT, Message, cte_of, mirrored, reply, yaw_of
from hairpin.integrations.donkey.sensors import ORIGIN_HEIGHT, CameraSetup, WireCamera, WireLidar
from hairpin.integrations.donkey.world import Car, World

_WHEEL_CIRCUMFERENCE = 2 * math.pi * 0.04
_WHEELS = ("front_left", "front_right", "rear_left", "rear_right")


class Telemetry:
    """One car's sensors."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._cameras = {"cam_config": WireCamera(world, CameraSetup(world.settings.camera))}
        self._lidar: WireLidar | None = None

    def configure(self, message: Message) -> None:
        """Obey `cam_config`, `cam_config_b` or `lidar_config`, wholly or not at all."""
        if (kind := message["msg_type"]) == "lidar_config":
            self._lidar = WireLidar(self.world, message)
            return
        camera = self._cameras.get(kind)
        setup = camera.setup if camera else CameraSetup(self.world.settings.camera)
        self._cameras[kind] = WireCamera(self.world, setup.changed_by(message))

    def move_to(self, world: World) -> None:
        self.world = world
        self._cameras = {kind: WireCamera(world, x.setup) for kind, x in self._cameras.items()}
        self._lidar = self._lidar and WireLidar(world, self._lidar.config)

    def report(self, car: Car) -> bytes:
        """Any crossings of the start line, and then a frame. Each event is reported once."""
        fields = _motion(car) | {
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


def _motion(car: Car) -> Message:
    x, y, heading = car.pose
    return {
        "steering_angle": mirrored(car.steering),
        "throttle": car.throttle,
        "speed": abs(car.velocity),
        "cte": cte_of(car.offset),
        **{"pos_x": x, "pos_y": ORIGIN_HEIGHT, "pos_z": y},
        **{"pitch": 0.0, "yaw": yaw_of(heading), "roll": 0.0},
        **{"gyro_x": 0.0, "gyro_y": mirrored(car.yaw_rate), "gyro_z": 0.0},
        **_right_up_forward("vel", car.velocity),
        **_right_up_forward("accel", car.acceleration),
        **{f"{wheel}_odom": car.rolled / _WHEEL_CIRCUMFERENCE for wheel in _WHEELS},
    }


def _right_up_forward(name: str, vector: complex) -> Message:
    return {f"{name}_x": mirrored(vector.imag), f"{name}_y": 0.0, f"{name}_z": vector.real}
