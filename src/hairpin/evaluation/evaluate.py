"""Evaluating a policy, beside the suite's baselines and its own figures on its training maps."""

import importlib.util
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, TypedDict, Unpack

from hairpin.config.loading import apply_overrides, config_text
from hairpin.config.suites import Suite
from hairpin.distributed.group import ProcessGroup
from hairpin.distributed.launch import cores_each, group_of, local_workers
from hairpin.errors import InputError, suggestion
from hairpin.evaluation.applying import check_applied, conditioning_notes
from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.evaluator import Evaluator, PolicySource, check_ranks_agree
from hairpin.evaluation.guests import displacement_notes
from hairpin.evaluation.logged import starts_as_logged
from hairpin.evaluation.open_loop import OpenLoopEvaluator
from hairpin.evaluation.request import FLAG_KEYS, Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.stored import store_evaluation
from hairpin.evaluation.verdict import parse_rules
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.sets import split_maps, training_maps
from hairpin.policy.base import Policy
from hairpin.policy.scripted import FollowLog
from hairpin.render.encoding import check_video_file
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output
from hairpin.runs.records import write_records
from hairpin.sharing import is_withheld

OnProgress = Callable[[int, int], None]
"""Hears how many episodes have finished, and how many there are."""
_REALISM = "hairpin.evaluation.wosac"  # by name, so that it can be deleted


def evaluator_type(suite: Suite) -> type[Evaluator]:
    if suite.engine != "realism":
        return OpenLoopEvaluator if suite.engine == "open-loop" else Evaluator
    if importlib.util.find_spec(_REALISM) is None:
        raise InputError(f"The suite {suite.name} needs realism, which this installation lacks.")
    found: type[Evaluator] = importlib.import_module(f"{_REALISM}.evaluator").RealismEvaluator
    return found


def run_evaluators(
    evaluators: Sequence[Evaluator], on_progress: OnProgress | None = None
) -> list[Evaluation]:
    total, done, results = sum(evaluator.episodes for evaluator in evaluators), 0, []

    def on_step(finished: int) -> None:
        if on_progress:
            on_progress(done + finished, total)

    for evaluator in evaluators:
        check_ranks_agree(evaluator.request.group, evaluator.used_scenes, evaluator.policy)
        results.append(evaluator.run(on_step))
        done += evaluator.episodes
    return results


_MOST_WORKERS = 1024


@contextmanager
def sharded(
    function: str, arguments: Mapping[str, Any]
) -> Iterator[tuple[ProcessGroup, dict[str, Any]]]:
    """The team for a call of `evaluate` or `compare`, and that call's overrides for a member."""
    workers = arguments["workers"]
    if not isinstance(workers, int) or not 1 <= workers <= _MOST_WORKERS:
        raise InputError(f"workers should be from 1 to {_MOST_WORKERS}, not {workers!r}.")
    orders = {name: x for name, x in arguments.items() if name != "on_progress"}
    job = {"job": function, "arguments": _as_json(orders) if workers > 1 else {}}
    threads = {"threads": cores_each(workers)} if local_workers(workers) > 1 else {}
    with group_of(workers, job) as group:
        yield group, threads | dict(arguments["overrides"] or {})


def _as_json(value: Any) -> Any:
    if isinstance(value, Policy):
        raise InputError("Workers need a policy that they can load: name its run or checkpoint.")
    if isinstance(value, Mapping):
        return {name: _as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple | set):
        return [_as_json(each) for each in value]
    if value is None or isinstance(value, str | int | float | Path):
        return value
    raise InputError(f"Workers cannot be given a {type(value).__name__}.")


class Options(TypedDict, total=False):
    """Each is the flag of its name, but for `overrides`, which has any `--section.key`."""

    suite: str | Path
    maps: str | Path | Sequence[str | Path] | None
    routes: str | Path | None
    episodes: int | None
    seed: int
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


