"""A source gains a column, and each view goes on reading the columns that it saw.

A view is planned over a projection of the wider source, which has the identity of the source as it
was. So its operators keep their identities, and with them their state.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from flowgraph.core.conform import fold
from flowgraph.core.errors import PlanError
from flowgraph.core.types import labels
from flowgraph.plan.catalog import Catalog, Declaration
from flowgraph.plan.graph import Query
from flowgraph.plan.identity import Identities, digest
from flowgraph.plan.node import Node, listed, walk
from flowgraph.plan.python import Python
from flowgraph.plan.rowwise import Scan

_log = logging.getLogger("flowgraph")
LAYOUTS, _READS = "columns of sources", "columns of views"
_meanings: WeakKeyDictionary[Query, str] = WeakKeyDictionary()


def add_column(catalog: Catalog, table: str, column: pa.Field, if_missing: bool = False) -> None:
    names = catalog.get(table).names
    if not isinstance(declared := catalog.recipe(table), Declaration):
        raise PlanError(f"{table} is a view. Add the column to its source, and define it anew.")
    if fold(column.name) in map(fold, names):
        if if_missing:
            return
        raise PlanError(f"{declared.name} has a column {column.name} already.")
    scan = declared.scan
    if scan.origin.source and not scan.origin.source.can_gain_columns:
        raise PlanError(
            f"{declared.name} cannot gain a column once it is declared. Only an input, a followed "
            "file of JSON lines, or a broker's messages in a format with names can. Declare the "
            "column with the others, and start the flow again."
        )
    for view in catalog.views:
        if (seen := view.reads.get(key := table.casefold())) is not None:
            catalog.pin(view.name, {key: seen})
    gained, earlier = (*scan.gained, column.with_nullable(True)), tuple(range(len(names)))
    catalog.widen(
        declared.with_scan(replace(scan, gained=gained, earlier=(*scan.earlier, earlier)))
    )


def note_columns(catalog: Catalog, notes: dict[str, Any]) -> None:
    """Write down what `resumed` needs."""
    scans = {each.name.casefold(): each.scan for each in catalog.declarations}
    notes[LAYOUTS] = {name: _layouts(scan) for name, scan in scans.items()}
    notes[_READS] = {
        view.name.casefold(): [_meaning(view), {k: list(v) for k, v in view.reads.items()}]
        for view in catalog.views
    }


def resumed(catalog: Catalog, notes: Mapping[str, Any]) -> Catalog:
    """The catalog, with each view as a checkpoint has it, if that gives the same columns."""
    wider = catalog.copy()
    for declared in catalog.declarations:
        now, scan = labels(declared.scan.schema), declared.scan
        stored = notes.get(LAYOUTS, {}).get(declared.name.casefold(), ())
        if fitting := [each for each in stored if each != now and {*each} <= {*now}]:
            earlier = dict.fromkeys([*scan.earlier, *(tuple(map(now.index, e)) for e in fitting)])
            wider.widen(declared.with_scan(replace(scan, earlier=tuple(earlier))))
    if wider.declarations == catalog.declarations:
        return catalog
    views = {view.name.casefold(): view for view in catalog.views}
    for name in _after_their_inputs(views):
        if name in notes[_READS]:
            (meaning, reads), trial = notes[_READS][name], wider.copy()
            trial.pin(name, reads)
            try:
                narrow = trial.get(name)
            except PlanError:  # It has been edited to read a new column.
                continue
            if _meaning(narrow) == meaning and narrow.schema == views[name].schema:
                wider = trial
    return wider


def warn_of_hidden(narrow: Query, wide: Query) -> None:
    """The body of a function may have been edited to read a column that it will not get."""

    def given(query: Query) -> set[str]:
        own = (each for each in walk([query.node]) if isinstance(each, Python))
        return {name for each in own for source in each.inputs for name in source.schema.names}

    if hidden := sorted(given(wide) - given(narrow)):
        _log.warning(
            "%s carries on with its state, so its functions are not given the new column %s. To "
            "have that, give the view another name.",
            *(narrow.name, listed(hidden)),
        )


def changes_under(node: Node, layouts: Mapping[str, Any]) -> str:
    """A sentence for each source that it reads whose columns are not those in `layouts`."""
    told = []
    for scan in (each for each in walk([node]) if isinstance(each, Scan)):
        now, name = labels(scan.schema), scan.origin.name
        before = layouts.get(name.casefold(), [now])[-1]
        lost, gained = [e for e in before if e not in now], [e for e in now if e not in before]
        parts = [f"no longer has the column {listed(lost)}"] * bool(lost)
        parts += [f"now has the column {listed(gained)}"] * bool(gained)
        told += [f" {name} {', and '.join(parts)}."] * bool(parts)
    return "".join(told)


def _layouts(scan: Scan) -> list[list[str]]:
    now = labels(scan.schema)
    return [*([now[at] for at in each] for each in scan.earlier), now]


def _meaning(view: Query) -> str:
    if view not in _meanings:
        _meanings[view] = digest(Identities()[view.node], view.names)
    return _meanings[view]


def _after_their_inputs(views: Mapping[str, Query]) -> Iterable[str]:
    order = TopologicalSorter({name: view.reads for name, view in views.items()}).static_order()
    return (name for name in order if name in views)
