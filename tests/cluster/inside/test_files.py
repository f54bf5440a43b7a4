"""Files that the workers read give what they give locally, down to each rejected row."""

import json
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import flowgraph as fg
from tests.cluster.inside.support import kill_worker, losing, on_ray, saved, small_spans
from tests.support import assert_same

pytestmark = pytest.mark.usefixtures("ray_cluster")
SCRIPT = """
    CREATE VIEW sums AS
    SELECT window_start, k, count(*), sum(v) FROM TUMBLE(t, ts, INTERVAL '1' MINUTE) GROUP BY ALL;
    CREATE VIEW rare AS SELECT k, s::INTEGER AS number FROM t WHERE v = 3 AND k < 3
"""
SCHEMA = {"ts": int, "k": int, "v": int, "s": str}


def make_table(size):
    draw = np.random.default_rng(0)
    times = 1_700_000_000_000 + np.arange(size) * 100 - draw.exponential(300, size).astype(int)
    others = draw.integers(0, 9, size), draw.integers(0, 40, size), draw.choice([*"12x"], size)
    return pa.table([times, *others], [*SCHEMA])


def make_rows(size):
    return make_table(size).to_pylist()


def write(path, rows):
    if path.suffix == ".parquet":
        return saved(pa.Table.from_pylist(rows), path, 300)
    is_csv = path.suffix == ".csv"
    lines = [",".join(map(str, row.values())) if is_csv else json.dumps(row) for row in rows]
    lines[len(lines) // 2] = "1,not,a,row,at,all"
    path.write_text("\n".join([",".join(SCHEMA)] * is_csv + lines))
    return str(path)


async def compare(location, **options):
    flows = fg.Flow(), on_ray()
    for flow in flows:
        flow.source("t", location, SCHEMA, **options)
        flow.sql(SCRIPT)
        await flow.run()
    local, remote = flows
    for name in local.views:
        assert_same(remote[name], local[name])
    assert_same(remote.errors, local.errors)
    assert_same(remote.rejected, local.rejected)
    assert remote.stats().sources == local.stats().sources
    assert local.errors.rows()
    assert remote.stats().cluster.exchanged_bytes
    return remote


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("options", [{}, {"lateness": "1s"}, {"in_order_per": "k"}], ids=str)
async def test_many_files_give_the_same_rows_rejections_and_errors(
    tmp_path, monkeypatch, suffix, options
):
    rows = make_rows(4000)
    for number in range(5):
        write(tmp_path / f"{number}.{suffix}", rows[800 * number :][:800])
    monkeypatch.chdir(tmp_path)
    with small_spans(500), patch("flowgraph.cluster.pump.SPAN_BYTES", 1):
        flow = await compare(f"*.{suffix}", **options)
    assert bool(flow.rejected.rows()) == bool(options or suffix != "parquet")
    assert flow.stats().cluster.driver_bytes < flow.stats().cluster.exchanged_bytes


def lose_reader(crew):
    kill_worker(crew, 0)


async def test_a_long_file_is_read_on_after_its_reader_is_lost(tmp_path):
    pyarrow.csv.write_csv(make_table(700_000), path := str(tmp_path / "long.csv"))
    with (
        patch("flowgraph.cluster.pump.LONG_BYTES", 1000),
        losing(1, method="read", lose=lose_reader),
    ):
        flow = await compare(path, lateness="3s")
    assert flow.stats().cluster.driver_bytes < 700_000  # No row went by way of the driver.


async def test_a_file_that_a_worker_cannot_read_is_named(tmp_path):
    flow = on_ray()
    flow.source("t", write(tmp_path / "t.parquet", make_rows(10)))
    flow.sql(SCRIPT)
    (tmp_path / "t.parquet").unlink()
    with pytest.raises(fg.FlowgraphError, match=r"t\.parquet cannot be read"):
        await flow.run()
