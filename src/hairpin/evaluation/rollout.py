"""Running assigned episodes to their end.

Episodes are fixed beforehand and none is dropped or added, so that short ones, which are mostly
failures, count for neither more nor less than long ones.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array
from hairpin.envs.contract import Environment
from hairpin.evaluation.records import EpisodeRecord, Event
from hairpin.policy.base import Policy
from hairpin.sim.seeds import derive_seed, world_seeds
from hairpin.sim.step import Step

FAILURES = ("collision", "offroad", "turned_back", "stalled")


class Assignment(NamedTuple):
    episode: int
    scene: int
    """An index into the environment's scenes."""
    seed: int


def assign(episodes: int, scenes: int, seed: int, purpose: str) -> list[Assignment]:
    """Episodes that take the scenes in turn. Asking for more only appends to them."""
    seeds = world_seeds(derive_seed(seed, purpose), episodes) >> np.uint64(15)  # exact in JSON
    return [Assignment(i, i % max(scenes, 1), int(each)) for i, each in enumerate(seeds)]


def start(env: Environment, wave: Sequence[Assignment]) -> Step:
    """Begin one episode a world. Spare worlds repeat the last."""
    padded = [*wave, *[wave[-1]] * (env.num_worlds - len(wave))]
    scenes = [each.scene for each in padded] if env.scenes else None
    return env.reset([each.seed for each in padded], scenes)


def run_episodes(
    env: Environment,
    policy: Policy,
    plan: Sequence[Assignment],
    on_step: Callable[[int], None] = lambda finished: None,
) -> list[EpisodeRecord]:
    """`on_step` hears how many of the episodes have finished, and may raise to abandon them."""
    policy.bind(env)
    records = []
    for first in range(0, len(plan), env.num_worlds):
        wave = _Wave(env, plan[first : first + env.num_worlds])
        while wave.running.any():
            wave.advance(policy)
            on_step(first + wave.finished)
        records += wave.records()
    return records


class _Wave:
    def __init__(self, env: Environment, plan: Sequence[Assignment]) -> None:
        self.env, self.plan, self.slots = env, plan, env.num_agents // env.num_worlds
        self.step = start(env, plan)
        self.running = self.step.active.copy()
        self.running[len(plan) * self.slots :] = False
        self.agents = np.flatnonzero(self.running)
        self.actions: list[Array] = []
        self.returns = np.zeros(env.num_agents)
        self.events: dict[int, list[Event]] = defaultdict(list)
        self.endings: dict[int, tuple[int, bool, bool | None, dict[str, float]]] = {}

    @property
    def finished(self) -> int:
        return len(self.plan) - int(self.running.reshape(-1, self.slots).any(axis=1).sum())

    def advance(self, policy: Policy) -> None:
        actions = np.asarray(policy.act(self.step.obs, self.step.first))
        self.step = step = self.env.step(actions)
        self.returns[self.running] += step.reward[self.running]
        for name, values in step.events.items():
            happened = values != "" if values.dtype.kind == "U" else values != 0
            for agent in np.flatnonzero(happened & self.running).tolist():
                self.events[agent].append(Event(len(self.actions), name, values[agent].item()))
        self.actions.append(actions[self.agents].astype(self.env.action_space.dtype))
        for agent in np.flatnonzero(step.ended & self.running).tolist():
            success = bool(step.events["success"][agent]) if "success" in step.events else None
            totals = {name: float(values[agent]) for name, values in step.totals.items()}
            self.endings[agent] = len(self.actions), bool(step.terminated[agent]), success, totals
            self.running[agent] = False

    def records(self) -> list[EpisodeRecord]:
        records = []
        all_actions = np.stack(self.actions, axis=1) if self.actions else ()
        for agent, actions in zip(self.agents.tolist(), all_actions, strict=True):
            assignment = self.plan[agent // self.slots]
            scene = self.env.scenes[assignment.scene] if self.env.scenes else None
            steps, terminated, success, totals = self.endings[agent]
            record = EpisodeRecord(
                episode=assignment.episode,
                agent=agent % self.slots,
                scene=scene.name if scene else "",
                fingerprint=scene.fingerprint if scene else "",
                seed=assignment.seed,
                outcome="success" if success else _failure(self.events[agent], terminated),
                success=success,
                episode_return=float(self.returns[agent]),
                totals=totals,
                events=tuple(self.events[agent]),
                actions=actions[:steps].copy(),
            )
            records.append(record)
        return records


def _failure(events: Sequence[Event], terminated: bool) -> str:
    failures = [event for event in events if event.name in FAILURES]
    if failures:
        return max(failures, key=lambda event: (event.step, -FAILURES.index(event.name))).name
    return "terminated" if terminated else "time_limit"
