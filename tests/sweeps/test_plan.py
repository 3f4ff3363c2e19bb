"""Reading sweep files, and the points that they give."""

from pathlib import Path

import pytest

import hairpin
from hairpin.cli import main
from hairpin.config.loading import load_config
from hairpin.sweeps.plan import load_plan

ROOT = Path(__file__).parents[2]
REMOTE = "donkey://127.0.0.1:1/generated_track"  # refused before anything is contacted
RANGES = "sim.traffic.rewards.collision = { choices = [[0, 1], [0, 2]] }"


def points(plan):
    tried = []
    for number in range(plan.space.trials):
        tried.append((plan.space.ask(tried, str(number)), 0.0))
    return [tuple(params.values()) for params, _ in tried]


def config_of(plan, params):
    return load_config(plan.setup, plan.overrides(params))


@pytest.mark.parametrize("file", ["examples/sweep.toml", "examples/rescue_sweep.toml"])
def test_the_files_that_come_with_hairpin(file):
    plan = load_plan(ROOT / file, {})
    config = config_of(plan, {"ppo.epochs": 4})
    assert plan.space.trials == 20
    assert (config.ppo.epochs, config.sim.task, config.jobs) == (4, "race", {})


@pytest.mark.parametrize(
    ("parameters", "keys", "message"),
    [
        ('"ppo.learning_rat" = { low = 0.1, high = 0.2 }', {}, "Did you mean 'ppo.learning_rate'"),
        ('"ppo.learning_rate" = { low = 0.1, high = 2 }', {}, "less than or equal to 1, not 2"),
        ('"ppo.epochs" = { choices = [1, "two"] }', {}, "valid integer"),
        ('"ppo.epochs" = { choices = [1, 1.0] }', {}, "A choice is given twice"),
        ('"ppo.epochs" = { choices = [] }', {}, "no choices"),
        ('"ppo.epochs" = { choices = [1], low = 1 }', {}, "not both"),
        ('"ppo.epochs" = { low = 1, hihg = 4 }', {}, "Did you mean 'high'"),
        ('"ppo.epochs" = { low = 4, high = 1 }', {}, "low must be less than high"),
        ('"ppo.epochs" = { low = 1, high = 4, step = 1.5 }', {}, "whole numbers"),
        ('"ppo.epochs" = { low = 1, high = 4, step = 2 }', {}, "do not end at high"),
        ('"ppo.gamma" = { low = 0, high = 1, log = true }', {}, "low must be over 0"),
        ('"trackers.tensorboard" = { low = 0, high = 1 }', {}, "takes choices"),
        ('"ppo.epochs" = 4', {}, "A fixed value belongs under [config]"),
        ("", {}, "nothing to search"),
        ('"warm_start" = { choices = ["absent"] }', {}, "absent: no such run"),
        (None, {"warm_start": "absent"}, "absent: no such run"),
        (None, {"metric": "sucess"}, "Did you mean 'success'"),
        (None, {"metric": "speed"}, "No speed is better than another"),
        (None, {"metric": "pace"}, "This task has no 'pace'"),
        (None, {"sampler": "bayes"}, "'gp', 'tpe', 'random' or 'grid'"),
        (None, {"trails": 3}, "Did you mean 'trials'"),
        (None, {"minutes": 1, "steps": 10}, "either minutes or steps"),
        (None, {"setup": "rase"}, "Did you mean 'race'"),
        (None, {"config": 'env.id = "Absent-v0"'}, "Absent"),
        (None, {"config": 'maps.train = ["absent"]'}, "absent"),
        (None, {"config": f"env.id = '{REMOTE}'", "parallel": 2}, "parallel must be 1"),
        (f"env.id = {{ choices = ['{REMOTE}'] }}", {"parallel": 2}, "parallel must be 1"),
        (RANGES, {"setup": "traffic", "config": ""}, "returns are on other scales"),
        (None, {"storage": "study.db"}, "such as sqlite:///study.db"),
        (None, {"storage": "sqlite:///${HAIRPIN_UNSET}"}, "HAIRPIN_UNSET, which is not set"),
    ],
)
def test_bad_input_is_named_before_any_work(sweep_file, capsys, parameters, keys, message):
    file = sweep_file(**keys) if parameters is None else sweep_file(parameters, **keys)
    assert main(["sweep", str(file)]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_the_missing_extra_is_named(sweep_file, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(hairpin.InputError, match='pip install "optuna>='):
        hairpin.sweep(sweep_file())


def test_the_setting_decides_whether_a_range_is_of_whole_numbers(sweep_file):
    ranges = "ppo.gamma = { low = 0, high = 1 }\nppo.minibatch = { low = 1e1, high = 1e3 }"
    for gamma, minibatch in points(load_plan(sweep_file(ranges), {})):
        assert 0 < gamma < 1
        assert isinstance(minibatch, int)


def test_a_value_need_only_suit_some_values_of_the_others(sweep_file):
    both = '"env.id" = { choices = ["Pendulum-v1"] }\n"env.kwargs.g" = { low = 1.0, high = 9 }'
    assert load_plan(sweep_file(both, config=""), {}).space.trials == 6


def test_paths_start_at_the_file(sweep_file, tmp_path, monkeypatch):
    (tmp_path / "own.toml").write_text('[maps]\ntest = ["far"]')
    file = sweep_file('"maps.train" = { choices = [["a"], ["b"]] }', "", setup="own.toml").resolve()
    monkeypatch.chdir(tmp_path.parent)
    maps = config_of(load_plan(file, {}), {"maps.train": ["b"]}).maps
    assert (maps.train, maps.test) == ((str(tmp_path / "b"),), (str(tmp_path / "far"),))


@pytest.mark.parametrize("sampler", ["random", "tpe", "grid"])
def test_a_small_space_is_covered_once(sweep_file, sampler):
    parameters = '"network.trunk" = { choices = [[8], [8, 8]] }\n'
    parameters += '"ppo.gamma" = { low = 0.1, high = 0.4, step = 0.1 }'
    found = points(load_plan(sweep_file(parameters, sampler=sampler, trials=50), {}))
    assert sorted(found) == [(trunk, x) for trunk in ([8], [8, 8]) for x in (0.1, 0.2, 0.3, 0.4)]


def test_a_grid_spreads_ranges_over_the_trials_that_choices_leave(sweep_file):
    parameters = '"ppo.learning_rate" = { low = 1e-4, high = 1e-2, log = true }\n'
    parameters += '"ppo.epochs" = { choices = [1, 2] }'
    found = points(load_plan(sweep_file(parameters, sampler="grid", trials=7), {}))
    assert sorted(found) == [(rate, epochs) for rate in (1e-4, 1e-3, 1e-2) for epochs in (1, 2)]
