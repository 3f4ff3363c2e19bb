"""Making a policy's rollouts of one scene in the simulator."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hairpin.arrays import Array, Bools, Floats
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.sim.traffic import MOST_AGENTS, VarietySettings
from hairpin.evaluation.rollout import Actor, make_actor
from hairpin.evaluation.wosac.rollouts import FUTURE_STEPS, ROLLOUT_COUNT, Rollouts, scenario_id
from hairpin.evaluation.wosac.staging import APPROACH_BRAKING, Stage, elevations, stage_scene
from hairpin.maps.scene import Scene
from hairpin.policy.base import Decision, Policy
from hairpin.policy.distributions import Gaussian
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.scripted import Stationary
from hairpin.sim.dynamics import HOLDING_BRAKE
from hairpin.sim.seeds import derive_seed, world_seeds
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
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
}


class RolloutGenerator:
    """Without true goals, a policy that has learnt to drive without any is given none.

    Other agents are braked for their goals, since nobody leaves and they have not learnt to stop.
    """

    def __init__(self, policy: Policy, config: Config) -> None:
        self.policy, self.config = policy, config
        # `_drive` repeats the actions itself, since it needs a pose for every tick.
        self.is_goalless = _needs_no_goal(policy) and not config.wosac.true_goals
        variety = VarietySettings(goalless_share=float(self.is_goalless))
        traffic = config.sim.traffic.model_copy(update=_RULES | {"variety": variety})
        self.settings = config.sim.model_copy(update={"traffic": traffic, "action_repeat": 1})

    def check(self, scene: Scene) -> bool:
        """Say whether the policy has anybody to drive. Raise InputError if it does not fit."""
        stage = self._stage(scene)
        if len(stage.driven):
            with Simulator([stage.scene], self.settings, worlds=1) as sim:
                self.policy.bind(sim)
        return bool(len(stage.driven))

    def make_rollouts(self, scene: Scene, seed: int, on_step: Callable[[], None]) -> Rollouts:
        stage = self._stage(scene)
        log, driven = stage.scene.log, stage.driven
        assert log is not None
        poses = np.repeat(stage.scripts[None], ROLLOUT_COUNT, axis=0)
        if len(driven):
            flat = self._drive(stage.scene, seed, on_step)
            start = np.tile(log.positions[driven, 0], (ROLLOUT_COUNT, 1))
            tracks = np.insert(flat, 2, elevations(scene, start, flat[..., :2]), axis=2)
            poses[:, driven] = tracks.reshape(ROLLOUT_COUNT, len(driven), FUTURE_STEPS, 4)
        return Rollouts(scenario_id(scene), log.ids, poses)

    def _stage(self, scene: Scene) -> Stage:
        true_goals = self.config.wosac.true_goals
        return stage_scene(
            scene,
            true_goals=true_goals,
            true_paths=true_goals and self.policy.follows_logged_paths,
            only_vehicles=self.config.sim.traffic.control not in ("agents", "everyone"),
        )

    def _drive(self, scene: Scene, seed: int, on_step: Callable[[], None]) -> Floats:
        """Return x, y and heading as [rollouts * driven, FUTURE_STEPS, 3]."""
        config, brakes, seeds = self.config, _Brakes(), world_seeds(seed, ROLLOUT_COUNT).tolist()
        with Simulator([scene], self.settings, worlds=len(seeds), threads=config.threads) as sim:
            self.policy.bind(sim)
            brakes.bind(sim)
            act = make_actor(self.policy, sim, seeds, config.evaluation.sampled)
            if self.is_goalless and config.evaluation.sampled and _is_gaussian(self.policy):
                act = _make_steady_actor(self.policy, sim, seeds)
            step, under_way, poses = sim.reset(seeds), np.ones(sim.num_agents, bool), []
            for tick in range(FUTURE_STEPS):
                if tick % config.sim.action_repeat == 0:
                    wish = act(step, under_way)
                if self.is_goalless:
                    step = sim.step(wish)
                else:
                    step = sim.step(_brake_for_goals(sim, wish, brakes.act(step.obs), under_way))
                under_way &= ~step.events["goal"]
                poses.append(sim.poses())
                on_step()
        return np.stack(poses, axis=1)


def _needs_no_goal(policy: Policy) -> bool:
    if not policy.setup:
        return False
    traffic = apply_overrides(policy.setup, {}).for_training().sim.traffic
    return traffic.variety.goalless_share > 0 and traffic.at_goal != "new_goal"


def _is_gaussian(policy: Policy) -> bool:
    return isinstance(policy, NetworkPolicy) and isinstance(policy.network.distribution, Gaussian)


def _make_steady_actor(policy: Policy, sim: Simulator, seeds: Sequence[int]) -> Actor:
    """Draw each driver's throttle noise once for its whole rollout, and leave its steering alone.

    People differ in how eager they are. Fresh noise at each tick would shake the wheel, and cancel
    out in the speed, so that all rollouts would be alike.
    """
    generators = (np.random.default_rng(derive_seed(seed, "actions")) for seed in seeds)
    noise = np.concatenate([rng.standard_normal(sim.task.slots) for rng in generators])
    state = np.zeros((sim.num_agents, policy.state_size), np.float32)

    def act(step: Step, running: Bools) -> Array:
        decision = policy.forward(step.obs, state)
        state[:], actions = decision.state, decision.action.copy()
        least = np.minimum(actions[:, 1], HOLDING_BRAKE)
        actions[:, 1] = np.clip(
            actions[:, 1] + noise * decision.distribution["std"][:, 1], least, 1
        )
        return actions

    return act


def _brake_for_goals(sim: Simulator, wish: Array, halt: Array, under_way: Bools) -> Array:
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
    """They also stop a car that is reversing, which the brake alone would drive on backwards."""

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        speeds = self.sim.task.bodies["speed"][:, : self.sim.task.slots].ravel()
        controls = np.zeros((len(state), 2), np.float32)
        controls[:, 1] = np.where(speeds < 0, 0.5, HOLDING_BRAKE)
        return Decision(self._as_actions(controls), state)
