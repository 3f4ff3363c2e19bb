"""The traffic task with CARLA doing the moving.

Hairpin draws the places, the route and the goals, and judges each tick by its own rules. The
policy drives body 0, and CARLA everyone else.
"""

import logging
from dataclasses import replace

import numpy as np

from hairpin.arrays import Array, Bools
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.sim.terms import ACCELERATION_GAIN
from hairpin.config.sim.traffic import MOST_AGENTS, TICK_SECONDS
from hairpin.envs.remote import RemoteSimulator
from hairpin.errors import HairpinError
from hairpin.integrations.carla.actors import Pose, RoadUser
from hairpin.integrations.carla.server import Server
from hairpin.maps.scene import AgentKind
from hairpin.sim.active_agents import allocate_columns, fill_columns
from hairpin.sim.jit import Record
from hairpin.sim.map_tables import MapTables
from hairpin.sim.state import HIT_BARRIER, HIT_BODY, place, record_action, wrap_angle
from hairpin.sim.task import Task
from hairpin.sim.traffic import rules
from hairpin.sim.traffic.incidents import check_collision
from hairpin.sim.traffic.route import distance_to_goal
from hairpin.sim.traffic.starts import restart
from hairpin.sim.traffic.state import NOBODY
from hairpin.sim.traffic.task import Traffic

logger = logging.getLogger("hairpin")

_PLACES_TRIED, _SETTLING_TICKS = 20, 8
_AT_REST = 0.05  # m/s: a car on its springs never reads exactly 0
_LIGHT_HISTORY = 3000  # ticks for which a bird's-eye view can look back at the lights


class CarlaSimulator(RemoteSimulator):
    def __init__(self, server: Server, settings: SimSettings, seed: int, small: bool) -> None:
        self._server, scene = server, server.town.scene
        # The lights count as logged, and the log is written as the episode goes.
        log = np.zeros(min(settings.traffic.ticks, _LIGHT_HISTORY) + 1, np.uint8)
        signals = tuple(replace(each, states=log) for each in scene.signals)
        super().__init__(server, scene.replace(signals=signals), settings, 1, seed, small)

    def _new_task(self, map_tables: MapTables, worlds: int, slots: int | None) -> Task:
        return CarlaTraffic(map_tables, self.settings, self._server)


