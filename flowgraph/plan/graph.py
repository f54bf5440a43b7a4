"""All of a flow's queries as one graph, in which nothing is computed twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Expr
from flowgraph.core.order import SortKey
from flowgraph.plan.node import Node, walk
from flowgraph.plan.origin import Origin
from flowgraph.plan.rowwise import Filter, Scan, projected
from flowgraph.plan.spatial import Crossings


@dataclass(frozen=True, eq=False)
class Query:
    """A named result. Its node may have more columns than it shows, to sort by."""

    name: str
    node: Node
    names: tuple[str, ...]
    order: tuple[SortKey, ...] = ()
    notes: tuple[str, ...] = ()
    """How it was read, where that differs from plain SQL."""

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(zip(self.names, self.node.schema.types, strict=False))

    @property
    def grows(self) -> bool:
        return self.node.grows and not self.order

    @cached_property
    def output(self) -> Node:
        """What other queries read."""
        return projected(self.node, self.node.columns[: len(self.names)], self.names)


class Graph:
    """`nodes` come after their inputs. `ends` has each query's node, and `owners` the queries for
    which each node was planned.
    """

    def __init__(self, queries: Sequence[Query], scans: Iterable[Scan] = ()) -> None:
        self.queries = queries
        roots = [*scans, *(query.node for query in queries)]
        self._by_signature: dict[tuple[object, ...], Node] = {}
        self._popularity = Counter(
            condition
            for node in walk(roots)
            if isinstance(node, Filter)
            for condition in node.conditions
        )
        self._rank = {condition: place for place, condition in enumerate(self._popularity)}
        shared: dict[Node, Node] = {}
        for node in walk(roots):
            shared[node] = self._share(node, tuple(shared[each] for each in node.inputs))
        self.nodes = list(walk(shared[root] for root in roots))
        self.ends = {query: shared[query.node] for query in queries}
        self.owners: dict[Node, list[str]] = defaultdict(list)
        claimed: set[Node] = set()
        for query in queries:
            own = [node for node in walk([query.node]) if node not in claimed]
            claimed.update(own)
            for node in {part for each in own for part in _chain(each, shared)}:
                self.owners[node].append(query.name)

    @cached_property
    def ordered(self) -> frozenset[Origin]:
        """The origins on which some query needs time order."""
        return frozenset(_ordered_origins(self.nodes))

    def _share(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        if not isinstance(node, Filter):
            return self._intern(replace(node, inputs=inputs))
        [shared] = inputs
        for condition in self._in_sharing_order(node.conditions):
            shared = self._intern(Filter((shared,), (condition,)))
        return shared

    def _in_sharing_order(self, conditions: Sequence[Expr]) -> list[Expr]:
        """The conditions that most queries have go first, but none that can fail moves ahead."""
        safe = [each for each in conditions if not each.can_fail]
        safe.sort(key=lambda each: (-self._popularity[each], self._rank[each]))
        return [*safe, *(each for each in conditions if each.can_fail)]

    def _intern(self, node: Node) -> Node:
        node = self._by_signature.setdefault(node.signature(), node)
        # Worked out now, input by input, so that no long chain of nodes is ever recursed into.
        _ = node.schema, node.grows, node.times, node.origins
        return node


def _chain(node: Node, shared: dict[Node, Node]) -> list[Node]:
    """The shared nodes that stand for one as planned: one for each condition of a filter."""
    parts = [shared[node]]
    for _ in node.conditions[1:] if isinstance(node, Filter) else ():
        parts.append(parts[-1].inputs[0])
    return parts


def _ordered_origins(nodes: Iterable[Node]) -> list[Origin]:
    waiting = [node for node in nodes if node.waits_for]
    return [each.origin for each in walk(waiting, by_clock=True) if isinstance(each, Scan)]


def check_time(query: Query) -> None:
    """Refuse a query that would wait for a watermark that never comes."""
    nodes = list(walk([query.node]))
    for origin in _ordered_origins(nodes):
        if origin.source and not origin.finite and origin.lateness is None:
            raise PlanError(
                f"{query.name} needs the rows of {origin.name} in time order, but {origin.name} is "
                "live and does not say how late a row may be. Add an option such as lateness=5s."
            )
    waited_for = (each for node in nodes if node.waits_for for each in node.clocks)
    for node in walk(waited_for, by_clock=True):
        if isinstance(node, Crossings) and not node.spec.bounded and not node.inputs[0].finite:
            raise PlanError(
                f"{query.name} has a window over live crossings, which can lie any time before the "
                "ping that reveals them. Give crossings(...) a bound, such as "
                "max_gap => INTERVAL '10' MINUTE."
            )
