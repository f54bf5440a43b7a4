from dataclasses import replace

import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.functions import call
from flowgraph.plan.identity import Identities
from flowgraph.plan.node import walk
from flowgraph.plan.rowwise import Project, projected
from flowgraph.plan.rules.rewriting import everywhere
from tests.optimizer.support import TABLES, fired, flow_of, graph_of, kinds, run_on_and_off
from tests.random_queries.runner import make_scenario
from tests.support import assert_same, duck

HOP = "stream(t, INTERVAL '{}' SECOND, slide => INTERVAL '10' SECOND)"

# A rule, a query that it changes, and one that is then the very same.
ALIKE = [
    (
        "fold_constants",
        "SELECT k FROM (SELECT k, 'a' AS tag FROM t) WHERE upper(tag) = 'A' AND k > 3",
        "SELECT k FROM t WHERE k > 3",
    ),
    (
        "normalize_conditions",
        "SELECT k FROM t WHERE NOT (5 >= x OR k = 2)",
        "SELECT k FROM t WHERE k <> 2 AND x > 5",
    ),
    (
        "normalize_conditions",
        "SELECT k FROM t WHERE (n > k AND s = 'a') OR (x IS NULL AND k < n)",
        "SELECT k FROM t WHERE k < n AND (NOT x IS NOT NULL OR 'a' = s)",
    ),
    (
        "normalize_conditions",
        "SELECT k FROM t WHERE k NOT IN (3) AND s IN ('b', NULL, 'a', 'b') AND n NOT IN (9, 2)",
        "SELECT k FROM t WHERE k <> 3 AND s IN ('a', 'b', NULL) AND n NOT IN (2, 9)",
    ),
    (
        "normalize_conditions",
        "SELECT k IN (3, 3) AS a, s IN (NULL) AS b FROM t",
        "SELECT k = 3 AS a, s = NULL AS b FROM t",
    ),
    (
        "push_filters",
        "SELECT k, max(x) AS m FROM t GROUP BY k HAVING k > 7",
        "SELECT k, max(x) AS m FROM t WHERE k > 7 GROUP BY k",
    ),
    (
        "push_filters",
        "SELECT * FROM (SELECT k FROM t UNION ALL SELECT k FROM e) WHERE k < 4",
        "SELECT k FROM t WHERE k < 4 UNION ALL SELECT k FROM e WHERE k < 4",
    ),
    (
        "push_filters",
        "SELECT * FROM (SELECT k, m, sum(m) OVER (PARTITION BY k) AS a FROM e) WHERE k = 4",
        "SELECT k, m, sum(m) OVER (PARTITION BY k) AS a FROM e WHERE k = 4",
    ),
    (
        "join_on_equalities",
        "SELECT m, w FROM (SELECT e.k AS a, d.k AS b, m, w FROM e, d) WHERE b = a",
        "SELECT m, w FROM e JOIN d ON e.k = d.k",
    ),
    (
        "join_on_equalities",
        "SELECT m FROM e, d WHERE (e.k = d.k AND m > 6) OR (e.k = d.k AND w < 2)",
        "SELECT m FROM e JOIN d ON e.k = d.k WHERE m > 6 OR w < 2",
    ),
    (
        "prune_columns",
        "SELECT m FROM (SELECT m, w, city FROM e LEFT JOIN d ON e.k = d.k)",
        "SELECT m FROM e LEFT JOIN d ON e.k = d.k",
    ),
    (
        "prune_columns",
        "SELECT k, a FROM (SELECT k, min(x) AS a, median(x) AS b FROM t GROUP BY k)",
        "SELECT k, min(x) AS a FROM t GROUP BY k",
    ),
    (
        "fuse_projections",
        "SELECT upper(a) AS b FROM (SELECT lower(s) AS a FROM t)",
        "SELECT upper(lower(s)) AS b FROM t",
    ),
    (
        "order_keys",
        "SELECT k, s, max(x) AS a, count(*) AS b FROM t GROUP BY s, k",
        "SELECT k, s, a, b FROM (SELECT k, s, count(*) AS b, max(x) AS a FROM t GROUP BY k, s)",
    ),
]


