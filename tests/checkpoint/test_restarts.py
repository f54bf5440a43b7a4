"""A flow that is stopped or crashes, and is run again from its checkpoint."""

import asyncio
import logging
import shutil

import msgspec
import pytest

import flowgraph as fg
from flowgraph.connectors import memory
from tests.flow.support import Event, counts, event, eventually, seconds

WINDOWS = "CREATE VIEW windows AS SELECT ts, count(*) AS n FROM stream(events, 10000)"
TOTALS = "CREATE VIEW totals AS SELECT key, sum(value) AS total FROM events GROUP BY key"


class Crash(Exception):
    pass


@pytest.fixture
def topic(request):
    yield memory.log(name := f"restarts{abs(hash(request.node.nodeid))}"), f"memory://{name}"
    memory.forget(name)


def totals(flow, name="totals"):
    return {row.key: row.total for row in flow[name].rows()}


async def seed(make, *script):
    flow, events = make(*script)
    async with flow:
        await events.send_many([event(1, 1, 10), event(2, 2, 20), event(3, 1, 1)])
    return flow


async def test_a_redeploy_leaves_open_windows_open(make):
    assert counts((await seed(make, WINDOWS))["windows"]) == []
    flow, events = make(WINDOWS)
    async with flow:
        await events.send_many([event(4), event(5), event(11)])
    assert counts(flow["windows"]) == [(0, 5)]


async def test_restarts_with_no_new_input_change_no_count(make):
    await seed(make, TOTALS)
    for _ in range(3):
        flow, _ = make(TOTALS)
        async with flow:
            assert totals(flow) == {1: 11, 2: 20}
        assert flow.stats().sources["events"].accepted == 3


async def test_what_was_synced_survives_a_crash(make):
    flow, events = make(TOTALS, checkpoint_interval="1h")
    with pytest.raises(Crash):
        async with flow:
            await events.send(event(1, 1, 10))
            await flow.sync()
            await events.send(event(2, 1, 5))
            raise Crash
    flow, _ = make(TOTALS)
    async with flow:
        assert totals(flow) == {1: 10}
        assert flow.stats().sources["events"].read == 1


async def test_the_count_of_rows_read_tells_a_sender_where_to_go_on(make):
    rows = [event(number / 10, number % 7, number) for number in range(6000)]
    for crash_at in (1500, 3000, 4500, None):
        flow, events = make(TOTALS, WINDOWS, checkpoint_interval="1ms")
        try:
            async with flow:
                for number in range(flow.stats().sources["events"].read, len(rows)):
                    await events.send(rows[number])
                    await asyncio.sleep(0)
                    if number == crash_at:
                        raise Crash
                await events.close()
        except Crash:
            pass
    assert totals(flow) == {key: sum(range(key, 6000, 7)) for key in range(7)}
    assert counts(flow["windows"]) == [(start, 100) for start in range(0, 600, 10)]


async def test_the_clock_survives_so_that_the_same_rows_are_late(make):
    flow, events = make(WINDOWS)
    async with flow:
        await events.send_many([event(30), event(31)])
    flow, events = make(WINDOWS)
    async with flow:
        with pytest.raises(fg.LateRowError):
            await events.send(event(5))
    flow, _ = make(WINDOWS)
    async with flow:
        assert [row.source for row in flow.rejected.rows()] == ["events"]


async def test_a_subscriber_made_before_the_start_gets_the_restored_rows(make):
    await seed(make, TOTALS)
    flow, _ = make(TOTALS)
    changes = flow["totals"].subscribe()
    async with flow:
        assert sorted(row.total for row in (await anext(changes)).added) == [11, 20]


