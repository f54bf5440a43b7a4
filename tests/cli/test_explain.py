"""`explain --analyze` and `repro`."""

import base64
import json
import shutil
from pathlib import Path

import pyarrow.csv
import pytest

from benchmarks.join_queries import FIVE_WAY, shop
from flowgraph.connectors import memory

TOWNS = Path(__file__).parents[2] / "flowgraph/cli/demo/towns.geojson"


@pytest.fixture
def shopping():
    """The arguments of a five-way join."""
    Path("data").mkdir()
    Path("shop.sql").write_text(FIVE_WAY.sql + " AND tier <> $tier")
    for name in FIVE_WAY.tables.split():
        pyarrow.csv.write_csv(shop(20_000)[name], f"data/{name}.csv")
    sources = (f"--source {name}=data/{name}.csv" for name in FIVE_WAY.tables.split())
    return f"shop.sql {' '.join(sources)} --param tier=none"


def everything_in(path):
    text = Path(path).read_text()
    tables = json.loads(text)["tables"].values()
    return text.encode() + b"".join(base64.b64decode(each["arrow"]) for each in tables)


def test_analyze_shows_rows_time_state_and_rules(flowgraph, shopping):
    done = flowgraph(f"explain {shopping} --analyze --format json")
    nodes = json.loads(done.out)["nodes"]
    assert done.status == 0
    assert [(e["rows"], e["estimated_rows"]) for e in nodes if "sales (" in e["detail"]] == [
        (20_000, 20_000)
    ]
    joins = [each for each in nodes if each["kind"] == "join"]
    assert len(joins) == 4 and all(each["seconds"] and each["state_bytes"] for each in joins)
    assert "order_joins" in nodes[-1]["rules"]
    for format in ("text", "mermaid"):
        shown = flowgraph(f"explain {shopping} --analyze --format {format}").out
        assert "rows 20,000 (estimated 20,000)" in shown and "rules fired" in shown


@pytest.mark.parametrize("options", ["", "?group=g&stop=latest"])
def test_analyze_consumes_no_message(flowgraph, options):
    log = memory.log("analyzed")
    log.append({"name": "Ada", "age": 36})
    Path("log.sql").write_text("CREATE TABLE people (name TEXT, age INT); SELECT * FROM people")
    done = flowgraph(f"explain log.sql --source people=memory://analyzed{options} --analyze")
    memory.forget("analyzed")
    assert done.status == 2 and "cannot read people" in done.err
    assert not log.committed


def test_a_repro_gives_the_same_plan_with_no_data_and_holds_none(flowgraph, shopping):
    plan = flowgraph(f"explain {shopping}").out
    assert flowgraph(f"repro {shopping}").status == 0
    shutil.rmtree("data")
    Path("shop.sql").unlink()
    assert flowgraph("explain repro.json").out == plan
    assert b"silver" not in everything_in("repro.json")
    assert b"data/" not in everything_in("repro.json")
    assert "with --rows N" in flowgraph("explain repro.json --analyze").err
    # It is planned again, from the statistics.
    repro = json.loads(Path("repro.json").read_text())
    Path("blind.json").write_text(json.dumps(repro | {"statistics": {}}))
    assert flowgraph("explain blind.json").out != plan


def test_a_repro_has_just_the_rows_asked_for(flowgraph):
    assert flowgraph("repro adults.sql --source people=people.csv --rows 2").status == 0
    assert b"AdaBo" in everything_in("repro.json") and b"BoCy" not in everything_in("repro.json")
    assert "rows 2 (estimated 3)" in flowgraph("explain repro.json --analyze").out


def test_a_repro_has_no_secret(flowgraph):
    Path("secret.sql").write_text("""
        -- log in with SECRET1
        CREATE TABLE t (ts TIMESTAMP, api_key TEXT, link TEXT) WITH (
            url = 'redis://me:SECRET2@127.0.0.1:1/t?lateness=2s', group = 'SECRET3');
        CREATE TABLE u (id INT PRIMARY KEY, link TEXT) WITH (url = 'memory://SECRET4');
        CREATE TABLE unread (id INT) WITH (
            url = 'kafka://127.0.0.1:1/x', 'sasl.password' = 'SECRET5');
        SELECT count(*) /* SECRET6 */ FROM stream(t, 1000) s JOIN u USING (link)
        WHERE api_key IN ('SECRET7', 'SECRET8') AND link <> 'https://me:SECRET9@127.0.0.1/'
          AND link NOT IN ($token, 'it is SECRET2', 'it''s harmless')""")
    done = flowgraph("repro secret.sql --param token=SECRET0")
    memory.forget("SECRET4")
    assert done.status == 0 and "replaced by ***" in done.out
    assert b"SECRET" not in everything_in("repro.json")
    plan = flowgraph("explain repro.json").out
    assert "lateness 2" in plan and "upsert" in plan and "s harmless" in plan


