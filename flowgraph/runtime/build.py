"""From the plan's nodes to operators. Each is imported, and so compiled, only if it is used."""

from importlib import import_module
from typing import Any

import pyarrow as pa

from flowgraph.core.expr import Call
from flowgraph.core.operator import Operator
from flowgraph.core.windows import Hopping, Sessions, Tumbling
from flowgraph.functions.geometry import load_geometry
from flowgraph.plan import joining, keyed, python, rowwise, spatial
from flowgraph.plan.cost.arranged import Arranged
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node
from flowgraph.runtime.python import build_python


def build(node: Node) -> Operator:
    """Slow the first time: call it in a thread."""
    operator = build_python(node) if isinstance(node, python.Python) else _build(node)
    operator.calls_python = python.calls_python(node)
    return operator


def _build(node: Node) -> Operator:
    first = node.inputs[0]
    types, retracts = first.schema.types, not first.grows
    match node:
        case rowwise.Filter():
            return _make("filter", *node.conditions)
        case rowwise.Split():
            return _make("split", node.branches)
        case rowwise.Project():
            return _make("project", node.exprs)
        case rowwise.Union() | Arranged():
            return _make("union")
        case rowwise.Unnest():
            return _make("unnest", node.items)
        case rowwise.Repeat():
            return _make("repeat", node.count)
        case rowwise.Upsert():
            return _make("upsert", types, node.key)
        case keyed.Aggregate(window=None):
            return _make("aggregate", node.keys, node.calls, retracts)
        case keyed.Aggregate(window=Tumbling() as window) if node.time:
            return _make(
                "window_aggregate", window, (window.start(node.time), *node.keys), node.calls
            )
        case keyed.Aggregate(window=Hopping()):
            return _make("hop_aggregate", node.window, node.time, node.keys, node.calls)
        case keyed.Aggregate(window=Sessions(gap)):
            return _make("session_aggregate", gap, node.time, node.keys, node.calls)
        case keyed.Top(window=None):
            return _make("top", types, node.cut, retracts)
        case keyed.Top():
            return _make("window_top", node.time, node.window, node.cut)
        case keyed.Hold():
            return _make("hold", node.time, node.window)
        case keyed.Assign(window=Hopping()):
            return _make("hop", node.time, node.window)
        case keyed.Assign():
            return _make("count_rows", node.time, node.window)
        case keyed.Over():
            from flowgraph.operators.analytics.partitions import Clause

            clause = Clause(types, node.partition, node.order, node.analytics)
            if node.along_time:
                return _make("running", clause, node.at_once)
            if node.window is None:
                return _make("over", clause, node.finite)
            return _make("window_over", clause, node.time, node.window)
        case spatial.Fenced() | spatial.SpatialJoin():
            return node.spec.operator()
        case joining.Join():
            table_ends = node.match.table is not None and node.inputs[node.match.table].finite
            return _make("join", first.schema, node.inputs[1].schema, node.match, table_ends)
        case joining.AsOf():
            return _make("as_of", first.schema, node.inputs[1].schema, node.nearest)
        case spatial.Visits() | spatial.Presence():
            from flowgraph.spatial.visits import Presence, Visits

            return Visits(node.spec) if isinstance(node, spatial.Visits) else Presence()
    raise NotImplementedError(f"no operator for {node.kind}")


def load_kernels(graph: Graph) -> None:
    """Those that views need to fold their changes, and the libraries of geometry functions."""
    pa.array([])  # The first such call imports pandas, if that is installed.
    if not all(node.grows for node in graph.nodes):
        import_module("flowgraph.core.state.netting")
    parts = (part for node in graph.nodes for part in python.parts_of(node))
    load_geometry({part.name for part in parts if isinstance(part, Call)})


def _make(file: str, *arguments: Any) -> Operator:
    module = import_module(f"flowgraph.operators.{file}")
    operator: Operator = getattr(module, file.title().replace("_", ""))(*arguments)
    return operator
