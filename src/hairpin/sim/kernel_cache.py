"""Compiled kernels kept on disk, in place of Numba's own cache.

That one misses a change to a called function, fails on a damaged entry or a full disk, and lets
two processes spoil its index. Here each kernel and signature has a file of its own, which is named
after all that its code depends on, written atomically, and checked before it is used.

An entry is a program: machine code, inside Numba's pickle of its types. No unpickler can make that
safe, so one that another user could have written is never read.
"""

import hashlib
import inspect
import itertools
import logging
import os
import pickle
import secrets
import stat
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from hairpin.files import begin_cache_version, cache_folder, replacing

logger = logging.getLogger("hairpin")

COMPILING = "Compiling the simulator for this machine takes up to a minute. Later runs skip this."
_OPTIONS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_DIGEST_BYTES = hashlib.sha256().digest_size

# Numba tells compiled functions apart by serial numbers, which each process counts from 1. Two
# that gave the same number to different code would have it mixed up by a third that loads both.
FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


class KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        # A kernel outside `sim` may call those of `sim`, and others of its own file.
        source = _file_digest(inspect.getfile(function))
        self._function = function.__module__, function.__qualname__, source

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = _read_trusted(self._path(signature, context))
        digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if digest != hashlib.sha256(code).digest():
            announce_compiling()
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses that only this process has
            code = dumps(compiled._reduce())
            path = self._path(signature, compiled.target_context)
            keep(path, hashlib.sha256(code).digest() + code)

    def _path(self, signature: Any, context: Any) -> Path:
        tools = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        options = [getattr(numba.config, name) for name in _OPTIONS]
        key = self._function, signature, tools, options, context.codegen().magic_tuple()
        return versioned_folder() / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def versioned_folder() -> Path:
    """There is one for each version of the code that kernels and scenes' tables are made from."""
    return cache_folder() / "kernels" / _SOURCE_DIGEST


def keep(path: Path, content: bytes) -> None:
    """Write an entry, or else warn that the next process will have to make it again."""
    try:
        begin_cache_version(versioned_folder())
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as partial:
            partial.touch(0o644)  # whatever the umask would allow
            partial.write_bytes(content)
    except OSError as error:
        _warn_once(cache_folder(), str(error.strerror))


def _read_trusted(path: Path) -> bytes:
    """Nothing, unless only this user or root can have written it."""
    try:
        with path.open("rb") as file:
            if _is_trusted(os.fstat(file.fileno())):
                return file.read()
    except OSError:
        return b""
    _warn_once(cache_folder(), "other users can change it there")
    return b""


def _is_trusted(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # whose owners and modes say nothing
        return True
    return status.st_uid in {0, os.geteuid()} and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@cache
def announce_compiling() -> None:
    logger.info(COMPILING)


@cache
def _warn_once(folder: Path, reason: str) -> None:
    remedy = "HAIRPIN_CACHE names another folder."
    logger.warning("What was compiled cannot be kept in %s (%s). %s", folder, reason, remedy)


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _source_digest() -> str:
    package = Path(__file__).parents[1]
    patterns = "sim/**/*.py", "maps/*.py", "config/sim/*.py"
    paths = [path for pattern in patterns for path in sorted(package.glob(pattern))]
    return hashlib.sha256(" ".join(map(_file_digest, map(str, paths))).encode()).hexdigest()[:16]


_SOURCE_DIGEST = _source_digest()
