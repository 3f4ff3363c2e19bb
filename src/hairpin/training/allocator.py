"""Keeping freed memory for the next batch, where the C library would hand it back."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_KEPT_BYTES = 1 << 29
_LARGEST_HEAP_BLOCK = 1 << 25  # the most that glibc accepts


def keep_freed_memory() -> bool:
    """For the rest of the process. Returns whether it took effect, as it does only with glibc.

    Each update frees and allocates the same large tensors. By default glibc returns them to the
    system every time, and faulting their pages in again slows a camera network by a third.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # In this order, since setting the trim threshold alone freezes the other at its low default.
    return bool(
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK) and mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    )
