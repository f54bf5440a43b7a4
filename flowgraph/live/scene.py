"""Where a map finds a flow's regions, and the keys that cross them."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.types import TEXT
from flowgraph.plan.node import Node, walk
from flowgraph.plan.rowwise import Scan
from flowgraph.plan.spatial import Crossings
from flowgraph.runtime.channel import Channel, Signal
from flowgraph.runtime.driver import Driver
from flowgraph.spatial.crossings import REGION
from flowgraph.spatial.source import GeoSource

if TYPE_CHECKING:
    from flowgraph.api import Flow
    from flowgraph.spatial.geoset import GeoSet
    from flowgraph.spatial.shapes import Shapes
    from flowgraph.spatial.tracker import Crossings as Tracker

MOST_EVENTS = 100


class Members(NamedTuple):
    """By member number."""

    version: object
    shapes: "Shapes"
    columns: Callable[[], dict[str, pa.Array]]
    """`region_id`, and then the attributes."""


class Scene:
    """The regions are a GeoSet, or else the table that some `crossings` reads."""

    def __init__(self, flow: "Flow | None", geoset: "GeoSet | None", table: str = "") -> None:
        self.flow, self._geoset, self._table = flow, geoset, table

    @staticmethod
    def find(flow: "Flow", regions: Any = None) -> "Scene | None":
        """That of a GeoSet, a table or its name. By default, the first that the queries use."""
        if hasattr(regions, "locate"):  # A GeoSet, whose module is slow to load.
            return Scene(flow, regions)
        nodes = list(walk(query.node for query in flow._catalog.views))
        if regions is not None:
            name = str(getattr(regions, "name", regions))
            if geoset := _geoset_of(flow._catalog.get(name).node):
                return Scene(flow, geoset[0])
            if not any(map(Scene(flow, None, name)._is_crossed_by, nodes)):
                raise PlanError(
                    f"{name} cannot be drawn: it is no geographic source, and no crossings(...) "
                    "reads it as regions. Name one that is, or give a GeoSet."
                )
            return Scene(flow, None, name)
        crossed = [Scene(flow, e.spec.regions.geoset) for e in nodes if isinstance(e, Crossings)]
        read = [Scene(flow, geoset) for node in nodes for geoset in _geoset_of(node)]
        return next(iter(crossed + read), None)

    def crossings(self) -> tuple[Crossings, Driver] | None:
        """It is sought anew each time, since queries come and go."""
        engine = self.flow and self.flow._run.engine
        network = engine.conductor.network if engine else None
        for node, driver in network.drivers.items() if network else ():
            if driver.operator.is_remote:  # Its keys and events are with the workers.
                continue
            if isinstance(node, Crossings) and self._is_crossed_by(node):
                return node, driver
        return None

    def members(self) -> Members:
        if self._geoset is not None:
            now = self._geoset.snapshot()
            return Members(now, now.geometries, lambda: {"region_id": now.ids} | now.attributes)
        if not (found := self.crossings()):
            return Members(None, np.empty(0, object), lambda: {"region_id": pa.array([], TEXT)})
        names = [name for name, _ in found[0].spec.regions.fields]
        seen, rows = trackers(found[1])[0].regions
        return Members(seen, seen.geometries, lambda: dict(zip(names, rows.columns(), strict=True)))

    def _is_crossed_by(self, node: Node) -> bool:
        if not isinstance(node, Crossings) or node.spec.regions.geoset is not self._geoset:
            return False
        read = {origin.name.casefold() for each in node.inputs[1:] for origin in each.origins}
        return not self._table or self._table.casefold() in read


def trackers(driver: Driver) -> "Sequence[Tracker]":
    return cast("Sequence[Tracker]", driver.operator.shards)


def _geoset_of(node: Node) -> list["GeoSet"]:
    source = node.origin.source if isinstance(node, Scan) else None
    return [source.geoset] if isinstance(source, GeoSource) else []


class EventTap(Channel):
    """Reads the events of `crossings` beside the graph. It is never full: old ones give way."""

    def __init__(self, count: int) -> None:
        super().__init__(Signal())
        self.batches: deque[Batch] = deque()
        self.count, self._kept = count, 0

    @staticmethod
    def on(driver: Driver) -> "EventTap":
        """All maps share one."""
        channels = driver.outlet.channels
        if not any(isinstance(each, EventTap) for each in channels):
            channels.append(EventTap(driver.running.meter.rows_out))
        return next(each for each in channels if isinstance(each, EventTap))

    def put(self, message: Batch | int, nbytes: int = 0) -> None:
        if isinstance(message, Batch):
            self.batches.append(message.select(range(REGION + 1)))
            self.count, self._kept = self.count + message.size, self._kept + message.size
            while self._kept - self.batches[0].size >= MOST_EVENTS:
                self._kept -= self.batches.popleft().size
