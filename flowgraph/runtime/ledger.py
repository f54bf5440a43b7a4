"""What a source has given that is not yet acknowledged, and when it may be."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import anyio
import numpy as np

from flowgraph.core import arrays
from flowgraph.core.connector import Chunk, Position, Sink, Source, Terms
from flowgraph.core.errors import LateRowError
from flowgraph.core.threads import let_go
from flowgraph.core.time import BEGINNING, END
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node, walk
from flowgraph.plan.origin import Origin
from flowgraph.plan.retention import Retention, goes_by_output
from flowgraph.plan.rowwise import Scan
from flowgraph.runtime.driver import Driver
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.intake import Sieve
from flowgraph.runtime.reports import Report
from flowgraph.runtime.sequencer import Sequencer

_log = logging.getLogger("flowgraph")
_MOST_ENTRIES_A_CHUNK = 256
_PAUSE = 0.005
_LAST_SECONDS = 10
_REPEATED = (
    "late: an earlier run delivered the results for its time, with this row if it had come by then."
)


@dataclass(slots=True)
class _Entry:
    """A partition up to `position` is done once `step` has retired and time has come to `due`."""

    step: int
    due: int
    position: Position
    receipts: list[Any]


class _Gauge:
    """How far time had come for one operator, as of the steps that have retired.

    When a source is cut short, its end closes windows that more rows belong to. Those rows must be
    read again with the rest, so from that step on the gauge stands still.
    """

    def __init__(self, node: Node, driver: Driver, feeds: Mapping[Origin, Feed]) -> None:
        scans = (each for each in walk([node], by_clock=True) if isinstance(each, Scan))
        self._feeds, self._by_output = [feeds[each.origin] for each in scans], goes_by_output(node)
        self._readings: deque[tuple[int, int]] = deque(maxlen=1024)
        self._watermark = BEGINNING
        driver.watchers.append(self._note)

    def as_of(self, step: int) -> int:
        while self._readings and self._readings[0][0] <= step:
            self._watermark = self._readings.popleft()[1]
        return self._watermark

    def _note(self, step: int, received: int, sent: int) -> None:
        if all(step < each.cut_short_at for each in self._feeds):
            self._readings.append((step, sent if self._by_output else received))


class Ledger:
    """A position is acknowledged once a checkpoint holds it or, without checkpoints, once the
    results of all rows up to it have left every sink and none of those rows bears on any state.
    """

    def __init__(
        self, feed: Feed, source: Source, sequencer: Sequencer, errors: Report, checkpointed: bool
    ) -> None:
        self._feed, self.source, self._sequencer, self._errors = feed, source, sequencer, errors
        self.terms = Terms(
            stateful=checkpointed,
            primary_key=feed.origin.key_names,
            checkpointed=checkpointed,
            is_busy=lambda: sequencer.retired < self._last_step,
        )
        self.saved_step = self._last_step = 0
        """`saved_step` is the last that a checkpoint holds."""
        self.acknowledges = type(source).acknowledge is not Source.acknowledge
        self._entries: dict[str, deque[_Entry]] = defaultdict(deque)
        self._newest: dict[str, int] = defaultdict(lambda: BEGINNING)
        self._gauges: list[_Gauge] = []
        self._finished = False
        self._scope = anyio.CancelScope()

    def agree(self, graph: Graph, sinks: Sequence[Sink]) -> None:
        """Set the terms for a graph. `sinks` are those that its rows can reach."""
        terms = self.terms
        terms.demands = graph.demands.get(self._feed.origin)
        if not terms.checkpointed and self._feed.origin in graph.origins:
            retention = self._retention = Retention(graph, self._feed.origin)
            terms.stateful = retention.for_good or bool(retention.holders)
            terms.acknowledges = not retention.for_good
            terms.acknowledges_at_end |= not all(sink.delivers_on_flush for sink in sinks)

    def watch(self, drivers: Mapping[Node, Driver], feeds: Mapping[Origin, Feed]) -> None:
        terms = self.terms
        watches = self.acknowledges and terms.acknowledges and not terms.checkpointed
        holders = self._retention.holders if watches else []
        self._gauges = [_Gauge(node, drivers[node], feeds) for node in holders if node in drivers]

    def screen(self, sieve: Sieve) -> None:
        """Rows out of order can lie past an earlier run's last position, and yet be in a window
        that it delivered. On their own they would make a second, wrong result for it.
        """
        time, settled = self._feed.origin.time, self.terms.settled
        if self._gauges and time is not None and sieve.batch.size:
            times = arrays.values(sieve.batch.column(time))
            if times.min() < settled:
                sieve.keep(self._retention.due(times) > settled, LateRowError, lambda _: _REPEATED)

    def enter(self, chunk: Chunk, sieve: Sieve) -> None:
        """Call it once the chunk's step has been issued."""
        self._last_step = self._sequencer.issued
        self._sequencer.changed.notify()
        if not (self.acknowledges and self.terms.acknowledges):
            return
        if not (chunk.positions or sieve.batch.size):
            return
        entries, start = self._entries[chunk.partition], 0
        for stop, due in self._cuts(chunk, sieve):
            if stop > start:
                receipts = list(chunk.receipts[start:stop])
                entry = _Entry(self._sequencer.issued, due, chunk.positions[stop - 1], receipts)
                last = entries[-1] if entries else None
                if last and last.due == due and (self._gauges or self.terms.acknowledges_at_end):
                    last.step, last.position = entry.step, entry.position
                    last.receipts += receipts
                else:
                    entries.append(entry)
                start = stop

    def finish(self) -> None:
        """Every step has retired, and every sink is closed."""
        self._finished, self._scope.deadline = True, anyio.current_time() + _LAST_SECONDS
        self._sequencer.changed.notify()

    def give_up(self) -> None:
        self._scope.cancel()
        self._finished = False

    async def run(self) -> None:
        if not self.acknowledges:
            return
        sequencer, terms = self._sequencer, self.terms
        with self._scope:
            while True:
                await sequencer.until(lambda: self._finished or not terms.acknowledges_at_end)
                is_last, done = self._finished, list(self._take_done())
                failures = self._errors.last_step  # A row that failed is a result too.
                while sequencer.retired < failures:
                    await sequencer.changed.wait()
                for partition, position, receipts in done:
                    await self.source.acknowledge(partition, position, receipts)
                if is_last:
                    return
                await (anyio.sleep(_PAUSE) if done else sequencer.changed.wait())
        if self._finished:
            name = self._feed.origin.name
            _log.warning("%s took no acknowledgement in time, so some rows will come again.", name)

    async def close(self) -> None:
        try:
            await let_go(self.source.close)
        except Exception as error:  # No row is lost by it, and it must hide no other error.
            _log.warning("%s could not be closed: %s", self._feed.origin.name, error)

    def _cuts(self, chunk: Chunk, sieve: Sieve) -> Sequence[tuple[int, int]]:
        """Pairs of a count of the chunk's positions, and the watermark that frees as many."""
        time, partition = self._feed.origin.time, chunk.partition
        if not self._gauges or time is None or not sieve.batch.size:
            return [(len(chunk.positions), self._newest[partition])]
        times = np.maximum.accumulate(arrays.values(sieve.batch.column(time)))
        rows = np.flatnonzero(np.concatenate([[True], times[1:] != times[:-1]]))
        dues = np.maximum(self._retention.due(times[rows]), self._newest[partition])
        self._newest[partition] = int(dues[-1])
        whole = len(chunk.positions), int(dues[-1])
        if chunk.places is None:
            return [whole]
        before = np.flatnonzero(dues[1:] != dues[:-1])
        before = before[:: 1 + len(before) // _MOST_ENTRIES_A_CHUNK]
        stops = chunk.places[sieve.rows[rows[before + 1]]]
        return [*zip(stops.tolist(), dues[before].tolist(), strict=True), whole]

    def _take_done(self) -> Iterator[tuple[str, Position, list[Any]]]:
        retired = self.saved_step if self.terms.checkpointed else self._sequencer.retired
        passed = min((each.as_of(retired) for each in self._gauges), default=END)
        for partition, entries in self._entries.items():
            done = []
            while entries and entries[0].step <= retired and entries[0].due <= passed:
                done.append(entries.popleft())
            if done:
                self.terms.settled = max(self.terms.settled, done[-1].due)
                yield partition, done[-1].position, [r for each in done for r in each.receipts]
