"""Cross-play tests a policy among each kind of other driver in turn, on the same episodes.

The others are policies in the simulator's own slots. So the rules, the starts and the tested cars
are the same in every row, and nothing differs but who drives the rest.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array, Bools
from hairpin.config.schema import Config
from hairpin.config.suites import ITSELF
from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import (
    Actor,
    Assignment,
    MakeActor,
    OnStep,
    make_actor,
    run_episodes,
)
from hairpin.evaluation.scenes import starts_as_logged
from hairpin.loading.environments import make_environment
from hairpin.maps.collection import are_scenarios
from hairpin.policy.base import Policy
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.step import Step

_EVERY = 4  # the policy is tested in every fourth slot, and so meets mostly the others


class _Row(NamedTuple):
    name: str
    other: Policy | None  # None where the policy drives them all
    config: Config  # by which the other observes


class CrossPlayEvaluator(Evaluator):
    """Each row numbers its episodes on from those of the last. Records name it as their `group`."""

    @cached_property
    def rows(self) -> list[_Row]:
        config, suite, rows = self.config, self.request.suite, []
        traffic, can = config.sim.traffic, config.env.capabilities
        if config.task != "traffic" or not can.takes_maps:
            raise InputError(
                f"Other drivers are for traffic, and {self.policy.name} is not in any."
            )
        is_alone = traffic.start == "route" or traffic.control == "recorder"
        if is_alone or traffic.most_controlled == 1 or are_scenarios(self.scenes):
            raise InputError(
                "Only one car is driven here. Use --suite cross-play on logs or towns."
            )
        can_follow_log = starts_as_logged(self.used_scenes, config.sim) and not traffic.discrete
        for name, source in suite.rows.items():
            other = None if source == ITSELF else self.load_policy(source, self.request.trust_code)
            if other is None or (other.needs_log and can_follow_log):
                rows.append(_Row(name, other, config))
            elif not other.needs_log:
                rows.append(self._seat(name, other))
        if not rows:
            raise InputError("To drive among the log takes logged starts and continuous actions.")
        return rows

    def _seat(self, name: str, other: Policy) -> _Row:
        """Give another policy its own sensor. It has to share the kind and the rate of actions."""
        other, config = other.adapt_to(self.request.config_within(self.config, other))
        ours, theirs = self.config.sim, config.sim
        for key in ("discrete", "dynamics"):
            if getattr(ours.traffic, key) != getattr(theirs.traffic, key):
                raise InputError(
                    f"{other.name} cannot share a world with {self.policy.name}, as they differ "
                    f"in sim.traffic.{key}."
                )
        theirs = theirs.model_copy(update={"action_repeat": ours.action_repeat})
        return _Row(name, other, config.model_copy(update={"sim": theirs}))

    def check(self, metrics: Collection[str] = ()) -> None:
        rows = self.rows
        super().check(metrics)
        for row in rows:
            if row.other:
                Evaluator(self.request, row.other, row.config, self.scenes, simulations=0).check()

    def _run_plan(
        self, env: Environment, plan: list[Assignment], on_step: OnStep
    ) -> list[EpisodeRecord]:
        def report(finished: int) -> None:
            on_step((number * len(plan) + finished) // len(self.rows))

        records: list[EpisodeRecord] = []
        for number, row in enumerate(self.rows):
            own = [x._replace(episode=number * self.episodes + x.episode) for x in plan]
            with ExitStack() as stack:
                actor: MakeActor = make_actor
                twin = None
                if row.config.sim != self.config.sim:
                    made = make_environment(row.config, env.scenes, env.num_worlds)
                    twin = stack.enter_context(closing(made))
                if row.other:
                    row.other.bind(twin or env)
                    actor = partial(_SharedDriving, row.other, twin)
                driven = run_episodes(env, self.driver, own, report, actor=actor, **self._options)
            for _, together in groupby(driven, lambda record: record.episode):
                records += _keep_tested(list(together), row.name)
        return records

    def _make_result(
        self, records: list[EpisodeRecord], seconds: float, gaps: Sequence[str]
    ) -> Evaluation:
        result = super()._make_result(records, seconds, gaps)
        notes = ["In each row the policy drives the same quarter of the cars, which alone count."]
        if missing := self.request.suite.rows.keys() - {row.name for row in self.rows}:
            cause = "it takes logged starts and continuous actions"
            notes.append(f"There is no row '{missing.pop()}', as {cause}.")
        return replace(result, notes=(*notes, *result.notes))


class _SharedDriving:
    """Drives one wave of episodes. A `twin` runs them too, with the other policy's sensor."""

    def __init__(
        self,
        other: Policy,
        twin: Environment | None,
        policy: Policy,
        env: Environment,
        seeds: Sequence[int],
        sampled: bool,
    ) -> None:
        self.name, self.env, self.twin = other.name, env, twin
        self.own: Actor = make_actor(policy, env, seeds, sampled)
        self.theirs: Actor = make_actor(other, twin or env, seeds, sampled)
        self.is_tested = (
            np.arange(env.num_agents) % (env.num_agents // env.num_worlds) % _EVERY == 0
        )
        self.seen: Step | None = None

    def __call__(self, step: Step, running: Bools) -> Array:
        if self.twin and self.seen is None:
            self.seen = self._start_twin(self.twin)
        actions = np.array(self.theirs(self.seen or step, running & ~self.is_tested))
        actions[self.is_tested] = self.own(step, running & self.is_tested)[self.is_tested]
        if self.twin:
            self.seen = self.twin.step(actions)
        return actions

    def _start_twin(self, twin: Environment) -> Step:
        sim, copy = self.env.simulator, twin.simulator
        assert sim is not None
        assert copy is not None
        scenes, seeds = sim.episodes()
        step = twin.reset(seeds.tolist(), scenes.tolist())
        if not np.array_equal(sim.poses(), copy.poses()):
            raise InputError(f"{self.name} has settings with which episodes begin otherwise.")
        return step


def _keep_tested(together: list[EpisodeRecord], group: str) -> Iterator[EpisodeRecord]:
    """Yield the tested agents of an episode. The first carries the actions of the others."""
    tested = [replace(x, group=group) for x in together if x.agent % _EVERY == 0]
    if tested and len(tested) < len(together):
        steps, sample = max(len(x.actions) for x in tested), tested[0].actions
        others = np.zeros((steps, together[-1].agent + 1, *sample.shape[1:]), sample.dtype)
        for record in (x for x in together if x.agent % _EVERY):
            others[: len(record.actions), record.agent] = record.actions[:steps]
        tested[0] = replace(tested[0], other_actions=others)
    yield from tested
