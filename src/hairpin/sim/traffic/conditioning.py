"""The ranges that coefficients are drawn from, and how they are shown to the policy."""

import dataclasses
import functools
import logging
import re

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.config.sim.terms import TERMS, Pin, Term
from hairpin.config.sim.traffic import TrafficSettings
from hairpin.errors import InputError, suggest
from hairpin.plugins import load_plugin
from hairpin.sim.rewards import UserMeasure

logger = logging.getLogger("hairpin")

_warn_once = functools.cache(logger.warning)  # one command builds many simulators

_BUILT_IN = ("safe", "bold")
_MUST_BE_POSITIVE = ("goal_radius", "throttle_gain", "steering_gain", "acceleration_gain")


class Conditioning:
    """Pins narrow the `drawn` ranges [terms, 2], not the `trained` ones that scale observations."""

    def __init__(self, settings: TrafficSettings) -> None:
        self.terms = [*TERMS, *map(_load_term, settings.custom_rewards)]
        names = [term.name for term in self.terms]
        if len(set(names)) < len(names):
            raise InputError(f"Two reward terms are called '{max(names, key=names.count)}'.")
        ranges = dict(settings.rewards)
        self.trained: Floats = np.array(
            [ranges.get(term.name, (term.low, term.high)) for term in self.terms], np.float32
        )
        self.observed: Ints = np.flatnonzero(self.trained[:, 0] < self.trained[:, 1])
        self.drawn: Floats = self.trained.copy()
        for name, pin in self._pins(settings).items():
            self._pin(names.index(name), pin)
        for name in _MUST_BE_POSITIVE:
            if self.drawn[names.index(name), 0] <= 0:
                raise InputError(f"sim.traffic.rewards.{name} should be greater than 0.")

    def boldness(self, coefficients: Floats) -> Floats:
        """Say how much each row of `coefficients` [..., terms] cares for progress, from 0 to 1."""
        index = [term.name for term in self.terms].index("progress")
        low, high = self.trained[index]
        shares = (coefficients[..., index] - low) / (high - low or np.inf)
        return np.asarray(shares.clip(0, 1), np.float32)

    def _pins(self, settings: TrafficSettings) -> dict[str, Pin]:
        names = [term.name for term in self.terms]
        for owner, values in settings.conditionings.items():
            for name in values.keys() - names:
                hint = suggest(name, names)
                raise InputError(f"The conditioning '{owner}' pins '{name}', no term. {hint}")
        chosen = settings.conditioning
        if chosen is None:
            return {}
        if chosen not in (known := {*_BUILT_IN, *settings.conditionings}):
            raise InputError(f"There is no conditioning '{chosen}'. {suggest(chosen, known)}")
        usual = {t.name: getattr(t, chosen) if chosen in _BUILT_IN else t.safe for t in self.terms}
        return usual | settings.conditionings.get(chosen, {})

    def _pin(self, index: int, pin: Pin) -> None:
        low, high = self.trained[index]
        places = {"low": low, "high": high, "middle": (low + high) / 2}
        self.drawn[index] = value = places[pin] if isinstance(pin, str) else np.float32(pin)
        if not low <= value <= high:
            message = "%s is pinned at %g, outside the range of training, %g to %g."
            _warn_once(message, self.terms[index].name, value, low, high)


def _load_term(reference: str) -> Term:
    term = load_plugin(reference)
    if not isinstance(term, Term) or term.measure is None:
        raise InputError(f"{reference} should be a hairpin.Term with a measure.")
    if not re.fullmatch(r"\w+", term.name) or not -np.inf < term.low <= term.high < np.inf:
        raise InputError(f"{reference} needs a one-word name and a range from low to high.")
    for pin in (term.safe, term.bold):
        if pin not in ("low", "high", "middle") and not isinstance(pin, int | float):
            raise InputError(f"{reference} is pinned at {pin!r}: use low, high, middle or a value.")
    return dataclasses.replace(term, measure=UserMeasure(term.measure, reference))
