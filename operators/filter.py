from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Operator, Output


class Filter(Operator):
    """The rows for which a condition is true."""

    def __init__(self, condition: Expr) -> None:
        self._condition = (condition,)

    def on_batch(self, port: int, batch: Batch) -> Output:
        batch, verdict, failures = compute(self._condition, batch)
        return [*failures, batch.filter(arrays.truth(verdict.column(0)))]
