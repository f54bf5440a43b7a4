"""Testing a flow: rows in the place of its sources, a clock moved by hand, and assertions."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from difflib import ndiff
from functools import partial
from typing import Any, Self

import pyarrow as pa

from flowgraph.api import Change, Flow, Table
from flowgraph.api.definitions import on_new_flow
from flowgraph.api.result import Readable
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Sink
from flowgraph.core.errors import FlowStateError, PlanError, suggest
from flowgraph.core.order import comparable
from flowgraph.core.rows import RowWriter
from flowgraph.core.time import Duration, parse_duration, to_micros
from flowgraph.plan.catalog import Declaration
from flowgraph.plan.origin import OPTIONS
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.content import consolidated
from flowgraph.runtime.delivery import Delivery

__all__ = ["Captured", "Rig", "VirtualClock", "assert_rows"]

_TURNS = 32
"""Turns of the loop in which every task that is ready to go on comes to its next real wait."""
_MOST_SHOWN = 20


class VirtualClock(Wall):
    """A time of day that stands still until it is advanced. Give it as `Flow(clock=...)`."""

    def __init__(self, start: datetime = datetime(2024, 1, 1, tzinfo=UTC)) -> None:
        self._now, self._moved = to_micros(start), asyncio.Event()

    def now(self) -> int:
        return self._now

    async def sleep(self, micros: int) -> None:
        """The flow only polls by this, so any advance ends it."""
        await self._moved.wait()

    async def advance(self, by: Duration) -> None:
        """Let so much time pass. `flow.sync()` then waits for what follows from that."""
        length = parse_duration(by, "advance: by")
        await _settle()
        self._now += length
        moved, self._moved = self._moved, asyncio.Event()
        moved.set()
        await _settle()


async def _settle() -> None:
    for _ in range(_TURNS):
        await asyncio.sleep(0)


class Captured(Sink, Readable):
    """What a view's sinks would have been given. It reads like a view."""

    takes_changes = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.changes: list[Change] = []
        """One for each step that wrote rows."""
        self.complete = False
        """Whether it has been closed after a clean end."""
        self._schema: pa.Schema | None = None
        self._written: list[Batch] = []
        self._flushed = 0

    @property
    def schema(self) -> pa.Schema:
        if self._schema is None:
            raise FlowStateError(f"No flow with a view {self.name} has been started in this rig.")
        return self._schema

    async def open(self, schema: pa.Schema) -> None:
        self._schema = schema

    async def write(self, batch: Batch) -> None:
        self._written.append(batch.compact())

    async def flush(self) -> None:
        step, self._flushed = self._written[self._flushed :], len(self._written)
        if step:
            self.changes.append(Change(Batch.concat(step), self.schema, self._writer))

    async def close(self, *, complete: bool) -> None:
        self.complete = complete

    def _batches(self) -> Sequence[Batch]:
        return [consolidated([Batch.empty(self.schema.types), *self._written]).expanded()]


class Rig:
    """Stand-ins for one flow: the one given, or the one that is made inside `with rig:`.

    What is named before the app defines it is never opened, so it need not exist.
    """

    def __init__(self, flow: Flow | None = None, clock: VirtualClock | None = None) -> None:
        self.clock = clock or VirtualClock()
        self._flow: Flow | None = None
        self._sources: dict[str, partial[Declaration]] = {}
        self._sinks: dict[str, Captured] = {}
        if flow is not None:
            self._attach(flow)

    @property
    def flow(self) -> Flow:
        if self._flow is None:
            raise FlowStateError("The rig has no flow. Give it one, or make one in `with rig:`.")
        return self._flow

    def source(
        self, name: str, rows: object = None, schema: object = None, **options: object
    ) -> None:
        """Read these rows in the place of a source. With none, it becomes `flow.input(name)`.

        It keeps its schema and its options of time, unless others are given.
        """
        self._sources[name.casefold()] = partial(_stand_in, rows, schema, options)
        if self._flow:
            self._swap(name.casefold())

    def sink(self, view: str | Table) -> Captured:
        """Capture a view's output, in the place of all its sinks."""
        name = view if isinstance(view, str) else view._as_view().name
        if self._flow:
            _refuse_if_started(self._flow)
        return self._sinks.setdefault(name.casefold(), Captured(name))

    async def advance(self, by: Duration) -> None:
        """Let so much time of day pass, and wait for all that follows from it."""
        await _settle()
        await self.flow.sync()
        await self.clock.advance(by)
        await self.flow.sync()

    def __enter__(self) -> Self:
        self._token = on_new_flow.set(self._attach)
        return self

    def __exit__(self, *_: object) -> None:
        on_new_flow.reset(self._token)

    def _attach(self, flow: Flow) -> None:
        if self._flow is not None:
            raise FlowStateError("A rig serves one flow, and has one already. Make another rig.")
        _refuse_if_started(flow)
        self._flow, flow._wall, flow._captured = flow, self.clock, self._sinks
        flow._before_start = self._finish
        for name in self._sources:
            self._swap(name)

    def _swap(self, name: str) -> None:
        flow, stand_in = self.flow, self._sources[name]
        _refuse_if_started(flow)
        if isinstance(declared := flow._catalog.recipe(name), Declaration):
            flow._catalog.stand_ins.pop(name, None)
            flow._edit(lambda catalog: catalog.put(declared.name, stand_in(declared)))
        flow._catalog.stand_ins[name] = stand_in

    def _finish(self) -> None:
        """A name that is mistyped must not let a test reach the real thing."""
        flow = self.flow
        known = {each.name.casefold(): each for each in flow._catalog.declarations}
        for name, stand_in in self._sources.items():
            if name not in known:
                raise PlanError(f"The flow has no source {name} to swap. {suggest(name, known)}")
            if known[name].location is None and stand_in.args[0] is not None:
                self._swap(name)
        reports = {view.name: view for view in (flow.rejected, flow.errors)}
        flow._keep_deliveries(lambda each: each.view.name.casefold() not in self._sinks)
        for name, sink in self._sinks.items():
            view = reports[name] if name in reports and name not in flow else flow[name]
            flow._deliveries.append(Delivery(view._published, sink))


