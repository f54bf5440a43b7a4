"""`memory://NAME`: a partitioned log within the process, for tests and notebooks."""

import asyncio
import threading
import time
import zlib
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from flowgraph.connectors.broker import Messages, Reader, Writer
from flowgraph.connectors.messages import broker_connector
from flowgraph.connectors.options import Options
from flowgraph.connectors.resuming import made_anew, witness_of
from flowgraph.core.connector import Terms

_BATCH = 8192


class Record(NamedTuple):
    payload: bytes | None
    key: bytes | None
    headers: Sequence[tuple[str, bytes]]
    timestamp: int


class Log:
    """Any thread may append. It keeps every message until `forget` is called with its name."""

    def __init__(self, partitions: int) -> None:
        self.partitions: list[list[Record]] = [[] for _ in range(partitions)]
        self.committed: dict[str, dict[int, int]] = {}
        """For each group and partition, the offset of the first message not yet acknowledged."""
        self.settled: dict[str, int] = {}
        self._available = True
        self._lock = threading.Lock()
        self._waiting: set[Callable[[], object]] = set()

    def append(
        self,
        *values: object,
        key: bytes | str | None = None,
        partition: int | None = None,
        headers: Mapping[str, bytes] | None = None,
    ) -> None:
        """Bytes are stored as they are, None is a tombstone, and all else becomes JSON."""
        key = key.encode() if isinstance(key, str) else key
        if partition is None:
            partition = zlib.crc32(key or b"") % len(self.partitions)
        details = key, tuple((headers or {}).items()), time.time_ns() // 10**6
        self.partitions[partition] += [Record(_payload(each), *details) for each in values]
        self._wake()

    @property
    def records(self) -> list[Record]:
        """All of them, one partition after another."""
        return [record for partition in self.partitions for record in partition]

    def set_available(self, available: bool) -> None:
        """Begin or end an outage, as its readers and writers see it."""
        self._available = available
        self._wake()

    def _check(self) -> None:
        if not self._available:
            raise ConnectionError("the log is unavailable")

    def _wake(self) -> None:
        with self._lock:
            while self._waiting:
                self._waiting.pop()()

    async def _until(self, condition: Callable[[], bool]) -> None:
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(changed.set)

        with self._lock:
            self._waiting.add(wake)
        try:
            if self._available and not condition():
                await changed.wait()
        finally:
            with self._lock:
                self._waiting.discard(wake)


def _payload(value: object) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else msgspec.json.encode(value)


_logs: dict[str, Log] = {}


def log(name: str, partitions: int = 1) -> Log:
    """The log behind `memory://name`, made with this many partitions if it is new."""
    return _logs.setdefault(name, Log(partitions))


def forget(name: str) -> None:
    _logs.pop(name, None)


def _log_at(location: str, options: Options) -> Log:
    return log(location.partition("://")[2], options.count("partitions") or 1)


class MemoryReader(Reader):
    def __init__(self, location: str, options: Options) -> None:
        self._log, self._group = _log_at(location, options), options.text("group")
        self._from_latest = options.choice("start", ("earliest", "latest")) == "latest"
        self.finite = options.choice("stop", ("latest",)) is not None
        self.resumes = bool(self._group) or self._from_latest
        self._next: dict[int, int] = {}
        self._stop: list[int] | None = None

    def seek(self, positions: Mapping[str, int]) -> None:
        self._next |= {int(partition): offset + 1 for partition, offset in positions.items()}

    async def open(self, terms: Terms) -> None:
        self._log._check()
        self._terms, ends = terms, self._ends()
        terms.settled = self._log.settled.get(self._group or "", terms.settled)
        for name, witness in self.witnesses.items():
            if witness is not None and witness != self._witness(int(name)):
                raise made_anew(f"{self.link.where}: partition {name}")
        self._stop = ends if self.finite else None
        starts = {number: end if self._from_latest else 0 for number, end in enumerate(ends)}
        self._next = starts | self._log.committed.get(self._group or "", {}) | self._next

    async def read(self) -> AsyncGenerator[Messages, None]:
        for number, end in enumerate(self._ends()):
            after, witness = self._next[number] - 1, self._witness(number)
            yield Messages(str(number), backlog=after + 1 < end, after=after, witness=witness)
        while self._has_more() or not self.finite:
            await self._log._until(self._has_more)
            self._log._check()
            for number, end in enumerate(self._ends()):
                if offsets := range(self._next[number], end)[:_BATCH]:
                    records = self._log.partitions[number][offsets.start : offsets.stop]
                    payloads, keys, headers, stamps = zip(*records, strict=True)
                    self._next[number], more = offsets.stop, offsets.stop < end
                    details = keys, headers, stamps, None, self._witness(number)
                    yield Messages(str(number), offsets, payloads, more, (), *details)

    async def acknowledge(self, partition: str, position: int, receipts: Sequence[Any]) -> None:
        self._log._check()
        if self._group:
            self._log.committed.setdefault(self._group, {})[int(partition)] = position + 1
            self._log.settled[self._group] = self._terms.settled

    def _witness(self, number: int) -> int | None:
        """Of the message before the next, if the log has it."""
        held = self._log.partitions[number] if number < len(self._log.partitions) else []
        place = self._next[number] - 1
        return witness_of(held[place].payload) if 0 <= place < len(held) else None

    def _ends(self) -> list[int]:
        return self._stop or [len(each) for each in self._log.partitions]

    def _has_more(self) -> bool:
        return any(self._next[number] < end for number, end in enumerate(self._ends()))


class MemoryWriter(Writer):
    keyed = True

    def __init__(self, location: str, options: Options) -> None:
        self._log = _log_at(location, options)

    async def write(
        self, payloads: Sequence[bytes | None], keys: Sequence[bytes | None] | None
    ) -> None:
        self._log._check()
        if keys is None:
            self._log.append(*payloads)
        else:
            for payload, key in zip(payloads, keys, strict=True):
                self._log.append(payload, key=key)


_PARTITIONS = {"partitions": "how many partitions a new log has (1)"}
connector = broker_connector(
    MemoryReader,
    MemoryWriter,
    summary="memory://NAME: a partitioned log within the process, for tests and notebooks",
    source_options={
        "group": "the name under which progress is kept, for the next flow to go on from",
        "start": "earliest (the default) or latest, where the group has no progress",
        "stop": "latest, to end at what is the end now",
        **_PARTITIONS,
    },
    sink_options=_PARTITIONS,
)
