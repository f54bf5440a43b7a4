"""Dealing rows out to buckets, each of which is small enough to work on in memory."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk, Parked, is_weighted
from flowgraph.core.order import Sorting, SortKey, sort
from flowgraph.core.threads import until_stopped
from flowgraph.runtime.memory import LIMITS

_SAMPLES_A_BUCKET = 32


def gathered(batches: Iterable[Batch], nbytes: int) -> Iterator[Batch]:
    """The same rows in memory, with neighbours joined until they have so many bytes."""
    waiting, total = [], 0
    for batch in until_stopped(batches):
        waiting.append(batch.compact())
        if (total := total + waiting[-1].nbytes) >= nbytes:
            joined, waiting, total = Batch.concat(waiting), [], 0
            yield joined
    if waiting:
        yield Batch.concat(waiting)


def dealt(rows: Batch, buckets: Indices, count: int) -> Iterator[tuple[int, Batch]]:
    """Each bucket that gets some of the rows, with those in their order."""
    order = buckets.astype(np.min_scalar_type(count)).argsort(kind="stable")
    rows, ends = rows.take(order).compact(), (sizes := np.bincount(buckets)).cumsum()
    for bucket in sizes.nonzero()[0].tolist():
        yield bucket, rows.slice(int(ends[bucket] - sizes[bucket]), int(ends[bucket]))


def in_memory(batches: Iterable[Batch]) -> list[Batch]:
    return [each for each in batches if not isinstance(each, Parked)]


def parked(batches: Sequence[Batch], disk: Disk) -> list[Batch]:
    """Those that were on disk, and then the others."""
    others = gathered(in_memory(batches), disk.piece // 8)
    return [*(each for each in batches if isinstance(each, Parked)), *map(disk.park, others)]


def disk_of(parts: Sequence[Batch]) -> Disk | None:
    return next((each.blob.disk for each in reversed(parts) if isinstance(each, Parked)), None)


def consolidated(batches: Sequence[Batch]) -> Batch:
    """The net change that weighted batches make."""
    if not any(map(is_weighted, batches)):
        return Batch.concat(batches)
    from flowgraph.core.state.netting import consolidate

    return consolidate(batches)


def netted(parts: Sequence[Batch], order: Sequence[SortKey] = (), salt: int = 1) -> Iterator[Batch]:
    """What the parts add up to, in pieces. `order` names all columns, or none."""
    if not (order or any(map(is_weighted, parts))):
        yield from (each.compact() for each in parts)
        return
    disk, total = disk_of(parts), sum(each.nbytes for each in parts)
    if not disk or total <= disk.piece:
        yield _net(parts, order)
        return
    from flowgraph.core.sharding import shards_of

    count, rows_in = min(LIMITS.fan, 1 + 2 * total // disk.piece), sum(e.size for e in parts)
    bucket_of = partial(shards_of, count=count, salt=salt)
    if order:
        bucket_of = partial(_between, _bounds(parts, order, count), order)
    buckets: list[list[Batch]] = [[] for _ in range(count)]
    for rows in gathered(parts, disk.piece // 2):
        for bucket, own in dealt(rows, bucket_of(rows), count):
            buckets[bucket].append(disk.park(own))
    while buckets:
        if sum(each.size for each in buckets[0]) < rows_in:
            yield from netted(buckets.pop(0), order, salt + 1) if buckets[0] else buckets.pop(0)
        else:  # They are few rows, each many times over.
            few = [consolidated([each]) for each in gathered(buckets.pop(0), disk.piece)]
            yield _net(few, order)


def _net(parts: Sequence[Batch], order: Sequence[SortKey]) -> Batch:
    return sort(consolidated([each.compact() for each in parts]), order)


def _bounds(parts: Sequence[Batch], order: Sequence[SortKey], count: int) -> Batch:
    """Rows that cut the parts into about equal ranges."""
    step = max(1, sum(each.size for each in parts) // (count * _SAMPLES_A_BUCKET))
    random = np.random.default_rng(0)
    picks = ((e, random.integers(e.size, size=-(-e.size // step))) for e in parts if e.size)
    sample = sort(Batch.concat([e.compact().take(rows).compact() for e, rows in picks]), order)
    return sample.take(np.arange(1, count) * sample.size // count).compact()


def _between(bounds: Batch, order: Sequence[SortKey], rows: Batch) -> Indices:
    """For each row, how many of the bounds come before it."""
    sorting = Sorting(Batch.lazily_concat([bounds, rows])).by(order)
    ranks = np.empty_like(sorting.order)
    ranks[sorting.order] = sorting.starts.cumsum()
    return ranks[: bounds.size].searchsorted(ranks[bounds.size :])
