"""Aggregates over hopping windows, at a cost that does not grow with size / slide.

A row is added to one cell: its key's pane. Time is also cut into blocks, so long that each window
is the end of one block and the start of the next. A cell keeps the total from its block's start up
to itself and, once the block is complete, from itself to the block's end. A result merges two such.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.kernel import IntGrid, Ints, OutInts, kernel, prefetch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import run_starts
from flowgraph.core.specs import Aggregation
from flowgraph.core.state.deadlines import Deadlines
from flowgraph.core.state.keys import KeyTable, SlotColumn
from flowgraph.core.state.marks import Marks
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import BEGINNING, shift
from flowgraph.core.types import INTEGER, TIMESTAMP
from flowgraph.core.windows import Hopping
from flowgraph.operators.aggregates.groups import Aggregates

# Of a complete cell: its pane's start, its key's slot, and the slot + 1 of that key's next cell.
_PANE, _KEY, _NEXT = range(3)
# Of a key, as slots + 1: its first and last cells in the coming window, and its newest of all.
_HEAD, _TAIL, _NEWEST = range(3)
# Of the sweep: how many keys have a cell in the coming window, and its start.
_PRESENT, _START = range(2)


class HopAggregate(Operator):
    """GROUP BY within hopping windows, which are emitted once, in order of their start.

    State: a cell for each key and pane of an open window. Aggregates that keep their rows would be
    copied into every running total, so with those a result merges its window's cells instead.
    """

    def __init__(
        self, window: Hopping, time: Expr, keys: Sequence[Expr], calls: Sequence[Aggregation]
    ) -> None:
        self._window, self._width, self._calls = window, len(keys), calls
        self._block = max(1, window.size // window.slide) * window.slide
        types = [key.type for key in keys]
        self._cells, self._keys = KeyTable([*types, INTEGER]), KeyTable(types)
        self._links = self._cells.column(np.int64, width=3)
        self._queues = self._keys.column(np.int64, width=3)
        self._sweep = np.array([0, BEGINNING])
        self._present = SlotColumn(np.int64, 0, (0,), self._sweep)  # The keys in the coming window.
        self._keeps_rows = any(call.keeps_rows(retracts=False) for call in calls)
        self._sizes = self._cells.column(np.int64)  # Counted only if rows are kept.
        self._onward = Aggregates(self._cells, calls, retracts=False)
        self._so_far = Aggregates(self._cells, () if self._keeps_rows else calls, retracts=False)
        self._exprs = [time, *keys, *self._onward.inputs]
        self._known, self._filling = Marks(self._cells), Deadlines()
        self._unsealed = Pile()  # Complete cells, by their block's start.
        self.state = (self._cells, self._keys, self._filling, self._unsealed)
        self.state += (*self._onward.state, *self._so_far.state)
        self.kept = ("_cells", "_links", "_keys", "_queues", "_sweep", "_present", "_filling")
        self.kept += ("_onward", *(["_sizes"] if self._keeps_rows else ["_so_far", "_unsealed"]))

    def rebuild(self) -> None:
        self._known.mark(self._cells.slots())

    def on_batch(self, port: int, batch: Batch) -> Output:
        _, values, failures = compute(self._exprs, batch)
        size, slide, times = self._window.size, self._window.slide, arrays.values(values.column(0))
        panes = times // slide * slide
        if size < slide:
            values, panes = values.filter(inside := times - panes < size), panes[inside]
        elif size % slide:  # Windows end within a slide, which makes two panes of it.
            panes += (times - panes >= size % slide) * (size % slide)
        if values.size:
            keys = values.select(range(1, 1 + self._width))
            cells = self._cells.intern(keys.beside([arrays.column(panes)]))
            fresh = self._known.first_rows(cells)
            self._filling.add(cells[fresh], panes[fresh])
            self._onward.add(cells, values.select(range(1 + self._width, values.width)))
            if self._keeps_rows:
                np.add.at(self._sizes.values, cells, values.counts())
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        last_end = shift(self.watermark(watermarks), self._window.size - self._window.slide)
        for cells, panes in self._filling.release(last_end):
            self._complete(cells, panes)
            yield from self._close(cells, int(panes[-1]))
        if self._sweep[_PRESENT] and self._sweep[_START] + self._window.size <= last_end:
            yield from self._close(np.zeros(0, np.int64), last_end)

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._window.open_from(watermarks[0])

    def _complete(self, cells: Indices, panes: Indices) -> None:
        """Queue the cells behind the earlier ones of their keys, and total each block so far."""
        keys = self._keys.intern(self._cells.keys(cells).select(range(self._width)))
        earlier = _enqueue(cells, panes, keys, self._links.values, self._queues.values)
        if self._keeps_rows:
            return
        blocks = panes // self._block
        self._unsealed.add(Batch.of([arrays.column(cells)]), blocks * self._block)
        self._so_far.merge(cells, self._onward, cells)
        order, starts = _runs(keys, blocks)
        firsts = order[starts]
        firsts = firsts[earlier[firsts] >= 0]
        firsts = firsts[self._blocks(earlier[firsts]) == blocks[firsts]]
        self._so_far.merge(cells[firsts], self._so_far, earlier[firsts])
        _accumulate(self._so_far, cells[order], np.arange(len(cells)) - run_starts(starts))

    def _seal(self, until: int) -> None:
        """Total each cell onward, in the blocks that have no pane at or after `until`."""
        length = min(self._block, self._window.size)
        for rows, blocks in self._unsealed.release(shift(until, 1 - length)):
            cells = arrays.values(rows.column(0))[::-1]
            order, starts = _runs(self._links.values[:, _KEY][cells], blocks[::-1])
            _accumulate(self._onward, cells[order], np.arange(len(cells)) - run_starts(starts))

    def _close(self, cells: Indices, until: int) -> Output:
        """Emit the windows that end by `until`. `cells` have just been completed."""
        self._seal(until)
        if not len(self._keys) <= len(self._present.values) <= 8 * len(self._keys):
            self._present.resize(2 * len(self._keys))
        size, slide, finished = self._window.size, self._window.slide, False
        while not finished:
            state = self._links.values, self._queues.values, self._present.values, self._sweep
            found, taken, finished = _slide(cells, until, size, slide, len(self._keys), *state)
            for piece in range(0, len(found), BATCH_ROWS):
                yield from self._emit(*found[piece : piece + BATCH_ROWS].T.copy())
            passed, idle = _passed(found, slide, self._links.values, self._queues.values)
            self._onward.clear(passed)
            self._so_far.clear(passed)
            self._cells.free(passed)
            self._keys.free(idle)
            cells = cells[taken:]

    def _emit(self, starts: Indices, keys: Indices, heads: Indices, tails: Indices) -> Output:
        rows = Batch.of([arrays.column(starts, TIMESTAMP)]).beside(self._keys.keys(keys))
        for first, stop, parts in self._parts(starts, heads, tails):
            totals = Aggregates(_Scratch(stop - first), self._calls, retracts=False)
            for part in parts:
                totals.merge(*part)
            yield from totals.emit(np.arange(stop - first), rows.slice(first, stop))

    def _parts(
        self, starts: Indices, heads: Indices, tails: Indices
    ) -> Iterator[tuple[int, int, list[tuple[Indices, Aggregates, Indices]]]]:
        """Ranges of results, and the merges that make them."""
        if not self._keeps_rows:
            blocks = starts // self._block
            early = (self._blocks(heads) == blocks).nonzero()[0]
            late = (self._blocks(tails) != blocks).nonzero()[0]
            parts = [(early, self._onward, heads[early]), (late, self._so_far, tails[late])]
            yield 0, len(starts), parts
            return
        first, state = 0, (self._links.values, self._sizes.values)
        while first < len(starts):
            owners, cells = _between(heads[first:], tails[first:], *state)
            stop = first + int(owners[-1]) + 1
            yield first, stop, [(owners, self._onward, cells)]
            first = stop

    def _blocks(self, cells: Indices) -> Indices:
        panes: Indices = self._links.values[:, _PANE][cells]
        return panes // self._block


class _Scratch:
    """A fixed number of slots."""

    def __init__(self, size: int) -> None:
        self._size = size

    def column(self, dtype: DTypeLike, fill: Any = 0, width: int | None = None) -> SlotColumn:
        return SlotColumn(dtype, fill, (self._size,) if width is None else (self._size, width))


def _runs(keys: Indices, blocks: Indices) -> tuple[Indices, Mask]:
    """A stable order by key, and the places in it where the key or the block changes."""
    packed = np.sort(keys << 32 | np.arange(len(keys)))
    order, keys = packed & 0xFFFFFFFF, packed >> 32
    blocks = blocks[order]
    return order, np.append(True, (keys[1:] != keys[:-1]) | (blocks[1:] != blocks[:-1]))


def _accumulate(totals: Aggregates, cells: Indices, ranks: Indices) -> None:
    """Merge into each cell all those before it in its run; `ranks` count from 0 in each run.

    By pairs, pairs of pairs and so on, which takes two merges a cell and few calls.
    """
    if len(odd := (ranks & 1).nonzero()[0]):
        totals.merge(cells[odd], totals, cells[odd - 1])
        _accumulate(totals, cells[odd], ranks[odd] >> 1)
        even = ((ranks & 1 == 0) & (ranks > 0)).nonzero()[0]
        totals.merge(cells[even], totals, cells[even - 1])


@kernel
def _enqueue(cells: Ints, panes: Ints, keys: Ints, links: IntGrid, queues: IntGrid) -> Indices:
    """Returns the cell before each, or -1."""
    earlier = np.empty(len(cells), np.int64)
    for i, cell in enumerate(cells):
        links[cell, _PANE], links[cell, _KEY] = panes[i], keys[i]
        earlier[i] = queues[keys[i], _NEWEST] - 1
        if earlier[i] >= 0:
            links[earlier[i], _NEXT] = cell + 1
        queues[keys[i], _NEWEST] = cell + 1
    return earlier


@kernel
def _slide(
    cells: Ints,
    until: int,
    size: int,
    slide: int,
    keys: int,
    links: IntGrid,
    queues: IntGrid,
    present: OutInts,
    sweep: OutInts,
) -> tuple[Indices, int, bool]:
    """Move the window on, letting `cells` in as it reaches them, for about a batch of results.

    Returns each result's start, key, first cell and last cell; how many cells were let in; and
    whether every window that ends by `until` is done.
    """
    found, count, taken = np.empty((BATCH_ROWS // 2 + keys, 4), np.int64), 0, 0
    while count <= BATCH_ROWS // 2:
        if not sweep[_PRESENT] and taken < len(cells):
            sweep[_START] = ((links[cells[taken], _PANE] - size) // slide + 1) * slide
        start = sweep[_START]
        while taken < len(cells) and links[cells[taken], _PANE] < start + size:
            key = links[cells[taken], _KEY]
            if not queues[key, _HEAD]:
                queues[key, _HEAD], present[sweep[_PRESENT]] = cells[taken] + 1, key
                sweep[_PRESENT] += 1
            queues[key, _TAIL] = cells[taken] + 1
            taken += 1
        if not sweep[_PRESENT] or start + size > until:
            return found[:count], taken, True
        staying = 0
        for i in range(sweep[_PRESENT]):
            key, last = present[i], sweep[_PRESENT] - 1
            prefetch(queues, present[min(i + 32, last)])
            prefetch(links, queues[present[min(i + 16, last)], _HEAD] - 1)
            head, tail = queues[key, _HEAD], queues[key, _TAIL]
            found[count, 0], found[count, 1] = start, key
            found[count, 2], found[count, 3] = head - 1, tail - 1
            count += 1
            while head and links[head - 1, _PANE] < start + slide:
                head = 0 if head == tail else links[head - 1, _NEXT]
            queues[key, _HEAD], present[staying] = head, key
            staying += head != 0
        sweep[_START], sweep[_PRESENT] = start + slide, staying
    return found[:count], taken, False


@kernel
def _passed(found: IntGrid, slide: int, links: IntGrid, queues: IntGrid) -> tuple[Indices, Indices]:
    """The cells of these results that no later window has, and the keys that have no others."""
    cells, keys = np.empty(2 * len(found), np.int64), np.empty(len(found), np.int64)
    cell_count = key_count = 0
    for i in range(len(found)):
        prefetch(links, found[min(i + 16, len(found) - 1), 2])
        start, key, link = found[i, 0], found[i, 1], found[i, 2] + 1
        while link and links[link - 1, _PANE] < start + slide:
            cells[cell_count], link = link - 1, links[link - 1, _NEXT]
            cell_count += 1
        if not link:
            keys[key_count] = key
            key_count += 1
    return cells[:cell_count], keys[:key_count]


@kernel
def _between(heads: Ints, tails: Ints, links: IntGrid, sizes: Ints) -> tuple[Indices, Indices]:
    """The cells of the first few results, a few batches of rows in all, and whose each is."""
    owners, cells, rows = [0][:0], [0][:0], 0
    for owner in range(len(heads)):
        cell = -1
        while cell != tails[owner]:
            cell = heads[owner] if cell < 0 else links[cell, _NEXT] - 1
            owners.append(owner)
            cells.append(cell)
            rows += sizes[cell]
        if rows > 2 * BATCH_ROWS:
            break
    return np.array(owners), np.array(cells)
