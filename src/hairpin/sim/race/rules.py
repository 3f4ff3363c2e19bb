"""Starting, advancing and judging races.

Progress is the furthest point reached along the track. Circling, reversing and crossing the
start line again therefore earn nothing.
"""

import math

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.race import LONGEST_DELAY, LONGEST_HISTORY
from hairpin.sim.contact import find_touched_body, find_touched_obstacle
from hairpin.sim.dynamics import drive
from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.map_tables import Layer, Table, rows_of
from hairpin.sim.race.course import locate, nearest_station, station_ahead
from hairpin.sim.race.faults import drops_frame, weaken_throttle
from hairpin.sim.state import (
    HIT_NOTHING,
    integer,
    place,
    record_action,
    reset_body,
    uniform,
    wrap_angle,
)

_QUEUE = LONGEST_DELAY + 2

CONTROLS = record_type(
    history=("f4", (2 * LONGEST_HISTORY,)),  # actions, newest first
    queue=("f4", (_QUEUE, 2)),  # the action in force on each recent tick, as a ring
    delay="f4",  # ticks
    traction="f4",  # these three are factors on the nominal car's
    engine="f4",
    lock="f4",
    trim="f4",  # added to the steering
)

RACER = record_type(
    station="i4",
    crossings="i4",  # of the start line, forwards less backwards
    offset="f4",  # metres left of the centre line
    start="f8",  # these three are distances along the track, counting whole laps
    furthest="f8",
    stall_mark="f8",
    stall_tick="i4",
    start_time="f8",  # these two are the reference profile's times to `start` and `furthest`
    furthest_time="f8",
    distance="f8",
    laps="i4",
    lap_began="f8",
    hit="u1",  # on this tick
    failed="?",
    controls=CONTROLS,
)

REPORT = record_type(
    terminated="?",
    truncated="?",
    # Events
    success="?",
    offroad="?",
    collision="?",
    stalled="?",
    turned_back="?",
    hit="u1",
    lap_time="f4",
    # This step
    step_seconds="f4",
    step_progress="f4",
    step_reference_seconds="f4",
    steering_change="f4",
    steering="f4",
    throttle="f4",
    offset="f4",  # metres left of the centre line
    off_centre="f4",  # share of the way to the left (positive) or right edge
    heading_error="f4",  # radians left of the track's direction
    speed="f4",
    # The episode so far
    seconds="f8",
    distance="f8",
    progress="f8",
    reference_seconds="f8",
    laps="i4",
)

GRID_GAP = 2.0  # car lengths between starting places
_FURTHEST_BACK = 2.0  # car lengths behind the furthest point, which count as turning back
_FACING_BACK = math.radians(100)
_LEAST_PACE = 0.25
_START_ATTEMPTS = 50
_CORNER_AHEAD = (6.0, 22.0)  # car lengths from a start, far enough to arrive at speed


@kernel
def _sample_controls(world: Record, controls: Record, rules: Record) -> None:
    controls.history[:] = 0
    controls.queue[:] = 0
    controls.traction = 1 + _sample_within(world, rules.spread)
    controls.engine = 1 + _sample_within(world, rules.spread)
    controls.lock = 1 + _sample_within(world, rules.spread)
    controls.trim = _sample_within(world, rules.spread / 2)
    controls.delay = abs(_sample_within(world, rules.longest_delay))


@kernel
def _sample_within(world: Record, reach: float) -> float:
    return uniform(world, -reach, reach) if reach else 0.0


@kernel
def _take_action(body: Record, racer: Record, action: Floats, row: Record, rules: Record) -> None:
    steering = min(max(action[0], -rules.steer_limit), rules.steer_limit)
    throttle = min(max(action[1], rules.throttle_min), rules.throttle_max)
    record_action(body, steering, throttle)
    history = racer.controls.history
    for index in range(2 * rules.history - 1, 1, -1):
        history[index] = history[index - 2]
    history[0], history[1] = steering, throttle
    row.steering_change = body.actions[0, 0] - body.actions[1, 0]
    row.steering, row.throttle = body.actions[0, 0], body.actions[0, 1]


@kernel
def _apply_controls(
    world: Record, body: Record, controls: Record, car: Record, rules: Record
) -> None:
    """Drive one tick. A delay that ends within it blends the two actions that share it."""
    queue, whole, tick = controls.queue, int(controls.delay), world.tick
    queue[tick % _QUEUE, 0], queue[tick % _QUEUE, 1] = body.actions[0, 0], body.actions[0, 1]
    new, old, share = (tick - whole) % _QUEUE, (tick - whole - 1) % _QUEUE, controls.delay - whole
    steering = queue[new, 0] + share * (queue[old, 0] - queue[new, 0])
    throttle = queue[new, 1] + share * (queue[old, 1] - queue[new, 1])
    steering = steering * controls.lock + controls.trim
    if rules.throttle_spread:
        throttle = weaken_throttle(world, body, throttle, car.dt, rules.throttle_spread)
    drive(body, car, steering, throttle, controls.engine, controls.traction)


