from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import spread_in_pieces


class Unnest(Operator):
    """A row for each item of a list, with the item as a last column. A NULL list has no items."""

    def __init__(self, items: Expr) -> None:
        self._items = items

    def is_pure(self, port: int) -> bool:
        return True

    def on_batch(self, port: int, batch: Batch) -> Output:
        batch, values, failures = compute([self._items], batch)
        yield from failures
        lists = values.column(0)
        sizes = arrays.values(lists.value_lengths().fill_null(0).cast("int64"))
        items = Batch.of([lists.flatten()])
        for (rows, _), piece in zip(spread_in_pieces(sizes), items.pieces(), strict=True):
            yield batch.take(rows).beside(piece)
