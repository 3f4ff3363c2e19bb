"""Compiling kernels with Numba, and passing settings to them."""

import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core.caching import FunctionCache

from hairpin.arrays import Array
from hairpin.files import cache_folder
from hairpin.settings import Settings

Record: TypeAlias = Any
"""One element of a structured array. Kernels get it by reference, with fields as attributes."""
Records: TypeAlias = Array
_Function = TypeVar("_Function", bound=Callable[..., Any])

logger = logging.getLogger("hairpin")


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache under a lock.

    Without it, two processes that compile one kernel for different types can pick the same file,
    and leave an index that gives the code for one type to the other.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._lock():
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with self._lock():
            super().save_overload(signature, compiled)

    def _lock(self) -> FileLock:
        return FileLock(Path(self.cache_path) / "index.lock")


def view_kernel(function: _Function) -> _Function:
    """For returning part of an array, which Numba allows only by pasting the code into callers."""
    return cast(_Function, numba.njit(inline="always")(function))


def inlined(function: _Function) -> _Function:
    """A kernel for inner loops. A call would copy every array's header onto the stack."""
    return kernel(function, forceinline=True)


def kernel(function: _Function, **extra: bool) -> _Function:
    """Compile a function that releases the GIL and never allocates, nor meets NaN or infinity.

    Without allocation Numba can drop reference counting, which would otherwise cost an atomic
    operation for each array passed between kernels.
    """
    options = {"nogil": True, "fastmath": True, "error_model": "numpy", "_nrt": False}
    dispatcher = numba.njit(**options, **extra)(function)
    folder = kernel_cache()
    if folder is not None and not numba.config.DISABLE_JIT:
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher._cache = _SharedCache(function)
        finally:
            numba.config.CACHE_DIR = users_folder
    return cast(_Function, dispatcher)


@cache
def source_digest() -> str:
    """Changes with any of the code that kernels and compiled scenes are made from."""
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    package = Path(__file__).parents[1]
    for path in [*sorted(package.glob("sim/**/*.py")), *sorted(package.glob("maps/*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def kernel_cache() -> Path | None:
    """A folder for each version of the source: Numba alone misses changes to called functions."""
    folder = cache_folder() / "kernels" / source_digest()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
        reason = "it is read-only"
    except OSError as error:
        reason = str(error.strerror)
    logger.warning("Kernels cannot be cached in %s (%s). Set HAIRPIN_CACHE.", folder, reason)
    return None


@cache
def announce_compiling() -> None:
    folder = kernel_cache()
    if folder is None or not any(folder.rglob("*.nbi")):
        logger.info("Compiling the simulator for this machine, which takes up to a minute.")


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def as_record(settings: Settings | None = None, **extra: float) -> Record:
    """The numbers and switches among `settings`, and `extra`, in a form that kernels can read."""
    given = {**dict(settings or ()), **extra}
    values = {name: value for name, value in given.items() if isinstance(value, int | float)}
    dtype = record_type(**{name: type(value) for name, value in values.items()})
    return np.array([tuple(values.values())], dtype)[0]
