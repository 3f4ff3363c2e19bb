"""What the user typed is applied or refused."""

import re
from pathlib import Path

import pytest

from hairpin import InputError
from hairpin.config.loading import config_text, load_config, read_stored_config
from hairpin.distributed.launch import check_workers
from hairpin.runs.folder import RunFolder

FORMAT_1 = Path(__file__).parents[1] / "formats" / "format-1" / "plain" / "config.toml"
FROM = "--from cartpole --steps 4 --out new --trackers.report false --background.mode off"


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("network.heads [8]", r"network.heads cannot be \[8\]: .* it is \[64, 64\]"),
        ("network.lstm 4", "network.lstm cannot be 4"),
        ("network.activation relu", 'cannot be "relu": .* it is "tanh"'),
    ],
)
def test_from_refuses_a_network_other_than_its_own(command, flag, message):
    assert re.search(message, command(f"train gym --env CartPole-v1 {FROM} --{flag}", status=2))
    assert not Path("new").exists()


@pytest.mark.usefixtures("runs")
def test_a_file_counts_as_typed_and_a_preset_or_run_does_not(command):
    Path("mine.toml").write_text('extends = "cartpole"\nnetwork.trunk = [8]')
    assert "network.trunk cannot be [8]" in command(f"train mine.toml {FROM}", status=2)
    command(f"train lidar {FROM} --env CartPole-v1 --network.heads [64,64]")
    assert RunFolder("new").read_config().network == RunFolder("cartpole").read_config().network


@pytest.mark.usefixtures("runs")
def test_planner_weights_are_refused_without_a_planner(command):
    line = f"train cartpole {FROM} --residual.planner_weights cartpole/best.safetensors"
    assert "are for a network.waypoints.planner" in command(line, status=2)


def test_a_value_typed_under_sim_wins_over_the_presets_for_training_and_validation():
    typed = {"sim.frame_skip": 2, "sim.camera.randomise.colours": 0, "sim.race.ticks": 900}
    config = load_config("donkey", typed)
    training, validation = config.for_training().sim, config.for_validation().sim
    assert (training.action_repeat, training.camera.randomise.colours) == (2, 0)
    assert (validation.race.ticks, validation.camera.randomise.colours) == (900, 0)
    assert (training.race.ticks, training.camera.randomise.light) == (210, 0.8)
    both = load_config("donkey", typed | {"training.sim.action_repeat": 5})
    assert both.for_training().sim.action_repeat == 5


def test_workers_that_torchrun_did_not_start_are_refused(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
    monkeypatch.setenv("WORLD_SIZE", "2")
    check_workers(2)
    with pytest.raises(InputError, match="started 2 workers, so --workers cannot be 3"):
        check_workers(3)


@pytest.mark.parametrize("is_released", [False, True])
def test_a_stored_config_is_refused_wherever_it_is_cut(tmp_path, is_released):
    text = FORMAT_1.read_text("utf-8") if is_released else config_text(load_config("race"))
    (path := tmp_path / "config.toml").write_text(text.replace("seed = 0", "seed = 7 # mine"))
    assert read_stored_config(path).seed == load_config(tmp_path).seed == 7
    line_ends = [found.end() for found in re.finditer("\n", text)]
    for end in [*range(24), *line_ends[:-1:7], *range(len(text) - 64, len(text) - 1)]:
        path.write_text(text[:end])
        for read in (read_stored_config, lambda path: load_config(path.parent)):
            with pytest.raises(InputError, match=r"cut short|not valid TOML"):
                read(path)


@pytest.mark.usefixtures("runs")
def test_a_run_whose_config_was_cut_short_is_left_as_it_is(command):
    config = Path("vector/config.toml")
    config.write_text(config.read_text().partition("[ppo]")[0])
    before = {file: file.read_bytes() for file in Path("vector").rglob("*") if file.is_file()}
    assert re.search("cut short.*--from vector", command("resume vector", status=2))
    assert "cut short" in command("train vector/config.toml", status=2)
    assert {x: x.read_bytes() for x in Path("vector").rglob("*") if x.is_file()} == before
