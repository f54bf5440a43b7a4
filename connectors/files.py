"""The `file` transport: paths, globs, folders, compression, and standard input and output."""

import logging
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from flowgraph.connectors.file_places import FilePlaces, PipePlaces
from flowgraph.connectors.file_sink import FileSink
from flowgraph.connectors.follow import Follower, listing
from flowgraph.connectors.formats import FORMATS, START, Mark, Part, load
from flowgraph.connectors.formats.lines import encoding_option
from flowgraph.connectors.options import Options
from flowgraph.connectors.paths import (
    File,
    Pipe,
    common_format,
    compression_of,
    explained,
    find_parts,
    format_of,
    matching,
    path_of,
    root_of,
)
from flowgraph.connectors.registry import Connector
from flowgraph.connectors.resuming import refusal
from flowgraph.connectors.tail import Tail
from flowgraph.core.connector import Chunk, Position, Source, Terms, empty_chunk
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.threads import in_thread
from flowgraph.core.time import BEGINNING

_UNPACKED = 8
"""About how many times larger a compressed file becomes."""
_log = logging.getLogger("flowgraph")


class Place(NamedTuple):
    """In a list of files."""

    part: int
    mark: Mark = START
    at_end: bool = False


class _PlainPlaces:
    """For a reader that leaves the stamps of the files to another."""

    fixed, at = False, Place


class FileSource(Source):
    """Files of one format, read one after another in the order of their names."""

    seekable = True

    def __init__(
        self, location: str, spec: Any, options: Options, parts: Sequence[Part] = ()
    ) -> None:
        format_ = options.choice("format", FORMATS)
        with explained(PlanError, location, "read"):
            self._parts = [*parts] or find_parts(location, format_)
            name = format_ or common_format(self._parts)
            self._decoder = load(name).decoder(spec, options)
            options.check()
            self.schema = self._decoder.inspect(self._parts)
        self.notes, self._location = self._decoder.notes, location
        self._encoding = encoding_option(options)
        self.recipe = location, spec, options, self._parts
        """The arguments that make the same source in another process."""
        self._places: FilePlaces | PipePlaces | _PlainPlaces | None = None
        self._start, self._is_second = (0, START), False

    def seek(self, positions: Mapping[str, Position]) -> None:
        if position := positions.get(""):
            self._places = places = self._survey()
            self._start = places.find(position), Mark(*position["mark"])
        elif positions:
            raise refusal(f"{self._location} was a live source before", "Declare it as it was")

    def again(self) -> Source | None:
        if isinstance(self._parts[0], Pipe):
            return None
        second = copy(self)
        second._places, second._start, second._is_second = None, (0, START), True
        for part in self._parts:
            second._require_unchanged(part)
        return second

    async def open(self, terms: Terms) -> None:
        self._decoder.open(terms)
        if terms.checkpointed and not self._places:
            self._places = await in_thread(self._survey)

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        (first, mark), places, nothing = self._start, self._places, empty_chunk(self.schema)
        total, done = (sum(part.size for part in self._parts[:stop]) for stop in (None, first))
        if places:
            yield replace(nothing, positions=[places.at(first, mark)])
        for number, part in enumerate(self._parts[first:], first):
            self._require_unchanged(part)
            with explained(ConnectorError, part.name, "read"):
                async with aclosing(self._decoder.read(part, time, mark)) as chunks:
                    async for chunk in chunks:
                        self._require_unchanged(part)
                        read, positions = chunk.progress or 0, []
                        if places:
                            places.fixed |= chunk.floor > BEGINNING
                            positions = [places.at(number, chunk.positions[-1], at_end=read >= 1)]
                        share = (done + part.size * read) / total if total else None
                        yield replace(chunk, progress=share, positions=positions)
            done, mark = done + part.size, START
            if places:
                yield replace(nothing, positions=[places.at(number + 1, START)])

    @property
    def is_of_files(self) -> bool:
        return all(isinstance(part, File) for part in self._parts)

    @property
    def start(self) -> Place:
        return Place(*self._start)

    def sections(self) -> Iterator[tuple[Place, int, int]]:
        """Slow. The end of each piece that is left, with its rows or else its bytes."""
        first, mark = self._start
        for number, part in enumerate(self._parts[first:], first):
            with explained(ConnectorError, part.name, "read"):
                ends = self._decoder.group_ends(part)
            passed = mark.passed * (number == first)
            for end in (each for each in ends[:-1] if each > passed):
                yield Place(number, Mark(end)), end - passed, 0
                passed = end
            size = part.size * (_UNPACKED if compression_of(Path(part.name)) else 1)
            yield Place(number + 1), *((ends[-1] - passed, 0) if ends else (0, size))

    def read_from(self, place: Place, time: str | None) -> AsyncGenerator[Chunk, None]:
        """As `read`, with a `Place` for each position. The files must not have changed."""
        other = copy(self)
        other._places, other._start, other._is_second = _PlainPlaces(), place[:2], True
        return other.read(time)

    def position(self, place: Place, fixed: bool) -> Position:
        """What a checkpoint keeps of a place, if there is one."""
        if not self._places:
            return None
        self._places.fixed |= fixed
        return self._places.at(place.part, place.mark, at_end=place.at_end)

    def _survey(self) -> FilePlaces | PipePlaces:
        if isinstance(pipe := self._parts[0], Pipe):
            return PipePlaces(pipe, self._encoding)
        with explained(ConnectorError, self._location, "read"):
            return FilePlaces(root_of(path_of(self._location)), self._parts)

    def _require_unchanged(self, part: Part) -> None:
        if self._is_second and isinstance(part, File):
            with explained(ConnectorError, part.name, "read again"):
                if part.has_changed:
                    raise OSError("it has changed since the flow read it. Add it as a new source.")


