"""The `flowgraph geo` commands that read tables of pings."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from flowgraph.api import Flow
from flowgraph.api.traffic import KEEP_ALL, Flows, flows
from flowgraph.cli.geo_files import LeftOut
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.spatial.crossings import plan_crossings
from flowgraph.spatial.curves import Asked
from flowgraph.spatial.geoset import GeoSet
from flowgraph.spatial.gpx import has_times


def are_pings(args: Namespace) -> bool:
    if not args.key and (path := Path(args.given)).suffix.lower() == ".gpx" and path.exists():
        return has_times(path)
    return bool(args.key) or args.given.lower().endswith((".gpx", ".csv", ".tsv", ".jsonl"))


def count_flows(args: Namespace, regions: GeoSet, region: object, left_out: LeftOut) -> Flows:
    options = {name: getattr(args, name) for name in ("max_gap", "max_speed", "dwell", "timezone")}
    options |= {"region": region, "size": args.window, "time": args.time, **_position(args)}
    found = flows(args.given, regions, _key(args), **options)
    left_out.add_rows(found.rejected, found.errors)
    return found


def read_routes(args: Namespace, regions: GeoSet, left_out: LeftOut) -> tuple[Asked, pa.Array]:
    """Each key's pings, joined as `crossings` joins them, and the time of each."""
    flow = Flow(keep=KEEP_ALL)
    pings = flow.source("tracks", args.given, **({"time": args.time} if args.time else {}))
    crossed = pings.crossings(flow.source("regions", regions), _key(args), **_position(args))
    time, key = map(pings.schema.names.index, crossed.schema.names[:2])
    spec = plan_crossings(pings.schema, time, key, regions, False, _position(args))
    view = pings.view("pings")
    flow.run_sync()
    left_out.add_rows(flow.rejected.to_arrow())
    table = view.to_arrow()
    batch = Batch([column.combine_chunks() for column in table.columns], len(table))
    bad = dict(spec.bad_pings(batch))
    untimed = pc.indices_nonzero(table[time].is_null()).to_pylist()
    bad |= dict.fromkeys(untimed, "it has no time. Give it one, or leave it out.")
    for row, reason in bad.items():
        left_out.add(f"the ping of {table[key][row]} at {table[time][row]}: {reason}")
    table = pa.table([table[key], table[time], *spec.positions(batch)], ["key", "time", "x", "y"])
    table = table.take(np.delete(np.arange(len(table)), list(bad)))
    table = table.sort_by([(name, "ascending") for name in table.column_names])
    keys = pc.dictionary_encode(table["key"].combine_chunks())
    # A line needs two points, so a lone ping is taken twice.
    routes = keys.indices.to_numpy()
    rows = np.arange(len(table)).repeat(1 + (np.bincount(routes)[routes] == 1))
    xy = np.column_stack([table["x"], table["y"]])[rows]
    lines = shapely.linestrings(xy, indices=routes[rows]) if len(rows) else np.empty(0, object)
    return Asked(lines, keys.dictionary), table["time"].take(rows).combine_chunks()


def _key(args: Namespace) -> str:
    if not args.key and not args.given.lower().endswith(".gpx"):
        raise PlanError(f"{args.given}: name the column that tells the tracks apart, with --key.")
    return str(args.key or "track")


def _position(args: Namespace) -> dict[str, Any]:
    return {"lon": args.lon, "lat": args.lat, "crs": args.their_crs}
