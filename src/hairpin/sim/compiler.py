"""A Numba dispatcher that makes machine code only for the kernels that Python calls.

Numba gives every function a wrapper for Python, optimises it with all that it calls, and makes
machine code of that. Kernels call each other seven deep, so most of that work is thrown away. Here
a callee stays LLVM code, and the outermost kernel optimises it once.
"""

import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba.core import compiler, typing
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.types.misc import StringLiteral, unliteral

from hairpin.activity import end_activity
from hairpin.garbage import paused_collector
from hairpin.sim.kernel_cache import KernelCache, report_compiling


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    """This holds a function and its own callees, only to be linked into its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class ViewKernel(CPUDispatcher):  # type: ignore[misc]
    """Kernels inline this function, and Python calls it uncompiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, {}, {"nopython": True, "inline": "always"})

    def __call__(self, *args: Any) -> Any:
        return self.py_func(*args)


class Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, {}, {"nopython": True, "no_cfunc_wrapper": True, **options})
        self._cache = KernelCache(function)
        self._callee_signatures: dict[tuple[Any, ...], Any] = {}

    def compile(self, sig: Any) -> Any:
        """Compile for a call from Python, or wait for another process that is doing so."""
        with global_compiler_lock, self._cache.lock(sig, self.targetctx), paused_collector():
            entry_point = super().compile(sig)
        end_activity()
        return entry_point

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Type a call from another kernel. Numba would compile anew for each constant passed."""
        parameters, args = self.fold_argument_types(args, kws)
        args = tuple(x if isinstance(x, StringLiteral) else unliteral(x) for x in args)
        if args not in self._callee_signatures:
            key = " ".join(["callee", *(x.name for x in args)])
            signature, description, library = self._load(key) or self._compile_callee(args, key)
            self.targetctx.insert_user_function((self, args), description, [library])
            self._callee_signatures[args] = signature
        signatures = [self._callee_signatures[args]]
        return typing.make_concrete_template(self.__name__, self, signatures), parameters, args, {}

    def get_overload(self, sig: Any) -> Any:
        """Give the key under which a caller finds the code."""
        return self, tuple(sig)

    def _load(self, key: str) -> tuple[Any, Any, Any] | None:
        if (stored := self._cache.read(key, self.targetctx)) is None:
            return None
        signature, description, bitcode = stored
        library = _CalleeLibrary(self.targetctx.codegen(), self.__qualname__)
        library._final_module = binding.parse_bitcode(bitcode)
        library._finalize_final_module()
        return signature, description, library

    def _compile_callee(self, args: tuple[Any, ...], key: str) -> tuple[Any, Any, Any]:
        context, flags = self.targetctx, compiler.Flags()
        self.targetdescr.options.parse_as_flags(flags, self.targetoptions)
        flags.no_compile = flags.no_cpython_wrapper = True
        library = _CalleeLibrary(context.codegen(), self.__qualname__)
        result = compiler.compile_extra(
            self.typingctx, context, self.py_func, args, None, flags, {}, library
        )
        signature, description = result.signature, result.fndesc
        description.typemap = description.calltypes = None  # which need not be picklable
        if not library.has_dynamic_globals:  # addresses that only this process has
            stored = signature, description, library._final_module.as_bitcode()
            self._cache.write(key, context, stored)
        del result
        gc.collect(0)  # frees what compiling has left behind, without a look at older objects
        report_compiling()
        return signature, description, library
