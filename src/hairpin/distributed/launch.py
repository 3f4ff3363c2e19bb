"""Starting ranks, or taking over those of torchrun, and connecting them into a process group."""

import json
import logging
import os
import pkgutil
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# Optimisers import this, and it keeps for good any group that exists by then. That group's threads
# would outlive the job, and now and then abort the process as it exits.
import torch.distributed.nn

from hairpin.distributed.channel import Channel
from hairpin.distributed.cores import available_cores
from hairpin.distributed.group import SINGLE_PROCESS, LostWorkerError, ProcessGroup
from hairpin.distributed.process import describe_error, send_json, start_python
from hairpin.errors import HairpinError, InputError
from hairpin.garbage import allow_freezing

# Ranks wait while rank 0 validates or writes a report. A dead one is noticed at once anyway.
_TIMEOUT = timedelta(hours=12)
_LOOPBACK = "127.0.0.1"
_MOST_CHANNELS = 8  # ranks, beyond which gloo's ring spares rank 0 more than its threads cost
_TORCHRUN_MARK = "TORCHELASTIC_RUN_ID"
_own_group: list[ProcessGroup] = []  # of a process that rank 0 has started, until it is joined


def torchrun_id() -> str | None:
    """Return None outside torchrun, and within a job that has already taken over its processes."""
    return os.environ.get(_TORCHRUN_MARK)


def is_secondary_rank() -> bool:
    """Say whether this process was started, by torchrun or by rank 0, as a rank above 0."""
    return bool(_own_group) or (torchrun_id() is not None and os.environ["RANK"] != "0")


def group_size(workers: int) -> int:
    """Count the ranks that there will be when `workers` are asked for. torchrun overrules that."""
    return int(os.environ["WORLD_SIZE"]) if torchrun_id() else workers


def check_workers(asked: int | None) -> None:
    """Raise InputError if a number of workers was asked for, and torchrun has started another."""
    if asked is not None and asked != (started := group_size(asked)):
        raise InputError(f"torchrun has started {started} workers, so --workers cannot be {asked}.")


def local_workers(workers: int) -> int:
    """Count the ranks that will be on this machine."""
    return int(os.environ["LOCAL_WORLD_SIZE"]) if torchrun_id() else workers


