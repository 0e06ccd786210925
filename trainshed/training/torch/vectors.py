"""Operations on short float32 vectors inside numba kernels, which would run such loops one number at a time.

A vector is an offset into a contiguous array. Its width is that of a `constant`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

Width = NDArray[np.bytes_]

_FAST = ("reassoc", "contract", "nsz")


def constant(width: int) -> Width:
    """An item's size is part of an array's type, and so is known when a kernel is compiled."""
    return np.zeros(1, f"S{width}")


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Of the two vectors that the first four arguments name."""
    vector = ir.VectorType(ir.FloatType(), signature.args[-1].dtype.count)
    arrays = [context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2)]
    starts = [builder.gep(array.data, [offset]) for array, offset in zip(arrays, arguments[1:4:2], strict=True)]
    return [builder.bitcast(start, vector.as_pointer()) for start in starts]


@intrinsic  # type: ignore[untyped-decorator]
def dot(_: Any, left: Any, left_at: Any, right: Any, right_at: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [builder.load(address, align=4) for address in _addresses(context, builder, signature, arguments)]
        products = builder.fmul(*vectors, flags=_FAST)
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), products.type])
        total = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{width.dtype.count}f32")
        return builder.call(total, [ir.FloatType()(0), products], fastmath=_FAST)

    return types.float32(left, types.int64, right, types.int64, width), emit


def _scaled_into(keeps_target: bool) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def operation(_: Any, target: Any, target_at: Any, source: Any, source_at: Any, scale: Any, width: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            into, out_of = _addresses(context, builder, signature, arguments)
            values = builder.load(out_of, align=4)
            first = builder.insert_element(values.type(ir.Undefined), arguments[4], ir.IntType(32)(0))
            scales = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width.dtype.count)(None))
            values = builder.fmul(values, scales, flags=_FAST)
            if keeps_target:
                values = builder.fadd(builder.load(into, align=4), values, flags=_FAST)
            builder.store(values, into, align=4)

        return types.void(target, types.int64, source, types.int64, types.float32, width), emit

    return operation


set_scaled = _scaled_into(keeps_target=False)  # target = scale * source
add_scaled = _scaled_into(keeps_target=True)  # target += scale * source
