"""The suite `open-loop`: humans drive, and the policy only says where it would go."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hairpin.arrays import Array, Floats, Ints
from hairpin.errors import InputError
from hairpin.evaluation.open_loop import BASELINES, logged_waypoints
from hairpin.evaluation.records import EpisodeRecord
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import Assignment, pooled, start
from hairpin.evaluation.stopwatch import stopwatch
from hairpin.experiment.exams.exam import Exam, PolicySource, check_possible
from hairpin.experiment.loading import make_environment
from hairpin.policy.base import Decision, Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.settings import WaypointSettings
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.state import FOLLOW_LOG
from hairpin.sim.traffic.task import Traffic

_BASELINES_ALONE = WaypointSettings(count=8)


class Baseline(Policy):
    """A rule of thumb that plans, in the place of a policy."""

    preset = "traffic"

    def __init__(self, name: str) -> None:
        self.name, self.forecast = name, BASELINES[name]

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        raise InputError(f"{self.name} only plans here, and cannot drive.")


@dataclass(frozen=True)
class OpenLoopExam(Exam):
    """A record has the errors of all the plans that were made along one human's drive."""

    @staticmethod
    def policy_from(source: PolicySource, trust_code: bool) -> Policy:
        if isinstance(source, str) and source in BASELINES:
            return Baseline(source)
        return Exam.policy_from(source, trust_code)

    def for_rival(self, policy: Policy) -> Self:
        rival = super().for_rival(policy)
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
        plan, team, records = self.plan(), self.request.team, []
        own, worlds = plan[team.rank :: team.size], self.worlds
        self.place_policy()
        with closing(make_environment(self.config, self.used, worlds)) as sim, stopwatch() as took:
            assert isinstance(sim, Simulator)
            for first in range(0, len(own), worlds):
                records += self._wave(sim, own[first : first + worlds])
                on_step(min((first + worlds) * team.size, len(plan)))
            records = pooled(records, team)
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
