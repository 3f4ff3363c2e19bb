"""Actors that a checkpoint drives, with its own car, sensor and rate of decisions.

Such a policy has no memory, so the world's state stays whole, and snapshots and replays exact.
"""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from hairpin.arrays import Bools, Floats
from hairpin.config.loading import apply_overrides
from hairpin.config.scenario import Scenario
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.sim.terms import GOAL_RADIUS
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.errors import InputError
from hairpin.plugins import load_plugin
from hairpin.sim.jit import Record, Records, kernel
from hairpin.sim.map_tables import rows_of
from hairpin.sim.scenarios.episodes import SLOWEST, for_scenarios, place_goal
from hairpin.sim.sensors.vector import make_state_sensor
from hairpin.sim.simd import aligned_zeros
from hairpin.sim.state import record_action
from hairpin.sim.traffic import route
from hairpin.sim.traffic.rules import apply_action
from hairpin.sim.traffic.signals import record_stop
from hairpin.sim.traffic.state import POLICY, TrafficMap, TrafficState
from hairpin.sim.traffic.task import Traffic

# By name, since policies are built on the simulator, and need torch where it does not.
_LOADER = "hairpin.policy.checkpoint:load_checkpoint"


class CheckpointDriver:
    """This drives one checkpoint's actors in all worlds of a task.

    They observe in a twin of the task, which has their settings and gets a copy of the state.
    """

    def __init__(self, file: str, task: Traffic, scenarios: Sequence[Scenario]) -> None:
        self.task, self.policy = task, load_plugin(_LOADER)(Path(file))
        settings = self._read_settings()
        worlds, bodies = task.bodies.shape
        self.drives = np.zeros((len(scenarios), bodies), bool)
        for row, scenario in zip(self.drives, scenarios, strict=True):
            actors = scenario.actors.values()
            row[1 : 1 + len(actors)] = [actor.checkpoint == file for actor in actors]

        shared = {"signals": task.settings.signals, "conditioning": "safe"}
        traffic = for_scenarios(settings.traffic, bodies).model_copy(update=shared)
        repeat = settings.action_repeat
        self.twin = twin = Traffic(task.map_tables, worlds, traffic, settings.car, repeat, bodies)
        twin.map, twin.state.coefficients[:] = task.map, twin.conditioning.drawn[:, 0]
        module = import_module(f"hairpin.sim.sensors.{settings.sensor}")
        sensor = module.make_sensor(twin, settings, True)
        if self.policy.state_size or sensor.state_arrays:
            raise InputError(
                f"{file} cannot drive an actor, as its network or sensor has a memory."
            )
        self.sensors = [sensor, *([] if sensor.includes_own_state else [make_state_sensor(twin)])]
        self.obs = {
            key: aligned_zeros((worlds, bodies, *box.shape), box.dtype)
            for each in self.sensors
            for key, box in each.spaces.items()
        }

    def _read_settings(self) -> SimSettings:
        name, setup = self.policy.name, self.policy.setup
        if not setup or (config := apply_overrides(setup, {})).task != "traffic":
            raise InputError(f"{name} cannot drive an actor, as it was not trained in traffic.")
        if config.sim.traffic.custom_rewards:
            raise InputError(f"{name} cannot drive an actor, as its reward terms are code.")
        return config.sim

    def decide(self, span: slice, running: Bools) -> Bools:
        """Set the controls of those who are due to decide, and return all that it drives.

        `running` [worlds] and the result [worlds, bodies] are cut to `span`.
        """
        state, twin = self.task.state_in(span), self.twin
        driven = self.drives[state.worlds["scene"]] & running[:, None]
        due = driven & (state.worlds["tick"] % twin.rules["repeat"] == 0)[:, None]
        if due.any():
            seen, out = twin.state_in(span), {key: x[span] for key, x in self.obs.items()}
            _find_ways(state, due, twin.map, twin.rules, seen.coefficients)
            for copy, original in zip(seen[:4], state, strict=False):
                copy[:] = original
            seen.episodes["controlled"] = seen.episodes["bodies"]
            for sensor in self.sensors:
                sensor.observe(span, due, out)
            obs = {key: values[due] for key, values in out.items()}
            actions = self.policy.forward(obs, np.zeros((due.sum(), 0), np.float32)).action
            _record_actions(state.bodies, due, np.array(twin.as_controls(actions), np.float32))
        return np.asarray(driven)

    def move(self, span: slice, driven: Bools, actors: Records) -> None:
        """Move the `driven` through a tick, and note it in `actors` [worlds, bodies]."""
        twin, coefficients = self.twin, self.twin.state.coefficients[span]
        state = self.task.state_in(span)
        _move(state, driven, actors, twin.map, twin.car, twin.rules, coefficients)


@kernel
def _find_ways(
    state: TrafficState, due: Bools, maps: TrafficMap, rules: Record, coefficients: Floats
) -> None:
    """Give each its lane, and a goal on its way of the kind that it has in its own traffic."""
    for w in range(len(due)):
        world = state.worlds[w]
        nodes = rows_of(maps.nodes, world.scene)
        for index in range(due.shape[1]):
            if not due[w, index]:
                continue
            body, driver = state.bodies[w, index], state.drivers[w, index]
            to_goal = driver.goal_at - driver.travelled - driver.along
            is_near = to_goal < coefficients[w, index, GOAL_RADIUS]
            if not driver.has_goal or (is_near and rules.endless):
                metres = max(body.speed, SLOWEST) * state.episodes[w].ticks * TICK_SECONDS
                if rules.endless:
                    metres = (rules.goal_distance_low + rules.goal_distance_high) / 2
                driver.has_goal, driver.routed, driver.lane = True, rules.routes, -1
                place_goal(body, driver, nodes, metres)
            else:
                driver.arrived |= is_near
            driver.remaining = route.distance_to_goal(body, driver)
            # Only a policy looks for its lane, and only the ego may be one to the task's rules.
            control, driver.control = driver.control, POLICY
            route.find_lane(body, driver, maps.nodes, world.scene)
            driver.control = control


@kernel
def _record_actions(bodies: Records, due: Bools, controls: Floats) -> None:
    row = 0
    for w in range(len(due)):
        for index in range(due.shape[1]):
            if due[w, index]:
                record_action(bodies[w, index], controls[row, 0], controls[row, 1])
                row += 1


@kernel
def _move(
    state: TrafficState,
    driven: Bools,
    actors: Records,
    maps: TrafficMap,
    car: Record,
    rules: Record,
    coefficients: Floats,
) -> None:
    for w in range(len(driven)):
        nodes = rows_of(maps.nodes, state.worlds[w].scene)
        for index in range(driven.shape[1]):
            if driven[w, index]:
                body, driver, actor = (
                    state.bodies[w, index],
                    state.drivers[w, index],
                    actors[w, index],
                )
                apply_action(body, coefficients[w, index], car, rules)
                route.advance_on_route(nodes, body, driver)
                record_stop(body, driver)
                body.z = route.height_on(nodes[driver.node], driver.along)
                # Triggers and the reference drivers go by these.
                actor.speed = body.speed
                actor.offset = route.to_node_frame(nodes[driver.node], body.x, body.y)[1]
                actor.travelled += abs(body.speed) * TICK_SECONDS