@contextmanager
def requested(function: str, arguments: Mapping[str, Any], options: Options) -> Iterator[Request]:
    """Start any workers, which call `function` with the same `arguments` and `options`."""
    for name in options.keys() - Options.__annotations__.keys():
        hint = suggestion(name, [*Options.__annotations__, *arguments])
        raise TypeError(f"{function}() has no option '{name}'. {hint}")
    given = {"workers": 1, "overrides": None, **arguments, **options}
    with sharded(function, given) as (group, overrides):
        names = given.keys() & {*FLAG_KEYS, "seed", "setup", "trust_code"}
        suite = options.get("suite", "unseen")
        request = Request.of(
            suite,
            overrides=overrides,
            require=options.get("require", ()) if function == "evaluate" else (),
            **{name: given[name] for name in names},
        )
        yield replace(request, group=group)


def outputs_of(options: Options) -> tuple[Path | None, Path | None]:
    """Where the records and the video are to go."""
    return output_path(options.get("records")), output_path(options.get("video"))


def output_path(name: str | Path | None) -> Path | None:
    if name == "":  # as from a shell variable that is not set
        raise InputError("The name of an output is empty.")
    return None if name is None else Path(name).expanduser()


def check_outputs(
    evaluator: Evaluator, source: PolicySource, records: Path | None, video: Path | None
) -> None:
    """Raise InputError now for what could not be written, or would overwrite something else."""
    if not evaluator.request.group.is_rank_zero:
        return
    if _run_of(source):
        config_text(evaluator.config)  # refuses now what could not be kept later
    if records and video and records.resolve() == video.resolve():
        raise InputError(f"The records and the video cannot both be {video}.")
    if video:
        check_video_file(video)
        evaluator.check_video()
    if records:
        check_output(records, "records")


def write_outputs(
    result: Evaluation,
    evaluator: Evaluator,
    records: Path | None,
    video: Path | None,
    source: PolicySource | None = None,
) -> None:
    if not evaluator.request.group.is_rank_zero:
        return
    if source and (run := _run_of(source)):
        store_evaluation(result, evaluator.config, run.path)
    if records:
        write_records(records, result.records, evaluator.config.world)
    if video:
        _film(video, result, evaluator)


def _film(video: Path, result: Evaluation, evaluator: Evaluator) -> None:
    # Matplotlib is slow to import.
    from hairpin.render.video import choose_clips, render_driving, render_gym_env

    if evaluator.config.env.id:
        render_gym_env(video, result.records[0], evaluator.config.env)
    else:
        config, clips = evaluator.config, choose_clips(result.records, evaluator.config.video.tiles)
        render_driving(video, clips, evaluator.scenes, config.sim, config.video, evaluator.policy)


def _run_of(source: PolicySource) -> RunFolder | None:
    """The run that keeps the evaluations of a policy, if the policy is named by one."""
    return (
        run if not isinstance(source, Policy) and (run := RunFolder(source)).best.exists() else None
    )


