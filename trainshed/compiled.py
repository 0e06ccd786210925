"""How numeric kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, but NaN has to stay NaN, or a diverged run would go unnoticed.
_REORDERING = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=_REORDERING, error_model="numpy")(function))


def parallel_kernel(function: Function) -> Function:
    """For `numba.prange` over work that shares no output, so that the thread count cannot change a result."""
    options = {"cache": True, "nogil": True, "fastmath": _REORDERING, "error_model": "numpy", "parallel": True}
    return cast(Function, numba.njit(**options)(function))
