"""What users call: flows, their inputs and their views."""

from flowgraph.api.expression import Expression, call, col, count, expr, lit, when
from flowgraph.api.flow import Flow
from flowgraph.api.input import Input, Receipt
from flowgraph.api.relational import Grouped
from flowgraph.api.result import Result, Snapshot
from flowgraph.api.subscription import Change, Subscription
from flowgraph.api.table import Table
from flowgraph.api.traffic import Flows, flows
from flowgraph.api.view import View
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Failure, Operator
from flowgraph.core.process import Process
from flowgraph.runtime.stats import Stats

__all__ = [
    "Batch",
    "Change",
    "Expression",
    "Failure",
    "Flow",
    "Flows",
    "Grouped",
    "Input",
    "Operator",
    "Process",
    "Receipt",
    "Result",
    "Snapshot",
    "Stats",
    "Subscription",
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
