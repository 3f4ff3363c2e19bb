"""From a sweep file to a checked plan. All input is checked before anything is written."""

import itertools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hairpin.config.base import Tree, nested, validate
from hairpin.config.command_line import train_command
from hairpin.config.env import is_address
from hairpin.config.loading import (
    apply_overrides,
    config_text,
    flattened,
    load_config,
    merged,
)
from hairpin.config.paths import anchor_paths, preset_names
from hairpin.config.schema import Config
from hairpin.config.sweep import Parameter, SweepSettings
from hairpin.config.toml_files import read_toml
from hairpin.config.trust import named_code
from hairpin.errors import InputError
from hairpin.evaluation.metrics import METRICS, check_metric
from hairpin.evaluation.scenes import validation_maps
from hairpin.policy.devices import find_device
from hairpin.sharing import shareable, shareable_text, without_secrets
from hairpin.sweeps.scoring import check_scorable
from hairpin.sweeps.space import Params, Space, identity
from hairpin.training.inheriting import inherited_config
from hairpin.training.launch import warm_start_of

_MOST_COMBINATIONS = _MOST_PARAMETERS = 64
# Nobody watches a trial, and these would take longer than a short one does. Without a report or
# a test of its own, no run sees the test maps before the champion is chosen.
_SPARED: Tree = {"background.mode": "off", "trackers.report": False}
_SPARED |= {"test.scene": None, "test.require": []}


@dataclass(frozen=True)
class Plan:
    file: Path
    settings: SweepSettings
    preset: str | None
    """That the setup extends. A stored config extends none."""
    given: Tree
    """All that the user's files and flags set."""
    changes: Tree
    """To the setup that the sweep's file names."""
    setup: Tree
    """The setup as one file that needs no other, less its secrets, paths and code."""
    shared_overrides: Tree
    """What every run lays over that."""
    unswept: Config
    space: Space
    trust_code: bool

    @cached_property
    def candidates(self) -> Space:
        """The points that the sampler chooses among."""
        is_grid = self.settings.sampler == "grid"
        return self.space.grid(self.settings.trials) if is_grid else self.space

    @property
    def trials(self) -> int:
        return int(min(self.settings.trials, self.candidates.size))

    @property
    def final_runs(self) -> int:
        return (min(self.settings.leaders, self.trials) + 1) * self.settings.seeds

    @property
    def episodes(self) -> int:
        usual = self.unswept.validation
        return self.settings.episodes or min(usual.screen, usual.episodes)

    @property
    def is_remote(self) -> bool:
        """Whether any run drives a remote simulator."""
        searched = self.space.parameters.get("env.id")
        choices = (searched.choices or ()) if searched else ()
        return self.unswept.is_remote or any(is_address(str(each)) for each in choices)

    @cached_property
    def named_code(self) -> list[str]:
        """The code that the user's own file and flags name, which needs no `trust_code`."""
        trees = [self.unswept.model_dump(mode="json"), *map(self._anchored, self._choices)]
        return list(dict.fromkeys(code for tree in trees for code in named_code(tree)))

    def overrides(self, params: Params) -> Tree:
        return merged(self.shared_overrides, self._anchored(params))

    def command(self, params: Params) -> str:
        """Give the command that trains these settings outside the sweep, without its secrets."""
        setup = self.settings.setup
        source = setup if setup in preset_names() else self.file.parent / Path(setup).expanduser()
        changes = without_secrets(merged(self.changes, self._anchored(params)))
        return train_command(source, changes, self.trust_code)

    def shareable_text(self, text: str) -> str:
        """Copy a message without any run's secrets or absolute paths."""
        return shareable_text(text, [self.unswept.model_dump(mode="json"), *self._choices])

    def pinned(self, unswept: Config, kept: Tree) -> "Plan":
        """Make the plan for a config that differs from today's preset by the values `kept`."""
        setup, private = _separated(tomllib.loads(config_text(unswept)))
        changes = merged(kept, self.changes)
        return replace(
            self, setup=setup, shared_overrides=private, changes=changes, unswept=unswept
        )

    def fresh_seed(self, draw: int) -> int:
        """One that no trial has, even if seeds are searched."""
        searched = self.space.parameters.get("seed")
        used = [self.unswept.seed, *(_extremes(searched) if searched else ())]
        return (int(max(used)) + draw) % 2**32

    def config(self, params: Params) -> Config:
        return apply_overrides(self.unswept, self._anchored(params))

    def check_files(self) -> None:
        """The slower checks, which also compile the simulator once for all the runs."""
        find_device(self.unswept.device)
        check_scorable(self.unswept, self.settings.metric)
        for key, parameter in self.space.parameters.items():
            names_files = key in ("warm_start", "maps.train", "maps.validation")
            for value in (parameter.choices or ()) if names_files else ():
                with _about(f"parameters.{key}"):
                    warm_start_of(config := self.config({key: value}), self.trust_code)
                    if key != "warm_start":
                        validation_maps(config.maps)

    @cached_property
    def _choices(self) -> list[Params]:
        return [{key: x} for key, each in self.space.parameters.items() for x in each.choices or ()]

    def _anchored(self, params: Params) -> Tree:
        return anchor_paths(nested(params), self.file.parent)


