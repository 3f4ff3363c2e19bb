"""Where networks run. Simulators always run on the processor."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from hairpin.config.network import DeviceName
from hairpin.errors import InputError

CPU, _MPS = torch.device("cpu"), torch.device("mps")
_MANY_ROWS = 256


def find_device(name: DeviceName, local_rank: int = 0) -> torch.device:
    """The workers on a machine take its GPUs in turn."""
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", local_rank % torch.cuda.device_count())
    if name in ("auto", "mps") and torch.backends.mps.is_available():
        return _MPS
    if name in ("auto", "cpu"):
        return CPU
    backend = torch.backends.cuda if name == "cuda" else torch.backends.mps
    built = backend.is_built()
    cause = "finds no such device" if built else "was built without support for it"
    raise InputError(
        f"The device {name} is not available: PyTorch {torch.__version__} {cause}. "
        "Use --device cpu or auto."
    )


@contextmanager
def quick_products(rows: int) -> Iterator[None]:
    """Have oneDNN multiply matrices of about so many `rows`, where it is twice as fast as MKL.

    That is on AMD processors with AVX-512. Torch asks oneDNN only when it may round to bfloat16,
    which it does on none but processors with AMX, so those are left out. Each new shape takes it
    about a millisecond to prepare.
    """
    # Older versions of torch cannot say.
    has: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    if rows < _MANY_ROWS or not has.get("avx512_bf16") or has.get("amx_bf16"):
        yield
        return
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def send(values: Tensor, device: torch.device) -> Tensor:
    """To CUDA through a pinned buffer, so that the processor need not wait for the copy."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Idle torch threads spin, so they must not share cores with the simulator's."""
    if (before := torch.get_num_threads()) == count:  # setting it discards prepared convolutions
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
