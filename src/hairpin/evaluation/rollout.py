"""Running assigned episodes to their end.

Episodes are fixed beforehand and none is dropped or added, so that short ones, which are mostly
failures, count for neither more nor less than long ones.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array, Bools
from hairpin.config.evaluation import MAX_STEPS
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.envs.contract import Environment, EpisodesLostError
from hairpin.evaluation.sampling import Sampler
from hairpin.maps.collection import entries_of, route_of
from hairpin.policy.base import Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.records import FAILURES, EpisodeRecord, Event, from_json_row, json_row
from hairpin.sim.seeds import derive_seed, world_seeds
from hairpin.sim.step import Step, check_actions

CUT_SHORT = "cut_short"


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
    *,
    sampled: bool = False,
    max_steps: int = MAX_STEPS,
    group: ProcessGroup = SINGLE_PROCESS,
) -> list[EpisodeRecord]:
    """`on_step` hears how many of the episodes have finished, and may raise to abandon them.

    Only networks have a distribution to be `sampled` from. Other policies act as ever. The members
    of a `team` take the episodes in turn, and each gets all the records.
    """
    policy.bind(env)
    records: list[EpisodeRecord] = []
    watched: set[str] = set()
    own, first = plan[group.rank :: group.size], 0
    while first < len(own):
        wave = _Wave(env, own[first : first + env.num_worlds], policy, sampled)
        try:
            while wave.running.any():
                wave.advance(max_steps)
                on_step(min((first + wave.finished) * group.size, len(plan)))
        except EpisodesLostError:  # which is no failure of the policy's
            continue
        first += env.num_worlds
        records += wave.records()
        watched |= wave.watched
    watched, records = watched.union(*group.all_gather(sorted(watched))), pooled(records, group)
    # Known only now, as a Gymnasium environment may speak of success only when there is one.
    return [_watching(record, watched.union(record.watched)) for record in records]


def _watching(record: EpisodeRecord, events: set[str]) -> EpisodeRecord:
    success = record.success if "success" in events else None
    return replace(record, watched=tuple(sorted(events)), success=success)


def pooled(records: list[EpisodeRecord], group: ProcessGroup) -> list[EpisodeRecord]:
    """All the members' records, in the order that one process would have made them."""
    if group.size == 1:
        return records
    rows = [row for part in group.all_gather(list(map(json_row, records))) for row in part]
    return sorted(map(from_json_row, rows), key=lambda each: (each.episode, each.agent))


class _Ending(NamedTuple):
    steps: int
    outcome: str
    totals: dict[str, float]
    watched: tuple[str, ...]
    """Of the events that not every episode can measure."""


class _Wave:
    def __init__(
        self, env: Environment, plan: Sequence[Assignment], policy: Policy, sampled: bool
    ) -> None:
        self.env, self.plan, self.slots = env, plan, env.num_agents // env.num_worlds
        self.policy, self.sampler = policy, None
        if sampled and isinstance(policy, NetworkPolicy):
            self.sampler = Sampler(policy, [each.seed for each in plan], env.num_worlds, self.slots)
        self.step = start(env, plan)
        self.running: Bools = self.step.active.copy()
        self.running[len(plan) * self.slots :] = False
        self.agents = np.flatnonzero(self.running)
        self.actions: list[Array] = []
        self.returns = np.zeros(env.num_agents)
        self.watched: set[str] = set()
        """The events that every episode can measure."""
        self.events: dict[int, list[Event]] = defaultdict(list)
        self.endings: dict[int, _Ending] = {}

    @property
    def finished(self) -> int:
        return len(self.plan) - int(self.running.reshape(-1, self.slots).any(axis=1).sum())

    def advance(self, max_steps: int) -> None:
        if self.sampler:
            actions = self.sampler.act(self.step.obs, self.running)
        else:
            # Episodes that follow the assigned ones go unannounced, which keeps searches in step.
            actions = np.asarray(self.policy.act(self.step.obs, self.step.first & self.running))
        # Recorded before the step, since the actions may be a view of arrays that it overwrites.
        self.actions.append(self._checked(actions)[self.agents])
        self.step = step = self.env.step(actions)
        self.returns[self.running] += step.reward[self.running]
        index = len(self.actions) - 1
        self.watched |= step.events.keys() - step.measured.keys()
        for name, values in step.events.items():
            happened = values != "" if values.dtype.kind == "U" else values != 0
            for agent in np.flatnonzero(happened & self.running).tolist():
                self.events[agent].append(Event(index, name, values[agent].item()))
        ending = self.running & (step.ended | (len(self.actions) >= max_steps))
        for agent in np.flatnonzero(ending).tolist():
            self.endings[agent] = self._ending(agent)
            self.running[agent] = False

    def records(self) -> list[EpisodeRecord]:
        records = []
        all_actions = np.stack(self.actions, axis=1) if self.actions else ()
        entries = entries_of(self.env.scenes)
        for agent, actions in zip(self.agents.tolist(), all_actions, strict=True):
            assignment, ending = self.plan[agent // self.slots], self.endings[agent]
            scene = entries[assignment.scene] if entries else None
            route = scene and route_of(scene)
            record = EpisodeRecord(
                episode=assignment.episode,
                agent=agent % self.slots,
                scene=scene.name if scene else "",
                fingerprint=scene.fingerprint if scene else "",
                seed=assignment.seed,
                outcome=ending.outcome,
                success=ending.outcome == "success",
                episode_return=float(self.returns[agent]),
                totals=ending.totals,
                events=tuple(self.events[agent]),
                actions=actions[: ending.steps].copy(),
                watched=ending.watched,
                route=route.name if route else "",
            )
            records.append(record)
        return records

    def _checked(self, actions: Array) -> Array:
        return check_actions(actions, self.env.action_space, self.env.num_agents)

    def _ending(self, agent: int) -> _Ending:
        step = self.step
        unmeasured = {name for name, values in step.measured.items() if not values[agent]}
        totals = {name: float(values[agent]) for name, values in step.totals.items()}
        known = {k: x for k, x in totals.items() if k not in unmeasured and not math.isnan(x)}
        watched = (step.measured.keys() & step.events.keys()) - unmeasured
        outcome = self._outcome(agent, self.watched | watched)
        return _Ending(len(self.actions), outcome, known, tuple(watched))

    def _outcome(self, agent: int, watched: set[str]) -> str:
        if not self.step.ended[agent]:
            return CUT_SHORT
        if any(event.name == "success" for event in self.events[agent]):
            return "success"
        if failures := [event for event in self.events[agent] if event.name in FAILURES]:
            return max(failures, key=lambda event: (event.step, -FAILURES.index(event.name))).name
        if self.step.terminated[agent] and {"goal", "success"} <= watched:
            return "missed_goal"
        return "terminated" if self.step.terminated[agent] else "time_limit"
