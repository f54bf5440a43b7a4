"""SUM, AVG and the variances. None of them drifts when rows are retracted."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.expr import RowError
from flowgraph.core.kernel import FloatGrid, Floats, IntGrid, Ints, inline, kernel
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.saving import Kept
from flowgraph.core.types import FLOAT, INTEGER, sql_name
from flowgraph.operators.aggregates.base import Accumulator, Count

Doubles = NDArray[np.float64]
_LOW = 0xFFFFFFFF
_HUGE, _SHRINK = 2.0**990, 2.0**-200
_NAN, _PLUS, _MINUS, _SHRUNK = range(4)
_WILD_CELLS = 6


class ExactTotal(Kept):
    """A sum of floats as a few floats: each cell holds what rounding lost from the one before.

    More cells are added when a sum that must be exact needs them. NaNs, infinities and values that
    could overflow are counted apart, so that they too can be taken back.
    """

    kept = ("_cells", "_wild")

    def __init__(self, slots: Slots, exact: bool) -> None:
        self._exact = exact
        self._cells = slots.column(np.float64, width=2)
        self._wild = slots.column(np.float64, width=0)
        self._cells.widens = self._wild.widens = True

    def add(self, slots: Indices, values: Doubles, weights: Indices) -> None:
        if not -_HUGE < values.min(initial=0) <= values.max(initial=0) < _HUGE:
            wild = ~(np.abs(values) < _HUGE)
            self._add_wild(slots[wild], values[wild], weights[wild])
            values = np.where(wild, 0.0, values)
        slots, spilled = _cascade(slots, values, weights, self._cells.values, self._exact)
        if len(slots):
            self._cells.values = np.pad(self._cells.values, ((0, 0), (0, 1)))
            self.add(slots, spilled, np.ones(len(slots), np.int64))

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        ones = np.ones(len(slots), np.int64)
        for cell in other._cells.values.take(sources, axis=0).T.copy():
            if cell.any():
                self.add(slots, cell, ones)
        if other._wild.values.size:
            np.add.at(self._wild_cells(), slots, other._wild.values[sources])

    def parts(self, slots: Indices) -> tuple[Doubles, Doubles]:
        """Each sum, rounded, and what the rounding left out."""
        high, low = _distil(self._cells.values.take(slots, axis=0))
        if self._wild.values.size:
            wild = self._wild.values[slots]
            with np.errstate(over="ignore", invalid="ignore"):
                high += _distil(wild[:, _SHRUNK:].copy())[0] / _SHRINK
                for cell, value in ((_NAN, np.nan), (_PLUS, np.inf), (_MINUS, -np.inf)):
                    high[wild[:, cell] != 0] += value
        return high, low

    def _wild_cells(self) -> Doubles:
        if not self._wild.values.size:
            self._wild.values = np.zeros((len(self._wild.values), _WILD_CELLS))
        return self._wild.values

    def _add_wild(self, slots: Indices, values: Doubles, weights: Indices) -> None:
        cells, finite = self._wild_cells(), np.isfinite(values)
        kinds = np.where(np.isnan(values), _NAN, np.where(values > 0, _PLUS, _MINUS))
        np.add.at(cells, (slots[~finite], kinds[~finite]), weights[~finite])
        used, places = np.unique(slots[finite], return_inverse=True)
        shrunk = cells[used, _SHRUNK:].copy()
        _cascade(places, values[finite] * _SHRINK, weights[finite], shrunk, False)
        cells[used, _SHRUNK:] = shrunk


class FloatSum(Accumulator):
    kept = ("_count", "_total")

    def __init__(self, slots: Slots, retracts: bool, mean: bool) -> None:
        self._count, self._total, self._mean = Count(slots), ExactTotal(slots, retracts), mean

    def add(self, slots: Indices, rows: Batch) -> None:
        self._count.add(slots, rows)
        self._total.add(slots, arrays.values(rows.column(0)), rows.counts())

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        self._count.merge(slots, other._count, sources)
        self._total.merge(slots, other._total, sources)

    def result(self, slots: Indices) -> pa.Array:
        counts, (totals, _) = self._count.of(slots), self._total.parts(slots)
        totals = totals / np.maximum(counts, 1) if self._mean else totals
        return arrays.column(totals, FLOAT, counts != 0)


class Variance(Accumulator):
    """From exact sums of the values and of their squares, so that no cancellation can hurt."""

    kept = ("_count", "_values", "_squares")

    def __init__(self, slots: Slots, sample: bool, root: bool) -> None:
        self._count, self._sample, self._root = Count(slots), sample, root
        self._values, self._squares = ExactTotal(slots, True), ExactTotal(slots, True)

    def add(self, slots: Indices, rows: Batch) -> None:
        values, weights = arrays.values(rows.column(0)), rows.counts()
        self._count.add(slots, rows)
        self._values.add(slots, values, weights)
        for part in _product(values, values):
            self._squares.add(slots, part, weights)

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        self._count.merge(slots, other._count, sources)
        self._values.merge(slots, other._values, sources)
        self._squares.merge(slots, other._squares, sources)

    def result(self, slots: Indices) -> pa.Array:
        count = self._count.of(slots).astype(np.float64)
        total, total_low = self._values.parts(slots)
        squares, squares_low = self._squares.parts(slots)
        (a, a_low), (b, b_low) = _product(count, squares), _product(total, total)
        with np.errstate(all="ignore"):
            spread = (a - b) + (a_low - b_low) + (count * squares_low - 2 * total * total_low)
            spread[(spread < a * 2.0**-100) | (count == 1)] = 0.0
            variance = spread / count / (count - self._sample)
        return arrays.column(
            np.sqrt(variance) if self._root else variance, FLOAT, count > self._sample
        )


class IntegerSum(Accumulator):
    """Integers, intervals and decimals, in 32-bit limbs: only a result can overflow."""

    kept = ("_count", "_limbs")

    def __init__(self, slots: Slots, type_: pa.DataType, result: pa.DataType, mean: bool) -> None:
        self._scale = type_.scale if pa.types.is_decimal(type_) else 0
        self._words = 2 if pa.types.is_decimal(type_) else 1
        self._type, self._mean, self._count = result, mean, Count(slots)
        self._limbs = slots.column(np.int64, width=2 * self._words + 1)

    def add(self, slots: Indices, rows: Batch) -> None:
        column = rows.column(0)
        words = np.frombuffer(column.buffers()[1], np.int64)[column.offset * self._words :]
        self._count.add(slots, rows)
        _add_words(slots, words, rows.counts(), self._limbs.values)

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        self._count.merge(slots, other._count, sources)
        _add_limbs(slots, other._limbs.values.take(sources, axis=0), self._limbs.values)

    def result(self, slots: Indices) -> pa.Array:
        return self.finish(self._count.of(slots), self._limbs.values.take(slots, axis=0))

    def finish(self, counts: Indices, limbs: Indices) -> pa.Array:
        if self._mean:
            totals: Any = 0.0
            for limb in limbs.T[::-1]:
                totals = totals * 2.0**32 + limb
            means = totals / (np.maximum(counts, 1) * 10.0**self._scale)
            exact = means if self._type == FLOAT else means.astype(np.int64)
            return arrays.column(exact, self._type, counts != 0)
        whole = np.column_stack([limbs[:, 1::2] << 32 | limbs[:, :-1:2], limbs[:, -1]])
        words, beyond = np.hsplit(whole, [self._type.byte_width // 8])
        if (overflows := (beyond != words[:, -1:] >> 63).any(axis=1)).any():
            wider = " Cast its argument to DOUBLE or DECIMAL(38, 0)." * (self._type == INTEGER)
            raise RowError(f"the sum overflows {sql_name(self._type)}.{wider}", overflows)
        buffers = [arrays.bitmap(counts != 0), pa.py_buffer(np.ascontiguousarray(words))]
        return pa.Array.from_buffers(self._type, len(counts), buffers)


def _product(a: Doubles, b: Doubles) -> tuple[Doubles, Doubles]:
    """Dekker's product: rounded, and what the rounding left out."""

    def halves(x: Doubles) -> tuple[Doubles, Doubles]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    with np.errstate(all="ignore"):
        (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
        rest = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return product, rest


@inline
def _two_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@kernel
def _cascade(
    slots: Ints, values: Floats, weights: Ints, cells: FloatGrid, exact: bool
) -> tuple[Indices, Doubles]:
    """Add weighted values. If `exact`, returns what did not fit in the last cell."""
    spilled_slots, spilled = [0][:0], [0.0][:0]
    for i in range(len(slots)):
        slot, times = np.uint64(slots[i]), abs(weights[i])
        value = values[i] if weights[i] > 0 else -values[i]
        if times == 1 and not exact and cells.shape[1] == 2:  # The usual case, as a straight line.
            cells[slot, 0], carry = _two_sum(cells[slot, 0], value)
            cells[slot, 1] += carry
            continue
        while times:  # By doubling, which is exact.
            if times & 1:
                carry = value
                for cell in range(cells.shape[1]):
                    cells[slot, cell], carry = _two_sum(cells[slot, cell], carry)
                if exact and carry != 0:
                    spilled_slots.append(slots[i])
                    spilled.append(carry)
            times >>= 1
            value *= 2
    return np.array(spilled_slots), np.array(spilled)


@kernel
def _distil(cells: FloatGrid) -> tuple[Doubles, Doubles]:
    """Sweep each row's weight into its first cell, until nothing moves."""
    high, low = np.empty(len(cells)), np.empty(len(cells))
    for row in range(len(cells)):
        for _ in range(cells.shape[1]):
            for cell in range(cells.shape[1] - 1, 0, -1):
                cells[row, cell - 1], cells[row, cell] = _two_sum(
                    cells[row, cell - 1], cells[row, cell]
                )
        high[row], low[row] = cells[row, 0], cells[row, 1]
    return high, low


@inline
def _carry(limbs: IntGrid, slot: int, limb: int, amount: int) -> None:
    total = limbs[slot, limb] + amount
    limbs[slot, limb] = total & _LOW
    limbs[slot, limb + 1] += total >> 32


@kernel
def _add_words(slots: Ints, words: Ints, weights: Ints, limbs: IntGrid) -> None:
    count = limbs.shape[1] // 2
    for i in range(len(slots)):
        left = weights[i]
        while left:
            times = max(-(2**30), min(left, 2**30))
            for word in range(count):
                value = words[i * count + word]
                upper = value >> 32 if word == count - 1 else value >> 32 & _LOW
                _carry(limbs, slots[i], 2 * word, (value & _LOW) * times)
                _carry(limbs, slots[i], 2 * word + 1, upper * times)
            left -= times


@kernel
def _add_limbs(slots: Ints, others: IntGrid, limbs: IntGrid) -> None:
    top = limbs.shape[1] - 1
    for i in range(len(slots)):
        for limb in range(top):
            _carry(limbs, slots[i], limb, others[i, limb])
        limbs[slots[i], top] += others[i, top]
