"""Where a query that joins a running or a restored flow gets the rows that came before it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.operator import Operator
from flowgraph.core.time import BEGINNING
from flowgraph.operators.slicing import lazily
from flowgraph.plan.graph import Graph, Query
from flowgraph.plan.identity import Identities
from flowgraph.plan.joining import Join
from flowgraph.plan.node import Node, walk
from flowgraph.plan.origin import Origin
from flowgraph.plan.python import calls_python
from flowgraph.plan.rowwise import Scan
from flowgraph.plan.spatial import Fenced, SpatialJoin
from flowgraph.runtime.build import build
from flowgraph.runtime.driver import Running
from flowgraph.runtime.feed import Feed

Recall = Callable[[], Iterable[Batch]]
Since = int | None
"""The time of day before which rows may be missing. None means that none is."""


@dataclass
class Past:
    """What the flow holds, by the identities of nodes."""

    feeds: Mapping[Origin, Feed]
    """Those whose rows it was made from."""
    operators: Mapping[str, Running]
    outputs: dict[str, dict[Since, Recall]] = field(default_factory=lambda: defaultdict(dict))
    """The whole outputs of nodes, where a view or an operator has them."""
    tables: dict[Node, tuple[Since, Recall]] = field(default_factory=dict)
    """For a keyed scan that has gained a column, the rows of its table."""

    def has_seen(self, node: Node) -> bool:
        """A source that has been replaced by another of its name shares no past with it."""
        return all(each in self.feeds or each.constant for each in node.origins)


class History:
    """How each node of a graph can give all that it has emitted so far: by `recalled` rows, by
    working on what its inputs give, or, for a scan, by reading its source again.
    """

    def __init__(self, graph: Graph, identities: Identities, past: Past, now: int) -> None:
        self._graph, self._past, self._now = graph, past, now
        self.running: dict[Node, Running] = {}
        """The nodes that carry on with their state."""
        self.recalled: dict[Node, Recall] = {}
        self.since: dict[Node, Since] = {}
        self.known: set[Node] = set()
        """Those that can give all of it."""
        self._unsafe: set[Node] = set()
        """Those that would retract rows which they cannot give."""
        self.twins: dict[Node, Node] = {}
        """Nodes that were planned apart from an earlier one, and yet keep the same state."""
        firsts: dict[str, Node] = {}
        for node in graph.nodes:
            self._study(node, identity := identities[node])
            if node.inputs and not node.stateless and firsts.setdefault(identity, node) is not node:
                self.twins[node] = firsts[identity]

    def starts_at(self, node: Node) -> Since:
        """From when on a new reader of the node has every row."""
        return self.since[node] if node in self.known else self._now

    def drawn_on(self, query: Query) -> list[Node]:
        """The inputs of those of the query's nodes that have their state to build up."""
        new = (node for node in walk([self._graph.ends[query]]) if not self._is_ready(node))
        return [each for node in new for each in _remembered(node)]

    def loses_nothing(self, query: Query) -> bool:
        """Whether the state that the query lacks can be built from its inputs' whole past."""
        return all(each in self.known for each in self.drawn_on(query))

    def has_seen(self, query: Query) -> bool:
        return self._past.has_seen(self._graph.ends[query])

    def check(self, query: Query) -> None:
        """Refuse a new query that would be told to remove rows that it never had."""
        for node in (self._graph.ends[query], *self.drawn_on(query)):
            if node in self._unsafe:
                raise PlanError(
                    f"{query.name} cannot start now: it reads a running {node.kind}, whose rows "
                    "can change, and nothing holds them all. Read a view of those rows, which "
                    "does, or define this query before the first row comes."
                )

    def tellers(self, listened_to: Iterable[Node]) -> tuple[set[Node], set[Node]]:
        """The nodes that must give their past, and those that take their inputs' to do so."""
        telling, fed = set(listened_to), set[Node]()
        for node in reversed(self._graph.nodes):
            derives = node not in self.recalled and (node in self.known or node.stateless)
            if node in self.twins:
                telling.update([self.twins[node]] * (node in telling))
            elif not self._is_ready(node) or (node in telling and derives):
                fed.add(node)
                telling.update(node.inputs if node in telling else _remembered(node))
        return telling, fed

    def _is_ready(self, node: Node) -> bool:
        return node.stateless or not node.inputs or node in self.running

    def _study(self, node: Node, identity: str) -> None:
        past = self._past
        is_old = past.has_seen(node)
        inherited = max(filter(None, (self.since[each] for each in node.inputs)), default=None)
        derivable = all(each in self.known for each in node.inputs)
        self.since[node] = inherited
        if isinstance(node, Scan):
            feed = past.feeds.get(node.origin)
            if not (feed and feed.has_flowed):
                self.recalled[node] = node.origin.constant.pieces if node.origin.constant else tuple
            if node in past.tables:
                self.since[node], self.recalled[node] = past.tables[node]
            derivable = not feed or feed.can_repeat
        elif is_old and not node.stateless and (running := past.operators.get(identity)):
            self.running[node], self.since[node] = running, running.since
            derivable = derivable and running.since == inherited and _repeats_itself(node)
            if running.operator.recalls:
                self.recalled[node] = running.operator.contents
            elif _repeats_itself(node) and all(map(running.operator.recalls_input, _ports(node))):
                self.recalled[node] = partial(_redone, node, running.operator)
        elif not node.stateless and (derivable or not self.known.issuperset(_remembered(node))):
            self.since[node] = inherited if derivable else self._now
            self.known.add(node)
            return
        if is_old and (held := past.outputs.get(identity, {}).get(self.since[node])):
            self.recalled.setdefault(node, held)
        if derivable or node in self.recalled:
            self.known.add(node)
        elif not self._unsafe.isdisjoint(node.inputs) if node.stateless else _retracts(node):
            self._unsafe.add(node)


def _remembered(node: Node) -> tuple[Node, ...]:
    """The inputs that its state is made from. Rows that look a finite table up leave no trace."""
    if type(node) is Join and (side := node.match.table) is not None and node.inputs[side].finite:
        return (node.inputs[side],)
    return node.inputs


def _ports(node: Node) -> range:
    return range(len(node.inputs))


def _redone(node: Node, operator: Operator) -> Iterable[Batch]:
    """The output of an operator that holds all of its inputs, as a join does."""
    again = build(node)
    steps = (
        again.on_batch(at, rows) for at in _ports(node) for rows in operator.input_contents(at)
    )
    made = chain(chain.from_iterable(steps), lazily(again.on_step, [BEGINNING] * len(node.inputs)))
    return (each for each in made if isinstance(each, Batch))


def _retracts(node: Node) -> bool:
    """A keyed scan gives the newest row of a key, and removes none that its reader lacks."""
    return not node.grows and not isinstance(node, Scan)


def _repeats_itself(node: Node) -> bool:
    """Whether the same rows give the same output again, and have no effect besides."""
    if isinstance(node, Fenced | SpatialJoin) or calls_python(node):
        return False
    table = node.match.table if isinstance(node, Join) else None
    return table is None or node.inputs[table].finite
