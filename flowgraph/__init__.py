"""Reactive dataflow inside an asyncio app. Start with `Flow`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowgraph.core.errors import (
    ConnectorError,
    FlowgraphError,
    FlowStateError,
    LateRowError,
    MemoryLimitError,
    PlanError,
    SchemaError,
    SqlError,
    SubscriptionError,
)

if TYPE_CHECKING:
    from flowgraph.api import (
        Change,
        Flow,
        Input,
        Receipt,
        Result,
        Snapshot,
        Stats,
        Subscription,
        View,
    )
    from flowgraph.spatial import GeoSet

__all__ = [
    "Change",
    "ConnectorError",
    "Flow",
    "FlowStateError",
    "FlowgraphError",
    "GeoSet",
    "Input",
    "LateRowError",
    "MemoryLimitError",
    "PlanError",
    "Receipt",
    "Result",
    "SchemaError",
    "Snapshot",
    "SqlError",
    "Stats",
    "Subscription",
    "SubscriptionError",
    "View",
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
