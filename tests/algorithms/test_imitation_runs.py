import dataclasses
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import hairpin
from hairpin import InputError
from hairpin.cli import main
from hairpin.maps import sets
from hairpin.maps.sets import Generated
from hairpin.policy.checkpoint import save_checkpoint
from hairpin.policy.network import weights_sha256
from hairpin.report.write import write_report
from hairpin.runs.folder import RunFolder

SMALL = {"threads": 1, "background.mode": "off", "checkpoint.count": 1}
SMALL |= {"trackers.tensorboard": False}
SMALL |= {"validation.screen": 2, "validation.episodes": 2, "ppo.worlds": 8}
SMALL |= {"maps": {"generated": 2, "generated_validation": 1}, "sim.race.ticks": 40}
EXAMPLE = Path(__file__).parents[2] / "examples" / "own_planner.toml"


def train(setup, out, steps=512, overrides=None, **options):
    return hairpin.train(
        setup, out=out, steps=steps, overrides=SMALL | (overrides or {}), **options
    )


def taught(out, steps=4096, **options):
    few = {"imitate": {"samples": 400, "minibatch": 64, "patience": 3}}
    return train("waypoints", out, steps, few, **options)


def interrupted_after(steps):
    def on_progress(progress):
        if progress.steps >= steps and progress.activity == "training":
            signal.raise_signal(signal.SIGINT)

    return on_progress


