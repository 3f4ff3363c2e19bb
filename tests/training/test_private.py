"""Of all that a run writes, only a config.toml holds a secret or a folder."""

import json
import os
import subprocess
import sys

import pytest

import hairpin

TOKEN, HOST = "tok-4f9a1c77e2b05d36", "lab-computer-17"
ENVIRONMENT = """
import logging
from gymnasium.envs.classic_control import CartPoleEnv

class Private(CartPoleEnv):
    def __init__(self, api_token, assets, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.said = f"Signed in with {api_token}, reading {assets}"

    def reset(self, **options):
        print(self.said)
        logging.getLogger("hairpin").warning(self.said)
        return super().reset(**options)
"""
# A program of its own, since wandb reads the command line, and keeps what it finds for good.
PROGRAM = f"""
import socket, sys
from hairpin.cli import main
socket.gethostname = lambda: "{HOST}"
sys.exit(main())
"""


def leaks(run, *words):
    files = [x for x in run.rglob("*") if x.is_file() and x.name != "config.toml"]
    return {(x.name, word) for x in files for word in words if word.encode() in x.read_bytes()}


def test_neither_wandb_nor_any_other_file_holds_a_secret_or_anything_of_the_machine(tmp_path):
    pytest.importorskip("wandb", reason="the wandb extra is not installed")
    home, remote = tmp_path / "private-project", "git.example/private-remote.git"
    for folder in ("objects", "refs"):
        (home / ".git" / folder).mkdir(parents=True)
    (home / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    (home / ".git" / "config").write_text(f'[remote "origin"]\n\turl = https://{remote}\n')
    (home / "private.py").write_text(ENVIRONMENT)
    (home / "my_launcher.py").write_text(PROGRAM)
    line = f"train gym --steps 16 --ppo.worlds 2 --env.kwargs.api_token {TOKEN} --trackers.wandb a"
    words = [*line.split(), "--validation.episodes", "2", "--env", f"{home / 'private.py'}:Private"]
    words += ["--env.kwargs.assets", str(home / "assets"), "--out", str(run := home / "run")]
    own = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    variables = os.environ | own | {"WANDB_MODE": "offline"}
    command = [sys.executable, home / "my_launcher.py", *words]
    subprocess.run(command, cwd=home, env=variables, check=True, capture_output=True)

    (journal,) = run.glob("wandb/offline-run-*/run-*.wandb")
    assert b"api_token" in journal.read_bytes()
    assert TOKEN in (run / "config.toml").read_text(encoding="utf-8")
    assert "Signed in with <secret>" in next(run.glob("logs/*")).read_text(encoding="utf-8")
    assert "api_token '<secret>'" in json.loads((run / "run.json").read_bytes())["command"]
    private = TOKEN, HOST, home.name, tmp_path.name, "my_launcher", remote, sys.prefix
    assert leaks(run, *private) == set()
    assert leaks(run / "wandb", "Signed in", "--env.kwargs") == set()


def test_own_reward_terms_leave_their_folder_in_no_curve_or_state(tmp_path):
    (home := tmp_path / "private-project").mkdir()
    (home / "terms.py").write_text("def haste(report):\n    return report['speed']")
    settings = {"sim.race.rewards.custom": {f"{home / 'terms.py'}:haste": 1}, "sim.race.ticks": 5}
    settings |= {"sim.sensor": "vector", "ppo.worlds": 2, "validation.episodes": 2, "threads": 1}
    settings |= {"maps.generated": 1, "maps.generated_validation": 1, "background.mode": "off"}
    run = hairpin.train("race", out=home / "run", steps=8, overrides=settings).run
    assert b"reward/haste" in next(run.glob("tensorboard/*")).read_bytes()
    assert leaks(run, home.name) == set()
