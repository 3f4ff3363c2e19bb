"""Examples from driving: the teacher at the wheel at first, and then the student."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import torch
from gymnasium import spaces

from hairpin.algorithms.imitation import Examples
from hairpin.algorithms.teachers import Advice, Teacher
from hairpin.arrays import Array, Ints
from hairpin.config.algorithms import ImitationSettings
from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.policy.devices import torch_threads
from hairpin.policy.network import ActorCritic
from hairpin.policy.planners import WaypointNetwork
from hairpin.sim.seeds import derive_seed

Purpose = Literal["training", "validation"]
TeacherRollouts = Callable[[Purpose, int], Iterator[tuple[Environment, Teacher, float]]]
"""For a seed: environments that together hold a purpose's maps, each with its teacher and share."""

VALIDATION_SHARE = 0.125
_STEADINESS = 0.8  # of the noise from one step to the next. Any less steady, it would cancel out.
_MOST_IDLE_STEPS = 1000


class Demonstrations:
    is_recorded = False

    def __init__(
        self,
        rollouts: TeacherRollouts,
        network: ActorCritic,
        settings: ImitationSettings,
        echoes: dict[str, slice],
        seed: int,
        source: str = "",
    ) -> None:
        """`echoes` are the parts of observations that repeat the driver's last controls.

        `source` tells the teacher from any other, as a digest of its weights does.
        """
        self.source = source
        self.rollouts, self.network, self.settings = rollouts, network, settings
        self.echoes, self.seed, self.rounds = echoes, seed, settings.rounds

    def gather(self, round_number: int, student: ActorCritic | None) -> tuple[Examples, Examples]:
        def examples(purpose: Purpose, count: float) -> Examples:
            seed = derive_seed(self.seed, f"{purpose} {round_number}")
            parts: list[Examples] = []
            rng = np.random.default_rng(seed)
            for env, teacher, share in self.rollouts(purpose, seed):
                parts += self._drive(env, teacher, student, count * share, rng)
            return Examples.joined(parts)

        count = self.settings.samples
        with torch_threads(1), torch.no_grad():
            return examples("training", count), examples("validation", count * VALIDATION_SHARE)

    def vary(self, batch: Examples, rng: np.random.Generator) -> Examples:
        """The best guess at a teacher's next controls is its last. A student that learnt to copy
        them would never begin to turn or brake by itself, so here they tell it nothing."""
        for key, part in self.echoes.items():
            echo = batch.obs[key][:, part]
            echo.copy_(torch.from_numpy(rng.uniform(-1, 1, echo.shape).astype(np.float32)))
        return batch

    def _drive(
        self,
        env: Environment,
        teacher: Teacher,
        student: ActorCritic | None,
        count: float,
        rng: np.random.Generator,
    ) -> Iterator[Examples]:
        step, idle, space = env.reset(), 0, env.action_space
        noise = _Noise(space, env.num_agents, self.settings.noise, rng)
        while count > 0:
            agents = np.flatnonzero(step.active)
            advice = teacher.advise(step, agents)
            obs = {k: torch.from_numpy(step.obs[k][agents]) for k in self.network.observation_space}
            useful = torch.from_numpy(np.flatnonzero(advice.known[:, 0]))
            yield self._examples(obs, advice).take(useful, torch.device("cpu"))
            count, idle = count - len(useful), 0 if len(useful) else idle + 1
            if idle == _MOST_IDLE_STEPS:
                raise InputError("The teacher's drives all end before their first waypoint.")
            actions = np.zeros((env.num_agents, *(space.shape or ())), space.dtype)
            chosen = advice.actions if student is None else _actions(student, obs)
            actions[agents] = noise.added_to(chosen, agents, step.first[agents])
            teacher.follow(actions)
            step = env.step(actions)

    def _examples(self, obs: dict[str, torch.Tensor], advice: Advice) -> Examples:
        if isinstance(self.network, WaypointNetwork):
            return Examples(obs, torch.from_numpy(advice.waypoints), torch.from_numpy(advice.known))
        targets = self.network.distribution.from_action(advice.actions)
        return Examples(obs, torch.from_numpy(targets), torch.from_numpy(advice.known[:, :1]))


def _actions(student: ActorCritic, obs: dict[str, torch.Tensor]) -> Array:
    output, _ = student.heads(student.features({k: x.to(student.device) for k, x in obs.items()}))
    return student.distribution.to_action(student.distribution.best(output).numpy(force=True))


class _Noise:
    """Wanders slowly, with a strength drawn for each episode. Choices are left as they are."""

    def __init__(
        self, space: spaces.Space[Array], agents: int, most: float, rng: np.random.Generator
    ) -> None:
        self.space, self.most, self.rng = space, most, rng
        self.strengths, self.values = np.zeros((2, agents, *(space.shape or ())))

    def added_to(self, actions: Array, agents: Ints, first: Array) -> Array:
        if not isinstance(space := self.space, spaces.Box):
            return actions
        fresh = agents[first]
        self.strengths[fresh] = self.rng.uniform(0, self.most, self.strengths[fresh].shape)
        news = self.rng.standard_normal(actions.shape) * math.sqrt(1 - _STEADINESS**2)
        self.values[agents] = _STEADINESS * self.values[agents] + news
        reach = np.nan_to_num((space.high - space.low) / 2, posinf=1.0)
        noisy = actions + reach * self.strengths[agents] * self.values[agents]
        return np.asarray(noisy.clip(space.low, space.high))
