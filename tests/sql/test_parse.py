"""Scripts as people write them: statements, CREATE forms, Flink's syntax, errors and limits."""

import random
import re

import pyarrow as pa
import pytest
from sqlglot import exp

from flowgraph.core import types
from flowgraph.core.errors import SqlError
from flowgraph.sql import parse
from flowgraph.sql.parse import MAX_SCRIPT_BYTES, Script, table_definition

SCRIPT = """CREATE TABLE Person (
\tname String
\tage Integer
)

SELECT name, age
FROM stream(Person, 1000)
WHERE name != 'a;b'
ORDERED BY age DESC LIMIT 3

CREATE VIEW v AS SELECT COUNT(*) AS n FROM Person
"""


def table(text):
    script = Script(text)
    [statement] = script.statements
    return table_definition(script, statement)


@pytest.mark.parametrize(
    "statements",
    [
        ["SELECT 1", "SELECT 2"],
        ["SELECT a\n\nFROM t\n\nWHERE a > 1\n\nORDER BY a", "SELECT 2"],
        ["SELECT 1\n\nUNION ALL\n\nSELECT 2", "SELECT 3"],
        ["SELECT 1 EXCEPT\n\n(SELECT 2)", "(SELECT 3)"],
        ["SELECT 1", "WITH a AS (SELECT 1),\n\nb AS (SELECT 2)\n\nSELECT * FROM a", "SELECT 3"],
        ["CREATE VIEW v AS\n\nSELECT 1", "SELECT * FROM v"],
        ["CREATE VIEW v AS\n\nWITH a AS (SELECT 1)\n\nSELECT * FROM a", "CREATE TABLE t (a INT)"],
        ["CREATE TABLE t (a INT)\n\nWITH (time = 'a')", "WITH a AS (SELECT 1) SELECT * FROM a"],
        ["SELECT * FROM (\n\nSELECT 1\n\n)", "FROM t", "FROM u"],
        ["SELECT * FROM t WHERE a IN\n\n(SELECT 1)", "SELECT 2"],
        ["SELECT 'a;\n\nSELECT b' AS \"c;d\"", "SELECT 2 /* ;\n\nSELECT 3 */ + 1"],
    ],
)
@pytest.mark.parametrize("between", [";", ";\n\n;", "\n\n", "\n \t\n", " -- it's;\n\n-- next\n"])
def test_statements_end_at_a_semicolon_or_a_blank_line(statements, between):
    alone = [Script(each).statements for each in statements]
    assert [[each] for each in Script(between.join(statements)).statements] == alone


