"""A query's result, kept up to date."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, get_args

import pyarrow as pa

from flowgraph.api.result import Result
from flowgraph.api.subscription import RowIterator, Subscription, narrowing
from flowgraph.api.table import Table
from flowgraph.core.batch import Batch
from flowgraph.core.errors import FlowStateError, PlanError, suggest
from flowgraph.core.time import to_datetime
from flowgraph.plan.graph import Query
from flowgraph.runtime.backlog import Backlog, Overflow
from flowgraph.runtime.content import Log
from flowgraph.runtime.published import Published
from flowgraph.runtime.run import Run


class View(Table):
    """Every read gives the rows as of the last whole step."""

    def __init__(self, published: Published, run: Run) -> None:
        self.name, self._published, self._run = published.name, published, run
        self._query: Query | None = None

    def __repr__(self) -> str:
        since = f" since {self.since:%Y-%m-%d %H:%M:%S} UTC" if self.since else ""
        return f"<view {self.name} ({', '.join(self.schema.names)}): {self.count:,} rows{since}>"

    def _ipython_display_(self) -> None:
        from flowgraph.live.table import table

        table(self)._ipython_display_(self)

    @property
    def schema(self) -> pa.Schema:
        return self._published.schema

    @property
    def grows(self) -> bool:
        """Whether rows are only ever added."""
        return isinstance(self._published.content, Log)

    @property
    def count(self) -> int:
        """How many rows it has, with those that are no longer kept."""
        return self._published.content.count

    @property
    def since(self) -> datetime | None:
        """None if it covers every row of its sources. If it was added to a running or restored
        flow that no longer had those rows, the time from which it does.
        """
        return None if (since := self._published.since) is None else to_datetime(since)

    def head(self, n: int = 10) -> list[Any]:
        """The first n of the rows that are kept."""
        found = []
        for batch in self._kept():
            found += [batch.slice(0, n)] if n > 0 else []
            n -= batch.size
        return self._structs(found)

    def tail(self, n: int = 10) -> list[Any]:
        """The last n of the rows that are kept."""
        return self._structs(self._kept(max(n, 0)))

    def partial(self) -> Result:
        """What the open windows would add to the view if they closed now. For a view whose rows
        can change, all its rows as they would then be.
        """
        return Result(self.name, self.schema, self._run.preview(self._published))

    def subscribe(
        self, where: Mapping[str, object] | None = None, overflow: Overflow = "block"
    ) -> Subscription:
        """A changing view's rows and then each change, or a growing view's rows from now on.

        A reader that falls behind holds the flow back, unless `overflow` has its changes merged,
        or gives it an error.
        """
        if overflow not in get_args(Overflow):
            raise PlanError(
                f"overflow={overflow} is unknown. {suggest(overflow, get_args(Overflow))}"
            )
        narrow = narrowing(self.name, self.schema, where) if where else None
        backlog = Backlog(self._published, self._run.sequencer, overflow, narrow)
        return Subscription(backlog, self.schema, self._writer)

    def __aiter__(self) -> RowIterator:
        if not self.grows:
            raise FlowStateError(
                f"The rows of {self.name} can change, so they cannot be read one by one. "
                "Use subscribe(), which gives the rows added and removed."
            )
        backlog = Backlog(self._published, self._run.sequencer, "block", None)
        return RowIterator(backlog, self._writer, self._published.pacer)

    def _as_view(self) -> "View":
        return self

    def _kept(self, newest: int | None = None) -> Sequence[Batch]:
        self._run.raise_news()
        with self._run.sequencer.publishing:
            if isinstance(content := self._published.content, Log):
                return content.read(newest)
            rows = self._published.visible(content.read())
        return [rows if newest is None else rows.slice(max(0, rows.size - newest), rows.size)]

    def _batches(self) -> Sequence[Batch]:
        kept = self._kept()
        if isinstance(log := self._published.content, Log) and log.dropped:
            raise FlowStateError(
                f"{self.name} has had {log.count:,} rows, and only the newest "
                f"{log.count - log.dropped:,} are kept. Read those with tail(n), send all of them "
                'to a sink or a subscriber, or keep more with Flow(keep="1GB").'
            )
        return kept
