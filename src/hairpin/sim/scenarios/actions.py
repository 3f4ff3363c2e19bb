"""Starting an event's action, and moving the actors through one tick."""

import math

import numpy as np

from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer
from hairpin.sim.scenarios import state as kinds
from hairpin.sim.scenarios.geometry import (
    frame_at,
    go_along,
    lane_at,
    lanes_aside,
    locate,
    nearest_on_way,
    reference_point,
    separation,
)
from hairpin.sim.scenarios.state import NONE, RUNNING, Cast
from hairpin.sim.state import PEDESTRIAN, wrap_angle
from hairpin.sim.traffic.network import PATH
from hairpin.sim.traffic.route import to_node_frame

_SPRING = 0.4  # 1/s² for each m/s² that an actor may use to keep a gap, as in esmini
_STIFFEST = 25.0  # 1/s², beyond which a tick is too long
_GAP_REACHED = 0.1  # metres
_DONE = 1 - 1e-5  # the share of a change, despite rounding


@kernel
def start_action(cast: Cast, index: int, timings: Records, lanes: Layer, world: Record) -> None:
    """Begin the action of an event. It runs for as long as it governs its actor."""
    event, now, numbers = cast.events[index], cast.progress[index], cast.numbers
    actor, body = cast.actors[event.actor], cast.bodies[event.actor]
    action, now.share = event.action, 0.0
    if action in (kinds.TELEPORT, kinds.FOLLOW):
        _place(cast, index, timings, lanes, world)
    elif action == kinds.REMOVE:
        body.present = False
    elif action in (kinds.CHANGE_LANE, kinds.OFFSET, kinds.CROSS):
        now.target = numbers[event.offset]
        if action == kinds.CHANGE_LANE:
            now.target += _aim_at_lane(cast, event, lanes, world.scene)
        elif action == kinds.CROSS:
            now.target = actor.offset + numbers[event.value]
            actor.pace_event, actor.timed_event, actor.by_idm = NONE, NONE, False
        now.start, actor.side_event, actor.yaw = actor.offset, index, 0.0
        now.span = _span(event, numbers[event.amount], now.target - now.start)
    else:
        actor.timed_event, actor.by_idm = NONE, action == kinds.USE_IDM
        actor.pace_event = NONE if actor.by_idm else index
    if action == kinds.SPEED:
        now.start, now.target = actor.speed, _target_speed(cast, event)
        now.span = _span(event, numbers[event.amount], now.target - now.start)
        if event.dimension == kinds.BY_METRES:
            now.span /= max(abs(now.start + now.target) / 2, 1e-3)
        if now.span <= 0:
            actor.speed = body.speed = now.target
            actor.pace_event = index if event.continuous else NONE


@inlined
def _span(event: Record, amount: float, change: float) -> float:
    if event.shape == kinds.STEP:
        return 0.0
    if event.dimension == kinds.BY_ACCELERATION:
        sharpest = math.pi**2 / 2 if event.shape == kinds.SINUSOIDAL else 6.0
        return math.sqrt(sharpest * abs(change) / amount)
    if event.dimension != kinds.BY_RATE:
        return float(amount)
    steepest = math.pi / 2 if event.shape == kinds.SINUSOIDAL else 1.0
    return abs(change) / amount * (1.5 if event.shape == kinds.CUBIC else steepest)


@inlined
def _blend(event: Record, now: Record, step: float) -> float:
    """Take a change `step` seconds or metres further, and return the value that it has reached."""
    share = min(now.share + step / max(now.span, 1e-9), 1.0)
    now.share = share
    if event.shape == kinds.CUBIC:
        share = share * share * (3 - 2 * share)
    elif event.shape == kinds.SINUSOIDAL:
        share = (1 - math.cos(math.pi * share)) / 2
    return float(now.target if now.share > _DONE else now.start + share * (now.target - now.start))


@inlined
def _target_speed(cast: Cast, event: Record) -> float:
    base = cast.bodies[event.of].speed * cast.numbers[event.factor] if event.of >= 0 else 0.0
    return float(base + cast.numbers[event.value])


