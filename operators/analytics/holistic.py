"""Aggregates that have no small summary, and so read the rows of their frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.expr import Column
from flowgraph.core.kernel import Ints, kernel
from flowgraph.core.order import Sorting, SortKey, spread, total_order
from flowgraph.core.specs import Analytic
from flowgraph.core.state.keys import number_groups
from flowgraph.core.types import INTEGER
from flowgraph.operators.aggregates.groups import Aggregates
from flowgraph.operators.aggregates.holistic import quantile
from flowgraph.operators.analytics.function import Function, Question
from flowgraph.operators.analytics.lanes import Cells, FixedSlots, Lanes, Span, changes
from flowgraph.operators.analytics.picks import BY_VALUE

IN_FRAME_ORDER = ("list", "string_agg")


class Holistic(Function):
    """Quantiles, COUNT(DISTINCT) and the least row slide along, and so read each row once for all
    the frames of a question. The others read each distinct frame whole.
    """

    kept = ("_args", "_counted")

    def __init__(self, lanes: Lanes, analytic: Analytic) -> None:
        super().__init__(lanes, analytic)
        self._args = Cells(lanes, [arg.type for arg in analytic.call.args])
        self._counted = lanes.column()
        self.needs_all_rows = analytic.frame.start is None

    def append(self, span: Span, args: Batch, counted: Mask) -> None:
        self._args.put(span.places, args)
        self._counted.values[:, 0][span.places] = counted

    def result(self, question: Question) -> Batch:
        groups, (starts, stops) = question.span.groups, question.bounds()
        distinct = changes(groups) | changes(starts) | changes(stops)
        frames, call = distinct.cumsum() - 1, self._call
        rows, starts, stops = self._read(groups[distinct], starts[distinct], stops[distinct])
        if call.function == "count":
            column = arrays.column(_count_distinct(number_groups(rows), starts, stops))
        elif call.function in (*BY_VALUE, "quantile_cont", "quantile_disc") and not call.distinct:
            column = self._by_rank(rows, starts, stops)
        else:
            column = self._one_by_one(rows, starts, stops, frames, question)
        return Batch.of([column]).take(frames)

    def _read(
        self, groups: Indices, starts: Indices, stops: Indices
    ) -> tuple[Batch, Indices, Indices]:
        """The rows that count in any of the frames, and the frames' bounds among those."""
        opens = changes(groups)
        firsts, ends = starts[opens], stops[np.append(opens[1:], True)]
        places = self._lanes.span(groups[opens], firsts, ends).places
        counted = self._counted.values.take(places)
        before = np.append(0, counted.cumsum())
        shifts = ((ends - firsts).cumsum() - ends)[opens.cumsum() - 1]
        return self._args.get(places[counted > 0]), before[starts + shifts], before[stops + shifts]

    def _by_rank(self, rows: Batch, starts: Indices, stops: Indices) -> pa.Array:
        call, counts = self._call, stops - starts
        # Rows that share no frame are ranked apart, which keeps the work on each frame local.
        stretches = np.zeros(rows.size + 1, np.int64)
        stretches[starts[1:][starts[1:] >= stops[:-1]]] = 1
        sorting = Sorting(rows, stretches[:-1].cumsum())
        edges = np.append(sorting.starts.nonzero()[0], rows.size)
        order = sorting.by(total_order(call.order, rows.width)).order

        def nth(wanted: Sequence[Indices]) -> list[pa.Array]:
            picks = (_select(order, edges, starts, stops, places) for places in wanted)
            return [rows.column(0).take(arrays.column(each, valid=counts > 0)) for each in picks]

        if call.function in BY_VALUE:
            return nth([np.zeros_like(counts)])[0]
        assert isinstance(call.parameter, float)
        return quantile(counts, call.parameter, call.function == "quantile_cont", nth)

    def _one_by_one(
        self, rows: Batch, starts: Indices, stops: Indices, frames: Indices, question: Question
    ) -> pa.Array:
        call = replace(self._call, where=None)
        if call.function in IN_FRAME_ORDER and not call.order and not call.distinct:
            place = Column(rows.width, INTEGER, "place")
            call = replace(call, args=(*call.args, place), order=(SortKey(place.index),))
            rows = rows.beside([arrays.column(np.arange(rows.size))])
        columns, failed = [], dict[str, Mask]()
        shares = changes((stops - starts + 1).cumsum() // BATCH_ROWS).nonzero()[0]
        for share in np.split(np.arange(len(starts)), shares[1:]):
            aggregates = Aggregates(FixedSlots(len(share)), [call], retracts=False)
            owners, offsets = spread(stops[share] - starts[share])
            if len(owners):
                aggregates.add(owners, rows.take(starts[share][owners] + offsets))
            slots, places = np.arange(len(share)), np.full(len(share), -1)
            results, kept, failures = aggregates.results(slots, Batch.of([arrays.column(share)]))
            for failure in failures:
                mask = failed.setdefault(failure.reason, np.zeros(len(starts), np.bool_))
                mask[arrays.values(failure.rows.column(0))] = True
            places[kept] = np.arange(len(kept))
            columns.append(results.column(1).take(arrays.column(places, valid=places >= 0)))
        for reason, mask in failed.items():
            question.fail(mask[frames], reason)
        return pa.concat_arrays(columns)


@kernel
def _count_distinct(values: Ints, starts: Ints, stops: Ints) -> Indices:
    found, copies = np.empty(len(starts), np.int64), np.zeros(len(values), np.int64)
    start = stop = count = 0
    for frame in range(len(starts)):
        for value in values[stop : stops[frame]]:
            count += copies[value] == 0
            copies[value] += 1
        for value in values[start : starts[frame]]:
            copies[value] -= 1
            count -= copies[value] == 0
        start, stop, found[frame] = starts[frame], stops[frame], count
    return found


@kernel
def _select(order: Ints, edges: Ints, starts: Ints, stops: Ints, places: Ints) -> Indices:
    """The row at a place in each frame's sorted order, by a Fenwick tree of the frame's ranks.

    `order` sorts the rows between one edge and the next, and no frame crosses an edge.
    """
    ranks, tree = np.empty(len(order), np.int64), np.zeros(len(order) + 1, np.int64)
    for rank, row in enumerate(order):
        ranks[row] = rank
    found, edge = np.zeros(len(starts), np.int64), 0
    base = size = start = stop = top = 0
    for frame in range(len(starts)):
        if starts[frame] == stops[frame]:
            continue
        while starts[frame] >= base + size:
            base, size, edge = edges[edge], edges[edge + 1] - edges[edge], edge + 1
            start, stop, top = base, base, 1
            while 2 * top <= size:
                top *= 2
        for first, end, change in ((stop, stops[frame], 1), (start, starts[frame], -1)):
            for row in range(first, end):
                node = ranks[row] - base + 1
                while node <= size:
                    tree[base + node] += change
                    node += node & -node
        start, stop = starts[frame], stops[frame]
        node, left, stride = 0, places[frame], top
        while stride:
            if node + stride <= size and tree[base + node + stride] <= left:
                node += stride
                left -= tree[base + node]
            stride >>= 1
        found[frame] = order[base + node]
    return found