class FollowedSource(Source):
    """Files of one format, read as they grow and as they appear."""

    finite, seekable = False, True

    def __init__(self, location: str, spec: Any, options: Options) -> None:
        self._path, self._format = path_of(location), options.choice("format", FORMATS)
        self._skipped: set[Path] = set()
        self._skips_lost = options.choice("lost", ("fail", "skip")) == "skip"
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
        self.notes, self.can_gain_columns = self._decoder.notes, self._decoder.can_gain_columns
        self._follower = Follower(root_of(self._path), self._files, self._decoder, self.schema)

    def widen(self, gained: Sequence[pa.Field]) -> None:
        self._decoder.widen(gained)

    def seek(self, positions: Mapping[str, Position]) -> None:
        if "" in positions:
            raise refusal(f"{self._path} was not followed before", "Declare it as it was")
        for path in self._follower.seek(positions):
            problem = f"{path} was replaced, shortened or removed, perhaps with rows not yet read"
            if not self._skips_lost:
                raise refusal(problem, "Put it back, or add lost=skip to read what is there now")
            _log.warning("%s. The flow goes on without it.", problem)

    async def open(self, terms: Terms) -> None:
        self._decoder.open(terms)
        self._follower.gives_positions = terms.checkpointed

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        with explained(ConnectorError, str(self._path), "read"):
            async with aclosing(self._follower.read(time)) as chunks:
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
    if options.flag("follow"):
        return FollowedSource(location, spec, options)
    if options.text("lost"):
        raise options.error("lost= is only for files that are followed, with follow=true.")
    return FileSource(location, spec, options)


_FORMAT = f"{', '.join(FORMATS)}; where the name does not tell"
connector = Connector(
    _source,
    FileSink,
    summary="a path, a glob, a folder, or - for standard input and output",
    source_options={
        "format": _FORMAT,
        "follow": "true, to go on reading as files grow and appear",
        "lost": "skip, to follow on from a checkpoint though a file has gone",
        "timezone": "the zone of times that have none (UTC)",
        "encoding": "of CSV or JSON (UTF-8)",
        "date_order": "dmy or mdy, for dates such as 03/04/2024",
        "strays": "text or reject, for a few values of another type in a column",
        "decimal": "the decimal mark of CSV: . or ,",
        "delimiter": "of CSV: one character, or tab",
        "header": "false, if a CSV file has none",
        "skip": "the number of lines above a CSV header",
    },
    exactly_once=True,
    sink_options={
        "format": _FORMAT.replace(" debezium,", ""),
        "delimiter": "of CSV: one character, or tab",
        "formulas": "keep, to write CSV text that a spreadsheet would run as it is",
    },
)
