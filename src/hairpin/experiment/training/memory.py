"""Refusing work that cannot fit in memory, which the system would otherwise end without a word."""

import os
import sys

import numpy as np


def could_hold(size: int) -> bool:
    """Whether this machine has that many bytes at all, and this process may ask for them."""
    if sys.platform != "win32" and size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return False
    try:
        np.empty(size, np.uint8)  # never touched, so it costs nothing
    except MemoryError:
        return False
    return True
