"""Compiling kernels with Numba, and passing settings to them."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils

from hairpin.arrays import Array
from hairpin.config.base import Settings
from hairpin.sim.kernel_cache import KernelCache

Record: TypeAlias = Any
"""One element of a structured array. Kernels get it by reference, with fields as attributes."""
Records: TypeAlias = Array
_Function = TypeVar("_Function", bound=Callable[..., Any])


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
    dispatcher = numba.njit(**options, no_cfunc_wrapper=True, **extra)(function)
    dispatcher._cache = KernelCache(function)
    return cast(_Function, dispatcher)


def address_of(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int, spare: int = 0
) -> Any:
    """For intrinsics: where `count` elements of a contiguous array begin, from a flat `index`.

    Under NUMBA_BOUNDSCHECK they must lie within it, or within the `spare` ones that follow it.
    """
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        size = builder.add(fields.nitems, index.type(spare))
        for each in index, builder.add(index, index.type(count - 1)):
            cgutils.do_boundscheck(context, builder, each, size)
    return builder.gep(fields.data, [index])


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def as_record(settings: Settings | None = None, **extra: float) -> Record:
    """The numbers and switches among `settings`, and `extra`, in a form that kernels can read."""
    given = {**dict(settings or ()), **extra}
    values = {name: value for name, value in given.items() if isinstance(value, int | float)}
    dtype = record_type(**{name: type(value) for name, value in values.items()})
    return np.array([tuple(values.values())], dtype)[0]
