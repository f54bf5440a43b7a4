"""Where the rows go that one call of a worker makes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from flowgraph.cluster.messages import Parcel, Readers, Report, Route
from flowgraph.cluster.shipping import Packed, dumps, pack
from flowgraph.core.batch import Batch
from flowgraph.core.expr import compute
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.sharding import deal, shards_of
from flowgraph.core.state.keys import number_groups
from flowgraph.operators.aggregates.summary import Summary

_SAMPLE = 8192


class Dispatch:
    def __init__(
        self,
        place: tuple[int, int],
        readers: Mapping[int, Readers],
        spare: Callable[[int], Operator],
        gathers_all: bool,
    ) -> None:
        """`place` is the worker's number and their count. `spare` gives a token's operator."""
        self._home, workers = place
        self._readers, self._spare, self._gathers_all = readers, spare, gathers_all
        self.report = Report()
        self.parcels: list[Parcel] = [defaultdict(list) for _ in range(workers)]

    def add(self, token: int, outputs: Output) -> None:
        made, readers = self.report.made[token], self._readers[token]
        for each in outputs:
            if isinstance(each, Failure):
                made.failures.append((pack(each.rows), each.reason, each.names))
            elif each.size:
                made.rows += each.size
                if readers.is_gathered or self._gathers_all:
                    made.gathered.append(pack(each))
                self._send(readers, each)
                for follower in readers.followers:
                    self.add(follower, self._spare(follower).on_batch(0, each))

    def _send(self, readers: Readers, batch: Batch) -> None:
        for route, inlets in readers.inlets.items():
            for shard, piece in self._pieces(route, batch):
                if (owner := route.shards.owner(shard)) != self._home:
                    size = len(piece) if isinstance(piece, bytes) else piece.nbytes
                    self.report.exchanged_bytes += size
                for inlet in inlets:
                    self.parcels[owner][inlet].append((shard, piece))
                    self.report.sent.add((inlet, owner))

    def _pieces(self, route: Route, batch: Batch) -> Iterator[tuple[int, Packed | bytes]]:
        if route.summarizer is None or not _has_few_groups(route, batch):
            return ((at, pack(rows, route.columns)) for at, rows in route.deal(batch, self._home))
        [summary] = self._spare(route.summarizer).summarize(batch)
        assert isinstance(summary, Summary)
        total = route.shards.total
        parts = deal(summary, shards_of(summary.keys, total), total) if total > 1 else [summary]
        return ((shard, _pickled(each)) for shard, each in enumerate(parts) if each.size)


def _has_few_groups(route: Route, batch: Batch) -> bool:
    """Every shard is sent all of a summary's aggregates. It goes by the batch alone, so that a
    step that is done again adds up its numbers in the same order.
    """
    if batch.size < _SAMPLE or not isinstance(route.split, tuple):
        return batch.size >= _SAMPLE
    groups = number_groups(compute(route.split, batch.slice(0, _SAMPLE))[1]).max() + 1
    return bool(2 * groups * route.shards.total <= _SAMPLE)


def _pickled(summary: Batch) -> bytes:
    assert isinstance(summary, Summary)
    return dumps((summary.compact(), summary.slots, summary.aggregates, summary.sizes))
