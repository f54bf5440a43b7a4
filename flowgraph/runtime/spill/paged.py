"""A keyed operator as shards that take turns in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.saved import Saved
from flowgraph.core.sharding import Heirs, shards_by
from flowgraph.core.state.saving import expect, fields
from flowgraph.core.time import END
from flowgraph.runtime.memory import LIMITS
from flowgraph.runtime.spill.buckets import dealt, gathered
from flowgraph.runtime.spill.tape import Tape
from flowgraph.runtime.spill.trees import park, unpark
from flowgraph.runtime.spill.wrapper import Room, Wrapper, weight

_MOST_SHARDS = 2**24
_STRIDE, _PASSES, _FEW = 4, 4, 16


@dataclass(eq=False)
class _Shard:
    """Number `place` of `count` equal ranges of the keys' hashes."""

    place: int
    count: int
    rows: int = 0
    stuck: int = 0
    """The rows that it had after a split that did not help, as when most are of one key."""
    lag: int = END
    """Its watermark, if that trails an empty operator's."""
    recalls: Sequence[bool] = ()
    """Its output, and then each input."""
    saved: Saved = None
    """Its state, while it is cold."""
    inbox: dict[int, deque[Batch]] = field(default_factory=dict)


@dataclass
class _Tally:
    rows: int = 0
    nbytes: int = 0

    def __len__(self) -> int:
        return self.rows


