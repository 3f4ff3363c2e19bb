"""Behaviour cloning with early stopping, and DAgger's rounds on top of it.

Ross, Gordon and Bagnell, "A Reduction of Imitation Learning and Structured Prediction to No-Regret
Online Learning", 2011.
"""

import copy
import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hairpin.algorithms.base import (
    ChangedDataError,
    DivergedError,
    Materials,
    load_weights,
    prefixed,
    save_weights,
    under,
)
from hairpin.algorithms.demonstrations import VALIDATION_SHARE, Demonstrations
from hairpin.algorithms.memory import check_memory, observation_bytes
from hairpin.algorithms.ppo import new_policy
from hairpin.algorithms.recordings import Recorded
from hairpin.algorithms.teacher_rollouts import TeacherRollouts, echoes
from hairpin.arrays import Pixels
from hairpin.config.algorithms import ImitationSettings
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.errors import InputError
from hairpin.evaluation.open_loop import OpenLoopEvaluator
from hairpin.integrations.donkey.tubs import read_tubs
from hairpin.integrations.sb3.policy import convention_of
from hairpin.loading.policies import load_policy
from hairpin.policy.base import Policy
from hairpin.policy.devices import torch_threads
from hairpin.policy.distributions import Categorical
from hairpin.policy.network import ActorCritic, weights_sha256
from hairpin.policy.neural import NetworkPolicy, shrink_frames
from hairpin.policy.planners import WaypointNetwork, best_controls
from hairpin.sim.seeds import derive_seed
from hairpin.training.final_metrics import closing_results
from hairpin.training.trainer import Trainer

logger = logging.getLogger("hairpin")

_MOST_BATCHES = 200  # between checks, where a pass over the examples takes more
_CHECKED_AT_ONCE = 2048


@dataclass(frozen=True)
class Examples:
    obs: dict[str, Tensor]
    targets: Tensor
    """[n, count, 2] waypoints, or [n, dimensions] controls from -1 to 1, or choices."""
    known: Tensor
    """[n, count] which waypoints there are, or [n, 1] for actions. Each example has some."""

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor, device: torch.device) -> "Examples":
        obs = {key: values.index_select(0, rows).to(device) for key, values in self.obs.items()}
        return Examples(obs, self.targets[rows].to(device), self.known[rows].to(device))

    def in_parts(self, device: torch.device) -> Iterator["Examples"]:
        for rows in torch.split(torch.arange(len(self)), _CHECKED_AT_ONCE):
            yield self.take(rows, device)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        obs = {key: torch.cat([part.obs[key] for part in parts]) for key in parts[0].obs}
        return cls(obs, torch.cat([x.targets for x in parts]), torch.cat([x.known for x in parts]))


class Lessons(Protocol):
    rounds: int
    """How often a student can drive for more examples."""
    source: str
    """Changes whenever the recording or the teacher does."""
    is_recorded: bool
    """Examples that are driven instead also vary with the processor and the simulator's rules."""

    def gather(self, round_number: int, student: ActorCritic | None) -> tuple[Examples, Examples]:
        """To learn from, and to validate on. The same arguments always give the same examples."""

    def vary(self, batch: Examples, rng: np.random.Generator) -> Examples:
        """A batch to be learned from, changed in ways that should not matter."""


def errors(network: ActorCritic, batch: Examples) -> dict[str, tuple[Tensor, Tensor]]:
    """The `loss`, and figures to log, each as a sum and what it is to be divided by."""
    known = batch.known
    if isinstance(network, WaypointNetwork):
        misses = network.plan(batch.obs).waypoints - batch.targets
        # In units of their spread, or far waypoints would drown the near ones, which steer.
        losses = ((misses / network.spread).square() + 1e-3).sqrt().mean(2)
        metres, whole = misses.detach().norm(dim=2), known.all(1)
        return {
            "loss": (losses[known].sum(), known.sum()),
            "open_loop_ade": (metres[whole].mean(1).sum(), whole.sum()),
            "open_loop_fde": (metres[whole, -1].sum(), whole.sum()),
        }
    distribution, output = network.distribution, network.heads(network.features(batch.obs))[0]
    if isinstance(distribution, Categorical):
        return {"loss": (-distribution.log_prob(output, batch.targets).sum(), known.sum())}
    misses = best_controls(distribution, output) - batch.targets
    return {"loss": (misses.square().mean(1).sum(), known.sum())}


