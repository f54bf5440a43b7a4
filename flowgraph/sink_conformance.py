"""What every sink with transactions must do, as pytest tests. They need no pytest plugin.

class TestMyStore(SinkConformance):
    @pytest.fixture
    def destination(self, server):
        return Destination(server.url, server.numbers)
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, asynccontextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import wraps
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pytest

from flowgraph.connectors import open_sink, parse_url
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Sink, Transactions
from flowgraph.core.errors import CheckpointError, FlowgraphError
from flowgraph.core.saved import Saved
from flowgraph.core.threads import own_threads

__all__ = ["Destination", "SinkConformance"]

_SCHEMA = pa.schema({"n": pa.int64()})
_PATIENCE = 120
_STEPS = "write prepare store write commit commit prepare store commit prepare store commit"


@dataclass
class Destination:
    """A new, empty place for one test."""

    sink: str
    numbers: Callable[[], Iterable[int]]
    """Column `n` of the rows that a reader sees now, in any order. Called in a thread."""
    halfway: Callable[[], AbstractContextManager[object]] | None = None
    """Within it, a commit does part of its work and then fails."""


class _Job:
    """Writes 0, 1, 2, ... as a flow does, and starts each run from its last stored ticket."""

    _sink: Sink
    _transactions: Transactions

    def __init__(self, destination: Destination) -> None:
        self._destination, self._name = destination, uuid4().hex
        self.stored: tuple[Saved, int] = None, 0
        """A ticket, and the number of rows up to it."""

    @asynccontextmanager
    async def run(self, *, crashes: bool = False, early: bool = False) -> AsyncIterator[None]:
        location, options = parse_url(self._destination.sink)
        self._sink = sink = open_sink(
            location, options | {"delivery": "at_least_once" if early else "exactly_once"}
        )
        assert sink.transactions is not None, "the sink has no transactions"
        self._transactions, (ticket, self.written) = sink.transactions, self.stored
        sink.expect(grows=True, resumes=False)
        await sink.transactions.begin(self._name, deepcopy(ticket))
        await sink.open(_SCHEMA)
        complete = False
        try:
            await self.commit()
            yield
            if not crashes:
                await self.do("prepare store commit")
                complete = True
        finally:
            await sink.close(complete=complete)
        if complete and not early:
            assert await self._seen() == list(range(self.written)), "rows were lost or repeated"

    async def do(self, steps: str) -> None:
        for step in steps.split():
            await getattr(self, step)()

    async def write(self) -> None:
        for _ in range(2):
            await self._sink.write(Batch.of([pa.array(range(self.written, self.written + 50))]))
            await self._sink.flush()
            self.written += 50

    async def prepare(self) -> None:
        self._prepared = await self._transactions.prepare(), self.written

    async def store(self) -> None:
        self.stored = self._prepared

    async def commit(self) -> None:
        ticket, self.shown = self.stored
        if ticket is not None:
            await self._transactions.commit(deepcopy(ticket))

    async def shows(self, numbers: Iterable[int], problem: str) -> None:
        if self._sink.delivers_on_flush:
            assert await self._seen() == sorted(numbers), problem

    async def _seen(self) -> list[int]:
        return await asyncio.to_thread(lambda: sorted(self._destination.numbers()))


def _on_a_loop(test: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    async def bounded(self: object, destination: Destination) -> None:
        async with own_threads(), asyncio.timeout(_PATIENCE):
            await test(self, destination)

    @wraps(test)
    def plain(self: object, destination: Destination) -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(bounded(self, destination))

    return plain


class SinkConformance:
    """Subclass it as `Test...`, with a fixture `destination` that gives a `Destination`."""

    @_on_a_loop
    async def test_a_crash_at_any_point_loses_and_repeats_nothing(
        self, destination: Destination
    ) -> None:
        job, steps = _Job(destination), _STEPS.split()
        for count in range(len(steps) + 1):
            async with job.run(crashes=True):
                await job.shows(range(job.shown), "a restart lost or repeated rows")
                await job.do(" ".join(steps[:count]))
            await job.shows(range(job.shown), "it shows other rows than were committed")
        async with job.run():
            await job.write()

    @_on_a_loop
    async def test_a_commit_that_was_cut_short_is_finished(self, destination: Destination) -> None:
        if destination.halfway is None:
            pytest.skip("the Destination has no function for this")
        job = _Job(destination)
        for _ in range(2):
            async with job.run(crashes=True):
                await job.do("write prepare store")
                with destination.halfway(), pytest.raises(FlowgraphError):
                    await job.commit()
        async with job.run():
            await job.shows(range(200), "a restart lost or repeated rows")

    @_on_a_loop
    async def test_rows_that_come_during_a_commit_wait_for_the_next(
        self, destination: Destination
    ) -> None:
        async with (job := _Job(destination)).run():
            await job.do("write prepare store")
            await asyncio.gather(job.commit(), job.write())
            await job.shows(range(100), "it shows other rows than were committed")

    @_on_a_loop
    async def test_each_run_carries_on_after_a_clean_end(self, destination: Destination) -> None:
        job = _Job(destination)
        for steps in ("", "", "write", "", "", "write prepare store commit", "write"):
            async with job.run():
                await job.do(steps)

    @_on_a_loop
    async def test_an_older_checkpoint_is_refused(self, destination: Destination) -> None:
        async with (job := _Job(destination)).run():
            await job.do("write prepare store commit")
            older = job.stored
            await job.write()
        job.stored = older
        with pytest.raises(CheckpointError):
            async with job.run():
                await job.write()

    @_on_a_loop
    async def test_at_least_once_shows_rows_at_once_and_keeps_them(
        self, destination: Destination
    ) -> None:
        job = _Job(destination)
        async with job.run(crashes=True, early=True):
            await job.do("write prepare store commit write")
            await job.shows(range(200), "rows wait for the checkpoint")
        async with job.run(early=True):
            await job.do("write write")
        await job.shows([*range(300), *range(100, 200)], "a restart took rows back")
