"""`follow=true`: files that grow, appear, are truncated and are rotated."""

import logging
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Any

import anyio
import pyarrow as pa

from flowgraph.connectors.formats import START, Decoder, Mark
from flowgraph.connectors.paths import name_within
from flowgraph.connectors.tail import CAUGHT_UP, Identity, Tail, identity_of
from flowgraph.core.connector import Chunk, Position, empty_chunk
from flowgraph.core.errors import PlanError
from flowgraph.core.threads import in_thread

POLL_SECONDS = 0.05
NEW_SECONDS = 2.0
"""How long a new file waits if it makes no sense yet, or may be the copy that a rotation makes."""
LINGER_SECONDS = 10.0
"""How long a quiet file is still read once it is renamed away, as its writer may have it open."""
MOST_OPEN = 128
_CHUNKS_A_TURN = 8
_log = logging.getLogger("flowgraph")

Listing = dict[Identity, tuple[Path, os.stat_result]]


def listing(paths: Iterable[Path]) -> Listing:
    found = {}
    for path in paths:
        with suppress(FileNotFoundError):
            stat = path.stat()
            found[identity_of(stat)] = path, stat
    return found


@dataclass(eq=False)
class _Followed:
    tail: Tail
    partition: str
    modified: int
    size: int
    """As last seen. -1 has it looked at again."""
    found: float = field(default_factory=monotonic)
    heard: float = field(default_factory=monotonic)
    due: bool = True
    """Whether it may hold something that has not been yielded."""
    warned: bool = False
    chunks: AsyncGenerator[Chunk, None] | None = None
    mark: Mark = START
    """The place after the last chunk that was yielded."""


