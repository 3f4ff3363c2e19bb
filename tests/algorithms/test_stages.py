import signal

import pytest

import hairpin
from hairpin.algorithms.stages import has_teacher
from hairpin.config.loading import load_config
from hairpin.runs.folder import RunFolder

QUIET = {"background.mode": "off", "trackers.report": False, "trackers.tensorboard": False}
TINY = QUIET | {"maps.generated": 2, "maps.generated_validation": 1, "sim.race.ticks": 10}
TINY |= {"validation.screen": 1, "validation.episodes": 1, "training.sim.race.ticks": 20}
TINY |= {"ppo.worlds": 4, "ppo.minibatch": 32, "teacher.worlds": 4, "threads": 2}
# Updates have 64 steps: ten are the teacher's, three imitate, and seven are PPO's.
TINY |= {"steps": 1280, "teacher.share": 0.5, "teacher.steps": 640, "teacher.student_share": 0.25}


def logged_steps(run, name):
    return [row["step"] for row in RunFolder(run).read_metrics() if name in row]


def interrupt_at(steps, stages):
    def on_progress(progress):
        if progress.steps == steps and progress.activity == "training":
            stages.append(progress.stage)
            signal.raise_signal(signal.SIGINT)

    return on_progress


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return hairpin.train("race", out=tmp_path_factory.mktemp("finished"), overrides=TINY)


def test_the_stages_share_the_budget_and_log_under_their_own_names(finished):
    assert finished.steps == 1280
    assert logged_steps(finished.run, "rollout/teacher_ep_rew_mean") == list(range(64, 641, 64))
    assert logged_steps(finished.run, "rollout/ep_rew_mean")[0] == 704
    assert logged_steps(finished.run, "train/approx_kl") == list(range(896, 1281, 64))


def test_no_checkpoint_is_saved_before_the_student_nor_validated_before_ppo(finished):
    run = RunFolder(finished.run)
    saved = sorted(run.checkpoint(0).parent.iterdir())
    assert saved == [run.checkpoint(steps) for steps in (768, 1024, 1280)]
    assert set(logged_steps(finished.run, "validation/return")) == {1024, 1280}


def test_the_policy_sees_nothing_that_the_teacher_does(finished):
    policy = hairpin.load_policy(finished.run)
    assert set(policy.observation_space) == {"camera", "state"}
    assert policy.network.settings == load_config("race").network
    assert not policy.setup["sim"]["race"]["privileged"]


def test_a_run_resumes_exactly_within_and_between_the_stages(finished, tmp_path):
    stages = []
    hairpin.train("race", out=tmp_path, overrides=TINY, on_progress=interrupt_at(320, stages))
    for steps in 640, 704, 832, 960:
        assert hairpin.resume(tmp_path, on_progress=interrupt_at(steps, stages)).interrupted
    assert stages == ["teacher", "teacher", "student", "student", ""]
    assert hairpin.resume(tmp_path).weights_sha256 == finished.weights_sha256


@pytest.mark.parametrize(
    "changes",
    [
        {"sim.sensor": "lidar", "network.lstm": 4, "sim.race.cars": 2, "steps": 2000},
        {"network.distribution": "beta", "ppo.exploration.weight": 0.1, "ppo.sample_share": 0.5},
    ],
)
def test_other_sensors_and_networks_go_through_every_stage(changes, tmp_path):
    hairpin.train("race", out=tmp_path, overrides=TINY | changes)
    imitating = logged_steps(tmp_path, "train/imitation_loss")
    assert 640 < imitating[0] < logged_steps(tmp_path, "train/approx_kl")[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"teacher.enabled": False},
        {"env.id": "donkey://127.0.0.1:9091/generated_track", "teacher.enabled": True},
        {"warm_start": "runs/first"},
        {"env.id": "CartPole-v1", "teacher.enabled": True, "minutes": 1},
        {"sim.sensor": "vector"},
        {"sim.task": "traffic"},
        {"steps": 20_000},
    ],
)
def test_plain_ppo_is_used_where_a_teacher_is_of_no_use(changes):
    assert has_teacher(load_config("race"))
    assert not has_teacher(load_config("race", changes))


def test_only_the_student_has_fresh_layouts(tmp_path, caplog):
    layouts = {"checkpoint.fresh_layout": True, "checkpoint.every_steps": 320, "steps": 1000}
    with caplog.at_level("INFO", "hairpin"):
        hairpin.train("race", out=tmp_path, overrides=TINY | layouts)
    assert caplog.text.index("the teacher is trained") < caplog.text.index("A fresh layout")


def test_a_camera_policy_learns_to_drive_at_the_speed_that_a_users_reward_allows(tmp_path):
    term = tmp_path / "limit.py"
    term.write_text("def speeding(step):\n    return (step['speed'] - 8).clip(0)\n")
    settings = QUIET | {"maps.generated": 8, "maps.generated_validation": 4, "threads": 1}
    settings |= {"sim.race.ticks": 400, "checkpoint.count": 1, "validation.episodes": 16}
    settings |= {"sim.race.rewards.custom": {f"{term}:speeding": -1.0}, "ppo.worlds": 64}
    settings |= {"teacher.share": 0.9, "teacher.steps": 150_000, "teacher.worlds": 256}
    result = hairpin.train("race", out=tmp_path / "run", steps=175_000, overrides=settings)
    assert result.validation["success"] > 0.8
    assert 0.25 < result.validation["pace"] < 0.6  # without the term, it is over 0.8
