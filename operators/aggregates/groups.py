"""The aggregates of a query, for any number of groups."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Call, Column, Expr, compute
from flowgraph.core.operator import Failure
from flowgraph.core.order import is_word
from flowgraph.core.specs import Aggregation
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.saving import Kept
from flowgraph.core.types import FLOAT, INTEGER
from flowgraph.operators.aggregates.base import Accumulator, Count, Distinct

_KEEP_NULLS = ("list", "first")


class Aggregates(Kept):
    """Accumulators that share their slots. Rows come as the values of `inputs`, in that order."""

    kept = ("_accumulators",)

    def __init__(
        self, slots: Slots, calls: Sequence[Aggregation], retracts: bool, revised: bool = False
    ) -> None:
        """`revised` says that a group's results will be asked for more than once."""
        self._calls = calls
        self._accumulators = [_accumulator(slots, call, retracts, revised) for call in calls]
        self.state = [part for each in self._accumulators for part in each.state]
        self.inputs = inputs_of(calls)

    def add(self, slots: Indices, values: Batch) -> None:
        at = 0
        for call, accumulator in zip(self._calls, self._accumulators, strict=True):
            filtered = call.where is not None
            own = values.select(range(at, at + len(call.args) + filtered))
            rows, at = own.select(range(len(call.args))), at + own.width
            if (keep := counted_rows(call.function, own, filtered)) is None:
                accumulator.add(slots, rows)
            elif keep.any():
                accumulator.add(slots[keep], rows.filter(keep))

    def merge(self, slots: Indices, other: Self, sources: Indices) -> None:
        if len(slots):
            for mine, theirs in zip(self._accumulators, other._accumulators, strict=True):
                mine.merge(slots, theirs, sources)

    def results(self, slots: Indices, keys: Batch) -> tuple[Batch, Indices, list[Failure]]:
        """Each group's keys and results, the slots of those rows, and the groups that failed."""
        slot = Column(keys.width, INTEGER, "slot")
        exprs = [
            Call(str(call), (slot,), call.type, partial(_result, each), True, _literal(str(call)))
            for call, each in zip(self._calls, self._accumulators, strict=True)
        ]
        good, values, failures = compute(exprs, keys.beside([arrays.column(slots)]))
        names = [f"key_{index + 1}" for index in range(keys.width)]
        failures = [
            Failure(each.rows.select(range(keys.width)), each.reason, names) for each in failures
        ]
        kept = arrays.values(good.column(keys.width)) if failures else slots
        return good.select(range(keys.width)).beside(values), kept, failures

    def emit(self, slots: Indices, keys: Batch) -> Iterator[Batch | Failure]:
        rows, _, failures = self.results(slots, keys)
        yield from failures
        yield rows

    def clear(self, slots: Indices) -> None:
        for accumulator in self._accumulators:
            accumulator.clear(slots)


def inputs_of(calls: Sequence[Aggregation]) -> list[Expr]:
    return [each for call in calls for each in (*call.args, call.where) if each is not None]


def counted_rows(function: str, values: Batch, filtered: bool) -> Mask | None:
    """Which rows an aggregate takes, from its arguments and then its FILTER. None means all."""
    needed = 0 if function in _KEEP_NULLS else 2 if function == "arg" else 1
    masks = [arrays.validity(values.column(at)) for at in range(values.width - filtered)[:needed]]
    masks += [arrays.truth(values.column(values.width - 1))] if filtered else []
    tests = [mask for mask in masks if mask is not None]
    return np.logical_and.reduce(tests) if tests else None


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _result(accumulator: Accumulator, slots: pa.Array) -> pa.Array:
    return accumulator.result(arrays.values(slots))


def _accumulator(slots: Slots, call: Aggregation, retracts: bool, revised: bool) -> Accumulator:
    types = [arg.type for arg in call.args]
    plain = _plain(slots, call, types, retracts, revised)
    return Distinct(slots, types, plain) if call.distinct else plain


def _plain(
    slots: Slots, call: Aggregation, types: list[pa.DataType], retracts: bool, revised: bool
) -> Accumulator:
    # Each family is imported, and so compiled, only by the flows that use it.
    name = call.function
    parameter: Any = call.parameter
    if name == "count":
        return Count(slots)
    if name in ("sum", "avg", "var_samp", "var_pop", "stddev_samp", "stddev_pop"):
        from flowgraph.operators.aggregates.sums import FloatSum, IntegerSum, Variance

        if name not in ("sum", "avg"):
            return Variance(slots, name.endswith("samp"), name.startswith("stddev"))
        if types[0] == FLOAT:
            return FloatSum(slots, retracts, name == "avg")
        return IntegerSum(slots, types[0], call.type, name == "avg")
    if name in ("extreme", "arg", "first", "any_value"):
        from flowgraph.operators.aggregates.extremes import Extreme, First

        if name == "extreme" and is_word(types[0]) and not retracts:
            return Extreme(slots, types[0], call.order[0].descending)
        return First(slots, types, call.order, retracts)
    from flowgraph.operators.aggregates.holistic import Collect, Custom, Mode, Quantile

    if name in ("quantile_cont", "quantile_disc"):
        return Quantile(slots, types[0], parameter, name == "quantile_cont", revised)
    if name == "mode":
        return Mode(slots, types, ())
    if name == "custom":
        return Custom(slots, types, parameter, call.type)
    return Collect(slots, types, call.order, parameter)
