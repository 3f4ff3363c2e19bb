"""The best evidence that a run has of its driving: its latest test, or else its validation."""

import json
import math
import shlex
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hairpin.arrays import Array, Floats
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.metrics import Unit
from hairpin.evaluation.records import EpisodeRecord
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import Assignment, assign, run_episodes
from hairpin.evaluation.statistics import Estimate, mean_estimate, share_estimate
from hairpin.evaluation.verdict import judge
from hairpin.experiment.config import Config
from hairpin.experiment.kept import KeptEvaluation, kept_evaluations
from hairpin.experiment.loading import load_policy, make_environment
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.selection import Candidate
from hairpin.experiment.suite_files import load_suite
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import Scene
from hairpin.maps.sets import split_maps
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import untrusted_code
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.tensor_file import read_tensors
from hairpin.report.page.data import Drives, Evidence
from hairpin.report.page.drives import choose_episodes, replay_drives
from hairpin.sim.settings import SimSettings
from hairpin.sim.simulator import Simulator

_MOST_RACES, _MOST_LOGS, _MOST_TOWNS = 8, 32, 4  # episodes that take a few seconds to drive


class _Unpadded(NetworkPolicy):
    """Several times faster for a few agents, at the price of a change in rounding."""

    def _predict(self, obs: Mapping[str, Array], state: Floats, rows: slice) -> Any:
        inputs = {key: torch.tensor(obs[key][rows]) for key in self.observation_space}
        return self.network(inputs, torch.tensor(state[rows]))


