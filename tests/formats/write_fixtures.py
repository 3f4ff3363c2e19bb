"""Write one of everything that users store into `format-N`, for the present format.

    python tests/formats/write_fixtures.py

Run it when the format's number goes up. The folders of released formats never change.
"""

import contextlib
import json
import math
import platform
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import hairpin
from hairpin.formats import FORMAT, read_json, write_json
from hairpin.integrations.donkey.tracks import save_track
from hairpin.maps.generators.track import generate_donkey_track
from hairpin.runs.tensor_file import read_tensors, write_tensors

ANY = {"threads": 1, "trackers": {"tensorboard": False, "report": False}, "background.mode": "off"}
ANY |= {"validation.screen": 1, "validation.episodes": 1, "checkpoint.count": 1}
ANY |= {"evaluation.episodes": 2, "evaluation.training_episodes": 0}
ANY |= {"ppo.worlds": 2, "ppo.rollout_steps": 8, "ppo.epochs": 2, "ppo.learning_rate": 0.03}
MAPS = {"maps": {"generated": 1, "generated_validation": 1, "generated_test": 1}}
TRACK = MAPS | {"sim.race.ticks": 12, "network.trunk": [4], "network.heads": []}
VECTOR = TRACK | {"sim.sensor": "vector"}
JOB = {"eval": {"every_steps": 16, "episodes": 1}, "render": {"enabled": False}}
SHORT_LOGS = {"sim.traffic.start_step": 84, "steps": 1000}
SHORT_LOGS |= {f"{x}.sim.traffic.variety.latest_start": 0 for x in ("training", "validation")}
LESSONS = {"imitate": {"samples": 32, "minibatch": 8, "patience": 1}, "steps": 10_000}
PENDULUM = {"env": {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 6}}}
SELF_PLAY = {"alphazero": {"worlds": 2, "rollout_steps": 4, "replay": 16, "minibatch": 8}}
RUNS = {
    "plain": ("race", VECTOR | {"network.lstm": 2, "background.mode": "inline", "schedule": JOB}),
    "camera": ("race", TRACK | {"network.convolutions": [[2, 4, 4]], "network.image_features": 2}),
    "traffic": ("traffic", MAPS | SHORT_LOGS | {"network.trunk": [2]}),
    "planner": ("waypoints", VECTOR | LESSONS),
    "residual": ("residual", {"warm_start": "planner", "network.delta.trunk": [4]}),
    "sb3": ("gym", PENDULUM | {"warm_start": "model.zip"}),
    "alphazero": ("alphazero", VECTOR | SELF_PLAY),
}
SWEEP = """setup = "plain/config.toml"
metric = "return"
sampler = "random"
trials = 2
leaders = 1
seeds = 1
parallel = 1

[parameters]
"ppo.learning_rate" = { low = 1e-4, high = 1e-2, log = true }
"ppo.epochs" = { choices = [1, 2] }
"""


def behaviour(source):
    """What a policy does with made-up observations, and earns in its own world."""
    policy, obs = hairpin.load_policy(source), {}
    for key, box in policy.observation_space.items():
        wave = np.sin(np.arange(2 * math.prod(box.shape))).reshape(2, *box.shape)
        obs[key] = (127.25 + 127 * wave if box.dtype == np.uint8 else wave).astype(box.dtype)
    decision = policy.forward(obs, np.zeros((2, policy.state_size), np.float32))
    earned = hairpin.evaluate(source, search=0).metrics["return"].mean
    return [*decision.action.ravel().tolist(), *decision.value.tolist(), earned]


def ctrl_c(progress):
    if progress.activity == "training":
        signal.raise_signal(signal.SIGINT)


def write_runs():
    """Each is stopped after its first update, with more to do."""
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "Pendulum-v1", seed=0, policy_kwargs={"net_arch": [4]}).save("model.zip")
    for name, (setup, own) in RUNS.items():
        overrides = ANY | {"steps": 48} | own
        assert hairpin.train(setup, out=name, overrides=overrides, on_progress=ctrl_c).interrupted
    Path("model.zip").unlink()
    hairpin.resume("camera")  # so that there is a finished one


def write_sweep():
    Path("sweep.toml").write_text(SWEEP)
    result = hairpin.sweep("sweep.toml", out="sweep")
    assert result.test["error"] is None
    return [[trial["params"], trial["value"]] for trial in result.trials]


def tidy(folder):
    """Leave out what nothing reads or other fixtures have, and where this folder happens to be."""
    spare = ["*/logs", "*/.*", "*/report.html", "*/state.previous.*", "camera/state.*"]
    spare += ["sweep/trials", "sweep/finals", "traffic/evaluations", "sb3/evaluations"]
    spare += [f"{name}/evaluations" for name in ("planner", "residual", "alphazero")]
    for path in {path for pattern in spare for path in folder.glob(pattern)}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    def moved(text):
        return text.replace(f"{folder}/", "../")

    for path in filter(Path.is_file, folder.rglob("*")):
        if path.suffix == ".safetensors":
            kind = "training state" if path.stem == "state" else "checkpoint"
            header, tensors = read_tensors(path, kind)
            write_tensors(path, kind, json.loads(moved(json.dumps(header))), tensors)
        elif path.suffix == ".json":
            write_json(path, json.loads(moved(json.dumps(read_json(path)))))
        elif path.suffix == ".toml":
            path.write_text(moved(path.read_text()))
        assert folder.name.encode() not in path.read_bytes(), path


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{FORMAT}")
    anonymous = mock.patch.multiple(platform, node=lambda: "machine", platform=lambda: "platform")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), anonymous:
        write_runs()
        expected = {"behaviour": {name: behaviour(name) for name in RUNS}, "trials": write_sweep()}
        save_track(track := generate_donkey_track(0), Path("track.csv"))
        tidy(Path.cwd())
        Path("expected.json").write_text(json.dumps(expected | {"track": track.length}, indent=1))
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(scratch, target)
