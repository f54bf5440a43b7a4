"""All of a flow's queries as one graph, in which nothing is computed twice."""

from collections import defaultdict
from collections.abc import Iterable, KeysView, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from flowgraph.core.connector import Demand
from flowgraph.core.errors import PlanError
from flowgraph.core.order import SortKey
from flowgraph.plan.demand import demands
from flowgraph.plan.followed import tell_followed
from flowgraph.plan.indexing import arranged
from flowgraph.plan.joining import Join
from flowgraph.plan.memo import Memo
from flowgraph.plan.node import Node, walk
from flowgraph.plan.optimizer import Plan, optimized
from flowgraph.plan.origin import Origin
from flowgraph.plan.rowwise import Scan, Shared, Split, Upsert, projected
from flowgraph.plan.rules.rewriting import Pass, own_nodes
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
    is_named: bool = False
    """Whether it is in the catalog, and so is computed whoever reads it."""
    reads: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the columns that it saw in each table of the catalog."""

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(zip(self.names, self.node.schema.types, strict=False))

    @property
    def grows(self) -> bool:
        return self.node.grows and not self.order

    @cached_property
    def output(self) -> Node:
        """What other queries read."""
        node = self.node
        if self.is_named and not isinstance(node, Scan | Upsert):
            node = Shared((node,))
        return projected(node, node.columns[: len(self.names)], self.names)

    def plan(self, by_cost: Pass | None) -> Plan:
        return self._fixed_plan or optimized(self.node, by_cost)

    @cached_property
    def _fixed_plan(self) -> Plan | None:
        """Only joins are chosen by cost, so any other plan serves every graph."""
        has_joins = any(isinstance(each, Join) for each in own_nodes(self.node))
        return None if has_joins else optimized(self.node)

    def narrowed(self, names: Sequence[str]) -> "Query":
        """Just these columns, if it has them all."""
        places = {name.casefold(): at for at, name in enumerate(self.names)}
        if tuple(names) == self.names or any(name.casefold() not in places for name in names):
            return self
        columns = self.output.columns
        chosen = [columns[places[name.casefold()]] for name in names]
        return Query(self.name, projected(self.output, chosen, names), tuple(names))


class Graph:
    """`nodes` come after their inputs. `ends` has each query's node, `owners` the queries for
    which each node was planned, and `fired` the rules that changed each query.

    What a query keeps in state depends on it alone, and on the views that it reads. Only nodes
    without state are arranged to suit the other queries.
    """

    def __init__(
        self,
        queries: Sequence[Query],
        scans: Iterable[Scan] = (),
        optimize: bool = True,
        by_cost: Pass | None = None,
    ) -> None:
        """`by_cost` makes the choices that need statistics."""
        self.queries, self._optimize = queries, optimize
        roots = [*scans, *(query.node for query in queries)]
        names: dict[Node, list[str]] = {root: [] for root in roots}
        for query in queries:
            names[query.node].append(query.name)
        # A view comes before its readers.
        plans = {root: Plan(root, []) for root in walk(roots) if root in names}
        plans |= {query.node: query.plan(by_cost) for query in queries if optimize}
        memo = Memo(plan.root for plan in plans.values())
        ends = {root: memo.add(root, plan.root, names[root]) for root, plan in plans.items()}
        self.nodes = list(walk(ends[root] for root in roots))
        self.ends = {query: ends[query.node] for query in queries}
        tell_followed(self.ends.values())
        self.owners = memo.owners
        self.fired = {query: list(plans[query.node].fired) for query in queries}
        if optimize:
            self._arrange_filters([ends[root] for root in roots])

    def _arrange_filters(self, ends: Sequence[Node]) -> None:
        new = arranged(self.nodes, set(ends))
        self.nodes = list(walk(new[end] for end in ends))
        self.ends = {query: new[end] for query, end in self.ends.items()}
        self.owners = defaultdict(list, {new[node]: self.owners[node] for node in new})
        planned, indexed = set(self.owners), set[str]()
        for node in reversed(self.nodes):
            for each in set(node.inputs) - planned:
                self.owners[each] += self.owners[node]
            indexed.update(self.owners[node] if isinstance(node, Split) else ())
        for query in self.queries:
            self.fired[query] += ["index_constants"] * (query.name in indexed)

    @cached_property
    def origins(self) -> KeysView[Origin]:
        return dict.fromkeys(each.origin for each in self.nodes if isinstance(each, Scan)).keys()

    @cached_property
    def demands(self) -> Mapping[Origin, Sequence[Demand]]:
        return demands(self.nodes, set(self.ends.values())) if self._optimize else {}

    @cached_property
    def ordered(self) -> frozenset[Origin]:
        """The origins on which some query needs time order."""
        return frozenset(_ordered_origins(self.nodes))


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
