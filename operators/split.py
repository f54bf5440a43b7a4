from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.comparison import Comparison
from flowgraph.core.expr import as_array
from flowgraph.core.operator import Operator, Output
from flowgraph.core.types import FLOAT

_Rows = Iterator[tuple[int, Indices]]


class Split(Operator):
    """Finds the rows of many filters that differ only in constants, by one search for each row.

    `on_batch` passes its input on, so that a branch also works as the plain filter that it is.
    """

    def __init__(self, branches: Sequence[Sequence[Comparison]]) -> None:
        """All have the same shapes. Only an equality may have further comparisons after it."""
        self._branches = branches
        self._constants, *self._limits = (
            pa.concat_arrays([as_array(each.constant) for each in alike])
            for alike in zip(*branches, strict=True)
        )
        self._sign = branches[0][0].sign
        self._ascending = arrays.values(pc.array_sort_indices(self._constants))

    def on_batch(self, port: int, batch: Batch) -> Output:
        return [batch]

    def parts(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """The branches that get any rows, by number, each with those rows in their order."""
        found = self._equal(batch) if self._sign == "=" else self._beyond(batch)
        return ((number, batch.take(rows)) for number, rows in found)

    def _equal(self, batch: Batch) -> _Rows:
        first, *others = self._branches[0]
        values = first.subject.evaluate(batch)
        found = pc.index_in(pc.add(values, 0) if values.type == FLOAT else values, self._constants)
        rows = arrays.truth(found.is_valid()).nonzero()[0]
        numbers = arrays.buffer(found, np.int32)[rows].astype(np.int64)
        for test, limits in zip(others, self._limits, strict=True):
            subjects = test.subject.evaluate(batch.take(rows))
            holds = test.condition.function(subjects, limits.take(arrays.column(numbers)))
            rows, numbers = rows[passed := arrays.truth(holds)], numbers[passed]
        # Narrow integers are sorted by radix.
        rows = rows[numbers.astype(np.min_scalar_type(len(self._branches))).argsort(kind="stable")]
        start, counts = 0, np.bincount(numbers)
        present = counts.nonzero()[0]
        for number, stop in zip(present.tolist(), counts[present].cumsum().tolist(), strict=True):
            yield number, rows[start:stop]
            start = stop

    def _beyond(self, batch: Batch) -> _Rows:
        """Each threshold's rows are among those of the one before."""
        widest_first = self._ascending[:: 1 if self._sign[0] == ">" else -1]
        [widest] = self._branches[widest_first[0]]
        rows = arrays.truth(widest.condition.evaluate(batch)).nonzero()[0]
        values = arrays.values(widest.subject.evaluate(batch.take(rows)))
        thresholds = arrays.values(self._constants)[self._ascending]
        below = thresholds.searchsorted(values, "left" if self._sign in (">", "<=") else "right")
        passed = below if self._sign[0] == ">" else len(thresholds) - below
        for place, number in enumerate(widest_first[: passed.max(initial=0)].tolist()):
            rows, passed = rows[stay := passed > place], passed[stay]
            yield number, rows
