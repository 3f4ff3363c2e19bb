"""`kill -9` and a full disk, at every kind of write. HAIRPIN_MISHAPS says how many of each."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hairpin.formats import read_json
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks torch safely")

MISHAPS = int(os.environ.get("HAIRPIN_MISHAPS", 4))
SETUP = """
steps = 128
sim = { sensor = "vector", race.ticks = 9 }
maps = { generated = 1, generated_validation = 1 }
network.trunk = [8]
ppo = { worlds = 2, rollout_steps = 16 }
checkpoint = { count = 4, state_seconds = 0 }
validation = { screen = 2, episodes = 4, finalists = 1 }
test = { scene = "generated_track", episodes = 2 }
background.mode = "inline"
schedule = { eval = { every_steps = 96, episodes = 1 }, render.enabled = false }
"""
WRITES = [
    r"run\.json|config\.toml",
    r"checkpoints",
    r"remove .*wave-\d\.jsonl$",
    r"evaluations",
    r"state\.",
    r"best\.",
    r"metrics",
    r"validation\.json",
    r"run$|\.lock",
    r"open .*wave",
    r"\.scratch|background",
    r"logs",
    r"tensorboard",
    r"report",
]


class Bench:
    def __init__(self, process, train):
        self.process, self.train = process, train

    def run(self, folder, arguments, **mishap):
        order = {"folder": str(folder), "arguments": arguments, **mishap}
        print(json.dumps(order), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        assert "Traceback" not in reply["output"], reply["output"]
        return reply

    def moment(self, number, rng):
        kind = WRITES[number % len(WRITES)]
        return rng.choice([at for at, change in enumerate(self.changes) if re.search(kind, change)])


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mishaps")
    (folder / "tiny.toml").write_text(SETUP)
    train = ["train", str(folder / "tiny.toml"), "--json", "--out"]
    command = [sys.executable, Path(__file__).with_name("mishaps.py"), *train, folder / "warm"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        bench = Bench(it, [*train, "run"])
        whole = bench.run(folder, bench.train)
        bench.changes, bench.outcome = json.loads(whole["changes"]), outcome(folder, whole)
        yield bench


def outcome(folder, reply):
    """All that a finished run has to show, but for times."""
    assert reply["status"] == 0, reply["output"]
    run, summary = RunFolder(folder / "run"), json.loads(reply["output"].splitlines()[-1])
    rows = [{k: x for k, x in row.items() if "time/" not in k} for row in run.read_metrics()]
    files = [path.relative_to(run.path) for path in run.path.rglob("*")]
    named_by_time = "logs", "tensorboard", "evaluations", ".lock"
    return {
        **{name: summary[name] for name in ("weights_sha256", "best_steps", "validation")},
        "test": summary["test"]["metrics"],
        "metrics": [row | {"eval/seconds": 0} for row in rows],
        "best": run.best.read_bytes(),
        "files": {path for path in files if path.parts[0] not in named_by_time},
    }


def go_on(bench, folder):
    """As the messages say to. Whatever was saved must be whole, and be taken up."""
    run = RunFolder(folder / "run")
    saved = [*run.path.glob("checkpoints/step-*"), *run.path.glob("best.*")]
    for path in saved:
        load_checkpoint(path)
    for path in run.path.glob("[!.]*/*/summary.json"):
        read_json(path)
    had_state, is_begun = run.best.exists(), run.config_file.exists()
    reply = bench.run(folder, ["resume", "run", "--json"])
    if not is_begun:
        assert re.search("no such folder|give `hairpin train` again", reply["output"])
        reply = bench.run(folder, bench.train)
    assert "Resuming at step" in reply["output"] or not had_state
    assert "damaged" not in reply["output"]
    return outcome(folder, reply)


@pytest.mark.parametrize("number", range(MISHAPS))
def test_a_kill_loses_nothing(bench, tmp_path, number):
    rng = random.Random(number)
    at = bench.moment(number, rng)
    delay = 0 if "report" in bench.changes[at] else rng.choice([0, rng.uniform(0, 0.005)])
    assert bench.run(tmp_path, bench.train, mishap="kill", at=at, amount=delay)["status"] == -9
    assert go_on(bench, tmp_path) == bench.outcome


@pytest.mark.parametrize("number", range(MISHAPS))
def test_a_full_disk_loses_nothing_and_says_what_to_do(bench, tmp_path, number):
    rng = random.Random(-number)
    at, room = bench.moment(number, rng), rng.choice([0, 0, 100, 3000])
    reply = bench.run(tmp_path, bench.train, mishap="fill", at=at, amount=room)
    said = {
        0: "The run is saved, without its report",
        1: "Make room, then (go on with `hairpin resume run`|give the command again)",
        2: "Cannot write to run: No space left",
    }
    # A file that is already written in full may be renamed, however full the disk.
    is_too_late = "report" in bench.changes[at] and "open" not in bench.changes[at]
    assert is_too_late or re.search(said[reply["status"]], reply["output"]), reply["output"]
    assert not list(tmp_path.rglob("*.partial"))
    assert go_on(bench, tmp_path) == bench.outcome
