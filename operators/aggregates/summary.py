"""Groups with their aggregates so far, which another operator can take in place of their rows."""

from collections.abc import Sequence

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Output
from flowgraph.core.specs import Aggregation
from flowgraph.core.state.keys import KeyTable
from flowgraph.operators.aggregates.base import Count
from flowgraph.operators.aggregates.groups import Aggregates, inputs_of

_LEAST_ROWS_A_GROUP = 4
_PAUSE = 64


class Summary(Batch):
    """Its columns are the groups' keys, after the start of their window if they have one."""

    __slots__ = ("aggregates", "sizes", "slots")

    def __init__(
        self, groups: Batch, slots: Indices, aggregates: Aggregates, sizes: Count | None
    ) -> None:
        """Only groups of no window have `sizes`."""
        super().__init__(groups._columns, groups.size)
        self.slots, self.aggregates, self.sizes = slots, aggregates, sizes

    @property
    def keys(self) -> Batch:
        """Without a window's start."""
        return self.select(range(self.sizes is None, self.width))

    def take(self, rows: Indices) -> "Summary":
        return Summary(super().take(rows), self.slots[rows], self.aggregates, self.sizes)


class Summarizer:
    """It is worth using while a batch has far fewer groups than rows."""

    def __init__(
        self, keys: Sequence[Expr], calls: Sequence[Aggregation], retracts: bool, windowed: bool
    ) -> None:
        self._keys, self._calls, self._windowed = keys, calls, windowed
        self._merges = not retracts and not any(each.keeps_rows(False) for each in calls)
        self._pause = 0

    @property
    def is_useful(self) -> bool:
        return self._merges and self._pause <= 0

    def passed_over(self, batch: Batch) -> None:
        """After enough rows that it was not given, it is tried again."""
        self._pause -= batch.size

    def __call__(self, batch: Batch) -> Output:
        _, values, failures = compute([*self._keys, *inputs_of(self._calls)], batch)
        if not values.size:
            return failures
        table, width = KeyTable([key.type for key in self._keys]), len(self._keys)
        aggregates = Aggregates(table, self._calls, retracts=False)
        sizes = None if self._windowed else Count(table)
        slots = table.intern(values.select(range(width)))
        aggregates.add(slots, values.select(range(width, values.width)))
        if sizes:
            sizes.add(slots, values)
        if len(table) * _LEAST_ROWS_A_GROUP > batch.size:
            self._pause = _PAUSE * batch.size
        slots = table.slots()
        return [*failures, Summary(table.keys(slots), slots, aggregates, sizes)]
