import json
import math
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("optuna", reason="the sweep extra is not installed")

from hairpin import HairpinError
from hairpin.distributed.process import CallError, ChildDiedError
from hairpin.formats import write_json
from hairpin.sweeps import plan, trial, worker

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
    """Stands in for a child process, and has `answer` do the work of its calls."""

    def __init__(self, answer):
        self.answer, self.is_killed = answer, False

    def call(self, function, arguments, timeout=None, spent=0):
        given = json.loads(json.dumps(arguments))
        if function is trial.score_checkpoint:
            self.order.unswept = given["unswept"]
            assert given["draw"] == self.order.draw
            return self.metrics
        name = "test" if "sides" in given else "begin" if given["early"] else "finish"
        run = given.get("out", "")
        self.order = SimpleNamespace(**given, run=run, draw=int(run[-1]) if "seed-" in run else 0)
        try:
            self.metrics = self.answer(name, self.order)
        except ChildDiedError:
            raise
        except HairpinError as error:
            raise CallError(str(error)) from error
        except ArithmeticError as error:
            raise CallError(f"{error}\nand its details") from error
        return self.metrics if name == "test" else run

    def kill(self):
        self.is_killed = True

    def close(self):
        pass


class Landscape:
    """In place of training, a known score: 100 at a learning rate of 0.01, less further off."""

    def __init__(self):
        self.asked = []

    def score(self, order):
        rate = order.overrides.get("ppo", {}).get("learning_rate", 1e-3)
        return 100 - 10 * (math.log10(rate) + 2) ** 2

    def metrics(self, name, order):
        mean = self.score(order)
        return {"return": {"mean": mean, "low": mean - 1, "high": mean + 1}}

    def runs(self, job):
        return [Path(order.run).name for name, order in self.asked if name == job]

    def __call__(self, name, order):
        self.asked.append((name, order))
        if name != "test":
            found = self.metrics(name, order)
            Path(order.run).mkdir(parents=True, exist_ok=True)
            write_json(Path(order.run, "validation.json"), {"finished": name == "finish"})
            return found
        found = {"a": 1, "b": 3, "difference": 2, "low": 1, "high": 3, "p": 0.01, "p_holm": 0.01}
        metrics = {"return": {"mean": 3, "low": 2, "high": 4}}
        alone = {"episodes": 9, "maps": 0, "seen_maps": 0, "metrics": metrics, "notes": []}
        sides = dict(zip("ab", order.sides, strict=True))
        both = sides | {"metrics": {"return": found | {"direction": "better"}}, "notes": []}
        return {"champion": alone, "comparison": both if sides["a"] else None}


@pytest.fixture
def landscape(monkeypatch):
    """Tests may replace its `score` or `metrics`."""
    landscape = Landscape()
    monkeypatch.setattr(worker, "ChildProcess", lambda scratch: InProcess(landscape))
    monkeypatch.setattr(worker, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(worker, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(plan, "make_scorer", lambda *_: SimpleNamespace(check=lambda metrics: None))
    return landscape
