"""A user's function of each row, or of each batch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.calling import Results, UserCode, row_maker
from flowgraph.core.errors import SchemaError
from flowgraph.core.operator import Operator, Output
from flowgraph.core.order import comparable
from flowgraph.core.rows import RowReader
from flowgraph.core.threads import until_stopped

Times = tuple[int, int] | None
"""The event-time column of the input and that of the results, if the time is carried on."""

_ROWS_AT_ONCE = 1024
_BYTES_A_ROW = 600


class _Remembered(dict[Any, list[Any]]):
    """For each row that is there: how often it is, and its result."""

    @property
    def nbytes(self) -> int:
        return _BYTES_A_ROW * len(self)


class Map(Operator):
    """The function's rows for each row.

    Where rows can be retracted, it is called only for what a whole step adds, and each result is
    kept until its row goes. So a retraction is exact even if the function is not repeatable.
    """

    def __init__(self, code: UserCode, columns: pa.Schema, times: Times, retracts: bool) -> None:
        self.function, self.retracts, self._times = code.function, retracts, times
        self._rows = row_maker(code, columns)
        self.results = Results(code, times[1] if times else None)
        self._remembered, self.changes = _Remembered(), list[Batch]()
        self.state = (self._remembered,) * retracts

    def on_batch(self, port: int, batch: Batch) -> Output:
        if not self.retracts:
            return self._mapped(batch.expanded())
        self.changes.append(batch)
        return ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        return self._mapped(self.net_change()) if self.changes else ()

    def net_change(self) -> Batch:
        from flowgraph.core.state.netting import consolidate

        changes, self.changes = self.changes, []
        return consolidate(changes)

    def recall(self, batch: Batch, call: Callable[[Any], Any]) -> list[Any]:
        """For each row, what `call` gives now or gave when the row came."""
        rows = until_stopped(self._rows(batch))
        if not self.retracts:
            return [call(row) for row in rows]
        found, values = [], zip(*(each.to_pylist() for each in batch.columns()), strict=True)
        for row, value, weight in zip(rows, values, batch.counts().tolist(), strict=True):
            key = comparable(list(value))
            entry = self._remembered.pop(key, None) or [0, call(row)]
            entry[0] += weight
            if entry[0]:
                self._remembered[key] = entry
            found.append(entry[1])
        return found

    def output(self, batch: Batch, results: Sequence[Any]) -> Batch:
        owners = np.repeat(np.arange(batch.size), [len(each) for each in results])
        earliest = arrays.values(batch.column(self._times[0]))[owners] if self._times else 0
        made = self.results.batch([row for each in results for row in each], earliest)
        return made.weighted(batch.counts()[owners]) if self.retracts else made

    def _call(self, row: Any) -> Any:
        return self.results.check(self.function(row))

    def _mapped(self, batch: Batch) -> Iterator[Batch]:
        for piece in batch.compact().pieces(_ROWS_AT_ONCE):
            yield from self.output(piece, self.recall(piece, self._call)).pieces()


class Keep(Map):
    """The rows for which the function returns something true."""

    def _call(self, row: Any) -> bool:
        return bool(self.function(row))

    def output(self, batch: Batch, results: Sequence[Any]) -> Batch:
        return batch.filter(np.array(results, np.bool_))


class MapBatches(Operator):
    """Retracted rows are given to the function apart, and what it makes of them is retracted."""

    def __init__(self, code: UserCode, columns: pa.Schema, times: Times) -> None:
        self._code, self._columns, self._times = code, columns, times
        self._reader = RowReader(code.gives)
        self._results = Results(code, times[1] if times else None)

    def on_batch(self, port: int, batch: Batch) -> Output:
        batch = batch.expanded()
        for sign in (1, -1):
            if (rows := batch.filter(batch.counts() == sign)).size:
                for made in self._mapped(rows):
                    yield made if sign == 1 else made.weighted(np.full(made.size, -1))

    def _mapped(self, rows: Batch) -> Iterator[Batch]:
        result, name = self._code.function(rows.to_arrow(self._columns)), self._code.name
        if not (isinstance(result, dict) or hasattr(result, "__arrow_c_stream__")):
            raise SchemaError(
                f"{name} returned {result!r:.80}. Return Arrow data, a DataFrame or a dict of "
                "columns."
            )
        earliest = arrays.values(rows.column(self._times[0])).min() if self._times else 0
        for data in pa.table(result).to_batches():
            made, bad = self._reader.conform(data)
            if bad:
                raise SchemaError(f"{name} returned a bad row: {bad[min(bad)]}")
            yield from self._results.on_time(made, earliest).pieces()
