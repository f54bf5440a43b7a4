"""What a plugin for a message broker implements: it moves raw messages, and nothing else.

`messages.broker_connector` adds the formats, rejections, reconnecting and redaction.
"""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from flowgraph.core.connector import Position, Terms
from flowgraph.core.link import Link


@dataclass(frozen=True, slots=True)
class Messages:
    """Messages of one partition, in their order there. With none, it only tells of the partition.

    Keys, headers and timestamps are looked at only if the user asks, so a generator saves work.
    """

    partition: str
    positions: Sequence[Position] = ()
    payloads: Sequence[bytes | None] = ()
    """None is a tombstone."""
    backlog: bool = False
    """Whether more are known to be waiting. Time waits for such a partition, however long, so
    later `Messages` must say when it has caught up."""
    receipts: Sequence[Any] = ()
    """For a queue that acknowledges one by one: whatever that takes, for each message."""
    keys: Iterable[bytes | str | None] | None = None
    headers: Iterable[Iterable[tuple[str, bytes | str | None]] | None] | None = None
    timestamps: Iterable[int | None] | None = None
    """In milliseconds since 1970."""
    after: Position = None
    """With no messages, the position that reading goes on from. A checkpoint keeps it, so that a
    restart skips nothing in a partition that has given no message yet."""
    witness: Any = None
    """Whatever msgpack can store that tells this log, as of the last position, from one that was
    made anew. A checkpoint keeps it, for `Reader.witnesses`."""


class Client:
    """Made from the location and the `Options`, when it must only check them and connect nothing.

    After an outage it is closed, and opened again after a pause that grows.
    """

    outages: tuple[type[Exception], ...] = ()
    """The errors, beside OSError, that mean "try again later". Any other ends the flow."""
    link: Link
    """Set before `open`. Only a client that reconnects by itself needs it, to report on that."""

    async def close(self) -> None:
        """Let go of the connection, even after an `open` that failed or was cancelled."""


class Reader(Client):
    finite: bool = False
    """Whether `read` ends by itself."""
    resumes: bool = True
    """False if every run reads from the start."""
    witnesses: Mapping[str, Any] = MappingProxyType({})
    """Set with `seek`, under a checkpoint: for each partition, that of its position."""

    def seek(self, positions: Mapping[str, Position]) -> None:
        """Optional: have the next `open` start each of these partitions just after its position.

        Without it, what was read but not yet acknowledged may come again after an outage.
        """
        raise NotImplementedError

    async def open(self, terms: Terms) -> None:
        """Connect. Unless told to seek, start after what was last acknowledged.

        Raise CheckpointError if a position to seek is of a log that has since been made anew.
        """

    def read(self) -> AsyncGenerator[Messages, None]:
        """Yield what is waiting, some thousands at most, and never wait to fill a batch.

        Tell of every partition before the messages of any, or the others' rows may be late.
        """
        raise NotImplementedError

    async def acknowledge(
        self, partition: str, position: Position, receipts: Sequence[Any]
    ) -> None:
        """The flow is done with the partition up to and including `position`. `receipts` are those
        of the messages since the last call, and may be from before an outage.

        Called only while open, in order, but from another task than `read`, and also after that
        has ended. After an outage the call is made again.
        """


class Writer(Client):
    transactional_id: str | None = None
    """Set before `open` where `commit` is to be used instead of `write`. It is the same in every
    run of one sink from one checkpoint. `open` must end any transaction that is left under it."""
    keyed: bool = False
    """Whether messages have keys. If so, the sink has the option `key`."""
    most_at_once: int | None = None
    """The most messages for one `write`, which is then also the most that an outage repeats."""

    async def open(self) -> None:
        """Connect."""

    async def write(
        self, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        """Return once the broker has them all. After an outage the call is made again.

        `keys` is None unless the writer is `keyed`, and only a message with a key is a tombstone.
        """
        raise NotImplementedError

    async def commit(
        self, number: int, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        """Optional, for exactly-once output: store the messages and the number, all or nothing."""
        raise NotImplementedError

    async def committed(self) -> int | None:
        """The number of the last `commit` under `transactional_id`, if the broker has one."""
        raise NotImplementedError