@kernel
def _place(cast: Cast, index: int, timings: Records, lanes: Layer, world: Record) -> None:
    """Put an actor on the event's way, or beside another actor, without its having moved there."""
    event, numbers, nodes = cast.events[index], cast.numbers, cast.nodes
    actor, body, driver = (
        cast.actors[event.actor],
        cast.bodies[event.actor],
        cast.drivers[event.actor],
    )
    is_teleport, (x, y) = event.action == kinds.TELEPORT, reference_point(body, actor)
    node, metres = event.node, event.zero + numbers[event.value] if is_teleport else 0.0
    if node < 0:
        node = cast.drivers[event.of].node
        other_x, other_y = reference_point(cast.bodies[event.of], cast.actors[event.of])
        metres += to_node_frame(nodes[node], other_x, other_y)[0]
    elif event.joins and not is_teleport:
        _, before, into = nearest_on_way(nodes, node, x, y)
        metres = before + into
    actor.timed_event = index if event.times else NONE
    actor.timed_from = 0 if event.from_start else world.tick
    if event.times:
        seconds = (world.tick - actor.timed_from) * TICK_SECONDS
        metres, actor.speed = _timed_place(event, timings, numbers, seconds)
        actor.pace_event, actor.by_idm = NONE, False
    node, along = go_along(nodes, node, metres)
    actor.offset, actor.yaw, actor.slant, actor.sideways = 0.0, 0.0, 0.0, 0.0
    actor.side_event = NONE if is_teleport else index
    if is_teleport:
        place, side = frame_at(nodes, node, along, body.length), 1.0
        count = round(numbers[event.lanes])
        if count:
            found, x, y = lanes_aside(lanes, world.scene, place, count)
            if found >= 0:
                node, along = found, to_node_frame(nodes[found], x, y)[0]
                side = math.copysign(1.0, place[3] * nodes[node].cos + place[4] * nodes[node].sin)
            else:
                actor.offset = to_node_frame(nodes[node], x, y)[1]
        actor.offset += side * numbers[event.offset]
        actor.yaw = numbers[event.heading]
        node, along = go_along(nodes, node, along - actor.speed * numbers[event.arrives])
    elif event.joins:
        actor.offset = to_node_frame(nodes[node], x, y)[1]
    driver.node, driver.along, body.present = node, along, True
    _pose(body, driver, actor, nodes)
    body.last_x, body.last_y, body.last_heading = body.x, body.y, body.heading


@kernel
def _timed_place(
    event: Record, timings: Records, numbers: Records, seconds: float
) -> tuple[float, float]:
    """Return the metres along a timed path, and the speed. After the last time, that is kept."""
    rows, pace = timings[event.first_time : event.first_time + event.times], numbers[event.factor]
    clock, row = seconds * pace + numbers[event.lead], 1
    if clock < rows[0].seconds:
        return 0.0, 0.0
    while row < len(rows) - 1 and rows[row].seconds <= clock:
        row += 1
    earlier, later = rows[row - 1], rows[row]
    speed = (later.metres - earlier.metres) / max(later.seconds - earlier.seconds, 1e-6)
    return earlier.metres + speed * (clock - earlier.seconds), speed * pace


@kernel
def _aim_at_lane(cast: Cast, event: Record, lanes: Layer, scene: int) -> float:
    """Return the offset of a lane change's target. An actor takes up a lane that leads its way."""
    actor, body, driver = (
        cast.actors[event.actor],
        cast.bodies[event.actor],
        cast.drivers[event.actor],
    )
    nodes, (own_x, own_y) = cast.nodes, reference_point(body, actor)
    if event.node >= 0:
        driver.node, _, driver.along = nearest_on_way(nodes, event.node, own_x, own_y)
        actor.offset = to_node_frame(nodes[driver.node], own_x, own_y)[1]
        if not cast.numbers[event.value]:
            return 0.0
    who = event.of if event.of >= 0 else event.actor
    its, its_driver = cast.bodies[who], cast.drivers[who]
    place = frame_at(nodes, its_driver.node, its_driver.along, its.length)
    if event.node < 0:  # it counts from the lane that the body is in, wherever its way is
        place = float(its.x), float(its.y), place[2], place[3], place[4]
    _, x, y = lanes_aside(lanes, scene, place, round(cast.numbers[event.value]))
    aside = locate(nodes, driver.node, x, y)[1]
    x, y, z, cos, sin = frame_at(nodes, driver.node, driver.along, body.length)
    found = lane_at(lanes, scene, x - aside * sin, y + aside * cos, z, cos, sin)
    if found < 0:
        return aside
    if cos * nodes[found].cos + sin * nodes[found].sin < 0:
        return to_node_frame(nodes[found], x, y)[1]
    driver.node = found
    driver.along, actor.offset = to_node_frame(nodes[found], own_x, own_y)
    return 0.0


@kernel
def plan_speed(cast: Cast, index: int) -> float:
    """Return the speed that an actor's event gives it at the end of the tick."""
    actor, numbers = cast.actors[index], cast.numbers
    if actor.pace_event < 0 or cast.progress[actor.pace_event].state != RUNNING:
        actor.pace_event = NONE
        return float(actor.speed)
    event, now = cast.events[actor.pace_event], cast.progress[actor.pace_event]
    if event.action == kinds.SPEED:
        now.target = _target_speed(cast, event) if event.continuous else now.target
        speed = _blend(event, now, TICK_SECONDS)
        actor.pace_event = actor.pace_event if event.continuous or now.share <= _DONE else NONE
        return speed
    its_speed = float(cast.bodies[event.of].speed)
    wanted = numbers[event.value] * (abs(its_speed) if event.action == kinds.KEEP_HEADWAY else 1.0)
    gap = separation(cast, index, np.int64(event.of), 0.0, 0.0, kinds.ROAD, event.boxes)[0]
    excess = gap - wanted
    if not event.continuous and abs(excess) < _GAP_REACHED:
        actor.pace_event = NONE
    if event.limits[0] < 0:
        cast.drivers[index].along += excess
        actor.speed = its_speed
        return its_speed
    push, brake, fastest = (
        numbers[event.limits[0]],
        numbers[event.limits[1]],
        numbers[event.limits[2]],
    )
    stiffness = min(_SPRING * (push if excess < 0 else brake), _STIFFEST)
    pull = stiffness * excess - 2 * math.sqrt(stiffness) * (actor.speed - its_speed)
    return float(min(max(actor.speed + min(max(pull, -brake), push) * TICK_SECONDS, 0.0), fastest))


