"""The budget for a flow's state: past it, state moves to disk, or else the flow fails clearly."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flowgraph.core.disk import Disk
from flowgraph.core.errors import MemoryLimitError, PlanError

_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FREE_OF_CARE = 32 * 2**20
_SLACK = 32 * 2**20
"""Allocators keep some of what each thread has freed, which counts against a small budget."""


@dataclass
class Limits:
    """What holds however small or large the budget is."""

    tolerated: int = 32 * 2**20
    """So much state never fails a flow. The batches in flight take as much."""
    least_piece: int = 2**20
    most_piece: int = 64 * 2**20
    fan: int = 64
    """The most runs that are merged, or parts that are made, at a time."""
    few_rows: int = 512
    """They are not worth weighing, nor a write of their own."""


LIMITS = Limits()


def parse_size(value: int | str, name: str) -> int:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*", str(value).lower())
    if not found:
        raise PlanError(f"{name}={value!r} is not a size. Write it as in 500MB or 2GB.")
    return int(float(found[1]) * 2 ** _UNITS[found[2]])


class Budget:
    """By default a third of the machine's or the container's memory.

    State may fill up to half: a table that grows or splits needs its old and new form at once.
    """

    def __init__(self, limit: int | None, folder: Path | None = None) -> None:
        self._limit, self.disk = limit, Disk(folder)
        self._spillers = 0
        self.forget()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def forget(self) -> None:
        """The holders are about to be replaced."""
        self.total = self._fixed = 0
        self._held: dict[object, tuple[int, int, str]] = {}

    def update(self, name: str, holder: object, nbytes: int, can_spill: bool = False) -> None:
        fixed = 0 if can_spill else nbytes
        was_fixed, before, _ = self._held.get(holder, (0, 0, name))
        self.total, self._fixed = self.total + nbytes - before, self._fixed + fixed - was_fixed
        self._held[holder] = fixed, nbytes, name
        if self._fixed > LIMITS.tolerated and self._fixed > self.limit:
            most, _, largest = max(self._held.values())
            raise self._error(largest, most)

    def insist(self, name: str, nbytes: int) -> None:
        """So much must be in memory at once."""
        if nbytes > LIMITS.tolerated and nbytes > self.limit:
            raise self._error(name, nbytes)

    @property
    def limit(self) -> int:
        if self._limit is None:
            self._limit = _machine_memory() // 3
        return self._limit

    @property
    def has_spilled(self) -> bool:
        return self._spillers > 0

    def is_exceeded_by(self, holder: object) -> bool:
        if self._limit is None and self.total <= _FREE_OF_CARE:
            return False
        return self.total > self._room and self._nbytes(holder) > self.share(holder)

    def share(self, holder: object) -> int:
        """What the others leave, or else a part of its own: those that are idle give nothing up."""
        left = self._room - self.total + self._nbytes(holder)
        return max(left, self._room // (2 * len(self._held) or 2))

    def admit(self, name: str) -> Disk:
        """One more holder starts to use the disk."""
        self._spillers += 1
        piece = self.limit // max(8, 4 * self._spillers)
        self.disk.piece = min(max(piece, LIMITS.least_piece), LIMITS.most_piece)
        return self.disk.of(name)

    @property
    def _room(self) -> int:
        return max(self.limit // 4, self.limit // 2 - _SLACK)

    def _nbytes(self, holder: object) -> int:
        return self._held.get(holder, (0, 0, ""))[1]

    def _error(self, name: str, nbytes: int) -> MemoryLimitError:
        return MemoryLimitError(
            f"The flow's state has outgrown its budget of {_shown(self.limit)}; "
            f"{_shown(nbytes)} are in {name}, and cannot move to disk. If a source is roughly in "
            "time order, give it a lateness, so that windows can close; or raise the budget, with "
            "Flow(memory=...) or --memory."
        )


def _shown(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.0f} MB" if nbytes >= 2**20 else f"{nbytes:,} bytes"


def _machine_memory() -> int:
    import psutil

    files = (Path(each) for each in _CONTAINER_LIMITS)
    limits = [
        text for file in files if file.exists() and (text := file.read_text().strip()).isdigit()
    ]
    return min([psutil.virtual_memory().total, *map(int, limits)])
