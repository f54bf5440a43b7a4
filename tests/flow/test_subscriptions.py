import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import flowgraph as fg
from tests.flow.support import Event, event, settle

MILLION = pa.table({"key": np.arange(1_000_000) % 7})


def flow_of(query, schema=Event):
    flow = fg.Flow()
    return flow, flow.input("events", schema), flow.sql(query)


def totals():
    return flow_of("SELECT key, sum(value) AS total FROM events GROUP BY key")


def pairs(rows):
    return sorted((row.key, row.total) for row in rows)


async def test_a_subscriber_gets_the_current_rows_and_then_each_change():
    flow, events, view = totals()
    async with flow:
        await events.send_many([event(0, 1, 5), event(0, 2, 1)])
        await flow.sync()
        async with view.subscribe() as changes:
            for value in (0, 2):
                await events.send(event(0, 1, value))
                await flow.sync()
            first, second = await anext(changes), await anext(changes)
    assert (pairs(first.added), first.removed) == ([(1, 5), (2, 1)], [])
    assert (pairs(second.added), pairs(second.removed)) == ([(1, 7)], [(1, 5)])
    assert sorted(second.to_arrow()["_diff"].to_pylist()) == [-1, 1]


async def test_one_made_first_thing_misses_nothing_of_a_source():
    flow = fg.Flow()
    flow.source("numbers", pa.table({"n": range(3000)}), batch_size=100)
    view = flow.sql("FROM numbers")
    before = view.subscribe()
    async with flow:
        assert [row.n async for row in view] == list(range(3000))
    assert sum([len(change.added) async for change in before]) == 3000


async def test_where_narrows_a_subscription():
    flow, events, view = totals()
    changes = view.subscribe(where={"KEY": 2})
    async with flow:
        for key in (1, 2, 1, 2):
            await events.send(event(0, key, 1))
            await flow.sync()
    assert [pairs(change.added) async for change in changes] == [[(2, 1)], [(2, 2)]]
    with pytest.raises(fg.PlanError, match="Did you mean key"):
        view.subscribe(where={"kye": 2})


async def test_a_slow_subscriber_holds_the_flow_back_and_loses_nothing():
    flow, events, view = flow_of("FROM events", {"key": int})
    async with flow, view.subscribe() as changes:
        sending = asyncio.create_task(events.send_many(MILLION))
        await asyncio.sleep(0.3)
        assert not sending.done()
        read = 0
        while read < len(MILLION):
            read += (await anext(changes)).to_arrow().num_rows
        await sending
    assert read == len(MILLION)


async def test_merged_changes_hold_nobody_up_and_add_up_to_the_view():
    flow, events, view = totals()
    changes = view.subscribe(overflow="merge")
    async with flow:
        for number in range(2500):
            await events.send(event(0, number % 3, 1))
            await flow.sync()
    [change] = [each async for each in changes]
    assert (pairs(change.added), change.removed) == (pairs(view.rows()), [])


async def test_a_subscriber_that_asked_for_an_error_gets_one():
    flow, events, view = flow_of("FROM events", {"key": int})
    changes = view.subscribe(overflow="error")
    async with flow:
        await events.send_many(MILLION)
    assert view.count == len(MILLION)
    with pytest.raises(fg.SubscriptionError, match="fell too far behind"):
        await anext(changes)


async def test_waiting_on_ones_own_unread_subscription_is_an_error():
    flow, events, view = flow_of("FROM events", {"key": int})
    with pytest.raises(fg.SubscriptionError, match="Read it in another task"):
        async with flow, view.subscribe():
            await events.send_many(MILLION)


@pytest.mark.parametrize("how", ["break", "cancel", "cancel, while still held"])
async def test_the_flow_goes_on_when_a_reader_leaves(how, tmp_path):
    flow, events, view = flow_of("FROM events", {"key": int})
    flow.sink(view, tmp_path / "all.csv")
    held = view.subscribe() if "held" in how else view

    async def read():
        async for _ in held:
            if how == "break":
                break

    async with flow:
        reader = asyncio.create_task(read())
        await events.send({"key": 1})
        await settle()
        reader.cancel()
        await events.send_many(MILLION[:400_000])
    assert len((tmp_path / "all.csv").read_bytes().splitlines()) == 400_002


async def test_every_total_ever_visible_is_zero():
    flow, random, seen = fg.Flow(), np.random.default_rng(0), Counter()
    transfers = flow.input("transfers", {"payer": int, "payee": int, "amount": int})
    total = flow.sql("""
        CREATE VIEW credits AS
            SELECT payee AS account, sum(amount) AS amount FROM transfers GROUP BY 1;
        CREATE VIEW debits AS
            SELECT payer AS account, sum(amount) AS amount FROM transfers GROUP BY 1;
        CREATE VIEW balances AS
            SELECT account, coalesce(c.amount, 0) - coalesce(d.amount, 0) AS balance
            FROM credits c FULL JOIN debits d USING (account);
        CREATE VIEW moved AS SELECT count(*) AS n FROM transfers;
        CREATE VIEW total AS SELECT coalesce(sum(balance), 0) AS total FROM balances
    """)
    changes = total.subscribe()

    async def send():
        for _ in range(100):
            columns = random.integers(10, size=(3, 2500))
            await transfers.send_many(pa.table(list(columns), transfers.schema.names))
            sent = flow.stats().sources["transfers"].accepted
            await flow.sync()
            assert flow["moved"].rows()[0].n >= sent

    async with flow:
        sending = asyncio.gather(*(send() for _ in range(4)))
        while not sending.done():
            credits, debits, totals = flow.snapshot("credits", "debits", "total")
            assert sum(row.amount for row in credits) == sum(row.amount for row in debits)
            seen[totals[0].total] += 1
            await asyncio.sleep(0)
        await sending
    assert flow["moved"].rows()[0].n == 1_000_000
    assert set(seen) == {0}
    assert [[row.total for row in each.added] async for each in changes] == [[0]]


async def test_another_thread_reads_whole_steps():
    flow, events, _ = flow_of("CREATE VIEW rows AS FROM events")
    flow.sql("CREATE VIEW counted AS SELECT count(*) AS n FROM events")

    def read():
        sizes = set()
        while 1500 not in sizes:
            rows, counted = flow.snapshot("rows", "counted")
            assert len(rows) == counted[0].n
            sizes.add(len(rows))
        return sizes

    async with flow:
        with ThreadPoolExecutor(1) as pool:
            reading = asyncio.get_running_loop().run_in_executor(pool, read)
            for _ in range(1500):
                await events.send(event(0))
                await flow.sync()
            assert len(await reading) > 10
