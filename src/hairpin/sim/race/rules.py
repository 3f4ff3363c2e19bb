"""Starting, advancing and judging races.

Progress is the furthest point reached along the track. Circling, reversing and crossing the
start line again therefore earn nothing.
"""

import math

from hairpin.arrays import Bools, Floats
from hairpin.sim.atlas import Layer, Table, rows_of
from hairpin.sim.contact import body_touched, obstacle_touched
from hairpin.sim.dynamics import drive
from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.race.course import locate, station_ahead
from hairpin.sim.state import (
    HIT_NOTHING,
    come_to_life,
    integer,
    place,
    remember_action,
    uniform,
    wrap_angle,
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
    throttle="f4",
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
_START_ATTEMPTS = 50
_CORNER_AHEAD = (6.0, 22.0)  # car lengths from a start, far enough to arrive at speed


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
            rearmost = _draw_start(world, track, places, car, rules) if rules.start_anywhere else 0
            clear = True
            for slot in range(bodies.shape[1]):
                station = station_ahead(track, rearmost, slot * GRID_GAP * car.length)
                _line_up(world, bodies[w, slot], racers[w, slot], track, station, car, rules)
                clear &= obstacle_touched(obstacles, world.scene, bodies[w, slot]) == HIT_NOTHING
            if clear:
                break


@kernel
def _draw_start(world: Record, track: Records, places: int, car: Record, rules: Record) -> int:
    best, longest = 0, -1.0
    for _ in range(rules.start_draws):
        station = integer(world, places)
        near, far = (
            station_ahead(track, station, _CORNER_AHEAD[0] * car.length),
            station_ahead(track, station, _CORNER_AHEAD[1] * car.length),
        )
        seconds = (track[far].time - track[near].time) % track[len(track) - 1].time
        if seconds > longest:
            best, longest = station, seconds
    return best


@kernel
def _line_up(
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
    come_to_life(body, True)
    body.length, body.width, body.height = car.length, car.width, car.height
    racer.station, racer.offset = station, offset
    racer.start = racer.furthest = racer.stall_mark = here.distance
    racer.start_time = racer.furthest_time = here.time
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
                remember_action(body, actions[w, slot, 0], actions[w, slot, 1])
                report[w, slot].steering_change = body.actions[0, 0] - body.actions[1, 0]
                report[w, slot].throttle = body.actions[0, 1]
        for _ in range(rules.repeat):
            world.tick += 1
            _move(cars, racers[w], obstacles, world.scene, car)
            for slot in range(len(cars)):
                if cars[slot].active:
                    _follow(world, cars[slot], racers[w, slot], report[w, slot], track, car)
                    _judge(world, cars[slot], racers[w, slot], report[w, slot], track, rules)


@kernel
def _move(cars: Records, racers: Records, obstacles: Layer, scene: int, car: Record) -> None:
    for body in cars:
        if body.active:
            drive(body, car, body.actions[0, 0], body.actions[0, 1], 1.0)
        else:
            body.present = False
    for slot in range(len(cars)):
        if cars[slot].active:
            hit = obstacle_touched(obstacles, scene, cars[slot])
            racers[slot].hit = hit if hit != HIT_NOTHING else body_touched(cars, slot)
    for slot in range(len(cars)):
        body = cars[slot]
        if body.active and racers[slot].hit != HIT_NOTHING:  # everything is solid
            place(body, body.last_x, body.last_y, body.last_heading)
            body.speed = 0.0


@kernel
def _follow(
    world: Record, body: Record, racer: Record, report: Record, track: Records, car: Record
) -> None:
    """Update a car's place on the track, its progress and its laps."""
    station, crossings, along, racer.offset = locate(track, racer.station, body.x, body.y)
    racer.station = station
    racer.crossings += crossings
    here, ahead, lap = track[station], track[station + 1], track[len(track) - 1]
    reached = racer.crossings * lap.distance + here.distance + along
    now = world.tick * car.dt
    if reached > racer.furthest:
        share = along / (ahead.distance - here.distance)
        time = racer.crossings * lap.time + here.time + share * (ahead.time - here.time)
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
    report.off_centre = racer.offset / max(here.left if racer.offset > 0 else here.right, 1e-3)
    report.step_seconds += car.dt
    report.speed, report.seconds, report.distance = body.speed, now, racer.distance
    report.progress, report.laps = racer.furthest - racer.start, racer.laps
    report.reference_seconds = racer.furthest_time - racer.start_time


@kernel
def _judge(
    world: Record, body: Record, racer: Record, report: Record, track: Records, rules: Record
) -> None:
    offroad, collision = abs(report.off_centre) > 1, racer.hit != HIT_NOTHING
    report.offroad |= offroad
    if collision:
        report.collision, report.hit = True, racer.hit
    report.stalled = (world.tick - racer.stall_tick) >= rules.stall_seconds * rules.tick_rate
    racer.failed |= offroad or collision or report.stalled or report.turned_back
    report.terminated = (
        report.stalled
        or report.turned_back
        or (offroad and rules.end_off_road)
        or (collision and rules.end_on_contact)
    )
    end = track[len(track) - 1]
    out_of_road = not end.closed and racer.furthest >= end.distance - body.length
    report.truncated = not report.terminated and (world.tick >= rules.ticks or out_of_road)
    report.success = report.truncated and not racer.failed
    body.active = not (report.terminated or report.truncated)
