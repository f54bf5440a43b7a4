from collections.abc import Sequence

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.state.deadlines import Deadlines
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.marks import Marks
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import BEGINNING
from flowgraph.operators.analytics.partitions import Clause, Partitions


class Running(Operator):
    """Functions with OVER that look back along event time. Each row is emitted once.

    Rows wait for the watermark or, with `at_once`, are answered in the order in which they come.
    State: the rows that wait, and those of each partition that a later frame can reach. Where all
    frames are ranges of time, a partition is forgotten once the watermark has left it behind.
    """

    kept = ("_pile", "_table", "_partitions", "_deadlines", "_scheduled")

    def __init__(self, clause: Clause, at_once: bool) -> None:
        self._clause, self._at_once = clause, at_once
        self._table = KeyTable([clause.types[index] for index in clause.partition])
        self._partitions = Partitions(clause, self._table)
        self._pile, self._deadlines = Pile(), Deadlines()
        self._touched, self._scheduled = Marks(self._table), Marks(self._table)
        frames = [each.frame for each in clause.analytics]
        ranges = (end for each in frames if not each.by_rows for end in (each.start, each.stop))
        self._range = -int(min([0, *filter(None, ranges)]))
        self._forgets = all(not each.by_rows and each.start is not None for each in frames)
        self.state = (self._table, self._pile, self._deadlines, *self._partitions.state)

    def on_batch(self, port: int, batch: Batch) -> Output:
        rows, failures = self._clause.prepare(batch)
        yield from failures
        rows = rows.expanded().weighted(None)
        if not self._at_once:
            self._pile.add(rows, arrays.values(rows.column(self._clause.order[0].column)))
        elif rows.size:
            yield from self._answer(rows, BEGINNING)

    def on_step(self, watermarks: Sequence[int]) -> Output:
        for rows, times in self._pile.release(watermarks[0]):
            yield from self._answer(rows, int(times[-1]) + 1)
            self._expire(int(times[-1]) + 1)
        self._expire(watermarks[0])

    def _answer(self, rows: Batch, now: int) -> Output:
        """No row after these has a time before `now`."""
        groups = self._table.intern(rows.select(self._clause.partition))
        output = self._partitions.extend(rows, groups, self._at_once)
        touched = self._touched.distinct(groups)
        if not self._partitions.needs_all_rows:
            self._partitions.trim(touched, now)
            if self._range or self._forgets:
                fresh = self._scheduled.mark(touched)
                self._deadlines.add(fresh, np.full_like(fresh, now - 1))
        return output

    def _expire(self, now: int) -> None:
        """Each partition with rows in range has one deadline, no earlier than they were then."""
        lanes, horizon = self._partitions.lanes, now - self._range
        for groups, _ in list(self._deadlines.release(horizon)):
            if self._range:
                last = lanes.places(groups, lanes.sizes(groups) - 1)
                newest = self._partitions.frames.words_at(last)
                self._deadlines.add(groups[newest >= horizon], newest[newest >= horizon])
                self._partitions.trim(groups[(newest >= horizon) | (not self._forgets)], now)
                groups = groups[newest < horizon]
            self._scheduled.clear(groups)
            if self._forgets:
                lanes.keep(groups, lanes.sizes(groups), lanes.sizes(groups))
                self._table.free(groups)
