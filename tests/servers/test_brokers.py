"""Redis Streams, NATS JetStream and MQTT, against real servers."""

import asyncio
import logging
import traceback
from dataclasses import dataclass
from functools import partial

import msgspec
import nats
import pytest
import redis

import flowgraph as fg
from benchmarks import bare_clients
from benchmarks.servers import PASSWORD, Server
from flowgraph.conformance import Broker, Conformance
from flowgraph.connectors import Options, open_source
from flowgraph.connectors.address import Address, address_of
from flowgraph.connectors.mqtt import client_id_of
from flowgraph.core.connector import Terms
from flowgraph.core.errors import ConnectorError, PlanError
from tests.servers.support import assert_ctrl_c_ends_it, outage, until

START = 1_700_000_000_000
ALL = "SELECT n FROM topic"
BY_SECOND = "SELECT count(*) AS n FROM stream(topic, 1000)"
only = partial(pytest.mark.parametrize, "topic", indirect=True)


@dataclass
class Topic:
    server: Server
    name: str

    @property
    def url(self):
        return f"{self.server.url}/{self.name}"

    def store(self, payloads):
        bare_clients.publish(self.server, self.name, payloads)

    async def publish(self, numbers, second=0):
        rows = ({"ts": START + 1000 * second, "n": n} for n in numbers)
        await asyncio.to_thread(self.store, list(map(msgspec.json.encode, rows)))

    def flow(self, query=ALL, **options):
        flow, found = fg.Flow(), []
        flow.source("topic", self.url, {"ts": int, "n": int}, lateness="0s", **options)
        flow.sink(flow.sql(query), lambda row: found.append(row.n))
        return flow, found

    async def trim(self, keep):
        if self.server.scheme == "redis":
            with redis.Redis.from_url(self.server.url) as client:
                client.xtrim(self.name, keep, approximate=False)
        else:
            async with await nats.connect(self.server.url) as client:
                await client.jetstream().purge_stream(self.name, keep=keep)

    async def drain(self, **options):
        flow, found = self.flow(stop="latest", **options)
        await flow.run()
        return found


@pytest.fixture(params=["redis", "nats", "mqtt"])
def topic(request, name):
    """It keeps messages for the group g."""
    made = Topic(request.getfixturevalue(f"{request.param}_server"), name)
    if request.param == "mqtt":
        bare_clients.subscribe(made.server, name, client_id_of("g", name))
    made.store([])
    return made


class TestConformance(Conformance):
    @pytest.fixture
    def broker(self, topic):
        server, is_mqtt = topic.server, topic.server.scheme == "mqtt"
        return Broker(
            f"{topic.url}?group=g{'&max_unacknowledged=20' * is_mqtt}",
            topic.url,
            topic.store,
            server.stop,
            server.start,
            # Mosquitto 2.0.11 sends up to 20 more for each one that is acknowledged.
            read_ahead=1000 if is_mqtt else 4096,
            takes_large=server.scheme != "nats",
        )


async def test_an_open_window_outlasts_an_outage_and_counts_each_row_once(topic, caplog):
    caplog.set_level(logging.DEBUG)
    flow, counts = topic.flow(BY_SECOND, group="g")
    await topic.publish(range(3000))  # More than JetStream and Mosquitto leave unacknowledged.
    async with flow:
        await until(lambda: flow.stats().sources["topic"].accepted == 3000)
        async with outage(topic.server):
            await until(lambda: flow.stats().sources["topic"].link.retries >= 2)
            shown = f"{flow.stats()} {flow.explain()} {flow.explain('json')}"
        await topic.publish(range(5))
        await topic.publish([0], second=1)
        await until(lambda: counts)
    assert counts == [3005, 1]
    assert "cannot be reached" in caplog.text
    assert PASSWORD not in shown + caplog.text


async def test_a_restart_reads_the_open_window_again_and_no_closed_one(topic):
    await topic.publish(range(4))
    await topic.publish(range(3), second=1)
    flow, counts = topic.flow(BY_SECOND, group="g")
    async with flow:
        await until(lambda: flow.stats().sources["topic"].accepted == 7)
    await topic.publish(range(2), second=1)
    await topic.publish([0], second=2)
    flow, again = topic.flow(BY_SECOND, group="g")
    async with flow:
        await until(lambda: again)
    assert (counts, again) == ([4, 3], [5, 1])


async def test_a_sink_that_is_open_during_an_outage_loses_and_repeats_nothing(topic):
    flow = fg.Flow()
    rows = flow.input("rows", {"ts": int, "n": int})
    flow.sink(flow.sql("SELECT epoch_ms(ts) AS ts, n FROM rows"), topic.url)
    async with flow:
        await rows.send_many([{"ts": START, "n": n} for n in range(300)])
        await flow.sync()
        async with outage(topic.server):
            await rows.send_many([{"ts": START, "n": n} for n in range(300, 600)])
            await asyncio.sleep(0.1)
        await flow.sync()
    flow, found = topic.flow(group="g")
    async with flow:
        await until(lambda: 599 in found)
    assert found == list(range(600))


