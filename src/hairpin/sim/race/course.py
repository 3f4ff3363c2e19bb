"""A track as evenly spaced stations, with the reference speed that pace is measured against."""

import math

import numpy as np

from hairpin.arrays import Floats
from hairpin.maps.geometry import curvatures, stations
from hairpin.maps.scene import Scene
from hairpin.maps.track import smooth_lane
from hairpin.sim.dynamics import engine_limit
from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.map_tables import origin_of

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


def course(scene: Scene, car: Record) -> Records:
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
    """[n] the fastest flying lap along the centre line that the car's grip and power allow, m/s."""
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
    """Metres along one stretch and to its left, and the squared distance from it."""
    here = track[station]
    dx, dy = x - here.x, y - here.y
    ahead, offset = dx * here.cos + dy * here.sin, dy * here.cos - dx * here.sin
    along = min(max(ahead, 0.0), track[station + 1].distance - here.distance)
    return along, offset, (ahead - along) ** 2 + offset**2


@kernel
def station_ahead(track: Records, station: int, metres: float) -> int:
    """The station about `metres` further on, or the last of an open track."""
    stretches = len(track) - 1
    station += round(metres * stretches / track[stretches].distance)
    return station % stretches if track[0].closed else min(station, stretches - 1)
