"""What a sweep stores: it holds no secrets, runs no code, and outlasts an upgrade."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import hairpin
from hairpin.cli import main
from hairpin.config import loading as reading
from hairpin.config.base import overlay
from hairpin.formats import read_json, seal, write_json
from hairpin.sweeps.definition import _find_user_changes
from hairpin.sweeps.storage import open_database, open_journal

FORMAT_1 = Path(__file__).parents[1] / "formats" / "format-1"
SMALL = {"trials": 2, "seeds": 1, "leaders": 1, "prune": False}
TOKEN = "tok-5ecret"


def trained_with(order):
    return reading.load_config(order.setup, order.overrides)


@pytest.fixture
def upgrade(monkeypatch):
    """Changes every preset as a later version might."""

    def change():
        usual = reading.preset_tree
        news = {"ppo": {"gamma": 0.5}, "training": {"sim": {"race": {"stall_seconds": 9.0}}}}
        monkeypatch.setattr(reading, "preset_tree", lambda name: overlay(usual(name), news))

    return change


@pytest.mark.parametrize("storage", [None, "sqlite:///study.db"])
def test_nothing_that_is_stored_holds_a_secret_or_a_folder(
    sweep_file, landscape, tmp_path, storage
):
    folders = [str(tmp_path / name / "data") for name in ("one", "other")]
    Path("own.toml").write_text(
        f"env.kwargs = {{ password = '{TOKEN}-1', log = '{tmp_path}/log' }}"
    )
    parameters = f"env.kwargs.folder = {{ choices = {json.dumps(folders)} }}\n"
    parameters += f"env.kwargs.api_key = {{ choices = ['{TOKEN}-2', '{TOKEN}-3'] }}"
    keys = SMALL | {"trials": 4, "setup": str(tmp_path / "own.toml"), "storage": storage}
    file = sweep_file(parameters, **keys).resolve()

    def score(order):
        if order.run.endswith("000"):
            raise ArithmeticError(f"Refused: {trained_with(order).env.kwargs}")
        return 1

    def sweep(token, **changes):
        overrides = {"env.kwargs.api_token": token, **changes}
        return hairpin.sweep(file, out=tmp_path / "out", overrides=overrides)

    landscape.score = score
    result = sweep(f"{TOKEN}-4")
    used = [trained_with(order).env.kwargs for name, order in landscape.asked[:4]]
    assert {(x["folder"], x["api_key"]) for x in used} == {
        (folder, f"{TOKEN}-{n}") for folder in folders for n in (2, 3)
    }
    assert {(x["password"], x["api_token"]) for x in used} == {(f"{TOKEN}-1", f"{TOKEN}-4")}
    assert result.trials[0]["error"].startswith("Refused")
    assert TOKEN not in result.details["command"]
    for stored in filter(Path.is_file, [*result.folder.rglob("*"), Path("study.db")]):
        content = stored.read_bytes()
        assert (TOKEN.encode() in content, tmp_path.name.encode() in content) == (False, False)
    shown = read_json(result.folder / "summary.json")["trials"]
    assert len({json.dumps(trial["params"]) for trial in shown}) == 4

    assert sweep("a new token").trials == result.trials
    with pytest.raises(hairpin.InputError, match=r"config\.env\.kwargs\.log is in another folder"):
        sweep(TOKEN, **{"env.kwargs.log": str(tmp_path / "elsewhere" / "log")})


@pytest.mark.parametrize("storage", [None, "sqlite:///study.db"])
@pytest.mark.parametrize("place", ["definition", "reward", "trial"])
def test_code_that_a_stored_sweep_names_is_not_imported(sweep_file, landscape, storage, place):
    Path("theirs.py").write_text("open('imported', 'w')")
    file = sweep_file(
        "env.id = { choices = ['CartPole-v1', 'Acrobot-v1'] }", storage=storage, **SMALL
    )
    folder = hairpin.sweep(file).folder
    stored = open_database(storage) if storage else open_journal(folder / "journal.jsonl")
    study = stored.get_study_id_from_name("search" if storage else "sweep")
    definition = read_json(folder / "sweep.json")
    if place == "trial":
        claim = {"job": "trials/002", "count": 0, "params": {"env.id": "theirs.py:Env"}}
        trial = stored.create_new_trial(study)
        stored.set_trial_user_attr(trial, "claim", claim | {"worker": "w", "machine": "m"})
    else:
        code = {"env": {"id": "theirs.py:Env"}}
        if place == "reward":
            code = {"sim": {"race": {"rewards": {"custom": {"theirs:term": 1.0}}}}}
        definition["config"] = overlay(definition["config"], code)
        stored.set_study_user_attr(study, "hairpin", seal(definition))
        write_json(folder / "sweep.json", definition)
    landscape.asked.clear()
    assert main(["sweep", str(file), "--out", "joined" if storage else str(folder)]) == 2
    assert main(["report", str(folder)]) == 0
    assert (landscape.asked, Path("imported").exists()) == ([], False)


def test_only_a_built_in_teacher_may_change_with_a_preset():
    plan = SimpleNamespace(unswept_tree={})
    changed = ("imitate.teacher", "runs/teacher", "builtin:idm")
    drift = [("imitate.teacher", "builtin:log", "builtin:idm"), changed]
    assert _find_user_changes(plan, {}, drift, set()) == [changed]


@pytest.mark.parametrize("storage", [None, "sqlite:///study.db"])
def test_a_sweep_keeps_its_settings_when_presets_change(sweep_file, landscape, upgrade, storage):
    keys = SMALL | {"storage": storage}
    hairpin.sweep(sweep_file(**keys))
    begun = trained_with(landscape.asked[0][1])
    upgrade()
    for trials in 3, 4:
        landscape.asked.clear()
        out = f"joined-{trials}" if storage else None
        result = hairpin.sweep(sweep_file(**keys | {"trials": trials}), out=out)
        order = landscape.asked[0][1]
        later, rate = trained_with(order), {"ppo.learning_rate": begun.ppo.learning_rate}
        assert reading.apply_overrides(later, rate) == begun
        assert order.unswept["ppo"]["gamma"] == begun.ppo.gamma != 0.5
    assert f"--ppo.gamma {begun.ppo.gamma}" in result.details["command"]


@pytest.mark.parametrize(
    ("config", "setup", "message"),
    [
        ("ppo.epochs = 7\nppo.gamma = 0.5", "gym", r"ppo\.gamma = 0\.\d+, not 0\.5"),
        ("ppo.epochs = 7\nsim.frame_skip = 3", "gym", "action_repeat = 1, not 3"),
        ("ppo.epochs = 8", "gym", r"ppo\.epochs = 7, not 8"),
        ("", "gym", r"ppo\.epochs = 7, not"),
        ("ppo.epochs = 7", "donkey", "holds a sweep with config"),
    ],
)
def test_a_users_own_change_is_still_refused(
    sweep_file, landscape, upgrade, config, setup, message
):
    env = 'env.id = "CartPole-v1"\n'
    hairpin.sweep(sweep_file(config=f"{env}ppo.epochs = 7", setup="gym", **SMALL))
    upgrade()
    with pytest.raises(hairpin.InputError, match=message):
        hairpin.sweep(sweep_file(config=env + config, setup=setup, **SMALL))


@pytest.mark.parametrize("from_preset", [False, True])
def test_a_sweep_of_format_1_goes_on(landscape, upgrade, tmp_path, monkeypatch, from_preset):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "stored"))
    text = Path("sweep.toml").read_text().replace("trials = 2", "trials = 3")
    before, begun = read_json(Path("sweep/summary.json")), read_json(Path("sweep/sweep.json"))
    if from_preset:  # whose values were those of the stored config
        text = text.replace("plain/config.toml", "race")
        Path("sweep/setup.toml").write_text('extends = "race"')
    Path("sweep.toml").write_text(text.replace("[parameters]", "episodes = 1\n[parameters]"))
    upgrade()
    trials = hairpin.sweep("sweep.toml", out="sweep").trials
    assert [x["value"] for x in trials[:2]] == [x["value"] for x in before["trials"]]
    assert (trials[2]["state"], landscape.runs("finish")[0]) == ("complete", "002")
    config = trained_with(landscape.asked[0][1]).model_dump(mode="json")
    assert (config["ppo"]["gamma"], config["steps"]) == (begun["config"]["ppo"]["gamma"], 48)
    assert config["training"]["sim"] == begun["config"]["training"]["sim"]
