"""A database's table or view as a source."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import msgspec
import pyarrow as pa

from flowgraph.connectors.databases.database import Convert, Database, converted
from flowgraph.connectors.formats.coerce import check_loosely
from flowgraph.connectors.formats.survey import Speller
from flowgraph.connectors.options import Options
from flowgraph.connectors.resuming import refusal
from flowgraph.connectors.tables import column_names, require_columns
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.conform import fold
from flowgraph.core.connector import Chunk, Position, Rejection, Source, Terms, empty_chunk
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.rows import RowReader, RowWriter
from flowgraph.core.threads import in_thread, until_stopped
from flowgraph.core.time import parse_duration


class TableSource(Source):
    """The table is read whole, in one transaction, before any row flows: so an outage repeats none.
    With `refresh` it is read again and again, and what differs flows.

    State: the table as it was last read. A table has no order to go by and may change, so a
    position holds that very reading, and the changes of it that are still to flow.
    """

    loads_first = seekable = True

    def __init__(self, database: Database, spec: Any, options: Options) -> None:
        self._db, self._options, self.link = database, options, database.link
        self._spelling = Speller(options, decimals=False).settle(options.where, {}, ())
        refresh = options.text("refresh")
        self._refresh = parse_duration(refresh, f"{options.where}: refresh") if refresh else 0
        self.finite = not self._refresh
        options.check()
        self._reader = RowReader(spec or self._learn_columns(), self._spelling.timezone)
        self.schema, self._shown = self._reader.schema, RowWriter(self._reader.schema)
        self._known_bad: list[str] = []
        self._table = self._change = Batch.empty(self.schema.types)
        self._given: int | None = None
        """How many rows of the change have flowed. None until the table has been read."""
        self._checkpointed = False

    def seek(self, positions: Mapping[str, Position]) -> None:
        if not positions:
            return
        position = positions.get("")
        if not isinstance(position, dict) or position.get("once") != self.finite:
            problem = f"{self._db.link.where} was not such a table before, with or without refresh="
            raise refusal(problem, "Declare it as it was")
        self._table, self._change = (
            self._widened(position[each], position["names"]) for each in ("table", "change")
        )
        self._given, self._known_bad = position["given"], list(position["bad"])

    async def open(self, terms: Terms) -> None:
        if self._refresh and not terms.primary_key:
            raise self._options.error("with refresh=, name the table's key with primary_key=.")
        self._checkpointed = terms.checkpointed

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        nothing = empty_chunk(self.schema)
        while True:
            is_resumed = self._given is not None
            yield self._placed(replace(nothing, rejected=await self._take_reading()))
            change = self._change
            for start in range(self._given or 0, change.size, BATCH_ROWS):
                piece = change.slice(start, min(start + BATCH_ROWS, change.size))
                self._given = start + piece.size
                yield self._placed(Chunk(piece, partial(self._locate, piece, start)))
            self._change, self._given = nothing.batch, 0
            yield self._placed(replace(nothing, progress=1))
            if self.finite:
                return
            await anyio.sleep(0 if is_resumed else self._refresh / 1e6)
            self._given = None

    async def _take_reading(self) -> list[Rejection]:
        """Unless one is in hand. Returns the rows that are rejected for the first time."""
        if self._given is not None:
            return []
        now, rejected = await self._db.persist(self._load, writing=False)
        before, known = self._table, set(self._known_bad)
        self._change = await in_thread(_difference, before, now) if before.size else now
        self._table, self._given = before if self.finite else now, 0
        self._known_bad = [repr(each.content) for each in rejected] * (not self.finite)
        return [each for each in rejected if repr(each.content) not in known]

    def _placed(self, chunk: Chunk) -> Chunk:
        if not self._checkpointed:
            return chunk
        about = {"once": self.finite, "names": self.schema.names, "bad": self._known_bad}
        place = {"table": self._table, "change": self._change, "given": self._given}
        return replace(chunk, positions=[about | place])

    def _widened(self, batch: Batch, names: list[str]) -> Batch:
        """With NULL in the columns that the source has gained."""
        had = dict(zip(names, batch.columns(), strict=True))
        columns = [had.get(each.name, pa.nulls(batch.size, each.type)) for each in self.schema]
        return Batch.of(columns, batch.weights)

    async def close(self) -> None:
        await self._db.close()

    def _learn_columns(self) -> pa.Schema:
        try:
            with self._db.link.explained():
                columns = self._db.attempt(self._columns, writing=False)
        except ConnectorError as error:
            raise PlanError(str(error)) from None
        finally:
            self._db.release()
        return pa.schema([(name, type_) for name, (_, type_) in columns.items()])

    def _columns(self) -> dict[str, tuple[str, pa.DataType]]:
        db = self._db
        if not (found := db.columns(db.table)):
            raise self._options.error(f"there is no table {db.name}. Mind its letter case.")
        readings = (db.reading(name, declared) for name, declared in found.items())
        return dict(zip(column_names(found), readings, strict=True))

    def _load(self) -> tuple[Batch, list[Rejection]]:
        batches, rejected, start = [Batch.empty(self.schema.types)], list[Rejection](), 1
        for rows in until_stopped(self._dicts()):
            copies = dict(enumerate(map(dict, rows)))
            checked, bad = check_loosely(copies, self._reader, self._spelling)
            batches.append(self._reader.to_batch(checked).compact())
            rejected += (Rejection(f"row {start + i}", why, rows[i]) for i, why in bad.items())
            start += len(rows)
        return Batch.concat(batches), rejected

    def _dicts(self) -> Iterator[list[dict[str, Any]]]:
        found = self._columns()
        require_columns(self._reader, list(found), f"the table {self._db.name}")
        wanted = {
            fold(name): each.kind.arrow
            for each in self._reader.columns
            for name in (each.attribute, each.name)
        }
        names = [name for name in found if fold(name) in wanted]
        loaders = [self._loader(wanted[fold(name)]) for name in names]
        for rows in self._db.scan([found[name][0] for name in names]):
            columns = map(converted, zip(*rows, strict=True), loaders)
            yield [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def _loader(self, type_: pa.DataType) -> Convert | None:
        return _from_json if pa.types.is_nested(type_) else self._db.loader(type_)

    def _locate(self, piece: Batch, start: int, row: int) -> tuple[str, Any]:
        return f"row {start + row + 1}", self._shown.dicts(piece.slice(row, row + 1))[0]


def _from_json(value: Any) -> Any:
    with suppress(TypeError, msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(value)
    return value


def _difference(before: Batch, now: Batch) -> Batch:
    """Retractions come first, so that a key's new row is the last word on it."""
    from flowgraph.core.state.netting import consolidate  # Numba is slow to import.

    return consolidate([before.weighted(-before.counts()), now])
