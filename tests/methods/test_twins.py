"""A chain of methods has the plan and the rows of the SQL that says the same."""

import json
import random
from datetime import timedelta
from functools import reduce
from operator import or_

import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph import col
from tests.support import assert_same, at, duck

rng = random.Random(3)
TABLES = {
    "a": pa.Table.from_pylist(
        [
            {
                "ts": at(second),
                "id": rng.randrange(4),
                "speed": rng.choice([None, *range(60, 120)]),
                "name": rng.choice(["x", "y", "it's"]),
                "tags": [rng.randrange(5) for _ in range(rng.randrange(3))],
            }
            for second in rng.sample(range(200), 80)
        ]
    ),
    "b": pa.Table.from_pylist([{"ts": at(7 * n), "id": n % 3, "cap": 70 + n} for n in range(20)]),
    "c": pa.table({"id": [0, 1, 7], "town": ["Rome", "Pisa", "Bari"]}),
}
TEN = "stream(a, INTERVAL 10 SECOND)"
TWINS = {
    "SELECT id, speed * 2 AS twice FROM a WHERE speed > 90 AND name = 'it''s'": lambda a, b, c: (
        a.filter(col("speed") > 90).filter(col("name") == "it's").select("id", twice="speed * 2")
    ),
    "SELECT speed + 1, upper(name) FROM a WHERE id IN (1, 2) OR speed IS NULL": lambda a, b, c: (
        a.filter(col("id").is_in([1, 2]) | col("speed").is_null()).select(
            col("speed") + 1, fg.call("upper", col("name"))
        )
    ),
    "SELECT * REPLACE (speed / 3.6 AS speed), -id AS minus FROM a": lambda a, b, c: a.with_columns(
        speed=col("speed") / 3.6, minus=-col("id")
    ),
    "SELECT ts, id AS truck, speed FROM a": lambda a, b, c: a.drop("name", "tags").rename(
        id="truck"
    ),
    "SELECT id, count(*) AS n FROM a GROUP BY id HAVING max(speed) > 115": lambda a, b, c: (
        a.group_by("id").aggregate(n=fg.count()).having(col("speed").max() > 115)
    ),
    "SELECT id % 2 AS odd, count(*) AS n FROM a GROUP BY 1 HAVING n > 40": lambda a, b, c: (
        a.group_by(odd=col("id") % 2).aggregate(n="count(*)").filter("n > 40")
    ),
    "SELECT count(DISTINCT id) AS n, sum(speed) FILTER (id = 1) AS s FROM a": lambda a, b, c: (
        a.aggregate(n=col("id").count(distinct=True), s=col("speed").sum().where("id = 1"))
    ),
    "SELECT DISTINCT id, name FROM a": lambda a, b, c: a.select("id", "name").distinct(),
    "SELECT ts, id FROM a ORDER BY ts DESC LIMIT 5 OFFSET 2": lambda a, b, c: (
        a.order_by("ts desc").offset(2).limit(5).select("ts", "id")
    ),
    "SELECT * FROM a QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts DESC) <= 2": (
        lambda a, b, c: a.top_k(2, "ts", per="id")
    ),
    "SELECT ts, lag(speed) OVER (PARTITION BY id ORDER BY ts) AS was FROM a": lambda a, b, c: (
        a.select("ts", was=fg.call("lag", col("speed")).over("id", "ts"))
    ),
    "SELECT ts, town FROM a LEFT JOIN c USING (id)": lambda a, b, c: a.join(
        c, on="id", how="left"
    ).select("ts", "town"),
    "SELECT a.ts, town FROM a JOIN b ON a.speed = b.cap JOIN c ON c.id = b.id": lambda a, b, c: (
        a.join(b, col("a.speed") == col("b.cap")).join("c", "c.id = b.id").select("a.ts", "town")
    ),
    "SELECT * FROM c ANTI JOIN a USING (id)": lambda a, b, c: c.join(a, ["id"], "anti"),
    "SELECT * FROM c JOIN c AS d ON c.id < d.id": lambda a, b, c: c.join(
        c.alias("d"), "c.id < d.id"
    ),
    "SELECT ts, cap FROM a ASOF LEFT JOIN b USING (id, ts)": lambda a, b, c: a.asof_join(
        b, ["id", "ts"], "left"
    ).select("ts", "cap"),
    "SELECT id FROM a UNION SELECT id FROM c": lambda a, b, c: a.select("id").union(c.select("id")),
    "SELECT id FROM a INTERSECT SELECT id FROM c": lambda a, b, c: a.select("id").intersect(
        c.select("id")
    ),
    "SELECT id FROM a EXCEPT ALL SELECT id FROM b": lambda a, b, c: a.select("id").except_(
        b.select("id"), all=True
    ),
    "SELECT * REPLACE (unnest(tags) AS tags) FROM a": lambda a, b, c: a.unnest("tags"),
    "SELECT CASE WHEN speed > 90 THEN 'fast' ELSE name END AS k FROM a": lambda a, b, c: a.select(
        k=fg.when(fg.expr("speed > $limit", limit=90), "fast", col("name"))
    ),
    "SELECT * FROM a WHERE id IN (SELECT id FROM c)": lambda a, b, c: a.filter(
        "id IN (SELECT id FROM c) -- known towns"
    ),
    f"SELECT ts, id, avg(speed) FROM {TEN} WHERE name = 'x' GROUP BY id": lambda a, b, c: (
        a.filter("name = 'x'").window("10s").group_by("id").aggregate(col("speed").avg())
    ),
    f"SELECT ts, id, count(*) AS n FROM {TEN} GROUP BY id ORDER BY n DESC LIMIT 1": (
        lambda a, b, c: a.window("10s").group_by("id").aggregate(n=fg.count()).top_k(1, "n")
    ),
    f"SELECT ts, id, count(*) n FROM {TEN} GROUP BY id HAVING n > 1 ORDER BY n DESC LIMIT 1": (
        lambda a, b, c: (
            a.window("10s").group_by("id").aggregate(n=fg.count()).filter("n > 1").top_k(1, "n")
        )
    ),
    f"SELECT id, speed FROM {TEN} ORDER BY speed DESC LIMIT 2": lambda a, b, c: (
        a.window(timedelta(seconds=10)).select("id", "speed").top_k(2, "speed")
    ),
    "SELECT ts, window_end, count(*) FROM stream(a, '30s', slide => '10s')": lambda a, b, c: (
        a.window("30s", slide="10s").aggregate("window_end", fg.count())
    ),
    "SELECT ts, id, count(*) FROM stream(a, gap => '9s') GROUP BY id": lambda a, b, c: (
        a.window(gap="9s").group_by("id").aggregate(fg.count())
    ),
    "SELECT ts, count(*) FROM stream(a, rows => 7)": lambda a, b, c: a.window(rows=7).aggregate(
        fg.count()
    ),
    f"SELECT ts, town, count(*) FROM {TEN} JOIN c USING (id) GROUP BY town": lambda a, b, c: (
        a.window("10s").join(c, "id").group_by("town").aggregate(fg.count())
    ),
    f"SELECT a.ts, cap FROM {TEN} JOIN stream(b, '10s') USING (id)": lambda a, b, c: (
        a.window("10s").join(b.window("10s"), "id").select("a.ts", "cap")
    ),
}


