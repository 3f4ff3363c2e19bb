import json
import os
import shutil
import signal

import gymnasium
import numpy as np
import pytest
import torch

import hairpin
from hairpin import HairpinError, InputError
from hairpin.algorithms.ppo import PPO
from hairpin.formats import FORMAT
from hairpin.policy.network import weights_sha256
from hairpin.runs.folder import RunFolder
from hairpin.training import launch, selection, trainer

SMALL = {"ppo.worlds": 4, "ppo.rollout_steps": 16, "ppo.epochs": 2, "threads": 1}
SMALL |= {"validation.screen": 2, "validation.episodes": 4, "checkpoint.count": 2}
SMALL |= {"trackers.report": False, "trackers.tensorboard": False, "background.mode": "off"}
RACE = {"sim.sensor": "vector", "sim.race.ticks": 30}
RACE |= {"maps.generated": 2, "maps.generated_validation": 2}


def train(out, env="CartPole-v1", overrides=None, **options):
    options = options if "minutes" in options else {"steps": 256, **options}
    overrides = SMALL | ({} if env else RACE) | (overrides or {})
    return hairpin.train("race", out=out, env=env, overrides=overrides, **options)


def rows(run, key):
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if key in row]


def interrupt_at(steps):
    def on_progress(progress):
        if progress.steps == steps and progress.activity == "training":
            signal.raise_signal(signal.SIGINT)

    return on_progress


def is_earlier(candidate, rival, waves):
    return candidate.steps < rival.steps


def draw_ring(path, radius):
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    np.savetxt(path, radius * np.c_[np.cos(angles), np.sin(angles)], delimiter=",")


