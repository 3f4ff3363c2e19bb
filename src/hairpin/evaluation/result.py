"""The outcome of an evaluation."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from hairpin.evaluation.metrics import summarise
from hairpin.evaluation.records import EpisodeRecord
from hairpin.evaluation.statistics import Estimate


@dataclass(frozen=True)
class Evaluation:
    suite: str
    policy: str
    records: list[EpisodeRecord]
    seconds: float
    notes: tuple[str, ...] = ()
    """What a reader of the figures should know, such as that the maps were not unseen."""

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return summarise(self.records)

    @property
    def episodes(self) -> int:
        return len({record.episode for record in self.records})

    @property
    def maps(self) -> int:
        return len({record.fingerprint for record in self.records} - {""})

    @property
    def outcomes(self) -> dict[str, int]:
        return dict(Counter(record.outcome for record in self.records).most_common())

    @property
    def steps_per_second(self) -> float:
        return sum(len(record.actions) for record in self.records) / self.seconds

    def summary(self) -> dict[str, Any]:
        """All but the records, as JSON, which has null for an unbounded end of an interval."""
        metrics = {
            name: {key: x if math.isfinite(x) else None for key, x in asdict(estimate).items()}
            for name, estimate in self.metrics.items()
        }
        names = "suite", "policy", "episodes", "maps", "outcomes", "seconds", "steps_per_second"
        facts = {name: getattr(self, name) for name in names}
        return {**facts, "metrics": metrics, "notes": list(self.notes)}
