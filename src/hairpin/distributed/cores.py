"""The cores that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress

from hairpin.distributed.cgroups import control_groups


def available_cores() -> int:
    """Count the cores of the process's affinity, or of a container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min([cores or 1, *_read_quotas()]), 1)


def _read_quotas() -> Iterator[int]:
    for group in control_groups("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # versions 2 and 1
            with suppress(OSError, ValueError):  # no such group, or "max" for no limit
                text = " ".join((group / name).read_text("utf-8") for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield -(-quota // period)
