"""What follows from the events of `crossings`: each stay in a region, and who is where."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Mask
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.types import FLOAT, INTERVAL, TEXT, TIMESTAMP
from flowgraph.spatial.crossings import EVENT, KEY, LAT, LON, REGION, TIME, CrossingsSpec
from flowgraph.spatial.points import metres_between

_OPENING = pa.array(["enter", "start"], TEXT)


def _without_touches(events: Batch) -> tuple[Batch, Mask]:
    """The other events, and which of them begin a stay."""
    events = events.filter(arrays.truth(pc.not_equal(events.column(EVENT), "touch")))
    return events, arrays.truth(pc.is_in(events.column(EVENT), _OPENING))


class Presence(Operator):
    """An event that begins a stay has the weight 1, and one that ends it -1."""

    def on_batch(self, port: int, batch: Batch) -> Output:
        events, begins = _without_touches(batch)
        yield events.weighted(np.where(begins, 1, -1))


class Visits(Operator):
    """Pair each event that ends a stay with the one that began it. The events must be `measured`.

    State: for each key and each region that it is in, when and how it came in.
    """

    kept = ("_stays", "_beginnings")

    def __init__(self, spec: CrossingsSpec) -> None:
        self._region = range(REGION, REGION + len(spec.regions.shown))
        self._stays = KeyTable([spec.schema.types[each] for each in (KEY, REGION)])
        self._beginnings = [self._stays.column(each) for each in (np.int64, np.float64, np.int64)]
        self.state = (self._stays,)

    def on_batch(self, port: int, batch: Batch) -> Output:
        events, begins = _without_touches(batch)
        if not events.size:
            return
        read = (TIME, LON, LAT, *range(events.width - 4, events.width))
        times, lon, lat, pinged, *place, driven = (arrays.values(events.column(i)) for i in read)
        times = np.minimum(times, pinged)  # A key that fell silent was last seen at its ping.
        driven = driven - metres_between(lon, lat, *place)
        started = arrays.truth(pc.equal(events.column(EVENT), "start")).astype(np.int64)
        slots = self._stays.intern(events.select([KEY, REGION]))
        order = slots.argsort(kind="stable")
        follows = slots[order[1:]] == slots[order[:-1]]
        before = np.full(events.size, -1)
        before[order[1:][follows]] = order[:-1][follows]
        ends, last = (~begins).nonzero()[0], order[np.append(~follows, True)]
        found = []
        for kept, values in zip(self._beginnings, (times, driven, started), strict=True):
            found.append(np.where(before[ends] < 0, kept.values[slots[ends]], values[before[ends]]))
            kept.values[slots[last]] = values[last]
        self._stays.free(slots[last[~begins[last]]])
        entered, driven_before, began = found
        events = events.take(ends)
        measures = [
            arrays.column(entered, TIMESTAMP),
            arrays.column(times[ends], TIMESTAMP),
            arrays.column(times[ends] - entered, INTERVAL),
            arrays.column(np.maximum(driven[ends] - driven_before, 0), FLOAT),
            _OPENING.take(arrays.column(began)),
        ]
        named = events.select([TIME, KEY, *self._region])
        yield named.beside(measures).beside(events.select([EVENT]))
