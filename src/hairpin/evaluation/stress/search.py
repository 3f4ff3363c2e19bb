"""Searching the ranges of scenarios for failures, by SciPy's differential evolution.

Each scenario has a population. Near misses lead it to failures. All new failures score alike, so
that it then spreads over them, and one that is nearly a known failure scores worse.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import differential_evolution

from hairpin.arrays import Floats, Ints
from hairpin.config.schema import Config
from hairpin.envs.contract import Environment
from hairpin.evaluation.avoidable import ReferenceDrivers
from hairpin.evaluation.rollout import CUT_SHORT, Assignment, assign, run_episodes
from hairpin.maps.scenarios.stage import Staged
from hairpin.policy.base import Policy
from hairpin.runs.records import UNAVOIDABLE, EpisodeRecord
from hairpin.sim.scenarios.task import scenario_task

POPULATION, FEWEST_MEMBERS = 20, 5
ALIKE = 0.05  # of each range, within which two failures of one kind are copies
_NEW, _COPY, _PASSED, _UNAVOIDABLE = 0.0, 0.5, 1.0, 3.0  # scores; a pass adds its closest metres
_FIRST_ROUNDS, _CURIOSITY, _PLENTY = 2, 0.15, 200


@dataclass(frozen=True)
class Trial:
    """A trial is one episode of the search."""

    shares: Floats  # [ranges] where in each it lay, from 0 to 1
    record: EpisodeRecord
    is_new: bool = False  # it is an avoidable failure, and no copy of an earlier one

    @property
    def has_failed(self) -> bool:
        return self.record.success is False and self.record.outcome != CUT_SHORT

    @property
    def kind(self) -> str:
        """Say how it went, in a few words."""
        record = self.record
        if record.outcome == "collision":
            struck = [str(event.value) for event in record.events if event.name == "hit"][-1]
            return f"hit a {struck}" if record.count("at_fault") else f"hit by a {struck}"
        if record.outcome == "violation":
            rules = ("red_light", "stop_sign", "overspeed")
            return [event.name for event in record.events if event.name in rules][-1].replace(
                "_", " "
            )
        return {"offroad": "left the road"}.get(record.outcome, record.outcome)

    @property
    def score(self) -> float:
        if self.has_failed:
            return _NEW if self.is_new else _COPY
        return (
            _UNAVOIDABLE
            if self.record.outcome == UNAVOIDABLE
            else _PASSED + self.record.totals["closest"]
        )


@dataclass
class Subject:
    """A subject is one scenario under search."""

    staged: Staged
    trials: list[Trial] = field(default_factory=list)
    population: Floats | None = None
    scores: dict[bytes, float] = field(default_factory=dict)  # so that no draw is driven twice
    yield_rate: float = 0.0  # the share of recent episodes that were new failures

    def __post_init__(self) -> None:
        self.ranges = self.staged.scenario.ranges()
        self._found: dict[str, Floats] = {}

    @property
    def promise(self) -> float:
        """This weighs its claim to more episodes, which fades as its failures pile up."""
        found = sum(map(len, self._found.values()))
        return (self.yield_rate + _CURIOSITY) ** 3 / (1 + (found / _PLENTY) ** 2)

    def values(self, shares: Floats) -> dict[str, float]:
        return {
            k: x.value_at(share)
            for (k, x), share in zip(self.ranges.items(), shares.tolist(), strict=False)
        }

    def add(self, shares: Floats, record: EpisodeRecord) -> Trial:
        trial = Trial(shares, record)
        if trial.has_failed:
            place = np.array(
                [
                    x.share_of(x.value_at(y))
                    for x, y in zip(self.ranges.values(), shares, strict=False)
                ]
            )
            known = self._found.get(trial.kind, np.empty((0, len(place))))
            if not (np.abs(known - place) < ALIKE).all(axis=1).any():
                self._found[trial.kind], trial = (
                    np.vstack([known, place]),
                    replace(trial, is_new=True),
                )
        self.trials.append(trial)
        return trial


class Search:
    def __init__(
        self,
        env: Environment,
        policy: Policy,
        config: Config,
        scenarios: Sequence[Staged],
        seed: int,
    ) -> None:
        """`env` has the `scenarios` as its scenes, and a world for each member of a population."""
        self._env, self._policy, self._config, self._seed = env, policy, config, seed
        self._references = ReferenceDrivers(env.scenes, config.sim, env.num_worlds)
        self._random = np.random.default_rng(seed)
        self.subjects = [Subject(each) for each in scenarios]
        self._plan: list[Assignment] = []
        self.episodes = 0

    def run(self, episodes: int, at_random: bool, on_progress: Callable[[int, int], None]) -> None:
        self._plan, count = assign(episodes, 1, self._seed, "stress"), len(self.subjects)
        turn, size = 0, self._env.num_worlds
        while self.episodes < episodes:
            index = turn % count
            if not at_random and turn >= _FIRST_ROUNDS * count:
                weights = np.array([each.promise for each in self.subjects])
                index = int(self._random.choice(count, p=weights / weights.sum()))
            subject, before = self.subjects[index], self.episodes
            draws = self._random.random((size, max(len(subject.ranges), 1)))
            if not (at_random or subject.population is None or not subject.ranges):
                self._evolve(index)
            if self.episodes == before:  # also when a population has nothing new left to try
                self._drive(index, draws)
                subject.population = draws
            latest = np.mean([x.is_new for x in subject.trials[before - self.episodes :]])
            subject.yield_rate = (subject.yield_rate + 2 * float(latest)) / 3
            turn += 1
            on_progress(self.episodes, episodes)

    def _evolve(self, index: int) -> None:
        """Take a population one generation further."""
        subject = self.subjects[index]
        assert subject.population is not None

        def score(columns: Floats) -> Floats:
            draws = columns.T
            if fresh := [
                x for x in {_key(x): x for x in draws}.values() if _key(x) not in subject.scores
            ]:
                self._drive(index, np.array(fresh))
            return np.array([subject.scores.get(_key(each), np.inf) for each in draws])

        failing = np.mean(
            [subject.scores.get(_key(x), np.inf) <= _COPY for x in subject.population]
        )
        subject.population = differential_evolution(
            score,
            [(0, 1)] * len(subject.ranges),
            strategy="rand1bin" if failing > 0.5 else "randtobest1bin",
            maxiter=1,
            tol=0,
            mutation=(0.3, 0.7),
            recombination=0.6,
            seed=self._random,
            polish=False,
            init=subject.population,
            updating="deferred",
            vectorized=True,
        ).population

    def _drive(self, index: int, draws: Floats) -> None:
        """Drive as many of the draws as there are episodes left for, and note how they went."""
        subject = self.subjects[index]
        plan = [
            x._replace(scene=index) for x in self._plan[self.episodes : self.episodes + len(draws)]
        ]
        chosen = {each.seed: shares for each, shares in zip(plan, draws, strict=False)}

        def choose(_: Ints, seeds: Ints, shares: Floats) -> None:
            for seed, row in zip(seeds.tolist(), shares, strict=True):
                if seed in chosen:
                    row[: len(subject.ranges)] = chosen[seed][: len(subject.ranges)]

        scenario_task(self._env.simulator).choose_shares = choose
        self._references.task.choose_shares = choose
        options = self._config.evaluation.model_dump(include={"sampled", "max_steps"})
        records = run_episodes(self._env, self._policy, plan, **options)
        for record in self._references.set_unavoidable_apart(records, plan):
            trial = subject.add(chosen[record.seed], record)
            subject.scores[_key(trial.shares)] = trial.score
        self.episodes += len(plan)


def _key(shares: Floats) -> bytes:
    return shares.round(9).tobytes()
