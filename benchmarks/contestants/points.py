"""The locating workload: the towns that hold each ping, in batches or one at a time."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestants.segments import Array
from benchmarks.trial import Trial, timed

SINGLES = 20_000
Many = Callable[[Array, Array], tuple[Array, Array]]
"""From lons and lats to pairs of a point and a town, as two arrays of indices."""
One = Callable[[float, float], Any]
"""From a lon and a lat to the numbers of the towns there."""


def time_locating(folder: Path, batch_size: int | None, many: Many, one: One) -> Trial:
    """The cost is in seconds a ping, and the answer has a checksum of each town's pings."""
    lon, lat = np.load(folder / "places.npy")
    many(lon[:10], lat[:10]), one(lon[0], lat[0])  # Compiles, where there is anything to compile.
    if batch_size == 1:
        places = list(zip(lon[:SINGLES].tolist(), lat[:SINGLES].tolist(), strict=True))
        trial, count = timed(lambda: [one(x, y) for x, y in places]), len(places)
        pairs = np.array([(at, town) for at, towns in enumerate(trial.answer) for town in towns]).T
    else:
        size, count = batch_size or len(lon), len(lon)
        starts = range(0, count, size)
        trial = timed(lambda: [many(lon[at : at + size], lat[at : at + size]) for at in starts])
        found = zip(starts, trial.answer, strict=True)
        pairs = np.hstack([(points + at, towns) for at, (points, towns) in found])
    return Trial(trial.cost / count, checksums(*pairs.astype(np.int64)))


def checksums(points: Array, towns: Array) -> Sequence[tuple[int, ...]]:
    counts, sums = np.bincount(towns), np.bincount(towns, points**2 % 1_000_003 + points)
    return [(town, int(counts[town]), int(sums[town])) for town in counts.nonzero()[0].tolist()]
