"""Finds the connector for a URL or an object, and applies the options that all of them share."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from flowgraph.connectors.options import FLOW_OPTIONS, Options, needs_extra
from flowgraph.connectors.small_chunks import in_chunks_of
from flowgraph.connectors.urls import redact, scheme_of
from flowgraph.core import arrays
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.connector import Sink, Source
from flowgraph.core.errors import PlanError, suggest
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
    exactly_once: bool = False
    """Whether its sinks have transactions."""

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
    # An earlier run may have had a batch_size, and so a position within a chunk.
    is_whole = batch_size == BATCH_ROWS and not source.seekable
    return source if is_whole else in_chunks_of(batch_size, source)


def open_sink(target: Any, options: Mapping[str, object] | None = None) -> Sink:
    """A sink for a location or an async function."""
    given = Options(_describe(target), options or {})
    mode = given.choice("mode", ("table", "changes"))
    delivery = given.choice("delivery", ("exactly_once", "at_least_once"))
    if isinstance(target, str | os.PathLike):
        location = os.fspath(target)
        if not (make := _find(location).sink):
            raise given.error(f"{scheme_of(location)}:// can be read, but not written to.")
        sink = make(location, given)
    else:
        from flowgraph.connectors.objects import object_sink

        sink = object_sink(target, given)
    given.check()
    if delivery == "exactly_once" and sink.transactions is None:
        raise given.error(
            "this sink delivers at least once, and cannot take back or recognise what it has sent. "
            "Leave out delivery=exactly_once, or write to a file, a database or Kafka."
        )
    sink.delivery = delivery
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


class _ChangeLog(Sink):
    """Writes additions and retractions alike as rows, told apart by `_diff`."""

    takes_changes = True

    def __init__(self, rows: Sink) -> None:
        self._rows, self.delivers_on_flush = rows, rows.delivers_on_flush
        self.link, self.transactions, self.delivery = rows.link, rows.transactions, rows.delivery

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
