"""Evaluating a policy on the maps and in the setup that it, the suite or the user names."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hairpin.errors import InputError
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.verdict import parse_rules
from hairpin.experiment.outputs import check_outputs, write_outputs
from hairpin.experiment.request import Request
from hairpin.experiment.suite_files import load_suite
from hairpin.experiment.training import Paths
from hairpin.experiment.trials import OnProgress, PolicySource, Trial, run_trials, trial_type
from hairpin.experiment.workers.sharding import sharded


def evaluate(
    policy: PolicySource,
    *,
    suite: str | Path = "unseen",
    maps: Paths | None = None,
    routes: str | Path | None = None,
    episodes: int | None = None,
    seed: int = 0,
    conditioning: str | None = None,
    setup: str | Path | None = None,
    env: str | None = None,
    search: int | None = None,
    convention: str | None = None,
    device: str | None = None,
    workers: int = 1,
    overrides: Mapping[str, Any] | None = None,
    require: str | Iterable[str] = (),
    records: str | Path | None = None,
    video: str | Path | None = None,
    submission: str | Path | None = None,
    trust_code: bool = False,
    on_progress: OnProgress | None = None,
) -> Evaluation:
    """Run a policy through a suite's episodes, which `seed` and the maps alone decide.

    `require` has rules such as `"success>=0.95"` for the result's `verdict`. The result is also
    kept in the policy's run folder, when it is named by one. `on_progress` hears how many
    episodes have finished, and how many there are. The suite `wosac` writes its rollouts to
    `submission`, and also takes such a file as `policy`. `search` is the number of simulations
    for each decision, by default that of the policy's run.
    """
    with sharded("evaluate", locals()) as (team, changes):
        chosen = load_suite(suite, require)
        flags = {"maps": maps, "episodes": episodes, "env": env, "conditioning": conditioning}
        flags |= {"routes": routes, "convention": convention, "device": device, "search": search}
        request = replace(Request.of(chosen, seed, setup, changes, trust_code, **flags), team=team)
        kind = trial_type(chosen)
        lead = kind.of(request, kind.policy_from(policy, trust_code))
        trial, baselines = lead.for_rival(lead.policy), lead.baselines()
        if wanted := [*chosen.metrics, *(rule.metric for rule in parse_rules(chosen.require))]:
            trial.check(wanted)
        for baseline in baselines:
            baseline.check()
        if team.leads:
            check_outputs(trial, records, video)
        if submission:
            if records and Path(records).resolve() == Path(submission).resolve():
                raise InputError(f"The records and the submission cannot both be {submission}.")
            trial = trial.submitting(Path(submission))
        familiar, notes = _training_trial(trial)

        result, *others = run_trials([trial, *baselines, *familiar], on_progress)
    result = replace(
        result,
        notes=result.notes + notes,
        training_maps=others.pop() if familiar else None,
        baselines={each.policy: each for each in others},
    )
    if team.leads:
        write_outputs(result, trial, policy, records, video)
    return result


def _training_trial(trial: Trial) -> tuple[list[Trial], tuple[str, ...]]:
    """The trial on training maps if there is one, or else a note if there should have been."""
    try:
        if (familiar := trial.on_training_maps()) is None:
            return [], ()
        if familiar.scenes[0].is_track != trial.scenes[0].is_track:
            raise InputError("They are for another task.")
    except InputError as error:
        return [], (f"No figures for the training maps. {error}",)
    return [familiar], ()
