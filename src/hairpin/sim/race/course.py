"""A track as evenly spaced stations, its reference speed, and the driver that follows both."""

import math

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.maps.geometry import curvatures, stations
from hairpin.maps.scene import Scene
from hairpin.maps.track import smooth_lane
from hairpin.sim.dynamics import compute_steering, engine_limit
from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.map_tables import Table, origin_of, rows_of
from hairpin.sim.state import to_body_frame

# A closed track's last station repeats its first, one lap further on.
STATION = record_type(
    x="f4",
    y="f4",
    cos="f4",  # direction to the next station
    sin="f4",
    left="f4",  # metres of road on each side
    right="f4",
    distance="f8",  # from the start line
    time="f8",  # that the reference speed profile takes from the start line
    closed="?",
)

_THROTTLE_GAIN = 25.0  # per share of top speed


def build_course(scene: Scene, car: Record) -> Records:
    road = smooth_lane(scene.lanes[0])
    order = np.arange(len(road.centre) + road.closed) % len(road.centre)
    centre = road.centre[order] - origin_of(scene)
    rows = np.zeros(len(order), STATION)
    rows["x"], rows["y"] = centre.T
    rows["left"], rows["right"] = road.left_width[order], road.right_width[order]
    rows["distance"], rows["closed"] = stations(centre), road.closed
    lengths = np.diff(rows["distance"])
    directions = np.diff(centre, axis=0) / np.maximum(lengths, 1e-9)[:, None]
    rows["cos"], rows["sin"] = np.vstack([directions, directions[-1:]]).T
    speeds = speed_profile(curvatures(road.centre, road.closed), lengths, road.closed, car)[order]
    rows["time"][1:] = np.cumsum(2 * lengths / (speeds[:-1] + speeds[1:]))
    return rows


def speed_profile(curvature: Floats, lengths: Floats, closed: bool, car: Record) -> Floats:
    """Return the speeds [n] (m/s) of the fastest flying lap that grip and power allow."""
    bends = np.maximum(np.abs(curvature), 1e-9)
    speeds: Floats = np.minimum(np.sqrt(car["grip"] / bends), car["top_speed"])
    _limit_by_acceleration(speeds, bends, lengths, closed, car)
    return speeds


@kernel
def _limit_by_acceleration(
    speeds: Floats, bends: Floats, lengths: Floats, closed: bool, car: Record
) -> None:
    count = len(speeds)
    spans = 2 * count if closed else count - 1  # a second lap carries limits over the start line
    for span in range(spans):
        here, ahead = span % count, (span + 1) % count
        speed = speeds[here]
        gain = min(engine_limit(car, speed), _spare_grip(car, speed, bends[here]))
        reachable = speed**2 + 2 * (gain - car.drag * speed**2) * lengths[here]
        speeds[ahead] = min(speeds[ahead], math.sqrt(max(reachable, 0.01)))
    for span in range(spans - 1, -1, -1):
        here, ahead = span % count, (span + 1) % count
        speed = speeds[ahead]
        loss = min(car.braking, _spare_grip(car, speed, bends[ahead])) + car.drag * speed**2
        speeds[here] = min(speeds[here], math.sqrt(speed**2 + 2 * loss * lengths[here]))


@kernel
def _spare_grip(car: Record, speed: float, bend: float) -> float:
    return math.sqrt(max(car.grip**2 - (speed * speed * bend) ** 2, 0.0))


@kernel
def locate(track: Records, station: int, x: float, y: float) -> tuple[int, int, float, float]:
    """Follow the track from `station` to the stretch nearest a point.

    Only neighbours are tried, so a track may cross itself. Returns that stretch's first station,
    the start-line crossings on the way (negative backwards), and the metres along and to the left.
    """
    stretches, crossings = len(track) - 1, 0
    best = _relative_to(track, station, x, y)[2]
    for direction in (1, -1):
        for _attempt in range(stretches):
            neighbour = station + direction
            wrapped = neighbour < 0 or neighbour == stretches
            if wrapped and not track[0].closed:
                break
            distance = _relative_to(track, neighbour % stretches, x, y)[2]
            if distance >= best:
                break
            best, station = distance, neighbour % stretches
            crossings += direction * wrapped
    along, offset, _ = _relative_to(track, station, x, y)
    return station, crossings, along, offset


