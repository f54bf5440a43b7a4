"""Which columns of each source a graph reads, and for which rows."""

from collections import defaultdict
from collections.abc import Sequence

from flowgraph.core.comparison import Comparison
from flowgraph.core.connector import Demand
from flowgraph.core.expr import Column
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.lowering.block import reads
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin
from flowgraph.plan.rowwise import Filter, Passing, Project, Scan, Union
from flowgraph.plan.rules.expressions import exprs_of
from flowgraph.plan.rules.joins import columns_read


def demands(nodes: Sequence[Node], ends: set[Node]) -> dict[Origin, list[Demand]]:
    """`nodes` come after their inputs."""
    needed: dict[Node, set[int]] = defaultdict(set)
    found: dict[Origin, list[Demand]] = defaultdict(list)
    for node in reversed(nodes):
        if node in ends:
            needed[node] = set(range(len(node.schema)))
        if isinstance(node, Scan):
            origin = node.origin
            checked = {*origin.primary_key, *origin.in_order_per}
            checked |= set() if origin.time is None else {origin.time}
            found[origin].append(Demand(needed[node] if node in ends else set(), checked))
        for source, columns in zip(node.inputs, _read(node, needed[node]), strict=True):
            needed[source] |= columns
            if isinstance(source, Scan):
                conditions = node.conditions if isinstance(node, Filter) else ()
                tests = tuple(filter(None, map(Comparison.of, conditions)))
                found[source.origin].append(Demand(columns, reads(conditions), tests))
    return found


def _read(node: Node, given: set[int]) -> list[set[int]]:
    """A column that is only passed on is not read. All that is stored is."""
    every = [set(range(len(each.schema))) for each in node.inputs]
    match node:
        case Filter():
            return [given | reads(node.conditions)]
        case Passing() | Union():
            return [given] * len(node.inputs)
        case Project():
            exprs = enumerate(node.exprs)
            return [reads(each for at, each in exprs if at in given or type(each) is not Column)]
        case Aggregate():
            return [reads(exprs_of(node))]
        case Join() if type(node) is Join and (table := node.match.table) is not None:
            if node.inputs[table].finite:
                every[1 - table] = columns_read(node, given)[1 - table]
    return every