@pytest.mark.parametrize("text", ["", " \n", ";;", "-- nothing\n/* at all */", "\ufeff"])
def test_an_empty_script_has_no_statements(text):
    assert Script(text).statements == []


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SCRIPT,
        SCRIPT.replace("\n", "\r\n"),
        SCRIPT.replace("\n", "\r"),
        SCRIPT.replace("\n", "  \n"),
        SCRIPT.replace(" ", "\xa0"),
        SCRIPT.replace("ORDERED BY", "order   by").replace("SELECT", "select"),
        SCRIPT.replace("FROM", "/* \u201cwhy\u201d */ FROM").replace("3\n", "3 -- isn't 4\n"),
        SCRIPT.rstrip(),
    ],
)
def test_a_script_reads_the_same_however_it_was_saved(saved):
    assert len(Script(SCRIPT).statements) == 3
    assert Script(saved).statements == Script(SCRIPT).statements


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("SELECT 1;\n▸SELCT 2", "Did you mean SELECT?"),
        ("SELECT a\n▸FORM t", "Did you mean FROM?"),
        ("SELECT a FROM t\n  ▸WHER a > 1", "Did you mean WHERE?"),
        ("SELECT a FROM t ▸GROUP a", "Did you mean GROUP BY?"),
        ("SELECT a▸, FROM t", "This comma separates nothing"),
        ("SELECT a FROM t ▸WHERE", "Something is missing after WHERE"),
        ("SELECT a FROM t LIMIT 1 ▸WHERE a", "WHERE must come before LIMIT"),
        ("SELECT a FROM t WHERE a ▸WHERE b", "WHERE is given twice"),
        ("SELECT a FROM t\n▸SELECT b FROM t", "Put ; or a blank line before it"),
        ("SELECT abs▸(a FROM t;\nSELECT 2", "This ( is never closed"),
        ("SELECT a▸) FROM t", "closes nothing"),
        ("SELECT ▸'a FROM t\n\nSELECT 'b' FROM t", "This quote is never closed"),
        ("SELECT 1 ▸/* why", "This comment is never closed"),
        ("SELECT a FROM t WHERE b = ▸\u2018x\u2019", "is not an SQL quote"),
        ("SELECT a FROM t WHERE b = ▸\u201cItaly\u201d", "is not an SQL quote"),
        ("SELECT ▸`a` FROM t", "is not an SQL quote"),
        ("SELECT a ▸\u2013 1 FROM t", "EN DASH is not SQL"),
        ("SELECT a▸\u200b FROM t", "ZERO WIDTH SPACE is not SQL"),
        ("SELECT '日本', 1 ▸2", "Syntax error at 2"),
        ("SELECT 1\n\n▸INSERT INTO t VALUES (1)", "INSERT is not supported"),
        ("SELECT 'Citt▸\udce0'", "Save the script as UTF-8"),
        ("SELECT * FROM a LEFT ▸JOIN b JOIN c ON p", "This join needs a condition"),
        ("CREATE ▸INDEX i ON t (a)", "CREATE INDEX is not supported"),
        ("CREATE VIEW v ▸SELECT 1", "Write CREATE VIEW name AS SELECT"),
        ("CREATE VIEW v ▸AS", "The query is missing"),
        ("CREATE TABLE t (a▸, b INT)", "The column a needs a type"),
        ("CREATE TABLE t (a INT ▸DEFAULT 1)", "DEFAULT is not supported"),
        ("CREATE TABLE t (a INT, WATERMARK FOR a AS ▸b)", "follows its own column"),
        ("FROM TABLE(▸CUMULATE(TABLE t, DESCRIPTOR(ts), 1, 2))", "CUMULATE is not supported"),
        ("FROM TABLE(▸HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR))", "An argument is missing"),
    ],
)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_error_gives_its_line_column_and_cause(marked, message, start, newline):
    before = marked.partition("▸")[0].split("\n")
    with pytest.raises(SqlError, match=re.escape(message)) as caught:
        Script(start + marked.replace("▸", "").replace("\n", newline))
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)


@pytest.mark.parametrize(
    ("kind", "text"),
    [(exp.Anonymous, "f(b, g(1))"), (exp.Where, "WHERE a > $1"), (exp.Case, "CASE WHEN p THEN 1")],
)
def test_the_planner_can_point_at_any_node(kind, text):
    script = Script("SELECT 1;\nSELECT f(b, g(1)), CASE WHEN p THEN 1 END FROM t WHERE a > $1")
    shown = str(script.error(script.statements[1].find(kind), "Wrong."))
    heading, line, marker = shown.split("\n")
    assert heading.startswith("line 2, column ")
    assert line[marker.index("^") : len(marker)] == text


