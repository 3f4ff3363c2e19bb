"""Running assigned episodes to their end, and recording them.

Episodes are fixed beforehand and none is dropped or added, so that short ones, which are mostly
failures, count for neither more nor less than long ones.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba.core.event import TimingListener, install_listener

from hairpin.arrays import Array, Bools
from hairpin.config.evaluation import MAX_STEPS
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.envs.contract import Environment, EpisodesLostError
from hairpin.evaluation.observers import MakeObserver, ObservedWave
from hairpin.maps.collection import entries_of, route_of
from hairpin.policy.base import Policy
from hairpin.runs.records import FAILURES, EpisodeRecord, Event, from_json_row, json_row
from hairpin.sim.seeds import derive_seed, world_seeds
from hairpin.sim.step import Step, check_actions

CUT_SHORT = "cut_short"
OnStep = Callable[[int], None]
"""It hears how many of the episodes have finished, and may raise to abandon them."""
Actor = Callable[[Step, Bools], Array]
"""It is told which agents are still running, and gives the actions of all."""
MakeActor = Callable[[Policy, Environment, Sequence[int], bool], Actor]


class Assignment(NamedTuple):
    episode: int
    scene: int
    """This is an index into the environment's scenes."""
    seed: int


def assign(episodes: int, scenes: int, seed: int, purpose: str) -> list[Assignment]:
    """Plan episodes that take the scenes in turn. Asking for more only appends to them."""
    seeds = world_seeds(derive_seed(seed, purpose), episodes) >> np.uint64(15)  # exact in JSON
    return [Assignment(i, i % max(scenes, 1), int(each)) for i, each in enumerate(seeds)]


def start(env: Environment, wave: Sequence[Assignment]) -> Step:
    """Begin one episode in each world. Spare worlds repeat the last."""
    padded = [*wave, *[wave[-1]] * (env.num_worlds - len(wave))]
    scenes = [each.scene for each in padded] if env.scenes else None
    return env.reset([each.seed for each in padded], scenes)


def run_episodes(
    env: Environment,
    policy: Policy,
    plan: Sequence[Assignment],
    on_step: OnStep = lambda finished: None,
    *,
    sampled: bool = False,
    max_steps: int = MAX_STEPS,
    group: ProcessGroup = SINGLE_PROCESS,
    observers: Sequence[MakeObserver] = (),
    actor: MakeActor | None = None,
) -> list[EpisodeRecord]:
    """Run the plan. The ranks of a `group` take its episodes in turn, and each gets all records."""

    def report(finished: int) -> None:
        on_step(min((first + finished) * group.size, len(plan)))

    policy.bind(env)
    records: list[EpisodeRecord] = []
    always: set[str] = set()
    own, first = plan[group.rank :: group.size], 0
    while wave := own[first : first + env.num_worlds]:
        act = (actor or make_actor)(policy, env, [each.seed for each in wave], sampled)
        try:
            records += _run_wave(env, wave, act, max_steps, always, report, observers)
        except EpisodesLostError:  # this is no failure of the policy's, so the wave starts again
            continue
        first += env.num_worlds

    # A Gymnasium environment may speak of success only when there is one, so what can be measured
    # is known only now.
    always.update(*group.all_gather(sorted(always)))
    records = gather_records(records, group)
    records = [replace(x, watched=tuple(sorted(always.union(x.watched)))) for x in records]
    return [x if "success" in x.watched else replace(x, success=None) for x in records]


def gather_records(records: list[EpisodeRecord], group: ProcessGroup) -> list[EpisodeRecord]:
    """Collect the records of all ranks, in the order that one process would have made them."""
    if group.size == 1:
        return records
    rows = [row for part in group.all_gather(list(map(json_row, records))) for row in part]
    return sorted(map(from_json_row, rows), key=lambda each: (each.episode, each.agent))


