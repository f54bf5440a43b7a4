"""The suite must fail a plugin for each fault that it is meant to find."""

import asyncio
import time
from dataclasses import replace
from uuid import uuid4

import pytest

from flowgraph.conformance import Broker, Conformance
from flowgraph.connectors import broker_connector, memory, registry
from flowgraph.connectors.memory import MemoryReader, MemoryWriter


def altering(change):
    class Altering(MemoryReader):
        async def read(self):
            async for messages in super().read():
                yield replace(messages, payloads=change(list(messages.payloads)))

    return Altering


class Forgetful(MemoryReader):
    async def acknowledge(self, partition, position, receipts):
        pass


class Hasty(MemoryReader):
    async def acknowledge(self, partition, position, receipts):
        await super().acknowledge(partition, len(self._log.records) - 1, receipts)


class OffByOne(MemoryReader):
    def seek(self, positions):
        super().seek({partition: offset - 1 for partition, offset in positions.items()})


class Latest(MemoryReader):
    def seek(self, positions):
        self.witnesses = {}
        super().seek({partition: len(self._log.records) - 1 for partition in positions})


class Greedy(MemoryReader):
    async def read(self):
        async def fill():
            async for messages in MemoryReader.read(self):
                queue.put_nowait(messages)

        queue = asyncio.Queue()
        self.filling = asyncio.create_task(fill())
        while True:
            yield await queue.get()


class Jumpy(MemoryReader):
    def seek(self, positions):
        super().seek({partition: offset + 1 for partition, offset in positions.items()})


class Blocking(MemoryReader):
    async def close(self):
        time.sleep(3)


class Careless(MemoryWriter):
    async def write(self, payloads, keys):
        self._log.append(*payloads * self._log._available)


FAULTS = [
    (altering(lambda all_: all_[::-1]), "each_partition_comes_once_and_in_order", "out of order"),
    (Forgetful, "a_new_reader_resumes_after_what_was_acknowledged", "came again"),
    (Hasty, "a_new_reader_resumes_after_what_was_acknowledged", "were lost"),
    (OffByOne, "seek_resumes_just_after_a_position", "came again"),
    (Latest, "a_checkpoint_resumes_every_partition", "were lost"),
    (Greedy, "a_stalled_flow_holds_the_reader_back", "without bound"),
    (altering(lambda all_: [*map(bytes.strip, all_)]), "a_bad_message_is_rejected_alone", "bytes"),
    (Jumpy, "an_outage_shows_and_costs_the_source_no_row", "were lost"),
    (Careless, "an_outage_costs_the_sink_no_row", "did not wait"),
    (Blocking, "a_cancelled_flow_ends_at_once", "slow to end"),
    (Greedy, "a_cancelled_flow_ends_at_once", "task behind"),
]


@pytest.mark.parametrize(("client", "test", "complaint"), FAULTS)
def test_a_broken_plugin_fails(client, test, complaint, monkeypatch):
    pair = (MemoryReader, client) if issubclass(client, MemoryWriter) else (client, MemoryWriter)
    monkeypatch.setitem(registry._connectors, "broken", broker_connector(*pair))
    log = memory.log(name := uuid4().hex)
    broker = Broker(
        f"broken://{name}?group=g",
        f"broken://{name}",
        lambda payloads: log.append(*payloads),
        lambda: log.set_available(False),
        lambda: log.set_available(True),
        patience=1.5,
    )
    with pytest.raises(AssertionError, match=complaint):
        getattr(Conformance(), f"test_{test}")(broker)
    memory.forget(name)
