"""On a fake of the client, for the mock cluster has no real transactions. With FLOWGRAPH_KAFKA,
the conformance tests run on that broker too.
"""

import asyncio
import json
from contextlib import contextmanager

import pyarrow as pa
import pytest
from confluent_kafka import KafkaError

import flowgraph as fg
from flowgraph.connectors import kafka_writer
from flowgraph.core.errors import CheckpointError, ConnectorError
from flowgraph.sink_conformance import Destination, SinkConformance
from tests.connectors.fake_kafka import Cluster, failure
from tests.connectors.support import Job
from tests.connectors.test_kafka import REAL, topic  # noqa: F401

URL = "kafka://127.0.0.1:1/out"


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    monkeypatch.setattr(kafka_writer, "Producer", cluster.producer)
    monkeypatch.setattr(kafka_writer, "Consumer", cluster.consumer)
    return cluster


def numbers(cluster):
    return [json.loads(value)["n"] for _, value in cluster.records]


def numbers_in(topic):  # noqa: F811
    flow = fg.Flow()
    flow.source("t", topic.url, {"n": int}, stop="latest")
    view = flow.sql("SELECT n FROM t")
    flow.run_sync()
    return [row.n for row in view.rows()]


class TestOnTheFake(SinkConformance):
    @pytest.fixture
    def destination(self, cluster):
        @contextmanager
        def halfway():
            cluster.faults["commit_transaction"].append(failure(KafkaError._FATAL, fatal=True))
            yield

        return Destination(URL, lambda: numbers(cluster), halfway)


@pytest.mark.skipif(not REAL, reason="FLOWGRAPH_KAFKA names no broker")
class TestOnABroker(SinkConformance):
    @pytest.fixture
    def destination(self, topic):  # noqa: F811
        return Destination(topic.url, lambda: numbers_in(topic))


async def test_the_real_client_takes_these_calls(topic):  # noqa: F811
    async with Job(topic.url, key="n").run() as job:
        await job.step([1, 2])
        assert await asyncio.to_thread(numbers_in, topic) == []
        await job.checkpoint()
        await job.step([3])
    assert sorted(await asyncio.to_thread(numbers_in, topic)) == [1, 2, 3]


async def test_a_flow_carries_on_with_the_real_client(topic, tmp_path):  # noqa: F811
    for n in range(2):
        flow = fg.Flow(checkpoint=tmp_path)
        pushed = flow.input("t", {"n": int})
        flow.sink(flow.sql("SELECT n FROM t"), topic.url)
        async with flow:
            await pushed.send({"n": n})
    assert sorted(await asyncio.to_thread(numbers_in, topic)) == [0, 1]


@pytest.mark.parametrize("cut_off", [False, True])
@pytest.mark.parametrize(
    ("call", "code", "kind"),
    [
        ("produce", KafkaError._STATE, {}),
        ("send_offsets_to_transaction", KafkaError._TIMED_OUT, {"retriable": True}),
        ("commit_transaction", KafkaError._TIMED_OUT, {"retriable": True}),
        ("commit_transaction", KafkaError.INVALID_TXN_STATE, {"txn_requires_abort": True}),
        ("after commit_transaction", KafkaError._TIMED_OUT, {"retriable": True}),
    ],
)
async def test_a_commit_that_fails_or_gets_no_answer_counts_once(
    cluster, call, code, kind, cut_off
):
    async with Job(URL).run() as job:
        await job.step([1, 2])
        cluster.faults[call].append(failure(code, **kind))
        for other in ("list_topics", "committed") * cut_off:
            cluster.faults[other].append(failure(KafkaError._TRANSPORT))
        await job.checkpoint()
        await job.step([3])
    assert (numbers(cluster), cluster.faults[call]) == ([1, 2, 3], [])


async def test_a_copy_that_was_replaced_delivers_nothing(cluster):
    old, new = Job(URL), Job(URL)
    new.name = old.name
    async with old.run(crashes=True):
        await old.step([1])
        await new.send([1, 2])
        with pytest.raises(ConnectorError, match="fenced"):
            await old.checkpoint()
    assert numbers(cluster) == [1, 2]


async def test_a_marker_that_expired_matters_only_if_messages_are_in_doubt(cluster):
    await (job := Job(URL)).send([1])
    cluster.offsets.clear()
    with pytest.raises(CheckpointError, match=r"no longer records.*delivery=at_least_once"):
        await job.send()
    await job.send(delivery="at_least_once")
    await job.send([2])
    await job.send()
    cluster.offsets.clear()
    await job.send([3])
    assert numbers(cluster) == [1, 1, 2, 3]


async def test_tombstones_keep_their_place(cluster):
    schema = pa.schema({"k": pa.string(), "n": pa.int64()})
    async with Job(URL, schema, grows=False, key="k").run() as job:
        for n, weight in [(1, 1), (1, -1), (2, 1)]:
            await job.step(["a"], [n], weights=[weight])
    assert [value and json.loads(value)["n"] for _, value in cluster.records] == [1, None, 2]
    assert {key for key, _ in cluster.records} == {b"a"}
