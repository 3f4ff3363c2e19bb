"""The values that a sweep may try, and which to try next."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna import distributions, samplers
from optuna.trial import FrozenTrial, TrialState

from hairpin.config.base import Tree, validate, value_at
from hairpin.config.sweep import Parameter, SweepSettings
from hairpin.errors import InputError, prefix_errors
from hairpin.policy.devices import torch_threads
from hairpin.sharing import redact
from hairpin.sim.seeds import derive_seed

Params = dict[str, Any]
"""A point has a value for each searched key. A choice is given by its label."""
History = Sequence[tuple[Params, float | None]]
"""Each point that was tried has its merit, where higher is better, or None while it is unknown."""

_MOST_COMBINATIONS = _MOST_PARAMETERS = 64
_MODEL_TRIES = 3  # before a sampler that keeps naming tried points gives way to chance
_DRAWS_A_POINT = 30  # after which a free point is missed once in 1e13
_FEWEST_RANDOM, _MOST_RANDOM = 4, 10


def identity(value: Any) -> str:
    """Return a text that is equal for equal values. Unlike `==`, it tells 1 from true."""
    return json.dumps(value, sort_keys=True)


def label_choices(key: str, choices: Sequence[Any]) -> list[Any]:
    """Give choices as they are stored and shown: without secrets or folders, but still distinct."""
    name, labels, counts = key.rpartition(".")[2], [], Counter[str]()
    for choice in choices:
        label = redact({name: choice})[name]
        counts[text := identity(label)] += 1
        shown = label if isinstance(label, str) else text
        labels.append(label if counts[text] == 1 else f"{shown} ({counts[text]})")
    return labels


class Space:
    """Optuna knows a choice by the JSON of its label, since it takes no lists or tables."""

    def __init__(self, parameters: Mapping[str, Parameter], settings: SweepSettings) -> None:
        self.parameters, self.settings, labelled = parameters, settings, dict(parameters)
        self.pairs: dict[str, dict[str, tuple[Any, Any]]] = {}
        """A label and its choice are found by either, since format 1 stored the choices."""
        for key, choices in ((key, x.choices) for key, x in parameters.items() if x.choices):
            labelled[key] = Parameter(choices=tuple(labels := label_choices(key, choices)))
            pairs = zip(labels, choices, strict=True)
            self.pairs[key] = {identity(each): pair for pair in pairs for each in pair}
        self.tables = dump_parameters(labelled)
        self.distributions = {key: _to_distribution(each) for key, each in labelled.items()}
        self.private = {k for k, x in labelled.items() if x.choices != parameters[k].choices}
        is_grid = settings.sampler == "grid"
        self.candidates = _make_grid(labelled, settings.trials) if is_grid else labelled
        self.size = math.prod(map(_count_values, self.candidates.values()))
        self.trials = int(min(settings.trials, self.size))

    def label(self, key: str, value: Any) -> Any:
        """Label any value of a parameter, even one that is not among its choices."""
        choices = [*(self.parameters[key].choices or ()), value]
        return label_choices(key, choices)[choices.index(value)] if key in self.pairs else value

    def resolve(self, params: Params) -> Tree:
        """Replace labels by the choices that they stand for."""
        return {
            k: self.pairs[k][identity(x)][1] if k in self.pairs else x for k, x in params.items()
        }

    def check(self, stored: Params) -> Params:
        """Return a stored point, or refuse one that the file does not allow: it could name code."""
        if stored.keys() != self.parameters.keys():
            raise InputError("The sweep's storage has a trial with other parameters than its file.")
        for key, value in stored.items():
            low, high = self.parameters[key].ends
            is_within = type(value) in (int, float) and low <= value <= high
            if not (identity(value) in self.pairs[key] if key in self.pairs else is_within):
                raise InputError(
                    f"The sweep's storage has a trial with {key} = {identity(value)[:200]}, which "
                    "its file does not allow."
                )
        return {
            k: self.pairs[k][identity(x)][0] if k in self.pairs else x for k, x in stored.items()
        }

    def create_trial(self, params: Params, **fields: Any) -> FrozenTrial:
        return optuna.trial.create_trial(
            params={key: identity(x) if key in self.pairs else x for key, x in params.items()},
            distributions={key: self.distributions[key] for key in params},
            **fields,
        )

    def ask(self, history: History, name: str) -> Params:
        """Choose a point that has not been tried, for the trial of that name.

        The sampler is asked in a study of its own, so that the points which it repeats, and the
        merits that stand in for pruned and failed trials, are never stored.
        """
        tried = {identity(params) for params, _ in history}
        seed = derive_seed(self.settings.seed, name) % 2**32
        at_random = min(max(self.trials // 4, _FEWEST_RANDOM), _MOST_RANDOM)
        attempts: list[tuple[samplers.BaseSampler, History, int]] = []
        if self.settings.sampler == "gp":
            model = samplers.GPSampler(seed=seed, n_startup_trials=at_random)
            attempts.append((model, history, _MODEL_TRIES))
        elif self.settings.sampler == "tpe":
            tree = samplers.TPESampler(seed=seed, n_startup_trials=at_random, constant_liar=True)
            attempts.append((tree, history, _MODEL_TRIES))
        attempts.append((samplers.RandomSampler(seed), (), _DRAWS_A_POINT * (len(tried) + 1)))
        allowed = {key: _to_distribution(each) for key, each in self.candidates.items()}
        for sampler, known, tries in attempts:
            study = optuna.create_study(direction="maximize", sampler=sampler)
            for params, merit in known:
                state = TrialState.RUNNING if merit is None else TrialState.COMPLETE
                study.add_trial(self.create_trial(params, state=state, value=merit))
            with torch_threads(1):  # the other cores are training
                for _ in range(tries):
                    if identity(params := self._decode(study.ask(allowed).params)) not in tried:
                        return params
        raise InputError(f"The ranges are too narrow for more than {len(tried)} different trials.")

    def _decode(self, params: Params) -> Params:
        for key, parameter in self.candidates.items():
            if parameter.choices:
                params[key] = json.loads(params[key])
            elif parameter.step and isinstance(params[key], float):
                params[key] = _round(params[key], parameter, 12)
        return params


def dump_parameters(parameters: Mapping[str, Parameter]) -> dict[str, Tree]:
    """Write parameters as a sweep file has them."""
    return {key: x.model_dump(mode="json", exclude_defaults=True) for key, x in parameters.items()}


def _to_distribution(parameter: Parameter) -> distributions.BaseDistribution:
    (low, high), log, step = parameter.ends, parameter.log, parameter.step
    if parameter.choices:
        return distributions.CategoricalDistribution([identity(x) for x in parameter.choices])
    if isinstance(low, int):
        return distributions.IntDistribution(low, int(high), log=log, step=int(step or 1))
    return distributions.FloatDistribution(low, high, log=log, step=step)


def _count_values(parameter: Parameter) -> float:
    if parameter.choices:
        return len(parameter.choices)
    low, high = parameter.ends
    step = parameter.step or isinstance(low, int)
    return round((high - low) / step) + 1 if step else math.inf


def _make_grid(parameters: Mapping[str, Parameter], trials: int) -> dict[str, Parameter]:
    """Give ranges without a step as many evenly spread points as `trials` allow, at least 2."""
    grid, counts = dict(parameters), {key: _count_values(x) for key, x in parameters.items()}
    loose = [key for key, each in parameters.items() if not (each.choices or each.step)]
    room = trials / math.prod(count for key, count in counts.items() if key not in loose)
    for done, key in enumerate(sorted(loose, key=counts.__getitem__)):
        each, points = parameters[key], max(int(room ** (1 / (len(loose) - done)) + 1e-9), 2)
        values = (np.geomspace if each.log else np.linspace)(*each.ends, points).tolist()
        rounded = (round(x) if isinstance(each.low, int) else _round(x, each, 6) for x in values)
        grid[key] = each.model_copy(update={"choices": tuple(dict.fromkeys(rounded))})
        room /= _count_values(grid[key])
    return grid


def _round(value: float, parameter: Parameter, digits: int) -> float:
    """Make 0.30000000000000004 read 0.3, and keep it within the range."""
    low, high = parameter.ends
    size = value if parameter.log else high - low
    return min(max(round(value, digits - 1 - math.floor(math.log10(size))) + 0.0, low), high)


def read_parameters(
    settings: SweepSettings, configure: Callable[[Tree], Tree]
) -> dict[str, Parameter]:
    """Read `[parameters]`. `configure` dumps the unswept config with values, or refuses them."""
    parameters, unswept = {}, configure({})
    for key, table in _find_tables(settings.parameters):
        with prefix_errors(f"parameters.{key}"):
            if key in parameters:
                raise InputError("It is given twice.")
            is_shape = key.startswith("network.") and not key.startswith("network.delta")
            if is_shape and unswept["warm_start"]:
                raise InputError("A warm start brings its own network.")
            parameters[key] = validate(Parameter, table)
    if not parameters:
        raise InputError("There is nothing to search. Add a [parameters] table.")
    if len(parameters) > _MOST_PARAMETERS:
        raise InputError(f"A sweep can search {_MOST_PARAMETERS} parameters at most.")
    for key, parameter in parameters.items():
        with prefix_errors(f"parameters.{key}"):
            others = {name: x.extremes for name, x in parameters.items() if name != key}
            values = [_validate_value(configure, key, x, others) for x in parameter.extremes]
            parameters[key] = _cast_to_setting(parameter, values)
            # A policy is scored with the ranges of reward coefficients that it learnt to observe.
            is_scaled = key.startswith("sim.traffic.rewards.") and settings.metric == "return"
            if is_scaled and any(low < high for low, high in [*values, value_at(unswept, key)]):
                raise InputError(
                    "With other ranges, returns are on other scales. Choose another metric."
                )
    return parameters


def _find_tables(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Tree]]:
    """Without its quotes, TOML reads a dotted key as tables within tables."""
    for name, value in tree.items():
        if not isinstance(value, dict):
            raise InputError(
                f"parameters.{prefix}{name} should be like {{ low = 1, high = 4 }} or "
                "{ choices = [1, 2] }. A fixed value belongs under [config]."
            )
        if value and all(isinstance(each, dict) for each in value.values()):
            yield from _find_tables(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _validate_value(
    configure: Callable[[Tree], Tree], key: str, value: Any, others: Mapping[str, Sequence[Any]]
) -> Any:
    """Return a value as the config holds it. It need only suit some values of the `others`."""
    combinations = itertools.islice(itertools.product(*others.values()), _MOST_COMBINATIONS)
    errors = []
    for beside in ({}, *(dict(zip(others, each, strict=True)) for each in combinations)):
        try:
            return value_at(configure(beside | {key: value}), key)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _cast_to_setting(parameter: Parameter, values: Sequence[Any]) -> Parameter:
    """Make a range one of whole numbers if its setting is, however its ends were written."""
    if parameter.choices:
        if len({identity(each) for each in values}) < len(values):
            raise InputError("A choice is given twice.")
        return parameter
    if not all(type(each) in (int, float) for each in values):
        raise InputError("It is not one number, and so takes choices.")
    kind = int if all(isinstance(each, int) for each in values) else float
    (low, high), step = parameter.ends, parameter.step
    if kind is int and (step or 1) % 1:
        raise InputError("It takes whole numbers, and so must its step be.")
    if step and round((high - low) / step, 9) % 1:
        raise InputError("Steps from low do not end at high.")
    ends = {"low": kind(low), "high": kind(high), "step": step and kind(step)}
    return parameter.model_copy(update=ends)
