"""What a user asks of an evaluation, and the config that this gives each policy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from hairpin.config.base import Tree, all_fields, nest, overlay, value_at
from hairpin.config.env import EnvSettings, is_address
from hairpin.config.loading import apply_overrides, load_config
from hairpin.config.paths import anchor_paths
from hairpin.config.schema import Config
from hairpin.config.sim.traffic import TrafficSettings
from hairpin.config.suites import Suite, load_suite, suite_names
from hairpin.config.trust import named_code, untrusted_code
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.errors import InputError, prefix_errors
from hairpin.evaluation.episode import custom_observers
from hairpin.evaluation.metrics import check_custom_name, check_metric
from hairpin.evaluation.verdict import check_groups, parse_rules
from hairpin.loading.policies import traffic_observed_by
from hairpin.policy.base import Policy
from hairpin.sharing import without_secrets
from hairpin.sim.traffic.conditioning import Conditioning

FLAG_KEYS = {
    "maps": "maps.test",
    "routes": "maps.routes",
    "data": "evaluation.data",
    "episodes": "evaluation.episodes",
    "env": "env.id",
    "convention": "convention",
    "device": "device",
    "conditioning": "sim.traffic.conditioning",
}
GENERATOR_KEYS = ("maps.generator", "maps.generated_test", "maps.cones")
_KEYS = [key for key, _ in all_fields(Config)]
_WORLD_KEYS = ["maps.test", *(key for key in _KEYS if key.startswith(("sim.", "env.")))]
_TESTED = ("convention", "maps.", "env.", "remote.", "sim.", "search.", "evaluation.", "wosac.")
# These say how many episodes are run, or how, and leave each one as it is.
_NEUTRAL_KEYS = {
    *(f"evaluation.{name}" for name in ("episodes", "training_episodes", "worlds")),
    *(f"maps.{name}" for name in ("validation", "test_share", "max_megabytes", "generated")),
    *(f"maps.generated_{purpose}" for purpose in ("validation", "test")),
    *(f"remote.{name}" for name in ("timeout_seconds", "reconnections", "take_over")),
    "remote.traffic_manager_port",
}


@dataclass(frozen=True)
class Request:
    suite: Suite
    seed: int
    setup: str | Path | None
    changes: Tree
    """These change the setup: the suite's settings, and over them the caller's."""
    typed: Tree
    """This is the caller's own part of `changes`."""
    trust_code: bool
    group: ProcessGroup = SINGLE_PROCESS

    @classmethod
    def of(
        cls,
        source: Suite | str | Path,
        *,
        require: str | Iterable[str] = (),
        among: str | Path | Sequence[str | Path] | None = None,
        seed: int = 0,
        setup: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
        trust_code: bool = False,
        **flags: Any,
    ) -> Self:
        """Check a suite and what is asked of it. `flags` are `FLAG_KEYS`, and beat `overrides`."""
        suite = source if isinstance(source, Suite) else load_suite(source)
        with prefix_errors(suite.name if source is suite else source):
            for name in (custom := suite.custom_metrics):
                check_custom_name(name)
            for name in suite.metrics:
                check_metric(name, custom)
            for rules in (suite.require, *suite.thresholds):
                parse_rules(rules, custom)
            if custom and suite.engine != "episodes":
                raise InputError("custom_metrics need a suite that drives episodes.")
        if custom and not trust_code:
            raise untrusted_code(f"The suite {suite.name}", next(iter(custom.values())).function)
        custom_observers(suite)  # so that a function that is missing is found before any work
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed should be a whole number from 0, not {seed!r}.")
        typed = overlay(nest(overrides or {}), _flags_as_tree(**flags))
        own = overlay(
            suite.config, _flags_as_tree(maps=suite.maps or None, episodes=suite.episodes)
        )
        required = (*suite.require, *map(str, parse_rules(require, custom)))
        others = map(str, [among] if isinstance(among, str | Path) else among or ())
        suite = suite.model_copy(update={"require": required, "among": (*suite.among, *others)})
        check_groups(parse_rules(required, custom), suite.rows)
        return cls(suite, int(seed), setup, overlay(own, typed), typed, trust_code)

    def value_of(self, key: str) -> Any:
        """Return what the suite or the caller sets a dotted key to, or None if neither does."""
        return value_at(self.changes, key)

    def has_typed(self, key: str) -> bool:
        return value_at(self.typed, key) is not None

    def config_for(self, policy: Policy) -> Config:
        """Resolve the config that the policy is evaluated in when it is alone."""
        if self.setup is not None or policy.setup is None:
            setup = self.setup or self.suite.setup or policy.preset
            config = load_config(setup, self.changes, trust_code=self.trust_code)
            observed = traffic_observed_by(policy, config).items()
            if kept := {key: x for key, x in observed if self.value_of(key) is None}:
                config = apply_overrides(config, kept)
        else:
            config = apply_overrides(self._stored_config(policy), self.changes)
        self._check_trust(policy, config)
        for term in _rescaled_terms(policy, config):
            if self.value_of(key := f"sim.traffic.rewards.{term}") is not None:
                raise InputError(
                    f"{policy.name} would misread another range of {key} than the one it learnt. "
                    f"Pin a value with --sim.traffic.conditionings.mine.{term} VALUE "
                    "--conditioning mine."
                )
        return config

    def config_within(self, world: Config, policy: Policy) -> Config:
        """Take all from `world`, but for the policy's own sensor, actions and reward ranges."""
        if policy.needs_log:
            # In a test against the humans, the log leaves neither at a goal nor at a contact.
            stays = {"at_goal": "continue", "on_collision": "ignore", "on_offroad": "ignore"}
            changes = {"discrete": None, **(stays if self.suite.logged else {})}
            own = {"traffic": world.sim.traffic.model_copy(update=changes)}
        elif policy.setup is None or not world.env.capabilities.has_maps:
            return world
        else:
            sim = self._own_config(policy).sim
            own = {k: x for k, x in sim if k in ("sensor", "action_repeat", sim.sensor)}
            controls = {"discrete": sim.traffic.discrete, "dynamics": sim.traffic.dynamics}
            own["traffic"] = _keep_reward_ranges(policy, world).model_copy(update=controls)
        return world.model_copy(update={"sim": world.sim.model_copy(update=own)})

    def differing_keys(self, policy: Policy, used: Config) -> list[str]:
        """List the settings of the world in which `used` is not what the policy has alone."""
        own = self._own_config(policy) if policy.setup else used
        return [key for key in _WORLD_KEYS if attrgetter(key)(own) != attrgetter(key)(used)]

    def _own_config(self, policy: Policy) -> Config:
        # This config is only read, so the code that it names need not be trusted.
        return replace(self, trust_code=True).config_for(policy)

    def _stored_config(self, policy: Policy) -> Config:
        """Return the policy's setup, less what has no bearing on this machine or this request."""
        assert policy.setup is not None
        stored = apply_overrides(policy.setup, {"threads": None, "workers": 1, "device": "cpu"})
        learnt, task = stored.task or stored.env.id, value_at(self.suite.config, "sim.task")
        if task not in (None, learnt):
            suite = self.suite.name
            raise InputError(f"The suite {suite} is for {task}, but {policy.name} learnt {learnt}.")
        named = self.value_of("env.id")
        # Without a style, some cars of a conditioned policy would be told to ignore the rules.
        style = stored.sim.traffic.conditioning or stored.validation.conditioning
        changes: dict[str, Any] = {"remote.take_over": False, "sim.traffic.conditioning": style}
        wants_other_maps = (
            self.value_of("maps.test") is not None
            or self.value_of("maps.generator") not in (None, stored.maps.generator)
            or any(map(self.has_typed, GENERATOR_KEYS))
        )
        if named or wants_other_maps or not policy.held_out:
            changes |= {"maps.train": (), "maps.validation": ()}
        if is_address(named):
            changes["maps.test"] = ()
        # A checkpoint is not to choose which host is contacted.
        if (named or is_address(stored.env.id)) and named != stored.env.id:
            stored = stored.model_copy(update={"env": EnvSettings()})
            changes["remote.road_width"] = None
        return apply_overrides(stored, changes)

    def _check_trust(self, policy: Policy, config: Config) -> None:
        """Refuse untrusted code, unless the caller named it in a flag or in a setup."""
        typed, suites = (
            named_code(anchor_paths(x, Path())) for x in (self.typed, self.suite.config)
        )
        for reference in () if self.trust_code else config.imported_code:
            if reference in typed or (self.setup is not None and reference not in suites):
                continue
            is_suites = reference in suites or not policy.setup
            owner = f"The suite {self.suite.name}" if is_suites else policy.name
            raise untrusted_code(owner, reference)


