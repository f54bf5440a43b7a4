"""JSON Lines. msgspec decodes well-formed slices at once; any other slice goes line by line."""

import logging
import re
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import aclosing
from copy import copy
from functools import cache, partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from flowgraph.connectors.formats import START, Decoder, Encoder, Format, Mark, Part
from flowgraph.connectors.formats.coerce import check_loosely
from flowgraph.connectors.formats.json_arrays import one_value_a_line
from flowgraph.connectors.formats.json_columns import ColumnDecoder
from flowgraph.connectors.formats.json_rows import (
    JSON,
    objects_in,
    pieces,
    row_maker,
    slices,
    strict_decoder,
)
from flowgraph.connectors.formats.lines import Lines, as_utf8, encoding_option, lines_of, text_of
from flowgraph.connectors.formats.survey import Speller
from flowgraph.connectors.formats.values import ValueSurvey
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns, ahead, all_ahead
from flowgraph.connectors.tables import absent_columns, require_columns
from flowgraph.core.batch import BATCH_ROWS, Batch, Deferred
from flowgraph.core.conform import fold
from flowgraph.core.connector import Chunk, Rejection
from flowgraph.core.declared import columns_of
from flowgraph.core.errors import PlanError
from flowgraph.core.rows import RowReader
from flowgraph.core.types import NULL
from flowgraph.core.workers import in_worker, worker_count

BLOCK = 3 << 20  # Larger blocks are a little faster, but hold the loop for longer.
_LEARNING_CHUNKS = 6
_LOOP_FIRST = 2  # A worker takes nearly as long for one block as the loop for two.
MOST_COLUMNS = 2_000
_log = logging.getLogger("flowgraph")

_Decoded = tuple[list[Any], Sequence[int], list[Rejection]]
"""Rows, the line of each, and the rejected lines among them."""


class JsonDecoder(Decoder):
    can_follow = can_gain_columns = True

    def __init__(self, spec: Any, options: Options) -> None:
        self._spec, self._where = spec, options.where
        self._speller = Speller(options, decimals=False)
        self._encoding = encoding_option(options)
        self._used: set[int] = set()
        self._chunks_made = 0
        self._wider: JsonDecoder | None = None

    def inspect(self, parts: Sequence[Part]) -> pa.Schema:
        survey, timezone = ValueSurvey(self._speller.strays), self._speller.timezone
        blocks = (lines for part in parts for lines in self._lines(part, sample=True))
        if self._spec is None:
            _survey_all(survey, blocks, self._where)
            self.notes = survey.notes()
            self._reader = RowReader(survey.types(), timezone, learned=True)
            tallies = survey.tallies()
        else:
            self._reader, tallies = RowReader(self._spec, timezone), {}
            times = {fold(f.name) for f in self._reader.schema if pa.types.is_temporal(f.type)}
            spans = ((each, span) for each in blocks for span in pieces(each, range(each.count)))
            for lines, span in spans:
                survey.add([*objects_in(lines, span)[0].values()])
                tallies = {name: t for name, t in survey.tallies().items() if fold(name) in times}
                if survey.columns and self._speller.is_settled(tallies):
                    break
            if survey.columns:
                _check_keys(self._reader, list(survey.types()), self._where)
        self._spelling = self._speller.settle(self._where, tallies, ())
        self._found = survey.types()
        self._keys = list(self._found)
        self._decode = strict_decoder(self._reader.columns, self._keys)
        return self._reader.schema

    def widen(self, gained: Sequence[pa.Field]) -> None:
        """A copy takes over, as a chunk may go back to the decoder that made it."""
        wider = self._wider = copy(self)
        wider._wider, wider._reader = None, self._reader.wider(gained)
        wider._decode = strict_decoder(wider._reader.columns, self._keys)

    def adopt(self, part: Part) -> bool:
        return any(data.strip(b"[{ \t\r\n") for data, _ in part.blocks(4096, sample=True))

    async def read(self, part: Part, time: str | None, mark: Mark) -> AsyncGenerator[Chunk, None]:
        """Columns are made while a slice's rows are still in the processor's cache."""
        turns = Turns()
        async with aclosing(self._blocks(part, mark)) as blocks:
            async for lines, whole in blocks:
                rejected = list(lines.rejected)
                if whole and not self._wider:
                    end = [lines.mark(lines.count)]
                    yield Chunk(
                        whole, lines.locate, rejected, progress=lines.progress, positions=end
                    )
                    continue
                for start in range(0, lines.count or bool(rejected or part.grows), BATCH_ROWS):
                    span = range(start, min(start + BATCH_ROWS, lines.count))
                    now = self._wider or self
                    wanted, made, places = now._wanted() if span else [], [], []
                    for rows, their_lines, bad in now._decoded(lines, span):
                        made.append(now._reader.to_batch(rows).select(wanted).compact())
                        places.append(their_lines)
                        rejected += bad
                        await turns.share()
                    batch = now._batch(lines, span, wanted, made)
                    locate, end = _locator(lines, places), [lines.mark(span.stop)]
                    yield Chunk(batch, locate, rejected, progress=lines.progress, positions=end)
                    rejected = []

    def _blocks(self, part: Part, mark: Mark) -> AsyncGenerator[tuple[Lines, Batch | None], None]:
        """Each with its rows, if a worker has made them while the loop decoded others."""
        if not part.is_shared_out:
            return ahead(((each, None) for each in self._lines(part, mark)), part.aside)
        decode, busy = ColumnDecoder(self._reader, self._found), 0

        async def help_with(numbered: tuple[int, Lines]) -> tuple[Lines, Batch | None]:
            nonlocal busy
            number, lines = numbered
            if number < _LOOP_FIRST or busy == worker_count() or not decode.is_useful:
                return lines, None
            busy += 1
            batch = await in_worker(decode, lines)
            busy -= 1
            return lines, batch

        return all_ahead(enumerate(self._lines(part, mark)), help_with)

    def _wanted(self) -> list[int]:
        """At first all columns, and then those that the flow has been seen to read."""
        self._chunks_made += 1
        learning = self._chunks_made <= _LEARNING_CHUNKS
        return list(range(len(self._reader.schema))) if learning else sorted(self._used)

    def _batch(self, lines: Lines, span: range, wanted: list[int], made: list[Batch]) -> Batch:
        if not made:
            return Batch.empty(self._reader.schema.types)
        ready = Batch.concat(made)

        @cache
        def again() -> Batch:
            parts = (self._reader.to_batch(rows) for rows, *_ in self._decoded(lines, span))
            return Batch.concat([each.compact() for each in parts])

        def column(index: int) -> pa.Array:
            self._used.add(index)
            return ready.column(wanted.index(index)) if index in wanted else again().column(index)

        width = len(self._reader.schema)
        return Batch([Deferred(partial(column, index)) for index in range(width)], ready.size)

    def _lines(
        self, part: Part, mark: Mark = START, *, sample: bool = False
    ) -> Generator[Lines, None, None]:
        head = next(as_utf8(part.blocks(4096, sample=True), self._encoding), (b"", 0))[0].lstrip()
        array = bool(re.match(rb"\[\s*({|\]\s*$)", head))
        if array or re.match(rb'{\s*\n\s*"', head):
            blocks = text_of(part, BLOCK, self._encoding, mark, sample=sample)
            return one_value_a_line(part.name, blocks, mark, array=array)
        return lines_of(part, BLOCK, self._encoding, mark, sample=sample)

    def _decoded(self, lines: Lines, within: range) -> Iterator[_Decoded]:
        """About a millisecond's work at a time."""
        for whole in slices(lines, within):
            if (rows := self._decode(lines, whole)) is not None:
                yield rows, whole, []
                continue
            for span in pieces(lines, whole):
                rows = self._decode(lines, span)
                yield self._decode_each(lines, span) if rows is None else (rows, span, [])

    def _decode_each(self, lines: Lines, span: range) -> _Decoded:
        objects, bad = objects_in(lines, span)
        checked, unfit = check_loosely(objects, self._reader, self._spelling)
        bad |= unfit
        rejected = [lines.reject(line, bad[line]) for line in sorted(bad)]
        return checked, [line for line in objects if line not in bad], rejected


