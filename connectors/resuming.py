"""What sources share that go on from a checkpoint."""

import re
import zlib
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

import msgspec

from flowgraph.core.connector import Chunk, Position, Source, Terms, empty_chunk
from flowgraph.core.errors import CheckpointError
from flowgraph.core.threads import in_thread

_FIRST_ROWS, _STRIDE = 4096, 1021


def refusal(problem: str, fix: str) -> CheckpointError:
    return CheckpointError(
        f"{problem}, so the flow cannot carry on from its checkpoint. {fix}, or start again with "
        "a new checkpoint folder."
    )


def made_anew(where: str, fix: str = "Point the source at the log that it read") -> CheckpointError:
    problem = "no longer holds the flow's position: it was made anew, or has lost messages"
    return refusal(f"{where} {problem}", fix)


def witness_of(payload: bytes | None) -> int:
    return zlib.crc32(payload or b"")


def _plain(value: Any) -> Any:
    return getattr(value, "__dict__", None) or re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))


_encode = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode


class Census:
    """Counts rows and sums up a sample of them, which does not depend on how they are batched."""

    def __init__(self) -> None:
        self.count = self._checksum = 0

    @property
    def stamp(self) -> list[int]:
        return [self.count, self._checksum]

    def add(self, size: int, pick: Callable[[Sequence[int]], Iterable[Any]]) -> None:
        """`pick` gives the rows at these places among the `size` new ones."""
        first = min(size, max(0, _FIRST_ROWS - self.count))
        places = [*range(first), *range(first + -(self.count + first) % _STRIDE, size, _STRIDE)]
        for row in pick(places) if places else ():
            self._sum(row)
        self.count += size

    def add_one(self, row: Any) -> None:
        if self.count < _FIRST_ROWS or not self.count % _STRIDE:
            self._sum(row)
        self.count += 1

    def _sum(self, row: Any) -> None:
        with suppress(TypeError, ValueError, RecursionError):  # Such a row is only counted.
            self._checksum = zlib.crc32(_encode(row), self._checksum)


class Counted(Source):
    """Rows that come in the same order in every run, and so resume by being counted off.

    A position is the count of rows given, and the census of all the rows where they exist already,
    or else of those that were given.
    """

    seekable = True

    def __init__(self, where: str) -> None:
        self._where, self._start = where, 0
        self._sought: Position = None
        self._census: Census | None = None
        """Only with a checkpoint."""

    def seek(self, positions: Mapping[str, Position]) -> None:
        if not positions:
            return
        self._sought = positions.get("")
        if not (isinstance(self._sought, dict) and "census" in self._sought):
            raise refusal(f"{self._where}: the source was of another kind", "Declare it as it was")
        self._start, self._census = self._sought["given"], self._survey()
        if self._census:
            self._verify(self._census)

    async def open(self, terms: Terms) -> None:
        if self._census or not (self.seekable and (terms.checkpointed or self._sought)):
            return
        self._census = await in_thread(self._survey)
        if self._census is None:
            self._census = census = Census()
            if self._sought:  # One more shows whether a source that had ended has grown.
                await self._pass_over(self._start + self._sought["ended"], census)
                self._verify(census)

    async def read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        given, census = self._start, self._census

        def placed(chunk: Chunk, stamp: list[int], *, ended: bool = False) -> Chunk:
            return replace(chunk, positions=[{"given": given, "census": stamp, "ended": ended}])

        if census:
            yield placed(empty_chunk(self.schema), census.stamp)
        async with aclosing(self._read(time)) as chunks:
            async for chunk in chunks:
                given += chunk.batch.size + len(chunk.rejected)
                if census:
                    chunk = placed(chunk, chunk.positions[0] if chunk.positions else census.stamp)
                yield chunk
        if census:
            yield placed(empty_chunk(self.schema), census.stamp, ended=True)

    def _survey(self) -> Census | None:
        """Of all the rows, if they can be looked at without using them up. Called in a thread."""
        return None

    async def _pass_over(self, count: int, census: Census) -> None:
        """Where there is no survey: use up this many rows, if there are as many."""
        raise NotImplementedError

    def _read(self, time: str | None) -> AsyncGenerator[Chunk, None]:
        """From row `_start` on. Where there is no survey, it adds each row to `_census`, and if it
        reads ahead, it gives the stamp as of each chunk as that chunk's position.
        """
        raise NotImplementedError

    def _verify(self, census: Census) -> None:
        count, checksum = self._sought["census"]
        if census.stamp != [count, checksum]:
            which = (
                "other" if census.count == count else "fewer" if census.count < count else "more"
            )
            problem = f"{self._where} has {which} rows than the {count:,} that it had"
            raise refusal(problem, "Give it the same rows")
