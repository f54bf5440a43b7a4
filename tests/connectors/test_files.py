import asyncio
import gzip
import os
import subprocess
import sys
import threading
from contextlib import aclosing
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowgraph.connectors import open_sink, open_source
from flowgraph.core import types
from flowgraph.core.batch import Batch
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.threads import own_threads
from tests.connectors.support import SCALARS, by_duckdb, read, tables, write

FORMATS = ["csv", "jsonl", "parquet"]
NESTED = SCALARS | {
    "bytes": (types.BYTES, st.binary()),
    "money": (pa.decimal128(20, 2), st.integers(-(10**19), 10**19).map(lambda n: Decimal(n) / 100)),
    "list": (pa.list_(types.TIMESTAMP), st.lists(SCALARS["when"][1], max_size=3)),
    "struct": (pa.struct({"x": types.INTEGER}), st.fixed_dictionaries({"x": st.integers(0, 9)})),
}


def sample(rows):
    random = np.random.default_rng(0)
    return pa.table(
        {
            "ts": pa.array(1_700_000_000_000_000 + np.arange(rows) * 1500, types.TIMESTAMP),
            "id": random.integers(-1000, 1000, rows),
            "speed": pa.array(random.normal(size=rows), mask=random.random(rows) < 0.1),
            "moving": random.random(rows) < 0.5,
            "town": random.choice(["Forlì", 'The "Hague"', "Rome, RM"], rows),
        }
    )


@pytest.mark.parametrize("format_", FORMATS)
@settings(max_examples=60)
@given(data=st.data())
def test_what_is_written_is_read_back(tmp_path_factory, format_, data):
    table = data.draw(tables(SCALARS if format_ == "csv" else NESTED))
    path = tmp_path_factory.getbasetemp() / f"round-trip.{format_}"
    found = asyncio.run(read(asyncio.run(write(path, table)), table.schema))
    assert not found.rejected
    assert found.table.to_pylist() == table.to_pylist()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.jsonl.zst", "a.parquet"])
async def test_duckdb_and_we_learn_the_same_table_from_what_is_written(tmp_path, name):
    path = await write(tmp_path / name, table := sample(70_000))
    found = await read(path)
    assert found.table.equals(table)
    assert by_duckdb(path).cast(table.schema).equals(table)
    progress = [chunk.progress for chunk in found.chunks]
    assert progress == sorted(progress)
    assert progress[-1] == 1


@pytest.mark.parametrize(
    "name",
    [
        "athens/trucks.csv",
        "athens/trucks_epsg2100.csv",
        "nyc_taxi/yellow_tripdata_2015-01.csv",
        "nyc_taxi/zone_lookup.csv",
        "nyc_taxi/green_tripdata_2023-03.parquet",
    ],
)
async def test_real_files_read_as_in_duckdb(real_data, name):
    found = await read(real_data / name)
    assert not found.rejected
    assert found.table.equals(by_duckdb(real_data / name).cast(found.source.schema))


@pytest.mark.parametrize("format_", FORMATS)
async def test_an_empty_file_has_no_rows_but_needs_a_schema(file, format_):
    path = file(f"a.{format_}", "")
    assert (await read(path, {"n": int})).rows == []
    with pytest.raises(PlanError, match=f"a.{format_}"):
        await read(path)


@pytest.mark.parametrize(("format_", "row"), [("csv", "1,%s"), ("jsonl", '{"n":1,"text":"%s"}')])
@pytest.mark.parametrize(("megabytes", "kept"), [(15, True), (17, False)])
async def test_a_line_over_16_mb_is_rejected_alone(file, format_, row, megabytes, kept):
    lines = ["n,text" if format_ == "csv" else "", row % "a", row % ("x" * (megabytes << 20))]
    found = await read(file(f"a.{format_}", "\n".join([*lines, row % "b"])))
    assert [len(text) for _, text in found.rows] == ([1, megabytes << 20, 1] if kept else [1, 1])
    assert found.rejected_lines == ([] if kept else [3])


