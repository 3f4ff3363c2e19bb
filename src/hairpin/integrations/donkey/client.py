"""Donkey simulators as an environment: the race task, with their own physics and cameras."""

import copy
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Bools
from hairpin.config.env import Address, RemoteSettings, parse_addresses
from hairpin.config.sim.sensors import CameraSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.contract import EpisodesLostError
from hairpin.envs.remote import Link, RemoteSimulator, shared_link
from hairpin.errors import HairpinError, InputError
from hairpin.integrations.donkey.connection import LinkError
from hairpin.integrations.donkey.remote_car import RemoteCar, Tick
from hairpin.maps.scene import Scene
from hairpin.sim.map_tables import MapTables
from hairpin.sim.race.task import Race
from hairpin.sim.seeds import derive_seed
from hairpin.sim.sensors.base import Sensor
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.step import Observation, Step
from hairpin.sim.task import Task

logger = logging.getLogger("hairpin")

_RANDOM_SCENE = "generated_road"  # Unity lays out another each time that it is loaded
_TICK_RATE, _FRAME_SIDES = 20, range(16, 513)
_ROUNDING = 1e-3  # metres
_STEPS_TIMED, _LAGGING = 100, 1.5  # frames for each control
_ONE_START = (
    "{} ignores set_position, so no start but the line was tested. Use a newer build, or ask for "
    "that with --sim.race.start line."
)


def download_track(address: str, settings: RemoteSettings) -> Scene:
    addresses = parse_addresses(address)
    if addresses[0].kind != "donkey":
        raise InputError(f"Only a Donkey simulator's track can be downloaded, not {address}.")
    link = DonkeyLink(addresses, settings)
    try:
        return link.open(settings.layout)
    finally:
        link.disconnect()


class DonkeyLink(Link):
    """Holds a car in each of several simulators, all on one track, and reconnects when lost."""

    def __init__(self, addresses: Sequence[Address], settings: RemoteSettings) -> None:
        self.addresses, self.settings = addresses, settings
        self.cars: list[RemoteCar] = []
        self.can_vary = False
        """Says whether a layout has been seen to change the track."""
        self._layout: int | None = None
        self._losses, self._unproven = 0, set[int]()

    def open(self, layout: int | None) -> Scene:
        """Do as `load`, before any work has been done, so that a failure is bad input."""
        try:
            return self._load(layout)
        except LinkError as error:
            raise InputError(str(error)) from error

    def load(self, layout: int | None) -> Scene:
        """Have every simulator on the road of this seed, or on its scene as it loads."""
        if not self.cars:  # a simulator that is being restarted needs a while
            time.sleep(self.settings.timeout_seconds * (self._losses > 1))
        with self.guarded():
            return self._load(layout)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """After a failure, `load` connects again."""
        try:
            yield
        except LinkError as error:
            self.disconnect()
            self._losses, self._unproven = self._losses + 1, set(range(len(self.addresses)))
            if self._losses > self.settings.reconnections:
                tried = f"Attempts to connect again: {self._losses - 1} (remote.reconnections)."
                raise HairpinError(f"{error} {tried}") from error
            logger.warning("%s Connecting again.", error)
            raise EpisodesLostError(str(error)) from error

    def note_finished(self, car: int) -> None:
        """Losses are forgiven once every car has driven an episode to its end and begun another."""
        self._unproven.discard(car)
        if not self._unproven:
            self._losses = 0

    def disconnect(self) -> None:
        while self.cars:
            self.cars.pop().close()

    def _load(self, layout: int | None) -> Scene:
        if layout is None and self.addresses[0].scene == _RANDOM_SCENE:
            layout = 0
        if layout is None and self._layout is not None:
            self.disconnect()
        if not self.cars:
            self._layout = None
            for address in self.addresses:
                self.cars.append(RemoteCar(address, self.settings))
            self.scene_names = self.cars[0].scene_names
        if layout is not None and layout != self._layout:
            before, self._layout = self.cars[0].scene.fingerprint, layout
            for car in self.cars:
                car.lay_out(layout)
            self.can_vary |= self.cars[0].scene.fingerprint != before
        first = self.cars[0]
        for car in self.cars[1:]:
            if car.scene.fingerprint != first.scene.fingerprint:
                problem = f"has another track than the one at {first.address}"
                raise LinkError(car.address, problem, "that they are the same build")
        return first.scene


