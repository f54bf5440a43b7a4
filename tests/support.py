"""Running a script on tables, and asking DuckDB the same."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa

import flowgraph as fg
import tests.flow_settings  # noqa: F401
from flowgraph.core.batch import Batch

T0 = datetime(2024, 1, 1, tzinfo=UTC)
TIMESTAMP = pa.timestamp("us", "UTC")


def at(seconds):
    return T0 + timedelta(seconds=seconds)


async def run(script, tables, **options):
    """The flow after it has read the tables, as sources with these options."""
    flow = fg.Flow()
    for name, table in tables.items():
        flow.source(name, table, **options)
    flow.sql(script)
    await flow.run()
    return flow


def duck(query, tables):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as batch:
        batch.execute("SET TimeZone = 'UTC'")
        for name, table in tables.items():
            batch.register(name, table)
        return batch.sql(query).to_arrow_table()


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _plain(value, digits):
    """The value as a key that sorts, with numbers of all kinds rounded alike."""
    if isinstance(value, pa.MonthDayNano):
        return _plain(timedelta(value.days, microseconds=value.nanoseconds // 1000), digits)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return 0, tuple(_plain(each, digits) for each in value)
    if isinstance(value, datetime):
        return 0, value.replace(tzinfo=None)
    if isinstance(value, float | Decimal) and not (math.isfinite(value) and value == int(value)):
        return (1,) if value != value else (0, float(f"{value:.{digits}g}"))
    return (2,) if value is None else (0, value)


def _close(a, b):
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    rounded = isinstance(a, float) or isinstance(b, float)
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) if rounded else a == b


def assert_same(found, expected, ordered=False):
    """The same rows, as often, up to floating-point rounding. Takes views, tables or tuples."""

    def rows(given):
        given = given.to_arrow() if hasattr(given, "to_arrow") else given
        given = tuples(given) if isinstance(given, pa.Table) else list(given)
        given = given if ordered else sorted(given, key=lambda row: _plain(row, 7))
        return given, [_plain(row, 17) for row in given]

    (found, ours), (expected, theirs) = rows(found), rows(expected)
    for place, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        assert _close(a, b), f"row {place}: {found[place:][:5]} != {expected[place:][:5]}"
    assert len(found) == len(expected), f"{found[len(expected) :][:5]} {expected[len(found) :][:5]}"


def stored(tree):
    """A copy of a saved tree that shares no array with it. It must be one that `Saved` allows."""
    if type(tree) is dict:
        assert all(type(name) is str for name in tree)
        return {name: stored(part) for name, part in tree.items()}
    if type(tree) is list:
        return [stored(part) for part in tree]
    if type(tree) is np.ndarray:
        assert tree.dtype.kind in "biuf"
        assert tree.flags.c_contiguous
        return tree.copy()
    if type(tree) is Batch:
        columns = [pa.concat_arrays([each]) for each in tree.columns()]
        return Batch(columns, tree.size, stored(tree.weights))
    assert type(tree) in (type(None), bool, int, float, str, bytes), type(tree)
    assert type(tree) is not int or -(2**63) <= tree < 2**63
    return tree


def round_trip(old, fresh):
    """`fresh`, restored from a copy of what `old` saves."""
    fresh.restore(stored(old.save()))
    return fresh
