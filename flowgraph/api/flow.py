"""A flow: its sources, inputs, queries and sinks, and the one graph that serves them all."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, overload

from flowgraph.api import sql_functions
from flowgraph.api.analysis import analysis
from flowgraph.api.definitions import Definitions
from flowgraph.api.input import Input
from flowgraph.api.query import answer
from flowgraph.api.result import Result, Snapshot
from flowgraph.api.showing import Showing
from flowgraph.api.table import Table
from flowgraph.api.view import View
from flowgraph.connectors import open_sink, parse_url
from flowgraph.connectors.urls import redact
from flowgraph.core.calling import name_of
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.rows import schema_of
from flowgraph.plan import widening
from flowgraph.plan.catalog import Catalog, Declaration
from flowgraph.plan.explain import explain
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.stats import Stats, measure
from flowgraph.sql.statements import Params, define

Row = TypeVar("Row")
Function = TypeVar("Function", bound=Callable[..., Any])


class Flow(Definitions, Showing):
    """Define it, with no event loop; run it, once; and change it as it runs.

    With `checkpoint`, a folder, it carries on where its last run stood. `memory` limits the
    operators' state, and `keep` the rows that growing views hold between them. `clock` stands in
    for the time of day.
    """

    @property
    def views(self) -> Mapping[str, View]:
        return {view.name: view for view in self._views.values()}

    @property
    def inputs(self) -> Mapping[str, Input[Any]]:
        return {each.name: each for each in self._inputs.values()}

    def __getitem__(self, name: Table | str) -> View:
        if isinstance(name, Table):
            if (own := name._as_view())._run is not self._run:
                raise PlanError(f"{own.name} is a view of another flow.")
            return own
        if not isinstance(name, str):
            raise PlanError(f"{name!r:.60} is not a view. Give one view, or its name.")
        if view := self._views.get(name.casefold()):
            return view
        hint = suggest(name, self.views)
        if name in self._catalog:
            hint = f"To read that table, write CREATE VIEW v AS SELECT * FROM {name}."
        raise PlanError(f"There is no view {name}. {hint}")

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self._views

    @overload
    def input(self, name: str, schema: type[Row], **options: object) -> Input[Row]: ...
    @overload
    def input(self, name: str, schema: object = None, **options: object) -> Input[Any]: ...
    def input(self, name: str, schema: object = None, **options: object) -> Input[Any]:
        """A table into which the app pushes rows. With only a name, the one declared before."""
        if schema is not None or options or name.casefold() not in self._inputs:
            self._declare(Declaration(name, None, schema, options))
        return self._inputs[name.casefold()]

    def source(self, name: str, origin: object, schema: object = None, **options: object) -> Table:
        """A table that the flow reads: a path, a URL, a DataFrame, Arrow data or an iterable."""
        if origin is None:
            raise PlanError(f"The source {name} is None. Give a path, a URL, a table or rows.")
        self._declare(Declaration.of(name, origin, schema, options))
        return self.table(name)

    def table(self, name: str) -> Table:
        """The source, input or view of this name, to chain methods on."""
        if name not in self._catalog:
            self._catalog.get(name)  # Says what there is.
        known = self._views.get(name.casefold()) or self._inputs.get(name.casefold())
        return known or Table(self, name)

    def function(
        self,
        function: Function,
        name: str | None = None,
        *,
        returns: object = None,
        batches: bool = False,
    ) -> Function:
        """Let SQL call a function of values or, with `batches`, of Arrow arrays."""
        name = name or name_of(function)
        sql_functions.add_function(self._catalog, function, name, returns, batches)
        return function

    def aggregate(
        self, function: Function, name: str | None = None, *, returns: object = None
    ) -> Function:
        """Let SQL aggregate with a function of a list for each argument."""
        sql_functions.add_aggregate(self._catalog, function, name or name_of(function), returns)
        return function

    def query(self, text: str, params: Params = None) -> Result:
        """Answer a SELECT once, from the rows that the views have now, all at one step."""
        views = (self.rejected, self.errors, *self._views.values())
        return answer(text, params, views, self._catalog)

    def sql(self, text: str, params: Params = None) -> View:
        """Add a script's tables and queries, all or none. Returns its last view, if it has one."""
        if not isinstance(text, str):
            raise PlanError(f"sql takes a script's text, not {text!r:.60}. Read a file first.")
        names = self._edit(lambda catalog: define(catalog, text, params))
        return self[names[-1]] if names else None  # type: ignore[return-value]

    def add_column(self, table: str, name: str, type: object) -> None:
        """Give a source or an input a nullable column, which only later queries can read."""
        [column] = schema_of({name: type})
        self._edit(lambda catalog: widening.add_column(catalog, table, column))

    def drop(self, name: str) -> None:
        """Remove a view, with its sinks, or a source or an input. Nothing else may read it."""

        def remove(catalog: Catalog) -> None:
            if name not in catalog:
                raise PlanError(f"There is no {name} to drop. {suggest(name, catalog.names)}")
            catalog.remove(name)
            for other in catalog.names:
                try:
                    if not isinstance(catalog.recipe(other), Declaration):
                        catalog.get(other)
                except PlanError:
                    raise PlanError(f"{name} is read by {other}. Drop that first.") from None

        self._edit(remove)

    def sink(self, view: Table | str, target: object, **options: object) -> None:
        """Write a view to a path or URL, or give each of its rows to an async function."""
        engine, view = self._run.to_change(), self[view]
        if view.name.casefold() in self._captured:
            return
        in_url: dict[str, str] = {}
        if isinstance(target, str | os.PathLike):
            target, in_url = parse_url(target)
        options = {**in_url, **options}
        place = redact(target) if isinstance(target, str) else name_of(target)
        place += f" (table {options['table']})" if "table" in options else ""
        delivery = Delivery(view._published, open_sink(target, options), place)
        if delivery.sink.delivery == "exactly_once" and self._checkpoint is None:
            raise PlanError(
                f"{place}: delivery=exactly_once needs a checkpoint. Use Flow(checkpoint=DIR), or "
                "--checkpoint DIR."
            )
        if isinstance(target, str) and target != "-":
            outputs = {**self._outputs, delivery: target}
            if engine:
                self._refuse_overwriting(outputs, self._catalog)
            self._outputs = outputs
        self._deliveries = [*self._deliveries, delivery]
        self._tell_engine()

    def drop_sink(self, view: Table | str, target: object = None) -> None:
        """Stop writing a view to one of its sinks, as it was given to `sink`, or to any."""
        self._run.to_change()
        published, place = self[view]._published, name_of(target)
        if isinstance(target, str | os.PathLike):
            place = redact(parse_url(target)[0])
        own = [each for each in self._deliveries if each.view is published]
        named = [e for e in own if target is None or e.place.partition(" (table ")[0] == place]
        if not named:
            has = ", ".join(each.place for each in own) or "none"
            raise PlanError(f"{published.name} has no such sink to drop. It has {has}.")
        self._keep_deliveries(lambda each: each not in named)
        self._tell_engine()

    def explain(self, format: str = "text", *, analyze: bool = False) -> str:
        """The shared graph, as "text", "mermaid" or "json".

        With `analyze`, of a flow that runs or has run: what each operator was expected to give,
        what it gave and cost, and the rules that fired.
        """
        if analyze:
            return analysis(self._run.engine, self.stats(), self._statistics(), format)
        return explain(self._graph(self._catalog), format, sharded=self._shows_exchanges)

    def snapshot(self, *views: View | str) -> Snapshot:
        """The rows of several views, or of all, at one step."""
        chosen = [self[each] for each in views or self._views]
        with self._run.sequencer.publishing:
            return Snapshot(Result(each.name, each.schema, each._batches()) for each in chosen)

    def stats(self) -> Stats:
        links = filter(None, (each.sink.link for each in self._deliveries))
        names = [each.name for each in self._catalog.declarations]
        return measure(self._run.engine, names, {each.where: each.status for each in links})

    def _declare(self, declared: Declaration) -> None:
        def put(catalog: Catalog) -> None:
            earlier, complete = catalog.recipe(declared.name), declared
            if isinstance(earlier, Declaration) and earlier.in_sql and earlier.location is None:
                complete = replace(declared.completed_by(earlier), name=earlier.name)
            elif earlier:
                raise PlanError(f"{declared.name} is defined already. Choose another name.")
            catalog.put(complete.name, complete)

        self._edit(put)
