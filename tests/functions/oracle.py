"""Evaluates an expression over a table of edge values, here and in DuckDB, row by row."""

import datetime as dt
import math
import random
from decimal import Decimal

import duckdb
import pyarrow as pa

from flowgraph.core import types
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Column, Literal, compute
from flowgraph.functions import call, literal
from flowgraph.sql.parse import Script
from flowgraph.sql.scalars import bind

FAILS = "fails"
_MOMENTS = """2024-02-29T13:45:12.345678 1969-12-31T23:59:59.5 1970-01-01 2021-01-03T00:00:01
    2024-03-31T01:30 1900-03-01T12:00 2023-01-31T23:00 2024-10-27T00:30 2000-12-31T05:06:07"""
_TIMES = [dt.datetime.fromisoformat(each) for each in _MOMENTS.split()]
_INTEGERS = [0, 1, -1, 2, 7, -7, 15, 1000, 2**63 - 1, -(2**63), 2**53 + 1]
_FLOATS = [0.0, -0.0, 0.5, 2.5, -1.5, 0.1, 1234.5678, 1e-7, 1e15, 1e300, math.nan, math.inf]
_TEXTS = ["", "a", "abc", "ABC", " a b ", "Città", "日本語", "a,b,,c", "50%", "a_c", "x\ny", "it's"]
_NUMERALS = ["1", "-12", " 7 ", "2.5", "1e2", "0x1F", "1_000", "abc", "", "nan", "true", "9" * 20]
_STAMPS = ["2024-02-29", "2023-02-29", "2024-1-5", "2024-01-05 10:20:30.25", "2024-01-05T10:20:30Z"]
_STAMPS += ["2024-01-05 10:20", "10:20:30", "1 day 2 hours", "soon", "1969-12-31 23:59:59"]
_DECIMALS = [Decimal(each) for each in ["0", "1.5", "-2.5", "0.30", "19.99", "99999999.99", "-.05"]]
_VALUES = {
    "i j": (types.INTEGER, _INTEGERS),
    "n k": (types.INTEGER, [0, 1, 2, 3, -1, -2, 5]),
    "x y": (types.FLOAT, _FLOATS),
    "p q": (types.BOOLEAN, [True, False]),
    "s t": (types.TEXT, _TEXTS),
    "numeral": (types.TEXT, _NUMERALS),
    "stamp": (types.TEXT, _STAMPS),
    "ts us": (types.TIMESTAMP, _TIMES),
    "d e": (types.DATE, [each.date() for each in _TIMES]),
    "span": (types.INTERVAL, [dt.timedelta(seconds=each) for each in (0, 1.5, -90, 7260)]),
    "m price": (pa.decimal128(10, 2), _DECIMALS),
    "l": (pa.list_(types.INTEGER), [[], [1], [3, 1, 2], [None, 2, 2], [None]]),
    "words": (pa.list_(types.TEXT), [[], ["a"], ["b", None, "a,b", ""]]),
    "r": (pa.struct({"a": types.INTEGER, "b": types.TEXT}), [{"a": 1, "b": "x"}, {"a": None}]),
}
_ROWS = 52


def _random_value(name, type_, rng):
    """Wide enough to meet every month and sign, narrow enough for values to meet each other."""
    if name in ("numeral", "stamp"):
        moment = _random_value("ts", types.TIMESTAMP, rng).isoformat(" ")
        number = f"{rng.uniform(-999, 999):.{rng.randrange(5)}f}"
        return number if name == "numeral" else moment[: rng.choice([10, 19, 23, 26])]
    if pa.types.is_list(type_):
        items = [_random_value("n", type_.value_type, rng) for _ in range(rng.randrange(6))]
        return [None if rng.random() < 0.1 else each for each in items]
    if pa.types.is_struct(type_):
        return {each.name: _random_value("n", each.type, rng) for each in type_}
    if pa.types.is_decimal(type_):
        return Decimal(rng.randint(-99_999, 99_999)) / 100
    moment = dt.datetime(1960, 1, 1) + dt.timedelta(microseconds=rng.randrange(2**52))
    bound = 6 if name in ("n", "k") else 10 ** rng.randrange(1, 19)
    return {
        types.INTEGER: rng.randint(-bound, bound),
        types.FLOAT: rng.uniform(-1, 1) * 10 ** rng.randrange(-3, 7),
        types.BOOLEAN: rng.random() < 0.5,
        types.TEXT: "".join(rng.choices("aabbcA,, 1_%é日🚚", k=rng.choice([0, 1, 1, 2, 4, 9]))),
        types.TIMESTAMP: moment,
        types.DATE: moment.date(),
        types.INTERVAL: dt.timedelta(microseconds=rng.randint(-(2**36), 2**36)),
    }[type_]


