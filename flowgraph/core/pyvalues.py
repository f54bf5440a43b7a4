"""Between one Arrow column and its Python values."""

import operator
import struct
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from flowgraph.core import arrays
from flowgraph.core.declared import Declared
from flowgraph.core.types import BOOLEAN, DATE, FLOAT, INTEGER, INTERVAL, TIMESTAMP

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def column_builder(column: Declared) -> Callable[[Sequence[Struct]], pa.Array]:
    """A function from checked rows to this column."""
    # A comprehension that names its attribute is over twice as fast as `attrgetter`.
    values = eval(f"lambda rows: [row.{column.attribute} for row in rows]")
    type_ = column.kind.arrow
    if type_ not in _PACKERS:
        return lambda rows: pa.array(values(rows), type_)

    def build(rows: Sequence[Struct]) -> pa.Array:
        try:
            return _PACKERS[type_](given := values(rows))
        except (struct.error, TypeError):  # It holds None, or times with no zone.
            return pa.array(given, type_)

    return build


def _numbers(code: str, type_: pa.DataType, values: list[Any]) -> pa.Array:
    packed = pa.py_buffer(struct.Struct(f"{len(values)}{code}").pack(*values))
    return pa.Array.from_buffers(type_, len(values), [None, packed])


_PACKERS: dict[pa.DataType, Callable[[list[Any]], pa.Array]] = {
    INTEGER: partial(_numbers, "n", INTEGER),
    FLOAT: partial(_numbers, "d", FLOAT),
    BOOLEAN: lambda values: arrays.column(np.frombuffer(bytearray(values), np.bool_), BOOLEAN),
    TIMESTAMP: lambda values: pa.array([v - _EPOCH for v in values], INTERVAL).view(TIMESTAMP),
}
"""Faster than `pa.array`, for the usual values."""


def python_values(type_: pa.DataType) -> Callable[[pa.Array], list[Any]]:
    """A function from a column of this type to its Python values. Arrow's is slow for times."""
    if type_ == TIMESTAMP:
        return partial(_times, _EPOCH, _MICROSECOND, INTEGER)
    if type_ == INTERVAL:
        return partial(_times, timedelta(), _MICROSECOND, INTEGER)
    if type_ == DATE:
        return partial(_times, date(1970, 1, 1), timedelta(days=1), pa.int32())
    if "timestamp" in str(type_):
        return _lists if pa.types.is_list(type_) else _dicts
    return operator.methodcaller("to_pylist")


def _times(zero: Any, unit: timedelta, stored: pa.DataType, array: pa.Array) -> list[Any]:
    if len(array) < 16 or array.null_count:
        counts = array.view(stored).to_pylist()
        return [None if count is None else zero + count * unit for count in counts]
    lengths = arrays.values(array).astype("m8[us]" if stored == INTEGER else "m8[D]")
    return list(map(zero.__add__, lengths.tolist()))


def _lists(array: pa.Array) -> list[Any]:
    items = iter(python_values(array.type.value_type)(array.flatten()))
    lengths = array.value_lengths().to_pylist()
    return [None if n is None else [next(items) for _ in range(n)] for n in lengths]


def _dicts(array: pa.Array) -> list[Any]:
    names = [each.name for each in array.type]
    columns = (python_values(each.type)(each) for each in array.flatten())
    rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    valid = array.is_valid().to_pylist()
    return [row if present else None for row, present in zip(rows, valid, strict=True)]