@pytest.mark.parametrize(("rule", "written", "plain"), ALIKE)
async def test_the_way_a_query_is_written_makes_no_difference(rule, written, plain):
    assert rule in fired(flow_of([written]))
    flow = await run_on_and_off([written, plain])
    assert len(set(graph_of(flow).ends.values())) == 1, flow.explain()
    assert flow["v0"].count
    assert_same(flow["v0"], duck(written, TABLES))


@pytest.mark.parametrize(
    ("rule", "query"),
    [
        ("share_subexpressions", "SELECT lower(s) || 'a' AS a, length(lower(s)) AS b FROM t"),
        ("share_subexpressions", "SELECT min(lower(s)) AS a, max(lower(s)) AS b FROM t"),
        ("aggregate_before_join", "SELECT city, sum(m) a FROM e JOIN d ON e.k = d.k GROUP BY city"),
        (
            "aggregate_before_join",
            "SELECT m, avg(m) a, count(*) b FROM d JOIN e USING (k) GROUP BY m",
        ),
        ("aggregate_before_join", "SELECT count(m) a, max(m) b FROM e JOIN d ON e.k = d.k"),
        ("aggregate_before_join", "SELECT count(m) a FROM e JOIN d ON e.k = d.k WHERE w < 0"),
    ],
)
async def test_a_rule_keeps_the_answer(rule, query):
    flow = await run_on_and_off([query], live=True)
    assert rule in fired(flow)
    assert_same(flow["v0"], duck(query, TABLES))


async def test_hopping_windows_of_several_lengths_share_their_panes():
    calls = "ts, k, count(*) AS a, sum(n) AS b, avg(n) AS c, avg(x) AS d, min(s) AS e"
    queries = [f"SELECT {calls} FROM {HOP.format(size)} GROUP BY k" for size in (20, 30, 60)]
    flow = await run_on_and_off(queries)
    readers = [each for each in graph_of(flow).nodes if each.inputs and not each.inputs[0].inputs]
    assert [each.kind for each in readers] == ["aggregate"]


@pytest.mark.parametrize("last", [-(2**62), 2**62])
async def test_only_a_whole_sum_can_overflow(last):
    rows = TABLES["t"].take([0, 1, 15]).set_column(2, "n", pa.array([2**62, 2**62, last]))
    tables = {"t": rows, "e": pa.table({"k": [1, 1, 2], "m": rows["n"]}), "d": TABLES["d"]}
    queries = [f"SELECT ts, sum(n) FROM {HOP.format(20)}", "SELECT sum(m) FROM e JOIN d USING (k)"]
    flow = await run_on_and_off(queries, tables, live=True)
    assert {"aggregate_panes", "aggregate_before_join"} <= fired(flow)
    assert flow["v1"].count == (last < 0)


async def test_joins_are_shared_whatever_is_selected_or_tested_above_them():
    look_ups = [
        "SELECT ts, city FROM stream(t) JOIN d ON t.k = d.k",
        "SELECT x, w FROM stream(t) JOIN d ON d.k = t.k AND x > w",
        "SELECT s, max(w) FROM stream(t, 60000) JOIN d USING (k) GROUP BY s",
    ]
    assert kinds(await run_on_and_off(look_ups))["join"] == 1
    plain = [f"SELECT m FROM e JOIN d ON e.k = d.k AND m {sign} w" for sign in "<>"]
    assert kinds(await run_on_and_off(plain))["join"] == 1


