"""Following a view as it changes."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Column, Expr, compute
from flowgraph.core.rows import RowWriter
from flowgraph.functions import call, literal
from flowgraph.runtime.backlog import Backlog
from flowgraph.runtime.pacer import Pacer

_ROWS_AT_ONCE = 1024


class Change:
    """What one step did to a view."""

    def __init__(self, rows: Batch, schema: pa.Schema, writer: RowWriter) -> None:
        self._rows, self._schema, self._writer = rows, schema, writer

    @cached_property
    def added(self) -> list[Any]:
        weights = self._rows.weights
        return self._writer.structs(
            self._rows if weights is None else self._rows.filter(weights > 0)
        )

    @cached_property
    def removed(self) -> list[Any]:
        weights = self._rows.weights
        return [] if weights is None else self._writer.structs(self._rows.filter(weights < 0))

    def to_arrow(self) -> pa.Table:
        """The rows, and a column `_diff`: 1 for those added and -1 for those removed."""
        table = pa.Table.from_batches([self._rows.to_arrow(self._schema)])
        return table.append_column("_diff", arrays.column(self._rows.counts()))

    def __repr__(self) -> str:
        return f"Change(added={self.added}, removed={self.removed})"


class Subscription:
    """An async iterator of changes, from the moment it is made until it or the flow is closed."""

    def __init__(self, backlog: Backlog, schema: pa.Schema, writer: RowWriter) -> None:
        self._backlog, self._schema, self._writer = backlog, schema, writer

    def close(self) -> None:
        self._backlog.close()

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        if (rows := await self._backlog.take()) is None:
            raise StopAsyncIteration
        return Change(rows, self._schema, self._writer)


class RowIterator:
    """The rows of a growing view. Leaving the loop drops it, and with it the subscription."""

    def __init__(self, backlog: Backlog, writer: RowWriter, pacer: Pacer) -> None:
        self._backlog, self._writer, self._pacer = backlog, writer, pacer
        self._pieces: deque[Batch] = deque()
        self._rows: list[Any] = []

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if not self._rows:
            if self._pieces:
                await self._pacer.take_turn()
            elif (batch := await self._backlog.take()) is None:
                raise StopAsyncIteration
            else:
                self._pieces += batch.pieces(_ROWS_AT_ONCE)
            self._rows = self._writer.structs(self._pieces.popleft())[::-1]
        return self._rows.pop()


def narrowing(
    name: str, schema: pa.Schema, where: Mapping[str, object]
) -> Callable[[Batch], Batch]:
    if not isinstance(where, Mapping) or not all(isinstance(key, str) for key in where):
        raise PlanError(f'where={where!r:.80} must give values by column, as in {{"truck": 7}}.')
    columns = {
        each.name.casefold(): Column(at, each.type, each.name) for at, each in enumerate(schema)
    }
    tests = []
    for key, value in where.items():
        if key.casefold() not in columns:
            raise PlanError(f"where: {name} has no column {key}. {suggest(key, schema.names)}")
        column = columns[key.casefold()]
        tests.append(
            call("is_null", column) if value is None else call("=", column, literal(value))
        )
    return partial(_narrowed, tests)


def _narrowed(tests: list[Expr], batch: Batch) -> Batch:
    for test in tests:
        batch, verdict, _ = compute([test], batch)
        batch = batch.filter(arrays.truth(verdict.column(0)))
    return batch
