"""`follow=true`: files that grow, appear, are truncated and are rotated."""

import logging
import os
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic

import anyio
import pyarrow as pa

from flowgraph.connectors.formats import Decoder
from flowgraph.connectors.tail import CAUGHT_UP, Identity, Tail, identity_of
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk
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
    modified: int
    size: int
    """As last seen. -1 has it looked at again."""
    found: float = field(default_factory=monotonic)
    heard: float = field(default_factory=monotonic)
    due: bool = True
    """Whether it may hold something that has not been yielded."""
    warned: bool = False
    chunks: AsyncGenerator[Chunk, None] | None = None


class Follower:
    """Each name is a partition. Files are told apart by inode, so a renamed one is read once."""

    def __init__(
        self, find: Callable[[], Iterable[Path]], decoder: Decoder, schema: pa.Schema
    ) -> None:
        self._find, self._decoder = find, decoder
        self._nothing = Chunk(Batch.empty(schema.types), lambda _: ("", None))
        self._files: list[_Followed] = []
        self._copies: dict[Identity, float] = {}
        """When each new file was first seen that may be a copy."""

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        try:
            while True:
                started = monotonic()
                due = await in_thread(self._look)
                pause = min(max(POLL_SECONDS, 10 * (monotonic() - started)), 1)  # In large folders.
                for each in (each for each in due if each.chunks is None):
                    yield replace(self._nothing, partition=each.tail.name, backlog=True)
                unfinished = set[str]()
                for each in due:
                    if each.tail.name not in unfinished:  # What it has replaced comes first.
                        async with aclosing(self._turn(each, time)) as chunks:
                            async for chunk in chunks:
                                yield chunk
                    if each.due:
                        unfinished.add(each.tail.name)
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
            file.chunks = self._decoder.read(tail, time)
        for number in range(_CHUNKS_A_TURN):
            if file.chunks is None or (chunk := await anext(file.chunks, None)) is None:
                break
            # The first may have been made ahead, before the file changed.
            if chunk.progress == CAUGHT_UP and number and not tail.ending:
                break
            yield replace(chunk, partition=tail.name, progress=None, backlog=True)
        else:
            return
        file.due = False
        if not tail.is_open:  # It was renamed just now, and will be found again.
            file.size = -1
        if tail.ending:
            tail.release()
            self._files.remove(file)
        yield replace(self._nothing, partition=tail.name)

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
            is_copy = any(_is_named_after(path, f.tail) and f.tail.is_in(path) for f in going)
            if not is_copy or now - self._copies.setdefault(identity, now) > NEW_SECONDS:
                self._files.append(
                    _Followed(tail := Tail(path, stat), stat.st_mtime_ns, stat.st_size)
                )
                if len(self._files) <= MOST_OPEN:
                    tail.hold()
        return [each for each in self._files if each.due]

    def _check(self, file: _Followed, listed: Listing, now: float) -> None:
        tail = file.tail
        if tail.ending:
            return
        tail.path, stat = listed.get(tail.identity) or (tail.path, tail.stat())
        if stat and (stat.st_size, stat.st_mtime_ns) != (file.size, file.modified):
            if file.chunks and not tail.is_open:
                self._make_room_for(tail)
            if not tail.is_intact():  # Truncated. What was not read yet may be in a copy.
                named = (each for each in tail.path.parent.iterdir() if _is_named_after(each, tail))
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


def _is_named_after(path: Path, tail: Tail) -> bool:
    return path.name.startswith(Path(tail.name).name.partition(".")[0])