def cores_per_worker(workers: int) -> int:
    return max(available_cores() // local_workers(workers), 1)


def restartable_job() -> str | None:
    """Return a name that this job keeps if torchrun starts it again.

    It does so for a node that joins late even with no `--max-restarts`.
    """
    job = torchrun_id()
    if job == "none" and os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0":
        raise InputError("To find its run after a restart, a job needs --out, or an --rdzv-id.")
    return None if job is None or job == "none" else re.sub(r"[^\w-]", "_", job)


@contextmanager
def join_group(workers: int, job: Mapping[str, Any]) -> Iterator[ProcessGroup]:
    """Join the processes of torchrun, or else start as many new ones as make `workers`.

    The new ones call the function of `hairpin` that `job` names, with its `arguments` if any.
    """
    if _own_group:
        yield _own_group.pop()
    elif torchrun_id() is not None:
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
        rank, size, local_rank, local_size = (int(os.environ[name]) for name in names)
        group = ProcessGroup(rank, size, local_rank, local_size)
        joining = connect(None, group) if group.size > 1 else nullcontext(group)
        # What the job itself starts or calls, such as an evaluation, is for rank 0 alone.
        with _set_variables({_TORCHRUN_MARK: None}), joining as group:
            yield group
    elif workers > 1:
        with _start_ranks(workers, job) as group:
            yield group
    else:
        yield SINGLE_PROCESS


@contextmanager
def connect(store: dist.Store | None, group: ProcessGroup) -> Iterator[ProcessGroup]:
    """Connect the ranks through `store`, or without one where torchrun's variables say."""
    if dist.is_initialized():
        raise InputError("Hairpin makes its own process group. Do not call init_process_group.")
    try:
        if store is None:
            store = _open_torchrun_store()
        with _batch_scheduling():
            dist.init_process_group(
                "gloo", store=store, rank=group.rank, world_size=group.size, timeout=_TIMEOUT
            )
    except RuntimeError as error:
        raise HairpinError(f"The workers could not reach each other: {error}") from error
    with ExitStack() as stack:
        stack.callback(dist.destroy_process_group)
        has_own_gpu = dist.is_nccl_available() and group.local_size <= torch.cuda.device_count()
        if all(group.all_gather(has_own_gpu)):
            group = replace(group, gpu_group=dist.new_group(backend="nccl"))
        if all(group.all_gather(group.local_size == group.size <= _MOST_CHANNELS)):
            group = replace(group, channels=_open_channels(group, stack))
        yield group
        # Leaving closes connections at once, which could cut off what others are still receiving.
        with suppress(LostWorkerError):
            group.all_gather(None)


def _open_channels(group: ProcessGroup, stack: ExitStack) -> tuple[Channel, ...]:
    """Rank 0 knows the others by the ports that they call from, and lets nobody else in."""
    if not group.is_rank_zero:
        own = stack.enter_context(socket.create_connection((_LOOPBACK, group.broadcast())))
        group.all_gather(own.getsockname()[1])
        return (Channel(own),)
    with socket.create_server((_LOOPBACK, 0)) as server:
        group.broadcast(server.getsockname()[1])
        addresses, callers = [(_LOOPBACK, x) for x in group.all_gather(None)[1:]], {}
        while not all(each in callers for each in addresses):
            connection, address = server.accept()
            callers[address] = stack.enter_context(connection)
    return tuple(Channel(callers[each]) for each in addresses)


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """On Linux, threads that this one starts meanwhile never interrupt another when they wake.

    Where every core has a worker, an exchange otherwise lasts until the scheduler's next tick,
    which is about ten times as long.
    """
    with ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with suppress(OSError):  # a sandbox may forbid it, which only costs speed
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _open_torchrun_store() -> dist.Store:
    """Open torchrun's store under a prefix that is new for this attempt.

    The store can outlive a restart, and gloo would then dial the addresses of dead workers. So each
    rank leaves a word of its own, and waits to be answered with the attempt's name.
    """
    store, rank, size = next(dist.rendezvous("env://"))
    word = attempt = os.urandom(8).hex()
    if rank > 0:
        store.set(f"hairpin/word/{rank}", word)
        attempt = store.get(f"hairpin/answer/{word}").decode()
        store.add(f"hairpin/answered/{attempt}", 1)
    deadline = time.monotonic() + store.timeout.total_seconds()
    while rank == 0 and store.add(f"hairpin/answered/{attempt}", 0) < size - 1:
        for other in range(1, size):
            store.set(f"hairpin/answer/{store.get(f'hairpin/word/{other}').decode()}", attempt)
        if time.monotonic() > deadline:
            raise HairpinError("Not all of the workers that torchrun promised have started.")
        time.sleep(0.05)
    return dist.PrefixStore(attempt, store)


@contextmanager
def _start_ranks(size: int, job: Mapping[str, Any]) -> Iterator[ProcessGroup]:
    with ExitStack() as stack:
        stack.enter_context(_set_variables(_loopback_only()))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        store, others = dist.FileStore(path := str(folder / "store"), size), []
        command = ["-c", f"from {__name__} import run_rank; run_rank()"]
        for rank in range(1, size):
            # Standard output is for rank 0's result alone.
            child = start_python(
                command, scratch=folder, bufsize=0, stdin=subprocess.PIPE, stdout=2
            )
            others.append(stack.enter_context(child))
            send_json(others[-1], [path, rank, size, job])
        stack.enter_context(_kill_on_second_interrupt(others))
        while store.add("started", 0) < len(others):
            if any(each.poll() is not None for each in others):
                raise HairpinError("A worker ended as soon as it was started.")
            time.sleep(0.02)
        try:
            with connect(store, ProcessGroup(0, size, 0, size)) as group:
                yield group
        except LostWorkerError as error:
            if not store.check(["failure"]):
                raise
            is_bad_input, message = json.loads(store.get("failure"))
            raise (InputError if is_bad_input else HairpinError)(message) from error


def run_rank() -> None:
    """Do the job of a process that rank 0 has started, which is the first line of its input."""
    logging.getLogger("hairpin").setLevel(logging.ERROR)  # rank 0 gives the same warnings
    allow_freezing()
    path, rank, size, job = json.loads(sys.stdin.readline())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or a user's environment that reads it would hang
    store = dist.FileStore(path, size)
    store.add("started", 1)
    with connect(store, ProcessGroup(rank, size, rank, size)) as group:
        _own_group.append(group)
        try:
            pkgutil.resolve_name(f"hairpin:{job['job']}")(**job.get("arguments", {}))
        except LostWorkerError:
            sys.exit(1)
        except Exception as error:  # noqa: BLE001 (rank 0 raises it, unless it has its own)
            message = f"Worker {rank} stopped. {describe_error(error)}"
            store.set("failure", json.dumps([isinstance(error, InputError), message]))
            sys.exit(1)


@contextmanager
def _kill_on_second_interrupt(others: "list[subprocess.Popen[bytes]]") -> Iterator[None]:
    """Python runs no signal handler while it waits for a hung worker, but it still notes signals.

    Ending the workers ends the wait.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    listening, noting = socket.socketpair()

    def watch() -> None:
        heard = 0
        while number := listening.recv(1):
            heard += number[0] in (signal.SIGINT, signal.SIGTERM)
            for each in others if heard > 1 else ():
                each.kill()

    with listening, noting:
        noting.setblocking(False)
        watcher = threading.Thread(target=watch, name="hairpin-interrupts", daemon=True)
        watcher.start()
        usual = signal.set_wakeup_fd(noting.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(usual)
            noting.shutdown(socket.SHUT_WR)
            watcher.join()


def _loopback_only() -> dict[str, str | None]:
    """Return the variables that keep gloo and NCCL from listening to other machines."""
    names = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    return dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], names[0]) if names else {}


@contextmanager
def _set_variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a while. None unsets one."""

    def put(settings: Mapping[str, str | None]) -> None:
        for name, value in settings.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    put(values)
    try:
        yield
    finally:
        put(before)
