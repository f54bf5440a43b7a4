"""The points where the members of a set meet each other, or meet given curves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core import arrays
from flowgraph.core.types import FLOAT
from flowgraph.spatial.coordinates import Degrees
from flowgraph.spatial.curves import Asked, asked_in_turn
from flowgraph.spatial.linework import edges_of
from flowgraph.spatial.meetings import find_meetings
from flowgraph.spatial.shapes import stretches
from flowgraph.spatial.snapshot import Snapshot

_BATCH_POINTS = 2**17


def report(now: Snapshot) -> pa.Table:
    """See `GeoSet.report`."""
    edges = now.linework.edges
    met, points = find_meetings(edges)
    one, other = edges.owners[met.T]
    order = np.lexsort((*points.T[::-1], other, one))
    return _table(points[order], id=now.ids.take(one[order]), other_id=now.ids.take(other[order]))


def intersect(now: Snapshot, given: Any) -> Iterator[pa.Table]:
    """See `GeoSet.intersect`. It gives a table for each small batch of curves, and at least one."""
    for curves in asked_in_turn(given):
        for part in stretches(shapely.get_num_coordinates(curves.shapes) + 8, _BATCH_POINTS):
            yield _intersect(now, curves.part(part))


def _intersect(now: Snapshot, curves: Asked) -> pa.Table:
    curves.check(shapely.get_coordinates(curves.shapes))
    own, first = edges_of(curves.repaired().shapes), len(now.ids) + 1
    edges = now.linework.near(own).then(own._replace(owners=own.owners + first))
    met, points = find_meetings(edges, first)
    member, curve = edges.owners[met.T]
    onward = abs(points - edges.ends[met[:, 1], :2]).sum(axis=1)
    order = np.lexsort((member, onward, met[:, 1]))
    curve, member = curves.ids.take(curve[order] - first), now.ids.take(member[order])
    return _table(points[order], curve=curve, id=member)


def _table(points: Degrees, **ids: pa.Array) -> pa.Table:
    lon, lat = (arrays.column(each, FLOAT) for each in points.T)
    return pa.table({**ids, "lon": lon, "lat": lat})
