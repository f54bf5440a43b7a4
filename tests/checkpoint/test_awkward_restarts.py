"""Restarts and changes that come at awkward moments, or with queries that are nearly alike."""

import asyncio
import contextlib
import gc
import sqlite3
import weakref

import pytest

import flowgraph as fg
from flowgraph.connectors import Connector, register
from flowgraph.runtime import conductor, outputs
from tests.checkpoint.test_restarts import TOTALS, WINDOWS, Crash, seed, totals
from tests.flow.support import Event, Partitions, counts, event, eventually

VALUES = "CREATE VIEW v AS SELECT value FROM events"


def only(view):
    [row] = view.to_dicts()
    [value] = row.values()
    return value


async def test_two_aggregates_of_the_user_keep_their_own_state(make):
    for value in (1, 5):
        flow, events = make()
        flow.aggregate(lambda values: max(values), "highest", returns=int)
        flow.aggregate(lambda values: min(values), "lowest", returns=int)
        views = [flow.sql(f"SELECT {each}(value) FROM events") for each in ("highest", "lowest")]
        async with flow:
            await events.send(event(value, 1, value))
    assert [only(each) for each in views] == [5, 1]


async def test_a_new_use_of_a_function_leaves_the_state_of_an_old_one(make):
    def is_positive(row):
        return row.value > 0

    for names in (["sum"], ["max", "sum"]):
        flow, events = make()
        events.select("key", "value").filter(is_positive).view("other")
        for name in names:
            events.filter(is_positive).view(f"for_{name}")
            view = flow.sql(f"CREATE VIEW v_{name} AS SELECT {name}(value) FROM for_{name}")
        async with flow:
            await events.send(event(1, 1, 5))
    assert only(view) == 10


async def test_one_function_on_columns_that_swap_names_gives_two_answers(make):
    def is_rising(row):
        return row.a < row.b

    flow, events = make(
        "CREATE VIEW x AS SELECT key AS a, value AS b FROM events",
        "CREATE VIEW y AS SELECT key AS b, value AS a FROM events",
    )
    views = [flow[name].filter(is_rising).view(f"rising_{name}") for name in "xy"]
    async with flow:
        await events.send(event(1, 1, 5))
    assert [each.count for each in views] == [1, 0]


async def test_the_results_of_a_function_are_known_by_name(make):
    def split(row):
        return {"a": 1, "b": 100}

    for names in ("ab", "ba"):
        flow, events = make()
        events.map(split, schema=dict.fromkeys(names, int)).view(names)
        views = [flow.sql(f"SELECT sum({each}) FROM {names}") for each in "ab"]
        async with flow:
            await events.send(event(1))
    assert [only(each) for each in views] == [2, 200]


@pytest.mark.parametrize("name", ["events", "more"])
async def test_what_is_added_first_thing_gets_the_rows_that_were_on_their_way(make, name):
    def add(flow):
        rows = flow.input(name, None if name in flow.inputs else Event)
        flow.sql(TOTALS.replace("events", name))
        return rows

    async with make(WINDOWS)[0] as flow:
        rows = add(flow)
        await rows.send(event(1, 1, 10))
        await flow.sync()
        flow._run.sequencer.holds.add("a subscriber that is behind")
        await rows.send(event(2, 1, 5))
        await flow.suspend()
    async with make(WINDOWS)[0] as flow:
        add(flow)
    assert (totals(flow), flow["totals"].since) == ({1: 15}, None)


@pytest.mark.parametrize("rows_before", [0, 1])
async def test_an_input_that_replaces_a_restored_one_has_no_past(make, rows_before):
    await seed(make, TOTALS)
    flow, events = make(TOTALS, checkpoint_interval="1h")
    async with flow:
        await events.send_many([event(9, 1, 1)] * rows_before)
        flow.drop("totals")
        flow.drop("events")
        events = flow.input("events", Event)
        flow.sql(TOTALS)
        await events.send(event(1, 5, 5))
    assert totals(flow) == {5: 5}


async def test_every_rejected_row_that_a_checkpoint_counts_is_reported(make):
    for _ in range(8):
        flow, events = make(TOTALS, checkpoint_interval="1ms")
        with contextlib.suppress(Crash):
            async with flow:
                await flow.sync()
                assert flow.rejected.count == flow.stats().sources["events"].rejected
                taken = flow.stats().checkpoint.count
                while flow.stats().checkpoint.count == taken:
                    await events.send_many([event(1), {"ts": "never"}])
                    await asyncio.sleep(0)
                raise Crash