def open_donkey(
    addresses: Sequence[Address],
    settings: RemoteSettings,
    sim: SimSettings,
    seed: int,
    small: bool,
    layout_steps: int | None = None,
) -> "DonkeySimulator":
    """With `layout_steps`, a fresh layout is drawn after each so many agent steps."""
    if sim.task != "race" or sim.race.cars != 1 or sim.race.tick_rate != _TICK_RATE:
        raise InputError(
            f"A Donkey simulator races one car at {_TICK_RATE} ticks a second. Use the `donkey` "
            "preset, and leave sim.task, sim.race.cars and sim.race.tick_rate as they are."
        )
    sides = sim.camera.height, sim.camera.width
    if sim.sensor == "camera" and not all(side in _FRAME_SIDES for side in sides):
        raise InputError("A Donkey simulator's sim.camera has 16 to 512 pixels each way.")
    with shared_link(repr(addresses), partial(DonkeyLink, addresses, settings)) as link:
        return DonkeySimulator(link, sim, seed, small, settings.layout, layout_steps)


class DonkeySimulator(RemoteSimulator):
    """It has one world for each simulator."""

    link: DonkeyLink

    def __init__(
        self,
        link: DonkeyLink,
        settings: SimSettings,
        seed: int,
        small: bool,
        layout: int | None,
        layout_steps: int | None,
    ) -> None:
        self._layout, self._layout_steps = layout, layout_steps
        self._layout_seed, self._steps, self._round = seed, 0, 0
        scene = link.open(self._wanted_layout())
        for notice in scene.notices if link.users == 1 else ():
            logger.warning("%s: %s", scene.name, notice)
        super().__init__(link, scene, settings, len(link.addresses), seed, small)

    @property
    def gaps(self) -> tuple[str, ...]:  # type: ignore[override]
        stuck = (car.address for car in self.link.cars if not car.can_teleport)
        return (*self.scenes[0].notices, *(_ONE_START.format(address) for address in stuck))

    def step(self, actions: ArrayLike) -> Step:
        if self._rounds_due() != self._round:
            self.link.active_env = None
        step = super().step(actions)
        self._steps += self.num_agents
        return step

    def save_state(self) -> dict[str, Array]:
        return {**super().save_state(), "steps": np.array([self._steps])}

    def load_state(self, state: dict[str, Array]) -> Step:
        self._steps = int(state["steps"][0])
        return super().load_state(state)

    def _prepare(self) -> None:
        scene, before = self.link.load(self._wanted_layout()), self.scenes[0].fingerprint
        facts = scene.name, scene.fingerprint
        if self._round != self._rounds_due() and scene.fingerprint == before:
            logger.warning("No fresh layout: %s is one fixed track (fingerprint %s).", *facts)
        elif self._round != self._rounds_due():
            logger.info("A fresh layout of %s: fingerprint %s.", *facts)
        elif scene.fingerprint != before:
            logger.warning("%s is another track than before: fingerprint %s.", *facts)
        self._round = self._rounds_due()
        if scene.fingerprint != before:
            self._move_to(scene)
        assert isinstance(self.task, DonkeyRace)
        self.task.is_assigned = self._is_assigned
        for index, sensor in enumerate(self.sensors):
            if isinstance(sensor, Camera):
                self.sensors[index] = DonkeyCamera(self.link, sensor, self.settings.camera)
            if isinstance(self.sensors[index], DonkeyCamera):
                with self.link.guarded():
                    for car in self.link.cars:
                        car.fit_camera(self.settings.camera)

    def _restart_and_observe(self, span: slice) -> None:
        """Only a car that has also been put back shows that its simulator works."""
        finished = np.flatnonzero(~self.task.bodies["active"][:, 0]).tolist()
        super()._restart_and_observe(span)
        for world in finished:
            self.link.note_finished(world)

    def _new_task(self, map_tables: MapTables, worlds: int, slots: int | None) -> Task:
        return DonkeyRace(map_tables, self.settings, self.link)

    def _rounds_due(self) -> int:
        return self._steps // self._layout_steps if self._layout_steps else 0

    def _wanted_layout(self) -> int | None:
        if self._layout_steps is None:
            return self._layout
        return derive_seed(self._layout_seed, f"layout {self._rounds_due()}") % 2**31


