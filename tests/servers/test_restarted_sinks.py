"""Whole flows that stop, fail and start again from a checkpoint."""

# ruff: noqa: F811
from collections import Counter

import pytest

import flowgraph as fg
from tests.connectors.support import read
from tests.connectors.test_file_transactions import state
from tests.connectors.test_kafka_transactions import URL, cluster, numbers  # noqa: F401
from tests.servers.test_databases import COUNTS, postgres, sqlite, table  # noqa: F401

FILES = ["a.csv", "a.jsonl.gz", "a.avro", "a.parquet", "a.arrow"]


class CrashError(Exception):
    pass


async def send_in_runs(folder, query, sinks, runs, schema):
    """Every second run fails, once its rows are sure to last."""
    for number, rows in enumerate(runs):
        flow = fg.Flow(checkpoint=folder / "checkpoint", checkpoint_interval="20ms")
        pushed, view = flow.input("t", schema), flow.sql(query)
        for sink in sinks:
            flow.sink(view, sink)
        try:
            async with flow:
                for row in rows:
                    await pushed.send(dict.fromkeys(schema, row))
                    await flow.sync()
                if number % 2:
                    raise CrashError
        except CrashError:
            pass


async def test_each_row_reaches_each_sink_once(tmp_path, table, cluster):
    paths = [tmp_path / name for name in FILES]
    sinks = [*paths, f"{table.url}?table={table.name}", URL]
    runs = [[0, 1], [2, 3], [], [4], [5]]
    await send_in_runs(tmp_path, "SELECT n FROM t", sinks, runs, {"n": int})
    expected = [(n,) for n in range(6)]
    assert [(await read(path)).rows for path in paths] == [expected] * len(paths)
    assert (table.rows, numbers(cluster)) == (expected, list(range(6)))
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
async def test_a_changing_view_carries_on(tmp_path, table, delivery):
    final, log = tmp_path / "final.csv", tmp_path / "log.csv"
    sinks = [final, f"{log}?mode=changes", f"{table.url}?table={table.name}&delivery={delivery}"]
    await send_in_runs(tmp_path, COUNTS, sinks, ["ab", "a", "", "c", "a"], {"k": str})
    expected = [("a", 3), ("b", 1), ("c", 1)]
    assert table.rows == sorted((await read(final)).rows) == expected
    net = Counter()
    for *row, diff in (await read(log)).rows:
        net[tuple(row)] += diff
    assert {row: count for row, count in net.items() if count} == dict.fromkeys(expected, 1)


async def test_running_a_finished_job_again_touches_no_output(tmp_path):
    (source := tmp_path / "in.csv").write_text("k\na\nb\na\n")
    out, states = tmp_path / "out", []
    for _ in range(3):
        flow = fg.Flow(checkpoint=tmp_path / "checkpoint")
        flow.source("t", source)
        for kind, view in [("rows", flow.sql("SELECT k FROM t")), ("counts", flow.sql(COUNTS))]:
            for name in FILES:
                flow.sink(view, out / f"{kind}-{name}")
        await flow.run()
        states.append(state(out))
    assert states[0] == states[1] == states[2]
    assert (await read(out / "rows-a.parquet")).rows == [("a",), ("b",), ("a",)]
    assert len(states[0]) == 2 * len(FILES)
