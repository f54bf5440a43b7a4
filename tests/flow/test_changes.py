"""Queries, sources and sinks that are added to a running flow, or dropped from it."""

import asyncio
import gc
import logging
import random
import weakref

import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.connectors import memory
from tests.flow.support import Event, counts, event, eventually
from tests.support import assert_same, duck

TOTALS = "SELECT key, sum(value) AS total FROM events GROUP BY key"
FIRST = [event(1, 1, 10), event(2, 2, 20), event(3, 1, 1)]


def flow_with(**views):
    flow = fg.Flow()
    events = flow.input("events", Event)
    for name, query in views.items():
        flow.sql(f"CREATE VIEW {name} AS {query}")
    return flow, events


def kinds(flow):
    return [each.kind for each in flow.stats().operators]


def pairs(view):
    return sorted(tuple(row.values()) for row in view.to_dicts())


async def test_a_second_query_shares_a_running_aggregate_and_outlives_the_first():
    flow, events = flow_with(first=TOTALS)
    async with flow:
        await events.send_many(FIRST)
        second = flow.sql(f"CREATE VIEW second AS {TOTALS} HAVING sum(value) > 10")
        assert second.since is None
        await events.send(event(4, 3, 30))
        await flow.sync()
        assert (kinds(flow).count("source"), kinds(flow).count("aggregate")) == (1, 1)
        flow.drop("first")
        await events.send(event(5, 1, -5))
    assert pairs(second) == [(2, 20), (3, 30)]


async def test_a_query_whose_rows_are_gone_starts_from_now_and_says_so(caplog):
    flow, events = flow_with(first=TOTALS)
    async with flow:
        await events.send_many(FIRST)
        with caplog.at_level(logging.WARNING):
            most = flow.sql("CREATE VIEW most AS SELECT max(value) AS most FROM events")
            await events.send(event(4, 1, 7))
            above = flow.sql("CREATE VIEW above AS SELECT most + 1 FROM most")
            await flow.sync()
    assert (pairs(most), pairs(above)) == ([(7,)], [(8,)])
    assert most.since == above.since is not None
    assert "since" in repr(most) and "most starts from now" in caplog.text


async def test_a_view_of_the_rows_is_the_past_of_later_queries():
    flow, events = flow_with(kept="SELECT * FROM events")
    async with flow:
        await events.send_many(FIRST)
        await flow.sync()
        late = flow.sql(f"CREATE VIEW late AS {TOTALS}")
        await events.send(event(4, 2, 2))
    assert (pairs(late), late.since) == ([(1, 11), (2, 22)], None)


async def test_a_new_window_gives_an_input_its_clock():
    flow, events = flow_with(first=TOTALS)
    async with flow:
        await events.send_many([event(50), event(2)])
        windows = flow.sql("SELECT ts, count(*) AS n FROM stream(events, 10000)")
        await events.send_many([event(61), event(62), event(70)])
        await flow.sync()
        assert counts(windows) == [(60, 2)]
        with pytest.raises(fg.LateRowError):
            await events.send(event(63))


async def test_a_file_is_read_again_for_a_new_query(tmp_path):
    (tmp_path / "names.csv").write_text("key,name\n1,one\n2,two\nx,broken\n")
    flow, events = flow_with()
    flow.source("names", tmp_path / "names.csv", {"key": int, "name": str})
    flow.sql("SELECT count(*) FROM names")
    async with flow:
        await flow.sync()
        named = flow.sql("SELECT name, value FROM stream(events) JOIN names USING (key)")
        await events.send_many(FIRST)
    assert pairs(named) == [("one", 1), ("one", 10), ("two", 20)]
    assert (flow.rejected.count, flow.stats().sources["names"].read) == (1, 3)


async def test_sources_inputs_and_sinks_come_and_go(tmp_path):
    flow, log = fg.Flow(), memory.log("changes-come-and-go")
    async with flow:
        events = flow.input("events", Event)
        totals = flow.sql(f"CREATE VIEW totals AS {TOTALS}")
        await events.send_many(FIRST)
        flow.sink(totals, tmp_path / "log.csv", mode="changes")
        await events.send(event(4, 2, 2))
        flow.drop_sink(totals, tmp_path / "log.csv")
        await events.send(event(5, 2, 100))
        flow.source("live", "memory://changes-come-and-go", {"value": int})
        seen = flow.sql("CREATE VIEW seen AS SELECT value FROM live")
        log.append({"value": 1})
        await eventually(lambda: seen.count)
        flow.drop("seen")
        await flow.sync()
        log.append({"value": 2})
        seen = flow.sql("CREATE VIEW seen AS SELECT value FROM live")
        await eventually(lambda: seen.count)
        assert pairs(seen) == [(2,)]
        for name in ("seen", "live", "totals", "events"):
            flow.drop(name)
        await flow.sync()
        assert kinds(flow) == []
        with pytest.raises(fg.FlowStateError):
            await events.send(event(6))
    memory.forget("changes-come-and-go")
    lines = (tmp_path / "log.csv").read_text().split()[1:]
    assert sorted(lines) == ["1,11,1", "2,20,-1", "2,20,1", "2,22,1"]


async def test_dropping_frees_what_only_that_query_used_and_ends_its_subscribers():
    flow, events = flow_with(kept="SELECT count(*) FROM events", wide=TOTALS)
    async with flow:
        await events.send_many([event(0, key) for key in range(1000)])
        await flow.sync()
        changes = flow["wide"].subscribe()
        held = flow._run.engine.conductor.workforce.stateful.values()
        operators = [weakref.ref(each.operator) for each in held]
        del held
        flow.drop("wide")
        await flow.sync()
        gc.collect()
        assert (flow.stats().state_rows, sum(each() is not None for each in operators)) == (1, 1)
        assert [len(change.added) async for change in changes] == [1000]


