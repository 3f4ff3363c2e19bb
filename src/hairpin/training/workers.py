"""Keeping the ranks' learners in step, so that the training loop need only know of one."""

import logging
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from hairpin.algorithms import ALGORITHMS, DISTRIBUTED
from hairpin.algorithms.base import Evaluate, Learner, make_context
from hairpin.algorithms.memory import keep_freed_memory
from hairpin.algorithms.stages import has_teacher
from hairpin.config.base import validate
from hairpin.config.schema import Config
from hairpin.distributed.group import ProcessGroup
from hairpin.distributed.launch import join_group
from hairpin.errors import InputError
from hairpin.evaluation.ranks import check_ranks_agree
from hairpin.garbage import freeze_objects
from hairpin.maps.sets import Split
from hairpin.policy.devices import find_device
from hairpin.policy.network import weights_sha256
from hairpin.runs.folder import RunFolder
from hairpin.runs.tensor_file import pack_tensors, unpack_tensors
from hairpin.training.interrupts import deferred_interrupts
from hairpin.training.trainer import TrainingResult

logger = logging.getLogger("hairpin")


class DistributedLearner(Learner):
    """This is rank 0's learner, which has the other ranks do whatever it is asked to."""

    def __init__(self, learner: Learner, network: nn.Module, group: ProcessGroup) -> None:
        self.learner, self.network, self.group = learner, network, group
        self.has_drifted, self.stage = False, learner.stage
        group.broadcast_bytes(pack_tensors({}, network.state_dict()))

    @property
    def is_done(self) -> bool:
        return self.learner.is_done

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        self.group.broadcast(["iterate", progress, most_steps])
        metrics = self.learner.iterate(progress, most_steps)
        self._copy_progress()
        return metrics

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Save the state, and load it on all ranks if their weights have drifted apart."""
        self.group.broadcast(["save"])
        are_alike = len(set(self.group.all_gather(weights_sha256(self.network)))) == 1
        saved = self.learner.save_state()
        if not are_alike:
            if not self.has_drifted:
                logger.warning(
                    "The workers' weights have drifted apart, as they can on unlike processors. "
                    "They will take worker 0's whenever state is saved."
                )
            self.has_drifted, saved = True, unpack_tensors(pack_tensors(*saved))
            self.load_state(*saved)
        return saved

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self.group.broadcast(["load"])
        self.group.broadcast_bytes(pack_tensors(state, tensors))
        self.learner.load_state(state, tensors)
        self._copy_progress()

    def _copy_progress(self) -> None:
        self.steps, self.iterations = self.learner.steps, self.learner.iterations
        self.stage = self.learner.stage

    def final_metrics(self, run: RunFolder, evaluate: Evaluate) -> dict[str, Any]:
        return self.learner.final_metrics(run, evaluate)

    def stop(self, result: TrainingResult) -> None:
        self.group.broadcast(["stop", asdict(result) | {"run": str(result.run)}])


def check_distributable(config: Config, workers: int) -> None:
    if workers == 1:
        return
    if config.algorithm not in DISTRIBUTED:
        raise InputError(f"{config.algorithm} learns in one process. Only PPO has several workers.")
    if config.env.capabilities.is_exclusive:
        raise InputError("Workers cannot share a remote simulator.")
    if config.ppo.worlds < workers:
        raise InputError(f"ppo.worlds is {config.ppo.worlds}, too few for {workers} workers.")
    if config.algorithm == "ppo" and has_teacher(config) and config.teacher.worlds < workers:
        worlds = config.teacher.worlds
        raise InputError(f"teacher.worlds is {worlds}, too few for {workers} workers.")


def broadcast_config(group: ProcessGroup, config: Config, split: Split) -> None:
    """Tell the other ranks what to train."""
    if group.size > 1:
        group.broadcast(config.model_dump(mode="json"))
        _check_ranks_agree(group, config, split)


def follow_rank_zero() -> TrainingResult:
    """Train as a rank above 0, which writes nothing."""
    with join_group(1, {}) as group, ExitStack() as stack:
        config = validate(Config, group.broadcast())
        context = make_context(config, None, stack, group)
        _check_ranks_agree(group, config, context.split)
        policy, learner = ALGORITHMS[config.algorithm](context)
        keep_freed_memory()
        freeze_objects()  # or every rank would wait while this one searches them
        result = _serve(learner, policy.network, group)
    result |= {"run": Path(result["run"]), "weights_sha256": weights_sha256(policy.network)}
    return TrainingResult(**result)


def _check_ranks_agree(group: ProcessGroup, config: Config, split: Split) -> None:
    """A GPU has larger minibatches, and so would ask for fewer exchanges than a processor."""
    check_ranks_agree(group, split.training, kind_of_device=find_device(config.device).type)


def _serve(learner: Learner, network: nn.Module, group: ProcessGroup) -> dict[str, Any]:
    """Do as rank 0 says until it stops, and return the result that it announces."""
    network.load_state_dict(unpack_tensors(group.broadcast_bytes(b""))[1])
    with deferred_interrupts():  # rank 0 hears them too, and needs everyone in order to save
        while True:
            match group.broadcast():
                case ["iterate", progress, most_steps]:
                    learner.iterate(progress, most_steps)
                case ["save"]:
                    group.all_gather(weights_sha256(network))
                    learner.save_state()
                case ["load"]:
                    learner.load_state(*unpack_tensors(group.broadcast_bytes(b"")))
                case ["stop", result]:
                    return dict(result)
