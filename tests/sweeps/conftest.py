import json
import math
import shutil
from pathlib import Path

import pytest

pytest.importorskip("optuna", reason="the sweep extra is not installed")

from hairpin import HairpinError
from hairpin.formats import write_json
from hairpin.sweeps import crew, orders, plan

RATE = '"ppo.learning_rate" = { low = 1e-5, high = 1e-1, log = true }'


@pytest.fixture
def sweep_file(tmp_path, monkeypatch):
    """Writes a sweep of a Gymnasium environment, in a working folder of its own."""
    monkeypatch.chdir(tmp_path)

    def write(parameters=RATE, config='env.id = "CartPole-v1"', **keys):
        keys = {"metric": "return", "sampler": "random", "trials": 6, "parallel": 1} | keys
        lines = [f"{name} = {json.dumps(x)}" for name, x in keys.items() if x is not None]
        text = "\n".join([*lines, "[config]", config, "[parameters]", parameters])
        Path("search.toml").write_text(text)
        return Path("search.toml")

    return write


class InProcess:
    """Stands in for a child process, and does its jobs by `answer`."""

    def __init__(self, scratch, answer):
        self.scratch, self.answer, self.abandoned = scratch, answer, False

    def attempt(self, name, folder, timeout):
        try:
            answer = self.answer(
                name, orders.Order(**json.loads((folder / orders.ORDER).read_text()))
            )
        except HairpinError as error:
            return str(error)
        except ArithmeticError as error:
            return f"{error}\nand its details"
        (folder / orders.ANSWER).write_text(json.dumps(answer))
        return None

    def abandon(self):
        self.abandoned = True

    def close(self):
        shutil.rmtree(self.scratch)


class Landscape:
    """In place of training, a known score: 100 at a learning rate of 0.01, less further off."""

    def __init__(self):
        self.asked = []

    def score(self, order):
        rate = order.overrides.get("ppo", {}).get("learning_rate", 1e-3)
        return 100 - 10 * (math.log10(rate) + 2) ** 2

    def figures(self, name, order):
        mean = self.score(order)
        return {"return": {"mean": mean, "low": mean - 1, "high": mean + 1}}

    def runs(self, job):
        return [Path(order.run).name for name, order in self.asked if name == job]

    def __call__(self, name, order):
        self.asked.append((name, order))
        if name != "test":
            figures = self.figures(name, order)
            Path(order.run).mkdir(parents=True, exist_ok=True)
            write_json(Path(order.run, "validation.json"), {"finished": name == "finish"})
            return figures
        found = {"a": 1, "b": 3, "difference": 2, "low": 1, "high": 3, "p": 0.01, "p_holm": 0.01}
        metrics = {"return": {"mean": 3, "low": 2, "high": 4}}
        alone = {"episodes": 9, "maps": 0, "seen_maps": 0, "metrics": metrics, "notes": []}
        sides = dict(zip("ab", order.sides, strict=True))
        both = sides | {"metrics": {"return": found | {"direction": "better"}}, "notes": []}
        return {"champion": alone, "comparison": both if sides["a"] else None}


@pytest.fixture
def landscape(monkeypatch):
    """Tests may replace its `score` or `figures`."""
    landscape = Landscape()
    monkeypatch.setattr(crew, "Child", lambda command, scratch: InProcess(scratch, landscape))
    monkeypatch.setattr(crew, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(crew, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(plan, "check_scorable", lambda config, metric: None)
    return landscape
