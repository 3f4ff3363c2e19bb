"""The outcome of an evaluation."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hairpin.config.suites import Suite
from hairpin.evaluation.metrics import METRICS, Unit, summarise
from hairpin.evaluation.statistics import Estimate
from hairpin.evaluation.verdict import Verdict, judge, parse_rules
from hairpin.runs.records import EpisodeRecord


@dataclass(frozen=True)
class Evaluation:
    definition: Suite
    policy: str
    records: list[EpisodeRecord] = field(repr=False)
    seconds: float
    seed: int = 0
    independent: Unit = "episodes"
    seen: frozenset[str] = frozenset()
    """Fingerprints of those of the maps that the policy was trained or chosen on."""
    notes: tuple[str, ...] = ()
    """What a reader of the figures should know, such as that the policy searched."""
    training_maps: "Evaluation | None" = None
    """The same policy and settings on maps that it was trained on."""
    baselines: Mapping[str, "Evaluation"] = field(default_factory=dict)
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Names of the maps that could not be used, by the reason."""
    deviations: Mapping[str, float] = field(default_factory=dict)
    """Standard deviations between scenes, from a suite that scores whole scenes."""
    steps: int | None = None
    """Agent steps, where they are not the actions of the records."""
    weights_sha256: str | None = None
    """Of the network that drove. None for a policy that has none."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The settings, by dotted key, that make this other than the suite's test of the policy."""
    gaps: tuple[str, ...] = ()
    """What was left out or not unseen, which makes the verdict inconclusive."""

    @property
    def suite(self) -> str:
        return self.definition.name

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return summarise(self.records, self.independent, self.definition.metrics or METRICS)

    @cached_property
    def verdict(self) -> Verdict:
        figures, required = summarise(self.records, self.independent), self.definition.require
        rules = parse_rules(required) or next(
            (
                x
                for x in map(parse_rules, self.definition.thresholds)
                if all(rule.metric in figures for rule in x)
            ),
            (),
        )
        return judge(rules, figures, required=bool(required), gaps=self.gaps)

    @cached_property
    def per_map(self) -> list["Evaluation"]:
        """The episodes of each map alone. Their intervals speak of that map only."""
        groups = defaultdict(list)
        for record in self.records:
            groups[record.map].append(record)
        groups.pop("", None)
        return [
            replace(self, records=records, independent=self._unit_within(records))
            for records in groups.values()
        ]

    @property
    def episodes(self) -> int:
        return len({record.episode for record in self.records})

    @property
    def maps(self) -> int:
        return len({record.map for record in self.records} - {""})

    @property
    def outcomes(self) -> dict[str, int]:
        return dict(Counter(record.outcome for record in self.records).most_common())

    @property
    def steps_per_second(self) -> float:
        return (self.steps or sum(len(record.actions) for record in self.records)) / self.seconds

    def summary(self) -> dict[str, Any]:
        """All but the records, as JSON."""
        names = "suite policy seed maps independent outcomes seconds steps_per_second"
        training = self.training_maps
        return {
            **{name: getattr(self, name) for name in names.split()},
            "weights_sha256": self.weights_sha256,
            "overrides": dict(self.overrides),
            "agents": len(self.records),
            "seen_maps": len(self.seen),
            **self._figures(),
            "verdict": self.verdict.summary(),
            "notes": list(self.notes),
            "left_out": {reason: list(names) for reason, names in self.left_out.items()},
            "deviations": dict(self.deviations),
            "training_maps": training and {"maps": training.maps, **training._figures()},
            "baselines": {name: each._figures() for name, each in self.baselines.items()},
            "per_map": [each._map_figures() for each in self.per_map],
        }

    def _figures(self) -> dict[str, Any]:
        metrics = {name: estimate.summary() for name, estimate in self.metrics.items()}
        return {"episodes": self.episodes, "metrics": metrics}

    def _map_figures(self) -> dict[str, Any]:
        name, fingerprint = self.records[0].scene, self.records[0].map
        facts = {"name": name, "fingerprint": fingerprint, "seen": fingerprint in self.seen}
        return facts | self._figures()

    def _unit_within(self, records: list[EpisodeRecord]) -> Unit:
        """Where the seed changes nothing, the episodes of a map are one episode repeated."""
        distinct = {(each.agent, each.episode_return, *each.totals.values()) for each in records}
        repeated = len(distinct) == len({each.agent for each in records})
        return self.independent if repeated else "episodes"
