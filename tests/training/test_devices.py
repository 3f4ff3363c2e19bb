"""On a real GPU where there is one, and otherwise on a pretended one that is as strict."""

import runpy
import signal
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

import hairpin
from hairpin import InputError
from hairpin.cli import main
from hairpin.policy.devices import find_device
from hairpin.runs.folder import RunFolder
from hairpin.runs.tensor_file import read_tensors

pretend_gpu = runpy.run_path(str(Path(__file__).parents[1] / "pretend_gpu.py"))["pretend_gpu"]
pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")
HAS_GPU = find_device("auto").type != "cpu"

QUICK = {"threads": 1, "trackers.report": False, "background.mode": "off"}
QUICK |= {"validation.screen": 2, "validation.episodes": 2, "checkpoint.count": 1}
PPO = QUICK | {"ppo.worlds": 2, "ppo.rollout_steps": 8, "ppo.minibatch": 8, "ppo.epochs": 1}
RACE = {"sim.race.ticks": 10, "training.sim.race.ticks": 15}
RACE |= {"maps.generated": 2, "maps.generated_validation": 2}
IMITATION = (
    QUICK | RACE | {"imitate": {"samples": 32, "minibatch": 16, "rounds": 1}, "ppo.worlds": 4}
)
SEARCH = QUICK | {
    "alphazero": {"worlds": 32, "minibatch": 128, "reuse": 1},
    "search.simulations": 2,
}
SETUPS = {
    "search": ("alphazero", SEARCH | RACE | {"network.distribution": "mixture"}),
    "camera": ("race", PPO | RACE),
    "discrete": ("gym", PPO | {"env.id": "CartPole-v1", "network.lstm": 4}),
    "beta": (
        "race",
        PPO
        | RACE
        | {"sim.sensor": "vector", "network.distribution": "beta", "ppo.exploration.weight": 0.1},
    ),
}


def gpu():
    return nullcontext() if HAS_GPU else pretend_gpu()


def assert_drives_alike(run, **options):
    options |= {"episodes": 2, "overrides": {"evaluation.training_episodes": 0}}
    with gpu():
        there = hairpin.evaluate(run, device="auto", **options)
    here = hairpin.evaluate(run, **options)
    for ours, theirs in zip(here.records, there.records, strict=True):
        np.testing.assert_allclose(ours.actions[:3], theirs.actions[:3], atol=1e-3)


def stop_at(steps):
    def on_progress(now):
        if now.steps >= steps and now.activity == "training":
            signal.raise_signal(signal.SIGINT)

    return on_progress


def test_the_pretended_device_is_strict():
    with pretend_gpu() as device:
        there = torch.ones(2).to(device)
        assert (there * torch.tensor(3.0)).cpu().tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()
        with pytest.raises(TypeError, match="float64"):
            there.double()
        there.grad = there.clone()
        with pytest.raises(RuntimeError, match="foreach"):
            torch.nn.utils.clip_grad_norm_(there, 1, foreach=True)


@pytest.mark.parametrize("name", SETUPS)
def test_what_is_trained_on_a_gpu_drives_alike_on_either_device(name, tmp_path):
    setup, overrides = SETUPS[name]
    with gpu():
        hairpin.train(setup, out=tmp_path, steps=128, device="auto", overrides=overrides)
    assert_drives_alike(tmp_path)


def test_imitation_a_residual_on_it_and_search_on_that_run_on_a_gpu(tmp_path):
    base, residual, options = tmp_path / "base", tmp_path / "residual", {"device": "auto"}
    with gpu():
        options |= {"steps": 128, "overrides": IMITATION, "on_progress": stop_at(96)}
        assert hairpin.train("waypoints", out=base, **options).interrupted
        assert RunFolder(base).read_metrics()[-1]["train/round"] == 1
        assert not hairpin.resume(base).interrupted
        held = PPO | {"residual.delta_weight": 0.1}
        hairpin.train(
            "residual", out=residual, warm_start=base, steps=64, device="auto", overrides=held
        )
    assert_drives_alike(residual, search=2)


def test_fresh_layouts_come_as_often_with_a_gpus_larger_batches(tmp_path):
    fresh = {"sim.sensor": "vector", "checkpoint": {"fresh_layout": True, "every_steps": 32}}
    with gpu():
        hairpin.train("race", out=tmp_path, steps=64, device="auto", overrides=PPO | RACE | fresh)
    _, tensors = read_tensors(tmp_path / "state.safetensors", "training state")
    assert tensors["member/0/0/env/pool"].tolist() == [2, 0]


def test_a_teacher_keeps_its_batches_on_a_gpu_and_every_stage_runs_there(tmp_path):
    staged = PPO | RACE | {"teacher": {"worlds": 2, "share": 0.5, "steps": 256}}
    with gpu():
        hairpin.train("race", out=tmp_path, steps=700, device="auto", overrides=staged)
    rows = [row for row in RunFolder(tmp_path).read_metrics() if "time/iterations" in row]
    assert rows[0]["step"] == 2 * 16
    assert "train/approx_kl" in rows[-1]


def test_a_run_moves_between_devices_with_larger_batches_on_the_gpu(tmp_path):
    def worlds():
        header, _ = read_tensors(tmp_path / "state.safetensors", "training state")
        return sum(header["learner"]["worlds"][0])

    setup, overrides = SETUPS["discrete"]
    hairpin.train(setup, out=tmp_path, steps=96, overrides=overrides, on_progress=stop_at(16))
    assert worlds() == 2
    with gpu():
        assert hairpin.resume(tmp_path, device="auto", on_progress=stop_at(80)).interrupted
    assert worlds() == 8
    assert (hairpin.resume(tmp_path).steps, worlds()) == (96, 2)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
@pytest.mark.parametrize("command", [["train", "race"], ["eval", "builtin:random"]])
def test_an_absent_device_is_refused_by_name(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*command, "--device", "cuda"]) == 2
    assert "The device cuda is not available: PyTorch" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="device should be 'auto', 'cpu', 'cuda' or 'mps'"):
        hairpin.train("race", device="tpu")
