"""What the Unity simulator does with each message: in its menu, and in a scene with cars."""

import logging
import math
from collections.abc import Sequence
from typing import Protocol

from hairpin.config.sim.simulator import SimSettings
from hairpin.errors import InputError, suggest
from hairpin.integrations.donkey import protocol
from hairpin.integrations.donkey.protocol import Message, ProtocolError, number, reply, text
from hairpin.integrations.donkey.sensors import Telemetry
from hairpin.integrations.donkey.world import Car, World
from hairpin.maps.collection import Entry, entries_of, load_entry
from hairpin.maps.generators.donkey import (
    ROAD_STYLES,
    SCENE_NAMES,
    UNITS_PER_METRE,
    donkey_scene,
    random_road,
)
from hairpin.maps.scene import Scene

logger = logging.getLogger("hairpin")

_FURTHEST_TELEPORT = 10_000.0  # metres from the start, which float32 positions can bear
_SENSOR_MESSAGES = ("cam_config", "cam_config_b", "lidar_config")


class Client(Protocol):
    name: str
    lockstep: bool
    is_behind: bool  # with its reading, so that frames would only pile up

    def send(self, data: bytes) -> None: ...


class MessageHandler:
    """It knows nothing of sockets or of the wall clock."""

    def __init__(self, settings: SimSettings, maps: Sequence[Scene], most_cars: int) -> None:
        """`maps` join the built-in scenes, and replace any that has the same name."""
        if settings.task != "race":
            raise InputError(f"Only a racing setup can be served, not one for {settings.task}.")
        self._settings, self._most_cars, self._maps = settings, most_cars, _index_by_name(maps)
        self.scene_names = list(dict.fromkeys([*SCENE_NAMES, *self._maps]))
        self._world: World | None = None
        self._telemetry: dict[Client, Telemetry] = {}
        self._turn_increment = 1.0

    def warm_up(self) -> None:
        """Compile or load every kernel now, so that no client has to wait for one."""
        world = World(donkey_scene("mini_monaco"), self._settings, self._most_cars)
        telemetry = Telemetry(world)
        telemetry.configure({"msg_type": "lidar_config"})
        world.tick([telemetry.car])
        telemetry.report()

    def greet(self, client: Client) -> None:
        if self._world:
            self._add_car(client, self._world)
        else:
            client.send(reply("scene_selection_ready", loaded="1"))

    def remove(self, client: Client) -> None:
        if self._world and (telemetry := self._telemetry.pop(client, None)):
            self._world.remove_car(telemetry.car)
            if not self._telemetry:
                self._close_scene()

    def handle(self, client: Client, message: Message) -> None:
        """Raise HairpinError for a message that was not obeyed."""
        match message["msg_type"]:
            case "get_protocol_version":
                client.send(reply("protocol_version", version="2"))
            case "racer_info" | "car_config":
                pass  # they are for spectators, of whom there are none
            case "step_mode" | "settings":
                client.lockstep = message.get("step_mode") == "synchronous"
            case _ if self._world and client in self._telemetry:
                self._handle_in_scene(client, message, self._world)
            case _:
                self._handle_in_menu(client, message)

    def tick(self) -> None:
        """Advance the cars that run in real time."""
        if clients := [client for client in self._telemetry if not client.lockstep]:
            self._advance(clients)

    def _handle_in_menu(self, client: Client, message: Message) -> None:
        match message["msg_type"]:
            case "get_scene_names" | "load_scene" if self._world:  # another client was quicker
                self._add_car(client, self._world)
            case "get_scene_names":
                client.send(reply("scene_names", scene_names=self.scene_names))
            case "load_scene":
                scene = self._find_scene(text(message, "scene_name"))
                self._world = World(scene, self._settings, self._most_cars)
                self._turn_increment = 1.0
                self._add_car(client, self._world)
            case "exit_scene":
                pass
            case kind:
                raise ProtocolError(f"{kind[:40]!r} means nothing in the menu")

    def _handle_in_scene(self, client: Client, message: Message, world: World) -> None:
        telemetry = self._telemetry[client]
        match message["msg_type"]:
            case "control":
                self._control(client, telemetry.car, message)
            case "reset_car":
                world.reset(telemetry.car)
            case "set_position":
                pose = protocol.pose_of(message)
                if math.dist(pose[:2], world.nodes[0]) > _FURTHEST_TELEPORT:
                    raise ProtocolError("set_position is over 10 km from the start")
                world.put(telemetry.car, pose)
            case "node_position":
                if not 0 <= (index := int(number(message, "index"))) < len(world.nodes):
                    raise ProtocolError(f"index should be from 0 to {len(world.nodes) - 1}")
                fields = protocol.pose_fields(*world.node_pose(index))
                lane = world.scene.lanes[0]
                fields["width_left"] = float(lane.left_width[index]) * UNITS_PER_METRE
                fields["width_right"] = float(lane.right_width[index]) * UNITS_PER_METRE
                client.send(reply("node_position", index=index, **fields))
            case "regen_road":
                self._regenerate(message, world)
            case "exit_scene":
                self._close_scene()
            case "get_scene_names" | "load_scene":
                if message.get("scene_name", world.scene.name) != world.scene.name:
                    raise ProtocolError(f"load_scene came while {world.scene.name} was open")
            case kind if kind in _SENSOR_MESSAGES:
                telemetry.configure(message)
            case kind:
                raise ProtocolError(f"{kind[:40]!r} is not a known message")

    def _control(self, client: Client, car: Car, message: Message) -> None:
        try:
            given = number(message, "steering"), number(message, "throttle")
            brake = min(max(number(message, "brake", 0), 0.0), 1.0)
            steering, car.throttle = (min(max(value, -1.0), 1.0) for value in given)
            car.steering, car.brake = protocol.mirror(steering), brake
        finally:  # the stock client would wait for ever for the answer to a bad control
            if client.lockstep:
                self._advance([client])

    def _advance(self, clients: list[Client]) -> None:
        assert self._world is not None, "clients have cars only in a scene"
        self._world.tick([self._telemetry[client].car for client in clients])
        for client in clients:
            if client.lockstep or not client.is_behind:
                client.send(self._telemetry[client].report())

    def _find_scene(self, name: str) -> Scene:
        if name not in self.scene_names:
            raise ProtocolError(f"there is no scene {name!r}. {suggest(name, self.scene_names)}")
        return load_entry(self._maps[name]) if name in self._maps else donkey_scene(name)

    def _add_car(self, client: Client, world: World) -> None:
        self._telemetry[client] = Telemetry(world)
        client.send(reply("car_loaded", cars=world.car_count))
        logger.info("%s has a car in %s.", client.name, world.scene.name)

    def _close_scene(self) -> None:
        self._world = None
        self._telemetry.clear()
        logger.info("Back in the menu.")

    def _regenerate(self, message: Message, old: World) -> None:
        if old.scene.name != "generated_road" or old.scene.name in self._maps:
            raise ProtocolError(f"{old.scene.name} is fixed, so regen_road cannot change it")
        seed = int(number(message, "rand_seed")) % 2**63
        style = int(number(message, "road_style", 0)) % len(ROAD_STYLES)
        increment = min(abs(number(message, "turn_increment", 0)), 90.0)
        self._turn_increment = increment or self._turn_increment
        scene = random_road(seed, self._turn_increment, style)
        world = self._world = World(scene, self._settings, self._most_cars)
        world.ticks = old.ticks
        for telemetry in self._telemetry.values():
            telemetry.move_to(world)


def _index_by_name(maps: Sequence[Scene]) -> dict[str, Entry]:
    named: dict[str, Entry] = {}
    for entry in entries_of(maps):
        if not entry.is_track:
            raise InputError(f"{entry.name} is a road network. Only race tracks can be served.")
        if named.setdefault(entry.name, entry).fingerprint != entry.fingerprint:
            raise InputError(f"Two maps are called {entry.name}, and clients choose by name.")
    return named
