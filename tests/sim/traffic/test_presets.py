import json

import numpy as np
import pytest

import hairpin
from hairpin.config.loading import load_config
from hairpin.errors import InputError
from hairpin.loading.environments import make_training_environment

TINY = {
    "threads": 1,
    "maps": {"generated": 1, "generated_validation": 1, "generated_test": 1},
    "sim.traffic.ticks": 20,
    "training.pool": 1,
    "training.generated": {"towns": 0, "narrow-towns": 0},
    "training.resample_steps": 6,
    "ppo": {"worlds": 2, "rollout_steps": 8, "minibatch": 64},
    "checkpoint.count": 1,
    "validation": {"screen": 1, "episodes": 1},
    "background.mode": "off",
    "trackers": {"tensorboard": False, "report": False},
}


@pytest.mark.parametrize(
    ("preset", "conditioning", "metric"), [("traffic", None, "ade"), ("town", "bold", "goals")]
)
def test_a_preset_trains_and_is_evaluated(tmp_path, preset, conditioning, metric):
    run = hairpin.train(preset, out=tmp_path / "run", steps=300, overrides=TINY).run
    assert "reward/collision" in (run / "metrics.jsonl").read_text()
    metrics = hairpin.evaluate(run, episodes=1, conditioning=conditioning).metrics
    assert np.isfinite([metrics[name].mean for name in (metric, "speed", "return")]).all()
    assert ("success" in metrics) == (preset == "traffic")


def test_a_warm_start_observes_as_it_did_whatever_the_preset_now_has(tmp_path):
    other = {"sim.vector.conflicts": False, "sim.traffic.rewards.red_light": [-4, 0]}
    first = hairpin.train("town", out=tmp_path / "a", steps=1, overrides=TINY | other).run
    run = hairpin.train("town", out=tmp_path / "b", steps=1, warm_start=first, overrides=TINY).run
    before, after = map(hairpin.load_policy, (first, run))
    assert after.observation_space == before.observation_space
    assert after.setup["sim"] == before.setup["sim"]
    short = {"sim.traffic.ticks": 5}
    assert hairpin.evaluate(first, setup="town", episodes=1, overrides=short).records


def test_training_counts_the_maps_that_have_nobody_to_control(street, caplog):
    empty = [street.logged(street.agent(0)).replace(name=name) for name in "ab"]
    scenes = [*empty, street.logged(street.agent(0, speed=5))]
    env = make_training_environment(load_config("traffic", TINY), scenes, 4)
    assert "2 of 3 training maps have nobody to control, and are left out: a, b." in caplog.text
    env.reset()
    for _ in range(30):
        assert env.step(np.zeros((env.num_agents, 2))).active.any()


def test_an_empty_first_map_does_not_stop_an_evaluation(tmp_path):
    for name, speed in [("a", 0), ("b", 5)]:
        track = {
            "position": [{"x": speed * step / 10, "y": 0} for step in range(91)],
            "velocity": [{"x": speed, "y": 0}] * 91,
            "heading": [0] * 91,
            "valid": [True] * 91,
            "goalPosition": {"x": 9 * speed, "y": 0},
        }
        car = {"type": "vehicle", "id": 0, "length": 4, "width": 2, **track}
        lane = {"type": "lane", "geometry": [{"x": 0, "y": 0}, {"x": 99, "y": 0}]}
        (tmp_path / f"{name}.json").write_text(json.dumps({"objects": [car], "roads": [lane]}))
    result = hairpin.evaluate("builtin:constant-velocity", maps=tmp_path, require="success>=0")
    assert result.metrics["success"].mean == 1
    assert list(result.left_out.values()) == [["a"]]


def test_a_traffic_driver_implies_the_traffic_setup_for_its_opponent_too():
    comparison = hairpin.compare("builtin:stationary", "builtin:log", episodes=2)
    assert comparison.metrics["success"].difference == 1


def test_racing_on_a_road_network_names_the_preset_for_it(street):
    for scene, preset in [(street.road(), "town"), (street.logged(street.agent(0)), "traffic")]:
        with pytest.raises(InputError, match=f"Use the `{preset}` preset"):
            hairpin.make_simulator("race", [scene])
