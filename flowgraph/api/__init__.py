"""What users call: flows, their inputs and their views."""

from flowgraph.api.flow import Flow, Stats
from flowgraph.api.input import Input, Receipt
from flowgraph.api.result import Result, Snapshot
from flowgraph.api.subscription import Change, Subscription
from flowgraph.api.view import View

__all__ = [
    "Change",
    "Flow",
    "Input",
    "Receipt",
    "Result",
    "Snapshot",
    "Stats",
    "Subscription",
    "View",
]