class Wage(gymnasium.Env):
    """Pays `wage` a step for 5 steps, and NaN once it has been stepped `lifetime` times."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, wage=1.0, lifetime=10**9, spoils="reward"):
        self.wage, self.lifetime, self.spoils = wage, lifetime, spoils

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.lifetime -= 1
        spoilt = {self.spoils: np.nan} if self.lifetime < 0 else {}
        obs = np.float32([spoilt.get("obs", 0)])
        return obs, spoilt.get("reward", self.wage), False, False, {}


@pytest.fixture
def wage():
    gymnasium.register("Wage-v0", Wage, max_episode_steps=5, disable_env_checker=True)
    yield "Wage-v0"
    del gymnasium.registry["Wage-v0"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), overrides={"trackers.report": True})


@pytest.mark.parametrize("steps", [1, 130])
def test_steps_are_met_within_one_step_of_each_world(tmp_path, steps):
    assert steps <= train(tmp_path, steps=steps).steps < steps + 4


def test_metrics_have_the_names_that_sb3_gives_them(finished):
    sb3 = {
        "rollout": "ep_rew_mean ep_len_mean",
        "time": "fps iterations time_elapsed total_timesteps",
        "train": "approx_kl clip_fraction clip_range entropy_loss explained_variance "
        "learning_rate loss n_updates policy_gradient_loss value_loss",
    }
    logged = rows(finished.run, "time/fps")
    assert [row["step"] for row in logged] == [64, 128, 192, 256]
    assert {f"{group}/{name}" for group in sb3 for name in sb3[group].split()} <= set(logged[-1])
    assert logged[-1]["rollout/ep_rew_mean"] == logged[-1]["rollout/ep_len_mean"]  # CartPole's rule


def test_the_run_folder_holds_checkpoints_the_best_and_a_log(finished):
    run = RunFolder(finished.run)
    assert sorted(run.checkpoint(0).parent.iterdir()) == [run.checkpoint(128), run.checkpoint(256)]
    assert (
        weights_sha256(hairpin.load_policy(run.checkpoint(256)).network) == finished.weights_sha256
    )
    assert run.best.read_bytes() == run.checkpoint(finished.best_steps).read_bytes()
    ranking = json.loads(run.ranking_file.read_text())["checkpoints"]
    assert {"steps": finished.best_steps, **finished.validation} in ranking
    (log,) = (run.path / "logs").iterdir()
    assert f"Best at step {finished.best_steps}" in log.read_text()
    assert run.read_facts()["versions"]["torch"] == torch.__version__


def test_a_last_checkpoint_that_loses_has_its_validation_logged(tmp_path, monkeypatch):
    monkeypatch.setattr(selection.Candidate, "beats", is_earlier)
    assert train(tmp_path, overrides={"validation.episodes": 2}).best_steps == 128
    assert {row["step"] for row in rows(tmp_path, "validation/return")} == {128, 256}


def test_checkpoints_can_come_at_an_interval_of_steps(tmp_path):
    train(tmp_path, overrides={"checkpoint.every_steps": 64})
    assert len(list((tmp_path / "checkpoints").iterdir())) == 4


def test_the_seed_alone_decides_the_weights(tmp_path, finished):
    assert train(tmp_path / "same").weights_sha256 == finished.weights_sha256
    assert train(tmp_path / "other", seed=1).weights_sha256 != finished.weights_sha256


@pytest.mark.parametrize(("minutes", "share", "is_tried"), [(3, 0.09, True), (0.25, 0.25, False)])
def test_validation_keeps_to_its_share_of_the_minutes(
    tmp_path, monkeypatch, wage, minutes, share, is_tried
):
    """On a made-up clock, where an update takes 2 s and a wave of tied episodes 5 s."""
    clock = {"learning": 0.0, "validating": 0.0}
    iterate, run_episodes = PPO.iterate, selection.run_episodes

    def slow_iterate(*arguments):
        clock["learning"] += 2
        return iterate(*arguments)

    def slow_episodes(env, policy, plan, on_step, **options):
        def tick(finished):
            clock["validating"] += 1
            on_step(finished)

        return run_episodes(env, policy, plan, tick, **options)

    monkeypatch.setattr(PPO, "iterate", slow_iterate)
    monkeypatch.setattr(selection, "run_episodes", slow_episodes)
    for module in (selection, trainer):
        fake = type("Clock", (), {"perf_counter": lambda: sum(clock.values())})
        monkeypatch.setattr(module, "time", fake)
    quick = {"ppo.rollout_steps": 2, "ppo.epochs": 1, "checkpoint.state_seconds": 1000}
    overrides = quick | {"checkpoint.count": 5, "validation.episodes": 8}
    result = train(tmp_path, wage, overrides, minutes=minutes)
    assert 0.9 * 60 * minutes <= result.seconds <= 60 * minutes
    assert clock["validating"] <= share * 60 * minutes
    assert result.best_steps == result.steps
    assert (result.validation["episodes"] > 0) == is_tried


def test_an_environment_gets_its_keyword_arguments(tmp_path, wage):
    result = train(tmp_path, wage, {"env.kwargs.wage": -3})
    assert rows(tmp_path, "time/fps")[-1]["rollout/ep_rew_mean"] == -15
    assert result.validation["return"] == -15


@pytest.mark.parametrize("spoils", ["reward", "obs"])
def test_nan_stops_the_run_and_leaves_the_last_good_checkpoint(tmp_path, wage, spoils):
    with pytest.raises(HairpinError, match=r"NaN.*step-0+128.safetensors is intact"):
        train(tmp_path, wage, {"env.kwargs": {"lifetime": 40, "spoils": spoils}})
    action = hairpin.load_policy(tmp_path).act(np.zeros((1, 1), np.float32))
    assert np.isfinite(action).all()


def test_a_warm_start_takes_the_weights_and_nothing_else(tmp_path, finished):
    changes = {"ppo.learning_rate": 1e-9}
    result = train(tmp_path, steps=4, seed=5, warm_start=finished.run, overrides=changes)
    (row,) = rows(tmp_path, "time/fps")
    assert (row["step"], row["train/learning_rate"], row["train/n_updates"]) == (4, 1e-9, 2)
    assert "rollout/ep_rew_mean" not in row
    before, after = (hairpin.load_policy(x.run).network for x in (finished, result))
    name = next(name for name, weight in before.named_parameters() if weight.ndim == 2)
    torch.testing.assert_close(after.get_parameter(name), before.get_parameter(name))


def test_a_checkpoint_that_does_not_fit_is_refused_before_any_work(tmp_path, finished):
    with pytest.raises(InputError, match=r"observes 'obs' as \(4,\), but .* has \(3,\)"):
        train(tmp_path / "run", "Pendulum-v1", warm_start=finished.run)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "overrides"),
    [("Pendulum-v1", {"network.lstm": 8, "env.kwargs.max_episode_steps": 20}), (None, {})],
    ids=["gym with an LSTM", "race"],
)
def test_ctrl_c_saves_and_resuming_ends_with_the_same_weights(tmp_path, env, overrides):
    handler = signal.getsignal(signal.SIGINT)
    whole = train(tmp_path / "whole", env, overrides)
    part = train(tmp_path / "parts", env, overrides, on_progress=interrupt_at(64))
    assert (part.interrupted, part.steps) == (True, 64)
    assert weights_sha256(hairpin.load_policy(part.run).network) == part.weights_sha256
    assert signal.getsignal(signal.SIGINT) is handler
    rest = hairpin.resume(part.run)
    assert (rest.interrupted, rest.weights_sha256) == (False, whole.weights_sha256)
    assert rest.validation == whole.validation


def test_resuming_a_finished_run_changes_nothing(finished):
    before = (finished.run / "metrics.jsonl").read_bytes()
    assert hairpin.resume(finished.run) == finished
    assert (finished.run / "metrics.jsonl").read_bytes() == before


def test_a_damaged_state_gives_way_to_the_one_before(tmp_path, finished, caplog):
    train(tmp_path, on_progress=interrupt_at(192))
    newest, _ = RunFolder(tmp_path).states
    newest.write_bytes(newest.read_bytes()[:1000])
    assert hairpin.resume(tmp_path).weights_sha256 == finished.weights_sha256
    assert "Going on from the state before it" in caplog.text
    assert [row["step"] for row in rows(tmp_path, "time/fps")] == [64, 128, 192, 256]


@pytest.mark.parametrize("content", [None, b"junk"], ids=["missing", "damaged"])
def test_with_no_usable_state_nothing_is_lost(tmp_path, content):
    train(tmp_path, on_progress=interrupt_at(192))
    run = RunFolder(tmp_path)
    for state in run.states:
        state.write_bytes(content) if content else state.unlink()
    before = run.best.read_bytes(), run.metrics_file.read_bytes()
    with pytest.raises(InputError, match=r"state.*(missing|damaged)"):
        hairpin.resume(tmp_path)
    assert (run.best.read_bytes(), run.metrics_file.read_bytes()) == before


def test_a_damaged_line_of_metrics_does_not_stop_resuming(tmp_path, finished, caplog):
    train(tmp_path, overrides={"trackers.tensorboard": True}, on_progress=interrupt_at(192))
    with (tmp_path / "metrics.jsonl").open("r+b") as file:
        file.write(bytes(20))
    assert hairpin.resume(tmp_path).weights_sha256 == finished.weights_sha256
    assert "Line 1 of" in caplog.text


@pytest.mark.parametrize("lost", [128, 192, "best"])
def test_a_damaged_checkpoint_is_written_again(tmp_path, finished, monkeypatch, lost):
    monkeypatch.setattr(selection.Candidate, "beats", is_earlier)
    train(tmp_path, on_progress=interrupt_at(192))
    run = RunFolder(tmp_path)
    path = run.best if lost == "best" else run.checkpoint(lost)
    whole = path.read_bytes()
    path.write_bytes(whole[:-64] + bytes(64))
    with pytest.raises(
        InputError, match="has changed since.*" + "hairpin resume" * (lost == "best")
    ):
        hairpin.load_policy(tmp_path if lost == "best" else path)
    result = hairpin.resume(tmp_path)
    assert (result.weights_sha256, result.best_steps) == (finished.weights_sha256, 128)
    assert path.read_bytes() == whole


def test_a_checkpoint_with_no_copy_left_drops_out(tmp_path, caplog):
    train(tmp_path, on_progress=interrupt_at(192))
    run = RunFolder(tmp_path)
    shutil.rmtree(run.checkpoint(0).parent)
    run.best.write_bytes(b"junk")
    assert hairpin.resume(tmp_path).best_steps == 256
    assert "128.safetensors was missing or damaged, and cannot be chosen" in caplog.text


def test_a_state_from_a_newer_version_is_not_taken_for_a_damaged_one(tmp_path):
    train(tmp_path, on_progress=interrupt_at(192))
    newest, _ = RunFolder(tmp_path).states
    newest.write_bytes(newest.read_bytes().replace(b'format\\": %d' % FORMAT, b'format\\": 9', 1))
    with pytest.raises(InputError, match=r"state\.safetensors has format 9.*Upgrade"):
        hairpin.resume(tmp_path)
    assert newest.exists()


def test_a_config_that_no_longer_fits_the_state_is_named(tmp_path):
    train(tmp_path, overrides={"network.lstm": 4}, on_progress=interrupt_at(64))
    config = tmp_path / "config.toml"
    config.write_text(config.read_text().replace("lstm = 4", "lstm = 5"))
    with pytest.raises(InputError, match=r"does not fit .*config\.toml .*Undo"):
        hairpin.resume(tmp_path)


def test_runs_begun_in_one_second_get_a_folder_each_and_never_share_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "timestamp", lambda: "now")
    assert len({launch._default_folder("race") for _ in range(2)}) == 2

    # Both find the folder unused, since neither makes it until all input is checked.
    build = launch._build_trainer

    def overtaken(*arguments):
        monkeypatch.setattr(launch, "_build_trainer", build)
        train("run", steps=4, seed=1)
        return build(*arguments)

    monkeypatch.setattr(launch, "_build_trainer", overtaken)
    with pytest.raises(InputError, match=r"already holds a run.*another --out"):
        train("run", seed=2)
    assert RunFolder("run").read_config().seed == 1
    with RunFolder("new").lock(), pytest.raises(InputError, match=r"Another.*another --out"):
        train("new")


def test_a_run_can_be_moved_and_so_can_its_maps(tmp_path, monkeypatch):
    old, new = tmp_path / "d'été [1]", tmp_path / "für später"
    (old / "mes cartes").mkdir(parents=True)
    draw_ring(old / "mes cartes" / "île.csv", 100)
    monkeypatch.chdir(old)
    whole = train("whole", None, maps="mes cartes")
    train("run", None, maps="mes cartes", on_progress=interrupt_at(64))
    monkeypatch.chdir(tmp_path)
    run = (old / "run").rename("côté *" if os.name == "posix" else "côté")

    def move_in_mid_run(progress):
        if (progress.steps, progress.activity) == (192, "training"):
            run.rename("again")

    if os.name == "posix":  # Windows refuses to move a folder that has an open file
        with pytest.raises(HairpinError, match="was moved or deleted during training"):
            hairpin.resume(run, on_progress=move_in_mid_run)
        run = tmp_path / "again"
    old.rename(new)
    with pytest.raises(InputError, match=r"mes cartes.*correct its path in .*config\.toml"):
        hairpin.resume(run)
    config = RunFolder(run).config_file
    text = config.read_text(encoding="utf-8").replace(old.name, new.name)
    config.write_text(text, encoding="utf-8")
    assert hairpin.resume(run).weights_sha256 == whole.weights_sha256
    assert hairpin.evaluate(run, episodes=2).episodes == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ppo.rollout_steps": 10**6, "ppo.worlds": 65536}, "Lower ppo"),
        ({"network.trunk": [8, 65536, 65536]}, "over 100,000,000 weights"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_at_once(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", None, overrides, minutes=1)
    assert not (tmp_path / "run").exists()


def test_a_run_in_progress_cannot_be_resumed(finished):
    with RunFolder(finished.run).lock(), pytest.raises(InputError, match="Another process"):
        hairpin.resume(finished.run)


def test_changed_maps_are_noticed_on_resuming(tmp_path):
    draw_ring(tmp_path / "ring.csv", 100)
    train(tmp_path / "run", None, maps=tmp_path / "ring.csv", on_progress=interrupt_at(64))
    assert "by seed only" in RunFolder(tmp_path / "run").ranking_file.read_text()
    draw_ring(tmp_path / "ring.csv", 110)
    with pytest.raises(InputError, match=r"maps of .* have changed"):
        hairpin.resume(tmp_path / "run")
