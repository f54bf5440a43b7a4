"""A flow: its sources, inputs, queries and sinks, and the one graph that serves them all."""

import asyncio
import os
from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import pyarrow as pa

from flowgraph.api import sql_functions
from flowgraph.api.analysis import analysis
from flowgraph.api.engines import cluster_for
from flowgraph.api.input import Input
from flowgraph.api.query import answer
from flowgraph.api.result import Result, Snapshot
from flowgraph.api.running import Runnable
from flowgraph.api.showing import Showing
from flowgraph.api.table import Table
from flowgraph.api.view import View
from flowgraph.connectors import open_sink, parse_url
from flowgraph.connectors.overwriting import refuse_overwriting
from flowgraph.connectors.urls import redact
from flowgraph.core.calling import name_of
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.rows import schema_of
from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread
from flowgraph.core.time import SECOND, Duration, parse_duration
from flowgraph.core.workers import parse_workers
from flowgraph.live import notebook_cells
from flowgraph.plan import widening
from flowgraph.plan.catalog import Catalog, Declaration
from flowgraph.plan.cost.chooser import Chooser
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.explain import explain
from flowgraph.plan.graph import Graph, Query
from flowgraph.plan.identity import Identities
from flowgraph.runtime import reports
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.content import Keep, Log
from flowgraph.runtime.content import Table as Rows
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.engine import Engine
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.memory import Budget, parse_size
from flowgraph.runtime.published import Published
from flowgraph.runtime.remote import Cluster
from flowgraph.runtime.run import Definition, Run
from flowgraph.runtime.stats import Stats, measure
from flowgraph.sql.statements import Params, define

if TYPE_CHECKING:
    from flowgraph.checkpoint import Location

Row = TypeVar("Row")
Function = TypeVar("Function", bound=Callable[..., Any])

on_new_flow: ContextVar[Callable[["Flow"], None] | None] = ContextVar("on_new_flow", default=None)
"""Lets a test rig a flow before the app defines anything in it."""