async def test_replacing_a_view_makes_a_new_one_unless_a_sink_has_its_rows(tmp_path):
    flow, events = flow_with(v=TOTALS, above="SELECT count(*) AS n FROM v")
    async with flow:
        await events.send_many(FIRST)
        old = flow["v"]
        assert flow.sql(f"CREATE OR REPLACE VIEW v AS {TOTALS}") is old
        new = flow.sql(f"CREATE OR REPLACE VIEW v AS {TOTALS} HAVING sum(value) > 15")
        flow.sink(new, tmp_path / "v.jsonl", mode="changes")
        await flow.sync()
        assert (pairs(new), pairs(flow["above"]), new is old) == ([(2, 20)], [(1,)], False)
        with pytest.raises(fg.PlanError, match="drop_sink"):
            flow.sql(f"CREATE OR REPLACE VIEW v AS {TOTALS}")


async def test_a_mistake_leaves_the_flow_running_and_an_ended_flow_takes_no_change():
    flow, events = flow_with(v=TOTALS)
    async with flow:
        with pytest.raises(fg.PlanError):
            flow.sql("CREATE VIEW fine AS SELECT key FROM events; SELECT missing FROM events")
        await events.send_many(FIRST)
    assert (list(flow.views), pairs(flow["v"])) == (["v"], [(1, 11), (2, 20)])
    with pytest.raises(fg.FlowStateError, match="has ended"):
        flow.sql("SELECT 1")


async def test_old_errors_are_not_reported_again():
    failing = "SELECT key, CAST('x' || value AS INTEGER) AS number FROM events"
    flow, events = flow_with(
        kept="SELECT * FROM events", first=f"SELECT max(number) FROM ({failing})"
    )
    async with flow:
        await events.send_many(FIRST)
        await flow.sync()
        flow.sql(f"CREATE VIEW second AS SELECT min(number) FROM ({failing})")
    assert sorted(row.view for row in flow.errors.rows()) == ["first"] * 3 + ["second"] * 3


async def test_a_sink_may_change_its_own_flow():
    flow, events = flow_with(v="SELECT value FROM events")

    async def sink(row):
        if "later" not in flow:
            flow.sql("CREATE VIEW later AS SELECT sum(value) FROM v")

    flow.sink("v", sink)
    async with flow:
        await events.send_many(FIRST)
        await eventually(lambda: "later" in flow)
    assert pairs(flow["later"]) == [(31,)]


async def test_an_outer_join_that_started_from_now_tells_its_rows_to_a_later_query():
    joined = f"FROM events e LEFT JOIN ({TOTALS} HAVING total > 15) t USING (key)"
    flow, events = flow_with(totals=TOTALS)
    async with flow:
        await events.send(event(0, 2, 1))
        first = flow.sql(f"SELECT count(total) {joined}")
        await events.send_many(FIRST)
        second = flow.sql(f"SELECT count(*), max(total) {joined}")
        await events.send(event(4, 1, 30))
    assert (pairs(first), pairs(second)) == ([(4,)], [(4, 41)])
    assert first.since == second.since is not None


def test_a_flow_that_ended_on_another_loop_can_be_stopped_again():
    flow = fg.Flow()
    view = flow.sql("SELECT 1")
    flow.run_sync()
    asyncio.run(flow.stop())
    assert pairs(view) == [(1,)]


QUERIES = [
    TOTALS,
    f"SELECT count(*) AS n, max(total) AS most FROM ({TOTALS})",
    f"SELECT * FROM ({TOTALS}) ORDER BY total DESC, key LIMIT 3",
    "SELECT DISTINCT value FROM events WHERE key > 2 AND value < 8",
    "SELECT value, count(*) AS n FROM events WHERE value < 8 AND key > 2 GROUP BY value",
    f"SELECT e.value, t.total FROM events e LEFT JOIN ({TOTALS} HAVING total > 40) t USING (key)",
    f"SELECT count(total) AS n FROM events e LEFT JOIN ({TOTALS} HAVING total > 40) t USING (key)",
    f"SELECT key, rank() OVER (ORDER BY total) AS place FROM ({TOTALS})",
]


@pytest.mark.parametrize("seed", range(6))
async def test_random_changes_under_load_keep_every_view_equal_to_the_batch_answer(seed):
    rng, sent = random.Random(seed), []
    flow, events = flow_with(**({"kept": "SELECT * FROM events"} if seed % 2 else {"v0": TOTALS}))
    starts = {"v0": (TOTALS, 0)} if "v0" in flow else {}

    async def keep_sending():
        values = random.Random(seed)
        while True:
            row = event(0, values.randrange(8), values.randrange(12))
            await events.send(row)
            sent.append({"key": row.key, "value": row.value})
            await asyncio.sleep(0)

    async with flow:
        sending = asyncio.create_task(keep_sending())
        for number in range(1, 14):
            await asyncio.sleep(0.002)
            if len(starts) > 3 and rng.random() < 0.5:
                flow.drop(name := rng.choice(list(starts)[1:]))
                del starts[name]
            flow.sql(f"CREATE VIEW v{number} AS {(query := rng.choice(QUERIES))}")
            starts[f"v{number}"] = query, len(sent)
        sending.cancel()
    whole = {name: query for name, (query, _) in starts.items() if flow[name].since is None}
    assert len(whole) == len(starts) if seed % 2 else whole
    for name, query in whole.items():
        expected = duck(query, {"events": pa.Table.from_pylist(sent)})
        assert_same(flow[name].to_arrow(), expected)
