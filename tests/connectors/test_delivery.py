"""When a position is acknowledged, and what a flow does about a connector's faults."""

import asyncio
import logging
import time
import traceback
from uuid import uuid4

import anyio
import pytest

import flowgraph as fg
from flowgraph.conformance import Broker, Conformance
from flowgraph.connectors import Connector, Messages, Reader, broker_connector, memory, registry
from flowgraph.core.errors import ConnectorError, PlanError
from tests.flow.support import Event, HandWall, counts, event, eventually

PER_WINDOW = "SELECT ts, COUNT(*) AS n FROM stream(t, INTERVAL '10' SECOND)"


class Topic:
    def __init__(self, partitions=1):
        self.name = uuid4().hex
        self.log, self.url = memory.log(self.name, partitions), f"memory://{self.name}"

    @property
    def committed(self):
        return self.log.committed.get("g", {}).get(0, 0)

    def flow(self, query="SELECT * FROM t", clock=None, **options):
        flow = fg.Flow(clock=clock)
        flow.source("t", self.url, Event, group="g", **options)
        return flow, flow.sql(query)


@pytest.fixture
def new_topic():
    made = []
    yield lambda partitions=1: made.append(Topic(partitions)) or made[-1]
    for each in made:
        memory.forget(each.name)


@pytest.fixture
def topic(new_topic):
    return new_topic()


@pytest.fixture
def plugin(monkeypatch):
    def add(reader):
        monkeypatch.setitem(registry._connectors, "plugin", broker_connector(reader))

    return add


async def has_read(flow, rows):
    await eventually(lambda: flow.stats().sources["t"].read == rows)
    await flow.sync()


class TestMemory(Conformance):
    @pytest.fixture
    def broker(self, new_topic):
        log = (topic := new_topic()).log
        return Broker(
            f"{topic.url}?group=g",
            topic.url,
            lambda payloads: log.append(*payloads),
            lambda: log.set_available(False),
            lambda: log.set_available(True),
            takes_large=True,
        )


@pytest.mark.parametrize("batch_size", [None, 1])
async def test_good_malformed_tombstone_good(topic, batch_size):
    topic.log.append(event(1), b"{oops", None, event(2))
    flow, view = topic.flow(batch_size=batch_size)
    async with flow:
        await eventually(lambda: topic.committed == 4)
    assert view.count == 2
    [rejected] = flow.rejected.rows()
    assert (rejected.position, rejected.content) == ("partition 0, position 1", "{oops")


async def test_a_row_stuck_in_one_sink_comes_again_though_later_ones_are_done(topic):
    flow, _ = topic.flow()
    done = []

    async def stuck(row):
        await asyncio.Event().wait()

    flow.sink(flow.sql("SELECT * FROM t WHERE key = 1"), stuck)
    flow.sink(flow.sql("SELECT * FROM t WHERE key <> 1"), done.append)
    running = asyncio.create_task(flow.run())
    for key in range(3):
        topic.log.append(event(key, key))
        await eventually(lambda key=key: flow.stats().sources["t"].read == key + 1)
    await eventually(lambda: len(done) == 2 and topic.committed == 1)
    await asyncio.sleep(0.05)
    running.cancel()
    await asyncio.wait([running])
    again, view = topic.flow(stop="latest")
    await again.run()
    assert [row.key for row in view.rows()] == [1, 2]


async def test_a_sink_that_fails_loses_no_row(topic):
    topic.log.append(*(event(n, n) for n in range(9)))
    written, failures = [], [OSError("full")]

    async def write(row):
        if row.key == 4 and failures:
            raise failures.pop()
        written.append(row.key)

    flow, view = topic.flow(stop="latest", batch_size=1)
    flow.sink(view, write)
    with pytest.raises(OSError, match="full"):
        await flow.run()
    flow, view = topic.flow(stop="latest")
    flow.sink(view, write)
    await flow.run()
    assert set(written) == set(range(9))


