"""The town of each ping, and what it costs to build, open and change the index of the towns."""

import re
import time
from pathlib import Path

import geopandas
import numpy as np
import shapely

import flowgraph as fg
from benchmarks import workloads
from benchmarks.contestants.points import time_locating
from benchmarks.contestants.segments import Array
from benchmarks.contestants.shapely import locate as locate_with_shapely
from benchmarks.harness import OURS, Bench, Goal, figure, lead, report
from benchmarks.trial import Case, Rows, Trial

PEERS = ("shapely", "geoindex", "numba_celltree")
BATCHES = {"Locate, whole": None, "Locate, by 1,000": 1000, "One point": 1}
COPIES = 10


def save_workload(folder: Path, towns: geopandas.GeoDataFrame, pings: int) -> Path:
    folder.mkdir()
    trucks = workloads.trucks(towns, pings)
    np.save(folder / "places.npy", np.array([trucks["lon"], trucks["lat"]]))
    towns.to_parquet(folder / "towns.parquet")
    (folder / "towns.wkb").write_bytes(shapely.geometrycollections(towns.geometry.values).wkb)
    return folder


def save_triangles(folder: Path, towns: geopandas.GeoDataFrame) -> None:
    """numba_celltree takes only convex faces."""
    meshes = shapely.constrained_delaunay_triangles(towns.geometry.values)
    corners = shapely.get_coordinates(meshes).reshape(-1, 4, 2)[:, :3]
    town = np.repeat(np.arange(len(towns)), shapely.get_num_geometries(meshes))
    np.savez(folder / "triangles.npz", corners=corners, town=town)


def side_by_side(towns: geopandas.GeoDataFrame) -> geopandas.GeoDataFrame:
    west, south, east, north = towns.total_bounds
    moves = [(copy // 2 * (east - west), copy % 2 * (south - north)) for copy in range(COPIES)]
    shapes = np.concatenate([towns.translate(*move).values for move in moves])
    return geopandas.GeoDataFrame(geometry=shapes, crs=towns.crs)


def locate(folder: Path, batch_size: int | None) -> Trial:
    if not (saved := folder / "towns.geoset").exists():
        fg.GeoSet.read(folder / "towns.parquet").save(saved)
    towns = fg.GeoSet.open(saved)

    def many(lon: Array, lat: Array) -> tuple[Array, Array]:
        found = towns.locate(lon, lat)
        return found.points, found.members

    return time_locating(folder, batch_size, many, towns.locate)


def keep(folder: Path) -> Trial:
    """Each step ends with a look-up, so that no work is put off. Memory needs a new process."""
    fg.GeoSet(shapely.box(0, 0, 1, 1)).locate(0.5, 0.5)  # Loads the kernels.
    towns = fg.GeoSet.read(folder / "towns.parquet")
    shape, figures = towns.geometries[0], dict[str, float]()
    [place] = shape.point_on_surface().coords

    def finish(step: str, geoset: fg.GeoSet, start: float) -> None:
        if 0 not in geoset.locate(*place):
            raise AssertionError(f"after '{step}', a town does not hold its own point")
        figures[step] = time.perf_counter() - start

    before = _megabytes("VmRSS")
    finish("build", towns, time.perf_counter())
    figures["memory"] = _megabytes("VmHWM") - before
    towns.save(folder / "kept.geoset")
    start = time.perf_counter()
    finish("open", fg.GeoSet.open(folder / "kept.geoset"), start)
    start = time.perf_counter()
    towns.replace(0, shape.buffer(0.001))
    finish("replace", towns, start)
    return Trial(figures["build"], figures=figures)


def _megabytes(name: str) -> float:
    """From Linux, since the peak that getrusage gives may be the parent's."""
    [kib] = re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) * 1024 / 1e6


def run(bench: Bench) -> None:
    towns, pings = workloads.towns(), bench.scale(1000)
    towns = towns[: max(bench.scale(len(towns)), 1)]
    folder = save_workload(bench.folder / "regions", towns, pings)
    if "numba_celltree" in bench.only:
        save_triangles(folder, towns)

    def cases(function: str) -> dict[str, Case]:
        return {n: Case(function, {"folder": folder, "batch_size": b}) for n, b in BATCHES.items()}

    results = bench.race([OURS], cases(f"{__name__}:locate")) | bench.race(
        PEERS, cases("locate"), 2
    )
    whole, singles = (locate_with_shapely(folder, size).answer for size in (None, 1))
    bench.check(results, dict(zip(BATCHES, (whole, whole, singles), strict=True)))
    report(
        f"{pings * workloads.TRUCKS:,} pings among {len(towns):,} towns, in microseconds a ping",
        results,
        lambda trial: f"{trial.cost * 1e6:.3f}",
        [lead(results, label, PEERS, 1 if size == 1 else 3) for label, size in BATCHES.items()],
    )
    if OURS in bench.only:
        _keeping(bench, folder)
        many = save_workload(bench.folder / "many", side_by_side(towns), pings)
        _growing(bench, folder, whole, many)


def _keeping(bench: Bench, folder: Path) -> None:
    results = bench.race([OURS], {"Index": Case(f"{__name__}:keep", {"folder": folder})}, runs=1)
    bounds = {"build": (3, " s"), "memory": (250, " MB"), "open": (0.3, " s")}
    report(
        "The index of the towns",
        results,
        lambda trial: f"one town replaced in {trial.figures['replace']:.3f} s",
        [
            Goal(f"Index: {key}", figure(results, OURS, "Index", key), at_most=most, unit=unit)
            for key, (most, unit) in bounds.items()
        ],
    )


def _growing(bench: Bench, few: Path, answer: Rows, many: Path) -> None:
    folders = {"The towns": few, f"{COPIES} copies": many}
    cases = {
        label: Case(f"{__name__}:locate", {"folder": folder, "batch_size": None}, warm_up={})
        for label, folder in folders.items()
    }
    results = bench.race([OURS], cases)
    bench.check(
        results, dict(zip(folders, (answer, locate_with_shapely(many, None).answer), strict=True))
    )
    small, large = (figure(results, OURS, label) for label in folders)
    report(
        f"The same trucks spread over {COPIES} copies of the towns, in microseconds a ping",
        results,
        lambda trial: f"{trial.cost * 1e6:.3f}",
        [Goal("A ping among ten times the towns", small and large and large / small, at_most=1.5)],
    )
