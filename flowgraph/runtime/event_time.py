"""From whatever a source has in its event-time column to timestamps."""

from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.conform import convert
from flowgraph.core.epoch import NANOSECONDS, micros_of, plausible
from flowgraph.core.errors import PlanError
from flowgraph.core.parse import Spelling
from flowgraph.core.time import to_micros
from flowgraph.core.types import FLOAT, INTEGER, TIMESTAMP, is_number
from flowgraph.plan.origin import Origin

EARLIEST, LATEST = to_micros(datetime(1, 1, 2)), to_micros(datetime(9999, 1, 1))
_FIRST_ROWS = 101


class EventTime:
    def __init__(self, origin: Origin, column: int) -> None:
        self._place = f"{origin.name}: the event time {origin.columns.names[column]}"
        self.column, self._spelling = column, Spelling(origin.timezone)
        self.nanos = NANOSECONDS.get(origin.time_unit or "", 0)

    def of_value(self, value: Any) -> int | None:
        """The time of one pushed row, or None where that takes `of_column`."""
        if type(value) is int and self.nanos:
            micros: int = value * self.nanos // 1000
        elif type(value) is float and self.nanos and abs(value) < 2**63:
            micros = round(value * (self.nanos / 1000))
        elif type(value) is datetime:
            micros = to_micros(value)
        else:
            return None
        return micros if EARLIEST <= micros <= LATEST else None

    def of_column(self, column: pa.Array) -> pa.Array:
        """NULL for each value that is no time."""
        if not is_number(column.type):
            column = convert(column, TIMESTAMP, self._spelling)
        elif column.type != INTEGER:
            column = convert(column, FLOAT, self._spelling)
        numbers, valid = arrays.values(column), arrays.validity(column)
        if column.null_count == len(column):
            return pa.nulls(len(column), TIMESTAMP)
        if column.type != TIMESTAMP and not self.nanos:
            self.nanos = self._find_unit(numbers if valid is None else numbers[valid])
        nanos = 1000 if column.type == TIMESTAMP else self.nanos
        low, high = EARLIEST * 1000 // nanos, LATEST * 1000 // nanos
        if not (low <= numbers.item(numbers.argmin()) and numbers.item(numbers.argmax()) <= high):
            possible = (numbers >= float(low)) & (numbers <= float(high))
            valid = possible if valid is None else possible & valid
            numbers = np.where(valid, numbers, 0)
        return arrays.column(micros_of(numbers, nanos), TIMESTAMP, valid)

    def _find_unit(self, numbers: Any) -> int:
        first = numbers[:_FIRST_ROWS]

        def fitting(nanos: int) -> int:
            return int(plausible(first, nanos).sum())

        best = max(NANOSECONDS.values(), key=fitting)
        if 2 * fitting(best) < len(first):
            raise PlanError(
                f"{self._place} starts with {numbers[0]}, which is no date from 1980 to 2200 in "
                "any unit. Give its unit with time_unit=s, ms, us or ns; or, if it is not a time, "
                "name another column with time= or say time=none."
            )
        return best
