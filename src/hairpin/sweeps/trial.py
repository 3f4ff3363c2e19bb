"""What a sweep's child processes do: train a run, score it, and test the champion.

Their arguments and results are JSON. `unswept` is the whole config of the unswept setup, and
`trusted` lists the code that a run may name, or is None under `--trust-code`.
"""

import signal
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import filelock

from hairpin.config.base import Tree
from hairpin.config.env import is_address
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.distributed.group import LostWorkerError
from hairpin.distributed.process import report_progress
from hairpin.errors import HairpinError
from hairpin.evaluation.compare import compare
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.scenes import scenes_to_test, validation_maps
from hairpin.evaluation.stored import store_evaluation
from hairpin.loading.policies import load_policy
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.report.write import write_final_report
from hairpin.runs.folder import RunFolder
from hairpin.training.launch import resume, train
from hairpin.training.trainer import Progress

Metrics = dict[str, dict[str, Any]]
"""Each metric has its `mean`, `low` and `high`."""

STOPPED = "It was stopped by a signal."
_EARLY_SHARE = 1 / 3
_cached_validation_maps = cache(validation_maps)  # a child process serves one sweep


def train_run(
    setup: str, out: str, overrides: Tree, trusted: list[str] | None, early: bool
) -> Path:
    """Train or resume a run, and return its best checkpoint.

    If `early`, stop after a third of the budget and return the latest one. The run is stopped as
    by Ctrl-C, so that the scoring is not charged to its minutes.
    """
    run, is_pausing = RunFolder(out), False

    def on_progress(progress: Progress) -> None:
        nonlocal is_pausing
        report_progress()
        is_due = early and progress.activity == "training" and progress.share >= _EARLY_SHARE
        # Until PPO has had its turn, runs that differ in its settings may not differ at all.
        if is_due and not (is_pausing or progress.stage):
            is_pausing = True
            signal.raise_signal(signal.SIGINT)

    try:
        if run.config_file.exists():
            with filelock.FileLock(run.lock_file):
                pass  # the worker that it was taken over from may still be stopping
            if trusted is not None:
                run.check_trust(trusted)
            result = resume(out, trust_code=True, on_progress=on_progress)
        else:
            trust_code = trusted is None
            result = train(
                setup, out=out, overrides=overrides, trust_code=trust_code, on_progress=on_progress
            )
    except LostWorkerError as error:
        raise HairpinError(f"{STOPPED}\n{error}") from error
    if result.interrupted and not is_pausing:
        raise HairpinError(STOPPED)
    return run.checkpoint(result.steps) if early else run.best


def score_checkpoint(checkpoint: str, unswept: Tree, episodes: int, draw: int) -> Metrics:
    config = apply_overrides(unswept, {"evaluation.episodes": episodes})
    scenes = _cached_validation_maps(config.maps) if config.env.capabilities.takes_maps else ()
    scorer = make_scorer(load_policy(checkpoint, trust_code=True), config, scenes, draw)
    metrics = scorer.run(report_progress).metrics
    return {name: estimate.summary() for name, estimate in metrics.items()}


def make_scorer(policy: Policy, unswept: Config, scenes: Sequence[Scene], draw: int) -> Evaluator:
    """Give each `draw` validation episodes of its own, none of which chose the checkpoint.

    As in a comparison, a policy keeps its own sensor, but the world and the rewards are the same
    for all. Otherwise a search over rewards or rules would only find the easiest marking.
    """
    request = Request.of("unseen", seed=draw, trust_code=True)
    return Evaluator(request, policy, unswept.for_validation(), scenes, "sweep").with_policy(policy)


def compare_runs(
    sides: list[list[str]], unswept: Tree, trusted: list[str] | None
) -> dict[str, Any]:
    """Test the winner's runs against the unswept setup's. `sides` has those first, best first."""
    baselines, winners = sides
    for each in (*baselines, *winners):
        if trusted is not None:
            RunFolder(each).check_trust(trusted)
    config, champion = apply_overrides(unswept, {}), RunFolder(winners[0])
    options: dict[str, Any] = {"trust_code": True, "on_progress": report_progress}
    # No run may choose a host by itself, nor take a simulator over.
    address = config.env.id if is_address(config.env.id) else None
    if config.remote.take_over:
        options["overrides"] = {"remote.take_over": True}
    comparison = compare(baselines, winners, env=address, **options) if baselines else None
    summary = (comparison.b[0] if comparison else _evaluate_alone(champion, config)).summary()
    write_final_report(champion, champion.read_config(), ())
    names = "episodes", "maps", "seen_maps", "metrics", "notes", "weights_sha256", "overrides"
    return {
        "champion": {name: summary[name] for name in names},
        "comparison": comparison and comparison.summary(),
    }


def _evaluate_alone(run: RunFolder, unswept: Config) -> Evaluation:
    """Test in the unswept setup's world, although none of that setup's runs came through."""
    policy, request = load_policy(run.path, trust_code=True), Request.of("unseen", trust_code=True)
    evaluator = Evaluator(request, policy, unswept, scenes_to_test(unswept)).with_policy(policy)
    result = evaluator.run(report_progress)
    store_evaluation(result, evaluator.config, run.path)
    return result
