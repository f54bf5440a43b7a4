"""Functions whose result is the value of one row: LAG, FIRST_VALUE, ARG_MAX and their kin."""

import numpy as np
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.order import Sorting, run_starts, total_order
from flowgraph.core.specs import Aggregation, Analytic
from flowgraph.core.types import BOOLEAN
from flowgraph.operators.analytics.function import Function, Question
from flowgraph.operators.analytics.lanes import Cells, Lanes, Span, Tally, changes

BY_PLACE = ("lag", "nth_value", "nth_present")
BY_VALUE = ("extreme", "arg", "first", "any_value")


class Nth(Function):
    """The nth or the last row that counts, in a frame with a start."""

    kept = ("_values", "_defaults", "_tally")

    def __init__(self, lanes: Lanes, analytic: Analytic) -> None:
        super().__init__(lanes, analytic)
        call = analytic.call
        self._values, *self._defaults = (Cells(lanes, [arg.type]) for arg in call.args)
        skips = call.function == "nth_present" or call.where is not None
        self._tally = Tally(lanes) if skips else None
        self.reads_row_before = skips

    def append(self, span: Span, args: Batch, counted: Mask) -> None:
        for index, cells in enumerate([self._values, *self._defaults]):
            cells.put(span.places, args.select([index]))
        if self._tally is not None:
            self._tally.append(span, counted)

    def result(self, question: Question) -> Batch:
        groups, place = question.span.groups, _place(self._call)
        starts, stops = question.bounds()
        if tally := self._tally:
            starts, stops = tally.before(groups, starts), tally.before(groups, stops)
        found = stops - starts >= abs(place)
        picks = stops - 1 if place < 0 else starts + (place - 1)
        picks = tally.reaching(groups, picks + 1) if tally else picks
        values = self._values.get(self._lanes.places(groups, picks), found)
        if not self._defaults:
            return values
        default = self._defaults[0].get(question.span.places).column(0)
        return Batch.of([pc.if_else(arrays.column(found, BOOLEAN), values.column(0), default)])


class Leader(Function):
    """In a frame with no start. Each row holds the arguments of the row that leads so far."""

    kept = ("_leaders", "_tally")

    def __init__(self, lanes: Lanes, analytic: Analytic) -> None:
        super().__init__(lanes, analytic)
        self._leaders = Cells(lanes, [arg.type for arg in analytic.call.args])
        self._tally = Tally(lanes)

    def append(self, span: Span, args: Batch, counted: Mask) -> None:
        self._tally.append(span, counted)
        starts = changes(span.groups)
        groups, numbers, owners = span.groups[starts], span.numbers[starts], starts.cumsum() - 1
        led = self._tally.before(groups, numbers) > 0
        earlier = self._leaders.get(self._lanes.places(groups, numbers - 1), led)
        rows = Batch.concat([args, earlier])
        if self._call.function in BY_VALUE:
            takes_over = counted & self._records(rows, owners, np.append(counted, led))
        elif (place := _place(self._call)) > 0:
            takes_over = counted & (self._tally.at(span) == place)
        else:
            takes_over = counted
        latest = run_starts(takes_over | starts)
        picks = np.where(takes_over[latest], latest, args.size + owners)
        self._leaders.put(span.places, rows.take(picks))

    def result(self, question: Question) -> Batch:
        _, stops = question.bounds()
        places = self._lanes.places(question.span.groups, stops - 1)
        return self._leaders.get(places, stops > 0).select([0])

    def _records(self, rows: Batch, owners: Indices, counted: Mask) -> Mask:
        """The new rows that beat all before them. After them, `rows` has each lane's old leader."""
        # Later lanes rank first, so that one running minimum starts afresh in each.
        lanes = np.append(owners, np.arange(rows.size - len(owners)))
        sorting = Sorting(rows, -2 * lanes - counted).by(total_order(self._call.order, rows.width))
        ranks = np.empty(rows.size, np.int64)
        ranks[sorting.order] = np.arange(rows.size)
        new, old = np.split(ranks, [len(owners)])
        records: Mask = new == np.minimum.accumulate(np.minimum(new, old[owners]))
        return records


def _place(call: Aggregation) -> int:
    return min(call.parameter, 2**61) if isinstance(call.parameter, int) else 1
