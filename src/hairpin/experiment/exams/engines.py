"""The kind of exam that a suite calls for, and running several as one piece of work."""

import importlib.util
from collections.abc import Callable, Sequence

from hairpin.errors import InputError
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.suites import Suite
from hairpin.experiment.exams.exam import Exam
from hairpin.experiment.exams.open_loop import OpenLoopExam
from hairpin.experiment.workers.likeness import require_alike

OnProgress = Callable[[int, int], None]
"""Hears how many episodes have finished, and how many there are."""
_REALISM = "hairpin.experiment.exams.realism"  # by name, so that it and its metric can be deleted


def exam_type(suite: Suite) -> type[Exam]:
    if suite.engine != "realism":
        return OpenLoopExam if suite.engine == "open-loop" else Exam
    if importlib.util.find_spec(_REALISM) is None:
        raise InputError(f"The suite {suite.name} needs realism, which this installation lacks.")
    found: type[Exam] = importlib.import_module(_REALISM).RealismExam
    return found


def run_exams(exams: Sequence[Exam], on_progress: OnProgress | None = None) -> list[Evaluation]:
    total, done, results = sum(exam.episodes for exam in exams), 0, []

    def on_step(finished: int) -> None:
        if on_progress:
            on_progress(done + finished, total)

    for exam in exams:
        require_alike(exam.request.team, exam.used, exam.policy)
        results.append(exam.run(on_step))
        done += exam.episodes
    return results
