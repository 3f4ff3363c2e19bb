"""What a racer knows of itself, and the compact view of the track ahead."""

import math

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats
from hairpin.maps.scene import Scene
from hairpin.sim.contact import SEGMENT, build_obstacles
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Layer, Table, members_near, rows_of
from hairpin.sim.race.course import station_ahead
from hairpin.sim.race.task import Race
from hairpin.sim.sensors.base import Sensor, Shapes
from hairpin.sim.sensors.lidar import cast_at_bodies, cast_at_segment, ray_directions
from hairpin.sim.state import ACTION_HISTORY, to_body_frame
from hairpin.sim.step import Observation

STATE_SIZE = 1 + 2 * ACTION_HISTORY
LOOK_AHEAD = (1.0, 2.0, 3.5, 5.0, 7.0, 9.5, 12.5, 16.0, 20.0)  # car lengths
PLACE_AT = STATE_SIZE  # offset, heading error, room on the left and on the right
AHEAD_AT = PLACE_AT + 4
RAYS_AT = AHEAD_AT + 2 * len(LOOK_AHEAD)
_RAYS, RAY_RANGE = 16, 10.0  # car lengths
_BOUND = 4.0


class RacerState(Sensor):
    """`state` is speed as a share of top speed, then the last actions, newest first. `history` is
    those actions alone, for a car that cannot measure its speed. Neither tells of the track."""

    def __init__(self, race: Race) -> None:
        self.race = race
        sizes = {"state": STATE_SIZE * race.settings.state, "history": 2 * race.settings.history}
        self.spaces = {key: spaces.Box(-1, 1, (size,)) for key, size in sizes.items() if size}

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        if "state" in self.spaces:
            _observe_states(self.race.bodies[span], wanted, self.race.car, out["state"])
        if "history" in self.spaces:
            history = self.race.racers[span]["controls"]["history"][..., : out["history"].shape[2]]
            np.copyto(out["history"], history, where=wanted[..., None])


class RaceVector(Sensor):
    """This has own state, place on the road, the centre line ahead, and rays to obstacles."""

    includes_own_state = True

    def __init__(self, race: Race) -> None:
        self.race = race
        self.spaces = {"vector": spaces.Box(-_BOUND, _BOUND, (RAYS_AT + _RAYS,))}
        self.directions = ray_directions(_RAYS, math.radians(120))
        reach = RAY_RANGE * race.car["length"]
        self.cones = race.map_tables.layer(_cones, SEGMENT, cell=32 * race.scale, reach=reach)

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        race = self.race
        state = race.worlds[span], race.bodies[span], race.racers[span]
        geometry = race.courses, self.cones, self.directions
        _observe_vectors(*state, wanted, *geometry, race.car, out["vector"])

    def picture(self, obs: Observation, length: float, width: float) -> Shapes:
        reach = (1 - obs["vector"][RAYS_AT:]) * RAY_RANGE * length
        shares = obs["vector"][AHEAD_AT:RAYS_AT].reshape(-1, 2)
        route = shares * np.array(LOOK_AHEAD)[:, None] * length
        return Shapes(rays=(self.directions * reach).T, route=route)


def _cones(scene: Scene) -> Records:
    return build_obstacles(scene.replace(edges=()))


@kernel
def _write_state(body: Record, car: Record, out: Floats) -> None:
    out[0] = min(max(body.speed / car.top_speed, -1.0), 1.0)
    for age in range(ACTION_HISTORY):
        out[1 + 2 * age], out[2 + 2 * age] = body.actions[age, 0], body.actions[age, 1]


@kernel
def _observe_states(bodies: Records, wanted: Bools, car: Record, out: Floats) -> None:
    for w in range(len(bodies)):
        for slot in range(bodies.shape[1]):
            if wanted[w, slot]:
                _write_state(bodies[w, slot], car, out[w, slot])


@kernel
def _observe_vectors(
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
        track = rows_of(courses, scene)
        for slot in range(bodies.shape[1]):
            if not wanted[w, slot]:
                continue
            body, vector = bodies[w, slot], out[w, slot]
            _write_state(body, car, vector)
            _write_road(body, racers[w, slot], track, vector)
            write_rays(bodies[w], slot, scene, cones, directions, vector[RAYS_AT:])
            for index in range(len(vector)):
                vector[index] = min(max(vector[index], -_BOUND), _BOUND)


@kernel
def write_rays(
    cars: Records, slot: int, scene: int, cones: Layer, directions: Floats, nearness: Floats
) -> None:
    """Fill `nearness` [rays], from 0 where no cone or car is in range to 1 where one is touched."""
    body = cars[slot]
    reach = RAY_RANGE * body.length
    nearness[:] = 1 / reach
    start, stop = members_near(cones, scene, body.x, body.y)
    for member in range(start, stop):
        cast_at_segment(body, cones.rows[cones.members[member]], directions, nearness)
    cast_at_bodies(cars, slot, reach, directions, nearness)
    for ray in range(len(nearness)):
        nearness[ray] = 1 - 1 / (nearness[ray] * reach)


@kernel
def _write_road(body: Record, racer: Record, track: Records, vector: Floats) -> None:
    here, unit = track[racer.station], 2 * body.length
    vector[PLACE_AT] = racer.offset / body.length
    vector[PLACE_AT + 1] = here.cos * body.sin - here.sin * body.cos
    vector[PLACE_AT + 2] = (here.left - racer.offset) / unit
    vector[PLACE_AT + 3] = (here.right + racer.offset) / unit
    for index in range(len(LOOK_AHEAD)):
        metres = LOOK_AHEAD[index] * body.length
        point = track[station_ahead(track, racer.station, metres)]
        ahead, left = to_body_frame(body, point.x, point.y)
        vector[AHEAD_AT + 2 * index] = ahead / metres
        vector[AHEAD_AT + 2 * index + 1] = left / metres
