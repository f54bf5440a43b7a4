"""`flow.rejected` and `flow.errors`: the rows that were left out, as views of their own."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

from flowgraph.core.batch import Batch, Deferred
from flowgraph.core.connector import Chunk, Rejection
from flowgraph.core.operator import Failure
from flowgraph.core.rows import RowWriter
from flowgraph.core.time import BEGINNING
from flowgraph.core.types import TEXT
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.intake import Sieve
from flowgraph.runtime.sequencer import Route, Sequencer

REJECTED = pa.schema([(name, TEXT) for name in ("source", "position", "reason", "content")])
ERRORS = pa.schema([(name, TEXT) for name in ("view", "reason", "content")])
_FEW_ROWS = 32


class Report:
    """Its steps never wait for room, since operators make them. A reader that falls behind still
    holds the sources back, for steps retire in order.
    """

    watermark = BEGINNING

    def __init__(self, sequencer: Sequencer) -> None:
        self.outlet, self.route, self._sequencer = Outlet(), Route([]), sequencer
        self.last_step = 0

    def add(self, batch: Batch) -> None:
        if batch.size:
            self._sequencer.issue(self.route, batch.size)
            self.last_step = self._sequencer.issued
            self._sequencer.reports += 1
            for channel in self.outlet.channels:
                channel.put(batch)
            self.outlet.end_step(BEGINNING)


class Rejections(Report):
    pool: Executor | None = None
    pending = 0

    def __init__(self, sequencer: Sequencer) -> None:
        super().__init__(sequencer)
        self.unreported: deque[Batch] = deque()
        """They have been counted while the flow stands still, so a checkpoint must hold them."""

    def add(self, batch: Batch) -> None:
        self.unreported.append(batch)
        self._sequencer.when_moving(lambda: Report.add(self, self.unreported.popleft()))

    def add_rows(self, feed: Feed, rejections: Sequence[Rejection]) -> None:
        feed.stats.rejected += len(rejections)
        self.add(_rejected_rows(feed.origin.name, rejections))

    async def account_for(self, feed: Feed, chunk: Chunk, sieve: Sieve) -> int:
        """Count a chunk's rows, and report those that were not accepted. Returns their number."""
        count = sieve.refused + len(chunk.rejected)
        feed.stats.accepted += sieve.batch.size
        feed.stats.rejected += count

        spell_out = partial(spelled_out, feed.origin.name, chunk, sieve)
        if count > _FEW_ROWS or (sieve.refused and chunk.locates_slowly):
            self.pending += 1
            spelling = asyncio.get_running_loop().run_in_executor(self.pool, spell_out)
            spelling.add_done_callback(self._add_spelled_out)  # Even if the sender is cancelled.
            await asyncio.shield(spelling)
        elif count:
            self.add(spell_out())
        return count

    def _add_spelled_out(self, spelling: "asyncio.Future[Batch]") -> None:
        self.pending -= 1
        if not spelling.cancelled() and not spelling.exception():
            self.add(spelling.result())
        self._sequencer.changed.notify()


def spelled_out(source: str, chunk: Chunk, sieve: Sieve) -> Batch:
    located = ((*chunk.locate(row), error) for row, error in sieve.refusals())
    refused = [Rejection(place, str(error), content) for place, content, error in located]
    return _rejected_rows(source, [*chunk.rejected, *refused])


def _rejected_rows(source: str, rejections: Sequence[Rejection]) -> Batch:
    rows = [(source, each.position, _text(each.reason), _text(each.content)) for each in rejections]
    return Batch([pa.array(each, TEXT) for each in zip(*rows, strict=True)], len(rows))


def failed_rows(views: Sequence[str], names: Sequence[str], failures: Sequence[Failure]) -> Batch:
    """A row that failed when it came fails again when it is retracted, which is not news."""
    added = [each.rows.filter(each.rows.counts() > 0).expanded() for each in failures]

    def reasons() -> pa.Array:
        pairs = zip(failures, added, strict=True)
        found = [each.reason for each, rows in pairs for _ in range(rows.size)]
        return pa.array(found * len(views), TEXT)

    def contents() -> pa.Array:
        found: list[str] = []
        for each, rows in zip(failures, added, strict=True):
            types = (column.type for column in rows.columns())
            own = names if each.names is None else each.names
            writer = RowWriter(pa.schema(zip(own, types, strict=True)))
            found += map(_text, writer.dicts(rows) if rows.width else [{}] * rows.size)
        return pa.array(found * len(views), TEXT)

    size = sum(rows.size for rows in added)
    owners = Deferred(lambda: pa.array([view for view in views for _ in range(size)], TEXT))
    return Batch([owners, Deferred(reasons), Deferred(contents)], size * len(views))


def _text(content: Any) -> str:
    """Text and bytes as they were, with escapes for what is not UTF-8, and all else as JSON."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    elif not isinstance(content, bytes):
        try:
            content = msgspec.json.encode(content, enc_hook=repr)
        except (TypeError, ValueError, OverflowError, RecursionError):
            content = ascii(content).encode()
    return str(content.decode(errors="backslashreplace"))
