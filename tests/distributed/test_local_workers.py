import json
import os
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import safetensors.torch
import torch

import hairpin
from hairpin import HairpinError, InputError
from hairpin.algorithms.base import RunContext
from hairpin.algorithms.overlap import open_training_environments
from hairpin.algorithms.ppo import PPO
from hairpin.config.loading import load_config
from hairpin.distributed import launch as joining
from hairpin.distributed.group import ProcessGroup
from hairpin.distributed.process import start_python
from hairpin.loading.environments import make_training_environment
from hairpin.maps.sets import Split
from hairpin.policy.devices import CPU
from hairpin.runs.records import json_row
from hairpin.runs.tensor_file import read_tensors
from hairpin.training import launch
from hairpin.training.workers import DistributedLearner

pytestmark = pytest.mark.usefixtures("forked_children")

SMALL = {"sim.sensor": "vector", "sim.race.ticks": 30, "threads": 1, "trackers.report": False}
SMALL |= {"maps.generated": 3, "maps.generated_validation": 2, "background.mode": "off"}
SMALL |= {"ppo.worlds": 5, "ppo.rollout_steps": 8, "ppo.minibatch": 20, "network.lstm": 8}
SMALL |= {"validation.screen": 2, "validation.episodes": 2, "checkpoint.count": 1}
FAULTY = """
import torch
from gymnasium.envs.classic_control import CartPoleEnv

class Faulty(CartPoleEnv):
    def step(self, action):
        if torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
            raise OSError("The licence has run out.")
        return super().step(action)
"""


@pytest.fixture
def ranks(monkeypatch, forked_children):
    started, popen = [], forked_children.Popen

    def start(command, **options):
        process = popen(command, **options)
        started.extend([process] * command[-1].endswith("run_rank()"))
        return process

    monkeypatch.setattr(forked_children, "Popen", start)
    return started


def train(out, **options):
    return hairpin.train("race", out=out, steps=240, workers=2, overrides=SMALL, **options)


def at(steps, act):
    return lambda now: act() if (now.steps, now.activity) == (steps, "training") else None


def test_workers_go_through_a_teachers_stages_together(tmp_path, caplog):
    staged = {"sim.sensor": "lidar", "teacher": {"worlds": 2, "share": 0.5, "steps": 256}}
    result = hairpin.train("race", out=tmp_path, steps=600, workers=2, overrides=SMALL | staged)
    assert result.steps >= 600
    metrics = (tmp_path / "metrics.jsonl").read_text()
    assert metrics.index("teacher_") < metrics.index("imitation_loss") < metrics.index("approx_kl")
    assert "drifted" not in caplog.text


def test_workers_go_on_from_the_clone_that_the_first_has_made(tmp_path, caplog):
    cloned = {"network.lstm": 0, "training.variants": [], "clone": {"share": 0.5, "steps": 256}}
    cloned |= {"imitate": {"samples": 64, "minibatch": 64}}
    hairpin.train("traffic", out=tmp_path, steps=600, workers=2, overrides=SMALL | cloned)
    metrics = (tmp_path / "metrics.jsonl").read_text()
    assert metrics.index("clone_loss") < metrics.index("reference_kl")
    assert "drifted" not in caplog.text


def test_ranks_overlap_only_if_each_of_them_has_two_worlds(tracks):
    def count_halves(worlds, group):
        config = load_config("race", SMALL | {"threads": 2, "ppo.worlds": worlds})
        with ExitStack() as stack:
            context = RunContext(config, Split(tracks, ()), None, None, stack, group, CPU, 1)
            return len(open_training_environments(context, config, group.share(worlds)))

    groups = ProcessGroup(0, 2), ProcessGroup(1, 2)
    assert [count_halves(3, group) for group in groups] == [1, 1]
    assert [count_halves(4, group) for group in groups] == [2, 2]


