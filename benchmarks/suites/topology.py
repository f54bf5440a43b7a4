"""Where the towns meet each other, and which towns each truck's route passes."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import shapely

from benchmarks import workloads
from benchmarks.contestants import shapely as geos
from benchmarks.harness import OURS, Bench, lead, report
from benchmarks.suites.crossings import PEERS, save_trucks
from benchmarks.trial import Case


def save_routes(folder: Path) -> int:
    """Each truck's pings as a route, and the town where it starts. Returns the pings' number."""
    pings = pq.read_table(folder / "pings.parquet")
    places = np.column_stack([pings["lon"], pings["lat"]]).reshape(-1, workloads.TRUCKS, 2)
    starts = shapely.STRtree(geos.read_towns(folder)).query(shapely.points(places[0]), "within")
    np.savez(folder / "routes.npz", routes=places.swapaxes(0, 1).copy(), starts=starts)
    return len(pings)


def run(bench: Bench) -> None:
    folder = save_trucks(bench)
    cases = {"Report": Case("report", {"folder": folder})}
    results = bench.race((OURS, "shapely"), cases, runs=3)
    bench.check(results, {"Report": geos.report(folder).answer})
    report(
        "All the points where towns meet, in seconds",
        results,
        lambda trial: f"{trial.cost:.2f}",
        [lead(results, "Report", ["shapely"], 2)],
    )

    pings = save_routes(folder)
    sizes = {"whole": workloads.TRUCKS, "by 1,000 routes": 1000}
    sizes["by 1,000 pings"] = 1000 * workloads.TRUCKS // pings
    cases = {
        f"Routes, {label}": Case("routes", {"folder": folder, "batch_size": size})
        for label, size in sizes.items()
    }
    results = bench.race((OURS, *PEERS), cases, runs=3)
    bench.check(results, dict.fromkeys(cases, geos.routes(folder, workloads.TRUCKS).answer))
    report(
        f"The towns of {workloads.TRUCKS:,} routes, in million pings/s",
        results,
        lambda trial: f"{pings / trial.cost / 1e6:.2f}",
        [lead(results, label, PEERS, 3) for label in cases],
    )
