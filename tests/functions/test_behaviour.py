"""Failing rows, lazy guards, error messages, and each place where we differ from DuckDB."""

import datetime as dt
import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from flowgraph import functions
from flowgraph.core import types
from flowgraph.core.batch import Batch
from flowgraph.core.errors import SqlError
from flowgraph.core.expr import Column, compute
from flowgraph.functions import call, literal
from flowgraph.sql.names import output_name
from flowgraph.sql.parse import Script
from tests.functions import oracle

ROOT = Path(__file__).parents[2]


def run(sql, **given):
    """The values, and each failed row's reason, when the named columns hold these values."""
    size = len(next(iter(given.values()), [None]))
    fields = oracle.TABLE.schema
    columns = [pa.array(given.get(each.name, [None] * size), each.type) for each in fields]
    _, values, failures = compute([oracle.bound(sql)], Batch.of([*columns, pa.array(range(size))]))
    reasons = {
        row: each.reason for each in failures for row in each.rows.column(len(fields)).to_pylist()
    }
    return values.column(0).to_pylist(), reasons


def utc(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    ("sql", "column", "good", "bad", "result", "reason"),
    [
        ("i + 1", "i", 1, 2**63 - 1, 2, "too large for a BIGINT"),
        ("abs(i)", "i", -1, -(2**63), 1, "too large for a BIGINT"),
        ("round(i, -1)", "i", 15, 2**63 - 1, 20, "too large for a BIGINT"),
        ("factorial(i)", "i", 3, 21, 6, "too large for a BIGINT"),
        ("list_sum(l)", "l", [1, 2], [2**62, 2**62], 3, "too large for a BIGINT"),
        ("6 // i", "i", 2, 0, 3, "division by zero"),
        ("s::BIGINT", "s", "7", "seven", 7, "not a valid BIGINT"),
        ("s::DATE", "s", "2024-02-29", "2023-02-29", dt.date(2024, 2, 29), "not a valid DATE"),
        ("words::BIGINT[]", "words", ["1"], ["1", "x"], [1], "not a valid BIGINT"),
        ("x::DECIMAL(3,1)", "x", 1.25, 100.0, Decimal("1.3"), "does not fit a DECIMAL(3,1)"),
        ("to_timestamp(i)", "i", 0, 1_700_000_000_000, utc(1970, 1, 1), "epoch_ms takes ms"),
        ("DATE '2024-01-01' + i", "i", 1, 2**63 - 1, dt.date(2024, 1, 2), "years 1 to 9999"),
        ("DATE '2024-01-31' + to_months(i)", "i", 1, 10**6, utc(2024, 2, 29), "years 1 to 9999"),
        ("hour(timezone('Japan', ts))", "ts", utc(1970, 1, 1), dt.datetime.max, 9, "1 to 9999"),
        (
            "year(time_bucket('5d', d))",
            "d",
            dt.date(2024, 6, 1),
            dt.date.min,
            2024,
            "1 to 9999",
        ),
        ("year(date_trunc('decade', d))", "d", dt.date(2024, 6, 1), dt.date.min, 2020, "1 to 9999"),
        ("to_days(i)", "i", 1, 2**40, dt.timedelta(1), "too long"),
        ("make_date(2023, 2, i)", "i", 28, 29, dt.date(2023, 2, 28), "no such date"),
        ("strptime(s, '%Y')", "s", "2024", "20x4", utc(2024, 1, 1), "of the form %Y"),
        ("regexp_matches('a', s)", "s", "a", "(", True, "missing )"),
        ("hour(timezone(s, epoch_ms(0)))", "s", "Asia/Tokyo", "Mars", 9, "no time zone Mars"),
        ("repeat('ab', i)", "i", 2, 2**62, "abab", "over 10,000 long"),
        ("lpad('a', i, '.')", "i", 2, 10**9, ".a", "over 10,000 long"),
        ("range(-1, i)", "i", 1, 2**63 - 1, [-1, 0], "over 10,000 long"),
    ],
)
def test_only_the_failing_rows_are_lost(sql, column, good, bad, result, reason):
    values, reasons = run(sql, **{column: [good, bad, None, good, bad]})
    assert values == [result, None, result]
    assert sorted(reasons) == [1, 4]
    assert all(reason in each for each in reasons.values())


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("CASE WHEN n = 0 THEN -1 ELSE 6 // n END", [-1, 3]),
        ("CASE WHEN n = 0 THEN 0 WHEN 6 // n = 3 THEN 1 END", [0, 1]),
        ("n != 0 AND 6 // n = 3", [False, True]),
        ("6 // n = 3 AND n != 0", [False, True]),
        ("n = 0 OR 6 // n = 1", [True, False]),
        ("coalesce(nullif(n, 2), 6 // n)", [0, 3]),
        ("if(n = 0, NULL, 6 // n)", [None, 3]),
        ("try(6 // n)", [None, 3]),
    ],
)
def test_a_guard_keeps_rows_from_what_would_fail(sql, expected):
    assert run(sql, n=[0, 2]) == (expected, {})


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("typeof(1::INTEGER) || typeof(1::FLOAT) || typeof(1.5)", "BIGINTDOUBLEDOUBLE"),
        ("99999999.99::DECIMAL(10,2) * 99999999.99", Decimal("9999999998000000.0001")),
        ("INTERVAL '1.5' HOUR", dt.timedelta(minutes=90)),
        ("hour(INTERVAL 30 HOUR)", 6),
        ("epoch_ms(0) AT TIME ZONE 'Asia/Tokyo'", utc(1970, 1, 1, 9)),
        ("strftime(DATE '2024-01-02', '%F %Z')", "2024-01-02 UTC"),
        ("strptime('10:00Z', '%H:%M%z')", utc(1900, 1, 1, 10)),
        ("reverse('e' || chr(769))", "\u0301e"),
        ("string_split('a', NULL)", None),
        ("regexp_extract_all('a', 'a(x)?', 1)", [""]),
        ("list_distinct([2, NULL, 1, 2])", [2, 1]),
        ("printf('%s', 1)", "1"),
        ("substring('abc', 2, 9223372036854775807)", "bc"),
    ],
)
def test_documented_differences_from_duckdb(sql, expected):
    assert run(sql) == ([expected], {})


