"""Calls from the wrong place or at the wrong time: none may hang, or fail in silence."""

import asyncio
import gc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.core.batch import BATCH_ROWS
from flowgraph.runtime import backlog
from tests.flow.support import Event, HandWall, event, eventually

FLOOD = pa.table({"key": np.arange(BATCH_ROWS)})


def flow_of(sink=None):
    flow = fg.Flow()
    events, view = flow.input("events", {"key": int}), flow.sql("FROM events")
    if sink:
        flow.sink(view, sink)
    return flow, events, view


@pytest.fixture
def little_grace(monkeypatch):
    monkeypatch.setattr(backlog, "_GRACE_SECONDS", 0.05)


async def test_an_error_that_is_no_exception_is_raised_as_itself():
    class Abandon(BaseException):
        pass

    async def sink(row):
        raise Abandon

    flow, events, _ = flow_of(sink)
    with pytest.raises(Abandon):
        async with flow:
            await events.send({"key": 1})


async def test_a_sink_can_stop_its_flow():
    async def sink(row):
        await flow.stop()

    flow, events, view = flow_of(sink)
    async with flow:
        await events.send({"key": 1})
        await flow.wait()
    assert view.count == 1


async def test_what_sinks_send_while_the_flow_ends_is_processed():
    async def echo(row):
        if row.key < 5:
            await events.send({"key": row.key + 1})

    flow, events, view = flow_of(echo)
    async with flow:
        await events.send({"key": 1})
    assert [row.key for row in view.rows()] == [1, 2, 3, 4, 5]


async def test_a_task_that_keeps_sending_does_not_keep_the_flow_from_ending():
    flow, events, view = flow_of()

    async def send():
        while True:
            await events.send({"key": 1})

    async with flow:
        sender = asyncio.create_task(send())
        await eventually(lambda: view.count)
    with pytest.raises(fg.FlowStateError, match="Cannot send"):
        await sender
    assert view.count == flow.stats().sources["events"].accepted


async def test_sync_does_not_vouch_for_a_cancelled_flow():
    async def stuck(row):
        await asyncio.Event().wait()

    flow, events, _ = flow_of(stuck)
    await flow.start()
    await events.send({"key": 1})
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(flow.stop(), 0.01)
    with pytest.raises(fg.FlowStateError, match="cancelled"):
        await flow.sync()
    await flow.stop()


@pytest.mark.parametrize("call", ["close", "partial"])
async def test_the_next_call_of_any_kind_raises_a_failure(call, caplog):
    async def sink(row):
        raise KeyError(row.key)

    flow, events, view = flow_of(sink)
    await flow.start()
    await events.send({"key": 1})
    await eventually(lambda: caplog.records)
    with pytest.raises(KeyError):
        await (events.close() if call == "close" else view.partial())


async def test_a_call_from_another_loop_is_refused():
    flow, events, view = flow_of()
    async with flow:
        for call in (lambda: events.send({"key": 1}), events.close, flow.sync, flow.stop):
            with pytest.raises(fg.FlowStateError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, call())
        await events.send({"key": 2})
    assert view.to_dicts() == [{"key": 2}]
    await asyncio.get_running_loop().shutdown_default_executor()


async def test_one_read_does_not_hide_that_a_task_waits_for_itself(little_grace):
    flow, events, view = flow_of()
    with pytest.raises(fg.SubscriptionError, match="Read it in another task"):
        async with flow, view.subscribe() as changes:
            for rows in (FLOOD[:1], FLOOD):
                await events.send_many(rows)
                await flow.sync()
            await anext(changes)
            await events.send({"key": 1})
            await flow.sync()


async def test_the_flow_goes_on_when_a_reader_fails(little_grace):
    flow, events, view = flow_of()

    async def read():
        changes = view.subscribe()
        raise KeyError(await anext(changes))  # The traceback keeps the subscription alive.

    async with flow:
        reader = asyncio.create_task(read())
        for _ in range(3):
            await events.send_many(FLOOD)
            await flow.sync()
    assert isinstance(reader.exception(), KeyError)
    assert view.count == 3 * BATCH_ROWS


async def test_an_unread_subscription_that_stops_the_flow_is_logged(little_grace, caplog):
    flow, events, view = flow_of()
    async with flow, view.subscribe():
        await events.send_many(FLOOD)
        await eventually(lambda: "subscription to q1 that is not being read" in caplog.text)


async def test_polling_a_quiet_view_holds_no_memory():
    def futures():
        gc.collect()
        return sum(type(each) is asyncio.Future for each in gc.get_objects())

    flow, _, view = flow_of()
    async with flow, view.subscribe() as changes:
        before = futures()
        for _ in range(500):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await anext(changes)
        assert futures() < before + 50


async def test_arguments_of_the_wrong_kind_are_named():
    flow = fg.Flow()
    events, view = flow.input("events", Event), flow.sql("FROM events")
    with pytest.raises(fg.PlanError, match="values by column"):
        view.subscribe(where="key = 1")
    async with flow:
        with pytest.raises(fg.SchemaError, match="column key"):
            await events.send_many(pd.DataFrame({"key": [1, "a"]}))
        with pytest.raises(fg.SchemaError, match="not a time"):
            await events.advance(10**30)


async def test_a_sink_can_send_to_a_full_flow_through_another_task():
    flow = fg.Flow()
    events, alerts = flow.input("events", {"key": int}), flow.input("alerts", {"key": int})

    async def sink(row):
        await eventually(lambda: flow._run.engine.mailbox.full or flow._run.engine.stopping)
        await asyncio.gather(alerts.send(row))

    flow.sink(flow.sql("FROM events WHERE key = 0"), sink)
    async with flow:
        for _ in range(8):
            await events.send_many(FLOOD)
    assert flow.stats().sources["alerts"].accepted == 8


async def test_send_many_takes_a_generator_that_fills_one_object_again():
    def rows():
        row = {}
        for row["key"] in (1, "bad", 3):
            yield row

    flow, events, view = flow_of()
    async with flow:
        assert tuple(await events.send_many(rows())) == (2, 1)
    assert [row.key for row in view.rows()] == [1, 3]
    assert [(r.position, r.content) for r in flow.rejected.rows()] == [("row 2", '{"key":"bad"}')]


@pytest.mark.parametrize("then", ["silence", "advance"])
async def test_a_wild_first_row_is_not_believed_when_time_moves_on(then):
    flow = fg.Flow(clock=(wall := HandWall()))
    events = flow.input("events", Event, idle="5s")
    flow.sql("SELECT ts, count(*) FROM stream(events, 10000)")
    async with flow:
        await events.send(event(4e9))
        await (wall.advance(6) if then == "silence" else events.advance(event(0).ts))
        assert tuple(await events.send_many(map(event, range(10)))) == (10, 0)