class Paged(Wrapper):
    """A step's rows wait, by shard, until it ends. Then each shard that has work is read once.

    A shard that outgrows half of `disk.piece` is split. For that its operator ends a step early,
    with the old watermarks, which leaves the sum of its output as it is.
    State: the shards last used, up to the node's share of the budget, and a piece of the input.
    """

    def __init__(
        self, room: Room, disk: Disk, operators: Sequence[Operator], watermarks: Sequence[int]
    ) -> None:
        super().__init__(room, disk, watermarks)
        assert room.ways.sharding
        self._sharding = room.ways.sharding
        self._blank, self._ports = self._sharding.make(), range(len(self._sharding.keys))
        self._hot: dict[_Shard, tuple[Operator, int]] = {}
        """With their bytes. The one last used comes last."""
        self._waiting: list[list[Batch]] = [[] for _ in self._ports]
        self._waiting_bytes, self._tally, self._is_new = 0, _Tally(), bool(operators)
        self.state = (self._tally,)
        self._shards = [_Shard(place, len(operators)) for place in range(len(operators))]
        for shard, operator in zip(self._shards, operators, strict=True):
            self._note(shard, operator)
        self._evict(0)

    def save(self) -> Saved:
        shards = [
            [e.place, e.count, e.rows, e.stuck, e.lag, list(e.recalls), self._saved(e)]
            for e in self._shards
        ]
        return {"paged": shards, "watermarks": self._watermarks}

    def restore(self, saved: Saved) -> None:
        shards, _ = fields(saved, "paged", "watermarks")
        expect(isinstance(shards, list) and shards, "a list of shards")
        self._shards = [_Shard(*each) for each in park(shards, self._disk)]
        self._tally.rows = sum(each.rows for each in self._shards)
        self.stride = _STRIDE * self._tally.rows

    def on_batch(self, port: int, batch: Batch) -> Output:
        batch, failures = self._room.ways.narrow(batch)
        if batch.size:
            self._waiting[port].append(batch := batch.compact())
            self._waiting_bytes += batch.nbytes
            if self._waiting_bytes > self._disk.piece:
                self._deal_waiting(self._disk.park)
        return failures

    def on_step(self, watermarks: Sequence[int]) -> Output:
        clock, time = self._room.ways.clock, self._sharding.time
        moved = self._is_new or clock(watermarks) != clock(self._watermarks)
        outputs = self._run(watermarks, moved)
        if not (time and moved):  # Even a sole shard may split before it emits.
            yield from outputs
            return
        tape = Tape(self._disk)
        for each in outputs:
            if isinstance(each, Failure):
                yield each
            elif each.size:
                tape.add(each, arrays.values(time.evaluate(each)))
        for rows, _ in tape.release(END):
            yield from rows.pieces()

    def watermark(self, watermarks: Sequence[int]) -> int:
        return min(self._blank.watermark(watermarks), *(each.lag for each in self._shards))

    @property
    def recalls(self) -> bool:
        return all(each.recalls[0] for each in self._shards)

    def contents(self) -> Iterator[Batch]:
        return (rows for each in self._shards for rows in self._read(each).contents())

    def recalls_input(self, port: int) -> bool:
        return all(each.recalls[1 + port] for each in self._shards)

    def input_contents(self, port: int) -> Iterator[Batch]:
        return (rows for each in self._shards for rows in self._read(each).input_contents(port))

    def _run(self, watermarks: Sequence[int], moved: bool) -> Output:
        self._deal_waiting(lambda rows: rows)
        due = [each for each in self._shards if moved or each.inbox]
        due.sort(key=self._hot.__contains__)
        while due:
            self._note(shard := due.pop(), self._read(shard))
            if not self._is_too_large(shard):
                yield from self._feed(shard, watermarks)
            if self._is_too_large(shard):
                due += (each for each in self._split(shard) if moved or each.inbox)
            else:
                yield from self._hot[shard][0].on_step(watermarks)
                self._note(shard, self._hot[shard][0], watermarks)
            self._evict(self._room.budget.share(self._room) - 2 * self._disk.piece)
            self._disk.trim()
        self._watermarks, self._is_new = list(map(int, watermarks)), False
        self.stride = max(self.stride, _STRIDE * self._tally.rows)

    def _feed(self, shard: _Shard, watermarks: Sequence[int]) -> Output:
        """It stops early if the shard must be split. A table that is looked up goes first."""
        operator, marks, table = self._hot[shard][0], list(self._watermarks), self._room.ways.table
        for port in sorted(shard.inbox, key=lambda each: each != table):
            if table == 1 - port:
                marks[table] = watermarks[table]
                yield from operator.on_step(marks)
            for rows in gathered(_drained(shard.inbox[port]), self._disk.piece // 16):
                for piece in rows.pieces():
                    yield from operator.on_batch(port, piece)
                self._note(shard, operator)
                if self._is_too_large(shard) and port != table:
                    yield from operator.on_step(marks)
                    self._note(shard, operator, watermarks)  # Its heirs may take no step.
                if self._is_too_large(shard):
                    return
            del shard.inbox[port]

    def _is_too_large(self, shard: _Shard) -> bool:
        may_split = shard.rows > 2 * shard.stuck + _FEW and shard.count * LIMITS.fan <= _MOST_SHARDS
        return may_split and self._hot[shard][1] > self._shard_bytes

    @property
    def _shard_bytes(self) -> int:
        return max(self._disk.piece // 2, 2 * LIMITS.least_piece)

    def _split(self, shard: _Shard) -> list[_Shard]:
        """New tables have much room to spare, so a few are made at a time, from a copy on disk."""
        unread = sum(rows.size for queue in shard.inbox.values() for rows in queue)
        wanted = self._hot[shard][1] * (1 + unread // shard.rows) // self._shard_bytes
        factor = min(LIMITS.fan, 2 << wanted.bit_length())
        first, count = shard.place * factor, shard.count * factor
        heirs = [_Shard(first + each, count, lag=shard.lag) for each in range(factor)]
        at_once = max(factor // _PASSES, min(factor, _PASSES))
        for start in range(0, factor, at_once):
            self._evict(0)
            self._bequeath(shard, heirs[start : start + at_once])
        at = self._shards.index(shard)
        self._shards[at : at + 1] = heirs
        self._tally.rows -= shard.rows
        for port, queue in shard.inbox.items():
            self._deal(port, _drained(queue), heirs, self._disk.park)
        return heirs

    def _bequeath(self, shard: _Shard, heirs: Sequence[_Shard]) -> None:
        operators = [self._sharding.make() for _ in heirs]
        self._read(shard).divide(Heirs(operators, heirs[0].place, heirs[0].count))
        for heir, operator in zip(heirs, operators, strict=True):
            self._note(heir, operator)
            if 4 * heir.rows > 3 * shard.rows:
                heir.stuck = heir.rows
                self._room.budget.insist(self._room.name, weight(operator))

    def _deal_waiting(self, put: Callable[[Batch], Batch]) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [[] for _ in self._ports], 0
        for port, batches in enumerate(waiting):
            self._deal(port, _drained(deque(batches)), self._shards, put)

    def _deal(
        self,
        port: int,
        batches: Iterable[Batch],
        shards: Sequence[_Shard],
        put: Callable[[Batch], Batch],
    ) -> None:
        for rows in gathered(batches, self._disk.piece):
            finest = max(each.count for each in shards)
            starts = np.array([each.place * finest // each.count for each in shards])
            places = shards_by(rows, self._sharding.keys[port], finest)
            for at, own in dealt(rows, starts[1:].searchsorted(places, "right"), len(shards)):
                shards[at].inbox.setdefault(port, deque()).append(put(own))

    def _note(self, shard: _Shard, operator: Operator, marks: Sequence[int] = ()) -> None:
        """The shard is in memory, and has just been used."""
        nbytes, rows = weight(operator), sum(map(len, operator.state))
        self._tally.nbytes += nbytes - self._hot.pop(shard, (operator, 0))[1]
        self._tally.rows += rows - shard.rows
        self._hot[shard], shard.rows, shard.saved = (operator, nbytes), rows, None
        shard.recalls = [operator.recalls, *map(operator.recalls_input, self._ports)]
        if marks:
            own = int(operator.watermark(marks))
            shard.lag = own if own < self._blank.watermark(marks) else END

    def _evict(self, nbytes_left: int) -> None:
        while self._hot and (nbytes_left <= 0 or self._tally.nbytes > nbytes_left):
            operator, nbytes = self._hot[shard := next(iter(self._hot))]
            shard.saved = park(operator.save(), self._disk)
            self._tally.nbytes -= nbytes
            del self._hot[shard]

    def _read(self, shard: _Shard) -> Operator:
        if shard in self._hot:
            return self._hot[shard][0]
        (operator := self._sharding.make()).restore(unpark(shard.saved))
        return operator

    def _saved(self, shard: _Shard) -> Any:
        return self._hot[shard][0].save() if shard in self._hot else shard.saved


def _drained(queue: deque[Batch]) -> Iterator[Batch]:
    while queue:
        yield queue.popleft()
