"""A policy's rollouts of one scene, made in the simulator."""

from collections.abc import Callable, Mapping

import numpy as np

from hairpin.arrays import Array, Bools, Floats
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.sim.traffic import MOST_AGENTS, VarietySettings
from hairpin.evaluation.sampling import Sampler
from hairpin.evaluation.wosac.rollouts import FUTURE_STEPS, ROLLOUT_COUNT, Rollouts, scenario_id
from hairpin.evaluation.wosac.staging import APPROACH_BRAKING, Stage, elevations, stage
from hairpin.maps.scene import Scene
from hairpin.policy.base import Decision, Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.scripted import Idm, Stationary
from hairpin.sim.seeds import world_seeds
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.task import Traffic

_RULES = {
    "start": "log",
    "start_step": 0,
    "control": "agents",
    "most_controlled": MOST_AGENTS,
    "others": "log",
    "at_goal": "continue",
    "on_collision": "ignore",
    "on_offroad": "ignore",
    "variety": VarietySettings(),
}


class Driver:
    """Nobody leaves, and a policy has not learnt to stop, so agents are braked for their goals."""

    def __init__(
        self,
        policy: Policy,
        settings: SimSettings,
        *,
        true_goals: bool = False,
        sampled: bool = True,
        threads: int | None = None,
    ) -> None:
        self.policy, self.sampled, self.threads = policy, sampled, threads
        self.true_goals, self.true_paths = true_goals, true_goals and isinstance(policy, Idm)
        self.only_vehicles = settings.traffic.control not in ("agents", "everyone")
        # Actions are held here instead, since a pose is needed for every tick.
        self.repeat = settings.action_repeat
        traffic = settings.traffic.model_copy(update=_RULES)
        self.settings = settings.model_copy(update={"traffic": traffic, "action_repeat": 1})

    def check(self, scene: Scene) -> bool:
        """Raise InputError if the policy does not fit. False if the scene has nobody for it."""
        staged = self._stage(scene)
        if len(staged.driven):
            with Simulator([staged.scene], self.settings, worlds=1) as sim:
                self.policy.bind(sim)
        return bool(len(staged.driven))

    def rollouts(
        self, scene: Scene, seed: int, on_step: Callable[[], None] = lambda: None
    ) -> Rollouts:
        staged = self._stage(scene)
        log, driven = staged.scene.log, staged.driven
        assert log is not None
        poses = np.repeat(staged.scripts[None], ROLLOUT_COUNT, axis=0)
        if len(driven):
            flat = self._drive(staged.scene, seed, on_step)
            start = np.tile(log.positions[driven, 0], (ROLLOUT_COUNT, 1))
            tracks = np.insert(flat, 2, elevations(scene, start, flat[..., :2]), axis=2)
            poses[:, driven] = tracks.reshape(ROLLOUT_COUNT, len(driven), FUTURE_STEPS, 4)
        return Rollouts(scenario_id(scene), log.ids, poses)

    def _stage(self, scene: Scene) -> Stage:
        known = {"true_goals": self.true_goals, "true_paths": self.true_paths}
        return stage(scene, only_vehicles=self.only_vehicles, **known)

    def _drive(self, scene: Scene, seed: int, on_step: Callable[[], None]) -> Floats:
        """[rollouts * driven, FUTURE_STEPS, 3] x, y and heading."""
        seeds = world_seeds(seed, ROLLOUT_COUNT).tolist()
        with Simulator([scene], self.settings, worlds=len(seeds), threads=self.threads) as sim:
            policy, brakes, sampler = self.policy, _Brakes(), None
            policy.bind(sim)
            brakes.bind(sim)
            if self.sampled and isinstance(policy, NetworkPolicy):
                sampler = Sampler(policy, seeds, sim.num_worlds, sim.task.slots)
            step, under_way, poses = sim.reset(seeds), np.ones(sim.num_agents, bool), []
            for tick in range(FUTURE_STEPS):
                if tick % self.repeat == 0:
                    obs, first = step.obs, step.first
                    wish = sampler.act(obs, under_way) if sampler else policy.act(obs, first)
                step = sim.step(_assisted(sim, wish, brakes.act(step.obs), under_way))
                under_way &= ~step.events["goal"]
                poses.append(sim.poses())
                on_step()
        return np.stack(poses, axis=1)


def _assisted(sim: Simulator, wish: Array, halt: Array, under_way: Bools) -> Array:
    """The policy steers all the way to the goal, but may not come too fast to stop there."""
    task = sim.task
    assert isinstance(task, Traffic)
    speeds = task.bodies["speed"][:, : task.slots].ravel()
    remaining = task.state.drivers["remaining"][:, : task.slots].ravel()
    too_fast = speeds**2 > 2 * APPROACH_BRAKING * remaining
    if discrete := task.settings.discrete:  # the index is throttle * levels of steering + steering
        slowing = halt - halt % discrete[0] + wish % discrete[0]
    else:
        slowing = np.column_stack([wish[:, 0], halt[:, 1]])
    actions = halt.copy()
    actions[under_way] = wish[under_way]
    actions[under_way & too_fast] = slowing[under_way & too_fast]
    return actions


class _Brakes(Stationary):
    """Also stops a car that is reversing, which the brake alone would drive on backwards."""

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        speeds = self.sim.task.bodies["speed"][:, : self.sim.task.slots].ravel()
        controls = np.zeros((len(state), 2), np.float32)
        controls[:, 1] = np.where(speeds < 0, 0.5, -0.85)
        return Decision(self._as_actions(controls), state)
