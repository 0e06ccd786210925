"""How numeric kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, but NaN has to stay NaN, or a diverged run would go unnoticed.
_REORDERING = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=_REORDERING, error_model="numpy")(function))


def parallel_kernel(function: Function) -> Function:
    """For `numba.prange` over work that shares no output, so that the thread count cannot change a result."""
    options = {"cache": True, "nogil": True, "fastmath": _REORDERING, "error_model": "numpy", "parallel": True}
    return cast(Function, numba.njit(**options)(function))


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
