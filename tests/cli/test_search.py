import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin.config.network import NetworkSettings
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy

ROOT = Path(__file__).parents[2]
TINY = (
    "--steps 16 --alphazero.worlds 4 --alphazero.minibatch 8 --alphazero.reuse 1 "
    "--search.simulations 3 --checkpoint.count 1 --validation.screen 2 --validation.episodes 2 "
    "--evaluation.episodes 2 --trackers.tensorboard false --out run"
)
SHORT = "--episodes 2 --sim.race.ticks 6 --evaluation.training_episodes 0"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def actions(path):
    return np.concatenate([record.actions for record in hairpin.read_records(path)])


def test_an_alphazero_run_logs_its_curves_and_is_evaluated_with_its_search(command):
    command(f"train alphazero --env Pendulum-v1 --env.kwargs.max_episode_steps 5 {TINY}")
    logged = {
        k for row in Path("run/metrics.jsonl").read_text().splitlines() for k in json.loads(row)
    }
    assert {"train/search_kl", "train/entropy", "train/value_error"} <= logged
    assert {"validation/return", "validation/return_without_search"} <= logged
    assert "3 simulations a decision" in command("eval run --records own.jsonl")
    command("eval run --search 3 --evaluation.worlds 1 --records three.jsonl")
    assert "without the search" in command("eval run --search 0 --records none.jsonl")
    command("eval run --search 0 --evaluation.sampled true --records drawn.jsonl")
    np.testing.assert_array_equal(actions("own.jsonl"), actions("three.jsonl"))
    assert (actions("own.jsonl") != actions("none.jsonl")).any()
    assert (actions("drawn.jsonl") != actions("none.jsonl")).all()


def test_without_an_environment_it_races(command):
    maps = "--maps.generated 1 --maps.generated_validation 1 --sim.race.ticks 6"
    assert command(f"train alphazero {maps} {TINY} --json")["steps"] == 16
    assert "pace" in command(f"eval run {SHORT} --json")["metrics"]


def test_the_image_example_gets_convolutions_and_can_always_be_won(command):
    source = ROOT / "examples" / "catch.py"
    command(f"train alphazero --env '{source}:Catch' {TINY} --env.max_steps 4")
    assert any("convolutions" in name for name in hairpin.load_policy("run").network.state_dict())
    env, total = runpy.run_path(str(source))["Catch"](), 0
    env.reset(seed=0)
    for _ in range(90):
        _, reward, terminated, *_ = env.step(1 + np.sign(env.column - env.paddle))
        total += reward
    assert (total, terminated) == (10, True)


def test_no_command_takes_an_illegal_action(command):
    env = f"--env '{ROOT}/tests/search_envs.py:LastOnly'"  # which asserts that it gets no other
    command(f"train alphazero {env} {TINY}")
    assert command(f"compare run builtin:random {env} --json")["metrics"]["return"]["b"] == 1


def test_search_goes_on_top_of_ppo_for_either_side_of_a_comparison(runs, command):
    command(f"eval vector {SHORT} --search 4 --records alone.jsonl")
    command(f"compare vector vector {SHORT} --search 0,4 --records pair.jsonl")
    np.testing.assert_array_equal(actions("pair-b.jsonl"), actions("alone.jsonl"))
    assert (actions("pair-a.jsonl") != actions("alone.jsonl")).any()


def test_the_python_example_runs(runs, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["search.py", "cartpole"])
    monkeypatch.setattr(hairpin, "make_batch", partial(hairpin.make_batch, max_episode_steps=3))
    runpy.run_path(str(ROOT / "examples" / "search.py"))
    assert "with 32 simulations" in capsys.readouterr().out


def test_in_traffic_it_says_that_search_saw_the_future(street):
    few = {"sim.traffic": {"ticks": 2, "spawn": {"vehicles": 2}}, "maps.generated_test": 1}
    sim = hairpin.make_simulator("town", [street.road()], worlds=1, overrides=few)
    policy = NetworkPolicy(ActorCritic(sim.observation_space, sim.action_space, NetworkSettings()))
    result = hairpin.evaluate(policy, setup="town", episodes=1, search=2, overrides=few)
    assert any("logged futures" in note for note in result.notes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train alphazero --env '{envs}:Uncopyable' --out run", "get_state"),
        ("train alphazero --env '{toys}:Switches' --out run", "MultiBinary"),
        ("train alphazero --env CartPole-v1 --network.lstm 8 --out run", "network.lstm"),
        ("train alphazero --env CartPole-v1 --search.simulations 0 --out run", "at least 2"),
        ("eval builtin:random --env CartPole-v1 --search 4", "value head"),
        ("eval builtin:random --env CartPole-v1 --search -1", "search.simulations"),
        ("compare builtin:random builtin:random --env CartPole-v1 --search 0,0,4", "each side"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, line, message):
    files = {"envs": ROOT / "tests/search_envs.py", "toys": ROOT / "tests/toy_envs.py"}
    assert message in command(line.format(**files), status=2)
    assert not Path("run").exists()
