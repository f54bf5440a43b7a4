"""The traffic over regions' borders, for tracks that are all at hand."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.api.combining import Tracking
from flowgraph.api.flow import Flow
from flowgraph.core.time import Duration
from flowgraph.spatial.crossings import EVENT

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet

KEEP_ALL = 2**62


@dataclass(frozen=True)
class Flows:
    events: pa.Table
    """Each inflow, outflow and touch, in time order, with the columns of `crossings`."""
    totals: pa.Table
    """The inflow, outflow, touches and net inflow of each region that has any."""
    windows: pa.Table | None
    """The same for each window, if a size was given."""
    rejected: pa.Table
    errors: pa.Table
    """With `rejected`, the pings that were left out, as a flow reports them."""


def flows(
    tracks: object,
    regions: "GeoSet",
    key: str,
    *,
    size: Duration | None = None,
    timezone: str | None = None,
    time: str | None = None,
    **options: Unpack[Tracking],
) -> Flows:
    """`tracks` is anything that `Flow.source` reads. It blocks: in a loop, use `Table.flows`."""
    if (region := options.get("region")) is not None:
        regions.snapshot().require(region)
    flow = Flow(keep=KEEP_ALL)
    pings = flow.source("tracks", tracks, **({"time": time} if time else {}))
    towns = flow.source("regions", regions)
    pings.crossings(towns, key, **options).view("crossed")
    pings.flows(towns, key, **options).order_by("region_id").view("totals")
    if size is not None:
        cut = pings.flows(towns, key, size=size, timezone=timezone, **options)
        cut.order_by("window_start", "region_id").view("windows")
    flow.run_sync()
    events = flow["crossed"].to_arrow()
    counted = pc.is_in(events[EVENT], pa.array(["enter", "exit", "touch"]))
    return Flows(
        events.filter(counted).sort_by([(name, "ascending") for name in events.column_names[:2]]),
        flow["totals"].to_arrow(),
        None if size is None else flow["windows"].to_arrow(),
        flow.rejected.to_arrow(),
        flow.errors.to_arrow(),
    )
