"""Which episodes went wrong, which of them are the worst, and which the page has room for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from hairpin.runs.records import INFRACTIONS, EpisodeRecord, Event

Episode = Sequence[EpisodeRecord]
"""The records of all of its agents."""

MOST_FAILURES = 300
MOST_TRACKS, MOST_NETWORKS = 200, 32  # a road network takes ten times the room of a circuit
USUAL_TRACKS, _USUAL_NETWORKS, _USUAL_EPISODES = 32, 12, 32
_MOST_AGENT_STEPS = 1_000_000
_CRASHES = "collision", "offroad"


def mishap(record: EpisodeRecord) -> Event | None:
    """Find why an agent failed, or in a task without success, its first infraction."""
    if record.success or not record.scene:
        return None
    causes = INFRACTIONS if record.success is None else (record.outcome,)
    ending = (
        None if record.success is None else Event(len(record.actions) - 1, record.outcome, True)
    )
    return next((event for event in record.events if event.name in causes), ending)


def went_wrong(record: EpisodeRecord) -> bool:
    return record.success is False or mishap(record) is not None


def worst_failures(records: Iterable[EpisodeRecord]) -> list[EpisodeRecord]:
    """List up to `MOST_FAILURES`: crashes before other failures, and the lowest return first."""

    def rank(record: EpisodeRecord) -> tuple[bool, float]:
        event = mishap(record)
        return not (event and event.name in _CRASHES), record.episode_return

    return sorted(filter(went_wrong, records), key=rank)[:MOST_FAILURES]


def choose_episodes(records: Sequence[EpisodeRecord], on_tracks: bool) -> list[Episode]:
    """Choose the episodes of the worst failures, and where those are few, others beside them."""
    episodes, by_map = defaultdict(list), defaultdict(list)
    for record in records:
        episodes[record.episode].append(record)
    for together in sorted(episodes.values(), key=lambda each: not any(map(went_wrong, each))):
        by_map[together[0].fingerprint].append(together[0])
    maps_in_turn = [first for turn in zip_longest(*by_map.values()) for first in turn if first]

    chosen: dict[int, Episode] = {}
    maps: set[str] = set()
    steps = 0
    for candidates, most_maps, most_episodes in (
        (worst_failures(records), MOST_TRACKS if on_tracks else MOST_NETWORKS, MOST_FAILURES),
        (maps_in_turn, USUAL_TRACKS if on_tracks else _USUAL_NETWORKS, _USUAL_EPISODES),
    ):
        for record in candidates:
            if len(chosen) >= most_episodes or steps >= _MOST_AGENT_STEPS:
                break
            has_room = record.fingerprint in maps or len(maps) < most_maps
            if has_room and record.episode not in chosen:
                chosen[record.episode] = episodes[record.episode]
                maps.add(record.fingerprint)
                steps += sum(len(each.actions) for each in episodes[record.episode])
    return list(chosen.values())
