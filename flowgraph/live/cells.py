"""What a notebook's cells have started, so that running one again replaces it."""

import asyncio
import contextvars
import functools
import logging
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import anyio
from IPython.display import display

from flowgraph.api import Flow, View
from flowgraph.api.table import Table
from flowgraph.core.errors import PlanError, suggest
from flowgraph.live.feed import Panel
from flowgraph.sql.statements import define

if TYPE_CHECKING:
    from flowgraph.live.widget import Widget
    from flowgraph.plan.catalog import Catalog

PATIENCE_SECONDS = 10
_MOST_FLOWS = 1000
_log = logging.getLogger("flowgraph")


@dataclass(eq=False)
class _Started:
    flow: Flow
    cell: str
    execution: str
    names: set[str]
    """The variables that held it when its cell ended."""


class Cells:
    def __init__(self, shell: Any) -> None:
        self._shell, self.is_busy = shell, True
        self.context = contextvars.copy_context()
        """That of the newest cell. nbconvert heeds only what is sent in the running cell's name."""
        self._started: list[_Started] = []
        self._views: WeakKeyDictionary[Flow, dict[str, list[str]]] = WeakKeyDictionary()
        """Those that each %%flowgraph cell has made."""
        self._widgets: dict[str, list[tuple[Widget, asyncio.Task[None]]]] = {}
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)
        shell.register_magic_function(self._add_sql, "cell", "flowgraph")

    @staticmethod
    @functools.cache
    def of(shell: Any) -> "Cells":
        return Cells(shell)

    async def make_way_for(self, flow: Flow) -> None:
        """End the flows that this one replaces, so that their files and ports are free."""
        new = _Started(flow, *self._here(), self._names_of(flow))
        replaced = [old for old in self._started if self._replaces(new, old)]
        for old in replaced:
            await _retire(old.flow)
            self._forget_outputs(old.flow)
        self._started = [*(old for old in self._started if not old.flow._run.is_over), new]

    def _replaces(self, new: _Started, old: _Started) -> bool:
        """A flow stays if the user has put it, or in another cell's case a part of it, aside."""
        if old.execution == new.execution:
            return False
        if old.cell == new.cell:
            # Its own variable may be about to change, as in `flow = await launch()`.
            words = set(re.findall(r"\w+", self._shell.get_parent()["content"].get("code", "")))
            return self._names_of(old.flow) <= old.names & words
        tables = (each for each in self._variables().values() if isinstance(each, Table))
        is_used = self._names_of(old.flow) or any(each._flow is old.flow for each in tables)
        return bool(old.names & new.names) and not is_used

    def until_run_again(self, widget: "Widget", pump: "asyncio.Task[None]") -> None:
        self._widgets.setdefault(self._here()[0], []).append((widget, pump))

    def _before_cell(self, info: Any) -> None:
        self.is_busy, self.context = True, contextvars.copy_context()
        for widget, pump in self._widgets.pop(info.cell_id or info.raw_cell, ()):
            pump.cancel()
            widget.layout.close()
            widget.close()

    def _after_cell(self, _result: object) -> None:
        self.is_busy, (_, execution) = False, self._here()
        for each in self._started:
            if each.execution == execution:
                each.names = self._names_of(each.flow)

    def _here(self) -> tuple[str, str]:
        """The running cell, by its id or else its text, and this run of it."""
        request = self._shell.get_parent()
        cell = request.get("metadata", {}).get("cellId") or request["content"].get("code", "")
        return cell, request["header"]["msg_id"]

    def _variables(self) -> dict[str, object]:
        """The user's own."""
        variables, hidden = self._shell.user_ns.items(), self._shell.user_ns_hidden
        return {name: each for name, each in variables if name[0] != "_" and name not in hidden}

    def _names_of(self, flow: Flow) -> set[str]:
        return {name for name, each in self._variables().items() if _holds(each, flow)}

    def _forget_outputs(self, flow: Flow) -> None:
        """IPython keeps every cell's result, and a view keeps its flow."""
        variables, results = self._shell.user_ns, self._shell.user_ns["Out"]
        keys = ["_", "__", "___", *results, *(f"_{number}" for number in results)]
        for holder in (
            variables,
            results,
            self._shell.user_ns_hidden,
            vars(self._shell.displayhook),
        ):
            holder.update({key: None for key in keys if _is_of(holder.get(key), flow)})

    def _add_sql(self, line: str, script: str) -> None:
        """%%flowgraph [FLOW]: add SQL to a flow, by default the last started, and show its views.

        Running the cell again replaces them.
        """
        try:
            flow = self._flow_named(line.strip())
            made, cell = self._views.setdefault(flow, {}), self._here()[0]

            def replace(catalog: "Catalog") -> list[str]:
                for name in (each for each in made.get(cell, ()) if each in catalog):
                    catalog.remove(name)
                return list(define(catalog, script, None))

            made[cell] = flow._edit(replace)
        except PlanError as error:
            raise error.with_traceback(None) from None
        for name in made[cell]:
            display(flow[name])  # type: ignore[no-untyped-call]

    def _flow_named(self, name: str) -> Flow:
        flows = {name: each for name, each in self._variables().items() if isinstance(each, Flow)}
        if name in flows:
            return flows[name]
        if not name and (running := [e.flow for e in self._started if not e.flow._run.is_over]):
            return running[-1]
        problem = f"{name} is no flow" if name else "no flow is running"
        raise PlanError(f"%%flowgraph: {problem}. Start one, or name it. {suggest(name, flows)}")


async def _retire(flow: Flow) -> None:
    """End it with its sinks flushed, or else cancel it. Its troubles are not the new flow's."""
    if (engine := flow._run.engine) is None or engine.done:
        return
    end = flow.stop
    if all(origin.finite for origin in engine.sources.feeds):  # No need to read on to their ends.
        if flow._checkpoint is not None:
            end = flow.suspend
        elif not flow._deliveries:
            end = flow._run.abort
    try:
        with anyio.move_on_after(PATIENCE_SECONDS) as waiting:
            await end()
    except Exception:
        _log.exception("The flow that this one replaces failed as it ended.")
    if waiting.cancelled_caught:
        _log.warning(
            "The flow that this one replaces did not end in %s s and was cancelled, so its sinks "
            "may lack rows. To wait for as long as it takes, first `await flow.stop()`.",
            PATIENCE_SECONDS,
        )


def _holds(value: Any, flow: Flow) -> bool:
    """A long collection is one of data, and is not searched."""
    if type(value) not in (dict, list, tuple, set) or len(value) > _MOST_FLOWS:
        return value is flow
    return any(each is flow for each in (value.values() if type(value) is dict else value))


def _is_of(result: object, flow: Flow) -> bool:
    is_shown = isinstance(result, View | Panel) and result._run is flow._run
    return is_shown or result is flow