async def test_a_wrong_password_is_an_error_that_does_not_show_it(topic):
    flow = fg.Flow()
    flow.source("topic", topic.url.replace(PASSWORD, "not-it#at@all"), {"n": int})
    flow.sql(ALL)
    with pytest.raises(ConnectorError, match="Check the") as raised:
        await asyncio.wait_for(flow.run(), 30)
    assert "not-it" not in "".join(traceback.format_exception(raised.value, limit=0))


async def test_ctrl_c_ends_a_run_whose_brokers_are_down(
    redis_server, nats_server, mqtt_server, tmp_path
):
    servers = (redis_server, nats_server, mqtt_server)
    script = "".join(
        f"CREATE TABLE {s.scheme} (n Integer); CREATE VIEW to_{s.scheme} AS "
        f"SELECT n FROM {s.scheme};"
        for s in servers
    )
    arguments = [f"--source={s.scheme}={s.url}/in" for s in servers]
    arguments += [f"--sink=to_{s.scheme}={s.url}/out" for s in servers]
    async with outage(redis_server), outage(nats_server), outage(mqtt_server):
        assert_ctrl_c_ends_it(tmp_path, script, *arguments)


@pytest.mark.parametrize(
    "url",
    ["redis://127.0.0.1:1", "nats://127.0.0.1:99999/a", "nats://127.0.0.1:1/a b", "mqtt:///a"],
)
def test_a_malformed_url_is_refused_at_once(url):
    with pytest.raises(PlanError, match=r"HOST:PORT|subject"):
        open_source(url, {"n": int})


def test_an_at_sign_in_a_topic_names_no_host():
    found = address_of(url := "mqtt://me:p%2Fw@[::1]:1/to/a@b.example/#", Options(url, {}), "TOPIC")
    assert found == Address("mqtt", "::1", 1, "to/a@b.example/#", "me", "p/w")


@only(["redis", "nats"])
async def test_a_log_is_read_from_its_start_unless_a_group_has_got_further(topic):
    assert await topic.drain(group="g") == []
    await topic.publish(range(5000))
    assert await topic.drain(group="g") == list(range(5000))
    assert await topic.drain(group="new", start="latest") == []
    await topic.publish([5000])
    assert await topic.drain(group="g") == await topic.drain(group="new", start="latest") == [5000]
    assert await topic.drain(group="g") == []
    assert await topic.drain() == list(range(5001))


@only(["redis"])
async def test_redis_entries_may_be_plain_fields(topic):
    with redis.Redis.from_url(topic.server.url) as client:
        client.xadd(topic.name, {"n": 1, "ts": START})
        client.xadd(topic.name, {"n": b"\xff", "ts": START})
        client.xadd(topic.name, {"trace": "x", "data": b'{"n":2,"ts":%d}' % START})
    flow, found = topic.flow(stop="latest")
    await flow.run()
    assert (found, len(flow.rejected.rows())) == ([1, 2], 1)


@only(["redis"])
async def test_redis_leaves_the_group_of_other_consumers_alone(topic):
    await topic.publish(range(3))
    with redis.Redis.from_url(topic.server.url) as client:
        client.xgroup_create(topic.name, "theirs", "0")
        client.xreadgroup("theirs", "worker", {topic.name: ">"}, 1)
    with pytest.raises(ConnectorError, match="has other consumers"):
        await topic.drain(group="theirs")


@only(["redis", "nats"])
async def test_messages_that_were_dropped_unread_are_an_error(topic, caplog):
    await topic.publish([0])
    await topic.drain(group="g")
    await topic.publish([1, 2, 3])
    await topic.trim(keep=2)
    with pytest.raises(ConnectorError, match="add lost=skip"):
        await topic.drain(group="g")
    assert await topic.drain(group="g", lost="skip") == [2, 3]
    assert caplog.text.count("has dropped messages") == 1
    assert await topic.drain(group="g") == []


@only(["redis", "nats"])
async def test_dropping_what_was_read_is_no_loss(topic):
    for n in range(0, 6, 2):
        await topic.publish([n, n + 1])
        await topic.trim(keep=2)
        assert await topic.drain(group="g") == [n, n + 1]
    assert await topic.drain() == [4, 5]


@only(["redis", "nats"])
async def test_messages_that_are_dropped_while_the_flow_lags_are_an_error(topic):
    await topic.publish(range(13_000))
    source = open_source(topic.url, {"n": int})
    await source.open(Terms())
    chunks = source.read(None)
    while not (await anext(chunks)).batch.size:
        pass
    await topic.trim(keep=1)
    with pytest.raises(ConnectorError, match="add lost=skip"):
        await asyncio.wait_for(anext(each async for each in chunks if not each.backlog), 10)
    await source.close()


async def test_the_expiry_of_other_nats_subjects_is_no_loss(nats_server, name):
    async with await nats.connect(nats_server.url) as client:
        stream, mine = client.jetstream(), Topic(nats_server, f"{name}.a")
        await stream.add_stream(name=name, subjects=[f"{name}.>"])
        for n in range(3):
            for subject in "abb":
                await stream.publish(f"{name}.{subject}", b'{"n":%d,"ts":%d}' % (n, START))
            await stream.purge_stream(name, keep=3)
            assert await mine.drain(group="g") == [n]


