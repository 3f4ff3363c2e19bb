"""The suite `open-loop` sets plans against what logged humans did, and never drives them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.network import WaypointSettings
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator, PolicySource, check_possible, scored_record
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import Assignment, OnStep, gather_records, start
from hairpin.maps.collection import entries_of
from hairpin.policy.base import Decision, Policy
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.jit import Records
from hairpin.sim.traffic.state import FOLLOW_LOG
from hairpin.sim.traffic.task import Traffic


def to_local_frame(bodies: Records, places: Floats) -> Floats:
    """Convert places [n, m, 2] to metres ahead of each of `bodies` [n] and to its left."""
    dx, dy = places[..., 0] - bodies["x"][:, None], places[..., 1] - bodies["y"][:, None]
    cos, sin = bodies["cos"][:, None], bodies["sin"][:, None]
    return np.stack([dx * cos + dy * sin, dy * cos - dx * sin], axis=2).astype(np.float32)


def bracket_steps(steps: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the whole steps before and after each of `steps` [n], and its share [n, 1] between."""
    steps = np.round(steps, 4)
    before = np.floor(steps).astype(int)
    return before, np.ceil(steps).astype(int), (steps - before)[:, None]


def logged_waypoints(task: Traffic, agents: Ints, times: Floats) -> tuple[Floats, Bools]:
    """Return where the humans were that many seconds on [agents, times, 2], and which are known."""
    before, after, share = bracket_steps(times / TICK_SECONDS)
    (early, has_early), (late, has_late) = (_logged(task, agents, x) for x in (before, after))
    bodies = task.bodies[np.divmod(agents, task.slots)]
    known = has_early & has_late & bodies["present"][:, None]
    return to_local_frame(bodies, early + share * (late - early)) * known[..., None], known


def _logged(task: Traffic, agents: Ints, ticks: Ints) -> tuple[Floats, Bools]:
    """Return the logged places [agents, ticks, 2] that many ticks on, and which the log has."""
    worlds, slots = np.divmod(agents, task.slots)
    scenes, index = task.worlds["scene"][worlds], task.bodies["log_index"][worlds, slots][:, None]
    now = task.state.episodes["first_step"][worlds] + task.worlds["tick"][worlds]
    frames, count = task.map.frames, np.diff(task.map.logged_agents.starts)[scenes][:, None]
    rows = frames.starts[scenes][:, None] + (now[:, None] + ticks) * count + index
    exists = (index >= 0) & (rows < frames.starts[scenes + 1][:, None])
    found = frames.rows[np.where(exists, rows, 0)]
    return np.stack([found["x"], found["y"]], axis=2), exists & found["valid"]


def _constant_velocity(task: Traffic, agents: Ints, times: Floats) -> Floats:
    ahead = task.bodies["speed"][np.divmod(agents, task.slots)][:, None] * times
    return np.stack([ahead, np.zeros_like(ahead)], axis=2)


def _straight_line(task: Traffic, agents: Ints, times: Floats) -> Floats:
    """Head for the goal at an even speed, and arrive as the log ends, which no policy is told."""
    who = np.divmod(agents, task.slots)
    drivers, ticks = task.state.drivers[who], np.arange(task.state.episodes["ticks"].max() + 1)
    last = (_logged(task, agents, ticks)[1] * ticks).max(axis=1).clip(min=1)
    goals = np.column_stack([drivers["goal_x"], drivers["goal_y"]])[:, None]
    shares = np.minimum(times / (last[:, None] * TICK_SECONDS), 1)
    return np.asarray(to_local_frame(task.bodies[who], goals) * shares[..., None])


_RULES = {"builtin:constant-velocity": _constant_velocity, "builtin:straight-line": _straight_line}


class Baseline(Policy):
    """This stands for one of the rules of thumb, which plan and cannot drive."""

    preset = "traffic"

    def __init__(self, name: str) -> None:
        self.name = name

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        raise InputError(f"{self.name} only plans here, and cannot drive.")


class OpenLoopEvaluator(Evaluator):
    """A record has the errors of all the plans that were made along one human's drive."""

    @staticmethod
    def load_policy(source: PolicySource, trust_code: bool) -> Policy:
        if isinstance(source, str) and source in _RULES:
            return Baseline(source)
        return Evaluator.load_policy(source, trust_code)

    def with_policy(self, policy: Policy, simulations: int | None = None) -> Self:
        if policy.waypoint_times and not np.array_equal(policy.waypoint_times, self._times):
            raise InputError(f"{policy.name} has waypoints at other times than those compared.")
        return super().with_policy(policy, simulations)

    @property
    def _times(self) -> Floats:
        return np.array(self.config.network.waypoints.times or WaypointSettings(count=8).times)

    def check(self, metrics: Collection[str] = ()) -> None:
        check_possible(metrics, ["open_loop_ade", "open_loop_fde"])
        if self.policy.waypoint_times:
            super().check()
        elif self.policy.name not in _RULES:
            raise InputError(f"{self.policy.name} gives no waypoints to set against the humans'.")

    def _run_plan(
        self, env: Environment, plan: list[Assignment], on_step: OnStep
    ) -> list[EpisodeRecord]:
        group, records = self.request.group, []
        own, worlds = plan[group.rank :: group.size], env.num_worlds
        for first in range(0, len(own), worlds):
            records += self._run_wave(env, own[first : first + worlds])
            on_step(min((first + worlds) * group.size, len(plan)))
        return gather_records(records, group)

    def _run_wave(self, env: Environment, wave: list[Assignment]) -> list[EpisodeRecord]:
        task, step, times = env.simulator and env.simulator.task, start(env, wave), self._times
        assert isinstance(task, Traffic)
        running = step.active & (np.arange(env.num_agents) < len(wave) * task.slots)
        misses: dict[int, list[Floats]] = defaultdict(list)
        while len(agents := np.flatnonzero(running)):
            logged, known = logged_waypoints(task, agents, times)
            agents, logged = agents[known.all(axis=1)], logged[known.all(axis=1)]
            if len(agents):
                if rule := _RULES.get(self.policy.name):
                    planned = rule(task, agents, times)
                else:
                    obs = {key: rows[agents] for key, rows in step.obs.items()}
                    planned = self.policy.waypoints(obs)["final"]
                for agent, offsets in zip(agents.tolist(), planned - logged, strict=True):
                    misses[agent].append(np.hypot(*offsets.T))
            step = env.step(np.full((env.num_agents, 2), FOLLOW_LOG))
            running &= ~step.ended
        records, entries = [], entries_of(env.scenes)
        for agent, rows in misses.items():
            (world, slot), metres = divmod(agent, task.slots), np.array(rows)  # [plans, waypoints]
            sums = {"mean_misses": metres.mean(axis=1).sum(), "last_misses": metres[:, -1].sum()}
            totals = {name: float(x) for name, x in (sums | {"plans": len(rows)}).items()}
            records.append(scored_record(entries[wave[world].scene], wave[world], totals, slot))
        return records

    def _make_result(
        self, records: list[EpisodeRecord], seconds: float, gaps: Sequence[str]
    ) -> Evaluation:
        horizon = f"{self._times[-1]:g} s"
        if not records:
            raise InputError(f"No human is logged for the {horizon} that a plan covers.")
        result = super()._make_result(records, seconds, gaps)
        plans = round(sum(record.totals["plans"] for record in records))
        note = (
            f"Open loop: {plans:,} plans of {len(self._times)} waypoints over {horizon}, each made "
            "where a human was. None was driven."
        )
        return replace(result, notes=(note, *result.notes), steps=plans)
