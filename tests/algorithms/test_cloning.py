import signal

import numpy as np
import pytest
import torch

import hairpin
from hairpin.maps.generators.log import generate_log
from hairpin.runs.folder import RunFolder

TINY = {"background.mode": "off", "trackers.report": False, "trackers.tensorboard": False}
TINY |= {"maps.generated": 4, "maps.generated_validation": 2, "training.variants": []}
TINY |= {"validation.screen": 1, "validation.episodes": 1, "checkpoint.count": 1, "threads": 2}
TINY |= {"ppo.worlds": 8, "ppo.minibatch": 64, "imitate.samples": 512, "imitate.minibatch": 256}
TINY |= {"steps": 6000, "clone.share": 0.5, "clone.steps": 2000}


def logged(run, name):
    return {row["step"]: row[name] for row in RunFolder(run).read_metrics() if name in row}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return hairpin.train("traffic", out=tmp_path_factory.mktemp("finished"), overrides=TINY)


def test_ppo_goes_on_from_the_clone_and_measures_its_divergence_from_it(finished):
    cloned, divergences = (
        logged(finished.run, f"train/{x}") for x in ("clone_loss", "reference_kl")
    )
    assert 2000 <= max(cloned) < 3000
    assert max(cloned) < min(divergences) < max(divergences) == finished.steps
    assert min(divergences.values()) > 0


def test_a_run_resumes_exactly_within_and_after_the_cloning(finished, tmp_path):
    def interrupt(progress):
        if progress.activity == "training" and stages.count(progress.stage) < 2:
            stages.append(progress.stage)
            signal.raise_signal(signal.SIGINT)

    stages = []
    result = hairpin.train("traffic", out=tmp_path, overrides=TINY, on_progress=interrupt)
    while result.interrupted:
        result = hairpin.resume(tmp_path, on_progress=interrupt)
    assert stages == ["clone", "clone", "", ""]
    assert result.weights_sha256 == finished.weights_sha256


def test_the_penalty_holds_a_policy_to_the_one_that_it_goes_on_from(finished, tmp_path):
    def moved(weight):
        changes = TINY | {"ppo.kl_weight": weight, "ppo.learning_rate": 1e-3}
        run = hairpin.train(
            "traffic", out=tmp_path / str(weight), warm_start=finished.run, overrides=changes
        ).run
        assert not logged(run, "train/clone_loss")
        return np.abs(hairpin.load_policy(run).act(obs) - before).mean()

    with hairpin.make_simulator(finished.run, generate_log(0), worlds=1) as sim:
        step = sim.reset()
    obs = {"vector": step.obs["vector"][step.active]}
    before = hairpin.load_policy(finished.run).act(obs)
    assert moved(100) < moved(0) / 2


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"clone.enabled": False}, ""),
        ({"sim.traffic.discrete": [3, 3]}, "not continuous"),
        ({"network.lstm": 4}, "an LSTM"),
        ({"network.waypoints.count": 4}, "waypoints"),
        ({"maps.generator": "towns", "maps.generated": 1}, "no map has a driver"),
        ({"imitate.samples": 10_000}, "too short"),
    ],
)
def test_without_a_clone_it_is_plain_self_play(tmp_path, caplog, changes, reason):
    short = {"steps": 200, "imitate.samples": 16}
    with caplog.at_level("INFO", "hairpin"):
        run = hairpin.train("traffic", out=tmp_path, overrides=TINY | short | changes).run
    assert reason in caplog.text
    assert logged(run, "train/approx_kl")
    assert not logged(run, "train/clone_loss") | logged(run, "train/reference_kl")


def test_a_clone_reaches_goals_gently_and_explores_as_much_as_it_errs(tmp_path):
    changes = {"maps.generated": 32, "imitate.samples": 20_000, "ppo.worlds": 64, "threads": 1}
    changes |= {
        "steps": 150_000,
        "clone.share": 0.9,
        "clone.steps": 10**6,
        "maps.generated_test": 8,
    }
    changes |= {"ppo.learning_rate": 1e-9}
    run = hairpin.train("traffic", out=tmp_path, overrides=TINY | changes).run
    metrics = hairpin.evaluate(run, episodes=8).metrics
    assert metrics["success"].mean > 0.4
    assert metrics["harsh_time"].mean < 0.1
    assert metrics["speed_ratio"].mean == pytest.approx(1, abs=0.15)
    spread = torch.exp(hairpin.load_policy(run).network.distribution.log_std).mean().item()
    assert spread * np.sqrt(2 / np.pi) == pytest.approx(
        min(logged(run, "train/clone_validation_loss").values()), rel=0.1
    )
