"""What a reader of an evaluation's figures should know."""

from collections.abc import Mapping, Sequence

from hairpin.evaluation.records import EpisodeRecord
from hairpin.evaluation.rollout import CUT_SHORT
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.reading import overridden
from hairpin.policy.base import Policy
from hairpin.policy.sb3.imported import SB3Policy

_NAMES_SHOWN = 20


def overlap_notes(policy: Policy, fingerprints: frozenset[str]) -> list[str]:
    if not (seen := fingerprints & policy.trained_on):
        return []
    return [
        f"Not unseen: {policy.name} was trained or chosen on {len(seen)} of these "
        f"{len(fingerprints)} maps, and its episodes there differ by seed only."
    ]


def policy_notes(policy: Policy, config: Config, records: Sequence[EpisodeRecord]) -> list[str]:
    notes = []
    if cut := len({record.episode for record in records if record.outcome == CUT_SHORT}):
        limit = f"evaluation.max_steps ({config.evaluation.max_steps:,})"
        notes.append(f"Episodes of {policy.name} cut short by {limit}: {cut}.")
    if isinstance(policy, SB3Policy) and policy.convention == "donkey":
        notes.append(f"{policy.name} was taken to steer by --convention donkey.")
    if terms := _rescaled_terms(policy, config):
        notes.append(
            f"{policy.name} learnt other ranges of {', '.join(terms)}, and so misreads "
            "their coefficients. A conditioning pins values without changing their scale."
        )
    return notes


def left_out_notes(left_out: Mapping[str, Sequence[str]], opening: str) -> list[str]:
    notes = []
    for problem, names in left_out.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        listed = ", ".join(names[:_NAMES_SHOWN]) + more
        notes.append(f"{opening}: {len(names)} with {problem} ({listed}).")
    return notes


def _rescaled_terms(policy: Policy, config: Config) -> list[str]:
    """Reward terms that the policy observes on another scale than it was trained with."""
    if policy.setup is None or config.is_gym or config.sim.task != "traffic":
        return []
    learnt = dict(overridden(policy.setup, {}).sim.traffic.rewards)
    used = dict(config.sim.traffic.rewards)
    return [
        name for name, (low, high) in learnt.items() if low < high and used[name] != (low, high)
    ]