@pytest.fixture(scope="module", autouse=True)
def _no_pages():
    """They would take longer than the runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hairpin.report.write.write_final_report", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return taught(tmp_path_factory.mktemp("base"))


@pytest.fixture
def speeding_up(street, monkeypatch):
    """In the place of generated logs, one human who gains 1 m/s a second on a straight road."""

    def scene(seed):
        made = street.logged(street.agent(0, speed=4 + seed % 7))
        log, seconds = made.log, np.arange(91) / 10
        positions, velocities = log.positions.copy(), log.velocities.copy()
        positions[0, :, 0] += seconds**2 / 2
        velocities[0, :, 0] += seconds
        moves = {"positions": positions, "velocities": velocities, "goals": positions[:, -1, :2]}
        return made.replace(log=dataclasses.replace(log, **moves))

    class SpeedingUp(Generated):
        @property
        def identity(self):
            """Its own, or the cache would mix these scenes up with the generated ones."""
            return f"speeding-up-{self.load().fingerprint}"

        def load(self):
            return scene(self.seed)

    monkeypatch.setattr(sets, "Generated", SpeedingUp)


def test_open_loop_errors_of_the_baselines_are_those_worked_out_by_hand(speeding_up):
    result = hairpin.evaluate("builtin:constant-velocity", suite="open-loop", episodes=2)
    times, starts = np.arange(1, 9) / 2, np.arange(51)[:, None] / 10
    assert result.metrics["open_loop_ade"].mean == pytest.approx(np.mean(times**2 / 2), rel=1e-3)
    assert result.metrics["open_loop_fde"].mean == pytest.approx(8, rel=1e-3)
    straight = result.baselines["builtin:straight-line"].metrics["open_loop_ade"].mean
    assert straight == pytest.approx(np.mean(times * (9 - starts - times) / 2), rel=1e-3)
    assert "102 plans" in result.notes[0]


def test_cloned_humans_beat_constant_velocity_and_a_residual_is_compared_with_them(
    speeding_up, tmp_path
):
    few = {"imitate.samples": 2000, "training.variants": [], "network.trunk": [32]}
    few |= {"maps.generated": 7, "imitate.learning_rate": 0.01}
    found = train("imitate", tmp_path / "base", 30_000, few).conclusion
    rule = found["baselines"]["builtin:constant-velocity"]["metrics"]["open_loop_ade"]["mean"]
    assert found["metrics"]["open_loop_ade"]["mean"] < rule / 3
    compared = train("residual", tmp_path / "residual", warm_start=tmp_path / "base").conclusion
    assert {"ade", "fde", "success", "collision", "offroad"} <= compared["metrics"].keys()
    assert "reward/log_distance" in RunFolder(tmp_path / "residual").read_metrics()[0]
    cloned, corrected = (
        write_report(tmp_path / x).read_text("utf-8") for x in ("base", "residual")
    )
    assert f">{rule:.2f}</b>" in cloned
    assert f">{compared['metrics']['ade']['a']:.2f}</b>" in corrected
    assert ('"title":"Value"' in cloned, '"title":"Value"' in corrected) == (False, True)


def test_a_run_that_is_resumed_in_a_later_round_ends_with_the_same_weights(base, tmp_path):
    stopped = taught(tmp_path, on_progress=interrupted_after(3000))
    assert stopped.interrupted
    assert RunFolder(tmp_path).read_metrics()[-1]["train/round"] == 1
    assert hairpin.resume(tmp_path).weights_sha256 == base.weights_sha256


def test_a_residual_has_its_bases_world_and_outlives_it(base, tmp_path):
    copy, out = shutil.copytree(base.run, tmp_path / "base"), tmp_path / "residual"
    whole = train("residual", tmp_path / "whole", warm_start=copy)
    assert train("residual", out, warm_start=copy, on_progress=interrupted_after(1)).interrupted
    shutil.rmtree(copy)
    result = hairpin.resume(out)
    assert result.weights_sha256 == whole.weights_sha256
    ours, theirs = (RunFolder(run).read_config() for run in (out, base.run))
    assert (ours.sim, ours.maps, ours.ppo) == (theirs.sim, theirs.maps, theirs.ppo)
    kept, original = (hairpin.load_policy(x) for x in (out / "base.safetensors", base.run))
    assert weights_sha256(kept.network) == weights_sha256(original.network)
    again = hairpin.compare(base.run, out, episodes=2).metrics["pace"]
    closing = json.loads((out / "conclusion.json").read_text())["metrics"]["pace"]
    assert (closing["a"], closing["b"]) == (again.a, again.b)
    assert again.a != again.b


def test_final_metrics_are_of_the_maps_that_were_held_out(base, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    for length in (200, 300, 400, 600, 900, 1400):
        oval = np.column_stack([length * np.cos(angles), 200 * np.sin(angles)])
        np.savetxt(tmp_path / f"{length}.csv", oval, delimiter=",")
    maps = sorted(tmp_path.glob("*.csv"))
    half = {"maps.test_share": 0.5}  # more maps than there are validation episodes
    result = train("residual", tmp_path / "run", 64, half, warm_start=base.run, maps=maps)
    assert (result.test["maps"], result.test["seen_maps"]) == (3, 0)
    assert result.conclusion["metrics"]["return"]["b"] == result.test["metrics"]["return"]["mean"]


def test_a_run_is_not_resumed_under_another_teacher(base, tmp_path):
    teacher = Path(shutil.copy(RunFolder(base.run).best, tmp_path))
    teaching = {"imitate": {"teacher": str(teacher), "samples": 64, "rounds": 0}}
    run = train("imitate", tmp_path / "run", 1024, teaching, on_progress=interrupted_after(1)).run
    policy, original = hairpin.load_policy(teacher), teacher.read_bytes()
    policy.network.value_mean += 1
    save_checkpoint(teacher, policy, 0)
    with pytest.raises(InputError, match=r"The teacher has changed.*--from"):
        hairpin.resume(run)
    teacher.write_bytes(original)
    assert hairpin.resume(run).steps == 1024


@pytest.mark.parametrize("change", ["image", "validation label", "record"])
def test_a_run_is_not_resumed_on_another_tub(tmp_path, change):
    def write(number, shade=0, angle=0.0):
        Image.new("RGB", (16, 12), (number, shade, 0)).save(tub / f"{number}.jpg")
        fields = {"cam/image_array": f"{number}.jpg", "user/angle": angle, "user/throttle": 0.3}
        (tub / f"record_{number}.json").write_text(json.dumps(fields))

    (tub := tmp_path / "tub").mkdir()
    for number in range(30):
        write(number)
    run = train("imitate", tmp_path / "run", data=tub, on_progress=interrupted_after(1)).run
    saved = RunFolder(run).states[0].read_bytes()
    write(*{"image": (3, 200), "validation label": (22, 0, 0.5), "record": (30,)}[change])
    with pytest.raises(InputError, match=r"The data has changed.*--from"):
        hairpin.resume(run)
    assert RunFolder(run).states[0].read_bytes() == saved


def test_a_vector_teacher_teaches_a_camera_student_in_its_own_world(base, tmp_path):
    teaching = {"imitate": {"teacher": str(base.run), "samples": 64, "rounds": 1}}
    train("imitate", tmp_path / "student", overrides=teaching | {"sim.sensor": "camera"})
    student = hairpin.load_policy(tmp_path / "student")
    assert sorted(student.observation_space) == ["camera", "state"]
    assert student.trained_on >= hairpin.load_policy(base.run).trained_on
    train("residual", tmp_path / "residual", 64, warm_start=tmp_path / "student")
    assert not hairpin.load_policy(tmp_path / "residual").network.settings.waypoints.count


def test_a_tub_teaches_steering_by_hairpins_sign(tmp_path, capsys):
    """A stripe on the right goes with donkeycar's positive angle."""
    rng, tub = np.random.default_rng(0), tmp_path / "tub"
    tub.mkdir()

    def frame(angle):
        pixels = np.zeros((120, 160, 3), np.uint8)
        pixels[:, round(60 + 60 * angle) :][:, :40] = 255
        return pixels

    for number, angle in enumerate(rng.choice([-0.6, 0.6], 60)):
        Image.fromarray(frame(angle)).resize((80, 60)).save(tub / f"{number}.jpg")
        fields = {"cam/image_array": f"{number}.jpg", "user/angle": angle, "user/throttle": 0.3}
        (tub / f"record_{number}.json").write_text(json.dumps(fields))
    (tub / "7.jpg").unlink()
    flags = "--steps 4000 --threads 1 --maps.generated 1 --maps.generated_validation 1 --json"
    flags += " --validation.episodes 1 --sim.race.ticks 5"
    line = ["train", "imitate", "--data", str(tub), "--out", str(tmp_path / "run"), *flags.split()]
    assert main(line) == 0
    out, err = capsys.readouterr()
    assert "1 whose image is missing" in err
    errors = json.loads(out)["conclusion"]["steering_mae"]
    assert errors["policy"] < errors["mean"] / 3
    page = write_report(tmp_path / "run").read_text("utf-8")
    assert f">{errors['mean']:.4f}</b>" in page
    assert "suite tub" in page
    tested, again = json.loads(out)["test"], hairpin.evaluate(tmp_path / "run")
    assert (tested["data"]["records"], tested["data"]["trained_on"]) == (59, 47)
    assert tested["metrics"]["steering_error"]["mean"] == pytest.approx(errors["policy"], abs=1e-5)
    assert again.summary()["metrics"] == tested["metrics"]
    assert json.loads(out)["validation"] == {"episodes": 0}
    action = hairpin.load_policy(tmp_path / "run").act({"camera": frame(0.6)[None]})
    assert action[0] == pytest.approx([-0.6, 0.3], abs=0.15)


