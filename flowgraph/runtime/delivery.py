"""A sink's life: opening it, its part in checkpoints, and closing it."""

import contextlib
import logging
from uuid import uuid4

from flowgraph.core.batch import Batch
from flowgraph.core.connector import Sink, Transactions
from flowgraph.core.saved import Saved
from flowgraph.core.workers import in_worker
from flowgraph.runtime.content import Log, Table
from flowgraph.runtime.published import Published

_log = logging.getLogger("flowgraph")


class Delivery:
    """One view's way to one sink."""

    def __init__(self, view: Published, sink: Sink, place: str = "") -> None:
        """`place` says where the rows go, in the same words in every run."""
        self.view, self.sink, self.place = view, sink, place
        self.name, self.ticket = uuid4().hex, None
        self.transactions: Transactions | None = None
        self.is_new = True
        """Whether it has yet to be given the rows that the view had before."""
        self.is_open = self.has_table = False
        """`has_table` says that it has been given the final table as that stands."""
        self.unsaved = self.in_ticket = 0
        """About how many bytes it has been given since the last checkpoint, and before that."""
        self._given: int | None = None
        """How many of a growing view's rows earlier runs gave it."""

    @property
    def takes_table(self) -> bool:
        """Whether it is written once, at the end."""
        return isinstance(self.view.content, Table) and not self.sink.takes_changes

    @property
    def lacks_rows(self) -> bool:
        return self.is_new or (self._given is not None and self._given < self.view.content.count)

    def catch_up(self) -> list[Batch]:
        """The rows that its view gained while it was no sink. They are given once."""
        given, self._given, log = self._given, None, self.view.content
        if given is None or given >= log.count or not isinstance(log, Log):
            return []
        if (lost := log.dropped - given) > 0:
            _log.warning(
                "%s lacks %d rows that came while it was no sink, and that %s no longer keeps.",
                *(self.place, lost, self.view.name),
            )
        return log.read(log.count - given)

    async def open(self, resumes: bool, checkpointed: bool) -> None:
        grows = not isinstance(self.view.content, Table)
        self.sink.expect(grows=grows, resumes=resumes or not self.is_new)
        if checkpointed and not self.takes_table and self.sink.transactions:
            self.transactions = self.sink.transactions
            await self.transactions.begin(self.name, self.ticket)
        await self.sink.open(self.view.schema)
        self.is_open = True
        await self.commit()

    async def prepare(self) -> Saved:
        if self.transactions and self.is_open:
            self.ticket = await self.transactions.prepare()
        self.unsaved, self.in_ticket = 0, self.unsaved
        return {
            "place": self.place,
            "view": self.view.name.casefold(),
            "identity": self.view.identity,
            "since": self.view.since,
            "rows": self.view.content.count if isinstance(self.view.content, Log) else None,
            "name": self.name,
            "ticket": self.ticket,
            "pending": bool(self.transactions and self.in_ticket),
            "takes_table": self.takes_table,
            "has_table": self.has_table,
        }

    def restore(self, saved: Saved, is_same_query: bool) -> None:
        if not (self.takes_table or saved["takes_table"]):
            self.name, self.ticket, self.is_new = saved["name"], saved["ticket"], False
            self._given = saved.get("rows") if is_same_query else None
        # A file can be given the same table again, and so is put back if it has been removed.
        is_repeated = self.takes_table and is_same_query and not self.sink.transactions
        self.has_table = saved["has_table"] and is_repeated

    async def commit(self) -> None:
        if self.transactions and self.is_open and self.ticket is not None:
            await self.transactions.commit(self.ticket)

    async def finish(self) -> None:
        if self.has_table:
            await self.abandon()  # It stays as an earlier run left it.
            return
        if self.takes_table and isinstance(table := self.view.content, Table):
            pieces = table.pieces()
            while piece := await in_worker(next, pieces, None):
                await self.sink.write(self.view.visible(piece))
            await self.sink.flush()
        self.is_open = False
        await self.sink.close(complete=True)
        self.has_table = self.takes_table

    async def abandon(self) -> None:
        if self.is_open:
            self.is_open = False
            with contextlib.suppress(Exception):  # The first error is the one to raise.
                await self.sink.close(complete=False)
