from collections.abc import Sequence

from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Operator, Output


class Project(Operator):
    """A row of expressions for each row."""

    def __init__(self, exprs: Sequence[Expr]) -> None:
        self._exprs = exprs

    def is_pure(self, port: int) -> bool:
        return True

    def on_batch(self, port: int, batch: Batch) -> Output:
        _, values, failures = compute(self._exprs, batch)
        return [*failures, values]
