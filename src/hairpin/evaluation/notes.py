"""What a reader of an evaluation's figures should know."""

from collections.abc import Collection, Mapping, Sequence

from hairpin.config.schema import Config
from hairpin.evaluation.rollout import CUT_SHORT
from hairpin.integrations.sb3.policy import SB3Policy
from hairpin.policy.base import Policy
from hairpin.runs.records import EpisodeRecord

_NAMES_SHOWN = 20


def overlap_notes(policy: Policy, seen: Collection[str], maps: int) -> list[str]:
    if not seen:
        return []
    return [
        f"Not unseen: {policy.name} was trained or chosen on {len(seen)} of these {maps} maps, "
        "or on copies of them."
    ]


def cut_short_notes(policy: Policy, config: Config, records: Sequence[EpisodeRecord]) -> list[str]:
    cut = len({record.episode for record in records if record.outcome == CUT_SHORT})
    limit = f"evaluation.max_steps ({config.evaluation.max_steps:,})"
    return [f"Episodes of {policy.name} cut short by {limit}: {cut}."] if cut else []


def policy_notes(policy: Policy) -> list[str]:
    is_mirrored = isinstance(policy, SB3Policy) and policy.convention == "donkey"
    return [f"{policy.name} was taken to steer by --convention donkey."] * is_mirrored


def left_out_notes(left_out: Mapping[str, Sequence[str]], opening: str) -> list[str]:
    notes = []
    for problem, names in left_out.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        listed = ", ".join(names[:_NAMES_SHOWN]) + more
        notes.append(f"{opening}: {len(names)} with {problem} ({listed}).")
    return notes
