"""The optimizer's last pass. What it chooses is noted, and stands until it is chosen anew."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from flowgraph.core.expr import Expr
from flowgraph.plan.cost.arranged import Arranged, arrange
from flowgraph.plan.cost.measured import Measured
from flowgraph.plan.cost.model import Model
from flowgraph.plan.cost.region import Order, Region, are_apart, has_choice, joins, take_apart
from flowgraph.plan.cost.search import cheapest
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.identity import Identities
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.lowering.block import reads
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Project, projected
from flowgraph.plan.rules.expressions import exprs_of, reading
from flowgraph.plan.rules.rewriting import checked, is_leaf, with_inputs

ORDERS = "join orders"
FAR_OFF = 2
"""A running order is replaced if what is left of it costs this many times a whole new one."""
_MAY_BE_RESIDENT = {"inner": (1, 0), "right": (0,), "full": ()}


class Chooser:
    def __init__(self, notes: dict[str, Any], statistics: Statistics) -> None:
        self._notes, self.statistics = notes, statistics
        self.orders: dict[str, Any] = notes.setdefault(ORDERS, {})

    def order_joins(self, root: Node) -> Node:
        steps: list[tuple[Node, Sequence[Node], Callable[[Sequence[Node]], Node]]] = []
        waiting = [root]
        for node in waiting:
            if is_leaf(node):
                continue
            if has_choice(node):
                region, outputs = take_apart(node)
                steps.append((node, region.inputs, partial(self._reordered, node, region, outputs)))
            else:
                narrow = checked(self.order_joins, node, _reading_less(node))
                steps.append((node, narrow.inputs, partial(self._with_resident, narrow)))
            waiting += steps[-1][1]
        done: dict[Node, Node] = {}
        for node, inputs, make in reversed(steps):
            made = make([done.get(each, each) for each in inputs])
            done[node] = checked(self.order_joins, node, made)
        return done.get(root, root)

    def model(self, region: Region, loadable: int | None = None) -> Model:
        if loadable is None:
            loadable = sum(1 << at for at, each in enumerate(region.inputs) if self._may_load(each))
            for _, right, resident in joins(region.written):
                loadable |= right * resident
        rows = Measured(region, self._notes).corrected(self.statistics)
        return Model(region, rows, list(map(self.statistics.length, region.inputs)), loadable)

    def better(self, region: Region, running: Order, ended: int) -> Order | None:
        """An order that is worth changing to. Only inputs that have ended can become resident."""
        model, measured = self.model(region, ended), Measured(region, self._notes)
        best = cheapest(model, running)
        left = model.seconds(running) * measured.share_to_come(self.statistics)
        return best.order if left > FAR_OFF * best.seconds else None

    def _reordered(
        self, written: Node, region: Region, outputs: Sequence[Expr], inputs: Sequence[Node]
    ) -> Node:
        if region.key not in self.orders:
            self.orders[region.key] = cheapest(self.model(region), region.written).order
        return arrange(written, region, outputs, inputs, self.orders[region.key])

    def _with_resident(self, written: Node, inputs: Sequence[Node]) -> Node:
        """A join that cannot be moved may still load its smaller side first."""
        node = with_inputs(written, inputs)
        if type(node) is not Join or node.match.band or node.match.table is not None:
            return node
        if node.of_streams or not are_apart(*inputs):
            return node
        if (key := Identities()[node]) not in self.orders:
            rows = [self.statistics.rows(each) for each in written.inputs]
            sides = _MAY_BE_RESIDENT.get(node.match.kind, (1,))
            small = (
                e for e in sides if rows[e] <= rows[1 - e] and self._may_load(written.inputs[e])
            )
            self.orders[key] = next(small, None)
        if self.orders[key] is None:
            return node
        join = replace(node, match=replace(node.match, table=self.orders[key]))
        return Arranged((join,), key, node, node)

    def _may_load(self, node: Node) -> bool:
        """All else waits meanwhile, so it must be known to end soon, and keep pace with nothing."""
        paced = any(each.replay or each.lateness is not None for each in node.origins)
        return node.finite and not paced and not self.statistics.is_guessed(node)


def _reading_less(node: Node) -> Node:
    """So that a region knows which of its columns are read."""
    if not (isinstance(node, Project | Aggregate) and has_choice(below := node.inputs[0])):
        return node
    read = sorted(reads(exprs_of(node))) or [0]
    narrow = projected(below, [below.columns[each] for each in read])
    return reading(node, narrow, dict(zip(read, narrow.columns, strict=True)))