def evaluate(
    policy: PolicySource,
    *,
    search: int | None = None,
    submission: str | Path | None = None,
    **options: Unpack[Options],
) -> Evaluation:
    """Run a policy through a suite's episodes, which `seed` and the maps alone decide.

    The options are the flags of `hairpin eval`: `suite`, `maps`, `routes`, `episodes`, `seed`,
    `conditioning`, `setup`, `env`, `convention`, `device`, `workers`, `records`, `video`,
    `trust_code`, and `require`, with rules such as `"success>=0.95"` for the result's `verdict`.
    `overrides` sets any config key, as in `{"sim.race.cars": 2}`. `on_progress` hears how many
    episodes have finished, and how many there are.

    `search` is the number of simulations for each decision, by default that of the policy's run.
    The suite `wosac` writes its rollouts to `submission`, and also takes such a file as `policy`.
    The result is kept in the policy's run folder, when it is named by one.
    """
    arguments = {"policy": policy, "search": search, "submission": submission}
    with requested("evaluate", arguments, options) as request:
        suite, kind = request.suite, evaluator_type(request.suite)
        lead = kind.of(request, kind.load_policy(policy, request.trust_code))
        evaluator, baselines = lead.with_policy(lead.policy).searching(search), _baselines(lead)
        check_applied([evaluator])
        if wanted := [*suite.metrics, *(rule.metric for rule in parse_rules(suite.require))]:
            evaluator.check(wanted)
        for baseline in baselines:
            baseline.check()
        records, video = outputs_of(options)
        check_outputs(evaluator, policy, records, video)
        if rollouts := output_path(submission):
            if records and records.resolve() == rollouts.resolve():
                raise InputError(f"The records and the submission cannot both be {submission}.")
            evaluator = evaluator.submitting(rollouts)
        familiar: list[Evaluator] = []
        notes: list[str] = []
        try:
            familiar = _on_training_maps(evaluator)
        except InputError as error:
            notes = [f"No figures for the training maps. {error}"]

        result, *others = run_evaluators(
            [evaluator, *baselines, *familiar], options.get("on_progress")
        )
    result = replace(
        result,
        notes=(*result.notes, *notes),
        training_maps=others.pop() if familiar else None,
        baselines={each.policy: each for each in others},
    )
    write_outputs(result, evaluator, records, video, policy)
    return result


def _baselines(evaluator: Evaluator) -> list[Evaluator]:
    """The suite's, but for the policy itself and for a log that these episodes do not have."""
    suite, trust_code = evaluator.request.suite, evaluator.request.trust_code
    has_log = suite.logged or (
        evaluator.scenes and starts_as_logged(evaluator.used_scenes, evaluator.config.sim)
    )
    rivals = (
        evaluator.load_policy(x, trust_code) for x in suite.baselines if x != evaluator.policy.name
    )
    usable = (x for x in rivals if has_log or not isinstance(x, FollowLog))
    return [evaluator.with_policy(x).searching(None if x.setup else 0) for x in usable]


def _on_training_maps(evaluator: Evaluator) -> list[Evaluator]:
    """One exam, or none if the policy has no such maps. Raises InputError if they cannot be had."""
    policy, count = (
        evaluator.policy,
        min(evaluator.config.evaluation.training_episodes, evaluator.episodes),
    )
    if not (count and evaluator.scenes and policy.setup and policy.trained_on):
        return []
    moved = {"maps.train": evaluator.request.value_of("maps.train")}
    learnt = apply_overrides(
        policy.setup, moved if evaluator.request.has_typed("maps.train") else {}
    )
    if learnt.is_remote or evaluator.config.sim.traffic.start == "route":
        return []
    if any(map(is_withheld, learnt.maps.train)):
        raise InputError("Say where they are with --maps.train PATH.")
    if learnt.maps.train:
        found = split_maps(learnt.maps).training
    else:
        fewer = {"generated": min(learnt.maps.generated, count)}
        found = training_maps(learnt.maps.model_copy(update=fewer))
    scenes = LazyScenes(x for x in entries_of(found) if x.fingerprint in policy.trained_on)
    if not scenes:
        raise InputError("They have changed since the policy was trained.")
    if scenes[0].is_track != evaluator.scenes[0].is_track:
        raise InputError("They are for another task.")
    config = apply_overrides(
        evaluator.config, {"maps.test": learnt.maps.train, "evaluation.episodes": count}
    )
    return [replace(evaluator, config=config, scenes=scenes, purpose="training maps")]


logger = logging.getLogger("hairpin")

_FAMILIAR = "evaluation.training_episodes"
_UNLIKE_REWARDS = "Returns cannot be compared, as each policy keeps the reward ranges it learnt."


