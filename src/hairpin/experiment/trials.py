"""One policy on the very episodes that a request comes to: planning and running them."""

import importlib.util
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from hairpin.envs.remote import CANNOT_REPEAT
from hairpin.errors import InputError
from hairpin.evaluation.logged import (
    for_humans,
    recorder_problem,
    repeats_exactly,
    starts_as_logged,
)
from hairpin.evaluation.metrics import Unit, possible_metrics
from hairpin.evaluation.records import EpisodeRecord
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import CUT_SHORT, Assignment, assign, run_episodes
from hairpin.evaluation.stopwatch import stopwatch
from hairpin.evaluation.suites import Suite
from hairpin.experiment import remote
from hairpin.experiment.adoption import as_rival
from hairpin.experiment.config import Config
from hairpin.experiment.loading import load_policy, make_environment
from hairpin.experiment.request import Request
from hairpin.experiment.scenes import scenes_to_test
from hairpin.experiment.searching import requested_search, search_notes
from hairpin.experiment.setups import load_config, overridden
from hairpin.experiment.workers.likeness import require_alike
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.routes import routes_left_out
from hairpin.maps.scene import Scene
from hairpin.maps.sets import fingerprints, split_maps, training_maps
from hairpin.policy.base import Policy
from hairpin.policy.devices import find_device
from hairpin.policy.sb3.imported import SB3Policy
from hairpin.policy.scripted import FollowLog
from hairpin.policy.search.policy import SearchPolicy
from hairpin.report.film import check_filmable
from hairpin.sim.simulator import has_agents

