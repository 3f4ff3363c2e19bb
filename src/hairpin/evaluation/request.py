"""What a user asks of an evaluation, and the config that this gives a policy."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from hairpin.config.base import Tree, all_fields, nested, overlay, value_at
from hairpin.config.env import is_address
from hairpin.config.loading import apply_overrides, load_config
from hairpin.config.paths import anchor_paths
from hairpin.config.schema import Config
from hairpin.config.suites import Suite, load_suite, suite_names
from hairpin.config.trust import named_code, untrusted_code
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.errors import InputError
from hairpin.evaluation.metrics import check_metric
from hairpin.evaluation.verdict import parse_rules
from hairpin.policy.base import Policy
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.search.policy import SearchPolicy, with_search
from hairpin.sharing import without_secrets

FLAG_KEYS = {
    "maps": "maps.test",
    "routes": "maps.routes",
    "episodes": "evaluation.episodes",
    "env": "env.id",
    "convention": "convention",
    "device": "device",
    "conditioning": "sim.traffic.conditioning",
}
_GENERATOR_KEYS = ("maps.generator", "maps.generated_test", "maps.cones")


@dataclass(frozen=True)
class Request:
    suite: Suite
    seed: int
    setup: str | Path | None
    changes: Tree
    """To the setup: the suite's, and over them the caller's."""
    trust_code: bool
    group: ProcessGroup = SINGLE_PROCESS
    """Those who share the episodes."""
    typed: Tree = field(default_factory=dict)
    """The caller's own part of `changes`."""

    @classmethod
    def of(
        cls,
        suite: Suite | str | Path,
        *,
        require: str | Iterable[str] = (),
        seed: int = 0,
        setup: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
        trust_code: bool = False,
        **flags: Any,
    ) -> Self:
        """`flags` are short names of config keys, such as `episodes`. They win over `overrides`."""
        suite = _checked_suite(suite, require)
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed should be a whole number from 0, not {seed!r}.")
        own = {"maps": suite.maps or None, "episodes": suite.episodes}
        typed = overlay(nested(overrides or {}), nested(_flag_keys(flags)))
        changes = overlay(overlay(suite.config, nested(_flag_keys(own))), typed)
        return cls(suite, int(seed), setup, changes, trust_code, typed=typed)

    def value_of(self, key: str) -> Any:
        """What the suite or the caller sets a dotted key to. None if they leave it alone."""
        return value_at(self.changes, key)

    def has_typed(self, key: str) -> bool:
        return value_at(self.typed, key) is not None

    @property
    def limits_episodes(self) -> bool:
        """Whether their number is given, and so may be less than that of the maps."""
        return self.has_typed("evaluation.episodes") or self.suite.episodes is not None

    def config_for(self, policy: Policy) -> Config:
        if self.setup is not None or policy.setup is None:
            setup = self.setup or self.suite.setup or policy.preset
            config = load_config(setup, self.changes, trust_code=self.trust_code)
        else:
            config = apply_overrides(self._stored(policy), self.changes)
        self._check_trust(policy, config)
        for term in rescaled_terms(policy, config):
            if self.value_of(key := f"sim.traffic.rewards.{term}") is not None:
                raise InputError(
                    f"{policy.name} would misread another range of {key} than the one it learnt. "
                    f"Pin a value with --sim.traffic.conditionings.mine.{term} VALUE "
                    "--conditioning mine."
                )
        return config

    def _stored(self, policy: Policy) -> Config:
        """The policy's setup, less what has no bearing on this machine or on this request."""
        assert policy.setup is not None
        stored = apply_overrides(policy.setup, {"threads": None, "workers": 1, "device": "cpu"})
        self._check_task(policy.name, str(stored.env.id) if stored.is_gym else stored.sim.task)
        named = self.value_of("env.id")
        changes: dict[str, Any] = {"remote.take_over": False}
        if named or not policy.held_out or self._wants_other_maps(stored):
            changes |= {"maps.train": (), "maps.validation": ()}
        if is_address(named):
            changes |= {"maps.test": ()}
        # Without one, some cars of a conditioned policy would be told to ignore the rules.
        style = stored.sim.traffic.conditioning or stored.validation.conditioning
        # A checkpoint is not to choose which host is contacted.
        if (named or stored.is_remote) and named != stored.env.id:
            stored = stored.model_copy(update={"env": type(stored.env)()})
            changes |= {"remote.road_width": None}
        return apply_overrides(stored, {**changes, "sim.traffic.conditioning": style})

    def _wants_other_maps(self, stored: Config) -> bool:
        is_other_kind = self.value_of("maps.generator") not in (None, stored.maps.generator)
        is_named = self.value_of("maps.test") is not None
        return is_named or is_other_kind or any(map(self.has_typed, _GENERATOR_KEYS))

    def _check_trust(self, policy: Policy, config: Config) -> None:
        """Only code that the caller names, in a flag or in a setup, needs no `trust_code`."""
        typed = _code_in(self.typed)
        for reference in () if self.trust_code else config.imported_code:
            is_suites = reference in _code_in(self.suite.config)
            if reference in typed or (self.setup is not None and not is_suites):
                continue
            owner = f"The suite {self.suite.name}" if is_suites or not policy.setup else policy.name
            raise untrusted_code(owner, reference)

    def _check_task(self, policy: str, learnt: str) -> None:
        sim = self.suite.config.get("sim")
        if isinstance(sim, dict) and (task := sim.get("task", learnt)) != learnt:
            suite = self.suite.name
            raise InputError(f"The suite {suite} is for {task}, but {policy} learnt {learnt}.")


