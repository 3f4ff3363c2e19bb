"""The entry point `evaluate`: resolve, check, run, and write the outputs."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from hairpin.config.env import is_address
from hairpin.config.loading import apply_overrides, config_text
from hairpin.config.suites import Suite
from hairpin.distributed.launch import cores_per_worker, join_group, local_workers
from hairpin.errors import InputError, suggest
from hairpin.evaluation.cross_play import CrossPlayEvaluator
from hairpin.evaluation.evaluator import Evaluator, PolicySource
from hairpin.evaluation.open_loop import OpenLoopEvaluator
from hairpin.evaluation.ranks import check_ranks_agree
from hairpin.evaluation.request import FLAG_KEYS, Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.scenes import starts_as_logged
from hairpin.evaluation.stored import store_evaluation
from hairpin.evaluation.tubs import TubEvaluator, on_tubs_if_meant
from hairpin.evaluation.unused_settings import check_applied
from hairpin.evaluation.verdict import parse_rules
from hairpin.maps.collection import LazyScenes, by_kind, entries_of
from hairpin.maps.sets import split_maps, training_maps
from hairpin.policy.base import Policy
from hairpin.render.encoding import check_video_file
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output
from hairpin.runs.records import write_records
from hairpin.sharing import is_withheld

OnProgress = Callable[[int, int], None]
"""It hears how many episodes have finished, and how many there are."""
_REALISM = "hairpin.evaluation.wosac"  # imported by name, so that users can delete it
_ENGINES: dict[str, type[Evaluator]] = {
    "episodes": Evaluator,
    "open-loop": OpenLoopEvaluator,
    "tubs": TubEvaluator,
}
_MOST_WORKERS = 1024


class Options(TypedDict, total=False):
    """Each is the flag of its name, but for `overrides`, which has any `--section.key`."""

    suite: str | Path
    maps: str | Path | Sequence[str | Path] | None
    routes: str | Path | None
    data: str | Path | Sequence[str | Path] | None
    episodes: int | None
    seed: int
    among: str | Path | Sequence[str | Path] | None
    conditioning: str | None
    setup: str | Path | None
    env: str | None
    convention: str | None
    device: str | None
    workers: int
    overrides: Mapping[str, Any] | None
    require: str | Iterable[str]
    records: str | Path | None
    video: str | Path | None
    trust_code: bool
    on_progress: OnProgress | None


def evaluate(
    policy: PolicySource,
    *,
    search: int | None = None,
    submission: str | Path | None = None,
    **options: Unpack[Options],
) -> Evaluation:
    """Run a policy through a suite's episodes, which `seed` and the maps alone decide.

    The options are the flags of `hairpin eval`: `suite`, `maps`, `routes`, `data`, `episodes`,
    `seed`, `among`, `conditioning`, `setup`, `env`, `convention`, `device`, `workers`, `records`,
    `video`, `trust_code`, and `require`, with rules such as `"success>=0.95"` for the result's
    `verdict`. `overrides` sets any config key, as in `{"sim.race.cars": 2}`. `on_progress` hears
    how many episodes have finished, and how many there are.

    `search` is the number of simulations for each decision, by default that of the policy's run.
    The suite `wosac` writes its rollouts to `submission`, and also takes such a file as `policy`.
    The result is stored in the policy's run folder, when it is named by one.
    """
    arguments = {"policy": policy, "search": search, "submission": submission}
    with open_request("evaluate", arguments, options, options.get("require", ())) as request:
        loaded = evaluator_type(request.suite).load_policy(policy, request.trust_code)
        request = on_tubs_if_meant(request, [loaded])
        suite, base = request.suite, evaluator_type(request.suite).of(request, loaded)
        evaluator, baselines = base.with_policy(base.policy, search), baseline_evaluators(base)
        check_applied([evaluator])
        if wanted := [
            *suite.metrics,
            *(rule.metric for rule in parse_rules(suite.require, suite.custom_metrics)),
        ]:
            evaluator.check(wanted)
        for baseline in baselines:
            baseline.check()
        outputs = (
            output_path(options.get("records")),
            output_path(options.get("video")),
            run_of(policy),
        )
        check_outputs(evaluator, *outputs)
        if rollouts := output_path(submission):
            if outputs[0] and outputs[0].resolve() == rollouts.resolve():
                raise InputError(f"The records and the submission cannot both be {submission}.")
            evaluator = evaluator.with_submission(rollouts)
        try:
            training, notes = _on_training_maps(evaluator), []
        except InputError as error:
            training, notes = [], [f"No metrics for the training maps. {error}"]
        evaluators = [evaluator, *baselines, *training]
        result, *others = run_evaluators(evaluators, options.get("on_progress"))
    result = replace(
        result,
        notes=(*result.notes, *notes),
        training_maps=others.pop() if training else result.training_maps,
        baselines={**result.baselines, **{each.policy: each for each in others}},
    )
    write_outputs(result, evaluator, *outputs)
    return result


def evaluator_type(suite: Suite) -> type[Evaluator]:
    if suite.among:
        if suite.engine != "episodes":
            raise InputError(f"The suite {suite.name} has no place for other drivers.")
        return CrossPlayEvaluator
    if suite.engine != "realism":
        return _ENGINES[suite.engine]
    if importlib.util.find_spec(_REALISM) is None:
        raise InputError(f"The suite {suite.name} needs realism, which this installation lacks.")
    found: type[Evaluator] = importlib.import_module(f"{_REALISM}.evaluator").RealismEvaluator
    return found


def run_evaluators(
    evaluators: Sequence[Evaluator], on_progress: OnProgress | None = None
) -> list[Evaluation]:
    """Run them in turn, and count their episodes as one piece of work."""
    total, done, results = sum(evaluator.episodes for evaluator in evaluators), 0, []

    def on_step(finished: int) -> None:
        if on_progress:
            on_progress(done + finished, total)

    for evaluator in evaluators:
        check_ranks_agree(evaluator.request.group, evaluator.used_scenes, evaluator.policy)
        results.append(evaluator.run(on_step))
        done += evaluator.episodes
    return results


def write_outputs(
    result: Evaluation,
    evaluator: Evaluator,
    records: Path | None,
    video: Path | None,
    run: Path | None = None,
) -> None:
    """Store the result in the `run`, and write its records and its video. Only rank 0 does."""
    config = evaluator.config
    if not evaluator.request.group.is_rank_zero:
        return
    if run:
        store_evaluation(result, config, run)
    if records:
        write_records(records, result.records, config.world)
    if video:
        evaluator.write_video(video, result)


def check_outputs(
    evaluator: Evaluator, records: Path | None, video: Path | None, run: Path | None
) -> None:
    """Raise InputError now for what could not be written, or would overwrite something else."""
    if not evaluator.request.group.is_rank_zero:
        return
    if run:
        config_text(evaluator.config)  # this refuses a config that could not be stored
    if records and video and records.resolve() == video.resolve():
        raise InputError(f"The records and the video cannot both be {video}.")
    if video:
        check_video_file(video)
        evaluator.check_video()
    if records:
        check_output(records, "records")


def output_path(name: str | Path | None, label: str = "") -> Path | None:
    if name is None:
        return None
    if name == "":  # as from a shell variable that is not set
        raise InputError("The name of an output is empty.")
    path = Path(name).expanduser()
    if label and path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    return path.with_stem(f"{path.stem}-{label}") if label else path


def run_of(source: PolicySource) -> Path | None:
    run = RunFolder(source) if isinstance(source, str | Path) else None
    return run.path if run and run.best.exists() else None


@contextmanager
def open_request(
    function: str, arguments: dict[str, Any], options: Options, require: str | Iterable[str] = ()
) -> Iterator[Request]:
    """Start any workers, which make the same call and each run a part of the episodes."""
    for name in options.keys() - Options.__annotations__.keys():
        hint = suggest(name, [*Options.__annotations__, *arguments])
        raise TypeError(f"{function}() has no option '{name}'. {hint}")
    given: dict[str, Any] = {**arguments, **options, "on_progress": None}
    workers, suite = given.get("workers", 1), given.get("suite", "unseen")
    if not isinstance(workers, int) or not 1 <= workers <= _MOST_WORKERS:
        raise InputError(f"workers should be from 1 to {_MOST_WORKERS}, not {workers!r}.")
    threads = {"threads": cores_per_worker(workers)} if local_workers(workers) > 1 else {}
    overrides = {**threads, **(options.get("overrides") or {})}
    names = *FLAG_KEYS, "among", "seed", "setup", "trust_code"
    flags = {name: value for name, value in given.items() if name in names}
    job = {"job": function, "arguments": _to_json(given) if workers > 1 else {}}
    with join_group(workers, job) as group:
        yield replace(Request.of(suite, require=require, overrides=overrides, **flags), group=group)


def _to_json(value: Any) -> Any:
    if isinstance(value, Policy) or callable(value):
        raise InputError("Workers need a policy that they can load: name its run or its file.")
    if isinstance(value, Mapping):
        return {name: _to_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple | set):
        return [_to_json(each) for each in value]
    if value is None or isinstance(value, str | int | float | Path):
        return value
    raise InputError(f"Workers cannot be given a {type(value).__name__}.")


def baseline_evaluators(base: Evaluator) -> list[Evaluator]:
    """Make the suite's baselines, but for the policy itself and for a log that is not there."""
    suite, trust_code, scenes = base.request.suite, base.request.trust_code, base.used_scenes
    has_log = suite.logged or (scenes and starts_as_logged(scenes, base.config.sim))
    policies = (base.load_policy(x, trust_code) for x in suite.baselines if x != base.policy.name)
    usable = (each for each in policies if has_log or not each.needs_log)
    return [base.with_policy(each, None if each.setup else 0) for each in usable]


