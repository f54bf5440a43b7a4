"""Numba kernels, compiled from their annotations when their module is imported.

The runtime imports operators in a worker thread, so no kernel is ever compiled on the host's loop.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numba as nb
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

# A kernel only reads these; Arrow's buffers can be passed as they are.
Ints = Annotated[NDArray[np.int64], nb.types.Array(nb.int64, 1, "C", readonly=True)]
Floats = Annotated[NDArray[np.float64], nb.types.Array(nb.float64, 1, "C", readonly=True)]
Bytes = Annotated[NDArray[np.uint8], nb.types.Array(nb.uint8, 1, "C", readonly=True)]
# A kernel may write to these.
OutInts = Annotated[NDArray[np.int64], nb.int64[::1]]
OutFloats = Annotated[NDArray[np.float64], nb.float64[::1]]
OutBytes = Annotated[NDArray[np.uint8], nb.uint8[::1]]
IntGrid = Annotated[NDArray[np.int64], nb.int64[:, ::1]]
FloatGrid = Annotated[NDArray[np.float64], nb.float64[:, ::1]]

_SCALARS = {int: nb.int64, float: nb.float64, bool: nb.boolean}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile for the annotated argument types: scalars, or `Annotated` with a Numba type."""
    hints = [each.annotation for each in inspect.signature(function).parameters.values()]
    signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints)
    compiled = nb.njit([signature], nogil=True, cache=True, error_model="numpy")(function)
    return cast(_Function, compiled)


def inline(function: _Function) -> _Function:
    """A helper that only kernels call. Keep it in their file: Numba's cache watches no other."""
    return cast(_Function, nb.njit(inline="always", error_model="numpy")(function))


def _prefetch(typing: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, word = context.make_array(array)(context, builder, args[0]), cgutils.int32_t
        offset = builder.mul(args[1], builder.extract_value(data.strides, 0))
        address = cgutils.pointer_add(builder, data.data, offset, cgutils.voidptr_t)
        type_ = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], type_)
        builder.call(hint, [address, word(0), word(3), word(1)])

    return nb.void(array, nb.int64), emit


prefetch: Callable[[NDArray[Any], int], None] = intrinsic(_prefetch)
"""In a kernel: start to load a row of an array that is soon needed. Any row number is safe."""
