"""Evaluating a policy, beside the suite's baselines and its own figures on its training maps."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hairpin.errors import InputError
from hairpin.evaluation.logged import starts_as_logged
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.verdict import parse_rules
from hairpin.experiment.exams.applying import check_applied
from hairpin.experiment.exams.engines import exam_type, run_exams
from hairpin.experiment.exams.exam import Exam, PolicySource
from hairpin.experiment.exams.options import Options, output_path, outputs_of, requested
from hairpin.experiment.exams.outputs import check_outputs, write_outputs
from hairpin.experiment.setups.reading import overridden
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
        request, kind = replace(request, suite=suite), exam_type(suite)
        lead = kind.of(request, kind.policy_from(policy, request.trust_code))
        exam, baselines = lead.for_rival(lead.policy).searching(search), _baselines(lead)
        check_applied([exam])
        if wanted := [*suite.metrics, *(rule.metric for rule in parse_rules(suite.require))]:
            exam.check(wanted)
        for baseline in baselines:
            baseline.check()
        records, video = outputs_of(options)
        check_outputs(exam, policy, records, video)
        if rollouts := output_path(submission):
            if records and records.resolve() == rollouts.resolve():
                raise InputError(f"The records and the submission cannot both be {submission}.")
            exam = exam.submitting(rollouts)
        familiar: list[Exam] = []
        notes: list[str] = []
        try:
            familiar = _on_training_maps(exam)
        except InputError as error:
            notes = [f"No figures for the training maps. {error}"]

        result, *others = run_exams([exam, *baselines, *familiar], options.get("on_progress"))
    result = replace(
        result,
        notes=(*result.notes, *notes),
        training_maps=others.pop() if familiar else None,
        baselines={each.policy: each for each in others},
    )
    write_outputs(result, exam, policy, records, video)
    return result


def _baselines(exam: Exam) -> list[Exam]:
    """The suite's, but for the policy itself and for a log that these episodes do not have."""
    suite, trust_code = exam.request.suite, exam.request.trust_code
    has_log = suite.logged or (exam.scenes and starts_as_logged(exam.used, exam.config.sim))
    rivals = (exam.policy_from(x, trust_code) for x in suite.baselines if x != exam.policy.name)
    usable = (x for x in rivals if has_log or not isinstance(x, FollowLog))
    return [exam.for_rival(x).searching(None if x.setup else 0) for x in usable]


def _on_training_maps(exam: Exam) -> list[Exam]:
    """One exam, or none if the policy has no such maps. Raises InputError if they cannot be had."""
    policy, count = exam.policy, min(exam.config.evaluation.training_episodes, exam.episodes)
    if not (count and exam.scenes and policy.setup and policy.trained_on):
        return []
    moved = {"maps.train": exam.request.value_of("maps.train")}
    learnt = overridden(policy.setup, moved if exam.request.has_typed("maps.train") else {})
    if learnt.is_remote or exam.config.sim.traffic.start == "route":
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
    if scenes[0].is_track != exam.scenes[0].is_track:
        raise InputError("They are for another task.")
    config = overridden(exam.config, {"maps.test": learnt.maps.train, "evaluation.episodes": count})
    return [replace(exam, config=config, scenes=scenes, purpose="training maps")]
