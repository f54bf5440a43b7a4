"""numba_celltree: a cell tree of the towns' edges, searched on all cores."""

from pathlib import Path

import numpy as np
from numba_celltree import EdgeCellTree2d

from benchmarks.contestants.segments import Array, Search, time_crossings
from benchmarks.trial import Trial


def index(edges: Array) -> Search:
    tree = EdgeCellTree2d(edges.reshape(-1, 2), np.arange(2 * len(edges)).reshape(-1, 2))
    return lambda segments: tree.intersect_edges(segments)[:2]


def crossings(folder: Path, batch_size: int | None) -> Trial:
    return time_crossings(folder, batch_size, index)
