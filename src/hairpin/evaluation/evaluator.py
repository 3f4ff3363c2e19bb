"""Planning an exam, checking it before any work is done, and running its episodes."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

import hairpin
from hairpin.config.loading import load_config
from hairpin.config.schema import Config
from hairpin.distributed.group import ProcessGroup
from hairpin.envs.contract import CANNOT_REPEAT, Environment
from hairpin.envs.remote import RemoteSimulator
from hairpin.errors import InputError
from hairpin.evaluation.coverage import in_batches, plan_episodes, sample_maps, unread_maps
from hairpin.evaluation.guests import as_guest
from hairpin.evaluation.logged import (
    recorder_problem,
    repeats_exactly,
)
from hairpin.evaluation.metrics import Unit, possible_metrics
from hairpin.evaluation.notes import (
    cut_short_notes,
    left_out_notes,
    overlap_notes,
    policy_notes,
)
from hairpin.evaluation.request import Request, find_overrides, requested_search
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import Assignment, run_episodes
from hairpin.evaluation.scenes import holds_out, scenes_to_test
from hairpin.evaluation.stopwatch import stopwatch
from hairpin.formats import map_fingerprint
from hairpin.loading import environments as remote
from hairpin.loading.environments import make_environment
from hairpin.loading.policies import load_policy
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.routes import routes_left_out
from hairpin.maps.scene import Scene
from hairpin.maps.sets import are_generated, fingerprints, seen_among
from hairpin.policy.base import Policy
from hairpin.policy.devices import find_device
from hairpin.policy.network import weights_sha256
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.policy import SearchPolicy, search_notes
from hairpin.runs.records import SCORED, EpisodeRecord
from hairpin.sim.simulator import has_agents

PolicySource = Policy | str | Path


@dataclass(frozen=True)
class Evaluator:
    """One policy, and episodes that the seed and the maps alone decide."""

    request: Request
    policy: Policy
    config: Config
    scenes: Sequence[Scene]
    purpose: str = "test"
    simulations: int | None = None
    """Of search, whatever the request and the policy's run say."""
    notes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    """What is known beforehand to be missing from the test."""

    @classmethod
    def of(cls, request: Request, policy: Policy) -> Self:
        config = request.config_for(policy)
        find_device(config.device)
        scenes = scenes_to_test(config, policy.held_out)
        has_setup = request.setup or request.suite.setup or policy.setup
        if scenes and not scenes[0].is_track and not has_setup:
            config = load_config("traffic" if scenes[0].log else "town", request.changes)
        elif scenes and scenes[0].format == "donkey" and not has_setup:
            config = load_config("donkey", request.changes)
            scenes = scenes_to_test(config)  # it reads files at another scale
        if scenes and not scenes[0].is_track and config.sim.task == "race":
            cause = f"{policy.name} is set up for racing, but {scenes[0].name} is a road network."
            raise InputError(f"{cause} Name race tracks with --maps.")
        is_traffic = config.sim.task == "traffic" and not config.is_gym
        if request.value_of("sim.traffic.conditioning") and not is_traffic:
            task = config.env.id if config.is_gym else config.sim.task
            raise InputError(f"A conditioning is for traffic, and {task} has none.")
        if config.is_remote and request.group.size > 1:
            raise InputError("Workers cannot share a remote simulator.")
        if config.is_remote and request.suite.logged:
            raise InputError(f"The suite {request.suite.name} needs logs, not {config.env.id}.")
        evaluator = cls(request, policy, config, scenes)
        if holds_out(config.maps) and not are_generated(scenes):
            return evaluator._on_held_out().unseen_by(policy)
        had_maps = policy.setup and policy.setup.get("maps", {}).get("train")
        if had_maps and not policy.held_out and are_generated(scenes):
            note = f"These maps are generated, as {policy.name} held none of its own out."
            return replace(evaluator, notes=(note,))
        return evaluator

    def _on_held_out(self) -> Self:
        """Say where the maps come from, and whether they are all still there."""
        name, held_out = self.policy.name, self.policy.held_out
        notes = (f"These maps were held out of those that {name} was given to train on.",)
        if self.config.maps.routes or not (lost := held_out - fingerprints(self.scenes)):
            return replace(self, notes=notes)
        gap = f"{len(lost)} of the {len(held_out)} held-out maps are missing, damaged or changed."
        return replace(self, notes=notes, gaps=(gap,))

    def unseen_by(self, policy: Policy) -> Self:
        """Drop held-out maps that shaped the policy in another run, unless none would be left."""
        seen = seen_among(self.scenes, policy.trained_on) if holds_out(self.config.maps) else ()
        left = [x for x in entries_of(self.scenes) if map_fingerprint(x.fingerprint) not in seen]
        if not (seen and left):
            return self
        note = f"Held-out maps that are not used, as {policy.name} has seen them: {len(seen)}."
        return replace(self, scenes=LazyScenes(left), notes=(*self.notes, note))

    @staticmethod
    def load_policy(source: PolicySource, trust_code: bool) -> Policy:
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
        episodes, maps = settings.episodes, len(self.scenes)
        if self._names_maps and not self.request.limits_episodes:
            episodes = max(episodes, maps)
        if maps and settings.most_per_map:
            return min(episodes, settings.most_per_map * maps)
        return episodes

    @property
    def _names_maps(self) -> bool:
        return self.purpose == "test" and bool(self.scenes) and not are_generated(self.scenes)

    @cached_property
    def used_scenes(self) -> Sequence[Scene]:
        """The scenes that get episodes. Plans and `unusable` give indices into these."""
        return sample_maps(self.scenes, self.episodes, self.request.seed)

    @cached_property
    def unusable(self) -> dict[int, str]:
        """Find what is wrong with any of the used maps, by index."""
        suite, problems = self.request.suite, {}
        for index, scene in enumerate(
            self.used_scenes if self.config.sim.task == "traffic" else ()
        ):
            if suite.logged and scene.log is None:
                raise InputError(
                    f"{scene.name} has no logged traffic, which the suite {suite.name} needs. "
                    "Name logged scenes with --maps."
                )
            if problem := self.problem_with(scene):
                problems[index] = problem
        if problems and len(problems) == len(self.used_scenes):
            raise InputError(" ".join(left_out_notes(self.left_out(problems), "No map is left")))
        return problems

    def problem_with(self, scene: Scene) -> str | None:
        traffic = self.config.sim.traffic
        is_alone = traffic.control == "recorder" and traffic.start == "log"
        return recorder_problem(scene, traffic) if is_alone else None

    def left_out(self, problems: Mapping[int, str]) -> dict[str, list[str]]:
        names, entries = defaultdict(list), entries_of(self.used_scenes)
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
        sim, used = self.config.sim, self.used_scenes
        is_sample = are_generated(used) or any(scene.log for scene in used)
        repeats = sim.task == "race" and sim.race.start == "line"
        return "maps" if is_sample or repeats else "episodes"

    def with_policy(self, policy: Policy) -> Self:
        """The same episodes in the same world, seen and acted in as the other policy learnt to."""
        policy, config = as_guest(policy, self.config, self.request)
        return replace(self, policy=policy, config=config)

    def searching(self, simulations: int | None) -> Self:
        """None leaves it to the request and the policy's run."""
        if simulations is None:
            return self
        search = self.config.search.model_copy(update={"simulations": simulations})
        config = self.config.model_copy(update={"search": search})
        return replace(self, config=config, simulations=simulations)

    def check(self, metrics: Collection[str] = ()) -> None:
        """Raise InputError now if the policy does not fit, or the task lacks one of `metrics`."""
        usable = (
            each for i, each in enumerate(entries_of(self.used_scenes)) if i not in self.unusable
        )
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
            from hairpin.render.video import check_renderable  # Matplotlib is slow to import

            check_renderable(self.config.env)

    def submitting(self, path: Path) -> Self:
        """The same, but that running it also writes a challenge submission."""
        raise InputError(
            f"Only the suite wosac writes a submission, not {self.request.suite.name}."
        )

    def run(self, on_step: Callable[[int], None]) -> Evaluation:
        """`on_step` hears how many of the episodes have finished."""
        self.driver  # noqa: B018 (it may be refused, and then no simulator is disturbed)
        records: list[EpisodeRecord] = []
        seconds, done = 0.0, 0
        for scenes, plan in in_batches(self.used_scenes, self.plan()):
            with closing(make_environment(self.config, scenes, self.worlds)) as env:
                driven, took = self._drive(env, plan, on_step, done)
                evaluator = self._with_gaps_of(env)
            records, seconds, done = records + driven, seconds + took, done + len(plan)
        return evaluator.result(sorted(records, key=lambda x: (x.episode, x.agent)), seconds)

    def run_in(
        self, env: Environment, on_step: Callable[[int], None] = lambda finished: None
    ) -> Evaluation:
        """`env` has the `used` scenes."""
        records, seconds = self._drive(env, self.plan(), on_step)
        return self._with_gaps_of(env).result(records, seconds)

    def _drive(
        self,
        env: Environment,
        plan: Sequence[Assignment],
        on_step: Callable[[int], None],
        done: int = 0,
    ) -> tuple[list[EpisodeRecord], float]:
        """Give the records of the plan's episodes, and the seconds that they took."""
        settings, driver = self.config.evaluation, self.driver
        self.place_policy()
        with stopwatch() as took:
            records = run_episodes(
                env,
                driver,
                plan,
                lambda finished: on_step(done + finished),
                sampled=settings.sampled,
                max_steps=settings.max_steps,
                group=self.request.group,
            )
        return records, took.seconds

    def _with_gaps_of(self, env: Environment) -> Self:
        return (
            replace(self, gaps=(*self.gaps, *env.gaps))
            if isinstance(env, RemoteSimulator)
            else self
        )

    @property
    def worlds(self) -> int:
        return max(
            min(self.config.evaluation.worlds, self.request.group.share(len(self.plan()))), 1
        )

    def place_policy(self) -> None:
        self.policy.move_to(find_device(self.config.device, self.request.group.local_rank))

    def plan(self) -> list[Assignment]:
        episodes = plan_episodes(self.used_scenes, self.episodes, self.request.seed, self.purpose)
        return [each for each in episodes if each.scene not in self.unusable]

    def result(self, records: list[EpisodeRecord], seconds: float) -> Evaluation:
        if not records:
            raise InputError("None of the maps has an agent for the policy to drive.")
        driven, maps = {record.fingerprint for record in records}, entries_of(self.used_scenes)
        empty = (index for index, each in enumerate(maps) if each.fingerprint not in driven)
        left_out = self.left_out(dict.fromkeys(empty, "no agent to drive") | self.unusable)
        if self._names_maps:
            left_out |= unread_maps(self.config.maps)
        # A remote simulator's map is known only once it has been driven.
        tested = {record.map for record in records} - {""}
        seen = (
            seen_among(self.used_scenes, self.policy.trained_on) | self.policy.trained_on
        ) & tested
        omissions = left_out_notes(left_out, "Maps left out")
        gaps = (
            *self.gaps,
            *overlap_notes(self.policy, seen, len(tested)),
            *cut_short_notes(self.policy, self.config, records),
            *routes_left_out(self.scenes, self.config.maps),
            # Nobody asked for a generated or held-out map that does not suit the test.
            *(omissions if self.config.maps.test else ()),
        )
        notes = (
            *gaps,
            *self.notes,
            *search_notes(self.driver, self.config),
            *policy_notes(self.policy),
            *self._shortfalls(),
            *omissions,
        )
        return Evaluation(
            self.request.suite,
            self.policy.name,
            records,
            seconds,
            self.request.seed,
            self.independent,
            seen,
            tuple(dict.fromkeys(notes)),
            left_out=left_out,
            weights_sha256=_weights_of(self.driver),
            overrides=find_overrides(self.request, self.driver, self.config),
            gaps=gaps,
        )

    def scored(self, given: Assignment, totals: dict[str, float], agent: int = 0) -> EpisodeRecord:
        """The record of an engine that gives figures, and no actions to replay."""
        scene = entries_of(self.used_scenes)[given.scene]
        return EpisodeRecord(
            episode=given.episode,
            agent=agent,
            scene=scene.name,
            fingerprint=scene.fingerprint,
            seed=given.seed,
            outcome=SCORED,
            success=None,
            episode_return=0.0,
            totals=totals,
            events=(),
            actions=np.zeros(0, np.float32),
        )

    def _shortfalls(self) -> list[str]:
        """Notes on episodes that are fewer than the maps, or than were asked for."""
        notes = []
        if len(self.used_scenes) < len(self.scenes):
            kind = "routes" if self.config.sim.traffic.start == "route" else "maps"
            notes.append(
                f"There are fewer episodes than {kind}, so the seed chose "
                f"{len(self.used_scenes)} of the {len(self.scenes)}."
            )
        if self.request.has_typed("evaluation.episodes"):
            asked, most = self.config.evaluation.episodes, self.config.evaluation.most_per_map
            if self._episodes_asked < asked:
                notes.append(f"evaluation.most_per_map ({most}) allows no more episodes.")
        if self.request.value_of("evaluation.episodes") and self.episodes < self._episodes_asked:
            notes.append("Each logged scene was run once, since more would add nothing.")
        return notes


