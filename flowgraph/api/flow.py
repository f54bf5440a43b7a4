"""A flow: its sources, inputs, queries and sinks, and the one graph that serves them all."""

import asyncio
import os
from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, Self, TypeVar, overload

import pyarrow as pa

from flowgraph.api import sql_functions
from flowgraph.api.input import Input
from flowgraph.api.query import answer
from flowgraph.api.result import Result, Snapshot
from flowgraph.api.table import Table
from flowgraph.api.view import View
from flowgraph.connectors import open_sink, parse_url
from flowgraph.connectors.overwriting import refuse_overwriting
from flowgraph.core.calling import name_of
from flowgraph.core.connector import Sink
from flowgraph.core.errors import FlowStateError, PlanError, suggest
from flowgraph.core.link import LinkStatus
from flowgraph.plan.catalog import Catalog, Declaration
from flowgraph.plan.explain import explain
from flowgraph.plan.graph import Graph, Query
from flowgraph.runtime import reports
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.content import Keep, Log
from flowgraph.runtime.content import Table as Rows
from flowgraph.runtime.feed import SourceStats
from flowgraph.runtime.memory import parse_size
from flowgraph.runtime.network import Job
from flowgraph.runtime.outputs import Published
from flowgraph.runtime.run import Run
from flowgraph.sql.statements import Params, define

Row = TypeVar("Row")
Function = TypeVar("Function", bound=Callable[..., Any])

on_new_flow: ContextVar[Callable[["Flow"], None] | None] = ContextVar("on_new_flow", default=None)
"""Lets a test rig a flow before the app defines anything in it."""


@dataclass(frozen=True)
class Stats:
    sources: Mapping[str, SourceStats]
    """For each source and input."""
    state_rows: int
    """The keys and rows that the operators hold."""
    state_bytes: int
    sinks: Mapping[str, LinkStatus]
    """For each sink that has a connection, by its URL."""


