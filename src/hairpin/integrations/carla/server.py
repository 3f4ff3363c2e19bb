"""Taking charge of a CARLA server's clock, and leaving the server as it was found."""

import atexit
import logging
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import carla
import numpy as np

from hairpin.arrays import Ints
from hairpin.config.env import TAKE_OVER, Address, RemoteSettings
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.envs.remote import Link
from hairpin.errors import HairpinError, InputError, prefix_errors, suggest
from hairpin.integrations.carla.actors import Actors, pose_of
from hairpin.maps.readers.opendrive import read_opendrive
from hairpin.maps.scene import Light
from hairpin.sim.jit import Record
from hairpin.sim.map_tables import origin_of
from hairpin.sim.traffic.signals import before_line, build_stop_lines

logger = logging.getLogger("hairpin")

_SUBSTEPS = 10  # physics must be given at least a tick's worth of them
_OF_CLIENTS = ("vehicle.", "walker.", "sensor.", "controller.")  # no town comes with these
_COLOURS = {
    carla.TrafficLightState.Green: Light.GREEN,
    carla.TrafficLightState.Yellow: Light.YELLOW,
    carla.TrafficLightState.Red: Light.RED,
}
# CARLA stops cars some way short of the junction, where the file has the line.
_FURTHEST_AHEAD, _FURTHEST_ASIDE, _WIDEST_ANGLE = 25.0, 6.0, math.radians(40)
_LONGEST_CYCLE = 180.0  # seconds: clients hold a light by giving it an endless time


class Town:
    """Holds the server's town as a `Scene`, and its traffic lights as that scene's signals."""

    def __init__(self, name: str, opendrive: str, lights: Sequence[carla.TrafficLight]) -> None:
        self.scene = read_opendrive(name, opendrive.encode())
        self._origin, self._lights = origin_of(self.scene), lights
        self._stops = [
            (index, pose_of(waypoint.transform))
            for index, light in enumerate(lights)
            for waypoint in light.get_stop_waypoints()
        ]
        lines = build_stop_lines(self.scene)[: len(self.scene.signals)]
        self._light_indices = np.array([self._find_light(line) for line in lines], int)
        self.cycle_seconds = min(max(map(_cycle_seconds, lights), default=0.0), _LONGEST_CYCLE)
        """This is the longest that a junction's lights take to come round."""

    @property
    def unlit(self) -> int:
        """Count the signals of the file for which the server has no light."""
        return int((self._light_indices == len(self._lights)).sum())

    def colours(self) -> Ints:
        """Read [signals] the `Light` that each shows."""
        shown = [_COLOURS.get(light.get_state(), Light.UNKNOWN) for light in self._lights]
        return np.asarray(np.array([*shown, Light.UNKNOWN])[self._light_indices])

    def _find_light(self, line: Record) -> int:
        """Find the light that stops cars nearest to a line. With none, return their number."""
        found = [(math.inf, len(self._lights))]
        for index, pose in self._stops:
            ahead, aside = before_line(line, pose.x - self._origin[0], pose.y - self._origin[1])
            alignment = math.cos(pose.heading - math.atan2(line["sin"], line["cos"]))
            is_near = abs(ahead) < _FURTHEST_AHEAD and aside < _FURTHEST_ASIDE
            if is_near and alignment > math.cos(_WIDEST_ANGLE):
                found.append((math.hypot(ahead, aside), index))
        return min(found)[1]


def _cycle_seconds(light: carla.TrafficLight) -> float:
    """A junction's lights take turns, each being green, then yellow, then red with all the rest."""
    group = light.get_group_traffic_lights()
    return float(sum(x.get_green_time() + x.get_yellow_time() + x.get_red_time() for x in group))


