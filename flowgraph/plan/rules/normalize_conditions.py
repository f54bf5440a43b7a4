"""One spelling for conditions that mean the same, so that queries share them."""

from dataclasses import replace

from flowgraph.core.expr import Call, Expr, Literal
from flowgraph.core.types import INTEGER, TEXT
from flowgraph.functions import call
from flowgraph.functions.logic import conjuncts
from flowgraph.plan.lowering.bounds import MIRRORED
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Filter
from flowgraph.plan.rules.expressions import from_leaves, is_pure, standard_order, with_exprs
from flowgraph.plan.rules.rewriting import everywhere

_SYMMETRIC = ("!=", "is_distinct_from", "is_not_distinct_from")
_MIRRORED = MIRRORED | {name: name for name in _SYMMETRIC}
# These hold for NULL, and for NaN, which is ordered like any number.
_OPPOSITES = {"=": "!=", "<": ">=", ">": "<=", "and": "or", "is_null": "is_not_null"}
_OPPOSITES |= {"is_distinct_from": "is_not_distinct_from"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@everywhere
def normalize_conditions(node: Node) -> Node:
    """`NOT (5 >= x OR y = 2)` becomes the two conditions `x > 5` and `y != 2`."""
    node = with_exprs(node, lambda each: from_leaves(each, _normal))
    if not isinstance(node, Filter):
        return node
    parts = (conjuncts(each) if is_pure(each) else [each] for each in node.conditions)
    conditions = tuple(dict.fromkeys(each for part in parts for each in part))
    return node if conditions == node.conditions else replace(node, conditions=conditions)


def _normal(expr: Expr) -> Expr:
    match expr:
        case Call(name="not", args=[Call(name="not", args=[inner])]):
            return inner
        case Call(name="not", args=[Call(name="and" | "or" as name, args=parts)]):
            return call(_OPPOSITES[name], *(_normal(call("not", each)) for each in parts))
        case Call(name="not", args=[Call(name=name, args=args)]) if name in _OPPOSITES:
            return call(_OPPOSITES[name], *args)
        case Call(name=name, args=[a, b]) if name in _MIRRORED and _place(b) < _place(a):
            return call(_MIRRORED[name], b, a)
        case Call(name="in", args=[value, Literal() as listed]) if value.type in (INTEGER, TEXT):
            items = listed.scalar.values
            if not (in_order := items.unique().sort()).equals(items) or len(items) == 1:
                options = [Literal(each, value.type) for each in in_order]
                return call("in" if options[1:] else "=", value, *options)
        case Call(name="or", args=parts) if common := _common(parts):
            rests = (call("and", *(e for e in conjuncts(p) if e not in common)) for p in parts)
            return call("and", *common, call("or", *rests))
        case Call(name="and" | "or" as name, args=parts):
            return call(name, *sorted(parts, key=standard_order))
    return expr


def _place(operand: Expr) -> tuple[object, ...]:
    return (True,) if isinstance(operand, Literal) else (False, *standard_order(operand))


def _common(alternatives: tuple[Expr, ...]) -> list[Expr]:
    first, *others = map(conjuncts, alternatives)
    return [each for each in first if all(each in other for other in others)]
