"""Where networks run. Simulators always run on the processor."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from hairpin.errors import InputError

DeviceName = Literal["auto", "cpu", "cuda", "mps"]
CPU, _MPS = torch.device("cpu"), torch.device("mps")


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


def send(values: Tensor, device: torch.device) -> Tensor:
    """To CUDA through a pinned buffer, so that the processor need not wait for the copy."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def fetch(*tensors: Tensor) -> Callable[[], list[Tensor]]:
    """Begin copying to the processor. What is returned waits for these alone, and gives them."""
    if not tensors[0].is_cuda:
        return lambda: [each.cpu() for each in tensors]
    copies = [each.to("cpu", non_blocking=True) for each in tensors]  # into pinned buffers
    copied = torch.cuda.current_stream(tensors[0].device).record_event()

    def wait() -> list[Tensor]:
        copied.synchronize()
        return copies

    return wait
