"""Two nodes, each a torchrun of its own, on the loopback of a network namespace of their own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

import hairpin
from hairpin.runs.records import json_row
from hairpin.runs.tensor_file import read_tensors

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers through /proc")

SETUP = """
steps = 640
threads = 1
[env]
id = "{folder}/gated.py:Gated"
[ppo]
worlds = 4
rollout_steps = 16
[checkpoint]
state_seconds = 0
[validation]
screen = 2
episodes = 2
[trackers]
report = false
"""
GATED = """
import os, pathlib, time
from gymnasium.envs.classic_control import CartPoleEnv

gate = pathlib.Path(__file__).with_name("waiting")

class Gated(CartPoleEnv):
    '''Rank 1 says who it is part-way through training, and waits there to be killed.'''
    steps = 0

    def __init__(self):
        super().__init__()
        if os.environ.get("WORLD_SIZE") == "1" and not gate.exists():
            time.sleep(600)  # the other node is late, and its coming restarts this worker

    def step(self, action):
        self.steps += 1
        if self.steps == 70 and os.environ.get("RANK") == "1" and not gate.exists():
            gate.write_text(str(os.getpid()))
            time.sleep(600)
        return super().step(action)
"""
# Two commands in one job, which saves starting another, and each rank's own weights.
SCRIPT = """
import os, pathlib, sys
from hairpin import cli
from hairpin.cli.commands import train

show = train.show_result
def keep(display, result):
    pathlib.Path(f"rank-{os.environ['RANK']}").write_text(result.weights_sha256)
    return show(display, result)
train.show_result = keep
evaluation = "eval runs/setup-job --episodes 7 --trust-code --records records.jsonl --json"
sys.exit(cli.main() or cli.main(evaluation.split()))
"""
# Brings up the loopback interface of a new network namespace, and keeps that open.
NETWORK = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def private_network():
    """A prefix for commands. torchrun's store listens on every interface that it can see."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("a network namespace takes unshare and nsenter")
    command = ["unshare", "--net", "--map-root-user", sys.executable, "-c", NETWORK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
        if not holder.stdout.readline():
            pytest.skip("this system allows no network namespace")
        yield enter


class Job:
    def __init__(self, folder, nodes, *command):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.stack = ExitStack()
        launch = self.stack.enter_context(private_network())
        launch += [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}"]
        launch += ["--nproc-per-node=1", "--max-restarts=3", "--local-addr=127.0.0.1"]
        launch += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=job"]
        timing = "last_call_timeout=2,keep_alive_interval=1,keep_alive_max_attempt=6"
        self.folder, self.nodes = folder, []
        for node in range(2):
            with (
                (folder / f"{node}.out").open("w") as out,
                (folder / f"{node}.err").open("w") as err,
            ):
                own = [f"--rdzv-conf=is_host={int(node == 0)},{timing}"]
                variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
                options = {"cwd": folder, "stdout": out, "stderr": err, "env": variables}
                self.nodes.append(subprocess.Popen([*launch, *own, *map(str, command)], **options))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for node in self.nodes:
            self.kill(node)
        self.stack.close()

    def workers_of(self, node):
        tasks = Path(f"/proc/{node.pid}/task").glob("*/children")
        return [int(pid) for task in tasks for pid in task.read_text().split()]

    def kill(self, node):
        if node.poll() is None:
            for pid in [node.pid, *self.workers_of(node)]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            node.wait()

    def read(self, suffix):
        return "".join(path.read_text() for path in sorted(self.folder.glob(f"?.{suffix}")))

    def waiting_worker(self):
        gate, deadline = self.folder / "waiting", time.monotonic() + 240
        while not (gate.exists() and gate.read_text()):
            assert time.monotonic() < deadline, self.read("err")
            assert self.nodes[0].poll() is None, self.read("err")
            time.sleep(0.05)
        return int(gate.read_text())

    def results(self, *nodes):
        """List the JSON objects that all the ranks together have printed."""
        assert [node.wait(240) for node in nodes] == [0] * len(nodes), self.read("err")
        return json.loads("[" + self.read("out").replace("}\n{", "},{") + "]")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "setup.toml").write_text(SETUP.format(folder=tmp_path))
    (tmp_path / "gated.py").write_text(GATED)
    (tmp_path / "train.py").write_text(SCRIPT)
    return tmp_path


def logged_steps(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row["step"] for row in rows if "time/fps" in row]


def test_two_nodes_survive_a_killed_worker_and_evaluate_as_one_process_does(folder):
    with Job(folder, 2, "train.py", "train", "setup.toml", "--json") as job:
        os.kill(job.waiting_worker(), signal.SIGKILL)
        trained, shared = job.results(*job.nodes)
    run = folder / "runs" / "setup-job"
    assert "Resuming at step 256." in job.read("err")
    assert "drifted" not in job.read("err")
    assert logged_steps(run) == list(range(64, 641, 64))
    assert [(folder / f"rank-{n}").read_text() for n in (0, 1)] == [trained["weights_sha256"]] * 2

    whole = hairpin.evaluate(run, episodes=7, trust_code=True)
    assert shared["metrics"] == whole.summary()["metrics"]
    records = hairpin.read_records(folder / "records.jsonl")
    assert list(map(json_row, records)) == list(map(json_row, whole.records))


def test_a_job_goes_on_with_fewer_nodes(folder):
    with Job(
        folder, "1:2", "-m", "hairpin", "train", "setup.toml", "--out", "run", "--json"
    ) as job:
        waiting = job.waiting_worker()
        job.kill(job.nodes[1])  # the other holds the rendezvous
        with suppress(ProcessLookupError):
            os.kill(waiting, signal.SIGKILL)
        (trained,) = job.results(job.nodes[0])
    assert trained["steps"] == 640
    assert logged_steps(folder / "run") == list(range(64, 641, 64))
    header, _ = read_tensors(folder / "run/state.safetensors", "training state")
    assert header["learner"]["worlds"] == [[4]]