@kernel
def begin(
    worlds: Records,
    bodies: Records,
    racers: Records,
    starting: Bools,
    courses: Table,
    obstacles: Layer,
    car: Record,
    rules: Record,
) -> None:
    for w in range(len(worlds)):
        if not starting[w]:
            continue
        world = worlds[w]
        track = rows_of(courses, world.scene)
        for _ in range(_START_ATTEMPTS):
            # On an open track, half of it is left to drive.
            places = len(track) - 1 if track[0].closed else len(track) // 4
            rear = _sample_start(world, track, places, car, rules) if rules.start_anywhere else 0
            clear = True
            for slot in range(bodies.shape[1]):
                station = station_ahead(track, rear, slot * GRID_GAP * car.length)
                _place_on_grid(world, bodies[w, slot], racers[w, slot], track, station, car, rules)
                hit = find_touched_obstacle(obstacles, world.scene, bodies[w, slot])
                clear &= hit == HIT_NOTHING
            if clear:
                break


@kernel
def _sample_start(world: Record, track: Records, places: int, car: Record, rules: Record) -> int:
    best, longest = 0, -1.0
    for _ in range(rules.start_draws):
        station = integer(world, places)
        near = station_ahead(track, station, _CORNER_AHEAD[0] * car.length)
        far = station_ahead(track, station, _CORNER_AHEAD[1] * car.length)
        seconds = (track[far].time - track[near].time) % track[len(track) - 1].time
        if seconds > longest:
            best, longest = station, seconds
    return best


@kernel
def _place_on_grid(
    world: Record,
    body: Record,
    racer: Record,
    track: Records,
    station: int,
    car: Record,
    rules: Record,
) -> None:
    here, offset, askew = track[station], 0.0, 0.0
    if rules.start_anywhere:
        room = max(min(here.left, here.right) - car.width, 0.0) / 2
        offset, askew = uniform(world, -room, room), uniform(world, -0.1, 0.1)
    heading = math.atan2(here.sin, here.cos) + askew
    place(body, here.x - offset * here.sin, here.y + offset * here.cos, heading)
    racer.offset = offset
    _reset_racer(world, body, racer, track, car, rules, station, 0.0)


@kernel
def _reset_racer(
    world: Record,
    body: Record,
    racer: Record,
    track: Records,
    car: Record,
    rules: Record,
    station: int,
    along: float,
) -> None:
    """Begin the episode of a car that stands `along` metres beyond a station."""
    reset_body(body, True)
    _sample_controls(world, racer.controls, rules)
    body.length, body.width, body.height = car.length, car.width, car.height
    racer.station = station
    racer.start = racer.furthest = racer.stall_mark = track[station].distance + along
    racer.start_time = racer.furthest_time = _reference_time(track, station, along)
    racer.crossings = racer.stall_tick = racer.laps = racer.hit = 0
    racer.distance = racer.lap_began = 0.0
    racer.failed = False


@kernel
def advance(
    worlds: Records,
    bodies: Records,
    racers: Records,
    actions: Floats,
    report: Records,
    courses: Table,
    obstacles: Layer,
    car: Record,
    rules: Record,
) -> None:
    for w in range(len(worlds)):
        world, cars = worlds[w], bodies[w]
        track = rows_of(courses, world.scene)
        for slot in range(len(cars)):
            body = cars[slot]
            body.present = body.active  # a finished car stayed only for its last observation
            if body.active:
                is_dropped = rules.dropped_frames and drops_frame(world, rules.dropped_frames)
                action = body.actions[0] if is_dropped else actions[w, slot]
                _take_action(body, racers[w, slot], action, report[w, slot], rules)
        for _ in range(rules.repeat):
            world.tick += 1
            _move(world, cars, racers[w], obstacles, car, rules)
            for slot in range(len(cars)):
                if cars[slot].active:
                    racer, row = racers[w, slot], report[w, slot]
                    _update_progress(world, cars[slot], racer, row, track, car)
                    _check_termination(world, cars[slot], racer, row, track, rules)


@kernel
def begin_at(
    worlds: Records,
    bodies: Records,
    racers: Records,
    starting: Bools,
    poses: Floats,
    courses: Table,
    car: Record,
    rules: Record,
) -> None:
    """Do as `begin` does for each world's first car, where another simulator has put it."""
    for w in range(len(worlds)):
        if starting[w]:
            world, body, racer = worlds[w], bodies[w, 0], racers[w, 0]
            track, world.tick = rows_of(courses, world.scene), 0
            place(body, poses[w, 0], poses[w, 1], poses[w, 2])
            near = nearest_station(track, body.x, body.y)
            station, _, along, racer.offset = locate(track, near, body.x, body.y)
            _reset_racer(world, body, racer, track, car, rules, station, along)


