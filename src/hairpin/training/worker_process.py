"""A process that `--workers` starts. Its orders are the first line of its input."""

import json
import logging
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from hairpin.errors import HairpinError, InputError


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all, and the leader decides
    os.dup2(2, 1)  # standard output is the leader's
    logging.getLogger("hairpin").setLevel(logging.ERROR)  # the leader gives the same warnings
    orders = json.loads(sys.stdin.readline())
    # On Windows, a thread that waits on standard input itself can stop libraries from loading.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with_leader, args=[lifeline, orders], daemon=True).start()

    import torch.distributed as dist

    import hairpin
    from hairpin.distributed.group import LostWorkerError, ProcessGroup
    from hairpin.distributed.launch import FAILURE, adopted, connected
    from hairpin.training.workers import help_train

    rank, size = orders["rank"], orders["size"]
    store = dist.FileStore(orders["store"], size)
    store.add("started", 1)
    with connected(store, ProcessGroup(rank, size, rank, size)) as group:
        try:
            if orders["job"] == "train":
                help_train(group)
            else:
                adopted.append(group)
                getattr(hairpin, orders["job"])(**orders["arguments"])
        except LostWorkerError:
            sys.exit(1)
        except Exception as error:  # noqa: BLE001 (the leader tells it, unless it has its own)
            cause = error if isinstance(error, HairpinError) else traceback.format_exc().strip()
            message = f"Worker {rank} stopped. {cause}"
            store.set(FAILURE, json.dumps([isinstance(error, InputError), message]))
            sys.exit(1)


def _end_with_leader(lifeline: int, orders: dict[str, Any]) -> None:
    while os.read(lifeline, 4096):
        pass
    shutil.rmtree(Path(orders["store"]).parent, ignore_errors=True)  # a killed leader cannot
    os._exit(1)


if __name__ == "__main__":
    main()
