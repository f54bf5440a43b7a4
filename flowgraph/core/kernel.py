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


def _address(context: Any, builder: Any, type_: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(type_)(context, builder, array).data, [at])


def _word_at(typing: Any, text: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, text, *args)
        return builder.load(builder.bitcast(address, cgutils.intp_t.as_pointer()), align=1)

    return nb.int64(text, nb.int64), emit


def _on_two_runs(name: str, result: Any) -> Any:
    """The C function, called with (bytes, start, bytes, start, size)."""

    def typed(typing: Any, a: Any, i: Any, b: Any, j: Any, size: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first, second = (
                _address(context, builder, *each) for each in ((a, *args[:2]), (b, *args[2:4]))
            )
            type_ = cgutils.ir.FunctionType(
                context.get_value_type(result), [first.type, second.type, cgutils.intp_t]
            )
            function = cgutils.get_or_insert_function(builder.module, type_, name)
            return builder.call(function, [first, second, args[4]])

        return result(a, nb.int64, b, nb.int64, nb.int64), emit

    return intrinsic(typed)


# Numba's own loops and slices go through text a byte at a time. These check no bounds.
word_at: Callable[[Bytes, int], int] = intrinsic(_word_at)
"""In a kernel: the eight bytes from that place."""
copy_bytes: Callable[[OutBytes, int, Bytes, int, int], object] = _on_two_runs(
    "memcpy", nb.types.voidptr
)
"""In a kernel: to the first run of bytes from the second."""
bytes_differ: Callable[[Bytes, int, Bytes, int, int], int] = _on_two_runs("memcmp", nb.int32)
"""In a kernel: 0 if two runs of bytes are equal."""
