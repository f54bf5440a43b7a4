"""The rows that a view holds, as of the last step that was published."""

from collections import deque
from collections.abc import Iterator, Sequence

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.disk import Parked, net_size
from flowgraph.core.order import SortKey, sort, total_order
from flowgraph.core.saved import Saved
from flowgraph.runtime.spill.buckets import consolidated as consolidated
from flowgraph.runtime.spill.buckets import disk_of, in_memory, netted

_TINY = 64
_SMALL = 4096
_SLACK = 4096


def whole_rows(parts: Sequence[Batch]) -> Iterator[Batch]:
    """What a view's parts add up to, in pieces."""
    for part in netted(parts):
        yield from part.pieces()


class Table:
    """A view whose rows can change: its changes, folded together when most of them cancel out.

    Any of them may lie on disk, and `nbytes` counts only the others.
    """

    def __init__(self, schema: pa.Schema, order: Sequence[SortKey]) -> None:
        self._order = total_order(order, len(schema)) if order else []
        self.parts = [Batch.empty(schema.types)]
        self.count = self.nbytes = self._stored = 0

    def add(self, batches: Sequence[Batch]) -> None:
        self.parts += batches
        for batch in batches:
            self.count += net_size(batch)
            self._stored += batch.size + _TINY
            self.nbytes += batch.nbytes if batch.size > _TINY and type(batch) is not Parked else 0

    @property
    def untidy(self) -> bool:
        return self._stored > 3 * self.count + _SLACK

    def fold(self, parts: Sequence[Batch], same: Sequence[Batch]) -> None:
        """Put others in the place of the first parts, unless a reader has done so meanwhile."""
        if self.parts[0] is parts[0]:
            self.parts[: len(parts)] = same or [parts[0].slice(0, 0)]
            self._stored = sum(batch.size + _TINY for batch in self.parts)
            self.nbytes = sum(batch.nbytes for batch in in_memory(self.parts))

    def save(self) -> Saved:
        return {"rows": list(self.parts), "count": self.count}

    def read(self) -> Batch:
        parts = list(self.parts)
        if disk_of(parts):  # Even a single part may be several, joined.
            rows = consolidated([each.compact() for each in parts])
        else:
            if len(parts) > 1:
                self.fold(parts, [consolidated(parts)])
            rows = self.parts[0]
        return sort(rows.expanded().weighted(None), self._order)

    def pieces(self) -> Iterator[Batch]:
        """What `read` gives, without all of it being in memory at once."""
        for rows in netted(list(self.parts), self._order) if disk_of(self.parts) else [self.read()]:
            yield from rows.expanded().weighted(None).pieces()


class Keep:
    """The bytes that a flow's growing views may hold between them. The largest gives way."""

    def __init__(self, limit: int) -> None:
        self.limit, self.total = limit, 0
        self.logs: list[Log] = []

    def release(self, log: "Log") -> None:
        """Its view has been dropped."""
        self.logs.remove(log)
        self.total -= log.nbytes
        log.keep = Keep(self.limit)
        log.keep.logs, log.keep.total = [log], log.nbytes

    def grew(self, nbytes: int) -> None:
        self.total += nbytes
        while self.total > self.limit:
            largest = max(self.logs, key=lambda log: log.nbytes)
            self.total -= largest.drop_oldest(self.total - self.limit)


class Log:
    """A view that only grows: its newest rows."""

    def __init__(self, schema: pa.Schema, keep: Keep) -> None:
        self._schema, self.keep = schema, keep
        self._parts: deque[tuple[Batch, int]] = deque()
        self.count = self.dropped = self.nbytes = self._small = 0
        keep.logs.append(self)

    def add(self, batches: Sequence[Batch]) -> None:
        before = self.nbytes
        for batch in batches:
            self.count += batch.size
            self._append(batch)
            self._small += batch.size < _SMALL
            if self._small == _TINY:
                self._merge_small()
        self.keep.grew(self.nbytes - before)

    def save(self) -> Saved:
        return {"rows": [batch for batch, _ in self._parts], "count": self.count}

    def restore(self, saved: Saved) -> None:
        self.skip(saved["count"] - sum(batch.size for batch in saved["rows"]))
        self.add(saved["rows"])

    def skip(self, rows: int) -> None:
        """Count rows that were never kept. Only the newest may stay, so all before them go."""
        self.keep.total -= self.nbytes
        self._parts.clear()
        self.dropped = self.count = self.count + rows
        self.nbytes = 0

    def drop_oldest(self, nbytes: int) -> int:
        """Returns the bytes freed."""
        batch, size = self._parts.popleft()
        rows = min(batch.size, -(-nbytes * batch.size // max(size, 1)))
        if left := size * (batch.size - rows) // batch.size:
            self._parts.appendleft((batch.slice(rows, batch.size), left))
        self.dropped += rows if left else batch.size
        self.nbytes -= size - left
        return size - left

    def read(self, newest: int | None = None) -> list[Batch]:
        wanted, found = self.count if newest is None else newest, []
        for batch, _ in reversed(self._parts):
            if wanted <= 0:
                break
            found.append(batch.slice(max(0, batch.size - wanted), batch.size))
            wanted -= batch.size
        return found[::-1] or [Batch.empty(self._schema.types)]

    def _merge_small(self) -> None:
        """A small batch costs far more than its rows."""
        small, self._small = [], 0
        while self._parts and self._parts[-1][0].size < _SMALL:
            batch, nbytes = self._parts.pop()
            small.append(batch)
            self.nbytes -= nbytes
        self._append(Batch.concat(small[::-1]))

    def _append(self, batch: Batch) -> None:
        self._parts.append((batch, nbytes := batch.nbytes))
        self.nbytes += nbytes