@kernel
def advance_to(
    worlds: Records,
    bodies: Records,
    racers: Records,
    actions: Floats,
    report: Records,
    poses: Floats,
    hits: Ints,
    courses: Table,
    car: Record,
    rules: Record,
) -> None:
    """Do as `advance` does for each world's first car, which another simulator has moved."""
    for w in range(len(worlds)):
        world, body, racer, row = worlds[w], bodies[w, 0], racers[w, 0], report[w, 0]
        track = rows_of(courses, world.scene)
        _take_action(body, racer, actions[w], row, rules)
        for tick in range(poses.shape[1]):
            if body.active:
                world.tick += 1
                before = body.x, body.y, body.heading
                place(body, poses[w, tick, 0], poses[w, tick, 1], poses[w, tick, 2])
                body.last_x, body.last_y, body.last_heading = before
                body.speed, racer.hit = poses[w, tick, 3], hits[w, tick]
                _update_progress(world, body, racer, row, track, car)
                _check_termination(world, body, racer, row, track, rules)


@kernel
def _reference_time(track: Records, station: int, along: float) -> float:
    here, ahead = track[station], track[station + 1]
    return float(here.time + along / (ahead.distance - here.distance) * (ahead.time - here.time))


@kernel
def _move(
    world: Record, cars: Records, racers: Records, obstacles: Layer, car: Record, rules: Record
) -> None:
    for slot in range(len(cars)):
        if cars[slot].active:
            _apply_controls(world, cars[slot], racers[slot].controls, car, rules)
        else:
            cars[slot].present = False
    for slot in range(len(cars)):
        if cars[slot].active:
            hit = find_touched_obstacle(obstacles, world.scene, cars[slot])
            racers[slot].hit = hit if hit != HIT_NOTHING else find_touched_body(cars, slot)
    for slot in range(len(cars)):
        body = cars[slot]
        if body.active and racers[slot].hit != HIT_NOTHING:  # everything is solid
            place(body, body.last_x, body.last_y, body.last_heading)
            body.speed = 0.0


@kernel
def _update_progress(
    world: Record, body: Record, racer: Record, report: Record, track: Records, car: Record
) -> None:
    """Update a car's place on the track, its progress and its laps."""
    station, crossings, along, racer.offset = locate(track, racer.station, body.x, body.y)
    racer.station = station
    racer.crossings += crossings
    here, lap = track[station], track[len(track) - 1]
    reached = racer.crossings * lap.distance + here.distance + along
    now = world.tick * car.dt
    if reached > racer.furthest:
        time = racer.crossings * lap.time + _reference_time(track, station, along)
        beyond_lap = reached - racer.start - (racer.laps + 1) * lap.distance
        if lap.closed and beyond_lap >= 0:
            finished = now - car.dt * beyond_lap / (reached - racer.furthest)
            report.lap_time, racer.lap_began = finished - racer.lap_began, finished
            racer.laps += 1
        report.step_progress += reached - racer.furthest
        report.step_reference_seconds += time - racer.furthest_time
        racer.furthest, racer.furthest_time = reached, time
    if racer.furthest >= racer.stall_mark + body.length / 2:
        racer.stall_mark, racer.stall_tick = racer.furthest, world.tick
    racer.distance += math.hypot(body.x - body.last_x, body.y - body.last_y)

    report.heading_error = wrap_angle(body.heading - math.atan2(here.sin, here.cos))
    facing_back = abs(report.heading_error) > _FACING_BACK
    report.turned_back = facing_back or reached < racer.furthest - _FURTHEST_BACK * body.length
    report.offset = racer.offset
    report.off_centre = racer.offset / max(here.left if racer.offset > 0 else here.right, 1e-3)
    report.step_seconds += car.dt
    report.speed, report.seconds, report.distance = body.speed, now, racer.distance
    report.progress, report.laps = racer.furthest - racer.start, racer.laps
    report.reference_seconds = racer.furthest_time - racer.start_time


@kernel
def _check_termination(
    world: Record, body: Record, racer: Record, report: Record, track: Records, rules: Record
) -> None:
    strayed = abs(racer.offset) > rules.largest_offset
    offroad, collision = strayed or abs(report.off_centre) > 1, racer.hit != HIT_NOTHING
    report.offroad |= offroad
    if collision:
        report.collision, report.hit = True, racer.hit
    report.stalled = (world.tick - racer.stall_tick) >= rules.stall_seconds * rules.tick_rate
    racer.failed |= offroad or collision or report.stalled or report.turned_back
    report.terminated = (
        report.stalled
        or report.turned_back
        or strayed
        or (offroad and rules.end_off_road)
        or (collision and rules.end_on_contact)
    )
    end = track[len(track) - 1]
    out_of_road = not end.closed and racer.furthest >= end.distance - body.length
    report.truncated = not report.terminated and (world.tick >= rules.ticks or out_of_road)
    # Crawling is judged only at the end, so that a slow learner keeps its episode and its rewards.
    under_way = report.seconds - rules.stall_seconds
    if report.truncated and report.reference_seconds < _LEAST_PACE * under_way:
        report.stalled = racer.failed = True
    report.success = report.truncated and not racer.failed
    body.active = not (report.terminated or report.truncated)
