"""One open scene, in which cars come and go and no episode ever ends.

It moves them with the race task's own dynamics, contact and track, so that a car drives here
exactly as it does in a `Simulator`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.config.sim.race import RaceRewards
from hairpin.config.sim.simulator import SimSettings
from hairpin.maps.generators.donkey import UNITS_PER_METRE
from hairpin.maps.geometry import stations, tangents
from hairpin.maps.scene import Scene
from hairpin.sim.contact import find_touched_body, find_touched_obstacle
from hairpin.sim.dynamics import drive
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import Build, Layer, MapTables
from hairpin.sim.race.course import locate, nearest_station
from hairpin.sim.race.task import Race
from hairpin.sim.state import BODY, HIT_NAMES, HIT_NOTHING, place, reset_body

_ROW_GAP, _COLUMN_GAP = 5 / UNITS_PER_METRE, 4.5 / UNITS_PER_METRE
_WHOLE_BODY = np.dtype((np.void, BODY.itemsize))

Pose = tuple[float, float, float]  # x, y and heading


@dataclass(eq=False)
class Car:
    """Lengths are metres, in the frame of the scene's file."""

    slot: int
    ticks: int  # since the scene opened, by this car's clock
    steering: float = 0.0  # these three are held until they are replaced
    throttle: float = 0.0
    brake: float = 0.0
    pose: Pose = (0.0, 0.0, 0.0)
    velocity: complex = 0j  # forward + left * 1j
    acceleration: complex = 0j  # the change of that
    yaw_rate: float = 0.0
    rolled: float = 0.0  # forwards less backwards
    station: int = 0
    along: float = 0.0  # beyond that station
    offset: float = 0.0  # left of the path
    hit: str = ""  # the last thing run into, until someone clears it
    last_contact: tuple[int, complex] = (HIT_NOTHING, 0j)  # what, and where
    crossings: list[float] = field(default_factory=list)  # times on the start line, likewise


class World:
    def __init__(self, scene: Scene, settings: SimSettings, most_cars: int) -> None:
        """Raise InputError for a scene that cannot be raced on."""
        self.scene, self.settings = scene, settings
        # Nothing is rewarded here, so a setup's own reward terms are never imported.
        race = settings.race.model_copy(update={"cars": 1, "rewards": RaceRewards()})
        # Sensors look from the task's one slot, and see the other bodies that follow it.
        self.task = Race(_CachingMapTables([scene]), 1, race, settings.car, repeat=1)
        self.task.begin(slice(None), np.ones(1, bool))
        self.task.bodies = np.zeros((1, most_cars), BODY)
        self.dt, self.ticks = self.task.dt, 0
        self.nodes = scene.lanes[0].centre
        self._bodies: Records = np.zeros(most_cars, BODY)
        self._cars: dict[int, Car] = {}
        self._track = self.task.courses.rows
        self._origin = complex(*self.task.map_tables.origins[0])
        self._node_distances = stations(self.nodes) * self._track[-1]["distance"] / scene.length
        self._directions = tangents(self.nodes, scene.lanes[0].closed)
        self._line = self._beside_path(settings.car.length / 2, 0.0)

    @property
    def car_count(self) -> int:
        return len(self._cars)

    def add_car(self) -> Car:
        slot = min(set(range(len(self._bodies))) - set(self._cars))
        car = self._cars[slot] = Car(slot, self.ticks)
        body, size = self._bodies[slot], self.settings.car
        body["length"], body["width"], body["height"] = size.length, size.width, size.height
        self.reset(car)
        return car

    def remove_car(self, car: Car) -> None:
        del self._cars[car.slot]
        self._bodies[car.slot]["present"] = False

    def reset(self, car: Car) -> None:
        """Stand a car on its own place of the grid, with the brake on."""
        row, column = divmod(car.slot, 2)
        size = self.settings.car
        behind = row * max(_ROW_GAP, 1.5 * size.length)
        reset_body(self._bodies[car.slot], False)
        self.put(car, self._beside_path(-behind, column * max(_COLUMN_GAP, 1.5 * size.width)))
        car.steering, car.throttle, car.brake = 0.0, 0.0, 1.0
        car.velocity, car.acceleration, car.yaw_rate = 0j, 0j, 0.0
        car.hit, car.last_contact, car.crossings = "", (HIT_NOTHING, 0j), []

    def put(self, car: Car, pose: Pose) -> None:
        """Teleport a car, which keeps its speed. On top of another, it is a ghost until clear."""
        body, local = self._bodies[car.slot], complex(*pose[:2]) - self._origin
        place(body, local.real, local.imag, pose[2])
        body["present"] = find_touched_body(self._bodies, car.slot) == HIT_NOTHING
        car.station = nearest_station(self._track, body["x"], body["y"])
        self._locate(car)

    def tick(self, cars: Sequence[Car]) -> None:
        """Move `cars` on by one tick. The others stand still, and are solid."""
        slots, hits = np.array([car.slot for car in cars]), np.zeros(len(cars), np.int64)
        controls = np.array([(car.steering, car.throttle, car.brake) for car in cars], np.float32)
        _move(self._bodies, slots, controls, self.task.car, self.task.obstacles, hits)
        for car, hit in zip(cars, hits.tolist(), strict=True):
            before = car.pose
            car.ticks += 1
            self.ticks = max(self.ticks, car.ticks)
            self._locate(car)
            self._note_motion(car, before)
            self._note_crossing(car, before)
            if hit != HIT_NOTHING:
                self._note_contact(car, hit)

    def look_from(self, car: Car, ahead: float = 0.0, left: float = 0.0) -> None:
        """Have the task's sensors look from a place on `car`."""
        # As bytes, since NumPy copies records field by field.
        rows, seen = self._bodies.view(_WHOLE_BODY), self.task.bodies[0].view(_WHOLE_BODY)
        seen[:] = rows
        seen[0], seen[car.slot] = rows[car.slot], rows[0]
        body = self.task.bodies[0, 0]
        body["x"] += ahead * body["cos"] - left * body["sin"]
        body["y"] += ahead * body["sin"] + left * body["cos"]

    def node_pose(self, index: int) -> Pose:
        (x, y), (east, north) = self.nodes[index], self._directions[index]
        return float(x), float(y), math.atan2(north, east)

    def node_of(self, car: Car) -> int:
        """Find the node that begins the stretch of path beside a car."""
        distance = self._track[car.station]["distance"] + car.along
        return int(self._node_distances.searchsorted(distance, "right")) - 1

    def _beside_path(self, distance: float, left: float) -> Pose:
        """Go `distance` from the start, and up to `left` of the path if the road is that wide."""
        track = self._track
        distance = distance % track[-1]["distance"] if track[0]["closed"] else distance
        here = track[max(track["distance"].searchsorted(distance, "right") - 1, 0)]
        left = min(left, max(float(here["left"]) - self.settings.car.width / 2, 0.0))
        direction = complex(here["cos"], here["sin"])
        spot = self._origin + complex(here["x"], here["y"])
        spot += direction * complex(distance - here["distance"], left)
        return spot.real, spot.imag, math.atan2(direction.imag, direction.real)

    def _locate(self, car: Car) -> None:
        body = self._bodies[car.slot]
        x, y = body["x"], body["y"]
        car.station, _, car.along, car.offset = locate(self._track, car.station, x, y)
        spot = self._origin + complex(x, y)
        car.pose = spot.real, spot.imag, float(body["heading"])

    def _note_motion(self, car: Car, before: Pose) -> None:
        turn = math.remainder(car.pose[2] - before[2], math.tau)
        moved = _seen_from((*before[:2], before[2] + turn / 2), car.pose)
        speed = float(self._bodies[car.slot]["speed"])
        velocity = abs(speed) * moved / abs(moved) if moved else complex(speed)
        car.acceleration, car.velocity = (velocity - car.velocity) / self.dt, velocity
        car.yaw_rate = turn / self.dt
        car.rolled += moved.real

    def _note_crossing(self, car: Car, before: Pose) -> None:
        """The line is timed at the tail of the first car, so its clock starts as it moves off."""
        start, end = _seen_from(self._line, before), _seen_from(self._line, car.pose)
        road, margin = self._track[0], self.settings.car.width
        on_road = -road["right"] - margin < end.imag < road["left"] + margin
        if on_road and (start.real < 0) != (end.real < 0):
            car.crossings.append((car.ticks - end.real / (end.real - start.real)) * self.dt)

    def _note_contact(self, car: Car, hit: int) -> None:
        """Pressing on against the same thing is not a new hit."""
        (kind, where), here = car.last_contact, complex(*car.pose[:2])
        if kind != hit or abs(here - where) > self.settings.car.length:
            car.hit = HIT_NAMES[hit]
        car.last_contact = hit, here


