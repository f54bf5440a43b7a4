from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.sharding import Heirs, shards_by
from flowgraph.core.specs import Match
from flowgraph.core.state.bag import Bag
from flowgraph.core.state.deadlines import Deadlines
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.marks import Marks
from flowgraph.core.state.pile import Pile
from flowgraph.core.state.saving import Kept
from flowgraph.core.time import BEGINNING, END, shift
from flowgraph.core.types import BOOLEAN, INTEGER


class _Side(Kept):
    """The stored rows of one input, by join key."""

    def __init__(
        self, table: KeyTable, types: Sequence[pa.DataType], exprs: Sequence[Expr], alone: bool
    ) -> None:
        self.types, self.exprs = types, exprs
        self.alone = alone
        """Whether a row's output depends on its having a partner at all."""
        self.bag, self.expiry = Bag(table, types), Deadlines()
        self.partners = self.bag.table.column(np.int64)
        self.known, self.seen = Marks(self.bag.table), Marks(self.bag.table)
        self.reach = (0, 0)
        """With a band: the least and the most by which a partner's time can exceed a row's."""
        self.ended = False
        self.failed = 0
        """How many of the input's rows are not stored because their keys failed."""
        self.kept = ("bag", "expiry", "ended", "failed", *["partners"] * alone)

    def rebuild(self) -> None:
        self.known.mark(self.bag.table.slots())


