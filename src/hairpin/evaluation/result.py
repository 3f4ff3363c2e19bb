"""The result of an evaluation: its records, and all that follows from them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hairpin.config.suites import Suite
from hairpin.evaluation.metrics import Unit, metrics_of, summarise
from hairpin.evaluation.metrics.base import Metric
from hairpin.evaluation.statistics import Estimate
from hairpin.evaluation.verdict import Verdict, find_estimates, parse_rules
from hairpin.runs.records import EpisodeRecord


@dataclass(frozen=True)
class Evaluation:
    """This is what `evaluate` returns."""

    definition: Suite
    policy: str
    records: list[EpisodeRecord] = field(repr=False)
    """There is one record for each agent of each episode."""
    seconds: float
    seed: int = 0
    independent: Unit = "episodes"
    """Intervals count each of these as one draw."""
    seen: frozenset[str] = frozenset()
    """The policy was trained or chosen on the maps with these fingerprints."""
    notes: tuple[str, ...] = ()
    """Notes say what a reader of the metrics should know, and include the gaps."""
    training_maps: "Evaluation | None" = None
    """This evaluates the same policy and settings on maps that it was trained on."""
    baselines: Mapping[str, "Evaluation"] = field(default_factory=dict)
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The maps that could not be used are named here, by the reason."""
    deviations: Mapping[str, float] = field(default_factory=dict)
    """The suite `wosac` gives each metric's standard deviation between scenes."""
    comparable: bool | None = None
    """The suite `wosac` says whether its score can be set beside published ones."""
    steps: int | None = None
    """A suite whose records have no actions counts its agent steps here."""
    weights_sha256: str | None = None
    """This identifies the network that drove, and is None for a policy without one."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """These settings, by dotted key, make it other than the suite's own test of the policy."""
    gaps: tuple[str, ...] = ()
    """Gaps say what was left out or not unseen, and make the verdict inconclusive."""

    @property
    def suite(self) -> str:
        return self.definition.name

    @cached_property
    def known_metrics(self) -> dict[str, Metric]:
        return metrics_of(self.definition, self.records)

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return summarise(
            self.records, self.independent, self.definition.reported, self.known_metrics
        )

    @cached_property
    def verdict(self) -> Verdict:
        """It judges the required rules, or else the first thresholds that could be measured."""
        found = summarise(self.records, self.independent, known=self.known_metrics)
        required, custom = self.definition.require, self.definition.custom_metrics
        thresholds = (parse_rules(each, custom) for each in self.definition.thresholds)
        measured = (rules for rules in thresholds if all(x.metric in found for x in rules))
        rules = parse_rules(required, custom) or next(measured, ())
        rows = {
            name: summarise(each.records, self.independent, known=self.known_metrics)
            for name, each in self.groups.items()
        }
        return Verdict(find_estimates(rules, found, rows), bool(required), self.gaps)

    @cached_property
    def groups(self) -> dict[str, "Evaluation"]:
        """Cross-play has an evaluation for each kind of other driver. `metrics` pools them all."""
        names = dict.fromkeys(record.group for record in self.records if record.group)
        return {
            name: replace(
                self, records=[replace(x, group="") for x in self.records if x.group == name]
            )
            for name in names
        }

    @cached_property
    def per_map(self) -> list["Evaluation"]:
        """Each has the episodes of one map, and its intervals speak of that map only."""
        groups = defaultdict(list)
        for record in self.records:
            groups[record.map].append(record)
        groups.pop("", None)
        return [replace(self, records=x, independent=self._unit_within(x)) for x in groups.values()]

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
        """Return everything but the records, as `--json` prints it."""
        names = "suite policy seed maps independent outcomes seconds steps_per_second"
        training = self.training_maps
        return {
            **{name: getattr(self, name) for name in names.split()},
            "weights_sha256": self.weights_sha256,
            "overrides": dict(self.overrides),
            "agents": len(self.records),
            "seen_maps": len(self.seen),
            **self._brief_summary(),
            "verdict": self.verdict.summary(),
            "notes": list(self.notes),
            "left_out": {reason: list(names) for reason, names in self.left_out.items()},
            "deviations": dict(self.deviations),
            "training_maps": training and {"maps": training.maps, **training._brief_summary()},
            "baselines": {name: each._brief_summary() for name, each in self.baselines.items()},
            "groups": {name: each._brief_summary() for name, each in self.groups.items()},
            "per_map": [each._map_summary() for each in self.per_map],
            **({} if self.comparable is None else {"comparable": self.comparable}),
        }

    def _brief_summary(self) -> dict[str, Any]:
        metrics = {name: estimate.summary() for name, estimate in self.metrics.items()}
        return {"episodes": self.episodes, "metrics": metrics}

    def _map_summary(self) -> dict[str, Any]:
        name, fingerprint = self.records[0].scene, self.records[0].map
        facts = {"name": name, "fingerprint": fingerprint, "seen": fingerprint in self.seen}
        return facts | self._brief_summary()

    def _unit_within(self, records: list[EpisodeRecord]) -> Unit:
        # Where the seed changes nothing, the episodes of a map are one episode repeated.
        distinct = {(each.agent, each.episode_return, *each.totals.values()) for each in records}
        repeated = len(distinct) == len({each.agent for each in records})
        return self.independent if repeated else "episodes"