async def test_a_sink_that_fails_on_row_5_of_9_has_all_9_once_after_a_restart(tmp_path, topic):
    log, url = topic
    for value in range(1, 10):
        log.append({"value": value})

    async def run(failing):
        async def alarm(row):
            if row.value == failing:
                raise Crash

        flow = fg.Flow(checkpoint=tmp_path / "state", checkpoint_interval="1ms")
        flow.source("t", f"{url}?stop=latest", {"value": int})
        view = flow.sql("CREATE VIEW v AS SELECT value FROM t")
        flow.sink(view, tmp_path / "v.csv")
        flow.sink(view, alarm)
        await flow.run()

    with pytest.raises(Crash):
        await run(failing=5)
    await run(failing=None)
    assert (tmp_path / "v.csv").read_text().split()[1:] == list("123456789")


async def test_a_source_is_acknowledged_and_a_file_written_only_after_a_checkpoint(tmp_path, topic):
    log, url = topic
    flow = fg.Flow(checkpoint=tmp_path / "state", checkpoint_interval="1h")
    flow.source("t", f"{url}?group=g", {"value": int})
    flow.sql("CREATE VIEW total AS SELECT sum(value) AS value FROM t")
    flow.sink(view := flow.sql("CREATE VIEW v AS SELECT value FROM t"), tmp_path / "once.jsonl")
    flow.sink(view, tmp_path / "early.jsonl", delivery="at_least_once")
    async with flow:
        log.append({"value": 7})
        await eventually(lambda: (tmp_path / "early.jsonl").read_text())
        await asyncio.sleep(0.05)
        assert ((tmp_path / "once.jsonl").read_text(), dict(log.committed.get("g", {}))) == ("", {})
        await flow.sync()
        assert (tmp_path / "once.jsonl").read_text() == '{"value":7}\n'
        await eventually(lambda: log.committed.get("g"))


async def test_a_row_that_is_stuck_in_a_sink_is_delivered_again(tmp_path, topic):
    log, url = topic
    got = []

    def make(stuck):
        async def sink(row):
            got.append(row.value)
            await asyncio.sleep(3600 * stuck)

        flow = fg.Flow(checkpoint=tmp_path, checkpoint_interval="1ms")
        flow.source("t", url, {"value": int})
        flow.sink(flow.sql("SELECT value FROM t"), sink)
        return flow

    log.append({"value": 0})
    log.append({"value": 1})
    with pytest.raises(Crash):
        async with make(stuck=True):
            await eventually(lambda: got)
            await asyncio.sleep(0.05)
            raise Crash
    async with make(stuck=False):
        await eventually(lambda: len(got) == 3)
    assert got == [0, 0, 1]


async def test_a_batch_job_on_a_broker_leaves_its_last_window_to_the_next_run(tmp_path, topic):
    log, url = topic
    for times in ([1, 2], [3, 12]):
        for time in times:
            log.append({"ts": 1_700_000_000 + time})
        flow = fg.Flow(checkpoint=tmp_path)
        flow.source("events", f"{url}?stop=latest&lateness=0s", {"ts": int})
        view = flow.sql(WINDOWS)
        await flow.run()
    assert [row.n for row in view.rows()] == [3]


async def test_a_replay_goes_on_where_it_was_suspended(tmp_path):
    times = [1_700_000_000 + each for each in (3, 0, 1, 2, 500, 501)]
    (tmp_path / "t.csv").write_text("\n".join(["ts", *map(str, times), "never"]))

    def make(speed):
        flow = fg.Flow(checkpoint=tmp_path / "state")
        flow.source("t", tmp_path / "t.csv", {"ts": int}, replay=speed)
        return flow, flow.sql("CREATE VIEW v AS SELECT ts FROM t")

    flow, view = make("50x")
    await flow.start()
    await eventually(lambda: view.count == 4)
    await flow.suspend()
    assert view.count == 4
    flow, view = make("100000x")
    await flow.run()
    assert [row.ts.timestamp() for row in view.rows()] == sorted(times)
    assert (flow.rejected.count, flow.stats().sources["t"].read) == (1, 7)