def sources():
    flow = fg.Flow()
    return flow, [flow.source(name, rows) for name, rows in TABLES.items()]


def operators(flow):
    nodes = json.loads(flow.explain("json"))["nodes"]
    return [(each["kind"], each["detail"]) for each in nodes if each["kind"] != "view"]


@pytest.mark.parametrize("sql", TWINS)
async def test_a_chain_shares_all_the_work_of_its_sql(sql):
    flow, tables = sources()
    written = flow.sql(sql)
    alone = operators(flow)
    chained = TWINS[sql](*tables).view("chained")
    assert operators(flow) == alone
    await flow.run()
    assert chained.schema == written.schema
    assert chained.count
    assert_same(chained, written, ordered=True)
    if "stream(" not in sql:
        assert_same(chained, duck(sql, TABLES))


def test_both_front_ends_explain_alike():
    (one, _), (other, [a, _, _]) = sources(), sources()
    one.sql(
        f"CREATE VIEW v AS SELECT ts, id, max(speed) AS top FROM {TEN} WHERE id > 1 GROUP BY id"
    )
    a.filter(col("id") > 1).window("10s").group_by("id").aggregate(top=col("speed").max()).view("v")
    assert one.explain() == other.explain()


IN_TURN = {
    "SELECT * FROM (SELECT * FROM a ORDER BY ts LIMIT 9) WHERE id = 1 ORDER BY ts": lambda a: (
        a.order_by("ts").limit(9).filter("id = 1")
    ),
    "SELECT -speed AS speed FROM a ORDER BY a.speed LIMIT 4": lambda a: (
        a.order_by("speed").select(speed="-speed").limit(4)
    ),
    "SELECT -speed AS speed FROM a ORDER BY -a.speed LIMIT 4": lambda a: (
        a.select(speed="-speed").order_by("speed + 0").limit(4)
    ),
    "SELECT count(*) FROM (FROM a LIMIT 3)": lambda a: a.top_k(3, "ts").aggregate(fg.count()),
    "SELECT ts FROM a ORDER BY ts LIMIT 2 OFFSET 3": lambda a: (
        a.select("ts").order_by("ts").limit(5).offset(3).limit(4)
    ),
    "SELECT ts FROM a ORDER BY speed DESC, ts LIMIT 3": lambda a: (
        a.order_by("speed desc", "ts").filter("ts IS NOT NULL").select("ts").limit(3)
    ),
    "SELECT count(*) n FROM a GROUP BY epoch(ts)::INT // 50 ORDER BY n DESC LIMIT 2": lambda a: (
        a.window("50s").aggregate(n=fg.count()).unwindow().top_k(2, "n").select("n")
    ),
    "SELECT a.ts, b.ts FROM a JOIN b USING (id) JOIN c USING (id) WHERE cap > 87 ORDER BY 1, 2": (
        lambda a: (
            a.join("b", "id").filter("cap > 87").join("c", "c.id = b.id").select("a.ts", "b.ts")
        ).order_by("ts", "ts_1")
    ),
    "SELECT max(a.ts), max(a.ts - b.ts) FROM a JOIN b USING (id)": lambda a: (
        a.join("b", "id").with_columns(d="a.ts - b.ts").aggregate("max(ts)", "max(d)")
    ),
    "SELECT max(b.ts) FROM a JOIN b USING (id)": lambda a: (
        a.join("b", "id").drop("ts").rename(ts_1="seen").aggregate("max(seen)")
    ),
    "SELECT max(b.ts) FROM a JOIN b USING (id) WHERE b.ts < a.ts AND a.id = 0": lambda a: (
        a.join("b", "id").filter("ts_1 < ts AND id = 0").aggregate(col("ts_1").max())
    ),
    "SELECT sum(speed) FROM a WHERE id = 1": lambda a: (
        a.with_columns(id="id + 1").filter("id = 2").aggregate("sum(speed)")
    ),
}