def test_an_averaged_update_equals_one_on_the_joined_batch(tmp_path, monkeypatch):
    script = Path(__file__).with_name("one_update.py")
    functions = runpy.run_path(str(script))
    for name, value in joining._loopback_only().items():
        monkeypatch.setenv(name, value)
    code = f"import runpy; runpy.run_path({str(script)!r})['update_as_rank']({str(tmp_path)!r}, 1)"
    with start_python(["-c", code], stdin=subprocess.PIPE, stdout=2):
        functions["update_as_rank"](tmp_path, 0)
    first, second = (safetensors.torch.load_file(tmp_path / f"{n}.safetensors") for n in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, functions["update"](), rtol=1e-4, atol=1e-6)
    assert first["encoder.parts.0.count"] == 64


def test_workers_resume_bit_for_bit_and_a_lost_one_loses_nothing(tmp_path, ranks):
    whole = train(tmp_path / "whole")
    header, tensors = read_tensors(tmp_path / "whole/state.safetensors", "training state")
    assert (whole.steps, header["learner"]["worlds"]) == (240, [[3], [2]])
    assert not tensors["member/0/0/env/worlds"][0].equal(tensors["member/1/0/env/worlds"][0])

    stopped = train(
        tmp_path / "run", on_progress=at(80, lambda: signal.raise_signal(signal.SIGINT))
    )
    assert (stopped.interrupted, stopped.steps) == (True, 80)
    with pytest.raises(HairpinError, match=r"worker was lost.*hairpin resume"):
        hairpin.resume(stopped.run, on_progress=at(160, lambda: ranks[-1].kill()))
    assert hairpin.resume(stopped.run).weights_sha256 == whole.weights_sha256
    lines = (stopped.run / "metrics.jsonl").read_text().splitlines()
    logged = [row["step"] for row in map(json.loads, lines) if "time/fps" in row]
    assert logged == list(range(40, 241, 40))
    assert all(each.poll() is not None for each in ranks)


@pytest.mark.skipif(os.name != "posix", reason="it freezes a process")
def test_a_second_ctrl_c_ends_the_wait_for_a_hung_worker(tmp_path, ranks):
    def freeze():
        os.kill(ranks[-1].pid, signal.SIGSTOP)
        for seconds in (0.5, 0.6):
            threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()

    with pytest.raises((HairpinError, KeyboardInterrupt)):
        train(tmp_path, on_progress=at(80, freeze))
    assert ranks[-1].poll() == -signal.SIGKILL


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "builtin:random", "episodes": 5, "overrides": {"sim.sensor": "vector"}},
        {"policy": "builtin:stationary", "suite": "wosac", "episodes": 3},
        {"policy": "builtin:constant-velocity", "suite": "open-loop", "episodes": 3},
    ],
    ids=["episodes", "realism", "open loop"],
)
def test_a_sharded_evaluation_equals_a_whole_one(options, tmp_path):
    whole = hairpin.evaluate(**options)
    shared = hairpin.evaluate(**options, workers=2, records=tmp_path / "records.jsonl")
    assert list(map(json_row, shared.records)) == list(map(json_row, whole.records))
    assert (shared.metrics, shared.notes) == (whole.metrics, whole.notes)
    written = hairpin.read_records(tmp_path / "records.jsonl")
    assert {record.episode for record in written} == set(range(options["episodes"]))


def test_workers_mend_a_drift_in_a_residual_on_a_zip_and_then_search_alike(
    tmp_path, monkeypatch, caplog
):
    sb3 = pytest.importorskip("stable_baselines3")
    sb3.PPO("MlpPolicy", "Pendulum-v1", device="cpu").save(tmp_path / "base.zip")
    update, load_state, mended = PPO.update, DistributedLearner.load_state, []

    def update_unlike_the_other(self, *arguments):
        figures = update(self, *arguments)
        self.network.distribution.log_std.data += 1e-3 * (self.iterations == 1)
        return figures

    monkeypatch.setattr(PPO, "update", update_unlike_the_other)
    monkeypatch.setattr(DistributedLearner, "load_state", lambda *x: mended.append(load_state(*x)))
    small = {key: x for key, x in SMALL.items() if not key.startswith(("sim", "maps", "network"))}
    small |= {"checkpoint.state_seconds": 0, "env.kwargs.max_episode_steps": 6}
    options = {"env": "Pendulum-v1", "warm_start": tmp_path / "base.zip", "overrides": small}
    run = hairpin.train("residual", out=tmp_path / "run", steps=160, workers=2, **options).run
    assert (len(mended), caplog.text.count("drifted apart")) == (1, 1)
    whole, shared = (hairpin.evaluate(run, search=3, episodes=3, workers=n) for n in (1, 2))
    assert list(map(json_row, shared.records)) == list(map(json_row, whole.records))


