"""The geometries that an operator consults, and their rows, as they change from step to step."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Call, Expr, compute
from flowgraph.core.operator import Failure, State
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.types import BYTES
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

    def take(self, batch: Batch) -> Iterator[Failure]:
        """Note a change."""
        raise NotImplementedError

    def settle(self) -> None:
        """Let the changes take effect."""
        raise NotImplementedError


class SetRoster(Roster):
    def __init__(self, source: GeoSource) -> None:
        self._source, self._newest = source, source.geoset.snapshot()
        self.settle()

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
        self.rows, self.state = Batch.empty(spec.schema.types), (self._keys,)

    def take(self, batch: Batch) -> Iterator[Failure]:
        reader = ShapeReader(self._spec.geometry)
        batch, _, failures = compute([reader.expr], batch)
        if batch.size:
            self._changes.append((batch, reader.geometries.shapes[reader.places]))
            self.is_stale = True
        return (Failure(each.rows, each.reason, self._spec.schema.names) for each in failures)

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
