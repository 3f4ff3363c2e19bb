import json
import math
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin.cli import main
from hairpin.config.loading import load_config
from hairpin.config.maps import MapSettings
from hairpin.evaluation.stress import stress
from hairpin.evaluation.stress.perturbing import find_scenarios
from hairpin.loading.environments import make_training_environment
from hairpin.maps.collection import entries_of
from hairpin.maps.sets import Split, read_maps, seen_among, split_maps
from hairpin.sim.scenarios.task import scenario_task

BLIND = "builtin:constant-velocity"
# Going straight on hits it only if it is within 1.4 m of the lane's centre and 22 m of the start.
BOX = {"ahead": [18, 50], "offset": [-6, 6], "length": 1, "width": 0.9, "heading": [0, 0.01]}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    scenario = hairpin.Scenario(
        name="<box>", seconds=2, road={"shoulder": 5}, ego={"speed": 10}, actors={"box": BOX}
    )
    scenario.save(path := tmp_path_factory.mktemp("stress") / "box.toml")
    return path


@pytest.fixture(scope="module")
def found(box):
    return stress(BLIND, box.with_name("found"), maps=[str(box)], episodes=250, videos=0)


def test_search_finds_more_than_random_draws_and_no_copies(box, found, tmp_path):
    drawn = stress(BLIND, tmp_path, maps=[str(box)], episodes=250, videos=0, sampler="random")
    assert found.summary()["episodes"] == drawn.summary()["episodes"] == 250
    assert len(found.failures) >= 3 * len(drawn.failures) > 0
    values = np.array([list(each.parameters.values()) for each in found.failures])
    names = list(found.failures[0].parameters)
    ahead, offset = (values[:, names.index(f"actors.box.{x}")] for x in ("ahead", "offset"))
    assert ahead.max() < 22.75
    assert np.abs(offset).max() < 1.41
    apart = (np.abs(values[:, None] - values) / (32, 12, 0.01)).max(axis=2) + np.eye(len(values))
    assert apart.min() > 0.049


def test_every_failure_recurs_from_its_file(found):
    again = hairpin.evaluate(BLIND, maps=found.out, episodes=len(found.failures), seed=5)
    assert again.outcomes == {"collision": len(found.failures)}
    seconds = {each.scene: each.totals["seconds"] for each in again.records}
    assert seconds == {x.file.stem: x.trial.record.totals["seconds"] for x in found.failures}


def test_the_scenario_and_the_town_that_a_failure_came_from_count_as_seen(box, found):
    in_town = hairpin.Scenario(road={"town": 0}, ego={"path": [[0, 0], [9, 0]]})
    in_town.save(path := box.with_name("town.toml"))
    failures = read_maps([str(found.failures[0].file), str(path)], MapSettings())
    remembered = Split((), ()).with_scenarios(failures).trained_on
    tested = [*hairpin.load_scenes(box), hairpin.generate_town(0), hairpin.generate_town(1)]
    assert seen_among(tested, remembered) == {each.fingerprint for each in tested[:2]}


def test_the_command_writes_files_a_video_and_a_page(box, tmp_path, capsys):
    command = ["stress", BLIND, "--maps", str(box), "--episodes", "80", "--out", str(tmp_path)]
    assert main([*command, "--video.seconds", "0.2", "--video.tile_width", "320", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    first = summary["failures"][0]
    assert (first["scenario"], first["outcome"]) == ("<box>", "collision")
    assert Path(first["file"]) == tmp_path / "box-0001.toml"
    assert [Path(each).stat().st_size > 0 for each in summary["videos"]] == [True]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "is no estimate" in page
    assert "&lt;box&gt;" in page
    assert main(command) == 2
    assert "new or empty folder" in capsys.readouterr().err


def test_training_mixes_in_failures_and_their_neighbours_and_resumes(found):
    small = {"maps.generated": 1, "training.sim.traffic.spawn.vehicles": 30, "threads": 1}
    small |= {"training.sim.traffic.drivers.idm_share": 0}
    small |= {"training.generated": {"towns": 0, "narrow-towns": 0}}
    config = load_config("town", small | {"training.scenario_share": 0.8})
    split = split_maps(config.maps).with_scenarios(read_maps([str(found.out)], config.maps))
    env = make_training_environment(config, split.training, 2)
    step = env.reset(0)
    assert step.active[env.ordinary.num_agents :].sum() / step.active.sum() == pytest.approx(
        0.8, abs=0.01
    )
    boxes = scenario_task(env.scenarios.simulator).bodies[:, 1]
    # Two thirds are near a failure, and so are a seventh of the fresh draws.
    is_near = (boxes["x"] - boxes["x"].min() < 22.75 + 4.8 - 18) & (np.abs(boxes["y"]) < 3.21)
    assert 0.6 < is_near.mean() < 0.85

    def run():
        steps = (env.step(np.zeros((env.num_agents, 2))) for _ in range(15))
        return np.array([x.obs["vector"][x.active].sum() + x.reward.sum() for x in steps])

    state, first = env.save_state(), run()
    env.load_state(state)
    assert np.array_equal(first, run())


def test_training_on_failures_explores_more_but_keeps_the_settings_of_a_file(found, tmp_path):
    setup = tmp_path / "own.toml"
    setup.write_text('extends = "town"\nppo.learning_rate = 2e-5', encoding="utf-8")
    small = {
        "maps": {"generated": 1, "generated_validation": 1},
        "training.generated": {"towns": 0, "narrow-towns": 0},
        "sim.traffic.ticks": 5,
        "validation": {"screen": 1, "episodes": 1},
        "checkpoint.state_seconds": 60,
        "clone.enabled": False,
        "trackers.report": False,
        "ppo.worlds": 2,
        "threads": 1,
    }
    hairpin.train(setup, failures=found.out, steps=8, out=tmp_path / "run", overrides=small)
    config = load_config(tmp_path / "run")
    assert (config.ppo.learning_rate, config.ppo.entropy_weight) == (2e-5, 0.01)
    assert config.checkpoint.count == 1


def test_a_logged_scene_becomes_a_scenario_that_replays_its_log(data):
    entry = entries_of(read_maps([str(data / "waymo" / "val")], MapSettings()))[0]
    (staged,), log = find_scenarios(entry, MapSettings(), 0), entry.load().log
    as_logged = {key: float(key.endswith("pace")) for key in staged.scenario.ranges()}
    scenario = staged.scenario.with_values(as_logged | {"success.forbid": []})
    sim = hairpin.make_simulator("town", scenario, 1)
    sim.reset(0)
    for _ in range(30):
        sim.step([[0, -0.5]])
    users = sim.view(0).road_users()
    indices = [int(name.rpartition("_")[2]) for name in scenario.actors]
    pairs = zip(users.positions[1:], indices, strict=True)
    misses = [math.dist(at, log.positions[x, 30, :2]) for at, x in pairs if log.valid[x, :31].all()]
    assert len(misses) > 2
    assert max(misses) < 1.1


def test_an_openscenario_file_is_perturbed_and_its_failures_recur(data, tmp_path):
    files = [str(data / "openscenario" / "xosc" / f"{x}.xosc") for x in ("alks_cut-in", "cut-in")]
    found = stress(BLIND, tmp_path, maps=files, episodes=20, videos=0)
    assert len({each.scenario for each in found.failures}) == 2
    again = hairpin.evaluate(BLIND, maps=tmp_path, episodes=len(found.failures))
    outcomes = {each.file.stem: each.trial.record.outcome for each in found.failures}
    assert {each.scene: each.outcome for each in again.records} == outcomes
