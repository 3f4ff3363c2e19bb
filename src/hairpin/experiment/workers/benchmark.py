"""How training speeds up with workers, and what each further one would cost."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups import load_config
from hairpin.experiment.training import train
from hairpin.policy.checkpoint import load_checkpoint

_BARE: dict[str, Any] = {
    "checkpoint.count": 1,
    "validation.screen": 1,
    "validation.episodes": 1,
    "threads": 1,
}
_BARE |= {"background.mode": "off", "trackers.report": False}


class Pace(NamedTuple):
    steps_per_second: float
    seconds_per_gradient: float
    """Of everything, collecting included, over the number of gradient steps."""
    gradient_bytes: int


def training_pace(preset: str, workers: int, seconds: float, batches: int = 1) -> Pace:
    """With one thread a worker, and `batches` times the preset's worlds and minibatch."""
    ppo = load_config(preset).ppo
    changes = _BARE | {"ppo.worlds": batches * ppo.worlds, "ppo.minibatch": batches * ppo.minibatch}
    with tempfile.TemporaryDirectory() as folder:
        run = RunFolder(Path(folder) / "run")
        train(preset, out=run.path, minutes=seconds / 60, workers=workers, overrides=changes)
        rows = [row for row in run.read_metrics() if "time/fps" in row]
        weights = load_checkpoint(run.best).network.parameters()
        size = sum(each.numel() * each.element_size() for each in weights)
    first, last = rows[len(rows) // 4], rows[-1]  # the first quarter has all the warming up
    spent = last["time/time_elapsed"] - first["time/time_elapsed"]
    rate = (last["step"] - first["step"]) / spent if spent else last["time/fps"]
    return Pace(rate, batches * ppo.minibatch / ppo.epochs / rate, size)