async def test_a_map_async_remembers_its_results(tmp_path):
    calls = []

    class Label(msgspec.Struct):
        key: int
        call: int

    async def label(row) -> Label:
        calls.append(row.total)
        return Label(row.key, len(calls))

    for value in (1, 2):
        flow = fg.Flow(checkpoint=tmp_path)
        events = flow.input("events", Event)
        view = flow.sql(TOTALS).map_async(label).view("labels")
        async with flow:
            await events.send(event(value, 1, value))
    assert (calls, view.to_dicts()) == ([1, 3], [{"key": 1, "call": 2}])


async def test_an_idle_flow_takes_no_checkpoints(make):
    flow, events = make(TOTALS, checkpoint_interval="1ms")
    async with flow:
        await events.send(event(1))
        await flow.sync()
        taken = flow.stats().checkpoint.count
        await asyncio.sleep(0.1)
        await flow.sync()
        assert flow.stats().checkpoint.count == taken > 0


async def test_the_size_of_a_checkpoint_follows_what_changed(make):
    flow, events = make(TOTALS, checkpoint_interval="1h")
    async with flow:
        await events.send_many([event(0, key, 1) for key in range(50_000)])
        await flow.sync()
        whole = flow.stats().checkpoint.bytes
        await events.send_many([event(0, key, 1) for key in range(0, 50_000, 5000)])
        await flow.sync()
        assert flow.stats().checkpoint.bytes < whole / 100


async def test_a_second_flow_waits_for_the_first_as_in_a_rolling_deploy(make):
    (old, events), (new, _) = make(TOTALS), make(TOTALS)
    async with old:
        starting = asyncio.create_task(new.start())
        await asyncio.sleep(0.1)
        await events.send(event(1, 1, 10))
        assert not starting.done()
    await starting
    assert totals(new) == {1: 10}
    await new.stop()


async def test_a_damaged_checkpoint_that_output_followed_from_stops_the_flow(make, tmp_path):
    await seed(make, TOTALS)
    newest = max((tmp_path / "state").iterdir(), key=lambda each: each.stat().st_size)
    newest.write_bytes(newest.read_bytes()[:-9] + b"x" * 9)
    with pytest.raises(fg.CheckpointError, match="damaged"):
        await make(TOTALS)[0].start()