@pytest.mark.parametrize(
    ("query", "results"),
    [("SELECT key FROM t", [3, 0, 0]), ("SELECT key FROM t GROUP BY key", [3] * 3)],
)
async def test_restarts_with_no_new_input_change_nothing(topic, query, results):
    topic.log.append(*(event(n, n) for n in range(3)))
    for expected in results:
        flow, view = topic.flow(query, stop="latest")
        await flow.run()
        assert view.count == expected


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    ("query", "done"),
    [
        ("SELECT * FROM t WHERE key = 7", 6),
        (PER_WINDOW, 4),
        (f"{PER_WINDOW} GROUP BY key ORDER BY n DESC LIMIT 1", 4),
        ("SELECT * FROM stream(t, 10000) ORDER BY value LIMIT 1", 4),
        ("SELECT * FROM stream(t) ORDER BY value LIMIT 1", 5),
        ("SELECT COUNT(*) FROM stream(t, INTERVAL '20' SECOND, slide => INTERVAL '10' SECOND)", 2),
        ("SELECT COUNT(*) FROM stream(t, gap => INTERVAL '5' SECOND)", 3),
        (
            "SELECT a.key FROM stream(t) a JOIN stream(t) b "
            "ON b.ts BETWEEN a.ts AND a.ts + INTERVAL '11' SECOND",
            2,
        ),
        (
            "SELECT SUM(key) OVER (ORDER BY ts RANGE INTERVAL 11 SECOND PRECEDING) FROM stream(t)",
            2,
        ),
        ("SELECT LAG(value) OVER (ORDER BY ts) FROM stream(t)", 0),
        ("SELECT COUNT(*) FROM stream(t, rows => 2)", 0),
        ("SELECT COUNT(*) FROM t", 0),
        ("SELECT DISTINCT key FROM t", 0),
        ("SELECT * FROM t ORDER BY value", 0),
        (f"SELECT SUM(n) FROM ({PER_WINDOW})", 0),
    ],
)
async def test_a_row_is_acknowledged_only_once_no_state_needs_it(topic, query, done, batch_size):
    topic.log.append(*map(event, [1, 8, 12, 18, 21, 22]))
    flow, _ = topic.flow(query, lateness="0s", batch_size=batch_size)
    async with flow:
        await has_read(flow, 6)
        await eventually(lambda: topic.committed >= done)
    assert topic.committed == done


async def test_a_window_that_a_stop_closed_early_is_whole_after_a_restart(topic):
    results = []
    for times, rows in ([1, 2, 11, 12, 13], 5), ([14, 15, 21], 6):
        topic.log.append(*map(event, times))
        flow, view = topic.flow(PER_WINDOW, lateness="0s")
        async with flow:
            await has_read(flow, rows)
        results.append(counts(view))
    assert results == [[(0, 2), (10, 3)], [(10, 5), (20, 1)]]


async def test_a_delivered_window_does_not_come_again_from_its_stragglers(topic):
    results = []
    for times, rows in ([1, 11, 8, 16], 4), ([17], 4):
        topic.log.append(*map(event, times))
        flow, view = topic.flow(PER_WINDOW, lateness="5s")
        async with flow:
            await has_read(flow, rows)
        results.append(counts(view))
    assert results == [[(0, 2), (10, 2)], [(10, 3)]]
    assert "an earlier run" in flow.rejected.rows()[0].reason


async def test_the_end_of_one_source_frees_no_row_of_another(topic, new_topic):
    other = new_topic()
    topic.log.append(*map(event, [1, 2, 31]))
    other.log.append(*map(event, [3, 4]))
    flow, _ = topic.flow(lateness="0s")
    flow.source("u", other.url, Event, lateness="0s", stop="latest")
    flow.sql("CREATE VIEW tu AS SELECT * FROM t UNION ALL SELECT * FROM u")
    view = flow.sql(PER_WINDOW.replace("(t,", "(tu,"))
    async with flow:
        await eventually(lambda: counts(view) == [(0, 4)])
    assert topic.committed == 0


async def test_a_parquet_file_holds_acknowledgements_until_it_is_closed(topic, tmp_path):
    topic.log.append(event(1))
    flow, view = topic.flow()
    flow.sink(view, tmp_path / "out.parquet")
    async with flow:
        await has_read(flow, 1)
        await asyncio.sleep(0.05)
        assert topic.committed == 0
    assert topic.committed == 1


@pytest.mark.parametrize("report", ["rejected", "errors"])
async def test_a_row_that_was_left_out_waits_for_the_sink_of_its_report(topic, report):
    topic.log.append(b"{" if report == "rejected" else event(1, 2**62))
    flow, _ = topic.flow("SELECT key * 4 FROM t")
    reached, release = asyncio.Event(), asyncio.Event()

    async def slow(row):
        reached.set()
        await release.wait()

    flow.sink(getattr(flow, report), slow)
    async with flow:
        await reached.wait()
        await asyncio.sleep(0.05)
        held = topic.committed
        release.set()
    assert (held, topic.committed) == (0, 1)