def test_a_pilot_learns_from_a_tub_beside_the_simulator_and_is_tested_on_it(tmp_path):
    (tub := tmp_path / "tub").mkdir()
    for number in range(60):
        pixels, angle = np.zeros((120, 160, 3), np.uint8), 0.6 if number % 2 else -0.6
        pixels[:, round(60 + 60 * angle) :][:, :40] = 255 - number
        Image.fromarray(pixels).save(tub / f"{number}.jpg")
        fields = {"cam/image_array": f"{number}.jpg", "user/angle": angle, "user/throttle": 0.3}
        (tub / f"record_{number}.json").write_text(json.dumps(fields))
    small = {"ppo.minibatch": 16, "sim.race.ticks": 5}
    whole = train("donkey", tmp_path / "whole", 1024, small, data=tub)
    assert whole.validation["episodes"] == 2
    assert (whole.test["data"]["records"], whole.test["data"]["trained_on"]) == (60, 48)
    assert whole.test["metrics"]["steering_error"]["mean"] < 0.3
    run = train("donkey", tmp_path / "run", 1024, small, data=tub, on_progress=interrupted_after(1))
    assert hairpin.resume(run.run).weights_sha256 == whole.weights_sha256
    Image.new("RGB", (160, 120)).save(tub / "3.jpg")
    with pytest.raises(InputError, match="The data has changed"):
        hairpin.resume(run.run)


def test_the_own_planner_is_loaded_kept_and_run_only_with_trust(tmp_path):
    weights = {"cruise": torch.tensor(7.0), "times": 0.3 * torch.arange(1, 7)}
    weights["distances"] = 4.4 * torch.tensor([1, 2, 3.5, 5, 7, 9.5, 12.5, 16, 20])
    path = tmp_path / "planner.safetensors"
    safetensors.torch.save_file(weights, path)
    given = {"residual.planner_weights": path, "sim.race.ticks": 200}
    found = train(EXAMPLE, tmp_path / "run", 64, given).conclusion
    assert found["metrics"]["success"]["a"] == 1
    path.write_text("no longer")
    with pytest.raises(InputError, match="trust"):
        hairpin.load_policy(tmp_path / "run")
    policy = hairpin.load_policy(tmp_path / "run", trust_code=True)
    assert policy.network.base.encoder.module.cruise == 7
    with pytest.raises(InputError, match="not a safetensors file"):
        train(EXAMPLE, tmp_path / "other", 64, given)


@pytest.mark.parametrize(
    ("setup", "overrides", "message"),
    [
        ("residual", {}, "needs a base"),
        ("alphazero", {"imitate.data": "tub"}, "--data is for"),
        ("imitate", {"imitate.data": "nowhere"}, "no such file or folder"),
        ("imitate", {"imitate": {"data": "tub", "teacher": "builtin:idm"}}, "not from both"),
        ("imitate", {"imitate.teacher": "builtin:nobody"}, "There is no policy"),
        ("waypoints", {"imitate.teacher": "builtin:log"}, "no humans to imitate"),
        ("waypoints", {"imitate.teacher": "builtin:idm"}, "only in traffic"),
        ("waypoints", {"network.waypoints.seconds": 9}, "aim_seconds must lie"),
        (EXAMPLE, {"network.waypoints.count": 5}, r"\[batch, 5, 2\]"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, setup, overrides, message):
    with pytest.raises(InputError, match=message):
        train(setup, tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()
