"""The values that a sweep may try, and which to try next."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from hairpin.config.sweep import Parameter, SamplerName
from hairpin.errors import InputError
from hairpin.policy.devices import torch_threads
from hairpin.sharing import shareable

Params = dict[str, Any]
"""A value for each searched key."""

_MODEL_TRIES = 3  # before a sampler that keeps naming tried points gives way to chance
_DRAWS_A_POINT = 30  # after which a free point is missed once in 1e13
_FEWEST_RANDOM, _MOST_RANDOM = 4, 10


class Tried(NamedTuple):
    params: Params
    merit: float | None
    """Higher is better. None while it is unknown."""


def identity(value: Any) -> str:
    """Equal for equal values, and unlike `==` it tells 1 from true."""
    return json.dumps(value, sort_keys=True)


def labels_of(key: str, choices: Sequence[Any]) -> list[Any]:
    """Give choices as they are stored and shown: without secrets or folders, but still distinct."""
    name, labels, counts = key.rpartition(".")[2], [], Counter[str]()
    for choice in choices:
        label = shareable({name: choice})[name]
        counts[text := identity(label)] += 1
        shown = label if isinstance(label, str) else text
        labels.append(label if counts[text] == 1 else f"{shown} ({counts[text]})")
    return labels


class Space:
    """Optuna knows choices by their JSON, since it takes no lists or tables."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = dict(parameters)
        self.distributions = {key: _distribution(each) for key, each in parameters.items()}
        self._labels: dict[str, dict[str, Any]] = {}
        self._choices: dict[str, dict[str, Any]] = {}
        for key, choices in ((k, x.choices) for k, x in parameters.items() if x.choices):
            pairs = list(zip(choices, labels_of(key, choices), strict=True))
            self._labels[key] = {identity(choice): label for choice, label in pairs}
            # Format 1 stored the choices themselves.
            self._choices[key] = {identity(each): pair[0] for pair in pairs for each in pair}

    @property
    def tables(self) -> dict[str, Any]:
        """The parameters as a sweep file has them."""
        return {
            key: each.model_dump(mode="json", exclude_defaults=True)
            for key, each in self.parameters.items()
        }

    @property
    def public(self) -> "Space":
        """The part whose values hold no secret and no folder."""
        hidden = {k for k, x in self._labels.items() if list(x) != [*map(identity, x.values())]}
        return Space({key: x for key, x in self.parameters.items() if key not in hidden})

    def labelled(self, params: Params) -> Params:
        return {
            key: self._labels[key][identity(x)] if key in self._labels else x
            for key, x in params.items()
        }

    def point(self, labelled: Params) -> Params:
        """Undo `labelled`. Any other point is refused, since stored values could name code."""
        if labelled.keys() != self.parameters.keys():
            raise InputError("The sweep's storage has a trial with other parameters than its file.")
        for key, value in labelled.items():
            low, high = self.parameters[key].low or 0, self.parameters[key].high or 0
            is_within = type(value) in (int, float) and low <= value <= high
            if not (identity(value) in self._choices[key] if key in self._choices else is_within):
                raise InputError(
                    f"The sweep's storage has a trial with {key} = {identity(value)[:200]}, which "
                    "its file does not allow."
                )
        return {
            key: self._choices[key][identity(x)] if key in self._choices else x
            for key, x in labelled.items()
        }

    @property
    def size(self) -> float:
        return math.prod(map(_count, self.parameters.values()))

    def encoded(self, params: Params) -> Params:
        return {
            key: identity(params[key]) if each.choices else params[key]
            for key, each in self.parameters.items()
        }

    def grid(self, trials: int) -> "Space":
        """Ranges without a step get as many evenly spread points as `trials` allow, at least 2."""
        loose = [key for key, x in self.parameters.items() if not (x.choices or x.step)]
        room = trials / math.prod(_count(x) for k, x in self.parameters.items() if k not in loose)
        cut = {}
        for done, key in enumerate(sorted(loose, key=lambda key: _count(self.parameters[key]))):
            points = max(int(room ** (1 / (len(loose) - done)) + 1e-9), 2)
            cut[key] = Parameter(choices=_spread(self.parameters[key], points))
            room /= _count(cut[key])
        return Space(self.parameters | cut)

    def suggest(
        self, sampler: SamplerName, tried: Sequence[Tried], seed: int, trials: int
    ) -> Params:
        """A point that is not among `tried`, of which there must be one."""
        taken = {identity(each.params) for each in tried}
        study = optuna.create_study(direction="maximize", sampler=_sampler(sampler, seed, trials))
        if sampler in ("gp", "tpe"):
            study.add_trials([self._as_trial(each) for each in tried])
            with torch_threads(1):  # the other cores are training
                for _ in range(_MODEL_TRIES):
                    if identity(params := self._ask(study)) not in taken:
                        return params
            study = optuna.create_study(sampler=_sampler("random", seed, trials))
        for _ in range(_DRAWS_A_POINT * (len(taken) + 1)):
            if identity(params := self._ask(study)) not in taken:
                return params
        raise InputError(f"The ranges are too narrow for more than {len(taken)} different trials.")

    def _ask(self, study: optuna.Study) -> Params:
        params = study.ask(self.distributions).params
        for key, parameter in self.parameters.items():
            if parameter.choices:
                params[key] = json.loads(params[key])
            elif parameter.step and isinstance(params[key], float):
                params[key] = _tidy(params[key], parameter, 12)
        return params

    def _as_trial(self, tried: Tried) -> optuna.trial.FrozenTrial:
        return optuna.trial.create_trial(
            state=TrialState.RUNNING if tried.merit is None else TrialState.COMPLETE,
            value=tried.merit,
            params=self.encoded(tried.params),
            distributions=self.distributions,
        )


