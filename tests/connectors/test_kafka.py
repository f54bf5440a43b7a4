"""On librdkafka's mock cluster or, if FLOWGRAPH_KAFKA names one as HOST:PORT, a real broker."""

import asyncio
import os
import traceback
from uuid import uuid4

import msgspec
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import flowgraph as fg
from benchmarks.kafka_cluster import QUIET, MockCluster
from flowgraph.conformance import Broker, Conformance
from flowgraph.connectors import open_source
from flowgraph.core.errors import CheckpointError, ConnectorError, PlanError
from tests.connectors.support import after_chunks, has, resume, stored
from tests.flow.support import Event, counts, event, eventually
from tests.support import at

REAL = os.environ.get("FLOWGRAPH_KAFKA")
PER_WINDOW = "SELECT ts, COUNT(*) AS n FROM stream(t, INTERVAL '10' SECOND)"
# The mock takes a whole session to rebalance.
BRISK = {} if REAL else {"session.timeout.ms": 2000, "heartbeat.interval.ms": 100}


class Topic:
    def __init__(self, mock):
        self.mock, self.name, self.group = mock, uuid4().hex, uuid4().hex
        address = mock.address if mock else REAL
        self.url = f"kafka://{address}/{self.name}"
        self.settings = {**QUIET, "bootstrap.servers": address}
        if mock:
            mock.create(self.name, 2)
        else:
            admin = AdminClient(self.settings)
            admin.create_topics([NewTopic(self.name, 2)])[self.name].result()

    def publish(self, values, partition=None, **details):
        producer = Producer({**self.settings, "batch.num.messages": 500})
        for place, value in enumerate(values):
            payload = msgspec.json.encode(value) if isinstance(value, Event) else value
            number = place % 2 if partition is None else partition
            producer.produce(self.name, payload, partition=number, **details)
        assert producer.flush(30) == 0

    def member(self):
        return Consumer({**self.settings, **BRISK, "group.id": self.group})

    def committed(self):
        consumer = self.member()
        found = consumer.committed([TopicPartition(self.name, each) for each in range(2)], 30)
        consumer.close()
        return [max(each.offset, 0) for each in found]

    def flow(self, query="SELECT * FROM t", **options):
        flow = fg.Flow()
        flow.source("t", self.url, Event, **{"group": self.group, **BRISK, **options})
        return flow, flow.sql(query)


@pytest.fixture
def topic():
    mock = None if REAL else MockCluster()
    yield Topic(mock)
    if mock:
        mock.close()


def read(flow):
    return flow.stats().sources["t"].read


class TestKafka(Conformance):
    @pytest.fixture
    def broker(self, topic):
        options = {**BRISK, "group": topic.group, "queued.min.messages": 1000}
        source = f"{topic.url}?{'&'.join(f'{name}={value}' for name, value in options.items())}"
        if not (mock := topic.mock):
            return Broker(source, topic.url, topic.publish, read_ahead=100_000)
        stop, start = lambda: mock.set_available(False), lambda: mock.set_available(True)
        return Broker(source, topic.url, topic.publish, stop, start)


async def test_key_headers_and_timestamp_are_columns_and_a_tombstone_is_passed(topic):
    values = [event(1), b"{oops", None, event(2)]
    stamp = int(at(5).timestamp() * 1000)
    topic.publish(values, 0, key="k", headers={"via": b"test"}, timestamp=stamp)
    flow, view = topic.flow(
        "SELECT k, h, sent FROM t", stop="latest", key="k", headers="h", timestamp="sent"
    )
    await flow.run()
    assert (
        view.to_dicts() == [{"k": "k", "h": [{"name": "via", "value": "test"}], "sent": at(5)}] * 2
    )
    [rejected] = flow.rejected.rows()
    assert (rejected.position, rejected.content) == ("partition 0, position 1", "{oops")
    assert topic.committed() == [4, 0]


async def test_each_partition_has_its_own_watermark_and_open_windows_are_not_committed(topic):
    topic.publish(map(event, [1, 11, 21, 31]), 0)
    topic.publish(map(event, [2, 3, 12]), 1)
    flow, view = topic.flow(PER_WINDOW, lateness="0s")
    async with flow:
        await eventually(lambda: read(flow) == 7)
        await flow.sync()
        assert counts(view) == [(0, 3)]
    assert not flow.rejected.count and topic.committed() == [1, 2]


async def test_a_restart_repeats_no_part_of_a_delivered_window(topic):
    topic.publish(map(event, [1, 11, 8, 16]), 0)
    topic.publish(map(event, [12, 9, 17]), 1)
    for rows, expected in (7, [(0, 3), (10, 4)]), (6, [(10, 4)]):
        flow, view = topic.flow(PER_WINDOW, lateness="5s")
        async with flow:
            await eventually(lambda flow=flow, rows=rows: read(flow) == rows)
        assert counts(view) == expected


