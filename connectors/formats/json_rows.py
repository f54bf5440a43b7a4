"""Lines of JSON as rows: many at once where they are as expected, and else one by one."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any

import msgspec

from flowgraph.connectors.formats.lines import NOT_UTF8, Lines, is_utf8
from flowgraph.core.conform import fold
from flowgraph.core.declared import Declared, Kind, struct_of
from flowgraph.core.types import NULL

DEEPEST = 100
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


def strict_decoder(columns: Sequence[Declared], keys: Sequence[str] = ()) -> Decode:
    """Decodes rows that spell their keys like this, and need no conversion."""
    spelled = {fold(key): key for key in keys}
    known = [replace(each, name=spelled.pop(fold(each.name), each.name)) for each in columns]
    attributes = {fold(each.attribute) for each in columns}
    longest = max((each.attribute for each in columns), key=len)
    ignored = [
        Declared(key, f"ignored_{longest}{place}", Kind(NULL, _SHALLOW, nullable=True))
        for place, key in enumerate(spelled.values())
        if fold(key) not in attributes
    ]
    decoder = msgspec.json.Decoder(struct_of([*known, *ignored]))

    def decode(lines: Lines, span: range) -> list[Any] | None:
        try:
            rows = decoder.decode_lines(lines.view(span))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        return rows if len(rows) == len(span) else None

    return decode


def objects_in(lines: Lines, span: range) -> tuple[dict[int, dict[str, Any]], dict[int, str]]:
    """By line: the objects, and what is wrong with the other lines that are not blank."""
    objects, bad = {}, {}
    for line, raw in enumerate(lines.raw(span.start, len(span)).split(b"\n"), span.start):
        if raw := raw.removeprefix(b"\xef\xbb\xbf").strip():
            try:
                objects[line] = _object(raw)
            except ValueError as error:
                bad[line] = str(error)
    return objects, bad


def _object(raw: bytes) -> dict[str, Any]:
    try:
        value = _loads(raw)
        deep = len(raw) > 2 * DEEPEST and raw.count(b"{") + raw.count(b"[") > DEEPEST
        if deep and _is_too_deep(value):
            raise RecursionError
    except RecursionError:
        raise ValueError(f"it is nested more than {DEEPEST} deep.") from None
    except (ValueError, msgspec.DecodeError) as error:
        problem = f"it is not valid JSON ({error}). Each line must be one whole object."
        raise ValueError(problem if is_utf8(raw) else NOT_UTF8) from None
    if not isinstance(value, dict):
        raise ValueError('it is not a JSON object. Each row must look like {"column": value}.')
    return value


def _loads(raw: bytes) -> Any:
    if b"NaN" in raw or b"Infinity" in raw:  # Not JSON, but Python writes it and DuckDB reads it.
        return json.loads(raw.decode())
    return msgspec.json.decode(raw)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in chain.from_iterable(inner) if isinstance(each, dict | list)]
    return bool(level)
