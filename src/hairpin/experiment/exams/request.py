"""What a user asks of an evaluation, and the config that this gives a policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from hairpin.envs.address import is_address
from hairpin.errors import InputError
from hairpin.evaluation.suites import Suite
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.reading import load_config, overridden
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import untrusted_code
from hairpin.settings import Tree, nested, overlaid
from hairpin.team import ALONE, Team

FLAG_KEYS = {
    "maps": "maps.test",
    "routes": "maps.routes",
    "episodes": "evaluation.episodes",
    "env": "env.id",
    "convention": "convention",
    "device": "device",
    "conditioning": "sim.traffic.conditioning",
}


@dataclass(frozen=True)
class Request:
    suite: Suite
    seed: int
    setup: str | Path | None
    changes: Tree
    """To the setup: the suite's, and over them the caller's."""
    trust_code: bool
    team: Team = ALONE
    """Those who share the episodes."""

    @classmethod
    def of(
        cls,
        suite: Suite,
        *,
        seed: int = 0,
        setup: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
        trust_code: bool = False,
        **flags: Any,
    ) -> Self:
        """`flags` are short names of config keys, such as `episodes`. They win over `overrides`."""
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed should be a whole number from 0, not {seed!r}.")
        changes = suite.config
        own = {"maps": suite.maps or None, "episodes": suite.episodes}
        for layer in (_flag_keys(own), overrides or {}, _flag_keys(flags)):
            changes = overlaid(changes, nested(layer))
        return cls(suite, int(seed), setup, changes, trust_code)

    def value_of(self, key: str) -> Any:
        """What the suite or the caller sets a dotted key to. None if they leave it alone."""
        value: Any = self.changes
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def config_for(self, policy: Policy) -> Config:
        if self.setup is not None or policy.setup is None:
            return load_config(self.setup or self.suite.setup or policy.preset, self.changes)
        # How the policy was trained has no bearing on what this machine has.
        unrelated: dict[str, Any] = {"threads": None, "workers": 1, "device": "cpu"}
        unrelated |= {"maps.train": (), "maps.validation": ()}
        stored = overridden(policy.setup, unrelated)
        self._check_task(policy.name, str(stored.env.id) if stored.is_gym else stored.sim.task)
        named = self.value_of("env.id")
        # A checkpoint is not to choose which host is contacted.
        if (named or stored.is_remote) and named != stored.env.id:
            stored = stored.model_copy(update={"env": type(stored.env)()})
        if is_address(named):
            stored = overridden(stored, {"maps.test": ()})
        config = overridden(stored, self.changes)
        is_trusted = self.trust_code or (named and config.is_gym)  # the caller named that code
        for reference in config.imported_code:
            if reference in stored.imported_code and not is_trusted:
                raise untrusted_code(policy.name, reference)
        return config

    def _check_task(self, policy: str, learnt: str) -> None:
        sim = self.suite.config.get("sim")
        if isinstance(sim, dict) and (task := sim.get("task", learnt)) != learnt:
            suite = self.suite.name
            raise InputError(f"The suite {suite} is for {task}, but {policy} learnt {learnt}.")


def _flag_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {FLAG_KEYS[name]: value for name, value in flags.items() if value is not None}
