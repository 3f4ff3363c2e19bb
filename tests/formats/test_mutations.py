"""Seeded damage to valid files gives a result, or one message. HAIRPIN_MUTATIONS multiplies
the number of tries.
"""

import json
import os
import random
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w

import hairpin
from hairpin import InputError
from hairpin.config.loading import config_text, load_config
from hairpin.policy.network import weights_sha256
from hairpin.report.write import write_report
from hairpin.runs.tensor_file import read_tensors, write_tensors

TIMES = int(os.environ.get("HAIRPIN_MUTATIONS", 1))
VALUES = [0, -1, 1, 2**62, 10**5, 1e300, 1e-320, float("nan"), float("inf"), True, "", "x", "é ~"]
VALUES += ["~nobody-at-all/x", "a\0", "x" * 5000, [], [[]], [0], [10**9] * 2, ["x"], {}, {"a": {}}]
SETUP = """extends = "traffic"
minutes = 2
warm_start = "plain"
maps = { train = ["track.csv"], routes = "routes.xml" }
network = { trunk = [8], encoder = "own.py:Own", delta = { ahead = 1 } }
sim = { sensor = "lidar", race.rewards.custom = { "own.py:term" = 1 } }
training.sim.traffic = { custom_rewards = ["own.py:TERM"], rewards.goal = [0, 1] }
validation = { conditioning = "safe", sim = { action_repeat = 2 } }
imitate.teacher = "builtin:idm"
schedule.eval = { suite = "own.toml", maps = ["a"], overrides = { "maps.cones" = 2 } }
"""


def with_bytes_changed(content, rng):
    at, length = rng.randrange(len(content)), rng.choice([1, 1, 8, 200])
    before, part, after = content[:at], content[at : at + length], content[at + length :]
    flipped = bytes([part[0] ^ 1 << rng.randrange(8)]) + part[1:]
    changed = rng.choice([flipped, flipped, b"", 2 * part, bytes(len(part)), None])
    return before if changed is None else before + changed + after


def with_a_value_changed(tree, rng):
    if not (isinstance(tree, dict | list) and tree):
        return rng.choice(VALUES)
    tree = tree.copy()
    key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if (chance := rng.random()) < 0.1:
        del tree[key]
    else:
        tree[key] = with_a_value_changed(tree[key] if chance > 0.3 else None, rng)
    return tree


def with_toml_changed(content, rng):
    if rng.random() < 0.25:
        return with_bytes_changed(content, rng)
    return tomli_w.dumps(with_a_value_changed(tomllib.loads(content.decode()), rng)).encode()


def refusals(path, tries, mutate, read):
    """How many of the tries were refused. Any other kind of failure fails the test."""
    content, refused = path.read_bytes(), 0
    for seed in range(tries * TIMES):
        path.write_bytes(mutate(content, random.Random(f"{path.name} {seed}")))
        try:
            read(path)
        except InputError as error:
            message, refused = str(error), refused + 1
        else:
            continue
        assert len(message) < 8000, message[:300]
    path.write_bytes(content)
    read(path)
    return refused


def test_setup_files(stored):
    Path("mine.toml").write_text(SETUP)
    for path, tries in (Path("mine.toml"), 80), (Path("plain/config.toml"), 20):
        assert refusals(path, tries, with_toml_changed, lambda x: config_text(load_config(x)))


def test_sweep_files(stored):
    plans = pytest.importorskip("hairpin.sweeps.plan", reason="sweeps need their extra")

    def read(path):
        plan = plans.load_plan(path, {})
        load_config(plan.setup, plan.overrides(plan.space.ask([], "first")))

    assert refusals(Path("sweep.toml"), 25, with_toml_changed, read)


@pytest.mark.parametrize("run", ["camera", "residual"])
def test_a_damaged_checkpoint_never_gives_other_weights(stored, run):
    def read(path):
        policy = hairpin.load_policy(path)
        found.add((weights_sha256(policy.network), json.dumps(policy.setup)))

    found = set()
    assert refusals(Path(run, "best.safetensors"), 100, with_bytes_changed, read)
    assert len(found) == 1


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("run", ["camera", "residual"])
def test_checkpoints_that_were_edited_on_purpose(stored, run):
    def edited(content, rng):
        write_tensors(path, "checkpoint", with_a_value_changed(header, rng), weights)
        return path.read_bytes()

    header, weights = read_tensors(path := Path(run, "best.safetensors"), "checkpoint")
    assert refusals(path, 50, edited, hairpin.load_policy)


@pytest.mark.parametrize(
    "pattern",
    [
        "run.json",
        "metrics.jsonl",
        "validation.json",
        "state.safetensors",
        "checkpoints/*",
        "evaluations/*/summary.json",
        "evaluations/*/episodes.jsonl",
    ],
)
def test_run_folders(stored, pattern):
    def read(_):
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree("plain", "copy")
        if pattern.endswith(("json", "jsonl")):
            assert "</html>" in write_report("copy").read_text(encoding="utf-8")
        if not pattern.startswith("evaluations"):
            found.add(hairpin.resume("copy").weights_sha256)

    (path,), found = Path("plain").glob(pattern), set()
    refusals(path, 1, with_bytes_changed, read)
    assert len(found) <= 1


@pytest.mark.parametrize("name", ["sweep.json", "summary.json", "journal.jsonl"])
def test_sweep_folders(stored, name, monkeypatch):
    """Up to the point where any run that seems undone would be trained."""
    worker = pytest.importorskip("hairpin.sweeps.worker", reason="sweeps need their extra")
    monkeypatch.setattr(worker.Worker, "work", lambda self, *_: self._refresh())
    monkeypatch.setattr("hairpin.sweeps.plan.Plan.check_files", lambda self: None)
    summary = Path("sweep/summary.json").read_bytes()

    def read(_):
        if name != "summary.json":
            Path("sweep/summary.json").write_bytes(summary)
        assert hairpin.sweep("sweep.toml", out="sweep").report.exists()

    assert refusals(Path("sweep", name), 4, with_bytes_changed, read)
