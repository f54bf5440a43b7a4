"""The driver's task for files that the workers read. It sees only where they have come to."""

from collections import deque
from collections.abc import AsyncGenerator, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from flowgraph.cluster.crew import Call, Crew
from flowgraph.cluster.messages import Reading, Report, Span
from flowgraph.cluster.shipment import Round
from flowgraph.cluster.shipping import dumps, loads, unpack
from flowgraph.connectors.files import FileSource, Place
from flowgraph.connectors.small_chunks import uncut
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk
from flowgraph.core.threads import in_thread
from flowgraph.core.time import BEGINNING
from flowgraph.plan.origin import Origin
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.pump import Pump

SPAN_ROWS = BATCH_ROWS
SPAN_BYTES = 8 * 2**20
LONG_BYTES = 64 * 2**20
"""A larger file that has no row groups is read by one worker, a part at a time."""


def files_of(origin: Origin) -> FileSource | None:
    """Its source, if the workers can read that."""
    source = uncut(origin.source)
    if isinstance(source, FileSource) and source.is_of_files and not origin.replay:
        return source
    return None


def spans_of(source: FileSource) -> Iterator[Span]:
    """Row groups and small files, put together until they are worth a call."""
    start = stop = source.start
    share = 0.0
    for end, rows, size in source.sections():
        if size > LONG_BYTES and start != stop:
            yield Span(start, stop)
            start = stop
        stop, share = end, share + rows / SPAN_ROWS + size / SPAN_BYTES
        if size > LONG_BYTES or share > 0.9:
            yield Span(start, stop, size > LONG_BYTES)
            start, share = stop, 0
    if start != stop:
        yield Span(start, stop)


class RemotePump(Pump):
    """A step is a span for each worker, in the order of the files."""

    def __init__(self, *arguments: Any, crew: Crew, token: int, files: FileSource) -> None:
        super().__init__(*arguments)
        self._crew, self.token, self._files, self._is_fixed = crew, token, files, False

    async def _read(self, chunks: AsyncGenerator[Chunk, None], pacer: Pacer) -> None:
        if not files_of(self.feed.origin):  # A run with a batch_size has left its checkpoint.
            await super()._read(chunks, pacer)
            return
        self._spans = await in_thread(deque[Span], spans_of(self._files))
        self._reach(self._files.start)
        while self._spans:
            await self._room()
            self.admitting = True
            batches, rejected, reading = await in_thread(self._read_round)
            stats = self.feed.stats
            stats.accepted += sum(each.size for each in batches)
            stats.rejected += sum(each.size for each in rejected)
            stats.progress = reading.progress or stats.progress
            for each in rejected:
                self._rejected.add(each)
            await self.feed.step(batches, self.feed.intake.watermark)
            self._reach(reading.reached)
            self.admitting = False
            self._sequencer.changed.notify()

    def _reach(self, place: Place) -> None:
        self.chunks += 1
        if position := self._files.position(place, self._is_fixed):
            self.positions[""] = position

    def _next_round(self) -> Sequence[tuple[int, Span]]:
        """Each span with its worker. A long one is alone, as its part may end anywhere."""
        workers = self._crew.workers
        spans = [self._spans[at] for at in range(min(workers, len(self._spans)))]
        spans = [*takewhile(lambda each: not each.is_long, spans)] or spans[:1]
        return [((self.token + at) % workers, span) for at, span in enumerate(spans)]

    def _decode_ahead(self) -> None:
        for worker, span in self._next_round():
            self._crew.hint(Call(worker, "decode_ahead", (self.token, span)))

    def _read_round(self) -> tuple[list[Batch], list[Batch], Reading]:
        """Spans are decoded side by side. If a verdict on a row depends on those before it, they
        are judged one after another, each by the intake that the last has left.
        """
        crew, feed, chosen = self._crew, self.feed, self._next_round()
        in_turn, intake = feed.intake.remembers, dumps(feed.intake.save())
        receipts = []
        for worker, span in chosen:
            arguments = self.token, span, intake
            is_awaited = in_turn and span != chosen[-1][1]
            admitting = crew.send([Call(worker, "admit_ahead", arguments)] * is_awaited)
            pin = partial(_with_rows, arguments)
            receipts += crew.send([Call(worker, "read", (*arguments, None), (), len(intake), pin)])
            self._spans.popleft()
            [intake] = crew.wait(admitting) if admitting else [intake]
        if not span.is_long:
            self._decode_ahead()
        readings = [*map(_reading, reports := crew.wait(receipts))]
        if span.is_long:
            if (reached := readings[-1].reached)[:2] < span.stop[:2]:
                self._spans.appendleft(span._replace(start=reached))
            self._decode_ahead()
        if in_turn:
            (later := feed.intake.afresh()).restore(loads(readings[-1].intake))
            feed.intake = later
        floor = max(each.floor for each in readings)
        feed.intake.floor = max(feed.intake.floor, floor)
        self._is_fixed |= floor > BEGINNING
        outputs = Round(crew, receipts, reports, by_time=False).outputs(self.token, None)
        rejected = [unpack(rows) for each in readings for rows in each.rejected]
        return [each for each in outputs if isinstance(each, Batch)], rejected, readings[-1]


def _reading(report: Report) -> Reading:
    assert report.reading
    return report.reading


def _with_rows(arguments: Sequence[Any], report: Report) -> Sequence[Any]:
    return *arguments, _reading(report).rows