class _CachingMapTables(MapTables):
    """Builds each layer once, so that a client who sets up a sensor holds up nobody else."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        super().__init__(scenes)
        self._layers: dict[str, Layer] = {}

    def layer(self, build: Build, dtype: np.dtype[Any], **grid: Any) -> Layer:
        if (key := f"{build} {grid}") not in self._layers:
            self._layers[key] = super().layer(build, dtype, **grid)
        return self._layers[key]


def _seen_from(viewer: Pose, other: Pose) -> complex:
    """Return metres ahead + metres to the left * 1j."""
    apart = complex(other[0] - viewer[0], other[1] - viewer[1])
    return apart * complex(math.cos(viewer[2]), -math.sin(viewer[2]))


@kernel
def _move(
    bodies: Records, slots: Ints, controls: Floats, car: Record, obstacles: Layer, hits: Ints
) -> None:
    for index, slot in enumerate(slots):
        _drive(bodies[slot], car, controls[index, 0], controls[index, 1], controls[index, 2])
    for index, slot in enumerate(slots):
        body, other = bodies[slot], find_touched_body(bodies, slot)
        hits[index] = find_touched_obstacle(obstacles, 0, body)
        body.present |= other == HIT_NOTHING
        if body.present and hits[index] == HIT_NOTHING:
            hits[index] = other
    for index, slot in enumerate(slots):
        body = bodies[slot]
        if hits[index] != HIT_NOTHING:
            body.x, body.y, body.heading = body.last_x, body.last_y, body.last_heading
            body.speed = 0.0
        # Others may move while this one waits, and must not meet it where it no longer is.
        body.last_x, body.last_y, body.last_heading = body.x, body.y, body.heading
        body.cos, body.sin = math.cos(body.heading), math.sin(body.heading)


@kernel
def _drive(body: Record, car: Record, steering: float, throttle: float, brake: float) -> None:
    """The Donkey has a brake and a motor that turns either way, where `drive` has one pedal."""
    if body.speed == 0 and brake > 0 and brake >= abs(throttle):
        body.pedal, pedal = 0.0, 0.0
    else:
        if body.speed == 0 and throttle < 0:
            body.speed = -1e-6  # `drive` would take a light pedal for the brake
        pedal = throttle + (brake if body.speed < 0 else -brake)
    car.reverse_speed = car.top_speed if body.speed < 0 else 0.0
    drive(body, car, steering, min(max(pedal, -1.0), 1.0), 1.0)
