"""Plans set against what logged humans went on to do, without ever being driven."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.network import WaypointSettings
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator, PolicySource, check_possible
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import Assignment, pooled, start
from hairpin.evaluation.stopwatch import stopwatch
from hairpin.loading.environments import make_environment
from hairpin.policy.base import Decision, Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.jit import Records
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.state import FOLLOW_LOG
from hairpin.sim.traffic.task import Traffic


def to_local_frame(bodies: Records, places: Floats) -> Floats:
    """[n, m, 2] places as metres ahead of each of `bodies` [n] and to its left."""
    dx, dy = places[..., 0] - bodies["x"][:, None], places[..., 1] - bodies["y"][:, None]
    cos, sin = bodies["cos"][:, None], bodies["sin"][:, None]
    return np.stack([dx * cos + dy * sin, dy * cos - dx * sin], axis=2).astype(np.float32)


def bracket_steps(steps: Floats) -> tuple[Ints, Ints, Floats]:
    """The whole steps before and after each of `steps`, and its share of the way, as a column."""
    steps = np.round(steps, 4)
    before = np.floor(steps).astype(int)
    return before, np.ceil(steps).astype(int), (steps - before)[:, None]


def logged_waypoints(task: Traffic, agents: Ints, times: Floats) -> tuple[Floats, Bools]:
    """[agents, times, 2] where their humans were that many seconds on, and which are known."""
    before, after, share = bracket_steps(times / TICK_SECONDS)
    (early, has_early), (late, has_late) = (_logged(task, agents, x) for x in (before, after))
    bodies = task.bodies[np.divmod(agents, task.slots)]
    known = has_early & has_late & bodies["present"][:, None]
    return to_local_frame(bodies, early + share * (late - early)) * known[..., None], known


def constant_velocity(task: Traffic, agents: Ints, times: Floats) -> Floats:
    ahead = task.bodies["speed"][np.divmod(agents, task.slots)][:, None] * times
    return np.stack([ahead, np.zeros_like(ahead)], axis=2)


def straight_line(task: Traffic, agents: Ints, times: Floats) -> Floats:
    """To the goal at an even speed, arriving as the human's log ends, which no policy is told."""
    who = np.divmod(agents, task.slots)
    drivers, ticks = task.state.drivers[who], np.arange(task.state.episodes["ticks"].max() + 1)
    last = (_logged(task, agents, ticks)[1] * ticks).max(axis=1).clip(min=1)
    goals = np.column_stack([drivers["goal_x"], drivers["goal_y"]])[:, None]
    shares = np.minimum(times / (last[:, None] * TICK_SECONDS), 1)
    return np.asarray(to_local_frame(task.bodies[who], goals) * shares[..., None])


def _logged(task: Traffic, agents: Ints, ticks: Ints) -> tuple[Floats, Bools]:
    """[agents, ticks, 2] places in the scene that many ticks from now, and which the log has."""
    worlds, slots = np.divmod(agents, task.slots)
    scenes, roles = task.worlds["scene"][worlds], task.bodies["log_index"][worlds, slots][:, None]
    now = task.state.episodes["first_step"][worlds] + task.worlds["tick"][worlds]
    frames, cast = task.map.frames, np.diff(task.map.logged_agents.starts)[scenes][:, None]
    rows = frames.starts[scenes][:, None] + (now[:, None] + ticks) * cast + roles
    exists = (roles >= 0) & (rows < frames.starts[scenes + 1][:, None])
    found = frames.rows[np.where(exists, rows, 0)]
    return np.stack([found["x"], found["y"]], axis=2), exists & found["valid"]


BASELINES = {"builtin:constant-velocity": constant_velocity, "builtin:straight-line": straight_line}


_BASELINES_ALONE = WaypointSettings(count=8)


class Baseline(Policy):
    """A rule of thumb that plans, in the place of a policy."""

    preset = "traffic"

    def __init__(self, name: str) -> None:
        self.name, self.forecast = name, BASELINES[name]

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        raise InputError(f"{self.name} only plans here, and cannot drive.")


