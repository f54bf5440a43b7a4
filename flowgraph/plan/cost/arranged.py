"""From a region and an order to the nodes that join it so."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from flowgraph.core.expr import Expr
from flowgraph.core.windows import Tumbling
from flowgraph.functions import call
from flowgraph.plan.cost.region import Order, Region, covered, members
from flowgraph.plan.joining import Join
from flowgraph.plan.lowering.join import match_of
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Passing, Project, filtered, projected


@dataclass(frozen=True, eq=False)
class Arranged(Passing):
    """The top of joins that were arranged by cost. Its readers cannot tell what was chosen."""

    key: str
    written: Node = field(compare=False)
    plain: Node = field(compare=False)
    region: Region | None = field(default=None, compare=False)
    """None for one join that has only had its access path chosen."""
    order: Order = field(default=0, compare=False)
    kind = "join_order"

    @cached_property
    def grows(self) -> bool:
        return self.written.grows

    @cached_property
    def times(self) -> tuple[int, ...]:
        return self.written.times

    @cached_property
    def in_order_per(self) -> tuple[int, ...]:
        return self.written.in_order_per

    @property
    def aligned_to(self) -> Tumbling | None:
        return self.written.aligned_to

    @property
    def stands_for(self) -> Node:
        return self.plain

    @property
    def detail(self) -> str:
        """As in `(sales + [stores]) + [cities]`, where a side in square brackets is resident."""
        if not (region := self.region):
            return "by key, not by the index" if self.plain.kind != "join" else "smaller side first"

        def shown(order: Order, brackets: str) -> str:
            if isinstance(order, int):
                text = "/".join(sorted(each.name for each in region.inputs[order].origins))
                return brackets.strip("()").format(text)
            left, right, resident = order
            return brackets.format(
                f"{shown(left, '({})')} + {shown(right, '[{}]' if resident else '({})')}"
            )

        return shown(self.order, "{}")

    def edge(self, port: int) -> str:
        return ""

    def joins(self) -> list[tuple[Sequence[Node], int, int]]:
        """From first to last: the nodes from each join up to the next, and its two sides."""
        waiting: list[tuple[Node, Order]] = [(self, self.order)]
        found: list[tuple[Sequence[Node], int, int]] = []
        for node, order in waiting:
            if not isinstance(order, int):
                path = [node]
                while not isinstance(path[0], Join):
                    path.insert(0, path[0].inputs[0])
                found.insert(0, (path, covered(order[0]), covered(order[1])))
                waiting += zip(path[0].inputs, order[:2], strict=True)
        return found


def arrange(
    written: Node, region: Region, outputs: Sequence[Expr], inputs: Sequence[Node], order: Order
) -> Arranged:
    """`inputs` take the place of the region's, and have the same columns."""
    names = tuple(written.schema.names)
    node, columns = _join(region, inputs, order)
    plain = Project((region,), tuple(outputs), names)
    restored = projected(node, _among(columns, outputs), names)
    return Arranged((restored,), region.key, written, plain, region, order)


def _join(region: Region, inputs: Sequence[Node], order: Order) -> tuple[Node, Sequence[int]]:
    """The node, and which of the region's columns it has."""
    here = covered(order)
    if isinstance(order, int):
        columns: Sequence[int] = range(region.starts[order], region.starts[order + 1])
        needs = ((each, region.needs(each)) for each in region.conditions)
        own = [each for each, need in needs if members(need or 1) == [order]]
        node = filtered(inputs[order], _among(columns, own))
    else:
        (left, ours), (right, theirs) = (_join(region, inputs, each) for each in order[:2])
        sides, columns = (covered(order[0]), covered(order[1])), [*ours, *theirs]
        keys = ((region.terms[at][a], region.terms[at][b]) for at, a, b in region.keys(*sides))
        tests = [call("=", *pair) for pair in keys]
        tests += [region.conditions[each] for each in region.tests(*sides)]
        match = match_of("inner", _among(columns, tests), (left, right))
        node = Join((left, right), replace(match, table=1 if order[2] else None))
    if here == region.everything:
        return node, columns
    kept = region.kept(here) or columns[:1]
    return projected(node, [node.columns[columns.index(each)] for each in kept]), kept


def _among(columns: Sequence[int], exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(e.substitute(lambda c: replace(c, index=columns.index(c.index))) for e in exprs)
