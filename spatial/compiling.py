"""How the geometry kernels and their helpers are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba as nb
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from flowgraph.core import kernel as core

_Function = TypeVar("_Function", bound=Callable[..., Any])

ZERO = cast(int, np.int64(0))
"""Numba would compile a helper once more for a variable that starts as a literal 0."""

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_SOURCES = map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))
_VERSION = zlib.crc32(
    b"".join(text for text in _SOURCES if b"@helper" in text or b"@inlined" in text)
)


def kernel(function: _Function) -> _Function:
    """Numba's cache watches only a kernel's own file, so its name tells of the helpers' files."""
    function.__qualname__ += f"_{_VERSION:x}"
    return core.kernel(function)


def helper(function: _Function) -> _Function:
    """A function that only kernels call. It counts no references, so it can make no array."""
    return cast(_Function, nb.njit(_nrt=False, **_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """A helper for an inner loop, where passing the index would cost more than the work."""
    return cast(_Function, nb.njit(_nrt=False, forceinline=True, **_OPTIONS)(function))


def allocating(function: _Function) -> _Function:
    """A helper that may make arrays."""
    return cast(_Function, nb.njit(_nrt=True, **_OPTIONS)(function))


def _prefetch(_: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(data.strides, 0))
        address = cgutils.pointer_add(builder, data.data, offset, cgutils.voidptr_t)
        options = map(cgutils.int32_t, (0, 3, 1))  # To read, into every cache, as data.
        type_ = cgutils.ir.FunctionType(
            cgutils.ir.VoidType(), [address.type, *[cgutils.int32_t] * 3]
        )
        function = cgutils.get_or_insert_function(builder.module, type_, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return nb.void(array, nb.int64), generate


prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
"""Start to load `array[row]` into the cache, and do not wait for it. Any row is safe."""


def _rarely_called(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for attribute in ("noinline", "cold", "minsize"):
            builder.function.attributes.add(attribute)

    return nb.void(), generate


rarely_called: Callable[[], None] = intrinsic(_rarely_called)
"""Keep the helper that says this small and out of its callers, which then compile much sooner."""
