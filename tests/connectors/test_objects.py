import asyncio
import dataclasses
from contextlib import aclosing

import duckdb
import msgspec
import pandas as pd
import pyarrow as pa
import pydantic
import pytest

from flowgraph.connectors import open_source
from flowgraph.connectors.objects import MOST_WAITING
from flowgraph.core.errors import PlanError
from tests.connectors.support import read, utc, write


class Struct(msgspec.Struct):
    n: int
    text: str


@dataclasses.dataclass
class Dataclass:
    n: int
    text: str


class Model(pydantic.BaseModel):
    n: int
    text: str


DICTS = [{"n": n, "text": f"t{n}"} for n in range(20_000)]
ORIGINS = {
    "dicts": lambda: DICTS,
    "generator": lambda: (row for row in DICTS),
    "structs": lambda: [Struct(**row) for row in DICTS],
    "dataclasses": lambda: (Dataclass(**row) for row in DICTS),
    "models": lambda: tuple(Model(**row) for row in DICTS),
    "columns": lambda: pa.Table.from_pylist(DICTS).to_pydict(),
    "table": lambda: pa.Table.from_pylist(DICTS),
    "stream": lambda: pa.Table.from_pylist(DICTS).to_reader(999),
    "pandas": lambda: pd.DataFrame(DICTS),
    "duckdb": lambda: duckdb.sql("SELECT range AS n, 't' || range AS text FROM range(20000)"),
}


@pytest.mark.parametrize("schema", [None, Struct])
@pytest.mark.parametrize("kind", ORIGINS)
async def test_every_kind_of_object_gives_the_same_rows(kind, schema):
    found = await read(ORIGINS[kind](), schema)
    assert found.table.to_pylist() == DICTS
    assert found.chunks[-1].locate(found.chunks[-1].batch.size - 1)[0] == "row 20000"


async def later(rows):
    for row in rows:
        yield row


@pytest.mark.parametrize("wrap", [list, iter, later])
async def test_a_bad_row_is_rejected_with_its_place_and_content(wrap):
    bad = [{"n": "x", "text": "a"}, None, {"n": 1}]
    found = await read(wrap([*DICTS, *bad, DICTS[0]]), Struct)
    assert found.table.to_pylist() == [*DICTS, DICTS[0]]
    assert [(each.position, each.content) for each in found.rejected] == [
        (f"row {20_001 + place}", row) for place, row in enumerate(bad)
    ]


@pytest.mark.parametrize("schema", [None, {"n": int}])
async def test_a_generator_may_fill_one_dict_again_and_again(schema):
    def rows():
        row = {}
        for row["n"] in range(3):
            yield row

    assert (await read(rows(), schema)).rows == [(0,), (1,), (2,)]


async def test_a_key_that_comes_after_the_sample_is_not_dropped_silently():
    found = await read(iter([*DICTS, {"n": 1, "text": "a", "new": 5}]))
    assert found.table.num_rows == len(DICTS)
    assert "'new'" in found.rejected[0].reason


async def test_a_list_that_mixes_types_in_a_column_loses_nothing():
    found = await read([{"code": 1}, {"code": 2}, {"code": "A7"}])
    assert found.rows == [("1",), ("2",), ("A7",)]


async def test_times_written_as_text_in_dicts_are_times():
    found = await read([{"ts": "2024-01-02T03:04:05Z"}, {"ts": "2024-01-02 03:05"}])
    assert found.rows == [(utc(2024, 1, 2, 3, 4, 5),), (utc(2024, 1, 2, 3, 5),)]


async def test_a_table_in_the_right_types_is_not_copied():
    table = pa.Table.from_pylist(DICTS)
    [chunk] = (await read(table)).chunks
    assert chunk.batch.column(0).buffers()[1].address == table["n"].chunk(0).buffers()[1].address


async def test_a_dataframe_keeps_its_named_index_categories_and_gaps():
    frame = pd.DataFrame(
        {"kind": pd.Categorical(["a", None]), "n": pd.array([1, None], "Int32")},
        pd.DatetimeIndex(["2024-07-01 12:00", "2024-07-01 13:00"], name="ts"),
    )
    found = await read(frame, timezone="Europe/Rome")
    assert found.rows == [("a", 1, utc(2024, 7, 1, 10)), (None, None, utc(2024, 7, 1, 11))]


async def test_an_async_iterable_is_read_only_so_far_ahead_and_is_closed():
    made, closed = 0, False

    async def endless():
        nonlocal made, closed
        try:
            while True:
                made += 1
                yield {"n": made}
        finally:
            closed = True

    async with aclosing(open_source(endless(), {"n": int}).read(None)) as chunks:
        first = await anext(chunks)
        for _ in range(1000):
            await asyncio.sleep(0)
        assert made == first.batch.size + MOST_WAITING
    assert closed


async def test_an_iterables_error_is_raised_as_itself():
    async def failing():
        yield {"n": 1}
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await read(failing(), {"n": int})


@pytest.mark.parametrize(
    ("origin", "message"),
    [
        (later, "Call the function"),
        ([], "Give a schema"),
        ([1], "do not declare"),
        (7, "not a source"),
    ],
)
def test_what_is_no_source_is_refused(origin, message):
    with pytest.raises(PlanError, match=message):
        open_source(origin)


async def test_a_function_gets_each_row_in_order():
    seen = []

    async def keep(row):
        seen.append({"n": row.n, "text": row.text})

    await write(keep, pa.Table.from_pylist(DICTS))
    assert seen == DICTS