def rescaled_terms(policy: Policy, config: Config) -> list[str]:
    """List the reward terms that the policy would observe otherwise than it learnt to."""
    if policy.setup is None or config.is_gym or config.sim.task != "traffic":
        return []
    learnt, used = (
        apply_overrides(policy.setup, {}).sim.traffic.rewards,
        dict(config.sim.traffic.rewards),
    )
    pairs = {name: (own, used[name]) for name, own in learnt if own != used[name]}
    return [name for name, ranges in pairs.items() if any(low < high for low, high in ranges)]


def _code_in(changes: Tree) -> set[str]:
    return set(named_code(anchor_paths(changes, Path())))


def _flag_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {FLAG_KEYS[name]: value for name, value in flags.items() if value is not None}


def requested_search(request: Request, policy: Policy, simulations: int | None) -> Policy:
    asked = request.value_of("search") or {}
    if request.suite.engine != "episodes":
        if asked.get("simulations") if simulations is None else simulations:
            raise InputError(f"The suite {request.suite.name} does not allow search.")
        return policy
    if request.setup and isinstance(policy, NetworkPolicy):
        asked = request.config_for(policy).search.model_dump(exclude_unset=True)
    return with_search(
        policy, **asked | ({} if simulations is None else {"simulations": simulations})
    )


def _checked_suite(source: Suite | str | Path, require: str | Iterable[str]) -> Suite:
    suite = source if isinstance(source, Suite) else load_suite(source)
    try:
        for name in suite.metrics:
            check_metric(name)
        for rules in (suite.require, *suite.thresholds):
            parse_rules(rules)
    except InputError as error:
        raise InputError(f"{suite.name if source is suite else source}: {error}") from error
    return suite.model_copy(update={"require": (*suite.require, *map(str, parse_rules(require)))})


_SECTIONS = ("convention", "maps.", "env.", "remote.", "sim.", "search.", "evaluation.", "wosac.")
# These say how many episodes are run, or how, and leave each one as it is.
_NEUTRAL = {
    *(f"evaluation.{name}" for name in ("episodes", "training_episodes", "worlds")),
    *(f"maps.{name}" for name in ("validation", "test_share", "max_megabytes", "generated")),
    *(f"maps.generated_{purpose}" for purpose in ("validation", "test")),
    *(f"remote.{name}" for name in ("timeout_seconds", "reconnections", "take_over")),
    "remote.traffic_manager_port",
}
_KEYS = [key for key, _ in all_fields(Config) if key.startswith(_SECTIONS) and key not in _NEUTRAL]


def find_overrides(request: Request, driver: Policy, config: Config) -> dict[str, Any]:
    """Find the settings that differ from those of a built-in suite's test of the policy."""
    suite = request.suite
    usual = _built_in(suite)
    found: dict[str, Any] = {} if usual else {"suite": suite.name}
    if request.setup:
        found["setup"] = str(request.setup)
    used = config.model_dump(mode="json")
    if isinstance(driver, SearchPolicy):
        used["search"]["simulations"] = driver.settings.simulations
    if driver.setup is None:
        changes = request.typed if usual else request.changes
        keys = set(keys_in(changes)) | (
            {"search.simulations"} if config.search.simulations else set()
        )
    else:
        own = _own_settings(usual or load_suite("unseen"), driver, config)
        keys = {key for key in _KEYS if value_at(used, key) != value_at(own, key)}
        if config.maps.test or config.env.id or request.has_typed("maps.train"):
            keys.discard("maps.train")  # they are not driven, or have only moved
    found |= {key: value_at(used, key) for key in _KEYS if key in keys}
    return dict(without_secrets(found))


def keys_in(changes: Tree) -> Iterator[str]:
    """List the dotted keys of the settings that a tree gives."""
    for key, _ in all_fields(Config):
        section, _, name = key.rpartition(".")
        if name in ((value_at(changes, section) if section else changes) or ()):
            yield key
    if value_at(changes, "sim.frame_skip"):
        yield "sim.action_repeat"


def _built_in(suite: Suite) -> Suite | None:
    """A user's file may have the name of one."""
    if suite.name not in suite_names():
        return None
    usual = load_suite(suite.name)
    free = {"require": usual.require, "metrics": usual.metrics}
    return usual if suite.model_copy(update=free) == usual else None


def _own_settings(suite: Suite, policy: Policy, used: Config) -> Tree:
    """A remote simulator has to be named, even where it is the policy's own."""
    is_own = used.is_remote and value_at(policy.setup or {}, "env.id") == used.env.id
    request = Request.of(suite, env=used.env.id if is_own else None, trust_code=True)
    return request.config_for(policy).model_dump(mode="json")
