"""IN, EXISTS, ANY, ALL and scalar subqueries, and UNNEST in a select list."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
from sqlglot import exp

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Column, Expr, Literal
from flowgraph.core.types import BOOLEAN, sql_name
from flowgraph.functions import call, case, literal
from flowgraph.plan.lowering.block import Block, Outer, Subquery, Unnested
from flowgraph.sql.names import OPERATORS

if TYPE_CHECKING:
    from flowgraph.sql.scope import Scope

_OPPOSITES = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_TRUE = literal(True)


def bind_subquery(node: exp.Expr, scope: "Scope") -> Expr | None:
    if isinstance(node, exp.Exists):
        block = _block(node.this, scope)
        return Subquery(block.outer, BOOLEAN, block, _TRUE)
    if isinstance(node, exp.Query):
        block = _block(node, scope, columns=1)
        return Subquery(block.outer, block.outputs[0].type, block, None)
    if isinstance(node, exp.In) and (query := node.args.get("query")):
        found = _any(node, "=", query, scope)
        return call("not", found) if node.args.get("negate") else found
    sign, quantifier = OPERATORS.get(type(node), ""), node.args.get("expression")
    if sign in _OPPOSITES and isinstance(quantifier, exp.Any | exp.All):
        if not isinstance(quantifier.this, exp.Query):
            raise PlanError("ANY and ALL take a subquery. For a list, use list_contains.")
        if isinstance(quantifier, exp.Any):
            return _any(node, sign, quantifier.this, scope)
        return call("not", _any(quantifier, _OPPOSITES[sign], quantifier.this, scope))
    return None


def bind_unnest(node: exp.Expr, scope: "Scope") -> Unnested:
    given = list(node.iter_expressions())
    given = [each for each in given if not isinstance(each, exp.TableAlias)]
    if len(given) != 1 or node.args.get("offset"):
        raise PlanError("UNNEST takes one list, and no options.")
    items = scope.bind(given[0])
    if not pa.types.is_list(items.type):
        raise PlanError(f"UNNEST takes a list, not a {sql_name(items.type)}.")
    return Unnested((items,), items.type.value_type)


def _block(query: exp.Expr, scope: "Scope", columns: int | None = None) -> Block:
    outer: dict[Expr, int] = {}

    def enclosing(parts: list[str], node: exp.Expr) -> Expr | None:
        found = scope.find(parts, node)
        if found is None or isinstance(found, Literal):
            return found
        return Outer((), found.type, outer.setdefault(found, len(outer)))

    block = scope.context.block(query, enclosing)
    if columns not in (None, len(block.outputs)):
        raise PlanError(
            f"This subquery gives {len(block.outputs)} columns, but must give {columns}."
        )
    return replace(block, outer=tuple(outer))


def _any(node: exp.Expr, sign: str, query: exp.Expr, scope: "Scope") -> Expr:
    """True if some row compares so, else NULL if some comparison is NULL, and else false."""
    compared = (node.parent if isinstance(node, exp.All) and node.parent else node).this
    given = compared.expressions if isinstance(compared, exp.Tuple) else [compared]
    if len(given) > 1 and sign != "=":
        raise PlanError("Several values can be compared with a subquery only by IN or NOT IN.")
    block, operands = _block(query, scope, len(given)), [scope.bind(each) for each in given]
    ours: Sequence[Expr] = [
        each if isinstance(each, Literal) else Outer((), each.type, len(block.outer) + place)
        for place, each in enumerate(operands)
    ]
    theirs = [Column(at, each.type, block.names[at]) for at, each in enumerate(block.outputs)]
    tests = [call(sign, a, b) for a, b in zip(ours, theirs, strict=True)]
    test = call("and", *tests) if len(tests) > 1 else tests[0]

    def exists(test: Expr) -> Expr:
        return Subquery((*block.outer, *operands), BOOLEAN, block, test)

    if _null_is_false(node):
        return exists(test)
    if len(tests) > 1:
        unknown = exists(call("is_null", test))
    else:  # The same, without comparing every pair of rows.
        no_value = call("and", call("is_null", operands[0]), exists(_TRUE))
        unknown = call("or", exists(call("is_null", theirs[0])), no_value)
    return case([(exists(test), _TRUE), (unknown, Literal.of(None, BOOLEAN))], literal(False))


def _null_is_false(node: exp.Expr) -> bool:
    if node.args.get("negate") or isinstance(node, exp.All):
        return False
    above = node.parent
    while isinstance(above, exp.And | exp.Or | exp.Paren):
        above = above.parent
    return isinstance(above, exp.Where | exp.Having | exp.Qualify)
