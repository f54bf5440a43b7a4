"""Subqueries in expressions, as joins.

A simple correlated one gives its conditions to the join. Any other is run for each distinct value
that it reads of the enclosing query, and joined back on those.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.expr import Call, Column, Expr, RowError
from flowgraph.core.specs import Aggregation, JoinKind
from flowgraph.core.types import INTEGER
from flowgraph.functions import call, conjuncts, literal
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.lowering.block import (
    Aggregated,
    Block,
    Outer,
    Pending,
    Rule,
    Subquery,
    find,
    reads,
    shifted,
)
from flowgraph.plan.lowering.grouping import group
from flowgraph.plan.lowering.join import Side, join
from flowgraph.plan.lowering.ranks import selected
from flowgraph.plan.lowering.work import Work
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import filtered

Lower = Callable[[Block, Node | None], Work]
_TRUE = literal(True)


def keep_where(work: Work, conditions: Sequence[Expr], lower: Lower) -> None:
    work.node = selected(work.node, [each for each in conditions if not find(Subquery, [each])])
    for condition in (each for each in conditions if find(Subquery, [each])):
        negated = isinstance(condition, Call) and condition.name == "not"
        test = condition.children[0] if negated else condition
        if isinstance(test, Subquery) and test.test is not None:
            rule = _compute(work, test.args, lower)
            test = replace(test, args=tuple(each.rewrite(rule) for each in test.args))
            _join_test(work, test, "anti" if negated else "semi", lower)
        else:
            condition = condition.rewrite(_compute(work, [condition], lower))
            work.node = filtered(work.node, [condition])


def compute_all(work: Work, exprs: Sequence[Expr], lower: Lower) -> None:
    """Add columns for the subqueries in these expressions, and have all clauses read those."""
    work.rewrite(_compute(work, exprs, lower))


def _compute(work: Work, exprs: Sequence[Expr], lower: Lower) -> Rule:
    places: dict[Expr, Expr] = {}
    for each in find(Subquery, exprs):
        ready = replace(each, args=tuple(arg.rewrite(places.get) for arg in each.args))
        if ready.test is None:
            places[each] = _join_value(work, ready, lower)
        else:
            _join_test(work, ready, "mark", lower)
            places[each] = work.node.columns[-1]
    return places.get


def _join_test(work: Work, subquery: Subquery, kind: JoinKind, lower: Lower) -> None:
    assert subquery.test is not None
    block, tests = subquery.block, conjuncts(subquery.test)
    if _is_simple(block):
        block, tests = _pulled_up(block, tests)
    inner = lower(block, _domain(work, subquery.args[: len(block.outer)]))
    outputs = inner.clauses["outputs"]
    tests = [each.substitute(lambda column: outputs[column.index]) for each in tests]
    inner.node = filtered(inner.node, [e for e in tests if not find(Outer, [e]) and e != _TRUE])
    inner.clauses = {"outputs": tuple(each for each in tests if find(Outer, [each]))}
    if not inner.clauses["outputs"] and not inner.domain and not inner.stream:
        # Only whether it has rows matters, so that further ones change nothing.
        inner = Work(Aggregate((inner.node,), (_TRUE,), ()), None, {"outputs": ()})
    inner.narrow()
    _join(work, inner, subquery, kind, inner.clauses["outputs"])


def _join_value(work: Work, subquery: Subquery, lower: Lower) -> Expr:
    block = subquery.block
    inner = lower(block, _domain(work, subquery.args))
    if block.clauses.get("keys") != () and block.limit != 1:
        [value] = inner.clauses["outputs"]
        first = Aggregated.of(Aggregation("first", (value,), value.type, label=str(value)))
        count = Aggregated.of(Aggregation("count", (), INTEGER, label="rows"))
        only = Call("only", (first, count), value.type, _only, True, "{}")
        inner.clauses = {"keys": (_TRUE,), "outputs": (only,)}
        group(inner)
    inner.clauses = {"outputs": inner.clauses["outputs"]}
    inner.narrow()
    width = len(work.node.schema)
    _join(work, inner, subquery, "left", ())
    return shifted(inner.clauses["outputs"][0], width)


def _only(values: pa.Array, counts: Any) -> pa.Array:
    several = (arrays.values(counts) > 1) & arrays.truth(counts.is_valid())
    if several.any():
        raise RowError("the subquery gives more than one row. Aggregate, or use LIMIT 1.", several)
    return values


def _join(work: Work, inner: Work, subquery: Subquery, kind: JoinKind, on: Sequence[Expr]) -> None:
    width, args = len(work.node.schema), subquery.args
    conditions = [
        shifted(each, width).rewrite(lambda e: args[e.number] if isinstance(e, Outer) else None)
        for each in on
    ]
    for ours, theirs in zip(args, inner.domain, strict=False):
        conditions.append(call("is_not_distinct_from", ours, shifted(theirs, width)))
    right = Side(inner.node, inner.stream if work.stream else None)
    work.node, _ = join(Side(work.node, work.timing), right, kind, conditions)


def _domain(work: Work, values: Sequence[Expr]) -> Node | None:
    return Aggregate((work.node,), tuple(values), ()) if values else None


def _is_simple(block: Block) -> bool:
    """Whether it only filters, and reads the enclosing query only in plain conditions."""
    if not block.outer or block.clauses.keys() - {"where", "outputs", "order"}:
        return False
    correlated = [each for each in block.clauses["where"] if find(Outer, [each])]
    pending = find(Pending, [*correlated, *block.outputs])
    plain = all(isinstance(each, Outer) for each in pending)
    return plain and block.limit is None and not block.offset


def _pulled_up(block: Block, tests: Sequence[Expr]) -> tuple[Block, list[Expr]]:
    own = tuple(each for each in block.clauses["where"] if not find(Outer, [each]))
    tests = [each.substitute(lambda column: block.outputs[column.index]) for each in tests]
    tests += [each for each in block.clauses["where"] if each not in own]
    used = reads(tests)
    columns = [each for each in block.source.columns if each.index in used]
    places = {each: Column(at, each.type, each.name) for at, each in enumerate(columns)}
    outputs = tuple(columns) or (_TRUE,)
    plain = Block(block.source, {"where": own, "outputs": outputs}, tuple(map(str, outputs)))
    return plain, [each.substitute(places.__getitem__) for each in tests]
