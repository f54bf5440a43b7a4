"""shapely: a tree of the towns' edges, asked by bounding box, and NumPy for the rest."""

from pathlib import Path

import shapely

from benchmarks.contestants.points import time_locating
from benchmarks.contestants.segments import Array, Search, time_crossings
from benchmarks.trial import Trial


def index(edges: Array) -> Search:
    tree = shapely.STRtree(shapely.linestrings(edges))
    return lambda segments: tuple(tree.query(shapely.linestrings(segments)))


def crossings(folder: Path, batch_size: int | None) -> Trial:
    return time_crossings(folder, batch_size, index)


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
        return town[shapely.intersects_xy(towns[town], x, y)]

    return time_locating(folder, batch_size, many, one)
