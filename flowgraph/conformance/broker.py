"""The broker under test, and how a test gives it messages."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa
import pytest

from flowgraph.connectors import open_sink, parse_url
from flowgraph.core.batch import Batch

SCHEMA = pa.schema([pa.field("n", pa.int64(), nullable=False)])
QUIET = 0.3
STOPPING = 3


@dataclass
class Broker:
    """A new, empty topic for one test. Each function may be plain or async."""

    source: str
    """A URL that reads the topic from its start, or from what its last reader acknowledged."""
    sink: str | None = None
    publish: Callable[[list[bytes]], object] | None = None
    """Stores these messages as they are. Without it, only the sink can supply messages."""
    stop: Callable[[], object] | None = None
    """Begins an outage. The broker keeps what it has stored."""
    start: Callable[[], object] | None = None
    read_ahead: int = 10_000
    """The most messages that a reader may hold beyond those that the flow has taken."""
    takes_large: bool = False
    """Whether it carries a message of 17 MB."""
    patience: float = 30
    """The seconds to wait for anything."""


async def call(function: Callable[..., object] | None, *arguments: object) -> None:
    if function is None:
        pytest.skip("the Broker has no function for this")
    if inspect.isawaitable(result := await asyncio.to_thread(function, *arguments)):
        await result


def payloads(numbers: Iterable[int]) -> list[bytes]:
    return [b'{"n":%d}' % n for n in numbers]


async def publish(broker: Broker, numbers: range) -> None:
    await (call(broker.publish, payloads(numbers)) if broker.publish else write(broker, numbers))


async def write(broker: Broker, numbers: range) -> None:
    if broker.sink is None:
        pytest.skip("the Broker has no sink")
    sink = open_sink(*parse_url(broker.sink))
    await sink.open(SCHEMA)
    try:
        await sink.write(Batch.of([pa.array(numbers, pa.int64())]))
        await sink.flush()
    finally:
        await sink.close(complete=False)  # What was flushed must not need a graceful end.


async def wait_until(broker: Broker, condition: Callable[[], object], problem: str) -> None:
    deadline = time.monotonic() + broker.patience
    while not condition():
        assert time.monotonic() < deadline, problem
        await asyncio.sleep(0.01)