class CarlaTraffic(Traffic):
    def __init__(self, map_tables: MapTables, sim: SimSettings, server: Server) -> None:
        spawn = sim.traffic.spawn
        # Bodies for as many as there can be, since other clients may add road users of their own.
        spare = MOST_AGENTS - spawn.most
        roomy = spawn.model_copy(update={"pedestrians": (0, spawn.pedestrians[1] + spare)})
        changes = {"start": "spawn", "control": "recorder", "spawn": roomy}
        super().__init__(map_tables, 1, sim.traffic.model_copy(update=changes), sim.car, 1)
        self.rules["pedestrians_low"], self.rules["pedestrians_high"] = spawn.pedestrians
        self.server, self.actors, self.repeat = server, server.actors, sim.action_repeat
        self._body, self._driver = self.bodies[0, 0], self.state.drivers[0, 0]
        self._roster = allocate_columns(MOST_AGENTS)
        self._indices: dict[int, int] = {}
        self._was_touching = self._has_overflowed = False

    def begin(self, span: slice, starting: Bools) -> None:
        super().begin(span, starting)
        if not self._body["active"]:
            return
        seed, drawn = int(self.worlds[0]["seed"]), self.bodies[0, 1:]
        others = [(AgentKind(x["kind"]), self._pose(x)) for x in drawn[drawn["present"]]]
        drawn["present"], drawn["log_index"] = False, -1
        self.state.drivers["control"][0, 1:] = NOBODY
        with self.server.answering():
            self.actors.remove_all()
            self.server.seed(seed)
            self._add_car()
            self.actors.add_others(others, seed)
            self._indices = {self.actors.car.id: 0}
            self._settle()

    def advance(self, span: slice, actions: Array) -> None:
        controls = actions if self._choices is None else self._choices[actions]
        body = self._body
        record_action(body, *controls[0, 0])
        with self.server.answering():
            for _ in range(self.repeat):
                if body["active"]:
                    self._drive()
                    self._judge()

    def _add_car(self) -> None:
        for _ in range(_PLACES_TRIED):
            if self._body["present"] and self.actors.add_car(self._pose(self._body)):
                return
            restart(self.state, 0, 0, self.map, self.rules)
        where = f"CARLA at {self.server.address}"
        raise HairpinError(f"{where} found {_PLACES_TRIED} places in a row blocked for the car.")

    def _settle(self) -> None:
        """Let the car drop on to its wheels, which is no part of the episode."""
        speed = float(self._body["speed"])
        self.actors.control_car(0.0, -1.0)
        for _ in range(_SETTLING_TICKS):
            self.server.tick()
        if speed:
            self.actors.control_car(0.0, 0.0)
            self.actors.launch_car(speed)
            self.server.tick()
        self._read(moved=False)
        self.actors.struck.clear()
        self._was_touching = False
        self._driver["remaining"] = distance_to_goal(self._body, self._driver)

    def _drive(self) -> None:
        """Hairpin's own car says where the wheel and pedal go, with their lags and gains."""
        body, coefficients = self._body, self.state.coefficients[0, 0]
        before, model = body.copy(), self.bodies[0, :1].copy()[0]
        rules.apply_action(model, coefficients, self.car, self.rules)
        body["steering"], body["pedal"] = model["steering"], model["pedal"]
        pedal, reverse = float(model["pedal"]), bool(model["speed"] < 0)
        if reverse:
            pedal = -pedal if body["speed"] > -self.car["reverse_speed"] or pedal > 0 else 0.0
        pedal *= float(coefficients[ACCELERATION_GAIN]) if pedal > 0 else 1.0
        wheel_angle = float(model["steering"] * self.car["max_steering"])
        self.actors.control_car(wheel_angle, pedal, reverse, float(body["speed"]))
        self.server.tick()
        self.worlds["tick"] += 1
        self._read(moved=True)
        turn = wrap_angle(float(body["heading"] - body["last_heading"]))
        body["acceleration"] = (body["speed"] - before["speed"]) / TICK_SECONDS
        body["lateral_acceleration"] = body["speed"] * turn / TICK_SECONDS
        changes = (abs(body[x] - before[x]) for x in ("acceleration", "lateral_acceleration"))
        self._driver["jerk"] = max(changes) / TICK_SECONDS

    def _judge(self) -> None:
        report, driver = self.report[0, 0], self._driver
        rules.check_rules(self.state, 0, 0, report, self.map, self.rules)
        if self._touches(report):
            driver["failed"] = True
            driver["response"] = max(driver["response"], self.rules["on_collision"])
        pose = self._pose(self._body)
        rules.apply_response(self.state, 0, 0, report, self.map, self.rules)
        if self._body["active"] and self._pose(self._body)[:2] != pose[:2]:  # it has respawned
            self.actors.put_car(self._pose(self._body))
            self._settle()

    def _touches(self, report: Record) -> bool:
        """CARLA keeps bodies apart, and has walls and poles, so its own word counts too."""
        bodies, counted = self.bodies[0, : self.state.episodes[0]["bodies"]], report["collision"]
        by_carla_alone = self._was_touching and self._driver["partner"] < 0
        present = fill_columns(bodies, self._roster)
        touching = check_collision(bodies, 0, self._roster, present, self._driver, report)
        struck = [self.actors.struck.popleft() for _ in range(len(self.actors.struck))]
        if by_carla_alone:
            report["collision"] = counted
        elif struck and not (touching or self._was_touching):
            report["collision"] = True
            report["hit"] = HIT_BARRIER if struck[0] is None else HIT_BODY + struck[0]
            report["at_fault"] |= bool(self._body["speed"] or self._body["acceleration"])
        self._was_touching = touching or bool(struck)
        report["touching"] |= self._was_touching
        return self._was_touching

    def _read(self, moved: bool) -> None:
        users, bodies = self.actors.road_users(), self.bodies[0]
        if self.actors.car.id not in users:
            raise HairpinError(f"CARLA at {self.server.address} has removed the policy's car.")
        self._indices = {key: index for key, index in self._indices.items() if key in users}
        known, free = set(self._indices), sorted({*range(MOST_AGENTS)} - {*self._indices.values()})
        self._indices |= dict(zip((key for key in users if key not in known), free, strict=False))
        if len(users) > MOST_AGENTS and not self._has_overflowed:
            self._has_overflowed = True
            logger.warning("Only %d of CARLA's %d road users are seen.", MOST_AGENTS, len(users))
        bodies["present"] = False
        for key, index in self._indices.items():
            self._mirror(bodies[index], users[key], moved and key in known)
        self.state.episodes["bodies"] = max(self._indices.values()) + 1
        if len(colours := self.server.town.colours()):
            log = self.map.lights.rows["light"].reshape(len(colours), -1)
            log[:, min(self.worlds[0]["tick"], log.shape[1] - 1)] = colours

    def _mirror(self, body: Record, user: RoadUser, moved: bool) -> None:
        last, origin = (body["x"], body["y"], body["heading"]), self.map_tables.origins[0]
        place(body, user.pose.x - origin[0], user.pose.y - origin[1], user.pose.heading)
        if moved:
            body["last_x"], body["last_y"], body["last_heading"] = last
        body["z"], body["speed"] = user.pose.z, user.speed if abs(user.speed) > _AT_REST else 0.0
        body["length"], body["width"], body["height"] = user.size
        body["kind"], body["present"] = user.kind, True

    def _pose(self, body: Record) -> Pose:
        x, y = self.map_tables.origins[0] + (body["x"], body["y"])
        return Pose(float(x), float(y), float(body["z"]), float(body["heading"]))
