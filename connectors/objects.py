"""Python objects as sources and sinks: tables, iterables of rows and async functions."""

import asyncio
import inspect
import sys
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from msgspec import Struct

from flowgraph.connectors.formats.coerce import coerce
from flowgraph.connectors.formats.survey import Speller
from flowgraph.connectors.formats.values import ValueSurvey
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns, cancel
from flowgraph.connectors.resuming import Census, Counted
from flowgraph.connectors.tables import ArrowSource
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk, Sink, Source, chunk_of
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.parse import CAST_ERRORS, Spelling
from flowgraph.core.rows import RowReader, RowWriter

SAMPLE_ROWS = 1000
MOST_WAITING = 8192
"""How far an iterable is read ahead of the flow."""
_VALUES_A_TURN = 32_768


def object_source(origin: Any, spec: Any, options: Options) -> Source:
    timezone = options.text("timezone")
    if "pandas" in sys.modules and isinstance(origin, sys.modules["pandas"].DataFrame):
        origin = _from_pandas(origin, options)
    if isinstance(origin, pa.RecordBatch | Mapping):
        try:
            origin = pa.table(origin)
        except (*CAST_ERRORS, TypeError) as error:
            raise options.error(f"it is not a dict of columns ({error}).") from None
    if hasattr(origin, "__arrow_c_stream__"):
        return ArrowSource(origin, spec, timezone, options.where)
    if isinstance(origin, AsyncIterable):
        if spec is None:
            raise options.error("an async iterable needs a schema, such as the class of its rows.")
        finite = bool(options.flag("finite"))
        return AsyncRows(origin, RowReader(spec, timezone), options.where, finite=finite)
    if not isinstance(origin, Iterable) or isinstance(origin, bytes):
        hint = "Call the function, and pass its result. " if callable(origin) else ""
        raise options.error(
            f"this is not a source. {hint}A source is a path, a URL, an Arrow table, a DataFrame, "
            "or an iterable or async iterable of rows."
        )
    sample = origin
    if spec is None and not isinstance(origin, Sequence):
        sample = [*map(copy, islice(rest := iter(origin), SAMPLE_ROWS))]
        origin = chain(sample, rest)
    reader = _reader_for(sample, options) if spec is None else RowReader(spec, timezone)
    return (Listed if isinstance(origin, list | tuple) else Rows)(origin, reader, options.where)


def object_sink(target: Any, options: Options) -> Sink:
    if not callable(target):
        raise options.error("this is not a sink. Give a path, a URL or an async function.")
    return FunctionSink(target)


def _from_pandas(frame: Any, options: Options) -> pa.Table:
    try:
        named = any(name is not None for name in frame.index.names)
        return pa.Table.from_pandas(frame, preserve_index=named, nthreads=1)
    except (*CAST_ERRORS, ValueError) as error:
        problem = "; ".join(map(str, error.args))
        raise options.error(f"{problem}. Give each column one name and one type.") from None


def _reader_for(rows: Any, options: Options) -> RowReader:
    speller = Speller(options, decimals=False)
    if rows and not isinstance(rows[0], Mapping):
        try:
            return RowReader(type(rows[0]), speller.timezone)
        except PlanError as error:
            raise options.error(f"its rows do not declare their columns: {error}") from None
    survey = ValueSurvey(speller.strays)
    for start in range(0, len(rows), SAMPLE_ROWS):
        survey.add([row for row in rows[start : start + SAMPLE_ROWS] if isinstance(row, Mapping)])
    if not (types := survey.types()):
        raise options.error("it has no rows to learn the columns from. Give a schema.")
    return _LearnedReader(types, speller.settle(options.where, survey.tallies(), ()))


class _LearnedReader(RowReader):
    """For dicts that declare nothing, and so are read as loosely as JSON is."""

    def __init__(self, types: Mapping[str, pa.DataType], spelling: Spelling) -> None:
        super().__init__(types, spelling.timezone, learned=True)
        self._spelling = spelling

    def _check_slowly(self, row: Any) -> Struct:
        coerce([row := dict(self._as_mapping(row))], self.schema, self._spelling)
        return super()._check_slowly(row)


def _chunk(reader: RowReader, rows: list[Any], start: int) -> Chunk:
    """`rows` holds each row with its checked copy, or else with the reason for having none."""
    bad = {place: made for place, (_, made) in enumerate(rows) if type(made) is str}
    batch = reader.to_batch([made for _, made in rows if type(made) is not str])
    return chunk_of(batch, bad, partial(_locate, [row for row, _ in rows], start))


def _locate(rows: Sequence[Any], start: int, row: int) -> tuple[str, Any]:
    return f"row {start + row + 1}", rows[row]


