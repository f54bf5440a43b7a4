"""The example scripts, exactly as written, against DuckDB."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import flowgraph as fg
from tests.support import assert_same, duck, run

EXAMPLES = Path(__file__).parents[2] / "examples"
TRAFFIC, PEOPLE = ((EXAMPLES / name).read_text() for name in ("traffic.sql", "people.sql"))
JUST_BEFORE_ONE = 1_700_053_197_000  # 12:59:57

TRAFFIC_IN_BATCH = """
    WITH road AS (SELECT * REPLACE (epoch_ms(ts) AS ts) FROM agent WHERE on_road_flag),
    q1 AS (SELECT date_trunc('second', ts), regionId, avg(speed) FROM road GROUP BY ALL),
    q2 AS (SELECT ts, count(*) FROM road GROUP BY ts),
    TraveledTimeTable AS (SELECT ts, id, traveledTime FROM road
        QUALIFY row_number() OVER (PARTITION BY ts ORDER BY traveledTime DESC, id) <= 3),
    TraveledDistanceTable AS (SELECT ts, id, traveledTime FROM road
        QUALIFY row_number() OVER (PARTITION BY ts ORDER BY traveledDistance DESC, id) <= 3),
    pippo AS (SELECT a.id, a.ts, b.id, b.ts
        FROM TraveledTimeTable a JOIN TraveledDistanceTable b ON a.ts = b.ts),
    q6 AS (FROM pippo WHERE hour(ts) > 12),
    q7 AS (FROM TraveledTimeTable WHERE hour(ts) > 12)
    SELECT * FROM
"""
PEOPLE_IN_BATCH = {
    "q1": "FROM Person WHERE age >= 18",
    "q2": "SELECT list(name ORDER BY name), city FROM University WHERE country = 'Italy'"
    " GROUP BY city",
    "q3": "SELECT count(name) FROM Person WHERE height >= 1.8 AND weight <= 80",
    "q4": "FROM Person, University WHERE age <= 30 AND country != 'Italy'",
}


def agents(count, shuffled):
    random, rows = np.random.default_rng(0), 15 * count
    table = pa.table(
        {
            "ts": JUST_BEFORE_ONE + 400 * np.arange(15).repeat(count),
            "id": np.tile(np.arange(count), 15),
            "regionId": random.integers(5, size=rows),
            "speed": pa.array(random.uniform(0, 130, rows), mask=random.random(rows) < 0.1),
            "on_road_flag": random.random(rows) < 0.7,
            "traveledTime": random.integers(count // 2, size=rows),
            "traveledDistance": random.integers(count // 2, size=rows) / 4,
        }
    )
    return table.take(random.permutation(rows)) if shuffled else table


@pytest.mark.parametrize("order", ["sorted", "sorted, with lateness", "shuffled"])
@pytest.mark.parametrize(("count", "batch_size"), [(20, 1), (20, 2), (90, 64), (9000, 65536)])
async def test_traffic(order, count, batch_size):
    tables = {"agent": agents(count, order == "shuffled")}
    lateness = "0s" if "lateness" in order else None
    flow = await run(TRAFFIC, tables, batch_size=batch_size, lateness=lateness)
    names = ["q1", "q2", "TraveledTimeTable", "TraveledDistanceTable", "pippo", "q6", "q7"]
    assert list(flow.views) == names
    for name, view in flow.views.items():
        assert_same(view, duck(TRAFFIC_IN_BATCH + name, tables))
    assert 0 < flow["q6"].count < flow["pippo"].count
    assert flow["pippo"].schema.names == ["id", "ts", "id_1", "ts_1"]
    assert flow["TraveledDistanceTable"].schema.names == ["ts", "id", "traveledTime"]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("batch_size", [1, 3, 1000])
async def test_people(seed, batch_size):
    random = np.random.default_rng(seed)
    person = {
        "name": random.choice(["Ada", "Bo", "Cy", None], 60),
        "age": random.integers(10, 50, 60),
        "height": random.choice([1.6, 1.8, 1.95], 60),
        "weight": random.choice([60.0, 80.0, 95.5], 60),
    }
    university = {
        "name": random.choice(list("UVWXYZ"), 15),
        "city": random.choice(["Roma", "Pisa", "Lyon"], 15),
        "country": random.choice(["Italy", "Italy", "France", None], 15),
    }
    tables = {"Person": pa.table(person), "University": pa.table(university)}
    flow = await run(PEOPLE, tables, batch_size=batch_size)
    assert list(flow.views) == list(PEOPLE_IN_BATCH)
    for name, query in PEOPLE_IN_BATCH.items():
        assert_same(flow[name], duck(query, tables))


def planned_traffic():
    flow = fg.Flow()
    flow.source("agent", agents(4, False))
    flow.sql(TRAFFIC)
    return flow


def test_all_queries_share_one_source_and_one_filter():
    nodes = json.loads(planned_traffic().explain("json"))["nodes"]
    filters = [node["detail"] for node in nodes if node["kind"] == "filter"]
    assert sum("on_road_flag" in each for each in filters) == 1
    assert [node["kind"] for node in nodes].count("source") == 1
    assert [node["kind"] for node in nodes].count("top_k") == 2
    assert all(each < node["id"] for node in nodes for each in node["inputs"])


def test_explain_spells_out_what_differs_from_plain_sql():
    text = planned_traffic().explain()
    assert all(each in text for each in ("limit 3 per instant", "1000 ms", "names the query"))
    (people := fg.Flow()).sql(PEOPLE)
    assert all(each in people.explain() for each in ("cross join", "sorted list", "unbounded"))


def test_mermaid_labels_its_edges_and_keeps_text_as_text():
    flow = planned_traffic()
    flow.sql("""SELECT id FROM agent WHERE id::VARCHAR = '"]; click n1 <script>'""")
    chart = flow.explain("mermaid")
    assert chart.startswith("flowchart")
    assert '-->|"on_road_flag"|' in chart
    assert "<script>" not in chart
    assert '"];' not in chart


async def test_athens_trucks_against_their_towns(real_data):
    for file, options in (("trucks.csv", {}), ("trucks_epsg2100.csv", {"crs": "EPSG:2100"})):
        flow = fg.Flow()
        flow.source("pings", real_data / "athens" / file, **options)
        flow.source("towns", real_data / "athens" / "towns.geojson")
        flow.sql("""
            CREATE VIEW visits AS SELECT * FROM crossings(pings, towns, key => traj_id);
            CREATE VIEW events AS SELECT event, count(*) FROM visits GROUP BY event;
            CREATE VIEW towns_seen AS SELECT count(DISTINCT region_id) FROM visits;
        """)
        await flow.run()
        assert_same(flow["events"], [("start", 1100), ("enter", 9269), ("exit", 9269)])
        assert_same(flow["towns_seen"], [(44,)])


async def test_unsorted_taxi_trips_by_the_hour(real_data):
    flow, file = fg.Flow(), real_data / "nyc_taxi" / "green_tripdata_2022-01.parquet"
    flow.source("trips", f"{file}?time=lpep_pickup_datetime")
    view = flow.sql("""
        SELECT lpep_pickup_datetime AS hour, PULocationID, COUNT(*) AS n
        FROM stream(trips, INTERVAL '1' HOUR) GROUP BY PULocationID
    """)
    await flow.run()
    counts = [row.n for row in view.rows()]
    assert (len(counts), sum(counts), max(counts)) == (20_914, 62_495, 50)
    assert view.head(1)[0].hour.year == 2009