@only(["nats"])
async def test_a_nats_stream_that_is_made_anew_is_read_from_its_start(topic):
    await topic.publish(range(3))
    await topic.drain(group="g")
    async with await nats.connect(topic.server.url) as client:
        await client.jetstream().delete_stream(topic.name)
    with pytest.raises(ConnectorError, match="Add stream=NAME"):
        await topic.drain(group="g")
    assert await topic.drain(group="g", stream=topic.name) == []
    await topic.publish(range(4))
    assert await topic.drain(group="g") == [0, 1, 2, 3]


async def test_a_nats_subject_may_be_a_part_of_its_stream(nats_server, name):
    async with await nats.connect(nats_server.url) as client:
        stream = client.jetstream()
        await stream.add_stream(name=name, subjects=[f"{name}.>"])
        await stream.add_stream(name=f"q{name}", subjects=[f"q{name}"], retention="workqueue")
        for n in range(9):
            await stream.publish(f"{name}.{n % 2}.x", b'{"n":%d,"ts":%d}' % (n, START))
    assert await Topic(nats_server, f"{name}.1.*").drain(group="g") == [1, 3, 5, 7]
    assert await Topic(nats_server, f"{name}.0.*").drain(group="g") == [0, 2, 4, 6, 8]
    with pytest.raises(ConnectorError, match="retention is limits"):
        await Topic(nats_server, f"q{name}").drain()


@only(["mqtt"])
async def test_a_window_larger_than_mqtt_leaves_unacknowledged_needs_consent(topic, caplog):
    await topic.publish(range(500))
    await topic.publish([0], second=1)
    flow, counts = topic.flow(BY_SECOND, group="g", max_unacknowledged=50)
    with pytest.raises(ConnectorError, match="when_full=acknowledge"):
        await asyncio.wait_for(flow.run(), 30)
    assert counts == []
    flow, counts = topic.flow(BY_SECOND, group="g", max_unacknowledged=50, when_full="acknowledge")
    async with flow:
        await until(lambda: counts)
    assert counts == [500, 1]
    assert caplog.text.count("will not come again after a crash") == 1


@only(["mqtt"])
async def test_a_slow_sink_is_not_taken_for_a_window_that_is_too_large(topic):
    async def slow(row):
        await asyncio.sleep(next(pauses, 0))

    pauses = iter([2.2])
    for second in range(8):
        await topic.publish(range(20), second)
    flow, counts = topic.flow(BY_SECOND, group="g", max_unacknowledged=50)
    flow.sink("q1", slow)
    async with flow:
        await until(lambda: len(counts) == 7)
    assert counts == [20] * 8


@only(["mqtt"])
async def test_mqtt_does_not_stall_behind_a_sink_that_delivers_at_the_end(topic, tmp_path):
    await topic.publish(range(200))
    flow, found = topic.flow(group="g", max_unacknowledged=50, when_full="acknowledge")
    flow.sink("q1", tmp_path / "all.parquet")
    async with flow:
        await until(lambda: len(found) == 200)


@only(["mqtt"])
async def test_mqtt_without_a_group_takes_a_retained_message_once_and_rides_out_an_outage(topic):
    flow = fg.Flow()
    flow.source("last", [{"ts": START, "n": 7}], time="none")
    flow.sink(flow.sql("SELECT * FROM last"), topic.url, retain=True)
    await flow.run()
    flow, found = Topic(topic.server, f"{topic.name}/#").flow()
    async with flow:
        await until(lambda: found)
        async with outage(topic.server):
            await until(lambda: flow.stats().sources["topic"].link.error)
        await topic.publish([8, 8, 9])
        await until(lambda: 9 in found)
    assert found == [7, 8, 8, 9]


@only(["mqtt"])
async def test_two_flows_cannot_share_an_mqtt_group(topic):
    await topic.publish([0])
    (first, found), (second, _) = topic.flow(group="g"), topic.flow(group="g")
    running = [asyncio.create_task(first.run())]
    await until(lambda: found)
    running.append(asyncio.create_task(second.run()))
    await asyncio.wait(running, timeout=10, return_when=asyncio.FIRST_COMPLETED)
    for task in running:
        task.cancel()
    endings = await asyncio.gather(*running, return_exceptions=True)
    assert any("its own group" in str(each) for each in endings)


@only(["redis", "nats"])
async def test_a_delivered_window_does_not_come_again_from_its_stragglers(topic):
    results = []
    for seconds in ([1, 11, 8, 16], [17]):
        for second in seconds:
            await topic.publish([0], second)
        flow = fg.Flow()
        flow.source("topic", topic.url, {"ts": int, "n": int}, lateness="5s", group="g")
        view = flow.sql("SELECT count(*) AS n FROM stream(topic, 10000)")
        async with flow:
            await until(lambda flow=flow: flow.stats().sources["topic"].read == 4)
        results.append([row.n for row in view.rows()])
    assert results == [[2, 2], [3]]
