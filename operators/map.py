"""A user's function of each row, or of each batch."""

from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.calling import Results, UserCode, row_maker
from flowgraph.core.errors import SchemaError
from flowgraph.core.operator import Operator, Output
from flowgraph.core.rows import RowReader
from flowgraph.core.threads import until_stopped

if TYPE_CHECKING:
    from flowgraph.operators.memo import Memo

Times = tuple[int, int] | None
"""The event-time column of the input and that of the results, if the time is carried on."""

_ROWS_AT_ONCE = 1024


class Map(Operator):
    """The function's rows for each row.

    Where rows can be retracted, it is called only for what a whole step adds, and each result is
    kept until its row goes. So a retraction is exact even if the function is not repeatable.
    """

    kept = ("_memo",)

    def __init__(self, code: UserCode, columns: pa.Schema, times: Times, retracts: bool) -> None:
        self.function, self.retracts, self._times = code.function, retracts, times
        self._rows = row_maker(code, columns)
        self.results = Results(code, times[1] if times else None)
        self.changes = list[Batch]()
        self._memo: Memo | None = None
        if retracts:  # Only then are its kernels loaded.
            from flowgraph.operators import memo

            self._memo = memo.Memo(columns.types, self._result_types())
            self.state = self._memo.state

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

    @property
    def recalls(self) -> bool:
        return self.retracts

    def contents(self) -> Iterator[Batch]:
        assert self._memo is not None
        return starmap(self._shown, self._memo.contents())

    def recall(self, batch: Batch, call: Callable[[Any], Any]) -> list[Any]:
        """What `call` gives for each row whose result is not remembered. `output` must follow."""
        batch = self._memo.expect(batch) if self._memo else batch
        return [call(row) for row in until_stopped(self._rows(batch))] if batch.size else []

    def output(self, batch: Batch, results: Sequence[Any]) -> Batch:
        if self._memo:
            return self._shown(*self._memo.change(batch, lambda new: self._made(new, results)))
        owners, made = self._made(batch, results)
        return self._shown(batch.take(owners), made)

    def _made(self, batch: Batch, results: Sequence[Any]) -> tuple[Indices, Batch]:
        """Which row each result is of, and the results."""
        owners = np.arange(batch.size).repeat(np.fromiter(map(len, results), np.int64))
        earliest = arrays.values(batch.column(self._times[0]))[owners] if self._times else 0
        return owners, self.results.batch([row for each in results for row in each], earliest)

    def _shown(self, rows: Batch, results: Batch) -> Batch:
        return results

    def _result_types(self) -> Sequence[pa.DataType]:
        return [each.type for each in self.results.batch([], 0).columns()]

    def _call(self, row: Any) -> Any:
        return self.results.check(self.function(row))

    def _mapped(self, batch: Batch) -> Iterator[Batch]:
        for piece in batch.compact().pieces(_ROWS_AT_ONCE):
            yield from self.output(piece, self.recall(piece, self._call)).pieces()


class Keep(Map):
    """The rows for which the function returns something true."""

    def _call(self, row: Any) -> bool:
        return bool(self.function(row))

    def _made(self, batch: Batch, results: Sequence[Any]) -> tuple[Indices, Batch]:
        owners = np.array(results, np.bool_).nonzero()[0]
        return owners, Batch([], len(owners))

    def _shown(self, rows: Batch, results: Batch) -> Batch:
        return rows

    def _result_types(self) -> Sequence[pa.DataType]:
        return ()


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
