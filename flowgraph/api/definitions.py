"""What a flow is defined as: its settings, its catalog, and the job that they make."""

import asyncio
from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import pyarrow as pa

from flowgraph.api.engines import cluster_for
from flowgraph.api.input import Input
from flowgraph.api.running import Runnable
from flowgraph.api.view import View
from flowgraph.connectors.overwriting import refuse_overwriting
from flowgraph.core.errors import PlanError
from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread
from flowgraph.core.time import SECOND, Duration, parse_duration
from flowgraph.core.workers import parse_workers
from flowgraph.live import notebook_cells
from flowgraph.plan import widening
from flowgraph.plan.catalog import Catalog, Declaration
from flowgraph.plan.cost.chooser import Chooser
from flowgraph.plan.cost.statistics import Statistics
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

if TYPE_CHECKING:
    from flowgraph.api.flow import Flow
    from flowgraph.checkpoint import Location

Row = TypeVar("Row")
on_new_flow: ContextVar[Callable[["Flow"], None] | None] = ContextVar("on_new_flow", default=None)
"""Lets a test rig a flow before the app defines anything in it."""


class Definitions(Runnable):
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
            rig(cast("Flow", self))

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
            table._flow = cast("Flow", self)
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
        old = view._query if view else None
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
        return Settings(
            rejected=self.rejected._published,
            errors=self.errors._published,
            workers=self._workers if type(self._cluster) is Cluster else parse_workers(None),
            budget=Budget(self._memory, self._spill),
            wall=self._wall,
            checkpoint=self._checkpoint,
            interval=self._interval,
            identities=self._identities,
            notes=self._notes,
            figures=self._figures,
            cluster=self._cluster,
        )

    def _resume(self) -> None:
        """Adopt the plans that carry on with a checkpoint's state, though sources are wider."""
        self._catalog = widening.resumed(self._catalog, self._notes)
        for query in self._catalog.views:
            view = self._views[query.name.casefold()]
            if view._query and view._query is not query:
                widening.warn_of_hidden(query, view._query)
            view._query = query

    async def _job(self) -> Job:
        if self._checkpoint is not None:
            if self._run.engine and not self._run.engine.ready:
                self._resume()
            widening.note_columns(self._catalog, self._notes)
        catalog, deliveries = self._catalog, self._deliveries
        views = {query: self._views[query.name.casefold()]._published for query in catalog.views}
        inputs = {each._origin: each._pack for each in self._inputs.values()}
        declared = [each.scan.origin for each in catalog.declarations]
        return Job(await in_thread(self._graph, catalog, True), views, deliveries, inputs, declared)
