"""Between Arrow and NumPy without a copy, and without the cost of pyarrow's general converters."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from flowgraph.core.types import BOOLEAN, INTEGER

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_WORDS, _FLOATS, _DAYS = np.dtype(np.int64), np.dtype(np.float64), np.dtype(np.int32)


def values(array: pa.Array) -> NDArray[Any]:
    """The values of a boolean, float, date or 64-bit column. What lies under a NULL is undefined.

    Times and intervals come as int64 microseconds, dates as int32 days.
    """
    kind = type(array)
    if kind is pa.BooleanArray:
        return _bits(array, 1)
    return buffer(
        array, _FLOATS if kind is pa.DoubleArray else _DAYS if kind is pa.Date32Array else _WORDS
    )


def buffer(array: pa.Array, dtype: DTypeLike, extra: int = 0) -> NDArray[Any]:
    """The array's second buffer: its values or, with `extra=1`, its offsets."""
    if not len(array):
        return np.zeros(extra, dtype)
    start = (offset := array.offset) and offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, len(array) + extra, start)


def validity(array: pa.Array) -> Mask | None:
    """Which values are not NULL, or None if that is all of them."""
    if not array.null_count:
        return None
    return _bits(array, 0) if array.null_count < len(array) else np.zeros(len(array), np.bool_)


def truth(array: pa.Array) -> Mask:
    """Where a boolean column is true, rather than false or NULL."""
    valid = validity(array)
    return _bits(array, 1) if valid is None else _bits(array, 1) & valid


def column(data: NDArray[Any], type_: pa.DataType = INTEGER, valid: Mask | None = None) -> pa.Array:
    """The inverse of `values` and `validity`. It shares `data`, which must not change later."""
    packed = _pack(data) if type_ == BOOLEAN else pa.py_buffer(np.ascontiguousarray(data))
    return pa.Array.from_buffers(type_, len(data), [bitmap(valid), packed])


def bitmap(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else _pack(valid)


def _pack(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def _bits(array: pa.Array, which: int) -> Mask:
    if not len(array):
        return np.zeros(0, np.bool_)
    byte, bit = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[which], np.uint8, offset=byte)
    return np.unpackbits(packed, count=bit + len(array), bitorder="little")[bit:].view(np.bool_)