class Flow:
    """Define it first, with no event loop; then run it, once.

    `memory` limits the operators' state, and `keep` the rows that growing views hold between them.
    `clock` stands in for the time of day.
    """

    def __init__(
        self,
        *,
        memory: int | str | None = None,
        keep: int | str = "64MB",
        clock: Wall | None = None,
    ) -> None:
        self._memory = None if memory is None else parse_size(memory, "memory")
        self._keep, self._wall = Keep(parse_size(keep, "keep")), clock or Wall()
        self._catalog, self._run = Catalog(), Run()
        self._views: dict[str, View] = {}
        self._inputs: dict[str, Input[Any]] = {}
        self._sinks: list[tuple[View, Sink]] = []
        self._outputs: list[str] = []
        self._stats: dict[str, SourceStats] = {}
        self.rejected = self._report("rejected", reports.REJECTED)
        """The rows that a source or an input did not accept."""
        self.errors = self._report("errors", reports.ERRORS)
        """The rows that a view left out, since one of its expressions failed on them."""
        self._captured: Container[str] = ()
        """The views whose sinks a test has taken the place of."""
        self._before_start: Callable[[], None] = lambda: None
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
        self._refuse_if_started()
        view = self[view]
        if view.name.casefold() in self._captured:
            return
        in_url: dict[str, str] = {}
        if isinstance(target, str | os.PathLike):
            target, in_url = parse_url(target)
        self._sinks.append((view, open_sink(target, {**in_url, **options})))
        if isinstance(target, str) and target != "-":
            self._outputs.append(target)

    def explain(self, format: str = "text") -> str:
        """The shared graph, as "text", "mermaid" or "json"."""
        return explain(self._graph(), format)

    def snapshot(self, *views: View | str) -> Snapshot:
        """The rows of several views, or of all, at one step."""
        chosen = [self[each] for each in views or self._views]
        with self._run.sequencer.publishing:
            return Snapshot(Result(each.name, each.schema, each._batches()) for each in chosen)

    def stats(self) -> Stats:
        drivers = self._run.engine.drivers.values() if self._run.engine else ()
        state = [part for each in drivers for part in each.operator.state]
        names = (each.name for each in self._catalog.declarations)
        sources = {name: replace(self._stats.get(name) or SourceStats()) for name in names}
        for origin in self._run.engine.origins if self._run.engine else ():
            if origin.source and origin.source.link:
                sources[origin.name].link = origin.source.link.status
        sinks = {sink.link.where: sink.link.status for _, sink in self._sinks if sink.link}
        return Stats(sources, sum(map(len, state)), sum(part.nbytes for part in state), sinks)

    async def start(self) -> None:
        """Run in the background, on the caller's loop, until `stop`."""
        await self._run.start(self._job, attended=False)

    async def sync(self) -> None:
        """Wait until all that was sent, and all of every finite source, has been processed."""
        await self._run.started()
        if not self._run.is_over:
            await self._run.running("sync").sync()
        if self._run.is_over:
            await self._run.wait()

    async def wait(self) -> None:
        """Wait until every source has ended and every input has been closed."""
        await self._run.wait()

    async def stop(self) -> None:
        """Process what was sent, read finite sources to their end, close windows, flush sinks."""
        await self._run.stop()

    async def run(self) -> None:
        """Start, and go on until every source has ended and every input has been closed."""
        await self._run.start(self._job, attended=True)
        await self._run.finish()

    def run_sync(self) -> None:
        """Run on a loop of its own until every source has ended. Nothing can send to inputs."""

        async def run() -> None:
            await self._run.start(self._job, attended=True)
            self._run.running("run").close_inputs()
            await self._run.finish()

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise FlowStateError("run_sync would block the running loop. Use `await flow.run()`.")
        asyncio.run(run())

    async def __aenter__(self) -> Self:
        await self._run.enter(self._job)
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._run.exit(error)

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
        self._refuse_if_started()
        catalog = self._catalog.copy()
        result = change(catalog)
        queries, inputs = catalog.views, [e for e in catalog.declarations if e.location is None]
        for each in inputs:
            catalog.get(each.name)
        self._catalog = catalog
        self._views = {query.name.casefold(): self._view_of(query) for query in queries}
        self._inputs = {each.name.casefold(): self._input_of(each) for each in inputs}
        for table in (*self._views.values(), *self._inputs.values()):
            table._flow = self
        kept = {*self._views.values(), self.rejected, self.errors}
        self._sinks = [(view, sink) for view, sink in self._sinks if view in kept]
        return result

    def _view_of(self, query: Query) -> View:
        view = self._views.get(query.name.casefold())
        if view is None or view._query is not query:
            content = (
                Log(query.schema, self._keep)
                if query.grows
                else Rows(query.node.schema, query.order)
            )
            if view is None:
                view = View(
                    Published(query.name, query.schema, content, self._run.pacer), self._run
                )
            view._published.schema, view._published.content = query.schema, content
            view._query = query
        return view

    def _input_of(self, declared: Declaration) -> Input[Any]:
        if (known := self._inputs.get(declared.name.casefold())) is None:
            return Input(declared, self._run)
        if known._origin is not declared.scan.origin:
            known._declare(declared)
        return known

    def _report(self, name: str, schema: pa.Schema) -> View:
        return View(Published(name, schema, Log(schema, self._keep), self._run.pacer), self._run)

    def _refuse_if_started(self) -> None:
        if self._run.engine is not None:
            raise FlowStateError("A flow cannot be changed once it has started. Define it first.")

    def _graph(self) -> Graph:
        """An input is always in it, and a source only if a query reads its rows."""
        inputs = (each.scan for each in self._catalog.declarations if each.location is None)
        return Graph(self._catalog.views, inputs)

    def _job(self) -> Job:
        self._before_start()
        if self._outputs:
            named = ((each.location, each.name) for each in self._catalog.declarations)
            inputs = [(at, f"a file of source {name}") for at, name in named if isinstance(at, str)]
            refuse_overwriting(self._outputs, inputs)
        graph = self._graph()
        origins = {each.scan.origin for each in self._catalog.declarations}
        self._stats = {origin.name: SourceStats() for origin in origins}
        return Job(
            graph,
            {query: self[query.name]._published for query in graph.queries},
            self.rejected._published,
            self.errors._published,
            [(view._published, sink) for view, sink in self._sinks],
            {each._origin: each._reader.to_batch for each in self._inputs.values()},
            {origin: self._stats[origin.name] for origin in origins},
            self._memory,
            self._wall,
        )