def _on_training_maps(evaluator: Evaluator) -> list[Evaluator]:
    """Make an evaluator for any maps that the policy was trained on, or raise InputError."""
    policy, request, config = evaluator.policy, evaluator.request, evaluator.config
    count = min(config.evaluation.training_episodes, evaluator.episodes)
    if not (count and evaluator.scenes and policy.setup and policy.trained_on):
        return []
    moved = {"maps.train": request.value_of("maps.train")}
    learnt = apply_overrides(policy.setup, moved if request.has_typed("maps.train") else {})
    if is_address(learnt.env.id) or config.sim.traffic.start == "route":
        return []
    if any(map(is_withheld, learnt.maps.train)):
        raise InputError("Say where they are with --maps.train PATH.")
    fewer = learnt.maps.model_copy(update={"generated": min(learnt.maps.generated, count)})
    found = split_maps(learnt.maps).training if learnt.maps.train else training_maps(fewer)
    found = by_kind(found)[0] or found  # a simulator takes scenarios or other maps
    scenes = LazyScenes(x for x in entries_of(found) if x.fingerprint in policy.trained_on)
    if not scenes:
        raise InputError("They have changed since the policy was trained.")
    if scenes[0].is_track != evaluator.scenes[0].is_track:
        raise InputError("They are for another task.")
    config = apply_overrides(config, {"maps.test": learnt.maps.train, "evaluation.episodes": count})
    return [replace(evaluator, config=config, scenes=scenes, purpose="training maps")]
