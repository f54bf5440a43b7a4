"""The geometries that an operator consults, and their rows, as they change from step to step."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.errors import CheckpointError
from flowgraph.core.expr import Call, Expr, compute
from flowgraph.core.operator import Failure, State
from flowgraph.core.saved import Saved
from flowgraph.core.state.journal import Journal
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.saving import expect, fields
from flowgraph.core.types import BYTES, sql_name
from flowgraph.spatial.column import Geometries
from flowgraph.spatial.members import Members
from flowgraph.spatial.regions import Regions, Revision
from flowgraph.spatial.shapes import Shapes
from flowgraph.spatial.snapshot import Snapshot
from flowgraph.spatial.source import GeoSource


class Roster:
    """`rows` has a row for each member number of `snapshot`, weighted by how often it is there."""

    snapshot: Snapshot
    rows: Batch
    is_stale = False
    """Whether `settle` has work to do."""
    state: Sequence[State] = ()
    renumbered: Indices
    """After `restore`: the number that each member now has, by the one that it had."""

    def take(self, batch: Batch) -> Iterator[Failure]:
        """Note a change."""
        raise NotImplementedError

    def settle(self) -> None:
        """Let the changes take effect."""
        raise NotImplementedError


class SetRoster(Roster):
    def __init__(self, source: GeoSource) -> None:
        source.geoset.history()  # Changes count from here.
        self._source, self._newest = source, source.geoset.snapshot()
        self.settle()

    def save(self) -> Saved:
        return {
            "columns": self._columns(),
            "set": self._source.geoset.history().save(self.snapshot),
        }

    def restore(self, saved: Saved) -> None:
        """It stands where it stood, and is stale if the set is now another."""
        columns, members = fields(saved, "columns", "set")
        if columns != self._columns():
            raise CheckpointError(
                f"The regions had the columns {columns} at the checkpoint, and now have "
                f"{self._columns()}. Give them those columns again, rename the source so that its "
                "queries start anew, or start with an empty folder."
            )
        self._newest, now, self.renumbered = self._source.geoset.history().restore(members)
        self.settle()
        self._newest, self.is_stale = now, now is not self.snapshot

    def _columns(self) -> str:
        return ", ".join(f"{each.name} {sql_name(each.type)}" for each in self._source.schema)

    def take(self, batch: Batch) -> Iterator[Failure]:
        if isinstance(batch, Revision) and batch.snapshot.version > self._newest.version:
            self._newest, self.is_stale = batch.snapshot, True
        return iter(())

    def settle(self) -> None:
        self.snapshot, self.is_stale = self._newest, False
        counts = self.snapshot.present.astype(np.int64)
        self.rows = self._source.rows(self.snapshot).weighted(counts)


class TableRoster(Roster):
    """A member's number is its key's slot. No slot is used again in the step that frees it."""

    def __init__(self, spec: Regions) -> None:
        self._spec, self._changes = spec, list[tuple[Batch, Shapes]]()
        self._keys = KeyTable([spec.schema.types[each] for each in spec.key])
        self.snapshot = Snapshot(_members(np.arange(0), np.empty(0, object)))
        self._journal, self._saved_version = Journal(), 0
        self.rows, self.state = Batch.empty(spec.schema.types), (self._keys, self._journal)

    def save(self) -> Saved:
        changed = (self.snapshot.revisions > self._saved_version).nonzero()[0]
        self._journal.put(changed, self.rows.take(changed))
        self._saved_version = self.snapshot.version
        waiting = [batch for batch, _ in self._changes]
        rows = self._journal.save()
        return {"keys": self._keys.save(), "size": self.rows.size, "rows": rows, "waiting": waiting}

    def restore(self, saved: Saved) -> None:
        keys, size, rows, waiting = fields(saved, "keys", "size", "rows", "waiting")
        self._keys.restore(keys)
        self._journal.restore(rows)
        self.renumbered, shapes = np.arange(size), np.empty(size, object)
        blank = Batch([pa.nulls(1, each) for each in self._spec.schema.types], 1, np.zeros(1, int))
        parts, picks = [blank], np.zeros(size, np.int64)
        if found := self._journal.read():
            numbers, present = found
            expect(numbers[0] >= 0 and numbers[-1] < size, f"a table of {size} regions")
            _, shapes[numbers], _ = self._read(present)
            parts, picks[numbers] = [blank, present], 1 + np.arange(len(numbers))
        self.snapshot = Snapshot(_members(self.renumbered, shapes))
        self.rows = Batch.concat(parts).take(picks).compact()
        self._changes = [(batch, self._read(batch)[1]) for batch in waiting]
        self.is_stale = bool(waiting)

    def take(self, batch: Batch) -> Iterator[Failure]:
        batch, shapes, failures = self._read(batch)
        if batch.size:
            self._changes.append((batch.compact(), shapes))
            self.is_stale = True
        return (Failure(each.rows, each.reason, self._spec.schema.names) for each in failures)

    def _read(self, batch: Batch) -> tuple[Batch, Shapes, list[Failure]]:
        reader = ShapeReader(self._spec.geometry)
        batch, _, failures = compute([reader.expr], batch)
        shapes = reader.geometries.shapes[reader.places] if batch.size else np.empty(0, object)
        return batch, shapes, failures

    def settle(self) -> None:
        batches, shapes = zip(*self._changes, strict=True)
        changes, known = Batch.concat(batches), self.rows.size
        slots = self._keys.intern(changes.select(self._spec.key))
        counts = np.zeros(max(known, int(slots.max()) + 1), np.int64)
        counts[:known] = self.rows.counts()
        np.add.at(counts, slots, changes.counts())
        picks = np.arange(len(counts))
        picks[slots] = known + np.arange(len(slots))  # A key's newest row is its last.
        touched = np.unique(slots)
        newest = np.concatenate(shapes)[picks[touched] - known]
        newest[counts[touched] == 0] = None
        self.snapshot = self.snapshot.with_members(_members(touched, newest))
        self.rows = Batch.concat([self.rows, changes]).take(picks).compact().weighted(counts)
        self._keys.free(touched[counts[touched] == 0])
        self._changes, self.is_stale = [], False


class ShapeReader:
    """`expr` fails on the rows that have no valid geometry, and keeps the shapes it last read."""

    def __init__(self, geometry: Expr) -> None:
        self.expr = Call("read", (geometry,), BYTES, self.read, True, "{}")

    def read(self, column: pa.Array) -> pa.Array:
        self.geometries, self.places = Geometries.read_valid(column)
        return column


def bad_geometries(geometry: Expr, batch: Batch) -> list[tuple[int, str]]:
    """The rows that a roster would not take, each with the reason."""
    numbered = batch.beside([arrays.column(np.arange(batch.size))])
    _, _, failures = compute([ShapeReader(geometry).expr], numbered)
    return [
        (row, each.reason) for each in failures for row in each.rows.column(batch.width).to_pylist()
    ]


def _members(numbers: Indices, shapes: Shapes) -> Members:
    return Members(arrays.column(numbers), None, {}, shapes, {})
