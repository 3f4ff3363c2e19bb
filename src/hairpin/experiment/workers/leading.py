"""Keeping a team's learners in step, so that the training loop need only know of one."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from hairpin.errors import InputError
from hairpin.experiment.algorithms import SHAREABLE, algorithm_of, materials_for, split_for
from hairpin.experiment.setups.config import Config
from hairpin.experiment.training.allocator import keep_freed_memory
from hairpin.experiment.training.interrupts import deferred_interrupts
from hairpin.experiment.training.trainer import TrainingResult
from hairpin.experiment.workers.likeness import require_alike
from hairpin.learning.learner import Learner
from hairpin.maps.sets import Split
from hairpin.policy.checkpoint import weights_sha256
from hairpin.policy.devices import find_device
from hairpin.policy.tensor_file import pack_tensors, unpack_tensors
from hairpin.settings import validated
from hairpin.team import Team

logger = logging.getLogger("hairpin")


class Leader:
    """A learner that has the other members' learners do whatever it is asked to."""

    def __init__(self, learner: Learner, network: nn.Module, team: Team) -> None:
        self.learner, self.network, self.team = learner, network, team
        self.has_drifted = False
        team.from_leader(pack_tensors({}, network.state_dict()))

    @property
    def steps(self) -> int:
        return self.learner.steps

    @property
    def iterations(self) -> int:
        return self.learner.iterations

    @property
    def is_done(self) -> bool:
        return self.learner.is_done

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        self.team.announce(["iterate", progress, most_steps])
        return self.learner.iterate(progress, most_steps)

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Members whose weights have drifted from the leader's go on from this state."""
        self.team.announce(["save"])
        are_alike = len(set(self.team.pool(weights_sha256(self.network)))) == 1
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
        self.team.announce(["load"])
        self.team.from_leader(pack_tensors(state, tensors))
        self.learner.load_state(state, tensors)

    def dismiss(self, outcome: dict[str, Any]) -> None:
        self.team.announce(["stop", outcome])


def check_shareable(config: Config, workers: int) -> None:
    if workers == 1:
        return
    if config.algorithm not in SHAREABLE:
        raise InputError(f"{config.algorithm} learns in one process. Only PPO has several workers.")
    if config.is_remote:
        raise InputError("Workers cannot share a remote simulator.")
    if config.ppo.worlds < workers:
        raise InputError(f"ppo.worlds is {config.ppo.worlds}, too few for {workers} workers.")


def brief(team: Team, config: Config, split: Split) -> None:
    """Tell the other members what to train."""
    if team.size > 1:
        team.announce(config.model_dump(mode="json"))
        _require_alike(team, config, split)


def help_train(team: Team) -> TrainingResult:
    """All that a member other than the leader does. It writes nothing."""
    config = validated(Config, team.announce())
    split = split_for(config)
    _require_alike(team, config, split)
    with ExitStack() as stack:
        materials = materials_for(config, split, None, stack, team)
        policy, learner = algorithm_of(config).assemble(materials)
        keep_freed_memory()
        outcome = _follow(learner, policy.network, team)
    own: dict[str, Any] = {
        "run": Path(outcome["run"]),
        "weights_sha256": weights_sha256(policy.network),
    }
    return TrainingResult(**outcome | own)


def _require_alike(team: Team, config: Config, split: Split) -> None:
    """A GPU has larger minibatches, and so would ask for fewer exchanges than a processor."""
    require_alike(team, split.training, kind_of_device=find_device(config.device).type)


def _follow(learner: Learner, network: nn.Module, team: Team) -> dict[str, Any]:
    """Do as a `Leader` says until dismissed, and give the outcome that it announces."""
    network.load_state_dict(unpack_tensors(team.from_leader(b""))[1])
    with deferred_interrupts():  # the leader hears them too, and needs everyone in order to save
        while True:
            match team.announce():
                case ["iterate", progress, most_steps]:
                    learner.iterate(progress, most_steps)
                case ["save"]:
                    team.pool(weights_sha256(network))
                    learner.save_state()
                case ["load"]:
                    learner.load_state(*unpack_tensors(team.from_leader(b"")))
                case ["stop", outcome]:
                    return dict(outcome)
