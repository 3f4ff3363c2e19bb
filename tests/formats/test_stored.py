"""What any released version stored must open, and mean what it did. See docs/formats.md."""

import json
import logging
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin import InputError
from hairpin.cli import main
from hairpin.config import loading as reading
from hairpin.config.maps import MapSettings
from hairpin.config.teacher import TeacherSettings
from hairpin.evaluation.replay import find_difference
from hairpin.evaluation.scenes import scenes_of
from hairpin.evaluation.stored import stored_evaluations
from hairpin.formats import FORMAT
from hairpin.loading.environments import make_environment
from hairpin.maps.sets import read_maps
from hairpin.runs.folder import RunFolder
from hairpin.training import final_test

WRITER = runpy.run_path(str(Path(__file__).with_name("write_fixtures.py")))
RUNS = list(WRITER["RUNS"])
ROUNDING = {"rel": 1e-3, "abs": 1e-4}  # processors differ
ADDED_SETTINGS = {"network.fit_kernels": False, "network.fixed_statistics": []}
"""Each setting that is newer than a stored format, and the default that acts as before it."""
ADDED_SETTINGS |= {"ppo.overlap": False, "ppo.sample_share": 1, "training.priority": 0}
ADDED_SETTINGS |= {"remote.take_over": False}  # not as before, when others' drives were ended
ADDED_SETTINGS |= {
    "sim.traffic.drivers.idm_share": [0, 0],
    **{f"sim.traffic.drivers.{x}_share": 0 for x in ("inattentive", "erratic", "stepping_out")},
}
ADDED_SETTINGS |= {"network.squash": False}
ADDED_SETTINGS |= {"sim.race.privileged": False, "teacher.enabled": False}
ADDED_SETTINGS |= {  # these do nothing without a teacher
    f"teacher.{name}": value
    for name, value in TeacherSettings().model_dump(mode="json", exclude={"enabled"}).items()
}
ADDED_SETTINGS |= {"maps.ego": "Ego", "training.scenarios": [], "training.scenario_share": 0.3}
ADDED_SETTINGS |= {"clone.enabled": False, "clone.share": 0.1, "clone.steps": 2_000_000}
ADDED_SETTINGS |= {"ppo.kl_weight": 0, "maps.fewest_to_split": 0, "training.generated_share": 0.5}
ADDED_SETTINGS |= {"sim.vector.conflicts": False, "sim.traffic.hide_reached_goal": False}
ADDED_SETTINGS |= {"sim.traffic.variety.goalless_share": 0, "sim.race.rewards.effort": 0}
ADDED_SETTINGS |= {"sim.race.rewards.steering": 0}
ADDED_SETTINGS |= {f"sim.race.randomise.{x}": 0 for x in ("throttle", "dropped_frames")}
ADDED_SETTINGS |= {f"sim.camera.randomise.{x}": 0 for x in ("reflections", "optics", "builds")}
ADDED_SETTINGS |= {"sim.camera.draft": False}


def expected(key):
    return json.loads(Path("expected.json").read_bytes())[key]


def dotted(tree, prefix=""):
    for name, value in tree.items():
        is_table = isinstance(value, dict)
        yield from dotted(value, f"{prefix}{name}.") if is_table else [(prefix + name, value)]


@pytest.fixture
def _no_presets(monkeypatch):
    """They may change from one version to the next."""
    monkeypatch.delattr(reading, "preset_tree")


def test_a_run_as_a_setup_does_not_upload_to_the_project_of_that_run(stored):
    config = reading.apply_overrides(RunFolder("plain").read_config(), {"trackers.wandb": "theirs"})
    Path("plain/config.toml").write_text(reading.config_text(config), encoding="utf-8")
    assert RunFolder("plain").read_config().trackers.wandb == "theirs"
    assert reading.load_config("plain").trackers.wandb == ""
    assert reading.load_config("plain", {"trackers.wandb": "mine"}).trackers.wandb == "mine"


def test_the_present_format_has_its_fixtures():
    assert Path(__file__).with_name(f"format-{FORMAT}").is_dir(), "Run write_fixtures.py."


@pytest.mark.parametrize("run", RUNS)
def test_a_config_takes_nothing_from_defaults_that_may_change(stored, run):
    written = dict(dotted(tomllib.loads(Path(run, "config.toml").read_text(encoding="utf-8"))))
    read = dict(dotted(RunFolder(run).read_config().model_dump(mode="json", exclude_none=True)))
    filled_in = {key: value for key, value in read.items() if key not in written}
    assert filled_in == {key: ADDED_SETTINGS.get(key) for key in filled_in}
    changed = {key for key, value in written.items() if read.get(key) != value}
    assert changed <= {"format", "warm_start"}  # whose path starts at the run's folder


