from collections.abc import Sequence

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.kernel import IntGrid, Ints, kernel, prefetch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.specs import Aggregation
from flowgraph.core.state.deadlines import Deadlines
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.line import Line
from flowgraph.core.time import END, shift
from flowgraph.core.types import INTEGER, TIMESTAMP
from flowgraph.operators.aggregates.groups import Aggregates

# Of a cell: its first and last times, the slot + 1 of its session's first cell, and its flags.
_FIRST, _LAST, _HOME, _FLAGS = range(4)
_USED, _LOWERED = 1, 2


class SessionAggregate(Operator):
    """GROUP BY within sessions: each is emitted once, when no row could still join it.

    Time is cut into stretches of one gap. A key's rows in one stretch, a cell, are all of one
    session, so a row needs one look-up in whatever order it comes. A gap after a cell's last row
    it is known whether the next cell carries the session on, and the cell is merged into the first.

    State: the first cell of each open session, and the cells that the watermark is not a gap past.
    """

    kept = ("_cells", "_facts", "_aggregates", "_filling", "_full", "_by_start")

    def __init__(
        self, gap: int, time: Expr, keys: Sequence[Expr], calls: Sequence[Aggregation]
    ) -> None:
        self._gap, self._width = gap, len(keys)
        self._cells = KeyTable([*(key.type for key in keys), INTEGER])
        self._facts = self._cells.column(np.int64, width=4)
        self._aggregates = Aggregates(self._cells, calls, retracts=False)
        self._exprs = [time, *keys, *self._aggregates.inputs]
        self._filling = Deadlines()  # By first time, with a further entry whenever that falls.
        self._full = Deadlines()  # By last time.
        self._by_start = Line(self._cells)  # All cells that are no longer filling.
        self.state = (self._cells, self._filling, self._full, *self._aggregates.state)

    def on_batch(self, port: int, batch: Batch) -> Output:
        _, values, failures = compute(self._exprs, batch)
        if values.size:
            times, keys = arrays.values(values.column(0)), values.select(range(1, 1 + self._width))
            cells = self._cells.intern(keys.beside([arrays.column(times // self._gap)]))
            self._filling.add(*_widen(cells, times, self._facts.values))
            self._aggregates.add(cells, values.select(range(1 + self._width, values.width)))
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        [watermark] = watermarks
        for cells, firsts in self._filling.release(shift(watermark, -(watermark % self._gap))):
            facts = self._facts.values.take(cells, axis=0)
            current = facts[:, _FIRST] == firsts
            self._by_start.join(cells[current])
            self._full.add(cells[current], facts[:, _LAST][current])
            yield from self._settle(int(firsts[-1]))
        yield from self._settle(watermark)

    def watermark(self, watermarks: Sequence[int]) -> int:
        oldest = self._by_start.first
        start = END if oldest is None else int(self._facts.values[oldest, _FIRST])
        return min(watermarks[0], self._filling.earliest, start)

    def _settle(self, now: int) -> Output:
        for cells, lasts in self._full.release(shift(now, 1 - self._gap)):
            keys, ends = self._cells.keys(cells).select(range(self._width)), lasts + self._gap
            following = self._cells.find(keys.beside([arrays.column(ends // self._gap)]))
            homes, starts, closing = _chain(cells, following, ends, self._facts.values)
            later, closed = cells != homes, homes[closing]
            self._aggregates.merge(homes[later], self._aggregates, cells[later])
            edges = [arrays.column(each[closing], TIMESTAMP) for each in (starts, ends)]
            results = list(
                self._aggregates.emit(closed, Batch.of(edges).beside(keys.take(closing)))
            )
            done = np.concatenate([cells[later], closed])
            self._by_start.leave(done)
            self._aggregates.clear(done)
            self._cells.free(done)
            yield from results


@kernel
def _widen(cells: Ints, times: Ints, facts: IntGrid) -> tuple[Indices, Indices]:
    """Returns the cells that have a new first time, and those times."""
    lowered, count = np.empty(len(cells), np.int64), 0
    for row, cell in enumerate(cells):
        prefetch(facts, cells[min(row + 16, len(cells) - 1)])
        time, flags = times[row], facts[cell, _FLAGS]
        if not flags or time > facts[cell, _LAST]:
            facts[cell, _LAST] = time
        if not flags or time < facts[cell, _FIRST]:
            facts[cell, _FIRST], facts[cell, _FLAGS] = time, _LOWERED
            lowered[count] = cell
            count += flags != _LOWERED
    firsts = np.empty(count, np.int64)
    for i in range(count):
        firsts[i], facts[lowered[i], _FLAGS] = facts[lowered[i], _FIRST], _USED
    return lowered[:count].copy(), firsts


@kernel
def _chain(
    cells: Ints, following: Ints, ends: Ints, facts: IntGrid
) -> tuple[Indices, Indices, Indices]:
    """For cells in order of time: their sessions' first cells and starts, and which end theirs."""
    homes, starts = np.empty(len(cells), np.int64), np.empty(len(cells), np.int64)
    closing, count = np.empty(len(cells), np.int64), 0
    for i, cell in enumerate(cells):
        prefetch(facts, cells[min(i + 16, len(cells) - 1)])
        homes[i] = facts[cell, _HOME] - 1 if facts[cell, _HOME] else cell
        starts[i] = facts[homes[i], _FIRST]
        if following[i] >= 0 and facts[following[i], _FIRST] < ends[i]:
            facts[following[i], _HOME] = homes[i] + 1
        else:
            closing[count] = i
            count += 1
    return homes, starts, closing[:count]
