"""Matching a checkpoint to a job, whose script may have been edited since."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial

from flowgraph.core.errors import CheckpointError
from flowgraph.core.saved import Saved
from flowgraph.plan.graph import Query
from flowgraph.plan.node import Node, listed
from flowgraph.plan.widening import LAYOUTS, changes_under
from flowgraph.runtime.content import whole_rows
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.driver import Running
from flowgraph.runtime.history import History, Past
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.published import Published
from flowgraph.runtime.sources import part_name

_log = logging.getLogger("flowgraph")
_AFRESH = "or start again from nothing, with an empty checkpoint folder"


class Resumption:
    """What a checkpoint holds, until the flow has moved on from it."""

    def __init__(self, parts: Mapping[str, Saved], settings: Settings) -> None:
        self.parts, self._settings = parts, settings
        self._views, self._sinks = self._named("view"), self._named("sink")
        self._claimed: set[str] = set()
        settings.notes.update(parts.get("notes", {}))
        for view in (settings.rejected, settings.errors):
            if saved := parts.get(f"report/{view.name}"):
                view.restore(saved)

    def revive(self, identity: str, running: Running) -> bool:
        """Slow. Returns whether the checkpoint has the operator's state."""
        if saved := self.parts.get(f"operator/{identity}"):
            running.restore(saved)
        return bool(saved)

    def lend(self, past: Past) -> None:
        """The stored views tell the past even of queries that have been removed."""
        for saved in self._views.values():
            if saved["is_whole"]:
                recall = partial(whole_rows, saved["content"]["rows"])
                past.outputs[saved["identity"]].setdefault(saved["since"], recall)

    def settle(self, job: Job, history: History) -> None:
        """Give views and sinks what they had, or refuse an edit that would make them wrong."""
        sources = self._named("source")
        if sources and job.declared and not any(part_name(e) in self.parts for e in job.declared):
            raise CheckpointError(
                f"The checkpoint is that of another flow, which reads {listed(sources)}. Give each "
                "flow a checkpoint folder of its own."
            )
        identities = {self._settings.rejected: "rejected", self._settings.errors: "errors"}
        carrying_on: set[Published] = set()
        for query, view in job.views.items():
            end = job.graph.ends[query]
            identities[view] = self._settings.identities[end]
            if view.identity is None and not self._restore(query, view, identities[view], history):
                if _only_looks_ahead(query, end, self._views.get(view.name.casefold()), history):
                    carrying_on.add(view)
                elif view.name.casefold() in self._views and history.starts_at(end) is not None:
                    raise CheckpointError(
                        f"{view.name} is not the query that the checkpoint has under that name, "
                        f"and the rows that it would need are gone.{self._why(query)} Undo the "
                        f"edit; or give the query another name, to have it start from now; "
                        f"{_AFRESH}."
                    )
        for delivery in (each for each in job.deliveries if each.is_new):
            if saved := self._claim(delivery, identities[delivery.view], job.deliveries):
                is_same = saved["identity"] == identities[delivery.view]
                is_rewritten = delivery.takes_table or saved["takes_table"]
                if not (is_same or is_rewritten or delivery.view in carrying_on):
                    why = "".join(self._why(q) for q, v in job.views.items() if v is delivery.view)
                    raise CheckpointError(
                        f"{delivery.place} has the output of another query than what "
                        f"{delivery.view.name} is now.{why} Undo the edit; or send the view to "
                        f"another place; {_AFRESH}."
                    )
                delivery.restore(saved, is_same)

    def leave(self, job: Job) -> None:
        """Say what is about to be forgotten."""
        shown = {view.identity for view in job.views.values()}
        names = {view.name.casefold() for view in job.views.values()}
        views = self._views.items()
        if gone := [n for n, each in views if n not in names and each["identity"] not in shown]:
            _log.warning("The flow no longer has %s, whose state is dropped.", listed(gone))
        for name, saved in self._sinks.items():
            if saved["pending"] and name not in self._claimed:
                _log.warning("%s is no longer a sink, and may lack its last rows.", saved["place"])

    def _why(self, query: Query) -> str:
        return changes_under(query.node, self.parts.get("notes", {}).get(LAYOUTS, {}))

    def _named(self, kind: str) -> dict[str, Saved]:
        split = ((*name.partition("/"), saved) for name, saved in self.parts.items())
        return {name: saved for prefix, _, name, saved in split if prefix == kind}

    def _restore(self, query: Query, view: Published, identity: str, history: History) -> bool:
        namesake = self._views.get(view.name.casefold())
        for saved in filter(None, (namesake, *self._views.values())):
            if (saved["identity"], saved["grows"]) == (identity, query.grows):
                if not (history.has_seen(query) and history.loses_nothing(query)):
                    break
                view.restore(saved)
                return True
        return False

    def _claim(self, delivery: Delivery, identity: str, all_: Iterable[Delivery]) -> Saved:
        """Of the sinks that wrote to the same place, the one that it is."""
        sinks = (each for each in self._sinks.values() if each["name"] not in self._claimed)
        there = [each for each in sinks if each["place"] == delivery.place]
        found = [each for each in there if each["view"] == delivery.view.name.casefold()]
        found += [each for each in there if each["identity"] == identity]
        is_alone = sum(each.place == delivery.place for each in all_) == 1
        if found := found or (there if is_alone and delivery.sink.transactions else []):
            self._claimed.add(found[0]["name"])
            return found[0]
        return None


def _only_looks_ahead(query: Query, end: Node, before: Saved, history: History) -> bool:
    """Whether an edit, such as a new threshold, just changes what is made of each further row."""
    if not (before and before["grows"] and query.grows) or end.finite:
        return False
    return not history.drawn_on(query) and before["columns"] == query.schema.to_string()