@pytest.mark.parametrize("zone", ["Europe/Rome", "America/Sao_Paulo", "Australia/Lord_Howe"])
@pytest.mark.parametrize("year", [2015, 2024, 2040, 2100])
def test_zones_agree_with_python_in_every_hour_of_a_year(zone, year):
    times = [utc(year, 1, 1) + dt.timedelta(hours=hour) for hour in range(365 * 24)]
    clocks = [each.astimezone(ZoneInfo(zone)).replace(tzinfo=dt.UTC) for each in times]
    column, batch = Column(0, types.TIMESTAMP, "ts"), Batch.of([pa.array(times, types.TIMESTAMP)])
    shown = call("timezone", literal(zone), column)
    assert shown.evaluate(batch) == pa.array(clocks, types.TIMESTAMP)
    again = call("timezone", literal(zone), call("from_timezone", literal(zone), shown))
    assert again.evaluate(batch) == shown.evaluate(batch)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("now()", "its value changes between runs"),
        ("CURRENT_DATE", "its value changes between runs"),
        ("random()", "its value changes between runs"),
        ("uper(s)", "There is no function uper. Did you mean upper?"),
        ("date_format(ts, 'yyyy')", "Use strftime("),
        ("timestampdiff(MINUTE, ts, us)", "Use date_sub("),
        ("upper(n)", "upper cannot be applied to (BIGINT). It takes (VARCHAR). Check"),
        ("if(p, 1)", "It takes (test, then, otherwise)"),
        ("s + t", "(VARCHAR, VARCHAR). Join text with ||"),
        ("ts + 1", "(TIMESTAMP, BIGINT). Write a length of time as in INTERVAL 5 MINUTE."),
        ("ts > 5", "TIMESTAMP and BIGINT cannot be mixed"),
        ("n::TIMESTAMP", "use to_timestamp or epoch_ms"),
        ("n::BIGNIT", "Did you mean BIGINT?"),
        ("date_trunc('dya', ts)", "no unit dya. Did you mean day?"),
        ("date_trunc(s, ts)", "must be a constant VARCHAR, not s"),
        ("time_bucket(INTERVAL 0 DAY, ts)", "must be positive"),
        ("INTERVAL 1 MONTH", "has no fixed length"),
        ("INTERVAL 'soon'", "'soon' is not an interval"),
        ("strftime(ts, '%Q')", "%Q is not a code here"),
        ("strftime(ts, 'yyyy-MM-dd')", "Write them as in '%Y-%m-%d"),
        ("ts AT TIME ZONE 'Europe/Roma'", "Did you mean Europe/Rome?"),
        ("regexp_matches(s, '(')", "missing )"),
        ("regexp_matches(s, 'a', 'g')", "g is not an option here"),
        ("regexp_extract_all(s, 'a*')", "matches empty text"),
        ("s LIKE 'a!' ESCAPE '!'", "ends with its escape character"),
        ("format('{} {}', n)", "more fields than there are values"),
        ("format('{0.__class__}', n)", "The template of format is wrong"),
        ("printf('%999999999d', n)", "over 10,000 wide"),
        ("printf('%d', s)", "does not suit a VARCHAR"),
        ("r.c", "r has no field c. Choose from: a, b."),
        ("l < l", "has no order"),
        ("n = ANY(l)", "Write value IN list"),
        ("l[1:3:2]", "STEP is not supported"),
        ("1 // 0", "division by zero"),
        ("sum(n)", "The aggregate sum cannot be used here"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(sql, message):
    with pytest.raises(SqlError, match=re.escape(message)):
        oracle.bound(sql)


def test_an_error_points_at_the_innermost_call():
    with pytest.raises(SqlError) as caught:
        oracle.bound("1 +\n  length(uper(s))")
    assert (caught.value.line, caught.value.column) == (2, 10)


def test_long_flat_conditions_are_taken_and_deep_ones_refused():
    assert run(" OR ".join(f"n = {each}" for each in range(2000)), n=[1999, -1])[0] == [True, False]
    assert run("abs(" * 150 + "n" + ")" * 150, n=[-1])[0] == [1]
    with pytest.raises(SqlError, match="nested over 200 deep"):
        oracle.bound(" + ".join(["n"] * 300))
    with pytest.raises(SqlError, match="over a million parts"):
        oracle.bound("CASE " * 40 + "n" + " WHEN 1 THEN 2 WHEN 3 THEN 4 END" * 40)


def test_spellings_of_one_expression_are_equal():
    assert oracle.bound("UCASE(s) || substr(t, 1, 2)") == oracle.bound("upper(s)||substring(t,1,2)")
    assert oracle.bound("EXTRACT(HOUR FROM ts)") == oracle.bound("hour(ts)")
    assert oracle.bound("date_trunc('day', ts)") != oracle.bound("date_trunc('hour', ts)")
    assert oracle.bound("round(m, 1)") != oracle.bound("trunc(m, 1)")


@pytest.mark.parametrize("sql", ["n + 1", "hour(ts)", "upper(s)", "n > 1 AND p", "count(*)", "r.a"])
def test_an_unnamed_column_is_named_as_in_duckdb(sql):
    with oracle.connect() as connection:
        [expected] = connection.sql(f"SELECT {sql} FROM edges").columns
    assert output_name(Script(f"SELECT {sql}").statements[0].expressions[0]) == expected


def test_the_machines_zone_does_not_matter_and_nothing_heavy_is_imported():
    program = """
import sys
from flowgraph.functions import call, literal
time = call("strptime", literal("2024-07-01 23:30"), literal("%Y-%m-%d %H:%M"))
day = call("date_trunc", literal("day"), time)
print(call("epoch", time), call("strftime", day, literal("%c")))
print(*{"numba", "pandas", "sqlglot"} & set(sys.modules), end="")
"""
    environment = {**os.environ, "TZ": "Pacific/Auckland"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed == "1719876600.0 '2024-07-01 00:00:00'\n"


def test_every_function_is_in_the_reference():
    page = (ROOT / "docs" / "functions.md").read_text(encoding="utf-8").replace("\\|", "|")
    documented = {code.partition("(")[0].lower() for code in re.findall(r"`([^`\n]+)`", page)}
    missing = {name for name in functions.names() if name not in documented}
    assert {name for name in missing if name.replace("_", " ") not in documented} == set()
