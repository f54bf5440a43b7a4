"""Counts, sums, variances and extremes, at a cost that does not grow with the frame.

Rows are summed up in three words: a count, and two that depend on the kind. Summaries are only
ever joined, never subtracted, so a value that has left a frame leaves no trace in it.
"""

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.expr import RowError
from flowgraph.core.kernel import IntGrid, Ints, inline, kernel
from flowgraph.core.order import from_words, is_word, to_words
from flowgraph.core.specs import Aggregation, Analytic
from flowgraph.core.types import FLOAT
from flowgraph.operators.aggregates.sums import IntegerSum
from flowgraph.operators.analytics.function import Function, Question
from flowgraph.operators.analytics.lanes import BASE, FIRST, ROOM, FixedSlots, Lanes, Span

Summary = tuple[int, int, int]
_INTEGERS, _FLOATS, _MOMENTS, _LEAST = range(4)
"""The low 32 bits and the rest; a sum and its rounding error; mean and spread; the least word."""
_LOW = 0xFFFFFFFF


def can_fold(call: Aggregation) -> bool:
    if call.function == "extreme":
        return is_word(call.type)
    return call.function.startswith(("count", "sum", "avg", "var_", "stddev_"))


class Fold(Function):
    """In a frame with no start, each row holds the summary so far. Otherwise it holds its own, and
    a node of a segment tree: row i that of the rows from i - b up to i + b, for i's lowest bit b.
    """

    kept = ("_cells",)

    def __init__(self, lanes: Lanes, analytic: Analytic) -> None:
        super().__init__(lanes, analytic)
        call, self._running = analytic.call, analytic.frame.start is None
        type_ = None if call.function == "count" else call.args[0].type
        if call.function in ("count", "sum", "avg"):
            self._kind = _FLOATS if type_ == FLOAT else _INTEGERS
        else:
            self._kind = _LEAST if call.function == "extreme" else _MOMENTS
        words = 2 if type_ is not None and pa.types.is_decimal(type_) else 1
        self._cells = [lanes.column(3 if self._running else 6) for _ in range(words)]

    def append(self, span: Span, args: Batch, counted: Mask) -> None:
        store = _accumulate if self._running else _plant
        for cells, (a, b) in zip(self._cells, self._leaves(args), strict=True):
            leaves = np.stack([counted, a * counted, b * counted])
            store(
                self._kind,
                span.groups,
                span.numbers,
                leaves,
                self._lanes.heads.values,
                cells.values,
            )

    def result(self, question: Question) -> Batch:
        read = _look_up if self._running else _slide
        frames = question.span.groups, *question.bounds(), self._lanes.heads.values
        summaries = [read(self._kind, *frames, cells.values) for cells in self._cells]
        (counts, a, b), name = summaries[0], self._call.function
        if name == "count":
            column = arrays.column(counts.copy())
        elif self._kind == _INTEGERS:
            column = self._integers(summaries, question)
        elif self._kind == _LEAST:
            column = from_words(a ^ -self._call.order[0].descending, self._call.type, counts > 0)
        elif self._kind == _FLOATS:
            totals = a.view(np.float64) + b.view(np.float64)
            totals = totals / np.maximum(counts, 1) if name == "avg" else totals
            column = arrays.column(totals, FLOAT, counts > 0)
        else:
            freedom = counts - name.endswith("samp")
            variance = np.where(counts > 1, b.view(np.float64), 0) / np.maximum(freedom, 1)
            variance = np.sqrt(variance) if name.startswith("stddev") else variance
            column = arrays.column(variance, FLOAT, freedom > 0)
        return Batch.of([column])

    def _leaves(self, args: Batch) -> list[tuple[Indices, Indices]]:
        zeros = np.zeros(args.size, np.int64)
        if self._call.function == "count":
            return [(zeros, zeros)]
        column = args.column(0)
        if self._kind == _LEAST:
            return [(to_words(column) ^ -self._call.order[0].descending, zeros)]
        width = len(self._cells)
        words = np.frombuffer(column.buffers()[1], np.int64)[column.offset * width :]
        *lower, top = words[: args.size * width].reshape(-1, width).T
        if self._kind == _INTEGERS:
            return [*((each & _LOW, each >> 32 & _LOW) for each in lower), (top & _LOW, top >> 32)]
        if self._kind == _MOMENTS:
            return [(top, np.where(np.isfinite(top.view(np.float64)), 0.0, np.nan).view(np.int64))]
        return [(top, zeros)]

    def _integers(self, summaries: list[Indices], question: Question) -> pa.Array:
        call, counts = self._call, summaries[0][0]
        limbs = np.zeros((len(counts), 2 * len(summaries) + 1), np.int64)
        for limb, part in enumerate(part for each in summaries for part in each[1:]):
            total = limbs[:, limb] + part
            limbs[:, limb], limbs[:, limb + 1] = total & _LOW, total >> 32
        sums = IntegerSum(FixedSlots(0), call.args[0].type, call.type, call.function == "avg")
        try:
            return sums.finish(counts, limbs)
        except RowError as error:
            assert error.rows is not None
            question.fail(error.rows, f"{call}: {error}")
            limbs[error.rows] = 0
            return sums.finish(counts, limbs)