def _locator(lines: Lines, places: list[Sequence[int]]) -> Callable[[int], tuple[str, Any]]:
    flat = cache(lambda: [*chain.from_iterable(places)])
    return lambda row: lines.locate(flat()[row])


def _check_keys(reader: RowReader, keys: list[str], where: str) -> None:
    """A sample cannot show that a key never comes, so only one with no column at all is refused."""
    absent = [each.name for each in absent_columns(reader, keys)]
    if len(absent) == len(reader.columns):
        require_columns(reader, keys, where)
    elif 2 * len(absent) > len(reader.columns):
        _log.warning(
            "%s: its first rows lack most of the declared columns: %s. They have the keys %.300s.",
            *(where, ", ".join(absent), ", ".join(keys)),
        )


def _survey_all(survey: ValueSurvey, blocks: Iterator[Lines], where: str) -> None:
    """Look through everything for types and keys, but closely only where something may be new.

    Programs mostly write lines with the same punctuation, and a new key or type changes it. So a
    slice is passed over if it has exactly that of one which fitted, and its last line fits. Should
    that ever hide a key or a value that does not, its row is rejected when it is read.
    """
    decoder_for = cache(lambda types: strict_decoder(columns_of(dict(types))))
    types: tuple[tuple[str, pa.DataType], ...] = ()
    fitting, problem = set(), ""

    def fits(lines: Lines, span: range) -> bool:
        return bool(types) and decoder_for(types)(lines, span) is not None

    for lines, whole in (
        (each, span) for each in blocks for span in slices(each, range(each.count))
    ):
        data = np.frombuffer(lines.view(whole), np.uint8)
        marks = tuple(np.count_nonzero(data == mark) / len(whole) for mark in b'".e')
        if fits(lines, whole[-1:] if marks in fitting else whole):
            survey.repeat(len(whole))
            if all(each.is_integer() for each in marks) and NULL not in dict(types).values():
                fitting.add(marks)
            continue
        for span in pieces(lines, whole):
            if fits(lines, span):
                survey.repeat(len(span))
                continue
            objects, bad = objects_in(lines, span)
            survey.add([*objects.values()])
            for line in list(bad)[: not problem]:
                problem = f" {lines.locate(line)[0]}: {bad[line]}"
            if len(survey.columns) > MOST_COLUMNS:
                raise PlanError(f"{where} has over {MOST_COLUMNS:,} keys. Declare those you need.")
            types = tuple(survey.types(unknown=NULL).items())
    if not survey.columns:
        raise PlanError(f"{where} has no rows to learn the columns from. Declare them.{problem}")


class JsonEncoder(Encoder):
    def __init__(self, options: Options, extension: str) -> None:
        self._encode = JSON.encode_lines

    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._stream, self._rows = stream, row_maker(schema)

    def write(self, data: pa.RecordBatch) -> None:
        for piece in Batch.from_arrow(data).pieces(max(1, 8192 // data.num_columns)):
            self._stream.write(self._encode(self._rows(piece)))  # Each write lets go of the GIL.


FORMAT = Format(JsonDecoder, JsonEncoder)