@dataclass
class Inquiry:
    """Only reads the run, and never opens a Gymnasium environment, which may be a real car.

    Whatever cannot be had is explained in `gaps`.
    """

    run: RunFolder
    config: Config
    trust_code: bool
    deadline: float = math.inf
    """By `time.monotonic`, for driving episodes."""
    validation_maps: Sequence[Scene] = ()
    """If they are at hand, which saves reading or generating them."""
    gaps: list[str] = field(default_factory=list)

    @property
    def finished(self) -> bool | None:
        if self._state is None:
            return None if self.run.best.exists() else False
        return bool(self._state["loop"]["finished"])

    @property
    def candidates(self) -> list[Candidate]:
        saved = self._state["selection"]["candidates"] if self._state else []
        return [Candidate(**each) for each in saved]

    @cached_property
    def best(self) -> Candidate | None:
        if not self.run.ranking_file.exists():
            return None
        try:
            steps = int(json.loads(self.run.ranking_file.read_bytes())["best"])
        except (ValueError, TypeError, KeyError):
            self.gaps.append(f"{self.run.ranking_file} is damaged.")
            return None
        return next((each for each in self.candidates if each.steps == steps), Candidate(steps))

    def evidence(self) -> Evidence | None:
        for kept in reversed([x for x in kept_evaluations(self.run.path) if x.has_episodes]):
            with self._or_else(""):
                return self._tested(kept)
        if self.run.best.exists() and not self.config.env.id:
            with self._or_else("There are no maps or episodes to show."):
                return self._validated_again()
        return self._validation_readings()

    def _tested(self, kept: KeptEvaluation) -> Evidence:
        command = shlex.join(["hairpin", "replay", str(kept.folder), "--episode"])
        evidence = Evidence("test", kept.summary, replay_command=command)
        with self._or_else("There are no maps or playback to show."):
            evidence = replace(evidence, records=kept.records)
            if not kept.config.env.id:
                self._check_trust(kept.config)
                sampled = kept.config.evaluation.sampled
                drives = self._drives(kept.records, kept.scenes, kept.config.sim, sampled)
                evidence = replace(evidence, drives=drives)
        return evidence

    def _validated_again(self) -> Evidence:
        """Training keeps no records, so some of its validation episodes are driven anew."""
        config, began = self.config.for_validation(), time.perf_counter()
        self._check_trust(config)
        policy, maps = self._policy(), config.maps.model_copy(update={"generated": 1})
        known = self.validation_maps or split_maps(maps, config.seed).validation
        if [each.fingerprint for each in entries_of(known)] != self._maps("validation"):
            raise InputError("The validation maps have changed since the run began.")
        chosen = self._worth_driving(len(known))
        used = sorted({each.scene for each in chosen})
        scenes = [known[index] for index in used]
        plan = [each._replace(scene=used.index(each.scene)) for each in chosen]
        with closing(make_environment(config, scenes, len(plan), learning=True)) as env:
            records = run_episodes(env, policy, plan, lambda _: self._check_time())
        if not records:
            raise InputError("None of the validation maps has an agent to drive.")
        seconds = time.perf_counter() - began
        result = Evaluation(load_suite("unseen"), policy.name, records, seconds, 0, self._unit)
        evidence = Evidence("validation", result.summary() | {"notes": self._notes()}, records)
        if self._successes and (whole := self._validation_readings()):
            evidence = replace(whole, records=records)
        with self._or_else("There are no maps or playback to show."):
            return replace(evidence, drives=self._drives(records, scenes, config.sim, False))
        return evidence

    def _worth_driving(self, maps: int) -> list[Assignment]:
        """Failures first where they are known, which leaves the verdict to all of the episodes."""
        sim, successes = self.config.sim, self._successes
        plan = assign(len(successes) or self.config.validation.episodes, maps, 0, "validation")
        if successes:
            plan.sort(key=lambda each: successes[each.episode])
        if sim.task == "race":
            return plan[:_MOST_RACES]
        return plan[: min(maps, _MOST_LOGS if sim.traffic.start == "log" else _MOST_TOWNS)]

    @cached_property
    def _successes(self) -> list[float]:
        """Of the best checkpoint's validation episodes, if each had one agent."""
        found = self.best.readings().get("success", []) if self.best else []
        return found if self.best and len(found) == self.best.episodes else []

    def _validation_readings(self) -> Evidence | None:
        """The figures on which the best checkpoint was chosen."""
        if self.best is None or not self.best.waves:
            return None
        episodes = self.best.episodes
        maps = min(len(self._maps("validation")), episodes)
        draws = np.arange(episodes) % (maps if self._unit == "maps" else episodes)
        figures = {}
        for name, values in self.best.readings().items():
            if len(values) == episodes:
                estimate = share_estimate if name == "success" else mean_estimate
                figures[name] = estimate(values, draws)
            else:  # it is not known which agents shared an episode
                figures[name] = Estimate(float(np.mean(values)), -math.inf, math.inf)
        verdict = judge(load_suite("unseen").thresholds_for(figures), figures, required=False)
        outcomes = Counter(
            "success" if each else "failure" for each in sorted(self._successes)[::-1]
        )
        summary = {"episodes": episodes, "maps": maps, "outcomes": outcomes, "notes": self._notes()}
        metrics = {name: figure.summary() for name, figure in figures.items()}
        return Evidence("validation", summary | {"metrics": metrics, "verdict": verdict.summary()})

    def _drives(
        self,
        records: Sequence[EpisodeRecord],
        scenes: Sequence[Scene],
        settings: SimSettings,
        sampled: bool,
    ) -> Drives:
        episodes = choose_episodes(records, settings.task == "race")
        wanted = {together[0].fingerprint for together in episodes}
        shown = [
            scenes[i] for i, each in enumerate(entries_of(scenes)) if each.fingerprint in wanted
        ]
        with Simulator(shown, settings, worlds=len(episodes), threads=1, policy_frames=True) as sim:
            policy = self._policy_for(sim)
            drives = replay_drives(sim, episodes, policy, sampled, self._check_time)
        if policy and any(clip.values is None for clip in drives.clips.values()):
            self.gaps.append(
                "Playback has no values, since the best checkpoint is no longer the one that drove "
                "these episodes. Evaluate the run again."
            )
        return drives

    def _policy_for(self, sim: Simulator) -> Policy | None:
        with self._or_else("Playback has no values."):
            policy = self._policy()
            policy.bind(sim)
            return policy
        return None

    def _policy(self) -> Policy:
        """For a simulator whose camera draws the policy's own small frames."""
        policy = load_policy(self.run.path, trust_code=self.trust_code)
        if type(policy) is NetworkPolicy:
            name, policy = policy.name, _Unpadded(policy.network)
            policy.name = name
        return policy

    @cached_property
    def _state(self) -> dict[str, Any] | None:
        for path in filter(lambda path: path.exists(), self.run.states):
            with self._or_else(""):
                return read_tensors(path, "training state")[0]
        return None

    @property
    def _unit(self) -> Unit:
        """Validation maps stand for the others that the policy will meet."""
        return "maps" if self._maps("validation") and not self._notes() else "episodes"

    def _notes(self) -> list[str]:
        shared = set(self._maps("validation")) & set(self._maps("training"))
        return ["Validation used the training maps, and differs by seed only."] if shared else []

    def _maps(self, purpose: str) -> list[str]:
        return list(self.run.read_facts()["maps"][purpose])

    def _check_trust(self, config: Config) -> None:
        if config.imported_code and not self.trust_code:
            raise untrusted_code(str(self.run.path), config.imported_code[0])

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise HairpinError("Driving them takes a while: `hairpin report` will wait for it.")

    @contextmanager
    def _or_else(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except HairpinError as error:
            self.gaps.append(f"{consequence} {error}".strip())
