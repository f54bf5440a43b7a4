"""shapely: a tree of the towns' edges, asked by bounding box, and NumPy for the rest."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import shapely

from benchmarks.contestants.points import time_locating
from benchmarks.contestants.routes import time_routes
from benchmarks.contestants.segments import Array, Search, time_crossings
from benchmarks.trial import Trial, timed


def index(edges: Array) -> Search:
    tree = shapely.STRtree(shapely.linestrings(edges))
    return lambda segments: tuple(tree.query(shapely.linestrings(segments)))


def crossings(folder: Path, batch_size: int | None) -> Trial:
    return time_crossings(folder, batch_size, index)


pushed_crossings = crossings


def prepared_towns(folder: Path) -> Array:
    towns: Array = shapely.get_parts(shapely.from_wkb((folder / "towns.wkb").read_bytes()))
    shapely.prepare(towns)
    return towns


def locate(folder: Path, batch_size: int | None) -> Trial:
    towns = prepared_towns(folder)
    tree = shapely.STRtree(towns)

    def many(lon: Array, lat: Array) -> tuple[Array, Array]:
        point, town = tree.query(shapely.points(lon, lat))
        hit = shapely.intersects_xy(towns[town], lon[point], lat[point])
        return point[hit], town[hit]

    def one(x: float, y: float) -> Array:
        town: Array = tree.query(shapely.points(x, y))
        return town.compress(shapely.intersects_xy(towns[town], x, y))

    return time_locating(folder, batch_size, many, one)


def read_towns(folder: Path) -> Array:
    towns: Array = shapely.from_wkb(pq.read_table(folder / "towns.parquet")["geometry"].to_numpy())
    return towns


def routes(folder: Path, batch_size: int) -> Trial:
    tree = shapely.STRtree(read_towns(folder))
    lines = shapely.linestrings(np.load(folder / "routes.npz")["routes"])
    return time_routes(lines, batch_size, lambda batch: tree.query(batch, "intersects"))


def report(folder: Path) -> Trial:
    towns = read_towns(folder)

    def meetings() -> list[Any]:
        borders = shapely.boundary(towns)
        pairs = shapely.STRtree(borders).query(borders)
        pairs = pairs[:, pairs[0] < pairs[1]]
        shared = shapely.intersection(*borders[pairs])
        parts, pair = shapely.get_parts(shared, return_index=True)
        is_point = shapely.get_type_id(parts) == shapely.GeometryType.POINT
        lines, line_pair = shapely.get_parts(shapely.line_merge(shared), return_index=True)
        ends = [shapely.get_point(lines, end) for end in (0, -1)]
        for loop in shapely.is_closed(lines).nonzero()[0]:
            if shapely.intersects(lines[line_pair == line_pair[loop]], ends[0][loop]).sum() == 1:
                ends[0][loop] = ends[1][loop] = shapely.Point(min(lines[loop].coords))
        points = np.concatenate([parts[is_point], *ends])
        xy, of = shapely.get_coordinates(points, return_index=True)
        return [*pairs[:, np.concatenate([pair[is_point], line_pair, line_pair])[of]], *xy.T]

    trial = timed(meetings)
    columns = [np.asarray(column).tolist() for column in trial.answer]
    return Trial(trial.cost, list(set(zip(*columns, strict=True))))
