"""The regions that routes pass, in order, with the distance and the time in each."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.errors import SchemaError
from flowgraph.core.kernel import FloatGrid, Floats, IntGrid, Ints, OutFloats
from flowgraph.core.time import SECOND
from flowgraph.core.types import FLOAT, INTEGER, TIMESTAMP
from flowgraph.spatial.borders import Borders
from flowgraph.spatial.compiling import ZERO, inlined, kernel
from flowgraph.spatial.coordinates import Degrees
from flowgraph.spatial.curves import Asked, asked, simple_parts
from flowgraph.spatial.hits import STEP
from flowgraph.spatial.index import CellIndex
from flowgraph.spatial.patches import is_clear, look_ahead
from flowgraph.spatial.points import EARTH_RADIUS
from flowgraph.spatial.snapshot import Snapshot
from flowgraph.spatial.tiles import INSIDE, Index
from flowgraph.spatial.trace import FRACTION, LAT, LON, MEMBER, MOVE, SIDE

KIND, VERTEX, CURVE = range(3)
BEGIN, END = STEP + 1, STEP + 2
_METRES, _ENTRY, _EXIT, _WIDTH = 0, 1, 4, 7
"""The rows of the passes' figures. An entry or an exit is three: lon, lat and time."""

_SHORT = 1e-3
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(9, -1, -1))
_NO_TIMES = np.empty(0)


class Traced(NamedTuple):
    """Where curves begin, end and leave borders. Each part of a curve is a line of its own."""

    xy: Degrees
    along: Degrees
    """The metres from the start of its line to each vertex."""
    moves: Indices
    ints: Indices
    floats: Degrees


class Passes(NamedTuple):
    """The stays of routes in regions, by route and then in order of entry."""

    curves: Indices
    """Positions among the routes that were given."""
    members: Indices
    metres: Degrees
    ends: Degrees
    """Six rows: the lon, lat and time of each entry, and those of each exit."""


def trace_curves(index: CellIndex, curves: Asked) -> Traced:
    parts, owners = curves.shapes, np.arange(len(curves.shapes))
    if max(shapely.get_type_id(parts).tolist(), default=0) >= shapely.GeometryType.POLYGON:
        curves.refuse_regions()
        parts, owners = simple_parts(parts)
    xy, sizes = shapely.get_coordinates(parts), shapely.get_num_coordinates(parts).astype(np.int64)
    room, along = len(xy) + len(parts), np.empty(len(xy))
    moves, ways = np.empty((room, 3), np.int64), np.empty((room, 4))
    count = _plan_moves(index.layout, xy, sizes, owners, moves, ways, along)
    if count < 0:
        curves.check(xy)
    return Traced(xy, along, moves[:count], *Borders(index).marks(moves[:count], ways))


def passes(index: CellIndex, curves: Asked, times: Degrees = _NO_TIMES) -> Passes:
    """`times` has one for each vertex, or is empty."""
    traced = trace_curves(index, curves)
    room = len(traced.ints)
    pairs, figures = np.empty((2, room), np.int64), np.empty((_WIDTH, room))
    count = _pair_marks(*traced, times, np.empty((room, 2), np.int64), pairs, figures)
    return Passes(
        pairs[0, :count], pairs[1, :count], figures[_METRES, :count], figures[_ENTRY:, :count]
    )


def route(now: Snapshot, given: Any, times: Any = None) -> pa.Table:
    """See `GeoSet.route`."""
    curves = asked(given)
    clock, are_dates = (_NO_TIMES, False) if times is None else _vertex_times(curves, times)
    found = passes(now.index, curves, clock)
    ends = {"entry": found.ends[:3], "exit": found.ends[3:]}
    columns = {
        "curve": curves.ids.take(arrays.column(found.curves)),
        "id": now.ids.take(arrays.column(found.members)),
        "metres": arrays.column(found.metres, FLOAT),
    }
    if times is not None:
        seconds = (ends["exit"][2] - ends["entry"][2]) / (SECOND if are_dates else 1)
        columns["seconds"] = arrays.column(seconds, FLOAT)
        for name, (_, _, time) in ends.items():
            values = (time.round().astype(np.int64), TIMESTAMP) if are_dates else (time, FLOAT)
            columns[name] = arrays.column(*values)
    for name, (lon, lat, _) in ends.items():
        columns[f"{name}_lon"] = arrays.column(lon, FLOAT)
        columns[f"{name}_lat"] = arrays.column(lat, FLOAT)
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _vertex_times(curves: Asked, times: Any) -> tuple[Degrees, bool]:
    """The time of each vertex, and whether they are dates in microseconds rather than seconds."""
    sizes = shapely.get_num_coordinates(curves.shapes)
    try:
        is_grid = isinstance(times, np.ndarray) and times.ndim == 2
        column = pa.chunked_array([pa.array(list(times) if is_grid else times)]).combine_chunks()
        is_nested = isinstance(column, pa.ListArray | pa.LargeListArray)
        counts = pc.list_value_length(column).to_pylist() if is_nested else None
        column = column.flatten() if is_nested else column
        if are_dates := pa.types.is_timestamp(column.type):
            column = column.cast(TIMESTAMP, safe=False).cast(INTEGER)
        clock = column.cast(FLOAT, safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowException, TypeError) as error:
        raise SchemaError(f"times must be datetimes, or numbers of seconds: {error}") from error
    if len(clock) != sizes.sum() or counts not in (None, sizes.tolist()):
        raise SchemaError(
            f"times must have one time for each point of each route: there are {len(clock):,} "
            f"for {sizes.sum():,} points."
        )
    stops = sizes.cumsum()
    is_back = np.diff(clock, prepend=-np.inf) < 0
    is_back[stops[stops < len(clock)]] = False
    for point in (is_back | ~np.isfinite(clock)).nonzero()[0]:
        problem = "a time is missing, or is before the one before it. Sort the points by time."
        raise curves.error(int(stops.searchsorted(point, "right")), problem)
    return clock, are_dates