@inline
def _float(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@inline
def _bits(value: float) -> int:
    return int(np.float64(value).view(np.int64))


@inline
def _join(kind: int, x: Summary, y: Summary) -> Summary:
    count = x[0] + y[0]
    if not x[0] or not y[0]:
        a, b = x[1] | y[1], x[2] | y[2]
    elif kind == _INTEGERS:
        a, b = x[1] + y[1] & _LOW, x[2] + y[2] + (x[1] + y[1] >> 32)
    elif kind == _LEAST:
        a, b = min(x[1], y[1]), 0
    elif kind == _FLOATS:
        total = _float(x[1]) + _float(y[1])
        part = total - _float(x[1])
        lost = (_float(x[1]) - (total - part)) + (_float(y[1]) - part)
        a, b = _bits(total), _bits(lost + _float(x[2]) + _float(y[2])) if lost == lost else 0
    else:
        gap, share = _float(y[1]) - _float(x[1]), y[0] / count
        a = _bits(_float(x[1]) + gap * share)
        b = _bits(_float(x[2]) + _float(y[2]) + gap * gap * share * x[0])
    return count, a, b


@inline
def _block(cells: IntGrid, base: int, mask: int, start: int, size: int) -> Summary:
    """The summary of `size` rows from `start`. The size is a power of two that divides that."""
    place, at = base + (start + (size >> 1) & mask), 3 * (size > 1)
    return cells[place, at], cells[place, at + 1], cells[place, at + 2]


@inline
def _widest(start: int, stop: int) -> int:
    size = 1
    while not start & size and start + 2 * size <= stop:
        size *= 2
    return size


@kernel
def _accumulate(
    kind: int, groups: Ints, numbers: Ints, leaves: IntGrid, heads: IntGrid, cells: IntGrid
) -> None:
    for row, group in enumerate(groups):
        base, mask, number = heads[group, BASE], heads[group, ROOM] - 1, numbers[row]
        total = leaves[0, row], leaves[1, row], leaves[2, row]
        if number:
            total = _join(kind, _block(cells, base, mask, number - 1, 1), total)
        place = base + (number & mask)
        cells[place, 0], cells[place, 1], cells[place, 2] = total


@kernel
def _look_up(
    kind: int, groups: Ints, starts: Ints, stops: Ints, heads: IntGrid, cells: IntGrid
) -> Indices:
    found = np.zeros((3, len(groups)), np.int64)
    for row, group in enumerate(groups):
        if stops[row]:
            total = _block(cells, heads[group, BASE], heads[group, ROOM] - 1, stops[row] - 1, 1)
            found[0, row], found[1, row], found[2, row] = total
    return found


@kernel
def _plant(
    kind: int, groups: Ints, numbers: Ints, leaves: IntGrid, heads: IntGrid, cells: IntGrid
) -> None:
    """Store each row, and the nodes that it completes."""
    for row, group in enumerate(groups):
        base, mask, stop = heads[group, BASE], heads[group, ROOM] - 1, numbers[row] + 1
        total = leaves[0, row], leaves[1, row], leaves[2, row]
        place, size = base + (stop - 1 & mask), 1
        cells[place, 0], cells[place, 1], cells[place, 2] = total
        while not stop & size and stop - 2 * size >= heads[group, FIRST]:
            total = _join(kind, _block(cells, base, mask, stop - 2 * size, size), total)
            place, size = base + (stop - size & mask), 2 * size
            cells[place, 3], cells[place, 4], cells[place, 5] = total


@kernel
def _slide(
    kind: int, groups: Ints, starts: Ints, stops: Ints, heads: IntGrid, cells: IntGrid
) -> Indices:
    """Frames that overlap share a pivot. Their parts before it are summed up backwards from it,
    and their parts after it forwards, so each row is joined twice.
    """
    found, first = np.empty((3, len(groups)), np.int64), 0
    while first < len(groups):
        group, pivot, end = groups[first], stops[first], first + 1
        base, mask = heads[group, BASE], heads[group, ROOM] - 1
        while end < len(groups) and groups[end] == group and starts[end] < pivot:
            end += 1
        total, done = (0, 0, 0), pivot
        for row in range(end - 1, first - 1, -1):
            at = starts[row]
            while at < done:
                size = _widest(at, done)
                total, at = _join(kind, total, _block(cells, base, mask, at, size)), at + size
            done = starts[row]
            found[0, row], found[1, row], found[2, row] = total
        total, at = (0, 0, 0), pivot
        for row in range(first + 1, end):
            while at < stops[row]:
                size = _widest(at, stops[row])
                total, at = _join(kind, total, _block(cells, base, mask, at, size)), at + size
            before = found[0, row], found[1, row], found[2, row]
            found[0, row], found[1, row], found[2, row] = _join(kind, before, total)
        first = end
    return found
