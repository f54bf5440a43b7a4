"""The example scripts and real data, from files to files."""

import json
from collections import Counter
from pathlib import Path

import duckdb
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
NOON_MS = 1_700_049_600_000
TABLES = {
    "agent": f"""
        SELECT {NOON_MS} + 3599000 + i // 10 * 500 AS ts, i % 10 AS id, i % 3 AS regionId,
               (i * 7 % 130)::DOUBLE AS speed, i % 4 > 0 AS on_road_flag,
               (i * 37 % 101)::DOUBLE AS traveledTime, (i * 53 % 103)::DOUBLE AS traveledDistance
        FROM range(40) t(i) ORDER BY hash(i)
    """,
    "Person": """
        FROM (VALUES ('Ada', 36, 1.85e0, 70e0), ('Bo', 7, 1.1, 20), ('Cy', 25, 1.9, 90))
        t(name, age, height, weight)
    """,
    "University": """
        FROM (VALUES ('Polimi', 'Milan', 'Italy'), ('Bocconi', 'Milan', 'Italy'),
                     ('ETH', 'Zürich', 'Switzerland')) t(name, city, country)
    """,
}
ON_ROAD = "FROM agent WHERE on_road_flag"
TOP_3 = f"""(
    SELECT to_timestamp(ts / 1000) AS ts, id, traveledTime {ON_ROAD}
    QUALIFY row_number() OVER (PARTITION BY ts ORDER BY {{}} DESC) <= 3
)"""
LONGEST, FARTHEST = TOP_3.format("traveledTime"), TOP_3.format("traveledDistance")
PAIRS = f"SELECT a.id, a.ts, b.id, b.ts FROM {LONGEST} a JOIN {FARTHEST} b ON a.ts = b.ts"
ANSWERS = {
    "traffic.sql": {
        "q1": f"SELECT to_timestamp(ts // 1000), regionId, AVG(speed) {ON_ROAD} GROUP BY ALL",
        "q2": f"SELECT to_timestamp(ts / 1000), COUNT(*) {ON_ROAD} GROUP BY ALL",
        "TraveledTimeTable": LONGEST,
        "TraveledDistanceTable": FARTHEST,
        "pippo": PAIRS,
        "q6": f"{PAIRS} WHERE hour(a.ts) > 12",
        "q7": f"FROM {LONGEST} WHERE hour(ts) > 12",
    },
    "people.sql": {
        "q1": "FROM Person WHERE age >= 18",
        "q2": "SELECT list(name ORDER BY name), city FROM University WHERE country = 'Italy' "
        "GROUP BY city",
        "q3": "SELECT COUNT(name) FROM Person WHERE height >= 1.8 AND weight <= 80",
        "q4": "FROM Person, University WHERE age <= 30 AND country != 'Italy'",
    },
}


def rows(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("script", "tables"), [("traffic.sql", ["agent"]), ("people.sql", ["Person", "University"])]
)
def test_an_example_gives_duckdbs_answers(flowgraph, script, tables, extension):
    oracle = duckdb.connect()
    oracle.sql("SET TimeZone = 'UTC'")
    for name in tables:
        oracle.sql(f"CREATE TABLE {name} AS {TABLES[name]}")
        oracle.sql(f"COPY {name} TO '{name}.{extension}' (FORMAT {extension.rstrip('l')})")
    Path(script).symlink_to(EXAMPLES / script)
    sources = " ".join(f"--source {name}={name}.{extension}" for name in tables)

    assert flowgraph(f"run {script} {sources} --out out").status == 0
    for view, query in ANSWERS[script].items():
        expected = sorted(oracle.sql(query).fetchall())
        written = oracle.sql(f"FROM 'out/{view}.jsonl'").fetchall()
        assert expected and sorted(written) == expected, view


def test_the_athens_trucks_cross_their_towns(flowgraph, real_data):
    Path("athens").symlink_to(real_data.resolve() / "athens")
    Path("visits.sql").write_text("SELECT * FROM crossings(pings, towns, key => traj_id)")
    sources = "--source pings=athens/trucks.csv --source towns=athens/towns.geojson"

    result = flowgraph(f"run visits.sql {sources} --out out")
    assert result.status == 0 and "94,098 accepted" in result.err
    events = rows("out/q1.jsonl")
    assert Counter(row["event"] for row in events) == {"start": 1100, "enter": 9269, "exit": 9269}
    assert len({row["region_id"] for row in events}) == 44
    entered = Counter(row["NAME"] for row in events if row["event"] == "enter")
    assert entered.most_common(3) == [("Παλλήνης", 2135), ("Παιανίας", 1941), ("Χαλανδρίου", 583)]


def test_unsorted_taxi_trips_all_reach_their_windows(flowgraph, real_data):
    Path("trips.parquet").symlink_to(
        real_data.resolve() / "nyc_taxi/green_tripdata_2022-01.parquet"
    )
    Path("hourly.sql").write_text("""
        SELECT lpep_pickup_datetime, PULocationID, COUNT(*)
        FROM stream(trips, INTERVAL '1' HOUR) GROUP BY PULocationID
    """)

    source = "--source trips=trips.parquet?time=lpep_pickup_datetime"
    assert flowgraph(f"run hourly.sql {source} --out out").status == 0
    hours, _, counts = zip(*(row.values() for row in rows("out/q1.jsonl")), strict=True)
    assert (len(counts), sum(counts), max(counts)) == (20_914, 62_495, 50)
    assert hours[0].startswith("2009-")
