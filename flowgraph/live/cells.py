"""What a notebook's cells have started, so that running one again replaces it."""

import asyncio
import contextvars
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from IPython.display import display

from flowgraph.api import Flow, View
from flowgraph.core.errors import PlanError, suggest
from flowgraph.live.feed import Panel
from flowgraph.sql.statements import define

if TYPE_CHECKING:
    from flowgraph.live.widget import Widget
    from flowgraph.plan.catalog import Catalog


@dataclass
class _Started:
    flow: Flow
    cell: str
    execution: str
    names: set[str]
    """The variables that held it."""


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
        shell.events.register("post_run_cell", lambda _: setattr(self, "is_busy", False))
        shell.register_magic_function(self._add_sql, "cell", "flowgraph")

    @staticmethod
    @functools.cache
    def of(shell: Any) -> "Cells":
        return Cells(shell)

    async def make_way_for(self, flow: Flow) -> None:
        """Cancel the flow that this cell started before, or whose variable this one has taken."""
        cell, execution = self._here()
        names = self._names_of(flow)
        for old in self._started.copy():
            is_run_again = old.cell == cell and old.execution != execution
            is_displaced = bool(old.names & names) and not self._names_of(old.flow)
            if is_run_again or is_displaced or old.flow._run.is_over:
                await old.flow._run.abort()
                self._started.remove(old)
            if is_run_again or is_displaced:
                self._forget_outputs(old.flow)
        self._started.append(_Started(flow, cell, execution, names))

    def until_run_again(self, widget: "Widget", pump: "asyncio.Task[None]") -> None:
        self._widgets.setdefault(self._here()[0], []).append((widget, pump))

    def _before_cell(self, info: Any) -> None:
        self.is_busy, self.context = True, contextvars.copy_context()
        for widget, pump in self._widgets.pop(info.cell_id, ()):
            pump.cancel()
            widget.layout.close()
            widget.close()

    def _here(self) -> tuple[str, str]:
        """The running cell, by its id or else its text, and this run of it."""
        request = self._shell.get_parent()
        cell = request.get("metadata", {}).get("cellId") or request["content"].get("code", "")
        return cell, request["header"]["msg_id"]

    def _names_of(self, flow: Flow) -> set[str]:
        variables = self._shell.user_ns.items()
        return {name for name, value in variables if value is flow and not name.startswith("_")}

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
        variables = self._shell.user_ns.items()
        flows = {key: each for key, each in variables if isinstance(each, Flow) and key[0] != "_"}
        if name in flows:
            return flows[name]
        if not name and (running := [e.flow for e in self._started if not e.flow._run.is_over]):
            return running[-1]
        problem = f"{name} is no flow" if name else "no flow is running"
        raise PlanError(f"%%flowgraph: {problem}. Start one, or name it. {suggest(name, flows)}")


def _is_of(result: object, flow: Flow) -> bool:
    is_shown = isinstance(result, View | Panel) and result._run is flow._run
    return is_shown or result is flow
