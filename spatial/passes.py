"""The operator behind `passes`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.expr import RowError, compute
from flowgraph.core.operator import Operator, Output
from flowgraph.spatial.column import Geometries
from flowgraph.spatial.coordinates import is_on_earth, why_off_earth
from flowgraph.spatial.passing import FIGURES, PassesSpec
from flowgraph.spatial.points import refusal
from flowgraph.spatial.roster import ShapeReader
from flowgraph.spatial.routes import route


class _RouteReader(ShapeReader):
    def read(self, column: pa.Array) -> pa.Array:
        self.geometries, self.places = Geometries.read(column)
        shapes = self.geometries.shapes
        if (is_region := shapely.get_dimensions(shapes) == 2).any():
            raise RowError("it is a region, and a route must be a line.", is_region[self.places])
        corners = shapely.bounds(shapes).reshape(-1, 2)
        for corner in (~is_on_earth(*np.nan_to_num(corners).T)).nonzero()[0]:
            raise refusal(why_off_earth(*corners[corner]), self.places == corner // 2)
        return column


class Passes(Operator):
    """Each route meets the regions as they stand. State: only the regions."""

    kept = ("_roster",)

    def __init__(self, spec: PassesSpec) -> None:
        self._spec, self._roster = spec, spec.regions.roster()
        self.state = self._roster.state

    def is_slow(self, rows: int) -> bool:
        return rows > 0  # One route may have a million points.

    def is_pure(self, port: int) -> bool:
        return not (port or self._roster.is_stale)

    def watermark(self, watermarks: Sequence[int]) -> int:
        return watermarks[0]

    def on_batch(self, port: int, batch: Batch) -> Output:
        if port:
            yield from self._roster.take(batch)
            return
        if self._roster.is_stale:
            self._roster.settle()
        reader = _RouteReader(self._spec.route)
        batch, _, failures = compute([reader.expr], batch)
        yield from failures
        if not batch.size:
            return
        now, shapes = self._roster.snapshot, reader.geometries.shapes[reader.places]
        given = (~shapely.is_missing(shapes)).nonzero()[0]
        if not len(given) or not len(now.ids):
            return
        found = route(now, shapes[given]).combine_chunks()
        if not found.num_rows:
            return
        rows = given[found["curve"].to_numpy()]
        members = pc.index_in(found["id"], now.ids).to_numpy().astype(np.int64)
        steps = np.arange(1, len(rows) + 1) - rows.searchsorted(rows)
        yield (
            batch.take(rows)
            .beside([arrays.column(steps)])
            .beside(self._roster.rows.select(self._spec.regions.shown).take(members))
            .beside([found[name].chunk(0) for name in ("metres", *FIGURES[1:])])
        )
