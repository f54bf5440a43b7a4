import json
from collections import Counter

import numpy as np
import pyarrow as pa

import flowgraph as fg
from tests.support import T0, TIMESTAMP, assert_same

_random = np.random.default_rng(0)
_ROWS = 400


def _with_nulls(values):
    return pa.array(values, mask=_random.random(len(values)) < 0.1)


TABLES = {
    "t": pa.table(
        {
            "ts": pa.array(int(T0.timestamp() * 1e6) + 10**6 * np.arange(_ROWS), TIMESTAMP),
            "k": _with_nulls(_random.integers(20, size=_ROWS)),
            "n": _with_nulls(_random.integers(-5, 50, size=_ROWS)),
            "x": _with_nulls(_random.integers(40, size=_ROWS) / 4),
            "s": _with_nulls(_random.choice([*"aAbBcdefghij"], _ROWS).tolist()),
        }
    ),
    "d": pa.table({"k": [*range(15), 3], "city": [*"pqrs" * 4], "w": np.arange(16) / 2}),
    "e": pa.table({"k": _random.integers(20, size=60), "m": _random.integers(9, size=60)}),
}


def flow_of(queries, tables=TABLES, live=False, **options):
    """The queries are the views v0, v1, ... If `live`, the tables are inputs with no rows yet."""
    flow = fg.Flow(**options)
    for name, table in tables.items():
        if live:
            flow.input(name, table.schema)
        else:
            flow.source(name, table, **({"batch_size": 150} if isinstance(table, pa.Table) else {}))
    for number, query in enumerate(queries):
        flow.sql(f"CREATE VIEW v{number} AS {query}")
    return flow


def graph_of(flow):
    return flow._graph(flow._catalog)


def fired(flow):
    return {rule for rules in graph_of(flow).fired.values() for rule in rules}


def kinds(flow):
    return Counter(each["kind"] for each in json.loads(flow.explain("json"))["nodes"])


async def run_on_and_off(queries, tables=TABLES, live=False):
    """The optimized flow, once it has given the same rows and errors as the plain one."""
    on, off = (flow_of(queries, tables, live, optimize=each) for each in (True, False))
    for flow in (on, off):
        async with flow:
            for name, each in flow.inputs.items():
                for piece in tables[name].to_batches(25):
                    await each.send_many(piece)
                    await flow.sync()
    for name in on.views:
        assert_same(on[name], off[name])
    reasons = [Counter((row.view, row.reason) for row in each.errors.rows()) for each in (on, off)]
    assert reasons[0] == reasons[1]
    assert on.rejected.rows() == off.rejected.rows()
    return on
