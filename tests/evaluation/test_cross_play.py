import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin.cli import main
from hairpin.config.loading import load_config
from hairpin.evaluation.replay import find_difference, stored_config
from hairpin.evaluation.scenes import scenes_of
from hairpin.loading.environments import make_environment
from hairpin.runs.records import joint_actions

RUN = Path(__file__).parents[1] / "formats" / "format-2" / "traffic"
ROWS = ["itself", "idm", "log", "erratic"]
FEW = ["--suite", "cross-play", "--episodes", "2"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return tmp_path_factory.mktemp("cross-play") / "records.jsonl"


@pytest.fixture(scope="module")
def result(records):
    """IDM, which has a sensor unlike the checkpoint's, among all five kinds."""
    policy = hairpin.load_policy("builtin:idm")
    policy.setup = load_config("traffic", {"sim.sensor": "lidar"}).model_dump(mode="json")
    return hairpin.evaluate(policy, suite="cross-play", episodes=2, among=RUN, records=records)


def test_each_row_tests_the_same_cars_in_the_same_episodes(result):
    assert list(result.groups) == list(result.summary()["groups"]) == [*ROWS, "traffic"]
    itself, *others = (
        [(x.seed, x.scene, x.agent) for x in row.records] for row in result.groups.values()
    )
    assert others == [itself] * 4
    assert {agent % 4 for *_, agent in itself} == {0}
    assert result.episodes == 10
    # For IDM, driving among itself is driving among IDM.
    assert result.groups["itself"].metrics == result.groups["idm"].metrics
    assert result.groups["itself"].metrics != result.groups["erratic"].metrics


@pytest.mark.parametrize("row", ["idm", "log", "erratic", "traffic"])
def test_the_others_are_driven_by_whom_the_row_names_and_it_replays(result, records, row):
    stored = [x for x in hairpin.read_records(records) if x.group == row]
    together = [x for x in stored if x.episode == stored[0].episode]
    config = stored_config(records, False)
    scenes = scenes_of(together, config)
    with closing(make_environment(config, scenes, 1)) as env:
        assert find_difference(env, together) is None

    other = hairpin.load_policy(RUN if row == "traffic" else f"builtin:{row}")
    own = {"sim": config.sim.model_dump(mode="json") | {"sensor": "vector"}}
    own["sim"]["vector"] = {"conflicts": False}  # as the stored run observes
    with hairpin.make_simulator("traffic", scenes[0], worlds=1, overrides=own) as sim:
        other.bind(sim)
        step = sim.reset([together[0].seed])
        for index in range(10):
            actions = joint_actions(together, index, sim.num_agents)
            theirs = step.active & (np.arange(sim.num_agents) % 4 > 0)
            assert theirs.any()
            np.testing.assert_allclose(other.act(step.obs)[theirs], actions[theirs], atol=1e-5)
            step = sim.step(actions)


def test_stored_records_are_scored_by_row(result, records):
    again = hairpin.score(records, suite="cross-play")
    assert again.summary()["groups"] == result.summary()["groups"]


def test_a_rule_is_for_every_row_unless_it_names_one(tmp_path, capsys):
    run = str(shutil.copytree(RUN, tmp_path / "run"))
    rules = ["--require", "speed<=99", "--require", "erratic:success>=0.999"]
    assert main(["eval", run, *FEW, *rules]) == 3
    printed = capsys.readouterr().out
    assert all(f"\n {row} " in printed and f"{row}:speed<=99: " in printed for row in ROWS)
    assert printed.count("success>=0.999") == 1

    assert main(["report", run]) == 0
    page = Path(run, "report.html").read_text(encoding="utf-8")
    assert all(f"<tr><td>{row}</td>" in page for row in ROWS)


def test_a_comparison_has_the_rows_too(capsys):
    command = ["compare", "builtin:stationary", "builtin:idm", *FEW, "--require", "speed>=-99"]
    main([*command, "--json"])
    summary = json.loads(capsys.readouterr().out)
    speeds = [row["metrics"]["speed"] for row in summary["groups"].values()]
    assert all(x["a"] < x["b"] for x in speeds)
    rules = [each["rule"] for each in summary["verdict"]["requirements"]]
    assert rules == [f"{row}:speed>=-99" for row in ROWS]


def test_spawned_traffic_has_no_row_for_the_log():
    overrides = {"sim.traffic": {"ticks": 5, "spawn": {"vehicles": 6}}}
    found = hairpin.evaluate(
        "builtin:idm", suite="cross-play", setup="town", episodes=1, overrides=overrides
    )
    assert [len(row.records) for row in found.groups.values()] == [2, 2, 2]
    assert any("no row 'log'" in note for note in found.notes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["builtin:idm", *FEW, "--require", "eratic:success>=0.5"], "Did you mean 'erratic'"),
        (["builtin:idm", "--require", "idm:success>=0.5"], "Rows are for the suite cross-play"),
        (["builtin:idm", "--suite", "human-replay", "--among", "builtin:idm"], "Only one car"),
        (["builtin:idm", "--suite", "wosac", "--among", "builtin:idm"], "no place for other"),
        (["builtin:idm", *FEW, "--among", str(RUN.with_name("plain"))], "is for traffic, but"),
    ],
)
def test_what_cannot_be_driven_is_refused(words, message, capsys):
    assert main(["eval", *words]) == 2
    assert message in capsys.readouterr().err