def compare(
    a: PolicySource | Sequence[PolicySource],
    b: PolicySource | Sequence[PolicySource],
    *,
    search: int | Sequence[int] | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Find out how `b` differs from `a`. A list is one method trained from several seeds.

    The options are those of `evaluate`, but rules in `require` are on the difference b - a, and
    each policy gets its own `records` and `video`, with `-a` or `-b` added to the name. The first
    policy that has a setup decides the world for all, and each keeps its own sensor. `search`
    may be a pair, with the simulations of each side.
    """
    with requested("compare", {"a": a, "b": b, "search": search}, options) as request:
        suite, rules = request.suite, parse_rules(options.get("require", ()))
        first, second = _labelled("a", a), _labelled("b", b)
        sources, kind = first | second, evaluator_type(suite)
        policies = [kind.load_policy(source, request.trust_code) for source in sources.values()]
        host = max(policies, key=lambda each: 2 if each.setup else each.preset != Policy.preset)
        lead = reduce(Evaluator.unseen_by, policies, kind.of(request, host))
        evaluators = [
            lead.with_policy(policy).searching(_simulations(search, label in second))
            for label, policy in zip(sources, policies, strict=True)
        ]
        check_applied(evaluators)
        if request.value_of(_FAMILIAR) and request.has_typed(_FAMILIAR):
            raise InputError(f"--{_FAMILIAR} would have no effect: it is for `hairpin eval`.")
        unlike = _unlike_metrics(evaluators)
        if any(rule.metric in unlike for rule in rules):
            raise InputError(_UNLIKE_REWARDS)
        files = [[_marked(path, label) for path in outputs_of(options)] for label in sources]
        for evaluator, source, paths in zip(evaluators, sources.values(), files, strict=True):
            evaluator.check([*suite.metrics, *(rule.metric for rule in rules)])
            check_outputs(evaluator, source, *paths)

        results = run_evaluators(evaluators, options.get("on_progress"))
    for result, evaluator, source, paths in zip(
        results, evaluators, sources.values(), files, strict=True
    ):
        write_outputs(result, evaluator, *paths, source=source)
        for path in filter(None, paths):
            logger.info("Wrote %s, of %s.", path, result.policy)
    notes = [
        x
        for evaluator in evaluators
        for x in displacement_notes(evaluator.policy, evaluator.config, request, host)
    ]
    notes += [note for result in results for note in result.notes]
    notes += [*conditioning_notes(evaluators), *[_UNLIKE_REWARDS] * bool(unlike)]
    if suite.require:
        notes.append("The suite's own requirements are for `hairpin eval`, and were not judged.")
    count = len(first)
    return Comparison(results[:count], results[count:], rules, tuple(dict.fromkeys(notes)), unlike)


def _unlike_metrics(evaluators: Sequence[Evaluator]) -> tuple[str, ...]:
    rewards = {evaluator.config.sim.traffic.rewards for evaluator in evaluators}
    return ("return",) if len(rewards) > 1 else ()


def _labelled(label: str, side: PolicySource | Sequence[PolicySource]) -> dict[str, PolicySource]:
    runs = [side] if isinstance(side, Policy | str | Path) else list(side)
    if not runs:
        raise InputError(f"Side {label.upper()} has no policy.")
    if len({run if isinstance(run, Policy) else Path(run).resolve() for run in runs}) < len(runs):
        raise InputError(f"Side {label.upper()} names a run twice, which would hide their spread.")
    if len(runs) == 1:
        return {label: runs[0]}
    return {f"{label}{number}": run for number, run in enumerate(runs, 1)}


def _simulations(search: int | Sequence[int] | None, is_b: bool) -> int | None:
    if not isinstance(search, Sequence):
        return search
    if len(search) != 2:
        raise InputError(f"search takes one number, or one for each side, not {search!r}.")
    return search[is_b]


def _marked(path: Path | None, label: str) -> Path | None:
    if path and path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    return path and path.with_stem(f"{path.stem}-{label}")
