"""numba_celltree: a cell tree of the towns' edges, searched on all cores."""

import functools
from pathlib import Path

import numba
import numpy as np
from numba_celltree import CellTree2d, EdgeCellTree2d

from benchmarks.contestants.points import time_locating
from benchmarks.contestants.routes import time_routes
from benchmarks.contestants.segments import Array, Search, time_crossings
from benchmarks.trial import Trial


def index(edges: Array) -> Search:
    tree = EdgeCellTree2d(edges.reshape(-1, 2), np.arange(2 * len(edges)).reshape(-1, 2))
    return lambda segments: tree.intersect_edges(segments)[:2]


def crossings(folder: Path, batch_size: int | None) -> Trial:
    return time_crossings(folder, batch_size, index)


pushed_crossings = crossings


@functools.cache
def _triangles(folder: Path) -> tuple[CellTree2d, Array]:
    data = np.load(folder / "triangles.npz")
    corners = data["corners"].reshape(-1, 2)
    return CellTree2d(corners, np.arange(len(corners)).reshape(-1, 3), -1), data["town"]


def locate(folder: Path, batch_size: int | None) -> Trial:
    numba.set_num_threads(1)  # The goal is for one core.
    tree, town = _triangles(folder)

    def many(lon: Array, lat: Array) -> tuple[Array, Array]:
        face = tree.locate_points(np.column_stack([lon, lat]), 1e-15)
        point = (face >= 0).nonzero()[0]
        return point, town[face[point]]

    def one(x: float, y: float) -> list[int]:
        face = tree.locate_points(np.array([[x, y]]), 1e-15)[0]
        return [town[face]] if face >= 0 else []

    return time_locating(folder, batch_size, many, one)


@functools.cache
def _borders(folder: Path) -> tuple[Search, Array]:
    data = np.load(folder / "segments.npz")
    return index(data["edges"]), data["town"]


def routes(folder: Path, batch_size: int) -> Trial:
    """It is told the town in which each route starts."""
    numba.set_num_threads(1)
    (search, town), data = _borders(folder), np.load(folder / "routes.npz")
    points = data["routes"]
    segments = np.stack([points[:, :-1], points[:, 1:]], axis=2)

    def match(batch: Array) -> tuple[Array, Array]:
        segment, edge = search(batch.reshape(-1, 2, 2))
        return segment // batch.shape[1], town[edge]

    trial = time_routes(segments, batch_size, match)
    return Trial(trial.cost, list({*trial.answer, *map(tuple, data["starts"].T.tolist())}))
