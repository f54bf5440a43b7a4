"""JSON Lines. msgspec decodes well-formed slices at once; any other slice goes line by line."""

import json
import re
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa

from flowgraph.connectors.formats import Decoder, Encoder, Format, Part
from flowgraph.connectors.formats.coerce import coerce
from flowgraph.connectors.formats.json_arrays import one_value_a_line
from flowgraph.connectors.formats.lines import (
    NOT_UTF8,
    Lines,
    as_utf8,
    count_of,
    encoding_option,
    is_utf8,
    split_lines,
)
from flowgraph.connectors.formats.survey import Speller
from flowgraph.connectors.formats.values import ValueSurvey
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns, ahead
from flowgraph.connectors.tables import require_columns
from flowgraph.core.batch import Batch
from flowgraph.core.conform import fold
from flowgraph.core.connector import Chunk, Rejection
from flowgraph.core.declared import Declared, Kind, struct_of
from flowgraph.core.errors import PlanError
from flowgraph.core.rows import RowReader, RowWriter
from flowgraph.core.types import NULL

BLOCK = 4 << 20
SLICE = 64 << 10
CHUNK_ROWS = 32_768
DEEPEST = 100
MOST_COLUMNS = 10_000

_UNFIT = (msgspec.DecodeError, UnicodeError, RecursionError)


