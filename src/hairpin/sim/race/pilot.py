"""Pure pursuit of the centre line, with full knowledge of the track."""

from hairpin.arrays import Floats
from hairpin.sim.atlas import Table, rows_of
from hairpin.sim.dynamics import steering_for
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.race.course import station_ahead
from hairpin.sim.state import to_body_frame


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
            wanted = car.top_speed
            for seconds in (0.0, 0.4):  # the pedals lag
                index = station_ahead(track, station, seconds * abs(body.speed))
                here, beyond = track[index], track[index + 1]
                wanted = min(wanted, (beyond.distance - here.distance) / (beyond.time - here.time))
            actions[w, slot, 1] = min(max(pace * wanted - body.speed + 0.3, -1.0), 1.0)
