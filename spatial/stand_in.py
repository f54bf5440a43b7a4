"""What a worker has of a set whose geometries are with shards: its ids and attributes."""

from functools import cached_property

import numpy as np
import shapely

from flowgraph.core.saved import Saved
from flowgraph.spatial.geoset import GeoSet
from flowgraph.spatial.history import History
from flowgraph.spatial.snapshot import Snapshot

FAR = shapely.Point(999, 0)
"""In place of a geometry that a shard has. No member can lie there."""


class StandIn:
    """Its members are numbered as those of `whole`. One that changes later is with the worker.

    A checkpoint holds the real geometries, so that it fits any engine and any number of shards.
    """

    def __init__(self, start: Snapshot) -> None:
        members = start.compacted()
        self.whole = Snapshot(members)
        self.snapshot = Snapshot(members._replace(shapes=np.full(len(members.ids), FAR)))

    def to_checkpoint(self, saved: Saved) -> Saved:
        """From the saved state of a worker's `crossings`."""
        return _recast(saved, self._histories[1], self._histories[0])

    def from_checkpoint(self, saved: Saved) -> Saved:
        return _recast(saved, *self._histories)

    @cached_property
    def _histories(self) -> list[History]:
        return [GeoSet.of_snapshot(each).history() for each in (self.whole, self.snapshot)]


def _recast(saved: Saved, old: History, new: History) -> Saved:
    roster = saved["roster"]
    return saved | {"roster": roster | {"set": new.recast(roster["set"], old)}}
