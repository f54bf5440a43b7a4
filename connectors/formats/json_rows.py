"""Lines of JSON as rows: many at once where they are as expected, and else one by one."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from flowgraph.connectors.formats.lines import NOT_UTF8, Lines, is_utf8
from flowgraph.core.batch import Batch
from flowgraph.core.conform import fold
from flowgraph.core.declared import Declared, Kind, struct_of
from flowgraph.core.rows import RowWriter
from flowgraph.core.types import NULL

DEEPEST = 100
TOO_DEEP = f"it is nested more than {DEEPEST} deep."
MISFITS = (msgspec.DecodeError, UnicodeError, RecursionError)
JSON = msgspec.json.Encoder(decimal_format="number")
_SLICE_BYTES, _SLICE_LINES = 256 << 10, 2048
_PIECE_BYTES, _PIECE_LINES = 32 << 10, 256

_SCALAR: Any = str | int | float | bool | None
_SHALLOW = reduce(lambda of, _: _SCALAR | list[of] | dict[str, of], range(4), _SCALAR)  # type: ignore[valid-type]

Decode = Callable[[Lines, range], list[Any] | None]
"""A row for each of these lines, or None if any line needs a closer look."""


def slices(lines: Lines, span: range) -> Iterator[range]:
    """Runs of lines that take about a millisecond to decode at once."""
    return _cut(lines, span, _SLICE_BYTES, _SLICE_LINES)


def pieces(lines: Lines, span: range) -> Iterator[range]:
    """Runs of lines that take about a millisecond to decode one by one."""
    return _cut(lines, span, _PIECE_BYTES, _PIECE_LINES)


def _cut(lines: Lines, span: range, size: int, count: int) -> Iterator[range]:
    start = span.start
    while start < span.stop:
        stop = min(lines.starts.searchsorted(lines.starts[start] + size), start + count, span.stop)
        yield range(start, stop)
        start = int(stop)


def row_maker(schema: pa.Schema) -> Callable[[Batch], list[Any]]:
    """Makes rows that msgspec encodes under the names of the columns."""
    writer = RowWriter(schema)
    named_alike = list(writer.type.__struct_encode_fields__) == schema.names
    return writer.structs if named_alike else writer.dicts


def strict_type(columns: Sequence[Declared], keys: Sequence[str] = ()) -> type[msgspec.Struct]:
    """The type of rows that spell their keys like this, and need no conversion."""
    spelled = {fold(key): key for key in keys}
    known = [replace(each, name=spelled.pop(fold(each.name), each.name)) for each in columns]
    attributes = {fold(each.attribute) for each in columns}
    longest = max((each.attribute for each in columns), key=len)
    ignored = [
        Declared(key, f"ignored_{longest}{place}", Kind(NULL, _SHALLOW, nullable=True))
        for place, key in enumerate(spelled.values())
        if fold(key) not in attributes
    ]
    return struct_of([*known, *ignored])


def strict_decoder(columns: Sequence[Declared], keys: Sequence[str] = ()) -> Decode:
    decoder = msgspec.json.Decoder(strict_type(columns, keys))

    def decode(lines: Lines, span: range) -> list[Any] | None:
        try:
            rows = decoder.decode_lines(lines.view(span))
        except MISFITS:
            return None
        return rows if len(rows) == len(span) else None

    return decode


def objects_in(lines: Lines, span: range) -> tuple[dict[int, dict[str, Any]], dict[int, str]]:
    """By line: the objects, and what is wrong with the other lines that are not blank."""
    objects, bad = {}, {}
    for line, raw in enumerate(lines.raw(span.start, len(span)).split(b"\n"), span.start):
        if raw := raw.removeprefix(BOM_UTF8).strip():
            try:
                objects[line] = object_in(raw)
            except ValueError as error:
                bad[line] = str(error)
    return objects, bad


def object_in(raw: bytes) -> dict[str, Any]:
    """The object, or a ValueError that says why there is none."""
    try:
        value = _loads(raw.removeprefix(BOM_UTF8))
        deep = len(raw) > 2 * DEEPEST and raw.count(b"{") + raw.count(b"[") > DEEPEST
        if deep and is_too_deep(value):
            raise RecursionError
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (ValueError, msgspec.DecodeError) as error:
        problem = f"it is not valid JSON ({error}). Each row must be one whole object."
        raise ValueError(problem if is_utf8(raw) else NOT_UTF8) from None
    if not isinstance(value, dict):
        raise ValueError('it is not a JSON object. Each row must look like {"column": value}.')
    return value


def _loads(raw: bytes) -> Any:
    if b"NaN" in raw or b"Infinity" in raw:  # Not JSON, but Python writes it and DuckDB reads it.
        return json.loads(raw.decode())
    return msgspec.json.decode(raw)


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in chain.from_iterable(inner) if isinstance(each, dict | list)]
        if not level:
            return False
    return True
