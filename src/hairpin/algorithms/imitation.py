"""Behaviour cloning with early stopping, and DAgger's rounds on top of it.

Ross, Gordon and Bagnell, "A Reduction of Imitation Learning and Structured Prediction to No-Regret
Online Learning", 2011.
"""

import copy
import logging
import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hairpin.algorithms.adam import Adam
from hairpin.algorithms.base import (
    ChangedDataError,
    Evaluate,
    Learner,
    RunContext,
    Tensors,
    add_prefix,
    clip_gradient,
    load_weights,
    make_policy,
    pool_means,
    save_weights,
    strip_prefix,
)
from hairpin.algorithms.demonstrations import Dataset, Examples, TeacherDataset, TubDataset
from hairpin.config.algorithms import ImitationSettings
from hairpin.errors import InputError
from hairpin.integrations.sb3.policy import convention_of
from hairpin.loading.policies import load_policy
from hairpin.policy.devices import torch_threads
from hairpin.policy.distributions import Categorical
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import WaypointNetwork, best_controls
from hairpin.runs.folder import RunFolder
from hairpin.sim.seeds import derive_seed

logger = logging.getLogger("hairpin")

_MOST_BATCHES = 200  # between validations, where a pass over the examples takes more
_VALIDATION_BATCH = 2048
_SAVED = ("steps", "iterations", "stale", "best", "fingerprint")


def compute_losses(
    network: ActorCritic, batch: Examples, has_outliers: bool = False
) -> dict[str, tuple[Tensor, Tensor]]:
    """Give the `loss`, and metrics to log, each as a sum and a count."""
    known = batch.known
    if isinstance(network, WaypointNetwork):
        errors = network.plan(batch.obs).waypoints - batch.targets
        # In units of their spread, or far waypoints would drown the near ones, which steer.
        losses = ((errors / network.spread).square() + 1e-3).sqrt().mean(2)
        metres, whole = errors.detach().norm(dim=2), known.all(1)
        return {
            "loss": (losses[known].sum(), known.sum()),
            "open_loop_ade": (metres[whole].mean(1).sum(), whole.sum()),
            "open_loop_fde": (metres[whole, -1].sum(), whole.sum()),
        }
    distribution, output = network.distribution, network.heads(network.features(batch.obs))[0]
    if isinstance(distribution, Categorical):
        return {"loss": (-distribution.log_prob(output, batch.targets).sum(), known.sum())}
    errors = best_controls(distribution, output) - batch.targets
    losses = (errors.square() + 1e-4).sqrt() if has_outliers else errors.square()
    return {"loss": (losses.mean(1).sum(), known.sum())}