def test_what_stops_another_worker_is_told_once_by_the_first(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("hairpin.distributed.process.subprocess", subprocess)  # a real start
    (tmp_path / "faulty.py").write_text(FAULTY)
    with pytest.raises(HairpinError, match=r"(?s)^Worker 1 stopped.*licence has run out"):
        hairpin.evaluate(
            "builtin:random", env=f"{tmp_path}/faulty.py:Faulty", episodes=2, workers=2
        )
    assert capfd.readouterr().err == ""


def test_workers_with_unlike_devices_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("hairpin.training.workers.find_device", lambda name: torch.device("meta"))
    with pytest.raises(InputError, match="Workers 0 and 1 do not have the same kind of device"):
        train(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_more_workers_at_a_resume_share_the_cores_out_again(tmp_path, monkeypatch):
    def tell_threads(run, config, *_):
        raise InputError(f"{config.threads} each")

    run = hairpin.train("race", out=tmp_path, steps=1, overrides=SMALL | {"threads": 8}).run
    monkeypatch.setattr(joining, "available_cores", lambda: 8)
    monkeypatch.setattr(launch, "_build_trainer", tell_threads)
    for workers, threads in [(None, 8), (4, 2)]:
        with pytest.raises(InputError, match=f"{threads} each"):
            hairpin.resume(run, workers=workers)


def test_a_job_keeps_its_name_even_if_only_a_late_node_can_restart_it(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_MAX_RESTARTS", "0")
    for given, name in [("a/b", "a_b"), ("none", None)]:
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", given)
        assert joining.restartable_job() == name


def test_ranks_share_out_the_maps_unless_that_would_favour_some(tracks):
    def maps_of(rank, ranks):
        env = make_training_environment(load_config("race", SMALL), tracks, 1, rank, ranks)
        return [scene.name for scene in env.scenes]

    names = [track.name for track in tracks]
    assert [maps_of(rank, 3) for rank in range(3)] == [[name] for name in names]
    assert maps_of(1, 2) == maps_of(3, 4) == names


def test_what_workers_cannot_share_is_refused_before_any_starts(tmp_path, ranks):
    with pytest.raises(InputError, match="too few for 9 workers"):
        hairpin.train("race", out=tmp_path / "run", workers=9, overrides=SMALL)
    with pytest.raises(InputError, match=r"teacher\.worlds is 1, too few for 2 workers"):
        hairpin.train("race", out=tmp_path / "run", workers=2, overrides={"teacher.worlds": 1})
    with pytest.raises(InputError, match="name its run or its file"):
        hairpin.evaluate(hairpin.load_policy("builtin:random"), workers=2)
    with pytest.raises(InputError, match="workers should be from 1"):
        hairpin.evaluate("builtin:random", workers=0)
    assert (ranks, list(tmp_path.iterdir())) == ([], [])


THREADS_OF_A_GROUP = """
import json, os, pathlib, torch
from hairpin.distributed.launch import connect
from hairpin.distributed.group import ProcessGroup

def policies():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    gloo = [x for x in tasks if "gloo" in (x / "comm").read_text()]
    return sorted({os.sched_getscheduler(int(x.name)) for x in gloo})

with connect(torch.distributed.HashStore(), ProcessGroup()):
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    during = policies()
print(json.dumps([during, policies(), os.sched_getscheduler(0)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_gloos_threads_interrupt_no_worker_and_end_with_the_group():
    command, variables = [sys.executable, "-c", THREADS_OF_A_GROUP], joining._loopback_only()
    printed = subprocess.check_output(command, env=os.environ | variables)
    own = os.sched_getscheduler(0)
    patient = os.SCHED_BATCH if own == os.SCHED_OTHER else own
    assert json.loads(printed) == [[patient], [], own]