def _sampler(name: SamplerName, seed: int, trials: int) -> optuna.samplers.BaseSampler:
    at_random = min(max(trials // 4, _FEWEST_RANDOM), _MOST_RANDOM)
    if name == "gp":
        return optuna.samplers.GPSampler(seed=seed, n_startup_trials=at_random)
    if name == "tpe":
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random, constant_liar=True)
    return optuna.samplers.RandomSampler(seed=seed)


def _distribution(parameter: Parameter) -> BaseDistribution:
    if parameter.choices:
        return CategoricalDistribution([identity(each) for each in parameter.choices])
    low, high, step = parameter.low, parameter.high, parameter.step
    assert low is not None
    assert high is not None
    if isinstance(low, int):
        return IntDistribution(low, int(high), log=parameter.log, step=int(step or 1))
    return FloatDistribution(low, high, log=parameter.log, step=step)


def _count(parameter: Parameter) -> float:
    found = _distribution(parameter)
    if isinstance(found, FloatDistribution | IntDistribution):
        return round((found.high - found.low) / found.step) + 1 if found.step else math.inf
    return len(parameter.choices or ())


def _spread(parameter: Parameter, points: int) -> tuple[float, ...]:
    assert parameter.low is not None
    assert parameter.high is not None
    spaced = np.geomspace if parameter.log else np.linspace
    values = spaced(parameter.low, parameter.high, points).tolist()
    is_whole = isinstance(parameter.low, int)
    return tuple(dict.fromkeys(round(x) if is_whole else _tidy(x, parameter, 6) for x in values))


def _tidy(value: float, parameter: Parameter, digits: int) -> float:
    """Without the dust that makes 0.3 read 0.30000000000000004, and still within the range."""
    assert parameter.low is not None
    assert parameter.high is not None
    size = value if parameter.log else parameter.high - parameter.low
    rounded = round(value, digits - 1 - math.floor(math.log10(size))) + 0.0
    return min(max(rounded, parameter.low), parameter.high)
