"""The optimizer's last pass. What it chooses is noted, and stands until it is chosen anew."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flowgraph.core.expr import Column, Expr
from flowgraph.plan.cost.access import best_table, has_paths, with_table
from flowgraph.plan.cost.arranged import Arranged, arrange
from flowgraph.plan.cost.measured import Measured
from flowgraph.plan.cost.model import Model
from flowgraph.plan.cost.region import Order, Region, has_choice, joins, take_apart
from flowgraph.plan.cost.search import cheapest
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.identity import Identities
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Project, projected
from flowgraph.plan.rules.expressions import exprs_of, reading
from flowgraph.plan.rules.rewriting import checked, is_leaf, with_inputs

ORDERS = "join orders"
FAR_OFF = 2
"""A running order is replaced if what is left of it costs this many times a whole new one."""


class Chooser:
    def __init__(self, notes: dict[str, Any], statistics: Statistics) -> None:
        self._notes, self._statistics = notes, statistics
        self._orders: dict[str, Any] = notes.setdefault(ORDERS, {})

    def order_joins(self, root: Node) -> Node:
        steps: list[tuple[Node, Sequence[Node], Callable[[Sequence[Node]], Node]]] = []
        # Its own, so that what is noted of this query is found whatever the other queries are.
        waiting, identities = [root], Identities()
        for node in waiting:
            if is_leaf(node):
                continue
            if has_choice(node):
                region, outputs = take_apart(node, identities)
                steps.append((node, region.inputs, partial(self._reordered, node, region, outputs)))
            else:
                narrow = checked(self.order_joins, node, _reading_less(node))
                steps.append((node, narrow.inputs, partial(self._with_path, narrow, identities)))
            waiting += steps[-1][1]
        done: dict[Node, Node] = {}
        for node, inputs, make in reversed(steps):
            made = make([done.get(each, each) for each in inputs])
            done[node] = checked(self.order_joins, node, made)
        return done.get(root, root)

    def model(self, region: Region, loadable: int | None = None) -> Model:
        if loadable is None:
            may_load = map(self._statistics.may_load, region.inputs)
            loadable = sum(each << number for number, each in enumerate(may_load))
            for _, right, resident in joins(region.written):
                loadable |= right * resident
        rows = Measured(region, self._notes).corrected(self._statistics)
        return Model(region, rows, list(map(self._statistics.length, region.inputs)), loadable)

    def better(self, region: Region, running: Order, ended: int) -> Order | None:
        """An order that is worth changing to. Only inputs that have ended can become resident."""
        model, measured = self.model(region, ended), Measured(region, self._notes)
        best = cheapest(model, running)
        left = model.seconds(running) * measured.share_to_come(self._statistics)
        return best.order if left > FAR_OFF * best.seconds else None

    def _reordered(
        self, written: Node, region: Region, outputs: Sequence[Expr], inputs: Sequence[Node]
    ) -> Node:
        if region.key not in self._orders:
            self._orders[region.key] = cheapest(self.model(region), region.written).order
        return arrange(written, region, outputs, inputs, self._orders[region.key])

    def _with_path(self, written: Node, identities: Identities, inputs: Sequence[Node]) -> Node:
        node = with_inputs(written, inputs)
        if not (isinstance(node, Join) and has_paths(node)):
            return node
        if (key := identities[node]) not in self._orders:
            self._orders[key] = best_table(node, self._statistics)
        side = self._orders[key]
        return node if side is None else Arranged((with_table(node, side),), key, node, node)


def _reading_less(node: Node) -> Node:
    """So that a region knows which of its columns are read, in an order that is not FROM's."""
    if not (isinstance(node, Project | Aggregate) and has_choice(below := node.inputs[0])):
        return node
    parts = (part for each in exprs_of(node) for part in each.walk())
    read = list(dict.fromkeys(each.index for each in parts if isinstance(each, Column))) or [0]
    narrow = projected(below, [below.columns[each] for each in read])
    return reading(node, narrow, dict(zip(read, narrow.columns, strict=True)))
