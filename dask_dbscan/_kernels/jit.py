"""Decorators for kernels: compiled on first use, serial, without the GIL, and cached on disk."""

from collections.abc import Callable

import numba

from dask_dbscan._kernels.numba_adapter import enable_cache


def jit[**P, R](function: Callable[P, R], **options: object) -> Callable[P, R]:
    """Compile `function`. Callers get parallelism from threads, which is safe after a fork."""
    decorate = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    dispatcher = decorate(function)
    if not options.get("no_cpython_wrapper"):
        enable_cache(dispatcher)
    return dispatcher


def jit_no_refcount[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a kernel that allocates nothing, without atomic reference counts on its arrays."""
    return jit(function, _nrt=False)


def jit_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that is inlined into kernels and cannot be called from Python."""
    return jit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)
