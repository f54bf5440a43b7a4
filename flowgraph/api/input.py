"""Pushing rows into a flow."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from flowgraph.api.table import Table
from flowgraph.connectors.tables import arrow_chunk
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk, Rejection, chunk_of
from flowgraph.core.errors import FlowStateError, LateRowError, SchemaError
from flowgraph.core.rows import RowReader
from flowgraph.core.types import INTEGER, TEXT, TIMESTAMP
from flowgraph.plan.catalog import Declaration
from flowgraph.runtime.engine import Engine
from flowgraph.runtime.mailbox import Chute
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.run import Run
from flowgraph.spatial.coordinates import is_on_earth

Row = TypeVar("Row")
_ROWS_AT_ONCE = 4096
_FEW_ROWS = 32
"""It costs less to send so many one by one than to make a batch of them."""


@dataclass(frozen=True)
class Receipt:
    """How many rows `send_many` took and left. The reasons are in `flow.rejected`."""

    accepted: int
    rejected: int

    def __iter__(self) -> Iterator[int]:
        return iter((self.accepted, self.rejected))


class Input(Table, Generic[Row]):
    def __init__(self, declaration: Declaration, run: Run) -> None:
        self.name, self._run = declaration.name, run
        self._chute: Chute | None = None
        self._pacer, self._yield_at = Pacer(), 0.0
        self._declare(declaration)

    def _declare(self, declaration: Declaration) -> None:
        self._scan, self._origin = declaration.scan, declaration.scan.origin
        self._reader = RowReader(declaration.schema, self._origin.timezone)
        if self._scan.gained:
            self._reader = self._reader.wider(self._scan.gained)

    def _pack(self, checked: list[Any]) -> Batch:
        return self._reader.to_batch(checked)

    def __repr__(self) -> str:
        return f"<input {self.name} ({', '.join(self.schema.names)})>"

    @property
    def schema(self) -> pa.Schema:
        return self._scan.schema

    async def send(self, row: Row | Mapping[str, Any]) -> None:
        """Waits while the graph is full. Raises SchemaError or LateRowError for a bad row."""
        chute = self._chute
        if chute is None or chute.closed or chute.mailbox.full or perf_counter() > self._yield_at:
            chute = await self._room()
        try:
            checked = self._reader.check(row)
            if self._judge(checked):
                chute.add_row(checked)
            else:
                chute.add_batch(self._admit_one(chute, self._reader.to_batch([checked])))
        except (SchemaError, LateRowError) as error:
            self._reject(chute, row, error)
            raise type(error)(f"{self.name}: {error}") from None
        chute.feed.stats.accepted += 1

    async def send_many(self, rows: Iterable[Row | Mapping[str, Any]] | Any) -> Receipt:
        """Take the good rows of an iterable, a DataFrame or anything that Arrow can read."""
        chute, accepted, rejected = await self._room(), 0, 0
        if type(rows) is list and len(rows) <= _FEW_ROWS:
            accepted, rejected = self._send_each(chute, rows)
            if not (rows := rows[accepted + rejected :]):
                return Receipt(accepted, rejected)
        feed = chute.feed
        for chunk in self._chunks(rows, feed.stats.read):
            chute = await self._room()
            sieve = feed.intake.admit(chunk.batch)
            if sieve.batch.size:
                chute.add_batch(sieve.batch)
            accepted += sieve.batch.size
            rejected += await self._engine().rejected.account_for(feed, chunk, sieve)
        return Receipt(accepted, rejected)

    async def upsert(self, row: Row | Mapping[str, Any]) -> None:
        """Add a row, in place of any that has its primary key."""
        self._key()
        await self.send(row)

    async def delete(self, *key: Any) -> None:
        """Remove the row with this primary key, if there is one. A row can stand for its key."""
        places, columns = self._key(), self._reader.columns
        reader = RowReader(pa.schema([self._reader.schema.field(each) for each in places]))
        whole = len(key) == 1 and (
            isinstance(key[0], Mapping | tuple)
            or all(hasattr(key[0], columns[each].attribute) for each in places)
        )
        try:
            values = reader.to_batch([reader.check(key[0] if whole else key)]).columns()
        except SchemaError as error:
            raise SchemaError(f"{self.name}: {error}") from None
        given = dict(zip(places, values, strict=True))
        row = [given.get(at, pa.nulls(1, each.type)) for at, each in enumerate(self._reader.schema)]
        chute = await self._room()
        chute.add_batch(self._admit_one(chute, Batch.of(row, np.array([-1]))))

    async def advance(self, time: datetime | int | float | str) -> None:
        """Move the input's clock on, as a row of that time would, so that windows can close."""
        chute = await self._room()
        intake = chute.feed.intake
        if intake.event_time is None:
            raise FlowStateError(f"{self.name} has no event time. Name its column with time=.")
        type_ = TIMESTAMP if isinstance(time, datetime) else None
        zoneless = isinstance(time, datetime) and time.tzinfo is None
        try:
            given = pa.array([str(time)], TEXT) if zoneless else pa.array([time], type_)
        except (pa.ArrowException, OverflowError):
            given = pa.nulls(1, TIMESTAMP)
        if not (moment := intake.event_time.of_column(given)[0]).is_valid:
            raise SchemaError(f"{self.name}: {time!r:.80} is not a time. Give a datetime.")
        intake.advance(moment.value)
        chute.post_time()

    async def close(self) -> None:
        """End the input. Its open windows close."""
        await self._run.started()
        if not self._run.is_over:
            self._engine().refuse_other_loops()
            (await self._attach()).close()
            await asyncio.sleep(0)
        self._run.raise_news()

    def _key(self) -> tuple[int, ...]:
        if not self._origin.primary_key:
            raise FlowStateError(f'{self.name} has no primary key. Declare one: primary_key="id".')
        return self._origin.primary_key

    def _engine(self) -> Engine:
        return self._run.running(f"send to {self.name}")

    def _look_again(self) -> None:
        """The flow is being changed, and with it perhaps what a row must be."""
        self._chute = None

    async def _attach(self) -> Chute:
        await self._run.started()
        await self._engine().changed()
        engine = self._engine()
        if self._origin not in engine.chutes:
            raise FlowStateError(
                f"{self.name} is not an input of the running flow: it has been dropped, a source "
                "has its name, or a sink has only just added it."
            )
        chute = engine.chutes[self._origin]
        self._judge = self._quick_judge(chute)
        self._chute = None if engine.is_changing else chute
        return chute

    async def _room(self) -> Chute:
        """Nothing is taken before this returns, so a cancelled send has sent nothing."""
        chute = self._chute or await self._attach()
        if perf_counter() > self._yield_at:
            self._engine().refuse_other_loops()
            await self._pacer.take_turn()
            self._yield_at = self._pacer.until
        if chute.mailbox.full and not self._engine().may_await_caller:
            await self._engine().until(lambda: chute.closed or not chute.mailbox.full)
        engine = self._engine()
        if chute.closed or (engine.stopping and not engine.may_await_caller):
            self._yield_at = 0.0  # So that the next send comes here too.
            final = " A checkpoint keeps it so: use an empty folder, or give it another name."
            raise FlowStateError(
                f"Cannot send to {self.name}: it has been closed."
                + final * bool(engine.conductor.checkpoints and chute.feed.ended)
            )
        return chute

    def _quick_judge(self, chute: Chute) -> Callable[[Any], bool]:
        """A function that admits a row without making a batch of it, or else returns False."""
        origin, intake = self._origin, chute.feed.intake
        getters = [self._reader.getter(name) for name in origin.columns.names]
        required = [getters[each] for each in origin.primary_key]
        required += [getters[spec.key] for spec in intake.tracked]
        places = [[getters[each] for each in spec.position] for spec in intake.tracked]
        keys, event_time = origin.in_order_per, intake.event_time
        plain_key = [origin.columns.types[each] for each in keys] in ([], [INTEGER], [TEXT])
        is_fenced = len(intake.checks) > len(intake.tracked)
        if is_fenced or not plain_key or any(spec.crs for spec in intake.tracked):
            return lambda row: False
        time_of, key_of = getters[origin.time or 0], getters[keys[0] if keys else 0]

        def judge(row: Any) -> bool:
            for value in required:
                if value(row) is None:
                    return False
            for lon, lat in places:
                x, y = lon(row), lat(row)
                if type(x) is not float or type(y) is not float or not is_on_earth(x, y):
                    return False
            if event_time is None:
                return True
            key = key_of(row) if keys else 0
            if (time := event_time.of_value(time_of(row))) is None or type(key) not in (int, str):
                return False
            intake.admit_one(time, key)
            return True

        return judge

    def _send_each(self, chute: Chute, rows: list[Any]) -> tuple[int, int]:
        """How many were accepted and rejected, up to the first that only a batch can judge."""
        accepted = rejected = 0
        for row in rows:
            try:
                if not self._judge(checked := self._reader.check(row)):
                    break
            except (SchemaError, LateRowError) as error:
                self._reject(chute, row, error)
                rejected += 1
            else:
                chute.add_row(checked)
                chute.feed.stats.accepted += 1
                accepted += 1
        return accepted, rejected

    def _reject(self, chute: Chute, row: Any, error: Exception) -> None:
        rejection = Rejection(f"row {chute.feed.stats.read + 1}", str(error), row)
        self._engine().rejected.add_rows(chute.feed, [rejection])

    def _admit_one(self, chute: Chute, batch: Batch) -> Batch:
        sieve = chute.feed.intake.admit(batch)
        for _, error in sieve.refusals():
            raise error
        return sieve.batch

    def _chunks(self, rows: Any, read: int) -> Iterator[Chunk]:
        """Rows are numbered on from the `read` that came before."""
        if hasattr(rows, "__arrow_c_stream__"):
            is_batch = isinstance(rows, pa.RecordBatch)  # A stream of one would be slower.
            try:
                reader = [rows] if is_batch else pa.RecordBatchReader.from_stream(rows)
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise SchemaError(
                    f"{self.name}: Arrow cannot read this {type(rows).__name__} as a table "
                    f"({'; '.join(map(str, error.args))}). Give each column one type, or send its "
                    "rows as dicts."
                ) from None
            for whole in reader:
                for start in range(0, whole.num_rows, BATCH_ROWS):
                    data = whole.slice(start, BATCH_ROWS) if whole.num_rows > BATCH_ROWS else whole
                    yield arrow_chunk(data, self._reader.conform(data), "", read + start)
                read += whole.num_rows
            return
        if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
            raise SchemaError(
                f"{self.name}: send_many takes rows or a table, not a {type(rows).__name__}. "
                "For one row, use send."
            )
        remaining = iter(rows)
        while True:
            some = islice(remaining, _ROWS_AT_ONCE)
            if isinstance(rows, list | tuple):
                checked, bad = self._reader.check_many(piece := list(some))
            else:
                piece, checked, bad = self._check_on_arrival(some)
            if not piece:
                return
            yield chunk_of(self._reader.to_batch(checked), bad, partial(_locate, piece, read))
            read += len(piece)

    def _check_on_arrival(self, rows: Iterable[Any]) -> tuple[list[Any], list[Any], dict[int, str]]:
        """A generator may fill the same object again."""
        piece, checked, bad = [], [], {}
        for place, row in enumerate(rows):
            piece.append(row.copy() if type(row) is dict else row)
            try:
                checked.append(self._reader.check(row))
            except SchemaError as error:
                bad[place] = str(error)
        return piece, checked, bad


def _locate(rows: list[Any], read: int, row: int) -> tuple[str, Any]:
    return f"row {read + row + 1}", rows[row]