class TestEditedScripts:
    async def test_state_is_matched_by_what_is_computed(self, make):
        first = "CREATE VIEW a AS SELECT key, sum(value) AS total FROM events "
        await seed(make, first + "WHERE value > 0 AND key < 9 GROUP BY key", WINDOWS)
        flow, events = make(
            "CREATE VIEW other AS SELECT value FROM events WHERE key < 9",
            "CREATE VIEW b AS SELECT e.key, sum(e.value) AS total FROM events e "
            "WHERE key < 9 AND value > 0 GROUP BY 1",
            WINDOWS,
        )
        async with flow:
            await events.send_many([event(4, 2, 2), event(10, 9, 9)])
        assert (totals(flow, "b"), flow["b"].since) == ({1: 11, 2: 22}, None)
        assert counts(flow["windows"]) == [(0, 4)]
        assert [row.value for row in flow["other"].rows()] == [2]
        assert flow["other"].since is not None

    async def test_an_edit_that_the_state_can_answer_is_taken(self, make):
        await seed(make, TOTALS)
        flow, _ = make(TOTALS + " HAVING sum(value) > 15")
        async with flow:
            assert (totals(flow), flow["totals"].since) == ({2: 20}, None)

    async def test_an_edit_that_needs_rows_which_are_gone_is_refused(self, make):
        await seed(make, TOTALS)
        with pytest.raises(fg.CheckpointError, match=r"totals is not the query.*another name"):
            await make(TOTALS.replace("sum", "max"))[0].start()
        flow, _ = make(TOTALS)
        async with flow:
            assert totals(flow) == {1: 11, 2: 20}

    async def test_a_new_threshold_holds_for_further_rows(self, make, tmp_path):
        for threshold, time in [(5, 1), (50, 2)]:
            flow, events = make(
                f"CREATE VIEW big AS SELECT value FROM events WHERE value > {threshold}"
            )
            flow.sink("big", tmp_path / "big.csv")
            async with flow:
                await events.send_many([event(time, 0, 10 + time), event(time, 0, 100 + time)])
        assert (tmp_path / "big.csv").read_text().split()[1:] == ["11", "101", "102"]

    async def test_a_sink_is_not_given_the_rows_of_two_queries(self, make, tmp_path):
        async def run(script):
            flow, events = make(script)
            flow.sink("totals", tmp_path / "log.jsonl", mode="changes")
            async with flow:
                await events.send(event(1, 1, 10))

        await run(TOTALS)
        before = (tmp_path / "log.jsonl").read_text()
        with pytest.raises(fg.CheckpointError, match=r"log\.jsonl has the output of another query"):
            await run(TOTALS + " HAVING sum(value) > 15")
        assert (tmp_path / "log.jsonl").read_text() == before != ""

    async def test_a_query_on_a_file_is_worked_out_anew(self, tmp_path):
        (tmp_path / "events.csv").write_text("key,value\n1,10\n1,5\n")
        for function, expected in [("sum", 15), ("max", 10)]:
            flow = fg.Flow(checkpoint=tmp_path / "state")
            flow.source("events", tmp_path / "events.csv")
            flow.sink(flow.sql(TOTALS.replace("sum", function)), tmp_path / "totals.csv")
            await flow.run()
            assert (tmp_path / "totals.csv").read_text().split()[1:] == [f"1,{expected}"]

    async def test_a_replaced_file_is_refused_and_a_moved_job_is_not(self, tmp_path):
        async def run(folder):
            flow = fg.Flow(checkpoint=folder / "state")
            flow.source("events", folder / "events.csv")
            flow.sql(TOTALS)
            await flow.run()
            return totals(flow)

        (here := tmp_path / "here").mkdir()
        (here / "events.csv").write_text("key,value\n1,10\n")
        await run(here)
        shutil.move(here, there := tmp_path / "there")
        assert await run(there) == {1: 10}
        (there / "events.csv").write_text("key,value\n1,77\n")
        with pytest.raises(fg.CheckpointError, match=r"events\.csv"):
            await run(there)

    async def test_the_folder_of_another_flow_is_refused(self, make, tmp_path):
        await seed(make, TOTALS)
        flow = fg.Flow(checkpoint=tmp_path / "state")
        flow.input("orders", Event)
        with pytest.raises(fg.CheckpointError, match="another flow, which reads events"):
            await flow.start()

    async def test_dropping_a_query_with_its_state_is_said(self, make, caplog):
        await seed(make, TOTALS, WINDOWS)
        with caplog.at_level(logging.WARNING):
            flow, events = make(WINDOWS)
            async with flow:
                await events.send(event(4))
        assert "no longer has totals" in caplog.text

    async def test_a_query_that_is_added_first_thing_gets_its_state_back(self, make):
        for time in (1, 2):
            flow, events = make(WINDOWS)
            async with flow:
                flow.sql(TOTALS)
                await events.send(event(time, 1, 10))
        assert (totals(flow), flow["totals"].since) == ({1: 20}, None)

    async def test_two_lambdas_do_not_swap_their_state(self, tmp_path):
        steps = {"small": lambda row: row.value < 10, "large": lambda row: row.value >= 10}
        for time, order in [(1, ["small", "large"]), (2, ["large", "small"])]:
            flow = fg.Flow(checkpoint=tmp_path)
            events = flow.input("events", Event)
            for name in order:
                events.filter(steps[name]).view(name)
            async with flow:
                await events.send_many([event(time, 0, 1), event(time, 0, 100)])
        rows = {name: [(seconds(e.ts), e.value) for e in flow[name].rows()] for name in steps}
        assert rows == {"small": [(1, 1), (2, 1)], "large": [(1, 100), (2, 100)]}
