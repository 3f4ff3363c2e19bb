"""Users' own reward terms, held to what the built-in ones promise."""

import numpy as np

from hairpin.arrays import Array
from hairpin.config.sim.terms import Measure
from hairpin.errors import InputError
from hairpin.plugins import load_plugin
from hairpin.sim.jit import Records


def own_measure(reference: str) -> Measure:
    return checked_measure(load_plugin(reference), reference)


def checked_measure(function: Measure, reference: str) -> Measure:
    """`function`, giving float32 [agents] and 0 for those not acting."""
    if not callable(function):
        raise InputError(f"The reward term {reference} is not a function.")

    def measure(report: Records) -> Array:
        amounts = np.asarray(function(report.copy()))
        if amounts.shape != report.shape or amounts.dtype.kind not in "biuf":
            raise InputError(
                f"The reward term {reference} must return one number for each agent, of shape "
                f"{report.shape}, not {amounts.dtype} {amounts.shape}."
            )
        return np.where(report["step_seconds"] > 0, amounts, 0).astype(np.float32)

    return measure
