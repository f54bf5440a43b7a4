"""The `file` transport: paths, globs, folders, compression, and standard input and output."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowgraph.connectors.file_sink import FileSink
from flowgraph.connectors.follow import Follower, listing
from flowgraph.connectors.formats import FORMATS, Part, load
from flowgraph.connectors.options import Options
from flowgraph.connectors.paths import (
    File,
    common_format,
    compression_of,
    explained,
    find_parts,
    format_of,
    matching,
    path_of,
)
from flowgraph.connectors.registry import Connector
from flowgraph.connectors.tail import Tail
from flowgraph.core.connector import Chunk, Source, Terms
from flowgraph.core.errors import ConnectorError, PlanError

_log = logging.getLogger("flowgraph")


class FileSource(Source):
    """Files of one format, read one after another in the order of their names."""

    def __init__(self, location: str, spec: Any, options: Options) -> None:
        format_ = options.choice("format", FORMATS)
        with explained(PlanError, location, "read"):
            self._parts = find_parts(location, format_)
            name = format_ or common_format(self._parts)
            self._decoder = load(name).decoder(spec, options)
            options.check()
            self.schema = self._decoder.inspect(self._parts)
        self.notes = self._decoder.notes

    async def open(self, terms: Terms) -> None:
        self._decoder.open(terms)

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        total, done = sum(part.size for part in self._parts), 0
        for part in self._parts:
            with explained(ConnectorError, part.name, "read"):
                async with aclosing(self._decoder.read(part, time)) as chunks:
                    async for chunk in chunks:
                        share = (
                            (done + part.size * (chunk.progress or 0)) / total if total else None
                        )
                        yield replace(chunk, progress=share)
            done += part.size


class FollowedSource(Source):
    """Files of one format, read as they grow and as they appear."""

    finite = False

    def __init__(self, location: str, spec: Any, options: Options) -> None:
        self._path, self._format = path_of(location), options.choice("format", FORMATS)
        self._skipped: set[Path] = set()
        with explained(PlanError, location, "read"):
            # A glob or a folder may be empty as yet.
            may_fill = self._path.is_dir() or (_is_glob(location) and self._path.parent.is_dir())
            is_empty = may_fill and not matching(self._path, self._format)
            parts = [] if is_empty else find_parts(location, self._format)
            self._format = self._format or (
                common_format(parts) if parts else format_of(self._path.name)
            )
            if self._format is None:
                raise options.error("it has no files yet to tell the format by. Add ?format=.")
            self._decoder = load(self._format).decoder(spec, options)
            options.check()
            if not self._decoder.can_follow or not all(map(_can_grow, parts)):
                raise options.error("follow=true is for uncompressed files of CSV or JSON lines.")
            tails = [Tail(*each) for each in listing(self._files()).values()]
            self.schema = self._decoder.inspect(tails)
        self.notes = self._decoder.notes

    async def open(self, terms: Terms) -> None:
        self._decoder.open(terms)

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        with explained(ConnectorError, str(self._path), "read"):
            follower = Follower(self._files, self._decoder, self.schema)
            async with aclosing(follower.read(time)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _files(self) -> list[Path]:
        paths = matching(self._path, self._format)
        for path in filter(compression_of, set(paths) - self._skipped):
            _log.warning("%s is compressed, and so is not followed.", path)
            self._skipped.add(path)
        return [path for path in paths if path not in self._skipped]


def _is_glob(location: str) -> bool:
    return any(mark in location for mark in "*?[")


def _can_grow(part: Part) -> bool:
    return isinstance(part, File) and not compression_of(Path(part.name))


def _source(location: str, spec: Any, options: Options) -> Source:
    return (FollowedSource if options.flag("follow") else FileSource)(location, spec, options)


_FORMAT = f"{', '.join(FORMATS)}; where the name does not tell"
connector = Connector(
    _source,
    FileSink,
    summary="a path, a glob, a folder, or - for standard input and output",
    source_options={
        "format": _FORMAT,
        "follow": "true, to go on reading as files grow and appear",
        "timezone": "the zone of times that have none (UTC)",
        "encoding": "of CSV or JSON (UTF-8)",
        "date_order": "dmy or mdy, for dates such as 03/04/2024",
        "strays": "text or reject, for a few values of another type in a column",
        "decimal": "the decimal mark of CSV: . or ,",
        "delimiter": "of CSV: one character, or tab",
        "header": "false, if a CSV file has none",
        "skip": "the number of lines above a CSV header",
    },
    sink_options={
        "format": _FORMAT.replace(" debezium,", ""),
        "delimiter": "of CSV: one character, or tab",
        "formulas": "keep, to write CSV text that a spreadsheet would run as it is",
    },
)
