import json
import subprocess
import sys
from functools import partial

import pytest

import hairpin
from hairpin import HairpinError, bench
from hairpin.bench import donkey, peers, simulator, success, timing, training
from hairpin.cli import build_parser, main


@pytest.fixture
def measured(capsys, monkeypatch):
    for key, value in {"maps.generated": 2, "imitate.samples": 64, "ppo.worlds": 4}.items():
        monkeypatch.setitem(training._BARE, key, value)

    def measure(name, *flags):
        assert main(["bench", name, "--seconds", "0.01", "--json", *flags]) == 0
        found = json.loads(capsys.readouterr().out)["benchmarks"]
        assert all(each["value"] > 0 and each["unit"] for each in found.values())
        return {name: each["value"] for name, each in found.items()}

    return measure


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vector", ["vector", "vector in traffic"]),
        ("residual", ["residual training"]),
        ("realism", ["realism"]),
    ],
)
def test_a_named_benchmark_runs_alone(measured, name, expected, caplog):
    assert list(measured(name)) == expected
    assert "Training in" not in caplog.text


def test_time_to_success_is_that_of_the_first_checkpoint_that_drives_well_enough():
    settings = training._BARE | {"sim.sensor": "vector", "sim.race.ticks": 5, "ppo.worlds": 4}
    settings |= {"maps.generated": 2, "maps.generated_test": 1, "checkpoint.count": 2}
    with training.train_briefly("race", 0.05, settings) as run:
        first = min(run.checkpoint(0).parent.iterdir())
        rows = [x for x in run.read_metrics() if run.checkpoint(x["step"]) == first]
        # Nothing can go wrong in five ticks.
        assert success.find_seconds_to_success(run, 1.0) == rows[0]["time/time_elapsed"]
        assert success.find_seconds_to_success(run, 1.1) is None


def test_a_sensor_is_measured_only_in_the_task_of_the_given_maps(measured):
    assert list(measured("vector", "--maps", "donkey:mini_monaco")) == ["vector"]


def test_a_video_is_timed():
    rate, megabytes = simulator.time_video("race", 5)
    assert rate > 0
    assert megabytes is None or megabytes >= 0


def test_a_server_in_another_process_is_driven():
    assert donkey.time_real_time(cars=2, seconds=0.2) > 0


def test_a_pilot_that_stands_still_stalls_every_three_seconds():
    class Pilot:
        def run(self, image, speed):
            return 0.0, 0.0

        def reset(self):
            pass

    lane = hairpin.load_scenes("donkey:generated_track")[0].lanes[0]
    with donkey._connect(1, "generated_track", "--lockstep") as (client,):
        assert donkey._drive(client, Pilot(), lane, 7) == pytest.approx([3.1, 6.2], abs=0.2)


def test_scaling_compares_each_size_with_ten_times_it(measured):
    assert {"agents a world, 1 to 10: steps", "scenes, 2 to 20: set-up"} < set(measured("scaling"))


def test_a_peer_is_a_ratio_or_else_says_how_to_install_it(measured, monkeypatch, caplog):
    rest = partial(peers.time_environment, "CartPole-v1"), "ours"
    known = {"other": ("no_such_module", "absent", *rest), "pole": ("gymnasium", "", *rest)}
    monkeypatch.setattr(peers, "_PEERS", known)
    monkeypatch.setattr(peers, "time_sensor", lambda *_: 1e6)
    found = measured("peers")
    assert found == {"pole": found["pole"], "ours / pole": 1e6 / found["pole"]}
    assert "pip install absent" in caplog.text


def test_a_rate_leaves_out_the_first_call_and_stops_in_time(monkeypatch):
    durations, clock = iter([60, 1, 1, 2]), [0]
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def work():
        clock[0] += next(durations)
        return 10

    assert timing.measure_rate(work, 3) == 30 / 4


def test_a_training_that_does_not_start_is_reported():
    with pytest.raises(HairpinError, match=r"did not start.*no-such-preset"):
        training.time_first_update("no-such-preset")


def test_the_help_names_every_benchmark(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["bench", "--help"])
    words = set(capsys.readouterr().out.translate(str.maketrans("(),:;", "     ")).split())
    assert set(bench._BENCHMARKS) <= words


def test_training_starts_without_what_only_its_report_needs():
    code = "import sys, hairpin; hairpin.train; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {"matplotlib", "scipy.stats"} & set(loaded.decode().split())


def test_the_help_imports_nothing_slow():
    code = "import sys, hairpin.cli; hairpin.cli.build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    slow = {"av", "matplotlib", "numba", "pydantic", "rich", "scipy", "torch"}
    assert not slow & set(loaded.decode().split())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("camra", "Did you mean 'camera'"),
        ("--seconds 0", "above 0"),
        ("--seconds nan", "above 0"),
        ("search --maps donkey:waveshare", "benchmark of a sensor"),
        ("points --maps donkey:waveshare", "needs maps for traffic"),
        ("laps", "needs --onnx"),
        ("laps --onnx LICENSE", "not a file that `hairpin export`"),
    ],
)
def test_bad_input_is_refused(capsys, arguments, cause):
    assert main(["bench", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err