@pytest.mark.parametrize("sql", IN_TURN)
async def test_each_method_applies_to_the_result_of_the_one_before(sql):
    flow, [a, _, _] = sources()
    view = IN_TURN[sql](a).view("v")
    await flow.run()
    assert_same(view, duck(sql, TABLES), ordered=True)


async def test_values_and_names_never_become_sql():
    text = "x' OR '1'='1\r\n-- $value1 \\"
    flow = fg.Flow()
    rows = flow.source("my table", [{'a "b".c': text, "order": 1}, {'a "b".c': "x", "order": 2}])
    view = rows.filter(col('a "b".c') == text).select("order", **{'x" --': fg.lit(text)}).view("v")
    await flow.run()
    assert view.to_dicts() == [{"order": 1, 'x" --': text}]


async def test_crossings(tmp_path):
    square = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]]}
    feature = {"type": "Feature", "properties": {"name": "Box"}, "geometry": square}
    path = tmp_path / "towns.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    flow = fg.Flow()
    rows = [{"ts": at(n), "truck": 1, "lon": n - 0.5, "lat": 0.5} for n in range(3)]
    pings, towns = flow.source("pings", rows), flow.source("towns", path)
    flow.sql("SELECT event, name FROM crossings(pings, towns, key => truck, max_gap => '5m')")
    alone = operators(flow)
    view = pings.crossings(towns, "truck", max_gap="5m").select("event", "name").view("v")
    assert operators(flow) == alone
    await flow.run()
    assert_same(view, [("enter", "Box"), ("exit", "Box")])


