"""What imitation learns from: the rollouts of a teacher, or the tubs of a real car."""

import hashlib
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor

from hairpin.algorithms.base import Evaluate, Tensors, concatenate
from hairpin.algorithms.memory import check_memory, observation_bytes
from hairpin.algorithms.teachers import Teacher, make_teacher
from hairpin.arrays import Array, Floats, Ints, Pixels
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.envs.contract import Environment
from hairpin.envs.sampler import make_sampler
from hairpin.errors import InputError
from hairpin.evaluation.open_loop import OpenLoopEvaluator
from hairpin.integrations.donkey.tubs import read_tubs, sign_records, split_records
from hairpin.loading.environments import make_environment
from hairpin.maps.sets import Split
from hairpin.policy.base import Policy
from hairpin.policy.devices import CPU, torch_threads
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import HISTORY, NetworkPolicy, shrink_frames
from hairpin.policy.planners import own_state_key
from hairpin.sim.seeds import derive_seed
from hairpin.sim.sensors.vector.race import STATE_SIZE

logger = logging.getLogger("hairpin")

# Every agent has a human, who starts as logged and is followed through any contact.
_FOR_HUMANS = {
    "sim.traffic.variety": {"spawned_share": 0, "mixed_share": 0},
    "sim.traffic.others": "log",
    "sim.traffic.on_collision": "ignore",
    "sim.traffic.on_offroad": "ignore",
}
_MOST_NUDGE = 0.3  # With more, catching up with the human takes harsher driving than theirs was.
_VALIDATION_SHARE = 0.125
_FEWEST_STEPS = 100  # of each world, or only the beginnings of episodes would be seen
_MOST_IDLE_STEPS = 1000
_NOISE_CORRELATION = 0.8  # from one step to the next. With any less, the noise would cancel out.
_BRIGHTNESS = 0.25  # the largest share by which it is varied


@dataclass(frozen=True)
class Examples:
    obs: Tensors
    targets: Tensor
    """[n, count, 2] waypoints, or [n, dimensions] controls from -1 to 1, or choices."""
    known: Tensor
    """[n, count] which waypoints there are, or [n, 1] for actions. Each example has some."""

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor, device: torch.device = CPU) -> "Examples":
        obs = {key: values.index_select(0, rows).to(device) for key, values in self.obs.items()}
        return Examples(obs, self.targets[rows].to(device), self.known[rows].to(device))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        obs = concatenate([part.obs for part in parts])
        return cls(obs, torch.cat([x.targets for x in parts]), torch.cat([x.known for x in parts]))


class Dataset(ABC):
    rounds = 0
    """How often a student can drive for more examples."""
    source = ""
    """Changes whenever the recording or the teacher does."""
    has_outliers = False
    """Controls that follow a log's noisy places do, so they are fitted by their absolute error."""
    is_recorded = True
    """Examples that are driven instead also vary with the processor and the simulator's rules."""

    @abstractmethod
    def collect(self, round_number: int, student: ActorCritic | None) -> tuple[Examples, Examples]:
        """Give training and validation examples. The same arguments always give the same."""

    @abstractmethod
    def augment(self, batch: Examples, rng: np.random.Generator) -> Examples:
        """Change a training batch in ways that should not matter."""

    @abstractmethod
    def test(self, policy: Policy, evaluate: Evaluate) -> dict[str, Any]:
        """Measure the policy's open-loop errors on unseen examples, where there are any."""


