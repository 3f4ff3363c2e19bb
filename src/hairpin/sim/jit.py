"""Compiling kernels with Numba, and passing settings to them."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from hairpin.arrays import Array
from hairpin.config.base import Settings
from hairpin.sim.compiler import Kernel, ViewKernel

Record: TypeAlias = Any
"""Kernels get an element of a structured array by reference, with its fields as attributes."""
Records: TypeAlias = Array
_Function = TypeVar("_Function", bound=Callable[..., Any])


def view_kernel(function: _Function) -> _Function:
    """Compile a function that returns part of an array, which Numba allows only if inlined."""
    return cast(_Function, ViewKernel(function))


def inlined(function: _Function) -> _Function:
    """Compile a kernel for inner loops, where a call would copy every array's header."""
    return kernel(function, forceinline=True)


def kernel(function: _Function, **extra: bool) -> _Function:
    """Compile a function that releases the GIL and never allocates, nor meets NaN or infinity.

    Without allocation Numba can drop reference counting, which would otherwise cost an atomic
    operation for each array passed between kernels.
    """
    options = {"nogil": True, "fastmath": True, "error_model": "numpy", "_nrt": False}
    return cast(_Function, Kernel(function, options | extra))


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def as_record(settings: Settings | None = None, **extra: float) -> Record:
    """Put the numbers and switches among `settings`, and `extra`, in a record for kernels."""
    given = {**dict(settings or ()), **extra}
    values = {name: value for name, value in given.items() if isinstance(value, int | float)}
    dtype = record_type(**{name: type(value) for name, value in values.items()})
    return np.array([tuple(values.values())], dtype)[0]
