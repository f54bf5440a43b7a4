"""Reactive dataflow inside an asyncio app. Start with `Flow`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowgraph.core.errors import (
    CheckpointError,
    ClusterError,
    ConnectorError,
    FlowgraphError,
    FlowStateError,
    LateRowError,
    MemoryLimitError,
    PlanError,
    QueryError,
    SchemaError,
    SpillError,
    SqlError,
    SubscriptionError,
)

if TYPE_CHECKING:
    from flowgraph.api import (
        Batch,
        Change,
        Expression,
        Failure,
        Flow,
        Flows,
        Grouped,
        Input,
        Operator,
        Process,
        Receipt,
        Result,
        Snapshot,
        Stats,
        Subscription,
        Table,
        View,
        call,
        col,
        count,
        expr,
        flows,
        lit,
        when,
    )
    from flowgraph.spatial import GeoSet

__all__ = [
    "Batch",
    "Change",
    "CheckpointError",
    "ClusterError",
    "ConnectorError",
    "Expression",
    "Failure",
    "Flow",
    "FlowStateError",
    "FlowgraphError",
    "Flows",
    "GeoSet",
    "Grouped",
    "Input",
    "LateRowError",
    "MemoryLimitError",
    "Operator",
    "PlanError",
    "Process",
    "QueryError",
    "Receipt",
    "Result",
    "SchemaError",
    "Snapshot",
    "SpillError",
    "SqlError",
    "Stats",
    "Subscription",
    "SubscriptionError",
    "Table",
    "View",
    "call",
    "col",
    "count",
    "expr",
    "flows",
    "lit",
    "when",
]


def __getattr__(name: str) -> Any:
    """Arrow, sqlglot and the geometry are loaded only when they are first needed."""
    if name not in __all__:
        raise AttributeError(f"module 'flowgraph' has no attribute {name!r}")
    return getattr(
        import_module("flowgraph.spatial" if name == "GeoSet" else "flowgraph.api"), name
    )


def __dir__() -> list[str]:
    return __all__
