"""Any query: a SELECT, VALUES or a set operation, with its common table expressions."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Expr, Literal, RowError
from flowgraph.core.names import distinct_names
from flowgraph.functions import cast
from flowgraph.functions.coercion import type_for
from flowgraph.plan.catalog import constant
from flowgraph.plan.graph import Query
from flowgraph.plan.lowering.block import Block
from flowgraph.plan.lowering.sets import combine
from flowgraph.plan.node import Node
from flowgraph.sql.context import Context, Enclosing
from flowgraph.sql.joins import From
from flowgraph.sql.relation import Relation
from flowgraph.sql.relations import subquery
from flowgraph.sql.scope import Scope
from flowgraph.sql.select import MODIFIERS, Select, bind_select


def bind_query(node: exp.Expr, context: Context, enclosing: Enclosing | None) -> Block:
    while isinstance(node, exp.Subquery) and not any(map(node.args.get, (*MODIFIERS, "with_"))):
        context.only(node, ("this", "alias", "joins"))
        node = node.this
    context = _with_ctes(node, context)
    with context.at(node):
        if isinstance(node, exp.Select):
            return bind_select(node, context, enclosing)
        if isinstance(node, exp.SetOperation):
            rows = _set_operation(node, context)
        elif isinstance(node, exp.Values):
            rows = _values(node, Scope(context))
        elif isinstance(node, exp.Subquery):
            rows = subquery("", node.this, context).output
        else:
            raise PlanError("This is not a query. Start it with SELECT.")
        tables = From(context, None)
        bound = tables.leaf(Relation("", rows))
        return Select(node, tables, bound, context, None).block([exp.Star()])


def renamed(query: Query, names: Sequence[str]) -> Query:
    if len(names) > len(query.names):
        raise PlanError(f"{len(names)} columns are named, but the query has {len(query.names)}.")
    return replace(query, names=tuple(distinct_names([*names, *query.names[len(names) :]])))


def _with_ctes(node: exp.Expr, context: Context) -> Context:
    if (clause := node.args.get("with_")) is None:
        return context
    if clause.args.get("recursive"):
        raise context.error(clause, "WITH RECURSIVE is not supported.")
    for cte in clause.expressions:
        with context.at(cte):
            query = renamed(subquery(cte.alias, cte.this, context), cte.alias_column_names)
        context = replace(context, ctes={**context.ctes, cte.alias.casefold(): query})
    return context


def _set_operation(node: exp.SetOperation, context: Context) -> Node:
    def kind(each: exp.Expr) -> tuple[object, ...]:
        return type(each), bool(each.args.get("distinct")), bool(each.args.get("by_name"))

    context.only(node, ("this", "expression", "distinct", "by_name", "with_", *MODIFIERS))
    first, others = node.this, [node.expression]
    while isinstance(node, exp.Union) and kind(first) == kind(node):
        context.only(first, ("this", "expression", "distinct", "by_name"))
        first, others = first.this, [*others, first.expression]
    sides = [subquery("", each, context).output for each in (first, *reversed(others))]
    return combine(node.key, sides, bool(node.args.get("distinct")), bool(node.args.get("by_name")))


def _values(node: exp.Values, scope: Scope) -> Node:
    rows = [
        each.expressions if isinstance(each, exp.Tuple) else [each] for each in node.expressions
    ]
    if not rows or len({len(row) for row in rows}) > 1:
        raise PlanError("Each row of VALUES must have the same number of values.")
    columns = [_column([scope.bind(each) for each in column]) for column in zip(*rows, strict=True)]
    schema = pa.schema((f"col{place}", each.type) for place, each in enumerate(columns))
    return constant("VALUES", schema, Batch.of(columns))


def _column(values: Sequence[Expr]) -> pa.Array:
    type_ = type_for(values)
    values = [cast(each, type_) for each in values]
    try:
        if all(
            isinstance(part, Literal) or part.children for each in values for part in each.walk()
        ):
            return pa.concat_arrays([each.evaluate(Batch([], 1)) for each in values])
    except (RowError, pa.ArrowInvalid, NotImplementedError) as error:
        raise PlanError(f"A value of VALUES cannot be computed. {error}") from None
    raise PlanError("VALUES takes only constants.")