async def test_start_latest_skips_the_past_once_and_stop_latest_the_future(topic):
    topic.publish(map(event, range(4)))
    for expected in ([], [at(9)]):
        flow, view = topic.flow(start="latest", stop="latest")
        async with flow:
            topic.publish([event(9)])
        assert [row.ts for row in view.rows()] == expected


async def test_stateless_flows_share_a_group(topic):
    (one, first), (other, second) = topic.flow(), topic.flow()
    sent = 0
    async with one:
        async with other:
            while not (first.count and second.count):
                topic.publish([event(0, sent), event(0, sent + 1)])
                sent += 2
                await asyncio.sleep(0.1)
        topic.publish([event(0, sent), event(0, sent + 1)])
        keys = lambda: {row.key for view in (first, second) for row in view.rows()}  # noqa: E731
        await eventually(lambda: len(keys()) == sent + 2)
    assert first.count < sent + 2 and sum(topic.committed()) == sent + 2


async def test_a_second_stateful_copy_is_refused_and_the_rebalance_costs_the_first_nothing(topic):
    topic.publish(map(event, [1, 2, 3]))
    flow, view = topic.flow(PER_WINDOW, lateness="0s")
    async with flow:
        await eventually(lambda: read(flow) == 3)
        copy, _ = topic.flow(PER_WINDOW, lateness="0s")
        with pytest.raises(ConnectorError, match="another flow already reads it"):
            await copy.run()
        assert read(copy) == 0
        topic.publish(map(event, [4, 5]))
        await eventually(lambda: read(flow) == 5)
    assert counts(view) == [(0, 5)]


async def test_an_offset_lost_to_retention_is_an_error(topic):
    if not topic.mock:
        pytest.skip("only the mock is known to keep no more than 5 MB")
    topic.publish([event(1)], 0)
    await topic.flow(stop="latest")[0].run()
    topic.publish([b" " * 500_000] * 14, 0)
    with pytest.raises(ConnectorError, match=r"partition 0 .* lost to retention"):
        await topic.flow(stop="latest")[0].run()


def numbered(topic, **options):
    return open_source(topic.url, {"n": int}, options)


def payloads(numbers):
    return [b'{"n":%d}' % n for n in numbers]


async def test_a_checkpoint_outranks_the_group_and_start_in_every_partition(topic):
    options = {"group": topic.group, "start": "latest", "stop": "latest", **BRISK}
    topic.publish(payloads([-1]), 0)
    _, positions = await resume(numbered(topic, **options | {"group": None}))
    topic.publish(payloads(range(12)))
    found = []
    for size in (1, 2, None):
        stop = has(3) if size else lambda _: False
        own = options | {"batch_size": size, "group": None if size else topic.group}
        part, last = await resume(numbered(topic, **own), positions, stop)
        found, positions = found + part.rows, stored(last)
    assert sorted(found) == [(n,) for n in range(12)]


@pytest.mark.parametrize("count", [2, 20])
async def test_a_topic_that_was_made_anew_is_refused(topic, count):
    topic.publish(payloads(range(8)))
    _, positions = await resume(numbered(topic, stop="latest"))
    (new := Topic(topic.mock)).publish(payloads(range(100, 100 + count)))
    with pytest.raises(CheckpointError, match=r"partition \d .* made anew"):
        await resume(numbered(new), stored(positions), after_chunks(9))


async def test_a_keyed_sink_keeps_each_key_in_one_partition(topic):
    flow = fg.Flow()
    flow.source("rows", [event(n, n % 8) for n in range(40_000)], Event)
    flow.sink(flow.sql("SELECT * FROM rows"), topic.url, key="key")
    await flow.run()
    query = "SELECT COUNT(*) AS n FROM t WHERE k = CAST(key AS VARCHAR)"
    back, view = topic.flow(query, stop="latest", key="k", in_order_per="key", group=None)
    await back.run()
    assert view.to_dicts() == [{"n": 40_000}]


async def test_security_settings_reach_the_client_and_passwords_no_error(topic):
    flow = fg.Flow()
    url = topic.url.replace("//", "//me:s3cret@")
    flow.source("t", f"{url}?ssl.ca.location=/no/such/ca.pem&ssl.key.password=hush1", Event)
    flow.sql("SELECT * FROM t")
    with pytest.raises(ConnectorError, match=r"ssl\.ca\.location") as caught:
        await flow.run()
    told = "".join(traceback.format_exception(caught.value))
    assert "s3cret" not in told and "hush1" not in told


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("kafka://127.0.0.1:1", "HOST:PORT/TOPIC"),
        ("kafka://127.0.0.1:1/t?enable.auto.commit=true", "the flow's own"),
        ("kafka://127.0.0.1:1/t?group.id=g", "Use group="),
        ("kafka://127.0.0.1:1/t?start=first", "earliest"),
    ],
)
def test_mistakes_show_before_anything_connects(url, message):
    flow = fg.Flow()
    flow.source("t", url, Event)
    with pytest.raises(PlanError, match=message):
        flow.sql("SELECT * FROM t")