@pytest.mark.parametrize("run", ["plain", "traffic"])
def test_a_checkpoint_has_the_settings_of_its_run(stored, run):
    setup = hairpin.load_policy(run).setup
    assert reading.apply_overrides(setup, {}) == RunFolder(run).read_config()


@pytest.mark.usefixtures("_no_presets")
@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_acts_and_earns_as_it_did(stored, run):
    alone = Path(run, "best.safetensors").rename("alone.safetensors")
    assert WRITER["behaviour"](alone) == pytest.approx(expected("behaviour")[run], **ROUNDING)


@pytest.mark.usefixtures("_no_presets")
@pytest.mark.parametrize("run", [name for name in RUNS if name != "camera"])
def test_a_run_goes_on_from_its_state(stored, run, caplog):
    (*_, last), before = RunFolder(run).read_metrics(), Path(run, "metrics.jsonl").read_bytes()
    with caplog.at_level(logging.INFO, "hairpin"):
        result = hairpin.resume(run)
    assert f"Resuming at step {last['step']:,}." in caplog.text
    assert [each.message for each in caplog.records if each.levelno > logging.INFO] == []
    assert (result.interrupted, result.steps > last["step"]) == (False, True)
    assert Path(run, "metrics.jsonl").read_bytes().startswith(before)


def test_a_closing_test_is_not_cut_to_the_length_that_format_1_stored_for_scenes():
    run = Path(__file__).with_name("format-1") / "plain"
    config = reading.load_config(run, {"test.require": ["success>=0.9"]})
    assert config.test.episodes == 20
    assert "episodes" not in final_test._make_request(config).changes.get("evaluation", {})


def test_recorded_actions_lead_where_they_did(stored):
    (kept,) = stored_evaluations("plain")
    record = kept.records[0]
    with make_environment(kept.config, scenes_of(kept.records, kept.config), 1) as sim:
        sim.reset([record.seed], [0])
        rewards = [sim.step(action[None]).reward[0] for action in record.actions]
        is_exact = find_difference(sim, [record]) is None
    assert np.sum(rewards) == pytest.approx(record.episode_return, **ROUNDING)
    mean = np.mean([each.episode_return for each in kept.records])
    assert kept.summary["metrics"]["return"]["mean"] == pytest.approx(mean)
    # `replay` asks for the last bit, which only a like processor gives.
    assert main(["replay", "plain", "--episode", "0", "--video", "0.mp4"]) == 1 - is_exact
    assert Path("0.mp4").exists() == is_exact


def test_every_file_of_records_is_read(stored):
    files = [*Path().glob("*/validation/*.jsonl"), *Path().glob("*/*/**/episodes.jsonl")]
    assert {file.parts[1] for file in files} == {"validation", "evaluations", "background"}
    assert all(len(hairpin.read_records(file)[0].actions) for file in files)


def test_runs_are_reported(stored):
    assert main(["report", *RUNS]) == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(run in page for run in RUNS)
    assert "is damaged" not in page


@pytest.mark.usefixtures("_no_presets")
def test_a_sweep_is_reported_and_taken_up_again(stored):
    pytest.importorskip("optuna", reason="the sweep extra is not installed")
    assert main(["report", "sweep"]) == 0
    Path("sweep/summary.json").unlink()
    result = hairpin.sweep("sweep.toml", out="sweep")
    assert [[trial["params"], trial["value"]] for trial in result.trials] == expected("trials")
    assert (result.finished, result.champion.parent) == (True, Path("sweep/finals"))


def test_a_saved_track_keeps_its_size(stored):
    (track,) = read_maps(["track.csv"], MapSettings(scale=1))
    assert track.length == pytest.approx(expected("track"))


@pytest.mark.parametrize(
    ("pattern", "read"),
    [
        ("plain/run.json", lambda _: hairpin.resume("plain")),
        ("plain/config.toml", hairpin.train),
        ("plain/state.safetensors", lambda _: hairpin.resume("plain")),
        ("plain/best.safetensors", hairpin.load_policy),
        ("plain/evaluations/*/summary.json", lambda _: stored_evaluations("plain")[0].summary),
        ("plain/evaluations/*/config.toml", lambda _: stored_evaluations("plain")[0].config),
        ("plain/evaluations/*/episodes.jsonl", hairpin.read_records),
        ("sweep/sweep.json", lambda _: hairpin.sweep("sweep.toml", out="sweep")),
    ],
)
def test_a_newer_format_is_refused_by_name(stored, pattern, read):
    if pattern.startswith("sweep"):
        pytest.importorskip("optuna", reason="the sweep extra is not installed")
    (path,), number = Path().glob(pattern), stored.name.removeprefix("format-")
    content = path.read_bytes()
    for label in ("format = ", 'format": ', 'format\\": '):
        content = content.replace(f"{label}{number}".encode(), f"{label}9".encode(), 1)
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{path.name} has format 9.*Upgrade Hairpin"):
        read(path)
    assert path.read_bytes() == content
