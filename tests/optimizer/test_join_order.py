"""What is estimated and chosen before the first row flows."""

import json
import threading
from itertools import permutations
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

import flowgraph as fg
from benchmarks.join_queries import FIVE_WAY, QUERIES, Query, any_order, shop
from flowgraph.plan.cost import sampling, statistics
from flowgraph.plan.cost.arranged import Arranged
from flowgraph.plan.cost.chooser import Chooser
from flowgraph.plan.cost.search import cheapest
from flowgraph.plan.graph import Graph
from tests.support import TIMESTAMP, assert_same, at, duck

SHOP = shop(100_000)


def flow_of(script, tables=SHOP, options=(), **settings):
    flow = fg.Flow(**settings)
    for name, table in tables.items():
        flow.source(name, table, **dict(options).get(name, {}))
    flow.sql(script)
    return flow


def nodes(flow, kind, analyze=False):
    found = json.loads(flow.explain("json", analyze=analyze))["nodes"]
    return [each for each in found if each["kind"] == kind]


def orders(flow):
    return [each["detail"] for each in nodes(flow, "join_order")]


def numbers(**columns):
    return pa.table({name: np.asarray(values) for name, values in columns.items()})


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
async def test_skewed_and_correlated_joins_are_estimated_well_and_answered_right(query):
    await (flow := flow_of(query.sql)).run()
    assert_same(flow["q1"], duck(query.sql, SHOP))
    for join in nodes(flow, "join", analyze=True):
        # Below a few hundred rows, chance decides what a sample holds.
        sizes = join["rows"] + 200, join["estimated_rows"] + 200
        assert max(sizes) / min(sizes) < 2, join


def test_the_written_order_changes_neither_plan_nor_identity():
    found = set()
    for tables in Random(0).sample(list(permutations(FIVE_WAY.tables.split())), 6):
        flow = flow_of(Query(" ".join(tables), FIVE_WAY.where).sql)
        graph = flow._graph(flow._catalog)
        assert "cross" not in str([each["detail"] for each in nodes(flow, "join")])
        found.add((*orders(flow), flow._identities[graph.ends[graph.queries[0]]]))
    assert len(found) == 1


@pytest.mark.parametrize("name", ["six tables", "a cycle", "many to many"])
def test_no_order_costs_less_than_the_one_found(name):
    chooser, random = Chooser({}, statistics.Statistics()), Random(0)
    graph = Graph(flow_of(QUERIES[name].sql)._catalog.views, by_cost=chooser.order_joins)
    [region] = [each.region for each in graph.nodes if isinstance(each, Arranged)]
    model = chooser.model(region)
    costs = {model.seconds(any_order(model, random)) for _ in range(500)}
    assert len(costs) > 50
    assert cheapest(model, region.written).seconds <= min(costs) * (1 + 1e-9)


async def test_an_equality_that_only_follows_from_others_is_joined_by():
    tables = {
        "a": numbers(k=range(2000)),
        "big": numbers(k=np.arange(60_000) % 4000, v=range(60_000)),
        "c": numbers(k=range(1990, 3990)),
    }
    query = "SELECT v FROM a JOIN big ON a.k = big.k JOIN c ON big.k = c.k"
    await (flow := flow_of(query, tables)).run()
    assert orders(flow) in (["big + [a + [c]]"], ["big + [c + [a]]"])
    assert_same(flow["q1"], duck(query, tables))


async def test_many_inputs_are_ordered_greedily_with_no_cross_join():
    tables = {f"t{n}": numbers(a=range(200), b=range(1, 201)) for n in range(14)}
    apart = [*list(tables)[::2], *list(tables)[1::2]]
    links = " AND ".join(f"t{n}.b = t{n + 1}.a" for n in range(13))
    query = f"SELECT t0.a, t13.b FROM {', '.join(apart)} WHERE {links} AND t7.a < 50"
    flow = flow_of(query, tables)
    assert not [each for each in nodes(flow, "join") if "cross" in each["detail"]]
    await flow.run()
    assert_same(flow["q1"], duck(query, tables))


@pytest.mark.parametrize("kind", ["", "LEFT", "SEMI", "ANTI"])
async def test_the_large_side_passes_without_being_stored(kind):
    query = f"SELECT sum(amount) FROM sales {kind} JOIN stores ON store = stores.id AND area < 0.5"
    await (flow := flow_of(query)).run()
    [join] = nodes(flow, "join", analyze=True)
    assert 200 < join["state_rows"] < 1000
    assert_same(flow["q1"], duck(query, SHOP))


@pytest.mark.parametrize("options", [{"lateness": "1s"}, {"replay": "1000x"}])
def test_a_source_that_keeps_pace_is_never_loaded_first(options):
    timed = pa.table({"k": [1, 2], "ts": pa.array([at(0), at(1)], TIMESTAMP)})
    tables = {"paced": timed, "other": pa.concat_tables([timed] * 500)}
    query = "SELECT count(*) FROM paced JOIN other USING (k)"
    assert orders(flow_of(query, tables)) == ["other + [paced]"]
    assert "[paced]" not in orders(flow_of(query, tables, {"paced": options}))[0]


