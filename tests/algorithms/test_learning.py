"""Each preset has to learn: in a few seconds, it drives clearly better than it did untrained."""

from functools import partial

import pytest

import hairpin

QUIET = {"threads": 1, "background.mode": "off", "checkpoint.count": 1}
QUIET |= {"trackers.report": False, "trackers.tensorboard": False}
FROZEN = {"ppo.learning_rate": 1e-12, "imitate.learning_rate": 1e-12}
RACING = {"maps.generated": 8, "maps.generated_validation": 4, "sim.race.ticks": 400}
RACING |= {"sim.sensor": "vector", "validation.screen": 32, "validation.episodes": 32}
TRAFFIC = {"maps.generated": 8, "maps.generated_validation": 4, "training.variants": []}
TRAFFIC |= {"validation.screen": 16, "validation.episodes": 16}
TRAFFIC |= {"ppo.worlds": 32, "ppo.minibatch": 256, "ppo.sample_share": 1, "clone.enabled": False}


def measure_gains(folder, preset, steps, settings, **options):
    """Both runs start from the same weights, and are validated in the same unseen episodes."""
    settings = QUIET | settings
    train = partial(hairpin.train, preset, **options)
    before = train(out=folder / "untrained", steps=1, overrides=settings | FROZEN).validation
    after = train(out=folder / "trained", steps=steps, overrides=settings).validation
    return {name: after[name] - before[name] for name in before}


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("cloned"), RACING | {"imitate.samples": 3000}
    return folder / "trained", measure_gains(folder, "waypoints", 100_000, settings)


def test_racing_learns_to_stay_on_the_road(tmp_path):
    gains = measure_gains(tmp_path, "race", 60_000, RACING | {"ppo.worlds": 64})
    assert gains["success"] > 0.2
    assert gains["return"] > 15


def test_traffic_learns_to_reach_its_goals(tmp_path):
    gains = measure_gains(tmp_path, "traffic", 150_000, TRAFFIC)
    assert gains["success"] > 0.15
    assert gains["return"] > 0.5


def test_imitation_learns_to_drive_as_its_teacher_does(cloned):
    _, gains = cloned
    assert gains["success"] > 0.8
    assert gains["pace"] > 0.5


def test_a_residual_learns_to_drive_with_less_grip_than_its_base_knew(cloned, tmp_path):
    slippery = {"sim.car.grip": 4, "ppo.worlds": 64, "ppo.learning_rate": 3e-4}
    gains = measure_gains(tmp_path, "residual", 40_000, slippery, warm_start=cloned[0])
    assert gains["success"] > 0.1
    assert gains["return"] > 5