class JsonDecoder(Decoder):
    def __init__(self, spec: Any, options: Options) -> None:
        self._spec, self._where = spec, options.where
        self._speller = Speller(options, decimals=False)
        self._encoding = encoding_option(options)

    def inspect(self, parts: Sequence[Part]) -> pa.Schema:
        survey, timezone = ValueSurvey(self._speller.strays), self._speller.timezone
        blocks = (lines for part in parts for lines in self._lines(part, sample=True))
        if self._spec is None:
            _survey_all(survey, blocks, self._where)
            self.notes = survey.notes()
            self._reader = RowReader(survey.types(), timezone)
            tallies = survey.tallies()
        else:
            self._reader, tallies = RowReader(self._spec, timezone), {}
            times = {fold(f.name) for f in self._reader.schema if pa.types.is_temporal(f.type)}
            for _, data in (each for lines in blocks for each in _slices(lines)):
                survey.add(_objects(data)[0])
                tallies = {name: t for name, t in survey.tallies().items() if fold(name) in times}
                if survey.columns and self._speller.is_settled(tallies):
                    break
            if survey.columns:
                _require_any(self._reader, list(survey.types()), self._where)
        self._spelling = self._speller.settle(self._where, tallies, ())
        self._decode = _strict_decoder(self._reader.columns, list(survey.types()))
        return self._reader.schema

    async def read(self, part: Part, time: str | None) -> AsyncGenerator[Chunk, None]:
        turns = Turns()
        async with aclosing(ahead(self._lines(part))) as blocks:
            async for lines in blocks:
                rows: list[Any] = []
                places: list[Sequence[int]] = []
                rejected = list(lines.rejected)
                for span, data in _slices(lines):
                    if len(rows) >= CHUNK_ROWS:
                        yield self._chunk(lines, rows, places, rejected)
                        rows, places, rejected = [], [], []
                    if (decoded := _all_of(self._decode, data, len(span))) is not None:
                        rows += decoded
                        places.append(span)
                    else:
                        for piece in _pieces(span):
                            places.append(self._decode_slowly(lines, piece, rows, rejected))
                            await turns.share()
                    await turns.share()
                if rows or rejected:
                    yield self._chunk(lines, rows, places, rejected)

    def _lines(self, part: Part, *, sample: bool = False) -> Generator[Lines, None, None]:
        head = next(as_utf8(part.blocks(4096, sample=True), self._encoding), (b"", 0))[0].lstrip()
        array = bool(re.match(rb"\[\s*({|\]\s*$)", head))
        if array or re.match(rb'{\s*\n\s*"', head):
            blocks = as_utf8(part.blocks(BLOCK // 4, sample=sample), self._encoding)
            return one_value_a_line(part.name, blocks, array=array)
        return split_lines(part.name, as_utf8(part.blocks(BLOCK, sample=sample), self._encoding))

    def _decode_slowly(
        self, lines: Lines, span: range, rows: list[Any], rejected: list[Rejection]
    ) -> list[int]:
        objects, places, bad = _objects(lines.raw(span.start, len(span)))
        coerce(objects, self._reader.schema, self._spelling)
        checked, unfit = self._reader.check_many(objects)
        bad |= {places[index]: reason for index, reason in unfit.items()}
        rows += checked
        rejected += [lines.reject(span[line], bad[line]) for line in sorted(bad)]
        return [span[line] for line in places if line not in bad]

    def _chunk(
        self, lines: Lines, rows: list[Any], places: list[Sequence[int]], rejected: list[Rejection]
    ) -> Chunk:
        flat: list[int] = []

        def locate(row: int) -> tuple[str, Any]:
            if not flat:
                flat.extend(chain.from_iterable(places))
            return lines.locate(flat[row])

        return Chunk(self._reader.to_batch(rows), locate, rejected, progress=lines.progress)


def _require_any(reader: RowReader, keys: list[str], where: str) -> None:
    """A sample cannot show that a key never comes, but one with none of the columns is wrong."""
    if not {fold(key) for key in keys} & {fold(name) for name in reader.schema.names}:
        require_columns(reader, keys, where)


def _slices(lines: Lines) -> Iterator[tuple[range, memoryview]]:
    """Runs of lines that take well under a millisecond to decode."""
    view, start, line = memoryview(lines.data), 0, 0
    while start < len(view):
        stop = lines.data.find(b"\n", start + SLICE) + 1 or len(view)
        count = count_of(10, view[start:stop])
        yield range(line, line + count), view[start:stop]
        start, line = stop, line + count


def _pieces(span: range) -> Iterator[range]:
    return (span[start : start + 512] for start in range(0, len(span), 512))


def _strict_decoder(columns: Sequence[Declared], keys: Sequence[str]) -> Any:
    """Decodes rows that spell their keys like this, and need no conversion. It refuses others."""
    spelled = {fold(key): key for key in keys}
    known = [replace(each, name=spelled.pop(fold(each.name), each.name)) for each in columns]
    attributes = {fold(each.attribute) for each in columns}
    ignored = [
        Declared(key, f"_ignored{place}", Kind(NULL, Any, nullable=True))
        for place, key in enumerate(spelled.values())
        if fold(key) not in attributes
    ]
    return msgspec.json.Decoder(struct_of([*known, *ignored], closed=True)).decode_lines


def _all_of(decode: Any, data: memoryview, count: int) -> list[Any] | None:
    try:
        rows: list[Any] = decode(data)
    except _UNFIT:
        return None
    return rows if len(rows) == count else None


def _objects(data: bytes | memoryview) -> tuple[list[dict[str, Any]], list[int], dict[int, str]]:
    """The objects, the line of each, and what is wrong with the other lines that are not blank."""
    objects, places, bad = [], [], {}
    for line, raw in enumerate(bytes(data).split(b"\n")):
        if raw := raw.removeprefix(b"\xef\xbb\xbf").strip():
            try:
                objects.append(_object(raw))
                places.append(line)
            except ValueError as error:
                bad[line] = str(error)
    return objects, places, bad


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


def _survey_all(survey: ValueSurvey, blocks: Iterator[Lines], where: str) -> None:
    """Look through everything for types and keys, but closely only where something may be new.

    Programs mostly write lines with the same punctuation, and a new key or type changes it. So a
    slice is passed over if it has exactly that of one which fitted. Should that ever hide a value
    that does not fit, its row is rejected when it is read.
    """
    decode, fitting, problem = None, set(), ""
    decoder_for = cache(lambda types: _strict_decoder(RowReader(dict(types)).columns, ()))
    for lines in blocks:
        for span, data in _slices(lines):
            marks = tuple(count_of(mark, data) / len(span) for mark in b'".e[')
            if marks in fitting or (decode and _all_of(decode, data, len(span)) is not None):
                survey.repeat(len(span))
                if all(each.is_integer() for each in marks):
                    fitting.add(marks)
                continue
            objects, _, bad = _objects(data)
            survey.add(objects)
            for line in list(bad)[: not problem]:
                problem = f" {lines.locate(span[line])[0]}: {bad[line]}"
            if len(survey.columns) > MOST_COLUMNS:
                raise PlanError(f"{where} has over {MOST_COLUMNS:,} keys. Declare those you need.")
            if survey.columns:
                decode = decoder_for(tuple(survey.types(unknown=NULL).items()))
    if not survey.columns:
        raise PlanError(f"{where} has no rows to learn the columns from. Declare them.{problem}")


class JsonEncoder(Encoder):
    def __init__(self, options: Options, extension: str) -> None:
        self._encode = msgspec.json.Encoder(decimal_format="number").encode_lines

    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._stream, writer = stream, RowWriter(schema)
        named_alike = list(writer.type.__struct_encode_fields__) == schema.names
        self._rows = writer.structs if named_alike else writer.dicts

    def write(self, data: pa.RecordBatch) -> None:
        for piece in Batch.from_arrow(data).pieces(max(1, 8192 // data.num_columns)):
            self._stream.write(self._encode(self._rows(piece)))  # Each write lets go of the GIL.


FORMAT = Format(JsonDecoder, JsonEncoder)
