"""Whatever is wrong with a file, a command gives its result or one message."""

import copy
import json
import random
from pathlib import Path

import pytest
import tomli_w

import hairpin
from hairpin import HairpinError, InputError
from hairpin.evaluation import replay as replaying
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.stored import RECORDS, stored_evaluations
from hairpin.report.write import write_report

pytestmark = pytest.mark.usefixtures("runs")

GONE = object()
ODD = [GONE, -1, 0, 7, 10**30, 1e308, float("nan"), True, "", "é\0", "~no-such-user/x", "x" * 5000]
ODD += [[], [[]], ["x"], {}, {"x": 1}]
SUITE = {
    "extends": "unseen",
    "setup": "race",
    "engine": "episodes",
    "logged": False,
    "maps": ["ring.csv"],
    "episodes": 2,
    "metrics": ["success", "pace"],
    "baselines": ["builtin:stationary"],
    "require": ["success>=0.5"],
    "thresholds": [["pace>0"]],
    "config": {"sim": {"sensor": "vector"}, "evaluation": {"sampled": False}},
}


def places(tree, above=()):
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree[:3])
    for key, branch in branches:
        yield *above, key
        if isinstance(branch, dict | list) and key != "settings":
            yield from places(branch, (*above, key))


def mutants(tree, count, odd=(*ODD, None)):
    """Copies with one value replaced or removed, taking the places in turn."""
    rng, found = random.Random(0), list(places(tree))
    rng.shuffle(found)
    for index in range(count):
        *above, key = found[index % len(found)]
        mutant = branch = copy.deepcopy(tree)
        for name in above:
            branch = branch[name]
        if (value := rng.choice(odd)) is GONE:
            del branch[key]
        else:
            branch[key] = value
        yield mutant


def damaged_lines(path, count):
    """Writes the file of JSON Lines again and again, with its first line changed."""
    first, *rest = path.read_text().splitlines()
    for mutant in mutants(json.loads(first), count):
        path.write_text("\n".join([json.dumps(mutant), *rest, ""]))
        yield


def outcomes(attempts, call):
    found = set()
    for _ in attempts:
        try:
            call()
            found.add("result")
        except HairpinError as error:
            assert "\n" not in str(error)  # noqa: PT017
            found.add("refused" if isinstance(error, InputError) else "stopped")
    return found


@pytest.fixture
def records():
    stalling = {"sim.race.stall_seconds": 0.2, "sim.car.acceleration": 0.1}
    hairpin.evaluate("vector", episodes=2, overrides=stalling | {"evaluation.training_episodes": 0})
    return stored_evaluations("vector")[0].folder / RECORDS


def test_damaged_records_are_replayed_or_refused(records, monkeypatch):
    monkeypatch.setattr(replaying, "render_driving", lambda *_: None)
    found = outcomes(damaged_lines(records, 120), lambda: hairpin.replay(records, 0))
    assert found == {"result", "refused", "stopped"}


def test_damaged_records_of_a_test_never_cost_the_report(records):
    assert outcomes(damaged_lines(records, 40), lambda: write_report("vector")) == {"result"}


@pytest.mark.parametrize("pattern", ["validation/*.jsonl", "metrics.jsonl"])
def test_other_damaged_lines_never_cost_the_report(pattern):
    attempts = damaged_lines(next(Path("cartpole").glob(pattern)), 60)
    assert outcomes(attempts, lambda: write_report("cartpole")) == {"result"}


def test_damaged_bytes_of_records_are_read_or_refused(records):
    def attempts():
        rng, whole = random.Random(0), records.read_bytes()
        for _ in range(300):
            at = rng.randrange(len(whole))
            rest = whole[at + rng.choice([1, 1, 9, len(whole)]) :]
            yield records.write_bytes(
                whole[:at] + rng.choice([rng.randbytes(1), b"[" * 9999]) + rest
            )

    assert outcomes(attempts(), lambda: hairpin.read_records(records)) == {"result", "refused"}


def test_a_damaged_suite_is_run_or_refused(circle, monkeypatch):
    def run(*_):
        raise HairpinError("It would have been run.")

    circle("ring.csv", 200)
    monkeypatch.setattr(Evaluator, "run", run)
    path = Path("suite.toml")
    attempts = (path.write_bytes(tomli_w.dumps(x).encode()) for x in mutants(SUITE, 150, ODD))
    found = outcomes(attempts, lambda: hairpin.evaluate("vector", suite=path))
    assert found == {"refused", "stopped"}