@kernel
def move_actor(cast: Cast, index: int, timings: Records, lanes: Layer, world: Record) -> None:
    """Move an actor on by a tick, at the end of which its speed is to be `actor.next_speed`."""
    actor, body, driver = cast.actors[index], cast.bodies[index], cast.drivers[index]
    nodes, speed, offset = cast.nodes, float(actor.next_speed), float(actor.offset)
    metres = (actor.speed + speed) / 2 * TICK_SECONDS
    if actor.timed_event >= 0:
        timed, seconds = (
            cast.events[actor.timed_event],
            (world.tick - actor.timed_from) * TICK_SECONDS,
        )
        reached, speed = _timed_place(timed, timings, cast.numbers, seconds + TICK_SECONDS)
        metres = reached - _timed_place(timed, timings, cast.numbers, seconds)[0]
    if actor.side_event >= 0 and cast.progress[actor.side_event].state != RUNNING:
        actor.side_event = NONE
    forward, is_crossing = metres, False
    if actor.side_event >= 0:
        event, now = cast.events[actor.side_event], cast.progress[actor.side_event]
        if event.action == kinds.FOLLOW:
            is_done = nodes[driver.node].before + driver.along + metres >= event.length - 1e-3
        else:
            step = abs(metres) if event.dimension == kinds.BY_METRES else TICK_SECONDS
            offset = _blend(event, now, step)
            is_done, is_crossing = now.share > _DONE, event.action == kinds.CROSS
            # The speed is that of the whole motion, so going sideways leaves less for going on.
            aside = abs(offset - actor.offset) * (now.span > 0)
            forward = math.copysign(math.sqrt(max(metres**2 - aside**2, 0.0)), metres)
            if is_crossing:
                forward, metres, speed = 0.0, aside, 0.0 if is_done else cast.numbers[event.amount]
            actor.offset = offset if now.span <= 0 else actor.offset
        actor.side_event = NONE if is_done else actor.side_event
    actor.sideways, actor.offset = (offset - actor.offset) / TICK_SECONDS, offset
    if abs(metres) > 1e-4:
        across = actor.sideways * TICK_SECONDS * math.copysign(1.0, metres)
        actor.slant = math.atan2(across, abs(forward)) if across else 0.0
    driver.node, driver.along = go_along(nodes, driver.node, driver.along + forward)
    body.acceleration = 0.0 if is_crossing else (speed - actor.speed) / TICK_SECONDS
    body.last_x, body.last_y, body.last_heading = body.x, body.y, body.heading
    actor.speed, actor.travelled = speed, actor.travelled + abs(metres)
    _pose(body, driver, actor, nodes)
    here = nodes[driver.node]
    if driver.along > here.length and here.kind == PATH and body.kind != PEDESTRIAN:
        _take_lane(body, driver, actor, nodes, lanes, world.scene)


@kernel
def _take_lane(
    body: Record, driver: Record, actor: Record, nodes: Records, lanes: Layer, scene: int
) -> None:
    """Have an actor whose way has ended go on along its lane, if that leads its way."""
    x, y = reference_point(body, actor)
    found = lane_at(lanes, scene, x, y, body.z, body.cos, body.sin)
    is_free = actor.side_event < 0 and found >= 0
    if is_free and body.cos * nodes[found].cos + body.sin * nodes[found].sin > 0.98:
        driver.node = found
        driver.along, actor.offset = to_node_frame(nodes[found], x, y)


@kernel
def _pose(body: Record, driver: Record, actor: Record, nodes: Records) -> None:
    x, y, body.z, cos, sin = frame_at(nodes, driver.node, driver.along, body.length)
    x, y = x - actor.offset * sin, y + actor.offset * cos
    # Most actors go straight on, and trigonometry is the greater part of their cost.
    turn = actor.slant + actor.yaw
    if turn:
        body.heading = wrap_angle(math.atan2(sin, cos) + turn)
        body.cos, body.sin = math.cos(body.heading), math.sin(body.heading)
    elif cos != body.cos or sin != body.sin:
        body.heading, body.cos, body.sin = math.atan2(sin, cos), cos, sin
    body.x, body.y = x + actor.centre * body.cos, y + actor.centre * body.sin
    body.speed = actor.speed
