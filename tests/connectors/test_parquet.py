import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowgraph.core.batch import BATCH_ROWS
from flowgraph.core.errors import PlanError
from flowgraph.core.time import BEGINNING, SECOND
from flowgraph.core.types import TIMESTAMP
from tests.connectors.support import read


def assert_floors_hold(found):
    times, seen = found.table["ts"].cast(pa.int64()).to_numpy(), 0
    for chunk in found.chunks:
        seen += chunk.batch.size
        assert (times[seen:] >= chunk.floor).all()


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("timezone", [None, "Pacific/Auckland"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
async def test_no_later_row_is_below_a_floor(tmp_path, unit, timezone, batch_size):
    seconds = np.arange(400) * 3600 + np.random.default_rng(0).integers(0, 300_000, 400)
    table = pa.table({"ts": seconds.astype("M8[s]").astype(f"M8[{unit}]")})
    pq.write_table(table[:200], tmp_path / "a.parquet", row_group_size=30)
    pq.write_table(table[200:], tmp_path / "b.parquet", row_group_size=30)
    found = await read(tmp_path, time="ts", timezone=timezone, batch_size=batch_size)
    assert_floors_hold(found)
    assert max(chunk.floor for chunk in found.chunks) > seconds[200] * SECOND


@pytest.mark.parametrize("in_memory", [False, True])
async def test_the_floor_of_sorted_rows_is_the_next_time(tmp_path, in_memory):
    table = pa.table({"ts": pa.array(range(3 * BATCH_ROWS), TIMESTAMP)})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=BATCH_ROWS)
    found = await read(table if in_memory else path, time="ts")
    assert [chunk.floor for chunk in found.chunks][:2] == [BATCH_ROWS, 2 * BATCH_ROWS]


async def test_a_later_file_with_no_statistics_leaves_no_floor(tmp_path):
    table = pa.table({"ts": pa.array(range(30), TIMESTAMP)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    pq.write_table(table, tmp_path / "b.parquet", write_statistics=False)
    assert {chunk.floor for chunk in (await read(tmp_path, time="ts")).chunks} == {BEGINNING}


async def test_types_and_columns_that_differ_between_files_are_merged(tmp_path):
    pq.write_table(pa.table({"n": pa.array([1], pa.int8()), "x": [7]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"X": ["b"], "N": [2.5], "new": [True]}), tmp_path / "b.parquet")
    assert (await read(tmp_path)).table.to_pylist() == [
        {"n": 1.0, "x": "7", "new": None},
        {"n": 2.5, "x": "b", "new": True},
    ]


async def test_a_value_that_does_not_fit_is_rejected_with_its_row(tmp_path):
    pq.write_table(pa.table({"n": [1.0, 2.5, None, 4.0]}), path := tmp_path / "a.parquet")
    found = await read(path, {"n": int})
    assert found.rows == [(1,), (4,)]
    assert found.located[1] == (f"{path}:row 4", {"n": 4.0})
    assert [(each.position, each.content) for each in found.rejected] == [
        (f"{path}:row 2", {"n": 2.5}),
        (f"{path}:row 3", {"n": None}),
    ]


async def test_a_file_that_was_cut_short_is_refused_by_name(tmp_path):
    pq.write_table(pa.table({"n": [1]}), path := tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(PlanError, match=r"a\.parquet is not a whole Parquet file"):
        await read(path)


async def test_the_taxi_months_read_as_one_source(real_data):
    found = await read(str(real_data / "nyc_taxi/green_*.parquet"))
    months = [pq.read_table(each) for each in sorted(real_data.glob("nyc_taxi/green_*.parquet"))]
    assert not found.rejected
    for name in ("PULocationID", "passenger_count", "total_amount", "store_and_fwd_flag"):
        assert found.table[name].to_pylist() == [v for m in months for v in m[name].to_pylist()]