class Server(Link):
    def __init__(self, address: Address, settings: RemoteSettings) -> None:
        self.address, self.settings = address, settings
        self._undo = ExitStack()
        try:
            with self.answering(InputError):
                self._connect()
        except BaseException:
            self.disconnect()
            raise

    @contextmanager
    def answering(self, failure: type[HairpinError] = HairpinError) -> Iterator[None]:
        """The client reports timeouts and all that the server refuses as RuntimeError."""
        try:
            yield
        except RuntimeError as error:
            raise failure(
                f"CARLA at {self.address} failed: {str(error).rstrip('.')}. Check that the server "
                "is running on that port, and that remote.timeout_seconds is long enough."
            ) from error

    def tick(self) -> None:
        self._world.tick(self.settings.timeout_seconds)

    def seed(self, seed: int) -> None:
        """Seed the traffic and the phase of the lights, in a world that is still empty.

        Seeding the traffic manager puts every light back to the start of its cycle. No call sets a
        light's clock, so they are left to run for a drawn share of the cycle.
        """
        self._manager.set_random_device_seed(seed % 2**31)
        self._world.set_pedestrians_seed(seed % 2**31)
        seconds = np.random.default_rng([seed % 2**31, 1]).random() * self.town.cycle_seconds
        for _ in range(round(seconds / TICK_SECONDS)):
            self.tick()

    def disconnect(self) -> None:
        self._undo.close()

    def _connect(self) -> None:
        self._on_any_exit()
        self._client = client = carla.Client(self.address.host, self.address.port)
        client.set_timeout(self.settings.timeout_seconds)
        if (theirs := client.get_server_version()) != (ours := client.get_client_version()):
            logger.warning("CARLA's server is %s and its client %s, which may fail.", theirs, ours)
        self._world = client.get_world()
        found = self._world.get_settings()
        if not self.settings.take_over:
            self._require_vacant(found)
        self._load_town()
        self._finally("restore the settings", lambda: self._world.apply_settings(found))
        self._world.apply_settings(self._synchronous())
        self._manager = client.get_trafficmanager(self.settings.traffic_manager_port)
        self._finally("free the traffic manager", lambda: self._manager.set_synchronous_mode(False))
        self._manager.set_synchronous_mode(True)
        self.tick()
        self.actors = Actors(client, self._world, self.settings)
        self._finally("remove Hairpin's actors", self.actors.remove_all)
        self.town = self._read_town()

    def _require_vacant(self, found: carla.WorldSettings) -> None:
        """Loading a town destroys others' actors. Even in the open one, Hairpin would take over
        their clock, stop their cameras and reset their lights.
        """
        if found.synchronous_mode:
            sign = "it is in synchronous mode, as a client that was killed leaves it too"
        else:
            # Until the first tick, the client knows no actors.
            self._world.wait_for_tick(self.settings.timeout_seconds)
            kinds = (actor.type_id for actor in self._world.get_actors())
            if not (theirs := [kind for kind in kinds if kind.startswith(_OF_CLIENTS)]):
                return
            sign = f"it has a {theirs[0]}"
        raise InputError(
            f"CARLA at {self.address} is in use by another client: {sign}. {TAKE_OVER}"
        )

    def _load_town(self) -> None:
        name = self.address.scene
        self.scene_names = known = [_short(each) for each in self._client.get_available_maps()]
        if _short(self._world.get_map().name) == name:
            return
        if name not in known:
            raise InputError(f"CARLA at {self.address} has no {name}. {suggest(name, known)}")
        self._client.set_timeout(self.settings.loading_seconds)
        self._world = self._client.load_world(name)
        self._client.set_timeout(self.settings.timeout_seconds)

    def _synchronous(self) -> carla.WorldSettings:
        wanted = self._world.get_settings()
        wanted.synchronous_mode, wanted.fixed_delta_seconds = True, TICK_SECONDS
        wanted.substepping, wanted.max_substeps = True, _SUBSTEPS
        wanted.max_substep_delta_time = TICK_SECONDS / _SUBSTEPS
        wanted.no_rendering_mode = not self.settings.render
        return wanted

    def _read_town(self) -> Town:
        lights = list(self._world.get_actors().filter("traffic.traffic_light*"))
        with prefix_errors(f"The map of CARLA at {self.address} is unusable", "."):
            town = Town(self.address.scene, self._world.get_map().to_opendrive(), lights)
        if town.unlit:
            logger.warning("%d signals of the map have no light in CARLA.", town.unlit)
        return town

    def _finally(self, purpose: str, undo: Callable[[], object]) -> None:
        """One step that fails keeps neither the others nor the cause of the exit from view."""

        def attempt() -> None:
            try:
                undo()
            except RuntimeError as error:
                logger.warning("Could not %s at %s: %s", purpose, self.address, error)

        self._undo.callback(attempt)

    def _on_any_exit(self) -> None:
        """A server that is left synchronous stands still until somebody restarts it."""
        atexit.register(self.disconnect)
        self._undo.callback(atexit.unregister, self.disconnect)
        in_main = threading.current_thread() is threading.main_thread()
        if in_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            self._undo.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)


def _short(path: str) -> str:
    return path.rpartition("/")[2]
