"""Code that somebody else's run names is imported only with --trust-code."""

import shutil
import signal
import tomllib
from pathlib import Path

import pytest
import tomli_w

import hairpin
from hairpin import InputError
from hairpin.config.base import nest, overlay
from hairpin.runs.folder import RunFolder
from hairpin.runs.tensor_file import read_tensors, write_tensors

pytestmark = pytest.mark.usefixtures("runs")

CODE = """
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv as Env
Path(__file__).with_name("imported").touch()

def term(report):
    return report["speed"]
"""
TERM = {"race": {"rewards": {"custom": {"../theirs.py:term": 0.1}}}}
NAMING_CODE = {
    "env": {"env.id": "../theirs.py:Env"},
    "env module": {"env.id": "theirs:CartPole-v1"},
    "env's reward": {"env": {"id": "hairpin/Race-v0", "kwargs": TERM}},
    "env's setup": {"env": {"id": "hairpin/Traffic-v0", "kwargs": {"setup": "theirs.toml"}}},
    "race reward": {"sim": TERM},
    "traffic reward": {"sim.traffic.custom_rewards": ["../theirs.py:term"]},
    "training reward": {"training.sim": TERM},
    "validation reward": {"validation.sim": TERM},
    "encoder": {"network.encoder": "../theirs.py:Encoder"},
    "planner": {"network.waypoints": {"count": 4, "planner": "../theirs.py:Planner"}},
    "job": {"schedule.eval.overrides": {"env.id": "../theirs.py:Env"}},
    "suite": {"schedule.eval.suite": "../suite.toml"},
}


@pytest.fixture(autouse=True)
def _their_code(runs):
    Path("theirs.py").write_text(CODE)
    Path("suite.toml").write_text('[config.sim.race.rewards.custom]\n"theirs.py:term" = 1')


def edit_config(path, changes):
    tree = tomllib.loads(Path(path).read_text(encoding="utf-8"))
    Path(path).write_text(tomli_w.dumps(overlay(tree, nest(changes))), encoding="utf-8")


def edit_checkpoint(path, changes):
    header, weights = read_tensors(Path(path), "checkpoint")
    write_tensors(Path(path), "checkpoint", overlay(header, nest(changes)), weights)


def assert_refused(command, *lines):
    for line in lines:
        assert "--trust-code" in command(line, status=2)
    assert not Path("imported").exists()
    assert not Path("new").exists()


@pytest.mark.parametrize("changes", NAMING_CODE.values(), ids=NAMING_CODE)
def test_a_config_that_names_code_is_neither_resumed_nor_extended(command, changes):
    edit_config("vector/config.toml", changes)
    Path("mine.toml").write_text('extends = "vector"')
    shutil.copytree("vector", "copy", ignore=lambda _, names: set(names) - {"config.toml"})
    bases = "vector", "vector/config.toml", "mine.toml", "copy/config.toml"
    assert_refused(command, "resume vector", *(f"train {x} --out new" for x in bases))
    for call in (hairpin.resume, hairpin.train):
        with pytest.raises(InputError, match="trust_code=True"):
            call("vector")


def test_a_run_without_its_format_is_still_somebody_elses(command):
    edit_config(config := Path("vector/config.toml"), {"sim": TERM})
    config.write_text(config.read_text().partition("\n")[2])
    assert_refused(command, "resume vector", "train vector/config.toml --out new")


@pytest.mark.parametrize("file", ["best.safetensors", "checkpoints/step-000000000064.safetensors"])
@pytest.mark.parametrize("changes", [{"network.encoder": "theirs.py:E"}, {"setup.sim": TERM}])
def test_code_that_only_a_checkpoint_names_is_found(command, file, changes):
    edit_checkpoint(f"vector/{file}", changes)
    assert_refused(command, "resume vector")


@pytest.mark.parametrize("name", ["env's reward", "env's setup"])
def test_code_that_an_environments_arguments_name_is_not_evaluated(command, name):
    edit_checkpoint("cartpole/best.safetensors", {"setup": NAMING_CODE[name]})
    assert_refused(command, "eval cartpole")


def test_code_that_only_a_stored_evaluation_names_is_found(command):
    hairpin.evaluate("vector", episodes=1)
    edit_config(max(Path("vector").glob("evaluations/*/config.toml")), {"sim": TERM})
    assert_refused(command, "resume vector")


@pytest.mark.parametrize(
    "changes", [{"algorithm": "imitate", "imitate.teacher": "../lidar"}, {"warm_start": "../lidar"}]
)
def test_the_code_of_a_teacher_or_warm_start_is_found(command, changes):
    edit_checkpoint("lidar/best.safetensors", {"network.encoder": "theirs.py:Encoder"})
    edit_config("vector/config.toml", changes)
    for state in RunFolder("vector").states:
        state.unlink()
    assert_refused(command, "resume vector", "train vector --out new")


@pytest.mark.parametrize("changes", NAMING_CODE.values(), ids=NAMING_CODE)
def test_a_world_that_is_inherited_brings_no_code(command, changes, monkeypatch):
    edit_checkpoint("vector/best.safetensors", {"setup": nest(changes)})
    monkeypatch.chdir("lidar")  # from which the paths lead to the code
    lines = "train residual --from ../vector", "train imitate --imitate.teacher ../vector"
    assert_refused(command, *(f"{line} --out new" for line in lines))
    assert not Path("../imported").exists()


def test_ones_own_code_trains_without_the_flag_and_the_hint_has_it(command, monkeypatch):
    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    Path("mine.toml").write_text('extends = "cartpole"\nsteps = 128\nenv.id = "theirs.py:Env"')
    with monkeypatch.context() as patch:
        patch.setattr("hairpin.cli.commands.train.show_progress", interrupt)
        hint = command("train mine.toml --out own").partition("Continue with: hairpin ")[2].strip()
    assert hint == "resume own --trust-code"
    assert Path("imported").exists()
    assert command(f"{hint} --json")["steps"] == 128
    assert command("train own --steps 4 --trust-code --out again --json")["steps"] == 4
