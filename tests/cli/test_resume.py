import json
import os
import signal
import subprocess
import sys
import time

import pytest

from hairpin.cli import main

RACE = "train race --steps 4000 --threads 1 --sim.sensor vector --sim.race.ticks 40"
RACE += " --maps.generated 3 --maps.generated_validation 2 --validation.screen 2"
RACE += " --validation.episodes 4 --ppo.worlds 8 --ppo.rollout_steps 16"
RACE += " --checkpoint.state_seconds 0 --trackers.report false --json"
FACTS = '{"format": 1, "maps": {"training": [], "validation": [], "inherited": []}}'


def summary_of(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return json.loads(capsys.readouterr().out)


def learning(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["train/loss"]) for row in rows if "train/loss" in row]


def stopped(arguments, run, stop):
    """Run a real process, and `stop` it once it has logged a few more updates."""

    def logged():
        file = run / "metrics.jsonl"
        return file.read_bytes().count(b"\n") if file.exists() else 0

    enough, command = logged() + 4, [sys.executable, "-m", "hairpin", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while logged() < enough and process.poll() is None:
            time.sleep(0.002)
        stop(process)
        out, err = process.communicate()
    assert b"Traceback" not in err
    return process.returncode, out


def test_kill_and_ctrl_c_leave_no_trace_in_the_weights(tmp_path, capsys):
    whole = summary_of(capsys, *RACE.split(), "--out", tmp_path / "whole")
    run = tmp_path / "parts"
    status, _ = stopped([*RACE.split(), "--out", run], run, subprocess.Popen.kill)
    assert status != 0
    if os.name == "posix":
        status, out = stopped(
            ["resume", run, "--json"], run, lambda x: x.send_signal(signal.SIGINT)
        )
        assert (status, json.loads(out)["interrupted"]) == (0, True)
    (run / ".state.safetensors.0.partial").write_bytes(b"half written")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 99')
    parts = summary_of(capsys, "resume", run, "--json")
    assert {"run", "steps", "seconds", "steps_per_second", "weights_sha256"} <= set(parts)
    assert (parts["steps"], parts["weights_sha256"]) == (4000, whole["weights_sha256"])
    assert learning(run) == learning(tmp_path / "whole")
    assert not list(run.rglob("*.partial"))


def test_a_run_killed_before_its_first_save_starts_again(tmp_path, capsys):
    arguments = *RACE.split(), "--steps", "256", "--out", tmp_path
    whole = summary_of(capsys, *arguments)
    for file in [*tmp_path.rglob("*.safetensors"), tmp_path / "validation.json"]:
        file.unlink()
    again = summary_of(capsys, "resume", tmp_path, "--json")
    assert again["weights_sha256"] == whole["weights_sha256"]
    assert [step for step, _ in learning(tmp_path)] == [128, 256]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "it has no config.toml"),
        ({"config.toml": "steps = 5", "run.json": '{"form'}, "missing or damaged"),
        ({"config.toml": "steps = 5", "run.json": '{"format": 99}'}, "Upgrade Hairpin"),
        ({"config.toml": "steps = 5", "run.json": '{"format": 1}'}, "it lists no maps"),
        ({"config.toml": "steps =", "run.json": FACTS}, "not valid TOML"),
        ({"config.toml": "step = 5", "run.json": FACTS}, "config.toml: There is no setting"),
    ],
)
def test_what_is_not_a_run_is_refused_and_left_alone(tmp_path, capsys, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert main(["resume", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files