OnProgress = Callable[[int, int], None]
"""Hears how many episodes have finished, and how many there are."""
PolicySource = Policy | str | Path
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Trial:
    """One policy, and episodes that the seed and the maps alone decide."""

    request: Request
    policy: Policy
    config: Config
    scenes: Sequence[Scene]
    purpose: str = "test"
    simulations: int | None = None
    """Of search, whatever the request and the policy's run say."""

    @classmethod
    def of(cls, request: Request, policy: Policy) -> Self:
        config = request.config_for(policy)
        find_device(config.device)
        scenes = scenes_to_test(config)
        has_setup = request.setup or request.suite.setup or policy.setup
        if scenes and not scenes[0].is_track and not has_setup:
            config = load_config("traffic" if scenes[0].log else "town", request.changes)
        elif scenes and scenes[0].format == "donkey" and not has_setup:
            config = load_config("donkey", request.changes)
            scenes = scenes_to_test(config)  # it reads files at another scale
        is_traffic = config.sim.task == "traffic" and not config.is_gym
        if request.value_of("sim.traffic.conditioning") and not is_traffic:
            task = config.env.id if config.is_gym else config.sim.task
            raise InputError(f"A conditioning is for traffic, and {task} has none.")
        if config.is_remote and request.team.size > 1:
            raise InputError("Workers cannot share a remote simulator.")
        if config.is_remote and request.suite.logged:
            raise InputError(f"The suite {request.suite.name} needs logs, not {config.env.id}.")
        return cls(request, policy, config, scenes)

    @staticmethod
    def policy_from(source: PolicySource, trust_code: bool) -> Policy:
        return source if isinstance(source, Policy) else load_policy(source, trust_code=trust_code)

    @cached_property
    def driver(self) -> Policy:
        """The policy, with any search that it is to have."""
        driver = requested_search(self.request, self.policy, self.simulations)
        if self.config.is_remote and isinstance(driver, SearchPolicy):
            raise InputError(f"{CANNOT_REPEAT}, so it cannot be searched. Use --search 0.")
        return driver

    @cached_property
    def episodes(self) -> int:
        """A logged scene that would only repeat itself is driven once."""
        asked, maps = self._episodes_asked, len(self.scenes)
        may_repeat = 0 < maps < asked and not self.config.evaluation.sampled
        return maps if may_repeat and repeats_exactly(self.scenes, self.config.sim) else asked

    @property
    def _episodes_asked(self) -> int:
        settings = self.config.evaluation
        if self.config.maps.routes and not self.request.value_of("evaluation.episodes"):
            return len(self.scenes)
        if self.config.is_remote and not self.request.value_of("evaluation.episodes"):
            return min(settings.episodes, remote.EPISODES)
        if self.scenes and settings.most_per_map:
            return min(settings.episodes, settings.most_per_map * len(self.scenes))
        return settings.episodes

    @property
    def used(self) -> Sequence[Scene]:
        return self.scenes[: self.episodes]

    @cached_property
    def unusable(self) -> dict[int, str]:
        """What is wrong with any of the `used` maps, by index. Raises InputError if all have it."""
        suite, problems = self.request.suite, {}
        for index, scene in enumerate(self.used if self.config.sim.task == "traffic" else ()):
            if suite.logged and scene.log is None:
                raise InputError(
                    f"{scene.name} has no logged traffic, which the suite {suite.name} needs. "
                    "Name logged scenes with --maps."
                )
            if problem := self.problem_with(scene):
                problems[index] = problem
        if problems and len(problems) == len(self.used):
            raise InputError(" ".join(left_out_notes(self.left_out(problems), "No map is left")))
        return problems

    def problem_with(self, scene: Scene) -> str | None:
        traffic = self.config.sim.traffic
        is_alone = traffic.control == "recorder" and traffic.start == "log"
        return recorder_problem(scene, traffic) if is_alone else None

    def left_out(self, problems: Mapping[int, str]) -> dict[str, list[str]]:
        names, entries = defaultdict(list), entries_of(self.scenes)
        for index, problem in problems.items():
            names[problem].append(entries[index].name)
        return dict(names)

    @property
    def independent(self) -> Unit:
        """Generated and logged maps stand for others like them. Named circuits and towns do not."""
        settings = self.config.evaluation
        if self.config.is_gym:
            return "episodes"
        if settings.independent != "auto":
            return settings.independent
        sim, used = self.config.sim, self.used
        is_sample = bool(used) and (not self.config.maps.test or any(scene.log for scene in used))
        repeats = sim.task == "race" and sim.race.start == "line"
        return "maps" if is_sample or repeats else "episodes"

    def for_rival(self, policy: Policy) -> Self:
        """The same episodes in the same world, seen and acted in as the other policy learnt to."""
        if isinstance(policy, FollowLog):
            sim = for_humans(self.config.sim, to_the_end=self.request.suite.logged)
            return replace(self, policy=policy, config=self.config.model_copy(update={"sim": sim}))
        if isinstance(policy, SB3Policy):
            policy, config = as_rival(policy, self.config)
            return replace(self, policy=policy, config=config)
        if policy.setup is None or self.config.is_gym:
            return replace(self, policy=policy)
        own = replace(self.request, trust_code=True).config_for(policy).sim  # none is imported
        names = {"sensor", "action_repeat", own.sensor} & set(type(own).model_fields)
        controls = {"discrete": own.traffic.discrete, "dynamics": own.traffic.dynamics}
        kept = {name: getattr(own, name) for name in names}
        kept["traffic"] = self.config.sim.traffic.model_copy(update=controls)
        sim = self.config.sim.model_copy(update=kept)
        return replace(self, policy=policy, config=self.config.model_copy(update={"sim": sim}))

    def baselines(self) -> list[Self]:
        """The suite's, but for the policy itself and for a log that these episodes do not have."""
        names = [name for name in self.request.suite.baselines if name != self.policy.name]
        has_log = self.request.suite.logged or (
            self.scenes and starts_as_logged(self.used, self.config.sim)
        )
        rivals = (self.policy_from(name, self.request.trust_code) for name in names)
        usable = (x for x in rivals if has_log or not isinstance(x, FollowLog))
        return [replace(self.for_rival(x), simulations=None if x.setup else 0) for x in usable]

    def on_training_maps(self) -> Self | None:
        """Raises InputError when the policy has training maps that cannot be had."""
        count = min(self.config.evaluation.training_episodes, self.episodes)
        if not (count and self.scenes and self.policy.setup and self.policy.trained_on):
            return None
        if self.config.sim.traffic.start == "route":
            return None
        learnt = overridden(self.policy.setup, {})
        if learnt.is_remote:
            return None
        if learnt.maps.train:
            found = split_maps(learnt.maps, learnt.seed).training
        else:
            fewer = {"generated": min(learnt.maps.generated, count)}
            found = training_maps(learnt.maps.model_copy(update=fewer), learnt.seed)
        scenes = LazyScenes(x for x in entries_of(found) if x.fingerprint in self.policy.trained_on)
        if not scenes:
            raise InputError("They have changed since the policy was trained.")
        changes = {"maps.test": learnt.maps.train, "evaluation.episodes": count}
        config = overridden(self.config, changes)
        return replace(self, config=config, scenes=scenes, purpose="training maps")

    def check(self, metrics: Collection[str] = ()) -> None:
        """Raise InputError now if the policy does not fit, or the task lacks one of `metrics`."""
        usable = (each for i, each in enumerate(entries_of(self.used)) if i not in self.unusable)
        drivable = (each for each in usable if has_agents(each, self.config.sim))
        scenes = LazyScenes(islice(drivable, 1)) or self.scenes
        driver = self.driver  # which may be refused, and then no simulator is disturbed
        with closing(make_environment(self.config, scenes, 1)) as env:
            driver.bind(env)
            if not metrics:
                return
            step = env.reset(0)
            # A Gymnasium environment speaks of success only when an episode ends, if at all.
            events = ["success"] if self.config.is_gym else list(step.events)
            possible = possible_metrics(events, step.totals)
        check_possible(metrics, possible)

    def check_video(self) -> None:
        if self.config.is_remote:
            raise InputError(f"{CANNOT_REPEAT}, so there can be no video. Film one without --env.")
        if self.config.is_gym:
            check_filmable(self.config.env)

    def submitting(self, path: Path) -> Self:
        """The same, but that running it also writes a challenge submission."""
        raise InputError(
            f"Only the suite wosac writes a submission, not {self.request.suite.name}."
        )

    def run(self, on_step: Callable[[int], None]) -> Evaluation:
        settings, scenes = self.config.evaluation, self.used
        plan, team, driver = self.plan(), self.request.team, self.driver
        worlds = max(min(settings.worlds, team.share(len(plan))), 1)
        self.place_policy()
        with closing(make_environment(self.config, scenes, worlds)) as env, stopwatch() as took:
            how: dict[str, Any] = {
                "sampled": settings.sampled,
                "max_steps": settings.max_steps,
                "team": team,
            }
            records = run_episodes(env, driver, plan, on_step, **how)
        if not records:
            raise InputError("None of the maps has an agent for the policy to drive.")
        return self.result(records, took.seconds)

    def place_policy(self) -> None:
        self.policy.move_to(find_device(self.config.device, self.request.team.local_rank))

    def plan(self) -> list[Assignment]:
        episodes = assign(self.episodes, len(self.used), self.request.seed, self.purpose)
        return [each for each in episodes if each.scene not in self.unusable]

    def result(self, records: list[EpisodeRecord], seconds: float) -> Evaluation:
        driven, maps = {record.fingerprint for record in records}, entries_of(self.used)
        empty = (index for index, each in enumerate(maps) if each.fingerprint not in driven)
        left_out = self.left_out(dict.fromkeys(empty, "no agent to drive") | self.unusable)
        seen = self._maps_of(records) & self.policy.trained_on
        notes = *self._notes(records, len(seen)), *left_out_notes(left_out, "Maps left out")
        facts = records, seconds, self.request.seed, self.independent, seen, notes
        return Evaluation(self.request.suite, self.policy.name, *facts, left_out=left_out)

    def _maps_of(self, records: Sequence[EpisodeRecord]) -> frozenset[str]:
        """A remote simulator's is known only once it has been driven."""
        return fingerprints(self.used) or frozenset(record.map for record in records)

    def _notes(self, records: Sequence[EpisodeRecord], seen: int) -> list[str]:
        notes = routes_left_out(self.scenes, self.config.maps)
        notes += search_notes(self.driver, self.config)
        if seen:
            notes.append(
                f"Not unseen: {self.policy.name} was trained or chosen on {seen} of these "
                f"{len(self._maps_of(records))} maps, and its episodes there differ by seed only."
            )
        if unused := len(self.scenes) - len(self.used):
            kind = "Routes" if self.config.maps.routes else "Maps"
            notes.append(
                f"{kind} not driven, as there are fewer episodes than {kind.lower()}: {unused}."
            )
        if self.request.value_of("evaluation.episodes") and self.episodes < self._episodes_asked:
            notes.append("Each logged scene was run once, since more would add nothing.")
        if cut := len({record.episode for record in records if record.outcome == CUT_SHORT}):
            limit = f"evaluation.max_steps ({self.config.evaluation.max_steps:,})"
            notes.append(f"Episodes of {self.policy.name} cut short by {limit}: {cut}.")
        if isinstance(self.policy, SB3Policy) and self.policy.convention == "donkey":
            notes.append(f"{self.policy.name} was taken to steer by --convention donkey.")
        if terms := self._rescaled_terms():
            notes.append(
                f"{self.policy.name} learnt other ranges of {', '.join(terms)}, and so misreads "
                "their coefficients. A conditioning pins values without changing their scale."
            )
        return notes

    def _rescaled_terms(self) -> list[str]:
        """Reward terms that the policy observes on another scale than it was trained with."""
        if self.policy.setup is None or self.config.is_gym or self.config.sim.task != "traffic":
            return []
        learnt = dict(overridden(self.policy.setup, {}).sim.traffic.rewards)
        used = dict(self.config.sim.traffic.rewards)
        return [
            name for name, (low, high) in learnt.items() if low < high and used[name] != (low, high)
        ]