class Flow(Runnable, Showing):
    """Define it, with no event loop; run it, once; and change it as it runs.

    With `checkpoint`, a folder, it carries on where its last run stood. `memory` limits the
    operators' state, and `keep` the rows that growing views hold between them. `clock` stands in
    for the time of day.
    """

    def __init__(
        self,
        *,
        checkpoint: "Location | None" = None,
        checkpoint_interval: Duration = "1s",
        workers: int | None = None,
        engine: Literal["local", "ray"] = "local",
        address: str | None = None,
        memory: int | str | None = None,
        spill: str | Path | None = None,
        keep: int | str = "64MB",
        optimize: bool = True,
        clock: Wall | None = None,
    ) -> None:
        self._checkpoint, self._optimize = checkpoint, optimize
        self._interval = parse_duration(checkpoint_interval, "checkpoint_interval") / SECOND
        self._memory = None if memory is None else parse_size(memory, "memory")
        self._spill = None if spill is None else Path(spill).resolve()
        self._keep, self._wall = Keep(parse_size(keep, "keep")), clock or Wall()
        self._identities, self._notes = Identities(), dict[str, Saved]()
        self._figures: dict[str, float] = {}
        self._workers, self._shows_exchanges = parse_workers(workers), (workers or 1) > 1
        self._cluster = cluster_for(engine, address, workers, self._memory)
        self._catalog, self._run = Catalog(), Run()
        self._views: dict[str, View] = {}
        self._inputs: dict[str, Input[Any]] = {}
        self._deliveries: list[Delivery] = []
        self._outputs: dict[Delivery, str] = {}
        self.rejected = self._report("rejected", reports.REJECTED)
        """The rows that a source or an input did not accept."""
        self.errors = self._report("errors", reports.ERRORS)
        """The rows that a view left out, since one of its expressions failed on them."""
        self._captured: Container[str] = ()
        """The views whose sinks a test has taken the place of."""
        self._before_start: Callable[[], None] = lambda: None
        notebook_cells()  # From now on a notebook knows %%flowgraph.
        if rig := on_new_flow.get():
            rig(self)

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

    def _edit(self, change: Callable[[Catalog], Row]) -> Row:
        """Change a copy of the catalog, and adopt it only if every view can still be planned."""
        engine, catalog = self._run.to_change(), self._catalog.copy()
        result = change(catalog)
        queries, declared = catalog.views, catalog.declarations
        inputs = [each for each in declared if each.location is None]
        for each in inputs:
            catalog.get(each.name)
        starts = self._foresee(engine, catalog) if engine else {}
        for each in (each for each in declared if self._catalog.recipe(each.name) is not each):
            if each.is_wider and (source := each.scan.origin.source):
                source.widen(each.scan.gained)
        before, self._catalog = self._views, catalog
        self._tell_engine()
        shown = [view._query for view in before.values()]
        kept = before if queries[: len(shown)] == shown else {}  # Most edits only add views.
        made = [self._view_of(each, starts) for each in queries[len(kept) :]]
        self._views = kept | {view.name.casefold(): view for view in made}
        self._inputs = {each.name.casefold(): self._input_of(each) for each in inputs}
        for table in (*made, *self._inputs.values()):
            table._flow = self
        dropped = () if kept else {*before.values()} - {*made}
        gone = {view._published for view in dropped}
        for published in gone:
            published.drop()
        self._keep_deliveries(lambda each: each.view not in gone)
        return result

    def _foresee(self, engine: Engine, catalog: Catalog) -> dict[Query, int | None]:
        """The queries that a change to the running flow starts, each with the time since when."""
        new = [query for query in catalog.views if not self._runs_already(query)]
        written = {each.view.name.casefold() for each in self._deliveries}
        for query in (each for each in new if each.name.casefold() in written):
            raise PlanError(
                f"This would change {query.name}, whose sink has the rows of the query as it was. "
                f"First use flow.drop_sink({query.name!r}), or choose another name."
            )
        self._refuse_overwriting(self._outputs, catalog)
        if not (new and engine.ready):
            return dict.fromkeys(new)
        history = engine.conductor.workforce.history(graph := self._graph(catalog))
        for query in new:
            history.check(query)
        return {query: history.starts_at(graph.ends[query]) for query in new}

    def _runs_already(self, query: Query) -> bool:
        def meaning(each: Query) -> object:
            sources = {origin for origin in each.node.origins if not origin.constant}
            return self._identities[each.node], each.names, each.order, sources

        view = self._views.get(query.name.casefold())
        old = view and view._query
        return old is not None and (old is query or meaning(old) == meaning(query))

    def _tell_engine(self) -> None:
        if engine := self._run.engine:
            for known in self._inputs.values():
                known._look_again()
            engine.changes.ask()

    def _keep_deliveries(self, keeps: Callable[[Delivery], bool]) -> None:
        self._deliveries = [*filter(keeps, self._deliveries)]
        self._outputs = {each: path for each, path in self._outputs.items() if keeps(each)}

    def _view_of(self, query: Query, starts: Mapping[Query, int | None]) -> View:
        """Until the flow starts, a view that is defined anew stays the same object."""
        view = None if query in starts else self._views.get(query.name.casefold())
        if view is None or (view._query is not query and self._run.engine is None):
            content = (
                Log(query.schema, self._keep)
                if query.grows
                else Rows(query.node.schema, query.order)
            )
            published = Published(query.name, query.schema, content, self._run.pacer)
            view = view or View(published, self._run)
            view._published.schema, view._published.content = query.schema, content
            view._published.since = starts.get(query)
        view._query = query
        return view

    def _input_of(self, declared: Declaration) -> Input[Any]:
        if (known := self._inputs.get(declared.name.casefold())) is None:
            return Input(declared, self._run)
        if known._scan is not declared.scan:
            known._declare(declared)
        return known

    def _report(self, name: str, schema: pa.Schema) -> View:
        published = Published(name, schema, Log(schema, self._keep), self._run.pacer)
        published.identity = name
        return View(published, self._run)

    def _refuse_overwriting(self, outputs: Mapping[Delivery, str], catalog: Catalog) -> None:
        if outputs:
            named = ((each.location, each.name) for each in catalog.declarations)
            inputs = [(at, f"a file of source {name}") for at, name in named if isinstance(at, str)]
            refuse_overwriting(list(outputs.values()), inputs)

    def _statistics(self) -> Statistics:
        """Sampling blocks, so it is not done on the loop of a running flow."""
        is_running = self._run.engine and not self._run.is_over
        return Statistics(self._figures, not (is_running and asyncio._get_running_loop()))

    def _graph(self, catalog: Catalog, to_run: bool = False) -> Graph:
        """An input is always in it, and a source only if a query reads its rows."""
        chooser = Chooser(self._notes if to_run else deepcopy(self._notes), self._statistics())
        inputs = (each.scan for each in catalog.declarations if each.location is None)
        return Graph(catalog.views, inputs, self._optimize, chooser.order_joins)

    @property
    def _definition(self) -> Definition:
        return Definition(self._settings, self._job, self._published)

    def _published(self) -> list[Published]:
        return [each._published for each in (*self._views.values(), self.rejected, self.errors)]

    def _settings(self) -> Settings:
        self._before_start()
        self._refuse_overwriting(self._outputs, self._catalog)
        reports = self.rejected._published, self.errors._published
        durability = self._checkpoint, self._interval
        learnt = self._identities, self._notes, self._figures
        cluster = self._cluster
        workers = self._workers if type(cluster) is Cluster else parse_workers(None)
        budget = Budget(self._memory, self._spill)
        return Settings(*reports, budget, self._wall, *durability, *learnt, workers, cluster)

    def _resume(self) -> None:
        """Adopt the plans that carry on with a checkpoint's state, though sources are wider."""
        self._catalog = widening.resumed(self._catalog, self._notes)
        for query in self._catalog.views:
            view = self[query.name]
            if view._query and view._query is not query:
                widening.warn_of_hidden(query, view._query)
            view._query = query

    async def _job(self) -> Job:
        if self._checkpoint is not None:
            if self._run.engine and not self._run.engine.ready:
                self._resume()
            widening.note_columns(self._catalog, self._notes)
        catalog, deliveries = self._catalog, self._deliveries
        views = {query: self[query.name]._published for query in catalog.views}
        inputs = {each._origin: each._pack for each in self._inputs.values()}
        declared = [each.scan.origin for each in catalog.declarations]
        return Job(await in_thread(self._graph, catalog, True), views, deliveries, inputs, declared)
