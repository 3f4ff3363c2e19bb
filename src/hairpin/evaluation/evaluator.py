"""An evaluator plans one policy's episodes, checks them before any work is done, and runs them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from hairpin.config.base import nest, overlay
from hairpin.config.loading import load_config
from hairpin.config.schema import Config
from hairpin.envs.contract import CANNOT_REPEAT, Environment
from hairpin.errors import InputError, list_some
from hairpin.evaluation.episode import custom_observers, fit_to_custom_metrics
from hairpin.evaluation.metrics import Unit, possible_metrics
from hairpin.evaluation.quality import OBSERVERS
from hairpin.evaluation.request import Request, find_overrides
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import CUT_SHORT, Assignment, OnStep, run_episodes, stopwatch
from hairpin.evaluation.scenes import (
    holds_out,
    plan_episodes,
    recorder_problem,
    repeats_exactly,
    sample_scenes,
    scenes_to_test,
    split_plan,
)
from hairpin.evaluation.threads import Share, open_shares, run_in_threads
from hairpin.formats import map_fingerprint
from hairpin.loading.environments import make_environment
from hairpin.loading.policies import load_policy
from hairpin.maps.collection import Entry, LazyScenes, are_scenarios, entries_of
from hairpin.maps.loading import unusable_files
from hairpin.maps.routes import routes_left_out
from hairpin.maps.scene import Scene
from hairpin.maps.sets import are_generated, fingerprints, seen_among
from hairpin.policy.base import Policy
from hairpin.policy.devices import find_device
from hairpin.policy.plain.interface import Planner
from hairpin.policy.search.policy import search_notes, with_search
from hairpin.runs.records import SCORED, EpisodeRecord
from hairpin.sim.simulator import has_agents

PolicySource = Policy | str | Path | Callable[[], Planner]
NOBODY_TO_DRIVE = "None of the maps has an agent for the policy to drive."
_REAL_TIME_EPISODES, _NAMES_SHOWN = 10, 20
# A driver that has no setup gets a car that answers as asked, and is fit for any scenario's road.
_FOR_SCENARIOS = nest(
    {"sim.traffic.conditioning": "safe", "sim.traffic.speed_limit": None, "sim.car.top_speed": 50}
)


@dataclass(frozen=True)
class Evaluator:
    """The seed and the scenes alone decide the episodes. Each engine of a suite is a subclass."""

    request: Request
    policy: Policy
    config: Config
    scenes: Sequence[Scene]
    purpose: str = "test"
    """Each purpose has seeds of its own."""
    simulations: int | None = None
    """Search takes this many, whatever the request and the policy's run say."""
    notes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    """These say what is known beforehand to be missing from the test."""

    @staticmethod
    def load_policy(source: PolicySource, trust_code: bool) -> Policy:
        return source if isinstance(source, Policy) else load_policy(source, trust_code=trust_code)

    @classmethod
    def of(cls, request: Request, policy: Policy) -> Self:
        """Resolve the config and the scenes of the policy's test."""
        config, name = request.config_for(policy), policy.name
        find_device(config.device)
        scenes = scenes_to_test(config, policy.held_out)
        if scenes and not (request.setup or request.suite.setup or policy.setup):
            if not scenes[0].is_track:
                config = load_config("traffic" if scenes[0].log else "town", request.changes)
            elif scenes[0].format == "donkey":
                config = load_config("donkey", request.changes)
                scenes = scenes_to_test(config)  # this setup reads files at another scale
            elif policy.drives_anywhere and policy.preset in ("traffic", "town"):
                config = load_config("race", request.changes)
        if are_scenarios(scenes):
            config = cls(request, policy, config, scenes).on_scenarios(scenes).config
        if scenes and not scenes[0].is_track and config.task == "race":
            cause = f"{name} is set up for racing, but {scenes[0].name} is a road network."
            raise InputError(f"{cause} Name race tracks with --maps.")
        if request.value_of("sim.traffic.conditioning") and config.task != "traffic":
            task = config.task or config.env.id
            raise InputError(f"A conditioning is for traffic, and {task} has none.")
        if config.env.capabilities.is_exclusive and request.group.size > 1:
            raise InputError("Workers cannot share a remote simulator.")
        if request.suite.custom_metrics and not config.env.capabilities.has_maps:
            raise InputError(f"custom_metrics need a world in metres, which {config.env.id} lacks.")
        if request.suite.logged and not config.env.capabilities.takes_maps:
            raise InputError(f"The suite {request.suite.name} needs logs, not {config.env.id}.")

        notes, gaps, held = [], [], policy.held_out
        if are_generated(scenes):
            if not held and (policy.setup or {}).get("maps", {}).get("train"):
                notes.append(f"These maps are generated, as {name} held none of its own out.")
        elif holds_out(config.maps):
            notes.append(f"These maps were held out of those that {name} was given to train on.")
            if not config.maps.routes and (lost := held - fingerprints(scenes)):
                count = f"{len(lost)} of the {len(held)}"
                gaps.append(f"{count} held-out maps are missing, damaged or changed.")
        evaluator = cls(request, policy, config, scenes, notes=tuple(notes), gaps=tuple(gaps))
        return evaluator if are_generated(scenes) else evaluator.without_maps_seen_by(policy)

    def on_scenarios(self, scenes: Sequence[Scene]) -> Self:
        if self.request.setup or self.policy.setup:
            return replace(self, scenes=scenes)
        config = load_config("town", overlay(_FOR_SCENARIOS, self.request.changes))
        return replace(self, scenes=scenes, config=config)

    def without_maps_seen_by(self, policy: Policy) -> Self:
        """Drop held-out maps that shaped the policy in another run, unless none would be left."""
        seen = seen_among(self.scenes, policy.trained_on) if holds_out(self.config.maps) else ()
        left = [x for x in entries_of(self.scenes) if map_fingerprint(x.fingerprint) not in seen]
        if not (seen and left):
            return self
        note = f"Held-out maps that are not used, as {policy.name} has seen them: {len(seen)}."
        return replace(self, scenes=LazyScenes(left), notes=(*self.notes, note))

    def with_policy(self, policy: Policy, simulations: int | None = None) -> Self:
        """Give a policy the same episodes in the same world, to see and act in as it learnt to."""
        policy, config = policy.adapt_to(self.request.config_within(self.config, policy))
        if simulations is not None:
            search = config.search.model_copy(update={"simulations": simulations})
            config = config.model_copy(update={"search": search})
        return replace(self, policy=policy, config=config, simulations=simulations)

    def with_submission(self, path: Path) -> Self:
        """Have `run` also write a challenge submission."""
        suite = self.request.suite.name
        raise InputError(f"Only the suite wosac writes a submission, not {suite}.")

    @cached_property
    def driver(self) -> Policy:
        """This is the policy, with any search that it is to have."""
        request, policy = self.request, self.policy
        asked, is_driven = request.value_of("search") or {}, request.suite.engine == "episodes"
        if is_driven and request.setup and policy.can_sample:  # search needs a distribution
            asked = request.config_for(policy).search.model_dump(exclude_unset=True)
        if self.simulations is not None:
            asked = asked | {"simulations": self.simulations}
        if not is_driven and asked.get("simulations"):
            raise InputError(f"The suite {request.suite.name} does not allow search.")
        driver = with_search(policy, **asked) if is_driven else policy
        if driver.search_simulations and not self.config.env.capabilities.can_replay:
            raise InputError(f"{CANNOT_REPEAT}, so it cannot be searched. Use --search 0.")
        return driver

    @cached_property
    def episodes(self) -> int:
        """So many are planned. A logged scene that would only repeat itself is driven once."""
        asked, maps = self._episodes_asked, len(self.scenes)
        may_repeat = 0 < maps < asked and not self.config.evaluation.sampled
        return maps if may_repeat and repeats_exactly(self.scenes, self.config.sim) else asked

    @property
    def _episodes_asked(self) -> int:
        request, settings, maps = self.request, self.config.evaluation, len(self.scenes)
        if not request.value_of("evaluation.episodes"):
            if self.config.maps.routes:
                return maps
            if self.config.env.capabilities.is_real_time:
                return min(settings.episodes, _REAL_TIME_EPISODES)
        is_limit = request.has_typed("evaluation.episodes") or request.suite.episodes
        episodes = max(settings.episodes, maps if self._names_maps and not is_limit else 0)
        if maps and settings.most_per_map:
            return min(episodes, settings.most_per_map * maps)
        return episodes

    @property
    def _names_maps(self) -> bool:
        return self.purpose == "test" and bool(self.scenes) and not are_generated(self.scenes)

    @cached_property
    def used_scenes(self) -> Sequence[Scene]:
        """These scenes get episodes. The plan and `unusable` give indices into them."""
        if self.episodes >= len(self.scenes):
            return self.scenes
        chosen = sample_scenes(self.scenes, self.episodes, self.request.seed)
        return LazyScenes(entries_of(self.scenes)[index] for index in chosen)

    @cached_property
    def unusable(self) -> dict[int, str]:
        """This says what is wrong with any of the used scenes. Not all of them may be unusable."""
        suite, problems = self.request.suite, {}
        for index, scene in enumerate(self.used_scenes if self.config.task == "traffic" else ()):
            if suite.logged and scene.log is None:
                raise InputError(
                    f"{scene.name} has no logged traffic, which the suite {suite.name} needs. "
                    "Name logged scenes with --maps."
                )
            if problem := self._problem_with(scene):
                problems[index] = problem
        if problems and len(problems) == len(self.used_scenes):
            raise InputError(
                " ".join(list_omissions("No map is left", self._name_scenes(problems)))
            )
        return problems

    def _problem_with(self, scene: Scene) -> str | None:
        return recorder_problem(scene, self.config.sim.traffic)

    def _name_scenes(self, problems: Mapping[int, str]) -> dict[str, list[str]]:
        names, entries = defaultdict(list), entries_of(self.used_scenes)
        for index, problem in problems.items():
            names[problem].append(entries[index].name)
        return dict(names)

    @property
    def independent(self) -> Unit:
        """Generated and logged maps stand for others like them. Named circuits and towns do not."""
        config, used = self.config, self.used_scenes
        if not config.env.capabilities.has_maps:
            return "episodes"
        if config.evaluation.independent != "auto":
            return config.evaluation.independent
        repeats = config.task == "race" and config.sim.race.start == "line"
        return "maps" if repeats or are_generated(used) or any(x.log for x in used) else "episodes"

    def plan(self) -> list[Assignment]:
        episodes = plan_episodes(self.used_scenes, self.episodes, self.request.seed, self.purpose)
        return [each for each in episodes if each.scene not in self.unusable]

    def check(self, metrics: Collection[str] = ()) -> None:
        """Raise InputError now if the policy does not fit, or the task lacks one of `metrics`."""
        usable = (x for i, x in enumerate(entries_of(self.used_scenes)) if i not in self.unusable)
        drivable = (each for each in usable if has_agents(each, self.config.sim))
        scenes = LazyScenes(islice(drivable, 1)) or self.scenes
        driver = self.driver  # it may be refused, and then no simulator is disturbed
        with closing(make_environment(self.config, scenes, 1)) as env:
            driver.bind(env)
            if metrics:
                step = env.reset(0)
                # A Gymnasium environment speaks of success only when an episode ends, if at all.
                events = list(step.events) if env.capabilities.has_maps else ["success"]
                custom = self.request.suite.custom_metrics
                check_possible(metrics, [*possible_metrics(events, step.totals), *custom])

    def check_video(self) -> None:
        if self.request.suite.engine != "episodes":
            raise InputError(f"The suite {self.request.suite.name} drives no episode for a video.")
        if not self.config.env.capabilities.can_replay:
            raise InputError(f"{CANNOT_REPEAT}, so there can be no video. Make one without --env.")
        if not self.config.env.capabilities.has_maps:
            from hairpin.render.video import check_renderable  # Matplotlib is slow to import

            check_renderable(self.config.env)

    def write_video(self, path: Path, result: Evaluation) -> None:
        # Matplotlib is slow to import.
        from hairpin.render.video import choose_clips, render_driving, render_gym_env

        config = self.config
        if config.env.capabilities.has_maps:
            clips = choose_clips(result.records, config.video.tiles)
            render_driving(path, clips, self.scenes, config.sim, config.video, self.policy)
        else:
            render_gym_env(path, result.records[0], config.env)

    def run(self, on_step: OnStep | None = None) -> Evaluation:
        """Run the episodes. A camera draws only the part of its frames that the policy takes in."""
        config, is_cropped = self.config, self.policy.view == self.config.sim.camera.view
        if self.request.suite.custom_metrics:
            config = fit_to_custom_metrics(config)
        batches = (
            open_shares(config, scenes, plan, self.driver, self.request.group, is_cropped)
            for scenes, plan in split_plan(self.used_scenes, self.plan())
        )
        return self._run_batches(batches, on_step)

    def run_in(self, env: Environment, on_step: OnStep | None = None) -> Evaluation:
        """Run the episodes in an environment that is open already, with the used scenes."""
        return self._run_batches([nullcontext([Share(env, self.plan())])], on_step)

    def _run_batches(
        self, batches: Iterable[AbstractContextManager[list[Share]]], on_step: OnStep | None
    ) -> Evaluation:
        def report(finished: int) -> None:
            if on_step:
                on_step(done + finished)

        self._move_policy()
        records, seconds, done, gaps = [], 0.0, 0, self.gaps
        for opened in batches:
            with opened as shares, stopwatch() as elapsed:
                # A policy remembers its agents, so each further thread has a copy.
                owners = [self, *(replace(self, policy=copy(self.policy)) for _ in shares[1:])]
                jobs = [partial(x._run_plan, *each) for x, each in zip(owners, shares, strict=True)]
                records += run_in_threads(jobs, report)
                seconds, done = seconds + elapsed(), done + sum(len(x.plan) for x in shares)
                gaps += shares[0].env.gaps
            for env, plan in (each for each in shares if are_scenarios(each.env.scenes)):
                from hairpin.evaluation.avoidable import ReferenceDrivers  # slow to import

                references = ReferenceDrivers(env.scenes, self.config.sim, len(plan))
                records = references.set_unavoidable_apart(records, plan)
        return self._make_result(sorted(records, key=lambda x: (x.episode, x.agent)), seconds, gaps)

    def _move_policy(self) -> None:
        # The driver may be refused, so it is asked for before any simulator is disturbed.
        self.driver.move_to(find_device(self.config.device, self.request.group.local_rank))

    def _run_plan(
        self, env: Environment, plan: list[Assignment], on_step: OnStep
    ) -> list[EpisodeRecord]:
        return run_episodes(env, self.driver, plan, on_step, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        observers = [*OBSERVERS, *custom_observers(self.request.suite)]
        options = self.config.evaluation.model_dump(include={"sampled", "max_steps"})
        return options | {"group": self.request.group, "observers": observers}

    def _make_result(
        self, records: list[EpisodeRecord], seconds: float, gaps: Sequence[str]
    ) -> Evaluation:
        """Add to the records what was left out, what was not unseen, and what was changed."""
        if not records:
            raise InputError(NOBODY_TO_DRIVE)
        policy, config, gaps = self.policy, self.config, list(gaps)
        driven, entries = {each.fingerprint for each in records}, entries_of(self.used_scenes)
        empty = (index for index, each in enumerate(entries) if each.fingerprint not in driven)
        left_out = self._name_scenes(dict.fromkeys(empty, "no agent to drive") | self.unusable)
        if self._names_maps:
            unread = unusable_files(config.maps.test, config.maps)
            left_out |= {f"an unusable file or record: {cause}": x for cause, x in unread.items()}
        omissions = list_omissions("Maps left out", left_out)

        # A remote simulator's map is known only once it has been driven.
        tested = {record.map for record in records} - {""}
        if seen := (seen_among(self.used_scenes, policy.trained_on) | policy.trained_on) & tested:
            gaps.append(
                f"Not unseen: {policy.name} was trained or chosen on {len(seen)} of these "
                f"{len(tested)} maps, or on copies of them."
            )
        if cut := len({record.episode for record in records if record.outcome == CUT_SHORT}):
            limit = f"evaluation.max_steps ({config.evaluation.max_steps:,})"
            gaps.append(f"Episodes of {policy.name} cut short by {limit}: {cut}.")
        gaps += routes_left_out(self.scenes, config.maps)
        if config.maps.test:  # nobody asked for a generated or held-out map that does not suit
            gaps += omissions
        notes = [*gaps, *self.notes, *search_notes(self.driver, config)]
        if policy.is_imported and tested:
            notes.append(f"{policy.name} does not say where it learnt, so it may know these maps.")
        notes += policy.evaluation_notes
        return Evaluation(
            self.request.suite,
            policy.name,
            records,
            seconds,
            self.request.seed,
            self.independent,
            seen,
            tuple(dict.fromkeys([*notes, *self._explain_episode_count(), *omissions])),
            left_out=left_out,
            weights_sha256=policy.weights_sha256(),
            overrides=find_overrides(self.request, self.driver, config),
            gaps=tuple(dict.fromkeys(gaps)),
        )

    def _explain_episode_count(self) -> Iterator[str]:
        settings, used, maps = self.config.evaluation, len(self.used_scenes), len(self.scenes)
        if used < maps:
            kind = "routes" if self.config.sim.traffic.start == "route" else "maps"
            yield f"There are fewer episodes than {kind}, so the seed chose {used} of the {maps}."
        asked = self._episodes_asked
        if self.request.has_typed("evaluation.episodes") and asked < settings.episodes:
            yield f"evaluation.most_per_map ({settings.most_per_map}) allows no more episodes."
        if self.request.value_of("evaluation.episodes") and self.episodes < asked:
            yield "Each logged scene was run once, since more would add nothing."


def scored_record(
    scene: Entry, given: Assignment, totals: dict[str, float], agent: int = 0
) -> EpisodeRecord:
    """Make the record of an episode that has scores, and no actions to replay."""
    identity = given.episode, agent, scene.name, scene.fingerprint, given.seed
    return EpisodeRecord(*identity, SCORED, None, 0.0, totals, (), np.zeros(0, np.float32))


def list_omissions(opening: str, left_out: Mapping[str, Sequence[str]]) -> list[str]:
    """Write a sentence for each reason, which names the maps that were left out for it."""
    return [
        f"{opening}: {len(names)} with {problem} ({list_some(names, _NAMES_SHOWN)})."
        for problem, names in left_out.items()
    ]


def check_possible(metrics: Collection[str], possible: Collection[str]) -> None:
    if missing := [name for name in metrics if name not in possible]:
        raise InputError(f"This task has no '{missing[0]}'. It has: {', '.join(possible)}.")