def trial_type(suite: Suite) -> type[Trial]:
    if suite.engine == "episodes":
        return Trial
    if suite.engine == "open-loop":
        from hairpin.experiment.open_loop import OpenLoopTrial  # which imports this module

        return OpenLoopTrial
    module = "hairpin.experiment.realism"  # by name, so that it and its metric can be deleted
    if importlib.util.find_spec(module) is None:
        raise InputError(f"The suite {suite.name} needs realism, which this installation lacks.")
    found: type[Trial] = importlib.import_module(module).RealismTrial
    return found


def check_possible(metrics: Collection[str], possible: Collection[str]) -> None:
    if missing := [name for name in metrics if name not in possible]:
        raise InputError(f"This task has no '{missing[0]}'. It has: {', '.join(possible)}.")


def left_out_notes(left_out: Mapping[str, Sequence[str]], opening: str) -> list[str]:
    notes = []
    for problem, names in left_out.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        listed = ", ".join(names[:_NAMES_SHOWN]) + more
        notes.append(f"{opening}: {len(names)} with {problem} ({listed}).")
    return notes


def run_trials(trials: Sequence[Trial], on_progress: OnProgress | None) -> list[Evaluation]:
    total, done, results = sum(trial.episodes for trial in trials), 0, []

    def on_step(finished: int) -> None:
        if on_progress:
            on_progress(done + finished, total)

    for trial in trials:
        require_alike(trial.request.team, trial.used, trial.policy)
        results.append(trial.run(on_step))
        done += trial.episodes
    return results