class Imitation:
    """`network` is only ever given the weights that have validated best in the present round.

    What is validated is a running average of the weights that the optimiser moves, which settles
    as a falling learning rate would, without having to know when the round will end.
    """

    def __init__(
        self,
        lessons: Lessons,
        network: ActorCritic,
        settings: ImitationSettings,
        seed: int,
        threads: int,
    ) -> None:
        self.lessons, self.network, self.settings = lessons, network, settings
        self.rng, self.threads = np.random.default_rng(seed), threads
        self.training, self.validation = lessons.gather(0, None)
        self.fingerprint = zlib.crc32(self.training.targets.numpy().tobytes())
        with torch_threads(1):
            network.update_statistics(self._batch(min(len(self.training), 2**15)).obs)
        self.moving, self.average = copy.deepcopy(network).train(), copy.deepcopy(network).eval()
        self.optimiser = torch.optim.AdamW(
            self.moving.parameters(),
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        # The weights that drove each round, from which a resumed run gathers its examples again.
        self.students: list[dict[str, Tensor]] = []
        self.steps = self.iterations = self.stale = 0
        self.best: float | None = None

    @property
    def is_done(self) -> bool:
        return self.stale >= self.settings.patience and len(self.students) >= self.lessons.rounds

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        """Learn up to the next check. A round ends early, or else with its share of the run."""
        done, rounds = len(self.students), self.lessons.rounds
        is_over = self.stale >= self.settings.patience or progress >= (done + 1) / (rounds + 1)
        if is_over and done < rounds:
            self._begin_round(copy.deepcopy(self.network.state_dict()))
            self.best, self.stale = None, 0
        with torch_threads(self.threads):
            loss, figures = self._learn(most_steps), self._check()
        self.iterations += 1
        self.stale += 1
        if self.best is None or figures["loss"] < self.best:
            self.best, self.stale = figures["loss"], 0
            self.network.load_state_dict(self.average.state_dict())
        facts = {"loss": loss, "examples": len(self.training), "round": len(self.students)}
        logged = {f"train/{name}": float(value) for name, value in facts.items()}
        return logged | {f"validation/{name}": value for name, value in figures.items()}

    def _begin_round(self, weights: dict[str, Tensor]) -> None:
        self.students.append(weights)
        student = copy.deepcopy(self.network).eval()
        student.load_state_dict(weights)
        training, validation = self.lessons.gather(len(self.students), student)
        self.training = Examples.joined([self.training, training])
        self.validation = Examples.joined([self.validation, validation])

    def _batch(self, size: int) -> Examples:
        rows = torch.from_numpy(self.rng.integers(len(self.training), size=size))
        return self.lessons.vary(self.training.take(rows, self.network.device), self.rng)

    def _learn(self, most_steps: int | None) -> float:
        size = self.settings.minibatch
        usual = min(math.ceil(len(self.training) / size), _MOST_BATCHES)
        losses = []
        for _ in range(min(usual, math.ceil(most_steps / size)) if most_steps else usual):
            total, count = errors(self.moving, self._batch(size))["loss"]
            loss = total / count
            self.optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            norm = torch.nn.utils.clip_grad_norm_(self.moving.parameters(), 1.0)
            if not (loss + norm).isfinite():
                raise DivergedError("The loss or its gradient became NaN or infinite.")
            self.optimiser.step()
            self.steps += size
            self._follow(max(0.5 / usual, size / self.steps))
            losses.append(loss.item())
        for ours, theirs in zip(self.average.buffers(), self.moving.buffers(), strict=True):
            ours.copy_(theirs)
        return float(np.mean(losses))

    @torch.no_grad()
    def _follow(self, rate: float) -> None:
        for ours, theirs in zip(self.average.parameters(), self.moving.parameters(), strict=True):
            ours.lerp_(theirs, rate)

    @torch.no_grad()
    def _check(self) -> dict[str, float]:
        parts = [errors(self.average, x) for x in self.validation.in_parts(self.network.device)]
        sums = {name: np.sum([list(map(float, x[name])) for x in parts], 0) for name in parts[0]}
        return {name: float(total / count) for name, (total, count) in sums.items() if count}

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = save_weights(self.moving, self.optimiser) | {"torch_rng": torch.get_rng_state()}
        tensors |= prefixed("average/", self.average.state_dict())
        tensors |= prefixed("best/", self.network.state_dict())
        for index, weights in enumerate(self.students):
            tensors |= prefixed(f"student/{index}/", weights)
        state = {name: getattr(self, name) for name in _SAVED} | {"source": self.lessons.source}
        return state | {"rounds": len(self.students), "rng": self.rng.bit_generator.state}, tensors

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self._check_examples(state)
        for index in range(state["rounds"]):
            self._begin_round(under(f"student/{index}/", tensors))
        load_weights(self.moving, self.optimiser, tensors)
        self.average.load_state_dict(under("average/", tensors))
        self.network.load_state_dict(under("best/", tensors))
        for name in _SAVED:
            setattr(self, name, state[name])
        self.rng.bit_generator.state = state["rng"]
        torch.set_rng_state(tensors["torch_rng"])

    def _check_examples(self, state: dict[str, Any]) -> None:
        """A state of format 1 has only the fingerprint of its targets to go by."""
        lessons, differ = self.lessons, state["fingerprint"] != self.fingerprint
        if state.get("source", lessons.source) != lessons.source or (
            differ and lessons.is_recorded
        ):
            subject = "The data has" if lessons.is_recorded else "The teacher has"
            raise ChangedDataError(f"{subject} changed since the run began.")
        if differ:
            logger.warning("The teacher drives otherwise than it did, so the examples differ.")


_SAVED = ("steps", "iterations", "stale", "best", "fingerprint")


_HUMANS = "builtin:log"


def assemble(materials: Materials) -> tuple[NetworkPolicy, Imitation]:
    config = materials.config
    if config.network.lstm or config.network.delta:
        raise InputError("Imitation trains neither an LSTM nor a residual.")
    policy = new_policy(materials, materials.validation_env)
    lessons = _recorded(config, policy) if config.imitate.data else _shown(materials, policy)
    seed = derive_seed(config.seed, "learner")
    return policy, Imitation(lessons, policy.network, config.imitate, seed, config.threads or 1)


def _shown(materials: Materials, policy: NetworkPolicy) -> Lessons:
    config = materials.config
    # Whether its code is trusted was settled when the run began.
    teacher = load_policy(config.imitate.teacher, trust_code=True, convention=convention_of(config))
    policy.trained_on = teacher.trained_on
    copied = {} if config.is_gym else echoes(config.sim, policy.observation_space)
    rollouts, seed = TeacherRollouts(config, materials.split, teacher), config.seed
    _check_examples_fit(config, policy)
    source = weights_sha256(teacher.network) if isinstance(teacher, NetworkPolicy) else teacher.name
    return Demonstrations(rollouts, policy.network, config.imitate, copied, seed, source)


def _check_examples_fit(config: Config, policy: NetworkPolicy) -> None:
    """The examples of all rounds are held twice while they are joined."""
    count = config.imitate.samples * (1 + VALIDATION_SHARE) * (1 + config.imitate.rounds)
    size = 2 * count * observation_bytes(policy.observation_space)
    remedy = "Lower imitate.samples or imitate.rounds, or observe less."
    check_memory(size, f"Holding {count:,.0f} examples", remedy)


def _recorded(config: Config, policy: NetworkPolicy) -> Lessons:
    if config.imitate.teacher != _HUMANS:
        raise InputError("Learn either from --data or from imitate.teacher, and not from both.")
    view = policy.view
    if view is None or list(policy.observation_space) != ["camera"]:
        raise InputError(
            f"A tub has camera frames alone, but this setup observes "
            f"{sorted(policy.observation_space)}. The presets imitate and tub suit one."
        )

    def prepare(image: Image.Image) -> Pixels:
        whole = image.resize((view.frame_width, view.frame_height), Image.Resampling.BOX)
        return shrink_frames(torch.from_numpy(np.array(whole))[None], view)[0].numpy()

    recording = read_tubs(config.imitate.data, prepare)
    logger.log(logging.WARNING if recording.left_out else logging.INFO, "%s", recording.summary())
    mirrors = "mirrored" in config.training.variants
    return Recorded(recording, policy.network, config.imitate.test_share, mirrors)


def conclude(trainer: Trainer) -> dict[str, Any]:
    run, config, learner = trainer.run, trainer.config, trainer.learner
    assert isinstance(learner, Imitation)
    policy = load_policy(run.path, trust_code=True)
    if isinstance(learner.lessons, Recorded):
        return _on_test_records(learner.lessons, policy)
    if config.imitate.teacher != _HUMANS or not config.network.waypoints.count:
        return {}
    suite = load_suite("open-loop")
    rivals = [OpenLoopEvaluator.load_policy(name, False) for name in suite.baselines]
    result, *others = closing_results(suite, trainer, [policy, *rivals])
    for each in (result, *others):
        figures = ", ".join(f"{name} {x.mean:.2f} m" for name, x in each.metrics.items())
        logger.info("  %s: %s", each.policy, figures)
    return replace(result, baselines={each.policy: each for each in others}).summary()


def _on_test_records(lessons: Recorded, policy: Policy) -> dict[str, Any]:
    """Mean errors of the policy, beside those of always giving the training records' mean."""
    recording, test = lessons.recording, lessons.test
    driven = recording.controls[test]
    found: dict[str, Any] = {"records": len(recording.frames), "left_out": dict(recording.left_out)}
    found |= {"test_records": len(driven)}
    if not len(driven):
        return found
    misses = {
        "policy": policy.act({"camera": recording.frames[test]}) - driven,
        "mean": recording.controls[: test.start].mean(axis=0) - driven,
    }
    logger.info("%s Open-loop errors on the last %d:", recording.summary(), len(driven))
    for index, control in enumerate(("steering", "throttle")):
        for name, power in (("mae", 1), ("mse", 2)):
            errors = {who: float(np.mean(abs(x[:, index]) ** power)) for who, x in misses.items()}
            found[f"{control}_{name}"] = errors
            logger.info("  %s_%s: %.4f, against %.4f for the mean", control, name, *errors.values())
    return found
