"""Those who show a student what to do: logged humans, or any policy."""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.network import WaypointSettings
from hairpin.envs.contract import Environment
from hairpin.evaluation.open_loop import bracket_steps, logged_waypoints, to_local_frame
from hairpin.policy.base import Policy
from hairpin.policy.planners import Controller
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.task import Traffic


class Advice(NamedTuple):
    """For some agents, where they are now."""

    actions: Array
    known: Bools
    """[agents, count] which waypoints there are. Without the first, the action is a guess."""
    waypoints: Floats | None = None
    """[agents, count, 2] metres ahead and to the left."""


class Teacher(Protocol):
    def advise(self, step: Step, agents: Ints) -> Advice: ...

    def follow(self, actions: Array) -> None:
        """Hear what all agents do next, whoever decided it."""


class Humans:
    """Logs have places but no controls, so those are what the controller makes of the places."""

    def __init__(self, sim: Simulator, settings: WaypointSettings) -> None:
        assert isinstance(sim.task, Traffic)
        settings = settings if settings.count else WaypointSettings(count=4)
        self.task, self.times = sim.task, np.array(settings.times)
        self.controller = Controller(
            sim.observation_space, sim.action_space, settings, sim.settings
        )

    def advise(self, step: Step, agents: Ints) -> Advice:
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
        return Advice(actions.clip(-1, 1), known, waypoints)

    def follow(self, actions: Array) -> None:
        """A log goes on regardless."""


class Expert:
    """A policy. Its waypoints are where it would drive from here, found by letting it try."""

    def __init__(
        self, policy: Policy, env: Environment, twin: Simulator | None, settings: WaypointSettings
    ) -> None:
        """A `twin` runs the same episodes as `env`, with the policy's own sensor."""
        self.policy, self.twin, self.times = policy, twin, np.array(settings.times)
        policy.bind(twin or env)
        self.step = twin.reset() if twin else None
        self.memory: Floats = np.zeros((env.num_agents, policy.state_size), np.float32)

    def advise(self, step: Step, agents: Ints) -> Advice:
        self.memory = np.where(step.first[:, None], np.float32(0), self.memory)
        decision = self.policy.forward((self.step or step).obs, self.memory)
        self.memory, actions = decision.state, np.array(decision.action)
        if not len(self.times):
            return Advice(actions[agents], np.ones((len(agents), 1), bool))
        waypoints, known = self._try(actions, agents)
        return Advice(actions[agents], known, waypoints)

    def follow(self, actions: Array) -> None:
        if self.twin:
            self.step = self.twin.step(actions)

    def _try(self, actions: Array, agents: Ints) -> tuple[Floats, Bools]:
        sim, memory = self.twin, self.memory
        assert sim is not None
        who, now = np.divmod(agents, sim.task.slots), sim.snapshot()
        before, after, share = bracket_steps(self.times / sim.step_seconds)
        path, lasting = [sim.task.bodies[who]], [np.ones(len(agents), bool)]
        for _ in range(after[-1]):
            step = sim.step(actions)
            path.append(sim.task.bodies[who])
            lasting.append(lasting[-1] & ~step.ended[agents])
            decision = self.policy.forward(step.obs, memory)
            actions, memory = decision.action, decision.state
        sim.restore(now)
        places = np.stack([np.column_stack([each["x"], each["y"]]) for each in path], axis=1)
        places = places[:, before] + share * (places[:, after] - places[:, before])
        known = np.stack(lasting, axis=1)[:, after]
        return to_local_frame(path[0], places) * known[..., None], known
