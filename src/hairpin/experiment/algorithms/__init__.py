"""One module for each value of the setting `algorithm`, which sets up its policy and learner."""

import importlib
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol, cast

from hairpin.envs.contract import Environment
from hairpin.experiment.config import Config
from hairpin.learning.learner import Learner
from hairpin.maps.sets import Split
from hairpin.policy.neural import NetworkPolicy


@dataclass(frozen=True)
class Materials:
    config: Config
    split: Split
    validation_env: Environment
    source: NetworkPolicy | None
    """What `--from` names. A resumed run has none, since its saved state holds the weights."""
    stack: ExitStack
    """Closes what is entered in it when the run ends."""


class Algorithm(Protocol):
    def assemble(self, materials: Materials) -> tuple[NetworkPolicy, Learner]:
        """At step 0. The learner changes the policy's network in place."""


def algorithm_of(config: Config) -> Algorithm:
    return cast(Algorithm, importlib.import_module(f"{__name__}.{config.algorithm}"))
