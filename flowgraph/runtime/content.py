"""The rows that a view holds, as of the last step that was published."""

from collections import deque
from collections.abc import Iterator, Sequence

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.order import SortKey, sort, total_order
from flowgraph.core.saved import Saved

_TINY = 64
_SMALL = 4096
_SLACK = 4096


def consolidated(batches: Sequence[Batch]) -> Batch:
    """The net change that weighted batches make."""
    if all(batch.weights is None for batch in batches):
        return Batch.concat(batches)
    from flowgraph.core.state.netting import consolidate

    return consolidate(batches)


def whole_rows(parts: Sequence[Batch]) -> Iterator[Batch]:
    """What a view's parts add up to, in pieces."""
    revised = any(each.weights is not None for each in parts)
    for part in [consolidated(parts)] if revised else parts:
        yield from part.pieces()


class Table:
    """A view whose rows can change: its changes, folded together when most of them cancel out."""

    def __init__(self, schema: pa.Schema, order: Sequence[SortKey]) -> None:
        self._order = total_order(order, len(schema)) if order else []
        self.parts = [Batch.empty(schema.types)]
        self.count = self.nbytes = self._stored = 0

    def add(self, batches: Sequence[Batch]) -> None:
        self.parts += batches
        for batch in batches:
            self.count += batch.size if batch.weights is None else int(batch.weights.sum())
            self._stored += batch.size + _TINY
            self.nbytes += batch.nbytes if batch.size > _TINY else 0

    @property
    def untidy(self) -> bool:
        return self._stored > 3 * self.count + _SLACK

    def fold(self, parts: Sequence[Batch], base: Batch) -> None:
        """Put their sum in the place of the first parts, unless a reader has done so meanwhile."""
        if self.parts[0] is parts[0]:
            self.parts[: len(parts)] = [base]
            self._stored = sum(batch.size + _TINY for batch in self.parts)
            self.nbytes = sum(batch.nbytes for batch in self.parts)

    def save(self) -> Saved:
        return {"rows": list(self.parts), "count": self.count}

    def read(self) -> Batch:
        if len(self.parts) > 1:
            self.fold(parts := list(self.parts), consolidated(parts))
        return sort(self.parts[0].expanded().weighted(None), self._order)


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
