import json
import shlex
import tomllib
from pathlib import Path

import pytest

from hairpin.cli import display, main
from hairpin.training.trainer import Trainer

SMALL = "--steps 128 --ppo.worlds 4 --ppo.rollout_steps 16 --ppo.epochs 1 --checkpoint.count 2"
SMALL += " --validation.screen 2 --validation.episodes 2 --threads 1"
CARTPOLE = f"train race --env CartPole-v1 {SMALL}"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_json_is_alone_on_standard_output_and_settings_reach_the_run(capsys):
    settings = "--ppo.entropy_weight -5e-05 --network.normalise false --seed 3"
    settings += " --env.kwargs.sutton_barto_reward true"
    assert main(f"{CARTPOLE} {settings} --json".split()) == 0
    out, err = capsys.readouterr()
    summary = json.loads(out)
    assert summary["steps"] == 128
    assert summary["steps_per_second"] == pytest.approx(128 / summary["seconds"])
    assert len(summary["weights_sha256"]) == 64
    assert summary["validation"]["return"] == -1  # all that this form of CartPole pays
    assert Path(summary["run"]).parent == Path("runs")
    assert "Best at step" in err
    config = tomllib.loads(Path(summary["run"], "config.toml").read_text())
    assert (config["ppo"]["entropy_weight"], config["seed"]) == (-5e-05, 3)
    assert config["network"]["normalise"] is False


def test_a_camera_run_prints_plain_lines_off_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(display, "_PLAIN_INTERVAL", 0)
    tiny = "--sim.race.ticks 5 --maps.generated 2 --maps.generated_validation 2"
    assert main([*f"train race {SMALL} {tiny}".split(), "--out", "my [bold]run"]) == 0
    out, err = capsys.readouterr()
    assert not {"\x1b", "\r"} & set(out + err)
    last = [line for line in err.splitlines() if "success" in line and " left " in line][-1]
    assert last.startswith("100 %  128 steps")
    assert "hairpin eval 'my [bold]run'" in out


def test_a_terminal_gets_a_live_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(display, "_LIVE_INTERVAL", 0)
    assert main(CARTPOLE.split()) == 0
    err = capsys.readouterr().err
    assert "\r" in err
    assert "64 steps" in err


def test_the_stored_command_repeats_the_run(capsys):
    Path("it's mine.toml").write_text("[ppo]\ngamma = 0.5")
    settings = "--env CartPole-v1 --network.heads [8] --ppo.entropy_weight -5e-05 --seed 2 --json"
    assert main(["train", "it's mine.toml", *f"{SMALL} {settings} --out a".split()]) == 0
    first = json.loads(capsys.readouterr().out)
    _, *arguments = shlex.split(json.loads(Path("a/run.json").read_text())["command"])
    assert main([*arguments, "--out", "b", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["weights_sha256"] == first["weights_sha256"]
    assert Path("a/config.toml").read_text() == Path("b/config.toml").read_text()


def test_no_run_or_other_file_is_overwritten(capsys):
    assert main(f"{CARTPOLE} --out run".split()) == 0
    before = {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}
    for out, cause in [
        ("run", "already holds a run"),
        ("run/checkpoints", "not an empty folder"),
        ("run/config.toml", "not an empty folder"),
        ("run/config.toml/below", "Cannot write"),
    ]:
        assert main(f"{CARTPOLE} --out {out} --seed 1".split()) == 2
        assert cause in capsys.readouterr().err
    assert {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()} == before


def test_from_refuses_a_truncated_checkpoint(capsys):
    assert main(f"{CARTPOLE} --out first".split()) == 0
    assert main(f"{CARTPOLE} --out second --from first".split()) == 0
    Path("cut.safetensors").write_bytes(Path("first/best.safetensors").read_bytes()[:-100])
    assert main(f"{CARTPOLE} --out third --from cut.safetensors".split()) == 2
    assert "truncated" in capsys.readouterr().err
    assert not Path("third").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rase", "Did you mean 'race'"),
        ("missing.toml", "neither a preset nor a file"),
        ("gym", "add --env"),
        ("race --ppo.learning-rat 0.1", "Did you mean 'ppo.learning_rate'"),
        ("race --ppo.learning_rate -5e-05", "greater than 0, not -5e-05"),
        ("race --sim.sensor camrea", "'camera'"),
        ("race --minutes -1e-3", "minutes should be greater than 0"),
        ("race --minutes nan", "finite"),
        ("race --steps 0", "steps should be"),
        ("race --seed -1", "seed should be"),
        ("race --maps nowhere", "no such file"),
        (
            "race --test.scene waveshare --maps.generated 1 --maps.generated_validation 1",
            "too short",
        ),
        ("race --from nowhere", "no such run or checkpoint"),
        ("race --from builtin:random", "have no weights"),
        ("race --env CartPol-v1", "CartPole"),
        ("race --env CartPole-v1 --env.kwargs.gravity 1", "gravity"),
        ("race --env CartPole-v1 --env.kwargs.render_mode none", "cannot be none"),
        ("race --env CartPole-v1 --maps here", "takes none"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(capsys, monkeypatch, arguments, cause):
    monkeypatch.delattr(Trainer, "train")
    assert main(f"train {arguments}".split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert not list(Path().iterdir())
