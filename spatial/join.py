"""The operator behind a join on ST_Contains and its kin."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import BOOLEAN
from flowgraph.spatial.column import Geometries
from flowgraph.spatial.joining import JoinSpec
from flowgraph.spatial.nearby import Metres, Nearby
from flowgraph.spatial.roster import ShapeReader
from flowgraph.spatial.snapshot import Snapshot

_SEARCHED_ROWS = 2048


class _Table(NamedTuple):
    """The indexed side at one step."""

    snapshot: Snapshot
    rows: Batch
    nearby: Nearby
    reach: Metres
    """Of each member, where the distance is the table's."""


class SpatialJoin(Operator):
    """Each row of one side finds its partners in an index of the other, the table.

    State: the table; the rows that wait for a finite one to end; and, if the table's changes
    revise what was emitted, every row.
    """

    kept = ("_roster", "_waiting", "_seen", "_counts", "_is_ready")

    def __init__(self, spec: JoinSpec) -> None:
        self._spec, self._roster = spec, spec.regions.roster()
        self._waiting, self._seen = Pile(), KeyTable(spec.rows.types)
        self._counts = self._seen.column(np.int64)
        self.state = (self._waiting, self._seen, *self._roster.state)
        self._is_ready = spec.regions.source is not None
        self._table, self._is_warm = self._read_table(), False

    def rebuild(self) -> None:
        self._table, self._is_warm = self._read_table(), False

    def is_slow(self, rows: int) -> bool:
        """An index is built when it is first asked."""
        return not (self._is_warm and self._table.nearby.locates) or self._roster.is_stale

    def is_pure(self, port: int) -> bool:
        """Only points gain by that: other geometries take turns at the prepared members."""
        spec = self._spec
        looks_up = port == 1 - spec.side and self._is_ready and not spec.revises
        return looks_up and spec.makes_points and self._table.nearby.locates

    def watermark(self, watermarks: Sequence[int]) -> int:
        held = len(self._waiting) or self._spec.revises
        return BEGINNING if held else watermarks[1 - self._spec.side]

    def on_batch(self, port: int, batch: Batch) -> Output:
        if port != 1 - self._spec.side:
            yield from self._roster.take(batch)
        elif self._is_ready:
            yield from self._meet(batch)
        else:
            self._waiting.add(batch, np.zeros(batch.size, np.int64))

    def on_step(self, watermarks: Sequence[int]) -> Output:
        spec, ended = self._spec, watermarks[self._spec.side] == END
        if spec.table_ends and not (ended or self._is_ready):
            return
        if self._roster.is_stale:
            self._roster.settle()
            old, self._table, self._is_warm = self._table, self._read_table(), False
            yield from self._revise(old)
        self._is_ready |= ended
        for rows, _ in self._waiting.release(END):
            for piece in rows.pieces():
                yield from self._meet(piece)

    def _read_table(self) -> _Table:
        spec, snapshot, rows = self._spec, self._roster.snapshot, self._roster.rows
        for condition in spec.conditions:
            rows = rows.weighted(rows.counts() * arrays.truth(condition.evaluate(rows)))
        rows = compute(spec.columns, rows)[1].weighted(rows.counts())
        reach = _metres(spec.table_reach, rows)
        return _Table(snapshot, rows, Nearby(snapshot, spec.predicate), reach)

    def _meet(self, batch: Batch) -> Output:
        if self._spec.revises:
            slots = self._seen.intern(batch)
            np.add.at(self._counts.values, slots, batch.counts())
            self._seen.free(np.unique(slots[self._counts.values[slots] == 0]))
        return self._join(batch, self._table)

    def _revise(self, old: _Table) -> Output:
        """Join again the rows that meet a member that has changed."""
        if not len(slots := self._seen.slots()):
            return
        changed = self._table.snapshot.revisions > old.snapshot.version
        for piece in self._seen.keys(slots).weighted(self._counts.values[slots]).pieces():
            piece, hit = self._readable(piece)[0], []
            for table in (old, self._table):
                hit += [rows[changed[members]] for rows, members in self._pairs(piece, table)]
            if hit and (piece := piece.take(np.unique(np.concatenate(hit)))).size:
                yield from self._join(piece.weighted(-piece.counts()), old)
                yield from self._join(piece, self._table)

    def _readable(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        """The rows that have a geometry or a NULL, with that as a last column, and the others."""
        batch, values, failures = compute([self._spec.geometry], batch)
        if batch.size and not self._spec.makes_points:
            batch, _, more = compute([ShapeReader(self._spec.geometry).expr], batch)
            values, failures = (compute([self._spec.geometry], batch)[1], failures + more)
        return batch.beside(values), failures

    def _pairs(self, batch: Batch, table: _Table) -> Iterator[tuple[Indices, Indices]]:

        column = batch.column(batch.width - 1)
        known = np.arange(batch.size)
        if (valid := arrays.validity(column)) is not None:
            known, column = known[valid], column.drop_null()
        if not len(known) or not table.rows.size:
            return
        if located := table.nearby.locate(column):
            self._is_warm = True
            yield known[located[0]], located[1]
            return
        self._is_warm = False
        own = _metres(self._spec.reach, batch)[known]
        widest = np.fmax.reduce(table.reach)
        for start in range(0, len(known), _SEARCHED_ROWS):
            part = slice(start, start + _SEARCHED_ROWS)
            shapes, places = Geometries.read_valid(column[part])
            rows, members, metres = table.nearby.search(shapes, places, own[part] + widest)
            if metres is not None:
                near = metres <= own[part][rows] + table.reach[members]
                rows, members = rows[near], members[near]
            yield known[part][rows], members

    def _join(self, batch: Batch, table: _Table) -> Output:
        spec = self._spec
        own = range(len(spec.rows))
        readable, failures = self._readable(batch.select(own))
        yield from (Failure(each.rows, each.reason, spec.rows.names) for each in failures)
        batch, matched = readable.select(own), np.zeros(readable.size, np.bool_)
        for found in self._pairs(readable, table):
            for start in range(0, len(found[0]), BATCH_ROWS):
                rows, members = (each[start : start + BATCH_ROWS] for each in found)
                pairs = self._paired(batch.take(rows), table.rows.take(members))
                if not (present := pairs.counts() != 0).all():
                    pairs, rows = pairs.filter(present), rows[present]
                if spec.residual is not None:
                    numbered = pairs.beside([arrays.column(rows)])
                    numbered, verdict, failures = compute([spec.residual], numbered)
                    for each in failures:
                        yield Failure(each.rows.select(range(pairs.width)), each.reason, spec.names)
                    numbered = numbered.filter(arrays.truth(verdict.column(0)))
                    rows = arrays.values(numbered.column(pairs.width))
                    pairs = numbered.select(range(pairs.width))
                matched[rows] = True
                if spec.kind in ("inner", "left", "right"):
                    yield _plain(pairs)
        if spec.kind == "mark":
            yield batch.beside([arrays.column(matched, BOOLEAN)])
        elif spec.kind in ("semi", "anti"):
            yield batch.filter(matched == (spec.kind == "semi"))
        elif spec.kind != "inner":
            alone = batch.filter(~matched)
            nulls = Batch([pa.nulls(alone.size, each.type) for each in spec.columns], alone.size)
            yield _plain(self._paired(alone, nulls))

    def _paired(self, rows: Batch, members: Batch) -> Batch:
        pairs = rows.beside(members) if self._spec.side else members.beside(rows)
        return pairs.weighted(rows.counts() * members.counts())


def _plain(batch: Batch) -> Batch:
    return batch if (batch.counts() != 1).any() else batch.weighted(None)


def _metres(distance: Expr | None, batch: Batch) -> Metres:
    if distance is None:
        return np.zeros(batch.size)
    return arrays.values(distance.evaluate(batch).fill_null(math.nan))