def _column(name, type_, edges, seed):
    rng = random.Random(f"{name}{seed or ''}")
    values = [_random_value(name, type_, rng) for _ in range(12)] if seed else edges
    cycled = ([*values, None] * _ROWS)[:_ROWS]
    rng.shuffle(cycled)
    return pa.array(cycled, type_)


def table(seed=0):
    """Edge values for seed 0, and random ones for any other."""
    kinds = {name: kind for names, kind in _VALUES.items() for name in names.split()}
    return pa.record_batch({name: _column(name, *kind, seed) for name, kind in kinds.items()})


TABLE = table()


class TableScope:
    def __init__(self, script):
        self.script, self.notes = script, []

    def intercept(self, node):
        return None

    def column(self, parts, node):
        if not self.has_column(parts[0]):
            raise self.script.error(node, f"no column {parts[0]}")
        found = Column(TABLE.schema.names.index(parts[0]), TABLE[parts[0]].type, parts[0])
        for part in parts[1:]:
            found = call("struct_extract", found, literal(part))
        return found

    def has_column(self, name):
        return name in TABLE.schema.names

    def note(self, text):
        self.notes.append(text)


def bound(sql):
    script = Script(f"SELECT {sql}")
    return bind(script.statements[0].expressions[0], TableScope(script))


def ours(expr, size=_ROWS, data=TABLE):
    results = [FAILS] * _ROWS
    for batch in Batch.of([*data.columns, pa.array(range(_ROWS))]).pieces(size):
        kept, values, failures = compute([expr], batch)
        assert values.column(0).type == expr.type
        assert expr.can_fail or not failures
        assert kept.size + sum(each.rows.size for each in failures) == batch.size
        rows = kept.column(kept.width - 1).to_pylist()
        for row, value in zip(rows, values.column(0).to_pylist(), strict=True):
            results[row] = value
    return results


def connect(data=TABLE):
    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET disabled_optimizers = 'expression_rewriter'")
    naive = {name: data[name].cast(pa.timestamp("us")) for name in ("ts", "us")}
    edges = {name: data[name] for name in data.schema.names} | naive | {"place": range(_ROWS)}
    connection.from_arrow(pa.table(edges)).create("edges")
    return connection


def theirs(connection, sql, rows=range(_ROWS)):
    source = f"(FROM edges LIMIT {len(rows)} OFFSET {rows[0]})"
    try:
        return [value for (value,) in connection.execute(f"SELECT {sql} FROM {source}").fetchall()]
    except (duckdb.DataError, duckdb.InvalidInputException, duckdb.SyntaxException):
        if len(rows) == 1:
            return [FAILS]
        half = len(rows) // 2
        return theirs(connection, sql, rows[:half]) + theirs(connection, sql, rows[half:])


def same(a, b):
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-12) or (math.isnan(a) and math.isnan(b))
    if isinstance(a, dt.datetime) and isinstance(b, dt.datetime):
        return a.replace(tzinfo=None) == b.replace(tzinfo=None)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return type(a) is type(b) and a == b


def differences(connection, data, sql, reference=None):
    """For each row that differs: the values read, our answer and DuckDB's."""
    expr = bound(sql)
    answers = ours(expr, data=data)
    assert list(map(repr, answers)) == list(map(repr, ours(expr, 7, data)))
    inputs = data.select(sorted(expr.reads())).to_pylist() or [{}] * _ROWS
    rows = zip(inputs, answers, theirs(connection, reference or sql), strict=True)
    return [row for row in rows if not same(row[1], row[2])]


def with_constants(expr, data, row, columns):
    """The value in one row, when the given columns arrive as scalars."""

    def fixed(column):
        return Literal(data[column.index][row], column.type) if column.index in columns else column

    values = compute([expr.substitute(fixed)], Batch.from_arrow(data.slice(row, 1)))[1]
    return values.column(0)[0].as_py() if values.size else FAILS
