"""Sources, inputs, views and sinks, and the ways of sending and reading rows."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest

import flowgraph as fg
from tests.flow.support import Event, event
from tests.support import assert_same, at


@dataclass
class Plain:
    name: str
    n: int


class Model(pydantic.BaseModel):
    name: str
    n: int


ROWS = [{"name": "a", "n": 1}, {"name": "b", "n": 2}]


@pytest.mark.parametrize("schema", [Plain, Model, {"name": str, "n": int}])
@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [Plain(**each) for each in ROWS],
        [Model(**each) for each in ROWS],
        pd.DataFrame(ROWS),
        pa.Table.from_pylist(ROWS),
        pa.RecordBatch.from_pylist(ROWS),
    ],
)
async def test_rows_can_be_sent_in_any_usual_form(schema, rows):
    flow = fg.Flow()
    things, view = flow.input("things", schema), flow.sql("FROM things")
    async with flow:
        assert tuple(await things.send_many(rows)) == (2, 0)
    assert (
        view.to_dicts()
        == view.to_arrow().to_pylist()
        == view.to_pandas().to_dict("records")
        == ROWS
    )
    assert [row.name for row in view.rows()] == ["a", "b"]


async def test_a_bad_row_is_refused_and_the_flow_goes_on():
    flow = fg.Flow()
    things, view = flow.input("things", Plain), flow.sql("FROM things")
    async with flow:
        with pytest.raises(fg.SchemaError, match=r"things: column n .* 'one'"):
            await things.send({"name": "a", "n": "one"})
        receipt = await things.send_many([ROWS[0], *[{"name": "b"}] * 100, ROWS[1]])
        with pytest.raises(fg.SchemaError, match="For one row, use send"):
            await things.send_many(ROWS[0])
    assert (receipt.accepted, receipt.rejected, flow.rejected.count) == (2, 100, 101)
    assert view.to_dicts() == ROWS


async def test_a_row_that_is_changed_after_sending_stays_as_it_was():
    flow, row = fg.Flow(), event(0)
    events, view = flow.input("events", Event), flow.sql("SELECT value FROM events")
    async with flow:
        for row.value in range(3):
            await events.send(row)
    assert_same(view, [(0,), (1,), (2,)])


async def test_a_keyed_input_upserts_and_deletes_without_drift():
    flow = fg.Flow()
    view = flow.sql("""CREATE TABLE t (id INT PRIMARY KEY, x DOUBLE);
                       SELECT count(*), sum(x), var_pop(x) FROM t""")
    table = flow.input("t")
    async with flow:
        for change in ({"id": 1, "x": 0.25}, {"id": 2, "x": 1e300}, {"id": 3, "x": 1e17}):
            await table.upsert(change)
            await flow.sync()
        await table.upsert({"id": 3, "x": 0.75})
        for key in (2, {"id": 2}, 99):
            await table.delete(key)
        with pytest.raises(fg.SchemaError, match="primary key"):
            await table.upsert({"id": None, "x": 1.0})
    assert_same(view, [(2, 1.0, 0.0625)])


async def test_a_source_can_feed_a_declared_table_before_or_after_the_script():
    script = "CREATE TABLE t (name String n Float);\nSELECT sum(n) FROM t"
    before, after = fg.Flow(), fg.Flow()
    before.source("t", ROWS)
    views = [before.sql(script), after.sql(script)]
    after.source("T", ROWS)
    for flow, view in zip((before, after), views, strict=True):
        assert not flow.inputs
        await flow.run()
        assert view.to_arrow().to_pydict() == {"sum(n)": [3.0]}


async def test_a_table_can_name_its_file_and_its_watermark(tmp_path):
    (file := tmp_path / "t.csv").write_text(
        "seen,n\n2024-01-01 00:00:09,1\n2024-01-01 00:00:01,2\n"
    )
    flow = fg.Flow()
    view = flow.sql(f"""
        CREATE TABLE t (seen TIMESTAMP(3), n INT, WATERMARK FOR seen AS seen - INTERVAL '5' SECOND)
        WITH (url = '{file}');
        FROM t""")
    await flow.run()
    assert_same(view, [(at(9), 1)])
    assert flow.rejected.rows()[0].position.endswith("t.csv:3")


@pytest.mark.parametrize(
    ("test", "params"), [("?", ["' OR true --"]), ("$who", {"who": "' OR true --"})]
)
async def test_a_parameter_stays_a_value(test, params):
    flow = fg.Flow()
    flow.source("t", [*ROWS, {"name": "' OR true --", "n": 3}])
    view = flow.sql(f"SELECT n FROM t WHERE name = {test}", params=params)
    await flow.run()
    assert_same(view, [(3,)])


def test_a_script_with_a_mistake_defines_nothing():
    flow = fg.Flow()
    flow.source("t", ROWS)
    with pytest.raises(fg.SqlError) as raised:
        flow.sql("CREATE TABLE u (a INT); CREATE VIEW good AS FROM t;\nSELECT nme FROM t")
    assert (raised.value.line, raised.value.column) == (2, 8)
    assert not flow.views
    assert not flow.inputs


def test_views_are_numbered_on_and_can_be_dropped_or_replaced():
    flow = fg.Flow()
    flow.source("t", ROWS)
    flow.sql("CREATE VIEW named AS FROM t; FROM named")
    reader = flow.sql("FROM named")
    assert list(flow.views) == ["named", "q2", "q3"]
    flow.sql("CREATE OR REPLACE VIEW named AS SELECT n FROM t")
    assert reader.schema.names == ["n"]
    with pytest.raises(fg.PlanError, match="named is read by q2"):
        flow.drop("named")
    for name in ("q2", "Q3", "named"):
        flow.drop(name)
    assert not flow.views


def test_a_long_chain_of_views_and_a_long_union_are_planned():
    flow = fg.Flow()
    flow.source("v0", ROWS)
    flow.sql(";".join(f"CREATE VIEW v{i + 1} AS SELECT n + 1 AS n FROM v{i}" for i in range(1200)))
    view = flow.sql(" UNION ALL ".join(["FROM v1200"] * 150))
    flow.run_sync()
    assert sorted(row.n for row in view.rows()) == [1201] * 150 + [1202] * 150


async def test_a_growing_view_keeps_its_newest_rows():
    flow = fg.Flow(keep="1MB")
    flow.source("t", pa.table({"n": np.arange(1_000_000)}))
    view = flow.sql("FROM t")
    await flow.run()
    assert (view.count, [row.n for row in view.tail(2)]) == (1_000_000, [999_998, 999_999])
    with pytest.raises(fg.FlowStateError, match="keep="):
        view.rows()


async def test_a_changing_view_is_written_as_its_final_table_or_as_changes(tmp_path):
    flow = fg.Flow()
    events, view = flow.input("events", Event), flow.sql("SELECT count(*) AS n FROM events")
    flow.sink(view, tmp_path / "table.jsonl")
    flow.sink("Q1", f"{tmp_path}/log.jsonl?mode=changes")
    async with flow:
        await events.send(event(0))

    def lines(name):
        return [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]

    assert lines("table.jsonl") == [{"n": 1}]
    assert [(row["n"], row["_diff"]) for row in lines("log.jsonl")] == [(0, 1), (0, -1), (1, 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latenes": "1s"}, "Did you mean lateness"),
        ({"lateness": "soon"}, "not a length of time"),
        ({"in_order_per": "kee"}, "Did you mean key"),
        ({"time": "value", "time_unit": "days"}, "Use s, ms, us or ns"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(fg.PlanError, match=message):
        fg.Flow().input("events", Event, **options)


async def test_a_table_of_many_small_batches_flows_in_few_steps():
    table = pa.table({"ts": [at(each) for each in range(50_000)]})
    flow = fg.Flow()
    flow.source("t", pa.Table.from_batches(table.to_batches(10)))
    view = flow.sql("SELECT ts, count(*) FROM stream(t, INTERVAL '100' SECOND)")
    changes = flow.sql("FROM t").subscribe()
    await flow.run()
    assert len([each async for each in changes]) == 2
    assert_same(view, [(at(each), 100) for each in range(0, 50_000, 100)])


def test_what_is_no_view_and_no_script_is_refused(tmp_path):
    flow, other = fg.Flow(), fg.Flow()
    view, foreign = flow.sql("SELECT 1"), other.sql("SELECT 1")
    assert flow[view] is view
    for mistake, message in (
        (lambda: flow.snapshot(["q1"]), "Give one view"),
        (lambda: flow.sink(None, print), "Give one view"),
        (lambda: flow.snapshot(foreign), "another flow"),
        (lambda: flow.sql(tmp_path), "Read a file first"),
    ):
        with pytest.raises(fg.PlanError, match=message):
            mistake()


@pytest.mark.parametrize("outputs", [["in.csv"], ["out.csv", "out.csv"]])
def test_a_sink_overwrites_no_source_and_no_other_sink(tmp_path, outputs):
    (path := tmp_path / "in.csv").write_text("n\n1\n")
    flow = fg.Flow()
    flow.source("rows", path)
    for name in outputs:
        flow.sink(flow.sql("SELECT n FROM rows"), tmp_path / name)
    with pytest.raises(fg.PlanError, match="would overwrite"):
        flow.run_sync()
    assert path.read_text() == "n\n1\n"