@inlined
def _metres(ax: float, ay: float, bx: float, by: float) -> float:
    """By the haversine. Short steps use series, which are as exact and much faster."""
    north, east = math.radians(by - ay) / 2, math.radians(bx - ax) / 2
    is_short = abs(north) + abs(east) < _SHORT
    north = north * (1 - north * north * (1 / 6)) if is_short else math.sin(north)
    east = east * (1 - east * east * (1 / 6)) if is_short else math.sin(east)
    middle, cosine = math.radians(ay + by) / 2, 0.0
    for term in _COSINE:
        cosine = cosine * (middle * middle) + term
    cosines = max(cosine * cosine - north * north, 0.0)
    half = math.sqrt(min(north * north + cosines * east * east, 1.0))
    return 2 * EARTH_RADIUS * (half * (1 + half * half * (1 / 6)) if is_short else math.asin(half))


@kernel
def _plan_moves(
    index: Index,
    xy: FloatGrid,
    sizes: Ints,
    owners: Ints,
    moves: IntGrid,
    ways: FloatGrid,
    along: OutFloats,
) -> int:
    """List each line's ends, and its steps that may meet a border. -1 if it leaves the Earth."""
    count, stop, xs, ys = 0, 0, xy[:, 0], xy[:, 1]
    for line in range(len(sizes)):
        start, stop, metres = stop, stop + sizes[line], 0.0
        for head in range(start, stop + (start < stop)):
            p, q = max(head - 1, start), min(head, stop - 1)
            px, py, qx, qy = xy[p, 0], xy[p, 1], xy[q, 0], xy[q, 1]
            if not (abs(qx) <= 180 and abs(qy) <= 90):
                return -1
            look_ahead(index, xs, ys, q)
            metres += _metres(px, py, qx, qy)
            along[q] = metres
            if p < q and is_clear(index, px, py, qx, qy):
                continue
            moves[count, KIND] = STEP if p < q else BEGIN if head == start else END
            moves[count, VERTEX], moves[count, CURVE] = p, owners[line]
            ways[count, 0], ways[count, 1], ways[count, 2], ways[count, 3] = px, py, qx, qy
            count += 1
    return count


@kernel
def _pair_marks(
    xy: FloatGrid,
    along: Floats,
    moves: IntGrid,
    ints: IntGrid,
    floats: FloatGrid,
    times: Floats,
    inside: IntGrid,
    pairs: IntGrid,
    figures: FloatGrid,
) -> int:
    """Pair entries with exits. `inside` holds each open pass, and the vertex after its entry."""
    count, depth, mark = ZERO, ZERO, ZERO
    for move in range(len(moves)):
        kind, p = moves[move, KIND], moves[move, VERTEX]
        q = p + (kind == STEP)
        while True:
            if mark < len(ints) and ints[mark, MOVE] == move:
                member, enters = ints[mark, MEMBER], ints[mark, SIDE] == INSIDE
                x, y, fraction = floats[mark, LON], floats[mark, LAT], floats[mark, FRACTION]
                mark += 1
            elif kind == END and depth:
                member, enters = pairs[1, inside[0, 0]], False
                x, y, fraction = xy[p, 0], xy[p, 1], 0.0
            else:
                break
            at = 0
            while at < depth and pairs[1, inside[at, 0]] != member:
                at += 1
            if enters == (at < depth) or (enters and kind == END):
                continue
            if enters:
                row, end = count, _ENTRY
                pairs[0, row], pairs[1, row] = moves[move, CURVE], member
                inside[at, 0], inside[at, 1], count, depth = row, q, count + 1, depth + 1
            else:
                row, end, first, depth = inside[at, 0], _EXIT, inside[at, 1], depth - 1
                inside[at, 0], inside[at, 1] = inside[depth, 0], inside[depth, 1]
                ex, ey, metres = figures[_ENTRY, row], figures[_ENTRY + 1, row], 0.0
                if first <= p:
                    metres = _metres(ex, ey, xy[first, 0], xy[first, 1]) + along[p] - along[first]
                    ex, ey = xy[p, 0], xy[p, 1]
                figures[_METRES, row] = metres + _metres(ex, ey, x, y)
            figures[end, row], figures[end + 1, row] = x, y
            time = times[p] + fraction * (times[q] - times[p]) if len(times) else np.nan
            figures[end + 2, row] = time
    return count