def _refuse_if_started(flow: Flow) -> None:
    if flow._run.engine is not None:
        raise FlowStateError("A rig must be set up before its flow has started.")


def _stand_in(
    rows: object, schema: object, options: Mapping[str, object], real: Declaration
) -> Declaration:
    schema = real.schema if schema is None else schema
    if schema is None and "scan" in vars(real):
        schema = real.scan.origin.columns
    kept = {key: each for key, each in real.options.items() if key in (*OPTIONS, "timezone")}
    kept.pop("replay", None)
    return Declaration(real.name, rows, schema, {**kept, **options}, real.in_sql)


def assert_rows(
    found: Readable, expected: Iterable[Any], *, ordered: bool = False, tolerance: float = 1e-9
) -> None:
    """The view, result or capture has these rows, each as often, in any order unless `ordered`.

    A row is a tuple of all the columns, or a dict or an object with those that are to be compared.
    """
    __tracebackhide__ = True
    table = found.to_arrow()
    given = [_named(row, table.schema.names) for row in expected]
    names = list(given[0]) if given else table.schema.names
    for name in names:
        if name not in table.schema.names:
            raise AssertionError(f"There is no column {name}. {suggest(name, table.schema.names)}")
    if odd := next((row for row in given if row.keys() != set(names)), None):
        raise AssertionError(f"Each expected row must name {', '.join(names)}, unlike {odd}.")
    table = table.select(names)
    writer, batches = RowWriter(table.schema), map(Batch.from_arrow, table.to_batches())
    ours = [list(row.values()) for batch in batches for row in writer.dicts(batch)]
    theirs = [[_plain(row[name]) for name in names] for row in given]

    def shown(row: Sequence[Any]) -> str:
        values = (each.isoformat() if isinstance(each, datetime) else repr(each) for each in row)
        return ", ".join(f"{name}={value}" for name, value in zip(names, values, strict=True))

    missing, extra = _unmatched(theirs, ours, tolerance)
    if missing or extra:
        lines = [*_some("-", map(shown, missing)), *_some("+", map(shown, extra))]
        problem = f"lacks {len(missing)} expected row(s) (-) and has {len(extra)} other(s) (+)"
    elif ordered and not _close(theirs, ours, tolerance):
        at = next(i for i, row in enumerate(ours) if not _close(theirs[i], row, tolerance))
        old, new = ([shown(row) for row in rows[at : at + _MOST_SHOWN]] for rows in (theirs, ours))
        lines = [line for line in ndiff(old, new) if line[0] != "?"]
        problem = f"has the rows in another order from row {at + 1} on (- expected, + found)"
    else:
        return
    raise AssertionError("\n".join([f"{found.name}, of {len(ours)} row(s), {problem}:", *lines]))


def _some(sign: str, rows: Iterable[str]) -> list[str]:
    lines = [f"{sign} {row}" for row in rows]
    return lines[:_MOST_SHOWN] + [f"{sign} ..."] * (len(lines) > _MOST_SHOWN)


def _named(row: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, tuple | list) and len(row) == len(names):
        return dict(zip(names, row, strict=True))
    own = getattr(type(row), "__struct_fields__", None) or getattr(type(row), "model_fields", None)
    if not (own := [each.name for each in fields(row)] if is_dataclass(row) else own):
        raise AssertionError(f"{row!r:.200} is no row of the columns {', '.join(names)}.")
    if len(own) == len(names) and all(hasattr(row, name) for name in names):
        own = names
    return {name: getattr(row, name) for name in own}


def _plain(value: Any) -> Any:
    """As the flow gives it: a time without a zone is UTC."""
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def _close(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_close(a[key], b[key], tolerance) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(_close(x, y, tolerance) for x, y in zip(a, b, strict=True))
    if {type(a), type(b)} in ({float}, {float, int}):
        return math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) or (a != a and b != b)
    return bool(a == b)


def _unmatched(
    expected: list[list[Any]], found: list[list[Any]], tolerance: float
) -> tuple[list[list[Any]], list[list[Any]]]:
    """Only rows that agree in all but their numbers' last digits are compared pair by pair."""

    def without(rows: list[list[Any]], others: list[list[Any]]) -> list[list[Any]]:
        spare, left = Counter(map(key, others)), []
        for row in rows:
            spare[key(row)] -= 1
            left += [row] * (spare[key(row)] < 0)
        return left

    def key(row: list[Any]) -> object:
        return comparable([_rounded(each, tolerance) for each in row])

    missing, extra = [], without(found, expected)
    for row in without(expected, found):
        near = (at for at, each in enumerate(extra[:1000]) if _close(row, each, tolerance))
        if (at := next(near, None)) is None:
            missing.append(row)
        else:
            del extra[at]
    return missing, extra


def _rounded(value: Any, tolerance: float) -> Any:
    """Dicts go by their keys, and floats lose the digits that are well within the tolerance."""
    if isinstance(value, dict):
        return [[name, value[name]] for name in sorted(value)]
    return float(f"{value:.12g}") if isinstance(value, float) and tolerance >= 1e-10 else value