def find_overrides(request: Request, policy: Policy, config: Config) -> dict[str, Any]:
    """Find the settings that differ from those of a built-in suite's test of the policy."""
    suite, used = request.suite, config.model_dump(mode="json")
    usual = load_suite(suite.name if suite.name in suite_names() else "unseen")
    # A user's file may have the name of a built-in suite.
    is_usual = (
        usual.model_copy(update={"require": suite.require, "metrics": suite.metrics}) == suite
    )
    found: dict[str, Any] = {} if is_usual else {"suite": suite.name}
    if request.setup:
        found["setup"] = str(request.setup)
    if policy.search_simulations:
        used["search"]["simulations"] = policy.search_simulations
    if policy.setup is None:
        keys = set(keys_in(request.typed if is_usual else request.changes))
        keys |= {"search.simulations"} if config.search.simulations else set()
    else:
        # A remote simulator has to be named, even where it is the policy's own.
        is_own = is_address(config.env.id) and value_at(policy.setup, "env.id") == config.env.id
        env = config.env.id if is_own else None
        plain = Request.of(usual if is_usual else "unseen", env=env, trust_code=True)
        own = plain.config_for(policy).model_dump(mode="json")
        keys = {key for key in _KEYS if value_at(used, key) != value_at(own, key)}
        if config.maps.test or config.env.id or request.has_typed("maps.train"):
            keys.discard("maps.train")  # they are not driven, or have only moved
    keys -= _NEUTRAL_KEYS
    found |= {key: value_at(used, key) for key in _KEYS if key in keys and key.startswith(_TESTED)}
    return dict(without_secrets(found))


