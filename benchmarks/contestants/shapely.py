"""shapely: a tree of the towns' edges, asked by bounding box, and NumPy for the rest."""

from pathlib import Path

import shapely

from benchmarks.contestants.segments import Array, Search, time_crossings
from benchmarks.trial import Trial


def index(edges: Array) -> Search:
    tree = shapely.STRtree(shapely.linestrings(edges))
    return lambda segments: tuple(tree.query(shapely.linestrings(segments)))


def crossings(folder: Path, batch_size: int | None) -> Trial:
    return time_crossings(folder, batch_size, index)