async def test_a_view_or_a_with_that_is_read_twice_is_computed_once():
    view = "SELECT k, max(x) AS a, min(x) AS b FROM t GROUP BY k"
    twice = f"WITH g AS ({view}) SELECT a FROM g WHERE k = 1 UNION ALL SELECT b FROM g WHERE k = 2"
    flow = await run_on_and_off([view, "SELECT a FROM v0 WHERE k = 3", twice])
    assert kinds(flow)["aggregate"] == 1


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k FROM (SELECT k, s::INTEGER AS bad FROM t)",
        "SELECT * FROM (SELECT k, s::INTEGER AS bad FROM t) WHERE k = 1",
        "SELECT k FROM (SELECT * FROM t WHERE s::INTEGER > 0) WHERE k = 1",
        "SELECT k FROM t WHERE s::INTEGER > 0 AND k = 1",
        "SELECT k FROM (SELECT k, max(s::INTEGER) FROM t GROUP BY k) WHERE k = 1",
        "SELECT * FROM (SELECT s FROM t JOIN d ON t.k = d.k) WHERE s::INTEGER > 0",
        "SELECT * FROM (SELECT t.k FROM t JOIN d ON s::INTEGER = d.k) WHERE k = 1",
    ],
)
async def test_the_same_rows_fail_in_the_same_views(query):
    flow = await run_on_and_off([query, "SELECT * FROM v0", "SELECT k FROM t WHERE k = 1", query])
    assert {row.view for row in flow.errors.rows()} == {"v0", "v3"}


async def test_a_users_function_sees_the_same_rows_even_under_try():
    seen = []

    def note(k: int) -> int:
        seen.append(k)
        return k

    flow = flow_of([])
    flow.function(note)
    flow.sql("SELECT k FROM (SELECT k, try(note(k)) AS a FROM e) WHERE k = 1")
    await flow.run()
    assert seen == TABLES["e"]["k"].to_pylist()


async def test_a_users_code_gets_its_own_names_for_columns_that_others_have_too():
    flow = flow_of(["SELECT lower(s) AS other FROM t"])
    mine = flow.sql("SELECT lower(s) AS mine FROM t").filter(lambda row: row.mine == "a").view("a")
    await flow.run()
    assert_same(mine, duck("SELECT lower(s) FROM t WHERE lower(s) = 'a'", TABLES))


def test_what_a_query_keeps_does_not_depend_on_the_other_queries():
    scenario = make_scenario(1, 0, 40)

    def states(queries):
        flow, identities = fg.Flow(), Identities()
        for table in scenario.tables:
            keyed = {"primary_key": "id"} if table.is_keyed else {}
            flow.input(table.name, table.schema, **keyed)
        for query in queries:
            flow.sql(query.script)
        return {
            query.name: {identities[each] for each in walk([end]) if not each.stateless}
            for query, end in graph_of(flow).ends.items()
        }

    together = states(scenario.queries)
    for query in scenario.queries:
        assert states([query]).items() <= together.items()


async def test_long_chains_of_steps_and_of_conditions_are_planned():
    steps = (f"c{i + 1} AS (SELECT k, -x AS x FROM c{i} WHERE k > 1)" for i in range(400))
    chain = f"WITH c0 AS (SELECT k, x FROM t), {', '.join(steps)} SELECT * FROM c400"
    tests = " AND ".join(f"k <> {-i}" for i in range(-1, 1100))
    flow = flow_of([chain, f"SELECT k, x FROM t WHERE {tests}"])
    await flow.run()
    for view in flow.views.values():
        assert_same(view, duck("SELECT k, x FROM t WHERE k > 1", TABLES))


def test_a_rule_may_change_neither_the_columns_nor_the_event_time():
    [query] = flow_of(["SELECT ts, lower(s) AS s FROM t"])._catalog.views

    @everywhere
    def drop_a_column(node):
        return projected(node, node.columns[:1])

    @everywhere
    def hide_the_time(node):
        assert isinstance(node, Project)
        return replace(node, exprs=(call("greatest", *node.exprs[:1] * 2), node.exprs[1]))

    with pytest.raises(AssertionError, match="drop_a_column changed the columns"):
        drop_a_column(query.node)
    assert hide_the_time(query.node) is query.node