class Join(Operator):
    """A symmetric hash join of any kind. Each batch meets the rows stored for the other side.

    With a band, the key includes a stretch of time, so a row is compared only with its neighbours
    in time; it is dropped once the other side's watermark is past its reach, and only then shown
    as unmatched, so nothing is retracted. Otherwise a side is stored until the other one ends.
    """

    kept = ("_table", "_sides", "_waiting", "counts")

    def __init__(self, left: pa.Schema, right: pa.Schema, match: Match, table_ends: bool) -> None:
        """`table_ends` says that a looked-up side is finite, and so is to be waited for."""
        self._match, self._names, self._table_ends = match, left.names + right.names, table_ends
        kind, band = match.kind, match.band
        times: list[list[Expr]] = [[band.left], [band.right]] if band else [[], []]
        self._table = KeyTable([key.type for key in match.left_keys] + [INTEGER] * bool(band))
        self._sides = (
            _Side(
                self._table,
                left.types,
                [*match.left_keys, *times[0]],
                kind not in ("inner", "right"),
            ),
            _Side(
                self._table, right.types, [*match.right_keys, *times[1]], kind in ("right", "full")
            ),
        )
        if band:
            self._sides[0].reach, self._sides[1].reach = (
                (band.low, band.high),
                (-band.high, -band.low),
            )
            self._stretch = max(1, band.high - band.low + 1)
        self._marks, self._waiting = Marks(self._table), Pile()
        self.counts = np.zeros(3)
        """The left rows and the right rows that have met, and their pairs, less those retracted."""
        self.state = (
            self._table,
            self._waiting,
            *(part for side in self._sides for part in (side.bag, side.expiry)),
        )

    def on_batch(self, port: int, batch: Batch) -> Output:
        if self._match.table == 1 - port and not self._sides[1 - port].ended:
            self._waiting.add(batch, np.zeros(batch.size, np.int64))
            return ()
        return self._meet(port, batch)

    def on_step(self, watermarks: Sequence[int]) -> Output:
        table = self._match.table
        for side, watermark in zip(self._sides, watermarks, strict=True):
            side.ended |= watermark == END
        if table is not None and (self._sides[table].ended or not self._table_ends):
            for rows, _ in self._waiting.release(END):
                for piece in rows.pieces():
                    yield from self._meet(1 - table, piece)
        if table is not None and len(self._waiting):
            self._sides[1 - table].ended = False
        for port, side in enumerate(self._sides):
            if self._match.band:
                for slots, _ in side.expiry.release(watermarks[1 - port]):
                    yield from self._expire(port, slots)
            elif self._sides[1 - port].ended and len(side.bag):
                self._drop(side, side.bag.table.slots())

    def watermark(self, watermarks: Sequence[int]) -> int:
        if (table := self._match.table) is not None:
            return BEGINNING if len(self._waiting) else watermarks[1 - table]
        if not self._match.band:
            return END if min(watermarks) == END else BEGINNING
        # A new row may meet a stored one, as early as it can reach.
        reached = (
            shift(mark, min(0, side.reach[0]))
            for mark, side in zip(watermarks, self._sides, strict=True)
        )
        return min(reached)

    def recalls_input(self, port: int) -> bool:
        return not self._match.band and self._stores(port) and not self._sides[port].failed

    def input_contents(self, port: int) -> Iterator[Batch]:
        bag = self._sides[port].bag
        return map(bag.rows, bag.table.slots_in_pieces())

    def divide(self, heirs: Heirs[Self]) -> None:
        heirs.all[0].counts = self.counts
        for waiting, _ in self._waiting.release(END):
            stream = int(self._match.table == 0)
            shards = shards_by(waiting, self._sides[stream].exprs, heirs.count)
            for shard, heir in enumerate(heirs.all, heirs.first):
                own = waiting.filter(shards == shard)
                heir._waiting.add(own, np.zeros(own.size, np.int64))
        for port, side in enumerate(self._sides):
            heirs.all[0]._sides[port].failed = side.failed
            for heir in heirs.all:
                heir._sides[port].ended = side.ended
            timeless = ((each, each) for each in side.bag.table.slots_in_pieces())
            for slots, ends in side.expiry.release(END) if self._match.band else timeless:
                keys = self._table.keys(side.bag.groups(slots))
                for heir, rows in heirs.of(keys.select(range(len(self._match.left_keys)))):
                    stored = side.bag.rows(slots[rows]), side.partners.values[slots[rows]]
                    heir._store(port, heir._table.intern(keys.take(rows)), *stored, ends[rows])

    def _stores(self, port: int) -> bool:
        """Whether a later row of the other input could meet this one's."""
        match = self._match
        return match.table != 1 - port and bool(match.band or not self._sides[1 - port].ended)

    def _meet(self, port: int, batch: Batch) -> Output:
        side, other, band = self._sides[port], self._sides[1 - port], self._match.band
        batch, values, failures = compute(side.exprs, batch)
        side.failed += sum(int(each.rows.counts().sum()) for each in failures)
        names = self._names[: len(side.types)] if port == 0 else self._names[len(other.types) :]
        yield from (Failure(each.rows, each.reason, names) for each in failures)
        if not batch.size:
            return
        self.counts[port] += _net(batch)
        keys = values.select(range(len(self._match.left_keys)))
        times = arrays.values(values.column(keys.width)) if band else np.zeros(0, np.int64)
        groups = self._table.intern(self._keyed(keys, times, 0)) if self._stores(port) else None
        partners = np.zeros(batch.size, np.int64)
        if self._match.table != port and len(other.bag):
            for found in self._candidates(side, keys, times, groups):
                rows = (found >= 0).nonzero()[0]
                for owners, slots in other.bag.members_in_pieces(found[rows]):
                    yield from self._pair(port, batch, rows[owners], slots, partners)
        shown = partners > 0 if band else np.ones(batch.size, np.bool_)
        if side.alone and shown.any():
            yield self._alone(port, batch.filter(shown), partners[shown] != 0)
        if groups is not None:
            self._store(port, groups, batch, partners, times + side.reach[1] if band else times)

    def _store(
        self, port: int, groups: Indices, batch: Batch, partners: Indices, ends: Indices
    ) -> None:
        """With a band, `ends` has the latest time that each row's partner can have."""
        side = self._sides[port]
        slots = side.bag.place(groups, batch)
        side.partners.values[slots] = partners
        if self._match.band:
            fresh = side.known.first_rows(slots)
            side.expiry.add(slots[fresh], ends[fresh])
        if len(side.bag.change(slots, groups, batch.counts())):
            self._free_empty(groups)

    def _keyed(self, keys: Batch, times: Indices, ahead: int) -> Batch:
        if not self._match.band:
            return keys
        return keys.beside([arrays.column((times + ahead) // self._stretch)])

    def _candidates(
        self, side: _Side, keys: Batch, times: Indices, groups: Indices | None
    ) -> Iterator[Indices]:
        """For each row, a group in which its partners may be, or -1: one such array, or two."""
        valid = np.ones(keys.size, np.bool_)
        for column in () if self._match.nulls_match else keys.columns():
            if (present := arrays.validity(column)) is not None:
                valid &= present
        first, last = side.reach
        if first == 0 and groups is not None:
            found = groups
        else:
            found = self._table.find(self._keyed(keys, times, first))
        yield np.where(valid, found, -1)
        if last > first:
            second = self._table.find(self._keyed(keys, times, last))
            yield np.where(valid & (second != found), second, -1)

    def _pair(
        self, port: int, batch: Batch, rows: Indices, slots: Indices, partners: Indices
    ) -> Output:
        other = self._sides[1 - port]
        mine, theirs = batch.take(rows), other.bag.rows(slots)
        pairs = mine.beside(theirs) if port == 0 else theirs.beside(mine)
        pairs = pairs.weighted(mine.counts() * theirs.counts())
        if (residual := self._match.residual) is not None:
            numbered = pairs.beside([arrays.column(np.arange(pairs.size))])
            numbered, verdict, failures = compute([residual], numbered)
            for failure in failures:
                yield Failure(failure.rows.select(range(pairs.width)), failure.reason, self._names)
            met = arrays.values(numbered.column(pairs.width))[arrays.truth(verdict.column(0))]
            pairs, rows, slots = pairs.take(met), rows[met], slots[met]
        self.counts[2] += _net(pairs)
        if self._match.kind not in ("semi", "anti", "mark"):
            yield pairs if (pairs.counts() != 1).any() else pairs.weighted(None)
        if self._sides[port].alone:
            np.add.at(partners, rows, other.bag.counts(slots))
        if other.alone:
            yield from self._count_partners(1 - port, slots, batch.counts()[rows])

    def _count_partners(self, port: int, slots: Indices, weights: Indices) -> Output:
        """Stored rows gain or lose partners; those that get their first or lose their last flip."""
        side = self._sides[port]
        distinct = side.seen.distinct(slots)
        before = side.partners.values[distinct] != 0
        np.add.at(side.partners.values, slots, weights)
        flipped = before != (side.partners.values[distinct] != 0)
        if flipped.any():
            rows = side.bag.rows(distinct[flipped])
            if not self._match.band:
                yield self._alone(port, rows.weighted(-rows.counts()), before[flipped])
            yield self._alone(port, rows, ~before[flipped])

    def _alone(self, port: int, rows: Batch, matched: Mask) -> Batch:
        """What rows add to the output by themselves, given whether each has a partner."""
        kind = self._match.kind
        if kind == "mark":
            return rows.beside([arrays.column(matched, BOOLEAN)])
        rows = rows.filter(matched if kind == "semi" else ~matched)
        if kind in ("semi", "anti"):
            return rows
        nulls = [pa.nulls(rows.size, type_) for type_ in self._sides[1 - port].types]
        return (
            rows.beside(nulls) if port == 0 else Batch(nulls, rows.size, rows.weights).beside(rows)
        )

    def _expire(self, port: int, slots: Indices) -> Output:
        side, unmatched = self._sides[port], []
        if side.alone and len(lonely := slots[side.partners.values[slots] == 0]):
            unmatched.append(
                self._alone(port, side.bag.rows(lonely), np.zeros(len(lonely), np.bool_))
            )
        self._drop(side, slots)
        return unmatched

    def _drop(self, side: _Side, slots: Indices) -> None:
        groups = side.bag.groups(slots)
        side.bag.remove(slots)
        self._free_empty(groups)

    def _free_empty(self, groups: Indices) -> None:
        groups = self._marks.distinct(groups)
        left, right = (side.bag.sizes(groups) for side in self._sides)
        self._table.free(groups[left + right == 0])


def _net(batch: Batch) -> int:
    return batch.size if batch.weights is None else int(batch.weights.sum())
