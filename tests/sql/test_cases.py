"""Runs the files in cases/. A case is a name, a script, and then perhaps one of

-- batch:    the query that DuckDB is asked, where that is not the script itself
-- refused:  part of the error that the script must get
"""

import random
import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pytest

import flowgraph as fg
from tests.support import TIMESTAMP, assert_same, at, duck, run

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "ts": TIMESTAMP,
        "k": pa.int64(),
        "v": pa.int64(),
        "x": pa.float64(),
        "s": pa.string(),
        "ok": pa.bool_(),
    }
)
SECONDS = 24


@dataclass
class Case:
    name: str
    script: str
    batch: str | None
    refused: str | None

    @property
    def expected(self):
        return self.batch or self.script

    @property
    def is_ordered(self):
        return self.name.endswith(", in order")


def read_cases():
    for file in sorted(Path(__file__).with_name("cases").glob("*.sql")):
        for text in file.read_text().split("-- case: ")[1:]:
            name, _, body = text.partition("\n")
            script, *rest = re.split(r"^-- (batch|refused):", body, flags=re.MULTILINE)
            more = dict(zip(rest[::2], map(str.strip, rest[1::2]), strict=True))
            yield Case(
                f"{file.stem}: {name}", script.strip(), more.get("batch"), more.get("refused")
            )


def cases(wanted):
    chosen = [case for case in read_cases() if wanted(case)]
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])


def make_row(draw, number):
    return {
        "id": number,
        "ts": at(draw.randrange(SECONDS)),
        "k": draw.choice([None, 1, 2, 2, 3, 4]),
        "v": draw.choice([None, *range(-3, 9)]),
        "x": draw.choice([None, 0.5, -1.25, 3.0, 7.75, 100.0]),
        "s": draw.choice([None, "", "a", "b", "ab", "Città"]),
        "ok": draw.choice([None, True, True, False]),
    }


def make_rows(seed=0):
    draw = random.Random(seed)
    sizes = {"t": 48, "u": 20, "w": 6}
    return {
        name: [make_row(draw, number) for number in range(size)] for name, size in sizes.items()
    }


def as_tables(rows):
    return {name: pa.Table.from_pylist(list(each), SCHEMA) for name, each in rows.items()}


def last_view(flow):
    assert flow.rejected.rows() == []
    assert flow.errors.rows() == []
    return list(flow.views.values())[-1]


@cases(lambda case: not case.refused)
async def test_unsorted_files_give_the_batch_answer(case):
    tables = as_tables(make_rows())
    expected = duck(case.expected, tables)
    assert expected.num_rows or "nothing" in case.name
    for batch_size in (1, 7, 1000):
        flow = await run(case.script, tables, batch_size=batch_size)
        assert_same(last_view(flow), expected, case.is_ordered)


@cases(lambda case: not case.refused)
async def test_rows_within_their_lateness_give_the_batch_answer(case):
    rows, draw = make_rows(1), random.Random(1)
    for each in rows.values():
        each.sort(key=lambda row: row["ts"].timestamp() + draw.uniform(0, 3))
    tables = as_tables(rows)
    for batch_size in (1, 5):
        flow = await run(case.script, tables, batch_size=batch_size, lateness="3s")
        assert_same(last_view(flow), duck(case.expected, tables), case.is_ordered)


@cases(lambda case: not case.refused and not re.search(r"stream\(|DESCRIPTOR", case.script))
@pytest.mark.parametrize("retracting", [False, True], ids=["growing", "retracting"])
async def test_each_step_gives_the_batch_answer(case, retracting):
    flow, draw = fg.Flow(), random.Random(2)
    options = {"primary_key": "id"} if retracting else {}
    inputs = {name: flow.input(name, SCHEMA, **options) for name in "tuw"}
    flow.sql(case.script)
    held = {name: {} for name in inputs}
    async with flow:
        for step in range(8):
            assert_same(last_view(flow), duck(case.expected, tables_of(held)), case.is_ordered)
            for place in range(draw.choice([1, 4, 20])):
                name = draw.choice("tttuuw")
                row = make_row(draw, draw.randrange(14) if retracting else 100 * step + place)
                if retracting and draw.random() < 0.25:
                    held[name].pop(row["id"], None)
                    await inputs[name].delete(row["id"])
                else:
                    held[name][row["id"]] = row
                    await inputs[name].send(row)
            await flow.sync()
    assert_same(last_view(flow), duck(case.expected, tables_of(held)), case.is_ordered)


def tables_of(held):
    return as_tables({name: rows.values() for name, rows in held.items()})


async def test_other_queries_change_no_answer():
    tables, flow = as_tables(make_rows()), fg.Flow()
    for name, table in tables.items():
        flow.source(name, table, batch_size=9)
    chosen = [case for case in read_cases() if not case.refused and "CREATE" not in case.script]
    views = [flow.sql(case.script) for case in chosen]
    await flow.run()
    for case, view in zip(chosen, views, strict=True):
        assert_same(view, duck(case.expected, tables), case.is_ordered)


@cases(lambda case: case.refused)
def test_a_mistake_is_refused_with_its_place(case):
    flow = fg.Flow()
    for name, table in as_tables(make_rows()).items():
        flow.source(name, table)
    with pytest.raises(fg.SqlError, match=re.escape(case.refused)):
        flow.sql(case.script)
    assert not flow.views
