import platform
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import hairpin
from hairpin import InputError
from hairpin.algorithms import memory
from hairpin.config.network import NetworkSettings
from hairpin.distributed import cgroups, cores
from hairpin.policy.network import ActorCritic

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no control groups")
MB = 10**6
SMALL = {"threads": 1, "maps.generated": 1, "maps.generated_validation": 1}
SMALL |= {"validation.screen": 1, "validation.episodes": 1, "trackers.report": False}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lays out the kernel's files as a container would see them."""
    monkeypatch.setattr(memory, "_USAGE", tmp_path / "statm")
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path / "groups")

    def enter(membership, limits):
        (tmp_path / "cgroup").write_text(membership)
        for name, limit in limits.items():
            (path := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{limit}\n")

    return enter


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": 300 * MB}),
        ("0::/job/step\n", {"job/memory.max": 300 * MB, "job/step/memory.max": "max"}),
        ("4:memory:/docker/abc\n0::/\n", {"memory/memory.limit_in_bytes": 300 * MB}),
        (
            "5:cpu:/other\n4:memory:/slurm/job\n",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/other/memory.limit_in_bytes": MB,
                "memory/slurm/job/memory.limit_in_bytes": 300 * MB,
            },
        ),
    ],
    ids=["Docker with version 2", "a parent's", "Docker with version 1", "Slurm with version 1"],
)
def test_the_limit_is_the_containers(container, membership, limits):
    container(membership, limits)
    assert memory.memory_limit() == 300 * MB


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, 6),
        ("0::/\n", {"cpu.max": "900000 100000"}, 6),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b\n", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, 6),
        ("3:cpu,x:/a\n", {"cpu,x/cpu.cfs_quota_us": 2000, "cpu,x/cpu.cfs_period_us": 1000}, 2),
    ],
)
def test_cores_are_those_of_the_affinity_within_the_containers_quota(
    container, monkeypatch, membership, limits, expected
):
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    container(membership, limits)
    assert cores.available_cores() == expected


def test_what_the_process_already_holds_counts(container, tmp_path):
    container("0::/\n", {"memory.max": 300 * MB})
    memory.check_memory(250 * MB, "It", "")
    (tmp_path / "statm").write_text(f"0 {100 * MB // memory.os.sysconf('SC_PAGE_SIZE')} 0")
    with pytest.raises(InputError, match=r"container has 0\.2 GB"):
        memory.check_memory(250 * MB, "It", "")


def test_a_gradient_step_holds_an_image_as_floats_in_every_layer():
    space = spaces.Dict({"image": spaces.Box(0, 255, (15, 48, 48), np.uint8)})
    settings = NetworkSettings(convolutions=[(16, 4, 2)], image_features=0, heads=())
    network = ActorCritic(space, spaces.Box(-1, 1, (2,)), settings)
    pixels, outputs = 15 * 48 * 48, 16 * 23 * 23
    assert memory.gradient_step_bytes(network) == pixels + 2 * 4 * (pixels + outputs)


def test_ppo_with_a_birdview_is_refused_for_its_minibatch(container, tmp_path):
    """Its rollout alone takes 35 MB."""
    container("0::/\n", {"memory.max": 100 * MB})
    settings = SMALL | {"sim.sensor": "birdview", "sim.race.ticks": 5, "ppo.worlds": 16}
    settings |= {"ppo.rollout_steps": 32, "ppo.minibatch": 512, "steps": 512}
    with pytest.raises(InputError, match=r"needs 0\.2 GB.*ppo\.minibatch"):
        hairpin.train("race", out=tmp_path / "run", overrides=settings)
    assert not (tmp_path / "run").exists()
    smaller = settings | {"ppo.minibatch": 64}
    assert hairpin.train("race", out=tmp_path / "run", overrides=smaller).steps == 512


def test_imitation_is_refused_for_its_examples(container, tmp_path):
    container("0::/\n", {"memory.max": 300 * MB})
    with pytest.raises(InputError, match=r"examples needs .* Lower imitate\.samples"):
        hairpin.train(
            "waypoints", out=tmp_path / "run", overrides=SMALL | {"imitate.samples": 10**7}
        )


# In a process of its own, since the setting cannot be undone.
COUNT_FAULTS = """
import resource
from hairpin.algorithms.memory import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**20 for _ in range(20)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

assert keep_freed_memory()
print(faults(), faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_memory_that_was_freed_is_used_again_without_page_faults():
    output = subprocess.check_output([sys.executable, "-c", COUNT_FAULTS])
    first, second = map(int, output.split())
    assert second <= first / 10


def test_other_c_libraries_are_left_alone(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    assert not memory.keep_freed_memory()