class TeacherDataset(Dataset):
    """The teacher drives at first, and in later rounds labels the student's driving."""

    is_recorded = False

    def __init__(self, config: Config, split: Split, teacher: Policy, network: ActorCritic) -> None:
        if config.env.capabilities.is_real_time:
            raise InputError("Imitation takes too many steps for a remote simulator.")
        self.config = config = config.for_training()
        if teacher.needs_log:
            nudge = min(config.sim.traffic.variety.nudge, _MOST_NUDGE)
            changes = _FOR_HUMANS | {"sim.traffic.variety.nudge": nudge}
            self.config, self.has_outliers = apply_overrides(config, changes), True
        self.split, self.teacher, self.network = split, teacher, network
        self.rounds, self.source = config.imitate.rounds, teacher.weights_sha256() or teacher.name
        # The examples of all rounds are held twice while they are concatenated.
        count = config.imitate.samples * (1 + _VALIDATION_SHARE) * (1 + self.rounds)
        size = 2 * count * observation_bytes(network.observation_space)
        remedy = "Lower imitate.samples or imitate.rounds, or observe less."
        check_memory(size, f"Holding {count:,.0f} examples", remedy)

    def collect(self, round_number: int, student: ActorCritic | None) -> tuple[Examples, Examples]:
        with torch_threads(1), torch.no_grad():
            training = self._collect("training", 1, round_number, student)
            return training, self._collect("validation", _VALIDATION_SHARE, round_number, student)

    def _collect(
        self, purpose: str, share: float, round_number: int, student: ActorCritic | None
    ) -> Examples:
        """Collect a `share` of `imitate.samples`, evenly from all pools of the purpose's maps."""
        config, seed = self.config, derive_seed(self.config.seed, f"{purpose} {round_number}")
        scenes = make_sampler(config, getattr(self.split, purpose), seed).scenes
        pools = max(math.ceil(len(scenes) / config.training.pool), 1)
        count, rng = config.imitate.samples * share * (1 / pools), np.random.default_rng(seed)
        usual_agents = 4 if config.sim.task == "traffic" else config.sim.race.cars  # of a world
        worlds = min(config.ppo.worlds, math.ceil(count / _FEWEST_STEPS / usual_agents))
        parts: list[Examples] = []
        for index in range(pools):
            pool = scenes[index::pools]
            env = make_environment(config, pool, worlds, seed + index, learning=True)
            with closing(env), ExitStack() as stack:
                teacher = make_teacher(self.teacher, config, env, seed + index, stack)
                parts += self._drive(env, teacher, student, count, rng)
        return Examples.concatenate(parts)

    def _drive(
        self,
        env: Environment,
        teacher: Teacher,
        student: ActorCritic | None,
        count: float,
        rng: np.random.Generator,
    ) -> Iterator[Examples]:
        step, idle, space = env.reset(), 0, env.action_space
        noise = _ActionNoise(space, env.num_agents, self.config.imitate.noise, rng)
        while count > 0:
            agents = np.flatnonzero(step.active)
            chosen, known, waypoints = teacher.label(step, agents)
            obs = {k: torch.from_numpy(step.obs[k][agents]) for k in self.network.observation_space}
            targets = waypoints
            if not self.config.network.waypoints.count:
                targets, known = self.network.distribution.from_action(chosen), known[:, :1]
            useful = torch.from_numpy(np.flatnonzero(known[:, 0]))
            yield Examples(obs, torch.from_numpy(targets), torch.from_numpy(known)).take(useful)
            count, idle = count - len(useful), 0 if len(useful) else idle + 1
            if idle == _MOST_IDLE_STEPS:
                raise InputError("The teacher's drives all end before their first waypoint.")
            actions = np.zeros((env.num_agents, *(space.shape or ())), space.dtype)
            chosen = chosen if student is None else _choose_actions(student, obs)
            actions[agents] = noise.add_to(chosen, agents, step.first[agents])
            teacher.follow(actions)
            step = env.step(actions)

    def augment(self, batch: Examples, rng: np.random.Generator) -> Examples:
        """Put noise in place of the parts of an observation that repeat the last controls.

        Those are the best guess at the next controls, and a student that learnt to copy them would
        never begin to turn or brake by itself.
        """
        if not self.config.env.capabilities.has_maps:
            return batch
        parts = [batch.obs[HISTORY]] if HISTORY in batch.obs else []
        if key := own_state_key(self.network.observation_space):
            end = 3 if self.config.sim.task == "traffic" else STATE_SIZE
            parts.append(batch.obs[key][:, 1:end])
        for part in parts:
            part.copy_(torch.from_numpy(rng.uniform(-1, 1, part.shape).astype(np.float32)))
        return batch

    def test(self, policy: Policy, evaluate: Evaluate) -> dict[str, Any]:
        if not (self.teacher.needs_log and policy.waypoint_times):
            return {}
        suite = load_suite("open-loop")
        baselines = [OpenLoopEvaluator.load_policy(name, False) for name in suite.baselines]
        result, *others = evaluate(suite, [policy, *baselines])
        for each in (result, *others):
            errors = ", ".join(f"{name} {x.mean:.2f} m" for name, x in each.metrics.items())
            logger.info("  %s: %s", each.policy, errors)
        return replace(result, baselines={each.policy: each for each in others}).summary()


def _choose_actions(student: ActorCritic, obs: Tensors) -> Array:
    output, _ = student.heads(student.features({k: x.to(student.device) for k, x in obs.items()}))
    return student.distribution.to_action(student.distribution.best(output).numpy(force=True))


