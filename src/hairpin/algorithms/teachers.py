"""Teachers say what a student should do where it is: logged humans, or any policy."""

from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
import torch

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.loading import apply_overrides
from hairpin.config.network import WaypointSettings
from hairpin.config.schema import Config
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.evaluation.open_loop import bracket_steps, logged_waypoints, to_local_frame
from hairpin.loading.environments import make_environment
from hairpin.policy.base import Policy
from hairpin.policy.planners import Controller
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.task import Traffic


class Labels(NamedTuple):
    actions: Array
    known: Bools
    """[agents, count] which waypoints there are. Without the first, the action is a guess."""
    waypoints: Floats
    """[agents, count, 2] metres ahead and to the left."""


class LogTeacher:
    """Logs have places but no controls, so those are what the controller makes of the places."""

    def __init__(self, sim: Simulator, settings: WaypointSettings) -> None:
        assert isinstance(sim.task, Traffic)
        settings = settings if settings.count else WaypointSettings(count=4)
        self.task, self.times = sim.task, np.array(settings.times)
        self.controller = Controller(
            sim.observation_space, sim.action_space, settings, sim.settings
        )

    def label(self, step: Step, agents: Ints) -> Labels:
        waypoints, known = logged_waypoints(self.task, agents, self.times)
        key = self.controller.key
        obs = {key: torch.from_numpy(step.obs[key][agents])}
        # Where the log has ended, the car carries on as it was going.
        velocity = self.controller.speed(obs).numpy()[:, None] * np.array([1.0, 0.0])
        filled = waypoints.copy()
        for index, seconds in enumerate(self.times):
            velocity = np.where(known[:, [index]], waypoints[:, index] / seconds, velocity)
            filled[:, index] = velocity * seconds
        actions = self.controller(torch.from_numpy(filled), obs).numpy()
        return Labels(actions.clip(-1, 1), known, waypoints)

    def follow(self, actions: Array) -> None:
        """A log goes on regardless."""


class PolicyTeacher:
    """Its waypoints are where the policy would drive from here, found by rolling it out."""

    def __init__(
        self, policy: Policy, env: Environment, twin: Simulator | None, settings: WaypointSettings
    ) -> None:
        """A `twin` runs the same episodes as `env`, with the policy's own sensor."""
        self.policy, self.twin, self.times = policy, twin, np.array(settings.times)
        policy.bind(twin or env)
        self.step = twin.reset() if twin else None
        self.memory: Floats = np.zeros((env.num_agents, policy.state_size), np.float32)

    def label(self, step: Step, agents: Ints) -> Labels:
        self.memory = np.where(step.first[:, None], np.float32(0), self.memory)
        decision = self.policy.forward((self.step or step).obs, self.memory)
        self.memory, actions = decision.state, np.array(decision.action)
        if not len(self.times):
            return Labels(actions[agents], np.ones((len(agents), 1), bool), np.empty(0))
        return Labels(actions[agents], *self._roll_out(actions, agents))

    def follow(self, actions: Array) -> None:
        """Hear what all agents do next, whoever decided it."""
        if self.twin:
            self.step = self.twin.step(actions)

    def _roll_out(self, actions: Array, agents: Ints) -> tuple[Bools, Floats]:
        sim, memory, policy = self.twin, self.memory, self.policy.fork()
        assert sim is not None
        who, now = np.divmod(agents, sim.task.slots), sim.snapshot()
        before, after, share = bracket_steps(self.times / sim.step_seconds)
        path, lasting = [sim.task.bodies[who]], [np.ones(len(agents), bool)]
        for _ in range(after[-1]):
            step = sim.step(actions)
            path.append(sim.task.bodies[who])
            lasting.append(lasting[-1] & ~step.ended[agents])
            decision = policy.forward(step.obs, memory)
            actions, memory = decision.action, decision.state
        sim.restore(now)
        places = np.stack([np.column_stack([each["x"], each["y"]]) for each in path], axis=1)
        places = places[:, before] + share * (places[:, after] - places[:, before])
        known = np.stack(lasting, axis=1)[:, after]
        return known, to_local_frame(path[0], places) * known[..., None]


Teacher = LogTeacher | PolicyTeacher


def make_teacher(
    policy: Policy, config: Config, env: Environment, seed: int, stack: ExitStack
) -> Teacher:
    """Build the teacher for `env`, which was made from `config` and `seed`."""
    waypoints, sim = config.network.waypoints, env.simulator
    if policy.needs_log:
        if sim is None or "ade" not in sim.task.totals:
            raise InputError(
                "There are no humans to imitate here. Name logged scenes with --maps, a policy "
                "with --imitate.teacher, or a tub with --data."
            )
        return LogTeacher(sim, waypoints)
    if sim is None:
        if waypoints.count:
            raise InputError("A teacher's waypoints can be had only in Hairpin's simulator.")
        return PolicyTeacher(policy, env, None, waypoints)
    policy, own = policy.adapt_to(
        config.model_copy(update={"sim": _with_sensor_of(policy, config.sim)})
    )
    twin = stack.enter_context(closing(make_environment(own, env.scenes, env.num_worlds, seed)))
    return PolicyTeacher(policy, env, twin.simulator, waypoints)


def _with_sensor_of(policy: Policy, sim: SimSettings) -> SimSettings:
    if policy.setup is None:  # a driver that reads the world's state gets the cheapest sensor
        return sim if policy.only_observes else sim.model_copy(update={"sensor": "vector"})
    own = apply_overrides(policy.setup, {}).sim
    kept = {name: value for name, value in own if name in ("sensor", own.sensor)}
    race = sim.race.model_copy(update={"state": own.race.state, "history": own.race.history})
    return sim.model_copy(update=kept | {"race": race})
