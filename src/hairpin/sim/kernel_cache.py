"""Compiled kernels kept on disk, in place of Numba's own cache.

That one misses a change to a called function, fails on a damaged entry or a full disk, and lets
two processes spoil its index. An entry is machine code inside Numba's pickle of its types, which
is safe to load only because `Cache` never reads what another user could have written.
"""

import hashlib
import inspect
import itertools
import logging
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from hairpin.activity import report_activity
from hairpin.cache import Cache, hash_sources

logger = logging.getLogger("hairpin")

COMPILING = "Compiling the simulator for this machine takes up to a minute. Later runs skip this."
_OPTIONS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_SOURCE_DIGEST = hash_sources("sim/**/*.py", "maps/*.py", "config/sim/*.py")

# Numba tells compiled functions apart by serial numbers, which each process counts from 1. Two
# that gave the same number to different code would have it mixed up by a third that loads both.
FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


def open_cache(kind: str) -> Cache:
    """Return a cache that is renewed whenever the code of the simulator or the maps changes."""
    return Cache(kind, _SOURCE_DIGEST)


class KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        # A kernel outside `sim` may call those of `sim`, and others of its own file.
        source = _file_digest(inspect.getfile(function))
        self._function = function.__module__, function.__qualname__, source

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (stored := self.read(signature, context)) is None:
            announce_compiling()
            report_compiling()
            return None
        rtsys.initialize(context)  # Loading needs none of the compiler's other slow imports.
        return CompileResult._rebuild(context, *stored)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses that only this process has
            self.write(signature, compiled.target_context, compiled._reduce())

    def read(self, signature: Any, context: Any) -> Any:
        content = open_cache("kernels").read(self._key(signature, context))
        return content and pickle.loads(content)

    def write(self, signature: Any, context: Any, value: Any) -> None:
        open_cache("kernels").write(self._key(signature, context), dumps(value))

    def lock(self, signature: Any, context: Any) -> AbstractContextManager[None]:
        return open_cache("kernels").lock(self._key(signature, context), report_compiling)

    def _key(self, signature: Any, context: Any) -> str:
        tools = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        options = [getattr(numba.config, name) for name in _OPTIONS]
        return repr((self._function, signature, tools, options, context.codegen().magic_tuple()))


@cache
def announce_compiling() -> None:
    logger.info(COMPILING)


def report_compiling() -> None:
    report_activity("compiling the simulator")


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