class Follower:
    """Each name is a partition. Files are told apart by inode, so a renamed one is read once."""

    def __init__(
        self, root: Path, find: Callable[[], Iterable[Path]], decoder: Decoder, schema: pa.Schema
    ) -> None:
        self._root, self._find, self._decoder = root, find, decoder
        self.gives_positions = False
        self._sought: list[str] = []
        self._nothing = empty_chunk(schema)
        self._files: list[_Followed] = []
        self._copies: dict[Identity, float] = {}
        """When each new file was first seen that may be a copy."""

    def seek(self, positions: Mapping[str, Position]) -> list[Path]:
        """Find each file again by its content, since it may have been rotated meanwhile. Returns
        the paths of those that are lost.
        """
        notes = [(name, note) for name, position in positions.items() for note in position]
        paths = [self._root / note["path"] for _, note in notes]
        listed, found = set(self._find()), dict[int, Tail]()
        folders = {path.parent for path in paths}
        nearby = listing([*(each for folder in folders for each in folder.glob("*")), *listed])
        free = {path: Tail(path, stat) for path, stat in nearby.values()}

        def elsewhere(path: Path) -> Iterable[Path]:
            return (each for each in free if each in listed or _is_named_after(each, path.name))

        for candidates in (lambda path: free.keys() & {path}, elsewhere):
            for place in (place for place in range(len(notes)) if place not in found):
                stamp, others = notes[place][1]["stamp"], candidates(paths[place])
                if same := next((each for each in others if free[each].take_up(stamp)), None):
                    found[place] = free.pop(same)
        lost, self._files, self._sought = [], [], list(positions)
        for place, (name, note) in enumerate(notes):
            if place in found:
                self._files.append(_Followed(found[place], name, 0, -1, mark=Mark(*note["mark"])))
            elif note["due"] or paths[place] in free:
                lost.append(paths[place])
        return lost

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        try:
            for each in self._files:
                await in_thread(self._make_room_for, each.tail)
            for name in set(self._sought) - {each.partition for each in self._files}:
                yield self._placed(self._nothing, name)  # Its files are gone.
            while True:
                started = monotonic()
                due = await in_thread(self._look)
                pause = min(max(POLL_SECONDS, 10 * (monotonic() - started)), 1)  # In large folders.
                for each in (each for each in due if each.chunks is None):
                    yield replace(self._nothing, partition=each.partition, backlog=True)
                unfinished = set[str]()
                for each in due:
                    if each.partition not in unfinished:  # What it has replaced comes first.
                        async with aclosing(self._turn(each, time)) as chunks:
                            async for chunk in chunks:
                                yield chunk
                    if each.due:
                        unfinished.add(each.partition)
                if not unfinished:
                    await anyio.sleep(pause)
        finally:
            with anyio.CancelScope(shield=True):
                for each in self._files:
                    if each.chunks:
                        await each.chunks.aclose()
                    each.tail.release()

    async def _turn(self, file: _Followed, time: str | None) -> AsyncGenerator[Chunk, None]:
        tail = file.tail
        if not tail.is_open:
            await in_thread(self._make_room_for, tail)
        if file.chunks is None and await in_thread(self._adopt, file):
            file.chunks = self._decoder.read(tail, time, file.mark)
        for number in range(_CHUNKS_A_TURN):
            if file.chunks is None or (chunk := await anext(file.chunks, None)) is None:
                break
            # The first may have been made ahead, before the file changed.
            if chunk.progress == CAUGHT_UP and number and not tail.ending:
                break
            if self.gives_positions:  # For a restart from within the chunk, which needs this file.
                yield self._placed(replace(self._nothing, backlog=True), file.partition, file)
            file.mark = chunk.positions[-1]
            yield self._placed(replace(chunk, progress=None, backlog=True), file.partition)
        else:
            return
        file.due = False
        if not tail.is_open:  # It was renamed just now, and will be found again.
            file.size = -1
        if tail.ending:
            tail.release()
            self._files.remove(file)
        yield self._placed(self._nothing, file.partition)

    def _placed(self, chunk: Chunk, partition: str, first: _Followed | None = None) -> Chunk:
        """A position tells of each file that has had the partition's name, in the order to read."""
        if not self.gives_positions:
            return replace(chunk, partition=partition, positions=())
        own = [each for each in self._files if each.partition == partition]
        notes: list[dict[str, Any]] = [
            {"path": self._name(f.tail.path), "stamp": stamp, "mark": [*f.mark], "due": f.due}
            for f in sorted(own, key=lambda each: each is not first)
            if (stamp := f.tail.stamp)[0]
        ]
        return replace(chunk, partition=partition, positions=[notes])

    def _name(self, path: Path) -> str:
        return name_within(self._root, path)

    def _adopt(self, file: _Followed) -> bool:
        try:
            return self._decoder.adopt(file.tail)
        except PlanError:  # Its first lines may only be a title.
            if file.tail.ending or monotonic() - file.found > NEW_SECONDS:
                raise
            file.size = -1
            return False

    def _make_room_for(self, tail: Tail) -> None:
        held = [each for each in self._files if each.tail.is_open and not each.tail.ending]
        for each in sorted(held, key=lambda each: (each.due, each.modified))[:-MOST_OPEN]:
            each.tail.release()
        tail.hold()

    def _look(self) -> list[_Followed]:
        """Those that have something to read, from the first that was found."""
        listed, now = listing(self._find()), monotonic()
        for each in self._files:
            self._check(each, listed, now)
        known = {each.tail.identity for each in self._files if not each.tail.ending}
        going = [each for each in self._files if not each.tail.ending and each.tail.is_open]
        self._copies = {key: seen for key, seen in self._copies.items() if key in listed}
        for identity, (path, stat) in listed.items():
            if identity in known or not stat.st_size:
                continue
            is_copy = any(_is_named_after(path, f.tail.name) and f.tail.is_in(path) for f in going)
            if not is_copy or now - self._copies.setdefault(identity, now) > NEW_SECONDS:
                tail, name = Tail(path, stat), self._name(path)
                self._files.append(_Followed(tail, name, stat.st_mtime_ns, stat.st_size))
                if len(self._files) <= MOST_OPEN:
                    tail.hold()
        return [each for each in self._files if each.due]

    def _check(self, file: _Followed, listed: Listing, now: float) -> None:
        tail = file.tail
        if tail.ending:
            return
        tail.path, stat = listed.get(tail.identity) or (tail.path, tail.stat())
        if stat and (stat.st_size, stat.st_mtime_ns) != (file.size, file.modified):
            if (file.chunks or file.mark != START) and not tail.is_open:
                self._make_room_for(tail)
            if not tail.is_intact():  # Truncated. What was not read yet may be in a copy.
                named = (p for p in tail.path.parent.iterdir() if _is_named_after(p, tail.name))
                self._go_on_in(file, listing(named))
                return
            file.size, file.modified = stat.st_size, stat.st_mtime_ns
            file.heard, file.due = now, True
        is_quiet = now - file.heard > LINGER_SECONDS and not file.due
        if not (stat and stat.st_nlink):  # Deleted, perhaps by saving a longer one in its place.
            if not (stat and file.due):
                self._go_on_in(file, listing([tail.path]))
        elif is_quiet and tail.identity not in listed:
            tail.ending = file.due = True
        elif is_quiet and not file.warned and (tail.ends_mid_line or file.chunks is None):
            file.warned = True
            _log.warning("%s: its last line is read only once a newline ends it.", tail.name)

    def _go_on_in(self, file: _Followed, candidates: Listing) -> None:
        """Move to a new file that has the content so far, or else end."""
        tail, file.due = file.tail, True
        known = {each.tail.identity for each in self._files}
        for identity, (path, stat) in candidates.items():
            if identity not in known and stat.st_mtime_ns >= file.modified and tail.is_in(path):
                tail.move_to(path, identity)
                return
        tail.ending = True


def _is_named_after(path: Path, name: str) -> bool:
    return path.name.startswith(Path(name).name.partition(".")[0])
