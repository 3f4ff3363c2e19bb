"""The actors that Hairpin puts into a CARLA world, and all those that it finds there.

CARLA's y points the other way, and it has degrees.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import carla
import numpy as np

from hairpin.config.env import RemoteSettings
from hairpin.errors import InputError, suggest
from hairpin.maps.scene import AgentKind

_DROP, _WALKER_DROP = 0.3, 1.2  # metres: what would touch the ground is refused as blocked
_CURVE_POINTS = 8  # the physics engine reads no more of a steering curve
_KMH, _LEAST_SHARE = 3.6, 1e-3


class Pose(NamedTuple):
    """It is in the frame of the OpenDRIVE file. `z` is the height of the ground."""

    x: float
    y: float
    z: float
    heading: float


class RoadUser(NamedTuple):
    pose: Pose  # of the middle of its box
    speed: float  # along its heading
    kind: AgentKind
    size: tuple[float, float, float]  # length, width and height


def pose_of(transform: carla.Transform) -> Pose:
    place = transform.location
    heading = math.remainder(-math.radians(transform.rotation.yaw), math.tau)
    return Pose(place.x, -place.y, place.z, heading)


def transform_of(pose: Pose, lift: float) -> carla.Transform:
    place = carla.Location(pose.x, -pose.y, pose.z + lift)
    return carla.Transform(place, carla.Rotation(yaw=-math.degrees(pose.heading)))


def road_user(state: carla.ActorSnapshot, kind: AgentKind, box: carla.BoundingBox) -> RoadUser:
    transform, offset, half = state.get_transform(), box.location, box.extent
    # A copy, since `transform` writes into the point that it is given.
    middle = transform.transform(carla.Location(offset.x, offset.y, offset.z))
    pose = Pose(middle.x, -middle.y, middle.z - half.z, pose_of(transform).heading)
    speed = state.get_velocity().dot(transform.get_forward_vector())
    return RoadUser(pose, speed, kind, (2 * half.x, 2 * half.y, 2 * half.z))


def kind_of(actor: carla.Actor) -> AgentKind | None:
    """Return None for what is no road user, such as a sensor, a sign or a wall."""
    if actor.type_id.startswith("walker."):
        return AgentKind.PEDESTRIAN
    if not actor.type_id.startswith("vehicle."):
        return None
    is_bicycle = actor.attributes.get("base_type") == "bicycle"
    return AgentKind.CYCLIST if is_bicycle else AgentKind.VEHICLE


class Actors:
    car: carla.Vehicle

    def __init__(self, client: carla.Client, world: carla.World, settings: RemoteSettings) -> None:
        self._client, self._world, self._settings = client, world, settings
        self._library = library = world.get_blueprint_library()
        if settings.vehicle not in (known := [each.id for each in library.filter("vehicle.*")]):
            hint = suggest(settings.vehicle, known)
            raise InputError(f"remote.vehicle: CARLA has no {settings.vehicle}. {hint}")
        self._blueprints = {
            AgentKind.VEHICLE: list(library.filter_by_attribute("base_type", "car")),
            AgentKind.CYCLIST: list(library.filter_by_attribute("base_type", "bicycle")),
            AgentKind.PEDESTRIAN: list(library.filter("walker.pedestrian.*")),
        }
        self._spawned: list[carla.Actor] = []
        self._attached: list[carla.Sensor | carla.WalkerAIController] = []
        self._piloted: list[carla.Vehicle] = []
        self._shapes: dict[int, tuple[AgentKind, carla.BoundingBox] | None] = {}
        self._full_lock, self._steering_curve = 1.0, np.array([[0.0, 1.0]])
        self.struck: deque[AgentKind | None] = deque()
        """CARLA's own thread adds what the car has collided with."""

    def add_car(self, pose: Pose) -> bool:
        """Return False if the place is blocked."""
        blueprint = self._library.find(self._settings.vehicle)
        blueprint.set_attribute("role_name", "hero")
        if (car := self._spawn(blueprint, transform_of(pose, _DROP))) is None:
            return False
        self.car, struck = car, self.struck
        physics = car.get_physics_control()
        self._full_lock = math.radians(physics.wheels[0].max_steer_angle)
        points = [(point.x, point.y) for point in physics.steering_curve]
        self._steering_curve = np.array(points[:_CURVE_POINTS] or [(0.0, 1.0)])
        sensor = self._attach("sensor.other.collision", car)
        sensor.listen(lambda event: struck.append(kind_of(event.other_actor)))
        return True

    def add_others(self, others: Sequence[tuple[AgentKind, Pose]], seed: int) -> None:
        """Those whose places are blocked are left out."""
        rng, walkers = np.random.default_rng(seed), []
        for kind, pose in others:
            if not (choices := self._blueprints[kind]):
                continue
            on_foot = kind == AgentKind.PEDESTRIAN
            transform = transform_of(pose, _WALKER_DROP if on_foot else _DROP)
            actor = self._spawn(choices[rng.integers(len(choices))], transform)
            if actor is not None and on_foot:
                walkers.append(actor)
            elif actor is not None:
                actor.set_autopilot(True, self._settings.traffic_manager_port)
                self._piloted.append(actor)
        controllers = [self._attach("controller.ai.walker", each) for each in walkers]
        self._world.tick(self._settings.timeout_seconds)  # until then, walkers are nowhere
        for controller in controllers:
            controller.start()
            if (goal := self._world.get_random_location_from_navigation()) is not None:
                controller.go_to_location(goal)

    def put_car(self, pose: Pose) -> None:
        self.car.set_transform(transform_of(pose, _DROP))
        self.car.set_target_angular_velocity(carla.Vector3D())
        self.launch_car(0.0)

    def launch_car(self, speed: float) -> None:
        self.car.set_target_velocity(self.car.get_transform().get_forward_vector() * speed)

    def control_car(
        self, wheel_angle: float, pedal: float, reverse: bool = False, speed: float = 0.0
    ) -> None:
        """Ask for radians to the left, and for throttle or, where `pedal` is negative, brake.

        CARLA scales steering by the car's `steering_curve` of km/h, which is undone here for its
        `speed` in m/s.
        """
        speeds, shares = self._steering_curve.T
        share = float(np.interp(abs(speed) * _KMH, speeds, shares.clip(_LEAST_SHARE, 1)))
        steer = min(max(-wheel_angle / (self._full_lock * share), -1.0), 1.0)
        throttle, brake = min(max(pedal, 0.0), 1.0), min(max(-pedal, 0.0), 1.0)
        self.car.apply_control(carla.VehicleControl(throttle, steer, brake, reverse=reverse))

    def road_users(self) -> dict[int, RoadUser]:
        """Read them by id, whoever spawned them."""
        states = {state.id: state for state in self._world.get_snapshot()}
        if new := [each for each in states if each not in self._shapes]:
            for actor in self._world.get_actors(new):
                kind = kind_of(actor)
                self._shapes[actor.id] = None if kind is None else (kind, actor.bounding_box)
        self._shapes = {key: shape for key, shape in self._shapes.items() if key in states}
        return {key: road_user(states[key], *x) for key, x in self._shapes.items() if x}

    def remove_all(self) -> None:
        """Destroying what still listens, or what the traffic manager drives, can abort CARLA."""
        while self._attached:
            self._attached.pop().stop()
        while self._piloted:
            self._piloted.pop().set_autopilot(False, self._settings.traffic_manager_port)
        doomed = [carla.command.DestroyActor(each.id) for each in reversed(self._spawned)]
        if doomed:
            self._client.apply_batch_sync(doomed, True)
        self._spawned.clear()

    def _spawn(
        self, blueprint: carla.ActorBlueprint, transform: carla.Transform
    ) -> carla.Actor | None:
        if (actor := self._world.try_spawn_actor(blueprint, transform)) is not None:
            self._spawned.append(actor)
        return actor

    def _attach(self, name: str, parent: carla.Actor) -> carla.Actor:
        actor = self._world.spawn_actor(self._library.find(name), carla.Transform(), parent)
        self._spawned.append(actor)
        self._attached.append(actor)
        return actor
