"""The connector protocol: how rows enter and leave a flow."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.comparison import Comparison
from flowgraph.core.link import Link
from flowgraph.core.saved import Saved
from flowgraph.core.time import BEGINNING

Position: TypeAlias = Any
"""A message's place in its partition: a number, a text, or whatever else msgpack can store.
A `Source` may also put in it whatever else is `Saved`."""


@dataclass(frozen=True, slots=True)
class Demand:
    """What one reader of a source is expected to read. Columns are given by position."""

    columns: set[int]
    """Of the rows that pass all the `tests`."""
    always: set[int]
    tests: Sequence[Comparison] = ()


@dataclass(slots=True)
class Terms:
    """What a source is told of the flow that reads it."""

    stateful: bool = False
    """Whether a result depends on more than one row. The flow then needs every partition, and may
    acknowledge a row long after it was read."""
    acknowledges: bool = True
    """False if rows stay in the flow's state for good, so that none will be acknowledged."""
    primary_key: tuple[str, ...] = ()
    """The columns by which a row replaces another, and one of weight -1 deletes it."""
    settled: int = BEGINNING
    """The time up to which the windows of acknowledged rows are delivered, which the flow keeps
    current. A source may store it when it acknowledges, and set it here before a later run's first
    row. No window up to that time is then delivered again from only some of its rows."""
    acknowledges_at_end: bool = False
    """Whether a sink, such as a Parquet file, delivers nothing until the flow ends."""
    checkpointed: bool = False
    """Whether the flow keeps its state and the positions in a checkpoint. Rows are then
    acknowledged as soon as one holds them."""
    demands: Sequence[Demand] | None = None
    """Kept current by the flow, if it knows. It is only a hint: every column of a chunk must be
    there when it is asked for, and the same rows be rejected."""
    is_busy: Callable[[], bool] = lambda: False
    """Whether rows that were read are still on their way to the sinks."""


@dataclass(frozen=True, slots=True)
class Rejection:
    """A row that a source could not accept: where it was, why, and what it held."""

    position: str
    reason: str
    content: Any


@dataclass(frozen=True, slots=True)
class Chunk:
    """Rows from one partition of a source, in their order there."""

    batch: Batch
    locate: Callable[[int], tuple[str, Any]]
    """The position and original content of row i of the batch, should the flow reject it."""
    rejected: Sequence[Rejection] = ()
    partition: str = ""
    floor: int = BEGINNING
    """No later row of the whole source has an event time before this, where that can be proved."""
    progress: float | None = None
    """The share of a finite source that has been read, from 0 to 1."""
    backlog: bool = False
    """Whether the partition is known to have more rows waiting, and so is not quiet."""
    positions: Sequence[Position] = ()
    """Of each message that it accounts for, even one that gave no row. A source that gives none
    is never acknowledged."""
    receipts: Sequence[Any] = ()
    """One for each position, or none. They come back in `acknowledge`."""
    places: Indices | None = None
    """For each row, its place in `positions`. None ties all rows to the first."""
    locates_slowly: bool = False
    """Whether `locate` may have to read, and so belongs in a thread."""


def empty_chunk(schema: pa.Schema) -> Chunk:
    return Chunk(Batch.empty(schema.types), lambda _: ("", None))


def chunk_of(
    batch: Batch,
    bad: Mapping[int, str],
    locate: Callable[[int], tuple[str, Any]],
    *,
    floor: int = BEGINNING,
    progress: float | None = None,
) -> Chunk:
    """A chunk of the rows that passed a check. `bad` and `locate` count all the rows checked."""
    if not bad:
        return Chunk(batch, locate, floor=floor, progress=progress)
    kept = np.delete(np.arange(batch.size + len(bad)), list(bad))
    found = ((*locate(row), bad[row]) for row in sorted(bad))
    rejected = [Rejection(position, reason, content) for position, content, reason in found]
    return Chunk(batch, lambda row: locate(int(kept[row])), rejected, "", floor, progress)


