"""Equal sub-plans, of whichever queries, become one node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import isqrt

from flowgraph.core.comparison import Comparison
from flowgraph.core.expr import Expr
from flowgraph.plan.indexing import MANY
from flowgraph.plan.node import Node, walk
from flowgraph.plan.rowwise import Filter, Project, Shared, projected
from flowgraph.plan.rules.expressions import inlined, is_pure
from flowgraph.plan.rules.rewriting import promises, with_inputs


class Memo:
    """A filter becomes a node for each condition, so that queries share those they both have."""

    def __init__(self, plans: Iterable[Node]) -> None:
        self.owners: dict[Node, list[str]] = defaultdict(list)
        self._by_signature: dict[tuple[object, ...], Node] = {}
        self._shared: dict[Node, Node] = {}
        self._used: set[Node] = set()
        filters = (node for node in walk(plans) if isinstance(node, Filter))
        self._popularity = Counter(each for node in filters for each in node.conditions)
        # Many equalities that differ in a constant are one search, which leaves each few rows.
        tests = (Comparison.of(each) for each in self._popularity)
        equalities = [each for each in tests if each and each.sign == "="]
        families = Counter(each.subject for each in equalities)
        for each in equalities:
            if (size := families[each.subject]) >= MANY:
                self._popularity[each.condition] += isqrt(size)
        self._rank = {condition: place for place, condition in enumerate(self._popularity)}

    def add(self, written: Node, plan: Node, owners: Sequence[str]) -> Node:
        """The node that does the plan's work, and so serves whoever reads `written`."""
        shared = self._shared
        for node in list(walk([plan], until=shared.__contains__)):
            if node not in shared:
                shared[node] = self._share(node, tuple(shared[each] for each in node.inputs))
        while self._used:
            self.owners[self._used.pop()] += owners
        shared[written] = shared[plan]
        return shared[plan]

    def _share(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        match node, inputs:
            case Shared(), [source]:
                return source
            case Filter(), [source]:
                return self._filtered(source, self._in_sharing_order(node.conditions))
            case Project(), [source]:
                return self._intern(projected(source, node.exprs, node.names), source)
        node = with_inputs(node, inputs)
        if node.inputs != inputs:  # It has had them renamed.
            node = replace(node, inputs=tuple(map(self._named, node.inputs)))
        return self._intern(node)

    def _named(self, node: Node) -> Node:
        return self._by_signature.setdefault((*node.signature(), *node.schema.names), node)

    def _filtered(self, node: Node, conditions: Sequence[Expr]) -> Node:
        """Below a mere choice of columns, where other queries have theirs."""
        if isinstance(node, Project) and node.renames_only:
            below = self._filtered(node.inputs[0], inlined(conditions, node.exprs))
            return self._intern(replace(node, inputs=(below,)))
        for condition in conditions:
            node = self._intern(Filter((node,), (condition,)))
        return node

    def _in_sharing_order(self, conditions: Sequence[Expr]) -> list[Expr]:
        """The conditions that most queries have go first, but none that can fail moves ahead."""
        safe = [each for each in conditions if is_pure(each)]
        safe.sort(key=lambda each: (-self._popularity[each], self._rank[each]))
        return [*safe, *(each for each in conditions if not is_pure(each))]

    def _intern(self, node: Node, *known: Node) -> Node:
        if node in known or any(node in each.inputs for each in known):
            return node
        node = self._by_signature.setdefault(node.signature(), node)
        promises(node)
        self._used.add(node)
        return node
