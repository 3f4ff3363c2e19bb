"""Evaluating a policy, beside the suite's baselines and its own figures on its training maps."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hairpin.config.loading import apply_overrides
from hairpin.errors import InputError
from hairpin.evaluation.applying import check_applied
from hairpin.evaluation.engines import evaluator_type, run_evaluators
from hairpin.evaluation.evaluator import Evaluator, PolicySource
from hairpin.evaluation.logged import starts_as_logged
from hairpin.evaluation.options import Options, output_path, outputs_of, requested
from hairpin.evaluation.outputs import check_outputs, write_outputs
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.verdict import parse_rules
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.sets import split_maps, training_maps
from hairpin.policy.scripted import FollowLog
from hairpin.sharing import is_withheld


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
        suite = request.suite.requiring(options.get("require", ()))
        request, kind = replace(request, suite=suite), evaluator_type(suite)
        lead = kind.of(request, kind.policy_from(policy, request.trust_code))
        evaluator, baselines = lead.for_rival(lead.policy).searching(search), _baselines(lead)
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
    write_outputs(result, evaluator, policy, records, video)
    return result


def _baselines(evaluator: Evaluator) -> list[Evaluator]:
    """The suite's, but for the policy itself and for a log that these episodes do not have."""
    suite, trust_code = evaluator.request.suite, evaluator.request.trust_code
    has_log = suite.logged or (
        evaluator.scenes and starts_as_logged(evaluator.used, evaluator.config.sim)
    )
    rivals = (
        evaluator.policy_from(x, trust_code) for x in suite.baselines if x != evaluator.policy.name
    )
    usable = (x for x in rivals if has_log or not isinstance(x, FollowLog))
    return [evaluator.for_rival(x).searching(None if x.setup else 0) for x in usable]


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