async def test_a_stream_keeps_its_clock_however_small_it_is():
    pings = pa.table({"ts": pa.array(map(at, range(9)), TIMESTAMP), "customer": range(9)})
    flow = flow_of(
        "SELECT window_start, count(*) FROM stream(pings, 3000) p "
        "JOIN customers c ON p.customer = c.id JOIN cities ON city = cities.id WHERE size > 0",
        SHOP | {"pings": pings},
    )
    assert "[pings" not in orders(flow)[0]
    await flow.run()
    assert_same(flow["q1"], [(at(0), 3), (at(3), 3), (at(6), 3)])


async def test_a_condition_that_can_fail_meets_the_same_rows():
    tables = {
        "a": numbers(k=range(3000), text=["x" if n % 1000 == 7 else "1" for n in range(3000)]),
        "b": numbers(k=range(3000), n=[1] * 3000),
        "c": numbers(k=[1, 7]),
    }
    query = "SELECT a.k FROM a JOIN b ON a.k = b.k AND text::INT <= n JOIN c ON c.k = a.k"
    flows = [flow_of(query, tables, optimize=each) for each in (True, False)]
    for flow in flows:
        await flow.run()
        assert_same(flow["q1"], [(1,)])
    assert flows[0].errors.count == flows[1].errors.count > 0


def test_a_table_that_is_joined_with_itself_does_not_just_find_its_own_sample():
    flow = flow_of("SELECT count(*) FROM sales a JOIN sales b USING (id)")
    graph = flow._graph(flow._catalog)
    [join] = [each for each in graph.nodes if each.kind == "join"]
    assert 80_000 < statistics.Statistics().rows(join) < 120_000


def test_rows_beyond_the_part_that_was_read_are_allowed_for(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_SECONDS", 0)
    pq.write_table(SHOP["sales"], file := tmp_path / "sales.parquet", row_group_size=20_000)
    query = "SELECT sum(age) FROM sales JOIN customers c ON customer = c.id WHERE day > 200"
    assert orders(flow_of(query, SHOP | {"sales": file})) == ["sales + [customers]"]


async def test_planning_takes_no_row_of_a_generator_and_calls_no_function():
    calls, flow = [], fg.Flow()

    def is_odd(number: int) -> bool:
        calls.append(number)
        return number % 2 == 1

    flow.function(is_odd)
    flow.source("once", ({"k": each} for each in range(5)), {"k": int})
    flow.source("t", numbers(k=range(10)))
    view = flow.sql("SELECT k FROM once JOIN t USING (k) JOIN t u USING (k) WHERE is_odd(t.k)")
    assert orders(flow) and not calls
    await flow.run()
    assert_same(view, [(1,), (3,)])


async def test_sources_are_sampled_only_for_a_choice_and_never_on_the_flows_loop(monkeypatch):
    threads = []

    def glimpse(origin):
        threads.append(threading.current_thread())
        return sampling.glimpse(origin)

    monkeypatch.setattr(statistics, "glimpse", glimpse)
    flow = flow_of("SELECT count(*) FROM sales WHERE day > 3")
    flow.input("live", {"store": int})
    flow.sql("SELECT area FROM live JOIN stores ON store = id")
    async with flow:
        await flow.sync()
        assert not threads
        added = flow.sql(FIVE_WAY.sql)
        flow.explain()
        await flow.sync()
        assert "estimated" in flow.explain(analyze=True)
    assert len(threads) == 5 and threading.current_thread() not in threads
    assert_same(added, duck(FIVE_WAY.sql, SHOP))


@pytest.mark.parametrize(("points", "kind"), [(60, "join"), (6000, "spatial_join")])
async def test_regions_are_indexed_only_for_enough_points(points, kind):
    random = np.random.default_rng(0)
    shapes = shapely.to_wkb(shapely.buffer(shapely.points(random.random((50, 2))), 0.4))
    lon, lat = random.random((2, points))
    lon[:2] = np.nan, 999
    tables = {
        "zones": pa.table({"owner": np.arange(52) % 50, "shape": [*shapes, b"broken", None]}),
        "pings": numbers(owner=np.arange(points) % 60 - 1, lon=lon, lat=lat),
    }
    query = (
        "SELECT p.owner, lon FROM pings p JOIN zones z "
        "ON p.owner = z.owner AND ST_Contains(shape, ST_Point(lon, lat))"
    )
    chosen, plain = (flow_of(query, tables, optimize=each) for each in (True, False))
    assert nodes(chosen, kind) and nodes(plain, "spatial_join")
    await chosen.run()
    await plain.run()
    assert chosen["q1"].count > 5
    assert_same(chosen["q1"], plain["q1"])
    assert chosen.errors.count == plain.errors.count > 1


def test_analysis_needs_a_run():
    with pytest.raises(fg.FlowStateError, match="has not run"):
        flow_of(FIVE_WAY.sql).explain(analyze=True)


async def test_a_question_to_the_views_is_ordered_too():
    flow = flow_of("CREATE VIEW v AS SELECT id FROM sales", {"sales": SHOP["sales"]})
    await flow.run()
    # As written, it would start with ten billion pairs.
    answer = flow.query("SELECT count(*) FROM v a, v b, v c WHERE a.id = c.id AND b.id = c.id")
    assert_same(answer, [(100_000,)])
