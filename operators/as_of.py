from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.expr import compute
from flowgraph.core.kernel import Ints, OutInts, kernel
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.order import Sorting, total_order
from flowgraph.core.specs import Nearest
from flowgraph.core.state.bag import Bag
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.latest import Latest
from flowgraph.core.state.line import Line
from flowgraph.core.state.marks import Marks
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import END


class AsOf(Operator):
    """Each left row with the nearest right row of its key, before it or else after it. Of right
    rows with one time, the least counts. Both inputs are read in order, up to the lower watermark.

    State: the rows past that watermark; and, looking backward, each key's last right row or,
    looking forward, the left rows that have yet to see one.
    """

    def __init__(self, left: pa.Schema, right: pa.Schema, nearest: Nearest) -> None:
        self._nearest, self._schemas = nearest, (left, right)
        self._exprs = nearest.left_keys, nearest.right_keys
        self._tie = int(nearest.backward != nearest.strict)
        """1 if a right row is read before a left row of the same time."""
        self._piles, self._no_right = (Pile(), Pile()), Batch.empty(right.types)
        self._keys = KeyTable([key.type for key in nearest.left_keys])
        self._seen = self._keys.column(np.int64)
        if nearest.backward:
            self._latest = Latest(self._keys, right.types)
        else:
            self._waiting = Bag(self._keys, left.types)
            table = self._waiting.table
            self._known, self._line, self._since = Marks(table), Line(table), table.column(np.int64)
        stored = self._latest.rows if nearest.backward else self._waiting
        self.state, self._left_is_done = (*self._piles, self._keys, stored), False
        own = ("_latest", "_left_is_done") if nearest.backward else ("_waiting", "_line", "_since")
        self.kept = ("_piles", "_keys", *own)

    def rebuild(self) -> None:
        if not self._nearest.backward:
            self._known.mark(self._waiting.table.slots())

    def on_batch(self, port: int, batch: Batch) -> Output:
        batch, keys, failures = compute(self._exprs[port], batch)
        yield from (Failure(e.rows, e.reason, self._schemas[port].names) for e in failures)
        if masks := [mask for mask in map(arrays.validity, keys.columns()) if mask is not None]:
            valid = np.logical_and.reduce(masks)
            if port == 0:
                yield from self._unmatched(batch.filter(~valid))
            batch = batch.filter(valid)
        if not self._left_is_done:
            self._piles[port].add(batch.weighted(None) if port else batch, self._times(port, batch))

    def on_step(self, watermarks: Sequence[int]) -> Output:
        lefts, rights = self._piles
        for left, right in self._in_order(min(watermarks)):
            yield from self._meet(left, right)
        if self._nearest.backward:
            self._left_is_done = watermarks[0] == END and not len(lefts)
            if self._left_is_done and len(self._keys) + len(rights):
                self._latest.rows.free(self._latest.rows.slots())
                self._keys.free(self._keys.slots())
                for _ in rights.release(END):
                    pass
        elif watermarks[1] == END and not len(rights) and len(self._keys):
            for _, rows in self._take_waiting(self._keys.slots()):
                yield from self._unmatched(rows)
            self._keys.free(self._keys.slots())

    def watermark(self, watermarks: Sequence[int]) -> int:
        oldest = None if self._nearest.backward else self._line.first
        return min(*watermarks, END if oldest is None else int(self._since.values[oldest]))

    def _in_order(self, before: int) -> Iterator[tuple[Batch, Batch]]:
        """The rows of both sides, a stretch of time after another."""
        lefts, rights = self._piles
        for left, times in lefts.release(before):
            done = 0
            for right, right_times in rights.release(int(times[-1]) + self._tie):
                stop = int(times.searchsorted(right_times[-1] - self._tie, "right"))
                yield left.slice(done, stop), right
                done = stop
            if done < left.size:
                yield left.slice(done, left.size), self._no_right
        for right, _ in rights.release(before):
            yield Batch.empty(self._schemas[0].types), right

    def _meet(self, left: Batch, right: Batch) -> Output:
        right_keys = self._keys.intern(compute(self._exprs[1], right)[1])
        ties = _ties(right_keys, self._times(1, right), self._seen.values)
        if (ties != np.arange(right.size)).any():
            sorting = Sorting(right, ties)
            starts = sorting.starts.copy()
            least = sorting.by(total_order((), right.width)).order[starts]
            right, right_keys = right.take(least), right_keys[least]
        cuts = self._times(1, right).searchsorted(self._times(0, left) + self._tie)
        look = self._look_back if self._nearest.backward else self._look_ahead
        return look(left, compute(self._exprs[0], left)[1], cuts, right, right_keys)

    def _look_back(
        self, left: Batch, by: Batch, cuts: Indices, right: Batch, right_keys: Indices
    ) -> Output:
        """`cuts` say how many of the right rows come before each left row."""
        keys, stored = self._keys.find(by), self._latest.rows
        found, lasts = _last_before(keys, cuts, right_keys, self._seen.values)
        older = ((found < 0) & (keys >= 0)).nonzero()[0]
        slots = self._latest.of(keys[older])
        older, slots = older[slots >= 0], slots[slots >= 0]
        found[older] = right.size + np.arange(len(older))
        partners = Batch.concat([right, stored.keys(slots)]) if len(slots) else right
        if right.size:
            self._latest.point(right_keys[lasts], stored.intern(right.take(lasts)))
        matched = found >= 0
        yield from left.filter(matched).beside(partners.take(found[matched])).pieces()
        yield from self._unmatched(left.filter(~matched))

    def _look_ahead(
        self, left: Batch, by: Batch, cuts: Indices, right: Batch, right_keys: Indices
    ) -> Output:
        keys = self._keys.intern(by)
        mirrored = keys[::-1].copy(), right.size - cuts[::-1], right_keys[::-1].copy()
        found, firsts = (
            right.size - 1 - each[::-1] for each in _last_before(*mirrored, self._seen.values)
        )
        for owners, rows in self._take_waiting(right_keys[firsts]):
            yield rows.beside(right.take(firsts[owners]))
        matched = found < right.size
        if not matched.all():
            self._wait(keys[~matched], left.filter(~matched))
        answered = right_keys[firsts]
        self._keys.free(answered[self._waiting.sizes(answered) == 0])
        yield from left.filter(matched).beside(right.take(found[matched])).pieces()

    def _wait(self, keys: Indices, rows: Batch) -> None:
        slots = self._waiting.place(keys, rows)
        self._waiting.change(slots, keys, rows.counts())
        self._since.values[slots] = self._times(0, rows)
        self._line.join(self._known.mark(slots))

    def _take_waiting(self, keys: Indices) -> Iterator[tuple[Indices, Batch]]:
        """Take out the keys' left rows, with each one's place in `keys`."""
        owners, members = self._waiting.members(keys)
        for at in range(0, len(members), BATCH_ROWS):
            rows = self._waiting.rows(slots := members[at : at + BATCH_ROWS])
            self._line.leave(slots)
            self._waiting.remove(slots)
            yield owners[at : at + BATCH_ROWS], rows

    def _unmatched(self, left: Batch) -> Iterator[Batch]:
        for rows in left.pieces() if self._nearest.outer else ():
            yield rows.beside([pa.nulls(rows.size, type_) for type_ in self._schemas[1].types])

    def _times(self, port: int, rows: Batch) -> Indices:
        return arrays.values(rows.column((self._nearest.left_time, self._nearest.right_time)[port]))


