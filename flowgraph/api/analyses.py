"""`report` and `intersect` of a GeoSet, on the engine that is asked for."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from flowgraph.api.engines import check_engine
from flowgraph.cluster.connection import connect
from flowgraph.core.errors import PlanError
from flowgraph.core.workers import parse_workers
from flowgraph.spatial import intersections
from flowgraph.spatial.snapshot import Snapshot


def report(now: Snapshot, engine: str, workers: int | None, address: str | None) -> pa.Table:
    if count := _ray_workers(engine, workers, address):
        from flowgraph.cluster import geo

        return geo.report(now, count)
    return intersections.report(now)


def intersect(
    now: Snapshot, curves: Any, engine: str, workers: int | None, address: str | None
) -> Iterator[pa.Table]:
    if count := _ray_workers(engine, workers, address):
        from flowgraph.cluster import geo

        return geo.intersect(now, curves, count)
    return intersections.intersect(now, curves)


def _ray_workers(engine: str, workers: int | None, address: str | None) -> int:
    """How many, once the cluster is reached. There are none with the local engine."""
    check_engine(engine, address)
    count = parse_workers(workers)
    if engine == "ray":
        cpus = connect(address and address.strip())
        return count if workers else cpus
    if workers and count > 1:
        raise PlanError(
            'This analysis has several workers on Ray: add engine="ray" or --engine ray.'
        )
    return 0
