"""What the `race` preset's scheduled evaluations and videos cost its training."""

from collections.abc import Iterator

from hairpin.bench.figures import Figure
from hairpin.bench.learners import bare_run
from hairpin.config.loading import load_config


def measure(seconds: float) -> Iterator[Figure]:
    preset, rates = load_config("race"), {}
    for mode in "off", "process":
        changes = {"background.mode": mode, "background.wait_seconds": 0}
        changes["maps.generated_validation"] = preset.maps.generated_validation
        with bare_run("race", seconds, changes) as run:
            rows = run.read_metrics()
        end = max(index for index, row in enumerate(rows) if "time/fps" in row)
        rates[mode], minutes = rows[end]["time/fps"], rows[end]["time/time_elapsed"] / 60
    yield Figure("without jobs", rates["off"], "steps/s of the race preset")
    yield Figure("with jobs", rates["process"], "steps/s with its scheduled evaluations")
    yield Figure("throughput kept", 100 * rates["process"] / rates["off"], "%")
    for name in preset.jobs:
        done = sum(f"{name}/episodes" in row for row in rows[:end])
        yield Figure(f"{name} jobs", done / minutes, "completed a minute, during training")
