"""A quick look at a finite source: how many rows it has, and some of them."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch, Deferred
from flowgraph.core.connector import Source, Terms
from flowgraph.core.errors import FlowgraphError
from flowgraph.plan.origin import Origin

SAMPLE_ROWS = 32_768
"""A place in a sample fits in 16 bits."""
_SECONDS = 0.05
"""For how long a source is read on, once there are rows enough for a sample."""
_PATIENCE = 1.0


@dataclass(frozen=True)
class Glimpse:
    batches: Sequence[Batch] = ()
    rows: float | None = None
    """Of the whole source, if that can be told."""

    def sample(self, random: np.random.Generator) -> Batch | None:
        """Rows from all over what was read. A column is gathered only if it is used."""
        if not self.batches:
            return None
        starts = np.cumsum([0, *(each.size for each in self.batches)])
        chosen = spread(int(starts[-1]), SAMPLE_ROWS, random)
        cuts = chosen.searchsorted(starts)
        parts = [
            batch.take(chosen[first:last] - start)
            for batch, start, first, last in zip(self.batches, starts, cuts, cuts[1:], strict=False)
        ]
        columns = [Deferred(partial(_gathered, parts, at)) for at in range(parts[0].width)]
        return Batch(columns, len(chosen))


def spread(total: int, most: int, random: np.random.Generator) -> Indices:
    """All the numbers below `total`, or one at random from each of `most` equal stretches."""
    if total <= most:
        return np.arange(total)
    return ((np.arange(most) + random.random(most)) * (total / most)).astype(np.int64) % total


def _gathered(parts: Sequence[Batch], column: int) -> pa.Array:
    return pa.concat_arrays([each.column(column) for each in parts])


def glimpse(origin: Origin, least: int = SAMPLE_ROWS) -> Glimpse:
    """Blocks. It takes no row from the flow's own reader, and leaves any error for that to find."""
    if (rows := origin.constant) is not None:
        return Glimpse([rows] if rows.size else [], rows.size)
    with suppress(FlowgraphError, OSError), ThreadPoolExecutor(1) as thread:
        if origin.source and origin.finite and (source := origin.source.again()):
            return thread.submit(asyncio.run, _read(source, origin, least)).result()
    return Glimpse()


async def _read(source: Source, origin: Origin, least: int) -> Glimpse:
    batches: list[Batch] = []
    rows, share, enough = 0, None, time.perf_counter() + _SECONDS
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                await source.open(Terms(primary_key=origin.key_names))
                async with aclosing(source.read(origin.time_name)) as chunks:
                    async for chunk in chunks:
                        batches += [chunk.batch] * bool(chunk.batch.size)
                        rows, share = rows + chunk.batch.size, chunk.progress
                        if rows >= least and time.perf_counter() > enough:
                            break
                    else:
                        share = 1
    finally:
        await source.close()
    return Glimpse(batches, rows / share if share else None)
