"""The routes workload: each pair of a route and a town that it passes."""

from collections.abc import Callable
from typing import Any

from benchmarks.contestants.segments import Array
from benchmarks.trial import Trial, timed


def time_routes(routes: Array, batch_size: int, match: Callable[[Array], Any]) -> Trial:
    """`match` gives two columns: positions in a batch of routes, and towns. Pairs may repeat."""
    match(routes[:2])  # Compiles, and builds what is built on first need.
    starts = range(0, len(routes), batch_size)
    trial = timed(lambda: [match(routes[start : start + batch_size]) for start in starts])
    pairs = {
        (start + route, town)
        for start, (positions, towns) in zip(starts, trial.answer, strict=True)
        for route, town in zip(positions.tolist(), towns.tolist(), strict=True)
    }
    return Trial(trial.cost, list(pairs))