class _ActionNoise:
    """Wanders slowly, with a strength drawn for each episode. Choices are left as they are."""

    def __init__(
        self, space: spaces.Space[Array], agents: int, most: float, rng: np.random.Generator
    ) -> None:
        self.space, self.most, self.rng = space, most, rng
        self.strengths, self.values = np.zeros((2, agents, *(space.shape or ())))

    def add_to(self, actions: Array, agents: Ints, first: Array) -> Array:
        if not isinstance(space := self.space, spaces.Box):
            return actions
        fresh = agents[first]
        self.strengths[fresh] = self.rng.uniform(0, self.most, self.strengths[fresh].shape)
        change = self.rng.standard_normal(actions.shape) * math.sqrt(1 - _NOISE_CORRELATION**2)
        self.values[agents] = _NOISE_CORRELATION * self.values[agents] + change
        reach = np.nan_to_num((space.high - space.low) / 2, posinf=1.0)
        noisy = actions + reach * self.strengths[agents] * self.values[agents]
        return np.asarray(noisy.clip(space.low, space.high))


class TubDataset(Dataset):
    """Holds the camera frames of a real car, and what its driver did."""

    def __init__(self, config: Config, policy: NetworkPolicy) -> None:
        view, spare = policy.view, {HISTORY} if config.algorithm == "ppo" else set()
        if view is None or set(policy.observation_space) - spare != {"camera"}:
            raise InputError(
                f"A tub has camera frames alone, but this setup observes "
                f"{sorted(policy.observation_space)}. The presets donkey and imitate suit one."
            )

        def prepare(image: Image.Image) -> Pixels:
            whole = image.resize((view.frame_width, view.frame_height), Image.Resampling.BOX)
            return shrink_frames(torch.from_numpy(np.array(whole))[None], view)[0].numpy()

        self.recording = tubs = read_tubs(config.imitate.data, prepare)
        logger.log(logging.WARNING if tubs.left_out else logging.INFO, "%s", tubs.summary())
        self.distribution = policy.network.distribution
        self.mirrors = "mirrored" in config.training.variants
        self.parts = split_records(tubs.drives, config.imitate.test_share)
        self.trained_on = frozenset([sign_records(tubs.digests[: self.parts[2].start])])
        digest = hashlib.sha256()
        for values in (tubs.frames, tubs.controls, tubs.drives):
            digest.update(np.ascontiguousarray(values).data)
        self.source = digest.hexdigest()

    def collect(self, round_number: int, student: ActorCritic | None) -> tuple[Examples, Examples]:
        frames, controls, rows = self.recording.frames, self.recording.controls, self.parts[0]
        training, validation = (self._to_examples(frames[x], controls[x]) for x in self.parts[:2])
        if self.mirrors:
            mirrored = self._to_examples(frames[rows, :, ::-1].copy(), controls[rows] * (-1, 1))
            training = Examples.concatenate([training, mirrored])
        return training, validation

    def _to_examples(self, frames: Pixels, controls: Floats) -> Examples:
        targets = torch.from_numpy(self.distribution.from_action(controls))
        known = torch.ones(len(targets), 1, dtype=torch.bool)
        return Examples({"camera": torch.from_numpy(frames)}, targets, known)

    def augment(self, batch: Examples, rng: np.random.Generator) -> Examples:
        frames = batch.obs["camera"]
        gains = 1 + rng.uniform(-_BRIGHTNESS, _BRIGHTNESS, (len(frames), 1, 1, 1))
        lit = frames * torch.from_numpy(gains.astype(np.float32)).to(frames.device)
        return replace(batch, obs={"camera": lit.clamp(0, 255).to(torch.uint8)})

    def test(self, policy: Policy, evaluate: Evaluate) -> dict[str, Any]:
        """Give the policy's mean errors, beside those of giving the earlier records' mean."""
        tubs, rows = self.recording, self.parts[2]
        driven = tubs.controls[rows]
        found: dict[str, Any] = {"records": len(tubs.frames), "left_out": dict(tubs.left_out)}
        found["test_records"] = len(driven)
        if not len(driven):
            return found
        errors = {
            "policy": policy.act({"camera": tubs.frames[rows]}) - driven,
            "mean": tubs.controls[: rows.start].mean(axis=0) - driven,
        }
        logger.info("%s Open-loop errors on the last %d:", tubs.summary(), len(driven))
        for index, control in enumerate(("steering", "throttle")):
            for name, power in ((f"{control}_mae", 1), (f"{control}_mse", 2)):
                means = {k: float(np.mean(abs(x[:, index]) ** power)) for k, x in errors.items()}
                found[name] = means
                logger.info("  %s: %.4f, against %.4f for the mean", name, *means.values())
        return found
