"""A careful driver for scenarios, who sees where everyone is and the way that they are taking.

It drives as IDM does while that is safe for the next five seconds. Otherwise it tries braking,
going on and swerving, and takes the mildest that is. It does not know what will trigger next.
"""

import math
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats
from hairpin.config.sim.terms import STEERING_GAIN, THROTTLE_GAIN
from hairpin.sim.contact import LEVEL_GAP, boxes_overlap, find_touched_obstacle
from hairpin.sim.dynamics import compute_controls, compute_jerks
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer
from hairpin.sim.scenarios.episodes import cast_of
from hairpin.sim.scenarios.geometry import frame_at, go_along
from hairpin.sim.scenarios.state import CROSS, Cast, Play, Scripts
from hairpin.sim.state import BODY, HIT_NOTHING, place, to_body_frame
from hairpin.sim.traffic.idm import cruising_speed, plan_motion
from hairpin.sim.traffic.route import point_on, to_node_frame
from hairpin.sim.traffic.state import TrafficMap, TrafficState

_STEPS, _STEP_SECONDS = 25, 0.2
_PUSHES = (9.0, -1.0, -2.5, -4.5, -8.5, 0.0, 2.0)  # m/s²; the first five are at most IDM's
_OFFSETS = (0.0, -0.7, 0.7, -1.4, 1.4, -2.2, 2.2, -3.5, 3.5)  # metres left of the way
_SWERVE_SECONDS, _SHORTEST_SWERVE, _LAG = 1.8, 9.0, 0.15  # seconds, metres, seconds
_TIGHT = 0.1  # metres of margin that will do when there is no more
_X, _Y, _COS, _SIN = range(4)


class Style(NamedTuple):
    margin: float = 0.6  # metres that it keeps from others
    pace: float = 1.0  # the share of the allowed speed at which it drives
    swerves_first: bool = False


def allocate_scratch(bodies: int) -> tuple[Floats, Records]:
    return np.zeros((bodies, _STEPS, 4)), np.zeros(1, BODY)


@kernel
def compute_careful_actions(
    state: TrafficState,
    play: Play,
    maps: TrafficMap,
    scripts: Scripts,
    car: Record,
    rules: Record,
    style: Style,
    futures: Floats,
    ghosts: Records,
    actions: Floats,
) -> None:
    """Fill `actions` [worlds, 1, 2]. `futures` and `ghosts` are from `allocate_scratch`."""
    for w in range(len(state.worlds)):
        if play.drives[w].is_over:
            continue
        cast, scene = cast_of(state, play, w, maps, scripts), state.worlds[w].scene
        body, driver = cast.bodies[0], cast.drivers[0]
        curvature, usual = plan_motion(state, w, 0, maps, rules, 0.0)
        if style.pace < 1:
            wanted = style.pace * cruising_speed(body, cast.nodes[driver.node], rules)
            usual = min(usual, 2 * (wanted - body.speed))
        for index in range(1, len(cast.bodies)):
            _predict(cast, index, futures[index])
        usual = max(usual, -car.braking)
        offset, push = _choose(cast, usual, style, futures, ghosts[0], maps.obstacles, scene, rules)
        if offset or abs(to_node_frame(cast.nodes[driver.node], body.x, body.y)[1]) > 1.3:
            curvature = _pursue(body, driver, cast.nodes, offset)
        if rules.by_jerk:
            controls = compute_jerks(body, car, curvature, push)
        else:
            controls = compute_controls(body, car, curvature, push)
        own = state.coefficients[w, 0]
        actions[w, 0, 0] = min(max(controls[0] / own[STEERING_GAIN], -1.0), 1.0)
        # Harder braking than this would reverse a car that has stopped.
        hardest = -1.0 if body.speed > 2 else -0.7
        actions[w, 0, 1] = min(max(controls[1] / own[THROTTLE_GAIN], hardest), 1.0)


