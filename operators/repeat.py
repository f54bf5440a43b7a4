from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Operator, Output


class Repeat(Operator):
    """Each row as many times as an expression says: none for NULL, or for less than 1."""

    def __init__(self, count: Expr) -> None:
        self._count = count

    def on_batch(self, port: int, batch: Batch) -> Output:
        batch, values, failures = compute([self._count], batch)
        copies = arrays.values(values.column(0).fill_null(0))
        return [*failures, batch.weighted(batch.counts() * copies).filter(copies > 0)]
