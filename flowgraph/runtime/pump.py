"""The task that reads one source."""

from collections.abc import AsyncGenerator, Awaitable
from time import perf_counter

import anyio

from flowgraph.core.batch import BATCH_ROWS
from flowgraph.core.connector import Chunk, Position
from flowgraph.core.disk import Disk
from flowgraph.core.errors import CheckpointError
from flowgraph.core.saved import Saved
from flowgraph.core.time import END
from flowgraph.core.workers import in_worker, take_core
from flowgraph.runtime.branches import GATHERED_ROWS
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.intake import Sieve
from flowgraph.runtime.ledger import Ledger
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.reports import Rejections
from flowgraph.runtime.sequencer import Sequencer

CLOSING_SECONDS = 2
_LONG, _STALLED = 0.003, 0.5
_FEW_ROWS = 128
_ROWS_A_BRANCH, _MOST_CHUNKS = 1024, 16


class Pump:
    disk: Disk

    def __init__(
        self, feed: Feed, ledger: Ledger, sequencer: Sequencer, rejected: Rejections, wall: Wall
    ) -> None:
        self.feed, self.ledger, self._source, self._wall = feed, ledger, ledger.source, wall
        self._sequencer, self._rejected = sequencer, rejected
        self.paused = False
        """Whether it waits for a join partner to catch up."""
        self.admitting = False
        """Whether its clocks have seen rows that the graph has not."""
        self.positions: dict[str, Position] = {}
        self.chunks = 0
        self.scope = anyio.CancelScope()
        self._reading: anyio.CancelScope | None = None
        self._stopping = self._slow = self._awaits_chunk = self._is_watched = False

    @property
    def ends_soon(self) -> bool:
        """Whether its end waits for nothing but the flow."""
        return self._source.finite and not self.feed.origin.replay

    @property
    def is_read(self) -> bool:
        """While no query reads a source, it stands still."""
        return bool(self.feed.route.stops)

    @property
    def has_given_all(self) -> bool:
        """All that it can without the others."""
        return self.feed.is_over or not self.is_read or (self.paused and self.feed.far_ahead)

    def stop(self) -> None:
        """A live source gives what it has at hand, and ends."""
        self._stopping = not self._source.finite
        if self._stopping:
            self._source.stop()
            if self._reading:
                self._reading.cancel()

    def save(self) -> Saved:
        return {**self.feed.save(), "positions": dict(self.positions)}

    def restore(self, saved: Saved) -> None:
        """Slow: the source looks at its data."""
        self.feed.restore(saved)
        self.positions, source, name = saved["positions"], self._source, self.feed.origin.name
        if source.seekable:
            if self.positions:
                source.seek(self.positions)
        elif self.feed.stats.read and not (self.feed.ended or self.feed.origin.resumes):
            raise CheckpointError(
                f"{name} was read in part, and its connector cannot seek, so those rows would "
                "count twice. Start again with an empty checkpoint folder."
            )

    async def run(self, pacer: Pacer) -> None:
        feed, chunks = self.feed, self._source.read(self.feed.origin.time_name)
        try:
            async with anyio.create_task_group() as ticking:
                if feed.intake.clock and not self._source.finite:
                    ticking.start_soon(self._tick)
                self._ticking = ticking
                await self._read(chunks, pacer)
                ticking.cancel_scope.cancel()
            if feed.stays_open and (self._stopping or self._source.finite):
                feed.is_over = True
                self._sequencer.changed.notify()
            else:
                await self._sequencer.until(lambda: self._sequencer.postponed is None)
                await feed.step([], END)
        finally:
            with anyio.move_on_after(CLOSING_SECONDS, shield=True):
                await chunks.aclose()

    async def _read(self, chunks: AsyncGenerator[Chunk, None], pacer: Pacer) -> None:
        since_stop = 0
        await self._room()
        while since_stop < BATCH_ROWS:  # A live source that never has to wait must end too.
            chunk, self._awaits_chunk = None, True
            if self._source.finite:
                chunk = await anext(chunks, None)
            else:
                with anyio.CancelScope() as self._reading:
                    if self._stopping:
                        self._reading.cancel()
                    chunk = await anext(chunks, None)
                self._reading = None
            self._awaits_chunk = False
            if chunk is None or chunk.batch.width > len(self.feed.schema):
                await self._end_long_step()
            if chunk is None:
                return
            since_stop += self._stopping and max(1, chunk.batch.size)
            await pacer.take_turn()
            if not self.feed.step_rows:
                await self._excused(self._room(chunk.batch.width))
            self.admitting = True
            taken = await self._gather(chunk, chunks)
            batches = [sieve.batch for _, sieve in taken]
            ends = not self._goes_on(chunk)
            await self._excused(self.feed.step(batches, self.feed.intake.watermark, ends))
            self.admitting = self.feed.step_rows > 0
            for chunk, sieve in taken:
                self._note(chunk)
                self.ledger.enter(chunk, sieve)

    def _goes_on(self, chunk: Chunk) -> bool:
        """Whether the step is to take the next chunk too. Rejected rows pile up behind it."""
        feed = self.feed
        if not feed.step_rows:
            self._rejected_before = feed.stats.rejected
        if feed.step_rows + chunk.batch.size >= feed.stride() or self._stopping:
            return False
        if not self._is_watched:
            self._is_watched = True
            self._ticking.start_soon(self._end_stalled_steps)
        is_at_hand = self._source.finite or chunk.backlog
        return is_at_hand and feed.stats.rejected < self._rejected_before + BATCH_ROWS

    async def _end_stalled_steps(self) -> None:
        """The next chunk may be long in coming, or even wait for an acknowledgement."""
        while True:
            await self._sequencer.until(lambda: self.feed.step_rows)
            before = self.chunks
            await anyio.sleep(_STALLED)
            if self._awaits_chunk and self.chunks == before:
                await self._end_long_step()

    async def _end_long_step(self) -> None:
        if self.feed.step_rows:
            await self.feed.step([], self.feed.watermark)
            self.admitting = False
            self._sequencer.changed.notify()

    async def _gather(
        self, chunk: Chunk, chunks: AsyncGenerator[Chunk, None]
    ) -> list[tuple[Chunk, Sieve]]:
        """A step costs time for each branch, so with many a file's chunks make one together."""
        taken, rows = [(chunk, await self._admit(chunk))], chunk.batch.size
        is_at_hand = not self.feed.origin.resumes and chunk.progress is not None
        wanted = min(GATHERED_ROWS, self.feed.branches * _ROWS_A_BRANCH) * is_at_hand
        while wanted and rows + chunk.batch.size <= wanted and len(taken) < _MOST_CHUNKS:
            if (more := await anext(chunks, None)) is None:
                break
            taken.append((more, await self._admit(more)))
            rows += more.batch.size
        return taken

    async def _excused(self, waiting: Awaitable[None]) -> None:
        """The time for which the flow holds the source up is no silence."""
        clock, before = self.feed.intake.clock, self._wall.now()
        await waiting
        if clock:
            clock.excuse(self._wall.now() - before)

    def _note(self, chunk: Chunk) -> None:
        self.chunks += 1
        if chunk.positions:
            self.positions[chunk.partition] = chunk.positions[-1]

    async def _room(self, width: int = 0) -> None:
        """Rows with a new column wait for the network that has it."""
        feed = self.feed
        while not (feed.may_flow and self.is_read and width <= len(feed.schema)) or feed.far_ahead:
            if self.paused != self.feed.far_ahead:
                self.paused = not self.paused
                self._sequencer.changed.notify()
            await self._sequencer.changed.wait()
        self.paused = False

    async def _admit(self, chunk: Chunk) -> Sieve:
        intake, stats = self.feed.intake, self.feed.stats
        if self._slow and chunk.batch.size > _FEW_ROWS:
            sieve = await in_worker(self._sift, chunk)
        else:
            if chunk.batch.size > _FEW_ROWS:
                await take_core()
            sieve = self._sift(chunk)
        await self._rejected.account_for(self.feed, chunk, sieve)
        intake.floor = max(intake.floor, chunk.floor)
        stats.progress = stats.progress if chunk.progress is None else chunk.progress
        self.feed.goes_on |= bool(chunk.positions) and self.ledger.acknowledges
        return sieve

    def _sift(self, chunk: Chunk) -> Sieve:
        started = perf_counter()
        sieve = self.feed.intake.admit(chunk.batch, chunk.partition, chunk.backlog)
        self.ledger.screen(sieve)
        self._slow = perf_counter() - started > _LONG
        return sieve

    async def _tick(self) -> None:
        """Time can pass while the source is waited for, but not while the flow holds it up, nor
        while the source cannot be reached.
        """
        intake, link = self.feed.intake, self._source.link
        while clock := intake.clock:
            if (patience := clock.patience) is None:
                await self._sequencer.changed.wait()
                continue
            before = self._wall.now()
            await self._wall.sleep(patience)
            if link and link.status.error:
                clock.excuse(self._wall.now() - before)
            elif self._reading and self._sequencer.has_room and not self.feed.step_rows:
                clock.tick()
                await self.feed.step([], intake.watermark)
