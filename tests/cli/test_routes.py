"""The routes suite from end to end."""

import json
from pathlib import Path

import pytest

import hairpin
from hairpin.runs.folder import RunFolder

SHORT = {"maps.route_length": 40, "sim.traffic.route.vehicles": 4}
SHORT |= {"sim.traffic.route.pedestrians": 4, "sim.traffic.route.seconds_per_metre": 0.05}
FLAGS = "--suite routes " + " ".join(f"--{key} {value}" for key, value in SHORT.items())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A barely trained town policy, which drove routes while it learnt."""
    small = {"threads": 1, "ppo.worlds": 2, "ppo.rollout_steps": 4, "checkpoint.count": 1}
    small |= {"validation.screen": 1, "validation.episodes": 1, "sim.traffic.ticks": 20}
    small |= {"maps.generated": 1, "maps.generated_validation": 1, "training.variants": []}
    small |= {"training.sim.traffic.spawn.vehicles": 4, "ppo.learning_rate": 1e-9}
    small |= {"training.sim.traffic.drivers.idm_share": 0}
    small |= {"training.generated": {"towns": 0, "narrow-towns": 0}}
    small |= {"background.mode": "inline", "schedule.eval.enabled": False}
    small |= {"schedule.routes": {"every_steps": 32, "episodes": 2, "overrides": SHORT}}
    folder = tmp_path_factory.mktemp("routes") / "run"
    hairpin.train("town", out=folder, steps=64, overrides=small)
    return folder


def test_a_scheduled_job_drives_routes_through_the_validation_town(run):
    assert any("routes/driving_score" in row for row in RunFolder(run).read_metrics())
    summary = json.loads((RunFolder(run).job_result("routes", 32) / "summary.json").read_text())
    assert (summary["episodes"], summary["maps"], summary["seen_maps"]) == (2, 1, 1)


def test_a_town_policy_is_compared_with_idm_and_replayed(run, command, tmp_path):
    policy, video = run.as_posix(), (tmp_path / "route.mp4").as_posix()
    found = command(f"compare {policy} builtin:idm {FLAGS} --episodes 2 --json")
    assert found["metrics"]["driving_score"]["difference"] > 20
    assert found["metrics"]["route_km"]["difference"] == 0
    command(f"replay {policy} --episode 1 --video {video}")
    assert Path(video).stat().st_size


def test_a_route_file_needs_its_suite(command):
    assert "--suite routes" in command("eval builtin:idm --routes routes.xml --episodes 1", 2)
    missing = command("eval builtin:idm --suite routes --routes routes.xml --episodes 1", 2)
    assert "Cannot read routes from" in missing


def test_idm_drives_a_leaderboard_route(data):
    routes, town = (
        data / "opendrive/routes/routes_devtest.xml",
        data / "opendrive/carla/Town01.xodr",
    )
    result = hairpin.evaluate("builtin:idm", suite="routes", routes=routes, maps=[town])
    assert [(each.scene, each.route) for each in result.records] == [("Town01", "0")]
    assert result.metrics["route_completion"].mean == 1
    assert result.metrics["lights_passed"].mean == result.metrics["lights_met"].mean > 0
    assert "(3 of 4)" in result.notes[0]
