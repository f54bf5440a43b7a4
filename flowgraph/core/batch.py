"""The rows that move between operators: Arrow columns, and a weight for each row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask

BATCH_ROWS = 131_072
"""The most rows that a source or an operator should put in one batch."""
_WORDS = {pa.Int64Array, pa.DoubleArray, pa.TimestampArray}
_NARROW = {*_WORDS, pa.BooleanArray, pa.NullArray}
_TAKE = pc.get_function("array_take")


class Deferred:
    """A column that is made when it is first read, and then only once."""

    __slots__ = ("_make", "array")

    def __init__(self, make: Callable[[], pa.Array]) -> None:
        self._make: Callable[[], pa.Array] | None = make
        self.array: pa.Array | None = None

    def get(self) -> pa.Array:
        if make := self._make:
            self.array, self._make = make(), None
        return self.array


class Scattered(Deferred):
    """One of which some rows can be made without the others."""

    __slots__ = ("only",)

    def __init__(self, only: Callable[[Indices | slice], pa.Array]) -> None:
        super().__init__(partial(only, slice(None)))
        self.only = only


class _Rows:
    """The rows that several columns take."""

    __slots__ = ("_arrow", "numbers")

    def __init__(self, numbers: Indices) -> None:
        self.numbers = numbers
        self._arrow: pa.Array | None = None

    def of(self, array: pa.Array) -> pa.Array:
        if type(array) in _WORDS and not array.null_count:  # NumPy is twice as fast at these.
            return arrays.column(arrays.values(array).take(self.numbers), array.type)
        if self._arrow is None:
            self._arrow = arrays.column(self.numbers)
        return _TAKE.call([array, self._arrow])


class _Taken:
    """Some rows of another column, gathered when first read."""

    __slots__ = ("array", "rows", "whole")

    def __init__(self, whole: "Column", rows: _Rows) -> None:
        self.whole, self.rows = whole, rows
        self.array: pa.Array | None = None

    def get(self) -> pa.Array:
        if self.array is None:
            whole, rows = self.whole, self.rows
            if type(whole) is Scattered and whole.array is None:
                self.array = whole.only(rows.numbers)
            else:
                self.array = rows.of(_read(whole))
        return self.array


Column: TypeAlias = pa.Array | Deferred | _Taken


def _read(column: Column) -> pa.Array:
    return column if isinstance(column, pa.Array) else column.get()


def _concat(columns: Sequence[Column]) -> pa.Array:
    return pa.concat_arrays([_read(each) for each in columns])


class Batch:
    """Rows by column. Immutable, and nameless: the plan knows the schema.

    A weight of n adds its row n times, and a negative one retracts it. None means 1 for all.
    Selecting rows copies nothing until a column is read, so unused columns cost nothing. Such a
    batch keeps its parent alive: what is to be held for long goes through `compact`.
    """

    __slots__ = ("_columns", "size", "weights")

    def __init__(
        self, columns: Sequence[Column], size: int, weights: Indices | None = None
    ) -> None:
        self._columns, self.size, self.weights = columns, size, weights

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def of(cls, columns: Sequence[pa.Array], weights: Indices | None = None) -> Self:
        return cls(columns, len(columns[0]), weights)

    @classmethod
    def from_arrow(cls, data: pa.RecordBatch) -> Self:
        return cls(data.columns, data.num_rows)

    @classmethod
    def empty(cls, types: Iterable[pa.DataType]) -> Self:
        return cls([pa.nulls(0, type_) for type_ in types], 0)

    @classmethod
    def concat(cls, batches: Sequence["Batch"]) -> "Batch":
        return batches[0] if len(batches) == 1 else cls.lazily_concat(batches).compact()

    @classmethod
    def lazily_concat(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        pieces = zip(*(batch._columns for batch in batches), strict=True)
        weighted = any(batch.weights is not None for batch in batches)
        return cls(
            [Deferred(partial(_concat, each)) for each in pieces],
            sum(batch.size for batch in batches),
            np.concatenate([batch.counts() for batch in batches]) if weighted else None,
        )

    @property
    def width(self) -> int:
        return len(self._columns)

    @property
    def nbytes(self) -> int:
        """About how much memory the rows take. It reads no column that has not been read."""
        total = 0
        for column in self._columns:
            array = column if isinstance(column, pa.Array) else column.array
            # `nbytes` is exact for a slice but slow, and most columns need only their width.
            total += 8 * self.size if array is None or type(array) in _NARROW else array.nbytes
        return total

    @property
    def is_compact(self) -> bool:
        return all(isinstance(column, pa.Array) for column in self._columns)

    def column(self, index: int) -> pa.Array:
        return _read(self._columns[index])

    def columns(self) -> list[pa.Array]:
        return [_read(column) for column in self._columns]

    def counts(self) -> Indices:
        """The weights, as an array even where all are 1."""
        return np.ones(self.size, np.int64) if self.weights is None else self.weights

    def select(self, indices: Iterable[int]) -> "Batch":
        return Batch([self._columns[index] for index in indices], self.size, self.weights)

    def beside(self, other: "Batch | Sequence[Column]") -> "Batch":
        """These columns and then the other's, with this batch's weights."""
        more = other._columns if isinstance(other, Batch) else other
        return Batch([*self._columns, *more], self.size, self.weights)

    def spread(self, places: Sequence[int], types: Sequence[pa.DataType]) -> "Batch":
        """With columns of these types: its own at those places, and NULL in the others."""
        both = self.beside([Deferred(partial(pa.nulls, self.size, each)) for each in types])
        own = {place: at for at, place in enumerate(places)}
        return both.select(own.get(place, self.width + place) for place in range(len(types)))

    def weighted(self, weights: Indices | None) -> "Batch":
        return Batch(self._columns, self.size, weights)

    def take(self, rows: Indices) -> "Batch":
        own, composed = _Rows(rows), dict[_Rows, _Rows]()
        columns: list[Column] = []
        for column in self._columns:
            if type(column) is _Taken and column.array is None:
                if column.rows not in composed:
                    composed[column.rows] = _Rows(column.rows.numbers.take(rows))
                columns.append(_Taken(column.whole, composed[column.rows]))
            else:
                columns.append(_Taken(column, own))
        return Batch(columns, len(rows), None if self.weights is None else self.weights[rows])

    def filter(self, keep: Mask) -> "Batch":
        rows = keep.nonzero()[0]
        return self if len(rows) == self.size else self.take(rows)

    def slice(self, start: int, stop: int) -> "Batch":
        stop = min(stop, self.size)
        if start == 0 and stop == self.size:
            return self
        if not self.is_compact:
            return self.take(np.arange(start, stop))
        weights = None if self.weights is None else self.weights[start:stop]
        return Batch([column[start:stop] for column in self.columns()], stop - start, weights)

    def pieces(self, rows: int = BATCH_ROWS) -> Iterator["Batch"]:
        return (self.slice(start, start + rows) for start in range(0, self.size, rows))

    def compact(self) -> "Batch":
        """The same rows with every column read, so that they no longer pin a larger batch."""
        return Batch(self.columns(), self.size, self.weights)

    def expanded(self) -> "Batch":
        """Each row as often as its weight says, with weights of +1 and -1 only."""
        if self.weights is None or (np.abs(self.weights) == 1).all():
            return self
        repeated = self.take(np.repeat(np.arange(self.size), np.abs(self.weights)))
        return repeated.weighted(np.sign(repeated.counts()))

    def to_arrow(self, schema: pa.Schema) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(self.columns(), schema=schema)

    def row(self, index: int) -> list[Any]:
        """One row as Python values, for a message."""
        return [column[0].as_py() for column in self.slice(index, index + 1).columns()]