def load_plan(
    file: str | Path, overrides: Mapping[str, Any], trust_code: bool = False, **flags: Any
) -> Plan:
    """`overrides` are added to the file's `config`, and `flags` replace its other keys."""
    path = Path(file).expanduser()
    tree = read_toml(path) | {name: x for name, x in flags.items() if x is not None}
    with _about(str(path)):
        if not isinstance(tree.get("storage", ""), str):
            raise InputError("storage should be a URL, in quotes.")  # which is not repeated here
        settings = validate(SweepSettings, tree)
        check_metric(settings.metric)
        if METRICS[settings.metric].higher_is_better is None:
            raise InputError(f"No {settings.metric} is better than another. Choose another metric.")
        setup = flattened(settings.setup, path.parent, trust_code)
        changes = merged(_changes(settings, path.parent), anchor_paths(nested(overrides), Path()))
        unswept = _resolved(setup, changes, trust_code)
        given = merged({k: x for k, x in setup.items() if k not in ("extends", "format")}, changes)
        if unswept.threads is None:
            changes["threads"] = 1  # side by side, runs use the cores better than threads do
            unswept = apply_overrides(unswept, {"threads": 1})
        config_text(unswept)  # refuses now what could not be saved later
        public, private = _separated(setup)
        trees = given, changes, public, merged(private, merged(nested(_SPARED), changes))
        plan = Plan(path, settings, setup.get("extends"), *trees, unswept, Space({}), trust_code)
        plan = replace(plan, space=Space(_checked_parameters(plan)))
        if plan.is_remote and (settings.parallel or 1) > 1:
            raise InputError("Runs cannot share a remote simulator, so parallel must be 1.")
        return plan


def _resolved(setup: Tree, changes: Tree, trust_code: bool) -> Config:
    """As `train` will have it, which for some setups depends on whom they learn from."""
    given = setup, merged(nested(_SPARED), changes)
    return inherited_config(*given, warm_start_of(load_config(*given), trust_code), trust_code)


def _separated(tree: Tree, prefix: str = "") -> tuple[Tree, Tree]:
    """Split settings into those that may lie in the sweep's folder, and the others."""
    public: Tree = {}
    private: Tree = {}
    for name, value in tree.items():
        if shareable({name: value}) == {name: value} and not named_code({prefix + name: value}):
            public[name] = value
        elif isinstance(value, dict) and isinstance(without_secrets(value, name), dict):
            public[name], private[name] = _separated(value, f"{prefix}{name}.")
        else:
            private[name] = value
    return public, private