def test_question_marks_are_numbered_across_the_script():
    script = Script("SELECT ?, '?'; SELECT ? + $name")
    found = [[each.name for each in s.find_all(exp.Placeholder)] for s in script.statements]
    assert found == [["1"], ["2", "name"]]


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TABLE t (name String, age Integer, height Float)",
        "CREATE TABLE t (\n\tname String\n\tage Integer\n\theight Float\n)",
        "create table t (name varchar(20) age int height double precision,);",
        'CREATE OR REPLACE TEMP TABLE "t" ("name" TEXT NULL, age BIGINT, height REAL)',
        "CREATE TABLE IF NOT EXISTS t (name STRING COMMENT 'in full', age SMALLINT, height DOUBLE)",
    ],
)
def test_spellings_of_create_table(text):
    expected = pa.schema({"name": types.TEXT, "age": types.INTEGER, "height": types.FLOAT})
    assert table(text) == parse.TableDefinition("t", expected, (), {})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("DECIMAL(10, 2)", pa.decimal128(10, 2)),
        ("NUMERIC", pa.decimal128(18, 3)),
        ("TIMESTAMP(3)", types.TIMESTAMP),
        ("TIMESTAMP_LTZ(3)", types.TIMESTAMP),
        ("TIMESTAMP WITH TIME ZONE", types.TIMESTAMP),
        ("TIMESTAMP(3) WITH LOCAL TIME ZONE", types.TIMESTAMP),
        ("BOOL", types.BOOLEAN),
        ("INT[][]", pa.list_(pa.list_(types.INTEGER))),
        ("ARRAY<STRING>", pa.list_(types.TEXT)),
        ("STRUCT(x DOUBLE, y DATE[])", pa.struct({"x": types.FLOAT, "y": pa.list_(types.DATE)})),
        ("ROW<x DOUBLE, y ROW<z INT>>", pa.struct({"x": types.FLOAT, "y": pa.struct({"z": "i8"})})),
    ],
)
def test_column_types(written, expected):
    schema = table(f"CREATE TABLE t (a {written} time TIME)").schema
    assert schema == pa.schema({"a": expected, "time": types.TIME})


def test_keys_watermarks_and_options():
    definition = table("""
        CREATE TABLE bids (
            Auction BIGINT NOT NULL, dateTime TIMESTAMP(3),
            WATERMARK FOR datetime AS datetime - INTERVAL '4' SECOND,
            PRIMARY KEY (auction, datetime) NOT ENFORCED
        ) WITH ('format' = 'csv', idle = 5s, header = TRUE)""")
    assert definition.primary_key == ("Auction", "dateTime")
    assert [field.nullable for field in definition.schema] == [False, True]
    given = {"format": "csv", "idle": "5s", "header": "true"}
    assert definition.options == {"time": "dateTime", "lateness": "4 second", **given}
    assert table("CREATE TABLE t (id INT PRIMARY KEY, b INT)").primary_key == ("id",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CREATE TABLE t (a Strng)", "Did you mean STRING?"),
        ("CREATE TABLE t (a INT, A INT)", "declared twice"),
        ("CREATE TABLE t (a DECIMAL(40, 2))", "p from 1 to 38"),
        ("CREATE TABLE t (truck INT, PRIMARY KEY (truk))", "Did you mean truck?"),
        ("CREATE TABLE t (a INT PRIMARY KEY, b INT PRIMARY KEY)", "one primary key"),
        ("CREATE TABLE t (a INT) WITH (x = '1', X = '2')", "given twice"),
        ("CREATE TABLE t AS SELECT 1", "Write CREATE VIEW"),
    ],
)
def test_a_wrong_table_is_refused(text, message):
    with pytest.raises(SqlError, match=re.escape(message)):
        table(text)


@pytest.mark.parametrize(
    ("flink", "plain"),
    [
        ("TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), {a}))", "TUMBLE(t, ts, {a})"),
        ("TUMBLE(TABLE t, DESCRIPTOR(ts), {a}) AS w", "TUMBLE(t, ts, {a}) AS w"),
        ("TABLE(HOP(TABLE t, DESCRIPTOR(ts), {a}, {b}))", "HOP(t, ts, {a}, {b})"),
        (
            "TABLE(HOP(DATA => TABLE t, TIMECOL => DESCRIPTOR(ts), SIZE => {b}, SLIDE => {a}))",
            "HOP(t, ts, {a}, {b})",
        ),
        (
            "TABLE(SESSION(TABLE t PARTITION BY (k, j), DESCRIPTOR(ts), {a}))",
            "SESSION(t, ts, {a}, k, j)",
        ),
    ],
)
def test_flinks_window_functions(flink, plain):
    lengths = {"a": "INTERVAL '1' MINUTE", "b": "INTERVAL '5' MINUTES"}
    ours, expected = (Script(f"SELECT * FROM {each.format(**lengths)}") for each in (flink, plain))
    assert ours.statements == expected.statements
    assert ours.statements[0].find(exp.Anonymous).name == plain.partition("(")[0]