def _checked(reader: RowReader, row: Any) -> tuple[Any, Any]:
    """Done as each row arrives, since a generator may fill the same object again."""
    try:
        return row, reader.check(row)
    except ValueError as error:
        return copy(row) if isinstance(row, dict) else row, str(error)


class Rows(Counted):
    """A plain iterable. It runs on the loop, as it may be tied to that thread."""

    def __init__(self, rows: Iterable[Any], reader: RowReader, where: str) -> None:
        super().__init__(where)
        self._rows, self._reader, self.schema = rows, reader, reader.schema

    async def _pass_over(self, count: int, census: Census) -> None:
        turns, self._rows = Turns(), iter(self._rows)
        for row in islice(self._rows, count):
            census.add_one(row)
            if turns.over:
                await turns.share()

    async def _read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        turns, start, rows, census = Turns(), self._start, [], self._census
        for row in self._rows:
            if census:
                census.add_one(row)
            rows.append(_checked(self._reader, row))
            if len(rows) >= MOST_WAITING or turns.over:
                yield _chunk(self._reader, rows, start)
                await asyncio.sleep(0)
                turns, start, rows = Turns(), start + len(rows), []
        if rows:
            yield _chunk(self._reader, rows, start)


class Listed(Counted):
    """Rows that all exist already, and so can be checked many at a time."""

    def __init__(self, rows: Any, reader: RowReader, where: str) -> None:
        super().__init__(where)
        self._rows, self._reader, self.schema = rows, reader, reader.schema
        self._length = len(rows)
        """When it was last read."""

    def again(self) -> Source | None:
        if len(self._rows) != self._length:
            problem = "it has changed since the flow read it. Add it as a new source."
            raise ConnectorError(f"{self._where} cannot be read again: {problem}")
        return Listed(self._rows, self._reader, self._where)

    def _survey(self) -> Census | None:
        census = Census()
        census.add(len(self._rows), partial(map, self._rows.__getitem__))
        return census

    async def _read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        size, self._length = max(1, _VALUES_A_TURN // len(self.schema)), len(self._rows)
        for start in range(self._start, self._length, size):
            rows = self._rows[start : start + size]
            checked, bad = self._reader.check_many(rows)
            batch, progress = self._reader.to_batch(checked), (start + len(rows)) / len(self._rows)
            yield chunk_of(batch, bad, partial(_locate, rows, start), progress=progress)
            await asyncio.sleep(0)


class AsyncRows(Counted):
    """An async iterable. A task reads ahead, so that a chunk is whatever has come meanwhile."""

    def __init__(
        self, rows: AsyncIterable[Any], reader: RowReader, where: str, *, finite: bool
    ) -> None:
        super().__init__(where)
        self.seekable = finite
        self._rows, self._reader, self.schema, self.finite = rows, reader, reader.schema, finite
        self._puller: asyncio.Task[None] | None = None

    def stop(self) -> None:
        if self._puller:
            self._puller.cancel()

    async def _pass_over(self, count: int, census: Census) -> None:
        turns, self._rows = Turns(), (rows := aiter(self._rows))
        with suppress(StopAsyncIteration):
            while census.count < count:
                census.add_one(await anext(rows))
                await turns.share()

    async def _read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        waiting: list[Any] = []
        news, room, census = asyncio.Event(), asyncio.Event(), self._census

        async def pull() -> None:
            turns, rows = Turns(), aiter(self._rows)
            try:
                async for row in rows:
                    if census:
                        census.add_one(row)
                    waiting.append(_checked(self._reader, row))
                    news.set()
                    if len(waiting) >= MOST_WAITING:
                        room.clear()
                        await room.wait()
                    elif turns.over:
                        await turns.share()
            finally:
                if inspect.isasyncgen(rows):
                    await rows.aclose()

        self._puller, start = (puller := asyncio.create_task(pull())), self._start
        puller.add_done_callback(lambda _: news.set())
        try:
            while waiting or not puller.done():
                if not waiting:
                    news.clear()
                    await news.wait()
                    continue
                rows, waiting = waiting, []
                room.set()
                yield _chunk(self._reader, rows, start)
                start += len(rows)
            if not puller.cancelled():
                puller.result()
        finally:
            await cancel(puller)


class FunctionSink(Sink):
    """Calls a function with each row, and waits for it."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    async def open(self, schema: pa.Schema) -> None:
        self._writer = RowWriter(schema)

    async def write(self, batch: Batch) -> None:
        turns = Turns()
        for piece in batch.compact().pieces(1024):
            for row in self._writer.structs(piece):
                if inspect.isawaitable(result := self._function(row)):
                    await result
                if turns.over:
                    await turns.share()
