"""A query that is answered once, from the rows that the views have now."""

from collections.abc import Iterable
from functools import partial

from flowgraph.api.result import Result
from flowgraph.api.view import View
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, QueryError
from flowgraph.plan.catalog import Catalog, constant
from flowgraph.plan.cost.chooser import Chooser
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.graph import Graph, Query
from flowgraph.runtime.build import build
from flowgraph.runtime.content import Table
from flowgraph.runtime.offline import run_to_end
from flowgraph.sql.parse import Script
from flowgraph.sql.statements import Params, SqlView, by_name


def answer(text: str, params: Params, views: Iterable[View], defined: Catalog) -> Result:
    """It never yields to the loop, so all the views that it reads are at one step."""
    script, catalog = Script(text), Catalog()
    if len(script.statements) != 1 or script.statements[0].key in ("create", "alter"):
        raise PlanError("query takes one SELECT. To define views, use flow.sql.")
    catalog.functions = defined.functions
    for view in views:
        catalog.put(view.name, partial(_frozen, view))
    for each in defined.declarations:
        catalog.put(each.name, partial(_unkept, each.name))
    query = SqlView("query", script, script.statements[0], by_name(params))(catalog)
    graph = Graph([query], by_cost=Chooser({}, Statistics()).order_joins)
    batches, failures = run_to_end(graph.ends[query], build, fresh=True)
    if failures:
        count = sum(each.rows.size for each in failures)
        raise QueryError(
            f"The query fails on {count:,} row(s), such as {failures[0].rows.row(0)!r:.200}. "
            f"{failures[0].reason.rstrip('.')}. Leave such rows out with WHERE, or use TRY_CAST."
        )
    table = Table(query.node.schema, query.order)
    table.add(batches)
    return Result("Row", query.schema, [table.read().select(range(len(query.names)))])


def _frozen(view: View, catalog: Catalog) -> Query:
    schema, planned = view.schema, view._query
    rows = Batch.concat([Batch.empty(schema.types), *view._batches()])
    times = planned.output.times if planned else ()
    return Query(
        view.name, constant(view.name, schema, rows, next(iter(times), None)), tuple(schema.names)
    )


def _unkept(name: str, catalog: Catalog) -> Query:
    raise PlanError(
        f"{name} is a source or an input, whose rows are not kept. Query a view of it, such as "
        f"CREATE VIEW v AS SELECT * FROM {name}."
    )
