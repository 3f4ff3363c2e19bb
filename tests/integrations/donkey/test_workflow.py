"""The one command of the guide for DonkeyCar users."""

import json
import socket
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

import hairpin
from hairpin.cli import main
from hairpin.config.loading import load_config
from hairpin.integrations.donkey.server import make_server
from hairpin.loading.environments import make_training_environment
from hairpin.maps.generators.donkey import donkey_scene
from hairpin.runs.folder import RunFolder

EXAMPLE = Path(__file__).parents[3] / "examples" / "donkey_fine_tune.toml"
HEIGHT, WIDTH = 36, 48  # the least that SB3's CNN takes, to keep the test short
SMALL = {"sim.camera.height": HEIGHT, "sim.camera.width": WIDTH}
TINY = SMALL | {"sim.race.ticks": 12, "validation.sim.race.ticks": 6, "validation.episodes": 2}
TINY |= {"ppo.rollout_steps": 8, "checkpoint.every_steps": 8, "test.episodes": 2}
TINY |= {"maps.generated": 3, "maps.generated_validation": 1}


class Spaces(gymnasium.Env):
    observation_space = spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    action_space = spaces.Box(np.float32([-1, 0]), np.float32([1, 1]))


@pytest.fixture(scope="module")
def port():
    with make_server(lockstep=True).in_thread() as port:
        yield port


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It drives off, so that it is not stalled."""
    model = PPO("CnnPolicy", Spaces(), n_steps=8, batch_size=8, seed=0, device="cpu")
    with torch.no_grad():
        model.policy.action_net.bias[:] = torch.tensor([0, 0.5])
    model.path = tmp_path_factory.mktemp("model") / "model.zip"
    model.save(model.path, exclude=["path"])
    return model


def command(model, run, settings):
    flags = [word for key, value in settings.items() for word in (f"--{key}", str(value))]
    return ["train", str(EXAMPLE), "--from", str(model.path), "--out", str(run), *flags]


@pytest.mark.parametrize("over_tcp", [False, True])
def test_the_example_fine_tunes_selects_and_gives_a_verdict(
    model, port, over_tcp, tmp_path, capsys
):
    env = {"env": f"donkey://127.0.0.1:{port}/generated_road"} if over_tcp else {}
    run = RunFolder(tmp_path / "run")
    status = main([*command(model, run.path, {**TINY, **env, "steps": 16}), "--json"])
    summary = json.loads(capsys.readouterr().out)

    # Two episodes cannot show what the example requires, however well they go.
    assert (status, summary["test"]["verdict"]["outcome"]) == (3, "inconclusive")
    assert (summary["test"]["metrics"]["success"]["mean"], summary["test"]["seen_maps"]) == (1, 0)
    assert summary["test"]["per_map"][0]["fingerprint"] == donkey_scene("mini_monaco").fingerprint
    ranking = json.loads(run.ranking_file.read_bytes())
    assert [(x["steps"], x["episodes"]) for x in ranking["checkpoints"]] == [(8, 2), (16, 2)]
    assert run.best.read_bytes() == run.checkpoint(summary["best_steps"]).read_bytes()
    assert not ranking["notes"], "validation was on a layout of its own"
    rows = run.read_metrics(pytest.fail)
    assert {row["train/learning_rate"] for row in rows if "train/loss" in row} == {5e-5}
    assert any("validation/success_low" in row for row in rows) == over_tcp
    assert "mini_monaco" in (run.path / "report.html").read_text(encoding="utf-8")


def test_a_zip_is_evaluated_in_the_donkey_setup_that_its_simulator_or_map_implies(model, port):
    options = {"episodes": 1, "overrides": SMALL | {"sim.race.ticks": 12}}
    there = hairpin.evaluate(model.path, env=f"donkey://127.0.0.1:{port}/mini_monaco", **options)
    here = hairpin.evaluate(model.path, maps="donkey:mini_monaco", **options)
    np.testing.assert_allclose(there.records[0].actions, here.records[0].actions, atol=0.01)
    assert there.metrics["speed"].mean == pytest.approx(here.metrics["speed"].mean, abs=0.01)
    assert all("--convention donkey" in result.notes[-1] for result in (there, here))


def test_search_is_refused_before_a_simulator_is_disturbed(model):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = f"donkey://127.0.0.1:{silent.getsockname()[1]}/waveshare"
        with pytest.raises(hairpin.InputError, match="cannot be searched"):
            hairpin.evaluate(model.path, env=env, search=4)


def test_in_process_too_each_checkpoint_has_its_own_layout(caplog):
    caplog.set_level("INFO", "hairpin")
    config = load_config(EXAMPLE, {"sim.sensor": "vector", "checkpoint.every_steps": 3})
    tracks = [donkey_scene(name) for name in ("generated_track", "mini_monaco", "waveshare")]
    env = make_training_environment(config, tracks, 1)
    env.reset()
    seen = []
    for _ in range(9):
        (scene,) = env.simulator.scenes
        seen.append((scene.fingerprint, bool(env.step([[0, 1]]).truncated[0])))
    assert [cut for _, cut in seen] == [False, False, True] * 3
    assert [len({x for x, _ in seen[:count]}) for count in (3, 6, 9)] == [1, 2, 3]
    assert seen[-1][0] in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test.scene": "mini_monako"}, "Did you mean 'mini_monaco'"),
        ({"test.require": '["ade<1"]'}, "This task has no 'ade'"),
        ({"test.scene": "none", "env": "donkey://127.0.0.1:PORT/waveshare"}, "needs a test.scene"),
        ({"checkpoint.every_steps": "none"}, "fresh_layout needs every_steps"),
    ],
)
def test_a_test_that_cannot_be_run_is_refused_before_training(
    model, port, settings, message, tmp_path, capsys
):
    settings = {key: value.replace("PORT", str(port)) for key, value in settings.items()}
    assert main(command(model, tmp_path / "run", TINY | settings)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