_PEAK = """
import asyncio, resource, sys
from flowgraph.connectors import open_sink, open_source

async def copy(path):
    source, sink = open_source(path), open_sink(path.replace(".", "-copy."))
    await sink.open(source.schema)
    async for chunk in source.read(None):
        await sink.write(chunk.batch)
    await sink.close(complete=True)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)

for path in sys.argv[1:]:
    asyncio.run(copy(path))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
@pytest.mark.parametrize("format_", FORMATS)
async def test_memory_does_not_grow_with_the_file(tmp_path, format_):
    texts = [f"row {n} " + "x" * 1000 for n in range(10_000)]
    ten_megabytes = pa.table({"n": range(10_000), "text": texts})
    for name, copies in (("small", 6), ("large", 24)):
        await write(tmp_path / f"{name}.{format_}", pa.concat_tables([ten_megabytes] * copies))
    command = [sys.executable, "-c", _PEAK, f"small.{format_}", f"large.{format_}"]
    small, large = map(int, subprocess.check_output(command, cwd=tmp_path).split())
    for path in tmp_path.iterdir():
        path.unlink()
    assert large - small < 80  # MB. The large file holds 180 more.


async def test_a_folder_is_its_data_files_in_order(file, tmp_path):
    file("b/2.csv", "N;extra\n2,5;x\n")
    file("a.csv.gz", gzip.compress(b"n,text\n1,a\n"))
    for name in ("_SUCCESS", ".hidden.csv", "notes.txt"):
        file(name, "junk")
    assert (await read(tmp_path)).rows == [(1.0, "a", None), (2.5, None, "x")]


async def test_a_mistyped_name_gets_a_suggestion(file):
    with pytest.raises(PlanError, match=r"no such file. Did you mean trips\.csv"):
        await read(file("trips.csv", "a\n1\n").with_name("trip.csv"))


async def test_a_compressed_file_that_was_cut_short_is_an_error(file):
    path = file("a.jsonl.gz", gzip.compress(b'{"n": 1}\n' * 500_000)[:-20])
    with pytest.raises(ConnectorError, match=r"a\.jsonl\.gz cannot be read"):
        await read(path, {"n": int})


@pytest.mark.parametrize(
    ("first", "more"), [(b"n,m\n1,1\n", b"2,2\n"), (b'{"n":1}\n', b'{"n":2}\n')]
)
async def test_rows_on_standard_input_pass_as_they_come(monkeypatch, first, more):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", 0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        pipe.write(first)
        chunks = open_source("-").read(None)
        assert (await anext(chunks)).batch.row(0)[0] == 1
        pipe.write(more)
        assert (await anext(chunks)).batch.row(0)[0] == 2
        pipe.close()
        assert [chunk async for chunk in chunks] == []


@pytest.mark.parametrize("format_", FORMATS)
async def test_a_reader_that_stops_early_leaves_nothing_behind(tmp_path, format_):
    before = set(threading.enumerate()), asyncio.all_tasks()
    async with own_threads():
        path = await write(tmp_path / f"a.{format_}", sample(140_000))
        async with aclosing(open_source(path).read(None)) as chunks:
            await anext(chunks)
    assert (set(threading.enumerate()), asyncio.all_tasks()) == before


@pytest.mark.parametrize("format_", FORMATS)
async def test_a_cancelled_sink_leaves_a_whole_file(tmp_path, format_):
    table, sink = sample(40_000), open_sink(path := tmp_path / "new" / f"a.{format_}")
    await sink.open(table.schema)
    writing = asyncio.create_task(sink.write(Batch.from_arrow(table.to_batches()[0])))
    await asyncio.sleep(0)
    writing.cancel()
    await sink.close(complete=False)
    assert (await read(path)).table.equals(table)


async def test_a_change_log_has_a_diff_column(tmp_path):
    sink = open_sink(path := tmp_path / "a.jsonl", {"mode": "changes"})
    await sink.open(pa.schema({"n": types.INTEGER}))
    await sink.write(Batch.of([pa.array([5, 6])], np.array([-1, 1])))
    await sink.flush()
    assert sink.takes_changes
    assert path.read_text() == '{"n":5,"_diff":-1}\n{"n":6,"_diff":1}\n'
    await sink.close(complete=True)


async def test_a_place_that_cannot_be_written_is_named(file):
    with pytest.raises(ConnectorError, match=r"a\.csv cannot be written"):
        await write(file("plain", "") / "a.csv", sample(1))


@pytest.mark.parametrize("format_", ["csv", "jsonl"])
async def test_a_value_that_text_cannot_hold_is_an_error_that_names_the_file(tmp_path, format_):
    table = pa.table({"ts": pa.array([[2**61]], pa.list_(types.TIMESTAMP))})
    with pytest.raises(ConnectorError, match=f"a.{format_} cannot be written"):
        await write(tmp_path / f"a.{format_}", table)


@pytest.mark.parametrize(
    ("name", "head", "row", "last", "value"),
    [
        ("a.csv", "v\n", "7\n", "A7\n", "A7"),
        ("a.csv", "v\n", "7\n", "7.5\n", 7.5),
        ("a.jsonl", "", '{"v":7}\n', '{"v":7.5}\n', 7.5),
    ],
)
async def test_a_type_that_changes_on_row_two_million_loses_nothing(
    file, name, head, row, last, value
):
    found = await read(file(name, head + row * 1_999_999 + last + row))
    column = found.table["v"]
    assert (len(column), found.rejected) == (2_000_001, [])
    assert [each.as_py() for each in column[-3:]] == [type(value)(7), value, type(value)(7)]
