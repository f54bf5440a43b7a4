"""A table that methods can be chained on, and the steps of a chain that run Python."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowgraph.api import user_code
from flowgraph.api.chain import Chain, Item
from flowgraph.api.clauses import Named, NodeStep, Select
from flowgraph.api.combining import Combining
from flowgraph.api.expression import several
from flowgraph.api.relational import Relational
from flowgraph.api.result import Readable
from flowgraph.api.subscription import Subscription
from flowgraph.core.batch import Batch
from flowgraph.core.calling import UserCode, name_of, row_maker
from flowgraph.core.errors import FlowStateError, PlanError
from flowgraph.core.operator import Operator
from flowgraph.core.process import Process
from flowgraph.plan import python
from flowgraph.plan.catalog import Catalog
from flowgraph.plan.node import Node
from flowgraph.runtime.backlog import Overflow

if TYPE_CHECKING:
    from flowgraph.api.flow import Flow
    from flowgraph.api.view import View
    from flowgraph.live.feed import Panel

MOST_CONCURRENT = 10_000


class Table(Relational, Combining, Readable):
    """A source, an input, a view, or a chain of methods on one. Each method gives a new table.

    A chain computes nothing until it becomes a view: by `view`, a sink, a read or a subscription.
    """

    _view: "View | None" = None

    def __init__(self, flow: "Flow", name: str, chain: Select | None = None) -> None:
        self._flow, self.name, self._chain = flow, name, chain

    def __repr__(self) -> str:
        return f"<table {self.name} ({', '.join(self.schema.names)})>"

    @property
    def schema(self) -> pa.Schema:
        return self._planned.schema

    def view(self, name: str, *, replace: bool = False) -> "View":
        """Keep the result up to date under a name, which SQL can read too."""
        if not isinstance(name, str) or not name:
            raise PlanError(f"view takes a name, and not {name!r:.40}.")
        flow, step = self._owner, self._step

        def put(catalog: Catalog) -> None:
            if name in catalog and not (replace and name in flow):
                fix = ", or pass replace=True" * (name in flow)
                raise PlanError(f"{name} is defined already. Choose another name{fix}.")
            catalog.put(name, Named(name, step))

        flow._edit(put)
        self._view = flow[name]
        return self._view

    def subscribe(
        self, where: Mapping[str, object] | None = None, overflow: Overflow = "block"
    ) -> Subscription:
        return self._as_view().subscribe(where, overflow)

    def plot(
        self,
        x: str | None = None,
        y: str | Sequence[str] | None = None,
        *,
        by: str | None = None,
        kind: str | None = None,
    ) -> "Panel":
        """A live chart for a notebook: a "line" for each y or each value of `by`, or a "bar"."""
        from flowgraph.live.chart import chart

        return chart(self._as_view(), x, y, by, kind)

    def __aiter__(self) -> AsyncIterator[Any]:
        return aiter(self._as_view())

    def filter(self, condition: Item | Callable[[Any], object], *more: Item) -> "Table":
        """The rows for which SQL text, an expression or a Python function is true."""
        if not callable(condition):
            return self._where([condition, *more])
        code = user_code.of_predicate(condition, self.schema)
        kept = self._python("filter", code, partial(python.Keep, code=code))
        return kept._where(more) if more else kept

    def map(
        self, function: Callable[[Any], object], schema: object = None, *, keep_time: bool = True
    ) -> "Table":
        """The function's row for each row. Its return annotation is the schema, by default."""
        code = user_code.of_rows("map", function, schema, self._planned, keep_time)
        return self._python("map", code, partial(python.Map, code=code))

    def flat_map(
        self,
        function: Callable[[Any], Iterable[object]],
        schema: object = None,
        *,
        keep_time: bool = True,
    ) -> "Table":
        """All the rows that the function returns or yields for each row."""
        code = user_code.of_rows("flat_map", function, schema, self._planned, keep_time)
        return self._python("flat_map", code, partial(python.Map, code=code))

    def map_async(
        self,
        function: Callable[[Any], Awaitable[object]],
        schema: object = None,
        *,
        concurrency: int = 16,
        keep_time: bool = True,
    ) -> "Table":
        """Like `map`, with up to `concurrency` calls under way on the loop. Order is kept."""
        if type(concurrency) is not int or not 1 <= concurrency <= MOST_CONCURRENT:
            raise PlanError(f"map_async: concurrency must be from 1 to {MOST_CONCURRENT:,}.")
        code = user_code.of_rows("map_async", function, schema, self._planned, keep_time)
        node = partial(python.MapAsync, code=code, concurrency=concurrency)
        return self._python("map_async", code, node)

    def map_batches(
        self,
        function: Callable[[pa.RecordBatch], object],
        schema: object,
        *,
        keep_time: bool = True,
    ) -> "Table":
        """A function from Arrow rows to a table. It must treat each row by itself, always alike."""
        user_code.check_kind("map_batches", function)
        code = UserCode(function, name_of(function), None, schema, keep_time=keep_time)
        return self._python("map_batches", code, partial(python.MapBatches, code=code))

    def process(
        self,
        make: Callable[[], Process],
        key: str | Sequence[str] | None = None,
        schema: object = None,
        *,
        keep_time: bool = True,
    ) -> "Table":
        """A `Process` for each key, which by default is the source's `in_order_per`."""
        code, has_timers = user_code.of_process(make, schema, self._planned, keep_time)

        def node(inputs: tuple[Node, ...]) -> Node:
            [rows] = inputs
            if not (rows.grows and rows.times):
                raise PlanError(
                    f"{self.name} is no stream: it must only grow, and have an event time."
                )
            if key is None and not rows.in_order_per:
                raise PlanError(
                    "Name the column that has the key: key='truck', or key=[] for none."
                )
            places = tuple(user_code.place_of(str(each), rows.schema) for each in several(key))
            return python.Keyed(
                inputs, code, rows.in_order_per if key is None else places, has_timers
            )

        return self._python("process", code, node)

    def apply(
        self,
        make: Callable[[], Operator],
        *others: "Table | str",
        schema: object = None,
        retracts: bool = False,
        time: str | None = None,
    ) -> "Table":
        """An `Operator` of your own, with this table at port 0 and the others after it.

        `time` is the output column for which its watermark holds, if it goes by event time.
        """
        if (
            isinstance(make, Operator)
            or not callable(make)
            or not isinstance(own := make(), Operator)
        ):
            raise PlanError("apply takes a subclass of Operator, or a function that makes one.")
        if inspect.iscoroutinefunction(own.on_batch):
            raise PlanError("apply: an operator is synchronous. For I/O, use map_async.")
        code = UserCode(make, name_of(own), None, self.schema if schema is None else schema)

        def node(inputs: tuple[Node, ...]) -> Node:
            made = python.Applied(inputs, code, retracts, None)
            return replace(made, time=user_code.time_in(time, made.schema)) if time else made

        return self._python("apply", code, node, *map(self._other, others))

    def _python(
        self, method: str, code: UserCode, node: Callable[..., Node], *others: Chain
    ) -> "Table":
        row_maker(code, self.schema)  # Refuses now a class that the rows do not fit.
        over = self._over()
        step = NodeStep((*over.inputs, *(each._whole for each in others)), node)
        return self._then(method, Select((step,), over.label, window=over.window))

    def _as_view(self) -> "View":
        flow = self._owner
        if self._chain is None and self.name in flow:
            return flow[self.name]
        if self._view is not None and self._view in flow.views.values():
            return self._view
        if flow._run.engine is not None:
            raise FlowStateError(
                f"This table over {self.name} was no view when the flow started, so its rows were "
                'not kept. End its chain with .view("name"), which a running flow takes too.'
            )
        return self.view(flow._catalog.free_name(1))

    def _batches(self) -> Sequence[Batch]:
        return self._as_view()._batches()