def _weights_of(driver: Policy) -> str | None:
    policy = driver.base if isinstance(driver, SearchPolicy) else driver
    return weights_sha256(policy.network) if isinstance(policy, NetworkPolicy) else None


def check_possible(metrics: Collection[str], possible: Collection[str]) -> None:
    if missing := [name for name in metrics if name not in possible]:
        raise InputError(f"This task has no '{missing[0]}'. It has: {', '.join(possible)}.")


def check_ranks_agree(
    group: ProcessGroup, scenes: Sequence[Scene], policy: Policy | None = None, **others: str
) -> None:
    """Every member raises the same InputError if any differs from the leader."""
    if group.size == 1:
        return
    maps = " ".join(entry.fingerprint for entry in entries_of(scenes))
    own = {
        "version of Hairpin": hairpin.__version__,
        "maps": hashlib.sha256(maps.encode()).hexdigest(),
        "policy": weights_sha256(policy.network) if isinstance(policy, NetworkPolicy) else "",
        **{name.replace("_", " "): value for name, value in others.items()},
    }
    members = group.all_gather(own)
    for rank, member in enumerate(members):
        if differing := [name for name, value in members[0].items() if member.get(name) != value]:
            raise InputError(f"Workers 0 and {rank} do not have the same {differing[0]}.")