class Source:
    """A source of rows. Making one may look at the data, to learn the columns, but holds nothing
    open: that is for `read`.
    """

    schema: pa.Schema
    """The columns of every chunk, in the types of `flowgraph.core.types`."""
    finite: bool = True
    """Whether it ends by itself."""
    notes: Mapping[str, str] = MappingProxyType({})
    """For each column whose inferred type may surprise, why: to add to an error about its type."""
    link: Link | None = None
    """The state of its connection, if it has one."""
    seekable: bool = False
    resumes: bool = False
    """Whether, though finite, it may leave out what an earlier run has read."""
    loads_first: bool = False
    """Whether, though live, it starts with a whole table, which ends at a `progress` of 1. Rows
    that look it up wait for that."""
    can_gain_columns: bool = False

    def widen(self, gained: Sequence[pa.Field]) -> None:
        """From the next chunk on, give these nullable columns after those of `schema`, which stays
        as it is. A later call has the same ones, and more.
        """
        raise NotImplementedError

    def seek(self, positions: Mapping[str, Position]) -> None:
        """Read each of these partitions from just after its position. Called before `open`, in a
        thread. Raises CheckpointError if the data is no longer what the positions were taken from.
        """
        raise NotImplementedError

    def again(self) -> "Source | None":
        """A second reader of the same rows from the first, for a query that is added later."""
        return None

    async def open(self, terms: Terms) -> None:
        """Called once, before `read`."""

    def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        """Yield chunks of at most BATCH_ROWS rows: whatever is waiting, never waiting to fill one.

        `time` names the event-time column. Slow work belongs in a thread, or in slices of a
        millisecond or two. The flow closes the generator when it stops.
        """
        raise NotImplementedError

    def stop(self) -> None:
        """A live source is to take nothing more. It is read on until it has to wait."""

    async def acknowledge(
        self, partition: str, position: Position, receipts: Sequence[Any]
    ) -> None:
        """The flow will never again need the partition up to and including this position.

        Calls come in order, from a task of their own: while `read` waits, and after it has ended.
        """

    async def close(self) -> None:
        """Let go of everything. Called last, however the flow ends, and given about a second."""


class Transactions(Protocol):
    """Two-phase commit, with which a sink's output appears exactly once. Until `begin` is called,
    the sink delivers as it goes.
    """

    async def begin(self, name: str, ticket: Saved) -> None:
        """Called before `open`. From now on, show nothing before its `commit`. This, `open` or
        `commit` raises CheckpointError if the output is behind or ahead of the ticket.

        `name` is the same in every run of this sink from this checkpoint, and in no other. `ticket`
        is the checkpoint's, which is committed right after `open`, or None on the first run.
        """

    async def prepare(self) -> Saved:
        """A ticket for what was written since the last call, which may hold those very rows. It is
        stored in the checkpoint. The ticket before it has been committed.
        """

    async def commit(self, ticket: Saved) -> None:
        """Show the ticket's rows, unless that has been done. `write` may be called meanwhile."""


class Sink:
    """A place for the rows of a view. Calls come in order, and never overlap."""

    takes_changes: bool = False
    """Whether it takes retractions. If not, a view whose rows can change is written once, as its
    final table."""
    delivers_on_flush: bool = True
    """False if what it writes is of no use until it is closed, as with a Parquet file."""
    link: Link | None = None
    """The state of its connection, if it has one."""
    transactions: Transactions | None = None
    delivery: str | None = None
    """What the user asked for, if anything: `exactly_once` or `at_least_once`. With the second, a
    sink's transactions show rows at once, and serve only to carry on after a restart."""

    def expect(self, *, grows: bool, resumes: bool) -> None:
        """Told before `open`: whether the view only grows, and whether its sources may leave out
        what an earlier run has read.
        """

    async def open(self, schema: pa.Schema) -> None:
        """Get ready for rows with these columns. Called before any data flows."""

    async def write(self, batch: Batch) -> None:
        """Take rows, with weights of +1 or -1. The flow waits for as long as this takes."""
        raise NotImplementedError

    async def flush(self) -> None:
        """Pass on what was written. Called at the end of each step that wrote rows, which may be
        acknowledged to their sources as soon as it returns.
        """

    async def close(self, *, complete: bool) -> None:
        """Let go of everything. `complete` is false after an error or a cancellation."""
