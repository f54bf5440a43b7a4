"""What the driver and the workers tell each other.

A source, or an operator, is known to both by a number: its token.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from flowgraph.cluster.shipping import Packed
from flowgraph.connectors.files import Place
from flowgraph.core.batch import Batch
from flowgraph.core.sharding import split
from flowgraph.core.time import BEGINNING
from flowgraph.plan.partitioning import Split, Spread

Inlet: TypeAlias = tuple[int, int]
"""An operator's token, and one of its ports."""
Changes: TypeAlias = dict[bytes, bytes | None]
"""Of a GeoSet."""
Piece: TypeAlias = Packed | bytes | Changes
"""Rows, a pickled summary of rows, or a revision."""
Parcel: TypeAlias = dict[Inlet, list[tuple[int, Piece]]]
"""What one call has for one worker: the pieces for each inlet, each with its shard."""


class Shards(NamedTuple):
    """An operator's are dealt to the workers in turn."""

    total: int
    first: int
    workers: int

    def owner(self, shard: int) -> int:
        return (self.first + shard) % self.workers

    def of(self, worker: int) -> range:
        return range((worker - self.first) % self.workers, self.total, self.workers)


@dataclass(frozen=True)
class Route:
    """How rows reach the shards of an operator."""

    split: Split
    shards: Shards
    columns: frozenset[int] | None = None
    """The only ones that it reads."""
    summarizer: int | None = None
    """Its token, if it takes summaries in place of rows."""

    def deal(self, batch: Batch, home: int) -> Iterator[tuple[int, Batch]]:
        """Rows that may go anywhere stay `home`."""
        total = self.shards.total
        if self.split is Spread.COPY:
            return ((shard, batch) for shard in range(total))
        if total == 1 or isinstance(self.split, Spread):
            return iter([(home % total, batch)])
        return (each for each in enumerate(split(batch, self.split, total)) if each[1].size)


@dataclass
class Readers:
    """Those of one node."""

    followers: list[int] = field(default_factory=list)
    """The operators without state, which run at once on what it gives."""
    inlets: dict[Route, list[Inlet]] = field(default_factory=lambda: defaultdict(list))
    is_gathered: bool = False
    """Whether the driver has one."""


@dataclass
class Made:
    """What one call made of one node's output."""

    rows: int = 0
    gathered: list[Packed] = field(default_factory=list)
    failures: list[tuple[Packed, str, Sequence[str] | None]] = field(default_factory=list)


@dataclass
class Standing:
    """How a worker's shards of one operator stand."""

    watermark: int
    clock: int
    rows: int
    nbytes: int
    recalls: bool
    recalled_ports: set[int]
    counts: list[Sequence[float]]


class Span(NamedTuple):
    """Of a source's files. One that is long is read a part at a time."""

    start: Place
    stop: Place
    is_long: bool = False


@dataclass
class Reading:
    reached: Place
    intake: bytes = b""
    rows: int = 0
    """Before the intake."""
    floor: int = BEGINNING
    progress: float | None = None
    rejected: list[Packed] = field(default_factory=list)


@dataclass
class Report:
    """What the driver hears of a call that makes rows."""

    made: dict[int, Made] = field(default_factory=lambda: defaultdict(Made))
    sent: set[tuple[Inlet, int]] = field(default_factory=set)
    """The inlets that have pieces, each with the worker in whose parcel they are."""
    exchanged_bytes: int = 0
    standing: Standing | None = None
    reading: Reading | None = None
