"""The shards of a GeoSet on Ray. They hold no state, so Ray itself replaces one that is lost."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import ray
import shapely
from ray.exceptions import RayError, RayTaskError

from flowgraph.core.errors import ClusterError
from flowgraph.spatial import shards
from flowgraph.spatial.shapes import Shapes
from flowgraph.spatial.shards import Held, Shard
from flowgraph.spatial.snapshot import Snapshot
from flowgraph.spatial.stand_in import StandIn

LARGE_VERTICES = 5_000_000
"""A set with more is split. A smaller one is copied to each worker."""
_RETRIES = 3


def is_large(shapes: Shapes) -> bool:
    return bool(shapely.get_num_coordinates(shapes).sum() > LARGE_VERTICES)


def report(now: Snapshot, workers: int) -> pa.Table:
    """Any set is split for this, since its members are all the work there is to share."""
    return shards.report(now, workers, lambda *asked: partial(_wait, _Task.remote(*asked)))


def intersect(now: Snapshot, curves: Any, workers: int) -> Iterator[pa.Table]:
    count = workers if is_large(now.geometries) else 1
    with closing(Keepers(now.geometries, count, workers // count)) as keepers:
        yield from shards.intersect(now.ids, curves, keepers.held, 2 * workers)


class Keepers:
    """Actors that hold a set in so many shards, each so many times."""

    def __init__(self, shapes: Shapes, count: int, copies: int = 1) -> None:
        parts, router = shards.split(shapes, count)
        self.actors = [[_Keeper.remote() for _ in range(copies)] for _ in range(count)]
        self.held = Held(router, partial(_ask_in_turn, self.actors, [*map(ray.put, parts)]))

    def close(self) -> None:
        for each in chain(*self.actors):
            ray.kill(each)


class SplitSet(StandIn):
    """For the `crossings` of a flow."""

    def __init__(self, start: Snapshot, count: int) -> None:
        super().__init__(start)
        self.keepers = Keepers(self.whole.geometries, count)


def _ask_in_turn(
    actors: list[list[Any]], parts: list[Any], shard: int, *asked: Any
) -> Callable[[], Any]:
    copies = actors[shard]
    copies.append(copies.pop(0))
    return partial(_wait, copies[0].answer.remote([parts[shard]], *asked))


class Keeper:
    _shard: Shard | None = None

    def answer(self, part: list[Any], question: Callable[..., Any], *arguments: Any) -> Any:
        """Each call says where its shard is, as it may be the first after a restart."""
        self._shard = self._shard or ray.get(part[0])
        return question(self._shard, *arguments)


def _answer(shard: Shard, question: Callable[..., Any], *arguments: Any) -> Any:
    return question(shard, *arguments)


_Task = ray.remote(scheduling_strategy="SPREAD", max_retries=_RETRIES)(_answer)
_Keeper: Any = ray.remote(scheduling_strategy="SPREAD", max_restarts=-1, max_task_retries=_RETRIES)(
    Keeper
)


def _wait(answer: Any) -> Any:
    try:
        return ray.get(answer)
    except RayTaskError as error:
        raise error.cause from error
    except RayError as error:
        raise ClusterError(
            f"A shard of the set was lost {_RETRIES + 1} times in a row. If it ran out of memory, "
            f"use more workers. Ray says: {' '.join(str(error).split()):.1000}"
        ) from error
