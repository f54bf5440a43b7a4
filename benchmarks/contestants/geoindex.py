"""geoindex-rs: packed trees of the towns' boxes and of the pings, joined; shapely for the rest."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely
from geoindex_rs import rtree

from benchmarks.contestants.points import time_locating
from benchmarks.contestants.segments import Array
from benchmarks.contestants.shapely import prepared_towns
from benchmarks.trial import Trial


def _tree(*sides: Array) -> Any:
    builder = rtree.RTreeBuilder(len(sides[0]))
    builder.add(*sides)
    return builder.finish()


def locate(folder: Path, batch_size: int | None) -> Trial:
    towns = prepared_towns(folder)
    tree = _tree(*np.ascontiguousarray(shapely.bounds(towns).T))

    def many(lon: Array, lat: Array) -> tuple[Array, Array]:
        town, point = map(np.asarray, rtree.tree_join(tree, _tree(lon, lat, lon, lat)).columns)
        hit = shapely.intersects_xy(towns[town], lon[point], lat[point])
        return point[hit], town[hit]

    def one(x: float, y: float) -> Any:
        town = np.asarray(rtree.search(tree, x, y, x, y))
        return town[shapely.intersects_xy(towns[town], x, y)]

    return time_locating(folder, batch_size, many, one)
