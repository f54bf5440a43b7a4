"""Several workers read from a file what one does, in the same order."""

import json
import random
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowgraph as fg
from flowgraph.connectors.formats import csv, json_columns, jsonl, parquet
from tests.support import TIMESTAMP


@dataclass
class Row:
    ts: datetime
    n: int
    x: float | None = None
    s: str | None = "none"


async def read(path, workers, schema=None, **options):
    flow = fg.Flow(workers=workers)
    flow.source("t", str(path), schema, **options)
    view = flow.sql("SELECT * FROM t")
    await flow.run()
    return list(map(repr, view.rows())), flow.rejected.to_dicts()


async def assert_alike(path, *arguments, **options):
    rows, rejected = await read(path, 1, *arguments, **options)
    assert rows
    assert rejected
    assert await read(path, 3, *arguments, **options) == (rows, rejected)


def time_of(line):
    return f"2024-01-01T00:{line // 60:02}:{line % 60:02}"


async def test_csv_with_values_that_span_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(csv, "BLOCK", 256)
    draw = random.Random(0)
    texts = ["a", '"b,c"', '"d\n\n,1,2,e"', '"' + "long\n" * 99 + '"', 'f"g', "h,i", '"j""k"']
    lines = [
        f"{time_of(n - draw.randrange(9) + 9)},{n},1.5,{draw.choice(texts)}" for n in range(150)
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(["ts,n,x,s", *lines, '1,2,3,"open']))
    await assert_alike(path, Row, lateness="5s")


ODD_VALUES = {
    "ts": ['"2024-01-01T01:00:00.1234567Z"', '"2024-02-30T00:00:00Z"', '"2024-01-01"', "null", "5"],
    "n": ["1.0", "1e2", '"3"', "9223372036854775808", "null", "true", "-0"],
    "x": ["-0", "-0.0", "NaN", "1e999", "1e-400", "9007199254740993", "null", '"1"', "[1]"],
    "s": ['"\\udc00"', '"\\u0000"', '"\\ud83d\\ude00"', "1", "null", "{}"],
    "S": ['"upper"'],
    "other": ["1"],
}


@pytest.mark.parametrize("schema", [Row, None], ids=["declared", "learned"])
@pytest.mark.parametrize(("zone", "timezone"), [("+02:00", "UTC"), ("", None), ("", "Asia/Tokyo")])
async def test_json_lines_with_odd_values(tmp_path, monkeypatch, schema, zone, timezone):
    monkeypatch.setattr(jsonl, "BLOCK", 512)
    monkeypatch.setattr(json_columns, "_MOST_MISSES", 10**6)
    monkeypatch.setattr(jsonl, "worker_count", lambda: 10**6)  # So that they are given every block.
    taken, decode = [], json_columns.ColumnDecoder.__call__
    monkeypatch.setattr(
        json_columns.ColumnDecoder, "__call__", lambda *a: taken.append(b := decode(*a)) or b
    )
    rows = [{"ts": time_of(n) + zone, "n": n, "x": n / 7, "s": "é"} for n in range(700)]
    texts = [{key: json.dumps(value) for key, value in row.items()} for row in rows]
    odd = [(key, each) for key, values in ODD_VALUES.items() for each in values if schema]
    for text, (key, value) in zip(texts[30::20], odd, strict=False):
        text[key] = value
    del texts[-30]["s"], texts[-50]["n"]
    lines = ["{" + ",".join(f'"{k}":{v}' for k, v in each.items()) + "}" for each in texts]
    lines[-70], lines[-10] = "null", lines[-10][:-1] + ',"n":0}'
    (path := tmp_path / "t.jsonl").write_text("\n".join(lines))
    await assert_alike(path, schema, **{"timezone": timezone} if timezone else {})
    assert any(taken) == bool(zone or not timezone)
    assert not all(taken)


@pytest.mark.parametrize("group_rows", [150, 1100])
async def test_parquet_by_row_groups_and_by_columns(tmp_path, monkeypatch, group_rows):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 200)
    monkeypatch.setattr(parquet, "_FEW_ROWS", 10)
    numbers = np.arange(2000)
    times = 1_700_000_000_000_000 + 10**6 * (numbers + numbers % 9 * -2)
    columns = {"ts": pa.array(times, TIMESTAMP), "list": [[n, None] for n in numbers]}
    table = pa.table(columns | {"struct": [{"a": n, "b": str(n)} for n in numbers], "n": numbers})
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=group_rows)
    await assert_alike(path, lateness="5s")
