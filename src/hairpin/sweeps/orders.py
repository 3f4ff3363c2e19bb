"""What a sweep asks of its child processes. An order and its answer are files of JSON."""

import faulthandler
import json
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from hairpin.config.base import Tree
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.distributed.group import LostWorkerError
from hairpin.errors import HairpinError
from hairpin.evaluation.evaluate import compare
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.request import Request
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.scenes import scenes_to_test
from hairpin.evaluation.stored import store_evaluation
from hairpin.loading.policies import load_policy
from hairpin.report.write import write_final_report
from hairpin.runs.folder import RunFolder
from hairpin.sweeps.scoring import Figures, Scorer
from hairpin.training.launch import resume, train
from hairpin.training.trainer import Progress, TrainingResult

ORDER, ANSWER = "order.json", "answer.json"
EARLY_SHARE = 1 / 3
STOPPED = "It was stopped by a signal."
_STALL_SECONDS = 600


@dataclass(frozen=True)
class Order:
    setup: str
    unswept: Tree
    """The whole config of the unswept setup."""
    episodes: int
    trust_code: bool
    trusted: list[str]
    """The code that the user has named, which runs may name too."""
    watch_for_stalls: bool
    run: str = ""
    overrides: Tree = field(default_factory=dict)
    draw: int = 0
    sides: list[list[str]] = field(default_factory=list)
    """For the test: the unswept setup's runs and the champion's, the best first."""


class OrderRunner:
    """Its public methods, but for `attempt`, are the names of the jobs."""

    def __init__(self) -> None:
        self.scorer: Scorer | None = None
        self.watched_at: float | None = None

    def attempt(self, name: str, folder: Path) -> str | None:
        """Return what went wrong if anything did, with the gist in the first line."""
        order = Order(**json.loads((folder / ORDER).read_bytes()))
        self.watched_at = 0.0 if order.watch_for_stalls else None
        self._show_life()
        try:
            answer = getattr(self, name)(order)
        except LostWorkerError as error:
            return f"{STOPPED}\n{error}"
        except HairpinError as error:
            return str(error)
        except Exception as error:  # noqa: BLE001 (it is recorded, and the sweep goes on)
            return f"{type(error).__name__}: {error}\n{traceback.format_exc()}".strip()
        (folder / ANSWER).write_text(json.dumps(answer), encoding="utf-8")
        return None

    def begin(self, order: Order) -> Figures:
        """Train for the first part of the budget, and score the weights as they are then.

        The run is stopped as by Ctrl-C, so that the scoring is not charged to its minutes.
        """
        is_stopping = False

        def on_progress(progress: Progress) -> None:
            nonlocal is_stopping
            self._show_life()
            if (
                progress.activity == "training"
                and progress.share >= EARLY_SHARE
                and not is_stopping
            ):
                is_stopping = True
                signal.raise_signal(signal.SIGINT)

        result = self._train(order, on_progress)
        if result.interrupted and not is_stopping:
            raise HairpinError(STOPPED)
        return self._score(RunFolder(order.run).checkpoint(result.steps), order)

    def finish(self, order: Order) -> Figures:
        """Train to the end, and score the best checkpoint."""
        if self._train(order, self._show_life).interrupted:
            raise HairpinError(STOPPED)
        return self._score(RunFolder(order.run).best, order)

    def test(self, order: Order) -> dict[str, Any]:
        unswept, champions = order.sides
        for each in () if order.trust_code else (*unswept, *champions):
            RunFolder(each).check_trust(order.trusted)
        config, run = apply_overrides(order.unswept, {}), RunFolder(champions[0])
        options: dict[str, Any] = {"trust_code": True, "on_progress": self._show_life}
        address = config.env.id if config.is_remote else None  # which no run may choose by itself
        if config.remote.take_over:  # nor this
            options["overrides"] = {"remote.take_over": True}
        comparison = compare(unswept, champions, env=address, **options) if unswept else None
        alone = comparison.b[0] if comparison else self._test_alone(run, config)
        write_final_report(run, run.read_config(), ())
        kept = "episodes", "maps", "seen_maps", "metrics", "notes", "weights_sha256", "overrides"
        return {
            "champion": {name: alone.summary()[name] for name in kept},
            "comparison": comparison and comparison.summary(),
        }

    def _test_alone(self, run: RunFolder, unswept: Config) -> Evaluation:
        """In the unswept setup's world, although none of that setup's runs came through."""
        policy = load_policy(run.path, trust_code=True)
        request = Request.of(load_suite("unseen"), trust_code=True)
        evaluator = Evaluator(request, policy, unswept, scenes_to_test(unswept)).with_policy(policy)
        result = evaluator.run(self._show_life)
        store_evaluation(result, evaluator.config, run.path)
        return result

    def _train(self, order: Order, on_progress: Callable[[Progress], None]) -> TrainingResult:
        run = RunFolder(order.run)
        if not run.config_file.exists():
            start = partial(train, order.setup, out=run.path, overrides=order.overrides)
            return start(trust_code=order.trust_code, on_progress=on_progress)
        with filelock.FileLock(run.lock_file):
            pass  # the worker that it was taken over from may still be stopping
        if not order.trust_code:
            run.check_trust(order.trusted)
        return resume(run.path, trust_code=True, on_progress=on_progress)

    def _score(self, checkpoint: Path, order: Order) -> Figures:
        self.scorer = self.scorer or Scorer(apply_overrides(order.unswept, {}), order.episodes)
        return self.scorer.score(checkpoint, order.draw, self._show_life)

    def _show_life(self, *_: object) -> None:
        if self.watched_at is not None and time.monotonic() - self.watched_at > 1:
            self.watched_at = time.monotonic()
            faulthandler.dump_traceback_later(_STALL_SECONDS, exit=True)
