"""Formats turn bytes into rows and back. They know nothing of where the bytes come from or go."""

from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass
from importlib import import_module
from types import MappingProxyType
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import pyarrow as pa

from flowgraph.connectors.options import Options, needs_extra
from flowgraph.core.connector import Chunk, Terms
from flowgraph.core.errors import PlanError
from flowgraph.core.threads import in_thread, until_stopped
from flowgraph.core.workers import in_worker, worker_count

FORMATS = {
    **{name: name for name in ("csv", "jsonl", "parquet", "arrow", "avro", "msgpack", "debezium")},
    "json": "jsonl",
}
"""Each format's module in this package."""
EXTENSIONS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".avro": "avro",
    ".msgpack": "msgpack",
}

Block: TypeAlias = tuple[bytes, float | None]
"""Bytes, and the share of the part that has been read."""


class Mark(NamedTuple):
    """A place between two records of a part."""

    passed: int = 0
    """The lines or rows before it."""
    offset: int = 0
    """The bytes before it, where the format goes by bytes: unpacked, and for text in UTF-8."""


START = Mark()


def after(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    """Without the first `count` bytes, where there is no way to jump over them."""
    for data, progress in until_stopped(blocks):
        if len(data) > count or not data:
            yield data[count:], progress
        count = max(0, count - len(data))


class Part:
    """One run of bytes that a transport offers, such as a file."""

    name: str
    size: int = 0
    is_empty: bool = False
    grows: bool = False
    """Whether its reader must hear, by a chunk with no rows, that nothing has come yet."""
    is_at_hand: bool = False
    """Whether reading it waits for nothing but a disk."""

    @property
    def aside(self) -> Callable[..., Awaitable[Any]]:
        """Where to read it."""
        return in_worker if self.is_at_hand else in_thread

    @property
    def is_shared_out(self) -> bool:
        """Whether to decode several of its blocks at a time."""
        return self.is_at_hand and worker_count() > 1

    def blocks(self, size: int, start: int = 0, *, sample: bool = False) -> Iterator[Block]:
        """Its bytes from `start` on, each block with the share read so far. This may block.

        An empty block means that nothing has come yet. With `sample`, only what can be read again.
        """
        raise NotImplementedError

    def open(self) -> pa.NativeFile:
        """The bytes for random access."""
        raise PlanError(f"{self.name}: this format cannot be read from a pipe. Save it to a file.")


class Decoder:
    notes: Mapping[str, str] = MappingProxyType({})
    """As `Source.notes`."""
    can_follow = False
    """Whether it reads parts that grow, and parts that `inspect` has not seen."""
    can_gain_columns = False

    def inspect(self, parts: Sequence[Part]) -> pa.Schema:
        """Learn how the parts are laid out, and return the columns. Called once, before `read`."""
        raise NotImplementedError

    def open(self, terms: Terms) -> None:
        """As `Source.open`."""

    def widen(self, gained: Sequence[pa.Field]) -> None:
        """As `Source.widen`."""
        raise NotImplementedError

    def group_ends(self, part: Part) -> Sequence[int]:
        """The rows up to the end of each group, if it can start at any without reading the rest."""
        return ()

    def adopt(self, part: Part) -> bool:
        """Learn how a part that grows is laid out. False if it is still too short to tell."""
        return True

    def read(self, part: Part, time: str | None, mark: Mark) -> AsyncGenerator[Chunk, None]:
        """The rows of one part from `mark` on. A chunk's one position is the mark after its rows
        and its rejections.
        """
        raise NotImplementedError


class Encoder:
    """Called in a thread."""

    readable_early = True
    """Whether rows can be read before the file is closed."""

    def __init__(self, options: Options, extension: str) -> None:
        pass

    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        raise NotImplementedError

    def write(self, data: pa.RecordBatch) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Write what is left. The stream stays open."""

    def read_back(self, file: BinaryIO) -> pa.RecordBatchReader:
        """What a closed file holds, with its metadata. Only for one that is not `readable_early`:
        any other is appended to, and `open` must write all of its header, the same every time.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Format:
    decoder: Callable[[Any, Options], Decoder]
    """Takes the declared schema or None, and the options."""
    encoder: Callable[[Options, str], Encoder]
    """Takes the options, and the extension of the name being written."""


def load(name: str) -> Format:
    format_: Format = format_module(FORMATS[name]).FORMAT
    return format_


def format_module(name: str) -> Any:
    try:
        return import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise PlanError(f"format={name} {needs_extra(name)}") from error