@kernel
def _predict(cast: Cast, index: int, future: Floats) -> None:
    """Fill `future` [steps, 4] for an actor that keeps its braking and its sideways speed."""
    body, actor, driver = cast.bodies[index], cast.actors[index], cast.drivers[index]
    node, along, speed = int(driver.node), float(driver.along), float(actor.speed)
    offset, target, turn = float(actor.offset), float(actor.offset), float(actor.yaw)
    if actor.side_event >= 0 and actor.sideways:
        target = cast.progress[actor.side_event].target
        if cast.events[actor.side_event].action == CROSS:
            speed, turn = 0.0, float(actor.slant)
    for step in range(_STEPS):
        push = body.acceleration if body.acceleration < 0 or step < _STEPS // 2 else 0.0
        later = max(speed + push * _STEP_SECONDS, 0.0) if speed > 0 else speed
        node, along = go_along(cast.nodes, node, along + (speed + later) / 2 * _STEP_SECONDS)
        stride, speed = abs(actor.sideways) * _STEP_SECONDS, later
        offset += min(max(target - offset, -stride), stride)
        x, y, _, cos, sin = frame_at(cast.nodes, node, along, body.length)
        x, y, heading = x - offset * sin, y + offset * cos, math.atan2(sin, cos) + turn
        cos, sin = math.cos(heading), math.sin(heading)
        future[step, _X], future[step, _Y] = x + actor.centre * cos, y + actor.centre * sin
        future[step, _COS], future[step, _SIN] = cos, sin


@kernel
def _choose(
    cast: Cast,
    usual: float,
    style: Style,
    futures: Floats,
    ghost: Record,
    edges: Layer,
    scene: int,
    rules: Record,
) -> tuple[float, float]:
    """Return the offset and acceleration of the first safe plan, or else of the safest."""
    best, longest = (0.0, _PUSHES[4]), -1
    for margin in (style.margin, _TIGHT):
        for plan in range(len(_PUSHES) * len(_OFFSETS)):
            side, pedal = divmod(plan, len(_PUSHES))
            if style.swerves_first:
                pedal, side = divmod(plan, len(_OFFSETS))
            push = min(_PUSHES[pedal], usual) if pedal < 5 else _PUSHES[pedal]
            offset = _OFFSETS[side]
            steps = _safe_steps(cast, offset, push, margin, futures, ghost, edges, scene, rules)
            if steps == _STEPS:
                return offset, push
            if margin == _TIGHT and steps > longest:
                best, longest = (offset, push), steps
    return best


@kernel
def _safe_steps(
    cast: Cast,
    target: float,
    push: float,
    margin: float,
    futures: Floats,
    ghost: Record,
    edges: Layer,
    scene: int,
    rules: Record,
) -> int:
    """Count the steps for which a plan keeps the ego on the road and clear of everyone."""
    body, driver, nodes = cast.bodies[0], cast.drivers[0], cast.nodes
    node, along, speed = int(driver.node), float(driver.along), max(float(body.speed), 0.0)
    start, metres = to_node_frame(nodes[node], body.x, body.y)[1], 0.0
    swerve = max(_SWERVE_SECONDS * speed, _SHORTEST_SWERVE)
    for step in range(_STEPS):
        seconds = _STEP_SECONDS - _LAG * (step == 0)
        fastest = max(cruising_speed(body, nodes[node], rules), speed - 2 * _STEP_SECONDS)
        later = min(max(speed + push * seconds, 0.0), fastest)
        stride, speed = (speed + later) / 2 * _STEP_SECONDS, later
        node, along = go_along(nodes, node, along + stride)
        metres += stride
        share = min(metres / swerve, 1.0)
        offset = start + (target - start) * share * share * (3 - 2 * share)
        x, y, ghost.z, cos, sin = frame_at(nodes, node, along, body.length)
        pose = x - offset * sin, y + offset * cos, cos, sin
        if target:
            ghost.length, ghost.width = body.length, body.width + 0.5
            place(ghost, pose[0], pose[1], math.atan2(sin, cos))
            if find_touched_obstacle(edges, scene, ghost) != HIT_NOTHING:
                return 0
        ghost.length, ghost.width = body.length + 4 * margin, body.width + 2 * margin
        for index in range(1, len(cast.bodies)):
            other, its = cast.bodies[index], futures[index, step]
            is_there = other.present and abs(other.z - ghost.z) < 2 * LEVEL_GAP
            if is_there and boxes_overlap(
                ghost, pose, other, (its[_X], its[_Y], its[_COS], its[_SIN])
            ):
                return step
    return _STEPS


@kernel
def _pursue(body: Record, driver: Record, nodes: Records, offset: float) -> float:
    """Return the curvature that leads to `offset` metres left of the way."""
    node, into = go_along(nodes, driver.node, driver.along + 4 + 0.55 * abs(body.speed))
    x, y = point_on(nodes[node], into)
    ahead, left = to_body_frame(body, x - offset * nodes[node].sin, y + offset * nodes[node].cos)
    return float(2 * left / max((ahead + 0.3 * body.length) ** 2 + left**2, 1e-3))