def test_a_secret_is_left_out_however_it_is_matched(flowgraph):
    Path("keys.csv").write_text("token,password,Other\nSECRET1,987654,a\nSECRET2,5,b\n")
    tests = ["'SECRET1' = token", "lower(token) = lower('SECRET3')", "token ILIKE 'SECRET4%'"]
    tests += ['token = "SECRET5"', 'token <> "Other"', "token = $t", "password IN (987654, $n)"]
    tests += ["starts_with(token, 'SECRET6')", "token IS DISTINCT FROM 'SECRET7'"]
    tests += ["CASE token WHEN 'SECRET8' THEN true END", 'Other = "https://me:SECRET9@127.0.0.1"']
    queries = [f"SELECT Other, 'SECRET0' AS api_key FROM keys WHERE {each}" for each in tests]
    Path("keys.sql").write_text(";".join(queries))
    given = "keys.sql --source keys=keys.csv --param t=SECRETt --param n=876543"
    assert flowgraph(f"repro {given} --rows 2").status == 0
    written = json.loads(Path("repro.json").read_text())
    assert b"secret" not in everything_in("repro.json").lower()
    assert "987654" not in written["script"] and written["params"]["n"] != 876543
    assert '"Other"' in written["script"]

    def shape(line):
        nodes = json.loads(flowgraph(f"explain {line} --format json").out)["nodes"]
        return [(each["kind"], each["inputs"]) for each in nodes]

    assert shape("repro.json") == shape(given)


def test_a_repro_has_no_digest_of_a_secret(flowgraph):
    Path("keys.csv").write_text("name,token\nAda,x\n")
    Path("keys.sql").write_text("SELECT age FROM people JOIN keys USING (name) WHERE token = $t")
    found = []
    for secret in ("one", "two"):
        given = f"keys.sql --source people=people.csv --source keys=keys.csv --param t={secret}"
        assert flowgraph(f"run {given} --checkpoint {secret}").status == 0
        assert flowgraph(f"repro {given} --checkpoint {secret}").status == 0
        found.append(Path("repro.json").read_text())
    assert found[0] == found[1]


@pytest.mark.parametrize("source", ["", "--source t=t.jsonl?follow=true"])
def test_a_repro_of_a_table_that_gains_a_column(flowgraph, source):
    Path("t.jsonl").write_text('{"a": 1}\n')
    Path("wider.sql").write_text("""
        CREATE TABLE t (a INT); SELECT * FROM t WHERE a > 0;
        ALTER TABLE t ADD COLUMN b TEXT; SELECT * FROM t WHERE b = 'x'""")
    assert flowgraph(f"repro wider.sql {source}").status == 0
    assert flowgraph("explain repro.json").out == flowgraph(f"explain wider.sql {source}").out


@pytest.mark.parametrize("rows", ["", "--rows 83"])
def test_a_repro_of_regions_and_inputs(flowgraph, rows):
    Path("geo.sql").write_text("""
        CREATE TABLE pings (ts TIMESTAMP, truck INT, lon DOUBLE, lat DOUBLE)
        WITH (in_order_per = 'truck');
        SELECT * FROM crossings(pings, towns, key => truck);
        SELECT t.* FROM pings JOIN towns t ON ST_Contains(geometry, ST_Point(lon, lat))""")
    shutil.copy(TOWNS, "towns.geojson")
    assert flowgraph(f"repro geo.sql --source towns=towns.geojson {rows}").status == 0
    plan = flowgraph("explain geo.sql --source towns=towns.geojson").out
    assert flowgraph("explain repro.json").out == plan


def test_a_repro_takes_the_orders_of_a_checkpoint(flowgraph, shopping):
    assert flowgraph(f"run {shopping} --checkpoint state").status == 0
    plan = flowgraph(f"explain {shopping}").out
    pyarrow.csv.write_csv(shop(20_000)["sales"][:2], "data/sales.csv")
    assert flowgraph(f"explain {shopping}").out != plan
    assert flowgraph(f"repro {shopping} --checkpoint state").status == 0
    assert flowgraph("explain repro.json").out == plan


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("repro adults.sql --source people=people.csv --out people.csv", "end the name in .json"),
        ("repro adults.sql --source people=other.json --out other.json", "would overwrite"),
        ("repro adults.sql --source people=people.csv --checkpoint none", "has no checkpoint"),
        ("explain other.json", "is not a file of flowgraph repro"),
        ("explain other.json --source people=people.csv", "has its own sources"),
    ],
)
def test_mistakes_are_named(flowgraph, line, message):
    Path("other.json").write_text('{"name": "Ada", "age": 36}')
    done = flowgraph(line)
    assert done.status == 2 and message in done.err