def _changes(settings: SweepSettings, folder: Path) -> Tree:
    own = settings.model_dump(include={"minutes", "steps", "warm_start"}, exclude_none=True)
    return merged(*(anchor_paths(nested(each), folder) for each in (settings.config, own)))


def _checked_parameters(plan: Plan) -> dict[str, Parameter]:
    parameters = {}
    for key, table in _tables(plan.settings.parameters):
        with _about(f"parameters.{key}"):
            if key in parameters:
                raise InputError("It is given twice.")
            is_shape = key.startswith("network.") and not key.startswith("network.delta")
            if is_shape and plan.unswept.warm_start:
                raise InputError("A warm start brings its own network.")
            parameters[key] = validate(Parameter, table)
    if not parameters:
        raise InputError("There is nothing to search. Add a [parameters] table.")
    if len(parameters) > _MOST_PARAMETERS:
        raise InputError(f"A sweep can search {_MOST_PARAMETERS} parameters at most.")
    for key, parameter in parameters.items():
        with _about(f"parameters.{key}"):
            others = {name: _extremes(x) for name, x in parameters.items() if name != key}
            taken = [_as_taken(plan, key, value, others) for value in _extremes(parameter)]
            parameters[key] = _typed(parameter, taken)
            if key.startswith("sim.traffic.rewards.") and plan.settings.metric == "return":
                _require_one_scale([*taken, value_of(plan.unswept, key)])
    return parameters


def _require_one_scale(ranges: Sequence[Sequence[float]]) -> None:
    """A policy is scored with the ranges of reward coefficients that it learnt to observe."""
    if any(low < high for low, high in ranges):
        raise InputError("With other ranges, returns are on other scales. Choose another metric.")


def _tables(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Tree]]:
    """Without its quotes, TOML reads a dotted key as tables within tables."""
    for name, value in tree.items():
        if not isinstance(value, dict):
            raise InputError(
                f"parameters.{prefix}{name} should be like {{ low = 1, high = 4 }} or "
                "{ choices = [1, 2] }. A fixed value belongs under [config]."
            )
        if value and all(isinstance(each, dict) for each in value.values()):
            yield from _tables(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _extremes(parameter: Parameter) -> Sequence[Any]:
    return parameter.choices or (parameter.low, parameter.high)


def _as_taken(plan: Plan, key: str, value: Any, others: Mapping[str, Sequence[Any]]) -> Any:
    """The value as the config holds it. It need only suit some values of the other parameters."""
    combinations = itertools.islice(itertools.product(*others.values()), _MOST_COMBINATIONS)
    errors = []
    for beside in ({}, *(dict(zip(others, each, strict=True)) for each in combinations)):
        try:
            return value_of(plan.config(beside | {key: value}), key)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _typed(parameter: Parameter, taken: Sequence[Any]) -> Parameter:
    """A range is of whole numbers if its setting is, however its ends were written."""
    if parameter.choices:
        if len({identity(each) for each in taken}) < len(taken):
            raise InputError("A choice is given twice.")
        return parameter
    assert parameter.low is not None
    assert parameter.high is not None
    if not all(type(each) in (int, float) for each in taken):
        raise InputError("It is not one number, and so takes choices.")
    kind = int if all(isinstance(each, int) for each in taken) else float
    if kind is int and (parameter.step or 1) % 1:
        raise InputError("It takes whole numbers, and so must its step be.")
    if (step := parameter.step) and round((parameter.high - parameter.low) / step, 9) % 1:
        raise InputError("Steps from low do not end at high.")
    ends = {"low": kind(parameter.low), "high": kind(parameter.high), "step": step and kind(step)}
    return parameter.model_copy(update=ends)


def value_of(config: Config, key: str) -> Any:
    """None where a free table, such as `env.kwargs`, does not have it."""
    value: Any = config.model_dump(mode="json")
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
