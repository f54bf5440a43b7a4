from time import thread_time

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Failure, Operator, Output

_FEW_ROWS, _SAMPLE = 256, 4096
_LONGEST_PAUSE = 32


class Filter(Operator):
    """The rows for which all conditions are true. If there are several, none can fail.

    Now and then each is timed on the same sample. They are then tested in the order of what they
    cost for each row that they drop, which is the best one for independent conditions.
    """

    def __init__(self, *conditions: Expr) -> None:
        self.conditions = conditions
        """In the order in which they are tested at present."""
        self._batches, self._next_trial = 0, 1

    def is_pure(self, port: int) -> bool:
        return True

    def on_batch(self, port: int, batch: Batch) -> Output:
        if len(self.conditions) > 1 and batch.size > _FEW_ROWS:
            self._batches += 1
            if self._batches == self._next_trial:
                self._next_trial += min(self._batches, _LONGEST_PAUSE)
                self._reorder(batch)
        failures: list[Failure] = []
        for condition in self.conditions:
            if batch.size:
                batch, verdict, failed = compute([condition], batch)
                failures += failed
                batch = batch.filter(arrays.truth(verdict.column(0)))
        return [*failures, batch]

    def _reorder(self, batch: Batch) -> None:
        # At random, since rows often come in cycles.
        rows = np.random.default_rng(self._batches).integers(batch.size, size=_SAMPLE)
        sample = batch.take(rows[: batch.size])

        def price(condition: Expr) -> float:
            sample.select(condition.reads()).compact()
            started = thread_time()
            dropped = sample.size - condition.evaluate(sample).true_count
            return float((thread_time() - started) / max(dropped, 1e-3))

        self.conditions = tuple(sorted(self.conditions, key=price))