class Imitation(Learner):
    """`network` is only ever given the weights that have validated best in the present round.

    What is validated is a running `average` of the `online` weights that the optimiser moves. It
    settles as a falling learning rate would, without having to know when the round will end.
    """

    def __init__(
        self,
        dataset: Dataset,
        network: ActorCritic,
        settings: ImitationSettings,
        seed: int,
        threads: int,
    ) -> None:
        self.dataset, self.network, self.settings = dataset, network, settings
        self.rng, self.threads = np.random.default_rng(seed), threads
        self.training, self.validation = dataset.collect(0, None)
        self.fingerprint = zlib.crc32(self.training.targets.numpy().tobytes())
        with torch_threads(1):
            network.update_statistics(self._sample(min(len(self.training), 2**15)).obs)
        self.online, self.average = copy.deepcopy(network).train(), copy.deepcopy(network).eval()
        rate, decay = settings.learning_rate, settings.weight_decay
        self.optimiser = Adam(self.online.parameters(), rate, weight_decay=decay)
        # The weights that drove each round, from which a resumed run collects its examples again.
        self.students: list[Tensors] = []
        self.best: float | None = None  # the round's lowest validation loss
        self.stale = 0  # validations since then

    @property
    def is_done(self) -> bool:
        return self.stale >= self.settings.patience and len(self.students) >= self.dataset.rounds

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        """Learn up to the next validation. A round ends early, or with its share of the run."""
        done, rounds = len(self.students), self.dataset.rounds
        is_over = self.stale >= self.settings.patience or progress >= (done + 1) / (rounds + 1)
        if is_over and done < rounds:
            self._begin_round(copy.deepcopy(self.network.state_dict()))
            self.best, self.stale = None, 0
        with torch_threads(self.threads):
            loss, validation = self._train_epoch(most_steps), self._validate()
        self.iterations += 1
        self.stale += 1
        if self.best is None or validation["loss"] < self.best:
            self.best, self.stale = validation["loss"], 0
            self.network.load_state_dict(self.average.state_dict())
        metrics = {"loss": loss, "examples": len(self.training), "round": len(self.students)}
        return add_prefix("train/", metrics) | add_prefix("validation/", validation)

    def _begin_round(self, weights: Tensors) -> None:
        self.students.append(weights)
        student = copy.deepcopy(self.network).eval()
        student.load_state_dict(weights)
        training, validation = self.dataset.collect(len(self.students), student)
        self.training = Examples.concatenate([self.training, training])
        self.validation = Examples.concatenate([self.validation, validation])

    def _sample(self, size: int) -> Examples:
        rows = torch.from_numpy(self.rng.integers(len(self.training), size=size))
        return self.dataset.augment(self.training.take(rows, self.network.device), self.rng)

    def _train_epoch(self, most_steps: int | None) -> float:
        size, losses = self.settings.minibatch, []
        batches = min(math.ceil(len(self.training) / size), _MOST_BATCHES)
        pairs = list(zip(self.average.parameters(), self.online.parameters(), strict=True))
        for _ in range(min(batches, math.ceil(most_steps / size)) if most_steps else batches):
            batch = self._sample(size)
            total, count = compute_losses(self.online, batch, self.dataset.has_outliers)["loss"]
            loss = total / count
            self.optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            clip_gradient(self.optimiser, loss, 1.0)
            self.optimiser.step()
            self.steps += size
            with torch.no_grad():
                for average, online in pairs:
                    average.lerp_(online, max(0.5 / batches, size / self.steps))
            losses.append(loss.item())
        for ours, theirs in zip(self.average.buffers(), self.online.buffers(), strict=True):
            ours.copy_(theirs)
        return float(np.mean(losses))

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        parts = torch.split(torch.arange(len(self.validation)), _VALIDATION_BATCH)
        batches = (self.validation.take(rows, self.network.device) for rows in parts)
        has_outliers = self.dataset.has_outliers
        return pool_means(compute_losses(self.average, batch, has_outliers) for batch in batches)

    def final_metrics(self, run: RunFolder, evaluate: Evaluate) -> dict[str, Any]:
        return self.dataset.test(load_policy(run.path, trust_code=True), evaluate)

    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        tensors = save_weights(self.online, self.optimiser) | {"torch_rng": torch.get_rng_state()}
        tensors |= add_prefix("average/", self.average.state_dict())
        tensors |= add_prefix("best/", self.network.state_dict())
        for index, weights in enumerate(self.students):
            tensors |= add_prefix(f"student/{index}/", weights)
        state = {name: getattr(self, name) for name in _SAVED} | {"source": self.dataset.source}
        return state | {"rounds": len(self.students), "rng": self.rng.bit_generator.state}, tensors

    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None:
        # A state of format 1 has no source, and only the fingerprint of its targets to go by.
        source, is_recorded = self.dataset.source, self.dataset.is_recorded
        targets_differ = state["fingerprint"] != self.fingerprint
        if state.get("source", source) != source or (targets_differ and is_recorded):
            subject = "data" if is_recorded else "teacher"
            raise ChangedDataError(f"The {subject} has changed since the run began.")
        if targets_differ:
            logger.warning("The teacher drives otherwise than it did, so the examples differ.")
        for index in range(state["rounds"]):
            self._begin_round(strip_prefix(f"student/{index}/", tensors))
        load_weights(self.online, self.optimiser, tensors)
        self.average.load_state_dict(strip_prefix("average/", tensors))
        self.network.load_state_dict(strip_prefix("best/", tensors))
        for name in _SAVED:
            setattr(self, name, state[name])
        if "source" not in state and self.dataset.has_outliers:  # Format 1 squared their errors.
            self.best = self.best if isinstance(self.network, WaypointNetwork) else None
        self.rng.bit_generator.state = state["rng"]
        torch.set_rng_state(tensors["torch_rng"])


def build(context: RunContext) -> tuple[NetworkPolicy, Imitation]:
    config, settings = context.config, context.config.imitate
    if config.network.lstm or config.network.delta:
        raise InputError("Imitation trains neither an LSTM nor a residual.")
    if settings.data and settings.teacher != ImitationSettings().teacher:
        raise InputError("Learn either from --data or from imitate.teacher, and not from both.")
    policy = make_policy(context, context.validation_env)
    dataset: Dataset
    if settings.data:
        dataset = TubDataset(config, policy)
        policy.trained_on = dataset.trained_on
    else:  # whether the teacher's code is trusted was settled when the run began
        teacher = load_policy(settings.teacher, trust_code=True, convention=convention_of(config))
        policy.trained_on = teacher.trained_on
        dataset = TeacherDataset(config, context.split, teacher, policy.network)
    seed = derive_seed(config.seed, "learner")
    return policy, Imitation(dataset, policy.network, settings, seed, config.threads or 1)
