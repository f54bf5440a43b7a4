"""The crossings workload for geometry libraries, which find the edges that each segment meets.

Their segments are paired up in advance, and they keep no state for a truck.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.trial import Trial, timed

Array = NDArray[Any]
Search = Callable[[Array], tuple[Array, Array]]
"""From segments to pairs of a segment and an edge that may cross, as two arrays of indices."""


def time_crossings(folder: Path, batch_size: int | None, index: Callable[[Array], Search]) -> Trial:
    data = dict(np.load(folder / "segments.npz"))
    segments, edges = data["segments"], data["edges"]
    search, size = index(edges), batch_size or len(segments)
    search(segments[:10])  # Compiles, where there is anything to compile.

    def cross(start: int) -> tuple[Array, ...]:
        segment, edge = search(segments[start : start + size])
        segment = segment + start
        (p, q), (a, b) = segments[segment].swapaxes(0, 1), edges[edge].swapaxes(0, 1)
        before, after = _side(a, b, p), _side(a, b, q)
        hit = ((before > 0) != (after > 0)) & ((_side(p, q, a) > 0) != (_side(p, q, b) > 0))
        before, after = before[hit], after[hit]
        # A town lies to the left of its edges.
        return segment[hit], edge[hit], after > 0, before / (before - after)

    trial = timed(lambda: [cross(start) for start in range(0, len(segments), size)])
    segment, edge, enters, share = map(np.concatenate, zip(*trial.answer, strict=True))
    began, ended = data["seconds"][segment].T
    columns = (
        data["truck"][segment],
        data["town"][edge],
        np.where(enters, "enter", "exit"),
        began + share * (ended - began),
    )
    return Trial(trial.cost, list(zip(*(column.tolist() for column in columns), strict=True)))


def _side(a: Array, b: Array, point: Array) -> Array:
    """Positive where the point is to the left of the line from a to b."""
    (dx, dy), (x, y) = (b - a).T, (point - a).T
    side: Array = dx * y - dy * x
    return side