def keys_in(changes: Tree) -> Iterator[str]:
    """List the dotted keys of the settings that a tree gives."""
    for key in _KEYS:
        section, _, name = key.rpartition(".")
        if name in ((value_at(changes, section) if section else changes) or ()):
            yield key
    if value_at(changes, "sim.frame_skip"):
        yield "sim.action_repeat"


def _flags_as_tree(**flags: Any) -> Tree:
    return nest({FLAG_KEYS[name]: value for name, value in flags.items() if value is not None})


def _rescaled_terms(policy: Policy, config: Config) -> list[str]:
    """List the reward terms that the policy would observe otherwise than it learnt to."""
    if policy.setup is None or config.task != "traffic":
        return []
    learnt, used = apply_overrides(policy.setup, {}).sim.traffic, dict(config.sim.traffic.rewards)
    pairs = {name: (own, used[name]) for name, own in learnt.rewards if own != used[name]}
    return [name for name, ranges in pairs.items() if any(low < high for low, high in ranges)]


def _keep_reward_ranges(policy: Policy, world: Config) -> TrafficSettings:
    """Give a policy the ranges that it learnt, since it observes a coefficient as a place in one.

    Coefficients that act on the simulation, such as the goal's radius, stay the same for all.
    """
    traffic, learnt = world.sim.traffic, apply_overrides(policy.setup or {}, {}).sim.traffic
    custom = [[x.rpartition(":")[2] for x in each.custom_rewards] for each in (traffic, learnt)]
    if world.task == "traffic" and all(custom) and custom[0] != custom[1]:
        raise InputError(
            f"{policy.name} learnt the reward terms {', '.join(custom[1])}, and would misread "
            f"{', '.join(custom[0])} as those."
        )
    if not (terms := _rescaled_terms(policy, world)):
        return traffic
    shared, styles = Conditioning(traffic), dict(traffic.conditionings)
    values = zip(shared.terms, shared.drawn[:, 0].tolist(), strict=True)
    pins = {term.name: x for term, x in values if term.name in terms and term.measure is None}
    if (style := traffic.conditioning) is not None:
        styles[style] = styles.get(style, {}) | pins
    elif pins:
        raise InputError(
            f"{policy.name} learnt other ranges of {', '.join(pins)}, so it cannot be given "
            "the same episodes. Pin them with --conditioning safe."
        )
    rewards = traffic.rewards.model_copy(update={x: getattr(learnt.rewards, x) for x in terms})
    return traffic.model_copy(update={"rewards": rewards, "conditionings": styles})