@kernel
def nearest_station(track: Records, x: float, y: float) -> int:
    best, least = 0, _relative_to(track, 0, x, y)[2]
    for station in range(1, len(track) - 1):
        distance = _relative_to(track, station, x, y)[2]
        if distance < least:
            best, least = station, distance
    return best


@kernel
def _relative_to(track: Records, station: int, x: float, y: float) -> tuple[float, float, float]:
    """Return metres along one stretch and to its left, and the squared distance from it."""
    here = track[station]
    dx, dy = x - here.x, y - here.y
    ahead, offset = dx * here.cos + dy * here.sin, dy * here.cos - dx * here.sin
    along = min(max(ahead, 0.0), track[station + 1].distance - here.distance)
    return along, offset, (ahead - along) ** 2 + offset**2


@kernel
def station_ahead(track: Records, station: int, metres: float) -> int:
    """Return the station about `metres` further on, or the last of an open track."""
    stretches = len(track) - 1
    station += round(metres * stretches / track[stretches].distance)
    return station % stretches if track[0].closed else min(station, stretches - 1)


@kernel
def trace_centre_lines(
    worlds: Records, racers: Records, wanted: Bools, courses: Table, gap: float, lines: Floats
) -> None:
    """Fill `lines` [worlds, slots, points, 2] with the centre line ahead, every `gap` metres."""
    for w in range(len(worlds)):
        track = rows_of(courses, worlds[w].scene)
        for slot in range(wanted.shape[1]):
            for index in range(lines.shape[2] if wanted[w, slot] else 0):
                station = track[station_ahead(track, racers[w, slot].station, index * gap)]
                lines[w, slot, index, 0], lines[w, slot, index, 1] = station.x, station.y


@kernel
def compute_pursuit_actions(
    worlds: Records,
    bodies: Records,
    racers: Records,
    courses: Table,
    car: Record,
    pace: float,
    actions: Floats,
) -> None:
    """Fill `actions` [worlds, slots, 2] by pure pursuit, at `pace` times the reference speed."""
    for w in range(len(worlds)):
        scene = worlds[w].scene
        track = rows_of(courses, scene)
        for slot in range(bodies.shape[1]):
            body, station = bodies[w, slot], racers[w, slot].station
            aim = track[station_ahead(track, station, body.length + 0.35 * abs(body.speed))]
            ahead, left = to_body_frame(body, aim.x, aim.y)
            curvature = 2 * left / max(ahead**2 + left**2, 1e-6)
            actions[w, slot, 0] = compute_steering(body, car, curvature)
            excess = body.speed - pace * _speed_allowed(track, station, abs(body.speed), car)
            throttle = 0.3 - _THROTTLE_GAIN * excess / car.top_speed
            actions[w, slot, 1] = min(max(throttle, -1.0), 1.0)


@kernel
def _speed_allowed(track: Records, station: int, speed: float, car: Record) -> float:
    """Return the reference speed ahead. A car without a brake looks further, and coasts."""
    allowed, gap = car.top_speed, 0.4 if car.has_brake else 0.2  # seconds; the pedals lag
    for index in range(2 if car.has_brake else 12):
        metres = index * gap * speed
        place = station_ahead(track, station, metres)
        here, beyond = track[place], track[place + 1]
        reference = (beyond.distance - here.distance) / (beyond.time - here.time)
        allowed = min(allowed, reference * math.exp(0.0 if car.has_brake else car.drag * metres))
    return float(allowed)
