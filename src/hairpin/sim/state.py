"""The state that every task shares, as structured arrays, and each world's random numbers.

Positions are float32 metres from their scene's origin, which is in `MapTables.origins`.
"""

import numpy as np

from hairpin.maps.scene import AgentKind
from hairpin.sim.jit import Record, inlined, kernel, record_type

ACTION_HISTORY = 3
VEHICLE, PEDESTRIAN, CYCLIST = map(int, AgentKind)

WORLD = record_type(
    seed="u8",  # with the scene, decides everything random about this episode
    rng="u8",
    scene="i4",
    tick="i4",
)

BODY = record_type(
    x="f4",
    y="f4",
    z="f4",
    heading="f4",
    cos="f4",  # of the heading
    sin="f4",
    last_x="f4",  # the pose one tick ago
    last_y="f4",
    last_heading="f4",
    speed="f4",  # negative in reverse
    steering="f4",  # where the actuators are, in [-1, 1]; they lag behind the action
    pedal="f4",
    acceleration="f4",
    lateral_acceleration="f4",
    length="f4",
    width="f4",
    height="f4",
    actions=("f4", (ACTION_HISTORY, 2)),  # newest first
    log_index="i4",  # its index in the scene's log, or -1
    kind="u1",  # AgentKind
    present="?",  # can be seen and touched
    active="?",  # is waiting for an action
    fresh="?",  # has not acted yet in this episode
)

HIT_NAMES = ("", "barrier", "cone", "edge", "car", "pedestrian", "cyclist")
HIT_NOTHING, HIT_BARRIER, HIT_CONE, HIT_EDGE, HIT_BODY = range(5)  # HIT_BODY + AgentKind


@kernel
def mix(value: np.uint64) -> np.uint64:
    """Apply SplitMix64's finaliser, for which nearby inputs give unrelated outputs."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def random_bits(world: Record) -> np.uint64:
    world.rng += np.uint64(0x9E3779B97F4A7C15)
    return mix(world.rng)


@kernel
def uniform(world: Record, low: float, high: float) -> float:
    return low + (high - low) * float(random_bits(world) >> np.uint64(11)) * 2.0**-53


@kernel
def integer(world: Record, count: int) -> int:
    """Draw a whole number from 0 to `count` - 1."""
    return int(uniform(world, 0.0, count))


@kernel
def place(body: Record, x: float, y: float, heading: float) -> None:
    """Put a body somewhere without its having moved there."""
    body.x = body.last_x = x
    body.y = body.last_y = y
    body.heading = body.last_heading = heading
    body.cos, body.sin = np.cos(body.heading), np.sin(body.heading)


@kernel
def reset_body(body: Record, active: bool) -> None:
    """Start a body's episode at rest, with no history."""
    body.speed = body.steering = body.pedal = 0.0
    body.acceleration = body.lateral_acceleration = 0.0
    for age in range(ACTION_HISTORY):
        body.actions[age, 0] = body.actions[age, 1] = 0.0
    body.present = True
    body.active = body.fresh = active


@inlined
def record_action(body: Record, steering: float, throttle: float) -> None:
    for age in range(ACTION_HISTORY - 1, 0, -1):
        body.actions[age, 0] = body.actions[age - 1, 0]
        body.actions[age, 1] = body.actions[age - 1, 1]
    body.actions[0, 0] = min(max(steering, -1.0), 1.0)
    body.actions[0, 1] = min(max(throttle, -1.0), 1.0)
    body.fresh = False


@inlined
def to_body_frame(body: Record, x: float, y: float) -> tuple[float, float]:
    """Return how many metres a point is ahead of a body's centre, and to its left."""
    dx, dy = x - body.x, y - body.y
    return dx * body.cos + dy * body.sin, dy * body.cos - dx * body.sin


@inlined
def wrap_angle(angle: float) -> float:
    return float(angle - 2 * np.pi * np.floor(angle / (2 * np.pi) + 0.5))


@inlined
def draw_from_seed(world: Record, stream: int, number: int) -> float:
    """Return a draw from 0 to 1 that the episode's seed decides, and that changes no other."""
    bits = mix(mix(mix(world.seed) + np.uint64(stream)) + np.uint64(number))
    return float(bits >> np.uint64(11)) * 2.0**-53
