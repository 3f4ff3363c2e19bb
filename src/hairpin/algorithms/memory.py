"""Memory: refusing work that the system would end without a word, and reusing what is freed."""

import ctypes
import math
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hairpin.distributed.cgroups import control_groups
from hairpin.errors import InputError
from hairpin.policy.devices import torch_threads
from hairpin.policy.network import ActorCritic, as_tensors

_USAGE = Path("/proc/self/statm")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_KEPT_BYTES = 1 << 29
_LARGEST_HEAP_BLOCK = 1 << 25  # the most that glibc accepts


def keep_freed_memory() -> bool:
    """Make glibc keep freed memory for the rest of the process, and say whether it took effect.

    Each update frees and allocates the same large tensors. By default glibc returns them to the
    system every time, and faulting their pages in again slows a camera network by a third.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # In this order, since setting the trim threshold alone freezes the other at its low default.
    return bool(
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK) and mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    )


def check_memory(size: float, subject: str, remedy: str, processes: int = 1) -> None:
    """Raise InputError unless `size` more bytes fit beside that many processes like this one."""
    free = max(memory_limit() - processes * resident_bytes(), 0)
    if size > free or not _may_allocate(size / processes):
        left = f"{free / 1e9:,.1f} GB" if size > free else "less"
        raise InputError(
            f"{subject} needs {size / 1e9:,.1f} GB of memory, and this machine or container has "
            f"{left} to give. {remedy}"
        )


def memory_limit() -> float:
    """Give the bytes that the machine has, or that a container or batch job allows, if fewer."""
    if sys.platform == "win32":
        return math.inf  # it refuses an allocation that it could not back
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()])


def observation_bytes(space: spaces.Dict) -> int:
    return sum(math.prod(x.shape or ()) * np.dtype(x.dtype).itemsize for x in space.values())


def gradient_step_bytes(network: ActorCritic) -> int:
    """Measure what each sample of a minibatch takes: its activations, and as much for gradients.

    For an image that is many times its own size, since bytes become floats in every channel.
    """

    def saved_bytes(samples: int) -> int:
        sizes: dict[int, int] = {}

        def note(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        space = network.observation_space
        blank = {key: np.zeros((samples, *(x.shape or ())), x.dtype) for key, x in space.items()}
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            network.eval().features(as_tensors(blank))
        return sum(sizes.values())

    with torch_threads(1):
        activations = saved_bytes(3) - saved_bytes(2)  # which leaves out the weights
    return observation_bytes(network.observation_space) + 2 * activations


def _cgroup_limits() -> Iterator[int]:
    for group in control_groups("memory"):
        for name in "memory.max", "memory.limit_in_bytes":  # versions 2 and 1
            with suppress(OSError, ValueError):  # no such group, or "max" for no limit
                yield int((group / name).read_text("utf-8"))


def resident_bytes() -> int:
    """Give the memory that this process holds, or 0 where the system does not say."""
    if sys.platform == "win32" or not _USAGE.exists():
        return 0
    return int(_USAGE.read_text("utf-8").split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _may_allocate(size: float) -> bool:
    try:
        np.empty(int(size), np.uint8)  # never touched, so it costs nothing
    except MemoryError:
        return False
    return True
