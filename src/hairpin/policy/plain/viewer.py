"""Making planners' views of one episode, with the recent past that the simulator does not keep."""

import math
from copy import copy
from typing import Self, get_args

import numpy as np

from hairpin.config.sim.terms import ACCELERATION_GAIN, STEERING_GAIN, THROTTLE_GAIN
from hairpin.maps.scene import AgentKind, Scene
from hairpin.policy.plain.interface import Ego, Limits, Others, PlannerView, Signals, SignalState
from hairpin.policy.plain.routes import CentreLine, GivenRoute, Route, WayToGoal
from hairpin.sim.dynamics import WHEELBASE_SHARE
from hairpin.sim.race.task import Race
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.task import Traffic
from hairpin.sim.world_view import Goal

_PAST_SECONDS = 2.0
_JUMP = 2.0  # metres beyond what its speed explains, by which a road user has been put elsewhere
_KINDS = np.array([kind.name.lower() for kind in AgentKind])
_STATES = np.array(get_args(SignalState))
# Anything else of a scene may tell the future, as logs and the states of their lights do.
_MAP_PARTS = ("lanes", "edges", "markings", "stop_signs", "crosswalks", "cones", "is_track")


class Viewer:
    """Follows one episode of a world. Call `update` at each step, before asking for views."""

    def __init__(self, sim: Simulator, world: int) -> None:
        self.sim, self.world, self.live = sim, world, sim.view(world)
        self.traffic = sim.task if isinstance(sim.task, Traffic) else None
        whole, self.header = self.live.scene, sim.task.worlds[world]
        self.scene = Scene(whole.name, whole.format, **{x: getattr(whole, x) for x in _MAP_PARTS})
        self.episode, self.tick = (self.header["scene"], self.header["seed"]), -1
        steps, bodies = max(round(_PAST_SECONDS / sim.step_seconds), 1), sim.task.bodies.shape[1]
        self.states = np.zeros((bodies, steps + 1, 4))  # x, y, heading and speed, up to now
        self.valid = np.zeros((bodies, steps + 1), bool)
        self.routes: dict[int, tuple[object, Route]] = {}
        self.ends = self.live.stop_lines().ends
        self.ends.flags.writeable = False

    def has_moved_on(self) -> bool:
        """Say whether the world is further on in the same episode than at the last `update`."""
        now = self.header
        return bool((now["scene"], now["seed"]) == self.episode and now["tick"] > self.tick)

    def fork(self) -> Self:
        """Return a viewer that can follow the world on, while this one stays where it is."""
        twin = copy(self)
        twin.states, twin.valid = self.states.copy(), self.valid.copy()
        twin.routes = {slot: (errand, copy(route)) for slot, (errand, route) in self.routes.items()}
        return twin

    def update(self) -> list[int]:
        """Read the world, and return the road users that have been put in a new place."""
        self.users = users = self.live.road_users()
        ticks, self.tick = int(self.header["tick"]) - self.tick, int(self.header["tick"])
        last, seconds = self.states[:, -1], ticks * self.sim.task.dt
        moved = np.hypot(*(users.positions - last[:, :2]).T)
        explained = 1.5 * seconds * np.maximum(np.abs(users.speeds), np.abs(last[:, 3]))
        has_jumped = (moved > explained + _JUMP) & self.valid[:, -1] & users.present
        self.valid[has_jumped] = False

        steps = max(round(ticks / self.sim.settings.action_repeat), 1)
        for history in (self.states, self.valid):
            history[:, :-steps], history[:, -steps:] = history[:, steps:], 0
        self.states[:, -1] = np.column_stack([users.positions, users.headings, users.speeds])
        self.valid[:, -1] = users.present
        self.states[~self.valid] = 0

        shown = self.live.stop_lines().states if len(self.ends) else np.empty(0, int)
        self.signals = Signals(self.ends, _STATES[shown])
        self.signals.states.flags.writeable = False
        jumped: list[int] = np.flatnonzero(has_jumped).tolist()
        for slot in jumped:
            self.routes.pop(slot, None)
        return jumped

    def view(self, slot: int) -> PlannerView:
        sim, traffic, ego, goal = self.sim, self.traffic, self._ego(slot), self.live.goal(slot)
        route = self._route(slot, ego, goal)
        ahead = route.ahead(ego, self.signals.states)
        if goal and route.to_goal is not None:
            goal = goal._replace(distance=route.to_goal)
        ticks = traffic.state.episodes["ticks"][self.world] if traffic else sim.settings.race.ticks
        return PlannerView(
            time=self.tick * sim.task.dt,
            seconds_left=int(ticks - self.tick) * sim.task.dt,
            step_seconds=sim.step_seconds,
            goal=goal,
            scene=self.scene,
            ego=ego,
            limits=self._limits(slot),
            others=self._others(slot),
            route=ahead,
            signals=self.signals,
        )

    def _ego(self, slot: int) -> Ego:
        body, car = self.sim.task.bodies[self.world, slot], self.sim.settings.car
        speed, length = float(body["speed"]), float(body["length"])
        wheelbase, wheels = WHEELBASE_SHARE * length, float(body["steering"]) * car.max_steering
        by_jerk = self.traffic and self.traffic.settings.dynamics == "jerk"
        understeer = 0.0 if by_jerk else car.understeer * speed**2
        return Ego(
            position=self.users.positions[slot].copy(),
            heading=float(body["heading"]),
            kind=str(_KINDS[body["kind"]]),
            elevation=float(body["z"]),
            speed=speed,
            acceleration=float(body["acceleration"]),
            steering_angle=math.atan(math.tan(wheels) * wheelbase / (wheelbase + understeer)),
            length=length,
            width=float(body["width"]),
            wheelbase=wheelbase,
        )

    def _limits(self, slot: int) -> Limits:
        car, race = self.sim.settings.car, self.sim.settings.race
        engine, brake, wheel = race.throttle_max, max(-race.throttle_min, 0.0), race.steer_limit
        if self.traffic:
            own = self.traffic.state.coefficients[self.world, slot].tolist()
            brake, wheel = min(own[THROTTLE_GAIN], 1.0), min(own[STEERING_GAIN], 1.0)
            engine = brake * own[ACCELERATION_GAIN]
        return Limits(
            acceleration=engine * car.acceleration,
            grip=car.grip,
            braking=brake * car.braking,
            steering_angle=wheel * car.max_steering,
            top_speed=car.top_speed,
        )

    def _others(self, slot: int) -> Others:
        users = self.users
        ids = np.flatnonzero(users.present)
        ids = ids[ids != slot]
        ids = ids[
            np.hypot(*(users.positions[ids] - users.positions[slot]).T).argsort(kind="stable")
        ]
        states = self.states[ids]
        return Others(
            ids=ids,
            kinds=_KINDS[users.kinds[ids]],
            positions=states[:, -1, :2],
            sizes=users.sizes[ids],
            elevations=users.elevations[ids].astype(float),
            headings=states[:, -1, 2],
            speeds=states[:, -1, 3],
            past_times=np.arange(1 - states.shape[1], 0) * self.sim.step_seconds,
            past_positions=states[:, :-1, :2],
            past_valid=self.valid[ids, :-1],
            past_headings=states[:, :-1, 2],
            past_speeds=states[:, :-1, 3],
        )

    def _route(self, slot: int, ego: Ego, goal: Goal | None) -> Route:
        """Return the agent's route, which is a new one if it has been sent somewhere else."""
        task, traffic, world = self.sim.task, self.traffic, self.world
        errand: object = None
        if traffic and goal:
            driver = traffic.state.drivers[world, slot]
            errand = int(driver["route_seed"]) if driver["routed"] else goal.position.tolist()
        if slot not in self.routes or self.routes[slot][0] != errand:
            route: Route
            if not (traffic and goal):
                assert isinstance(task, Race)
                route = CentreLine(task, world, slot)
            elif driver["routed"]:
                route = GivenRoute(traffic, world, slot)
            else:
                route = WayToGoal(traffic, world, ego, goal.position)
            self.routes[slot] = errand, route
        return self.routes[slot][1]
