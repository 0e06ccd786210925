"""How numeric kernels are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from trainshed.source_code import code_digest

# Sums may be reordered, but NaN has to stay NaN, or a diverged run would go unnoticed.
_REORDERING = {"reassoc", "contract", "arcp", "nsz"}


def _compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    compile_ = numba.njit(cache=True, nogil=True, fastmath=_REORDERING, error_model="numpy", **options)
    # numba would keep a kernel after a change to one that it calls in another file.
    usual = numba.config.CACHE_DIR
    folder = Path(usual or Path(function.__code__.co_filename).with_name("__pycache__"))
    numba.config.CACHE_DIR = str(folder / code_digest(function.__module__))
    try:
        return cast(Function, compile_(function))
    finally:
        numba.config.CACHE_DIR = usual


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _compiled(function)


def lean_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """For one that allocates nothing, and so need not count references to its arrays at every turn."""
    return _compiled(function, _nrt=False)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """For a part of an inner loop."""
    return _compiled(function, inline="always")


def parallel_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """For `numba.prange` over work that shares no output, so that the thread count cannot change a result."""
    return _compiled(function, parallel=True)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Inside a kernel, start loading an item of a contiguous array into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address, number = builder.bitcast(builder.gep(data, arguments[1:]), cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, kept close, as data

    return numba.void(array, numba.int64), emit
