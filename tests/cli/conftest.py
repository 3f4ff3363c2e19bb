import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from hairpin import train
from hairpin.cli import main


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    small = {"threads": 1, "ppo.worlds": 4, "ppo.rollout_steps": 16, "checkpoint.count": 1}
    small |= {"validation.screen": 2, "validation.episodes": 2, "evaluation.episodes": 4}
    small |= {"trackers.report": False}  # and so no closing test
    race = {"sim.race.ticks": 70, "maps.generated": 2, "maps.generated_validation": 1}
    for sensor, seed in ("vector", 0), ("lidar", 1):
        overrides = {**small, **race, "sim.sensor": sensor}
        train("race", out=folder / sensor, steps=64, seed=seed, overrides=overrides)
    train(env="CartPole-v1", out=folder / "cartpole", steps=64, overrides=small)
    return folder


@pytest.fixture
def runs(_trained_once, tmp_path, monkeypatch):
    """Work in a folder with the barely trained runs `vector`, `lidar` and `cartpole`."""
    shutil.copytree(_trained_once, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def circle():
    def write(path, radius):
        angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
        Path(path).parent.mkdir(exist_ok=True)
        np.savetxt(path, radius * np.column_stack([np.cos(angles), np.sin(angles)]), delimiter=",")

    return write


@pytest.fixture
def command(capsys):
    """Runs a command line. Gives its output, parsed if JSON, or its message if it stops."""

    def run(line, status=0):
        capsys.readouterr()
        found = main(shlex.split(line.replace(os.sep, "/")))  # shlex eats Windows' backslashes
        out, err = capsys.readouterr()
        assert found == status, err
        if status in (1, 2):
            assert not out
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run