@dataclass(frozen=True)
class OpenLoopEvaluator(Evaluator):
    """A record has the errors of all the plans that were made along one human's drive."""

    @staticmethod
    def load_policy(source: PolicySource, trust_code: bool) -> Policy:
        if isinstance(source, str) and source in BASELINES:
            return Baseline(source)
        return Evaluator.load_policy(source, trust_code)

    def with_policy(self, policy: Policy) -> Self:
        rival = super().with_policy(policy)
        if isinstance(policy, NetworkPolicy):
            theirs = policy.network.settings.waypoints
            if theirs.count and not np.array_equal(theirs.times, self._times):
                raise InputError(f"{policy.name} has waypoints at other times than those compared.")
        return rival

    @property
    def _times(self) -> tuple[float, ...]:
        own = self.config.network.waypoints
        return (own if own.count else _BASELINES_ALONE).times

    def check(self, metrics: Collection[str] = ()) -> None:
        check_possible(metrics, ["open_loop_ade", "open_loop_fde"])
        if isinstance(self.policy, Baseline):
            return
        plans = isinstance(self.policy, NetworkPolicy) and self.policy.network.settings.waypoints
        if not (plans and plans.count):
            raise InputError(f"{self.policy.name} gives no waypoints to set against the humans'.")
        super().check()

    def check_video(self) -> None:
        raise InputError(f"The policy drives nothing in {self.request.suite.name}, to be filmed.")

    def run(self, on_step: Callable[[int], None]) -> Evaluation:
        plan, group, records = self.plan(), self.request.group, []
        own, worlds = plan[group.rank :: group.size], self.worlds
        self.place_policy()
        with (
            closing(make_environment(self.config, self.used_scenes, worlds)) as sim,
            stopwatch() as took,
        ):
            assert isinstance(sim, Simulator)
            for first in range(0, len(own), worlds):
                records += self._wave(sim, own[first : first + worlds])
                on_step(min((first + worlds) * group.size, len(plan)))
            records = pooled(records, group)
        if not records:
            raise InputError(
                f"No human is logged for the {self._times[-1]:g} s that a plan covers."
            )
        result = self.result(records, took.seconds)
        plans = round(sum(record.totals["plans"] for record in records))
        note = (
            f"Open loop: {plans:,} plans of {len(self._times)} waypoints over {self._times[-1]:g} "
            "s, each made where a human was. None was driven."
        )
        return replace(result, notes=(note, *result.notes), steps=plans)

    def _wave(self, sim: Simulator, wave: list[Assignment]) -> list[EpisodeRecord]:
        task, step = sim.task, start(sim, wave)
        assert isinstance(task, Traffic)
        running = step.active & (np.arange(sim.num_agents) < len(wave) * task.slots)
        misses: dict[int, list[Floats]] = defaultdict(list)
        while len(agents := np.flatnonzero(running)):
            logged, known = logged_waypoints(task, agents, np.array(self._times))
            if (whole := known.all(axis=1)).any():
                offsets = self._planned(task, step, agents[whole]) - logged[whole]
                for agent, row in zip(agents[whole].tolist(), offsets, strict=True):
                    misses[agent].append(np.hypot(*row.T))
            step = sim.step(np.full((sim.num_agents, 2), FOLLOW_LOG))
            running &= ~step.ended
        places = ((divmod(agent, task.slots), misses[agent]) for agent in sorted(misses))
        return [self.scored(wave[world], _totals(np.array(x)), slot) for (world, slot), x in places]

    def _planned(self, task: Traffic, step: Step, agents: Ints) -> Floats:
        if isinstance(self.policy, Baseline):
            return self.policy.forecast(task, agents, np.array(self._times))
        assert isinstance(self.policy, NetworkPolicy)
        return self.policy.waypoints({key: rows[agents] for key, rows in step.obs.items()})["final"]


def _totals(misses: Floats) -> dict[str, float]:
    """`misses` are [plans, waypoints] metres."""
    sums = {"mean_misses": misses.mean(axis=1).sum(), "last_misses": misses[:, -1].sum()}
    return {name: float(x) for name, x in (sums | {"plans": len(misses)}).items()}
