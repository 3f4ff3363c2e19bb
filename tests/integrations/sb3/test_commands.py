"""A zip wherever a POLICY goes."""

import json
import tomllib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import hairpin
from hairpin.cli import main

FRAME = spaces.Box(0, 255, (120, 160, 3), np.uint8)
SHORT = {"sim.race.ticks": 4, "maps.generated": 1, "maps.generated_validation": 1}
TINY = {"ppo.worlds": 2, "ppo.rollout_steps": 4, "ppo.epochs": 1, "checkpoint.count": 1}
TINY |= {"validation.screen": 1, "validation.episodes": 1, "background.mode": "off", "threads": 1}
TINY |= {"trackers.report": False}


@pytest.fixture(scope="module")
def cnn(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("sb3") / "cnn.zip"
    options = {"features_extractor_kwargs": {"features_dim": 16}}
    return path, models.trained(path, FRAME, models.DONKEY, "CnnPolicy", **options)


@pytest.fixture(scope="module")
def frames():
    with hairpin.make_simulator("race", worlds=3, threads=1, overrides=SHORT) as sim:
        return sim.reset().obs["camera"].copy()


def test_fine_tuning_starts_from_the_same_actions_and_stores_the_convention(cnn, frames, tmp_path):
    path, model = cnn
    expected = model.predict(frames, deterministic=True)[0] * (-1, 1)
    options = {"warm_start": path, "steps": 16, "convention": "donkey"}
    still = SHORT | TINY | {"ppo.learning_rate": 1e-12}
    hairpin.train("race", out=tmp_path / "still", overrides=still, **options)
    # Nor have running statistics moved, which they would without any gradient.
    policy = hairpin.load_policy(tmp_path / "still", convention="donkey")
    np.testing.assert_allclose(policy.act({"camera": frames}), expected, atol=1e-5)
    assert tomllib.loads((tmp_path / "still/config.toml").read_text())["convention"] == "donkey"

    hairpin.train(
        "race", out=tmp_path / "on", warm_start=tmp_path / "still", steps=16, overrides=SHORT | TINY
    )
    moved = hairpin.load_policy(tmp_path / "on").act({"camera": frames})
    assert np.abs(moved - expected).max() > 1e-4


def test_a_fine_tuning_resumes_without_the_zip(models, tmp_path):
    env = gymnasium.make("Pendulum-v1")
    models.trained(tmp_path / "m.zip", env.observation_space, env.action_space, net_arch=[8])
    overrides = TINY | {"checkpoint.count": 2}
    options = {"env": "Pendulum-v1", "warm_start": tmp_path / "m.zip", "steps": 32}
    whole = hairpin.train(out=tmp_path / "whole", overrides=overrides, **options)

    def crash(progress):
        if progress.steps > 16:
            raise MemoryError

    with pytest.raises(MemoryError):
        hairpin.train(out=tmp_path / "cut", overrides=overrides, on_progress=crash, **options)
    (tmp_path / "m.zip").unlink()
    assert hairpin.resume(tmp_path / "cut").weights_sha256 == whole.weights_sha256


def first_actions(tmp_path, path, **options):
    records = tmp_path / "records.jsonl"
    result = hairpin.evaluate(
        path, episodes=1, overrides={"sim.race.ticks": 4}, records=records, **options
    )
    return result.records[0].actions[0], result.notes


def test_eval_mirrors_steering_only_when_told(cnn, tmp_path):
    plain, notes = first_actions(tmp_path, cnn[0])
    assert plain[0] != 0
    assert [x.endswith("so it may know these maps.") for x in notes] == [True]
    mirrored, notes = first_actions(tmp_path, cnn[0], convention="donkey")
    np.testing.assert_allclose(mirrored, plain * (-1, 1), atol=1e-6)
    assert "--convention donkey" in notes[-1]


def test_compare_gives_a_zip_its_camera_in_a_world_that_has_another_sensor(cnn, capsys):
    flags = "--episodes 1 --sim.race.ticks 3 --sim.sensor vector --convention hairpin --json"
    assert main(["compare", "builtin:pure-pursuit", str(cnn[0]), *flags.split()]) == 0
    assert json.loads(capsys.readouterr().out)["b"] == [str(cnn[0])]


def test_a_zip_that_does_not_fit_is_refused_with_both_shapes(cnn, capsys):
    assert main(["eval", str(cnn[0]), "--env", "Pendulum-v1"]) == 2
    assert "one array (120, 160, 3), but the environment has 'obs' (3,)" in capsys.readouterr().err


def test_search_discounts_as_the_zip_was_trained_to(models, tmp_path):
    env, path = gymnasium.make("CartPole-v1"), tmp_path / "m.zip"
    models.trained(path, env.observation_space, env.action_space, net_arch=[8])
    models.rewritten(path, data=lambda tree: tree.update(gamma=0.7))
    policy = hairpin.with_search(hairpin.load_policy(path), 2, repeat=2)
    policy.bind(hairpin.make_batch("CartPole-v1"))
    assert policy.searcher.discount == pytest.approx(0.49)
