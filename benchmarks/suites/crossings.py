"""Where and when each truck enters and leaves each town."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import shapely

from benchmarks import workloads
from benchmarks.contestants.shapely import crossings
from benchmarks.harness import OURS, Bench, lead, report
from benchmarks.trial import Case

PEERS = ("shapely", "numba_celltree")


def save_trucks(bench: Bench) -> Path:
    """A folder with towns and pings for flowgraph, and the same as edges and segments for peers."""
    folder = bench.folder / "trucks"
    if folder.exists():
        return folder
    folder.mkdir()
    towns = workloads.towns()
    pings = workloads.trucks(towns, bench.scale(1000))
    towns.to_parquet(folder / "towns.parquet")
    pq.write_table(pings, folder / "pings.parquet")

    polygons, town = shapely.get_parts(towns.geometry.values, return_index=True)
    rings, polygon = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    corners, ring = shapely.get_coordinates(rings, return_index=True)
    is_edge = ring[:-1] == ring[1:]
    places, lag = np.column_stack([pings["lon"], pings["lat"]]), workloads.TRUCKS
    seconds = (pings["ts"].to_numpy() - workloads.START_MS) / 1000
    np.savez(
        folder / "segments.npz",
        edges=np.stack([corners[:-1], corners[1:]], axis=1)[is_edge],
        town=town[polygon[ring[:-1][is_edge]]],
        segments=np.stack([places[:-lag], places[lag:]], axis=1),
        seconds=np.column_stack([seconds[:-lag], seconds[lag:]]),
        truck=pings["truck"].to_numpy()[lag:],
    )
    return folder


def run(bench: Bench) -> None:
    folder = save_trucks(bench)
    pings, towns = (pq.read_metadata(folder / f"{n}.parquet").num_rows for n in ("pings", "towns"))
    cases = {
        "Crossings, whole": Case("crossings", {"folder": folder, "batch_size": None}),
        "Crossings, by 1,000": Case("crossings", {"folder": folder, "batch_size": 1000}),
        "Crossings, send_many of 1,000": Case(
            "pushed_crossings", {"folder": folder, "batch_size": 1000}
        ),
    }
    results = bench.race((OURS, *PEERS), cases)
    bench.check(results, dict.fromkeys(cases, crossings(folder, None).answer))
    report(
        f"{pings:,} pings against {towns:,} towns, in million pings/s",
        results,
        lambda trial: f"{pings / trial.cost / 1e6:.2f}",
        [lead(results, label, PEERS, 3) for label in cases],
    )
