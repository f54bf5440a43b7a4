"""The traffic workload a row at a time, for peers whose operators are Python functions."""

import functools
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.trial import Rows


class Agent(msgspec.Struct, gc=False):
    ts: int
    id: int
    regionId: int
    speed: float
    on_road_flag: bool
    traveledTime: float
    traveledDistance: float


def batches(path: Path, in_memory: bool) -> Iterable[list[Agent]]:
    return _loaded(path) if in_memory else _decode(path)


@functools.cache
def as_dicts(path: Path) -> list[list[dict[str, Any]]]:
    return [msgspec.to_builtins(each) for each in _loaded(path)]


@functools.cache
def _loaded(path: Path) -> list[list[Agent]]:
    return list(_decode(path))


def _decode(path: Path) -> Iterator[list[Agent]]:
    decoder = msgspec.json.Decoder(Agent)
    with path.open("rb") as file:
        while block := file.read(1 << 17):
            yield decoder.decode_lines(block + file.readline())


def mean_speeds(second: list[Agent]) -> Rows:
    speeds = defaultdict(list)
    for row in second:
        speeds[row.regionId].append(row.speed)
    return [(second[0].ts, region, sum(each) / len(each)) for region, each in speeds.items()]


def leaders(second: list[Agent]) -> Rows:
    longest = heapq.nlargest(3, second, attrgetter("traveledTime"))
    farthest = heapq.nlargest(3, second, attrgetter("traveledDistance"))
    return [(one.ts, one.id, other.id) for one in longest for other in farthest]


QUERIES: dict[str, Callable[[list[Agent]], Rows]] = {"W1": mean_speeds, "W2": leaders}


class Seconds:
    """Gathers rows that come in time order, and answers a query for each second once it ends."""

    def __init__(self, query: str) -> None:
        self._answer = QUERIES[query]
        self._second, self._rows = -1, list[Agent]()

    def add(self, rows: Iterable[Agent]) -> Rows:
        closed: Rows = ()
        for row in rows:
            if row.ts // 1000 != self._second:
                closed = [*closed, *self.close()]
                self._second = row.ts // 1000
            self._rows.append(row)
        return closed

    def close(self) -> Rows:
        rows, self._rows = self._rows, []
        return self._answer(rows) if rows else ()