async def test_a_change_gets_past_a_sink_that_waits_for_a_checkpoint(make, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_UNCOMMITTED", 10)
    flow, events = make(VALUES, checkpoint_interval="1h")
    flow.sink("v", tmp_path / "v.csv")
    async with asyncio.timeout(60), flow:
        for number in range(3):
            for _ in range(300):
                await events.send_many([event(1)] * 10)
            flow.sql(f"CREATE VIEW w{number} AS SELECT key FROM events")
    assert len((tmp_path / "v.csv").read_text().split()) == 9001


async def test_checkpoints_go_on_while_a_new_source_is_slow_to_open(make, tmp_path):
    slow, opened = Partitions(), asyncio.Event()
    slow.open = lambda terms: opened.wait()
    register("slow", Connector(source=lambda *_: slow))
    flow, events = make(VALUES, checkpoint_interval="200ms")
    flow.sink("v", path := tmp_path / "v.jsonl")
    async with flow:
        await events.send(event(1, 1, 7))
        flow.source("slow", "slow://")
        flow.sql("SELECT * FROM slow")
        await eventually(path.read_text)
        opened.set()
    assert path.read_text() == '{"value":7}\n'


async def test_suspend_gives_up_a_change_that_waits_for_a_connector(make, tmp_path, monkeypatch):
    monkeypatch.setattr(conductor, "CLOSING_SECONDS", 0.05)
    Partitions().open = lambda terms: asyncio.Event().wait()
    flow, events = make(TOTALS, checkpoint_interval="1h")
    async with asyncio.timeout(60), flow:
        await events.send(event(1, 1, 7))
        flow.source("stuck", "partitions://")
        flow.sink(flow.sql("SELECT count(*) FROM stuck"), tmp_path / "never.csv")
        await flow.suspend()
    async with make(TOTALS)[0] as flow:
        assert totals(flow) == {1: 7}
    assert not (tmp_path / "never.csv").exists()


async def test_run_sync_leaves_open_what_earlier_runs_were_sent(make):
    await seed(make, WINDOWS)
    await asyncio.to_thread(make(WINDOWS)[0].run_sync)
    flow, events = make(WINDOWS)
    async with flow:
        await events.send_many([event(4), event(11)])
        await events.close()
    assert counts(flow["windows"]) == [(0, 4), (10, 1)]
    flow, events = make(WINDOWS)
    async with flow:
        with pytest.raises(fg.FlowStateError, match="checkpoint keeps it so"):
            await events.send(event(12))


async def test_a_dropped_query_lets_its_function_go(make):
    flow, events = make()
    async with flow:
        events.filter(keep := lambda row: True).view("kept")
        held = weakref.ref(keep)
        del keep
        await events.send(event(1))
        await flow.sync()
        flow.drop("kept")
        await flow.sync()
        gc.collect()
        assert held() is None


async def test_a_sink_can_take_the_place_of_one_that_is_dropped(make, tmp_path):
    flow, events = make("CREATE VIEW every AS SELECT * FROM events", VALUES)
    flow.sink("v", path := tmp_path / "v.csv")
    async with flow:
        await events.send_many([event(1, 1, 1000), event(1, 2, 2000)])
        flow.drop_sink("v")
        flow.sink(flow.sql("CREATE OR REPLACE VIEW v AS SELECT key FROM events"), path)
        await events.send(event(2, 3))
    assert path.read_text().split()[1:] == ["1", "2", "3"]


@pytest.mark.parametrize("whens", [("late", "late"), ("early", "never", "never", "early")])
async def test_a_sink_that_comes_back_has_each_row_once(make, tmp_path, whens):
    def add_sinks():
        flow.sink("v", f"sqlite:///{tmp_path}/v.db?table=v")
        flow.sink("v", tmp_path / "v.csv")

    for run, when in enumerate(whens):
        flow, events = make(VALUES)
        if when == "early":
            add_sinks()
        async with flow:
            await events.send(event(1, 1, 2 * run))
            await flow.sync()
            if when == "late":
                add_sinks()
            await events.send(event(1, 1, 2 * run + 1))
    expected = list(range(2 * len(whens)))
    with contextlib.closing(sqlite3.connect(tmp_path / "v.db")) as database:
        assert [value for (value,) in database.execute("SELECT value FROM v")] == expected
    assert [*map(int, (tmp_path / "v.csv").read_text().split()[1:])] == expected


async def test_a_new_sink_can_send_to_an_input_while_the_flow_starts(make):
    await seed(make, TOTALS, VALUES)
    flow, _ = make(TOTALS, VALUES)
    copies = flow.input("copies", Event)
    total = flow.sql("SELECT sum(value) FROM copies")

    async def copy(row):
        await copies.send(event(1, 1, row.value))

    flow.sink("v", copy)
    async with flow:
        pass
    assert only(total) == 31


async def test_a_sink_can_add_an_input_and_stop_the_flow(make):
    flow, events = make(VALUES)

    async def sink(row):
        flow.input("more", Event)
        await flow.stop()

    flow.sink("v", sink)
    await flow.start()
    await events.send(event(1))
    await asyncio.wait_for(flow.wait(), 60)
    with pytest.raises(fg.FlowStateError, match="has ended"):
        await flow.input("more").send(event(2))


async def test_a_query_added_right_after_the_first_send_says_that_it_starts_from_now(make):
    flow, events = make(TOTALS)
    async with flow:
        await events.send(event(1))
        assert flow.sql("SELECT max(value) FROM events").since is not None
