"""A job with every kind of state and of output, for the tests that interrupt it."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing

import pyarrow.parquet as pq

SCRIPT = """
CREATE VIEW windows AS SELECT ts, truck, count(*) AS n, sum(load) AS load
    FROM stream(pings, 5000) GROUP BY truck;
CREATE VIEW hops AS SELECT window_start, max(load) AS most
    FROM stream(pings, INTERVAL '20' SECOND, slide => INTERVAL '5' SECOND);
CREATE VIEW sessions AS SELECT window_start, window_end, truck, count(*) AS n
    FROM stream(pings, gap => INTERVAL '3' SECOND) GROUP BY truck;
CREATE VIEW fuelled AS SELECT p.ts, p.truck, f.litres FROM stream(pings) p JOIN stream(fuel) f
    ON p.truck = f.truck AND f.ts BETWEEN p.ts - INTERVAL '2' SECOND AND p.ts;
CREATE VIEW heaviest AS SELECT ts, truck, load FROM stream(pings, 2000) ORDER BY load DESC LIMIT 2;
CREATE VIEW visits AS SELECT ts, truck, event, name
    FROM crossings(pings, towns, key => truck, max_gap => INTERVAL '20' SECOND);
CREATE VIEW totals AS SELECT truck, count(DISTINCT load) AS loads, min(load) AS least
    FROM pings GROUP BY truck;
CREATE VIEW busiest AS SELECT name, count(*) AS n FROM visits GROUP BY name
    ORDER BY n DESC LIMIT 2;
CREATE VIEW thirst AS SELECT t.truck, t.loads, f.litres FROM totals t
    JOIN (SELECT truck, sum(litres) AS litres FROM fuel GROUP BY truck) f ON t.truck = f.truck;
CREATE VIEW notes AS SELECT ts, CAST(note AS INTEGER) AS number FROM pings;
"""
_START = 1_700_000_000_000


def write_inputs(folder, files=40):
    """Many small files make many steps. Some rows are late or broken, or fail in a view."""
    rng = random.Random(1)
    for name in ("pings", "fuel"):
        (folder / name).mkdir(parents=True)
    for number in range(files):
        pings, fuel = [], []
        for tick in range(30):
            ts = _START + (number * 30 + tick) * 200 - rng.choice([0] * 20 + [700, 9000])
            place = {"lon": round(rng.uniform(9.9, 10.4), 4), "lat": 45.05}
            note = "n/a" if rng.random() < 0.02 else str(tick)
            row = {"ts": ts, "truck": rng.randrange(8), "load": rng.randrange(50), "note": note}
            pings.append(json.dumps(row | place) if rng.random() > 0.01 else "{broken")
            fuel += [f"{ts},{rng.randrange(8)},{rng.randrange(90)}"] * (tick % 5 == 0)
        (folder / "pings" / f"{number:03}.jsonl").write_text("\n".join([*pings, ""]))
        (folder / "fuel" / f"{number:03}.csv").write_text("\n".join(["ts,truck,litres", *fuel, ""]))
    towns = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, 45], [x + 0.1, 45], [x + 0.1, 45.1], [x, 45.1], [x, 45]]],
            },
        }
        for name, x in [("West", 10.0), ("Middle", 10.1), ("East", 10.25)]
    ]
    (folder / "towns.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": towns})
    )
    (folder / "job.sql").write_text(SCRIPT)


def arguments(inputs, out, interval="1ms"):
    sources = {
        "pings": f"{inputs}/pings?lateness=2s",
        "fuel": f"{inputs}/fuel?lateness=2s",
        "towns": f"{inputs}/towns.geojson",
    }
    sinks = [
        f"windows={out}/windows.parquet",
        f"sessions={out}/sessions.csv",
        f"totals={out}/changes.log?format=jsonl&mode=changes",
        f"visits=sqlite:///{out}/job.db?table=visits",
        f"totals=sqlite:///{out}/job.db?table=totals&key=truck",
    ]
    out.mkdir(exist_ok=True)
    return [
        *("run", f"{inputs}/job.sql", "--out", str(out)),
        *(f"--source={name}={url}" for name, url in sources.items()),
        *(f"--sink={each}" for each in sinks),
        *[f"--checkpoint={out}/state", f"--checkpoint-interval={interval}"] * bool(interval),
    ]


def results(out):
    """Each output as a bag of rows."""
    texts = [*out.glob("*.jsonl"), *out.glob("*.csv")]
    found = {each.name: Counter(each.read_text().splitlines()) for each in texts}
    found["parquet"] = Counter(map(str, pq.read_table(out / "windows.parquet").to_pylist()))
    net = Counter()
    for row in map(json.loads, (out / "changes.log").read_text().splitlines()):
        weight = row.pop("_diff")
        net[str(row)] += weight
    found["changes"] = {row: count for row, count in net.items() if count}
    with closing(sqlite3.connect(out / "job.db")) as database:
        for table in ("visits", "totals"):
            found[table] = Counter(database.execute(f"SELECT * FROM {table}"))
    return found