def make_actor(policy: Policy, env: Environment, seeds: Sequence[int], sampled: bool) -> Actor:
    """Prepare to drive one episode in each of the first `len(seeds)` worlds, from its start.

    Sampled actions are drawn by a generator that belongs to the episode.
    """

    def act(step: Step, running: Bools) -> Array:
        policy.attend_to(running)
        # Episodes that follow the assigned ones go unannounced, which keeps searches in step.
        return np.asarray(policy.act(step.obs, step.first & running))

    if not (sampled and policy.can_sample):
        return act
    generators = [np.random.default_rng(derive_seed(seed, "actions")) for seed in seeds]
    worlds = np.arange(env.num_agents).reshape(env.num_worlds, -1)
    state = np.zeros((env.num_agents, policy.state_size), np.float32)

    def sample(step: Step, running: Bools) -> Array:
        decision = policy.forward(step.obs, state)
        state[:], actions = decision.state, decision.action.copy()
        for world, rng in zip(worlds, generators, strict=False):
            # What the other agents observe is left from other episodes, so they must not draw.
            if len(agents := world[running[world]]):
                actions[agents] = policy.sample_actions(decision, agents, rng)
        return actions

    return sample


@contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Give a clock in seconds that leaves out compiling, which only a first use pays for."""
    compiling, began = TimingListener(), time.perf_counter()
    # Numba holds this lock to compile a kernel, and to load one from its cache.
    with install_listener("numba:compiler_lock", compiling):
        yield lambda: time.perf_counter() - began - (compiling.duration if compiling.done else 0)


def _run_wave(
    env: Environment,
    wave: Sequence[Assignment],
    act: Actor,
    max_steps: int,
    always: set[str],
    on_step: OnStep,
    observers: Sequence[MakeObserver],
) -> list[EpisodeRecord]:
    """Run one episode in each world, and add to `always` the events that all can measure."""
    step, slots = start(env, wave), env.num_agents // env.num_worlds
    running = step.active & (np.arange(env.num_agents) < len(wave) * slots)
    agents, returns = np.flatnonzero(running), np.zeros(env.num_agents)
    history: list[Array] = []
    events: dict[int, list[Event]] = defaultdict(list)
    endings, observed = {}, ObservedWave(env, observers, agents)
    while running.any():
        actions = act(step, running)
        # The actions may be a view of arrays that the step overwrites, so they are recorded first.
        history.append(check_actions(actions, env.action_space, env.num_agents)[agents])
        step = observed.step(actions, running)
        returns[running] += step.reward[running]
        always |= step.events.keys() - step.measured.keys()
        for name, values in step.events.items():
            happened = values != "" if values.dtype.kind == "U" else values != 0
            for agent in np.flatnonzero(happened & running).tolist():
                events[agent].append(Event(len(history) - 1, name, values[agent].item()))
        for agent in np.flatnonzero(running & (step.ended | (len(history) >= max_steps))).tolist():
            endings[agent] = len(history), _describe_ending(step, agent, events[agent], always)
            running[agent] = False
        on_step(len(wave) - int(running.reshape(-1, slots).any(axis=1).sum()))

    records, entries = [], entries_of(env.scenes)
    for agent, actions in zip(
        agents.tolist(), np.stack(history, 1) if history else (), strict=True
    ):
        assignment, (steps, ending) = wave[agent // slots], endings[agent]
        scene = entries[assignment.scene] if entries else None
        route = scene and route_of(scene)
        record = EpisodeRecord(
            episode=assignment.episode,
            agent=agent % slots,
            scene=scene.name if scene else "",
            fingerprint=scene.fingerprint if scene else "",
            seed=assignment.seed,
            success=ending["outcome"] == "success",
            episode_return=float(returns[agent]),
            events=tuple(events[agent]),
            actions=actions[:steps].copy(),
            route=route.name if route else "",
            **ending,
        )
        records.append(record)
    return observed.add_totals(records)


def _describe_ending(
    step: Step, agent: int, events: list[Event], always: set[str]
) -> dict[str, Any]:
    """Return the fields of an agent's record that its last step decides."""
    unmeasured = {name for name, values in step.measured.items() if not values[agent]}
    totals = {name: float(values[agent]) for name, values in step.totals.items()}
    totals = {k: x for k, x in totals.items() if k not in unmeasured and not math.isnan(x)}
    watched = tuple((step.measured.keys() & step.events.keys()) - unmeasured)
    if not step.ended[agent]:
        outcome = CUT_SHORT
    elif any(event.name == "success" for event in events):
        outcome = "success"
    elif failures := [event for event in events if event.name in FAILURES]:
        outcome = max(failures, key=lambda event: (event.step, -FAILURES.index(event.name))).name
    elif not step.terminated[agent]:
        outcome = "time_limit"
    else:
        outcome = "missed_goal" if {"goal", "success"} <= always.union(watched) else "terminated"
    return {"outcome": outcome, "totals": totals, "watched": watched}
