"""The processes that share one job. Only tensors, bytes and JSON pass between them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from hairpin.distributed.channel import Channel
from hairpin.errors import HairpinError


class LostWorkerError(HairpinError):
    """Another rank has died, or cannot be reached."""


@dataclass(frozen=True)
class ProcessGroup:
    """Every rank must make the same calls in the same order. Alone, they cost nothing."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    """This is the rank among those on this machine."""
    local_size: int = 1
    gpu_group: Any = None
    """This is an NCCL group if each rank has a GPU to itself."""
    channels: tuple[Channel, ...] = ()
    """On one machine, these lead from rank 0 to each other rank in turn, and from those to it."""

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def share(self, total: int) -> int:
        """Return this rank's part of a number of things."""
        return len(range(self.rank, total, self.size))

    def total(self, count: int) -> int:
        """Add up the ranks' counts."""
        return count if self.size == 1 else int(self.sum(torch.tensor([count])))

    def sum(self, values: Tensor) -> Tensor:
        """Add up the ranks' vectors. `values` may be overwritten."""
        if self.size == 1:
            return values
        if values.is_cuda and self.gpu_group:
            with _detect_lost_worker():
                dist.all_reduce(values, group=self.gpu_group)
            return values
        total = values.cpu()
        with _detect_lost_worker():
            if not self.channels:
                dist.all_reduce(total)
                return total.to(values.device)
            own = total.numpy()
            for part in self.gather_bytes(own.tobytes())[1:]:
                own += np.frombuffer(part, own.dtype)
            own[:] = np.frombuffer(self.broadcast_bytes(own.tobytes()), own.dtype)
        return total.to(values.device)

    def mean(self, values: Tensor, weight: int) -> Tensor:
        """Average the ranks' `values`, each weighted by the number of samples behind it."""
        if self.size == 1:
            return values
        flat = self.sum(torch.cat([values.flatten(), values.new_ones(1)]).mul_(weight))
        return flat[:-1].div_(flat[-1]).reshape(values.shape)

    def moments(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weighted mean and variance over all ranks' rows of `values` [n, columns]."""
        sums = self.mean(torch.cat([weights @ values, weights.sum()[None]]), 1)
        mean = sums[:-1] / sums[-1]
        return mean, self.mean(weights @ (values - mean).square_(), 1) / sums[-1]

    def broadcast(self, value: Any = None) -> Any:
        """Return rank 0's `value`, which JSON must be able to hold."""
        return value if self.size == 1 else json.loads(self.broadcast_bytes(_encode(value)))

    def all_gather(self, value: Any) -> list[Any]:
        """List every rank's `value`."""
        if self.size == 1:
            return [value]
        values = b"[" + b",".join(self.gather_bytes(_encode(value))) + b"]"
        return list(json.loads(self.broadcast_bytes(values)))

    def broadcast_bytes(self, data: bytes) -> bytes:
        if self.size == 1:
            return data
        with _detect_lost_worker():
            if self.channels:
                for channel in self.channels if self.is_rank_zero else ():
                    channel.send(data)
                return data if self.is_rank_zero else self.channels[0].receive()
            dist.broadcast(length := torch.tensor([len(data)]), 0)
            dist.broadcast(buffer := _buffer(data if self.is_rank_zero else bytes(int(length))), 0)
        return buffer.numpy().tobytes()

    def gather_bytes(self, data: bytes) -> list[bytes]:
        """List every rank's `data` on rank 0. The others get only their own back."""
        parts = [data]
        with _detect_lost_worker():
            if self.channels and self.is_rank_zero:
                return parts + [channel.receive() for channel in self.channels]
            if self.channels:
                self.channels[0].send(data)
            elif not self.is_rank_zero:
                dist.send(torch.tensor([len(data)]), 0)
                dist.send(_buffer(data), 0)
            for rank in range(1, self.size) if self.is_rank_zero else ():
                dist.recv(length := torch.tensor([0]), rank)
                dist.recv(buffer := _buffer(bytes(int(length))), rank)
                parts.append(buffer.numpy().tobytes())
        return parts


SINGLE_PROCESS = ProcessGroup()


def _encode(value: Any) -> bytes:
    return json.dumps(value).encode()


def _buffer(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


@contextmanager
def _detect_lost_worker() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ConnectionError) as error:
        cause = str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise LostWorkerError(f"Contact with another worker was lost ({cause}).") from error
