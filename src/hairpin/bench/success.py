"""How long a preset has to train before it drives, which is what its user waits for."""

import logging
from collections.abc import Iterator

from hairpin.bench.timing import Measurement, Options
from hairpin.bench.training import measure_learner, train_briefly
from hairpin.evaluation.evaluate import evaluate
from hairpin.runs.folder import RunFolder

logger = logging.getLogger("hairpin")

SUCCESS = {"race": 0.95, "traffic": 0.8}
_TIMES_AS_LONG = {"race": 5, "traffic": 20}  # as the measurement of steps a second
_EPISODES, _UNSEEN_ONLY = 64, {"evaluation.training_episodes": 0}
# The preset stays whole, but for its validation, and for checkpoints that are close together.
_TIMED = {
    "checkpoint.count": 30,
    "validation.screen": 1,
    "validation.episodes": 1,
    "background.mode": "off",
    "trackers.report": False,
}


def measure_preset(preset: str, options: Options) -> Iterator[Measurement]:
    """Measure the learner's steps a second, and then the preset's seconds to a given success."""
    yield from measure_learner(preset, options)
    wanted, budget = SUCCESS[preset], _TIMES_AS_LONG[preset] * options.seconds
    with train_briefly(preset, budget, _TIMED) as run:
        seconds = find_seconds_to_success(run, wanted)
    if seconds is None:
        message = "%s did not reach success %g in %g s. Give it more --seconds."
        logger.warning(message, preset, wanted, budget)
        return
    unit = f"s of a {budget:g} s run on all cores, in {_EPISODES} episodes on unseen maps"
    yield Measurement(f"{preset} to success {wanted:g}", seconds, unit)


def find_seconds_to_success(run: RunFolder, wanted: float) -> float | None:
    """Give the run's time at its first checkpoint that succeeds so often on the test maps."""
    for row in run.read_metrics():
        if "time/time_elapsed" in row and (path := run.checkpoint(int(row["step"]))).exists():
            result = evaluate(path, episodes=_EPISODES, overrides=_UNSEEN_ONLY)
            if (result.metrics["success"].mean or 0) >= wanted:
                return float(row["time/time_elapsed"])
    return None
