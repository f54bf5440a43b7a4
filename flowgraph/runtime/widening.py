"""What a flow holds of a source from before it gained a column."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.plan.graph import Graph
from flowgraph.plan.identity import Identities
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Scan, Upsert, projected
from flowgraph.runtime.history import Past, Recall


def earlier_tables(graph: Graph) -> Iterator[Node]:
    """The keyed tables as they were, whose rows the wider ones take over."""
    return (node for _, _, node in _earlier(graph) if isinstance(node, Upsert))


def lend_narrower(graph: Graph, identities: Identities, past: Past) -> None:
    """Let rows with fewer columns tell a source's past."""
    for scan, places, node in _earlier(graph):
        identity, widen = identities[node], partial(partial, _widened, places, scan.schema.types)
        if not isinstance(node, Upsert):
            for since, recall in past.outputs[identity].items():
                past.outputs[identities[scan]].setdefault(since, widen(recall))
        elif past.has_seen(scan) and (table := past.operators.get(identity)):
            past.tables[scan] = table.since, widen(table.operator.contents)


def _earlier(graph: Graph) -> Iterator[tuple[Scan, tuple[int, ...], Node]]:
    for scan in (each for each in graph.nodes if isinstance(each, Scan)):
        key = scan.origin.primary_key
        for places in (each for each in scan.earlier if {*key} <= {*each}):
            rows = projected(scan, [scan.columns[at] for at in places])
            yield scan, places, Upsert((rows,), tuple(map(places.index, key))) if key else rows


def _widened(places: Sequence[int], types: Sequence[pa.DataType], rows: Recall) -> Iterator[Batch]:
    return (batch.spread(places, types) for batch in rows())