# In both kernels `seen` holds a row + 1 for each key, and is left as it was found: all 0.
@kernel
def _ties(keys: Ints, times: Ints, seen: OutInts) -> Indices:
    """For rows in order of time, the first row with the same key and time."""
    firsts = np.empty(len(keys), np.int64)
    for row, key in enumerate(keys):
        if not seen[key] or times[seen[key] - 1] != times[row]:
            seen[key] = row + 1
        firsts[row] = seen[key] - 1
    for key in keys:
        seen[key] = 0
    return firsts


@kernel
def _last_before(
    keys: Ints, cuts: Ints, right_keys: Ints, seen: OutInts
) -> tuple[Indices, Indices]:
    """For each left row, its key's last right row before its cut, or -1; and each key's last."""
    found, read = np.empty(len(keys), np.int64), 0
    for row in range(len(keys) + 1):
        while read < (cuts[row] if row < len(keys) else len(right_keys)):
            seen[right_keys[read]] = read + 1
            read += 1
        if row < len(keys):
            found[row] = seen[keys[row]] - 1 if keys[row] >= 0 else -1
    lasts, count = np.empty(len(right_keys), np.int64), 0
    for row, key in enumerate(right_keys):
        if seen[key] == row + 1:
            seen[key], lasts[count] = 0, row
            count += 1
    return found, lasts[:count]
