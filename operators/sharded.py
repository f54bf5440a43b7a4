"""Any keyed operator as several copies, each with the rows of some keys."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.expr import Expr
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.saved import Saved
from flowgraph.core.sharding import Heirs, deal, shards_of, split
from flowgraph.core.state.saving import expect
from flowgraph.core.time import BEGINNING
from flowgraph.core.workers import share_out
from flowgraph.operators.aggregates.summary import Summary
from flowgraph.operators.slicing import lazily, pull, side_by_side

_MANY_ROWS = 8192
_MOST_HELD = 4 * BATCH_ROWS


@dataclass(frozen=True)
class Sharding:
    """How one node is sharded."""

    make: Callable[[], Operator]
    keys: Sequence[Sequence[Expr]]
    """Of each input. One that has none is copied to every shard."""
    time: Expr | None = None
    """Of the output, if the end of a step gives rows in its order."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def divided(self, operator: Operator, factor: int) -> "Sharded":
        """With `factor` times the shards. It uses up the operator, which must be between two steps,
        and be one that `divides` or that has taken no step with rows.
        """
        shards = operator.shards
        count = len(shards) * factor

        def heirs_of(place: int) -> list[Operator]:
            heirs = Heirs([self.make() for _ in range(factor)], place * factor, count)
            if shards[place].divides:
                shards[place].divide(heirs)
            return heirs.all

        return Sharded(self, [*chain.from_iterable(share_out(heirs_of, range(len(shards))))])

    def restored(self, fresh: Operator, saved: Saved) -> Operator:
        """With as many shards as were saved."""
        if isinstance(saved, dict) and saved.keys() == {"shards"}:
            expect(isinstance(saved["shards"], list) and saved["shards"], "a list of shards")
            fresh = Sharded(self, [fresh, *(self.make() for _ in saved["shards"][1:])])
        fresh.restore(saved)
        return fresh


class Sharded(Operator):
    """A key's rows keep their order. Rows of different keys keep it only as to `Sharding.time`.

    State: that of the shards. They run side by side if it is called in a worker.
    """

    kept = ("_shards",)

    def __init__(self, sharding: Sharding, shards: list[Operator]) -> None:
        self.sharding, self._shards = sharding, shards
        self.calls_python = shards[0].calls_python
        self._dealt: dict[int, tuple[int, Batch]] = {}
        """By shard. They wait for the others' rows, as an input that is split alike gives one
        shard's at a time."""
        self._touched: set[int] = set()
        self._watermarks: list[int] = []
        self.rebuild()

    @property
    def shards(self) -> Sequence[Operator]:
        return self._shards

    def rebuild(self) -> None:
        self.state = [part for each in self.shards for part in each.state]

    def on_batch(self, port: int, batch: Batch) -> Output:
        keys, count = self.sharding.keys[port], len(self.shards)
        if not keys:
            yield from self.run_dealt()
            self._touched.update(range(count))
            for place, shard in enumerate(self.shards):
                outputs = shard.on_batch(port, batch)
                yield from (each for each in outputs if isinstance(each, Batch) or not place)
            return
        if isinstance(batch, Summary):
            parts = deal(batch, shards_of(batch.keys, count), count)
        else:
            parts = split(batch, keys, count)
        dealt = {place: (port, part) for place, part in enumerate(parts) if part.size}
        if dealt.keys() & self._dealt.keys():
            yield from self.run_dealt()
        self._dealt |= dealt
        if len(dealt) > 1 or len(self._dealt) == count or batch.size < _MANY_ROWS:
            yield from self.run_dealt()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        yield from self.run_dealt()
        moved, self._watermarks = self._watermarks != list(watermarks), list(watermarks)
        clock = max(each.clock for each in self.shards)
        due = self.shards if moved else [self.shards[each] for each in sorted(self._touched)]
        self._touched.clear()
        for shard in due:
            shard.clock = clock
        calls = [partial(each.on_step, watermarks) for each in due]
        time = self.sharding.time
        yield from _in_time_order(calls, time) if time and moved else side_by_side(calls)

    def watermark(self, watermarks: Sequence[int]) -> int:
        return min(each.watermark(watermarks) for each in self.shards)

    @property
    def recalls(self) -> bool:
        return all(each.recalls for each in self.shards)

    def contents(self) -> Iterator[Batch]:
        return chain.from_iterable(each.contents() for each in self.shards)

    def recalls_input(self, port: int) -> bool:
        return all(each.recalls_input(port) for each in self.shards)

    def input_contents(self, port: int) -> Iterator[Batch]:
        holders = self.shards if self.sharding.keys[port] else self.shards[:1]
        return chain.from_iterable(each.input_contents(port) for each in holders)

    def is_slow(self, rows: int) -> bool:
        return rows > _MANY_ROWS or any(each.is_slow(rows) for each in self.shards)

    @property
    def divides(self) -> bool:
        return all(each.divides for each in self.shards)

    @property
    def summarizes(self) -> bool:
        return self.shards[0].summarizes

    def summarize(self, batch: Batch) -> Output:
        return self.shards[0].summarize(batch)

    def run_dealt(self) -> Output:
        if not self._dealt:
            return ()
        dealt, self._dealt = self._dealt, {}
        self._touched.update(dealt)
        return side_by_side([partial(self.shards[at].on_batch, *dealt[at]) for at in dealt])


def _in_time_order(calls: Sequence[Callable[[], Output]], time: Expr) -> Output:
    """Each call's rows stay in their order, and each waits until the others have passed it."""
    reached = {lazily(each): BEGINNING for each in calls}
    held: list[tuple[Batch, Indices]] = []
    while reached:
        # One that is far ahead waits, so that few rows are held.
        least, has_room = min(reached.values()), sum(e.size for e, _ in held) < _MOST_HELD
        due = [each for each in reached if has_room or reached[each] == least]
        for outputs, (made, done) in zip(due, share_out(pull, due), strict=True):
            yield from (each for each in made if isinstance(each, Failure))
            for batch in (each for each in made if isinstance(each, Batch)):
                times = arrays.values(time.evaluate(batch)).clip(reached[outputs])
                held.append((batch, np.maximum.accumulate(times, out=times)))
                reached[outputs] = int(times[-1])
            if done:
                del reached[outputs]
        if held:
            rows, times = _merged(held)
            cut = int(times.searchsorted(min(reached.values()), "right")) if reached else rows.size
            held = [(rows.slice(cut, rows.size).compact(), times[cut:])] if cut < rows.size else []
            yield from rows.slice(0, cut).pieces()


def _merged(runs: Sequence[tuple[Batch, Indices]]) -> tuple[Batch, Indices]:
    """The columns are left for their readers to gather, who run beside the shards."""
    rows = Batch.lazily_concat([each for each, _ in runs])
    times = np.concatenate([each for _, each in runs])
    order = times.argsort(kind="stable")
    return rows.take(order), times[order]