class DonkeyRace(Race):
    is_assigned = False
    """Says whether the episodes are an evaluation's. In others, pauses count against nobody."""

    def __init__(self, map_tables: MapTables, sim: SimSettings, link: DonkeyLink) -> None:
        super().__init__(map_tables, len(link.addresses), sim.race, sim.car, sim.action_repeat)
        self.link, self._repeat, self._reverses = link, sim.action_repeat, sim.car.reverse_speed
        self._lowest, self._highest = sim.race.action_space.low, sim.race.action_space.high
        self._frame_counts: list[int] = []
        self._parked = np.zeros(len(link.addresses), bool)

    def begin(self, span: slice, starting: Bools) -> None:
        """Places are drawn as ever, so that a seed means the same as in Hairpin's simulator."""
        super().begin(span, starting)
        # A reset takes several frames, for which the cars that still count would go unsteered.
        self._parked[starting] = self.is_assigned and not (starting | self._parked).all()
        cars = self.link.cars
        with self.link.guarded():
            for world in np.flatnonzero(starting & ~self._parked):
                body = self.bodies[world, 0]
                x, y = (self.map_tables.origins[0] + (body["x"], body["y"])).tolist()
                is_drawn = self.settings.start == "anywhere"
                cars[world].reset((x, y, float(body["heading"])) if is_drawn else None)
        drawn, stations = self.bodies[:, 0].copy(), self.racers["station"][:, 0].copy()
        self.begin_at(starting, np.array([car.now[:3] for car in cars]))
        # A drawn place is right on a station, where rounding would choose between two stretches.
        is_there = np.hypot(*(self.bodies[axis][:, 0] - drawn[axis] for axis in "xy")) < _ROUNDING
        self.racers["station"][is_there, 0] = stations[is_there]

    def advance(self, span: slice, actions: Array) -> None:
        for world, ticks in enumerate(self._drive(actions[:, 0])):
            was_paused = False
            if not self.worlds[world]["tick"]:  # the clock starts with the first action
                ticks = ticks[-self._repeat :]
            elif not self.is_assigned:
                was_paused = any(tick.was_braked for tick in ticks)
                ticks = [tick for tick in ticks if tick.hit or not tick.was_braked] or ticks[-1:]
            poses = np.array([[tick[:4] for tick in ticks]])
            hits = np.array([[tick.hit for tick in ticks]])
            self._only(world).advance_to(actions[world], poses, hits)
            if was_paused and self.report[world, 0]["terminated"]:
                raise EpisodesLostError("A car failed while nobody was steering it.")

    def _drive(self, actions: Array) -> list[list[Tick]]:
        """Return each car's ticks. In real time there are more of them when the policy is slow."""
        cars, controls = self.link.cars, self._controls(actions).tolist()
        ticks: list[list[Tick]] = [[] for _ in cars]
        with self.link.guarded():
            for _ in range(self._repeat):
                for car, control in zip(cars, controls, strict=True):
                    car.control(*control)
                for car, own in zip(cars, ticks, strict=True):
                    own += car.ticks()
        self._note_lag(len(ticks[0]))
        return ticks

    def _controls(self, actions: Array) -> Array:
        """Return [worlds, 3] steering, throttle and brake."""
        steering, throttle = np.clip(actions, self._lowest, self._highest).T
        brake = np.maximum(-throttle, 0) * (not self._reverses)
        controls = np.column_stack([steering, throttle + brake, brake])
        controls[self._parked] = 0, 0, 1
        return controls

    def _note_lag(self, frames: int) -> None:
        if len(self._frame_counts) >= _STEPS_TIMED:
            return
        self._frame_counts.append(frames)
        usual = np.median(self._frame_counts) if len(self._frame_counts) == _STEPS_TIMED else 0
        if usual > _LAGGING * self._repeat:
            message = "The simulator outruns the policy: actions last %d ticks, not %d."
            logger.warning(f"{message} Lower its time scale.", usual, self._repeat)

    def _only(self, world: int) -> Self:
        """Make a view of one world, since each has its own number of ticks."""
        view, span = copy.copy(self), slice(world, world + 1)
        view.worlds, view.bodies = self.worlds[span], self.bodies[span]
        view.racers, view.report = self.racers[span], self.report[span]
        return view


class DonkeyCamera(Sensor):
    """Gives the simulators' frames, in the shape that Hairpin's own camera would have given."""

    def __init__(self, link: DonkeyLink, own: Camera, settings: CameraSettings) -> None:
        self.link, self.spaces = link, own.spaces
        is_whole = own.spaces["camera"].shape[:2] == (settings.height, settings.width)
        self._view = None if is_whole else settings.view

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        for world in np.flatnonzero(wanted[:, 0]):
            with self.link.guarded():
                frame = self.link.cars[world].picture()
            if (view := self._view) is not None:
                down, across = view.block_height, view.block_width
                band = frame[view.top : view.top + view.rows * down, : view.columns * across]
                sums = band.reshape(view.rows, down, view.columns, across, 3).sum(axis=(1, 3))
                frame = (sums + down * across // 2) // (down * across)
            out["camera"][world, 0] = frame
