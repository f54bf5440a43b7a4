"""What sources share that go on from a checkpoint."""

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from flowgraph.core.connector import Position
from flowgraph.core.errors import CheckpointError

_FIRST_ROWS, _STRIDE = 4096, 1021


def refusal(problem: str, fix: str) -> CheckpointError:
    return CheckpointError(
        f"{problem}, so the flow cannot carry on from its checkpoint. {fix}, or start again with "
        "a new checkpoint folder."
    )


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

    def check(self, where: str, position: Position, *, has_more: bool = False) -> None:
        """Refuse unless it has seen the rows that the position was taken from."""
        fix = "Give it the same rows"
        if not isinstance(position, dict) or "census" not in position:
            raise refusal(f"{where}: the source was of another kind before", fix)
        if (count := position["census"][0]) > self.count:
            raise refusal(f"{where} has only {self.count:,} of the {count:,} rows it had", fix)
        if count < self.count or has_more:
            raise refusal(f"{where} has more than the {count:,} rows it had", fix)
        if [*position["census"]] != self.stamp:
            raise refusal(f"{where} has other rows than it had", fix)

    def _sum(self, row: Any) -> None:
        with suppress(TypeError, ValueError, RecursionError):  # Such a row is only counted.
            self._checksum = zlib.crc32(_encode(row), self._checksum)
