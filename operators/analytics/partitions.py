"""Sorted partitions, and the values of some functions with OVER on their rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.expr import Column, Expr, compute
from flowgraph.core.kernel import Ints, kernel
from flowgraph.core.operator import Failure, Output
from flowgraph.core.order import Sorting, SortKey, total_order
from flowgraph.core.saved import Saved
from flowgraph.core.specs import Aggregation, Analytic
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.saving import Kept, expect
from flowgraph.core.types import INTEGER
from flowgraph.operators.aggregates.groups import counted_rows, inputs_of
from flowgraph.operators.analytics.frames import Frames
from flowgraph.operators.analytics.function import (
    NUMBERINGS,
    FirstSeen,
    Function,
    Numbering,
    Question,
)
from flowgraph.operators.analytics.lanes import FixedSlots, Lanes, Span
from flowgraph.operators.analytics.picks import BY_PLACE, BY_VALUE, Leader, Nth

_SEE_ORDER = (*BY_PLACE, "ntile", "list", "string_agg")
_DIGIT = 11


@dataclass(frozen=True)
class Clause:
    """An OVER clause and its functions, on an input of these types."""

    types: Sequence[pa.DataType]
    partition: Sequence[int]
    order: Sequence[SortKey]
    analytics: Sequence[Analytic]

    def __deepcopy__(self, memo: object) -> "Clause":
        return self

    @cached_property
    def columns(self) -> list[Expr]:
        """Those of a prepared row: the input's, and then the arguments that are not among them."""
        own = (Column(index, type_, "") for index, type_ in enumerate(self.types))
        return list(dict.fromkeys([*own, *inputs_of([each.call for each in self.analytics])]))

    @cached_property
    def arguments(self) -> list[list[int]]:
        """For each function, the columns of its arguments and of its FILTER."""
        return [list(map(self.columns.index, inputs_of([each.call]))) for each in self.analytics]

    @cached_property
    def tie_breakers(self) -> list[SortKey]:
        """None, if no function can tell in what order peers lie."""
        matters = any(
            each.call.function in _SEE_ORDER
            or (each.frame.by_rows and (each.frame.start, each.frame.stop) != (None, None))
            for each in self.analytics
        )
        return total_order(self.order, len(self.types))[len(self.order) :] if matters else []

    def prepare(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        """A row on which an argument fails is in no frame."""
        _, rows, failures = compute(self.columns, batch)
        return rows, failures

    def load_kernels(self) -> None:
        """So that none is compiled in the middle of a step."""
        Partitions(self, FixedSlots(0))

    def answer(self, rows: Batch, groups: Indices) -> Output:
        """For prepared rows that are whole partitions, numbered from 0. They go a few at a time."""
        order, ends = _stable_order(groups), np.bincount(groups).cumsum()
        first = start = 0
        while start < rows.size:
            last = max(first + 1, int(ends.searchsorted(start + BATCH_ROWS // 2, "right")))
            sizes = np.diff(ends[first:last], prepend=start)
            piece = rows.take(order[start : ends[last - 1]]).compact()
            partitions = Partitions(self, FixedSlots(len(sizes)))
            yield from partitions.extend(piece, np.arange(len(sizes)).repeat(sizes))
            first, start = last, ends[last - 1]


class _Reasons(list[str]):
    """Why functions have failed. A row's stored results refer to one by its number."""

    def save(self) -> Saved:
        return list(self)

    def restore(self, saved: Saved) -> None:
        expect(isinstance(saved, list) and set(map(type, saved)) <= {str}, "a list of texts")
        self.extend(saved)


class Partitions(Kept):
    """Rows can only be added to the end of a partition: to insert one, cut it there first."""

    kept = ("lanes", "frames", "_functions", "_reasons")

    def __init__(self, clause: Clause, groups: Slots, revised: bool = False) -> None:
        self._clause, self.lanes = clause, Lanes(groups)
        self.frames = Frames(self.lanes, clause.types, clause.order, clause.analytics, revised)
        self._functions = [_function(self.lanes, each, self.frames) for each in clause.analytics]
        self._reasons = _Reasons()
        self.state = (self.lanes, *(part for each in self._functions for part in each.state))
        self.needs_all_rows = any(each.needs_all_rows for each in self._functions)

    def append(self, rows: Batch, groups: Indices, in_order: bool = False) -> tuple[Span, Indices]:
        """Add prepared rows, without weights. Returns their span, and which row lies where in it.

        Rows that are `in_order` stay as they are within their partition, and have no peers.
        """
        order = _stable_order(groups)
        groups, peer_starts = groups[order], np.ones(rows.size, np.bool_)
        if not in_order:
            sorting = Sorting(rows.take(order), groups).by(self._clause.order)
            peer_starts = sorting.starts.copy()
            order = order[sorting.by(self._clause.tie_breakers).order]
        span, rows = self.lanes.append(groups), rows.take(order)
        self.frames.append(span, rows, peer_starts)
        parts = zip(self._functions, self._clause.analytics, self._clause.arguments, strict=True)
        for function, analytic, columns in parts:
            call, values = analytic.call, rows.select(columns)
            function.append(span, values.select(range(len(call.args))), _counted(call, values))
        return span, order

    def cut(self, groups: Indices, sizes: Indices) -> None:
        gone = self.lanes.span(groups, sizes, self.lanes.sizes(groups))
        for function in self._functions:
            function.retract(gone)
        self.lanes.keep(groups, np.zeros_like(sizes), sizes)

    def trim(self, groups: Indices, time: int) -> None:
        """Forget the rows that no row yet to come can read. None of those is before `time`."""
        lanes, starts = self.lanes, self.frames.first_needed(groups, time)
        starts = starts - any(each.reads_row_before for each in self._functions)
        # The last row stays, to count peers on from and to say how old the partition is.
        sizes = lanes.sizes(groups)
        lanes.keep(groups, starts.clip(lanes.firsts(groups), sizes - 1), sizes)

    def results(self, span: Span) -> Batch:
        """A column for each function, and one that is not 0 where any of them has failed."""
        faults = np.zeros(len(span.groups), np.int64)

        def fail(rows: Mask, reason: str) -> None:
            if reason not in self._reasons:
                self._reasons.append(reason)
            faults[rows] = self._reasons.index(reason) + 1

        results, bounds = Batch([], len(faults)), cache(partial(self.frames.bounds, span=span))
        for function, analytic in zip(self._functions, self._clause.analytics, strict=True):
            question = Question(span, partial(bounds, analytic.frame), fail)
            results = results.beside(function.result(question))
        return results.beside([arrays.column(faults, INTEGER)])

    def emit(self, answered: Batch) -> Iterator[Batch | Failure]:
        """From rows of the input with their `results` beside them."""
        width = answered.width - 1
        for piece in answered.pieces():
            faults = arrays.values(piece.column(width))
            if faults.any():
                rows = piece.select(range(len(self._clause.types)))
                for fault in np.unique(faults[faults > 0]):
                    yield Failure(rows.filter(faults == fault), self._reasons[fault - 1])
                piece = piece.filter(faults == 0)
            yield piece.select(range(width))

    def extend(self, rows: Batch, groups: Indices, in_order: bool = False) -> Output:
        """Append rows, and emit them with their results, in the order given."""
        span, order = self.append(rows, groups, in_order)
        places = np.empty_like(order)
        places[order] = np.arange(rows.size)
        given = rows.select(range(len(self._clause.types)))
        return self.emit(given.beside(self.results(span).take(places)))


def _counted(call: Aggregation, values: Batch) -> Mask:
    name = "first" if call.function in ("lag", "nth_value") else call.function
    counted = counted_rows(name, values, call.where is not None)
    return np.ones(values.size, np.bool_) if counted is None else counted


def _function(lanes: Lanes, analytic: Analytic, frames: Frames) -> Function:
    # Each family is imported, and so compiled, only by the flows that use it.
    call, no_start = analytic.call, analytic.frame.start is None
    if call.function in NUMBERINGS:
        return Numbering(lanes, analytic, frames)
    if call.function in BY_PLACE:
        return Leader(lanes, analytic) if no_start else Nth(lanes, analytic)
    from flowgraph.operators.analytics.folds import Fold, can_fold

    if can_fold(call) and not call.distinct:
        return Fold(lanes, analytic)
    if can_fold(call) and no_start:
        return FirstSeen(lanes, analytic, Fold(lanes, analytic))
    if call.function in BY_VALUE and no_start:
        return Leader(lanes, analytic)
    from flowgraph.operators.analytics.holistic import Holistic

    return Holistic(lanes, analytic)


@kernel
def _stable_order(groups: Ints) -> Indices:
    """A radix sort, several times faster than NumPy's stable one."""
    order, greatest, ascending = np.arange(len(groups)), 0, True
    for group in groups:
        ascending &= group >= greatest
        greatest = max(greatest, group)
    if ascending:
        return order
    rows = groups << 32 | order
    shift, digits = 32, (1 << _DIGIT) - 1
    while greatest:
        starts = np.zeros(digits + 2, np.int64)
        for row in rows:
            starts[(row >> shift & digits) + 1] += 1
        starts = starts.cumsum()
        for row in rows:
            order[starts[row >> shift & digits]] = row
            starts[row >> shift & digits] += 1
        rows, order, shift, greatest = order, rows, shift + _DIGIT, greatest >> _DIGIT
    return rows & 0xFFFFFFFF
