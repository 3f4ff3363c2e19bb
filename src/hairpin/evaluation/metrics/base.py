"""The definition of a metric, and the readers of records that metrics are built from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from hairpin.evaluation import statistics
from hairpin.maps.scene import base_fingerprint
from hairpin.runs.records import EpisodeRecord

Reader = Callable[[EpisodeRecord], float | None]
"""A reader returns None for a record that could not measure its value."""
Kind = Literal["mean", "share", "rate"]
Unit = Literal["episodes", "maps"]
"""A unit is what counts as one independent draw. The agents of one episode never do."""
UNBOUNDED, FRACTION = (-math.inf, math.inf), (0.0, 1.0)


@dataclass(frozen=True)
class Metric:
    """A metric is the total `amount` of all records, divided by their total `exposure`."""

    meaning: str
    amount: Reader
    higher_is_better: bool | None
    """This is None where neither direction is better in itself."""
    kind: Kind = "mean"
    """A `share` has amounts of 0 or 1, and a `rate` counts events."""
    exposure: Reader = lambda record: 1.0
    bounds: tuple[float, float] = (0.0, math.inf)
    rare_extremes: bool = False
    """Set this if draws are mostly alike, but now and then lie anywhere within the bounds."""

    def parts(self, record: EpisodeRecord) -> tuple[float, float] | None:
        """Return the record's amount and exposure, if it has both."""
        amount, exposure = self.amount(record), self.exposure(record)
        return None if amount is None or exposure is None else (float(amount), exposure)

    def all_parts(self, records: Sequence[EpisodeRecord]) -> list[tuple[float, float] | None]:
        """Return the `parts` of each record. Those of a correlation depend on all the others."""
        return [self.parts(record) for record in records]

    def read(self, record: EpisodeRecord) -> float | None:
        """Return the value for one record alone."""
        parts = self.parts(record)
        return parts[0] / parts[1] if parts and parts[1] > 0 else None

    def estimate(self, records: Sequence[EpisodeRecord], unit: Unit) -> statistics.Estimate | None:
        pairs = zip(records, self.all_parts(records), strict=True)
        known = [(*parts, draw_of(each, unit)) for each, parts in pairs if parts]
        if not sum(exposure for _, exposure, _ in known) > 0:
            return None
        return self.estimate_parts(known, episodes_per_draw(records, unit))

    def estimate_parts(
        self, parts: Sequence[tuple[float, float, str | int]], repeats: float
    ) -> statistics.Estimate:
        """Estimate from amounts, exposures and their draws, each of `repeats` episodes."""
        amounts, exposures, draws = zip(*parts, strict=True)
        if self.kind == "share":
            return statistics.share_estimate(amounts, draws)
        if self.kind == "rate":
            return statistics.rate_estimate(amounts, draws, exposures, repeats)
        return statistics.mean_estimate(amounts, draws, exposures, self.bounds, self.rare_extremes)


def draw_of(record: EpisodeRecord, unit: Unit) -> str | int:
    return base_fingerprint(record.fingerprint) if unit == "maps" else record.episode


def episodes_per_draw(records: Sequence[EpisodeRecord], unit: Unit) -> float:
    return len({each.episode for each in records}) / len({draw_of(each, unit) for each in records})


def total(name: str) -> Reader:
    return lambda record: record.totals.get(name)


def count(*events: str) -> Reader:
    """Make a reader that counts the events, in records where any of them could be measured."""

    def read(record: EpisodeRecord) -> int | None:
        watched = [event for event in events if event in record.watched]
        return sum(map(record.count, watched)) if watched else None

    return read


def share(which: str, test: Reader | str, higher_is_better: bool = False) -> Metric:
    """Define the share of episodes that pass a test, or that have the event which it names."""

    def has_event(record: EpisodeRecord) -> bool | None:
        return record.count(str(test)) > 0 if test in record.watched else None

    read = test if callable(test) else has_event
    return Metric(f"share of episodes {which}", read, higher_is_better, "share", bounds=FRACTION)