@pytest.mark.parametrize("filler", ["x", "é"])
def test_a_script_over_a_megabyte_is_refused_unread(monkeypatch, filler):
    room = (MAX_SCRIPT_BYTES - len("SELECT ''")) // len(filler.encode())
    assert len(Script(f"SELECT '{filler * room}'").statements) == 1
    monkeypatch.delattr(parse, "tokenize")
    with pytest.raises(SqlError, match="over 1 MB"):
        Script(f"SELECT '{filler * (room + 1)}'")


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("(", ")"),
        ("abs(", ")"),
        ("[", "]"),
        ("{'a': ", "}"),
        ("(SELECT ", ")"),
        ("CAST(", " AS INT)"),
        ("date(", ")"),
        ("CASE WHEN p THEN ", " END"),
        ("NOT ", ""),
        ("- ", ""),
    ],
)
@pytest.mark.timeout(30)
def test_nesting_is_taken_to_200_levels_and_refused_far_beyond(opening, closing):
    assert len(Script(f"SELECT {opening * 200}a{closing * 200}").statements) == 1
    with pytest.raises(SqlError, match="nested over 200 deep"):
        Script(f"SELECT {opening * 20_000}a{closing * 20_000}")


@pytest.mark.timeout(30)
def test_a_long_chain_of_joins_with_no_condition_is_read():
    chain = " JOIN b INNER JOIN (FROM c) d CROSS JOIN e NATURAL LEFT JOIN f LEFT JOIN g ON p" * 20
    joins = Script(f"SELECT * FROM a{chain}").statements[0].args["joins"]
    found = [(join.method, join.side, join.kind, bool(join.args.get("on"))) for join in joins]
    bare, cross = ("", "", "", False), ("", "", "CROSS", False)
    assert found == [bare, bare, cross, ("NATURAL", "LEFT", "", False), ("", "LEFT", "", True)] * 20


@pytest.mark.parametrize(("opening", "closing"), [("ARRAY[", "]"), ("timestamp(", ")")])
@pytest.mark.timeout(30)
def test_deeply_nested_type_names_are_refused(opening, closing):
    assert len(Script(f"SELECT {opening * 8}a{closing * 8}").statements) == 1
    with pytest.raises(SqlError, match="nested over 8 deep"):
        Script(f"SELECT {opening * 100}a{closing * 100}")


def test_the_201st_bracket_is_the_one_refused():
    with pytest.raises(SqlError, match="line 1, column 208: Brackets are nested over 200 deep"):
        Script(f"SELECT {'(' * 201}1{')' * 201}")


def test_a_damaged_script_is_read_or_refused_but_never_crashes():
    whole = f"""{SCRIPT};
        CREATE TABLE b (a ARRAY<INT>, t TIMESTAMP(3), WATERMARK FOR t AS t - INTERVAL '4' SECOND)
        WITH (x = 'y'); WITH c AS (SELECT CASE WHEN a[1] > ? THEN {{'k': 1}} END FROM b)
        SELECT * FROM TABLE(SESSION(TABLE c PARTITION BY k, DESCRIPTOR(t), INTERVAL '1' HOUR))"""
    rng, words, refused = random.Random(1), re.findall(r"\w+|'[^']*'|\s+|.", whole), 0
    for _ in range(600):
        damaged = list(words)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(words))] = rng.choice(["", f" {rng.choice(words)} "])
        try:
            Script("".join(damaged[: rng.choice([None, rng.randrange(len(words))])]))
        except SqlError:
            refused += 1
    assert 0 < refused < 600
