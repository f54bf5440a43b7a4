"""The points where the members of a set meet each other, or meet given curves."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.types import FLOAT
from flowgraph.spatial.coordinates import Degrees
from flowgraph.spatial.curves import Asked, asked_in_turn
from flowgraph.spatial.linework import Edges, edges_of
from flowgraph.spatial.meetings import find_meetings
from flowgraph.spatial.shapes import stretches
from flowgraph.spatial.snapshot import Snapshot

_BATCH_POINTS = 2**17


class Met(NamedTuple):
    member: Indices
    other: Indices
    """A later member, or an edge of the curves."""
    points: Degrees

    @staticmethod
    def joined(parts: Sequence["Met"]) -> "Met":
        nothing = np.arange(0), np.arange(0), np.empty((0, 2))
        return Met(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, rows: Indices | Mask) -> "Met":
        return Met(self.member[rows], self.other[rows], self.points[rows])


def report(now: Snapshot) -> pa.Table:
    """See `GeoSet.report`."""
    return pairs_table(now.ids, meet_each_other(now))


def meet_each_other(now: Snapshot) -> Met:
    """By pair, and then by place."""
    edges = now.linework.edges
    met, points = find_meetings(edges)
    one, other = edges.owners[met.T]
    return Met(one, other, points).take(np.lexsort((*points.T[::-1], other, one)))


def pairs_table(ids: pa.Array, met: Met) -> pa.Table:
    return _table(met.points, id=ids.take(met.member), other_id=ids.take(met.other))


def intersect(now: Snapshot, given: Any) -> Iterator[pa.Table]:
    """See `GeoSet.intersect`. It gives a table for each small batch of curves, and at least one."""
    for curves, edges in in_batches(given):
        yield curves_table(now.ids, curves, edges, meet_edges(now, edges))


def in_batches(given: Any) -> Iterator[tuple[Asked, Edges]]:
    for curves in asked_in_turn(given):
        sizes = shapely.get_num_coordinates(curves.shapes) + 8
        for part in map(curves.part, stretches(sizes, _BATCH_POINTS)):
            part.check(shapely.get_coordinates(part.shapes))
            yield part, edges_of(part.repaired().shapes)


def meet_edges(now: Snapshot, given: Edges) -> Met:
    near, first = now.linework.near(given), len(now.ids) + 1
    met, points = find_meetings(near.then(given._replace(owners=given.owners + first)), first)
    return Met(near.owners[met[:, 0]], met[:, 1] - len(near.owners), points)


def curves_table(ids: pa.Array, curves: Asked, edges: Edges, met: Met) -> pa.Table:
    """In order along each curve."""
    onward = abs(met.points - edges.ends[met.other, :2]).sum(axis=1)
    member, edge, points = met.take(np.lexsort((met.member, onward, met.other)))
    return _table(points, curve=curves.ids.take(edges.owners[edge]), id=ids.take(member))


def _table(points: Degrees, **ids: pa.Array) -> pa.Table:
    lon, lat = (arrays.column(each, FLOAT) for each in points.T)
    return pa.table({**ids, "lon": lon, "lat": lat})
