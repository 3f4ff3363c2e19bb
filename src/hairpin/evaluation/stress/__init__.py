"""`hairpin stress`: search for a policy's avoidable failures, and write each as a scenario."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hairpin.config.scenario import Scenario
from hairpin.errors import InputError, list_some
from hairpin.evaluation.evaluator import Evaluator, PolicySource
from hairpin.evaluation.request import Request
from hairpin.evaluation.scenes import sample_scenes
from hairpin.evaluation.stress.perturbing import find_scenarios
from hairpin.evaluation.stress.search import FEWEST_MEMBERS, POPULATION, Search, Subject, Trial
from hairpin.evaluation.unused_settings import check_applied
from hairpin.files import check_writable
from hairpin.loading.environments import make_environment
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scenarios.stage import Staged
from hairpin.runs.records import UNAVOIDABLE

CAVEAT = (
    "The search goes where it finds failures, so their share is no estimate of how often the "
    "policy fails. `hairpin eval` measures that, though for these ranges and not for real roads."
)
_MOST_EPISODES, _MOST_SCENARIOS, _CLIP_SECONDS = 100_000, 256, 8.0


@dataclass(frozen=True)
class Failure:
    file: Path
    scenario: str
    parameters: dict[str, float]
    trial: Trial = field(repr=False)
    staged: Staged = field(repr=False)  # as in its file

    @property
    def impact_speed(self) -> float:
        return self.trial.record.totals["impact_speed"]


@dataclass(frozen=True)
class Stress:
    policy: str
    sampler: str
    seed: int
    out: Path
    subjects: Sequence[Subject]
    failures: Sequence[Failure]
    videos: dict[tuple[str, str], Path]  # by scenario and kind
    notes: Sequence[str]

    @property
    def kinds(self) -> dict[tuple[str, str], list[Failure]]:
        """Group the failures by scenario and kind, with the hardest impact first in each."""
        groups: dict[tuple[str, str], list[Failure]] = {}
        for each in sorted(self.failures, key=lambda x: -x.impact_speed):
            groups.setdefault((each.scenario, each.trial.kind), []).append(each)
        return groups

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        rows = [count_trials(each) for each in self.subjects]
        return {
            **{name: getattr(self, name) for name in ("policy", "sampler", "seed")},
            **{name: sum(x[name] for x in rows) for name in ("episodes", "copies", "unavoidable")},
            "scenarios": rows,
            "failures": [
                {
                    **{"file": str(x.file), "scenario": x.scenario, "parameters": x.parameters},
                    **{"outcome": x.trial.record.outcome, "kind": x.trial.kind},
                }
                for x in self.failures
            ],
            "videos": list(map(str, self.videos.values())),
            "notes": list(self.notes),
        }


def count_trials(subject: Subject) -> dict[str, Any]:
    trials = subject.trials
    return {
        "name": subject.staged.name,
        "episodes": len(trials),
        "failures": sum(each.is_new for each in trials),
        "copies": sum(each.has_failed and not each.is_new for each in trials),
        "unavoidable": sum(each.record.outcome == UNAVOIDABLE for each in trials),
    }


def stress(
    policy: PolicySource,
    out: str | Path,
    *,
    maps: Sequence[str] | None = None,
    episodes: int = 3000,
    seed: int = 0,
    sampler: str = "evolution",
    videos: int = 24,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Callable[[int, int], None] = lambda finished, total: None,
    **options: Any,
) -> Stress:
    """Search the library, or `maps`, and fill the new folder `out`. `options` are as for eval."""
    folder = Path(out).expanduser()
    if not 1 <= episodes <= _MOST_EPISODES:
        raise InputError(f"--episodes should be from 1 to {_MOST_EPISODES:,}, not {episodes}.")
    if not str(out) or folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(f"--out should name a new or empty folder, and '{out}' is none.")
    request = Request.of("scenarios", seed=seed, maps=maps, overrides=overrides, **options)
    evaluator = Evaluator.of(request, Evaluator.load_policy(policy, request.trust_code))
    scenarios, notes = _choose_scenarios(evaluator, episodes)
    evaluator = evaluator.on_scenarios(LazyScenes(scenarios)).with_policy(evaluator.policy)
    check_applied([evaluator])
    evaluator.check()
    check_writable(folder / "report.html")

    worlds = max(min(POPULATION, episodes // (2 * len(scenarios))), FEWEST_MEMBERS)
    with closing(make_environment(evaluator.config, evaluator.scenes, worlds)) as env:
        search = Search(env, evaluator.driver, evaluator.config, scenarios, seed)
        search.run(episodes, sampler == "random", on_progress)
    failures = list(_write_failures(search.subjects, folder))
    notes += [CAVEAT] * (sampler != "random")
    result = Stress(
        evaluator.policy.name, sampler, seed, folder, search.subjects, failures, {}, notes
    )
    for kind, (worst, *_) in list(result.kinds.items())[: max(videos, 0)]:
        result.videos[kind] = _write_video(worst, evaluator)
    return result


def _choose_scenarios(evaluator: Evaluator, episodes: int) -> tuple[list[Staged], list[str]]:
    """Take as many maps as the episodes are enough for, and say which were left out."""
    scenes, seed = evaluator.scenes, evaluator.request.seed
    most = min(max(episodes // (2 * FEWEST_MEMBERS), 1), _MOST_SCENARIOS)
    entries = [entries_of(scenes)[x] for x in sample_scenes(scenes, most, seed)]
    found = [find_scenarios(entry, evaluator.config.maps, seed) for entry in entries]
    # The failures of an earlier search all lead back to a few scenarios.
    scenarios = list({x.fingerprint: x for each in found for x in each}.values())[:most]
    notes = []
    if len(entries) < len(scenes):
        notes.append(f"The seed chose {len(entries)} of the {len(scenes)} maps for these episodes.")
    if empty := [entry.name for entry, each in zip(entries, found, strict=True) if not each]:
        notes.append(f"Maps left out, as no car there has anyone to meet: {list_some(empty)}.")
    if not scenarios:
        raise InputError(notes[-1])
    return scenarios, notes


def _write_failures(subjects: Sequence[Subject], folder: Path) -> Iterator[Failure]:
    counts: dict[str, int] = {}
    for subject in subjects:
        staged = subject.staged
        stem = re.sub(r"[^a-z0-9_]+", "-", staged.name.lower()).strip("-")[:60] or "scenario"
        for trial in (each for each in subject.trials if each.is_new):
            counts[stem] = counts.get(stem, 0) + 1
            file, values = folder / f"{stem}-{counts[stem]:04d}.toml", subject.values(trial.shares)
            concrete: Scenario = staged.scenario.as_drawn(values, trial.record.seed)
            concrete.save(file)
            yield Failure(
                file, staged.name, values, trial, Staged(file.stem, concrete, staged.stage)
            )


def _write_video(failure: Failure, evaluator: Evaluator) -> Path:
    from hairpin.render.video import Clip, render_driving  # Matplotlib is slow to import

    config, path, staged = evaluator.config, failure.file.with_suffix(".mp4"), failure.staged
    record = replace(failure.trial.record, scene=staged.name, fingerprint=staged.fingerprint)
    brief = {"seconds": config.video.seconds or _CLIP_SECONDS}
    settings = config.video.model_copy(
        update=brief | {"tile_width": config.video.tile_width or 800}
    )
    clips, scenes = [Clip(record, [record])], LazyScenes([staged])
    render_driving(path, clips, scenes, config.sim, settings, evaluator.policy)
    return path
