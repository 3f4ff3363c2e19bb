"""Pure pursuit of the centre line, with full knowledge of the track."""

import math

from hairpin.arrays import Floats
from hairpin.sim.dynamics import steering_for
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Table, rows_of
from hairpin.sim.race.course import station_ahead
from hairpin.sim.state import to_body_frame

_THROTTLE_GAIN = 25.0  # per share of top speed


@kernel
def pursue(
    worlds: Records,
    bodies: Records,
    racers: Records,
    courses: Table,
    car: Record,
    pace: float,
    actions: Floats,
) -> None:
    for w in range(len(worlds)):
        scene = worlds[w].scene
        track = rows_of(courses, scene)
        for slot in range(bodies.shape[1]):
            body, station = bodies[w, slot], racers[w, slot].station
            aim = track[station_ahead(track, station, body.length + 0.35 * abs(body.speed))]
            ahead, left = to_body_frame(body, aim.x, aim.y)
            curvature = 2 * left / max(ahead**2 + left**2, 1e-6)
            actions[w, slot, 0] = steering_for(body, car, curvature)
            excess = body.speed - pace * _speed_allowed(track, station, abs(body.speed), car)
            throttle = 0.3 - _THROTTLE_GAIN * excess / car.top_speed
            actions[w, slot, 1] = min(max(throttle, -1.0), 1.0)


@kernel
def _speed_allowed(track: Records, station: int, speed: float, car: Record) -> float:
    """A car without a brake has to look further, and leave the slowing down to drag."""
    allowed, gap = car.top_speed, 0.4 if car.has_brake else 0.2  # seconds; the pedals lag
    for index in range(2 if car.has_brake else 12):
        metres = index * gap * speed
        place = station_ahead(track, station, metres)
        here, beyond = track[place], track[place + 1]
        reference = (beyond.distance - here.distance) / (beyond.time - here.time)
        allowed = min(allowed, reference * math.exp(0.0 if car.has_brake else car.drag * metres))
    return float(allowed)
