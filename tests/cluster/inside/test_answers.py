"""A sample of the other suites' questions. To ask them all:

FLOWGRAPH_TEST_SETTINGS="engine=ray workers=2" python -m benchmarks.isolation pytest tests/sql
"""

import random

import numpy as np
import pyarrow as pa
import pytest

from flowgraph.spatial import GeoSet
from tests.cluster.inside.support import losing, on_ray, saved, small_spans
from tests.flow_settings import flow_settings
from tests.functions import oracle
from tests.functions.test_against_duckdb import CASES
from tests.random_queries.runner import Oracle, check, make_scenario
from tests.spatial.oracle import assert_same_events, expected_events
from tests.spatial.support import events_by_key, lattice_regions, ping_table
from tests.spatial.test_crossings_exact import LATTICES, lattice_pings
from tests.sql.test_cases import as_tables, make_rows, read_cases
from tests.support import assert_same, duck, run

pytestmark = pytest.mark.usefixtures("ray_cluster")
SAMPLE = 40


@pytest.mark.parametrize("is_rough", [False, True], ids=["plain", "a hot key and a lost worker"])
async def test_sql_cases_over_files_give_the_batch_answer(tmp_path, is_rough):
    rows, draw = make_rows(), random.Random(is_rough)
    for each in rows.values():
        each.sort(key=lambda row: row["ts"].timestamp() + draw.uniform(0, 3))
        for row in each[::2] if is_rough else ():
            row.update(k=2, s="a")
    tables, flow = as_tables(rows), on_ray()
    for name, table in tables.items():
        flow.source(name, saved(table, tmp_path / f"{name}.parquet", 9))
    cases = [case for case in read_cases() if not case.refused and "CREATE" not in case.script]
    views = [(case, flow.sql(case.script)) for case in draw.sample(cases, min(len(cases), SAMPLE))]
    with small_spans(9), losing(*[3 * SAMPLE] * is_rough):
        await flow.run()
    for case, view in views:
        assert_same(view, duck(case.expected, tables), case.is_ordered)
    assert flow.stats().cluster.exchanged_bytes > 0
    assert flow.errors.rows() == flow.rejected.rows() == []


def test_random_queries_give_the_batch_answer_after_every_step_though_a_worker_is_lost(monkeypatch):
    monkeypatch.setattr("tests.random_queries.runner._PATIENCE", 280)  # Five workers must start.
    with flow_settings("engine=ray workers=2"), losing(60):
        outcome = check(make_scenario(0, 1, 9), Oracle())
    assert not outcome.faults
    assert outcome.counts["comparisons with rows"] > 10


@pytest.mark.parametrize(
    ("in_order", "max_gap", "dwell", "lattice", "losses"),
    [(False, None, 0, 1, ()), (True, 15, 0, 2, ()), (False, 25, 7, 0, (6,))],
)
async def test_crossings_give_the_exact_events(tmp_path, in_order, max_gap, dwell, lattice, losses):
    draw = np.random.default_rng(7)
    regions = lattice_regions(draw, *LATTICES[lattice], count=4)
    pings = lattice_pings(draw, *LATTICES[lattice], 160, keys=6, longest_pause=4)
    pings = [(0 if n % 2 else key, *rest) for n, (key, *rest) in enumerate(pings)]
    if not in_order:
        pings = [pings[i] for i in np.argsort(np.arange(160) + draw.uniform(0, 20, 160))]
    flow, table = on_ray(), pa.table(ping_table(pings))
    order = {"in_order_per": "truck"} if in_order else {}
    flow.source("pings", saved(table, tmp_path / "pings.parquet", 12), **order)
    flow.source("regions", GeoSet(regions))
    options = f", dwell => '{dwell}s'" + f", max_gap => '{max_gap}s'" * bool(max_gap)
    events = flow.sql(f"SELECT * FROM crossings(pings, regions, key => truck{options})")
    with small_spans(12), losing(*losses):
        await flow.run()
    expected = expected_events(pings, regions, max_gap and max_gap * 10**6, dwell * 10**6, in_order)
    assert_same_events(events_by_key(events.to_arrow()), expected)


async def test_rows_are_aggregated_before_they_are_exchanged(tmp_path):
    draw, size = np.random.default_rng(0), 200_000
    keys = np.where(np.arange(size) % 2, 7, draw.integers(0, 50, size))
    times = pa.array(np.arange(size) * 100, pa.timestamp("us", "UTC"))
    table = pa.table({"ts": times, "k": keys, "x": draw.random(size), "unread": draw.random(size)})
    script = """
        CREATE VIEW totals AS SELECT k, count(*), avg(x), max(x) FROM t GROUP BY k;
        CREATE VIEW whole AS SELECT sum(x), stddev(x) FROM t;
        CREATE VIEW windows AS
        SELECT window_start, k, sum(x) FROM TUMBLE(t, ts, INTERVAL '5' SECOND) GROUP BY ALL
    """
    flow, local = on_ray(), await run(script, {"t": table})
    flow.source("t", saved(table, tmp_path / "t.parquet", 25_000))
    flow.sql(script)
    with small_spans(25_000):
        await flow.run()
    for name, view in flow.views.items():
        assert_same(view, local[name])
    starts = flow["windows"].to_arrow()[0].to_pylist()
    assert starts == sorted(starts)
    assert 0 < flow.stats().cluster.exchanged_bytes < 2 * size


def test_every_function_can_be_sent_to_a_worker():
    from flowgraph.cluster.shipping import dumps, loads

    for case in CASES:
        expr = oracle.bound(case.partition(" <=> ")[0])
        assert repr(oracle.ours(loads(dumps(expr)))) == repr(oracle.ours(expr)), case