async def test_a_chain_becomes_a_view_when_it_is_read_or_written(tmp_path):
    flow, [a, _, c] = sources()
    read, followed, forgotten = c.filter("id = 7"), c.filter("id = 1"), c.filter("id = 0")
    assert read.rows() == []
    changes = followed.subscribe()
    flow.sink(a.aggregate(n=fg.count()), tmp_path / "n.jsonl")
    flow.sql("CREATE VIEW towns AS SELECT town FROM c")
    further = flow.table("TOWNS").filter(col("town").like("R%")).view("further")
    await flow.run()
    assert read.to_dicts() == [{"id": 7, "town": "Bari"}]
    assert [row.town async for change in changes for row in change.added] == ["Pisa"]
    assert json.loads((tmp_path / "n.jsonl").read_text()) == {"n": 80}
    assert_same(further, [("Rome",)])
    with pytest.raises(fg.FlowStateError, match=r"\.view\("):
        forgotten.rows()


async def test_many_values_and_many_conditions():
    flow, [_, _, c] = sources()
    listed = c.filter(col("id").is_in(range(1, 3000))).view("listed")
    either = c.filter(reduce(or_, (col("id") == n for n in range(1, 300)))).view("either")
    await flow.run()
    assert_same(listed, [(1, "Pisa"), (7, "Bari")])
    assert_same(either, listed)


def test_a_long_chain_that_reads_each_step_twice_is_planned():
    flow, [_, _, c] = sources()
    for _ in range(40):
        c = c.union(c, all=True)
    assert c.view("v").schema.names == ["id", "town"]
    assert len(operators(flow)) == 41


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, c: a.filter("sped > 1"), "filter: There is no column sped. Did you mean speed"),
        (lambda a, c: a.filter(col("name") == col("nam")), "no column nam"),
        (lambda a, c: a.filter("speed >"), "filter: Syntax error"),
        (lambda a, c: a.filter(1 < col("id") < 3), "use between"),
        (lambda a, c: a.filter(True), "is not an expression"),
        (lambda a, c: a.filter(col("id") == object()), "cannot be a constant"),
        (lambda a, c: a.select(), "select needs a column"),
        (lambda a, c: a.group_by("nam"), "group_by: There is no column nam"),
        (lambda a, c: a.group_by("id").aggregate("speed", fg.count()), "must be in GROUP BY"),
        (lambda a, c: a.having("id > 1"), "right after aggregate"),
        (lambda a, c: a.window(10), "a number and a unit"),
        (lambda a, c: c.window("1s"), "window: c has no event time"),
        (lambda a, c: a.order_by("ts").select("id").filter("id > 1").limit(1), "sort again"),
        (lambda a, c: a.top_k(1, "id, speed"), "several expressions"),
        (lambda a, c: a.group_by("id, speed"), "several expressions"),
        (lambda a, c: a.limit(-1), "0 or more"),
        (lambda a, c: a.join(c), "either on="),
        (lambda a, c: a.join(c, "id", how="lft"), "Did you mean left"),
        (lambda a, c: a.join(a, "a.id = a.speed"), r"\.alias"),
        (lambda a, c: a.join(sources()[1][2], "id"), "another flow"),
        (lambda a, c: a.union(c), "union: "),
        (lambda a, c: a.view("c"), "c is defined already"),
    ],
)
def test_a_mistake_is_raised_by_the_call_that_makes_it(call, message):
    flow, [a, _, c] = sources()
    with pytest.raises(fg.PlanError, match=message):
        call(a, c)
    assert not flow.views
