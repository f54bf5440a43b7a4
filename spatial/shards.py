"""A set in parts that other processes hold, and `report` and `intersect` over them."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core.arrays import Indices, Mask
from flowgraph.spatial import intersections
from flowgraph.spatial.curves import Asked
from flowgraph.spatial.homes import Homes, Router
from flowgraph.spatial.intersections import Met
from flowgraph.spatial.linework import Edges
from flowgraph.spatial.members import Members
from flowgraph.spatial.shapes import Shapes
from flowgraph.spatial.snapshot import Snapshot

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Shard:
    """Some members of a set, as they travel: their ascending numbers, and their WKB."""

    numbers: Indices
    wkb: pa.Array

    @classmethod
    def of(cls, shapes: Shapes, numbers: Indices) -> Self:
        return cls(numbers, pa.array(shapely.to_wkb(shapes[numbers]), pa.large_binary()))

    @cached_property
    def snapshot(self) -> Snapshot:
        """Its ids are the members' numbers in the whole set."""
        shapes = shapely.from_wkb(self.wkb.to_numpy(zero_copy_only=False))
        return Snapshot(Members(pa.array(self.numbers), None, {}, shapes, {}))


class Ask(Protocol):
    def __call__(
        self, shard: Any, question: Callable[..., _Answer], /, *arguments: Any
    ) -> Callable[[], _Answer]:
        """Begin `question(shard, *arguments)` somewhere. What is returned waits for the answer.

        Arrays that have travelled may be read-only.
        """


class Held(NamedTuple):
    """What `split` made, as others reach it. `ask` is given a shard's number."""

    router: Router
    ask: Ask


def report(now: Snapshot, count: int, ask: Ask) -> pa.Table:
    """As `GeoSet.report`, in so many shards. `ask` is given each shard itself, once."""
    homes = Homes(now.geometries, count)
    held, ranks = homes.with_guests()
    begun = [
        ask(Shard.of(now.geometries, numbers), _report, homes.of[numbers] == at, ranks[numbers])
        for at, numbers in enumerate(held)
    ]
    pairs = Met.joined([wait() for wait in begun])
    # All of a pair's points come from one shard, and in order.
    return intersections.pairs_table(now.ids, pairs.take(np.lexsort((pairs.other, pairs.member))))


def _report(shard: Shard, at_home: Mask, ranks: Indices) -> Met:
    one, other, points = intersections.meet_each_other(shard.snapshot)
    is_ours = at_home[np.where(ranks[one] <= ranks[other], one, other)]
    return Met(shard.numbers[one], shard.numbers[other], points).take(is_ours)


def split(shapes: Shapes, count: int) -> tuple[Iterator[Shard], Router]:
    """Each member is in one shard."""
    homes = Homes(shapes, count)
    return (Shard.of(shapes, homes.members(shard)) for shard in range(count)), homes.router()


def intersect(ids: pa.Array, given: Any, held: Held, ahead: int) -> Iterator[pa.Table]:
    """As `intersections.intersect`. So many batches of curves are under way at a time."""
    router, ask = held

    def begin(curves: Asked, edges: Edges) -> Callable[[], pa.Table]:
        begun = [
            (rows, ask(shard, _meet, edges.take(rows)))
            for shard, rows in router.reached(edges.ends)
        ]

        def finish() -> pa.Table:
            parts = [(met := wait())._replace(other=rows[met.other]) for rows, wait in begun]
            return intersections.curves_table(ids, curves, edges, Met.joined(parts))

        return finish

    under_way = deque[Callable[[], pa.Table]]()
    for batch in intersections.in_batches(given):
        under_way.append(begin(*batch))
        if len(under_way) > ahead:
            yield under_way.popleft()()
    yield from (finish() for finish in under_way)


def _meet(shard: Shard, edges: Edges) -> Met:
    met = intersections.meet_edges(shard.snapshot, edges)
    return met._replace(member=shard.numbers[met.member])