async def test_an_outage_is_no_silence(topic):
    wall = HandWall()
    topic.log.append(event(1), event(2))
    flow, view = topic.flow(PER_WINDOW, wall, lateness="0s", idle="5s")
    async with flow:
        await has_read(flow, 2)
        topic.log.set_available(False)
        await eventually(lambda: flow.stats().sources["t"].link.retries > 1)
        assert "unavailable" in flow.stats().sources["t"].link.error
        await wall.advance(60)
        topic.log.append(event(3))
        topic.log.set_available(True)
        await has_read(flow, 3)
    assert counts(view) == [(0, 3)]


async def test_stopping_with_a_sink_down_is_an_error_and_acknowledges_nothing(topic, new_topic):
    (out := new_topic()).log.set_available(False)
    topic.log.append(event(1))
    flow, view = topic.flow()
    flow.sink(view, out.url)
    with pytest.raises(ConnectorError, match="still down"):
        async with flow:
            await eventually(lambda: flow.stats().sinks[out.url].retries > 1)
    assert topic.committed == 0


@pytest.mark.parametrize("stuck_in", ["read", "acknowledge"])
async def test_a_connector_that_never_returns_cannot_hang_a_cancellation(plugin, stuck_in):
    stuck = asyncio.Event()

    async def hang():
        stuck.set()
        with anyio.CancelScope(shield=True):
            await asyncio.Event().wait()

    class Stuck(Reader):
        def __init__(self, location, options):
            self.close = hang

        async def read(self):
            yield Messages("", [0], [b'{"n": 1}'])
            await (hang() if stuck_in == "read" else asyncio.Event().wait())

        async def acknowledge(self, *_):
            await (hang() if stuck_in == "acknowledge" else asyncio.sleep(0))

    plugin(Stuck)
    flow = fg.Flow()
    flow.source("t", "plugin://", {"n": int})
    flow.sql("SELECT * FROM t")
    running = asyncio.create_task(flow.run())
    await stuck.wait()
    running.cancel()
    started = time.monotonic()
    await asyncio.wait([running], timeout=10)
    assert running.cancelled() and time.monotonic() - started < 3
    await eventually(lambda: len(asyncio.all_tasks()) == 1)


async def test_passwords_show_nowhere(plugin, caplog):
    class Telling(Reader):
        def __init__(self, location, options):
            told = f"{location} p@ss {options.text('token')}"
            self.errors = [ValueError(told), ConnectionError(told)]

        async def open(self, terms):
            raise self.errors.pop()

    plugin(Telling)
    flow = fg.Flow()
    flow.source("t", "plugin://me:p%40ss@host/topic?token=t0ken", {"n": int})
    flow.sql("SELECT * FROM t")
    with caplog.at_level(logging.DEBUG), pytest.raises(ConnectorError) as caught:
        await flow.run()
    told = [caplog.text, "".join(traceback.format_exception(caught.value)), repr(flow.stats())]
    assert all("me:***@host" in each for each in told)
    for text in (*told, flow.explain(), flow.explain("json")):
        assert not any(secret in text for secret in ("p%40ss", "p@ss", "t0ken"))


async def test_a_keyed_sink_and_a_primary_key_carry_a_changing_view(topic):
    flow = fg.Flow()
    rows = flow.input("rows", {"id": int, "n": int}, primary_key="id")
    flow.sink(view := flow.sql("SELECT * FROM rows"), topic.url, key="id")
    async with flow:
        await rows.send_many([{"id": n, "n": n} for n in range(3)])
        await flow.sync()
        await rows.upsert({"id": 0, "n": 9})
        await rows.delete(1)
    assert [each.key for each in topic.log.records if each.payload is None] == [b"1"]
    topic.log.append(None, key="no number")
    copy = fg.Flow()
    copy.source("t", topic.url, {"id": int, "n": int}, primary_key="id", stop="latest")
    copied = copy.sql("SELECT * FROM t ORDER BY id")
    await copy.run()
    assert copied.to_dicts() == [{"id": 0, "n": 9}, {"id": 2, "n": 2}] and view.count == 2
    assert "primary key" in copy.rejected.rows()[0].reason


def test_a_broker_needs_declared_columns(topic):
    flow = fg.Flow()
    flow.source("t", topic.url)
    with pytest.raises(PlanError, match="must be declared"):
        flow.sql("SELECT * FROM t")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    absent = Connector(requires="no_such_module", extra="kafka")
    monkeypatch.setitem(registry._connectors, "absent", absent)
    with pytest.raises(PlanError, match=r"pip install '\.\[kafka\]'"):
        registry.open_sink("absent://host/topic")
