"""Users' own reward terms, held to what the built-in ones promise."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from hairpin.arrays import Array
from hairpin.errors import InputError
from hairpin.sim.jit import Records

ViewOf = Callable[[int], tuple[Any, int]]
"""This maps an agent to the WorldView of its world, and to its index in that world."""


class UserMeasure:
    """This calls `function(report)`, or `function(report, views)` if it has that parameter.

    `views` has a pair of a WorldView and an agent's index in it for each row of the report.
    """

    def __init__(self, function: Any, reference: str) -> None:
        if not callable(function):
            raise InputError(f"The reward term {reference} is not a function.")
        self.function, self.reference, self.reads_views = function, reference, False
        with suppress(ValueError):  # Some functions that are written in C have no signature.
            self.reads_views = "views" in inspect.signature(function).parameters

    def __call__(self, report: Records, agents: Iterable[int], view_of: ViewOf) -> Array:
        """Return float32 [rows] for the `report` of `agents`, with 0 for those that did not act."""
        extra = {"views": [view_of(int(agent)) for agent in agents]} if self.reads_views else {}
        amounts = np.asarray(self.function(report.copy(), **extra))
        if amounts.shape != report.shape or amounts.dtype.kind not in "biuf":
            raise InputError(
                f"The reward term {self.reference} must return one number for each agent, of shape "
                f"{report.shape}, not {amounts.dtype} {amounts.shape}."
            )
        return np.where(report["step_seconds"] > 0, amounts, 0).astype(np.float32)
