"""Linux's control groups, through which a container or a batch job limits memory and cores."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of those above it, which need not exist.

    A container sees its own group at the top, whatever the path that the kernel gives for it.
    """
    for line in _MEMBERSHIP.read_text("utf-8").splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = PurePosixPath(path.lstrip("/"))
            yield from (_CGROUPS / controllers / each for each in (group, *group.parents))
