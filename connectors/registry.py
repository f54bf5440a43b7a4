"""Finds the connector for a URL or an object, and applies the options that all of them share."""

import os
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from flowgraph.connectors.options import FLOW_OPTIONS, Options, needs_extra
from flowgraph.connectors.urls import redact, scheme_of
from flowgraph.core import arrays
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Chunk, Position, Sink, Source, Terms
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.time import BEGINNING
from flowgraph.core.types import INTEGER

GROUP = "flowgraph.connectors"


@dataclass(frozen=True)
class Connector:
    """What a URL scheme can do. A source is made from the location, the declared schema or None,
    and the options; a sink from the location and the options.
    """

    source: Callable[[str, Any, Options], Source] | None = None
    sink: Callable[[str, Options], Sink] | None = None
    summary: str = ""
    """One line, with the form of its URLs."""
    source_options: Mapping[str, str] = field(default_factory=dict)
    """Each option's name, and what it does in a few words."""
    sink_options: Mapping[str, str] = field(default_factory=dict)
    requires: str | None = None
    """A module that it imports only once it is used, so that it can be listed without."""
    extra: str | None = None
    """The extra of flowgraph that installs that module."""

    @property
    def missing(self) -> str | None:
        """What to install before it can be used, if anything."""
        if self.requires is None or find_spec(self.requires):
            return None
        if self.extra is None:
            return f"needs the module {self.requires}. Install it."
        return needs_extra(self.extra)


_connectors: dict[str, Connector] = {}


def register(scheme: str, connector: Connector) -> None:
    """Serve `scheme://` URLs, as a `flowgraph.connectors` entry point would."""
    _connectors[scheme.lower()] = connector


def schemes() -> list[str]:
    """Those that are installed or registered."""
    return sorted({*_connectors, *entry_points(group=GROUP).names})


def connector_for(scheme: str) -> Connector:
    if scheme not in _connectors:
        if scheme not in (known := schemes()):
            raise PlanError(f"no connector for {scheme}:// is installed. {suggest(scheme, known)}")
        try:
            register(scheme, entry_points(group=GROUP)[scheme].load())
        except ImportError as error:
            problem = f"the {scheme}:// connector needs a package that is missing: {error}."
            raise PlanError(f"{problem} Install it.") from error
    return _connectors[scheme]


def open_source(
    origin: Any, schema: Any = None, options: Mapping[str, object] | None = None
) -> Source:
    """A source for a location, an Arrow table or stream, a DataFrame, or an iterable of rows."""
    given = Options(_describe(origin), options or {}, FLOW_OPTIONS)
    batch_size = min(given.count("batch_size") or BATCH_ROWS, BATCH_ROWS)
    if isinstance(origin, str | os.PathLike):
        location = os.fspath(origin)
        if not (make := _find(location).source):
            raise given.error(f"{scheme_of(location)}:// can be written to, but not read.")
        source = make(location, schema, given)
    else:
        from flowgraph.connectors.objects import object_source

        source = object_source(origin, schema, given)
    given.check()
    return source if batch_size == BATCH_ROWS else _SmallChunks(source, batch_size)


def open_sink(target: Any, options: Mapping[str, object] | None = None) -> Sink:
    """A sink for a location or an async function."""
    given = Options(_describe(target), options or {})
    mode = given.choice("mode", ("table", "changes"))
    if isinstance(target, str | os.PathLike):
        location = os.fspath(target)
        if not (make := _find(location).sink):
            raise given.error(f"{scheme_of(location)}:// can be read, but not written to.")
        sink = make(location, given)
    else:
        from flowgraph.connectors.objects import object_sink

        sink = object_sink(target, given)
    given.check()
    return _ChangeLog(sink) if mode == "changes" else sink


def _describe(origin: Any) -> str:
    if isinstance(origin, str | os.PathLike):
        return os.fspath(origin)
    return getattr(origin, "__qualname__", type(origin).__name__)


def _find(location: str) -> Connector:
    scheme = scheme_of(location)
    try:
        connector = connector_for(scheme)
    except PlanError as error:
        raise PlanError(f"{redact(location)}: {error}") from error.__cause__
    if connector.missing:
        raise PlanError(f"{redact(location)}: {scheme}:// {connector.missing}")
    return connector


class _SmallChunks(Source):
    def __init__(self, whole: Source, rows: int) -> None:
        self.schema, self.finite, self.notes = whole.schema, whole.finite, whole.notes
        self.link, self.seekable = whole.link, whole.seekable
        self.resumes, self.loads_first = whole.resumes, whole.loads_first
        self._whole, self._rows = whole, rows

    def seek(self, positions: Mapping[str, Position]) -> None:
        self._whole.seek(positions)

    async def open(self, terms: Terms) -> None:
        await self._whole.open(terms)

    async def acknowledge(
        self, partition: str, position: Position, receipts: Sequence[Any]
    ) -> None:
        await self._whole.acknowledge(partition, position, receipts)

    async def close(self) -> None:
        await self._whole.close()

    def stop(self) -> None:
        self._whole.stop()

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        async with aclosing(self._whole.read(time)) as chunks:
            floor = BEGINNING
            async for chunk in chunks:
                batch = chunk.batch.compact()
                for start in range(0, max(batch.size, 1), self._rows):
                    if start + self._rows >= batch.size:
                        floor = chunk.floor  # It holds only once the whole chunk is out.
                    yield replace(
                        _with_positions(chunk, start, start + self._rows),
                        batch=batch.slice(start, start + self._rows),
                        locate=partial(_locate_from, chunk, start),
                        rejected=() if start else chunk.rejected,
                        floor=floor,
                    )


def _with_positions(chunk: Chunk, start: int, stop: int) -> Chunk:
    """With only the positions that are done once the rows from `start` to `stop` are."""
    places, is_last = chunk.places, stop >= chunk.batch.size
    if places is None:
        return chunk if is_last else replace(chunk, positions=(), receipts=())
    first = int(places[start]) if start else 0
    own = slice(first, None if is_last else int(places[stop]))
    return replace(
        chunk,
        positions=chunk.positions[own],
        receipts=chunk.receipts[own],
        places=places[start:stop] - first,
        backlog=chunk.backlog or not is_last,
    )


def _locate_from(chunk: Chunk, start: int, row: int) -> tuple[str, Any]:
    return chunk.locate(start + row)


class _ChangeLog(Sink):
    """Writes additions and retractions alike as rows, told apart by `_diff`."""

    takes_changes = True

    def __init__(self, rows: Sink) -> None:
        self._rows, self.delivers_on_flush = rows, rows.delivers_on_flush
        self.link, self.transactions = rows.link, rows.transactions

    def expect(self, *, grows: bool, resumes: bool) -> None:
        self._rows.expect(grows=True, resumes=resumes)

    async def open(self, schema: pa.Schema) -> None:
        if "_diff" in schema.names:
            raise PlanError("mode=changes adds a column _diff, but the view has one. Rename it.")
        await self._rows.open(schema.append(pa.field("_diff", INTEGER)))

    async def write(self, batch: Batch) -> None:
        await self._rows.write(batch.beside([arrays.column(batch.counts())]).weighted(None))

    async def flush(self) -> None:
        await self._rows.flush()

    async def close(self, *, complete: bool) -> None:
        await self._rows.close(complete=complete)
