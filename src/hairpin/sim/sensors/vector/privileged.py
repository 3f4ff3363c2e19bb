"""What a racing teacher knows, and no sensor on a car could measure."""

import math

from gymnasium import spaces

from hairpin.arrays import Bools, Floats
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer, Table, rows_of
from hairpin.sim.race.task import Race
from hairpin.sim.sensors.base import Sensor
from hairpin.sim.sensors.vector.race import RaceVector, write_rays
from hairpin.sim.state import to_body_frame
from hairpin.sim.step import Observation

PRIVILEGED = "privileged"
_LOOK_AHEAD = (0.5, 1.0, 1.5, 2.25, 3.0, 4.0, 5.5, 7.0, 9.0)  # car lengths
_AHEAD_AT = 5
_RAYS_AT = _AHEAD_AT + 2 * len(_LOOK_AHEAD)
_BOUND = 5.0


class Privileged(Sensor):
    """This has the car's speed and place, the road ahead with its reference speed, and rays.

    It differs from `vector` in what makes a teacher easy to copy. It changes smoothly between the
    track's stations, reaches no further than a camera can make out, and leaves out past actions,
    whose meaning depends on how long each is held. All of it is of about unit size.
    """

    def __init__(self, race: Race) -> None:
        vector = RaceVector(race)
        self.race, self.cones, self.directions = race, vector.cones, vector.directions
        size = _RAYS_AT + self.directions.shape[1]
        self.spaces = {PRIVILEGED: spaces.Box(-_BOUND, _BOUND, (size,))}

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        race = self.race
        state = race.worlds[span], race.bodies[span], race.racers[span]
        geometry = race.courses, self.cones, self.directions
        _observe(*state, wanted, *geometry, race.car, out[PRIVILEGED])


@kernel
def _observe(
    worlds: Records,
    bodies: Records,
    racers: Records,
    wanted: Bools,
    courses: Table,
    cones: Layer,
    directions: Floats,
    car: Record,
    out: Floats,
) -> None:
    for w in range(len(worlds)):
        scene = worlds[w].scene
        for slot in range(bodies.shape[1]):
            if wanted[w, slot]:
                row = out[w, slot]
                _write_road(bodies[w, slot], racers[w, slot], rows_of(courses, scene), car, row)
                write_rays(bodies[w], slot, scene, cones, directions, row[_RAYS_AT:])
                for index in range(len(row)):
                    row[index] = min(max(row[index], -_BOUND), _BOUND)


@kernel
def _write_road(body: Record, racer: Record, track: Records, car: Record, row: Floats) -> None:
    here, stretches = track[racer.station], len(track) - 1
    spacing = track[stretches].distance / stretches
    along = (body.x - here.x) * here.cos + (body.y - here.y) * here.sin
    row[0] = 4 * body.speed / car.top_speed - 2
    row[1] = 3 * racer.offset / body.length
    row[2] = 2 * (here.left - racer.offset) / body.length - 2
    row[3] = 2 * (here.right + racer.offset) / body.length - 2
    row[4] = _compare_speed(body, track, racer.station)
    for index in range(len(_LOOK_AHEAD)):
        place = racer.station + max(along + _LOOK_AHEAD[index] * body.length, 0.0) / spacing
        place = place % stretches if here.closed else min(place, stretches - 0.5)
        station = min(int(place), stretches - 1)
        near, far, share = track[station], track[station + 1], place - station
        x, y = near.x + share * (far.x - near.x), near.y + share * (far.y - near.y)
        ahead, left = to_body_frame(body, x, y)
        row[_AHEAD_AT + 2 * index] = 4 * math.atan2(left, ahead)
        row[_AHEAD_AT + 2 * index + 1] = _compare_speed(body, track, station)


@kernel
def _compare_speed(body: Record, track: Records, station: int) -> float:
    """Give the car's speed beyond the reference speed at a station, in thirds of the latter."""
    near, far = track[station], track[station + 1]
    return float(3 * (body.speed * (far.time - near.time) / (far.distance - near.distance) - 1))
