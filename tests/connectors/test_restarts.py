"""Sources in flows that restart from a checkpoint."""

import asyncio
import sqlite3
from contextlib import closing
from uuid import uuid4

import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.connectors import memory
from flowgraph.core.errors import CheckpointError
from tests.connectors.test_follow import append, lines, until

TOTAL = "SELECT count(*) AS rows, sum(n) AS total FROM t"


@pytest.fixture
def totals(tmp_path):
    def make(origin, **options):
        flow = fg.Flow(checkpoint=tmp_path / "state", checkpoint_interval="5ms")
        flow.source("t", origin, {"n": int}, **options)
        return flow, flow.sql(TOTAL)

    return make


def rows_read(flow):
    return flow.stats().sources["t"].read


async def test_a_file_that_is_cut_off_again_and_again_counts_each_row_once(totals, file):
    path = file("t.csv", "n\n" + "".join(f"{n}\nx\n" for n in range(600)))
    for size, rows in [(3, 700), (7, 900)]:
        flow, _ = totals(path, batch_size=size)
        flow.sink(flow.sql("SELECT n FROM t"), lambda _: asyncio.sleep(0.0005))
        running = asyncio.create_task(flow.run())
        await until(lambda: flow.stats().sources and rows_read(flow) >= rows)  # noqa: B023
        running.cancel()
        await asyncio.wait([running])
    flow, view = totals(path)
    await flow.run()
    assert view.to_dicts() == [{"rows": 600, "total": sum(range(600))}]
    assert flow.stats().sources["t"].rejected == 600


async def test_a_followed_file_is_rotated_between_runs(totals, file):
    path = file("logs/t.jsonl", lines(1, 2))
    for rows in (2, 4):
        flow, view = totals(path, follow=True)
        async with flow:
            await until(lambda: rows_read(flow) >= rows)  # noqa: B023
        append(path, lines(10))
        path.rename(path.with_suffix(".old"))
        path.write_text(lines(100))
    assert view.to_dicts() == [{"rows": 4, "total": 113}]


async def test_a_log_from_the_latest_gives_what_came_between_runs(totals):
    (log := memory.log(name := uuid4().hex, partitions=2)).append({"n": 100})
    for _ in range(3):
        flow, view = totals(f"memory://{name}?start=latest&stop=latest&group=g")
        await flow.run()
        log.append({"n": 1}, partition=1)
    memory.forget(name)
    assert view.to_dicts() == [{"rows": 2, "total": 2}]
    assert log.committed["g"] == {0: 1, 1: 2}


async def test_a_refreshed_table_loses_a_row_between_runs(totals, tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE t AS SELECT 1 AS n UNION SELECT 2 UNION SELECT 4")
        for rows in (3, 4):
            flow, view = totals(f"sqlite://{tmp_path}/t.db?table=t&refresh=1h&primary_key=n")
            async with flow:
                await until(lambda: rows_read(flow) >= rows)  # noqa: B023
            db.execute("DELETE FROM t WHERE n = 2")
    assert view.to_dicts() == [{"rows": 2, "total": 5}]


@pytest.mark.parametrize("kind", [list, iter, pa.Table.from_pylist])
async def test_a_finished_job_changes_nothing_and_refuses_more_rows(totals, kind):
    rows = [{"n": n} for n in range(5)]
    for _ in range(2):
        flow, view = totals(kind(rows))
        await flow.run()
        assert view.to_dicts() == [{"rows": 5, "total": 10}]
    with pytest.raises(CheckpointError, match="more rows"):
        await totals(kind(rows * 2))[0].run()
