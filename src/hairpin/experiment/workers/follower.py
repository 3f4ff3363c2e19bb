"""A process that `--workers` starts. Its orders are the first line of its input."""

import json
import logging
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from hairpin.errors import HairpinError


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all, and the leader decides
    os.dup2(2, 1)  # standard output is the leader's
    logging.getLogger("hairpin").setLevel(logging.ERROR)  # the leader gives the same warnings
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_leader, args=[orders], daemon=True).start()

    import torch.distributed as dist

    import hairpin
    from hairpin.experiment.workers.joining import adopted, connected
    from hairpin.experiment.workers.leading import help_train
    from hairpin.team import LostWorkerError, Team

    rank, size = orders["rank"], orders["size"]
    store = dist.FileStore(orders["store"], size)
    store.add("started", 1)
    try:
        with connected(store, Team(rank, size, rank, size)) as team:
            if orders["job"] == "train":
                help_train(team)
            else:
                adopted.append(team)
                getattr(hairpin, orders["job"])(**orders["arguments"])
    except LostWorkerError:
        return 1  # the leader says why
    except HairpinError as error:
        print(f"hairpin: worker {rank}: {error}", file=sys.stderr)
        return 1
    return 0


def _end_with_leader(orders: dict[str, Any]) -> None:
    while os.read(0, 4096):
        pass
    shutil.rmtree(Path(orders["store"]).parent, ignore_errors=True)  # a killed leader cannot
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main())
