import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowgraph as fg
from flowgraph.connectors import open_source
from flowgraph.core.connector import Demand, Terms
from tests.optimizer.support import TABLES, flow_of, run_on_and_off
from tests.support import assert_same

TABLE = TABLES["t"].append_column("id", pa.array(np.arange(400), pa.int32()))


@pytest.fixture
def path(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "t.parquet", row_group_size=100)
    return path


@pytest.fixture
def reads(monkeypatch):
    """Each row group that is read, with its columns."""
    found, iter_batches = [], pq.ParquetFile.iter_batches

    def note(file, size, groups, columns, **options):
        found.append((*groups, " ".join(columns or ["all"])))
        return iter_batches(file, size, groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", note)
    return found


@pytest.mark.parametrize(
    ("queries", "columns"),
    [
        (["SELECT sum(x) FROM t", "SELECT lower(s) FROM t"], ["ts x s"] * 4),
        (["SELECT s FROM t WHERE id = 250"], ["ts id", "ts id", "ts s id", "ts id"]),
        (["SELECT s FROM t WHERE id >= 299"], ["ts id", "ts id", "ts s id", "ts s id"]),
        (["SELECT s FROM t WHERE ts < '2024-01-01 00:01:40'"], ["ts s", "ts", "ts", "ts"]),
        (["SELECT x FROM t WHERE id < 5", "SELECT max(n) FROM t"], ["ts n x id", *["ts n id"] * 3]),
        (["SELECT x, city FROM stream(t) JOIN d USING (k)"], ["ts k x"] * 4),
    ],
)
async def test_only_the_columns_that_a_row_group_needs_are_read(path, reads, queries, columns):
    tables = {"t": path, "d": TABLES["d"]}
    (flow := flow_of(queries, tables)).explain()
    reads.clear()  # Planning a join takes a sample.
    await flow.run()
    assert reads == list(enumerate(columns))
    flow = await run_on_and_off(queries, tables)
    assert flow.stats().sources["t"].accepted == 400


async def test_rows_are_rejected_and_shown_whole_whatever_the_queries_read(tmp_path):
    class Row(msgspec.Struct):
        ts: int
        k: int
        n: int
        s: str

    rows = {"ts": [1_700_000_000, None, 1_700_000_002, 1_699_999_990], "k": [1, 2, None, 4]}
    pq.write_table(pa.table(rows | {"n": [1] * 4, "s": [*"abcd"]}), path := tmp_path / "t.parquet")
    flows = fg.Flow(), fg.Flow(optimize=False)
    for flow in flows:
        flow.source("t", path, Row, lateness="1s")
        flow.sql("SELECT n FROM t")
        await flow.run()
    assert flows[0].rejected.rows() == flows[1].rejected.rows()
    assert flows[0].rejected.count == 3


async def test_a_row_that_fails_is_shown_whole(path):
    flow = await run_on_and_off(["SELECT s::INTEGER FROM t WHERE id = 3"], {"t": path})
    assert '"x":' in flow.errors.rows()[0].content


async def test_a_column_that_was_not_expected_is_read_after_all_unless_the_file_has_changed(path):
    source = open_source(str(path), None, {})
    await source.open(Terms(demands=[Demand({1}, set())]))
    first, second, *_ = [chunk.batch async for chunk in source.read(None)]
    assert_same(pa.table(second.to_arrow(source.schema)), TABLE.slice(100, 100))
    pq.write_table(TABLE.slice(1), path)
    with pytest.raises(fg.ConnectorError, match="changed while it was being read"):
        first.column(3)
