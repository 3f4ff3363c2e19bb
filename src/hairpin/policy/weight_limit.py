"""Refusing a network that is too large, before its weights are filled in."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from hairpin.config.network import NetworkSettings
from hairpin.errors import InputError


@contextmanager
def weight_limit(settings: NetworkSettings, most: int, refusal: str) -> Iterator[None]:
    """A layer registers its weights while they are still untouched, and so take no memory.

    Users' own modules may be of any size.
    """
    count, builder = 0, threading.get_ident()

    def tally(module: nn.Module, name: str, weights: Tensor) -> None:
        nonlocal count
        if threading.get_ident() == builder and not settings.imported_code:
            count += weights.numel()
            if count > most:
                raise InputError(refusal)

    try:
        with register_module_parameter_registration_hook(tally):
            yield
    except RuntimeError as error:
        if "alloc" not in str(error).lower():
            raise
        raise InputError(refusal) from error
