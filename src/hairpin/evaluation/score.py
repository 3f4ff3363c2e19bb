"""Scoring stored records, whose episodes are played again for what they did not measure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.config.loading import apply_overrides
from hairpin.config.paths import Paths
from hairpin.config.schema import Config
from hairpin.config.suites import suite_names
from hairpin.envs.contract import CANNOT_REPEAT
from hairpin.errors import InputError
from hairpin.evaluation.episode import MOST_WORLDS, custom_observers
from hairpin.evaluation.evaluate import OnProgress, output_path
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.metrics import Unit
from hairpin.evaluation.metrics.custom import total_name
from hairpin.evaluation.metrics.quality import OBSERVED_TOTALS
from hairpin.evaluation.observers import MakeObserver
from hairpin.evaluation.quality import OBSERVERS
from hairpin.evaluation.replay import find_misfit, find_records, stored_config
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import Assignment, run_episodes, stopwatch
from hairpin.evaluation.scenes import scenes_of
from hairpin.evaluation.stored import RECORDS, SCORES, SUMMARY, StoredEvaluation, upgrade_format_1
from hairpin.loading.environments import make_environment
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Decision, Policy
from hairpin.runs.outputs import check_output
from hairpin.runs.records import (
    EpisodeRecord,
    joint_actions,
    keep_recorded,
    read_records,
    write_records,
)


def score(
    source: str | Path,
    *,
    suite: str | Path | None = None,
    require: str | Iterable[str] = (),
    maps: Paths | None = None,
    records: str | Path | None = None,
    trust_code: bool = False,
    on_progress: OnProgress | None = None,
) -> Evaluation:
    """Work out the metrics of a run's latest evaluation, an evaluation, or a records file.

    The `suite` gives the metrics, your own among them, and the rules, while the episodes stay as
    they were driven. Their actions are played again, so the policy is not needed, but the maps
    are: `maps` says where they are now. `records` is a file for the records with their new totals.
    """
    file, out = find_records(Path(source).expanduser(), 0), output_path(records)
    if out and out.resolve() == file.resolve():
        raise InputError(f"{out} holds the records that are to be scored. Name another file.")
    if out:
        check_output(out, "records")
    is_stored = file.name in (RECORDS, SCORES) and file.with_name(SUMMARY).exists()
    if Path(source).expanduser().is_dir() and not is_stored:  # it has only its validation
        raise InputError(f"{source} has no evaluation to score. Make one with `hairpin eval`.")
    summary = StoredEvaluation(file.parent).summary if is_stored else {}
    suite = suite or (summary["suite"] if summary.get("suite") in suite_names() else "unseen")
    request = Request.of(suite, require=require, trust_code=trust_code)
    if not (found := read_records(file)):
        raise InputError(f"{file} has no records.")
    config, custom = config_of(file, found, maps, trust_code), request.suite.custom_metrics
    # Traffic of an earlier version lacks the totals from which its quality follows.
    lacks_quality = any(len(x.actions) and "wrong_way_distance" not in x.totals for x in found)
    built_in = OBSERVERS if lacks_quality and config.task == "traffic" else ()
    observers = [*built_in, *custom_observers(request.suite)]

    result = _as_stored(Evaluation(request.suite, str(source), found, 0.0), summary)
    with stopwatch() as elapsed:
        try:
            if not summary:
                unit = Evaluator(
                    request, _Playback([]), config, scenes_of(found, config)
                ).independent
                result = replace(result, independent=unit)
            if observers:
                result = _measure_again(result, config, observers, on_progress)
        except InputError as error:
            if custom:
                raise
            result = replace(result, notes=(*result.notes, f"Only the records were read. {error}"))
        result = replace(result, seconds=max(elapsed(), 1e-3))
    if out:
        write_records(out, result.records, config.world)
    return result


def config_of(
    file: Path, records: Sequence[EpisodeRecord], maps: Paths | None, trust_code: bool
) -> Config:
    """Read the config that records were driven with, with as many maps as their episodes need."""
    changes = {"threads": None, "evaluation.episodes": max(each.episode for each in records) + 1}
    moved = {} if maps is None else {"maps.test": maps}
    return apply_overrides(stored_config(file, trust_code), changes | moved)


def play_again(
    records: Sequence[EpisodeRecord], config: Config, observers: Sequence[MakeObserver]
) -> Iterator[tuple[Sequence[EpisodeRecord], list[EpisodeRecord] | None]]:
    """Yield the records of each episode, with new ones if its agents drive as they did."""
    if not config.env.capabilities.can_replay:
        raise InputError(f"They were driven in {config.env.id}. {CANNOT_REPEAT}.")
    if not (config.env.capabilities.has_maps and all(len(each.actions) for each in records)):
        raise InputError("These records are not of drives through a map.")
    scenes = {each.fingerprint: each for each in entries_of(scenes_of(records, config))}
    episodes = list(_by_episode(records).values())
    for first in range(0, len(episodes), MOST_WORLDS):
        wave = episodes[first : first + MOST_WORLDS]
        used = LazyScenes(scenes[together[0].fingerprint] for together in wave)
        again = _by_episode(_play_wave(wave, used, config, observers))
        for together in wave:
            now = keep_recorded(again.get(together[0].episode, []), together)
            is_same = len(now) == len(together) and all(map(_drove_alike, together, now))
            yield together, now if is_same else None


def _play_wave(
    wave: Sequence[Sequence[EpisodeRecord]],
    scenes: Sequence[Scene],
    config: Config,
    observers: Sequence[MakeObserver],
) -> list[EpisodeRecord]:
    plan = [Assignment(first.episode, index, first.seed) for index, (first, *_) in enumerate(wave)]
    longest = max(len(record.actions) for together in wave for record in together)
    with closing(make_environment(config, scenes, len(wave), learning=True)) as env:
        slots = env.num_agents // env.num_worlds
        if any(find_misfit(env, x) or max(each.agent for each in x) >= slots for x in wave):
            return []
        return run_episodes(env, _Playback(wave), plan, max_steps=longest, observers=observers)


class _Playback(Policy):
    """This gives each world the recorded actions of one episode."""

    def __init__(self, episodes: Sequence[Sequence[EpisodeRecord]]) -> None:
        self.episodes, self.steps = episodes, 0

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        slots, self.steps = len(state) // len(self.episodes), self.steps + 1
        actions = [joint_actions(together, self.steps - 1, slots) for together in self.episodes]
        return Decision(np.concatenate(actions), state)


def _by_episode(records: Iterable[EpisodeRecord]) -> dict[int, list[EpisodeRecord]]:
    episodes = defaultdict(list)
    for record in records:
        episodes[record.episode].append(record)
    return episodes


def _drove_alike(was: EpisodeRecord, now: EpisodeRecord) -> bool:
    """Rules and rewards may have changed since, so only the drive itself is compared."""
    metres = (each.totals.get("distance", 0.0) for each in (was, now))
    is_as_long = (was.agent, len(was.actions)) == (now.agent, len(now.actions))
    return is_as_long and math.isclose(*metres, rel_tol=1e-4, abs_tol=1e-3)


def _measure_again(
    result: Evaluation,
    config: Config,
    observers: Sequence[MakeObserver],
    on_progress: OnProgress | None,
) -> Evaluation:
    """Add totals to the records. Those of a user's metrics are replaced, as its code may be new."""
    stale, records, changed = set(map(total_name, result.definition.custom_metrics)), [], 0
    episodes = result.episodes
    for done, (together, again) in enumerate(play_again(result.records, config, observers), 1):
        for index, was in enumerate(together):
            kept = {name: value for name, value in was.totals.items() if name not in stale}
            now = again[index].totals if again else {}
            added = {k: x for k, x in now.items() if k in stale or k in OBSERVED_TOTALS}
            records.append(replace(was, totals=added | kept))
        changed += again is None
        if on_progress:
            on_progress(done, episodes)
    if not changed:
        return replace(result, records=records)
    gap = (
        f"{changed} of the {episodes} episodes no longer play out as recorded, and give only the "
        "metrics that their records hold."
    )
    return replace(result, records=records, notes=(*result.notes, gap), gaps=(*result.gaps, gap))


def _as_stored(result: Evaluation, summary: Mapping[str, Any]) -> Evaluation:
    """Take from a stored evaluation's summary what its records do not say."""
    if not summary:
        note = "Records alone do not say whether their maps were unseen, or any were left out."
        unit: Unit = "maps" if result.maps else "episodes"
        return replace(result, independent=unit, notes=(note,))
    summary = summary if "weights_sha256" in summary else upgrade_format_1(summary)
    names = "policy", "seed", "independent", "weights_sha256", "overrides", "left_out"
    return replace(
        result,
        **{name: summary[name] for name in names if name in summary},
        seen=frozenset(each["fingerprint"] for each in summary["per_map"] if each["seen"]),
        notes=tuple(summary["notes"]),
        gaps=tuple(summary["verdict"]["gaps"]),
    )
