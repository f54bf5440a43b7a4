"""PostgreSQL and SQLite tables that carry on from a checkpoint."""

# ruff: noqa: F811
import random
from collections import Counter
from unittest import mock

import pyarrow as pa
import pytest

from flowgraph.connectors.databases.editor import Editor
from flowgraph.core.errors import CheckpointError
from flowgraph.sink_conformance import Destination, SinkConformance
from tests.connectors.support import Job
from tests.servers.test_databases import postgres, sqlite, table  # noqa: F401

COUNTS = pa.schema({"k": pa.string(), "n": pa.int64()})


def halfway():
    apply = Editor.apply

    def fail(editor, batches):
        apply(editor, batches)
        raise RuntimeError

    return mock.patch.object(Editor, "apply", fail)


class TestTables(SinkConformance):
    @pytest.fixture
    def destination(self, table):
        return Destination(
            f"{table.url}?table={table.name}", lambda: [n for (n,) in table.rows], halfway
        )


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_changing_view_is_right_after_crashes_and_changes_of_delivery(table, key):
    job = Job(table.url, COUNTS, grows=False, table=table.name, key=key)
    chance, saved = random.Random(0), Counter()
    for _ in range(25):
        counts, delivery = saved.copy(), chance.choice(["exactly_once", "at_least_once"])
        async with job.run(crashes=True, delivery=delivery):
            assert dict(table.rows) == counts
            for _ in range(chance.randrange(8)):
                old = counts.pop(k := chance.choice(["a", "b", "c", None]), 0)
                changes = [(old, -1)] * bool(old) + [(old + 1, 1)] * (old < 2)
                ns, weights = zip(*changes, strict=True)
                await job.step(pa.array([k] * len(ns), pa.string()), ns, weights=weights)
                counts += {k: (old + 1) % 3}
                if chance.random() < 0.3:
                    await job.checkpoint(commits=(commits := chance.random() < 0.7))
                    saved = counts.copy()
                    if not commits:
                        break
        assert len(table.rows) == len(dict(table.rows))
        assert delivery == "exactly_once" or dict(table.rows) == counts
    await job.send(delivery="at_least_once")
    assert table.run(f"SELECT * FROM _flowgraph_undo WHERE run = '{job.name}'") == []


async def test_another_job_s_rows_are_replaced_though_the_first_run_dies_early(table):
    await Job(table.url, table=table.name).send([1])
    async with Job(table.url, table=table.name).run(crashes=True) as job:
        await job.step([2])
        await job.checkpoint(commits=False)
    assert table.rows == [(1,)]
    await job.send([3])
    assert table.rows == [(2,), (3,)]


async def test_a_change_log_carries_on(table):
    job = Job(table.url, grows=False, table=table.name, mode="changes")
    for weight in (1, -1):
        async with job.run():
            await job.step([5], weights=[weight])
    assert table.rows == [(5, -1), (5, 1)]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("DROP TABLE {t}", "dropped"),
        ("DELETE FROM {t} WHERE n = 1", "lost rows"),
        ("DELETE FROM _flowgraph_runs", "lost rows"),
    ],
)
async def test_a_table_that_was_changed_is_refused(table, damage, complaint):
    await (job := Job(table.url, grows=False, table=table.name)).send([1, 2])
    await job.send([3])
    table.run(damage)
    with pytest.raises(CheckpointError, match=f"{complaint}.*new checkpoint folder"):
        await job.send([4])


async def test_a_finished_job_never_touches_the_database(sqlite, tmp_path):
    await (job := Job(sqlite.url, table=sqlite.name)).send([1])
    before = {each: each.stat().st_mtime_ns for each in tmp_path.iterdir()}
    await job.send()
    assert {each: each.stat().st_mtime_ns for each in tmp_path.iterdir()} == before
