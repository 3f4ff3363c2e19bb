"""Between CARLA's values and Hairpin's. CARLA's y points the other way, and it has degrees."""

import math
from typing import NamedTuple

import carla

from hairpin.maps.scene import AgentKind


class Pose(NamedTuple):
    """In the frame of the OpenDRIVE file. `z` is the height of the ground."""

    x: float
    y: float
    z: float
    heading: float


class RoadUser(NamedTuple):
    pose: Pose
    """Of the middle of its box."""
    speed: float
    """Along its heading."""
    kind: AgentKind
    size: tuple[float, float, float]
    """Length, width and height."""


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
    """None for what is no road user, such as a sensor, a sign or a wall."""
    if actor.type_id.startswith("walker."):
        return AgentKind.PEDESTRIAN
    if not actor.type_id.startswith("vehicle."):
        return None
    is_bicycle = actor.attributes.get("base_type") == "bicycle"
    return AgentKind.CYCLIST if is_bicycle else AgentKind.VEHICLE
